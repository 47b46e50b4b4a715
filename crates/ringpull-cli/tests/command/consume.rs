use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    process::Stdio,
};

use ringpull_mock::{Message, Mock, model::code};
use ringpull_tests::{Child, PATIENCE, Signal, wait_for, wait_until};
use rustix::process::{Pid, kill_process};

use crate::support::*;

fn consume(mock: &Mock, options: &str) -> std::process::Command {
    against(mock, &format!("consume -g g -t T --from first {options}"))
}

#[test]
fn count_is_exact_and_the_next_run_goes_on_from_there() {
    for options in ["", "--workers 4", "--workers 0", "--orderly"] {
        let mock = mock_with(4, 5000);
        let (mut numbers, mut left) = (Vec::new(), 5000);
        for count in [0, 1, 33, 1966, 3000] {
            let run = run(&mut consume(&mock, &format!("--count {count} {options}"))).succeeds();
            assert_eq!(
                (run.numbers().len() as u64, &*run.stderr),
                (count, ""),
                "{options}"
            );
            numbers.extend(run.numbers());
            left -= count;
            assert_eq!(mock.backlog("g", "T"), left, "{options}");
        }
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..5000), "{options}");
        assert_eq!(mock.request_count(code::SEND_BACK), 0);
    }
}

#[test]
fn each_queue_prints_in_order_with_any_number_of_workers() {
    [0, 1, 4].into_iter().for_each(prints_in_order);
}

fn prints_in_order(workers: usize) {
    let mock = mock_with(3, 9000);
    let options = format!("--count 9000 --workers {workers} --format json");
    let objects = run(&mut consume(&mock, &options)).succeeds().objects();
    let mut next = BTreeMap::new();
    for object in &objects {
        let expected = next.entry(object["queue_id"].as_u64()).or_insert(0);
        assert_eq!(object["offset"], *expected);
        *expected += 1;
    }
    assert_eq!(Vec::from_iter(next.into_values()), [3000; 3]);
}

#[test]
fn it_starts_at_the_end_prints_at_once_and_stops_on_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let mock = mock_with(1, 3);
        let child = Child::spawn(&mut against(&mock, "consume -g g -t T --filter a||b"));
        assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 0));
        for tag in ["a", "c", "b"] {
            mock.publish("T", &Message::new(tag).with_tag(tag)).unwrap();
        }
        wait_until("two lines", PATIENCE, || child.stdout_lines() == ["a", "b"]);
        child.signal(signal);
        child.wait_for_success(PATIENCE);
        assert_eq!((mock.backlog("g", "T"), mock.members("g").len()), (0, 0));
    }
}

#[test]
fn idle_exit_ends_a_run_and_a_missing_topic_is_a_warning() {
    let mock = mock_with(2, 100);
    let run = run(&mut consume(&mock, "-t absent --idle-exit 3")).succeeds();
    assert_eq!(
        (run.numbers(), mock.backlog("g", "T")),
        (Vec::from_iter(0..100), 0)
    );
    assert!(run.stderr.contains("absent"), "{run:?}");
}

#[test]
fn a_signal_with_a_full_pipe_commits_exactly_what_the_pipe_took() {
    let mock = mock_with(2, 60_000);
    let mut child = consume(&mock, "").stdout(Stdio::piped()).spawn().unwrap();
    assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") < 59_000));
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(wait_for("the exit", PATIENCE, || child.try_wait().unwrap()).success());
    let mut taken = String::new();
    child
        .stdout
        .take()
        .unwrap()
        .read_to_string(&mut taken)
        .unwrap();

    let left = mock.backlog("g", "T");
    assert!(left > 0 && taken.ends_with('\n'));
    let mut rest = run(&mut consume(&mock, &format!("--count {left}"))).succeeds();
    rest.stdout += &taken;
    assert_eq!(rest.numbers(), Vec::from_iter(0..60_000));
}

#[test]
fn a_closed_pipe_ends_the_run_and_retries_nothing() {
    let mock = mock_with(2, 60_000);
    let mut child = consume(&mock, "").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    assert!(wait_for("the exit", PATIENCE, || child.try_wait().unwrap()).success());
    assert!((30_000..60_000).contains(&mock.backlog("g", "T")));
    assert_eq!(mock.request_count(code::SEND_BACK), 0);
}

