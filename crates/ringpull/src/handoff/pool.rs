//! The ring of jobs that all loops fill and all workers empty.

use crossbeam_queue::ArrayQueue;

use super::job::Job;
use super::roster::Roster;

pub(crate) const MAX_WORKERS: usize = 1000;
/// How many workers whose handlers hang can be replaced at one time.
const SPARE_SLOTS: usize = 16;
/// A loop keeps the jobs beyond this many until the ring has room.
const OFFERED_JOBS: usize = 1024;

pub(crate) struct Pool {
    /// Passing through it also publishes a job's reply to the worker that takes it.
    ready: ArrayQueue<Job>,
    roster: Roster,
}

impl Pool {
    pub(crate) fn new(workers: usize, loops: usize) -> Self {
        let slots = workers + SPARE_SLOTS;
        Self {
            // Every thread may be between its look at the length and its push, so each has a place.
            ready: ArrayQueue::new(OFFERED_JOBS + slots + loops),
            roster: Roster::new(slots),
        }
    }

    #[inline]
    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Gives the job back if the ring is full.
    pub(crate) fn offer(&self, job: Job) -> Result<(), Job> {
        if self.ready.len() >= OFFERED_JOBS {
            return Err(job);
        }
        self.ready.push(job)
    }

    /// Takes a job. What one claim of `batch_size` leaves of its queue stays on offer to other workers.
    pub(crate) fn take(&self, batch_size: usize) -> Option<Job> {
        let mut job = self.ready.pop()?;
        while job.must_wait() {
            job.shelve();
            job = self.ready.pop()?;
        }
        let rest = loop {
            if job.is_divisible(batch_size) {
                break Some(Job::shared(job.reply().clone()));
            }
            match job.pass_on() {
                Some(next) if job.is_exhausted() => job = next,
                next => {
                    job.mark_last();
                    break next;
                }
            }
        };
        let fits = rest.is_none_or(|rest| self.ready.push(rest).is_ok());
        debug_assert!(fits, "the ring has a place for every worker");
        if !self.roster.is_quick() && self.has_jobs() {
            self.roster.wake_one();
        }
        Some(job)
    }

    pub(crate) fn has_jobs(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Ends the workers, and drops the jobs that none has taken.
    pub(crate) fn close(&self) {
        self.roster.close();
        while self.ready.pop().is_some() {}
    }
}
