//! A small producer: one topic, at least once, in order within each queue.

mod link;

use std::io::Write;

use ringpull_core::unstable::name::RETRY_PREFIX;
use ringpull_core::unstable::wire::{encode_batch_entry, encode_property, property};

use self::link::{Batch, Link, Sender};
use super::{Access, Error, ErrorKind, Result, Route};

/// A broker that creates topics on demand offers this one, and copies its settings.
const TEMPLATE_TOPIC: &str = "TBW102";
/// How many queues a send asks a new topic to have.
const NEW_TOPIC_QUEUES: u32 = 4;
const DEFAULT_GROUP: &str = "ringpull-producer";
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

/// Counts of the messages that masters have stored. Consumers get all of them, so sending one
/// again would repeat it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipts {
    /// As safe as the broker is set to make them.
    pub safe: u64,
    /// The broker is set to flush before it answers, and that timed out (code 10).
    pub unflushed: u64,
    /// The broker is set to wait for a slave, and has none or timed out (codes 11 and 12).
    pub unreplicated: u64,
}

/// Sends to one topic, taking its queues in turn.
///
/// Messages wait in a batch for their queue, so call [`flush`](Self::flush) at the end. An error
/// that is not [`ErrorKind::Invalid`] drops all that was not yet confirmed; the producer can
/// then go on, with the route that it has.
pub struct Producer {
    sender: Sender,
    links: Vec<Link>,
    /// The batch being filled for each queue, and the index of its link.
    lanes: Vec<(usize, Batch)>,
    next_lane: usize,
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
        let sender = Sender {
            access: access.clone(),
            group: access.group(DEFAULT_GROUP)?,
            topic: access.topic(topic)?,
        };
        let (mut links, mut lanes) = (Vec::new(), Vec::new());
        for broker in route_for_sending(access, topic)?.brokers {
            if let Some(master) = broker.master() {
                let batch = |queue_id| {
                    (
                        links.len(),
                        Batch {
                            queue_id,
                            ..Batch::default()
                        },
                    )
                };
                lanes.extend((0..broker.writable_queues).map(batch));
                links.push(Link::new(master));
            }
        }
        if lanes.is_empty() {
            let text = format!("the topic {topic:?} has no writable queue on a master");
            return Err(Error::new(ErrorKind::Other, text));
        }
        Ok(Self {
            batch_messages: if topic.starts_with(RETRY_PREFIX) {
                1
            } else {
                256
            },
            sender,
            links,
            next_lane: fastrand::usize(..lanes.len()),
            lanes,
            buffered_bytes: 0,
            window: 1,
            next_id: fastrand::u128(..),
            properties: Vec::new(),
        })
    }

    /// Sends only to this queue, counted from 0 across brokers in the order of their names.
    /// Call it before the first send.
    pub fn with_queue(mut self, index: usize) -> Result<Self> {
        if index >= self.lanes.len() {
            let cause = format!(
                "{:?} has queues 0 to {}",
                self.sender.topic,
                self.lanes.len() - 1
            );
            return Err(Error::invalid("queue", &index.to_string(), cause));
        }
        (self.lanes, self.next_lane) = (vec![self.lanes.swap_remove(index)], 0);
        Ok(self)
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
            let text = format!(
                "the body is over the limit of {} bytes",
                Self::BODY_BYTES_MAX
            );
            return Err(Error::new(ErrorKind::Invalid, text));
        }
        self.encode_properties(message)?;
        let lane = self.next_lane;
        let alone = (message.properties.iter()).any(|(name, _)| DELAY_PROPERTIES.contains(name));
        if alone || self.lanes[lane].1.entries.len() + message.body.len() > BATCH_BYTES {
            self.guarded(|this| this.send_lane(lane))?;
        }

        let batch = &mut self.lanes[lane].1;
        encode_batch_entry(&mut batch.entries, 0, message.body, &self.properties).map_err(
            |_| {
                Error::new(
                    ErrorKind::Invalid,
                    "the tag, keys and properties are over 32,767 bytes",
                )
            },
        )?;
        batch.count += 1;
        let is_full = alone || batch.count >= self.batch_messages;
        self.buffered_bytes += message.body.len() + self.properties.len();
        self.next_lane = (lane + 1) % self.lanes.len();
        if self.buffered_bytes >= BUFFERED_BYTES_MAX {
            self.dispatch()
        } else if is_full {
            self.guarded(|this| this.send_lane(lane))
        } else {
            Ok(())
        }
    }

    /// Sends every batch now, however small, without waiting for their replies.
    pub fn dispatch(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        self.guarded(|this| (0..this.lanes.len()).try_for_each(|lane| this.send_lane(lane)))
    }

    /// Sends every batch, and waits until brokers have stored them all.
    pub fn flush(&mut self) -> Result<()> {
        self.dispatch()?;
        self.guarded(|this| {
            this.links
                .iter_mut()
                .try_for_each(|link| link.drain(&this.sender))
        })
    }

    /// How many messages masters have stored, safely or not.
    pub fn stored(&self) -> u64 {
        let receipts = self.receipts();
        receipts.safe + receipts.unflushed + receipts.unreplicated
    }

    /// What brokers have said of the messages that they stored.
    pub fn receipts(&self) -> Receipts {
        (self.links.iter()).fold(Receipts::default(), |sum, link| Receipts {
            safe: sum.safe + link.stored.safe,
            unflushed: sum.unflushed + link.stored.unflushed,
            unreplicated: sum.unreplicated + link.stored.unreplicated,
        })
    }

    fn send_lane(&mut self, lane: usize) -> Result<()> {
        let (link, batch) = &mut self.lanes[lane];
        if batch.count == 0 {
            return Ok(());
        }
        let empty = Batch {
            queue_id: batch.queue_id,
            ..Batch::default()
        };
        let link = &mut self.links[*link];
        link.send(&self.sender, std::mem::replace(batch, empty), self.window)?;
        link.transmit(&self.sender)
    }

    fn guarded(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        action(self).map_err(|error| {
            self.links.iter_mut().for_each(Link::reset);
            for (_, batch) in &mut self.lanes {
                *batch = Batch {
                    queue_id: batch.queue_id,
                    ..Batch::default()
                };
            }
            error.during(format_args!("sending to {:?}", self.sender.topic))
        })
    }

    fn encode_properties(&mut self, message: &Outgoing<'_>) -> Result<()> {
        self.properties.clear();
        // mqadmin reads digits 21 to 28 as the time to search from. Zero is the month's start.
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

fn route_for_sending(access: &Access, topic: &str) -> Result<Route> {
    match Route::look_up(access, Some(topic)) {
        Err(missing) if missing.kind() == ErrorKind::NotFound => {
            let mut route = Route::look_up(access, Some(TEMPLATE_TOPIC)).map_err(|error| {
                match error.kind() {
                    ErrorKind::NotFound => missing.during("no broker creates topics on demand"),
                    _ => error,
                }
            })?;
            for broker in &mut route.brokers {
                broker.writable_queues = broker.writable_queues.min(NEW_TOPIC_QUEUES);
            }
            Ok(route)
        }
        other => other,
    }
}
