//! The harness's side of the contestants' protocol: one running contestant.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use crate::body::Content;
use crate::results::{Metric, Round};
use crate::roster::Client;
use crate::{body, system};

/// How long a contestant may take to reach its next mark before it counts as stalled.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);
/// How often a contestant that should be busy is looked at. It has stalled if it used next to no CPU.
const IDLE_PERIOD: Duration = Duration::from_secs(2);
const IDLE_CPU: Duration = Duration::from_millis(4);

/// What a contestant is asked to consume.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) name_server: String,
    pub(crate) topic: String,
    pub(crate) group: String,
    /// The sequence numbers that the handler must see.
    pub(crate) messages: Range<u32>,
    pub(crate) content: Content,
    /// How many of them are warm-up.
    pub(crate) warm: u32,
    /// Further `key=value` arguments.
    pub(crate) extra: Vec<String>,
}

impl Job {
    /// A job whose first quarter is warm-up.
    pub(crate) fn new(
        name_server: String,
        topic: String,
        group: String,
        messages: Range<u32>,
        content: Content,
    ) -> Self {
        let warm = messages.len() as u32 / 4;
        Self {
            name_server,
            topic,
            group,
            messages,
            content,
            warm,
            extra: Vec::new(),
        }
    }

    pub(crate) fn count(&self) -> u32 {
        self.messages.end - self.messages.start
    }

    pub(crate) fn with(mut self, argument: impl Into<String>) -> Self {
        self.extra.push(argument.into());
        self
    }

    pub(crate) fn with_all(self, arguments: &[&str]) -> Self {
        arguments.iter().copied().fold(self, Self::with)
    }

    pub(crate) fn arguments(&self) -> Vec<String> {
        let mut arguments = vec![
            format!("name-server={}", self.name_server),
            format!("topic={}", self.topic),
            format!("group={}", self.group),
            format!("count={}", self.count()),
            format!("warm={}", self.warm),
        ];
        if matches!(self.content, Content::Tagged) {
            arguments.push(format!("tags={}", body::TAG));
        }
        arguments.extend_from_slice(&self.extra);
        arguments
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Event {
    Mark { seen: u32, at_ns: i64 },
    Totals(Totals),
}

/// A contestant's last word on a job.
#[derive(Deserialize)]
pub(crate) struct Totals {
    pub(crate) count: u32,
    checksum: u32,
    /// One for each message of a timed job, in the order of arrival.
    pub(crate) latencies_ns: Vec<i64>,
}

impl Totals {
    pub(crate) fn verify(&self, job: &Job, client: Client) -> Result<()> {
        // The floor does not read the bodies of a backlog.
        let has_checksum = client != Client::Floor || !self.latencies_ns.is_empty();
        body::verify(
            &job.messages,
            job.content,
            self.count,
            has_checksum.then_some(self.checksum),
        )
    }
}

/// The clocks when a handler had seen some number of messages.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) at_ns: i64,
    pub(crate) cpu: Duration,
    jit: Duration,
}

impl Reading {
    pub(crate) fn take(pid: u32, at_ns: i64) -> Result<Self> {
        Ok(Self {
            at_ns,
            cpu: system::cpu_time(pid)?,
            jit: system::jit_time(pid),
        })
    }

