//! Waiting on the real clock.

use std::thread;
use std::time::{Duration, Instant};

/// A bound for anything that takes seconds on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Polls `condition` until it holds.
///
/// # Panics
/// After `bound`, naming `what` was awaited.
#[track_caller]
pub fn wait_until(what: &str, bound: Duration, mut condition: impl FnMut() -> bool) {
    wait_for(what, bound, || condition().then_some(()));
}

/// Polls `attempt` until it gives a value.
///
/// # Panics
/// After `bound`, naming `what` was awaited.
#[track_caller]
pub fn wait_for<T>(what: &str, bound: Duration, attempt: impl FnMut() -> Option<T>) -> T {
    match poll(bound, attempt) {
        Some(value) => value,
        None => panic!("waited {bound:?} in vain for {what}"),
    }
}

pub(crate) fn poll<T>(bound: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        let expired = began.elapsed() > bound;
        let value = attempt();
        if value.is_some() || expired {
            return value;
        }
        let pause = began.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}
