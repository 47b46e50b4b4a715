//! Whether a consumer runs, and what keeps messages from it.

use std::fmt;

use ringpull_core::Stall;

use crate::base::error::Error;
use crate::base::life::Phase;
use crate::base::queue::MessageQueue;

/// Where a consumer is in its life. `Display` gives one line for a probe's body.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// It has not joined its group yet, for these reasons. See
    /// [`retry_start`](crate::Builder::retry_start).
    Starting(Vec<Problem>),
    /// It runs, and knows of nothing wrong. It may be paused, or have no queues in its share.
    Ready,
    /// It runs and keeps trying, but some messages may not be reaching it.
    Degraded(Vec<Problem>),
    /// It is draining and leaving its group.
    Stopping,
    /// It was shut down.
    Stopped,
    /// It has failed for good. Only a new consumer helps.
    Failed(Error),
}

/// Something that keeps messages from a consumer for as long as it lasts.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// No name server answers. Known brokers are still read. The text names each with its cause.
    #[error("no name server answers: {0}")]
    NoNameServer(String),
    /// A broker refuses the credentials, the group or a subscription.
    #[error(transparent)]
    Refused(Error),
    /// No name server knows this topic. It is read once it appears, and the consumer is ready meanwhile.
    #[error("topic {0:?} does not exist")]
    TopicMissing(String),
    /// No replica of the broker with this name takes our heartbeats.
    #[error("broker {0:?} does not take our heartbeats")]
    BrokerUnavailable(String),
    /// A queue stands still because of its broker or a record. Back pressure does not count.
    #[error("queue {0}: {1}")]
    Queue(MessageQueue, Stall),
    /// A queue's offset is not being stored, so what is handled now may be repeated. The text is the cause.
    #[error("queue {0}: commits keep failing: {1}")]
    CommitsFail(MessageQueue, String),
    /// The broker stores no copy of a failed message, which holds the queue's offset back. The text is
    /// the cause.
    #[error("queue {0}: retries and dead letters are not being stored: {1}")]
    CopiesFail(MessageQueue, String),
    /// A queue does not start, since the [start hook](crate::Builder::start_offset) fails. The text is
    /// its error.
    #[error("queue {0}: the start hook fails: {1}")]
    StartFails(MessageQueue, String),
    /// Every worker has exceeded the [consume time-out](crate::Builder::consume_timeout), and no
    /// more can be replaced. It lasts until one of their handlers returns.
    #[error("every worker hangs in a handler, and no more can be replaced")]
    WorkersHung,
}

impl Health {
    /// Whether it is [`Ready`](Self::Ready), or only waits for topics that do not exist yet. Every
    /// replica misses those alike, so none should be taken out of service for it.
    pub fn is_ready(&self) -> bool {
        let is_harmless = |problem: &Problem| matches!(problem, Problem::TopicMissing(_));
        match self {
            Self::Degraded(problems) => problems.iter().all(is_harmless),
            _ => matches!(self, Self::Ready),
        }
    }

    pub(crate) fn new(phase: Phase, problems: Vec<Problem>) -> Self {
        match phase {
            Phase::Launching | Phase::Joining { .. } => Self::Starting(problems),
            Phase::Running if problems.is_empty() => Self::Ready,
            Phase::Running => Self::Degraded(problems),
            Phase::Leaving => Self::Stopping,
            Phase::Stopped(Ok(()) | Err(Error::UncleanShutdown(_))) => Self::Stopped,
            Phase::Stopped(Err(error)) => Self::Failed(error),
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// A broker that is down is a problem for each of its queues, which would make a very long line.
        const MOST_SHOWN: usize = 8;
        let (state, problems) = match self {
            Self::Starting(problems) => ("starting", &problems[..]),
            Self::Ready => ("ready", &[][..]),
            Self::Degraded(problems) if self.is_ready() => ("ready", &problems[..]),
            Self::Degraded(problems) => ("degraded", &problems[..]),
            Self::Stopping => ("stopping", &[][..]),
            Self::Stopped => ("stopped", &[][..]),
            Self::Failed(error) => return write!(f, "failed: {error}"),
        };
        f.write_str(state)?;
        for (index, problem) in problems.iter().take(MOST_SHOWN).enumerate() {
            write!(f, "{} {problem}", if index == 0 { ':' } else { ';' })?;
        }
        match problems.len().saturating_sub(MOST_SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
