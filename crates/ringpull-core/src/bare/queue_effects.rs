//! What a queue's machine asks of the driver.

use super::io::{Io, link_of};
use super::{Event, Message, Outcome};
use crate::assignment::QueueKey;
use crate::call::{MASTER, Millis, Unsent};
use crate::group::{Group, Peer};
use crate::pull::Uncopied;
use crate::tables::Storage;
use crate::wire::{Content, Request, RetryCopy};
use crate::{allocation, pull};

/// What the request for a retry copy has beside the message and the names: its header, the properties
/// that we add, and a signature.
const COPY_OVERHEAD_BYTES: usize = 480;

/// What a queue's machine has to tell the group's. The group is borrowed while that machine runs, so
/// it is told afterwards.
#[derive(Default)]
pub(super) struct ForGroup {
    pub(super) is_released: bool,
    pub(super) wants_heartbeat: bool,
}

pub(super) fn name_of<S: Storage>(group: &Group<S>, key: QueueKey) -> allocation::Queue<'_> {
    let topic = group.subscription(key.topic).map_or("", |it| it.topic);
    let broker = group.broker(key.broker).map_or("", |(name, _)| name);
    allocation::Queue::new(topic, broker, key.id)
}

pub(super) struct QueueEffects<'a, 'o, S: Storage> {
    group: &'a Group<S>,
    key: QueueKey,
    committed: u64,
    for_group: &'a mut ForGroup,
    /// The message that has just failed, while it is still in the receive buffer.
    failed: Option<Message<'a>>,
    io: &'a mut Io<'o>,
}

impl<'a, 'o, S: Storage> QueueEffects<'a, 'o, S> {
    pub(super) fn new(
        group: &'a Group<S>,
        key: QueueKey,
        committed: u64,
        for_group: &'a mut ForGroup,
        io: &'a mut Io<'o>,
    ) -> Self {
        Self {
            group,
            key,
            committed,
            for_group,
            failed: None,
            io,
        }
    }

    pub(super) fn handle(&mut self, message: &Message<'_>) -> Outcome {
        self.io.handle(message)
    }

    pub(super) fn tell(&mut self, event: Event<'_>) {
        self.io.report(event);
    }

    /// Keeps a failed message at hand for its retry copy.
    pub(super) fn hold(&mut self, message: Message<'a>) {
        self.failed = Some(message);
    }

    pub(super) fn queue(&self) -> allocation::Queue<'a> {
        name_of(self.group, self.key)
    }
}

impl<S: Storage> pull::Effects for QueueEffects<'_, '_, S> {
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        let broker = self.key.broker;
        let address = self.group.address(broker, replica).ok_or(Unsent)?;
        self.io.send(
            Peer::Broker(broker, replica),
            address,
            Some(opaque),
            request,
        )
    }

    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied> {
        let room = self.io.send_capacity(link_of(self.key.broker));
        let fits = |message: &Message<'_>| {
            let names = 2 * copy.group.len() + copy.origin.topic.len();
            message.body.len() + message.properties.as_bytes().len() + names + COPY_OVERHEAD_BYTES
                <= room
        };
        let is_it = |message: &Message<'_>| message.offset == copy.origin.offset;
        let message = self
            .failed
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

    fn suspect(&mut self, replica: u8, _: crate::pull::Lane, since: Millis) {
        self.io
            .suspect(Peer::Broker(self.key.broker, replica), since);
    }

    // The handler runs inline, so a message has ended before the machine is next called. There is no
    // gate to open or close, and nothing to wait for in a drain.
    fn open(&mut self, _: u32) {}

    fn begin_drain(&mut self) -> u64 {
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
        self.for_group.is_released = true;
        let queue = self.queue();
        self.io.report(Event::Released { queue });
    }

    fn want_heartbeat(&mut self) {
        self.for_group.wants_heartbeat = true;
    }

    fn report(&mut self, event: pull::Event) {
        let event = Event::of_queue(event, self.queue(), self.committed);
        self.io.report(event);
    }
}
