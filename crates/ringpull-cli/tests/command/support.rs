use std::{
    io::Write,
    net::TcpListener,
    ops::Range,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use ringpull_mock::{Message, Mock, QueueId};
use serde_json::Value;

/// The command with these space-separated arguments, and none of the tester's environment.
pub(crate) fn ringpull(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringpull"));
    let driver =
        std::env::vars_os().filter(|(name, _)| name == "RINGPULL_DRIVER" || name == "PATH");
    command
        .env_clear()
        .envs(driver)
        .args(arguments.split_whitespace());
    command
}

pub(crate) fn against(mock: &Mock, arguments: &str) -> Command {
    let mut command = ringpull(arguments);
    command.env("NAMESRV_ADDR", mock.name_server());
    command
}

pub(crate) fn consume(mock: &Mock, options: &str) -> Command {
    against(mock, &format!("consume -g g -t T --from first {options}"))
}

/// Runs `script` in a shell, in which `"$@"` is `command`.
pub(crate) fn in_shell(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    let variables = command.get_envs();
    shell
        .env_clear()
        .envs(variables.filter_map(|(name, value)| Some((name, value?))))
        .args(["-c", script, "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    shell
}

/// A mock whose topic `T` has `queues` queues, and the messages "0", "1" and so on.
pub(crate) fn mock_with(queues: u32, messages: u64) -> Mock {
    let mock = Mock::start().unwrap();
    mock.create_topic("T", queues).unwrap();
    for number in 0..messages {
        mock.publish("T", &Message::new(number.to_string()))
            .unwrap();
    }
    mock
}

/// Accepts connections for as long as it lives, and never answers.
pub(crate) fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// What a finished run left.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn run(command: &mut Command) -> Run {
    run_with_input(command, b"")
}

pub(crate) fn run_with_input(command: &mut Command, input: &[u8]) -> Run {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        // A run that fails early leaves its input unread.
        scope.spawn(move || stdin.write_all(input).is_ok());
        child.wait_with_output().unwrap()
    });
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Run {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, cause: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(cause),
            "{self:?}"
        );
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {self:?}");
        self
    }

    /// The printed numbers, sorted.
    pub(crate) fn numbers(&self) -> Vec<u64> {
        let mut numbers = Vec::from_iter(self.stdout.lines().map(|line| line.parse().unwrap()));
        numbers.sort_unstable();
        numbers
    }

    pub(crate) fn objects(&self) -> Vec<Value> {
        let lines = self.stdout.lines();
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// What a run that must succeed prints with `--format json`.
#[track_caller]
pub(crate) fn json_of(mock: &Mock, arguments: &str) -> Vec<Value> {
    let mut command = against(mock, &format!("{arguments} --format json"));
    run(&mut command).succeeds().objects()
}

/// Stores an offset of topic `T` on `broker-a`.
pub(crate) fn set_committed(mock: &Mock, group: &str, queue_id: u32, offset: u64) {
    let queue = QueueId::new("broker-a", queue_id);
    mock.with_model(|model, now| model.set_committed(group, "T", &queue, offset, now))
        .unwrap();
}

/// Adds dead letters from topic `T`, whose ids are "ID0", "ID1" and so on. No two calls share a
/// store time.
pub(crate) fn dead_letters(mock: &Mock, group: &str, numbers: Range<u64>) {
    let topic = format!("%DLQ%{group}");
    mock.create_topic(&topic, 1).unwrap();
    mock.create_topic(&format!("%RETRY%{group}"), 1).unwrap();
    mock.configure_group(group, <_>::default()).unwrap();
    thread::sleep(Duration::from_millis(2));
    for number in numbers {
        let letter = Message::new(number.to_string())
            .with_tag("paid")
            .with_property("UNIQ_KEY", &format!("ID{number}"))
            .with_property("RETRY_TOPIC", "T");
        mock.publish(&topic, &letter).unwrap();
    }
}
