//! Child processes that never outlive their test.

use std::io::{BufRead, BufReader, Read};
use std::process::{self, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::poll;

type Lines = Arc<Mutex<Vec<String>>>;

/// A running process whose output is read as it comes. Dropping it kills the process.
pub struct Child {
    description: String,
    process: Mutex<process::Child>,
    stdout: Lines,
    stderr: Lines,
    readers: [JoinHandle<()>; 2],
}

impl Child {
    /// Starts `command` with an open stdin, and keeps its output.
    pub fn spawn(command: &mut Command) -> Self {
        let stdout = Lines::default();
        let mut child = Self::spawn_with(command, keep_in(&stdout));
        child.stdout = stdout;
        child
    }

    /// Starts `command`, and passes each line of its stdout to `on_line` instead of keeping it.
    ///
    /// An unfinished last line, as a killed process may leave, is dropped.
    pub fn spawn_with(command: &mut Command, on_line: impl FnMut(String) + Send + 'static) -> Self {
        let arguments: Vec<_> = command.get_args().collect();
        let description = format!("{:?} {arguments:?}", command.get_program());
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        let stderr = Lines::default();
        let readers = [
            read_lines(process.stdout.take().unwrap(), on_line),
            read_lines(process.stderr.take().unwrap(), keep_in(&stderr)),
        ];
        Self {
            description,
            process: Mutex::new(process),
            stdout: Lines::default(),
            stderr,
            readers,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.lock().unwrap().id()
    }

    /// Takes the pipe to the process's stdin; dropping that closes it.
    pub fn take_stdin(&self) -> Option<ChildStdin> {
        self.process.lock().unwrap().stdin.take()
    }

    /// The lines printed so far.
    pub fn stdout_lines(&self) -> Vec<String> {
        self.stdout.lock().unwrap().clone()
    }

    /// The lines on stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().join("\n")
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        let mut process = self.process.lock().unwrap();
        if process.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&process), signal).unwrap();
        }
    }

    /// The exit status, once the process has ended and all its output is read.
    pub fn status(&self) -> Option<ExitStatus> {
        let status = self.process.lock().unwrap().try_wait().unwrap();
        status.filter(|_| self.readers.iter().all(JoinHandle::is_finished))
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&self, bound: Duration) -> ExitStatus {
        self.wait_for("its end", bound, || self.status())
    }

    /// Waits for the process to end, and asserts that it exits with 0.
    #[track_caller]
    pub fn wait_for_success(&self, bound: Duration) {
        let status = self.wait(bound);
        let name = &self.description;
        assert!(status.success(), "{name}: {status}\n{}", self.stderr());
    }

    /// Like [`wait_for`](crate::wait_for), but fails at once if the process ends, and shows its stderr.
    #[track_caller]
    pub fn wait_for<T>(
        &self,
        what: &str,
        bound: Duration,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> T {
        let outcome = poll(bound, || {
            let ended = self.status();
            attempt().map(Ok).or(ended.map(Err))
        });
        let reason = match outcome {
            Some(Ok(value)) => return value,
            Some(Err(status)) => status.to_string(),
            None => format!("{bound:?} passed"),
        };
        let name = &self.description;
        panic!(
            "waiting for {what} from {name}: {reason}\n{}",
            self.stderr()
        )
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Ok(process) = self.process.get_mut() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn keep_in(lines: &Lines) -> impl FnMut(String) + Send + 'static {
    let lines = Arc::clone(lines);
    move |line| lines.lock().unwrap().push(line)
}

fn read_lines(
    pipe: impl Read + Send + 'static,
    mut on_line: impl FnMut(String) + Send + 'static,
) -> JoinHandle<()> {
    thread::spawn(move || {
        let mut reader = BufReader::new(pipe);
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line).is_ok() && line.pop() == Some(b'\n') {
            on_line(String::from_utf8_lossy(&line).into_owned());
            line.clear();
        }
    })
}
