//! Where the machines keep their tables, and how large those may grow.

#[cfg(any(test, feature = "alloc"))]
use alloc::vec::Vec;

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
    /// Whether subscriptions may be SQL92, may end, and are compared with other members'. Without it,
    /// none of that code is linked.
    const IS_HOST: bool;
    /// What only a host keeps. Otherwise it needs no room at all.
    type OnHost<T>: List<T>;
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

/// Storage that grows, up to the limits that the machines state.
#[cfg(any(test, feature = "alloc"))]
pub struct Host;

#[cfg(any(test, feature = "alloc"))]
impl Storage for Host {
    const IS_HOST: bool = true;
    type OnHost<T> = Vec<T>;
    type Name = alloc::string::String;
    type Topics<T> = Vec<T>;
    type Brokers<T> = Vec<T>;
    type Replicas<T> = Vec<T>;
    type Members<T> = Vec<T>;
    type Queues<T> = Vec<T>;
    type Ranges<T> = Vec<T>;
    type Pulls<T> = Vec<T>;
    type Failures<T> = Vec<T>;
}

#[cfg(test)]
pub(crate) mod tests {
    use crate::assignment::Identity;
    use crate::wire::Subscription;

    pub(crate) fn identity() -> Identity<std::string::String> {
        Identity::new("me@ringpull-1", "g").unwrap()
    }

    pub(crate) fn subscription() -> Subscription<'static> {
        Subscription {
            topic: "T",
            expression: "*",
            sql: false,
            version: 0,
        }
    }
}
