//! POP, with sockets and threads. What depends on time alone is in the simulation.

use std::time::Duration;

use ringpull::{Builder, Driver, Mode, Order, Outcome, Stall, StartFrom, Undeliverable};
use ringpull_mock::model::{PopService, Release};
use ringpull_mock::{Action, Mock, code};
use ringpull_tests::{PATIENCE, numbered_body, wait_until};

use crate::rig::sync::{Latch, Notes};
use crate::rig::{DEAD_LETTERS, GROUP, Rig, number, numbered, queue};
use crate::stream::block_on;

fn popped(rig: Rig, service: PopService) -> Rig {
    rig.mock.change_settings(|it| it.pop_service = service);
    rig.mock.set_pop(GROUP, &rig.topic, true);
    rig
}

fn pop_retries(rig: &Rig) -> String {
    format!("%RETRY%{GROUP}_{}", rig.topic)
}

fn requests(rig: &Rig, code: i32) -> u64 {
    rig.mock.with_model(|model, _| model.request_count(code))
}

/// An acknowledgement is answered with success whatever it does, so the broker's books are asked.
#[track_caller]
fn assert_all_acknowledged(rig: &Rig) {
    assert_eq!(rig.mock.hidden_messages(GROUP), 0);
    assert_eq!(rig.numbers_in(&pop_retries(rig)), [0; 0]);
}

#[test]
fn a_group_that_is_set_to_pop_is_popped_wherever_handlers_run() {
    let placings: [fn(Builder) -> Builder; 3] =
        [|it| it, |it| it.inline(), |it| it.order(Order::Serial)];
    for (placing, service) in
        placings
            .into_iter()
            .zip([PopService::Classic, PopService::Kv, PopService::Kv])
    {
        let rig = popped(
            Rig::with(Mock::builder().brokers(2).start().unwrap(), 4),
            service,
        );
        rig.publish(0..5000);
        let places = Notes::default();
        let noted = places.clone();
        let consumer = rig.start(placing(rig.builder()), move |message| {
            noted.push((message.queue().clone(), message.queue_offset()));
            Outcome::Ack
        });
        wait_until("the statistics", PATIENCE, || {
            let queues = rig.queues(&consumer);
            let is_done = |it: &ringpull::QueueStats| it.is_popped && it.lag == Some(0);
            queues.iter().all(is_done) && queues.iter().map(|it| it.acked).sum::<u64>() == 5000
        });
        rig.finish(consumer, 0..5000);
        assert_all_acknowledged(&rig);
        assert_eq!(rig.mock.backlog(GROUP, &rig.topic), 0);
        let mut places = places.take();
        places.sort();
        places.dedup();
        assert_eq!(places.len(), 5000);
        assert!(places.iter().all(|(_, offset)| *offset < 625));
    }
}

#[test]
fn a_batch_of_acknowledgements_may_take_longer_than_other_requests() {
    let rig = popped(Rig::new(1), PopService::Kv);
    rig.publish(0..120);
    let slow_disk = Action::Delay(Duration::from_millis(1500));
    rig.mock.intercept_once(code::BATCH_ACK, slow_disk);
    let builder = (rig.builder().request_timeout(Duration::from_secs(1)))
        .commit_interval(PATIENCE)
        .drain_timeout(PATIENCE);
    rig.finish(rig.record(builder), 0..120);
    assert_all_acknowledged(&rig);
    assert_eq!(requests(&rig, code::BATCH_ACK), 1);
}

#[test]
fn the_builders_mode_overrides_the_brokers() {
    let rig = Rig::new(2);
    rig.publish(0..10);
    rig.finish(rig.record(rig.builder().mode(Mode::Pop)), 0..10);
    assert!(requests(&rig, code::BATCH_ACK) > 0);

    for builder in [
        |it: Builder| it.mode(Mode::Pull),
        |it: Builder| it.order(Order::Orderly),
    ] {
        let rig = popped(Rig::logged(2), PopService::Classic);
        rig.publish(0..10);
        let consumer = rig.record(builder(rig.builder()));
        rig.wait_for_log(&["is set to POP"]);
        rig.finish(consumer, 0..10);
        assert_eq!(requests(&rig, code::POP), 0);
    }
}

