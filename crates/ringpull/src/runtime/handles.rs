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
use crate::mail::{ControlCommand, LoopCommand, Mail};
use crate::memory::budget::Budget;
use crate::observe::health::Health;
use crate::observe::registry::Registry;
use crate::observe::trace::Tracer;
use crate::offset_file::store::OffsetStore;
use crate::pull_loop::PullLoop;
use crate::pull_loop::effects::LoopEffects;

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
        let (mail, budget) = (self.mail.clone(), self.budget.clone());
        let (store, tracer) = (self.offset_store.clone(), self.tracer.clone());
        let config = self.config.clone();
        let effects = LoopEffects::new(index, config, mail, hooks.dialer, budget, store, tracer);
        let effects = effects.with_start_hook(hooks.start);
        let dispatcher = Dispatcher::new(self.pool.clone(), inline, self.config.consume_timeout);
        PullLoop::new(self.config.clone(), hooks.key_of, effects, dispatcher)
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
        let (runtime, panicked) = (self.clone(), format!("thread {name} panicked"));
        let guarded = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| run(&runtime)));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(failed(panicked))) {
                if matches!(error, Error::Failed { .. }) {
                    // After the start, the user would otherwise hear of it only at the shutdown.
                    tracing::error!("{error}");
                }
                runtime.stop(Err(error));
            }
            runtime.life.thread_ended();
        };
        self.life.thread_began();
        let thread = std::thread::Builder::new().name(name.to_owned());
        thread.spawn(guarded).map(drop).map_err(|error| {
            self.life.thread_ended();
            failed(format!("cannot start thread {name}: {error}"))
        })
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
