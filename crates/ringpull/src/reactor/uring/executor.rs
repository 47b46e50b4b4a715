//! A loop's glommio executor, and what it needs of the kernel.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::panic::catch_unwind;
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder};
use io_uring::{Probe, opcode};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{MembarrierCommand, membarrier};

use super::ring::{Level, Ring};

const MIN_MEMLOCK_BYTES: u64 = 512 * 1024;
/// glommio arms this timer just before it runs the tasks that were woken. If it fires in between,
/// because the thread lost its CPU, glommio runs none and goes to sleep, perhaps for ever.
const NO_PREEMPTION: Duration = Duration::from_secs(365 * 24 * 3600);
/// Registered buffers for `DmaFile`, beyond which glommio allocates. Its default is 10 MiB.
const IO_MEMORY_BYTES: usize = 64 * 1024;

/// Who runs on an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occupancy {
    /// Only an engine, which sleeps in its own ring.
    Sole,
    /// An engine and a user's tasks, so the thread sleeps in glommio.
    Shared,
}

/// glommio registers for `membarrier` before its first sleep. With several threads that waits some
/// 15 ms for the kernel's grace period; while the process has only one, it is free.
pub(crate) fn register_while_alone() {
    // This folder has two hard links, and one more for each thread.
    if std::fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3) {
        let _ = membarrier(MembarrierCommand::RegisterPrivateExpedited);
    }
}

/// Builds an executor on this thread, once [`checked_ring`] has passed.
pub(super) fn make(occupancy: Occupancy) -> Result<LocalExecutor, String> {
    let make = || {
        let builder = LocalExecutorBuilder::default().io_memory(IO_MEMORY_BYTES);
        match occupancy {
            Occupancy::Sole => builder.ring_depth(4).preempt_timer(NO_PREEMPTION).make(),
            Occupancy::Shared => builder.make(),
        }
    };
    match catch_unwind(make) {
        Ok(made) => made.map_err(|error| error.to_string()),
        Err(_) => Err("glommio panicked while setting up its rings".to_owned()),
    }
}

/// Says why pull loops could not use io_uring in this process, if they could not.
#[cfg(feature = "admin")]
pub fn check_support() -> Result<(), String> {
    checked_ring(Level::Deferred).map(drop)
}

/// A ring for this thread, if glommio could have its own too. It would panic or end the process for
/// the reasons that this gives.
pub(super) fn checked_ring(most: Level) -> Result<Ring, String> {
    if let Some(limit) = getrlimit(Resource::Memlock).current
        && limit < MIN_MEMLOCK_BYTES
    {
        let kib = limit / 1024;
        return Err(format!("`ulimit -l` is {kib} KiB, and 512 are needed"));
    }
    let ring = Ring::new(most).map_err(|error| format!("io_uring_setup failed: {error}"))?;
    check_operations(&ring).map_err(|error| format!("probing io_uring failed: {error}"))?;
    Ok(ring)
}

/// Linux has had every operation up to the receive since 5.6, but a sandbox may offer fewer.
fn check_operations(ring: &Ring) -> io::Result<()> {
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    match (0..=opcode::Recv::CODE).find(|&code| !probe.is_supported(code)) {
        Some(code) => Err(io::Error::other(format!("it lacks operation {code}"))),
        None => Ok(()),
    }
}
