//! What `consume` acknowledges, for each kind of stdout.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use ringpull_mock::{Message, model::code};
use ringpull_tests::{Child, PATIENCE, Signal, wait_for, wait_until};
use rustix::{
    io::ioctl_fionread,
    process::{Pid, kill_process},
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::*;

/// Several times as long as a reader has to outlive a line.
const WHILE: Duration = Duration::from_secs(1);

fn into(command: &mut Command, stdout: impl Into<Stdio>) -> Run {
    let output = command.stdout(stdout).output().unwrap();
    Run {
        code: output.status.code(),
        stdout: String::new(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn a_reader_that_leaves_early_loses_nothing() {
    let cases = [
        (1000, ""),
        (1000, "--count 500"),
        (60_000, ""),
        (1000, "--orderly"),
        (1000, "--workers 0"),
    ];
    for (messages, options) in cases {
        let mock = mock_with(1, messages);
        let script = r#"{ "$@"; echo "exit $?" >&2; } | head -3"#;
        let run = run(&mut in_shell(script, &consume(&mock, options)));
        assert_eq!(run.stdout, "0\n1\n2\n");
        assert!(
            run.stderr.contains("will repeat") && run.stderr.ends_with("exit 0\n"),
            "{run:?}"
        );
        assert!(mock.backlog("g", "T") >= messages - 3, "{options}");
        assert_eq!(mock.request_count(code::SEND_BACK), 0);
    }
}

#[test]
fn a_pager_keeps_only_what_it_has_read_past() {
    let mock = mock_with(1, 5000);
    let mut child = consume(&mock, "").stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, mut page) = (child.stdout.take().unwrap(), [0; 20]);
    wait_until("two pages", PATIENCE, || {
        ioctl_fionread(&pipe).unwrap() > 50
    });
    pipe.read_exact(&mut page).unwrap();
    thread::sleep(WHILE);
    assert_eq!(mock.backlog("g", "T"), 5000);

    pipe.read_exact(&mut page).unwrap();
    assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 4990));
    drop(pipe);
    assert!(wait_for("the exit", PATIENCE, || child.try_wait().unwrap()).success());
    assert_eq!(mock.backlog("g", "T"), 4990);
}

#[test]
fn count_and_idle_exit_wait_for_a_reader_that_starts_late() {
    for options in ["--count 100", "--idle-exit 0.1"] {
        let mock = mock_with(1, 100);
        let command = consume(&mock, &format!("--drain-timeout 0.5 {options}"));
        let run = run(&mut in_shell(r#""$@" | { sleep 2; cat; }"#, &command));
        assert_eq!(
            (run.numbers().len(), &*run.stderr, mock.backlog("g", "T")),
            (100, "", 0)
        );
    }
}

#[test]
fn a_socket_is_acknowledged_as_it_is_read() {
    let mock = mock_with(1, 10);
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut command = consume(&mock, "");
    let mut child = command.stdout(OwnedFd::from(theirs)).spawn().unwrap();
    let mut lines = BufReader::new(&ours).lines();
    assert_eq!(lines.nth(9).unwrap().unwrap(), "9");
    assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 0));

    mock.publish("T", &Message::new("unread")).unwrap();
    wait_until("the line", PATIENCE, || ioctl_fionread(&ours).unwrap() > 0);
    thread::sleep(WHILE);
    drop(ours);
    assert!(wait_for("the exit", PATIENCE, || child.try_wait().unwrap()).success());
    assert_eq!(mock.backlog("g", "T"), 1);
}

#[test]
fn a_signal_with_a_full_pipe_leaves_whole_lines_and_acknowledges_none() {
    let mock = mock_with(2, 30_000);
    let mut command = consume(&mock, "--drain-timeout 2");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = child.spawn().unwrap();
    let pipe = child.stdout.as_ref().unwrap();
    wait_until("a full pipe", PATIENCE, || {
        ioctl_fionread(pipe).unwrap() > 32_000
    });
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(wait_for("the exit", PATIENCE, || child.try_wait().unwrap()).success());

    let output = child.wait_with_output().unwrap();
    let lines = output.stdout.lines().count();
    assert!(output.stdout.ends_with(b"\n"));
    assert!(String::from_utf8_lossy(&output.stderr).contains(&format!(" {lines} printed")));
    assert_eq!(mock.backlog("g", "T"), 30_000);
}

/// Blocks the pipe of an orderly member, lets another join and take its one queue, and then reads on.
fn hand_over_while_blocked(messages: u64, line_bytes: usize, options: &str) {
    let mock = mock_with(1, 0);
    let line = |number: u64| number.to_string() + &"x".repeat(line_bytes);
    for number in 0..messages {
        mock.publish("T", &Message::new(line(number))).unwrap();
    }
    let member = |options: &str| consume(&mock, &format!("--orderly --drain-timeout 2 {options}"));
    let mut blocked = member(&format!("--instance b {options}"));
    let blocked = blocked.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut blocked = blocked.spawn().unwrap();
    let pipe = blocked.stdout.as_ref().unwrap();
    wait_until("a line", PATIENCE, || ioctl_fionread(pipe).unwrap() > 0);

    // The queue goes to the member whose name sorts first.
    let joiner = Child::spawn(&mut member(&format!("--instance a --count {messages}")));
    joiner.wait_for_success(PATIENCE);
    assert!(joiner.stdout_lines() == Vec::from_iter((0..messages).map(line)));
    assert!(blocked.try_wait().unwrap().is_none());

    kill_process(Pid::from_child(&blocked), Signal::TERM).unwrap();
    let output = blocked.wait_with_output().unwrap();
    let (stdout, stderr) = (output.stdout, String::from_utf8(output.stderr).unwrap());
    assert!(
        output.status.success() && stderr.contains("next reader will repeat"),
        "{stderr}"
    );
    let whole_lines = (0..stdout.lines().count() as u64).map(|number| line(number) + "\n");
    assert!(stdout == String::from_iter(whole_lines).as_bytes());
    assert_eq!(mock.backlog("g", "T"), 0);
}

#[test]
fn an_orderly_queue_moves_while_its_lines_are_unread() {
    hand_over_while_blocked(10, 10, "");
}

#[test]
fn an_orderly_queue_moves_while_the_pipe_is_full() {
    hand_over_while_blocked(3000, 100, "");
}

#[test]
fn an_orderly_queue_moves_while_a_write_blocks_within_a_line() {
    hand_over_while_blocked(5, 200_000, "");
}

#[test]
fn an_orderly_queue_moves_while_the_count_awaits_its_reader() {
    hand_over_while_blocked(10, 10, "--count 5");
}

#[test]
fn nothing_is_committed_unless_the_file_is_synced() {
    let mock = mock_with(1, 10);
    // The filter holds for this thread, and for the processes that it starts.
    let without_sync = || {
        let (rules, failure) = (
            [(libc::SYS_fdatasync, vec![])],
            SeccompAction::Errno(libc::EIO as u32),
        );
        let machine = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, failure, machine);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        let file = || tempfile::tempfile().unwrap();
        into(&mut consume(&mock, "--count 10"), file()).fails(1, "cannot sync stdout");
        assert_eq!(mock.backlog("g", "T"), 10);
        into(&mut consume(&mock, "--count 10 --no-sync"), file()).succeeds();
        assert_eq!(mock.backlog("g", "T"), 0);
    };
    thread::scope(|scope| scope.spawn(without_sync).join().unwrap());
}

#[test]
fn a_file_that_can_grow_no_more_keeps_whole_lines() {
    for (redirection, options) in [(">", ""), (">>", ""), (">", "--no-sync")] {
        let (mock, dir) = (mock_with(1, 1000), tempfile::tempdir().unwrap());
        // 512 bytes end within the line "155".
        let script = format!(r#"ulimit -f 1; exec "$@" {redirection} out"#);
        run(in_shell(&script, &consume(&mock, options)).current_dir(&dir))
            .fails(1, "cannot write to stdout");
        let lines = String::from_iter((0..155).map(|number| format!("{number}\n")));
        assert_eq!(fs::read_to_string(dir.path().join("out")).unwrap(), lines);
        assert_eq!(mock.backlog("g", "T"), 1000 - 155);
    }
}

#[test]
fn appending_begins_on_a_line_of_its_own() {
    let (mock, file) = (mock_with(1, 2), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, "hal").unwrap();
    for _ in 0..2 {
        let end = File::options().append(true).open(&file).unwrap();
        into(&mut consume(&mock, "--count 1"), end).succeeds();
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "hal\n0\n1\n");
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
