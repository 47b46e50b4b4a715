//! Which queue machine serves which queue, and bringing that in line with our share.

use super::{Effects, Group, Phase};
use crate::assignment::{Assignment, Notice, QueueKey};
use crate::call::Millis;
use crate::storage::{Full, List};
use crate::tables::{MAX_QUEUES, Storage};

/// A released queue keeps its machine this long, in case its last parked pull brings a reset.
const LINGER_MS: Millis = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It has no machine's attention yet.
    New,
    Assigned,
    /// Its machine was given a filter or a kind of topic that no longer holds.
    Outdated,
    Revoking,
    Released {
        at: Millis,
    },
}

#[derive(Clone, Copy)]
struct Entry {
    key: QueueKey,
    slot: u16,
    state: State,
    is_wanted: bool,
    /// Named by the allocation that is under way.
    is_in_share: bool,
}

impl Entry {
    fn is_held(&self) -> bool {
        matches!(
            self.state,
            State::Assigned | State::Outdated | State::Revoking
        )
    }

    fn is_spare(&self) -> bool {
        !self.is_held() && !self.is_wanted && !self.is_in_share
    }
}

pub(super) struct Slots<S: Storage> {
    /// Sorted by key.
    entries: S::Queues<Entry>,
    /// Slots below the highest in use that no entry has.
    free: S::Queues<u16>,
    held: usize,
    /// Some entry's state differs from what is wanted of it.
    has_work: bool,
    lacked_room: bool,
    next_purge: Millis,
}

impl<S: Storage> Default for Slots<S> {
    fn default() -> Self {
        let (entries, free) = Default::default();
        Self {
            entries,
            free,
            held: 0,
            has_work: false,
            lacked_room: false,
            next_purge: 0,
        }
    }
}

impl<S: Storage> Slots<S> {
    pub(super) fn holds_any(&self, is_it: impl Fn(QueueKey) -> bool) -> bool {
        self.held > 0
            && self
                .entries
                .iter()
                .any(|entry| entry.is_held() && is_it(entry.key))
    }

    pub(super) fn held_slot(&self, key: QueueKey) -> Option<u16> {
        self.entries
            .get(self.find(key).ok()?)
            .filter(|entry| entry.is_held())
            .map(|entry| entry.slot)
    }

    /// Gives up all queues of a topic.
    pub(super) fn disown(&mut self, topic: u16) {
        self.begin_share(topic);
        self.end_share(topic);
    }

    /// Gives up a topic's queues, on one broker or on all, to take them anew.
    pub(super) fn reassign(&mut self, topic: u16, broker: Option<u16>) {
        for entry in self.of_topic(topic) {
            if entry.state == State::Assigned && broker.is_none_or(|it| it == entry.key.broker) {
                entry.state = State::Outdated;
            }
        }
        self.has_work = true;
    }

    /// Tells the machines of a topic's queues.
    pub(super) fn notify(&mut self, topic: u16, notice: Notice, effects: &mut impl Effects) {
        let held = self.of_topic(topic).filter(|entry| entry.is_held());
        held.for_each(|entry| effects.notify(entry.slot, notice));
    }

    /// Queues that had to wait may now be readable.
    pub(super) fn reconsider(&mut self) {
        self.has_work = true;
    }

    pub(super) fn begin_share(&mut self, topic: u16) {
        self.of_topic(topic)
            .for_each(|entry| entry.is_in_share = false);
    }

    pub(super) fn add_to_share(&mut self, key: QueueKey) -> Result<(), Full> {
        if self.find(key).is_err() && self.entries.len() >= self.entries.limit().min(MAX_QUEUES) {
            let spare = self.entries.iter().position(Entry::is_spare);
            self.lacked_room |= spare.is_none();
            self.remove(spare.ok_or(Full)?);
        }
        match self.find(key) {
            Ok(index) => self.entries.get_mut(index).ok_or(Full)?.is_in_share = true,
            Err(index) => {
                let reused = self
                    .free
                    .len()
                    .checked_sub(1)
                    .map(|last| self.free.remove(last));
                let slot = reused.unwrap_or(self.entries.len() as u16);
                let entry = Entry {
                    key,
                    slot,
                    state: State::New,
                    is_wanted: false,
                    is_in_share: true,
                };
                self.entries.try_insert(index, entry)?;
            }
        }
        Ok(())
    }

    pub(super) fn end_share(&mut self, topic: u16) {
        self.of_topic(topic)
            .for_each(|entry| entry.is_wanted = core::mem::take(&mut entry.is_in_share));
        self.has_work = true;
    }

