//! What the kernel says about processes and CPUs.

use std::num::NonZeroU64;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity, set_current_timer_slack};

/// The checkout that the harness was built in.
pub(crate) fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// User and system time of all the threads that a process has had. A process that has ended can be
/// asked until it is reaped.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: each call only writes through the pointer that it is given, to a live local.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "cannot read the CPU time of process {pid}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The part of a JVM's CPU time that its compiler threads have had. Zero for any other process.
pub(crate) fn jit_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let compiling = threads.filter_map(|thread| {
        let read = |name| std::fs::read_to_string(thread.path().join(name)).ok();
        read("comm").filter(|name| name.contains("CompilerThre"))?;
        read("schedstat")?.split(' ').next()?.parse().ok()
    });
    compiling.map(Duration::from_nanos).sum()
}

/// The number on one line of `/proc/PID/status`.
pub(crate) fn status(pid: u32, key: &str) -> Result<f64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let number = field(&text, key).and_then(|value| value.split(' ').next()?.parse().ok());
    number.with_context(|| format!("process {pid} has ended, and has no {key}"))
}

fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let line = text.lines().find(|line| line.starts_with(key))?;
    Some(line.split_once(':')?.1.trim())
}

/// The CPUs for a pinned contestant and for the replay server.
pub(crate) fn client_and_server_cpus() -> Result<(usize, usize)> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let pair = cpus.next().zip(cpus.next());
    pair.context("the harness needs two CPUs")
}

pub(crate) fn pin_this_thread(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}

/// Stops the kernel from adding its usual 50 µs to this thread's sleeps.
pub(crate) fn sleep_precisely() -> std::io::Result<()> {
    Ok(set_current_timer_slack(Some(NonZeroU64::MIN))?)
}

/// When, on what hardware and at which commit a result was taken.
pub(crate) fn provenance() -> String {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let ask = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).output();
        let text = output.map(|output| output.stdout).unwrap_or_default();
        String::from_utf8_lossy(&text).trim().to_owned()
    };
    format!(
        "{}, commit {}; {} × {}, Linux {}; load before the run {}",
        ask("date", &["-u", "+%F %R UTC"]),
        ask("git", &["describe", "--always", "--dirty"]),
        std::thread::available_parallelism().map_or(0, usize::from),
        field(&read("/proc/cpuinfo"), "model name").unwrap_or("unknown CPU"),
        read("/proc/sys/kernel/osrelease").trim(),
        read("/proc/loadavg").split(' ').next().unwrap_or_default(),
    )
}
