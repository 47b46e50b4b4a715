use ringpull_mock::{Action, Frame, Message, Mock, QueueId, code, model::Release};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};
use serde_json::json;

use crate::support::*;

fn reset(mock: &Mock, options: &str) -> Run {
    run(&mut against(
        mock,
        &format!("offsets reset -g g -t T {options}"),
    ))
}

fn stored(mock: &Mock) -> Vec<u64> {
    mock.committed_offsets("g", "T").into_values().collect()
}

#[test]
fn the_plan_counts_what_is_skipped_and_repeated_and_only_yes_acts() {
    for release in [Release::V5_5, Release::V4_9] {
        let mock = mock_with(2, 20);
        mock.change_settings(|settings| settings.release = release);
        set_committed(&mock, "g", 0, 2);
        set_committed(&mock, "g", 1, 9);
        let plan = "TOPIC  BROKER    QUEUE  COMMITTED  TARGET  SKIP  REPEAT\n\
                    T      broker-a      0          2       5     3       0\n\
                    T      broker-a      1          9       5     0       4\n\
                    plan: queues: 2, messages to skip: 3, to repeat: 4\n";
        let proposed = reset(&mock, "--to 5").succeeds();
        assert!(proposed.stdout == plan && proposed.stderr.contains("add --yes"));
        assert_eq!(stored(&mock), [2, 9]);

        for (options, offsets) in [
            ("--to 5", [5, 5]),
            ("--to last --queue 1", [5, 10]),
            ("--to first --queue broker-a/0", [0, 10]),
            ("--to -1h", [0, 0]),
            ("--to 2999-01-01", [10, 10]),
        ] {
            reset(&mock, &format!("{options} --yes"))
                .succeeds()
                .prints("done: ");
            assert_eq!(stored(&mock), offsets, "{options}");
        }
        let rows = reset(&mock, "--to 4 --queue 1 --yes --format json").objects();
        let states = rows.iter().map(|row| [&row["state"], &row["repeated"]]);
        assert_eq!(
            json!(Vec::from_iter(states)),
            json!([["planned", 6], ["done", 6]])
        );
    }
}

#[test]
fn what_cannot_be_meant_changes_nothing() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    mock.create_topic("T", 2).unwrap();
    mock.publish("T", &Message::new("x")).unwrap();
    for (options, cause) in [
        ("--to 1", "T/broker-a/1 takes offsets 0 to 0"),
        ("--to first --queue 0", "several brokers"),
        (
            "--to first --queue broker-a/2",
            "only broker-a/0 to broker-a/1, broker-b/0",
        ),
        (
            "--to yesterday",
            "expected first, last, an offset, or a time",
        ),
    ] {
        reset(&mock, &format!("{options} --yes")).fails(2, cause);
    }
    mock.add_broker("broker-b", 1).unwrap();
    mock.stop(mock.broker("broker-b"));
    reset(&mock, "--to first --yes").fails(3, "broker-b has no master");
    assert_eq!(stored(&mock), [0; 0]);
}

#[test]
fn a_running_member_is_rewound_whether_or_not_the_broker_pushes() {
    for is_pushed in [false, true] {
        let mock = mock_with(2, 10);
        mock.change_settings(|settings| settings.server_side_reset = !is_pushed);
        let member = Child::spawn(&mut consume(&mock, "--exec cat;echo"));
        assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 0));
        if is_pushed {
            // Such a broker would move every queue.
            reset(&mock, "--to 3 --queue 0 --yes").fails(1, "stop the group's members");
            assert_eq!(mock.request_count(code::RESET_BY_TIME), 0);
        }
        reset(&mock, "--to first --yes")
            .succeeds()
            .prints("to repeat: 10");
        wait_until("the repeats", PATIENCE, || {
            member.stdout_lines().len() >= 20
        });
        member.signal(Signal::TERM);
    }
}

#[test]
fn a_failure_half_way_says_what_was_done_and_a_closed_pipe_hides_nothing() {
    let mock = mock_with(2, 20);
    run(&mut consume(&mock, "--count 20")).succeeds();
    let refusal = Frame::new(code::SYSTEM_ERROR).with_remark("not now");
    mock.intercept_once(code::RESET_BY_TIME, Action::Pass);
    mock.intercept_once(code::RESET_BY_TIME, Action::Reply(refusal));
    reset(&mock, "--to first --yes")
        .fails(1, "1 of 2 queues were reset")
        .prints("done: queues: 1, messages to skip: 0, to repeat: 10");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut unread = against(&mock, "offsets reset -g g -t T --to 3 --yes");
    assert!(unread.stdout(writer).status().unwrap().success());
    let first = QueueId::new("broker-a", 0);
    assert_eq!(mock.committed_offsets("g", "T")[&first], 3);
}

#[test]
fn consume_says_when_stored_offsets_override_its_start() {
    let mock = mock_with(1, 4);
    assert_eq!(run(&mut consume(&mock, "--count 1")).succeeds().stderr, "");
    let again = run(&mut consume(&mock, "--count 1")).succeeds();
    assert!(
        again.stdout == "1\n" && again.stderr.contains("override --from"),
        "{again:?}"
    );
    let plain = run(&mut against(&mock, "consume -g g -t T --count 1")).succeeds();
    assert_eq!(plain.stderr, "");
}

#[test]
fn consume_says_when_the_offset_file_overrides_its_start() {
    let (mock, dir) = (mock_with(1, 4), tempfile::tempdir().unwrap());
    let broadcast = |options: &str| {
        let mut command = consume(&mock, &format!("--broadcast --count 1 {options}"));
        run(command.arg("--offset-dir").arg(dir.path())).succeeds()
    };
    assert_eq!(broadcast("").stderr, "");
    let again = broadcast("");
    let note = "1 of the 1 queues of \"T\", and they override --from; they are in this member's";
    assert!(
        again.stdout == "1\n" && again.stderr.contains(note),
        "{again:?}"
    );
    let other = broadcast("--instance other");
    assert_eq!((&*other.stdout, &*other.stderr), ("0\n", ""));
}
