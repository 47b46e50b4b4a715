//! What has become of every message, and the promises that are checked as it happens.

mod call;
mod message;
mod offsets;
mod pauses;
mod progress;
mod witnesses;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(crate) use call::Call;
pub(crate) use call::{Delivery, id_of};
use message::Excuse;
pub(crate) use message::{Content, Published};
use pauses::Pauses;
pub(crate) use pauses::Scope;
use progress::Progress;
use ringpull::{Order, Outcome, StartFrom};
use witnesses::Witnesses;

use crate::plan::Plan;
use crate::queue::Queue;
use crate::world::{HOSTS, MS, Micros, Trouble};

/// Where a copy of a failed message was stored.
#[derive(Clone, Copy)]
pub(crate) enum Destination {
    Retries,
    DeadLetters,
}

/// A stored offset that a member found in place when it thawed.
struct Floor {
    thawed_at: Micros,
    offset: u64,
}

/// A reader is the group, or one host when broadcasting.
pub(crate) struct Ledger {
    plan: Plan,
    pub(crate) published: Vec<Published>,
    pub(crate) calls: Vec<Call>,
    in_progress: BTreeSet<usize>,
    progress: BTreeMap<(usize, Queue), Progress>,
    /// By process.
    readers: Vec<usize>,
    /// By reader: the first message that was published after its first process was launched.
    first_news: [Option<usize>; HOSTS],
    /// The readers of which a process has joined its group.
    begun: BTreeSet<usize>,
    witnesses: Witnesses,
    /// By reader and queue: the furthest that a reset or a seek has gone.
    highest_resets: BTreeMap<(usize, Queue), u64>,
    pauses: Pauses,
    /// By process and queue.
    floors: BTreeMap<(usize, Queue), Floor>,
    /// Locks that the broker dropped early, which their process may still believe in.
    forgotten_locks: BTreeSet<(usize, Queue)>,
}

impl Ledger {
    pub(crate) fn new(plan: &Plan) -> Self {
        Self {
            plan: plan.clone(),
            published: Vec::new(),
            calls: Vec::new(),
            in_progress: BTreeSet::new(),
            progress: BTreeMap::new(),
            readers: Vec::new(),
            first_news: [None; HOSTS],
            begun: BTreeSet::new(),
            witnesses: Witnesses::default(),
            highest_resets: BTreeMap::new(),
            pauses: Pauses::default(),
            floors: BTreeMap::new(),
            forgotten_locks: BTreeSet::new(),
        }
    }

    /// Notes the next process.
    pub(crate) fn launch(&mut self, host: usize) {
        let reader = if self.plan.is_broadcast { host } else { 0 };
        self.readers.push(reader);
        self.first_news[reader].get_or_insert(self.published.len());
    }

    pub(crate) fn join(&mut self, process: usize) {
        self.begun.insert(self.readers[process]);
    }

    /// Whether any process of this one's reader has ever joined.
    pub(crate) fn has_begun(&self, process: usize) -> bool {
        self.begun.contains(&self.readers[process])
    }

    pub(crate) fn publish(&mut self, queue: Queue, offset: u64, content: Content, at: Micros) {
        let id = self.published.len();
        self.published
            .push(Published::new(queue, offset, content, at));
        if !content.is_wanted {
            (0..HOSTS).for_each(|reader| self.excuse(reader, id, Excuse::Filtered));
        }
        // A reset from before a rebuild may reach its member only now, and is then obeyed.
        for reader in 0..HOSTS {
            if self.highest_resets.get(&(reader, queue)) > Some(&offset) {
                self.excuse(reader, id, Excuse::Skipped);
            }
        }
    }

    pub(crate) fn reset(&mut self, queue: Queue, to: u64) {
        self.skip_for(0, queue, to);
    }

    /// A seek of this process may pass over all below `to`.
    pub(crate) fn skip(&mut self, process: usize, queue: Queue, to: u64) {
        self.skip_for(self.readers[process], queue, to);
    }

    fn skip_for(&mut self, reader: usize, queue: Queue, to: u64) {
        for id in self.ids_in(queue, 0..to) {
            self.excuse(reader, id, Excuse::Skipped);
        }
        let highest = self.highest_resets.entry((reader, queue)).or_default();
        *highest = to.max(*highest);
    }

    /// Whether a reset or a seek has ever concerned the queue.
    pub(crate) fn was_moved(&self, queue: Queue) -> bool {
        self.highest_resets.keys().any(|&(_, moved)| moved == queue)
    }

    pub(crate) fn set_paused(&mut self, process: usize, scope: Scope, is_paused: bool) {
        self.pauses.set(process, scope, is_paused);
    }

