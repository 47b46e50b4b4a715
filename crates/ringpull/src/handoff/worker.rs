//! Running a user's handler over jobs, on a worker thread or inline on a loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Call, Job, Pool, Pulse, Stage};
use crate::base::error::Error;
use crate::handoff::handler::{Batch, Handler, Outcome};
use crate::runtime::shared::Shared;

/// Above this for each message, waking another worker pays.
const SLOW_HANDLER: Duration = Duration::from_micros(20);

/// A handler whose type is erased at the level of whole jobs, so that each message is a direct call.
pub(crate) trait Runner {
    fn batch_size(&self) -> usize;
    /// Returns how many messages were handled.
    fn run(&mut self, job: Job, worker: u16, pool: &Pool) -> usize;
    /// Runs a job on the thread of the loop that made it.
    fn run_inline(&mut self, job: Job, pool: &Pool);
    fn flush(&mut self);
}

pub(crate) type RunnerFactory = Arc<dyn Fn() -> Box<dyn Runner> + Send + Sync>;

pub(crate) fn runner_factory<H: Handler + 'static>(
    make: impl Fn() -> H + Send + Sync + 'static,
) -> RunnerFactory {
    Arc::new(move || {
        let handler = make();
        let batch_size = handler.batch_size().clamp(1, 1 << 16);
        Box::new(Running {
            handler,
            batch_size,
            is_flushed: true,
        })
    })
}

struct Running<H> {
    handler: H,
    batch_size: usize,
    is_flushed: bool,
}

impl<H: Handler> Running<H> {
    fn run_job<const IS_ALONE: bool>(&mut self, mut job: Job, worker: u16, pool: &Pool) -> usize {
        let mut handled = 0;
        // An inline handler has no slot, and is not timed.
        let pulse = (!IS_ALONE).then(|| pool.pulse(worker));
        let is_usual = self.batch_size == 1 && !job.reply().is_observed();
        if let Some(singles) = job.singles().filter(|_| is_usual) {
            while !pool.is_closed()
                && let Some((index, entry)) = singles.claim::<IS_ALONE>(Stage::Running(worker))
            {
                handled += 1;
                pulse.into_iter().for_each(Pulse::begin_call);
                // Made inside the closure, so that the handler is compiled for one message.
                let batch = || Batch::unobserved(job.reply(), index, entry, worker);
                let outcome = catch_unwind(AssertUnwindSafe(|| self.handler.handle(&batch())));
                match outcome.unwrap_or_else(|_| retry_after_panic(&batch())) {
                    // No time-out competes with an inline handler.
                    Outcome::Ack if IS_ALONE && entry.state.get().is(Stage::Running(worker)) => {
                        entry.state.set(Stage::Acked);
                    }
                    outcome => batch().settle(0, outcome),
                }
            }
        } else {
            while !pool.is_closed()
                && let Some(range) = job.claim(self.batch_size, worker)
            {
                handled += range.len();
                pulse.into_iter().for_each(Pulse::begin_call);
                let batch = Batch::new(job.reply(), range, worker);
                let outcome = catch_unwind(AssertUnwindSafe(|| self.handler.handle(&batch)));
                batch.settle_rest(outcome.unwrap_or_else(|_| retry_after_panic(&batch)));
            }
        }
        self.is_flushed &= handled == 0;
        job.finish();
        handled
    }
}

impl<H: Handler> Runner for Running<H> {
    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn run(&mut self, job: Job, worker: u16, pool: &Pool) -> usize {
        self.run_job::<false>(job, worker, pool)
    }

    fn run_inline(&mut self, job: Job, pool: &Pool) {
        self.run_job::<true>(job, 0, pool);
    }

    fn flush(&mut self) {
        if !std::mem::replace(&mut self.is_flushed, true)
            && catch_unwind(AssertUnwindSafe(|| self.handler.flush())).is_err()
        {
            tracing::error!("a handler panicked while flushing");
        }
    }
}

#[cold]
fn retry_after_panic(batch: &Batch<'_>) -> Outcome {
    if let Some(message) = batch.get(0) {
        tracing::error!(queue = %message.queue(), offset = message.queue_offset(), "the handler panicked; the attempt has failed");
    }
    Outcome::Retry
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

/// Call it on a thread that is not pinned, since the worker inherits the CPU mask.
pub(crate) fn spawn_worker(
    shared: &Arc<Shared>,
    factory: &RunnerFactory,
    worker: u16,
) -> Result<(), Error> {
    let factory = factory.clone();
    shared.spawn(&format!("ringpull-w{worker}"), move |shared| {
        shared
            .pool
            .sit(worker, Waker::from(Arc::new(Unpark(thread::current()))));
        // Making a handler may hang as well.
        shared.pool.pulse(worker).begin_call();
        work(&mut *factory(), worker, &shared.pool, shared.config.spin);
        Ok(())
    })
}

/// Puts a spare or a new thread in the place of a worker that hangs in `call`.
pub(crate) fn replace_worker(
    shared: &Arc<Shared>,
    factory: &RunnerFactory,
    worker: u16,
    call: Call,
) {
    let pool = &shared.pool;
    // Every loop reports it, and the call may have returned since.
    if pool.is_replaced(worker) || pool.pulse(worker).call() != Some(call) {
        return;
    }
    let spawn =
        |worker| spawn_worker(shared, factory, worker).inspect_err(|_| pool.remove_worker());
    let group = &shared.identity.group;
    if pool.recall_spare()
        || pool
            .add_worker()
            .is_some_and(|worker| spawn(worker).is_ok())
    {
        pool.replace(worker);
        tracing::warn!(
            group,
            "thread ringpull-w{worker} hangs in a handler; another worker takes its place"
        );
    } else if pool.note_stuck(worker, call) {
        tracing::error!(
            group,
            "thread ringpull-w{worker} hangs in a handler, and no more workers can be replaced"
        );
    }
}

fn flush(runner: &mut dyn Runner, pulse: &Pulse) {
    pulse.begin_call();
    runner.flush();
    pulse.rest();
}

fn work(runner: &mut dyn Runner, worker: u16, pool: &Pool, spin: Duration) {
    let mut busy_until = Instant::now();
    // While jobs follow each other, one's end serves as the next one's beginning.
    let mut streak_at = None;
    while !pool.is_closed() {
        if pool.is_replaced(worker) {
            streak_at = None;
            flush(runner, pool.pulse(worker));
            pool.become_spare(worker);
            // In case the last wake-up was meant for whoever could take a job.
            pool.wake_one();
            while pool.is_replaced(worker) && !pool.is_closed() {
                thread::park();
            }
        } else if let Some(job) = pool.take(runner.batch_size()) {
            let began = *streak_at.get_or_insert_with(Instant::now);
            let handled = runner.run(job, worker, pool);
            if handled > 0 {
                busy_until = Instant::now();
                streak_at = Some(busy_until);
                pool.note_pace(busy_until - began > SLOW_HANDLER * handled as u32);
            }
        } else {
            streak_at = None;
            flush(runner, pool.pulse(worker));
            if !spin.is_zero() && busy_until.elapsed() < spin {
                thread::yield_now();
                continue;
            }
            if pool.may_sleep(worker) {
                thread::park();
            }
            pool.stay_awake(worker);
        }
    }
    runner.flush();
}
