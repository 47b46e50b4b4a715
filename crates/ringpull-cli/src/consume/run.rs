//! What the handlers of one run share with the thread that ends it.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ringpull::Monitor;

use crate::stop::Stop;

/// How soon a consumer that has failed for good is noticed.
const FAILURE_TICK: Duration = Duration::from_millis(500);
/// Ample for the pull loops to hear of released messages.
const RELEASE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Run {
    pub(super) stop: Stop,
    drain_timeout: Duration,
    /// How many more messages may start.
    unclaimed: AtomicU64,
    /// How many more must succeed.
    unfinished: AtomicU64,
    began: AtomicU64,
    ended: AtomicU64,
    failure: Mutex<Option<anyhow::Error>>,
}

/// While this lives, the run is not idle.
pub(super) struct Busy<'a>(&'a Run);

impl Run {
    pub(super) fn new(stop: Stop, count: Option<u64>, drain_timeout: Duration) -> Self {
        let count = count.unwrap_or(u64::MAX);
        if count == 0 {
            stop.request();
        }
        Self {
            stop,
            drain_timeout,
            unclaimed: count.into(),
            unfinished: count.into(),
            began: 0.into(),
            ended: 0.into(),
            failure: Mutex::default(),
        }
    }

    /// Asks to start `wanted` messages, and returns how many may.
    pub(super) fn claim(&self, wanted: usize) -> usize {
        let take = |left: u64| Some(left.saturating_sub(wanted as u64));
        let (Ok(left) | Err(left)) = self.unclaimed.fetch_update(Relaxed, Relaxed, take);
        left.min(wanted as u64) as usize
    }

    /// A claimed message failed, so another may take its place.
    pub(super) fn unclaim(&self) {
        self.unclaimed.fetch_add(1, Relaxed);
    }

    /// Claimed messages succeeded.
    pub(super) fn finish(&self, count: usize) {
        if self.unfinished.fetch_sub(count as u64, Relaxed) == count as u64 {
            self.stop.request();
        }
    }

    /// Waits until a stop is requested, or the consumer has ended by itself.
    pub(super) fn await_end(&self, consumer: &Monitor) {
        while consumer.wait(Duration::ZERO).is_none() && !self.stop.wait(FAILURE_TICK) {}
        self.stop.request();
    }

    /// Whether the run is ending, and started messages have had their time to finish.
    pub(super) fn is_overdue(&self) -> bool {
        self.has_drained_for(self.drain_timeout)
    }

    /// Whether there is just enough time left to release messages, and so end cleanly.
    pub(super) fn is_nearly_overdue(&self) -> bool {
        self.has_drained_for(self.drain_patience())
    }

    /// How long a drain may wait for the output.
    pub(super) fn drain_patience(&self) -> Duration {
        self.drain_timeout - self.release_time()
    }

    /// The last part of a drain, which is kept for releasing messages.
    pub(super) fn release_time(&self) -> Duration {
        RELEASE_TIME.min(self.drain_timeout / 2)
    }

    fn has_drained_for(&self, duration: Duration) -> bool {
        (self.stop.requested_at()).is_some_and(|time| time.elapsed() >= duration)
    }

    /// Ends the run. The first error is the one reported.
    pub(super) fn fail(&self, error: anyhow::Error) {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        failure.get_or_insert(error);
        self.stop.request();
    }

    pub(super) fn take_failure(&self) -> Option<anyhow::Error> {
        self.failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        self.began.fetch_add(1, Relaxed);
        Busy(self)
    }

    /// `None` while a handler is busy, and otherwise a number that changes whenever one was.
    pub(super) fn quiet_mark(&self) -> Option<u64> {
        Some(self.ended.load(Relaxed)).filter(|&ended| ended == self.began.load(Relaxed))
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

#[test]
fn a_consumer_that_ends_by_itself_ends_the_run() {
    let mock = ringpull_mock::Mock::start().unwrap();
    let consumer = ringpull::Consumer::builder("g")
        .name_server(mock.name_server())
        .subscribe("T", "*")
        .start(|_: &ringpull::Message<'_>| ringpull::Outcome::Ack)
        .unwrap();
    let (run, monitor) = (
        Run::new(Stop::default(), None, Duration::ZERO),
        consumer.monitor(),
    );
    std::thread::spawn(move || drop(consumer));
    run.await_end(&monitor);
    assert!(run.stop.is_requested() && monitor.wait(Duration::ZERO).is_some());
}