    pub(crate) fn has_steered(&self, process: usize) -> bool {
        self.pauses.has_steered(process)
    }

    /// Where a seek to the last message leads is known only when the broker is asked.
    pub(crate) fn begin_seek(&mut self, process: usize, queue: Queue, to: StartFrom) {
        self.pauses.set_seeking(process, queue, true);
        let skipped = match to {
            StartFrom::Offset(offset) => offset,
            _ => self.end_of_older(queue, to),
        };
        self.skip(process, queue, skipped);
    }

    pub(crate) fn end_seek(&mut self, process: usize, queue: Queue) {
        self.pauses.set_seeking(process, queue, false);
    }

    /// A seek has stored `offset`. All that follows is owed again, whatever was done with it before.
    pub(crate) fn rewind(&mut self, process: usize, queue: Queue, offset: u64, to: StartFrom) {
        let (reader, first) = (
            self.readers[process],
            offset.max(self.end_of_older(queue, to)),
        );
        for id in self.ids_in(queue, first..u64::MAX) {
            if self.published[id].owe_again(reader) {
                let progress = self.progress.entry((reader, queue)).or_default();
                progress.reopen(self.published[id].offset);
            }
        }
        for &call in &self.in_progress {
            let call = &mut self.calls[call];
            if call.process == process && call.deliveries[0].queue == queue {
                call.void_from = call.void_from.min(first);
            }
        }
    }

    /// The offset after the messages that are too old for a seek to a time.
    fn end_of_older(&self, queue: Queue, to: StartFrom) -> u64 {
        let is_older = |it: &&Published| {
            it.lies_in(queue) && matches!(to, StartFrom::Timestamp(ms) if it.at / MS < ms as u64)
        };
        let offsets = self
            .published
            .iter()
            .filter(is_older)
            .map(|it| it.offset + 1);
        offsets.max().unwrap_or(0)
    }

    /// All that `queue` holds is older than the start of this process's reader.
    pub(crate) fn make_history(&mut self, process: usize, queue: Queue) {
        for id in self.ids_in(queue, 0..u64::MAX) {
            self.excuse(self.readers[process], id, Excuse::History);
        }
    }

    /// The messages at the places for which `is_gone` holds have expired, or were compacted away.
    pub(crate) fn expire(&mut self, is_gone: impl Fn(Queue, u64) -> bool) {
        for id in 0..self.published.len() {
            let Published { queue, offset, .. } = self.published[id];
            if self.published[id].lies_in(queue) && is_gone(queue, offset) {
                self.delete(id);
                self.witnesses.lose_evidence((id, queue, offset));
            }
        }
    }

    /// The messages at `offsets` are lost, and later ones will get those offsets. `owners` are the
    /// processes that hold the queue just now.
    ///
    /// A member learns of that only some time later. Until then it may commit those offsets, and
    /// start messages beyond them. So they stay finished, and only the final count is owed them.
    pub(crate) fn rebuild(&mut self, queue: Queue, offsets: Range<u64>, owners: &[usize]) {
        if offsets.is_empty() {
            return;
        }
        let lost = self.ids_in(queue, offsets.clone());
        lost.iter().for_each(|&id| self.delete(id));
        let first_id = self.published.len();
        self.witnesses
            .rebuild(queue, offsets.end, first_id, |process, id| {
                owners.contains(&process) && lost.contains(&id)
            });
    }

    pub(crate) fn pull(&mut self, process: usize, queue: Queue) {
        self.witnesses.pull(self.readers[process], process, queue);
    }

    /// A process gives up its lock or fence, or another lifts it.
    pub(crate) fn let_go(&mut self, process: usize, queue: Queue, is_lifted: bool) {
        self.witnesses
            .let_go(self.readers[process], process, queue, is_lifted);
    }

    /// The record of message `id` has reached a process.
    pub(crate) fn see(&mut self, process: usize, id: usize) {
        let message = &self.published[id];
        if !message.is_deleted() {
            self.witnesses
                .see(self.readers[process], process, message.queue, id);
        }
    }

    /// A process pulls from `offset`, or commits it.
    pub(crate) fn pass(&mut self, process: usize, queue: Queue, offset: u64, trouble: Trouble) {
        if !self.witnesses.was_rebuilt(queue) {
            return;
        }
        let reader = self.readers[process];
        // A member does not hold up its last commit to fetch a record of over 16 KiB.
        let is_handover_checked = trouble != Trouble::Faults && self.plan.bulky_rate == 0;
        for id in self.ids_in(queue, 0..offset) {
            let place = (id, queue, self.published[id].offset);
            if (self.witnesses).is_unknowable((reader, process), place, is_handover_checked) {
                self.excuse(reader, id, Excuse::Unknowable);
            }
        }
    }

