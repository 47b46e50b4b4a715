//! Messages and tickets for a user's unit tests, with no broker, socket or thread.

use std::fmt;
use std::sync::Arc;

use ringpull_core::unstable::wire::{NewRecord, Record, encode_property, property};

use crate::base::queue::MessageQueue;
use crate::handoff::body::single_reply;
use crate::handoff::handler::{Batch, Handler, Outcome, Ticket};
use crate::handoff::inbox::Inbox;
use crate::handoff::message::Message;
use crate::handoff::reply::{SharedReply, Tenure};
use crate::handoff::state::Stage;

const WORKER: u16 = 0;

/// Describes a message for a unit test. [`build`](Self::build) or [`TestBatch::new`] makes it.
///
/// By default it lies in queue 0 of `broker-a`, and has no tag, keys or properties.
///
/// ```
/// use ringpull::{Message, Outcome, TestMessage};
///
/// fn bill(message: &Message<'_>) -> Outcome {
///     if message.tag() == Some("paid") { Outcome::Ack } else { Outcome::DeadLetter }
/// }
///
/// let paid = TestMessage::new("orders", "order 1").tag("paid").build();
/// assert_eq!(bill(&paid.message(0)), Outcome::Ack);
///
/// let ticket = paid.ticket(0);
/// assert_eq!(paid.outcome(0), None);
/// ticket.retry();
/// assert_eq!(paid.outcome(0), Some(Outcome::Retry));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TestMessage {
    queue: MessageQueue,
    offset: Option<u64>,
    body: Vec<u8>,
    properties: Vec<(String, String)>,
    reconsume_times: u32,
    flag: i32,
    born_ms: i64,
    store_ms: i64,
}

impl TestMessage {
    /// A message of `topic`.
    pub fn new(topic: &str, body: impl AsRef<[u8]>) -> Self {
        Self {
            queue: MessageQueue::new("", topic, "broker-a", 0),
            offset: None,
            body: body.as_ref().to_vec(),
            properties: Vec::new(),
            reconsume_times: 0,
            flag: 0,
            born_ms: 0,
            store_ms: 0,
        }
    }

    /// Sets the [`tag`](Message::tag).
    pub fn tag(self, tag: &str) -> Self {
        self.property(property::TAGS, tag)
    }

    /// Adds one of the [`keys`](Message::keys).
    pub fn key(self, key: &str) -> Self {
        let earlier = self.properties.iter().find(|it| it.0 == property::KEYS);
        let keys = earlier.map_or(key.to_owned(), |(_, keys)| format!("{keys} {key}"));
        self.property(property::KEYS, &keys)
    }

    /// Sets the [`sharding_key`](Message::sharding_key).
    pub fn sharding_key(self, key: &str) -> Self {
        self.property(property::SHARDING_KEY, key)
    }

    /// Sets the [`id`](Message::id).
    pub fn id(self, id: &str) -> Self {
        self.property(property::UNIQ_KEY, id)
    }

    /// Sets a [`property`](Message::property).
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties.retain(|it| it.0 != name);
        self.properties.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Puts it in this queue of its topic.
    pub fn queue(mut self, broker: &str, id: u32) -> Self {
        self.queue = MessageQueue::new("", self.queue.topic(), broker, id);
        self
    }

    /// Sets the [`queue_offset`](Message::queue_offset). The default follows that of the message
    /// before it in its batch, or is 0.
    pub fn queue_offset(mut self, offset: u64) -> Self {
        self.offset = Some(offset);
        self
    }

    /// Sets [`reconsume_times`](Message::reconsume_times).
    pub fn reconsume_times(mut self, count: u32) -> Self {
        self.reconsume_times = count;
        self
    }

    /// Sets the [`flag`](Message::flag).
    pub fn flag(mut self, flag: i32) -> Self {
        self.flag = flag;
        self
    }

    /// Sets [`born_ms`](Message::born_ms).
    pub fn born_ms(mut self, time_ms: i64) -> Self {
        self.born_ms = time_ms;
        self
    }

