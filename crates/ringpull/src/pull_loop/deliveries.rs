//! One queue's unfinished deliveries: which of them may run, and what came of those that did.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringpull_core::Order;
use ringpull_core::unstable::Millis;
use ringpull_core::unstable::pull::{Disposition, Failure};

use ringpull_core::unstable::wire::operator::TraceResult;

use super::Hub;
use super::keys::KeyChains;
use crate::handoff::message::Message;
use crate::handoff::{Entry, Job, SharedReply, Snapshot, Span, Stage, Tenure};
use crate::observe::stats::Counts;
use crate::runtime::shared::Shared;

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

    /// The offset after its first `count` entries.
    fn end_of(&self, count: usize) -> u64 {
        self.reply.entries[..count]
            .last()
            .map_or(0, |entry| entry.offset + 1)
    }

    fn end(&self) -> u64 {
        self.end_of(self.reply.entries.len())
    }

    fn rest(&self) -> &[Entry] {
        &self.reply.entries[self.from..]
    }

    fn is_running(&self) -> bool {
        self.reply.is_running.load(Ordering::Acquire)
    }
}

/// What [`Work::collect`] found, for the queue machine.
#[derive(Default)]
pub(super) struct Outcomes {
    pub(super) finished: Vec<Range<u64>>,
    pub(super) failed: Vec<Failure>,
}

impl Outcomes {
    fn finish(&mut self, offsets: Range<u64>, counts: &mut Counts) {
        counts.acked += offsets.end - offsets.start;
        match self.finished.last_mut() {
            _ if offsets.is_empty() => {}
            Some(run) if run.end == offsets.start => run.end = offsets.end,
            _ => self.finished.push(offsets),
        }
    }
}

#[derive(Default)]
pub(super) struct Deliveries {
    pub(super) tenure: Option<Arc<Tenure>>,
    /// In offset order.
    open: VecDeque<Open>,
    /// Nothing at or above this offset starts any more.
    limit: u64,
    /// The end of the last reply that was retired or copied, all of whose messages had started.
    left_end: u64,
    keys: KeyChains,
    /// What the open replies are charged.
    pub(super) bytes: usize,
    pub(super) counts: Counts,
}

impl Deliveries {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Drops all deliveries, and begins the next tenure if there is one.
    pub(super) fn restart(&mut self, tenure: Option<Arc<Tenure>>, hub: &mut Hub, shared: &Shared) {
        self.abort();
        self.open
            .drain(..)
            .for_each(|open| hub.buffers.retire(open.reply, &shared.budget));
        *self = Self {
            tenure,
            limit: u64::MAX,
            counts: self.counts,
            ..Self::default()
        };
    }

    pub(super) fn drain_started(&mut self) -> u64 {
        let started_end = self.divert_to_gate();
        self.limit = self.tenure.as_ref().map_or(0, |tenure| {
            tenure.gate.pass(started_end);
            tenure.gate.close()
        });
        self.limit
    }

    /// Returns the offset after the highest message that started without the gate.
    fn divert_to_gate(&mut self) -> u64 {
        let divert = |open: &mut Open| {
            if let Some(claimed) = open.reply.cursor.divert() {
                open.ungated = claimed.min(open.reply.entries.len());
            }
            open.end_of(open.ungated)
        };
        self.open
            .iter_mut()
            .map(divert)
            .fold(self.left_end, u64::max)
    }

    pub(super) fn abort(&mut self) {
        self.divert_to_gate();
        self.tenure.iter().for_each(|tenure| tenure.gate.shut());
        self.limit = 0;
    }

    pub(super) fn add(&mut self, reply: Arc<SharedReply>, hub: &mut Hub, shared: &Shared) {
        self.bytes += reply.charged;
        self.counts.received += reply.entries.len() as u64;
        hub.offered_messages += reply.entries.len();
        if self.limit != u64::MAX {
            reply.cursor.divert();
        }
        match shared.config.machine.order {
            Order::Concurrent => hub.jobs.push_back(Job::shared(reply.clone())),
            Order::PerKey => {
                for (index, entry) in reply.entries.iter().enumerate() {
                    if self
                        .keys
                        .join(&Message::new(&reply, entry), &shared.config.key_of)
                    {
                        hub.jobs.push_back(Job::one(reply.clone(), index));
                    }
                }
            }
            _ => {}
        }
        self.open.push_back(Open::new(reply));
        self.dispatch_in_order(hub, shared);
    }

    /// Takes the outcomes that handlers have written: of every reply, or of those with news.
    pub(super) fn collect(
        &mut self,
        everywhere: bool,
        outcomes: &mut Outcomes,
        hub: &mut Hub,
        shared: &Shared,
    ) {
        self.tenure
            .iter()
            .for_each(|tenure| tenure.begin_collecting());
        let order = shared.config.machine.order;
        for open in &mut self.open {
            let completions = &open.reply.has_completions;
            if (completions.load(Ordering::Acquire) && completions.swap(false, Ordering::AcqRel))
                || everywhere
            {
                collect_reply(open, order, outcomes, &mut self.counts);
            }
        }
        if order == Order::PerKey {
            outcomes
                .finished
                .iter()
                .cloned()
                .flatten()
                .for_each(|offset| self.run_successor(offset, hub));
        }
        self.retire_finished(hub, shared);
    }

