//! Decides, while a queue is being given up, which of its messages may still start.
//!
//! Usually a claim at a reply's [`Cursor`] is all that a message needs to start. To give the queue
//! up, the loop diverts every cursor to the [`Gate`], passes the gate on behalf of what was claimed
//! until then, and closes it.

use super::sync::{AtomicU64, Ordering};

/// Sequence numbers stay below 2^63, so the top bit is free.
const CLOSED: u64 = 1 << 63;
const DIVERTED: u64 = 1 << 63;

/// The next entry of a reply that workers share. Workers add to it, and the loop diverts it. Only
/// the order of those steps on this one word matters, so they are `Relaxed`.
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

/// Holds the sequence number after the highest message started. Closing freezes that, so what may
/// still start is exactly what lies below a message that did, and a commit there repeats nothing.
///
/// Workers pass it, and the loop closes or shuts it. Passing releases and shutting acquires, so the
/// loop sees every message that got through as started.
#[derive(Debug, Default)]
pub(crate) struct Gate(AtomicU64);

impl Gate {
    /// Asks to start messages below `end`. Returns the number below which they may.
    #[inline]
    pub(crate) fn pass(&self, end: u64) -> u64 {
        // A closed gate is larger than any sequence number, so this leaves it as it is.
        let before = self.0.fetch_max(end & !CLOSED, Ordering::AcqRel);
        if before & CLOSED == 0 {
            u64::MAX
        } else {
            before & !CLOSED
        }
    }

    /// The sequence number after the highest message that has passed.
    pub(crate) fn passed(&self) -> u64 {
        self.0.load(Ordering::Acquire) & !CLOSED
    }

    /// Returns the number below which messages may still start.
    pub(crate) fn close(&self) -> u64 {
        self.0.fetch_or(CLOSED, Ordering::AcqRel) & !CLOSED
    }

    /// Lets nothing more start. Whatever a thread wrote before it passed is visible afterwards.
    pub(crate) fn shut(&self) {
        self.0.swap(CLOSED, Ordering::AcqRel);
    }
}
