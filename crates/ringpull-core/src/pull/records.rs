//! The records of an accepted reply, one at a time: which are new, and how far the cursor moves.

use core::ops::Range;

/// What to do with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Screening {
    /// It is new: admit it, or refuse it if it cannot be delivered.
    Take,
    /// Go on to the next one.
    Skip,
    /// Read no further.
    Stop,
}

/// How the reading of a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every record was screened.
    Complete,
    /// The rest was dropped, and is pulled again.
    Cut,
    /// The rest does not parse.
    Malformed,
}

/// The reply being read.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// The offset that was asked for.
    start: u64,
    /// The reply's records lie below this.
    next: u64,
    /// The queue's end, as the reply gives it.
    end: u64,
    cursor_before: u64,
    /// The offset after the last record seen.
    seen: Option<u64>,
    is_malformed: bool,
}

impl Reading {
    pub(super) fn new(start: u64, next: u64, end: u64, cursor_before: u64) -> Self {
        Self {
            start,
            next,
            end,
            cursor_before,
            seen: None,
            is_malformed: false,
        }
    }

    /// The offsets that the next records must have to need no screening.
    #[inline]
    pub(super) fn run_from(&self, cursor: u64) -> Range<u64> {
        let is_in_step = self.seen.is_none_or(|seen| seen <= cursor);
        cursor..if is_in_step { self.next } else { cursor }
    }

    /// Records up to `end` were taken without screening. Returns that, or the reply's end if lower.
    #[inline]
    pub(super) fn pass_to(&mut self, end: u64) -> u64 {
        *self.seen.insert(end.min(self.next))
    }

    /// Judges the next record by its offset. `is_sparse` says that replies leave out offsets.
    #[inline]
    pub(super) fn screen(&mut self, offset: u64, cursor: u64, is_sparse: bool) -> Screening {
        if offset >= self.next || self.seen.is_some_and(|seen| offset < seen) {
            self.is_malformed = true;
            return Screening::Stop;
        }
        let is_first = self.seen.replace(offset + 1).is_none();
        // Believe in a hole only when the broker was asked for exactly that place.
        let is_hole_real = is_sparse || (is_first && self.start == cursor);
        match offset {
            _ if offset < cursor => Screening::Skip,
            _ if offset == cursor || is_hole_real => Screening::Take,
            _ => Screening::Stop,
        }
    }

    /// The offset below which the broker looked at everything, if the whole reply was read.
    pub(super) fn covered(&self, ending: Ending) -> Option<u64> {
        let is_whole = ending == Ending::Complete && !self.is_malformed && self.seen.is_some();
        is_whole.then_some(self.next.min(self.end))
    }

    pub(super) fn starts_at(&self, cursor: u64) -> bool {
        self.start == cursor
    }

    pub(super) fn has_moved(&self, cursor: u64) -> bool {
        cursor > self.cursor_before
    }

    /// Whether the reply contradicts itself, or promised records at the cursor and had none.
    pub(super) fn is_bad(&self, ending: Ending, cursor: u64) -> bool {
        let is_empty =
            ending == Ending::Complete && self.start == cursor && !self.has_moved(cursor);
        ending == Ending::Malformed || self.is_malformed || is_empty
    }
}