    /// Whether nothing is with a handler, and nothing that the gate would let through is on its way.
    pub(super) fn is_quiet(&self, order: Order) -> bool {
        if order == Order::Serial && self.next_run().is_some() {
            return false;
        }
        self.open.iter().all(|open| {
            // A worker marks a message just after it claims it.
            let ungated = &open.reply.entries[..open.ungated];
            let is_marked = ungated
                .iter()
                .all(|entry| entry.state.get() != Snapshot::first(Stage::Waiting));
            is_marked
                && open.rest().iter().all(|entry| match entry.state.stage() {
                    Stage::Parked | Stage::Done => true,
                    Stage::Waiting if order != Order::Concurrent && !open.is_running() => true,
                    Stage::Waiting | Stage::Queued => entry.offset >= self.limit,
                    _ => false,
                })
        })
    }

    pub(super) fn find(&self, offset: u64) -> Option<(&Arc<SharedReply>, usize)> {
        let ends_before = |open: &Open| {
            open.reply
                .entries
                .last()
                .is_some_and(|last| last.offset < offset)
        };
        let reply = &self.open.get(self.open.partition_point(ends_before))?.reply;
        Some((
            reply,
            reply
                .entries
                .binary_search_by_key(&offset, |entry| entry.offset)
                .ok()?,
        ))
    }

    pub(super) fn redeliver(
        &mut self,
        offset: u64,
        reconsume_times: i32,
        hub: &mut Hub,
        shared: &Shared,
    ) {
        let Some((reply, index)) = self.find(offset) else {
            return;
        };
        let entry = &reply.entries[index];
        entry
            .reconsume_times
            .store(reconsume_times, Ordering::Relaxed);
        entry.seen_started_at.store(0, Ordering::Relaxed);
        entry.state.begin_attempt();
        if matches!(
            shared.config.machine.order,
            Order::Concurrent | Order::PerKey
        ) {
            hub.jobs.push_back(Job::one(reply.clone(), index));
        }
    }

    pub(super) fn forget(&mut self, offset: u64, hub: &mut Hub, shared: &Shared) {
        if let Some((reply, index)) = self.find(offset) {
            reply.entries[index].state.set(Stage::Done);
            self.run_successor(offset, hub);
            self.retire_finished(hub, shared);
        }
    }

    /// Starts the next run of a queue that has one handler at a time, if it is its turn.
    pub(super) fn dispatch_in_order(&mut self, hub: &mut Hub, shared: &Shared) {
        let order = shared.config.machine.order;
        if matches!(order, Order::Serial | Order::Orderly)
            && let Some(open) = self.next_run()
        {
            hub.jobs.push_back(Job::in_order(
                open.reply.clone(),
                open.from,
                order == Order::Serial,
            ));
        }
    }

    /// The first reply, if no worker has it and its first unfinished message may start.
    fn next_run(&self) -> Option<&Open> {
        let open = self.open.front().filter(|open| !open.is_running())?;
        let next = open.rest().first()?;
        (next.state.stage() == Stage::Waiting && next.offset < self.limit).then_some(open)
    }

    fn run_successor(&mut self, finished: u64, hub: &mut Hub) {
        let next = self.keys.leave(finished).filter(|&next| next < self.limit);
        if let Some((reply, index)) = next.and_then(|next| self.find(next)) {
            hub.jobs.push_back(Job::one(reply.clone(), index));
        }
    }

    fn retire_finished(&mut self, hub: &mut Hub, shared: &Shared) {
        let mut index = 0;
        while let Some(open) = self.open.get_mut(index) {
            open.from += open
                .rest()
                .iter()
                .take_while(|entry| entry.state.stage() == Stage::Done)
                .count();
            if !open.rest().is_empty() || open.is_running() {
                index += 1;
            } else if let Some(open) = self.open.remove(index) {
                self.bytes -= open.reply.charged;
                self.left_end = self.left_end.max(open.end());
                hub.buffers.retire(open.reply, &shared.budget);
            }
        }
        self.dispatch_in_order(hub, shared);
    }

    /// Times started messages by the sweeps that see them, which costs a handler nothing.
    pub(super) fn enforce_timeout(&mut self, now: Millis, shared: &Shared) {
        if shared.config.workers == 0 {
            return;
        }
        let timeout = u32::try_from(shared.config.consume_timeout.as_millis()).unwrap_or(u32::MAX);
        let (stamp, order) = (now as u32 | 1, shared.config.machine.order);
        for open in &self.open {
            for entry in open.rest() {
                let state = entry.state.get();
                match state.stage() {
                    Stage::Running(_) | Stage::Deferred => {}
                    Stage::Waiting if order != Order::PerKey => break,
                    _ => continue,
                }
                let seen = entry.seen_started_at.load(Ordering::Relaxed);
                if seen != 0 && stamp.wrapping_sub(seen) < timeout {
                    continue;
                }
                entry.seen_started_at.store(stamp, Ordering::Relaxed);
                let (queue, offset) = (&open.reply.tenure().queue, entry.offset);
                if seen != 0 && order != Order::Concurrent {
                    tracing::warn!(%queue, offset, "a handler has exceeded the consume time-out; order makes us wait");
                } else if seen != 0 && entry.state.advance(state, Stage::Retry(0)).is_some() {
                    tracing::warn!(%queue, offset, "a handler has exceeded the consume time-out; the attempt has failed");
                    if let Some(tracer) = &shared.tracer {
                        let message = Message::new(&open.reply, entry);
                        tracer.note(
                            &message,
                            shared.config.consume_timeout,
                            TraceResult::TimedOut,
                        );
                    }
                }
            }
        }
    }

