//! What the group's machine asks of the driver.

use super::Event;
use super::io::Io;
use super::links::link_of;
use super::slot::Slot;
use crate::allocation::{AllocationError, Share};
use crate::assignment::{Assignment, Notice};
use crate::call::{Destination, Millis, Unsent};
use crate::group::{self, Peer};
use crate::tables::Storage;
use crate::wire::{Request, Subscription};

pub(super) struct GroupEffects<'a, 'o, S: Storage> {
    slots: &'a mut [Slot<S>],
    io: &'a mut Io<'o>,
    has_left: &'a mut bool,
}

impl<'a, 'o, S: Storage> GroupEffects<'a, 'o, S> {
    pub(super) fn new(
        slots: &'a mut [Slot<S>],
        io: &'a mut Io<'o>,
        has_left: &'a mut bool,
    ) -> Self {
        Self {
            slots,
            io,
            has_left,
        }
    }
}

impl<S: Storage> group::Effects for GroupEffects<'_, '_, S> {
    fn send(
        &mut self,
        peer: Peer,
        to: &Destination<'_>,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let name_servers = self.io.config().name_servers;
        let mut to = *to;
        if let Peer::NameServer(index) = peer {
            to.address = name_servers.get(usize::from(index)).ok_or(Unsent)?;
        }
        self.io.send(peer, &to, opaque, request)
    }

    fn suspect(&mut self, peer: Peer, since: Millis) {
        self.io.links().suspect(peer, since);
    }

    fn replica_moved(&mut self, broker: u16, _: u8, _: Option<&str>) {
        self.io.links().abandon(link_of(broker));
    }

    fn allocate(
        &mut self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        self.io.config().strategy.allocate(share, take)
    }

    fn assign(&mut self, assignment: &Assignment, _: Subscription<'_>, _: &str) {
        if let Some(slot) = self.slots.get_mut(usize::from(assignment.slot)) {
            slot.assign(assignment, self.io.now());
        }
    }

    fn revoke(&mut self, slot: u16) {
        if let Some(slot) = self.slots.get_mut(usize::from(slot)) {
            slot.revoke();
        }
    }

    fn notify(&mut self, slot: u16, notice: Notice) {
        if let Some(slot) = self.slots.get_mut(usize::from(slot)) {
            slot.notify(notice);
        }
    }

    fn report(&mut self, event: group::Event<'_>) {
        *self.has_left |= matches!(event, group::Event::Left);
        if let Some(event) = Event::of_group(event) {
            self.io.report(event);
        }
    }
}
