//! Builds the peers, starts contestants, and keeps JVMs warm between their turns.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::process::{Job, PATIENCE, Process, Totals};
use crate::roster::{Client, Contestant};
use crate::system;

/// For each peer, the path of what was built (a class path for Java), or why nothing was.
pub(crate) type Builds = HashMap<String, Result<String, String>>;

pub(crate) fn build_peer(peer: &str) -> Result<String> {
    eprintln!("building the {peer} peer");
    let output = Command::new(system::root().join("perf/peers/build"))
        .arg(peer)
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let first_error = errors
        .lines()
        .find(|line| line.to_lowercase().contains("error"));
    let reason = first_error.or(errors.lines().last()).unwrap_or_default();
    ensure!(output.status.success(), "{reason}");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Where and how a contestant runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Seat {
    /// On one CPU, opposite the replay server. A JVM is reused.
    Pinned,
    /// On any CPU, beside the server. A JVM is reused.
    Shared,
    /// On any CPU, and always a new process: for figures of memory and start-up.
    Fresh,
}

type JvmKey = (Seat, Vec<String>);

/// A contestant at work on one job.
pub(crate) struct Turn {
    process: Process,
    jvm: Option<JvmKey>,
}

impl Turn {
    /// Whether the process may have run other jobs, so that its memory says little about this one.
    pub(crate) fn is_reused(&self) -> bool {
        self.jvm.is_some()
    }
}

impl Deref for Turn {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Turn {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

pub(crate) struct Launcher {
    builds: Builds,
    logs: PathBuf,
    client_cpu: usize,
    resting: HashMap<JvmKey, Process>,
}

impl Launcher {
    pub(crate) fn new(builds: Builds, logs: PathBuf, client_cpu: usize) -> Self {
        Self {
            builds,
            logs,
            client_cpu,
            resting: HashMap::new(),
        }
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    fn program(&self, client: Client) -> Result<PathBuf> {
        match client.peer() {
            Some(peer) => match self.builds.get(peer).context("not built")? {
                Ok(path) => Ok(path.into()),
                Err(reason) => bail!("cannot be built: {reason}"),
            },
            None if client == Client::Floor => sibling("contestant-floor"),
            None if client == Client::Decompressor => sibling("contestant-decompressor"),
            None => sibling("contestant-ringpull"),
        }
    }

    /// The start of a command line that runs a class of `perf/peers/java`.
    pub(crate) fn java(&self, flags: Vec<String>, class: &str) -> Result<Vec<String>> {
        let home = format!("-Duser.home={}", self.logs.display());
        let hosts = self.write_hosts_file()?;
        let hosts = format!("-Djdk.net.hosts.file={}", hosts.display());
        let classes = self.program(Client::Java)?.display().to_string();
        let mut words = vec!["java".into(), home, hosts];
        words.extend(flags);
        words.extend(["-cp".into(), classes, class.into()]);
        Ok(words)
    }

    fn jvm_key(contestant: &Contestant, seat: Seat) -> Option<JvmKey> {
        let reused = contestant.client == Client::Java && seat != Seat::Fresh;
        reused.then(|| (seat, contestant.flags_and_arguments().0))
    }

    pub(crate) fn start(&mut self, contestant: &Contestant, seat: Seat, job: &Job) -> Result<Turn> {
        self.start_under(Vec::new(), contestant, seat, job)
    }

    /// `wrapper` is a command that replaces itself with the contestant.
    pub(crate) fn start_under(
        &mut self,
        wrapper: Vec<String>,
        contestant: &Contestant,
        seat: Seat,
        job: &Job,
    ) -> Result<Turn> {
        let (mut flags, mut arguments) = contestant.flags_and_arguments();
        arguments.extend(job.arguments());
        let jvm = Self::jvm_key(contestant, seat);
        if let Some(mut process) = jvm.as_ref().and_then(|key| self.resting.remove(key)) {
            process.resume(&arguments)?;
            return Ok(Turn { process, jvm });
        }

        let mut words = Vec::new();
        if seat == Seat::Pinned {
            words.extend(["taskset".into(), "-c".into(), self.client_cpu.to_string()]);
        }
        words.extend(wrapper);
        if contestant.client == Client::Java {
            flags.push(format!("-Drocketmq.namesrv.addr={}", job.name_server));
            words.extend(self.java(flags, "Peer")?);
        } else {
            words.push(self.program(contestant.client)?.display().to_string());
        }
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(arguments);
        command
            .env("NAMESRV_ADDR", &job.name_server)
            .env("HOME", &self.logs);
        let process = Process::spawn(&mut command, self.log(&contestant.name))?;
        Ok(Turn { process, jvm })
    }

    /// A JVM looks up its own host's name, and must not be timed while it waits for DNS.
    fn write_hosts_file(&self) -> Result<PathBuf> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname")?;
        let path = self.logs.join("hosts");
        std::fs::write(&path, format!("127.0.0.1 localhost {host}"))?;
        Ok(path)
    }

    /// Ends a turn, and keeps its JVM for the next.
    pub(crate) fn finish(&mut self, mut turn: Turn) -> Result<Totals> {
        let totals = turn.totals()?;
        if let Some(key) = turn.jvm {
            settle(turn.process.pid())?;
            self.resting.insert(key, turn.process);
        }
        Ok(totals)
    }
}

/// Lets a JVM finish compiling, so that it does not go on during the next contestant's turn.
fn settle(pid: u32) -> Result<()> {
    const GLANCE: Duration = Duration::from_millis(30);
    let deadline = Instant::now() + PATIENCE;
    loop {
        let before = system::cpu_time(pid)?;
        std::thread::sleep(GLANCE);
        if system::cpu_time(pid)? - before < GLANCE / 30 || Instant::now() > deadline {
            return Ok(());
        }
    }
}

/// A program that was built together with the harness.
pub(crate) fn sibling(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(path.exists(), "{name} is not built");
    Ok(path)
}
