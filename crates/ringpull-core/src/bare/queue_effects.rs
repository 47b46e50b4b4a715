//! What a queue's machine asks of the driver.

use super::io::Io;
use super::links::link_of;
use super::ticket::Awaited;
use super::{Event, Message, Outcome, Ticket};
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

/// What a call to a queue's machine leaves for its slot.
#[derive(Default)]
pub(super) struct Notes {
    /// These two are for the group's machine. That is borrowed while the queue's runs, so it is told
    /// afterwards.
    pub(super) is_released: bool,
    pub(super) wants_heartbeat: bool,
    pub(super) awaited: Option<Awaited>,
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
    notes: &'a mut Notes,
    /// The message that has just failed, while it is still in the receive buffer.
    failed: Option<&'a Message<'a>>,
    io: &'a mut Io<'o>,
}

impl<'a, 'o, S: Storage> QueueEffects<'a, 'o, S> {
    pub(super) fn new(
        group: &'a Group<S>,
        key: QueueKey,
        committed: u64,
        notes: &'a mut Notes,
        io: &'a mut Io<'o>,
    ) -> Self {
        Self {
            group,
            key,
            committed,
            notes,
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

    /// These effects, with a failed message at hand for its retry copy.
    pub(super) fn holding<'b>(&'b mut self, failed: &'b Message<'b>) -> QueueEffects<'b, 'o, S> {
        QueueEffects {
            failed: Some(failed),
            notes: self.notes,
            io: self.io,
            ..*self
        }
    }

    pub(super) fn ticket(&self, tenure: u32, offset: u64) -> Ticket {
        Ticket::new(self.key, tenure, offset)
    }

    /// The message that has this `failure`, should it fail, is answered later.
    pub(super) fn await_answer(&mut self, failure: pull::Failure) {
        let deadline = self.io.now() + Millis::from(self.io.config().answer_timeout_ms);
        self.notes.awaited = Some(Awaited::new(failure, deadline));
    }

    pub(super) fn take_answer(&mut self) -> Option<(pull::Failure, Outcome)> {
        let is_due = |awaited: &mut Awaited| awaited.due() <= self.io.now();
        self.notes.awaited.take_if(is_due).map(Awaited::parts)
    }

    pub(super) fn queue(&self) -> allocation::Queue<'a> {
        name_of(self.group, self.key)
    }
}

impl<S: Storage> pull::Effects for QueueEffects<'_, '_, S> {
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        let broker = self.key.broker;
        let to = self.group.destination(broker, replica).ok_or(Unsent)?;
        self.io
            .send(Peer::Broker(broker, replica), &to, Some(opaque), request)
    }

    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied> {
        let room = self.io.links().send_capacity(link_of(self.key.broker));
        let is_it = |message: &&Message<'_>| message.queue_offset() == copy.origin.offset;
        let message = self.failed.filter(is_it).ok_or(Uncopied::NotHeld)?;
        let record = message.record;
        // A whole record is copied as it is stored, which may be compressed.
        let (body, sys_flag) = match record.is_inner_batch() {
            true => (message.body, 0),
            false => (record.body(), record.sys_flag()),
        };
        let names = 2 * copy.group.len() + copy.origin.topic.len();
        if body.len() + message.properties.as_bytes().len() + names + COPY_OVERHEAD_BYTES > room {
            return Err(Uncopied::NotHeld);
        }
        let content = Some(Content {
            record,
            flag: message.flag,
            body,
            properties: message.properties,
            sys_flag,
        });
        let request = Request::RetryCopy(&RetryCopy { content, ..*copy });
        self.send(MASTER, opaque, &request)
            .map_err(|_| Uncopied::Unsent)
    }

    fn suspect(&mut self, replica: u8, _: crate::pull::Lane, since: Millis) {
        self.io
            .links()
            .suspect(Peer::Broker(self.key.broker, replica), since);
    }

    // The handler runs inline, so there is no gate to open or close. A drain waits only for a late answer.
    fn open(&mut self, _: u32) {}

    fn begin_drain(&mut self) -> u64 {
        u64::MAX
    }

    fn abort(&mut self) {
        self.notes.awaited = None;
    }

    fn is_quiet(&self) -> bool {
        self.notes.awaited.is_none()
    }

    fn holds_messages(&self) -> bool {
        false
    }

    fn redeliver(&mut self, _: u64, _: i32) {}

    fn forget(&mut self, _: u64) {}

    fn released(&mut self) {
        self.notes.is_released = true;
        let queue = self.queue();
        self.io.report(Event::Released { queue });
    }

    fn want_heartbeat(&mut self) {
        self.notes.wants_heartbeat = true;
    }

    fn report(&mut self, event: pull::Event) {
        let event = Event::of_queue(event, self.queue(), self.committed);
        self.io.report(event);
    }
}
