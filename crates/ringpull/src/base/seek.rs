//! Why a seek did not happen.

use super::queue::MessageQueue;

/// Why a [`seek`](crate::Handle::seek) did not happen, or is not known to have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SeekError {
    /// The queue is another member's, or is being given up. If the seek had got as far as its commit,
    /// that may still be stored.
    #[error("cannot seek: this member does not hold queue {0}")]
    NotHeld(MessageQueue),
    /// The offset lies past the queue's end. The queue goes on where it was.
    #[error("cannot seek past the end of queue {queue}, which is offset {end}")]
    #[non_exhaustive]
    PastEnd {
        /// The queue.
        queue: MessageQueue,
        /// The offset after its newest message.
        end: u64,
    },
    /// The broker did not say where the queue's messages lie. The queue goes on where it was.
    #[error("cannot seek in queue {queue}: {cause}")]
    #[non_exhaustive]
    Broker {
        /// The queue.
        queue: MessageQueue,
        /// What the broker said, or why it cannot be reached.
        cause: String,
    },
    /// This topic is read in POP mode, where the broker keeps the position.
    #[error(
        "cannot seek: topic {0:?} is in POP mode, where the broker keeps the position; reset the group's offsets instead"
    )]
    Pop(String),
    /// A later seek in the same queue took its place.
    #[error("a later seek took the place of this one")]
    Superseded,
    /// The wait ran out. The seek goes on.
    #[error("the seek is not stored yet, and goes on")]
    TimedOut,
    /// The consumer is stopping, or has stopped.
    #[error("cannot seek: the consumer has stopped")]
    Stopped,
}
