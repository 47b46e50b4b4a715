//! Where a consumer is between its start and its end, for those who wait on that.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::api::health::Problem;
use crate::base::error::Error;
use crate::base::wake::Alarm;
use crate::runtime::shared::lock;

#[derive(Default)]
pub(crate) struct Stage {
    /// The control thread is up, and will act on a shutdown.
    pub(crate) has_begun: bool,
    /// `start` may return.
    pub(crate) has_started: bool,
    /// It is a member of its group. With `retry_start` that may come after the start.
    pub(crate) has_joined: bool,
    pub(crate) is_leaving: bool,
    /// What the control thread knows to be wrong.
    pub(crate) problems: Vec<Problem>,
    pub(crate) outcome: Option<Result<(), Error>>,
    pub(crate) threads: usize,
}

#[derive(Default)]
pub(crate) struct Life {
    stage: Mutex<Stage>,
    changed: Condvar,
    /// The tasks that await the outcome.
    watchers: Mutex<Vec<Alarm>>,
}

impl Life {
    pub(crate) fn stage(&self) -> MutexGuard<'_, Stage> {
        lock(&self.stage)
    }

    /// Waits until `is_reached`, but no longer than `bound`.
    pub(crate) fn wait(
        &self,
        bound: Duration,
        is_reached: impl Fn(&Stage) -> bool,
    ) -> MutexGuard<'_, Stage> {
        let waited = self
            .changed
            .wait_timeout_while(self.stage(), bound, |stage| !is_reached(stage));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Whether no call of `start` or `shutdown` would bring an error to the user.
    pub(crate) fn is_running(&self) -> bool {
        let stage = self.stage();
        stage.has_started && !stage.is_leaving && stage.outcome.is_none()
    }

    pub(crate) fn begin(&self) {
        self.change(|stage| stage.has_begun = true);
    }

    pub(crate) fn start(&self) {
        self.change(|stage| stage.has_started = true);
    }

    pub(crate) fn end(&self, outcome: Result<(), Error>) {
        self.change(|stage| {
            stage.outcome.get_or_insert(outcome);
        });
        let watchers = std::mem::take(&mut *lock(&self.watchers));
        watchers.iter().for_each(Alarm::ring);
    }

    /// Rings `alarm` at the end, unless that has come already.
    pub(crate) fn watch(&self, alarm: Alarm) {
        let mut watchers = lock(&self.watchers);
        watchers.retain(Alarm::has_sleeper);
        watchers.push(alarm);
    }

    pub(crate) fn thread_began(&self) {
        self.change(|stage| stage.threads += 1);
    }

    pub(crate) fn thread_ended(&self) {
        self.change(|stage| stage.threads -= 1);
    }

    fn change(&self, change: impl FnOnce(&mut Stage)) {
        change(&mut self.stage());
        self.changed.notify_all();
    }
}
