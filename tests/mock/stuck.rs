//! Queues that must not stop.

use std::time::Duration;

use ringpull::{Message, Order, Outcome};
use ringpull_tests::{PATIENCE, full_run, wait_until};

use crate::rig::sync::{Lanes, Latch, pair};
use crate::rig::{RETRIES, Rig, number};

#[test]
fn orderly_queues_resume_in_order_after_each_broker_restart() {
    let rig = Rig::new(4);
    let (ledger, lanes) = (rig.ledger.clone(), Lanes::new());
    let overlaps = lanes.overlaps.clone();
    let handler = move |message: &Message<'_>| {
        lanes.occupy(message.queue().id());
        ledger.record_in(message.queue(), number(message));
        Outcome::Ack
    };
    let consumer = rig.builder().order(Order::Orderly).start(handler).unwrap();
    for round in 0..10 {
        rig.publish(round * 200..(round + 1) * 200);
        rig.wait_for_deliveries(round * 200 + 50);
        rig.mock.restart(rig.mock.broker("broker-a")).unwrap();
    }
    rig.wait_until_committed();
    rig.finish(consumer, 0..2000);
    assert_eq!(overlaps.len(), 0);
}

#[test]
fn a_long_backlog_is_committed_to_its_end_with_nothing_in_flight() {
    let total = if full_run() { 2_000_000 } else { 100_000 };
    let mock = ringpull_mock::Mock::builder().retention_bytes(1 << 30);
    let rig = Rig::with(mock.start().unwrap(), 8);
    let consumer = rig.record(rig.builder().request_timeout(PATIENCE));
    rig.publish(0..total);
    rig.wait_until_committed();
    wait_until("nothing to be in flight", PATIENCE, || {
        let stats = consumer.stats();
        stats.memory_used == 0 && stats.queues.iter().all(|queue| queue.in_flight == 0)
    });
    let queues = rig.queues(&consumer);
    assert_eq!(queues.iter().map(|queue| queue.acked).sum::<u64>(), total);
    assert!(queues.iter().all(|queue| queue.lag == Some(0)));
    rig.finish(consumer, 0..total);
}

#[test]
fn a_hung_handler_is_visible_then_its_message_is_retried_and_its_worker_replaced() {
    let rig = Rig::logged(1);
    rig.publish(0..20);
    let (latch, hang) = pair::<Latch>();
    let builder = rig.builder().consume_timeout(Duration::from_secs(2));
    let consumer = rig.start(builder.workers(1), move |message| {
        if number(message) == 7 && message.reconsume_times() == 0 {
            hang.pass();
            return Outcome::DeadLetter;
        }
        Outcome::Ack
    });
    rig.wait_for_queue(
        &consumer,
        |queue| matches!(queue.blocked_at, Some((7, age)) if age.as_millis() >= 100),
    );
    rig.ledger.wait_for_all(0..20, PATIENCE);
    rig.wait_until_committed();
    rig.wait_for_log(&["consume time-out", "offset=7"]);

    latch.open();
    rig.finish(consumer, 0..20);
    assert_eq!(rig.numbers_in(RETRIES), [7]);
    let dead_letters = rig.numbers_in(crate::rig::DEAD_LETTERS);
    assert_eq!(
        dead_letters, [0_u64; 0],
        "the late answer counts for nothing"
    );
}

#[test]
fn a_panic_retries_its_message_and_costs_no_worker() {
    let rig = Rig::logged(1);
    rig.publish(0..50);
    let (latch, meet) = pair::<Latch>();
    let consumer = rig.start(rig.builder().workers(3), move |message| {
        match number(message) {
            7 if message.reconsume_times() == 0 => panic!("on purpose"),
            50.. => meet.pass(),
            _ => {}
        }
        Outcome::Ack
    });
    rig.ledger.wait_for_all(0..50, PATIENCE);
    rig.wait_for_log(&["panicked", "offset=7"]);

    rig.publish(50..53);
    latch.wait_for_arrivals(3);
    latch.open();
    rig.finish(consumer, 0..53);
    assert_eq!(rig.numbers_in(RETRIES), [7]);
}

#[test]
fn a_panic_in_an_inline_handler_does_not_end_its_loop() {
    let rig = Rig::new(2);
    rig.publish(0..50);
    let consumer = rig.start(rig.builder().inline(), |message| {
        assert!(number(message) != 7 || message.reconsume_times() > 0);
        Outcome::Ack
    });
    rig.finish(consumer, 0..50);
    assert_eq!(rig.numbers_in(RETRIES), [7]);
}
