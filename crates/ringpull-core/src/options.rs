//! The options and states that every driver's API shares.

/// Which messages of one queue may be handled at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Any. A failed message goes to the group's retry topic.
    #[default]
    Concurrent,
    /// One handler at a time, in offset order, but otherwise like `Concurrent`: no broker lock is
    /// taken, and a failed message goes to the retry topic and comes back out of order.
    Serial,
    /// One handler at a time, in offset order, under the broker's queue lock. A failed message is
    /// retried in place. This is Java's orderly mode.
    Orderly,
    /// Like `Orderly` for messages with the same key. Different keys run in parallel.
    PerKey,
}

/// Whether a clustering member pulls its share of the queues, or pops from all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Whichever the broker holds for the group and topic. A change is followed while running.
    #[default]
    Broker,
    /// Each queue has one owner, which commits its offset.
    Pull,
    /// Any member takes from any queue, and acknowledges each message. It needs RocketMQ 5.
    Pop,
}

/// Where a group begins in a topic. An offset that the group has stored always comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum StartFrom {
    /// The oldest message that the broker still has.
    First,
    /// The end of each queue, as its broker gives it, if the group has no offset in any of them.
    /// A queue or topic that appears later is read from its oldest message.
    #[default]
    Last,
    /// The first message stored at or after this time, in milliseconds since the Unix epoch.
    Timestamp(i64),
    /// The message at this offset. Offsets belong to one queue, so this is for a seek: a consumer
    /// that is to start from it is refused.
    Offset(u64),
}

/// What happens to a record that cannot be handed to a handler. It is always reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Undeliverable {
    /// It is copied to the group's dead-letter topic, and the queue goes on.
    DeadLetter,
    /// The queue stops before it.
    Stop,
    /// The queue goes on without it.
    Skip,
}

/// Why a queue is not fetching messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Stall {
    /// Another member holds the queue's lock.
    #[error("another member holds the queue's lock")]
    LockRefused,
    /// The queue is being taken over: the previous owner and the start offset are awaited.
    #[error("waiting for the previous owner and the start offset")]
    Starting,
    /// The user paused it.
    #[error("paused")]
    Paused,
    /// The memory budget, or this queue's share of it, is spent.
    #[error("the memory budget is spent")]
    BudgetSpent,
    /// Handlers have not finished what was fetched.
    #[error("waiting for handlers to finish what was fetched")]
    Backlog,
    /// The broker does not answer.
    #[error("the broker is unreachable")]
    Unreachable,
    /// The broker answers with this error code.
    #[error("the broker refuses with code {0}")]
    Refused(i32),
    /// The broker's replies cannot be used.
    #[error("the broker's replies are malformed or contradict the queue's position")]
    BadReply,
    /// The record at this offset cannot be delivered, and the policy is to stop.
    #[error("stopped before the undeliverable record at offset {0}")]
    Halted(u64),
    /// The queue is being given up or repositioned.
    #[error("draining")]
    Draining,
}
