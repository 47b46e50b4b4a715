//! `consume --exec`.

use std::fs;

use ringpull_mock::{Message, model::code};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};

use crate::support::*;

/// Prints the ids of a shell and of its child, which both ignore SIGTERM and hang.
const HANG: &str = "trap '' TERM; sleep 600 >/dev/null 2>&1 & echo $$; echo $!; wait";

#[track_caller]
fn wait_until_dead(ids: &[impl AsRef<str>]) {
    let is_dead = |id: &str| {
        let state = fs::read_to_string(format!("/proc/{id}/stat"));
        state.map_or(true, |state| state.contains(") Z "))
    };
    assert!(!ids.is_empty());
    wait_until("the processes to end", PATIENCE, || {
        ids.iter().all(|id| is_dead(id.as_ref()))
    });
}

#[test]
fn exec_gets_the_message_as_data_and_a_failure_is_retried() {
    let mock = mock_with(1, 0);
    let message = Message::new("$(echo body)")
        .with_tag("$(echo tag)\0")
        .with_keys("a b");
    mock.publish("T", &message).unwrap();
    let script = r#"echo "$RINGPULL_RECONSUME_TIMES $RINGPULL_TOPIC $RINGPULL_TAG $RINGPULL_KEYS $(cat)"
                    [ "$RINGPULL_RECONSUME_TIMES" = 1 ]"#;
    let run = run(consume(&mock, "--count 1 --exec").arg(script)).succeeds();
    let rest = "T $(echo tag)\u{fffd} a b $(echo body)";
    assert_eq!(run.stdout, format!("0 {rest}\n1 {rest}\n"));
    assert_eq!(mock.backlog("g", "T") + mock.backlog("g", "%RETRY%g"), 0);
}

#[test]
fn orderly_exec_retries_in_place_and_then_dead_letters() {
    let mock = mock_with(1, 3);
    let script = r#"body=$(cat); echo "$body"; [ "$body" != 1 ]"#;
    let run =
        run(consume(&mock, "--orderly --max-retries 1 --count 2 --exec").arg(script)).succeeds();
    assert_eq!(run.stdout, "0\n1\n1\n2\n");
    assert_eq!(mock.messages("%DLQ%g")[0].body(), b"1");
}

#[test]
fn a_hung_command_is_killed_with_its_children_and_retried() {
    let mock = mock_with(1, 0);
    // More than a pipe holds, so that feeding the command hangs too.
    mock.publish("T", &Message::new(vec![b'x'; 1 << 20]))
        .unwrap();
    let script = format!(r#"[ "$RINGPULL_RECONSUME_TIMES" = 1 ] && exit; {HANG}"#);
    let child = Child::spawn(consume(&mock, "--exec-timeout 1 --exec").arg(script));
    assert!(mock.wait_until(PATIENCE, |mock| {
        mock.messages("%RETRY%g").len() == 1 && mock.backlog("g", "%RETRY%g") == 0
    }));
    wait_until_dead(&child.stdout_lines());
    child.signal(Signal::TERM);
    child.wait_for_success(PATIENCE);
    assert!(
        child
            .stderr()
            .contains("--exec-timeout); the message will be retried")
    );
}

#[test]
fn a_command_that_makes_a_group_of_its_own_is_killed_too() {
    let mock = mock_with(1, 1);
    let script = r#"[ "$RINGPULL_RECONSUME_TIMES" = 1 ] || exec setsid sh -c "$HANG""#;
    let mut command = consume(&mock, "--count 1 --exec-timeout 1 --exec");
    let run = run(command.arg(script).env("HANG", HANG)).succeeds();
    wait_until_dead(&Vec::from_iter(run.stdout.lines()));
}

#[test]
fn no_command_outlives_the_run() {
    for (signal, code) in [
        (Signal::TERM, Some(1)),
        // Not SIGHUP, which the command would ignore if the tests run under `nohup`.
        (Signal::USR1, None),
        (Signal::KILL, None),
    ] {
        let mock = mock_with(1, 1);
        let child = Child::spawn(consume(&mock, "--drain-timeout 0.2 --exec").arg(HANG));
        wait_until("the command", PATIENCE, || child.stdout_lines().len() == 2);
        child.signal(signal);
        assert_eq!(child.wait(PATIENCE).code(), code, "{}", child.stderr());
        wait_until_dead(&child.stdout_lines());
        assert_eq!(
            (mock.backlog("g", "T"), mock.request_count(code::SEND_BACK)),
            (1, 0)
        );
    }
    let script = "sleep 600 >/dev/null 2>&1 & echo $!";
    let run = run(consume(&mock_with(1, 2), "--count 2 --exec").arg(script)).succeeds();
    wait_until_dead(&Vec::from_iter(run.stdout.lines()));
}

#[test]
fn a_signal_lets_a_running_command_finish() {
    let mock = mock_with(1, 1);
    let child = Child::spawn(consume(&mock, "--exec").arg("echo began; sleep 1; echo ended"));
    wait_until("the command", PATIENCE, || !child.stdout_lines().is_empty());
    child.signal(Signal::INT);
    child.wait_for_success(PATIENCE);
    assert_eq!((child.stdout_lines().len(), mock.backlog("g", "T")), (2, 0));
}

#[test]
fn the_keys_are_not_passed_on() {
    let mock = mock_with(1, 1);
    let mut command = consume(&mock, "--count 1 --exec env");
    for name in ["ACCESS_KEY", "SECRET_KEY", "SECURITY_TOKEN"] {
        command.env(format!("ROCKETMQ_{name}"), "hush-hush");
    }
    let run = run(&mut command).succeeds().prints("NAMESRV_ADDR=");
    assert!(!run.stdout.contains("hush"), "{run:?}");
}

#[test]
fn the_log_tells_what_becomes_of_a_failed_message() {
    for (options, retries, fate, dead_letters) in [
        ("", 16, "goes to the dead-letter topic", 1),
        ("--max-retries 0", 0, "goes to the dead-letter topic", 1),
        (
            "--max-retries 1 --orderly",
            1,
            "goes to the dead-letter topic",
            1,
        ),
        (
            "--max-retries 1 --broadcast --offset-dir .",
            1,
            "is skipped",
            0,
        ),
    ] {
        let (mock, dir) = (mock_with(1, 1), tempfile::tempdir().unwrap());
        let child =
            Child::spawn(consume(&mock, &format!("{options} --exec false")).current_dir(&dir));
        wait_until(fate, PATIENCE, || {
            child.stderr().contains(fate) && mock.messages("%DLQ%g").len() == dead_letters
        });
        child.signal(Signal::TERM);
        child.wait_for_success(PATIENCE);
        assert_eq!(
            child.stderr().matches("will be retried").count(),
            retries,
            "{options}"
        );
    }
}