#[test]
fn a_full_disk_is_an_error_and_acknowledges_nothing() {
    let mock = mock_with(1, 10);
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = consume(&mock, "").stdout(full).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to stdout"));
    assert_eq!(
        (output.status.code(), mock.backlog("g", "T")),
        (Some(1), 10)
    );
}

#[test]
fn a_file_gets_large_and_binary_bodies_unchanged() {
    let mock = mock_with(1, 0);
    let bodies = [vec![0xff, 0, b'\x1b'], vec![b'x'; 3 << 20], vec![b'y']];
    for body in &bodies {
        mock.publish("T", &Message::new(body.clone())).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(
        consume(&mock, "--count 3")
            .stdout(file.reopen().unwrap())
            .status()
            .unwrap()
            .success()
    );
    assert!(fs::read(file.path()).unwrap() == [bodies.join(&b'\n'), vec![b'\n']].concat());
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
fn a_slow_command_is_not_idleness() {
    let mock = mock_with(1, 2);
    let run = run(consume(&mock, "--idle-exit 2 --exec").arg("sleep 2.5; cat")).succeeds();
    assert_eq!(run.stdout, "01");
}

#[test]
fn broadcasting_keeps_its_place_in_a_file_that_admits_one_process() {
    let (mock, dir) = (mock_with(1, 10), tempfile::tempdir().unwrap());
    let broadcast = |options: &str| {
        let mut command = consume(&mock, &format!("--broadcast {options}"));
        command.arg("--offset-dir").arg(dir.path());
        command
    };
    let java = dir.path().join("offsets.json");
    fs::write(
        &java,
        r#"{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"T"}:2}}"#,
    )
    .unwrap();
    let imported = run(broadcast("--count 3")
        .arg("--import-java-offsets")
        .arg(java))
    .succeeds();
    assert_eq!(imported.numbers(), [2, 3, 4]);

    let holder = Child::spawn(&mut broadcast(""));
    wait_until("the rest", PATIENCE, || {
        holder.stdout_lines() == ["5", "6", "7", "8", "9"]
    });
    run(&mut broadcast("")).fails(1, "in use by another consumer");
    assert_eq!(
        run(&mut broadcast("--instance other --count 10"))
            .succeeds()
            .numbers()
            .len(),
        10
    );
    assert!(mock.committed_offsets("g", "T").is_empty());
}

#[test]
fn lag_and_doctor_see_members_share_by_the_chosen_strategy() {
    let mock = mock_with(4, 0);
    let member = |name| {
        Child::spawn(&mut consume(
            &mock,
            &format!("--strategy circle --instance {name}"),
        ))
    };
    let _members = ["a", "b"].map(member);
    wait_until("alternating owners", PATIENCE, || {
        let rows = run(&mut against(&mock, "lag -g g -t T --format json")).objects();
        let owners = rows
            .iter()
            .flat_map(|row| row["owners"].as_array())
            .flatten();
        String::from_iter(owners.filter_map(|id| id.as_str()?.chars().last())) == "abab"
    });
    run(&mut against(&mock, "doctor -g g"))
        .succeeds()
        .prints("subscribe alike");

    let _twin = member("a");
    wait_until("the equal ids", PATIENCE, || {
        run(&mut against(&mock, "doctor -g g"))
            .stdout
            .contains("-a is used by several connections")
    });
}

#[test]
fn bad_settings_are_named() {
    let (mock, (_listener, silent)) = (mock_with(1, 0), silent_server());
    run(&mut consume(&mock, "--cores 4000")).fails(2, "4000");
    run(&mut consume(&mock, "-t a.b")).fails(2, "a.b");
    run(&mut consume(&mock, "--filter ||")).fails(2, "||");
    run(&mut consume(&mock, "--offset-dir x")).fails(2, "--broadcast");
    run(&mut consume(&mock, "--sql a>1")).fails(1, "enablePropertyFilter");
    run(&mut consume(&mock, &format!("-n {silent}"))).fails(3, &silent);
    run(&mut ringpull("consume --help"))
        .succeeds()
        .prints("--count, not head");
}
