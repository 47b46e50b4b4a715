//! Pauses, seeks and a start that the user gives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringpull::{Order, Outcome, SeekError, StartFrom};
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::{Rig, fail_once, moment, stop};

#[test]
fn a_seek_goes_to_an_offset_a_time_the_first_or_the_last() {
    let rig = Rig::single("seek");
    let stored = || rig.cluster.stored_offset(&rig.group, &rig.first_queue());
    // The messages of a batch share their store time, and a 4.9 broker's search finds any of them.
    rig.send_batches(&rig.first_queue(), 0..70);
    let time_ms = moment() as i64;
    rig.send_batches(&rig.first_queue(), 70..100);
    let consumer = rig.seen.start(rig.builder().order(Order::Orderly));
    let (handle, mut calls) = (consumer.handle(), rig.seen.wait_for_calls(100).len());
    let queue = handle.queue(&rig.topic, "broker-a", 0);
    let seek = |to| handle.seek(&queue, to)?.wait(PATIENCE);
    let mut expect = |numbers: std::ops::Range<u64>| {
        let seen = rig.seen.wait_for_calls(calls + numbers.clone().count());
        let new = Vec::from_iter(seen[calls..].iter().map(|call| call.sequence));
        assert_eq!(new, Vec::from_iter(numbers));
        calls = seen.len();
    };
    for (to, first) in [(StartFrom::Timestamp(time_ms), 70), (StartFrom::First, 0)] {
        seek(to).unwrap();
        expect(first..100);
    }
    let refused = seek(StartFrom::Offset(101));
    assert!(
        matches!(refused, Err(SeekError::PastEnd { end: 100, .. })),
        "{refused:?}"
    );

    handle.pause_queue(&queue);
    assert_eq!((seek(StartFrom::Offset(60)), stored()), (Ok(60), Some(60)));
    handle.resume_queue(&queue);
    expect(60..100);

    handle.pause_queue(&queue);
    rig.send(100..150);
    assert_eq!((seek(StartFrom::Last), stored()), (Ok(150), Some(150)));
    handle.resume_queue(&queue);
    rig.send(150..151);
    expect(150..151);
    stop(consumer);
}

#[test]
fn a_start_that_the_user_gives_replaces_a_higher_stored_offset() {
    let rig = Rig::single("given-start");
    rig.send(0..100);
    let earlier = rig.builder().start(|_| Outcome::Ack).unwrap();
    rig.wait_until_committed();
    stop(earlier);
    let consumer = rig.seen.start(rig.builder().start_offset(|_| Ok(Some(40))));
    rig.finish(consumer, 40..100);
}

/// The broker dead-letters a copy whose count is past the limit, so the limit of 1 would show an
/// attempt that postponing had counted.
#[test]
fn a_paused_topics_retries_make_way_with_no_attempt_counted() {
    let rig = Rig::single("paused-retries");
    let other = Rig::single("running-retries");
    let builder = rig
        .builder()
        .subscribe(&other.topic, "*")
        .order(Order::Serial);
    let is_paused = Arc::new(AtomicBool::new(false));
    let consumer = rig.seen.start_with(builder.max_retries(1), {
        let (is_paused, topic) = (is_paused.clone(), rig.topic.clone());
        move |number, message| match is_paused.load(SeqCst) && message.topic() == topic {
            true => Outcome::DeadLetter,
            false => fail_once(number, message),
        }
    });
    let handle = consumer.handle();
    let retries = ["broker-a", "broker-b"].map(|it| handle.queue(&rig.retry_topic(), it, 0));
    retries.iter().for_each(|queue| handle.pause_queue(queue));
    rig.send(10..15);
    rig.wait_until_stored(&rig.retry_topic(), 5);
    handle.pause_topic(&rig.topic);
    is_paused.store(true, SeqCst);
    retries.iter().for_each(|queue| handle.resume_queue(queue));

    other.send(0..10);
    rig.seen.wait_for(0..10);
    wait_until("them to be postponed", PATIENCE, || {
        rig.stored_in(&rig.retry_topic()) >= 20
    });
    is_paused.store(false, SeqCst);
    handle.resume_topic(&rig.topic);
    rig.finish(consumer, 0..15);
    (0..15).for_each(|number| assert_eq!(rig.seen.attempts(number), [0, 1]));
}
