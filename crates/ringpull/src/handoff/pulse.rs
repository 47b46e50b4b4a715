//! Shows other threads whether a worker is in a user's code, and in which call of it.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};

/// Tells one call of a worker from its others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call(NonZeroU64);

/// Only its worker writes it, so a call costs one plain store, and no clock is read. The count
/// goes up by two for each call, and its lowest bit is set during one.
#[derive(Default)]
pub(crate) struct Pulse(AtomicU64);

impl Pulse {
    /// The call before, if any, has returned.
    #[inline]
    pub(crate) fn begin_call(&self) {
        let count = self.0.load(Ordering::Relaxed);
        self.0.store((count | 1) + 2, Ordering::Relaxed);
    }

    /// The last call has returned, and the worker may sleep.
    pub(crate) fn rest(&self) {
        let count = self.0.load(Ordering::Relaxed);
        self.0.store(count & !1, Ordering::Relaxed);
    }

    /// The call in progress.
    pub(crate) fn call(&self) -> Option<Call> {
        let count = self.0.load(Ordering::Relaxed);
        NonZeroU64::new(count).filter(|_| count & 1 == 1).map(Call)
    }
}