    /// Copies messages that wait for another attempt out of their replies, which are then freed.
    pub(super) fn copy_stragglers(&mut self, hub: &mut Hub, shared: &Shared) {
        for open in self.open.iter_mut().filter(|open| !open.is_running()) {
            let is_movable = |entry: &Entry| match entry.state.stage() {
                Stage::Parked => {
                    !entry.body.is_decompressed() && !open.reply.record(entry).is_inner_batch()
                }
                stage => stage == Stage::Done,
            };
            if !open.rest().iter().all(is_movable) {
                continue;
            }
            let parked = || {
                open.rest()
                    .iter()
                    .filter(|entry| entry.state.stage() == Stage::Parked)
            };
            let len: usize = parked().map(|entry| entry.layout.size()).sum();
            let is_worth_it = len.max(1024) * 4 <= open.reply.charged;
            let Some(mut copy) = is_worth_it
                .then(|| hub.buffers.take(len, &shared.budget))
                .flatten()
            else {
                continue;
            };
            let reply = copy.get();
            parked().for_each(|entry| copy_entry(&open.reply, entry, reply));
            reply.tenure.clone_from(&open.reply.tenure);
            let copy = copy.share(&shared.budget);
            self.bytes = self.bytes + copy.charged - open.reply.charged;
            let original = std::mem::replace(open, Open::new(copy));
            self.left_end = self.left_end.max(original.end());
            hub.buffers.retire(original.reply, &shared.budget);
        }
    }
}

fn copy_entry(from: &SharedReply, entry: &Entry, to: &mut SharedReply) {
    let (record, at) = (from.record(entry), to.filled);
    to.filled += record.size();
    to.buffer[at..to.filled].copy_from_slice(record.as_bytes());
    let content = (
        entry.flag,
        Span::new(at, record.body_range(), false),
        Span::new(at, record.properties_range(), false),
    );
    let copy = Entry::new(entry.offset, record, at, content);
    copy.state.set(Stage::Parked);
    to.entries.push(copy);
}

fn collect_reply(open: &mut Open, order: Order, outcomes: &mut Outcomes, counts: &mut Counts) {
    // The usual case writes nothing to memory that a worker has in its cache.
    let first = open.rest().first().map_or(0, |entry| entry.offset);
    let acked = (first..)
        .zip(open.rest())
        .take_while(|(offset, entry)| entry.offset == *offset && entry.state.get().is(Stage::Acked))
        .count();
    open.from += acked;
    outcomes.finish(first..first + acked as u64, counts);
    for (index, entry) in open.reply.entries.iter().enumerate().skip(open.from) {
        let disposition = match entry.state.stage() {
            Stage::Acked => {
                outcomes.finish(entry.offset..entry.offset + 1, counts);
                entry.state.set(Stage::Done);
                continue;
            }
            Stage::Retry(level) => Disposition::Retry(level),
            Stage::DeadLetter => Disposition::DeadLetter,
            Stage::Released => Disposition::Release,
            Stage::Waiting
                if order == Order::Concurrent && index >= open.reply.cursor.claimed() =>
            {
                break;
            }
            _ => continue,
        };
        entry.state.set(Stage::Parked);
        counts.failed += u64::from(disposition != Disposition::Release);
        let record = open.reply.record(entry);
        outcomes.failed.push(Failure {
            offset: entry.offset,
            commit_log_offset: (!record.is_inner_batch()).then(|| record.commit_log_offset()),
            reconsume_times: entry.reconsume_times.load(Ordering::Relaxed),
            disposition,
            body_bytes: entry.body.range().len() as u32,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_claimed_just_before_the_gate_shuts_is_awaited() {
        let entries = (0..2).map(|offset| Entry {
            offset,
            ..Entry::default()
        });
        let reply = Arc::new(SharedReply {
            entries: entries.collect(),
            ..SharedReply::default()
        });
        let mut deliveries = Deliveries::default();
        deliveries.open.push_back(Open::new(reply.clone()));

        assert!(!reply.cursor.claim(1).needs_gate());
        deliveries.abort();
        assert!(reply.cursor.claim(1).needs_gate());
        deliveries.abort();
        assert!(!deliveries.is_quiet(Order::Concurrent));
        reply.entries[0].state.set(Stage::Done);
        assert!(deliveries.is_quiet(Order::Concurrent));
    }
}
