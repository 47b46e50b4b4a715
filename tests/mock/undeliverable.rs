//! The policies for a record that cannot be handed to a handler.

use ringpull::{Order, Stall, Undeliverable};
use ringpull_mock::{Action, code};
use ringpull_tests::PATIENCE;

use crate::rig::sync::linger;
use crate::rig::wire::refusal;
use crate::rig::{DEAD_LETTERS, Rig, numbered};

/// The record at offset 5 fails its checksum. The others are numbered from 0 to 9.
fn rig_with_a_corrupt_record() -> Rig {
    let rig = Rig::logged(1);
    rig.publish(0..5);
    rig.send(&numbered(100).with_bad_crc());
    rig.publish(5..10);
    rig
}

#[test]
fn it_is_dead_lettered_by_default_in_every_order() {
    for order in [
        Order::Concurrent,
        Order::Serial,
        Order::Orderly,
        Order::PerKey,
    ] {
        let rig = rig_with_a_corrupt_record();
        let consumer = rig.record(rig.builder().order(order));
        rig.wait_until_committed();
        rig.finish(consumer, 0..10);
        rig.wait_for_log(&["checksum", "offset=5", "DeadLetter"]);
        assert_eq!(rig.numbers_in(DEAD_LETTERS), [100]);
    }
}

#[test]
fn the_commit_waits_until_the_broker_has_the_dead_letter() {
    let rig = rig_with_a_corrupt_record();
    rig.mock.intercept(|_, request| match request.code {
        code::SEND_BACK => refusal(code::SYSTEM_ERROR, "the disk is full"),
        _ => Action::Pass,
    });
    let consumer = rig.record(rig.builder());
    rig.ledger.wait_for_all(0..10, PATIENCE);
    rig.wait_for_log(&["SendBack", "the disk is full"]);
    let _ = consumer.shutdown(PATIENCE);
    assert_eq!(rig.committed(), Some(5));
}

#[test]
fn skip_passes_it_with_a_report() {
    let rig = rig_with_a_corrupt_record();
    let consumer = rig.record(rig.builder().undeliverable(Undeliverable::Skip));
    rig.wait_until_committed();
    rig.finish(consumer, 0..10);
    rig.wait_for_log(&["checksum", "offset=5", "Skip"]);
    assert_eq!(rig.numbers_in(DEAD_LETTERS), [0_u64; 0]);
}

#[test]
fn stop_halts_the_queue_before_it() {
    let rig = rig_with_a_corrupt_record();
    let consumer = rig.record(rig.builder().undeliverable(Undeliverable::Stop));
    rig.wait_for_queue(&consumer, |queue| queue.stall == Some(Stall::Halted(5)));
    linger();
    rig.finish(consumer, 0..5);
    assert_eq!(rig.committed(), Some(5));
}

#[test]
fn a_broadcaster_stops_by_default() {
    let (rig, dir) = (rig_with_a_corrupt_record(), tempfile::tempdir().unwrap());
    let consumer = rig.record(rig.builder().broadcast().offset_dir(dir.path()));
    rig.wait_for_queue(&consumer, |queue| {
        queue.stall == Some(Stall::Halted(5)) && queue.committed_offset == Some(5)
    });
    rig.finish(consumer, 0..5);
}
