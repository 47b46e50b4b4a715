//! A loop's permission to run messages of a reply, and the claiming of them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::brake::Brake;
use super::doorbell::Urgency;
use super::gate::{Cursor, Gate};
use super::message::Message;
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
    /// Nothing more can be claimed: its one message was, or the gate or a pause has refused one.
    is_spent: bool,
    /// The queue's turn has gone on to the next reply, and left the end of this one to this job.
    is_last: bool,
}

/// A shared job that is claimed one message at a time, with all that a claim touches at hand.
pub(crate) struct Singles<'a> {
    cursor: &'a Cursor,
    entries: &'a [Entry],
    gate: &'a Gate,
    brake: &'a Brake<Arc<SharedReply>>,
    job: &'a Job,
}

impl<'a> Singles<'a> {
    /// Starts the next message in `stage`, and returns it with its index. `IS_ALONE` says that this
    /// thread is the reply's loop. After `None`, the job must be finished.
    #[inline]
    pub(crate) fn claim<const IS_ALONE: bool>(&self, stage: Stage) -> Option<(usize, &'a Entry)> {
        if self.brake.is_applied() {
            return self.job.claim_single_braked(stage);
        }
        self.claim_next::<IS_ALONE>(stage)
    }

    #[inline]
    fn claim_next<const IS_ALONE: bool>(&self, stage: Stage) -> Option<(usize, &'a Entry)> {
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
            is_last: false,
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

    /// Itself or a later job of its queue, whichever is the first with something to claim.
    pub(crate) fn skip_exhausted(self) -> Option<Self> {
        let mut job = self;
        while job.is_exhausted() {
            job = job.pass_on()?;
        }
        Some(job)
    }

    pub(super) fn mark_last(&mut self) {
        self.is_last = true;
    }

    /// The highest sequence number that it can start.
    pub(crate) fn last_sequence(&self) -> Option<u64> {
        let entry = match self.reach {
            Reach::One => self.reply.entries.get(self.next as usize),
            _ => self.reply.entries.last(),
        };
        entry.map(|entry| entry.sequence)
    }

    /// Whether it is a shared job of a queue that is paused as a whole.
    pub(super) fn must_wait(&self) -> bool {
        let tenure = self.reply.tenure.as_ref();
        self.reach == Reach::Shared && tenure.is_some_and(|it| it.brake().stops_all())
    }

    /// Leaves a shared job for the loop to offer again after the pause.
    pub(super) fn shelve(&self) {
        self.reply.tenure().brake().shelve(self.reply.clone());
        self.reply.tenure().announce();
    }

    #[inline]
    pub(crate) fn singles(&self) -> Option<Singles<'_>> {
        (self.reach == Reach::Shared && !self.is_spent).then(|| Singles {
            cursor: &self.reply.cursor,
            entries: &self.reply.entries,
            gate: self.reply.tenure().gate(),
            brake: self.reply.tenure().brake(),
            job: self,
        })
    }

    /// Starts up to `most` messages in the name of `slot`, and returns their indexes.
    #[inline]
    pub(crate) fn claim(&mut self, most: usize, worker: u16) -> Option<Range<usize>> {
        match self.singles().filter(|_| most == 1) {
            Some(singles) => singles
                .claim::<false>(Stage::Running(worker))
                .map(|(index, _)| index..index + 1),
            None if self.reply.tenure().brake().is_applied() => self.claim_braked(most, worker),
            None => self.claim_run(most, worker),
        }
    }

    #[cold]
    fn claim_single_braked(&self, stage: Stage) -> Option<(usize, &Entry)> {
        let singles = self.singles()?;
        while !singles.brake.stops_all() {
            let (index, entry) = singles.claim_next::<false>(stage)?;
            if !self.holds_back(entry, stage) {
                return Some((index, entry));
            }
        }
        self.interrupt(1);
        None
    }

    /// A batch is a run of entries, so one that is paused would break it. They are claimed singly.
    #[cold]
    fn claim_braked(&mut self, most: usize, worker: u16) -> Option<Range<usize>> {
        while !self.is_spent && !self.reply.tenure().brake().stops_all() {
            let range = self.claim_run(1, worker)?;
            if !self.holds_back(&self.reply.entries[range.start], Stage::Running(worker)) {
                return Some(range);
            }
        }
        if !std::mem::replace(&mut self.is_spent, true) {
            self.interrupt(most);
        }
        None
    }

    /// Takes back a message that has just been claimed, if its own topic is paused.
    fn holds_back(&self, entry: &Entry, claimed_as: Stage) -> bool {
        let topic = Message::new(&self.reply, entry).topic();
        let (is_paused, state) = (self.reply.tenure().brake().stops(topic), entry.state.get());
        if is_paused && state.is(claimed_as) {
            entry.state.advance(state, Stage::Held);
        }
        is_paused
    }

    /// The whole queue is paused. The loop makes a new job for a run in order by itself.
    fn interrupt(&self, most: usize) {
        let entries = &self.reply.entries;
        match self.reach {
            Reach::InOrder { .. } => {}
            Reach::One => entries[self.next as usize].state.set(Stage::Held),
            // The next reply may have started, so these are a gap that the loop must know of.
            Reach::Shared if self.is_last && !self.is_divisible(most) => {
                let rest = entries.iter().skip(self.reply.cursor.claim(most).index());
                rest.take(most).for_each(|it| it.state.set(Stage::Held));
            }
            Reach::Shared => self.shelve(),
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
