//! A message to publish.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, SystemTime};

use ringpull_core::unstable::filter::java_hash;
use ringpull_core::wire::property;

use crate::base::queue::MessageQueue;
use crate::base::time::millis;

/// A message for a [`Producer`](crate::Producer). It borrows or owns its parts, as they are given.
///
/// ```
/// use ringpull::NewMessage;
///
/// let order = 17;
/// let message = NewMessage::new("results", b"{}")
///     .tag("paid")
///     .key(format!("o-{order}"))
///     .sharding_key("ann")
///     .property("region", "eu");
/// ```
#[derive(Clone)]
#[must_use = "nothing is sent until a producer is given it"]
pub struct NewMessage<'a, B = &'a [u8]> {
    body: B,
    label: Label<'a>,
}

/// All of a message but its body.
#[derive(Clone, Debug, Default)]
pub(crate) struct Label<'a> {
    topic: Cow<'a, str>,
    tag: Cow<'a, str>,
    keys: Cow<'a, str>,
    sharding_key: Cow<'a, str>,
    /// The property that holds the message back.
    delay: Option<(&'static str, Box<str>)>,
    properties: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    queue: Option<MessageQueue>,
}

impl<'a, B: AsRef<[u8]>> NewMessage<'a, B> {
    /// A message for `topic`, named without its namespace. The body is bytes or text, and not empty.
    #[inline]
    pub fn new(topic: impl Into<Cow<'a, str>>, body: B) -> Self {
        let label = Label {
            topic: topic.into(),
            ..Label::default()
        };
        Self { body, label }
    }

    /// Sets the tag that consumers filter by. Empty text is no tag.
    #[inline]
    pub fn tag(mut self, tag: impl Into<Cow<'a, str>>) -> Self {
        self.label.tag = tag.into();
        self
    }

    /// Adds a key by which an operator finds the message, or several with spaces between them.
    #[inline]
    pub fn key(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        let (key, keys) = (key.into(), &mut self.label.keys);
        if keys.is_empty() {
            *keys = key;
        } else if !key.is_empty() {
            keys.to_mut().extend([" ", &key]);
        }
        self
    }

    /// Messages with one sharding key are stored in the order in which they were given, in the queue
    /// that Java's `SelectMessageQueueByHash` picks for that string. Empty text is no key.
    #[inline]
    pub fn sharding_key(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.label.sharding_key = key.into();
        self
    }

    /// Sends to this queue of the topic and no other, in order. [`Producer::queues`](crate::Producer::queues)
    /// lists them. A sharding key is then only passed on to consumers.
    pub fn queue(mut self, queue: &MessageQueue) -> Self {
        self.label.queue = Some(queue.clone());
        self
    }

    /// Adds a property, for consumers and SQL92 filters. Neither part may be empty.
    #[inline]
    pub fn property(
        mut self,
        name: impl Into<Cow<'a, str>>,
        value: impl Into<Cow<'a, str>>,
    ) -> Self {
        self.label.properties.push((name.into(), value.into()));
        self
    }

    /// Delays delivery by one of the broker's levels, by default from 1 (1 s) to 18 (2 h). 0 is no
    /// delay. Of this, [`delay`](Self::delay) and [`deliver_at`](Self::deliver_at), the last call counts.
    pub fn delay_level(mut self, level: u8) -> Self {
        self.label.delay = (level > 0).then(|| (property::DELAY, level.to_string().into()));
        self
    }

    /// Delays delivery by this long after the broker has stored the message. It needs a 5.x broker,
    /// which by default allows three days, and is precise to a second.
    pub fn delay(self, delay: Duration) -> Self {
        self.timed(property::TIMER_DELAY_MS, delay)
    }

    /// Like [`delay`](Self::delay), until a time on the broker's clock. A time past means at once.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        self.timed(property::TIMER_DELIVER_MS, since_epoch.unwrap_or_default())
    }

    fn timed(mut self, property: &'static str, time: Duration) -> Self {
        self.label.delay = Some((property, millis(time).to_string().into()));
        self
    }

    pub(crate) fn parts(&self) -> (&Label<'a>, &[u8]) {
        (&self.label, self.body.as_ref())
    }
}

impl<B: AsRef<[u8]>> fmt::Debug for NewMessage<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewMessage")
            .field("topic", &self.label.topic)
            .field("tag", &self.label.tag)
            .field("keys", &self.label.keys)
            .field("body_len", &self.body.as_ref().len())
            .finish_non_exhaustive()
    }
}

impl Label<'_> {
    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    pub(super) fn queue(&self) -> Option<&MessageQueue> {
        self.queue.as_ref()
    }

    pub(super) fn key_hash(&self) -> Option<i32> {
        (!self.sharding_key.is_empty()).then(|| java_hash(&self.sharding_key))
    }

    /// All that are sent, but for the id.
    pub(super) fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let (delay_name, delay) = self.delay.as_ref().map_or(("", ""), |it| (it.0, &it.1));
        let ours = [
            (property::TAGS, &*self.tag),
            (property::KEYS, &self.keys),
            (property::SHARDING_KEY, &self.sharding_key),
            (delay_name, delay),
        ];
        // Of two with one name the last counts, and ours decide where the message goes.
        let users = self.properties.iter().map(|it| (&*it.0, &*it.1));
        users.chain(ours.into_iter().filter(|(_, value)| !value.is_empty()))
    }
}
