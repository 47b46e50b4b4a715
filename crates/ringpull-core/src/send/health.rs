//! Whether a broker gets messages, after what became of the last ones.

use crate::call::{Backoff, Millis};

/// How long a broker that failed is passed over, if there is another.
const AVOID_MS: Millis = 10_000;

#[derive(Default)]
pub(super) struct Health {
    pace: Backoff,
    avoided_until: Millis,
}

impl Health {
    pub(super) fn is_avoided(&self, now: Millis) -> bool {
        now < self.avoided_until
    }

    /// When a message that has no other broker may go to this one.
    pub(super) fn not_before(&self) -> Millis {
        self.pace.not_before()
    }

    /// An attempt that was sent at `sent_at` failed.
    pub(super) fn fail(&mut self, sent_at: Millis, now: Millis) {
        self.avoided_until = now + AVOID_MS;
        // Attempts that were in flight together fail together, and count once.
        if sent_at >= self.pace.not_before() {
            self.pace.fail(now);
        }
    }

    /// The broker stored a message.
    pub(super) fn succeed(&mut self) {
        *self = Self::default();
    }
}
