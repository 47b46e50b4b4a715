//! Broadcasting, and its offset file.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use ringpull::{Builder, Error, OffsetFileError, Outcome, StartFrom};
use ringpull_mock::code;
use ringpull_tests::{PATIENCE, Signal, wait_until};
use tempfile::{TempDir, tempdir};

use crate::rig::sync::{Notes, pair};
use crate::rig::{GROUP, Rig, log, number, process, retry_if};

fn broadcaster(rig: &Rig, dir: &TempDir) -> Builder {
    rig.builder().broadcast().offset_dir(dir.path())
}

fn offset_file(dir: &TempDir) -> PathBuf {
    dir.path().join(GROUP).join("offsets")
}

fn refusal(builder: Builder) -> std::sync::Arc<OffsetFileError> {
    match builder.start(|_| Outcome::Ack) {
        Err(Error::OffsetFile(error)) => error,
        other => panic!("{other:?}"),
    }
}

/// A member that has read 100 messages and shut down. 100 more wait for it.
fn after_a_run() -> (Rig, TempDir) {
    let (rig, dir) = (Rig::new(2), tempdir().unwrap());
    rig.publish(0..100);
    rig.finish(rig.record(broadcaster(&rig, &dir)), 0..100);
    rig.publish(100..200);
    (rig, dir)
}

#[test]
fn every_member_gets_every_message_and_the_broker_stores_no_offset() {
    let (rig, dir) = (Rig::new(4), tempdir().unwrap());
    let members =
        ["a", "b", "c"].map(|name| rig.record(broadcaster(&rig, &dir).instance_name(name)));
    rig.publish(0..200);
    wait_until("three copies", PATIENCE, || {
        rig.ledger.tally(0..200).delivered >= 600
    });
    drop(members);
    assert!((0..200).all(|sequence| rig.ledger.deliveries_of(sequence) == 3));
    assert_eq!(rig.mock.request_count(code::COMMIT), 0);
}

#[test]
fn the_position_survives_a_restart() {
    let (rig, dir) = after_a_run();
    let builder = broadcaster(&rig, &dir).start_from(StartFrom::Last);
    rig.finish(rig.record(builder), 0..200);
}

#[test]
fn the_position_survives_kills_among_constant_saves() {
    const TEST: &str = "broadcast::the_position_survives_kills_among_constant_saves";
    if let Some(builder) = process::as_member() {
        let builder = builder.commit_interval(Duration::ZERO).workers(1);
        let member = builder.start_from(StartFrom::Last).start(|message| {
            std::thread::sleep(Duration::from_millis(1));
            process::ack(message)
        });
        return process::serve(member.unwrap());
    }
    // Starting at "last", a member that had lost its position would skip the backlog.
    let (rig, dir) = after_a_run();
    for round in 1..=5 {
        rig.publish(round * 200..(round + 1) * 200);
        let member = process::spawn(TEST, &rig, Some(dir.path()));
        member.wait_for("progress", PATIENCE, || {
            (rig.ledger.distinct() >= round * 200 + 50).then_some(())
        });
        member.signal(Signal::KILL);
        member.wait(PATIENCE);
    }
    let _last = rig.record(broadcaster(&rig, &dir).start_from(StartFrom::Last));
    rig.ledger.wait_for_all(0..1200, PATIENCE);
    assert!((0..100).all(|sequence| rig.ledger.deliveries_of(sequence) == 1));
}

#[test]
fn a_truncated_file_gives_the_last_good_position() {
    let (rig, dir) = after_a_run();
    let whole = fs::read(offset_file(&dir)).unwrap();
    fs::write(offset_file(&dir), &whole[..whole.len() / 2]).unwrap();
    let _member = rig.record(broadcaster(&rig, &dir).start_from(StartFrom::Last));
    rig.ledger.wait_for_all(0..200, PATIENCE);
    log::wait_for_line(&["from its backup", dir.path().to_str().unwrap()]);
}

#[test]
fn a_truncated_file_without_a_backup_is_an_error() {
    let (rig, dir) = after_a_run();
    fs::write(offset_file(&dir), "ringpull-offsets 1\norders bro").unwrap();
    fs::remove_file(offset_file(&dir).with_extension("bak")).unwrap();
    let error = refusal(broadcaster(&rig, &dir));
    assert!(matches!(*error, OffsetFileError::Damaged { .. }), "{error}");
    let path = offset_file(&dir);
    assert!(error.to_string().contains(path.to_str().unwrap()));
}

/// A directory in the way stops a save even for root, whom permissions do not.
fn block_saves(dir: &TempDir) -> PathBuf {
    let obstacle = offset_file(dir).with_extension("new");
    wait_until("a moment between saves", PATIENCE, || {
        fs::create_dir(&obstacle).is_ok()
    });
    obstacle
}

