//! Finds where the last few matching messages of each queue begin.
//!
//! A broker reads only forwards. So the search reads ever larger windows, each just before the one
//! before, and keeps nothing but offsets. It also finds enough in a compacted queue, which has gaps.

use std::collections::BTreeMap;
use std::ops::Range;

use ringpull::admin::{self, Reader};

/// Bounds the offsets that are kept for a queue, and what is read beyond the last match needed.
const WINDOW_MAX: u64 = 8192;

/// Queues of one broker.
pub(super) struct Search {
    wanted: u64,
    scan: u64,
    /// By id.
    queues: BTreeMap<u32, QueueSearch>,
}

struct QueueSearch {
    /// The offsets that may still be read.
    unread: Range<u64>,
    /// The oldest offset that the broker holds.
    oldest: u64,
    missing: u64,
    /// The offset of the oldest match that is wanted, or the queue's end while there is none.
    start: u64,
}

impl Search {
    /// Looks for `wanted` messages in each queue's last `scan` offsets.
    pub(super) fn new(wanted: u64, scan: u64) -> Self {
        Self {
            wanted,
            scan: scan.max(wanted),
            queues: BTreeMap::new(),
        }
    }

    /// Adds a queue, which holds these offsets.
    pub(super) fn add_queue(&mut self, id: u32, held: Range<u64>) {
        self.queues.insert(
            id,
            QueueSearch {
                unread: held.end.saturating_sub(self.scan).max(held.start)..held.end,
                oldest: held.start,
                missing: self.wanted,
                start: held.end,
            },
        );
    }

    pub(super) fn run(&mut self, reader: &mut Reader) -> admin::Result<()> {
        let mut window = self.wanted.min(WINDOW_MAX);
        loop {
            for (&id, queue) in &mut self.queues {
                reader.add(id, queue.next_window(window))?;
            }
            if reader.is_done() {
                return Ok(());
            }
            let mut matches = BTreeMap::<u32, Vec<u64>>::new();
            while !reader.is_done() {
                reader.read(|found| {
                    // A record that cannot be read might match, so it is to be reported.
                    let (id, offset) = found
                        .map_or_else(|it| (it.queue_id, it.offset), |it| (it.queue_id, it.offset));
                    let offsets = matches.entry(id).or_default();
                    if (offsets.len() as u64) < window {
                        offsets.push(offset);
                    }
                })?;
            }
            for (id, queue) in &mut self.queues {
                queue.take_newest(matches.entry(*id).or_default());
            }
            window = (window * 4).min(WINDOW_MAX);
        }
    }

    /// Where to begin in each queue, in the order of their ids.
    pub(super) fn starts(&self) -> impl Iterator<Item = u64> {
        self.queues.values().map(|queue| queue.start)
    }

    /// How many queues have too few matches, and older messages that were not searched.
    pub(super) fn cut_short(&self) -> usize {
        let is_cut = |queue: &&QueueSearch| queue.missing > 0 && queue.unread.start > queue.oldest;
        self.queues.values().filter(is_cut).count()
    }
}

impl QueueSearch {
    /// It is empty once the search is over.
    fn next_window(&mut self, len: u64) -> Range<u64> {
        let end = self.unread.end;
        if self.missing > 0 && !self.unread.is_empty() {
            self.unread.end = end.saturating_sub(len).max(self.unread.start);
        }
        self.unread.end..end
    }

    fn take_newest(&mut self, ascending: &[u64]) {
        for (&offset, missing) in ascending.iter().rev().zip((0..self.missing).rev()) {
            (self.start, self.missing) = (offset, missing);
        }
    }
}
