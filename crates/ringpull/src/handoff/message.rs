//! A message as a handler sees it, and the queue that it came from.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringpull_core::unstable::name::{RETRY_PREFIX, without_namespace};
use ringpull_core::unstable::wire::{Properties, Record, property};

use crate::handoff::{Entry, SharedReply};

/// One queue of a topic on one broker. Cloning it is cheap.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MessageQueue(Arc<Names>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Names {
    wire_topic: Box<str>,
    broker: Box<str>,
    id: u32,
    topic: Box<str>,
    namespace: Box<str>,
}

impl MessageQueue {
    pub(crate) fn new(namespace: &str, wire_topic: &str, broker: &str, id: u32) -> Self {
        let (topic, namespace) = (
            without_namespace(namespace, wire_topic).into(),
            namespace.into(),
        );
        Self(Arc::new(Names {
            wire_topic: wire_topic.into(),
            broker: broker.into(),
            id,
            topic,
            namespace,
        }))
    }

    /// The topic, without its namespace. Retried messages come from the group's `%RETRY%` topic.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// The broker's name.
    pub fn broker(&self) -> &str {
        &self.0.broker
    }

    /// The queue's number on that broker.
    pub fn id(&self) -> u32 {
        self.0.id
    }

    /// The topic as the broker knows it.
    pub(crate) fn wire_topic(&self) -> &str {
        &self.0.wire_topic
    }
}

/// Writes `topic/broker/id`.
impl fmt::Display for MessageQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}/{}",
            self.topic(),
            self.broker().escape_debug(),
            self.id()
        )
    }
}

impl fmt::Debug for MessageQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A view of one message in the buffer that it was received in. Properties are parsed on request.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    reply: &'a SharedReply,
    entry: &'a Entry,
}

impl<'a> Message<'a> {
    #[inline]
    pub(crate) fn new(reply: &'a SharedReply, entry: &'a Entry) -> Self {
        Self { reply, entry }
    }

    /// The body, decompressed, with its checksum verified.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.reply.bytes(self.entry.body)
    }

    /// The topic that the message was sent to, without its namespace, also when it is retried.
    pub fn topic(&self) -> &'a str {
        let names = &self.queue().0;
        let original = names
            .wire_topic
            .starts_with(RETRY_PREFIX)
            .then(|| self.property(property::RETRY_TOPIC));
        original.flatten().map_or(&names.topic, |topic| {
            without_namespace(&names.namespace, topic)
        })
    }

    /// The queue that the message was read from.
    #[inline]
    pub fn queue(&self) -> &'a MessageQueue {
        &self.reply.tenure().queue
    }

    /// The message's position in that queue.
    #[inline]
    pub fn queue_offset(&self) -> u64 {
        self.entry.offset
    }

    /// The id that the producer gave, which stays the same across retries. Without one, it is the
    /// [`offset_id`](Self::offset_id).
    pub fn id(&self) -> Cow<'a, str> {
        self.property(property::UNIQ_KEY)
            .map_or_else(|| self.offset_id().into(), Cow::Borrowed)
    }

    /// The id that names this stored copy by its broker and its place in the commit log.
    pub fn offset_id(&self) -> String {
        self.record().offset_id().to_string()
    }

    /// The tag.
    pub fn tag(&self) -> Option<&'a str> {
        self.property(property::TAGS)
    }

    /// The keys that the message is indexed by.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.property(property::KEYS)
            .unwrap_or("")
            .split(' ')
            .filter(|key| !key.is_empty())
    }

    /// The key that the producer ordered the message by.
    pub fn sharding_key(&self) -> Option<&'a str> {
        self.property(property::SHARDING_KEY)
    }

    /// One property, the user's or the system's. A value that is not UTF-8 counts as absent.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        self.raw_properties().get_str(name)
    }

    /// All properties, in their stored order. Bytes that are not UTF-8 are replaced.
    pub fn properties(&self) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> + use<'a> {
        let pairs = self.raw_properties().iter();
        pairs.map(|(name, value)| {
            (
                String::from_utf8_lossy(name),
                String::from_utf8_lossy(value),
            )
        })
    }

    /// How many attempts have failed before this one.
    #[inline]
    pub fn reconsume_times(&self) -> u32 {
        self.entry
            .reconsume_times
            .load(Ordering::Relaxed)
            .max(0)
            .unsigned_abs()
    }

    /// The number that the producer's application set.
    pub fn flag(&self) -> i32 {
        self.entry.flag
    }

    /// When the producer made the message, in milliseconds since the Unix epoch.
    pub fn born_ms(&self) -> i64 {
        self.record().born_ms()
    }

    /// When the broker stored it, in milliseconds since the Unix epoch.
    pub fn store_ms(&self) -> i64 {
        self.record().store_ms()
    }

    /// The producer's address, as the broker saw it.
    pub fn born_host(&self) -> SocketAddr {
        self.record().born_host()
    }

    /// The address of the broker that stored it.
    pub fn store_host(&self) -> SocketAddr {
        self.record().store_host()
    }

    pub(crate) fn record(&self) -> Record<'a> {
        self.reply.record(self.entry)
    }

    pub(crate) fn raw_properties(&self) -> Properties<'a> {
        Properties::new(self.reply.bytes(self.entry.properties))
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("queue", self.queue())
            .field("offset", &self.queue_offset())
            .field("id", &self.id())
            .field("body_len", &self.body().len())
            .finish_non_exhaustive()
    }
}
