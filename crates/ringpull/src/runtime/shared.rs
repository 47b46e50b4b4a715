//! What all threads of one consumer can reach.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use ringpull_core::unstable::{Identity, Millis};

use crate::base::config::Config;
use crate::base::error::Error;
use crate::base::life::Life;
use crate::control::ControlCommand;
use crate::handoff::{Mailbox, Pool};
use crate::memory::budget::Budget;
use crate::observe::stats::QueueMetrics;
use crate::observe::timing::Recorder;
use crate::observe::trace::Tracer;
use crate::offset_file::store::OffsetStore;
use crate::pull_loop::LoopCommand;
use crate::runtime::launch::failed;

pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) identity: Identity<String>,
    /// The zero of every engine's clock.
    pub(crate) epoch: Instant,
    pub(crate) control: Mailbox<ControlCommand>,
    pub(crate) loops: Vec<Arc<Mailbox<LoopCommand>>>,
    pub(crate) pool: Pool,
    pub(crate) budget: Budget,
    pub(crate) offset_store: Option<OffsetStore>,
    /// Those of the queues that are ours, by slot.
    pub(crate) queue_metrics: Mutex<BTreeMap<u16, Arc<QueueMetrics>>>,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) life: Life,
    pub(crate) tracer: Option<Arc<Tracer>>,
    pub(crate) has_warned_of_fence: AtomicBool,
    is_paused: AtomicBool,
}

impl Shared {
    pub(crate) fn new(
        config: Config,
        identity: Identity<String>,
        offset_store: Option<OffsetStore>,
    ) -> Self {
        let group =
            ringpull_core::unstable::name::without_namespace(&config.namespace, &identity.group);
        Self {
            tracer: config.traces.then(|| Arc::new(Tracer::new(group))),
            identity,
            epoch: Instant::now(),
            control: Mailbox::new(),
            loops: config
                .cores
                .iter()
                .map(|_| Arc::new(Mailbox::new()))
                .collect(),
            pool: Pool::new(config.workers, config.cores.len()),
            budget: Budget::new(config.memory_budget),
            offset_store,
            queue_metrics: Mutex::default(),
            recorder: Recorder::new(),
            life: Life::default(),
            has_warned_of_fence: AtomicBool::new(false),
            is_paused: AtomicBool::new(false),
            config,
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
        self.tell_loops(|| LoopCommand::Reconsider);
    }

    pub(crate) fn tell_loops(&self, command: impl Fn() -> LoopCommand) {
        self.loops
            .iter()
            .for_each(|mailbox| mailbox.post(command()));
    }

    /// Begins a shutdown, with this long to drain. A later call can only shorten that.
    pub(crate) fn leave(&self, timeout: Millis) {
        self.life.stage().is_leaving = true;
        self.control.post(ControlCommand::Shutdown(timeout));
    }

    /// Ends every thread without a further commit. The first outcome given is the consumer's.
    pub(crate) fn stop(&self, outcome: Result<(), Error>) {
        if let Err(error) = &outcome
            && self.life.is_running()
        {
            tracing::error!(group = self.identity.group, "stopping for good: {error}");
        }
        self.pool.close();
        self.tell_loops(|| LoopCommand::Stop);
        self.control.post(ControlCommand::Stop);
        self.offset_store.iter().for_each(OffsetStore::close);
        self.life.end(outcome);
    }

    /// Starts a thread whose failure or panic stops the whole consumer.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &str,
        run: impl FnOnce(&Arc<Self>) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let (shared, own_name) = (self.clone(), name.to_owned());
        self.life.thread_began();
        let spawned = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| run(&shared)));
                if let Err(error) = outcome
                    .unwrap_or_else(|_| Err(failed(format_args!("thread {own_name} panicked"))))
                {
                    if matches!(error, Error::Failed(_)) {
                        // After the start, nothing else says so until the shutdown.
                        tracing::error!("{error}");
                    }
                    shared.stop(Err(error));
                }
                shared.life.thread_ended();
            });
        spawned.map(drop).map_err(|error| {
            self.life.thread_ended();
            failed(format_args!("cannot start thread {name}: {error}"))
        })
    }
}

/// None of our locks guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A time that divides messages: those stored before [`new`](Self::new) are earlier, and none
/// stored after [`wait`](Self::wait) is.
pub(crate) struct NextMillisecond {
    epoch_ms: i64,
    begins_at: Instant,
}

impl NextMillisecond {
    pub(crate) fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let left = Duration::from_micros(1000 - u64::from(now.subsec_micros()) % 1000);
        Self {
            epoch_ms: now.as_millis() as i64 + 1,
            begins_at: Instant::now() + left,
        }
    }

    /// Returns it in epoch milliseconds, once it has begun.
    pub(crate) fn wait(self) -> i64 {
        std::thread::sleep(self.begins_at.saturating_duration_since(Instant::now()));
        self.epoch_ms
    }
}
