//! The four orders, and what each must remember to know which message may run next.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ringpull_core::Order;

use crate::handoff::job::Job;
use crate::handoff::message::Message;
use crate::handoff::reply::SharedReply;

pub(crate) type KeyFunction = Arc<dyn for<'a> Fn(&Message<'a>) -> Option<&'a [u8]> + Send + Sync>;

pub(crate) enum OrderState {
    /// Each reply is one job, which any number of workers share.
    Concurrent,
    /// One job at a time, over the first reply. A message need only be handed to a ticket for the
    /// next to start.
    Serial,
    /// Like `Serial`, but a message must be acknowledged for the next to start.
    Orderly,
    /// Each message is a job of its own, made when the one before it with its key is finished.
    PerKey(KeyChains),
}

impl OrderState {
    pub(crate) fn new(order: Order, key_of: &KeyFunction) -> Self {
        match order {
            Order::Concurrent => Self::Concurrent,
            Order::Serial => Self::Serial,
            Order::PerKey => Self::PerKey(KeyChains::new(key_of.clone())),
            _ => Self::Orderly,
        }
    }

    /// Whether a queue has one job at a time, which runs through a reply.
    pub(super) fn is_sequential(&self) -> bool {
        matches!(self, Self::Serial | Self::Orderly)
    }

    /// Makes jobs for the messages of a new reply that wait for no other.
    pub(super) fn admit(&mut self, reply: &Arc<SharedReply>, jobs: &mut VecDeque<Job>) {
        match self {
            Self::Concurrent => jobs.push_back(Job::shared(reply.clone())),
            Self::Serial | Self::Orderly => {}
            Self::PerKey(chains) => {
                for (index, entry) in reply.entries.iter().enumerate() {
                    if chains.join(entry.sequence, &Message::new(reply, entry)) {
                        jobs.push_back(Job::one(reply.clone(), index));
                    }
                }
            }
        }
    }

    /// Forgets a finished message, and returns the one with its key that has waited for it.
    pub(super) fn finish(&mut self, sequence: u64) -> Option<u64> {
        let Self::PerKey(chains) = self else {
            return None;
        };
        let (key, next) = chains.links.remove(&sequence)?;
        if next.is_none() {
            chains.last.remove(&key);
        }
        next
    }

    pub(super) fn clear(&mut self) {
        if let Self::PerKey(chains) = self {
            *chains = KeyChains::new(chains.key_of.clone());
        }
    }
}

/// Keys are known by their hash. Two that collide only wait for each other.
pub(crate) struct KeyChains {
    key_of: KeyFunction,
    /// The last unfinished message of each key.
    last: HashMap<u64, u64>,
    /// For each unfinished message that has a key: that key, and the message that waits for it.
    links: HashMap<u64, (u64, Option<u64>)>,
}

impl KeyChains {
    fn new(key_of: KeyFunction) -> Self {
        Self {
            key_of,
            last: HashMap::new(),
            links: HashMap::new(),
        }
    }

    /// Adds the queue's next message, and returns whether it may run now.
    fn join(&mut self, sequence: u64, message: &Message<'_>) -> bool {
        let key = catch_unwind(AssertUnwindSafe(|| (self.key_of)(message))).unwrap_or_else(|_| {
            tracing::error!(queue = %message.queue(), offset = message.queue_offset(), "the key function panicked");
            Some(&[])
        });
        let Some(key) = key else { return true };
        let mut hasher = DefaultHasher::new();
        hasher.write(key);
        let key = hasher.finish();
        self.links.insert(sequence, (key, None));
        let before = self.last.insert(key, sequence);
        let link = before.and_then(|before| self.links.get_mut(&before));
        link.map(|link| link.1 = Some(sequence)).is_none()
    }
}
