//! One queue's unfinished deliveries: which of them may run, and what came of those that did.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ringpull_core::unstable::Millis;
use ringpull_core::unstable::wire::operator::TraceResult;

use super::order::OrderState;
use super::outcomes::Outcomes;
use crate::handoff::job::Job;
use crate::handoff::message::Message;
use crate::handoff::reply::{Entry, SharedReply, Tenure};
use crate::handoff::state::{Snapshot, Stage};
use crate::memory::buffers::Buffers;
use crate::observe::stats::Counts;

/// The limit while the queue is not being given up.
const NO_LIMIT: u64 = u64::MAX;

/// A reply with unfinished entries.
struct Open {
    reply: Arc<SharedReply>,
    /// The entries before this one are finished.
    from: usize,
    /// The entries before this one were claimed before the cursor was diverted, and will start.
    ungated: usize,
}

impl Open {
    fn new(reply: Arc<SharedReply>) -> Self {
        Self {
            reply,
            from: 0,
            ungated: 0,
        }
    }

    /// The sequence number after its first `count` entries.
    fn end_of(&self, count: usize) -> u64 {
        let last = self.reply.entries[..count].last();
        last.map_or(0, |entry| entry.sequence + 1)
    }

    fn end(&self) -> u64 {
        self.end_of(self.reply.entries.len())
    }

    fn rest(&self) -> &[Entry] {
        &self.reply.entries[self.from..]
    }

    fn parked(&self) -> impl Iterator<Item = &Entry> {
        self.rest()
            .iter()
            .filter(|entry| entry.state.stage() == Stage::Parked)
    }
}

/// Only the queue's loop touches it. Methods that can make a message runnable add its job to `jobs`,
/// and those that can finish a reply return it to `buffers`.
pub(crate) struct Deliveries {
    order: OrderState,
    tenure: Option<Arc<Tenure>>,
    /// By ascending sequence number.
    open: VecDeque<Open>,
    /// Nothing at or above this sequence number starts any more.
    limit: u64,
    /// The end of the last reply that was retired or copied, all of whose messages had started.
    left_end: u64,
    /// What the open replies are charged.
    bytes: usize,
    counts: Counts,
}

