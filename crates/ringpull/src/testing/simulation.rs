//! A consumer without threads, sockets or a clock.
//!
//! Its engines and its workers' steps are the real ones. The caller gives them their turns, carries
//! their bytes, and decides how long each handler takes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use ringpull_core::unstable::Identity;

use crate::api::builder::Builder;
use crate::api::handle::Handle;
use crate::base::error::{Error, failed};
use crate::base::life::Phase;
use crate::base::queue::MessageQueue;
use crate::base::time::millis;
use crate::delivery::runner::start_batch;
use crate::delivery::worker::{Action, Worker};
use crate::handoff::handler::{Batch, Outcome};
use crate::handoff::job::Job;
use crate::observe::stats::Stats;
use crate::offset_file::store::{OffsetStore, Questions};
use crate::reactor;
use crate::reactor::Engine;
use crate::reactor::readiness::Pump;
use crate::runtime::handles::Runtime;

pub use crate::reactor::readiness::Sockets;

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

/// Stands for a thread's unpark token.
#[derive(Default)]
struct WakeUp(AtomicBool);

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A worker, and what its thread would have on its stack.
struct WorkerThread {
    worker: Worker,
    wake_up: Arc<WakeUp>,
    is_parked: bool,
    job: Option<Job>,
    claimed: Range<usize>,
}

/// One consumer. Engine 0 is its control thread, and the others are its pull loops. Dropping it is
/// a crash.
pub struct Member {
    runtime: Arc<Runtime>,
    engines: Vec<(Box<dyn Engine>, Pump)>,
    threads: Vec<WorkerThread>,
    questions: Option<Questions>,
    /// It had joined when its shutdown began.
    has_joined: bool,
}

impl Member {
    /// `epoch_ms` is the present. The memory budget may be less than a real consumer accepts.
    pub fn new(
        builder: Builder,
        client_id: &str,
        loops: usize,
        epoch_ms: i64,
    ) -> Result<Self, Error> {
        let mut options = builder.options;
        let budget = options.memory_budget.take();
        let mut config = options.check()?;
        config.identity = Identity::new(client_id, &config.identity.group).map_err(failed)?;
        config.memory_budget = budget.unwrap_or(config.memory_budget);
        config.cores = vec![None; loops];
        let (store, questions) = config.machine.broadcast.then(OffsetStore::new).unzip();
        let runtime = Runtime::new(config, store);
        let control = runtime.control(options.hooks.clone(), None, epoch_ms);
        let mut engines = vec![(Box::new(control) as Box<dyn Engine>, Pump::default())];
        for index in 0..loops {
            let pull_loop = runtime.pull_loop(index, options.hooks.clone(), None);
            engines.push((Box::new(pull_loop), Pump::default()));
        }
        let mut member = Self {
            runtime,
            engines,
            threads: Vec::new(),
            questions,
            has_joined: false,
        };
        // Every spare worker is made now, since a hung one cannot be replaced by a new thread.
        while let Some(index) = member.runtime.pool.roster().add() {
            let (pool, wake_up) = (member.runtime.pool.clone(), Arc::<WakeUp>::default());
            if Some(usize::from(index)) >= member.runtime.config.workers {
                pool.roster().replace(index);
            }
            member.threads.push(WorkerThread {
                worker: Worker::new(pool, index, Waker::from(wake_up.clone())),
                wake_up,
                is_parked: false,
                job: None,
                claimed: 0..0,
            });
        }
        for index in 0..member.threads.len() {
            member.claim(index as u16, 1);
        }
        Ok(member)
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
            None => self.runtime.mail.control.inbox().has_rung(),
            Some(index) => self.runtime.mail.loops[index].inbox().has_rung(),
        }
    }

    /// A parked worker that has been woken. It goes on with [`Member::claim`].
    pub fn take_woken_worker(&mut self) -> Option<u16> {
        let is_woken =
            |it: &WorkerThread| it.is_parked && it.wake_up.0.swap(false, Ordering::Relaxed);
        let worker = self.threads.iter().position(is_woken)?;
        self.threads[worker].is_parked = false;
        Some(worker as u16)
    }

    /// Runs a worker until it calls its handler with up to `most` messages, or parks.
    pub fn claim(&mut self, worker: u16, most: usize) -> Option<Batch<'_>> {
        let (thread, roster) = (
            &mut self.threads[usize::from(worker)],
            self.runtime.pool.roster(),
        );
        let pulse = Some(roster.pulse(worker));
        loop {
            if let Some(range) = thread
                .job
                .as_mut()
                .and_then(|job| start_batch(job, most, worker, roster, pulse))
            {
                thread.claimed = range;
                return self.batch(worker);
            }
            thread.job.take().into_iter().for_each(Job::finish);
            match thread.worker.step(most, || {}, || false) {
                Action::Run(job) => thread.job = Some(job),
                Action::Again => {}
                Action::Park | Action::Stop => break,
            }
        }
        thread.is_parked = true;
        None
    }

    /// The worker's handler returns. `was_slow` is what the worker would have measured.
    pub fn settle(&mut self, worker: u16, outcome: Outcome, was_slow: bool) {
        self.batch(worker).inspect(|it| it.settle_rest(outcome));
        self.runtime.pool.roster().set_quick(!was_slow);
    }

    /// Answers a broadcasting member's questions about its offsets.
    pub fn serve_offsets(&self, offsets: &mut BTreeMap<MessageQueue, u64>) {
        self.questions.iter().for_each(|it| it.answer(offsets));
    }

    /// Begins a shutdown, which ends with an [`outcome`](Member::outcome).
    pub fn shut_down(&mut self, timeout: Duration) {
        self.has_joined = self.has_joined();
        self.runtime.leave(millis(timeout));
    }

    /// Whether it has joined its group, and fixed where a new group starts.
    pub fn has_joined(&self) -> bool {
        self.has_joined || matches!(self.runtime.life.phase(), Phase::Running)
    }

    /// Pauses and seeks.
    pub fn handle(&self) -> Handle {
        Handle(self.runtime.clone())
    }

    /// Its statistics. Their durations are on the real clock.
    pub fn stats(&self) -> Stats {
        self.runtime.registry.stats()
    }

    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Result<(), Error>> {
        self.runtime.life.phase().outcome()
    }

    /// What is charged to the memory budget.
    pub fn memory_used(&self) -> usize {
        self.runtime.budget.used()
    }

    fn batch(&self, worker: u16) -> Option<Batch<'_>> {
        let WorkerThread { job, claimed, .. } = &self.threads[usize::from(worker)];
        Some(Batch::new(job.as_ref()?.reply(), claimed.clone(), worker))
    }
}
