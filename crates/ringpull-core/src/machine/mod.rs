//! The consumer's decisions, as values that someone else drives.
//!
//! Replies, completions and the time go in through `handle_*`. `poll` then acts through a port that
//! the driver supplies, and returns the time at which it wants to be called again. A [`Group`]
//! decides which queues are ours, and one [`Queue`] for each of them consumes it. The two may live
//! on different threads: they share only what the driver carries between their ports.

mod call;
pub mod group;
pub mod queue;
mod settings;

pub use call::{Addressee, LOCAL_STORE, MASTER, NO_ANSWER, Replicas, Unsent};
pub use group::Group;
pub use queue::Queue;
pub use settings::{Exclusion, Settings};

pub use crate::{Order, StartFrom, Undeliverable};

use crate::storage::{List, Text};
use crate::wire::TopicKind;

/// Milliseconds on a clock that never steps back.
pub type Millis = u64;

/// A deadline that does not come.
pub const NEVER: Millis = Millis::MAX;

/// The most brokers that a consumer's routes may name.
pub const MAX_BROKERS: usize = 1024;
/// The most members that a group may have.
pub const MAX_MEMBERS: usize = 4096;
/// The most queues that a topic may have, and that one member may hold.
pub const MAX_QUEUES: usize = 32_000;
/// The most topics that a consumer may subscribe to.
pub const MAX_TOPICS: usize = 4096;

/// Client ids that contain this belong to members that honour the handover fence.
pub const FENCE_MARKER: &str = "@ringpull-";

/// The containers that the machines keep their tables in.
pub trait Storage {
    /// Whether to spend code and requests on checks that only produce warnings.
    const DIAGNOSTICS: bool;
    /// Whether subscriptions may be SQL92. Without it, the code that checks them is not linked.
    const SQL: bool;
    /// A topic, group, broker, address, client id or filter expression.
    type Name: Text;
    /// One item for each topic, the retry topic included.
    type Topics<T>: List<T>;
    /// One item for each broker name.
    type Brokers<T>: List<T>;
    /// One item for each replica of one broker.
    type Replicas<T>: List<T>;
    /// One item for each member of the group.
    type Members<T>: List<T>;
    /// One item for each queue held.
    type Queues<T>: List<T>;
    /// The ranges of one queue's unfinished offsets.
    type Ranges<T>: List<T>;
    /// One queue's pulls in flight. Two are enough to work.
    type Pulls<T>: List<T>;
    /// One queue's failed messages that are not yet dealt with.
    type Failures<T>: List<T>;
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
pub struct Company {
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
    pub company: Company,
}

/// News from the group machine for the machine of a queue that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An operator reset the offset to this.
    Reset(u64),
    /// The topic left the name servers, or came back. It may have been deleted and made again.
    RouteGap,
}
