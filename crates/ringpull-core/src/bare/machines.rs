//! The group's machine and the queues', as one poll sees them.

use super::expand::Expansion;
use super::group_effects::GroupEffects;
use super::io::Io;
use super::queue::QueueDriver;
use super::slot::Slot;
use crate::call::{Millis, NEVER};
use crate::group::{Group, Peer};
use crate::tables::Storage;

pub(super) struct Machines<'o, S: Storage> {
    group: &'o mut Group<S>,
    slots: &'o mut [Slot<S>],
    io: Io<'o>,
    expansion: Option<Expansion<'o>>,
    has_left: bool,
}

impl<'o, S: Storage> Machines<'o, S> {
    pub(super) fn new(
        group: &'o mut Group<S>,
        slots: &'o mut [Slot<S>],
        io: Io<'o>,
        expansion: Option<Expansion<'o>>,
    ) -> Self {
        Self {
            group,
            slots,
            io,
            expansion,
            has_left: false,
        }
    }

    pub(super) fn io(&mut self) -> &mut Io<'o> {
        &mut self.io
    }

    /// Whether the member finished leaving its group during this poll.
    pub(super) fn has_left(&self) -> bool {
        self.has_left
    }

    pub(super) fn group(&mut self) -> (&mut Group<S>, GroupEffects<'_, 'o, S>) {
        let effects = GroupEffects::new(self.slots, &mut self.io, &mut self.has_left);
        (self.group, effects)
    }

    pub(super) fn queue(&mut self, slot: u16) -> Option<QueueDriver<'_, 'o, S>> {
        self.slots
            .get_mut(usize::from(slot))?
            .driver(self.group, &mut self.io)
    }

    /// A queue, and the buffer that its records are expanded into.
    #[inline(always)]
    pub(super) fn reader(
        &mut self,
        slot: u16,
    ) -> (Option<QueueDriver<'_, 'o, S>>, Option<Expansion<'_>>) {
        let slot = self.slots.get_mut(usize::from(slot));
        let queue = slot.and_then(|slot| slot.driver(self.group, &mut self.io));
        (queue, self.expansion.as_mut().map(Expansion::reborrow))
    }

    /// Lets every machine act, and returns when to call again.
    // Inlined, its locals would stay on the stack while a message is handled.
    #[inline(never)]
    pub(super) fn poll_all(&mut self, links: usize) -> Millis {
        let now = self.io.now();
        let mut due = NEVER;
        if !(1..links).any(|link| self.io.links().is_congested(link)) {
            let (group, mut effects) = self.group();
            due = group.poll(now, &mut effects);
        }
        for slot in &mut *self.slots {
            due = due.min(slot.poll(self.group, &mut self.io).unwrap_or(NEVER));
        }
        if self.has_left {
            (0..links).for_each(|link| self.io.links().close(link));
            return now;
        }
        due
    }

    pub(super) fn lose_calls_to(&mut self, peer: Peer) {
        self.group.handle_disconnect(peer);
        self.slots
            .iter_mut()
            .for_each(|slot| slot.handle_disconnect(peer));
    }
}
