//! Which CPUs this process may use, and which of them the loops take.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Error;

fn allowed() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| mask.is_set(cpu))
        .collect()
}

/// How many threads can run at once, given the affinity mask and the cgroup's quota.
pub(crate) fn parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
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
    sched_setaffinity(None, &mask).map_err(|error| Error::invalid("core", cpu, error))
}