impl Deliveries {
    pub(crate) fn new(order: OrderState) -> Self {
        Self {
            order,
            tenure: None,
            open: VecDeque::new(),
            limit: 0,
            left_end: 0,
            bytes: 0,
            counts: Counts::default(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn tenure(&self) -> Option<&Arc<Tenure>> {
        self.tenure.as_ref()
    }

    /// They outlast a tenure. The engine adds what only it knows.
    pub(crate) fn counts(&mut self) -> &mut Counts {
        &mut self.counts
    }

    /// Drops all deliveries, and begins the next tenure if there is one.
    pub(crate) fn restart(
        &mut self,
        tenure: Option<Arc<Tenure>>,
        buffers: &mut Buffers<SharedReply>,
    ) {
        self.abort();
        self.open
            .drain(..)
            .for_each(|open| buffers.retire(open.reply));
        self.order.clear();
        (self.tenure, self.limit, self.left_end, self.bytes) = (tenure, NO_LIMIT, 0, 0);
    }

    /// Lets only the messages below one that has started still start, so that what finishes has no
    /// gap. Returns the sequence number after them.
    pub(crate) fn begin_drain(&mut self) -> u64 {
        let started_end = self.divert_to_gate();
        self.limit = self.tenure.as_ref().map_or(0, |tenure| {
            tenure.gate().pass(started_end);
            tenure.gate().close()
        });
        self.limit
    }

    /// Lets nothing more start.
    pub(crate) fn abort(&mut self) {
        self.divert_to_gate();
        self.tenure.iter().for_each(|tenure| tenure.gate().shut());
        self.limit = 0;
    }

    /// Returns the sequence number after the highest message that started without the gate.
    fn divert_to_gate(&mut self) -> u64 {
        let divert = |open: &mut Open| {
            if let Some(claimed) = open.reply.cursor.divert() {
                open.ungated = claimed.min(open.reply.entries.len());
            }
            open.end_of(open.ungated)
        };
        let ends = self.open.iter_mut().map(divert);
        ends.fold(self.left_end, u64::max)
    }

    /// Adds a reply of this tenure, with at least one entry.
    pub(crate) fn add(&mut self, reply: Arc<SharedReply>, jobs: &mut VecDeque<Job>) {
        debug_assert!(self.open.back().map_or(0, Open::end) <= reply.entries[0].sequence);
        self.bytes += reply.charged;
        self.counts.received += reply.entries.len() as u64;
        if self.limit != NO_LIMIT {
            reply.cursor.divert();
        }
        self.order.admit(&reply, jobs);
        self.open.push_back(Open::new(reply));
        self.dispatch_in_order(jobs);
    }

    /// Takes the answers that handlers have written: from every reply, or only from those announced.
    pub(crate) fn collect(
        &mut self,
        everywhere: bool,
        outcomes: &mut Outcomes,
        jobs: &mut VecDeque<Job>,
        buffers: &mut Buffers<SharedReply>,
    ) {
        debug_assert!(outcomes.is_empty());
        self.tenure.iter().for_each(|it| it.begin_collecting());
        let is_shared = matches!(self.order, OrderState::Concurrent);
        for open in &mut self.open {
            if open.reply.has_completions.take() || everywhere {
                open.from += outcomes.collect(&open.reply, open.from, is_shared);
            }
        }
        for run in &outcomes.finished {
            self.counts.acked += run.end - run.start;
            if matches!(self.order, OrderState::PerKey(_)) {
                run.clone().for_each(|it| self.run_successor(it, jobs));
            }
        }
        for (_, stage) in &outcomes.failed {
            self.counts.failed += u64::from(*stage != Stage::Released);
        }
        self.retire_finished(jobs, buffers);
    }

    /// Whether nothing is with a handler, and nothing that the gate would let through is on its way.
    pub(crate) fn is_quiet(&self) -> bool {
        if matches!(self.order, OrderState::Serial) && self.next_run().is_some() {
            return false;
        }
        let is_shared = matches!(self.order, OrderState::Concurrent);
        self.open.iter().all(|open| {
            // A worker marks a message just after it claims it. In between, the message looks as if
            // it were waiting, but it will start.
            let is_marked = |entry: &Entry| entry.state.get() != Snapshot::first(Stage::Waiting);
            open.reply.entries[..open.ungated].iter().all(is_marked)
                && open.rest().iter().all(|entry| match entry.state.stage() {
                    Stage::Parked | Stage::Done => true,
                    Stage::Waiting if !is_shared && !open.reply.is_running() => true,
                    Stage::Waiting | Stage::Queued => entry.sequence >= self.limit,
                    _ => false,
                })
        })
    }

    /// The message with this sequence number, if its reply is still open.
    pub(crate) fn message(&self, sequence: u64) -> Option<Message<'_>> {
        let (reply, index) = self.find(sequence)?;
        Some(Message::new(reply, &reply.entries[index]))
    }

    fn find(&self, sequence: u64) -> Option<(&Arc<SharedReply>, usize)> {
        let place = self.open.partition_point(|open| open.end() <= sequence);
        let reply = &self.open.get(place)?.reply;
        let index = reply
            .entries
            .binary_search_by_key(&sequence, |entry| entry.sequence);
        Some((reply, index.ok()?))
    }

    /// Gives a parked message another attempt.
    pub(crate) fn redeliver(
        &mut self,
        sequence: u64,
        reconsume_times: i32,
        jobs: &mut VecDeque<Job>,
    ) {
        if let Some((reply, index)) = self.find(sequence) {
            reply.entries[index].begin_attempt(reconsume_times);
            if !self.order.is_sequential() {
                jobs.push_back(Job::one(reply.clone(), index));
            }
        }
    }

    /// Counts a parked message as finished.
    pub(crate) fn forget(
        &mut self,
        sequence: u64,
        jobs: &mut VecDeque<Job>,
        buffers: &mut Buffers<SharedReply>,
    ) {
        if let Some((reply, index)) = self.find(sequence) {
            reply.entries[index].state.set(Stage::Done);
            self.run_successor(sequence, jobs);
            self.retire_finished(jobs, buffers);
        }
    }

    /// Starts the next job of a queue that has one at a time, if it is its turn.
    pub(crate) fn dispatch_in_order(&mut self, jobs: &mut VecDeque<Job>) {
        if self.order.is_sequential()
            && let Some(open) = self.next_run()
        {
            let is_serial = matches!(self.order, OrderState::Serial);
            jobs.push_back(Job::in_order(open.reply.clone(), open.from, is_serial));
        }
    }

    /// The first reply, if no worker has it and its first unfinished message may start.
    fn next_run(&self) -> Option<&Open> {
        let open = self.open.front().filter(|open| !open.reply.is_running())?;
        let next = open.rest().first()?;
        (next.state.stage() == Stage::Waiting && next.sequence < self.limit).then_some(open)
    }

    fn run_successor(&mut self, finished: u64, jobs: &mut VecDeque<Job>) {
        let next = self
            .order
            .finish(finished)
            .filter(|&next| next < self.limit);
        if let Some((reply, index)) = next.and_then(|next| self.find(next)) {
            jobs.push_back(Job::one(reply.clone(), index));
        }
    }

    fn retire_finished(&mut self, jobs: &mut VecDeque<Job>, buffers: &mut Buffers<SharedReply>) {
        let is_done = |entry: &&Entry| entry.state.stage() == Stage::Done;
        let mut index = 0;
        while let Some(open) = self.open.get_mut(index) {
            open.from += open.rest().iter().take_while(is_done).count();
            if !open.rest().is_empty() || open.reply.is_running() {
                index += 1;
            } else if let Some(open) = self.open.remove(index) {
                self.bytes -= open.reply.charged;
                self.left_end = self.left_end.max(open.end());
                buffers.retire(open.reply);
            }
        }
        self.dispatch_in_order(jobs);
    }

    /// Fails the attempts that have taken longer than `timeout`, where the order allows that. A
    /// message is timed by the sweeps that find it started, so a handler reads no clock.
    pub(crate) fn enforce_timeout(&self, now: Millis, timeout: Duration) {
        let timeout_ms = u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX);
        for open in &self.open {
            for entry in open.rest() {
                let state = entry.state.get();
                match state.stage() {
                    Stage::Running(_) | Stage::Deferred if entry.is_overdue(now, timeout_ms) => {}
                    // Only keys let a message start before one that lies ahead of it.
                    Stage::Waiting if !matches!(self.order, OrderState::PerKey(_)) => break,
                    _ => continue,
                }
                let message = Message::new(&open.reply, entry);
                let (queue, offset) = (message.queue(), message.queue_offset());
                if !matches!(self.order, OrderState::Concurrent) {
                    tracing::warn!(%queue, offset, "a handler has exceeded the consume time-out; order makes us wait");
                } else if entry.state.advance(state, Stage::Retry(0)).is_some() {
                    tracing::warn!(%queue, offset, "a handler has exceeded the consume time-out; the attempt has failed");
                    message.trace(timeout, TraceResult::TimedOut);
                }
            }
        }
    }

    /// A few parked messages would keep a whole reply in memory until their next attempt. This copies
    /// them into a small buffer, and frees the reply.
    pub(crate) fn copy_stragglers(&mut self, buffers: &mut Buffers<SharedReply>) {
        for open in self.open.iter_mut().filter(|open| !open.reply.is_running()) {
            let is_movable = |entry: &Entry| match entry.state.stage() {
                Stage::Parked => open.reply.can_copy(entry),
                stage => stage == Stage::Done,
            };
            if !open.rest().iter().all(is_movable) {
                continue;
            }
            let len: usize = open.parked().map(|entry| entry.layout.size()).sum();
            if len.max(1024) * 4 <= open.reply.charged
                && let Some(mut copy) = buffers.take(len)
            {
                let reply = copy.get_mut();
                open.parked()
                    .for_each(|entry| reply.copy_entry(&open.reply, entry));
                reply.tenure.clone_from(&open.reply.tenure);
                let copy = buffers.share(copy);
                self.bytes = self.bytes + copy.charged - open.reply.charged;
                self.left_end = self.left_end.max(open.end());
                buffers.retire(std::mem::replace(open, Open::new(copy)).reply);
            }
        }
    }
}
