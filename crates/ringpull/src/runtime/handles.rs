//! The parts that a consumer's threads share. Each engine is built here from those that it uses.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ringpull_core::unstable::{Millis, name};

use super::options::Hooks;
use crate::base::config::Config;
use crate::base::error::{Error, failed};
use crate::base::life::{Life, Phase};
use crate::control::effects::GroupEffects;
use crate::control::placement::Placement;
use crate::control::{Control, Supervisor};
use crate::delivery::dispatch::Dispatcher;
use crate::delivery::runner::{Runner, RunnerFactory};
use crate::delivery::watchdog::replace_worker;
use crate::delivery::worker::work;
use crate::handoff::pool::Pool;
use crate::handoff::pulse::Call;
use crate::handoff::reply::Tenure;
use crate::mail::{ControlCommand, LoopCommand, Mail, QueueSpec};
use crate::memory::budget::Budget;
use crate::observe::health::Health;
use crate::observe::registry::Registry;
use crate::observe::trace::Tracer;
use crate::offset_file::store::OffsetStore;
use crate::pop_loop::PopLoop;
use crate::pull_loop::PullLoop;
use crate::pull_loop::effects::LoopEffects;
use crate::reactor::uring::executor::Occupancy;
use crate::reactor::uring::threads::{self, Host};

/// Only this layer and the user's handles see the whole. Each part says which threads write it.
pub(crate) struct Runtime {
    pub(crate) config: Arc<Config>,
    pub(crate) life: Life,
    pub(crate) mail: Arc<Mail>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) tracer: Option<Arc<Tracer>>,
    pub(crate) budget: Arc<Budget>,
    offset_store: Option<OffsetStore>,
}

impl Runtime {
    pub(crate) fn new(config: Config, offset_store: Option<OffsetStore>) -> Arc<Self> {
        let group = name::without_namespace(&config.namespace, &config.identity.group);
        let (budget, loops) = (
            Arc::new(Budget::new(config.memory_budget)),
            config.cores.len(),
        );
        Arc::new(Self {
            life: Life::default(),
            mail: Arc::new(Mail::new(loops)),
            pool: Arc::new(Pool::new(config.workers.unwrap_or(0), loops)),
            registry: Arc::new(Registry::new(budget.clone())),
            tracer: config.traces.then(|| Arc::new(Tracer::new(group))),
            config: Arc::new(config),
            budget,
            offset_store,
        })
    }

    /// With a `factory`, a worker that hangs can be replaced by a new thread.
    pub(crate) fn control(
        self: &Arc<Self>,
        hooks: Hooks,
        factory: Option<RunnerFactory>,
        epoch_ms: i64,
    ) -> Control {
        let (config, mail, registry) = (self.config.clone(), &self.mail, &self.registry);
        let (budget, store) = (self.budget.clone(), self.offset_store.clone());
        let placement = Placement::new(mail.clone(), registry.clone(), budget, hooks.listener);
        let (dialer, strategy) = (hooks.dialer, hooks.strategy);
        let effects = GroupEffects::new(config, mail.clone(), dialer, placement, strategy, store);
        let supervisor = Box::new(Threads(self.clone(), factory));
        Control::new(effects, registry.clone(), supervisor, epoch_ms)
    }

    pub(crate) fn pull_loop(
        &self,
        index: usize,
        hooks: Hooks,
        inline: Option<Box<dyn Runner>>,
    ) -> PullLoop {
        self.pull_loop_into(self.pool.clone(), index, hooks, inline)
    }

    /// A loop that offers its jobs to `pool`.
    pub(crate) fn pull_loop_into(
        &self,
        pool: Arc<Pool>,
        index: usize,
        hooks: Hooks,
        inline: Option<Box<dyn Runner>>,
    ) -> PullLoop {
        let (mail, budget) = (self.mail.clone(), self.budget.clone());
        let (store, tracer) = (self.offset_store.clone(), self.tracer.clone());
        let config = self.config.clone();
        let pops = self.pop_loop(index, &hooks);
        let effects = LoopEffects::new(index, config, mail, hooks.dialer, budget, store, tracer);
        let effects = effects.with_start_hook(hooks.start);
        let dispatcher = Dispatcher::new(pool, inline, self.config.consume_timeout);
        PullLoop::new(self.config.clone(), hooks.key_of, effects, pops, dispatcher)
    }

