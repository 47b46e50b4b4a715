//! A loop's permission to run messages of a reply, and the claiming of them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::doorbell::Urgency;
use super::gate::{Cursor, Gate};
use super::reply::{Entry, SharedReply};
use super::state::Stage;

/// Which messages of its reply a job covers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Any unclaimed message. Several workers may hold such a job for one reply.
    Shared,
    /// The messages from `next` on, until one is not acknowledged.
    InOrder { tolerates_tickets: bool },
    /// The message at `next`.
    One,
}

pub(crate) struct Job {
    reply: Arc<SharedReply>,
    reach: Reach,
    next: u32,
    /// Where the last claim began.
    previous: u32,
    /// Nothing more can be claimed: its one message was, or the gate has refused one.
    is_spent: bool,
}

/// A shared job that is claimed one message at a time, with all that a claim touches at hand.
pub(crate) struct Singles<'a> {
    cursor: &'a Cursor,
    entries: &'a [Entry],
    gate: &'a Gate,
}

impl<'a> Singles<'a> {
    /// Starts the next message in `stage`, and returns it with its index. `IS_ALONE` says that this
    /// thread is the reply's loop.
    #[inline]
    pub(crate) fn claim<const IS_ALONE: bool>(&self, stage: Stage) -> Option<(usize, &'a Entry)> {
        let claim = if IS_ALONE {
            self.cursor.claim_alone()
        } else {
            self.cursor.claim(1)
        };
        let entry = self.entries.get(claim.index())?;
        // The message is marked before it asks the gate, so that a loop which then shuts the gate
        // sees it as started and waits for it.
        entry.state.set(stage);
        if !claim.needs_gate() || entry.sequence < self.gate.pass(entry.sequence + 1) {
            return Some((claim.index(), entry));
        }
        entry.state.set(Stage::Waiting);
        None
    }
}

impl Job {
    fn new(reply: Arc<SharedReply>, reach: Reach, next: usize) -> Self {
        Self {
            reply,
            reach,
            next: next as u32,
            previous: next as u32,
            is_spent: false,
        }
    }

    pub(crate) fn shared(reply: Arc<SharedReply>) -> Self {
        Self::new(reply, Reach::Shared, 0)
    }

    /// With `tolerates_tickets`, a message need only be handed over for the next to start.
    pub(crate) fn in_order(reply: Arc<SharedReply>, from: usize, tolerates_tickets: bool) -> Self {
        reply.is_running.store(true, Ordering::Relaxed);
        Self::new(reply, Reach::InOrder { tolerates_tickets }, from)
    }

    pub(crate) fn one(reply: Arc<SharedReply>, index: usize) -> Self {
        reply.entries[index].state.set(Stage::Queued);
        Self::new(reply, Reach::One, index)
    }

    #[inline]
    pub(crate) fn reply(&self) -> &Arc<SharedReply> {
        &self.reply
    }

    /// Whether another worker could help with it.
    pub(crate) fn is_divisible(&self, batch_size: usize) -> bool {
        let claimed = || self.reply.cursor.claimed();
        self.reach == Reach::Shared
            && claimed().saturating_add(batch_size) < self.reply.entries.len()
    }

    /// Whether other workers have claimed all of it.
    pub(super) fn is_exhausted(&self) -> bool {
        self.reply.cursor.claimed() >= self.reply.entries.len()
    }

    /// The job for the queue's next reply, if that has come. See [`Relay`](super::relay::Relay).
    pub(super) fn pass_on(&self) -> Option<Self> {
        let is_shared = self.reach == Reach::Shared;
        is_shared
            .then(|| self.reply.relay.pass())?
            .map(Self::shared)
    }

    #[inline]
    pub(crate) fn singles(&self) -> Option<Singles<'_>> {
        (self.reach == Reach::Shared && !self.is_spent).then(|| Singles {
            cursor: &self.reply.cursor,
            entries: &self.reply.entries,
            gate: self.reply.tenure().gate(),
        })
    }

    /// Starts up to `most` messages in the name of `slot`, and returns their indexes.
    #[inline]
    pub(crate) fn claim(&mut self, most: usize, worker: u16) -> Option<Range<usize>> {
        match self.singles().filter(|_| most == 1) {
            Some(singles) => singles
                .claim::<false>(Stage::Running(worker))
                .map(|(index, _)| index..index + 1),
            None => self.claim_run(most, worker),
        }
    }

    fn claim_run(&mut self, most: usize, worker: u16) -> Option<Range<usize>> {
        if self.is_spent {
            return None;
        }
        let mut needs_gate = true;
        let range = match self.reach {
            Reach::Shared => {
                let claim = self.reply.cursor.claim(most);
                let start = claim.index();
                needs_gate = claim.needs_gate();
                start..self.reply.entries.len().min(start.saturating_add(most))
            }
            Reach::InOrder { tolerates_tickets } => self.next_in_order(most, tolerates_tickets)?,
            Reach::One => {
                self.is_spent = true;
                self.next as usize..self.next as usize + 1
            }
        };
        let entries = self.reply.entries.get(range.clone())?;
        let end = entries.last()?.sequence + 1;
        // They are marked before they ask the gate, for the reason given in `Singles::claim`.
        entries
            .iter()
            .for_each(|entry| entry.state.set(Stage::Running(worker)));
        let limit = if needs_gate {
            self.reply.tenure().gate().pass(end)
        } else {
            end
        };
        if end <= limit {
            return Some(range);
        }
        let allowed = entries.partition_point(|entry| entry.sequence < limit);
        entries[allowed..]
            .iter()
            .for_each(|entry| entry.state.set(Stage::Waiting));
        self.is_spent = true;
        (allowed > 0).then(|| range.start..range.start + allowed)
    }

    fn next_in_order(&mut self, most: usize, tolerates_tickets: bool) -> Option<Range<usize>> {
        let stages = |from: usize| {
            self.reply
                .entries
                .iter()
                .skip(from)
                .map(|entry| entry.state.stage())
        };
        let is_past = |stage: &Stage| {
            matches!(stage, Stage::Acked | Stage::Done)
                || (tolerates_tickets && *stage == Stage::Deferred)
        };
        let start =
            self.previous as usize + stages(self.previous as usize).take_while(is_past).count();
        if start < self.next as usize {
            return None;
        }
        let end = start
            + stages(start)
                .take(most)
                .take_while(|stage| *stage == Stage::Waiting)
                .count();
        (self.previous, self.next) = (start as u32, end as u32);
        Some(start..end)
    }

    /// Ends the job, and tells the loop to collect its outcomes.
    pub(crate) fn finish(self) {
        if matches!(self.reach, Reach::InOrder { .. }) {
            self.reply.is_running.store(false, Ordering::Release);
        }
        self.reply.announce(Urgency::Routine);
    }
}
