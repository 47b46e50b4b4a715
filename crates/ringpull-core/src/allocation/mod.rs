//! Dividing a topic's queues among the members of a group, as the Java client does.
//!
//! Each member works out its own share from the same two sorted lists, so all members of a group
//! must use the same strategy.
//!
//! ```
//! use ringpull_core::allocation::{Average, Queue, Share, Strategy};
//!
//! let queues = [0, 1, 2, 3, 4].map(|id| Queue::new("orders", "broker-a", id));
//! let members = ["10.0.0.1@a", "10.0.0.2@b"];
//! let mut ours = Vec::new();
//! Average.allocate(&Share::new("billing", &queues, &members, 1), &mut |index| ours.push(index))?;
//! assert_eq!(ours, [3, 4]);
//! # Ok::<(), ringpull_core::allocation::AllocationError>(())
//! ```

mod hash;
mod lists;
mod plain;
mod queue;
mod rooms;

use core::fmt;

pub use hash::ConsistentHash;
pub use lists::{AsQueue, Members, Queues};
pub use plain::{Average, Circle, Configured};
pub use queue::{Queue, java_order};
pub use rooms::{MachineRoom, NearbyRoom, Rooms};

/// A way to divide queues. Java's counterpart is `AllocateMessageQueueStrategy`.
pub trait Strategy {
    /// The strategy's name. The built-in ones use Java's.
    fn name(&self) -> &str;

    /// Calls `take` with the index in [`Share::queues`] of each queue that is ours.
    ///
    /// After an error, disregard what was taken.
    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError>;
}

impl<S: Strategy + ?Sized> Strategy for &S {
    fn name(&self) -> &str {
        S::name(self)
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        S::allocate(self, share, take)
    }
}

/// Why a strategy gave no answer. The Java client throws in the same cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum AllocationError {
    /// The list of queues is empty.
    #[error("there are no queues to divide")]
    NoQueues,
    /// The list of members is empty.
    #[error("the group has no members")]
    NoMembers,
    /// Our own id is empty.
    #[error("the client id is empty")]
    EmptyId,
    /// [`Rooms`] gave an empty name for the queue at this index.
    #[error("the queue at index {0} is in no machine room")]
    QueueWithoutRoom(usize),
    /// [`Rooms`] gave an empty name for the member at this index.
    #[error("the member at index {0} is in no machine room")]
    MemberWithoutRoom(usize),
    /// A strategy of the user's failed for this reason.
    #[error("{0}")]
    Other(&'static str),
}

/// What a strategy decides from: one topic's queues, the group's members, and which one we are.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    group: &'a str,
    queues: &'a dyn Queues,
    members: &'a dyn Members,
    own_index: usize,
}

impl<'a> Share<'a> {
    /// `queues` must be sorted, and `members` sorted by [`java_order`].
    ///
    /// An `own_index` past the end of `members` means that we are not listed.
    pub fn new(
        group: &'a str,
        queues: &'a dyn Queues,
        members: &'a dyn Members,
        own_index: usize,
    ) -> Self {
        Self {
            group,
            queues,
            members,
            own_index,
        }
    }

    /// The consumer group's name.
    pub fn group(&self) -> &'a str {
        self.group
    }

    /// The topic's queues, sorted.
    pub fn queues(&self) -> &'a dyn Queues {
        self.queues
    }

    /// The members' client ids, sorted. An id can appear more than once.
    pub fn members(&self) -> &'a dyn Members {
        self.members
    }

    /// Our place among the members.
    pub fn own_index(&self) -> usize {
        self.own_index
    }

    /// Our client id, if we are listed.
    pub fn own_id(&self) -> Option<&'a str> {
        self.members.get(self.own_index)
    }

    /// Our id, once the input has passed the checks that most strategies share.
    fn checked_id(&self) -> Result<Option<&'a str>, AllocationError> {
        match self.own_id() {
            Some("") => Err(AllocationError::EmptyId),
            _ if self.queues.is_empty() => Err(AllocationError::NoQueues),
            _ if self.members.is_empty() => Err(AllocationError::NoMembers),
            id => Ok(id),
        }
    }

    fn each_queue(&self) -> impl Iterator<Item = (usize, Queue<'a>)> {
        (0..self.queues.len()).filter_map(|index| Some((index, self.queues.get(index)?)))
    }

    fn each_member(&self) -> impl Iterator<Item = (usize, &'a str)> {
        each_name(self.members).enumerate()
    }
}

fn each_name(names: &dyn Members) -> impl Iterator<Item = &str> {
    (0..names.len()).map_while(|index| names.get(index))
}

impl fmt::Debug for Share<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Share")
            .field("group", &self.group)
            .field("queues", &self.queues.len())
            .field("members", &self.members.len())
            .field("own_index", &self.own_index)
            .finish()
    }
}
