//! One queue's unfinished deliveries: which of them may run, and what came of those that did.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ringpull_core::unstable::Millis;
use ringpull_core::unstable::wire::operator::TraceResult;

use super::held::Held;
use super::keys::{Joined, KeyChains};
use super::open::Open;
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

/// Only the queue's loop touches it. Methods that can make a message runnable add its job to `jobs`,
/// and those that can finish a reply return it to `buffers`.
pub(crate) struct Deliveries {
    order: OrderState,
    tenure: Option<Arc<Tenure>>,
    /// By ascending sequence number.
    open: VecDeque<Open>,
    held: Held,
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
            held: Held::default(),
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

    /// Tells it the time of the present turn.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Millis) {
        self.order
            .keys()
            .into_iter()
            .for_each(|it| it.set_time(now));
    }

    /// Drops all deliveries, and begins the next tenure if there is one.
    pub(crate) fn restart(
        &mut self,
        tenure: Option<Arc<Tenure>>,
        buffers: &mut Buffers<SharedReply>,
    ) {
        self.abort();
        self.let_go();
        self.open
            .drain(..)
            .for_each(|open| buffers.retire(open.reply));
        self.order.keys().into_iter().for_each(KeyChains::clear);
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
        let limit = self.limit;
        self.abort_paused_drain();
        limit
    }

    /// A paused queue starts nothing, so its drain must not wait for the gap either.
    fn abort_paused_drain(&mut self) {
        if self.limit != NO_LIMIT && self.is_paused() {
            self.abort();
        }
    }

    /// Lets go of the replies that wait for their turn, or for a pause to end.
    fn let_go(&mut self) {
        self.open.iter().for_each(|open| open.reply.relay.cut());
        self.tenure.iter().for_each(|it| it.brake().discard_shelf());
        self.held = Held::default();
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
        if let OrderState::Concurrent { takes_turns } = self.order {
            let has_turn = match self.open.back().filter(|_| takes_turns) {
                Some(before) => before.reply.relay.follow_with(reply.clone()),
                None => Some(reply.clone()),
            };
            jobs.extend(has_turn.map(Job::shared));
        }
        self.open.push_back(Open::new(reply));
        self.dispatch(jobs);
    }

    /// Takes the answers that handlers have written: from every reply, or only from those announced.
    /// It also follows a pause that has begun or ended, which is announced like an answer.
    pub(crate) fn collect(
        &mut self,
        everywhere: bool,
        outcomes: &mut Outcomes,
        jobs: &mut VecDeque<Job>,
        buffers: &mut Buffers<SharedReply>,
    ) {
        debug_assert!(outcomes.is_empty());
        self.tenure.iter().for_each(|it| it.begin_collecting());
        let mut index = 0;
        while let Some(open) = self.open.get_mut(index) {
            let has_news = open.reply.has_completions.take() || everywhere;
            if has_news {
                open.from += outcomes.collect(&open.reply, open.from, self.order.is_concurrent());
            }
            index += usize::from(!(has_news && self.retire_if_finished(index, buffers)));
        }
        self.follow_pause(outcomes, jobs);
        for run in &outcomes.finished {
            self.counts.acked += run.end - run.start;
            if self.order.keys().is_some() {
                run.clone().for_each(|it| self.run_successor(it, jobs));
            }
        }
        for &(sequence, stage) in &outcomes.failed {
            self.counts.failed += u64::from(stage != Stage::Released);
            self.order
                .keys()
                .into_iter()
                .for_each(|it| it.excuse(sequence));
        }
        self.dispatch(jobs);
    }

    /// Keeps back from the engine what a pause has stopped, and lets run what it stops no longer.
    fn follow_pause(&mut self, outcomes: &mut Outcomes, jobs: &mut VecDeque<Job>) {
        let Some(brake) = self.tenure.as_ref().map(|tenure| tenure.brake()) else {
            return;
        };
        let is_paused = |sequence| {
            let message =
                find(&self.open, sequence).map(|(it, at)| Message::new(it, &it.entries[at]));
            message.is_some_and(|message| brake.stops(message.topic()))
        };
        // A handler that pauses a topic releases the message that made it do so.
        let stopped = outcomes.failed.extract_if(.., |&mut (sequence, stage)| {
            stage == Stage::Held || (stage == Stage::Released && is_paused(sequence))
        });
        let added = stopped.map(|(it, _)| self.held.add_message(it)).count();
        match brake.take_news() {
            Some(shelved) => self.held.add_replies(shelved),
            None if added > 0 => {}
            None => return,
        }
        if brake.stops_all() {
            return self.abort_paused_drain();
        }
        let mut resumed = VecDeque::from(self.held.take_jobs());
        for sequence in self.held.take_messages(|sequence| !is_paused(sequence)) {
            let count = self.message(sequence).map(|it| it.raw_reconsume_times());
            self.redeliver(sequence, count.unwrap_or(0), &mut resumed);
        }
        resumed.make_contiguous().sort_by_key(Job::last_sequence);
        jobs.append(&mut resumed);
    }

    /// Whether the whole queue is paused. The engine then fetches nothing for it.
    pub(crate) fn is_paused(&self) -> bool {
        self.tenure
            .as_ref()
            .is_some_and(|it| it.brake().stops_all())
    }

    /// Whether a pause has parked any message.
    pub(crate) fn has_held(&self) -> bool {
        self.held.has_messages()
    }

    /// Hands the messages that a pause has parked over to the engine, which must then deliver them
    /// again or forget them, as with those that failed.
    pub(crate) fn take_held(&mut self) -> Vec<u64> {
        self.held.take_messages(|_| true)
    }

    /// Likewise, but only those below a message that has started.
    pub(crate) fn take_held_in_gaps(&mut self) -> Vec<u64> {
        let has_started = |entry: &&Entry| {
            !matches!(
                entry.state.stage(),
                Stage::Waiting | Stage::Queued | Stage::Held
            ) && !self.held.contains(entry.sequence)
        };
        let mut entries = self.open.iter().flat_map(|open| &open.reply.entries);
        let highest = entries.rfind(has_started).map_or(0, |entry| entry.sequence);
        let end = highest.max(self.left_end);
        self.held.take_messages(|sequence| sequence < end)
    }

    /// If the whole queue is paused: the first of the messages at its end that have no job and lie
    /// past all that have started. See [`drop_from`](Self::drop_from).
    pub(crate) fn first_behind_pause(&mut self) -> Option<u64> {
        let is_running = self.open.front()?.reply.is_running();
        if !self.is_paused() || self.limit != NO_LIMIT || is_running {
            return None;
        }
        let is_shared = self.order.is_concurrent();
        let started_end = if is_shared {
            self.hold_unclaimed();
            self.left_end
        } else {
            self.tenure.as_ref()?.gate().passed()
        };
        let is_untouched = |entry: &&Entry| {
            let is_waiting = !is_shared && entry.state.get() == Snapshot::first(Stage::Waiting);
            entry.sequence >= started_end && (is_waiting || self.held.contains(entry.sequence))
        };
        let from_back = self.open.iter().flat_map(Open::rest).rev();
        let first = from_back.take_while(is_untouched).last()?.sequence;
        // What comes before it in its reply is copied, which a handler or a ticket rules out.
        match place_of(&self.open, first) {
            place if self.open[place].is_at_rest(!is_shared) => Some(first),
            place => Some(self.open.get(place + 1)?.rest().first()?.sequence),
        }
    }

    /// Claims what no worker has. A pause can end at any time, so only that makes it the loop's.
    fn hold_unclaimed(&mut self) {
        for Open { reply, .. } in &self.open {
            let last = reply.entries.last().map(|entry| entry.state.get());
            if last == Some(Snapshot::first(Stage::Waiting)) {
                let first = reply.cursor.claim(reply.entries.len()).index();
                for entry in reply.entries.iter().skip(first) {
                    entry.state.set(Stage::Parked);
                    self.held.add_message(entry.sequence);
                }
            }
        }
        self.held.add_replies(Vec::new());
    }

    /// Whether nothing is with a handler, and nothing that the gate would let through is on its way.
    pub(crate) fn is_quiet(&self) -> bool {
        if matches!(self.order, OrderState::Serial) && self.next_run().is_some() {
            return false;
        }
        let is_shared = self.order.is_concurrent();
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

    /// The messages that have not started. After [`abort`](Self::abort) none of them will, and once
    /// it [is quiet](Self::is_quiet) they are all.
    pub(crate) fn unstarted(&self) -> impl Iterator<Item = u64> {
        let open = self.open.iter();
        let unclaimed = open.flat_map(|it| &it.reply.entries[it.from.max(it.ungated)..]);
        let waiting = unclaimed.filter(|entry| entry.state.get().is(Stage::Waiting));
        waiting.map(|entry| entry.sequence)
    }

    /// About how many those are, where messages start in order.
    pub(crate) fn waiting(&self) -> usize {
        let has_started = |entry: &Entry| !entry.state.get().is(Stage::Waiting);
        let rests = self.open.iter().map(Open::rest);
        (rests.map(|rest| rest.len() - rest.partition_point(has_started))).sum()
    }

    /// How many messages have started, and are not finished.
    pub(crate) fn started(&self) -> usize {
        let entries = self.open.iter().flat_map(Open::rest);
        let is_started = |stage| !matches!(stage, Stage::Waiting | Stage::Done);
        entries.filter(|it| is_started(it.state.stage())).count()
    }

    /// The message with this sequence number, if its reply is still open.
    pub(crate) fn message(&self, sequence: u64) -> Option<Message<'_>> {
        let (reply, index) = find(&self.open, sequence)?;
        Some(Message::new(reply, &reply.entries[index]))
    }

    /// Gives a parked message another attempt.
    pub(crate) fn redeliver(
        &mut self,
        sequence: u64,
        reconsume_times: i32,
        jobs: &mut VecDeque<Job>,
    ) {
        if let Some((reply, index)) = find(&self.open, sequence) {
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
        if let Some((reply, index)) = find(&self.open, sequence) {
            reply.entries[index].state.set(Stage::Done);
            self.run_successor(sequence, jobs);
            self.retire_if_finished(place_of(&self.open, sequence), buffers);
            self.dispatch(jobs);
        }
    }

    /// Makes the jobs whose turn it is in an ordered queue.
    pub(crate) fn dispatch(&mut self, jobs: &mut VecDeque<Job>) {
        if self.order.is_concurrent() || self.is_paused() {
            return;
        }
        if let Some(frontier) = self.order.keys().map(|keys| keys.frontier()) {
            self.join_keys(frontier, jobs);
        } else if self.order.is_sequential()
            && let Some(open) = self.next_run()
        {
            let is_serial = matches!(self.order, OrderState::Serial);
            jobs.push_back(Job::in_order(open.reply.clone(), open.from, is_serial));
        }
    }

    fn join_keys(&mut self, frontier: u64, jobs: &mut VecDeque<Job>) -> Option<()> {
        let place = place_of(&self.open, frontier);
        let keys = self.order.keys()?;
        for Open { reply, .. } in self.open.range(place..) {
            let joined = reply.entries.partition_point(|it| it.sequence < frontier);
            let entries = reply.entries.iter().enumerate().skip(joined);
            for (index, entry) in entries.take_while(|(_, it)| it.sequence < self.limit) {
                match keys.join(entry.sequence, &Message::new(reply, entry)) {
                    Joined::First => jobs.push_back(Job::one(reply.clone(), index)),
                    Joined::Behind => {}
                    Joined::Refused => return None,
                }
            }
        }
        Some(())
    }

    /// Lets other keys go on past those whose handlers have outlasted the horizon.
    pub(crate) fn excuse_slow_keys(&mut self, jobs: &mut VecDeque<Job>) {
        if let Some(keys) = self.order.keys() {
            keys.excuse_slow(|sequence| {
                let stage = find(&self.open, sequence).map(|(it, at)| it.entries[at].state.stage());
                matches!(stage, Some(Stage::Running(_) | Stage::Deferred))
            });
            self.dispatch(jobs);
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
            .keys()
            .and_then(|keys| keys.finish(finished))
            .filter(|&next| next < self.limit);
        if let Some((reply, index)) = next.and_then(|next| find(&self.open, next)) {
            jobs.push_back(Job::one(reply.clone(), index));
        }
    }

    /// Returns whether the reply at `index` was finished, and is gone.
    fn retire_if_finished(&mut self, index: usize, buffers: &mut Buffers<SharedReply>) -> bool {
        let is_finished = self.open[index].is_finished();
        if is_finished && let Some(open) = self.open.remove(index) {
            self.bytes -= open.reply.charged;
            self.left_end = self.left_end.max(open.end());
            buffers.retire(open.reply);
        }
        is_finished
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
                if !self.order.is_concurrent() {
                    tracing::warn!(%queue, offset, "a handler has exceeded the consume time-out; order makes us wait");
                } else if entry.state.advance(state, Stage::Retry(0)).is_some() {
                    tracing::warn!(%queue, offset, "a handler has exceeded the consume time-out; the attempt has failed");
                    message.trace(timeout, TraceResult::TimedOut);
                }
            }
        }
    }

    /// A few messages that have failed, or wait behind their key, would keep a whole reply in memory.
    /// This copies them into a small buffer, and frees the reply.
    pub(crate) fn copy_stragglers(&mut self, buffers: &mut Buffers<SharedReply>) {
        let keeps_waiting = self.order.keys().is_some();
        for index in 0..self.open.len() {
            let open = &self.open[index];
            if open.is_at_rest(keeps_waiting) && open.is_mostly_finished() {
                // In the other orders every message passes the gate, which knows the highest.
                if self.order.is_concurrent() {
                    self.left_end = self.left_end.max(open.end());
                }
                self.shrink(index, NO_LIMIT, buffers);
            }
        }
    }

    /// If a failed message blocks an ordered queue: the first of the messages at its end that have no
    /// job and lie past all that have started.
    pub(crate) fn first_behind_failure(&self) -> Option<u64> {
        let front = self.open.front().filter(|it| !it.reply.is_running())?;
        if self.order.is_concurrent() || front.rest().first()?.state.stage() != Stage::Parked {
            return None;
        }
        let started_end = self.tenure.as_ref()?.gate().passed();
        let is_untouched = |entry: &&Entry| {
            entry.sequence >= started_end && entry.state.get() == Snapshot::first(Stage::Waiting)
        };
        let from_back = self.open.iter().flat_map(Open::rest).rev();
        let first = from_back.take_while(is_untouched).last()?.sequence;
        // What comes before it in its reply is copied.
        self.open[place_of(&self.open, first)]
            .is_at_rest(true)
            .then_some(first)
    }

    /// Drops the messages from [`first_behind_failure`](Self::first_behind_failure) or
    /// [`first_behind_pause`](Self::first_behind_pause) on.
    pub(crate) fn drop_from(&mut self, sequence: u64, buffers: &mut Buffers<SharedReply>) {
        self.order
            .keys()
            .into_iter()
            .for_each(|it| it.drop_from(sequence));
        self.held.take_messages(|it| it >= sequence);
        if self.order.is_concurrent() {
            self.left_end = self.left_end.max(sequence);
        }
        let place = place_of(&self.open, sequence);
        let entries = self.open.range(place..).flat_map(Open::rest);
        self.counts.received -= entries.filter(|it| it.sequence >= sequence).count() as u64;
        let is_shared = self.open[place].has_unfinished_below(sequence);
        for open in self.open.drain(place + usize::from(is_shared)..) {
            self.bytes -= open.reply.charged;
            open.reply.relay.cut();
            buffers.retire(open.reply);
        }
        if is_shared {
            self.shrink(place, sequence, buffers);
        }
    }

    /// Puts a copy of its unfinished messages below `end` in the place of the reply at `index`.
    fn shrink(&mut self, index: usize, end: u64, buffers: &mut Buffers<SharedReply>) {
        let copy = self.open[index].copy(end, buffers);
        self.bytes += copy.reply.charged;
        let former = std::mem::replace(&mut self.open[index], copy).reply;
        self.bytes -= former.charged;
        buffers.retire(former);
    }
}

/// The index of the first open reply with a message at or above `sequence`.
fn place_of(open: &VecDeque<Open>, sequence: u64) -> usize {
    open.partition_point(|open| open.end() <= sequence)
}

/// A message's reply, and its index there.
fn find(open: &VecDeque<Open>, sequence: u64) -> Option<(&Arc<SharedReply>, usize)> {
    let reply = &open.get(place_of(open, sequence))?.reply;
    let index = (reply.entries).binary_search_by_key(&sequence, |entry| entry.sequence);
    Some((reply, index.ok()?))
}

impl Drop for Deliveries {
    /// Each reply holds the next until its turn, and dropping a long chain would overflow the stack.
    fn drop(&mut self) {
        self.let_go();
    }
}