    /// Sets [`store_ms`](Message::store_ms).
    pub fn store_ms(mut self, time_ms: i64) -> Self {
        self.store_ms = time_ms;
        self
    }

    /// A batch of this one message. It panics as [`TestBatch::new`] does.
    #[track_caller]
    pub fn build(self) -> TestBatch {
        TestBatch::new([self])
    }

    /// Takes the path of a stored record, so that a handler sees just what it would in production.
    fn store(&self, offset: u64) -> Result<SharedReply, Box<dyn std::error::Error>> {
        let (mut properties, mut bytes) = (Vec::new(), Vec::new());
        for (name, value) in &self.properties {
            encode_property(&mut properties, name, value)
                .map_err(|error| format!("property {name:?}: {error}"))?;
        }
        let record = NewRecord {
            topic: self.queue.topic(),
            queue_id: self.queue.id(),
            queue_offset: offset,
            commit_log_offset: offset,
            flag: self.flag,
            born_ms: self.born_ms,
            store_ms: self.store_ms,
            reconsume_times: self.reconsume_times.try_into().unwrap_or(i32::MAX),
            body: &self.body,
            properties: &properties,
            ..NewRecord::default()
        };
        record.encode(&mut bytes)?;
        Ok(single_reply(Record::parse(&bytes)?, usize::MAX)?)
    }
}

/// Messages of one queue that have just been delivered, and what has been answered for each.
///
/// ```
/// use ringpull::{Outcome, TestBatch, TestMessage, Ticket, Tickets};
///
/// let batch = TestBatch::new(["250", "lots"].map(|body| TestMessage::new("payments", body)));
/// batch.run(&mut Tickets(|ticket: Ticket| match ticket.message().body() {
///     b"250" => ticket.ack(),
///     _ => ticket.settle(Outcome::DeadLetter),
/// }));
/// assert_eq!(batch.outcomes(), [Some(Outcome::Ack), Some(Outcome::DeadLetter)]);
/// ```
pub struct TestBatch(Arc<SharedReply>);

impl TestBatch {
    /// # Panics
    ///
    /// If no consumer could be given such a batch: it is empty, its messages are of several queues,
    /// their offsets do not ascend, or a broker could not store one.
    #[track_caller]
    pub fn new(messages: impl IntoIterator<Item = TestMessage>) -> Self {
        let (mut reply, mut queue, mut next) = (SharedReply::default(), None, 0);
        for message in messages {
            let offset = message.offset.unwrap_or(next);
            assert!(offset >= next, "a batch's offsets must ascend");
            let is_alike = *queue.get_or_insert(message.queue.clone()) == message.queue;
            assert!(is_alike, "a batch's messages must be of one queue");
            let stored = match message.store(offset) {
                Ok(stored) => stored,
                Err(error) => panic!("no broker could store this message: {error}"),
            };
            stored.entries[0].state.set(Stage::Running(WORKER));
            reply.buffer.resize(reply.filled + stored.filled, 0);
            reply.copy_entries(&stored, stored.entries.iter());
            next = offset.saturating_add(1);
        }
        let queue = queue.expect("a batch has at least one message");
        reply.tenure = Some(Tenure::new(queue, None, Inbox::new(), None));
        Self(Arc::new(reply))
    }

