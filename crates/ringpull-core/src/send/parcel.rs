//! What one send carries, where it may go, and which messages may share it.

use crate::name::{MAX_TOPIC_BYTES, RETRY_PREFIX};

/// A broker's answer lists an id for each message in its header, of which we read at most 64 KiB.
const BATCH_MESSAGES: u32 = 1024;
/// Through a proxy that answer must be far smaller: see `Load`.
pub(super) const PROXIED_BATCH_MESSAGES: u32 = 256;
/// Larger batches save no more work, and hold up the sends behind them on a thin link.
const BATCH_BYTES: u32 = 256 * 1024;

/// Which queue a send goes to.
///
/// A broker may store the requests of one connection in any order, and an attempt may be repeated.
/// So messages keep their order only if their sends go one at a time. The machine sees to that for
/// [`Key`](Self::Key), and the driver for [`Shard`](Self::Shard) and [`Queue`](Self::Queue).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The next in turn, on a broker that works.
    InTurn,
    /// The one that Java's hash selector picks for a key with this hash.
    Key(i32),
    /// The one for all keys that [`Shape::shard_of`] gave this `index`, while the topic had `of`
    /// queues. If it has another number now, the send is [returned](super::Effects::returned).
    #[allow(missing_docs)]
    Shard { index: u32, of: u32 },
    /// The one with this id, on the broker that was named with the send.
    Queue(u32),
    /// None. The send carries no message, and ends with the [list](super::Effects::listed) of queues.
    Listing,
}

/// What a broker must do for a message beyond storing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    /// Nothing, so the message may go in a batch.
    Plain,
    /// It adds it to light queues, which it does not do for the entries of a batch.
    Dispatched,
    /// It holds it back by a level, which it does not do for the entries of a batch either.
    Delayed,
    /// It holds it back until a time. 4.9 has no timers, and would deliver it at once.
    Timed,
}

impl Handling {
    /// Whether the broker first stores the message in a waiting queue of its own.
    pub fn is_held_back(self) -> bool {
        self >= Self::Delayed
    }
}

/// The messages of one send, as far as the machine needs to know them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Parcel {
    pub target: Target,
    pub handling: Handling,
    pub messages: u32,
    pub bytes: u32,
}

/// How a driver groups a topic's messages into sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How many writable queues there are, or 0 if that is not known.
    pub queues: u32,
    pub(super) batch_messages: u32,
    pub(super) batch_bytes: u32,
}

impl Shape {
    /// That of a topic of which only the name is known.
    pub(super) fn of(topic: &str) -> Self {
        let takes_batches = !topic.starts_with(RETRY_PREFIX) && topic.len() <= MAX_TOPIC_BYTES;
        Self {
            queues: 0,
            batch_messages: BATCH_MESSAGES,
            batch_bytes: if takes_batches { BATCH_BYTES } else { 0 },
        }
    }

    /// The place of a key's queue in the topic's list, by Java's hash selector.
    #[inline]
    pub fn shard_of(self, key_hash: i32) -> u32 {
        let index = key_hash.unsigned_abs().checked_rem(self.queues);
        index.unwrap_or(0)
    }

    /// Whether one send may carry so many messages, with so many bytes in all.
    #[inline]
    pub fn fits(self, handling: Handling, messages: u32, bytes: usize) -> bool {
        messages <= 1
            || handling == Handling::Plain
                && messages <= self.batch_messages
                && bytes <= self.batch_bytes as usize
    }
}
