//! The driver's side of the two machines.

use super::engine::Slot;
use super::send::{Outside, link_of};
use super::{Event, Message};
use crate::allocation::{AllocationError, Share};
use crate::assignment::{Assignment, Notice, QueueKey};
use crate::call::{MASTER, Millis, Unsent};
use crate::group::{Group, Peer};
use crate::pull::Uncopied;
use crate::tables::Storage;
use crate::wire::{Content, Request, RetryCopy, Subscription};
use crate::{allocation, group, pull};

/// What the request for a retry copy has beside the message and the names: its header, the properties
/// that we add, and a signature.
const COPY_OVERHEAD_BYTES: usize = 480;

/// What one machine has said to the other while that could not be called.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) notice: Option<Notice>,
    pub(super) is_revoked: bool,
    pub(super) is_released: bool,
    pub(super) wants_heartbeat: bool,
}

pub(super) fn name_of<S: Storage>(group: &Group<S>, key: QueueKey) -> allocation::Queue<'_> {
    let topic = group.subscription(key.topic).map_or("", |it| it.topic);
    let broker = group.broker(key.broker).map_or("", |(name, _)| name);
    allocation::Queue::new(topic, broker, key.id)
}

pub(super) struct GroupEffects<'a, 'o, S: Storage> {
    pub(super) slots: &'a mut [Slot<S>],
    pub(super) outside: &'a mut Outside<'o>,
}

impl<S: Storage> group::Effects for GroupEffects<'_, '_, S> {
    fn send(
        &mut self,
        peer: Peer,
        address: &str,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let name_servers = self.outside.config.name_servers;
        let address = match peer {
            Peer::NameServer(index) => name_servers.get(usize::from(index)).ok_or(Unsent)?,
            _ => address,
        };
        self.outside.send(peer, address, opaque, request)
    }

    fn suspect(&mut self, peer: Peer, since: Millis) {
        self.outside.suspect(peer, since);
    }

    fn replica_moved(&mut self, broker: u16, _: u8, _: Option<&str>) {
        self.outside.abandon(link_of(broker));
    }

    fn allocate(
        &mut self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        self.outside.config.strategy.allocate(share, take)
    }

    fn assign(&mut self, assignment: &Assignment, _: Subscription<'_>, _: &str) {
        if let Some(slot) = self.slots.get_mut(usize::from(assignment.slot)) {
            (slot.key, slot.kind) = (assignment.key, assignment.kind);
            slot.machine.handle_assignment(assignment, self.outside.now);
        }
    }

    fn revoke(&mut self, slot: u16) {
        if let Some(slot) = self.slots.get_mut(usize::from(slot)) {
            slot.mail.is_revoked = true;
        }
    }

    fn notify(&mut self, slot: u16, notice: Notice) {
        // A reset that waits there makes a gap in the route no news.
        if let Some(Slot { mail, .. }) = self.slots.get_mut(usize::from(slot))
            && (mail.notice.is_none() || notice != Notice::RouteGap)
        {
            mail.notice = Some(notice);
        }
    }

    fn report(&mut self, event: group::Event<'_>) {
        *self.outside.has_left |= matches!(event, group::Event::Left);
        if let Some(event) = Event::of_group(event) {
            self.outside.handler.report(event);
        }
    }
}

pub(super) struct QueueEffects<'a, 'o, S: Storage> {
    pub(super) group: &'a Group<S>,
    pub(super) key: QueueKey,
    pub(super) committed: u64,
    pub(super) mail: &'a mut Mail,
    /// The message that has just failed, while it is still in the receive buffer.
    pub(super) in_hand: Option<Message<'a>>,
    pub(super) outside: &'a mut Outside<'o>,
}

impl<'a, S: Storage> QueueEffects<'a, '_, S> {
    pub(super) fn queue(&self) -> allocation::Queue<'a> {
        name_of(self.group, self.key)
    }
}

impl<S: Storage> pull::Effects for QueueEffects<'_, '_, S> {
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        let broker = self.key.broker;
        let address = self.group.address(broker, replica).ok_or(Unsent)?;
        self.outside.send(
            Peer::Broker(broker, replica),
            address,
            Some(opaque),
            request,
        )
    }

    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied> {
        let room = self.outside.send_capacity(link_of(self.key.broker));
        let fits = |message: &Message<'_>| {
            let names = 2 * copy.group.len() + copy.origin.topic.len();
            message.body.len() + message.properties.as_bytes().len() + names + COPY_OVERHEAD_BYTES
                <= room
        };
        let is_it = |message: &Message<'_>| message.offset == copy.origin.offset;
        let message = self
            .in_hand
            .filter(is_it)
            .filter(fits)
            .ok_or(Uncopied::NotHeld)?;
        let content = Some(Content {
            record: message.record,
            flag: message.flag,
            body: message.body,
            properties: message.properties,
            sys_flag: 0,
        });
        let request = Request::RetryCopy(&RetryCopy { content, ..*copy });
        self.send(MASTER, opaque, &request)
            .map_err(|_| Uncopied::Unsent)
    }

    fn suspect(&mut self, replica: u8, since: Millis) {
        self.outside
            .suspect(Peer::Broker(self.key.broker, replica), since);
    }

    // The handler runs inline: every admitted message has started, and has ended. So there is no
    // gate to open or shut.
    fn open(&mut self, _: u32) {}

    fn drain_started(&mut self) -> u64 {
        u64::MAX
    }

    fn abort(&mut self) {}

    fn is_quiet(&self) -> bool {
        true
    }

    fn holds_messages(&self) -> bool {
        false
    }

    fn redeliver(&mut self, _: u64, _: i32) {}

    fn forget(&mut self, _: u64) {}

    fn released(&mut self) {
        self.mail.is_released = true;
        let queue = self.queue();
        self.outside.handler.report(Event::Released { queue });
    }

    fn want_heartbeat(&mut self) {
        self.mail.wants_heartbeat = true;
    }

    fn report(&mut self, event: pull::Event) {
        let event = Event::of_queue(event, self.queue(), self.committed);
        self.outside.handler.report(event);
    }
}
