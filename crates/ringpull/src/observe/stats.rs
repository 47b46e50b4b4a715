//! What a consumer can say about itself.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use Stall::{BadReply, Halted, Refused, Unreachable};
use ringpull_core::Stall;
use ringpull_core::unstable::Millis;
use ringpull_core::unstable::pull::Faults;

use super::health::Problem;
use super::timing::{QueueRecorder, Recorder, Times};
use crate::base::queue::MessageQueue;
use crate::base::sync::lock;

/// Totals since the queue was assigned.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// When a pull was last answered, and when a handler last answered.
    pub(crate) pulled_at: Millis,
    pub(crate) consumed_at: Millis,
    pub(crate) received: u64,
    pub(crate) acked: u64,
    pub(crate) failed: u64,
    pub(crate) undeliverable: u64,
    pub(crate) dead_lettered: u64,
}

/// One queue as its loop last saw it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QueueSnapshot {
    pub(crate) is_popped: bool,
    pub(crate) committed: Option<u64>,
    /// Everything below this offset is finished.
    pub(crate) finished: Option<u64>,
    pub(crate) lag: Option<u64>,
    pub(crate) faults: Faults,
    pub(crate) cursor: Option<u64>,
    pub(crate) end: Option<u64>,
    pub(crate) in_flight: u64,
    pub(crate) bytes: usize,
    /// The lowest unfinished offset, and since when it is that.
    pub(crate) oldest: Option<(u64, Millis)>,
    pub(crate) stall: Option<Stall>,
    pub(crate) locked_at: Option<Millis>,
    pub(crate) counts: Counts,
}

/// Where a queue's loop leaves its numbers, for any thread to read. Only that loop writes.
pub(crate) struct QueueMetrics {
    pub(crate) queue: MessageQueue,
    pub(crate) assigned_at: Millis,
    pub(crate) recorder: Arc<QueueRecorder>,
    snapshot: Mutex<QueueSnapshot>,
    /// Why the last commit failed, and why the last copy of a message did.
    pub(crate) commit_failure: Mutex<String>,
    pub(crate) copy_failure: Mutex<String>,
    /// Why the user's start hook failed, until it succeeds.
    pub(crate) start_failure: Mutex<Option<String>>,
}

impl QueueMetrics {
    pub(crate) fn new(queue: MessageQueue, assigned_at: Millis, recorder: &Arc<Recorder>) -> Self {
        Self {
            recorder: QueueRecorder::new(recorder),
            queue,
            assigned_at,
            commit_failure: Mutex::default(),
            copy_failure: Mutex::default(),
            start_failure: Mutex::default(),
            snapshot: Mutex::new(QueueSnapshot {
                stall: Some(Stall::Starting),
                ..QueueSnapshot::default()
            }),
        }
    }

    /// Returns false if a reader is in the way, since a loop must never wait for one.
    pub(crate) fn try_write(&self, snapshot: QueueSnapshot) -> bool {
        self.snapshot
            .try_lock()
            .map(|mut place| *place = snapshot)
            .is_ok()
    }

    pub(crate) fn read(&self) -> QueueSnapshot {
        *lock(&self.snapshot)
    }

    /// Adds what is wrong with the queue. Waiting for handlers or for memory is not a fault.
    pub(crate) fn add_problems(&self, problems: &mut Vec<Problem>) {
        let (QueueSnapshot { stall, faults, .. }, queue) = (self.read(), || self.queue.clone());
        if let Some(stall @ (Unreachable | Refused(_) | BadReply | Halted(_))) = stall {
            problems.push(Problem::Queue(queue(), stall));
        }
        if stall == Some(Stall::Starting)
            && let Some(cause) = lock(&self.start_failure).clone()
        {
            problems.push(Problem::StartFails(queue(), cause));
        }
        // An unreachable broker fails commits and copies too, and is reported only once.
        if faults.commits && stall != Some(Unreachable) {
            problems.push(Problem::CommitsFail(
                queue(),
                lock(&self.commit_failure).clone(),
            ));
        }
        if faults.copies && stall != Some(Unreachable) {
            problems.push(Problem::CopiesFail(
                queue(),
                lock(&self.copy_failure).clone(),
            ));
        }
    }
}

/// A consumer at one moment. With the feature `serde` it can be serialized.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// The queues that this member holds, those of the retry topic included, in order.
    pub queues: Vec<QueueStats>,
    /// The bytes of the memory budget that are in use.
    pub memory_used: usize,
    /// Where time has gone since the start.
    pub times: Times,
}

/// One queue at one moment. Counts run from when it was assigned.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct QueueStats {
    /// The queue.
    pub queue: MessageQueue,
    /// Whether it is read in POP mode. Its offsets then tell what the group has taken, not what it has
    /// finished, and the other members read it too.
    pub is_popped: bool,
    /// The last offset that the broker, or the offset file, acknowledged.
    pub committed_offset: Option<u64>,
    /// The next offset to fetch.
    pub pull_offset: Option<u64>,
    /// The offset after the queue's newest message, as the broker last gave it. A queue that is
    /// paused or full asks every 4 s.
    pub end_offset: Option<u64>,
    /// How far the oldest unfinished message is from `end_offset`, less what the broker has deleted.
    pub lag: Option<u64>,
    /// Messages that are fetched and not finished.
    pub in_flight: u64,
    /// The offset that holds the commit back, and for how long it has.
    #[cfg_attr(
        feature = "serde",
        serde(serialize_with = "super::serialize::blocked_at")
    )]
    pub blocked_at: Option<(u64, Duration)>,
    /// Why nothing is being fetched.
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::serialize::stall"))]
    pub stall: Option<Stall>,
    /// Messages that handlers acknowledged.
    pub acked: u64,
    /// Attempts that failed or timed out.
    pub failed: u64,
    /// Records that were corrupt or too large.
    pub undeliverable: u64,
    /// Messages that this member sent to the group's dead-letter topic.
    pub dead_lettered: u64,
}

impl QueueStats {
    pub(crate) fn new(metrics: &QueueMetrics, now: Duration) -> Self {
        let snapshot = metrics.read();
        Self {
            queue: metrics.queue.clone(),
            is_popped: snapshot.is_popped,
            committed_offset: snapshot.committed,
            pull_offset: snapshot.cursor,
            end_offset: snapshot.end,
            lag: snapshot.lag,
            in_flight: snapshot.in_flight,
            blocked_at: snapshot
                .oldest
                .map(|(offset, since)| (offset, now.saturating_sub(Duration::from_millis(since)))),
            stall: snapshot.stall,
            acked: snapshot.counts.acked,
            failed: snapshot.counts.failed,
            undeliverable: snapshot.counts.undeliverable,
            dead_lettered: snapshot.counts.dead_lettered,
        }
    }
}