#[test]
fn pop_is_refused_by_name_where_it_cannot_work() {
    let rig = Rig::new(1);
    let refusal = |builder: Builder| {
        let started = builder
            .mode(Mode::Pop)
            .start(|_: &ringpull::Message<'_>| Outcome::Ack);
        started.unwrap_err().to_string()
    };
    assert!(refusal(rig.builder().order(Order::PerKey)).contains("per-key"));
    assert!(refusal(rig.builder().broadcast()).contains("broadcasting"));
    assert!(refusal(rig.builder().invisible_time(Duration::from_millis(5))).contains("invisible"));
    rig.mock.change_settings(|it| it.release = Release::V4_9);
    assert!(refusal(rig.builder()).contains("RocketMQ 5"));

    rig.publish(0..3);
    rig.finish(rig.record(rig.builder()), 0..3);
    assert_eq!(requests(&rig, code::QUERY_ASSIGNMENT), 0);
}

#[test]
fn a_broker_without_batches_is_told_of_each_message() {
    let rig = popped(Rig::new(2), PopService::Classic);
    rig.mock.change_settings(|it| it.batch_acks = false);
    rig.publish(0..300);
    rig.finish(rig.record(rig.builder()), 0..300);
    assert_all_acknowledged(&rig);
    assert_eq!(requests(&rig, code::ACK), 300);
}

#[test]
fn a_tag_with_the_same_hash_is_acknowledged_unseen() {
    let rig = popped(Rig::new(1), PopService::Classic);
    for sequence in 0..10 {
        rig.send(&numbered(100 + sequence).with_tag("BB"));
        rig.send(&numbered(200 + sequence).with_tag("other"));
        rig.send(&numbered(sequence).with_tag("Aa"));
    }
    rig.finish(rig.record(rig.member().subscribe(&rig.topic, "Aa")), 0..10);
    assert_all_acknowledged(&rig);
}

#[test]
fn a_start_by_time_or_from_the_end_is_exact() {
    for is_by_time in [true, false] {
        let rig = popped(Rig::new(3), PopService::Kv);
        rig.publish(100..130);
        std::thread::sleep(Duration::from_millis(3));
        let now_ms = rig.mock.with_model(|_, now| now as i64);
        let start = if is_by_time {
            StartFrom::Timestamp(now_ms)
        } else {
            StartFrom::Last
        };
        rig.publish(0..if is_by_time { 5 } else { 0 });
        let consumer = rig.record(rig.builder().start_from(start));
        rig.publish(if is_by_time { 5 } else { 0 }..20);
        rig.finish(consumer, 0..20);
    }
}

#[test]
fn what_a_puller_fetched_and_left_is_popped_on_the_kv_service() {
    let rig = Rig::new(1);
    rig.mock
        .change_settings(|it| it.pop_service = PopService::Kv);
    rig.publish(0..500);
    let unfinished = |message: &ringpull::Message<'_>| match number(message) {
        ..10 => Outcome::Ack,
        _ => Outcome::Release,
    };
    let puller = rig.start(rig.builder().order(Order::Orderly), unfinished);
    rig.wait_for_commit(10);
    rig.wait_for_queue(&puller, |it| it.pull_offset == Some(500));
    puller.shutdown(PATIENCE).unwrap();
    rig.mock.set_pop(GROUP, &rig.topic, true);
    let popper = rig.record(rig.builder());
    rig.ledger.wait_for_all(0..500, PATIENCE);
    popper.shutdown(PATIENCE).unwrap();
}

#[test]
fn undeliverable_records_follow_the_policy() {
    for policy in [
        Undeliverable::DeadLetter,
        Undeliverable::Skip,
        Undeliverable::Stop,
    ] {
        let rig = popped(Rig::new(1), PopService::Kv);
        rig.publish(0..2);
        rig.send(&numbered(50).with_bad_crc());
        rig.send(&ringpull_mock::Message::new(numbered_body(51, 5 << 20)));
        rig.publish(2..4);
        let consumer = rig.record(rig.builder().max_message_size(1000).undeliverable(policy));
        if policy == Undeliverable::Stop {
            rig.wait_for_queue(&consumer, |it| it.stall == Some(Stall::Halted(2)));
            rig.finish(consumer, 0..2);
            continue;
        }
        let dead = if policy == Undeliverable::Skip { 0 } else { 2 };
        wait_until("the records to be dealt with", PATIENCE, || {
            rig.ledger.distinct() == 4 && rig.mock.hidden_messages(GROUP) == 0
        });
        rig.finish(consumer, 0..4);
        assert_eq!(rig.mock.messages(DEAD_LETTERS).len(), dead);
    }
}

#[test]
fn large_messages_are_taken_within_the_budget() {
    const BUDGET: usize = 4 << 20;
    let rig = popped(Rig::new(8), PopService::Classic);
    (0..60).for_each(|it| rig.send(&ringpull_mock::Message::new(numbered_body(it, 400_000))));
    let latch = Latch::default();
    let held = latch.clone();
    let consumer = rig.start(rig.builder().memory_budget(BUDGET).workers(20), move |_| {
        held.pass();
        Outcome::Ack
    });
    rig.wait_for_queue(&consumer, |it| it.stall == Some(Stall::BudgetSpent));
    assert!(consumer.stats().memory_used <= BUDGET);
    latch.open();
    rig.finish(consumer, 0..60);
    assert_all_acknowledged(&rig);
}

#[test]
fn a_paused_queue_is_left_to_others() {
    let rig = popped(Rig::new(2), PopService::Classic);
    let consumer = rig.record(rig.builder());
    rig.wait_until_reading(&consumer, 2);
    let paused = rig.queues(&consumer)[0].queue.clone();
    consumer.handle().pause_queue(&paused);
    rig.wait_for_queue(&consumer, |it| it.stall == Some(Stall::Paused));
    rig.publish_to(&queue(0), 100..200);
    rig.publish_to(&queue(1), 0..100);
    rig.ledger.wait_for_all(0..100, PATIENCE);
    rig.ledger.assert_exactly_once(0..100);
    consumer.handle().resume_queue(&paused);
    rig.finish(consumer, 0..200);
}

#[test]
fn a_stream_and_async_handlers_get_popped_messages() {
    let rig = popped(Rig::new(4), PopService::Kv);
    rig.publish(0..500);
    let (consumer, mut messages) = block_on(rig.builder().start_stream()).unwrap();
    // All are out at once, and are answered in the opposite order.
    let tickets = block_on(async {
        let mut tickets = Vec::new();
        while tickets.len() < 500 {
            tickets.push(messages.recv().await.unwrap());
        }
        tickets
    });
    for ticket in tickets.into_iter().rev() {
        rig.ledger.record(number(&ticket.message()));
        ticket.ack();
    }
    rig.finish(consumer, 0..500);

    rig.publish(500..1000);
    let ledger = rig.ledger.clone();
    let local = rig.builder().driver(Driver::IoUring).start_local(move |_| {
        let ledger = ledger.clone();
        async move |message: &ringpull::Message<'_>| {
            ledger.record(number(message));
            Outcome::Ack
        }
    });
    rig.finish(local.unwrap(), 0..1000);
    assert_all_acknowledged(&rig);
}
