//! One queue's index: which record lies at which offset.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
    sync::Arc,
};

use super::record;

#[derive(Debug)]
pub(super) struct Entry {
    /// More than one offset only for an inner batch.
    pub offsets: Range<u64>,
    /// Where it lies in the commit log. The record of a compacted topic states another place.
    pub log_offset: u64,
    pub stored_ms: u64,
    pub tag_code: i32,
    pub record: Arc<[u8]>,
}

/// Which end of the messages with one store time a search is after.
#[derive(Clone, Copy, Debug)]
pub(super) enum Boundary {
    Lower,
    Upper,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    start: u64,
    end: u64,
    /// The offsets of index files that are gone.
    holes: Vec<Range<u64>>,
    /// The size of the log that a compacted topic keeps for each of its queues.
    compacted_bytes: u64,
}

impl Queue {
    pub(super) const fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            start: 0,
            end: 0,
            holes: Vec::new(),
            compacted_bytes: 0,
        }
    }

    /// The lowest offset that has not expired.
    pub(super) fn start(&self) -> u64 {
        self.start
    }

    /// The next offset to be written.
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// The entries from the one that holds `offset`, or else from the next.
    pub(super) fn read(&self, offset: u64) -> impl Iterator<Item = &Entry> {
        let first = self.entries.partition_point(|e| e.offsets.end <= offset);
        self.entries.range(first..)
    }

    pub(super) fn get(&self, offset: u64) -> Option<&Entry> {
        let next = self.read(offset).next();
        next.filter(|entry| entry.offsets.contains(&offset))
    }

    /// The first hole that holds `offset` or lies after it.
    pub(super) fn next_hole(&self, offset: u64) -> Option<&Range<u64>> {
        let ahead = self.holes.iter().filter(|hole| offset < hole.end);
        ahead.min_by_key(|hole| hole.start)
    }

    /// The first offset stored at or after `time_ms`, or else the end.
    pub(super) fn offset_at(&self, time_ms: u64) -> u64 {
        let first = self.entries.get(self.count_before(time_ms));
        first.map_or(self.end, |entry| entry.offsets.start)
    }

    /// The search of 5.x in an ordinary queue.
    pub(super) fn search(&self, time_ms: u64, boundary: Boundary) -> u64 {
        match boundary {
            Boundary::Lower => self.offset_at(time_ms),
            Boundary::Upper => self.offset_at(time_ms.saturating_add(1)).saturating_sub(1),
        }
    }

    /// The search of 5.x in a queue of batches. It gives the start of a batch, and never the end
    /// of the queue: from the time of the newest batch on, the answer is that batch.
    pub(super) fn search_batches(&self, time_ms: u64, boundary: Boundary) -> u64 {
        let found = match self.entries.back() {
            Some(newest) if newest.stored_ms <= time_ms => Some(newest),
            _ => self.read(self.search(time_ms, boundary)).next(),
        };
        found.map_or(self.start, |entry| entry.offsets.start)
    }

    /// The search of 4.9: the message nearest in time, on either side. Among several with just
    /// that time, its bisection stops at whichever it meets first; the middle one stands for that.
    pub(super) fn search_nearest(&self, time_ms: u64) -> u64 {
        let before = self.count_before(time_ms);
        let equal = self.count_before(time_ms.saturating_add(1)) - before;
        let candidates = match equal {
            0 => [before.saturating_sub(1), before],
            _ => [before + (equal - 1) / 2; 2],
        };
        let entries = candidates.into_iter().filter_map(|at| self.entries.get(at));
        let nearest = entries.min_by_key(|entry| entry.stored_ms.abs_diff(time_ms));
        nearest.map_or(0, |entry| entry.offsets.start)
    }

    fn count_before(&self, time_ms: u64) -> usize {
        self.entries.partition_point(|e| e.stored_ms < time_ms)
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.end = entry.offsets.end;
        self.entries.push_back(entry);
    }

    /// Adds an entry as a compacted topic does: the record is copied to the queue's own log, and
    /// states its place there where other records state their place in the commit log.
    pub(super) fn push_compacted(&mut self, mut entry: Entry) {
        entry.record = record::relocated(&entry.record, self.compacted_bytes);
        self.compacted_bytes += entry.record.len() as u64;
        self.push(entry);
    }

    /// Keeps the newest record of each key, at its old offset.
    pub(super) fn compact(&mut self) {
        let mut seen = BTreeSet::new();
        let newest_first = std::mem::take(&mut self.entries).into_iter().rev();
        let kept: Vec<_> = newest_first
            .filter(|entry| seen.insert(record::keys(&entry.record)))
            .collect();
        self.compacted_bytes = 0;
        (kept.into_iter().rev()).for_each(|entry| self.push_compacted(entry));
    }

    /// Takes the oldest entry away if `is_doomed` holds for it.
    pub(super) fn expire(&mut self, is_doomed: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let oldest = self.entries.pop_front_if(|entry| is_doomed(entry))?;
        self.start = self.entries.front().map_or(self.end, |e| e.offsets.start);
        Some(oldest)
    }

    /// Takes away the entries that reach past `end`. Later messages get their offsets.
    pub(super) fn truncate(&mut self, end: u64) -> VecDeque<Entry> {
        let kept = self.entries.partition_point(|e| e.offsets.end <= end);
        let lost = self.entries.split_off(kept);
        let first_lost = lost.front().map_or(self.end, |entry| entry.offsets.start);
        self.end = first_lost.min(end);
        self.start = self.start.min(self.end);
        self.holes.retain(|hole| hole.end <= self.end);
        lost
    }

    /// Loses the index of `offsets`, as far as the queue has them.
    pub(super) fn make_hole(&mut self, offsets: Range<u64>) {
        let hole = offsets.start..offsets.end.min(self.end);
        if !hole.is_empty() {
            self.entries.retain(|e| !hole.contains(&e.offsets.start));
            self.holes.push(hole);
        }
    }
}
