//! What has become of every message, and the promises that are checked as it happens.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ringpull::{Message, MessageQueue, Order, Outcome};
use ringpull_mock::QueueId;

use crate::plan::Plan;
use crate::servers::BROKERS;
use crate::world::{HOSTS, Micros, RETRY_TOPIC, TOPIC};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Queue {
    pub(crate) is_retry: bool,
    pub(crate) broker: usize,
    pub(crate) id: u32,
}

impl Queue {
    pub(crate) fn of(queue: &MessageQueue, is_retry: bool) -> Self {
        let broker = BROKERS
            .iter()
            .position(|&name| name == queue.broker())
            .unwrap();
        Self {
            is_retry,
            broker,
            id: queue.id(),
        }
    }

    pub(crate) fn topic(self) -> &'static str {
        if self.is_retry { RETRY_TOPIC } else { TOPIC }
    }
}

impl From<Queue> for QueueId {
    fn from(queue: Queue) -> Self {
        Self::new(BROKERS[queue.broker], queue.id)
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.topic(), BROKERS[self.broker], self.id)
    }
}

/// A message's body begins with its number.
pub(crate) fn id_of(body: &[u8]) -> usize {
    u64::from_be_bytes(*body.first_chunk().unwrap()) as usize
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    pub(crate) id: usize,
    pub(crate) queue: Queue,
    pub(crate) offset: u64,
    log_offset: u64,
}

impl Delivery {
    pub(crate) fn of(message: &Message<'_>) -> Self {
        let offset_id = message.offset_id();
        Self {
            id: id_of(message.body()),
            queue: Queue::of(message.queue(), message.queue().topic() != TOPIC),
            offset: message.queue_offset(),
            log_offset: u64::from_str_radix(&offset_id[offset_id.len() - 16..], 16).unwrap(),
        }
    }
}

/// One call of a handler.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) process: usize,
    reader: usize,
    pub(crate) deliveries: Vec<Delivery>,
    has_tickets: bool,
    pub(crate) started_at: Micros,
    pub(crate) ended_at: Option<Micros>,
}

#[derive(Debug)]
pub(crate) struct Published {
    pub(crate) queue: Queue,
    pub(crate) offset: u64,
    key: char,
    is_wanted: bool,
    pub(crate) at: Micros,
    pub(crate) first_started_at: Option<Micros>,
    /// By reader.
    acks: [u32; HOSTS],
    /// A reset passed over it.
    is_skipped: bool,
}

/// A set of offsets that fills from 0.
#[derive(Default)]
struct Offsets {
    first_missing: u64,
    later: BTreeSet<u64>,
}

impl Offsets {
    fn insert(&mut self, offset: u64) {
        if offset >= self.first_missing {
            self.later.insert(offset);
        }
        while self.later.remove(&self.first_missing) {
            self.first_missing += 1;
        }
    }

    fn contains(&self, offset: u64) -> bool {
        offset < self.first_missing || self.later.contains(&offset)
    }
}

#[derive(Default)]
struct Progress {
    started: Offsets,
    finished: Offsets,
}

