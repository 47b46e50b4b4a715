use std::process::Stdio;

use ringpull_mock::Mock;
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};

use crate::support::*;

fn popped(queues: u32, messages: u64) -> Mock {
    let mock = mock_with(queues, messages);
    mock.set_pop("g", "T", true);
    mock
}

#[test]
fn runs_that_stop_early_print_each_popped_message_once() {
    let mock = popped(2, 300);
    let mut printed = run(&mut consume(&mock, "--count 100 --invisible-time 3600"))
        .succeeds()
        .numbers();
    assert_eq!(printed.len(), 100);
    wait_until("the rest to be back", PATIENCE, || {
        mock.hidden_messages("g") == 0
    });
    printed.extend(
        run(&mut consume(&mock, "--idle-exit 0.2"))
            .succeeds()
            .numbers(),
    );
    printed.sort_unstable();
    assert_eq!(printed, Vec::from_iter(0..300));
    run(&mut consume(&mock, "--mode pop --orderly")).fails(2, "always pulls");
}

#[test]
fn lag_and_doctor_accept_several_readers_of_a_popped_queue_unless_one_pulls() {
    let mock = popped(2, 0);
    let member = |options| Child::spawn(consume(&mock, options).stdin(Stdio::null()));
    let wait_for_owners = |count| {
        wait_until("the members to read", PATIENCE, || {
            let rows = run(&mut against(&mock, "lag -g g -t T --format json")).objects();
            let owners = |row: &serde_json::Value| row["owners"].as_array().map_or(0, Vec::len);
            rows.iter().all(|row| row["popped"] == true)
                && rows.iter().map(owners).sum::<usize>() == count
        })
    };
    let first = member("");
    let second = member("");
    wait_for_owners(4);
    // The retry queue is pulled, so it has no owner while it passes from one member to the other.
    wait_until("the retry queue's owner", PATIENCE, || {
        let report = run(&mut against(&mock, "doctor -g g"));
        report.stdout.contains("has one owner")
    });
    run(&mut against(&mock, "lag -g g"))
        .succeeds()
        .prints("MODE")
        .prints("not yet acknowledged");
    run(&mut against(&mock, "doctor -g g"))
        .succeeds()
        .prints("ok    group g is set to POP on topic T")
        .prints("2 more are popped");

    second.signal(Signal::TERM);
    second.wait_for_success(PATIENCE);
    let _puller = member("--mode pull");
    wait_for_owners(3);
    run(&mut against(&mock, "doctor -g g"))
        .fails(1, "failed")
        .prints("while others pop");
    drop(first);
}