    pub(super) fn expect_room(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.is_held() && !entry.is_wanted)
    }

    /// Forgets the queues that match and that no machine holds.
    pub(super) fn purge(&mut self, is_it: impl Fn(QueueKey) -> bool) {
        self.remove_where(|entry| !entry.is_held() && is_it(entry.key));
    }

    fn remove_where(&mut self, is_it: impl Fn(&Entry) -> bool) {
        for index in (0..self.entries.len()).rev() {
            if self.entries.get(index).is_some_and(&is_it) {
                self.remove(index);
            }
        }
    }

    fn remove(&mut self, index: usize) {
        let slot = self.entries.remove(index).slot;
        // There are never more free slots than the entries had room for.
        let _ = self.free.try_push(slot);
    }

    fn find(&self, key: QueueKey) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&key, |entry| entry.key)
    }

    fn of_topic(&mut self, topic: u16) -> impl Iterator<Item = &mut Entry> {
        let first = self
            .entries
            .partition_point(|entry| entry.key.topic < topic);
        self.entries
            .iter_mut()
            .skip(first)
            .take_while(move |entry| entry.key.topic == topic)
    }
}

impl<S: Storage> Group<S> {
    /// A queue machine gave its queue up, because it was told to or of its own accord. If the queue
    /// is in our share, it is assigned again.
    pub fn handle_released(&mut self, key: QueueKey, now: Millis) {
        let entry = self
            .slots
            .find(key)
            .ok()
            .and_then(|index| self.slots.entries.get_mut(index));
        let Some(entry) = entry.filter(|entry| entry.is_held()) else {
            return;
        };
        entry.state = State::Released { at: now };
        self.slots.has_work |= entry.is_wanted;
        self.slots.held -= 1;
        if core::mem::take(&mut self.slots.lacked_room) {
            self.rebalance_all();
        }
    }

    pub(super) fn poll_slots(&mut self, now: Millis, effects: &mut impl Effects) {
        if now >= self.slots.next_purge {
            self.slots.next_purge = now + LINGER_MS;
            self.purge_lingering(now);
        }
        if !core::mem::take(&mut self.slots.has_work) {
            return;
        }
        for index in 0..self.slots.entries.len() {
            let Some(&entry) = self.slots.entries.get(index) else {
                continue;
            };
            let state = match (entry.state, entry.is_wanted) {
                (State::Assigned, false) | (State::Outdated, _) => {
                    effects.revoke(entry.slot);
                    State::Revoking
                }
                (State::New | State::Released { .. }, true)
                    if self.assign(entry, effects).is_some() =>
                {
                    self.slots.held += 1;
                    State::Assigned
                }
                (state, _) => state,
            };
            if let Some(entry) = self.slots.entries.get_mut(index) {
                entry.state = state;
            }
        }
    }

    /// Returns `None` if the queue has to wait for a check, or for its start to be stored.
    fn assign(&self, entry: Entry, effects: &mut impl Effects) -> Option<()> {
        let topic = self.topics.get(usize::from(entry.key.topic))?;
        let may_read = self.phase == Phase::Running && topic.is_announced && topic.start.is_done();
        let leg = topic.route.leg(entry.key.broker).filter(|_| may_read)?;
        let assignment = Assignment {
            kind: leg.access.kind_if_allowed()?,
            slot: entry.slot,
            key: entry.key,
            is_new_to_slot: entry.state == State::New,
            start_time_ms: self.start_time_ms(topic),
            others: topic.others.unwrap_or_default(),
        };
        effects.assign(
            &assignment,
            topic.subscription(),
            self.broker(entry.key.broker)?.0,
        );
        Some(())
    }

    fn purge_lingering(&mut self, now: Millis) {
        let is_fresh =
            |entry: &Entry| matches!(entry.state, State::Released { at } if now < at + LINGER_MS);
        // Nobody reads a queue that is out of the route, so what its machine remembers stays true.
        let is_away = |QueueKey { topic, broker, id }| {
            self.topics.get(usize::from(topic)).is_some_and(|topic| {
                topic.is_subscribed && topic.route.leg(broker).is_none_or(|leg| leg.queues <= id)
            })
        };
        self.slots
            .remove_where(|entry| entry.is_spare() && !is_fresh(entry) && !is_away(entry.key));
        for (index, topic) in (0..).zip(self.topics.iter_mut()) {
            if !topic.is_subscribed && self.slots.of_topic(index).next().is_none() {
                (topic.name, topic.route) = Default::default();
            }
        }
    }
}
