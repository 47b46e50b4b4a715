//! What handlers have answered since the engine last asked.

use std::ops::Range;

use crate::handoff::reply::{Entry, SharedReply};
use crate::handoff::state::Stage;

/// An engine keeps one and empties it after each use, so that collecting allocates nothing.
#[derive(Default)]
pub(crate) struct Outcomes {
    /// Runs of sequence numbers that were acknowledged.
    pub(crate) finished: Vec<Range<u64>>,
    /// The messages that were not, with the stage that their answer gave them. Each stays parked
    /// until the engine delivers it again or forgets it.
    pub(crate) failed: Vec<(u64, Stage)>,
}

impl Outcomes {
    pub(crate) fn is_empty(&self) -> bool {
        self.finished.is_empty() && self.failed.is_empty()
    }

    /// Takes the answers in a reply's entries from `from` on. Returns how many of those, from the
    /// first without a gap, were acknowledged. `is_shared` says that workers claim at its cursor.
    pub(super) fn collect(&mut self, reply: &SharedReply, from: usize, is_shared: bool) -> usize {
        // That run is the usual case. It is left as it is, since a write would take the entries
        // out of a worker's cache.
        let rest = &reply.entries[from..];
        let first = rest.first().map_or(0, |entry| entry.sequence);
        let is_next = |(sequence, entry): &(u64, &Entry)| {
            entry.sequence == *sequence && entry.state.get().is(Stage::Acked)
        };
        let acked = (first..).zip(rest).take_while(is_next).count();
        self.finish(first..first + acked as u64);
        for (index, entry) in reply.entries.iter().enumerate().skip(from + acked) {
            match entry.state.stage() {
                Stage::Acked => {
                    self.finish(entry.sequence..entry.sequence + 1);
                    entry.state.set(Stage::Done);
                }
                stage @ (Stage::Retry(_) | Stage::DeadLetter | Stage::Released | Stage::Held) => {
                    self.failed.push((entry.sequence, stage));
                    entry.state.set(Stage::Parked);
                }
                // Nothing beyond the cursor has started.
                Stage::Waiting if is_shared && index >= reply.cursor.claimed() => break,
                _ => {}
            }
        }
        acked
    }

    fn finish(&mut self, sequences: Range<u64>) {
        match self.finished.last_mut() {
            _ if sequences.is_empty() => {}
            Some(run) if run.end == sequences.start => run.end = sequences.end,
            _ => self.finished.push(sequences),
        }
    }
}
