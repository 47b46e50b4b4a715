//! A message to be sent, and its bytes on the wire.

use super::outcome::SendFault;
use crate::filter::java_hash;
use crate::name::validate_topic;
use crate::storage::List;
use crate::wire::code::request;
use crate::wire::record_writer::encode_property;
use crate::wire::{Digits, Envelope, Error, Format, FrameWriter, HAS_OS, Head, property};

/// Brokers want a producer group, and use it only for transactions.
const GROUP: &str = "ringpull-producer";

/// A broker that makes topics on demand offers this one, and copies its settings.
pub(super) const TEMPLATE_TOPIC: &str = "TBW102";
/// No topic can have this name.
const NO_TEMPLATE: &str = ".";

/// A message to publish.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct NewMessage<'a> {
    topic: &'a str,
    body: &'a [u8],
    tag: &'a str,
    keys: &'a str,
    sharding_key: &'a str,
    delay_level: u8,
    properties: &'a [(&'a str, &'a str)],
}

impl<'a> NewMessage<'a> {
    /// A message for a topic that exists. The body must not be empty.
    pub const fn new(topic: &'a str, body: &'a [u8]) -> Self {
        Self {
            topic,
            body,
            tag: "",
            keys: "",
            sharding_key: "",
            delay_level: 0,
            properties: &[],
        }
    }

    /// Sets the tag that consumers filter by.
    pub const fn tag(mut self, tag: &'a str) -> Self {
        self.tag = tag;
        self
    }

    /// Sets the key by which an operator finds the message, or several with spaces between them.
    pub const fn key(mut self, keys: &'a str) -> Self {
        self.keys = keys;
        self
    }

    /// Messages with one sharding key are stored in order, in the queue that Java's
    /// `SelectMessageQueueByHash` picks for that string. Others take the queues in turn.
    pub const fn sharding_key(mut self, key: &'a str) -> Self {
        self.sharding_key = key;
        self
    }

    /// Delays delivery by one of the broker's levels, from 1 (1 s) to 18 (2 h).
    pub const fn delay_level(mut self, level: u8) -> Self {
        self.delay_level = level;
        self
    }

    /// Sets further properties, as names and values.
    pub const fn properties(mut self, properties: &'a [(&'a str, &'a str)]) -> Self {
        self.properties = properties;
        self
    }

    pub(crate) fn topic(&self) -> &'a str {
        self.topic
    }

    pub(crate) fn key_hash(&self) -> Option<i32> {
        (!self.sharding_key.is_empty()).then(|| java_hash(self.sharding_key))
    }

    /// Appends the body and then the properties, and returns the size of the body.
    pub(crate) fn encode(
        &self,
        id: MessageId,
        out: &mut impl List<u8>,
    ) -> Result<usize, SendFault> {
        validate_topic(self.topic).map_err(|_| SendFault::BadTopic)?;
        if self.body.is_empty() {
            return Err(SendFault::EmptyBody);
        }
        let no_room = SendFault::TooSmall("MESSAGE");
        out.try_extend(self.body).map_err(|_| no_room)?;
        let (id, mut level) = (id.digits(), Digits::new());
        let level = match self.delay_level {
            0 => "",
            number => level.format(i64::from(number)),
        };
        let ours = [
            (property::UNIQ_KEY, str::from_utf8(&id).unwrap_or_default()),
            (property::TAGS, self.tag),
            (property::KEYS, self.keys),
            (property::SHARDING_KEY, self.sharding_key),
            (property::DELAY, level),
        ];
        let ours = ours.iter().filter(|(_, value)| !value.is_empty());
        for (name, value) in ours.chain(self.properties) {
            encode_property(out, name, value).map_err(|error| match error {
                Error::Full => no_room,
                _ => SendFault::BadProperty,
            })?;
        }
        Ok(self.body.len())
    }
}

/// The id that consumers see: the producer's seed, and how many messages it sent before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(pub u64, pub u32);

impl MessageId {
    /// The id as text. To find a message, `mqadmin` reads digits 21 to 28 as the time to search from.
    /// Zeros there mean the start of the month.
    #[inline]
    pub fn digits(self) -> [u8; 32] {
        let Self(seed, count) = self;
        let words = [
            (seed >> 32) as u32,
            seed as u32,
            count & !0xFFFF,
            count & 0xFFFF,
        ];
        core::array::from_fn(|at| {
            let digit = words[at / 8] >> (28 - at % 8 * 4) & 0xF;
            b"0123456789ABCDEF"[digit as usize]
        })
    }
}

/// Where one attempt of a send goes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Attempt<'a> {
    /// The broker's index and name, and its master's address.
    pub broker: u16,
    pub broker_name: &'a str,
    pub address: &'a str,
    pub topic: &'a str,
    pub queue_id: u32,
    pub opaque: i32,
    pub form: Form,
    /// How many queues a broker that lacks the topic is to give it, or 0 if it is to refuse.
    pub new_topic_queues: u8,
}

/// Which request an attempt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One message.
    Single,
    /// Entries, of which there may be just one.
    Batch,
    /// A question that stores nothing. Its answer tells the broker's release.
    Probe,
}

/// What a driver holds for one send.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Payload<'a> {
    /// In a [`Form::Batch`] the entries, which hold the properties too.
    pub body: &'a [u8],
    pub properties: &'a str,
    pub born_ms: i64,
    pub sys_flag: i32,
}

impl Payload<'_> {
    /// Appends the request as one frame, or leaves `out` as it was.
    // No variant of `Request`, since every firmware links all of those.
    pub fn encode(
        &self,
        attempt: &Attempt<'_>,
        envelope: Envelope<'_>,
        out: &mut impl List<u8>,
    ) -> Result<(), Error> {
        let code = match attempt.form {
            Form::Probe if HAS_OS => request::MAX_OFFSET,
            Form::Batch if HAS_OS => request::SEND_BATCH,
            _ => request::SEND,
        };
        let mut frame = FrameWriter::new(out, Head::request(Format::Binary, code, envelope.opaque));
        if code == request::MAX_OFFSET {
            frame
                .field("topic", attempt.topic)
                .number("queueId", attempt.queue_id.into())
                .field("bname", attempt.broker_name);
            envelope.seal(&mut frame);
            return frame.finish();
        }
        // A broker that lacks the topic makes it from the template. Without one, a route that is out
        // of date cannot bring a deleted topic back.
        let template = match attempt.new_topic_queues {
            0 => NO_TEMPLATE,
            _ => TEMPLATE_TOPIC,
        };
        frame
            .field("a", GROUP)
            .field("b", attempt.topic)
            .field("c", template)
            .number("d", attempt.new_topic_queues.max(1).into())
            .number("e", attempt.queue_id.into())
            .number("f", self.sys_flag.into())
            .number("g", self.born_ms)
            .field("h", "0")
            .field("i", self.properties)
            // A proxy passes the request on to this broker.
            .field("n", attempt.broker_name);
        if code == request::SEND_BATCH {
            frame.field("m", "true");
        }
        envelope.seal(&mut frame);
        frame.body(self.body);
        frame.finish()
    }
}