    /// The message at `index`. It panics if there is none.
    #[track_caller]
    pub fn message(&self, index: usize) -> Message<'_> {
        Message::new(&self.0, &self.0.entries[index])
    }

    /// The ticket of the message at `index`. It panics if that has one already, or is answered for.
    #[track_caller]
    pub fn ticket(&self, index: usize) -> Ticket {
        let ticket = self.batch().ticket(index);
        ticket.expect("there is no such message, or it has a ticket or an answer already")
    }

    /// All the messages, as a [`Handler`] is given them.
    pub fn batch(&self) -> Batch<'_> {
        Batch::new(&self.0, 0..self.0.entries.len(), WORKER)
    }

    /// Runs `handler` as a worker would: on batches of up to its [`batch_size`](Handler::batch_size),
    /// and then [`flush`](Handler::flush). A panic is not caught, so that it fails the test.
    pub fn run(&self, handler: &mut impl Handler) {
        let (len, size) = (self.0.entries.len(), handler.batch_size().max(1));
        for first in (0..len).step_by(size) {
            let batch = Batch::new(&self.0, first..len.min(first.saturating_add(size)), WORKER);
            batch.settle_rest(handler.handle(&batch));
        }
        handler.flush();
    }

    /// The answer for the message at `index`, once there is one. It panics if there is no such message.
    #[track_caller]
    pub fn outcome(&self, index: usize) -> Option<Outcome> {
        match self.0.entries[index].state.stage() {
            Stage::Acked => Some(Outcome::Ack),
            Stage::Retry(0) => Some(Outcome::Retry),
            Stage::Retry(level) => Some(Outcome::RetryAtLevel(level)),
            Stage::DeadLetter => Some(Outcome::DeadLetter),
            Stage::Released => Some(Outcome::Release),
            _ => None,
        }
    }

    /// The [`outcome`](Self::outcome) of each message.
    pub fn outcomes(&self) -> Vec<Option<Outcome>> {
        Vec::from_iter((0..self.0.entries.len()).map(|index| self.outcome(index)))
    }
}

impl fmt::Debug for TestBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.batch().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_shows_all_that_it_was_given() {
        let message = TestMessage::new("orders", "second")
            .tag("due")
            .tag("paid")
            .key("a")
            .key("b");
        let message = message
            .sharding_key("ann")
            .id("ID")
            .property("region", "eu")
            .flag(7);
        let message = message
            .queue_offset(60)
            .reconsume_times(2)
            .born_ms(5)
            .store_ms(6);
        let messages = [
            TestMessage::new("orders", "first"),
            message,
            TestMessage::new("orders", ""),
        ];
        let batch = TestBatch::new(messages.map(|it| it.queue("broker-b", 3)));
        let places = Vec::from_iter(
            (&batch.batch())
                .into_iter()
                .map(|it| (it.queue_offset(), it.body())),
        );
        assert_eq!(places, [(0, &b"first"[..]), (60, b"second"), (61, b"")]);
        let it = batch.message(1);
        assert_eq!(it.queue().to_string(), "orders/broker-b/3");
        assert_eq!(
            (it.topic(), it.tag(), &*it.id()),
            ("orders", Some("paid"), "ID")
        );
        assert_eq!(
            (it.sharding_key(), it.property("region")),
            (Some("ann"), Some("eu"))
        );
        assert!(it.keys().eq(["a", "b"]));
        assert_eq!(
            (it.flag(), it.reconsume_times(), it.born_ms(), it.store_ms()),
            (7, 2, 5, 6)
        );
    }

    #[test]
    fn a_handler_gets_batches_of_its_size_and_tickets_stay_open() {
        #[derive(Default)]
        struct Pairs(Vec<Ticket>, Vec<usize>);
        impl Handler for Pairs {
            fn batch_size(&self) -> usize {
                2
            }

            fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
                self.0.extend(batch.ticket(1));
                self.1.push(batch.len());
                Outcome::RetryAtLevel(4)
            }
        }
        let batch = TestBatch::new([""; 3].map(|body| TestMessage::new("t", body)));
        let (mut handler, later) = (Pairs::default(), Some(Outcome::RetryAtLevel(4)));
        batch.run(&mut handler);
        assert_eq!(
            (batch.outcomes(), &handler.1[..]),
            (vec![later, None, later], &[2, 1][..])
        );
        drop(handler);
        assert_eq!(batch.outcome(1), Some(Outcome::Retry));
    }

    #[test]
    #[should_panic = "no broker could store this message: property \"TAGS\""]
    fn a_message_that_could_not_exist_is_refused() {
        TestMessage::new("orders", "").tag("").build();
    }
}
