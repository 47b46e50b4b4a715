//! What a test publishes and reads back.

use std::fmt;

use ringpull_core::unstable::wire::{
    BatchEntries, Properties, encode_batch_entry, encode_property, sys_flag,
};

const INNER_BATCH: i32 = sys_flag::NEED_UNWRAP | sys_flag::INNER_BATCH;

/// One of a topic's queues.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId {
    broker: String,
    id: u32,
}

impl QueueId {
    /// Queue `id` on `broker`. The mock's brokers are called `broker-a`, `broker-b` and so on.
    pub fn new(broker: &str, id: u32) -> Self {
        let broker = broker.to_owned();
        Self { broker, id }
    }

    /// The broker's name.
    pub fn broker(&self) -> &str {
        &self.broker
    }

    /// The queue's number on its broker.
    pub fn id(&self) -> u32 {
        self.id
    }
}

/// A message to publish, or one read back from the mock.
///
/// ```
/// let message = ringpull_mock::Message::new("order 1")
///     .with_tag("paid")
///     .with_property("region", "eu");
/// assert_eq!(message.tag(), Some("paid"));
/// assert_eq!(message.property("region"), Some("eu"));
/// ```
#[derive(Clone, Default)]
pub struct Message {
    pub(crate) body: Vec<u8>,
    pub(crate) properties: Vec<u8>,
    /// The name of a property that could not be encoded. Publishing reports it.
    pub(crate) illegal_property: Option<String>,
    pub(crate) flag: i32,
    pub(crate) sys_flag: i32,
    pub(crate) born_ms: Option<i64>,
    pub(crate) reconsume_times: i32,
    pub(crate) bad_crc: bool,
}

impl Message {
    /// A message with no tag, keys or properties.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            ..Self::default()
        }
    }

    /// Sets the tag that subscriptions filter on.
    #[must_use]
    pub fn with_tag(self, tag: &str) -> Self {
        self.with_property("TAGS", tag)
    }

    /// Sets the keys, separated by spaces.
    #[must_use]
    pub fn with_keys(self, keys: &str) -> Self {
        self.with_property("KEYS", keys)
    }

    /// Sets a property. Publishing fails if its name or value is empty, or holds U+0001 or U+0002.
    #[must_use]
    pub fn with_property(mut self, name: &str, value: &str) -> Self {
        self.remove_property(name);
        // A producer may have left out the last separator.
        if self.properties.last().is_some_and(|&last| last != 2) {
            self.properties.push(2);
        }
        if encode_property(&mut self.properties, name, value).is_err() {
            self.illegal_property = Some(name.to_owned());
        }
        self
    }

    /// The body as stored: still compressed, if its producer compressed it.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        self.property("TAGS")
    }

    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&str> {
        Properties::new(&self.properties).get_str(name)
    }

    /// How often the message has been sent back for a retry.
    pub fn reconsume_times(&self) -> u32 {
        self.reconsume_times.try_into().unwrap_or(0)
    }

    /// Marks a message whose body is `count` batch entries.
    pub(crate) fn into_inner_batch(mut self, count: usize) -> Self {
        self.sys_flag |= INNER_BATCH;
        self.with_property("INNER_NUM", &count.to_string())
    }

    pub(crate) fn is_inner_batch(&self) -> bool {
        self.sys_flag & sys_flag::INNER_BATCH != 0
    }

    /// How many queue offsets the message takes.
    pub(crate) fn offset_count(&self) -> u64 {
        if !self.is_inner_batch() {
            return 1;
        }
        let stated = self.property("INNER_NUM").and_then(|n| n.parse().ok());
        let counted = || BatchEntries::new(&self.body).count() as u32;
        stated.unwrap_or_else(counted).max(1).into()
    }

    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.properties.len()
    }

    pub(crate) fn remove_property(&mut self, name: &str) {
        let properties = Properties::new(&self.properties);
        if properties.get(name).is_some() {
            let kept = properties.iter().filter(|(key, _)| *key != name.as_bytes());
            let pairs = kept.flat_map(|(key, value)| [key, &[1], value, &[2]].concat());
            self.properties = pairs.collect();
        }
    }
}

#[cfg(feature = "unstable")]
#[doc(hidden)]
impl Message {
    /// Adds bits to the system flag, for example to mark a body that the test has compressed.
    #[must_use]
    pub fn with_sys_flag(mut self, bits: i32) -> Self {
        self.sys_flag |= bits;
        self
    }

    /// Stores the message with a CRC that does not match its body.
    #[must_use]
    pub fn with_bad_crc(mut self) -> Self {
        self.bad_crc = true;
        self
    }

    /// Replaces the body and keeps the rest, for example to compress an inner batch.
    #[must_use]
    pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    /// One record that holds all of `entries`, and takes an offset for each.
    pub fn inner_batch(entries: &[Self]) -> Self {
        let mut batch = Self::default();
        for entry in entries {
            encode_batch_entry(&mut batch.body, entry.flag, &entry.body, &entry.properties)
                .expect("the entry's properties are too long");
        }
        batch.into_inner_batch(entries.len())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("body", &String::from_utf8_lossy(&self.body))
            .field("properties", &Properties::new(&self.properties))
            .field("reconsume_times", &self.reconsume_times)
            .finish_non_exhaustive()
    }
}
