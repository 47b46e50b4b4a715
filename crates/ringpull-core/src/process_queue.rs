//! The unfinished offsets of one queue.
//!
//! Offsets are admitted in rising order, perhaps with gaps, and finish in any order. Room for the
//! worst order is set aside on admission, so finishing never fails.
//!
//! ```
//! use ringpull_core::process_queue::{OffsetRange, ProcessQueue};
//! use ringpull_core::storage::FixedList;
//!
//! let mut queue = ProcessQueue::<FixedList<OffsetRange, 8>>::new(100);
//! queue.admit(100..104)?;
//! queue.finish(101..104);
//! assert_eq!(queue.committable(), 100);
//! queue.finish(100..101);
//! assert_eq!(queue.committable(), 104);
//! # Ok::<(), ringpull_core::process_queue::AdmitError>(())
//! ```

use core::ops::Range;

use crate::storage::{List, count_leading};

/// A run of unfinished offsets: the item that a [`ProcessQueue`] keeps in its storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetRange {
    start: u64,
    end: u64,
}

impl OffsetRange {
    #[cfg_attr(target_os = "none", inline(never))]
    fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The most runs that this one can break into: every second offset finishes.
    #[cfg_attr(target_os = "none", inline(never))]
    fn worst_case(self) -> u64 {
        self.len().div_ceil(2)
    }
}

/// Why offsets were not admitted. The queue is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AdmitError {
    /// Some order of finishing would need more ranges than the storage holds.
    #[error("the process queue has no room for more offsets")]
    Full,
    /// The offsets start below the cursor, so they were seen before.
    #[error("the offsets start below the cursor")]
    BehindCursor,
}

/// Unfinished offsets, as sorted ranges in storage that the caller chooses. It holds no bodies.
///
/// Storage for `N` ranges takes `2 * N` consecutive offsets, or `N` with any gaps.
#[derive(Clone, Debug)]
pub struct ProcessQueue<L> {
    /// Sorted, never empty and never touching.
    ranges: L,
    cursor: u64,
    len: u64,
    /// The sum of the ranges' worst cases. Finishing never raises it.
    reserved: u64,
}

impl<L: List<OffsetRange>> ProcessQueue<L> {
    /// An empty queue whose cursor is at `start`.
    pub fn new(start: u64) -> Self {
        Self {
            ranges: L::default(),
            cursor: start,
            len: 0,
            reserved: 0,
        }
    }

    /// The next offset not yet seen.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Records `offsets` as unfinished and moves the cursor to their end.
    ///
    /// Offsets between the cursor and their start count as finished. An empty range only moves the
    /// cursor to its start.
    pub fn admit(&mut self, offsets: Range<u64>) -> Result<(), AdmitError> {
        let Range { start, end } = offsets;
        if start < self.cursor {
            return Err(AdmitError::BehindCursor);
        }
        if end <= start {
            self.cursor = start;
            return Ok(());
        }
        let room = self.room();
        let new = OffsetRange { start, end };
        let joined = self.ranges.last_mut().filter(|last| last.end == start);
        let cost = match &joined {
            Some(last) => OffsetRange { end, ..**last }.worst_case() - last.worst_case(),
            None => new.worst_case(),
        };
        if cost > room {
            return Err(AdmitError::Full);
        }
        match joined {
            Some(last) => last.end = end,
            None => self.ranges.try_push(new).map_err(|_| AdmitError::Full)?,
        }
        self.reserved += cost;
        self.len += new.len();
        self.cursor = end;
        Ok(())
    }

    /// Moves the cursor forward to `offset`, past offsets that need no work. Never moves it back.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn advance_to(&mut self, offset: u64) {
        self.cursor = self.cursor.max(offset);
    }

    /// Finishes `offsets`, which may span gaps, and returns how many of them were unfinished.
    pub fn finish(&mut self, offsets: Range<u64>) -> u64 {
        let Range { start, end } = offsets;
        if end <= start {
            return 0;
        }
        let first = count_leading(&self.ranges, |range| range.end <= start);
        let after = count_leading(&self.ranges, |range| range.start < end);
        let touched = self.ranges.get(first..after).unwrap_or_default();
        let (Some(&low), Some(&high)) = (touched.first(), touched.last()) else {
            return 0;
        };
        let len_before = self.len;
        for range in touched {
            self.len -= range.len();
            self.reserved -= range.worst_case();
        }

        let mut next = first;
        let below = OffsetRange { end: start, ..low };
        let above = OffsetRange { start: end, ..high };
        for &rest in [below, above].iter().filter(|rest| rest.len() > 0) {
            self.len += rest.len();
            self.reserved += rest.worst_case();
            match self.ranges.get_mut(next).filter(|_| next < after) {
                Some(slot) => *slot = rest,
                None => {
                    let inserted = self.ranges.try_insert(next, rest);
                    debug_assert!(inserted.is_ok(), "admission reserved this slot");
                }
            }
            next += 1;
        }
        if next < after {
            let kept = self.ranges.len() - (after - next);
            self.ranges.copy_within(after.., next);
            self.ranges.truncate(kept);
        }
        len_before - self.len
    }

    /// Forgets everything at or above `offset`, and moves the cursor back to it if it was ahead.
    pub fn rewind(&mut self, offset: u64) {
        self.finish(offset..u64::MAX);
        self.cursor = self.cursor.min(offset);
    }

    /// How many more offsets, with any gaps between them, [`admit`](Self::admit) is sure to take.
    pub fn room(&self) -> u64 {
        (self.ranges.limit() as u64).saturating_sub(self.reserved)
    }

    /// The offset that is safe to commit: the lowest unfinished one, or else the cursor.
    pub fn committable(&self) -> u64 {
        self.lowest().unwrap_or(self.cursor)
    }

    /// The lowest unfinished offset.
    pub fn lowest(&self) -> Option<u64> {
        self.ranges.first().map(|range| range.start)
    }

    /// The highest unfinished offset minus the lowest, as Java measures it. Zero when empty.
    pub fn span(&self) -> u64 {
        match (self.ranges.first(), self.ranges.last()) {
            (Some(first), Some(last)) => last.end - 1 - first.start,
            _ => 0,
        }
    }

    /// How many offsets are unfinished.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether every offset seen is finished.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether `offset` is unfinished.
    pub fn contains(&self, offset: u64) -> bool {
        let index = count_leading(&self.ranges, |range| range.end <= offset);
        self.ranges
            .get(index)
            .is_some_and(|range| range.start <= offset)
    }

    /// How many unfinished offsets are below `offset`.
    pub fn count_below(&self, offset: u64) -> u64 {
        self.ranges
            .iter()
            .take_while(|range| range.start < offset)
            .map(|range| range.end.min(offset) - range.start)
            .sum()
    }
}
