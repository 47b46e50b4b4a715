//! Whether a message of a tenure starts, or does not.
//!
//! While a queue is not being given up, a claim at a reply's [`Cursor`] is enough. To give it up,
//! the loop diverts every cursor to the [`Gate`], passes for what was claimed until then, and closes.

use super::sync::{AtomicU64, Ordering};

/// Offsets are Java longs, so the top bit is free.
const CLOSED: u64 = 1 << 63;
const DIVERTED: u64 = 1 << 63;

/// The next entry of a reply that workers share.
#[derive(Debug, Default)]
pub(crate) struct Cursor(AtomicU64);

/// Where a claim begins, which may be past the reply's end.
#[derive(Clone, Copy)]
pub(crate) struct Claim(u64);

impl Claim {
    #[inline]
    pub(crate) fn index(self) -> usize {
        (self.0 & !DIVERTED) as usize
    }

    /// If not, the loop counts the messages as started.
    #[inline]
    pub(crate) fn needs_gate(self) -> bool {
        self.0 & DIVERTED != 0
    }
}

impl Cursor {
    #[inline]
    pub(crate) fn claim(&self, count: usize) -> Claim {
        Claim(self.0.fetch_add(count as u64, Ordering::Relaxed))
    }

    /// Claims one entry of a reply that no other thread uses.
    #[inline]
    pub(crate) fn claim_alone(&self) -> Claim {
        let next = self.0.load(Ordering::Relaxed);
        self.0.store(next + 1, Ordering::Relaxed);
        Claim(next)
    }

    pub(crate) fn claimed(&self) -> usize {
        Claim(self.0.load(Ordering::Relaxed)).index()
    }

    /// Makes later claims need the gate. The first call returns how many did not.
    pub(crate) fn divert(&self) -> Option<usize> {
        let before = Claim(self.0.fetch_or(DIVERTED, Ordering::Relaxed));
        (!before.needs_gate()).then(|| before.index())
    }
}

/// Holds the offset after the highest message started. Closing freezes that, so what may still
/// start is exactly what lies below a message that did, and a commit there repeats nothing.
#[derive(Debug, Default)]
pub(crate) struct Gate(AtomicU64);

impl Gate {
    /// Asks to start messages below `end`. Returns the offset below which they may.
    #[inline]
    pub(crate) fn pass(&self, end: u64) -> u64 {
        // A closed gate is larger than any offset, so this leaves it as it is.
        let before = self.0.fetch_max(end & !CLOSED, Ordering::AcqRel);
        if before & CLOSED == 0 {
            u64::MAX
        } else {
            before & !CLOSED
        }
    }

    /// Returns the offset below which messages may still start.
    pub(crate) fn close(&self) -> u64 {
        self.0.fetch_or(CLOSED, Ordering::AcqRel) & !CLOSED
    }

    /// Lets nothing more start. Whatever a thread wrote before it passed is visible afterwards.
    pub(crate) fn shut(&self) {
        self.0.swap(CLOSED, Ordering::AcqRel);
    }
}
