//! A small producer: one topic, at least once, in order within each queue.

use std::io::Write;

use ringpull_core::unstable::name::RETRY_PREFIX;
use ringpull_core::unstable::wire::{encode_batch_entry, encode_property, property};

use super::access::Access;
use super::client::Client;
use super::error::{Error, ErrorKind, Result};
use super::route::{Broker, look_up};
use super::sends::{Batch, Receipts, Sends};

/// A broker that creates topics on demand offers this one, and copies its settings.
const TEMPLATE_TOPIC: &str = "TBW102";
/// How many queues a send asks a new topic to have.
const NEW_TOPIC_QUEUES: u32 = 4;
const GROUP: &str = "ringpull-producer";
const BATCH_BYTES: usize = 256 * 1024;
/// Bounds the batches of all queues together.
const BUFFERED_BYTES_MAX: usize = 4 << 20;
/// Brokers refuse these in a batch.
const DELAY_PROPERTIES: [&str; 4] = [
    property::DELAY,
    property::TIMER_DELIVER_MS,
    property::TIMER_DELAY_MS,
    property::TIMER_DELAY_SEC,
];

/// A message to send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outgoing<'a> {
    /// The body. 5.x refuses an empty one.
    pub body: &'a [u8],
    /// The tag, or empty text.
    pub tag: &'a str,
    /// Lookup keys separated by spaces, or empty text.
    pub keys: &'a str,
    /// Further properties.
    pub properties: &'a [(&'a str, &'a str)],
}

impl<'a> Outgoing<'a> {
    /// A message with nothing but a body.
    pub fn new(body: &'a [u8]) -> Self {
        Self {
            body,
            ..Self::default()
        }
    }
}

/// Sends to one topic, taking its queues in turn.
///
/// Messages wait in a batch for their queue, so call [`flush`](Self::flush) at the end. An error
/// that is not [`ErrorKind::Invalid`] drops all that was not yet confirmed; the producer can
/// then go on, with the route that it has.
pub struct Producer {
    topic: String,
    masters: Vec<Sends>,
    /// The broker's name for each master.
    names: Vec<String>,
    receipts: Receipts,
    /// For each queue, the index of its master and the batch being filled.
    queues: Vec<(usize, Batch)>,
    next_queue: usize,
    buffered_bytes: usize,
    batch_messages: usize,
    window: usize,
    next_id: u128,
    properties: Vec<u8>,
}

impl Producer {
    /// The largest body that brokers take by default.
    pub const BODY_BYTES_MAX: usize = 4 << 20;

    /// Finds the topic. The first send creates a missing one, on brokers that allow that.
    pub fn new(access: &Access, topic: &str) -> Result<Self> {
        let (group, full_topic) = (access.group(GROUP)?, access.topic(topic)?);
        let (mut masters, mut names, mut queues) = (Vec::new(), Vec::new(), Vec::new());
        for broker in route_for_sending(access, topic)? {
            if let Some(master) = broker.master() {
                queues.extend((0..broker.write_queues).map(|id| (masters.len(), Batch::new(id))));
                masters.push(Sends::new(Client::new(access, master), &group, &full_topic));
                names.push(broker.name.clone());
            }
        }
        if queues.is_empty() {
            let text = format!("the topic {topic:?} has no writable queue on a master");
            return Err(Error::new(ErrorKind::Other, text));
        }
        // Brokers refuse a batch for a retry topic.
        let takes_batches = !topic.starts_with(RETRY_PREFIX);
        Ok(Self {
            batch_messages: if takes_batches { 256 } else { 1 },
            topic: full_topic,
            masters,
            names,
            receipts: Receipts::default(),
            next_queue: fastrand::usize(..queues.len()),
            queues,
            buffered_bytes: 0,
            window: 1,
            next_id: fastrand::u128(..),
            properties: Vec::new(),
        })
    }

    /// Sends only to this queue, counted from 0 across brokers in the order of their names.
    /// Call it before the first send.
    pub fn with_queue(mut self, index: usize) -> Result<Self> {
        if index >= self.queues.len() {
            let (topic, last) = (&self.topic, self.queues.len() - 1);
            let cause = format!("{topic:?} has queues 0 to {last}");
            return Err(Error::invalid("queue", &index.to_string(), cause));
        }
        (self.queues, self.next_queue) = (vec![self.queues.swap_remove(index)], 0);
        Ok(self)
    }

    /// The index of a queue, if the topic has it and it is writable.
    pub fn index_of(&self, broker: &str, queue_id: u32) -> Option<usize> {
        (self.queues.iter())
            .position(|(master, batch)| batch.queue_id == queue_id && self.names[*master] == broker)
    }

    /// Has the next message go to the queue with this index, which wraps around.
    pub fn turn_to(&mut self, index: usize) {
        self.next_queue = index % self.queues.len();
    }