    /// How busy the contestant was since an earlier reading, and how much of that was compiling.
    pub(crate) fn load_since(self, earlier: Self) -> Round {
        let cpu = self.cpu.saturating_sub(earlier.cpu);
        let load = cpu.as_nanos() as f64 / (self.at_ns - earlier.at_ns) as f64;
        let round = Round::default().with(Metric::ClientCpuPercent, load * 100.0);
        if self.jit.is_zero() || cpu.is_zero() {
            return round;
        }
        let compiling = self.jit.saturating_sub(earlier.jit).div_duration_f64(cpu);
        round.with(Metric::JitPercent, compiling * 100.0)
    }
}

enum Heard {
    Mark(u32, Reading),
    Totals(Totals),
}

/// A child that is killed when dropped.
pub(crate) struct Owned(pub(crate) Child);

impl Drop for Owned {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct Process {
    child: Owned,
    log: PathBuf,
    events: Receiver<Heard>,
    marks: HashMap<u32, Reading>,
}

impl Process {
    /// Starts a contestant. Whatever it prints that is no event goes to `log`.
    pub(crate) fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let mut file = File::create(&log)?;
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(file.try_clone()?);
        let child = command.spawn();
        let mut child = Owned(child.with_context(|| format!("{:?}", command.get_program()))?);
        let output = BufReader::new(child.0.stdout.take().context("no pipe")?);
        let pid = child.0.id();
        let (sender, events) = channel();
        std::thread::spawn(move || -> Result<()> {
            for line in output.lines() {
                let line = line?;
                match serde_json::from_str(&line) {
                    Ok(Event::Mark { seen, at_ns }) => {
                        sender.send(Heard::Mark(seen, Reading::take(pid, at_ns)?))?
                    }
                    Ok(Event::Totals(totals)) => sender.send(Heard::Totals(totals))?,
                    Err(_) => writeln!(file, "{line}")?,
                }
            }
            Ok(())
        });
        Ok(Self {
            child,
            log,
            events,
            marks: HashMap::new(),
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.0.id()
    }

    /// Gives the next job to a JVM that has finished one.
    pub(crate) fn resume(&mut self, arguments: &[String]) -> Result<()> {
        self.marks.clear();
        self.tell(&arguments.join("\t"))
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.child.0.stdin.as_mut().context("no pipe")?;
        writeln!(input, "{line}").map_err(|_| self.ended())
    }

    fn ended(&self) -> anyhow::Error {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let reason = log
            .lines()
            .rfind(|line| !line.starts_with(char::is_whitespace));
        anyhow!("ended early: {}", reason.unwrap_or("it printed nothing"))
    }

    fn next_event(&mut self, deadline: Instant) -> Result<Option<Heard>> {
        match self
            .events
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Ok(event) => Ok(Some(event)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.ended()),
        }
    }

    /// Waits until the handler has seen `wanted` messages: 0, 1, the warm-up's or all.
    pub(crate) fn reach(&mut self, wanted: u32) -> Result<Reading> {
        // On a busy machine a new JVM takes long over its first message.
        self.await_mark(wanted.min(1), 3 * PATIENCE, false)?;
        self.await_mark(wanted, PATIENCE, false)
    }

    /// As `reach`, where the server leaves the contestant no cause to rest once it has begun. A stall
    /// then shows sooner, and a contestant that is at work may take `longer`.
    pub(crate) fn reach_busily(&mut self, wanted: u32, longer: Duration) -> Result<Reading> {
        self.reach(1)?;
        self.await_mark(wanted, PATIENCE + longer, true)
    }

    fn await_mark(&mut self, wanted: u32, patience: Duration, is_busy: bool) -> Result<Reading> {
        let mut since = Instant::now();
        loop {
            if let Some(&reading) = self.marks.get(&wanted) {
                return Ok(reading);
            }
            let before = system::cpu_time(self.pid())?;
            match self.next_event((Instant::now() + IDLE_PERIOD).min(since + patience))? {
                Some(Heard::Mark(seen, reading)) => {
                    self.marks.insert(seen, reading);
                    since = Instant::now();
                }
                Some(Heard::Totals(_)) => bail!("gave its totals unasked"),
                None => {
                    let waited = since.elapsed();
                    let rests = system::cpu_time(self.pid())? < before + IDLE_CPU;
                    if waited >= patience || (is_busy && rests) {
                        let seen = self.totals().context("stalled")?.count;
                        bail!("stalled: {seen} of {wanted} messages after {waited:.0?}");
                    }
                }
            }
        }
    }

    /// Ends the job.
    pub(crate) fn totals(&mut self) -> Result<Totals> {
        self.tell("")?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let event = self.next_event(deadline)?.context("gave no totals")?;
            if let Heard::Totals(totals) = event {
                return Ok(totals);
            }
        }
    }

    pub(crate) fn peak_rss_mib(&self) -> Result<f64> {
        Ok(system::status(self.pid(), "VmHWM")? / 1024.0)
    }
}
