//! Where the machines keep their tables, and how large those may grow.

use crate::storage::List;
use crate::text::Text;

/// The most brokers that a consumer's routes may name.
pub const MAX_BROKERS: usize = 1024;
/// The most members that a group may have.
pub const MAX_MEMBERS: usize = 4096;
/// The most queues that a topic may have, and that one member may hold.
pub const MAX_QUEUES: usize = 32_000;
/// The most topics that a consumer may subscribe to.
pub const MAX_TOPICS: usize = 4096;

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
