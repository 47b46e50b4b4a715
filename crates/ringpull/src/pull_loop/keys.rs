//! Per-key order: a message waits until the one before it with the same key is finished.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::base::config::KeyFunction;
use crate::handoff::message::Message;

/// Keys are known by their hash. Two that collide only wait for each other.
#[derive(Default)]
pub(super) struct KeyChains {
    /// The highest unfinished offset of each key.
    last: HashMap<u64, u64>,
    /// For each unfinished offset that has a key: that key, and the offset that waits for it.
    links: HashMap<u64, (u64, Option<u64>)>,
}

impl KeyChains {
    /// Adds the queue's next message, and returns whether it may run now.
    pub(super) fn join(&mut self, message: &Message<'_>, key_of: &KeyFunction) -> bool {
        let key = catch_unwind(AssertUnwindSafe(|| key_of(message))).unwrap_or_else(|_| {
            tracing::error!(queue = %message.queue(), offset = message.queue_offset(), "the key function panicked");
            Some(&[])
        });
        let Some(key) = key else { return true };
        let mut hasher = DefaultHasher::new();
        hasher.write(key);
        let (key, offset) = (hasher.finish(), message.queue_offset());
        self.links.insert(offset, (key, None));
        let before = self
            .last
            .insert(key, offset)
            .and_then(|before| self.links.get_mut(&before));
        before.map(|link| link.1 = Some(offset)).is_none()
    }

    /// Removes a finished message, and returns the offset that may run in its place.
    pub(super) fn leave(&mut self, offset: u64) -> Option<u64> {
        let (key, next) = self.links.remove(&offset)?;
        if next.is_none() {
            self.last.remove(&key);
        }
        next
    }
}
