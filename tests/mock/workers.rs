//! Workers that hang are replaced, whatever has become of their messages.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ringpull::{Batch, Builder, Handler, Health, Message, Order, Outcome, Problem};
use ringpull_tests::{Ledger, PATIENCE, wait_until};

use crate::rig::sync::{Latch, pair};
use crate::rig::{Rig, number, queue};

fn one_worker(rig: &Rig, timeout: Duration) -> Builder {
    rig.builder().workers(1).consume_timeout(timeout)
}

#[test]
fn a_hung_worker_is_replaced_after_its_queue_has_moved() {
    let rig = Rig::new(2);
    rig.publish_to(&queue(0), 0..1);
    let (latch, hang) = pair::<Latch>();
    let builder = one_worker(&rig, Duration::from_secs(4))
        .drain_timeout(Duration::from_millis(10))
        .instance_name("b");
    let consumer = rig.start(builder, move |message| {
        if number(message) == 0 {
            hang.pass();
        }
        Outcome::Ack
    });
    latch.wait_for_arrivals(1);
    // Its name sorts first, so it takes queue 0.
    let _other = rig.record(rig.builder().instance_name("a"));
    rig.ledger.wait_for_all(0..1, PATIENCE);
    rig.publish_to(&queue(1), 1..10);
    rig.ledger.wait_for_all(1..10, PATIENCE);
    assert!(consumer.health().is_ready());
    latch.open();
}

#[test]
fn a_hung_worker_is_replaced_in_every_order() {
    for order in [
        Order::Concurrent,
        Order::Serial,
        Order::Orderly,
        Order::PerKey,
    ] {
        let rig = Rig::new(2);
        rig.publish_to(&queue(0), 0..1);
        let (latch, hang) = pair::<Latch>();
        let builder = one_worker(&rig, Duration::from_millis(300)).order(order);
        let consumer = rig.start(builder, move |message| {
            if number(message) == 0 && message.reconsume_times() == 0 {
                hang.pass();
            }
            Outcome::Ack
        });
        latch.wait_for_arrivals(1);
        rig.publish_to(&queue(1), 1..10);
        rig.ledger.wait_for_all(1..10, PATIENCE);
        assert!(consumer.health().is_ready(), "{order:?}");
        latch.open();
        consumer.shutdown(PATIENCE).unwrap();
    }
}

#[test]
fn a_worker_that_hangs_in_flush_is_replaced() {
    struct Writer(Ledger, Option<Latch>);

    impl Handler for Writer {
        fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
            batch
                .iter()
                .for_each(|message| self.0.record(number(&message)));
            Outcome::Ack
        }

        fn flush(&mut self) {
            self.1.iter().for_each(Latch::pass);
        }
    }

    let rig = Rig::new(1);
    rig.publish(0..1);
    let (latch, hang) = pair::<Latch>();
    let (ledger, is_first) = (rig.ledger.clone(), AtomicBool::new(true));
    let make = move || {
        let hangs = is_first.swap(false, Ordering::Relaxed);
        Writer(ledger.clone(), hangs.then(|| hang.clone()))
    };
    let builder = one_worker(&rig, Duration::from_secs(1));
    let consumer = builder.start_with(make).unwrap();
    latch.wait_for_arrivals(1);
    rig.publish(1..10);
    rig.ledger.wait_for_all(0..10, PATIENCE);
    latch.open();
    rig.finish(consumer, 0..10);
}

#[test]
fn a_pool_in_which_every_worker_hangs_is_a_fault_until_one_returns() {
    let rig = Rig::new(1);
    rig.publish(0..30);
    let ((first, in_first), (rest, in_rest)) = (pair::<Latch>(), pair::<Latch>());
    let decide = move |message: &Message<'_>| {
        match (number(message), message.reconsume_times()) {
            (0, 0) => in_first.pass(),
            (1..=16, 0) => in_rest.pass(),
            _ => {}
        }
        Outcome::Ack
    };
    let consumer = rig.start(one_worker(&rig, Duration::from_millis(50)), decide);
    wait_until(
        "the pool to starve",
        PATIENCE,
        || matches!(consumer.health(), Health::Degraded(problems) if matches!(problems[..], [Problem::WorkersHung])),
    );

    // This worker was replaced long ago, and now takes the place of the last one.
    first.open();
    rig.ledger.wait_for_all(0..30, PATIENCE);
    wait_until("health", PATIENCE, || consumer.health().is_ready());
    rest.open();
    consumer.shutdown(PATIENCE).unwrap();
}
