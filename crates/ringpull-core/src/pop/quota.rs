//! How many messages can start in time.
//!
//! A popped message that waits is kept from other members, and costs a request to hand back. So no
//! more may wait than have started in the last second. While they start at once, that doubles with
//! each round trip.

use crate::call::Millis;

const HORIZON_MS: u32 = 1000;
/// With a short invisible time, the horizon is this part of it.
const HORIZON_DIVISOR: u32 = 8;
/// Enough to keep every pop in flight busy.
const MAX_WAITING: u32 = 4096;

#[derive(Default)]
pub(super) struct Quota {
    /// How many messages were waiting at the last look, with those that have come since.
    waiting: u32,
    since: Millis,
    /// How many have started since then, and in the horizon before.
    started: u32,
    started_before: u32,
}

impl Quota {
    pub(super) fn note_given(&mut self, messages: u32) {
        self.waiting += messages;
    }

    /// These will not start after all.
    pub(super) fn note_withdrawn(&mut self, messages: u32) {
        self.waiting = self.waiting.saturating_sub(messages);
    }

    /// A handler has declined a message, so starting them shows nothing of what it can take.
    pub(super) fn note_declined(&mut self) {
        (self.started, self.started_before, self.waiting) = (0, 0, 0);
    }

    /// Returns how many may wait or be on their way, now that so many are `waiting`.
    pub(super) fn update(&mut self, waiting: u32, invisible_ms: u32, now: Millis) -> u32 {
        let started = core::mem::replace(&mut self.waiting, waiting).saturating_sub(waiting);
        self.started = self.started.saturating_add(started);
        let horizon = Millis::from((invisible_ms / HORIZON_DIVISOR).clamp(1, HORIZON_MS));
        let elapsed = now.saturating_sub(self.since);
        if elapsed >= horizon {
            self.started_before = (Millis::from(self.started) * horizon / elapsed) as u32;
            (self.started, self.since) = (0, now);
        }
        self.started.max(self.started_before).min(MAX_WAITING)
    }
}
