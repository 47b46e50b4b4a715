//! The name of a queue.

use std::fmt;
use std::sync::Arc;

use ringpull_core::unstable::name::without_namespace;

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
    /// For a POP retry topic of the group: the topic whose messages it holds, with its namespace.
    origin: Option<Box<str>>,
}

impl MessageQueue {
    pub(crate) fn new(namespace: &str, wire_topic: &str, broker: &str, id: u32) -> Self {
        Self::with_origin(namespace, wire_topic, broker, id, None)
    }

    pub(crate) fn with_origin(
        namespace: &str,
        wire_topic: &str,
        broker: &str,
        id: u32,
        origin: Option<&str>,
    ) -> Self {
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
            origin: origin.map(Into::into),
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

    /// The topic whose messages it holds, with its namespace, if it is in a POP retry topic of the group.
    pub(crate) fn origin(&self) -> Option<&str> {
        self.0.origin.as_deref()
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The topic as the broker knows it, with its namespace.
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

/// Gives `topic`, `broker` and `id`.
#[cfg(feature = "serde")]
impl serde::Serialize for MessageQueue {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut fields = serializer.serialize_struct("MessageQueue", 3)?;
        fields.serialize_field("topic", self.topic())?;
        fields.serialize_field("broker", self.broker())?;
        fields.serialize_field("id", &self.id())?;
        fields.end()
    }
}
