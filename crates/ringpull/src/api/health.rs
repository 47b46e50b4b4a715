//! What a supervisor sees of a consumer: its health, and its end.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::wake::Sleeper;
use crate::handoff::message::MessageQueue;
use crate::observe::stats::Stats;
use crate::runtime::shared::{Shared, lock};
use ringpull_core::Stall;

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
    /// No name server knows this topic.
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
    /// Every worker has exceeded the [consume time-out](crate::Builder::consume_timeout), and no
    /// more can be replaced. It lasts until one of their handlers returns.
    #[error("every worker hangs in a handler, and no more can be replaced")]
    WorkersHung,
}

impl Health {
    /// Whether it is [`Ready`](Self::Ready).
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready)
    }

    pub(crate) fn of(shared: &Shared) -> Self {
        let stage = shared.life.stage();
        match &stage.outcome {
            Some(Ok(()) | Err(Error::UncleanShutdown(_))) => return Self::Stopped,
            Some(Err(error)) => return Self::Failed(error.clone()),
            None if stage.is_leaving => return Self::Stopping,
            None if !stage.has_joined => return Self::Starting(stage.problems.clone()),
            None => {}
        }
        let mut problems = stage.problems.clone();
        drop(stage);
        problems.extend(shared.pool.is_starved().then_some(Problem::WorkersHung));
        for metrics in lock(&shared.queue_metrics).values() {
            let (snapshot, queue) = (metrics.read(), || metrics.queue.clone());
            let stall = snapshot.stall.filter(is_fault);
            problems.extend(stall.map(|stall| Problem::Queue(queue(), stall)));
            // An unreachable broker fails every request, and is reported once.
            if stall != Some(Stall::Unreachable) {
                if snapshot.faults.commits {
                    problems.push(Problem::CommitsFail(
                        queue(),
                        lock(&metrics.commit_failure).clone(),
                    ));
                }
                if snapshot.faults.copies {
                    problems.push(Problem::CopiesFail(
                        queue(),
                        lock(&metrics.copy_failure).clone(),
                    ));
                }
            }
        }
        if problems.is_empty() {
            Self::Ready
        } else {
            Self::Degraded(problems)
        }
    }
}

fn is_fault(stall: &Stall) -> bool {
    matches!(
        stall,
        Stall::Unreachable | Stall::Refused(_) | Stall::BadReply | Stall::Halted(_)
    )
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// A broker that is down is a problem for each of its queues.
        const MOST_SHOWN: usize = 8;
        let (state, problems) = match self {
            Self::Starting(problems) => ("starting", &problems[..]),
            Self::Ready => ("ready", &[][..]),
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

/// Watches a consumer from any thread or task, also after its shutdown. It does not keep it running.
///
/// ```
/// # use std::time::Duration;
/// # use ringpull::{Health, Message, Outcome};
/// # let mock = ringpull_mock::Mock::start()?;
/// # mock.create_topic("orders", 1)?;
/// # mock.publish("orders", &ringpull_mock::Message::new("order 1").with_tag("paid").with_keys("ann"))?;
/// # let builder = ringpull::Consumer::builder("billing")
/// #     .name_server(mock.name_server())
/// #     .subscribe("orders", "*")
/// #     .start_from(ringpull::StartFrom::First);
/// let consumer = builder.start(|_: &Message<'_>| Outcome::Ack)?;
/// let monitor = consumer.monitor();
/// assert!(monitor.health().is_ready());
///
/// let supervisor = std::thread::spawn(move || monitor.wait(Duration::MAX));
/// consumer.shutdown(Duration::from_secs(5))?;
/// assert!(matches!(supervisor.join(), Ok(Some(Ok(())))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Shared>);

impl Monitor {
    /// See [`Consumer::health`](crate::Consumer::health).
    pub fn health(&self) -> Health {
        Health::of(&self.0)
    }

    /// See [`Consumer::stats`](crate::Consumer::stats).
    pub fn stats(&self) -> Stats {
        Stats::gather(&self.0)
    }

    /// Waits, on any runtime, until the consumer has failed for good or was shut down. It gives the
    /// cause of the failure, or the result of the shutdown.
    pub async fn stopped(&self) -> Result<(), Error> {
        let (life, mut sleeper) = (&self.0.life, Sleeper::default());
        life.watch(sleeper.alarm());
        poll_fn(|context| {
            sleeper.register(context);
            life.stage()
                .outcome
                .clone()
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Like [`stopped`](Self::stopped), but it blocks. `None` means that the consumer still runs
    /// after `timeout`, which may be `Duration::MAX`.
    #[must_use]
    pub fn wait(&self, timeout: Duration) -> Option<Result<(), Error>> {
        let stage = self.0.life.wait(timeout, |stage| stage.outcome.is_some());
        stage.outcome.clone()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor")
            .field("group", &self.0.identity.group)
            .finish_non_exhaustive()
    }
}
