//! A consumer without threads, sockets or a clock. Not part of the stable API.
//!
//! Its engines are the real ones. The caller gives them their turns, carries their bytes, and
//! decides how long each handler takes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use ringpull_core::unstable::Identity;

use crate::api::builder::{Builder, millis};
use crate::base::error::Error;
use crate::control::Control;
use crate::handoff::handler::{Batch, Outcome};
use crate::handoff::message::MessageQueue;
use crate::handoff::{Job, Pool, RunnerFactory};
use crate::observe::stats::Stats;
use crate::offset_file::store::{OffsetStore, Questions};
use crate::pull_loop::PullLoop;
use crate::reactor;
use crate::reactor::Engine;
use crate::reactor::readiness::Pump;
pub use crate::reactor::readiness::Sockets;
use crate::runtime::launch::{check, failed};
use crate::runtime::shared::Shared;

/// When an engine wants its next turn.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    /// After this long, whatever happens meanwhile.
    After(Duration),
    /// At this time since the member's start, or when a socket is readable or its doorbell rings.
    Until(Duration),
    /// Never.
    Done,
}

#[derive(Default)]
struct WakeUp(AtomicBool);

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// What a worker thread would have on its stack.
#[derive(Default)]
struct Worker {
    wake_up: Arc<WakeUp>,
    is_parked: bool,
    is_spare: bool,
    job: Option<Job>,
    claimed: Range<usize>,
}

impl Worker {
    /// Claims messages, or parks.
    fn claim(&mut self, pool: &Pool, worker: u16, most: usize) -> bool {
        pool.stay_awake(worker);
        while !pool.is_closed() {
            if let Some(job) = &mut self.job {
                if let Some(range) = job.claim(most, worker) {
                    self.claimed = range;
                    pool.pulse(worker).begin_call();
                    return true;
                }
                self.job.take().into_iter().for_each(Job::finish);
            } else if pool.is_replaced(worker) {
                if !std::mem::replace(&mut self.is_spare, true) {
                    pool.become_spare(worker);
                    pool.wake_one();
                }
                break;
            } else {
                self.is_spare = false;
                self.job = pool.take(most);
                if self.job.is_none() && pool.may_sleep(worker) {
                    break;
                }
            }
        }
        pool.pulse(worker).rest();
        self.is_parked = true;
        false
    }
}

/// One consumer. Engine 0 is its control thread, and the others are its pull loops. Dropping it is
/// a crash.
pub struct Member {
    shared: Arc<Shared>,
    engines: Vec<(Box<dyn Engine>, Pump)>,
    workers: Vec<Worker>,
    questions: Option<Questions>,
}

impl Member {
    /// `epoch_ms` is the present. The memory budget may be less than a real consumer accepts.
    pub fn new(
        mut builder: Builder,
        client_id: &str,
        loops: usize,
        epoch_ms: i64,
    ) -> Result<Self, Error> {
        let budget = std::mem::replace(&mut builder.config.memory_budget, 1 << 20);
        let (identity, subscriptions) = check(&mut builder)?;
        let identity = Identity::new(client_id, &identity.group).map_err(failed)?;
        let mut config = builder.config;
        (config.memory_budget, config.cores) = (budget, vec![None; loops]);
        let (store, questions) = config.machine.broadcast.then(OffsetStore::new).unzip();
        let shared = Arc::new(Shared::new(config, identity, store));

        // Every slot is taken, so a hung worker is replaced by a spare and never by a new thread.
        let mut workers = Vec::new();
        while let Some(index) = shared.pool.add_worker() {
            let worker = Worker::default();
            shared.pool.sit(index, Waker::from(worker.wake_up.clone()));
            if usize::from(index) >= shared.config.workers {
                shared.pool.replace(index);
            }
            workers.push(worker);
        }
        for (index, worker) in (0..).zip(&mut workers) {
            worker.claim(&shared.pool, index, 1);
        }
        let factory: RunnerFactory = Arc::new(|| unreachable!("no slot is left for a thread"));
        let control = Control::new(shared.clone(), Some(factory), &subscriptions, epoch_ms);
        let mut engines: Vec<(Box<dyn Engine>, Pump)> = vec![(Box::new(control), Pump::default())];
        for index in 0..loops {
            engines.push((
                Box::new(PullLoop::new(shared.clone(), index, None)),
                Pump::default(),
            ));
        }
        Ok(Self {
            shared,
            engines,
            workers,
            questions,
        })
    }

    /// Gives an engine one turn. `now` counts from the member's start.
    pub fn turn(&mut self, engine: usize, sockets: &mut dyn Sockets, now: Duration) -> Next {
        let (engine, pump) = &mut self.engines[engine];
        match pump.turn(&mut **engine, sockets, now) {
            reactor::Next::Again => Next::After(Duration::ZERO),
            reactor::Next::Pause(pause) => Next::After(pause),
            reactor::Next::Until(time) => Next::Until(time),
            reactor::Next::Done => Next::Done,
        }
    }

    /// Whether the doorbell has rung since the engine answered [`Next::Until`].
    pub fn has_rung(&self, engine: usize) -> bool {
        match engine.checked_sub(1) {
            None => self.shared.control.has_rung(),
            Some(index) => self.shared.loops[index].has_rung(),
        }
    }

    /// The slot of a parked worker that has been woken. It goes on with [`Member::claim`].
    pub fn take_woken_worker(&mut self) -> Option<u16> {
        let is_woken =
            |worker: &Worker| worker.is_parked && worker.wake_up.0.swap(false, Ordering::Relaxed);
        let worker = self.workers.iter().position(is_woken)?;
        self.workers[worker].is_parked = false;
        Some(worker as u16)
    }

    /// Starts up to `most` messages on a worker, or parks it.
    pub fn claim(&mut self, worker: u16, most: usize) -> Option<Batch<'_>> {
        let has_claimed = self.workers[usize::from(worker)].claim(&self.shared.pool, worker, most);
        self.batch(worker).filter(|_| has_claimed)
    }

    /// The worker's handler returns. `was_slow` is what the worker would have measured.
    pub fn settle(&mut self, worker: u16, outcome: Outcome, was_slow: bool) {
        self.batch(worker)
            .iter()
            .for_each(|batch| batch.settle_rest(outcome));
        self.shared.pool.note_pace(was_slow);
    }

    /// Answers a broadcasting member's questions about its offsets.
    pub fn serve_offsets(&self, offsets: &mut BTreeMap<MessageQueue, u64>) {
        self.questions
            .iter()
            .for_each(|questions| questions.answer(offsets));
    }

    /// Begins a shutdown, which ends with an [`outcome`](Member::outcome).
    pub fn shut_down(&self, timeout: Duration) {
        self.shared.leave(millis(timeout));
    }

    /// Whether it is a member of its group, and has fixed where a new group starts.
    pub fn has_joined(&self) -> bool {
        self.shared.life.stage().has_joined
    }

    /// Stops fetching, or goes on.
    pub fn set_paused(&self, is_paused: bool) {
        self.shared.set_paused(is_paused);
    }

    /// Its figures. Their durations are on the real clock.
    pub fn stats(&self) -> Stats {
        Stats::gather(&self.shared)
    }

    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Result<(), Error>> {
        self.shared.life.stage().outcome.clone()
    }

    /// What is charged to the memory budget.
    pub fn memory_used(&self) -> usize {
        self.shared.budget.used()
    }

    fn batch(&self, worker: u16) -> Option<Batch<'_>> {
        let Worker { job, claimed, .. } = &self.workers[usize::from(worker)];
        Some(Batch::new(job.as_ref()?.reply(), claimed.clone(), worker))
    }
}