    fn pop_loop(&self, index: usize, hooks: &Hooks) -> PopLoop {
        let (mail, tracer) = (self.mail.clone(), self.tracer.clone());
        let open_tenure = Box::new(move |spec: &QueueSpec| {
            let inbox = mail.loops[index].inbox().clone();
            let tenure = Tenure::new(spec.queue.clone(), Some(spec.slot), inbox, tracer.clone());
            mail.pauses.watch(&tenure);
            tenure
        });
        let (dialer, control) = (hooks.dialer.clone(), self.mail.control.clone());
        PopLoop::new(self.config.clone(), dialer, control, open_tenure)
    }

    pub(crate) fn health(&self) -> Health {
        (self.registry).health(self.life.phase(), self.pool.roster().is_starved())
    }

    /// Begins a shutdown, with this long to drain. A later call can only shorten that.
    pub(crate) fn leave(&self, timeout: Millis) {
        self.life.advance(Phase::Leaving);
        self.mail.control.post(ControlCommand::Shutdown(timeout));
    }

    /// Ends every thread without a further commit. The first outcome given is the consumer's.
    pub(crate) fn stop(&self, outcome: Result<(), Error>) {
        if let Err(error) = &outcome
            && self.life.phase().is_unattended()
        {
            let group = &self.config.identity.group;
            tracing::error!(group, "stopping for good: {error}");
        }
        self.mail.pauses.close();
        self.pool.close();
        self.mail.tell_loops(|| LoopCommand::Stop);
        self.mail.control.post(ControlCommand::Stop);
        self.offset_store.iter().for_each(OffsetStore::close);
        self.life.advance(Phase::Stopped(outcome));
    }

    /// Starts a thread whose failure or panic stops the whole consumer.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &str,
        run: impl FnOnce(&Self) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let thread = std::thread::Builder::new().name(name.to_owned());
        let watch = Watch::new(self, name);
        let spawned = thread.spawn(move || watch.over(run));
        spawned
            .map(drop)
            .map_err(|error| cannot_start(name, &error))
    }

    /// Like [`spawn`](Self::spawn), for a loop, whose thread may have an executor from an earlier one.
    pub(crate) fn spawn_loop(
        self: &Arc<Self>,
        name: &str,
        occupancy: Occupancy,
        run: impl FnOnce(&Self, &mut Host) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let watch = Watch::new(self, name);
        let work = move |host: &mut Host| {
            watch.over(|runtime| run(runtime, host));
            watch
        };
        threads::spawn(name, occupancy, work).map_err(|error| cannot_start(name, &error))
    }

    /// Call it on a thread that is not pinned, since the worker inherits the CPU mask.
    pub(crate) fn spawn_worker(
        self: &Arc<Self>,
        factory: RunnerFactory,
        worker: u16,
    ) -> Result<(), Error> {
        self.spawn(&format!("ringpull-w{worker}"), move |runtime| {
            work(&runtime.pool, worker, &factory, runtime.config.spin);
            Ok(())
        })
    }
}

fn cannot_start(name: &str, error: &std::io::Error) -> Error {
    failed(format!("cannot start thread {name}: {error}"))
}

/// Counts a thread as one of the consumer's until it is dropped.
struct Watch {
    runtime: Arc<Runtime>,
    name: String,
}

impl Watch {
    fn new(runtime: &Arc<Runtime>, name: &str) -> Self {
        runtime.life.thread_began();
        let (runtime, name) = (runtime.clone(), name.to_owned());
        Self { runtime, name }
    }

    fn over(&self, run: impl FnOnce(&Runtime) -> Result<(), Error>) {
        let outcome = catch_unwind(AssertUnwindSafe(|| run(&self.runtime)));
        let panicked = |_| Err(failed(format!("thread {} panicked", self.name)));
        if let Err(error) = outcome.unwrap_or_else(panicked) {
            if matches!(error, Error::Failed { .. }) {
                // After the start, the user would otherwise hear of it only at the shutdown.
                tracing::error!("{error}");
            }
            self.runtime.stop(Err(error));
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.runtime.life.thread_ended();
    }
}

struct Threads(Arc<Runtime>, Option<RunnerFactory>);

impl Supervisor for Threads {
    fn advance(&self, phase: Phase) {
        match phase {
            Phase::Stopped(outcome) => self.0.stop(outcome),
            phase => self.0.life.advance(phase),
        }
    }

    fn replace_worker(&self, worker: u16, call: Call) {
        let Self(runtime, factory) = self;
        let spawn = |new| {
            factory
                .clone()
                .is_some_and(|it| runtime.spawn_worker(it, new).is_ok())
        };
        let group = &runtime.config.identity.group;
        replace_worker(runtime.pool.roster(), worker, call, group, spawn);
    }
}
