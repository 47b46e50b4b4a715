//! Whether a broker gets messages, after what became of the last ones, and how many at a time.

use super::parcel::Parcel;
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

/// What the producer knows of a broker's master.
#[derive(Default)]
pub(super) struct Master {
    pub(super) health: Health,
    pub(super) load: Load,
    /// When it last stored a message.
    pub(super) stored_at: Millis,
    /// Its last answer came from a release that has timers.
    pub(super) has_timers: bool,
}

/// The attempts in flight on one connection.
#[derive(Default)]
pub(super) struct Load {
    is_proxied: bool,
    reply_bytes: u32,
    request_bytes: u32,
}

impl Load {
    /// A proxy throws a reply away if 64 KiB of others wait on its connection. With the one attempt
    /// that may pass this limit, ours stay below that.
    const PROXIED_REPLY_BYTES: u32 = 48 * 1024;
    /// A broker refuses what has waited 200 ms in its queue. This is about 8,000 messages.
    const REPLY_BYTES: u32 = 256 * 1024;
    const REPLY_OVERHEAD_BYTES: u32 = 256;
    /// A message's id in a reply, with its comma. That of a broker on IPv6 would have 24 more.
    const ID_BYTES: u32 = 33;
    const REQUEST_BYTES: u32 = 2 << 20;

    pub(super) fn new(is_proxied: bool) -> Self {
        Self {
            is_proxied,
            ..Self::default()
        }
    }

    pub(super) fn has_room(&self) -> bool {
        let most = if self.is_proxied {
            Self::PROXIED_REPLY_BYTES
        } else {
            Self::REPLY_BYTES
        };
        self.reply_bytes < most && self.request_bytes < Self::REQUEST_BYTES
    }

    pub(super) fn add(&mut self, parcel: &Parcel) {
        self.reply_bytes += Self::REPLY_OVERHEAD_BYTES + Self::ID_BYTES * parcel.messages;
        self.request_bytes = self.request_bytes.saturating_add(parcel.bytes);
    }
}
