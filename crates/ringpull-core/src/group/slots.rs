//! Which queue machine serves which queue, and bringing that in line with our share.
//!
//! ```text
//! New → Assigned ─ no longer in our share, or Outdated → Revoking → Released ─ in our share → Assigned
//! ```

use super::effects::Effects;
use super::topic_route::TopicRoute;
use crate::assignment::{Notice, QueueKey};
use crate::call::Millis;
use crate::storage::{Full, List, count_leading};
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

/// What a slot's machine is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    Take { key: QueueKey, is_new_to_slot: bool },
    Revoke,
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
            has_work: false,
            lacked_room: false,
            next_purge: 0,
        }
    }
}

impl<S: Storage> Slots<S> {
    /// Whether a machine holds a queue, on this broker or on any.
    pub(super) fn holds_any(&self, broker: Option<u16>) -> bool {
        let mut held = self.entries.iter().filter(|entry| entry.is_held());
        held.any(|entry| broker.is_none_or(|broker| broker == entry.key.broker))
    }

    /// Whether any queue of the topic is in our share.
    pub(super) fn has_share(&mut self, topic: u16) -> bool {
        self.of_topic(topic).any(|entry| entry.is_wanted)
    }

    /// Whether a machine holds or remembers a queue of the topic.
    pub(super) fn knows(&self, topic: u16) -> bool {
        self.entries.iter().any(|entry| entry.key.topic == topic)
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

    /// Tells the driver who leads each queue that it holds of a static topic.
    pub(super) fn relocate(
        &mut self,
        topic: u16,
        route: &TopicRoute<S>,
        effects: &mut impl Effects,
    ) {
        let is_logical = |entry: &&mut Entry| entry.is_held() && entry.key == entry.key.logical();
        for entry in self.of_topic(topic).filter(is_logical) {
            if let Some(leader) = route.host_of(entry.key) {
                effects.relocate(entry.slot, leader);
            }
        }
    }

    /// Queues that had to wait may now be readable.
    pub(super) fn reconsider(&mut self) {
        self.has_work = true;
    }

    pub(super) fn reconsider_if(&mut self, is_news: bool) {
        self.has_work |= is_news;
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

    /// Adds a queue to a share that has been ended.
    pub(super) fn want(&mut self, key: QueueKey) {
        if self.add_to_share(key).is_ok()
            && let Ok(index) = self.find(key)
        {
            let entry = &mut self.entries[index];
            (entry.is_wanted, entry.is_in_share, self.has_work) = (true, false, true);
        }
    }

    pub(super) fn end_share(&mut self, topic: u16) {
        self.of_topic(topic)
            .for_each(|entry| entry.is_wanted = core::mem::take(&mut entry.is_in_share));
        self.has_work = true;
    }

    /// Whether a queue that `is_meant` picks is being given up. Only the next [`Self::poll`] needs to know,
    /// so while that has no work the answer is no, without a search.
    pub(super) fn is_giving_up(&self, is_meant: impl Fn(QueueKey) -> bool) -> bool {
        let is_going = |entry: &Entry| entry.is_held() && !entry.is_wanted && is_meant(entry.key);
        self.has_work && self.entries.iter().any(is_going)
    }

    pub(super) fn expect_room(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.is_held() && !entry.is_wanted)
    }

    /// A machine gave its queue up. Returns whether that makes room for which a share was waiting.
    pub(super) fn released(&mut self, mut key: QueueKey, now: Millis) -> bool {
        if S::IS_HOST && self.held_slot(key).is_none() {
            key = key.logical();
        }
        let entry = self
            .find(key)
            .ok()
            .and_then(|index| self.entries.get_mut(index));
        let Some(entry) = entry.filter(|entry| entry.is_held()) else {
            return false;
        };
        entry.state = State::Released { at: now };
        // On a host, pops may have waited for it.
        self.has_work |= entry.is_wanted || S::IS_HOST;
        core::mem::take(&mut self.lacked_room)
    }

    /// Brings each machine in line with our share. `act` returns `None` if a queue has to wait.
    pub(super) fn poll(&mut self, mut act: impl FnMut(u16, Command) -> Option<()>) {
        if !core::mem::take(&mut self.has_work) {
            return;
        }
        for entry in self.entries.iter_mut() {
            let is_new_to_slot = entry.state == State::New;
            match (entry.state, entry.is_wanted) {
                (State::Assigned, false) | (State::Outdated, _) => {
                    act(entry.slot, Command::Revoke);
                    entry.state = State::Revoking;
                }
                (State::New | State::Released { .. }, true)
                    if act(
                        entry.slot,
                        Command::Take {
                            key: entry.key,
                            is_new_to_slot,
                        },
                    )
                    .is_some() =>
                {
                    entry.state = State::Assigned;
                }
                _ => {}
            }
        }
    }

    /// The broker's index is another's from now on.
    pub(super) fn forget_broker(&mut self, broker: u16) {
        self.remove_where(&|entry| !entry.is_held() && entry.key.broker == broker);
    }

    /// Forgets the queues that were released long ago, but for those to keep.
    pub(super) fn forget_lingering(&mut self, now: Millis, keeps: &dyn Fn(QueueKey) -> bool) {
        if now >= self.next_purge {
            self.next_purge = now + LINGER_MS;
            let is_fresh = |entry: &Entry| matches!(entry.state, State::Released { at } if now < at + LINGER_MS);
            self.remove_where(&|entry| entry.is_spare() && !is_fresh(entry) && !keeps(entry.key));
        }
    }

    fn remove_where(&mut self, is_it: &dyn Fn(&Entry) -> bool) {
        for index in (0..self.entries.len()).rev() {
            if self.entries.get(index).is_some_and(is_it) {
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
        let index = count_leading(&self.entries, |entry| entry.key < key);
        match self.entries.get(index) {
            Some(entry) if entry.key == key => Ok(index),
            _ => Err(index),
        }
    }

    fn of_topic(&mut self, topic: u16) -> core::slice::IterMut<'_, Entry> {
        let first = count_leading(&self.entries, |entry| entry.key.topic < topic);
        let end = count_leading(&self.entries, |entry| entry.key.topic <= topic);
        self.entries
            .get_mut(first..end)
            .unwrap_or_default()
            .iter_mut()
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::tables::Host;

    fn key(id: u32) -> QueueKey {
        QueueKey {
            id,
            ..QueueKey::default()
        }
    }

    /// Takes these queues as our share, and returns the slots that are assigned and those revoked.
    fn share(slots: &mut Slots<Host>, ids: &[u32]) -> (Vec<(u16, bool)>, Vec<u16>) {
        slots.begin_share(0);
        ids.iter()
            .for_each(|&id| slots.add_to_share(key(id)).unwrap());
        slots.end_share(0);
        let (mut assigned, mut revoked) = (Vec::new(), Vec::new());
        slots.poll(|slot, command| {
            match command {
                Command::Take { is_new_to_slot, .. } => assigned.push((slot, is_new_to_slot)),
                Command::Revoke => revoked.push(slot),
            }
            Some(())
        });
        (assigned, revoked)
    }

    #[test]
    fn a_queue_that_returns_gets_its_machine_back_once_that_has_let_go() {
        let slots = &mut Slots::default();
        assert_eq!(share(slots, &[0, 1]).0, [(0, true), (1, true)]);
        assert_eq!(share(slots, &[0]).1, [1]);
        assert_eq!(share(slots, &[0, 1]), Default::default());
        slots.released(key(1), 0);
        assert_eq!(share(slots, &[0, 1]).0, [(1, false)]);
    }

    #[test]
    fn an_outdated_queue_is_revoked_and_a_released_one_is_forgotten_in_time() {
        let slots = &mut Slots::default();
        share(slots, &[0]);
        slots.reassign(0, None);
        assert_eq!(share(slots, &[]).1, [0]);
        slots.released(key(0), 0);
        slots.forget_lingering(LINGER_MS, &|_| true);
        assert!(slots.knows(0) && !slots.holds_any(None));
        slots.forget_lingering(2 * LINGER_MS, &|_| false);
        assert!(!slots.knows(0));
    }
}