    /// Puts at most this many messages in a request; the default is 256. With 1 no batch is used.
    #[must_use]
    pub fn with_batch(mut self, messages: usize) -> Self {
        self.batch_messages = messages.max(1);
        self
    }

    /// Allows this many requests in flight for each queue. Above the default of 1 a broker may
    /// store them out of order.
    #[must_use]
    pub fn with_window(mut self, requests: usize) -> Self {
        self.window = requests.max(1);
        self
    }

    /// Adds a message to the next queue's batch. It blocks only to make room.
    pub fn send(&mut self, message: &Outgoing<'_>) -> Result<()> {
        if message.body.len() > Self::BODY_BYTES_MAX {
            let limit = Self::BODY_BYTES_MAX;
            let text = format!("the body is over the limit of {limit} bytes");
            return Err(Error::new(ErrorKind::Invalid, text));
        }
        self.encode_properties(message)?;
        let queue = self.next_queue;
        let alone = (message.properties.iter()).any(|(name, _)| DELAY_PROPERTIES.contains(name));
        if alone || self.queues[queue].1.entries.len() + message.body.len() > BATCH_BYTES {
            self.send_batch(queue)?;
        }

        let (_, batch) = &mut self.queues[queue];
        let too_long = "the tag, keys and properties are over 32,767 bytes";
        encode_batch_entry(&mut batch.entries, 0, message.body, &self.properties)
            .map_err(|_| Error::new(ErrorKind::Invalid, too_long))?;
        batch.count += 1;
        let is_full = alone || batch.count >= self.batch_messages;
        self.buffered_bytes += message.body.len() + self.properties.len();
        self.next_queue = (queue + 1) % self.queues.len();
        if self.buffered_bytes >= BUFFERED_BYTES_MAX {
            self.dispatch()
        } else if is_full {
            self.send_batch(queue)
        } else {
            Ok(())
        }
    }

    /// Sends every batch now, however small, without waiting for their replies.
    pub fn dispatch(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        (0..self.queues.len()).try_for_each(|queue| self.send_batch(queue))
    }

    /// Sends every batch, and waits until brokers have stored them all.
    pub fn flush(&mut self) -> Result<()> {
        self.dispatch()?;
        let drained = (self.masters.iter_mut()).try_for_each(|it| it.drain(&mut self.receipts));
        drained.map_err(|error| self.give_up(error))
    }

    /// How many messages masters have stored, safely or not.
    pub fn stored(&self) -> u64 {
        let receipts = self.receipts();
        receipts.safe + receipts.unflushed + receipts.unreplicated
    }

    /// What brokers have said of the messages that they stored.
    pub fn receipts(&self) -> Receipts {
        self.receipts
    }

    fn send_batch(&mut self, queue: usize) -> Result<()> {
        let (master, batch) = &mut self.queues[queue];
        if batch.count == 0 {
            return Ok(());
        }
        let sent = self.masters[*master].send(batch.take(), self.window, &mut self.receipts);
        sent.map_err(|error| self.give_up(error))
    }

    fn give_up(&mut self, error: Error) -> Error {
        self.masters.iter_mut().for_each(Sends::abandon);
        self.queues.iter_mut().for_each(|it| drop(it.1.take()));
        error.during(format_args!("sending to {:?}", self.topic))
    }

    fn encode_properties(&mut self, message: &Outgoing<'_>) -> Result<()> {
        self.properties.clear();
        // Each message gets an id of 32 hex digits. To find one, mqadmin reads digits 21 to 28 as the
        // time to search from, so they are zero, which means the start of the month.
        self.next_id = self.next_id.wrapping_add(1);
        let (high, low) = ((self.next_id >> 16) & ((1 << 80) - 1), self.next_id as u16);
        let _ = write!(
            self.properties,
            "{}\u{1}{high:020X}00000000{low:04X}\u{2}",
            property::UNIQ_KEY
        );
        let known = [
            (property::TAGS, message.tag),
            (property::KEYS, message.keys),
        ];
        let known = known.iter().filter(|(_, value)| !value.is_empty());
        for (name, value) in known.chain(message.properties) {
            encode_property(&mut self.properties, name, value)
                .map_err(|cause| Error::invalid("property", &format!("{name}={value}"), cause))?;
        }
        Ok(())
    }
}

/// The topic's brokers, or if it is missing those that would create it.
fn route_for_sending(access: &Access, topic: &str) -> Result<Vec<Broker>> {
    let missing = match look_up(access, Some(topic)) {
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        other => return other,
    };
    let mut brokers =
        look_up(access, Some(TEMPLATE_TOPIC)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => missing.during("no broker creates topics on demand"),
            _ => error,
        })?;
    for broker in &mut brokers {
        broker.write_queues = broker.write_queues.min(NEW_TOPIC_QUEUES);
    }
    Ok(brokers)
}