/// A reader is the group, or one host when broadcasting.
pub(crate) struct Ledger {
    plan: Plan,
    pub(crate) published: Vec<Published>,
    pub(crate) calls: Vec<Call>,
    in_progress: BTreeSet<usize>,
    progress: BTreeMap<(usize, Queue), Progress>,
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
            forgotten_locks: BTreeSet::new(),
        }
    }

    pub(crate) fn publish(
        &mut self,
        queue: Queue,
        offset: u64,
        key: char,
        is_wanted: bool,
        at: Micros,
    ) {
        self.published.push(Published {
            queue,
            offset,
            key,
            is_wanted,
            at,
            first_started_at: None,
            acks: [0; HOSTS],
            is_skipped: false,
        });
        if !is_wanted {
            (0..HOSTS).for_each(|reader| self.finish(reader, queue, offset));
        }
    }

    pub(crate) fn reset(&mut self, queue: Queue, to: u64) {
        (0..to).for_each(|offset| self.finish(0, queue, offset));
        for message in &mut self.published {
            message.is_skipped |= message.queue == queue && message.offset < to;
        }
    }

    /// Checks the order of a call, and returns its number.
    pub(crate) fn start(
        &mut self,
        process: usize,
        host: usize,
        deliveries: Vec<Delivery>,
        has_tickets: bool,
        now: Micros,
    ) -> usize {
        let reader = if self.plan.is_broadcast { host } else { 0 };
        self.check_alone(process, deliveries[0]);
        for (index, &delivery) in deliveries.iter().enumerate() {
            let Delivery {
                id, queue, offset, ..
            } = delivery;
            let message = &mut self.published[id];
            assert!(
                message.is_wanted,
                "{queue} @{offset} does not match the filter"
            );
            assert!(
                queue.is_retry || (queue, offset) == (message.queue, message.offset),
                "{queue} @{offset} has another message's body"
            );
            message.first_started_at.get_or_insert(now);
            self.progress
                .entry((reader, queue))
                .or_default()
                .started
                .insert(offset);
            self.check_order(reader, delivery, &deliveries[..index]);
        }
        self.in_progress.insert(self.calls.len());
        self.calls.push(Call {
            process,
            reader,
            deliveries,
            has_tickets,
            started_at: now,
            ended_at: None,
        });
        self.calls.len() - 1
    }

    /// `outcome` is `None` if the process died.
    pub(crate) fn end(&mut self, call: usize, outcome: Option<Outcome>, now: Micros) {
        self.in_progress.remove(&call);
        self.calls[call].ended_at = Some(now);
        let is_given_up = self.plan.is_broadcast && outcome == Some(Outcome::DeadLetter);
        if outcome == Some(Outcome::Ack) || is_given_up {
            for delivery in self.calls[call].deliveries.clone() {
                self.published[delivery.id].acks[self.calls[call].reader] += 1;
                self.finish(self.calls[call].reader, delivery.queue, delivery.offset);
            }
        }
    }

    pub(crate) fn send_back(&mut self, broker: usize, log_offset: u64) {
        self.finish_where(|delivery| {
            (delivery.queue.broker, delivery.log_offset) == (broker, log_offset)
        });
    }

    /// A member published message `id` to the retry topic.
    pub(crate) fn copy(&mut self, id: usize) {
        self.finish_where(|delivery| delivery.id == id);
    }

    pub(crate) fn check_commit(&mut self, reader: usize, queue: Queue, offset: u64) {
        let unfinished = self
            .progress
            .entry((reader, queue))
            .or_default()
            .finished
            .first_missing;
        assert!(
            offset <= unfinished,
            "a commit of {offset} passes unfinished {queue} @{unfinished}"
        );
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

    pub(crate) fn check_nothing_lost(&self, dead_letters: &BTreeSet<usize>) {
        for (id, message) in self.published.iter().enumerate() {
            let is_excused = !message.is_wanted || message.is_skipped || dead_letters.contains(&id);
            assert!(
                message.acks != [0; HOSTS] || is_excused,
                "lost: {message:?}"
            );
        }
    }

    pub(crate) fn check_nothing_repeated(&self) {
        let repeated = self
            .published
            .iter()
            .find(|message| message.acks.iter().any(|&acks| acks > 1));
        assert!(repeated.is_none(), "repeated: {repeated:?}");
    }

    fn check_alone(&self, process: usize, delivery: Delivery) {
        let key_of = |delivery: &Delivery| self.published[delivery.id].key;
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

    fn check_order(&self, reader: usize, delivery: Delivery, batch: &[Delivery]) {
        let Delivery {
            id, queue, offset, ..
        } = delivery;
        let progress = &self.progress[&(reader, queue)];
        let has_other_key = |earlier: u64| {
            let mut messages = self.published.iter();
            messages.any(|other| {
                (other.queue, other.offset) == (queue, earlier)
                    && other.key != self.published[id].key
            })
        };
        let overtaken =
            (progress.finished.first_missing..offset).find(|&earlier| match self.plan.order {
                _ if progress.finished.contains(earlier) => false,
                Order::Serial => !progress.started.contains(earlier),
                Order::Orderly => batch.iter().all(|other| other.offset != earlier),
                Order::PerKey => !has_other_key(earlier),
                _ => false,
            });
        assert!(
            overtaken.is_none(),
            "out of order: {queue} @{offset} overtakes {overtaken:?}"
        );
    }

    fn calls_on(&self, process: usize, queue: Queue) -> impl Iterator<Item = &Call> {
        let calls = self.in_progress.iter().map(|&call| &self.calls[call]);
        calls.filter(move |call| call.process == process && call.deliveries[0].queue == queue)
    }

    fn finish_where(&mut self, is_it: impl Fn(&Delivery) -> bool) {
        let deliveries = self
            .calls
            .iter()
            .flat_map(|call| call.deliveries.iter().copied());
        for delivery in deliveries.filter(is_it).collect::<Vec<_>>() {
            self.finish(0, delivery.queue, delivery.offset);
        }
    }

    fn finish(&mut self, reader: usize, queue: Queue, offset: u64) {
        self.progress
            .entry((reader, queue))
            .or_default()
            .finished
            .insert(offset);
    }
}
