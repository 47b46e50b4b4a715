//! Gets a loop's jobs run: on the loop itself, or by workers, whom it wakes and watches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ringpull_core::unstable::{Millis, NEVER};

use super::runner::Runner;
use super::watchdog::Watchdog;
use crate::handoff::job::Job;
use crate::handoff::pool::Pool;
use crate::handoff::pulse::Call;

/// How long jobs may sit in the ring before another worker is woken.
const HELP_AFTER_MS: Millis = 2;

pub(crate) struct Dispatcher {
    pool: Arc<Pool>,
    /// The handler, if it runs on the loop.
    inline: Option<Box<dyn Runner>>,
    watchdog: Watchdog,
    /// When to look whether the workers keep up.
    help_at: Millis,
}

impl Dispatcher {
    pub(crate) fn new(pool: Arc<Pool>, inline: Option<Box<dyn Runner>>, timeout: Duration) -> Self {
        Self {
            pool,
            inline,
            watchdog: Watchdog::new(timeout),
            help_at: NEVER,
        }
    }

    /// Runs or offers the jobs, and leaves those for which the ring has no room. `messages` is how
    /// many have come in this turn.
    pub(crate) fn dispatch(&mut self, jobs: &mut VecDeque<Job>, messages: usize, now: Millis) {
        let roster = self.pool.roster();
        if let Some(runner) = &mut self.inline {
            return jobs
                .drain(..)
                .for_each(|job| runner.run_inline(job, roster));
        }
        let mut offered = 0;
        while let Some(job) = jobs.pop_front() {
            if let Err(job) = self.pool.offer(job) {
                jobs.push_front(job);
                break;
            }
            offered += 1;
        }
        // A reply that follows another of its queue makes no job, and waits for that one's.
        let is_news = offered > 0 || (messages > 0 && self.pool.has_jobs());
        // A worker woken for one message needs no help, so the usual quiet case sets no timer.
        if is_news && (!roster.call_worker() || offered > 1 || messages > 1) {
            self.help_at = self.help_at.min(now + HELP_AFTER_MS);
        }
    }

    /// Reports the workers that hang, and has the next `poll` look at the ring.
    pub(crate) fn sweep(&mut self, now: Millis, report: impl FnMut(u16, Call)) {
        self.watchdog.check(now, self.pool.roster(), report);
        self.help_at = now;
    }

    /// Wakes one more worker if jobs have been left in the ring for too long.
    pub(crate) fn poll(&mut self, now: Millis) {
        if now >= self.help_at {
            let has_helped = self.has_offered() && self.pool.roster().wake_one();
            self.help_at = if has_helped {
                now + HELP_AFTER_MS
            } else {
                NEVER
            };
        }
    }

    /// When `poll` must be called at the latest.
    pub(crate) fn deadline(&self) -> Millis {
        self.help_at
    }

    /// Whether jobs wait in the ring.
    pub(crate) fn has_offered(&self) -> bool {
        self.pool.has_jobs()
    }

    /// Tells an inline handler that no more messages are waiting.
    pub(crate) fn flush(&mut self) {
        self.inline.iter_mut().for_each(|runner| runner.flush());
    }
}
