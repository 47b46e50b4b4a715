//! Shows other threads whether a worker is in a user's code, and in which call of it.

use std::num::NonZeroU64;

use super::sync::{AtomicU64, Ordering};

/// Tells one call of a worker from its others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call(NonZeroU64);

/// The counts guard no other memory, and a stale one only delays the watchdog, so every access is
/// `Relaxed`.
#[derive(Default)]
pub(crate) struct Pulse {
    /// Goes up by two for each call, and its lowest bit is set during one. Only its worker writes it,
    /// so a call costs one plain store, and no clock is read.
    count: AtomicU64,
    /// The count of the last call that hung while nobody could take the worker's place. Written by
    /// the control thread.
    stuck_at: AtomicU64,
}

impl Pulse {
    /// The call before, if any, has returned.
    #[inline]
    pub(crate) fn begin_call(&self) {
        let count = self.count.load(Ordering::Relaxed);
        self.count.store((count | 1) + 2, Ordering::Relaxed);
    }

    /// The last call has returned, and the worker may sleep.
    pub(crate) fn rest(&self) {
        let count = self.count.load(Ordering::Relaxed);
        self.count.store(count & !1, Ordering::Relaxed);
    }

    /// The call in progress.
    pub(crate) fn call(&self) -> Option<Call> {
        let count = self.count.load(Ordering::Relaxed);
        NonZeroU64::new(count).filter(|_| count & 1 == 1).map(Call)
    }

    /// Notes that `call` hangs and the worker keeps its place. Returns whether that was unknown.
    pub(crate) fn note_stuck(&self, call: Call) -> bool {
        self.stuck_at.swap(call.0.get(), Ordering::Relaxed) != call.0.get()
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.call()
            .is_some_and(|call| call.0.get() == self.stuck_at.load(Ordering::Relaxed))
    }
}
