//! What the group machine and the queue machines both know. They may live on different threads, and
//! share only what their driver carries between them.

use crate::call::Millis;
use crate::text::Text;
use crate::wire::{Str, TopicKind};

/// Client ids that contain this belong to members that honour the handover fence.
pub const FENCE_MARKER: &str = "@ringpull-";

/// The id in the key of the slot that stands for a popped topic's POP retry topic on one broker.
pub const POP_RETRY_ID: u32 = u32::MAX;

/// This long after a group's mode has changed, every ringpull member knows.
pub(crate) const MODE_LAG_MS: Millis = 6000;

/// `str::contains` would add 900 bytes to firmware.
pub(crate) fn honours_fences(client_id: &str) -> bool {
    Str::from(client_id).contains(FENCE_MARKER)
}

/// Who this member is. Names include their namespace.
#[derive(Clone, Debug)]
pub struct Identity<T> {
    /// The id that the broker lists.
    pub client_id: T,
    /// The consumer group.
    pub group: T,
    /// The group's retry topic. Fences are locked under this name, as if it were a group's: a lock
    /// under the group's own name would make a 5.x broker dead-letter every member's retry copies,
    /// and access control counts this one as the group itself, so it needs no further right.
    pub retry_topic: T,
}

impl<T: Text> Identity<T> {
    /// Derives the other names from the group's.
    pub fn new(client_id: &str, group: &str) -> Result<Self, crate::storage::Full> {
        Ok(Self {
            client_id: T::try_concat(&[client_id])?,
            group: T::try_concat(&[group])?,
            retry_topic: T::try_concat(&[crate::name::RETRY_PREFIX, group])?,
        })
    }
}

/// Who else may have been reading a queue that is now ours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OtherMembers {
    /// Another member honours fences, so a refused fence is worth waiting for.
    pub fenced: bool,
    /// Another member does not, so its last commit may still be on its way.
    pub unfenced: bool,
}

/// Names a queue by its places in the group machine's tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    /// The topic's index.
    pub topic: u16,
    /// The broker's index.
    pub broker: u16,
    /// The queue's id on that broker.
    pub id: u32,
}

impl QueueKey {
    /// How the group machine knows this queue if it is a static topic's: on no broker, so that it keeps
    /// its slot and its machine when it moves. Drivers are given its leader's index.
    pub(crate) fn logical(self) -> Self {
        Self {
            broker: u16::MAX,
            ..self
        }
    }
}

/// What the group machine tells a queue machine when a queue becomes ours.
#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    /// Which of the driver's queue machines takes it. Slots are small numbers.
    pub slot: u16,
    /// The queue.
    pub key: QueueKey,
    /// Whether the slot last served another queue, or none.
    pub is_new_to_slot: bool,
    /// Where to start if nothing is stored, in epoch milliseconds. `None` is the oldest message.
    pub start_time_ms: Option<i64>,
    /// How the queue's broker stores its topic.
    pub kind: TopicKind,
    /// Who else is in the group.
    pub others: OtherMembers,
}

/// How a host is to read a queue that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// By pulls.
    Pull,
    /// Likewise, but it is a POP retry topic's. Only what was put there for the group is delivered.
    PullLeftovers,
    /// By pops, along with the topic's other queues on its broker and the one with [`POP_RETRY_ID`].
    Pop {
        /// How many queues the topic has there.
        queues: u32,
        /// The group has only just been switched to POP.
        was_pulled: bool,
    },
}

/// News from the group machine for the machine of a queue that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An operator reset the offset to this.
    Reset(u64),
    /// The topic left the name servers, or came back. It may have been deleted and made again.
    RouteGap,
}