#[test]
fn a_file_that_cannot_be_written_fails_the_start_and_keeps_the_position() {
    let (rig, dir) = after_a_run();
    let obstacle = block_saves(&dir);
    let error = refusal(broadcaster(&rig, &dir));
    assert!(error.to_string().starts_with("cannot write"), "{error}");
    fs::remove_dir(obstacle).unwrap();
    rig.finish(rig.record(broadcaster(&rig, &dir)), 0..200);
}

#[test]
fn a_save_that_fails_while_running_is_reported_and_made_up_for() {
    let (rig, dir) = (Rig::logged(1), tempdir().unwrap());
    let consumer = rig.record(broadcaster(&rig, &dir));
    rig.wait_until_reading(&consumer, 1);
    let obstacle = block_saves(&dir);
    rig.publish(0..10);
    rig.wait_for_log(&["cannot write", "offsets.new"]);
    fs::remove_dir(obstacle).unwrap();
    rig.finish(consumer, 0..10);
    rig.publish(10..20);
    rig.finish(rig.record(broadcaster(&rig, &dir)), 0..20);
}

#[test]
fn a_second_member_on_one_file_is_refused() {
    let (rig, dir) = (Rig::new(1), tempdir().unwrap());
    let _first = rig.record(broadcaster(&rig, &dir));
    let error = refusal(broadcaster(&rig, &dir));
    assert!(matches!(*error, OffsetFileError::Locked { .. }), "{error}");
}

#[test]
fn a_java_members_offsets_are_taken_over() {
    let (rig, dir) = (Rig::new(1), tempdir().unwrap());
    rig.publish(0..100);
    let java = dir.path().join("offsets.json");
    let text = r#"{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"orders"}:70}}"#;
    fs::write(&java, text).unwrap();
    let builder = broadcaster(&rig, &dir).import_java_offsets(java);
    rig.finish(rig.record(builder.clone()), 70..100);
    rig.publish(100..110);
    rig.finish(rig.record(builder), 70..110);
}

#[test]
fn a_damaged_java_file_may_be_deleted_but_a_wrong_path_is_refused() {
    let (rig, dir) = (Rig::new(1), tempdir().unwrap());
    rig.publish(0..10);
    let java = dir.path().join("offsets.json");
    let importing = |path: &PathBuf| broadcaster(&rig, &dir).import_java_offsets(path);
    fs::write(&java, "{\"offsetTable\":{").unwrap();
    let error = refusal(importing(&java)).to_string();
    assert!(error.contains("delete"), "{error}");
    fs::remove_file(&java).unwrap();
    rig.finish(rig.record(importing(&java)), 0..10);

    let error = refusal(importing(&dir.path().join("offset.json"))).to_string();
    assert!(error.contains("correct the path"), "{error}");
}

#[test]
fn one_group_name_on_two_clusters_has_two_sets_of_positions() {
    let (first, dir) = after_a_run();
    let second = Rig::new(2);
    second.publish(0..150);
    let [on_second, on_first] = [&second, &first].map(|rig| rig.record(broadcaster(rig, &dir)));
    second.finish(on_second, 0..150);
    first.finish(on_first, 0..200);
    log::wait_for_line(&["positions of its own", dir.path().to_str().unwrap()]);

    second.publish(150..160);
    let builder = broadcaster(&second, &dir).start_from(StartFrom::Last);
    second.finish(second.record(builder), 0..160);
}

#[test]
fn the_position_survives_a_change_of_every_name_server() {
    let (rig, dir) = after_a_run();
    let moved = rig.mock.address(rig.mock.add_name_server().unwrap());
    let builder = rig.builder_at(&moved.to_string()).broadcast();
    let builder = builder.offset_dir(dir.path()).start_from(StartFrom::Last);
    rig.finish(rig.record(builder), 0..200);
}

#[test]
fn a_failure_is_retried_in_place_and_given_up_with_a_report() {
    let (rig, dir) = (Rig::logged(1), tempdir().unwrap());
    rig.publish(0..10);
    let (attempts, note) = pair::<Notes<u32>>();
    let builder = broadcaster(&rig, &dir).suspend(Duration::from_millis(10));
    let consumer = rig.start(builder.max_retries(2), move |message| {
        if number(message) == 0 {
            note.push(message.reconsume_times());
        }
        retry_if(number(message) == 0)
    });
    rig.wait_for_log(&["giving up", "offset=0"]);
    rig.wait_for_queue(&consumer, |queue| queue.committed_offset == Some(10));
    rig.finish(consumer, 1..10);
    assert_eq!(attempts.all(), [0, 1, 2]);
    assert_eq!(rig.mock.request_count(code::SEND), 0);
}
