//! The servers that contestants consume from.

pub(crate) mod broker;
pub(crate) mod proxy;
pub(crate) mod replay;
pub(crate) mod shaper;

use crate::body::Content;

/// The most messages that Apache's broker gives to one pull, unless its settings say otherwise.
pub(crate) const DEFAULT_CAP: u32 = 32;

/// What `tests/rocketmq/cluster` calls its broker. The replay server takes the same name.
const BROKER_NAME: &str = "broker-a";

/// A topic and its backlog. Message `n` is in queue `n % queues`, where `n / queues` come before it.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) queues: u32,
    /// Bytes in each body.
    pub(crate) body: usize,
    /// The most messages in one reply.
    pub(crate) cap: u32,
    /// Over all queues; rounded down to the same number in each.
    pub(crate) messages: u32,
    pub(crate) content: Content,
}

impl Shape {
    /// Plain bodies of 128 bytes, at the default cap.
    pub(crate) const fn of(queues: u32, messages: u32) -> Self {
        Self {
            queues,
            body: 128,
            cap: DEFAULT_CAP,
            messages,
            content: Content::Plain,
        }
    }

    fn depth(self) -> u32 {
        self.messages / self.queues
    }
}

/// When each message of an open loop is meant to be sent, however late the ones before it were.
#[derive(Clone, Copy)]
struct Schedule {
    start_ns: i64,
    rate: u32,
}

impl Schedule {
    fn starting_now(rate: u32) -> Self {
        Self {
            start_ns: crate::contestant::now_ns(),
            rate,
        }
    }

    /// Makes message `index` due one interval from now, and moves the later ones with it.
    fn postpone(&mut self, index: u32, now_ns: i64) {
        self.start_ns += now_ns - self.due_ns(index) + 1_000_000_000 / i64::from(self.rate);
    }

    fn due_ns(self, index: u32) -> i64 {
        self.start_ns + i64::from(index) * 1_000_000_000 / i64::from(self.rate)
    }
}