    /// Checks the order of a call, and returns its number.
    pub(crate) fn start(
        &mut self,
        process: usize,
        deliveries: Vec<Delivery>,
        has_tickets: bool,
        now: Micros,
    ) -> usize {
        let reader = self.readers[process];
        if !self.plan.may_pop {
            self.check_alone(process, deliveries[0]);
        }
        self.pauses.check_start(process, deliveries[0].queue);
        for (index, &delivery) in deliveries.iter().enumerate() {
            let Delivery {
                id, queue, offset, ..
            } = delivery;
            let message = &mut self.published[id];
            assert!(
                message.content.is_wanted,
                "{queue} @{offset} does not match the filter"
            );
            assert!(
                match queue.is_retry {
                    true => message.has_copy() || self.plan.may_pop,
                    false => (queue, offset) == (message.queue, message.offset),
                },
                "{queue} @{offset} has another message's body"
            );
            if self.plan.may_pop {
                continue;
            }
            message.start(now, delivery.reconsume_times);
            let key = message.content.key;
            let has_other_key = |earlier: u64| {
                let mut others = self.published.iter().filter(|other| other.lies_in(queue));
                others.any(|other| other.offset == earlier && other.content.key != key)
            };
            let progress = self.progress.entry((reader, queue)).or_default();
            progress.start(
                self.plan.order,
                delivery,
                &deliveries[..index],
                has_other_key,
            );
        }
        self.in_progress.insert(self.calls.len());
        self.calls.push(Call {
            process,
            deliveries,
            has_tickets,
            void_from: u64::MAX,
            started_at: now,
            ended_at: None,
            outcome: None,
        });
        self.calls.len() - 1
    }

    /// `outcome` is `None` if the process died.
    pub(crate) fn end(&mut self, call: usize, outcome: Option<Outcome>, now: Micros) {
        self.in_progress.remove(&call);
        (self.calls[call].ended_at, self.calls[call].outcome) = (Some(now), outcome);
        let reader = self.readers[self.calls[call].process];
        for Delivery {
            id, queue, offset, ..
        } in self.calls[call].deliveries.clone()
        {
            match outcome.filter(|_| offset < self.calls[call].void_from) {
                Some(Outcome::DeadLetter) if !self.plan.is_broadcast => {
                    self.published[id].give_up();
                }
                Some(Outcome::Ack | Outcome::DeadLetter) => {
                    self.published[id].ack(reader);
                    self.finish(reader, queue, offset);
                }
                _ => {}
            }
        }
    }

    /// At a process's request, the broker has stored a copy of message `id`. A send-back names a
    /// place in the commit log, and may have been meant for another message.
    pub(crate) fn copy(
        &mut self,
        process: usize,
        id: usize,
        log_offset: Option<u64>,
        destination: Destination,
    ) {
        let calls = self.calls.iter().filter(|call| call.process == process);
        let meant: Vec<_> = calls
            .flat_map(|call| call.deliveries.iter().copied())
            .filter(|delivery| delivery.id == id)
            .filter(|delivery| log_offset.is_none_or(|named| named == delivery.log_offset))
            .collect();
        if meant.is_empty() {
            return;
        }
        match destination {
            Destination::Retries => self.published[id].copy(),
            Destination::DeadLetters => self.published[id].dead_letter(),
        }
        for delivery in meant {
            self.finish(0, delivery.queue, delivery.offset);
        }
    }

    /// A process that has paused may copy a message that it gave to no handler. The request does not
    /// say from where, so that finishes the message wherever this broker holds it.
    pub(crate) fn postpone(&mut self, id: usize, broker: usize, copies: Vec<(Queue, u64)>) {
        let Published { queue, offset, .. } = self.published[id];
        self.published[id].copy();
        let original = (queue.broker == broker).then_some((queue, offset));
        for (queue, offset) in copies.into_iter().chain(original) {
            self.finish(0, queue, offset);
        }
    }

    /// A process thaws, and finds `offset` stored for `queue`.
    pub(crate) fn thaw(&mut self, process: usize, queue: Queue, offset: u64, thawed_at: Micros) {
        self.floors
            .insert((process, queue), Floor { thawed_at, offset });
    }

    /// The brokers have lost stored offsets, so members may rightly start lower.
    pub(crate) fn forget_floors(&mut self) {
        self.floors.clear();
    }

