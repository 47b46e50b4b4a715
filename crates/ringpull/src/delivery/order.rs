//! The four orders, and what each must remember to know which message may run next.

use ringpull_core::Order;

use super::keys::{KeyChains, KeySettings};

pub(crate) enum OrderState {
    /// Each reply is one job, which any number of workers share. With workers, a queue's replies
    /// take turns in the pool.
    Concurrent { takes_turns: bool },
    /// One job at a time, over the first reply. A message need only be handed to a ticket for the
    /// next to start.
    Serial,
    /// Like `Serial`, but a message must be acknowledged for the next to start.
    Orderly,
    /// Each message is a job of its own, made when the one before it with its key is finished.
    PerKey(Box<KeyChains>),
}

impl OrderState {
    /// No workers in `keys` means an inline handler.
    pub(crate) fn new(order: Order, keys: &KeySettings) -> Self {
        match order {
            Order::Concurrent => Self::Concurrent {
                takes_turns: keys.workers > 0,
            },
            Order::Serial => Self::Serial,
            Order::PerKey => Self::PerKey(KeyChains::new(keys.clone()).into()),
            _ => Self::Orderly,
        }
    }

    pub(super) fn is_concurrent(&self) -> bool {
        matches!(self, Self::Concurrent { .. })
    }

    /// Whether a queue has one job at a time, which runs through a reply.
    pub(super) fn is_sequential(&self) -> bool {
        matches!(self, Self::Serial | Self::Orderly)
    }

    pub(super) fn keys(&mut self) -> Option<&mut KeyChains> {
        match self {
            Self::PerKey(chains) => Some(chains),
            _ => None,
        }
    }
}
