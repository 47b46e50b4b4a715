//! A reply that has unfinished messages, and shrinking it to those.

use std::sync::Arc;

use crate::handoff::reply::{Entry, SharedReply};
use crate::handoff::state::Stage;
use crate::memory::buffers::Buffers;

pub(super) struct Open {
    pub(super) reply: Arc<SharedReply>,
    /// The entries before this one are finished.
    pub(super) from: usize,
    /// The entries before this one were claimed before the cursor was diverted, and will start.
    pub(super) ungated: usize,
}

impl Open {
    pub(super) fn new(reply: Arc<SharedReply>) -> Self {
        Self {
            reply,
            from: 0,
            ungated: 0,
        }
    }

    /// The sequence number after its first `count` entries.
    pub(super) fn end_of(&self, count: usize) -> u64 {
        let last = self.reply.entries[..count].last();
        last.map_or(0, |entry| entry.sequence + 1)
    }

    pub(super) fn end(&self) -> u64 {
        self.end_of(self.reply.entries.len())
    }

    pub(super) fn rest(&self) -> &[Entry] {
        &self.reply.entries[self.from..]
    }

    /// Passes the entries that are done, and returns whether nothing is left.
    pub(super) fn is_finished(&mut self) -> bool {
        let is_done = |entry: &&Entry| entry.state.stage() == Stage::Done;
        self.from += self.rest().iter().take_while(is_done).count();
        self.rest().is_empty() && !self.reply.is_running()
    }

    /// Whether its unfinished messages all rest with the loop. `keeps_waiting` says that no job has a
    /// message that waits.
    pub(super) fn is_at_rest(&self, keeps_waiting: bool) -> bool {
        let rests = |entry: &Entry| match entry.state.stage() {
            Stage::Waiting => keeps_waiting,
            stage => matches!(stage, Stage::Parked | Stage::Done),
        };
        !self.reply.is_running() && self.rest().iter().all(rests)
    }

    /// Whether its unfinished messages need a quarter of it at most.
    pub(super) fn is_mostly_finished(&self) -> bool {
        let (records, expanded) = self.reply.copy_size(self.unfinished(u64::MAX));
        (records + expanded).max(1024) * 4 <= self.reply.charged
    }

    pub(super) fn has_unfinished_below(&self, end: u64) -> bool {
        self.unfinished(end).next().is_some()
    }

    /// A reply that holds only the unfinished messages below `end`.
    pub(super) fn copy(&self, end: u64, buffers: &mut Buffers<SharedReply>) -> Self {
        let (records, expanded) = self.reply.copy_size(self.unfinished(end));
        let mut copy = buffers.take_replacement(records);
        let reply = copy.get_mut();
        // A recycled buffer keeps the room that its last reply had for these.
        (reply.decompressed, reply.entries) = (Vec::with_capacity(expanded), Vec::new());
        reply.copy_entries(&self.reply, self.unfinished(end));
        reply.tenure.clone_from(&self.reply.tenure);
        // No job stands for the copy, so a reply that follows it must not wait for its turn.
        reply.relay.pass();
        Self::new(buffers.share(copy))
    }

    fn unfinished(&self, end: u64) -> impl Iterator<Item = &Entry> {
        let below = self.rest().iter().take_while(move |it| it.sequence < end);
        below.filter(|entry| entry.state.stage() != Stage::Done)
    }
}
