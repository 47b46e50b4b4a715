//! A handler, and what it is given.

use super::{Event, Outcome, Ticket};
use crate::allocation::Queue;
use crate::wire::{Properties, Record, property};

/// The application's side of a consumer. Both calls come from inside
/// [`poll`](super::Consumer::poll), and no byte moves while they run.
pub trait Handler {
    /// Handles one message. A message may come more than once.
    fn handle(&mut self, message: &Message<'_>) -> Outcome;

    /// Hears of a change or a fault. The consumer has no other way to say that something is wrong.
    fn report(&mut self, event: Event<'_>);
}

/// A message, borrowed from the receive buffer. Copy what a late answer needs.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub(super) queue: Queue<'a>,
    pub(super) is_retry: bool,
    pub(super) record: Record<'a>,
    pub(super) ticket: Ticket,
    pub(super) flag: i32,
    pub(super) body: &'a [u8],
    pub(super) properties: Properties<'a>,
}

impl<'a> Message<'a> {
    /// The body, expanded if it was compressed.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The topic that the producer sent it to, also when it is retried.
    pub fn topic(&self) -> &'a str {
        self.is_retry
            .then(|| self.properties.get_str(property::RETRY_TOPIC))
            .flatten()
            .unwrap_or(self.queue.topic())
    }

    /// The tag.
    pub fn tag(&self) -> Option<&'a str> {
        self.properties.get_str(property::TAGS)
    }

    /// The producer's properties and [RocketMQ's own](property).
    pub fn properties(&self) -> Properties<'a> {
        self.properties
    }

    /// The queue that it was read from, which for a retry is one of the retry topic.
    pub fn queue(&self) -> Queue<'a> {
        self.queue
    }

    /// The position in that queue.
    pub fn queue_offset(&self) -> u64 {
        self.ticket.offset()
    }

    /// What to keep for a late answer: see [`Outcome::Later`].
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// How often it has been through the retry topic.
    pub fn reconsume_times(&self) -> u32 {
        self.record.reconsume_times().try_into().unwrap_or(0)
    }

    /// When the broker stored it, in milliseconds since the Unix epoch.
    pub fn store_ms(&self) -> i64 {
        self.record.store_ms()
    }
}
