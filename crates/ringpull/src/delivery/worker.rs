//! What a worker does between jobs, and the thread that does it.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::runner::RunnerFactory;
use crate::handoff::job::Job;
use crate::handoff::pool::Pool;
use crate::handoff::roster::WorkerState;

/// Above this for each message, waking another worker pays.
const SLOW_HANDLER: Duration = Duration::from_micros(20);

/// What a worker is to do next.
pub(crate) enum Action {
    Run(Job),
    /// Take another step at once.
    Again,
    /// Sleep until its waker is called, and then take another step.
    Park,
    Stop,
}

/// A worker's own side. It never blocks, so the simulator can drive it as a thread does.
pub(crate) struct Worker {
    pool: Arc<Pool>,
    index: u16,
    /// Its doorbell may still be armed from its last step.
    is_armed: bool,
}

impl Worker {
    pub(crate) fn new(pool: Arc<Pool>, index: u16, waker: Waker) -> Self {
        pool.roster().set_waker(index, waker);
        Self {
            pool,
            index,
            is_armed: false,
        }
    }

    /// Looks for a job. If there is none it calls `flush`, and sleeps unless `spins` says otherwise.
    pub(crate) fn step(
        &mut self,
        batch_size: usize,
        flush: impl FnOnce(),
        spins: impl FnOnce() -> bool,
    ) -> Action {
        let (roster, index) = (self.pool.roster(), self.index);
        if std::mem::take(&mut self.is_armed) {
            roster.stay_awake(index);
        }
        let state = roster.state(index);
        if roster.is_closed() {
            return Action::Stop;
        } else if state == WorkerState::Spare {
            return Action::Park;
        } else if state != WorkerState::Replaced
            && let Some(job) = self.pool.take(batch_size)
        {
            return Action::Run(job);
        }
        // Flushing is the user's code too, and may hang.
        roster.pulse(index).begin_call();
        flush();
        roster.pulse(index).rest();
        if state == WorkerState::Replaced {
            roster.become_spare(index);
            // A loop may have counted on this worker to take a job, so another is woken for it.
            roster.wake_one();
        } else if !spins() {
            self.is_armed = true;
            if roster.may_sleep(index, || self.pool.has_jobs()) {
                return Action::Park;
            }
        }
        Action::Again
    }
}

/// The body of a worker's thread. It keeps looking for jobs for `spin` after each one.
pub(crate) fn work(pool: &Arc<Pool>, index: u16, factory: &RunnerFactory, spin: Duration) {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut worker, roster) = (Worker::new(pool.clone(), index, waker), pool.roster());
    // Making a handler may hang as well.
    roster.pulse(index).begin_call();
    let mut runner = factory();
    let mut busy_until = Instant::now();
    // While jobs follow each other, one's end serves as the next one's beginning, to save a clock read.
    let mut streak_at = None;
    loop {
        let spins = || {
            (!spin.is_zero() && busy_until.elapsed() < spin)
                .then(thread::yield_now)
                .is_some()
        };
        match worker.step(runner.batch_size(), || runner.flush(), spins) {
            Action::Run(job) => {
                let began = *streak_at.get_or_insert_with(Instant::now);
                let handled = runner.run(job, index, roster);
                if handled > 0 {
                    busy_until = Instant::now();
                    streak_at = Some(busy_until);
                    roster.set_quick(busy_until - began <= SLOW_HANDLER * handled as u32);
                }
                continue;
            }
            Action::Again => {}
            Action::Park => thread::park(),
            Action::Stop => return runner.flush(),
        }
        streak_at = None;
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.unpark();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handoff::reply::SharedReply;

    fn worker() -> (Arc<Pool>, Worker) {
        let pool = Arc::new(Pool::new(1, 1));
        let index = pool.roster().add().unwrap();
        (
            pool.clone(),
            Worker::new(pool, index, Waker::noop().clone()),
        )
    }

    fn offer(pool: &Pool) {
        assert!(
            pool.offer(Job::shared(Arc::new(SharedReply::default())))
                .is_ok()
        );
    }

    fn step(worker: &mut Worker) -> Action {
        worker.step(1, || {}, || false)
    }

    #[test]
    fn an_idle_worker_flushes_and_sleeps_until_it_is_called() {
        let (pool, mut worker) = worker();
        let flush = || assert!(matches!(pool.roster().state(0), WorkerState::Running(_)));
        assert!(matches!(worker.step(1, flush, || true), Action::Again));
        assert!(
            !pool.roster().call_worker(),
            "a spinning worker needs no wake-up"
        );
        assert!(matches!(step(&mut worker), Action::Park));
        assert_eq!(pool.roster().state(0), WorkerState::Idle);
        offer(&pool);
        assert!(pool.roster().call_worker());
        assert!(matches!(step(&mut worker), Action::Run(_)));
        pool.close();
        assert!(matches!(step(&mut worker), Action::Stop));
    }

    #[test]
    fn a_replaced_worker_becomes_spare_and_takes_no_job_until_it_is_recalled() {
        let (pool, mut worker) = worker();
        let roster = pool.roster();
        offer(&pool);
        roster.replace(0);
        assert_eq!(roster.state(0), WorkerState::Replaced);
        assert!(roster.is_starved() && !roster.recall_spare());
        assert!(matches!(step(&mut worker), Action::Again));
        assert_eq!(roster.state(0), WorkerState::Spare);
        assert!(matches!(step(&mut worker), Action::Park));
        assert!(roster.recall_spare() && !roster.is_starved());
        assert_eq!(roster.state(0), WorkerState::Idle);
        assert!(matches!(step(&mut worker), Action::Run(_)));
    }
}
