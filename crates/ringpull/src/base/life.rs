//! Where a consumer is between its start and its end, for those who wait on that.
//!
//! ```text
//! Launching → Joining → Running → Leaving → Stopped
//! ```
//!
//! A consumer may skip phases, and never goes back.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::error::Error;
use super::sync::lock;
use super::wake::Alarm;

/// How long threads get to end once all is committed. Only one with a hung handler needs more.
const THREADS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(crate) enum Phase {
    /// Threads are being started, and none would act on a shutdown yet.
    #[default]
    Launching,
    /// The control thread looks for the group's brokers. `start` waits for that, unless no name
    /// server answers and the user has asked for `retry_start`.
    Joining {
        is_awaited: bool,
    },
    Running,
    /// It drains its queues, commits, and leaves the group.
    Leaving,
    Stopped(Result<(), Error>),
}

impl Phase {
    fn rank(&self) -> u8 {
        match self {
            Self::Launching => 0,
            Self::Joining { is_awaited: true } => 1,
            Self::Joining { is_awaited: false } => 2,
            Self::Running => 3,
            Self::Leaving => 4,
            Self::Stopped(_) => 5,
        }
    }

    /// Moves to `phase`, unless it has come that far already, so the first outcome stands. Returns
    /// whether it moved.
    pub(crate) fn advance(&mut self, phase: Self) -> bool {
        (phase.rank() > self.rank())
            .then(|| *self = phase)
            .is_some()
    }

    /// Whether the user is in neither `start` nor `shutdown`, so that no call would return an error.
    pub(crate) fn is_unattended(&self) -> bool {
        matches!(self, Self::Joining { is_awaited: false } | Self::Running)
    }

    pub(crate) fn outcome(self) -> Option<Result<(), Error>> {
        match self {
            Self::Stopped(outcome) => Some(outcome),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Status {
    /// The control thread moves it up to `Running`. Any thread may move it beyond.
    phase: Phase,
    /// How many of our threads have not ended.
    threads: usize,
}

#[derive(Default)]
pub(crate) struct Life {
    status: Mutex<Status>,
    changed: Condvar,
    /// The tasks that await the outcome.
    watchers: Mutex<Vec<Alarm>>,
}

impl Life {
    pub(crate) fn phase(&self) -> Phase {
        lock(&self.status).phase.clone()
    }

    /// See [`Phase::advance`]. It wakes those who wait.
    pub(crate) fn advance(&self, phase: Phase) {
        let (mut status, is_end) = (lock(&self.status), matches!(phase, Phase::Stopped(_)));
        if !status.phase.advance(phase) {
            return;
        }
        drop(status);
        self.changed.notify_all();
        if is_end {
            let watchers = std::mem::take(&mut *lock(&self.watchers));
            watchers.iter().for_each(Alarm::ring);
        }
    }

    /// Blocks until `start` may return, and gives its result.
    pub(crate) fn await_start(&self) -> Result<(), Error> {
        let is_starting = |status: &mut Status| {
            matches!(
                status.phase,
                Phase::Launching | Phase::Joining { is_awaited: true }
            )
        };
        self.wait_while(Duration::MAX, is_starting)
            .unwrap_or(Ok(()))
    }

    /// Returns the outcome, or `None` if the consumer has not stopped within `bound`.
    pub(crate) fn await_stop(&self, bound: Duration) -> Option<Result<(), Error>> {
        self.wait_while(bound, |status| !matches!(status.phase, Phase::Stopped(_)))
    }

    /// Gives every thread a moment to end, and returns the outcome if there is one.
    pub(crate) fn await_threads(&self) -> Option<Result<(), Error>> {
        self.wait_while(THREADS_TIMEOUT, |status| status.threads > 0)
    }

    /// Rings `alarm` at the end, unless that has come already.
    pub(crate) fn watch(&self, alarm: Alarm) {
        let mut watchers = lock(&self.watchers);
        watchers.retain(Alarm::has_sleeper);
        watchers.push(alarm);
    }

    pub(crate) fn thread_began(&self) {
        lock(&self.status).threads += 1;
    }

    pub(crate) fn thread_ended(&self) {
        lock(&self.status).threads -= 1;
        self.changed.notify_all();
    }

    fn wait_while(
        &self,
        bound: Duration,
        waits: impl FnMut(&mut Status) -> bool,
    ) -> Option<Result<(), Error>> {
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.status), bound, waits);
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .phase
            .clone()
            .outcome()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_never_goes_back() {
        let phases = [
            Phase::Launching,
            Phase::Joining { is_awaited: true },
            Phase::Joining { is_awaited: false },
            Phase::Running,
            Phase::Leaving,
            Phase::Stopped(Ok(())),
        ];
        for (first, from) in phases.iter().enumerate() {
            for (second, to) in phases.iter().enumerate() {
                let life = Life::default();
                life.advance(from.clone());
                life.advance(to.clone());
                assert_eq!(
                    format!("{:?}", life.phase()),
                    format!("{:?}", phases[first.max(second)])
                );
            }
        }
    }

    #[test]
    fn the_first_outcome_stands_and_ends_the_start() {
        let life = Life::default();
        assert!(life.await_stop(Duration::ZERO).is_none());
        life.advance(Phase::Stopped(Err(Error::invalid(
            "group",
            "",
            "it is empty",
        ))));
        life.advance(Phase::Stopped(Ok(())));
        assert!(life.await_start().is_err());
        assert!(matches!(life.await_stop(Duration::MAX), Some(Err(_))));
    }

    #[test]
    fn a_start_that_is_retried_returns_before_it_has_joined() {
        let life = Life::default();
        life.advance(Phase::Joining { is_awaited: true });
        assert!(!life.phase().is_unattended());
        life.advance(Phase::Joining { is_awaited: false });
        assert!(life.await_start().is_ok() && life.phase().is_unattended());
    }
}
