//! Which CPUs this process may use, and which of them the loops take.

use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::base::error::Error;

fn cpus_in(mask: CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::MAX_CPU).filter(move |&cpu| mask.is_set(cpu))
}

fn allowed() -> Vec<usize> {
    cpus_in(sched_getaffinity(None).unwrap_or_default()).collect()
}

/// Runs `start` on a thread that may use every CPU of the process.
///
/// Linux keeps a mask for each thread, which new threads inherit. The process's mask, as `taskset`
/// shows it, is that of its main thread. A caller that is pinned more narrowly would otherwise
/// crowd all our threads onto its own CPU.
pub(crate) fn with_process_mask<T: Send>(
    start: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    if wider_mask().is_none() {
        return start();
    }
    thread::scope(|scope| {
        let widened = thread::Builder::new().spawn_scoped(scope, || {
            unpin_this_thread();
            start()
        });
        let widened =
            widened.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        widened.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// Lets a thread that a pinned one has started use every CPU of the process.
pub(crate) fn unpin_this_thread() {
    // Where that is forbidden, the narrow mask is all that we may use.
    let _ = wider_mask().map(|mask| sched_setaffinity(None, &mask));
}

/// This thread's mask and the process's together, if that is more than the thread's own.
fn wider_mask() -> Option<CpuSet> {
    let own = sched_getaffinity(None).unwrap_or_default();
    let mut mask = sched_getaffinity(Some(getpid())).unwrap_or_default();
    cpus_in(own).for_each(|cpu| mask.set(cpu));
    (mask != own).then_some(mask)
}

/// How many threads can run at once, given the affinity mask and the cgroup's quota.
pub(crate) fn parallelism() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The CPU of each loop. The kernel would let a thread pin itself outside the mask.
pub(crate) fn place(
    chosen: Option<&[usize]>,
    is_pinned: bool,
) -> Result<Vec<Option<usize>>, Error> {
    // A random start spreads the consumers of different processes, and the count those of one.
    static TURN: LazyLock<AtomicUsize> =
        LazyLock::new(|| AtomicUsize::new(fastrand::usize(..CpuSet::MAX_CPU)));
    let allowed = allowed();
    let Some(chosen) = chosen else {
        // Under a quota the CPUs are shared with others, and a pinned loop could not escape them.
        let is_pinned = is_pinned && parallelism() >= allowed.len();
        let turn = TURN
            .fetch_add(1, Ordering::Relaxed)
            .checked_rem(allowed.len());
        return Ok(vec![turn.filter(|_| is_pinned).map(|turn| allowed[turn])]);
    };
    if chosen.is_empty() {
        return Err(Error::invalid("cores", "", "name at least one"));
    }
    for (index, cpu) in chosen.iter().enumerate() {
        if !allowed.contains(cpu) {
            return Err(Error::invalid(
                "core",
                cpu,
                format_args!("this process may run only on CPUs {allowed:?}"),
            ));
        } else if chosen[..index].contains(cpu) {
            return Err(Error::invalid("core", cpu, "it is named twice"));
        }
    }
    Ok(chosen.iter().map(|&cpu| is_pinned.then_some(cpu)).collect())
}

pub(crate) fn pin_this_thread(cpu: usize) -> Result<(), Error> {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask)
        .map_err(|error| Error::invalid_by("core", cpu, std::io::Error::from(error)))
}
