//! An operator resets a group's offsets. 5.x tells the next pull, and 4.9 pushes it to the members.

use std::sync::{Mutex, mpsc};

use ringpull::{Builder, Order, Outcome, Stall, Undeliverable};
use ringpull_core::unstable::wire::sys_flag;
use ringpull_tests::{PATIENCE, wait_until};

use crate::log;
use crate::rig::{Rig, admin, moment, numbered, secured, stop};

/// Resets to the beginning while messages arrive, and while one handler is still running.
#[track_caller]
fn reset_under_load(rig: &Rig<'_>, builder: Builder) {
    const LATE: u64 = 30;
    const BEFORE: u64 = 60;
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let consumer = rig.seen.start_with(builder, move |sequence, _| {
        if sequence == LATE {
            let _ = released.lock().unwrap().recv();
        }
        Outcome::Ack
    });
    let load = rig.load();
    rig.seen.wait_for(0..LATE);
    rig.seen.wait_for(LATE + 1..BEFORE);

    rig.cluster.reset_offsets(&rig.group, &rig.topic, 1);
    let is_repeated = |sequence| rig.seen.ledger.deliveries_of(sequence) >= 2;
    wait_until("the reset", PATIENCE, || (0..LATE).all(is_repeated));
    drop(release);
    wait_until("all to come again", PATIENCE, || {
        (0..BEFORE).all(is_repeated)
    });
    rig.seen.wait_for(load.finish());
    rig.wait_until_committed();
    stop(consumer);
}

#[test]
fn a_reset_is_followed() {
    let rig = Rig::new("reset", 2);
    reset_under_load(&rig, rig.builder());
}

#[test]
fn only_5x_a_pushed_reset_is_followed() {
    let rig = Rig::on(secured(), "pushed", 2);
    reset_under_load(&rig, rig.builder().credentials(admin()));
}

#[test]
fn mqadmin_resets_an_idle_member() {
    let rig = Rig::new("idle-reset", 1);
    rig.send(0..10);
    let consumer = rig.seen.start(rig.builder());
    rig.wait_until_committed();
    let arguments = [
        "resetOffsetByTime",
        "-g",
        &rig.group,
        "-t",
        &rig.topic,
        "-s",
        "1",
    ];
    let shown = rig.cluster.mqadmin(&arguments);
    assert!(shown.contains("broker-b"), "{shown}");
    rig.seen.wait_for_calls(20);
    rig.wait_until_committed();
    stop(consumer);
    assert!((0..10).all(|sequence| rig.seen.ledger.deliveries_of(sequence) == 2));
}

/// Sends a message in a millisecond of its own, which a reset finds exactly, and returns that time.
#[track_caller]
fn send_target(rig: &Rig<'_>, sequence: u64) -> u64 {
    moment();
    rig.send(sequence..sequence + 1);
    moment();
    let records = rig.cluster.records(&rig.first_queue());
    records.last().unwrap().store_ms
}

#[track_caller]
fn assert_never_overwritten(rig: &Rig<'_>) {
    assert_eq!(log::lines_with(&["overwrit", &rig.topic]), [""; 0]);
}

#[test]
fn a_reset_passes_a_stuck_orderly_message() {
    const STUCK: u64 = 0;
    let rig = Rig::single("stuck");
    // 4.9 resets only a queue that has an offset, so one message must succeed first.
    rig.send(1..2);
    rig.send(STUCK..STUCK + 1);
    let target = send_target(&rig, 2);
    rig.send_batches(&rig.first_queue(), 3..5001);
    let builder = rig.builder().order(Order::Orderly);
    let consumer = rig.seen.start_with(builder, |sequence, _| match sequence {
        STUCK => Outcome::Retry,
        _ => Outcome::Ack,
    });
    rig.wait_for_queue(&consumer, "a full queue", |queue| {
        queue.committed_offset == Some(1) && queue.failed > 0 && queue.stall == Some(Stall::Backlog)
    });

    rig.cluster.reset_offsets(&rig.group, &rig.topic, target);
    rig.finish(consumer, 1..5001);
    assert_never_overwritten(&rig);
}

#[test]
fn a_reset_reaches_a_paused_queue() {
    let rig = Rig::single("paused-reset");
    let consumer = rig.seen.start(rig.builder());
    rig.send(0..1);
    rig.wait_until_committed();
    consumer.pause();
    rig.wait_for_queue(&consumer, "the pause", |queue| {
        queue.stall == Some(Stall::Paused)
    });
    // The pull that was held at the pause ends with up to 32 of these.
    rig.send(1..50);
    let target = send_target(&rig, 50);
    rig.send(51..100);

    rig.cluster.reset_offsets(&rig.group, &rig.topic, target);
    rig.wait_for_queue(&consumer, "the reset", |queue| {
        queue.committed_offset == Some(50)
    });
    let before = rig.seen.numbers();
    assert!(before.iter().all(|&sequence| sequence <= 32), "{before:?}");
    consumer.resume();
    rig.wait_until_committed();
    stop(consumer);
    assert_eq!(rig.seen.numbers()[before.len()..], Vec::from_iter(50..100));
    assert_never_overwritten(&rig);
}

#[test]
fn a_reset_passes_the_record_at_which_a_queue_has_halted() {
    let rig = Rig::single("halted-reset");
    rig.send(0..5);
    rig.cluster
        .send(&rig.first_queue(), sys_flag::COMPRESSED, &numbered(99));
    rig.wait_until_stored(&rig.topic, 6);
    let target = send_target(&rig, 5);
    rig.send(6..10);
    let builder = rig.builder().undeliverable(Undeliverable::Stop);
    let consumer = rig.seen.start(builder);
    rig.wait_for_queue(&consumer, "the halt", |queue| {
        queue.stall == Some(Stall::Halted(5)) && queue.committed_offset == Some(5)
    });

    rig.cluster.reset_offsets(&rig.group, &rig.topic, target);
    rig.finish(consumer, 0..10);
    assert_never_overwritten(&rig);
}
