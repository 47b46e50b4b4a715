//! Messages that fail, and handlers that take batches.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ringpull::{Batch, Handler, Message, Outcome};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{JavaConsumer, JavaMessage, PATIENCE, sequence_of, unique_name, wait_until};

use crate::recorder::Recorder;
use crate::rig::{Rig, stop};

/// Message 0 succeeds at its third attempt, 1 names a level, 2 never succeeds, and 3 is given up.
fn fail_in_every_way(sequence: u64, message: &Message<'_>) -> Outcome {
    match (sequence, message.reconsume_times()) {
        (0, 0..2) | (2, _) => Outcome::Retry,
        (1, 0) => Outcome::RetryAtLevel(7),
        (3, _) => Outcome::DeadLetter,
        _ => Outcome::Ack,
    }
}

#[track_caller]
fn assert_failed_in_every_way(rig: &Rig<'_>) {
    rig.seen.wait_for(0..2);
    assert_eq!(rig.dead_letters(2), [2, 3]);
    let attempts = [0, 1, 2, 3, 4].map(|sequence| rig.seen.attempts(sequence));
    assert_eq!(attempts, [&[0, 1, 2][..], &[0, 1], &[0, 1, 2], &[0], &[0]]);
    let levels = |sequence| -> Vec<_> {
        let retries = rig.seen.calls_for(sequence).into_iter().skip(1);
        retries
            .map(|call| call.message.properties["DELAY"].clone())
            .collect()
    };
    assert_eq!(levels(0), ["3", "4"]);
    assert_eq!(levels(1), ["7"]);
    let calls = rig.seen.calls_for(0);
    let lasting = |message: &JavaMessage| {
        (
            message.topic.clone(),
            message.id.clone(),
            message.tag.clone(),
            message.body_crc,
        )
    };
    assert_eq!(lasting(&calls[2].message), lasting(&calls[0].message));
    assert_eq!(calls[2].queue.topic, rig.retry_topic());
    rig.wait_until_committed();
    rig.cluster
        .wait_until_committed(&rig.group, &rig.retry_topic());
}

#[test]
fn failures_come_back_as_they_do_to_java_and_end_as_dead_letters() {
    let rig = Rig::new("failing", 1);
    rig.send_tagged(0..5, |_| "paid");
    let consumer = rig
        .seen
        .start_with(rig.builder().max_retries(2), fail_in_every_way);
    assert_failed_in_every_way(&rig);
    stop(consumer);

    // Java finds a retry topic that is new only at its next look at the routes, so make it first.
    let group = unique_name("java");
    rig.cluster.create_topic(&format!("%RETRY%{group}"), 1, &[]);
    let java = JavaConsumer::start(rig.cluster, &group, &rig.topic, &["--fail-every", "100"]);
    let theirs = java
        .wait_for_messages(6)
        .into_iter()
        .find(|message| message.reconsume_times == 1)
        .unwrap();
    let ours = rig.seen.calls_for(0).remove(1).message;
    for name in [
        "RETRY_TOPIC",
        "ORIGIN_MESSAGE_ID",
        "UNIQ_KEY",
        "DELAY",
        "TAGS",
    ] {
        assert_eq!(ours.properties[name], theirs.properties[name], "{name}");
    }
}

#[test]
fn a_failure_is_copied_once_and_needs_no_send_back() {
    let rig = Rig::single("copied");
    rig.send_tagged(0..5, |_| "paid");
    let route = rig.cluster.proxied();
    let proxy = route.broker("broker-a");
    proxy.refuse(request::SEND_BACK);
    let builder = rig
        .member_via(&route.name_server())
        .subscribe(&rig.topic, "*");
    let consumer = rig
        .seen
        .start_with(builder.max_retries(2), fail_in_every_way);
    assert_failed_in_every_way(&rig);
    assert_eq!(proxy.requests(request::SEND), 7);
    stop(consumer);
}

#[test]
fn the_offset_stays_before_a_failure_of_which_the_broker_takes_no_copy() {
    const FAILING: u64 = 4;
    let rig = Rig::single("kept");
    rig.send(0..10);
    let route = rig.cluster.proxied();
    let proxy = route.broker("broker-a");
    proxy.refuse(request::SEND_BACK);
    proxy.refuse(request::SEND);
    let builder = rig
        .member_via(&route.name_server())
        .subscribe(&rig.topic, "*");
    let consumer = rig.seen.start_with(builder, |sequence, _| match sequence {
        FAILING => Outcome::Retry,
        _ => Outcome::Ack,
    });
    wait_until("a retry in place", PATIENCE, || {
        rig.seen.attempts(FAILING).len() > 1
    });
    // It may be reported as unclean, since later messages will come again.
    let _ = consumer.shutdown(PATIENCE);
    let queue = &rig.cluster.queues(&rig.topic)[0];
    assert_eq!(rig.cluster.stored_offset(&rig.group, queue), Some(FAILING));

    let _successor = rig.seen.start(rig.builder());
    rig.seen.wait_for(0..10);
}

#[test]
fn a_handler_that_panics_or_hangs_costs_a_retry_and_no_worker() {
    const PANICS: u64 = 2;
    const HANGS: u64 = 5;
    let rig = Rig::single("hung");
    rig.send(0..10);
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let builder = rig
        .builder()
        .workers(1)
        .consume_timeout(Duration::from_secs(2));
    let consumer = rig.seen.start_with(builder, move |sequence, message| {
        match (sequence, message.reconsume_times()) {
            (PANICS, 0) => panic!("this handler is meant to panic"),
            (HANGS, 0) => _ = released.lock().unwrap().recv(),
            _ => {}
        }
        Outcome::Ack
    });
    rig.seen.wait_for(0..10);
    rig.wait_until_committed();
    assert_eq!(
        [PANICS, HANGS].map(|sequence| rig.seen.attempts(sequence)[0]),
        [1, 1]
    );
    drop(release);
    stop(consumer);
}

/// Fails every tenth message once. It counts in a plain field, and reports when its thread ends.
struct Batches {
    seen: Recorder,
    handled: u64,
    total: Arc<AtomicU64>,
    largest: Arc<AtomicUsize>,
}

impl Handler for Batches {
    fn batch_size(&self) -> usize {
        8
    }

    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        self.largest.fetch_max(batch.len(), Ordering::Relaxed);
        for (index, message) in batch.iter().enumerate() {
            self.handled += 1;
            match (sequence_of(message.body()) % 10, message.reconsume_times()) {
                (0, 0) => _ = self.seen.note(&message, Outcome::Retry),
                _ => batch.settle(index, self.seen.note(&message, Outcome::Ack)),
            }
        }
        Outcome::Retry
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        self.total.fetch_add(self.handled, Ordering::Relaxed);
    }
}

#[test]
fn a_batch_is_acknowledged_in_part() {
    let rig = Rig::new("batches", 1);
    rig.send(0..200);
    let (total, largest) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicUsize::new(0)));
    let parts = (rig.seen.clone(), total.clone(), largest.clone());
    let make = move || {
        let (seen, total, largest) = parts.clone();
        Batches {
            seen,
            handled: 0,
            total,
            largest,
        }
    };
    rig.finish(rig.builder().start_with(make).unwrap(), 0..200);
    assert_eq!(rig.stored_in(&rig.retry_topic()), 20);
    assert_eq!(largest.load(Ordering::Relaxed), 8);
    wait_until("each thread's count", PATIENCE, || {
        total.load(Ordering::Relaxed) == 220
    });
}
