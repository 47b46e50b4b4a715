//! A message as a handler sees it.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ringpull_core::unstable::name::{RETRY_PREFIX, without_namespace};
use ringpull_core::unstable::wire::operator::TraceResult;
use ringpull_core::unstable::wire::{Content, Properties, Record, property};

use super::reply::{Entry, SharedReply};
use crate::base::queue::MessageQueue;

/// A broker closes the connection on a frame of over 16 MiB. This leaves room for the header.
const MAX_COPY_BYTES: usize = 15 << 20;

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
        let queue = self.queue();
        let original = queue
            .wire_topic()
            .starts_with(RETRY_PREFIX)
            .then(|| self.property(property::RETRY_TOPIC));
        (queue.origin().or(original.flatten())).map_or(queue.topic(), |topic| {
            without_namespace(queue.namespace(), topic)
        })
    }

    /// The queue that the message was read from.
    #[inline]
    pub fn queue(&self) -> &'a MessageQueue {
        self.reply.tenure().queue()
    }

    /// The message's position in that queue.
    #[inline]
    pub fn queue_offset(&self) -> u64 {
        self.entry.sequence.wrapping_add(self.reply.offset_shift)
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
        self.raw_reconsume_times().max(0).unsigned_abs()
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

    /// Notes an attempt for the consume trace, if tracing is on and the producer did not opt out.
    #[cold]
    pub(crate) fn trace(&self, spent: Duration, result: TraceResult) {
        if let Some(tracer) = self.reply.tenure().tracer()
            && self.property("TRACE_ON") != Some("false")
        {
            tracer.note(
                &self.id(),
                self.raw_properties(),
                self.reconsume_times(),
                spent,
                result,
            );
        }
    }

    /// The count as it was stored, which a producer can make negative.
    #[inline]
    pub(crate) fn raw_reconsume_times(&self) -> i32 {
        self.entry.reconsume_times.load(Ordering::Relaxed)
    }

    /// What its retry copy or dead letter is made of. `None` if no broker takes a frame as large, which
    /// does not matter to a copy that `omits_body`.
    pub(crate) fn content_to_copy(&self, omits_body: bool) -> Option<Content<'a>> {
        let record = self.record();
        // A whole record goes as it was stored: decompressed, it might exceed the broker's limit.
        let (body, sys_flag) = match record.is_inner_batch() {
            true => (self.body(), 0),
            false => (record.body(), record.sys_flag()),
        };
        (omits_body || body.len() <= MAX_COPY_BYTES).then(|| Content {
            record,
            flag: self.flag(),
            body,
            properties: self.raw_properties(),
            sys_flag,
        })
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
