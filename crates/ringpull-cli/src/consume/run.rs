//! What the handlers of one run share with the thread that ends it.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::stop::Stop;

pub(super) struct Run {
    pub(super) stop: Stop,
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
    pub(super) fn new(stop: Stop, count: Option<u64>) -> Self {
        let count = count.unwrap_or(u64::MAX);
        if count == 0 {
            stop.request();
        }
        Self {
            stop,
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
