//! A group's dead letters, and which of them still wait.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use ringpull_core::unstable::name::DLQ_PREFIX;
use ringpull_core::unstable::wire::{Record, property};

use super::inventory::holdings;
use super::marks::Marks;
use super::requests::{Admin, PAGE_RECORDS};
use super::route::Queue;
use super::unpack::{Stored, Unpacker, Unreadable, id_of};
use crate::transport::blocking::access::TOOLS_GROUP;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::Result;
use crate::transport::blocking::route::Broker;

/// One queue of a group's dead-letter topic, as it was when it was found.
#[derive(Debug)]
pub struct DeadQueue {
    queue: Queue,
    address: Endpoint,
    held: Range<u64>,
    marks: Marks,
}

/// One dead letter.
#[derive(Debug)]
pub struct Letter<'a> {
    /// As it is stored.
    pub record: Record<'a>,
    /// The message, unless its body is damaged.
    pub message: Result<Stored<'a>, Unreadable>,
    /// Whether a redrive has dealt with it.
    pub is_redriven: bool,
}

impl<'a> Letter<'a> {
    /// The id that its handlers saw.
    pub fn id(&self) -> Cow<'a, str> {
        id_of(self.record, self.record.properties())
    }

    /// Whether this is its id, or the offset id of the letter or of its original.
    pub fn has_id(&self, id: &str) -> bool {
        let origin = (self.record.properties()).get_str(property::ORIGIN_MESSAGE_ID);
        self.id() == id || origin == Some(id) || self.record.offset_id().to_string() == id
    }

    /// The topic that it was first sent to, with its namespace.
    pub fn first_topic(&self) -> Option<&'a str> {
        self.record.properties().get_str(property::RETRY_TOPIC)
    }
}

impl DeadQueue {
    /// The queues on one broker that hold letters of `group`. It asks the broker and not a name
    /// server, which learns of the topic only some time after its first letter.
    pub fn find(admin: &mut Admin, broker: &Broker, group: &str) -> Result<Vec<Self>> {
        let topic = format!("{DLQ_PREFIX}{}", admin.access().group(group)?);
        let (address, mut found) = (broker.address(), Vec::new());
        for queues in holdings(admin, address, &[&topic], || ()) {
            for holding in queues?.into_iter().filter(|it| !it.held.is_empty()) {
                let queue = Queue::new(&topic, &broker.name, holding.id);
                found.push(Self {
                    marks: Marks::load(admin, address, &queue, &holding.held)?,
                    queue,
                    address: address.to_owned(),
                    held: holding.held,
                });
            }
        }
        Ok(found)
    }

    /// The queue.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The address of its broker.
    pub fn address(&self) -> &Endpoint {
        &self.address
    }

    /// The offsets of all letters, or only from the first that may wait.
    pub fn span(&self, with_redriven: bool) -> Range<u64> {
        match with_redriven {
            true => self.held.clone(),
            false => self.marks.below()..self.held.end,
        }
    }

    /// How many letters it holds.
    pub fn held(&self) -> u64 {
        self.held.end - self.held.start
    }

    /// How many no redrive has dealt with.
    pub fn waiting(&self) -> u64 {
        let unmarked = self.held.end.saturating_sub(self.marks.below());
        unmarked.saturating_sub(self.marks.done_out_of_turn())
    }

    /// Passes the letters at these offsets to `on`, in order, until that breaks.
    pub fn read(
        &self,
        admin: &mut Admin,
        mut offsets: Range<u64>,
        mut on: impl FnMut(Letter<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let (mut unpacker, mut is_stopped) = (Unpacker::default(), false);
        while !offsets.is_empty() && !is_stopped {
            let (address, queue) = (&self.address, &self.queue);
            let page = admin.pull(address, TOOLS_GROUP, queue, offsets.start, PAGE_RECORDS)?;
            for record in page.records()? {
                let offset = record.queue_offset();
                unpacker.unpack(record, queue.id, |message| {
                    if offsets.contains(&offset) && !is_stopped {
                        let is_redriven = self.marks.is_done(offset);
                        let letter = Letter {
                            record,
                            message,
                            is_redriven,
                        };
                        is_stopped = on(letter).is_break();
                    }
                });
            }
            offsets.start = page.next;
        }
        Ok(())
    }

    pub(super) fn marks(&mut self) -> &mut Marks {
        &mut self.marks
    }
}
