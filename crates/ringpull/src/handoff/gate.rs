//! The one point at which a message of a tenure starts, or does not.

use super::sync::{AtomicU64, Ordering};

/// Offsets are Java longs, so the top bit is free.
const CLOSED: u64 = 1 << 63;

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
