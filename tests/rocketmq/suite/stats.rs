//! What `stats` and `health` say while a queue stands still, or its requests fail.

use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

use ringpull::{Order, Outcome, Stall};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{PATIENCE, wait_until};

use crate::log;
use crate::rig::{Rig, fail_once, side_by_side, stop, wait_until_degraded, wait_until_ready};

/// How `health` gives the answer to a request that the proxy has made the broker refuse.
const REFUSAL: &str = "code 3";

#[test]
fn the_lag_of_a_paused_queue_grows_with_it() {
    let rig = Rig::single("paused-lag");
    let consumer = rig.seen.start(rig.builder());
    rig.send(0..10);
    rig.wait_until_committed();
    consumer.pause();
    for sent in [10..2000, 2000..100_000] {
        rig.send_batches(&rig.first_queue(), sent.clone());
        rig.wait_for_queue(&consumer, "the true lag", |queue| {
            queue.end_offset == Some(sent.end) && queue.lag == Some(sent.end - queue.acked)
        });
    }
    assert!(rig.seen.ledger.distinct() < 2000);
    stop(consumer);
}

#[test]
fn the_lag_of_a_full_queue_grows_with_it() {
    let rig = Rig::single("full-lag");
    rig.send_batches(&rig.first_queue(), 0..2000);
    let barrier = Arc::new(RwLock::new(()));
    let (closed, passage) = (barrier.write().unwrap(), barrier.clone());
    let consumer = rig.seen.start_with(rig.builder(), move |_, _| {
        drop(passage.read());
        Outcome::Ack
    });
    rig.wait_for_queue(&consumer, "a full queue", |queue| {
        queue.stall == Some(Stall::Backlog)
    });

    rig.send_batches(&rig.first_queue(), 2000..100_000);
    rig.wait_for_queue(&consumer, "the true lag", |queue| {
        queue.lag == Some(100_000)
    });
    assert!(consumer.health().is_ready(), "{}", consumer.health());
    drop(closed);
    stop(consumer);
}

#[test]
fn health_is_degraded_while_commits_or_retry_copies_keep_failing() {
    let cases: [&[i32]; 2] = [&[request::COMMIT], &[request::SEND_BACK, request::SEND]];
    side_by_side(cases, |refused| {
        let rig = Rig::single("unwritable");
        let route = rig.cluster.proxied();
        let builder = rig
            .member_via(&route.name_server())
            .subscribe(&rig.topic, "*");
        let consumer = rig
            .seen
            .start_with(builder, |sequence, message| match sequence {
                0 => Outcome::Retry,
                _ => fail_once(sequence, message),
            });
        rig.wait_until_reading(&consumer, 1);
        wait_until_ready(&consumer);

        let proxy = route.broker("broker-a");
        refused.iter().for_each(|&code| proxy.refuse(code));
        rig.send(0..10);
        wait_until_degraded(&consumer, REFUSAL);
        // Pulls go on succeeding, and must not clear it.
        for sequence in 10..30 {
            rig.send(sequence..sequence + 1);
            thread::sleep(Duration::from_millis(100));
            assert!(!consumer.health().is_ready());
        }
        refused.iter().for_each(|&code| proxy.allow(code));
        rig.seen.wait_for(1..30);
        rig.wait_until_committed();
        wait_until_ready(&consumer);
        stop(consumer);
    });
}

#[test]
fn a_dead_letter_is_counted_and_gets_a_warning_with_its_id() {
    const EXHAUSTED: u64 = 1;
    const GIVEN_UP: u64 = 2;
    const RECOVERS: u64 = 3;
    side_by_side([Order::Concurrent, Order::Orderly], |order| {
        let rig = Rig::single("counted");
        rig.send(0..5);
        let builder = rig.builder().order(order).max_retries(1);
        let consumer = rig
            .seen
            .start_with(builder, |sequence, message| match sequence {
                EXHAUSTED => Outcome::Retry,
                GIVEN_UP => Outcome::DeadLetter,
                RECOVERS => fail_once(sequence, message),
                _ => Outcome::Ack,
            });
        assert_eq!(rig.dead_letters(2), [EXHAUSTED, GIVEN_UP]);
        rig.seen.wait_for(RECOVERS..5);

        let id = |sequence| rig.seen.calls_for(sequence).remove(0).message.id;
        for sequence in [EXHAUSTED, GIVEN_UP] {
            log::wait_for_line(&["WARN", "dead-letter", &id(sequence)]);
        }
        assert_eq!(log::lines_with(&["dead-letter", &id(RECOVERS)]), [""; 0]);
        let counted = || -> u64 {
            let queues = consumer.stats().queues;
            queues.iter().map(|queue| queue.dead_lettered).sum()
        };
        wait_until("the count", PATIENCE, || counted() >= 2);
        assert_eq!(counted(), 2);
        stop(consumer);
    });
}