    /// Checks a commit that is lower than the stored offset.
    pub(crate) fn check_step_back(&self, process: usize, queue: Queue, to: u64, sent_at: Micros) {
        let mut messages = self.published.iter();
        let has_cause = self.was_moved(queue)
            || messages.any(|message| message.queue == queue && message.is_deleted());
        if let Some(floor) = self.floors.get(&(process, queue)) {
            assert!(
                has_cause || sent_at < floor.thawed_at || floor.offset <= to,
                "m{process} thaws and takes {queue} back from {} to {to}",
                floor.offset
            );
        }
    }

    pub(crate) fn check_commit(&mut self, reader: usize, queue: Queue, offset: u64) {
        let progress = self.progress.entry((reader, queue)).or_default();
        progress.check_commit(queue, offset);
    }

    pub(crate) fn grant(&mut self, process: usize, queue: Queue) {
        self.forgotten_locks.remove(&(process, queue));
    }

    pub(crate) fn forget_lock(&mut self, process: usize, queue: Queue) {
        self.forgotten_locks.insert((process, queue));
    }

    pub(crate) fn check_owner(&self, process: usize, queue: Queue, holder: Option<usize>) {
        assert!(
            holder == Some(process) || self.forgotten_locks.contains(&(process, queue)),
            "m{process} starts a message of {queue} without the lock, which {holder:?} has"
        );
    }

    pub(crate) fn check_unlock(&self, process: usize, queue: Queue) {
        let call = self.calls_on(process, queue).next();
        assert!(
            call.is_none(),
            "m{process} unlocks {queue} under a handler: {call:?}"
        );
    }

    /// A message that the reader of one of `processes` has not handled and has no excuse for.
    pub(crate) fn first_lost(&self, processes: &[usize]) -> Option<(usize, &Published)> {
        assert!(!processes.is_empty(), "no member runs");
        let mut readers = processes.iter().map(|&process| self.readers[process]);
        readers.find_map(|reader| {
            let lost = self
                .published
                .iter()
                .find(|message| message.is_lost(reader))?;
            Some((reader, lost))
        })
    }

    pub(crate) fn check_nothing_lost(&self, processes: &[usize]) {
        if let Some((reader, message)) = self.first_lost(processes) {
            let Published { queue, offset, .. } = message;
            panic!("lost: {queue} @{offset}, for reader {reader}: {message:?}");
        }
    }

    pub(crate) fn check_nothing_repeated(&self) {
        let repeated = self.published.iter().find(|message| message.is_repeated());
        assert!(repeated.is_none(), "repeated: {repeated:?}");
    }

    /// No reader may have been given a message from before its first process.
    pub(crate) fn check_no_history_read(&self) {
        for call in &self.calls {
            let first_news = self.first_news[self.readers[call.process]];
            let is_news = |delivery: &Delivery| Some(delivery.id) >= first_news;
            assert!(
                call.deliveries.iter().all(is_news),
                "history is read: {call:?}"
            );
        }
    }

    fn check_alone(&self, process: usize, delivery: Delivery) {
        let key_of = |delivery: &Delivery| self.published[delivery.id].content.key;
        let rival = self
            .calls_on(process, delivery.queue)
            .find(|call| match self.plan.order {
                Order::Serial => !call.has_tickets,
                Order::Orderly => true,
                Order::PerKey => key_of(&call.deliveries[0]) == key_of(&delivery),
                _ => false,
            });
        assert!(
            rival.is_none(),
            "two handlers at once: {delivery:?} and {rival:?}"
        );
    }

    fn calls_on(&self, process: usize, queue: Queue) -> impl Iterator<Item = &Call> {
        let calls = self.in_progress.iter().map(|&call| &self.calls[call]);
        calls.filter(move |call| call.process == process && call.deliveries[0].queue == queue)
    }

    /// The messages that the broker has at `offsets` now.
    fn ids_in(&self, queue: Queue, offsets: Range<u64>) -> Vec<usize> {
        let is_there =
            |message: &Published| message.lies_in(queue) && offsets.contains(&message.offset);
        (0..self.published.len())
            .filter(|&id| is_there(&self.published[id]))
            .collect()
    }

    fn delete(&mut self, id: usize) {
        let Published { queue, offset, .. } = self.published[id];
        self.published[id].delete();
        (0..HOSTS).for_each(|reader| self.finish(reader, queue, offset));
    }

    fn excuse(&mut self, reader: usize, id: usize, excuse: Excuse) {
        let Published { queue, offset, .. } = self.published[id];
        self.published[id].excuse(reader, excuse);
        self.finish(reader, queue, offset);
    }

    fn finish(&mut self, reader: usize, queue: Queue, offset: u64) {
        self.progress
            .entry((reader, queue))
            .or_default()
            .finish(offset);
    }
}
