//! Every message to every member, with offsets in a file.

use std::fs;
use std::path::{Path, PathBuf};

use ringpull::{Builder, Error, OffsetFileError, Outcome, StartFrom};
use ringpull_tests::{PATIENCE, wait_until};

use crate::recorder::Recorder;
use crate::rig::{Rig, stop};

fn member(rig: &Rig<'_>, dir: &Path) -> Builder {
    rig.builder().broadcast().offset_dir(dir)
}

#[test]
fn every_member_gets_everything_and_java_s_position_is_imported() {
    let rig = Rig::new("everyone", 2);
    let [java_dir, our_dir, heir_dir] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let java = rig.java_member(&[
        "--broadcast",
        "--offset-dir",
        java_dir.path().to_str().unwrap(),
    ]);
    let java_file: PathBuf = [java.client_id(), &rig.group, "offsets.json"]
        .iter()
        .collect();
    let ours = Recorder::default();
    let consumer = ours.start_with(member(&rig, our_dir.path()), |sequence, message| {
        match (sequence, message.reconsume_times()) {
            (5, 0) => Outcome::Retry,
            _ => Outcome::Ack,
        }
    });
    rig.send(0..102);
    rig.seen.wait_for(0..102);
    java.stop();
    ours.wait_for(0..102);
    stop(consumer);
    assert_eq!(ours.attempts(5), [0, 1]);
    assert_eq!(rig.stored_in(&rig.retry_topic()), 0);

    // One member resumes from its own file, and another from Java's.
    rig.send(102..200);
    let resumed = ours.start(member(&rig, our_dir.path()));
    let heir = member(&rig, heir_dir.path()).import_java_offsets(java_dir.path().join(java_file));
    let heir = rig.seen.start(heir);
    for (seen, consumer) in [(&ours, resumed), (&rig.seen, heir)] {
        seen.wait_for(0..200);
        stop(consumer);
        seen.ledger.assert_exactly_once(0..200);
    }
}

#[test]
fn a_file_in_use_or_damaged_is_an_error_and_never_a_skip() {
    let (rig, dir) = (Rig::single("damaged"), tempfile::tempdir().unwrap());
    let refusal = || match member(&rig, dir.path()).start(|_| Outcome::Ack) {
        Err(Error::OffsetFile(error)) => error,
        other => panic!("{other:?}"),
    };
    let truncate = |name: &str| {
        let path = dir.path().join(&rig.group).join(name);
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    };
    let consumer = rig.seen.start(member(&rig, dir.path()));
    assert!(matches!(*refusal(), OffsetFileError::Locked { .. }));
    rig.send(0..50);
    rig.seen.wait_for(0..50);
    stop(consumer);

    truncate("offsets");
    rig.send(50..100);
    let consumer = rig
        .seen
        .start(member(&rig, dir.path()).start_from(StartFrom::Last));
    rig.seen.wait_for(0..100);
    stop(consumer);

    truncate("offsets");
    truncate("offsets.bak");
    assert!(matches!(*refusal(), OffsetFileError::Damaged { .. }));
}

#[test]
fn messages_sent_while_a_broker_is_out_of_the_route_arrive() {
    const WRITE_ONLY: u32 = 2;
    let (rig, dir) = (Rig::new("absent", 1), tempfile::tempdir().unwrap());
    let consumer = rig
        .seen
        .start(member(&rig, dir.path()).start_from(StartFrom::Last));
    rig.wait_until_reading(&consumer, 2);
    rig.send(0..10);
    rig.seen.wait_for(0..10);

    rig.configure_topic("broker-b", 1, WRITE_ONLY);
    wait_until("broker-b's queue to go", PATIENCE, || {
        rig.held_by(&consumer).len() == 1
    });
    rig.send(10..30);
    rig.create_topic(1);
    rig.seen.wait_for(0..30);
    stop(consumer);
    rig.seen.ledger.assert_exactly_once(0..30);
}
