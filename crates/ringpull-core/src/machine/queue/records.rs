//! The records of an accepted reply, one at a time: which are new, and how far the cursor moves.

use core::ops::Range;

use super::pull::is_filtered;
use super::retry::{Failure, Wish};
use super::{Port, Queue, Scope};
use crate::machine::{Millis, Storage, Undeliverable};
use crate::storage::List;
use crate::wire::{Properties, property};

/// A reply that was cut short for lack of room is asked for again no sooner than this.
const ROOM_PAUSE_MS: Millis = 5;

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
}

/// What to do with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screening {
    /// It is new: [`Queue::admit`] it, or [`Queue::refuse`] it if it cannot be delivered.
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

impl<S: Storage> Queue<S> {
    /// Whether one more message can be admitted, and its failure noted.
    pub(super) fn has_room(&self) -> bool {
        self.progress.room() > 0 && self.failures.len() < self.failures.limit()
    }

    /// The offsets that need no screening if the next records have exactly these, in order.
    #[inline]
    pub fn plain_run(&self, scope: &Scope<'_>) -> Range<u64> {
        let cursor = self.progress.cursor();
        let is_plain = |reading: &Reading| {
            !is_filtered(scope)
                && self.has_room()
                && reading.seen.is_none_or(|seen| seen <= cursor)
                && self.pulls.skip_if_older.is_none_or(|(at, _)| at < cursor)
        };
        let end = self
            .pulls
            .reading
            .filter(is_plain)
            .map_or(cursor, |reading| reading.next);
        cursor..end.min(cursor.saturating_add(self.progress.room()))
    }

    /// Admits the part of the [`plain_run`](Self::plain_run) below `end`, to be delivered.
    #[inline]
    pub fn admit_run(&mut self, end: u64) {
        let run = self.progress.cursor()..end;
        if let Some(reading) = self.pulls.reading.as_mut().filter(|_| !run.is_empty()) {
            reading.seen = Some(end);
            let admitted = self.progress.admit(run);
            debug_assert!(admitted.is_ok(), "the run was within the room");
        }
    }

    /// Judges the next record, or entry of an inner batch, by its place in the queue.
    #[inline]
    pub fn screen(&mut self, scope: &Scope<'_>, offset: u64, port: &mut impl Port) -> Screening {
        let (cursor, has_room) = (self.progress.cursor(), self.has_room());
        let Some(reading) = self.pulls.reading.as_mut() else {
            return Screening::Stop;
        };
        if offset >= reading.next || reading.seen.is_some_and(|seen| offset < seen) {
            reading.is_malformed = true;
            return Screening::Stop;
        }
        let is_first = reading.seen.replace(offset + 1).is_none();
        if offset < cursor {
            return Screening::Skip;
        }
        if !has_room {
            return Screening::Stop;
        }
        if offset > cursor && !is_filtered(scope) {
            // Believe in a hole only when the broker was asked for exactly that place.
            if !is_first || reading.start != cursor {
                return Screening::Stop;
            }
            self.report_gap(offset, port);
        }
        Screening::Take
    }

    /// Admits a record that was screened, and returns whether to deliver it. One that the
    /// subscription does not want is finished at once.
    #[inline]
    pub fn admit(
        &mut self,
        scope: &Scope<'_>,
        offset: u64,
        store_ms: i64,
        properties: Properties<'_>,
    ) -> bool {
        let is_too_old = self
            .pulls
            .skip_if_older
            .is_some_and(|(at, time_ms)| at == offset && store_ms < time_ms);
        // The broker compares only the hashes of tags.
        let is_match = scope.subscription.sql
            || !is_filtered(scope)
            || crate::filter::matches(
                scope.subscription.expression,
                properties.get(property::TAGS),
            );
        if is_too_old || !is_match {
            self.progress.advance_to(offset + 1);
            return false;
        }
        self.progress.admit(offset..offset + 1).is_ok()
    }

    /// Applies the policy to a screened record that cannot be delivered, and returns whether to
    /// read on. It covers several offsets if it is an inner batch.
    pub fn refuse(
        &mut self,
        scope: &Scope<'_>,
        offsets: Range<u64>,
        commit_log_offset: u64,
    ) -> bool {
        let Some(reading) = self.pulls.reading.as_mut() else {
            return false;
        };
        let offset = offsets.start.max(self.progress.cursor());
        let end = offsets.end.min(reading.next).max(offset + 1);
        reading.seen = Some(end);
        match scope.settings.undeliverable() {
            Undeliverable::Stop => {
                self.progress.advance_to(offset);
                self.pulls.halted_at = Some(offset);
                return false;
            }
            Undeliverable::Skip => {}
            Undeliverable::DeadLetter => {
                if self.progress.admit(offset..offset + 1).is_err() {
                    return false;
                }
                let wish = Wish::DeadLetter;
                let failure = Failure {
                    offset,
                    commit_log_offset,
                    reconsume_times: 0,
                    wish,
                    is_in_batch: false,
                };
                self.note_undeliverable(failure);
            }
        }
        self.progress.advance_to(end);
        true
    }

    /// Ends the reply that is being read.
    pub fn end_reply(&mut self, scope: &Scope<'_>, ending: Ending, port: &mut impl Port) {
        let Some(reading) = self.pulls.reading.take() else {
            return;
        };
        let is_malformed = ending == Ending::Malformed || reading.is_malformed;
        // Without a filter every offset has a record, so only records move the cursor.
        if ending == Ending::Complete
            && !is_malformed
            && reading.seen.is_some()
            && is_filtered(scope)
        {
            self.progress.advance_to(reading.next.min(reading.end));
        }
        let has_moved = self.progress.cursor() > reading.cursor_before;
        if has_moved {
            self.cursor_moved();
        }
        let is_empty =
            !has_moved && ending == Ending::Complete && reading.start == reading.cursor_before;
        if is_malformed || is_empty {
            self.reject_reply(scope, port);
        } else if !has_moved {
            self.pulls.pace.not_before = scope.now + ROOM_PAUSE_MS;
        }
    }
}
