//! The queues of the topic, and of the group's retry topic.

use std::fmt;

use ringpull::MessageQueue;
use ringpull_mock::QueueId;

use crate::servers::BROKERS;
use crate::world::{RETRY_TOPIC, TOPIC};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Queue {
    pub(crate) is_retry: bool,
    pub(crate) broker: usize,
    pub(crate) id: u32,
}

impl Queue {
    pub(crate) fn new(topic: &str, id: &QueueId) -> Self {
        let broker = BROKERS.iter().position(|&name| name == id.broker());
        Self {
            is_retry: topic.starts_with(RETRY_TOPIC),
            broker: broker.unwrap(),
            id: id.id(),
        }
    }

    pub(crate) fn of(queue: &MessageQueue) -> Self {
        Self::new(queue.topic(), &QueueId::new(queue.broker(), queue.id()))
    }

    pub(crate) fn topic(self) -> &'static str {
        if self.is_retry { RETRY_TOPIC } else { TOPIC }
    }
}

impl From<Queue> for QueueId {
    fn from(queue: Queue) -> Self {
        Self::new(BROKERS[queue.broker], queue.id)
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.topic(), BROKERS[self.broker], self.id)
    }
}
