//! Running a user's handler over jobs, on a worker thread or inline on a loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Job, Pool};
use crate::shared::Shared;
use crate::{Batch, Error, Handler, Outcome};

/// Above this for each message, waking another worker pays.
const SLOW_HANDLER: Duration = Duration::from_micros(20);

/// A handler whose type is erased at the level of whole jobs, so that each message is a direct call.
pub(crate) trait Runner {
    fn batch_size(&self) -> usize;
    /// Returns how many messages were handled.
    fn run(&mut self, job: Job, seat: u16, pool: &Pool) -> usize;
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
    #[inline(always)]
    fn handle(&mut self, batch: &Batch<'_>) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.handler.handle(batch)));
        batch.settle_rest(outcome.unwrap_or_else(|_| retry_after_panic(batch)));
    }
}

impl<H: Handler> Runner for Running<H> {
    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn run(&mut self, mut job: Job, seat: u16, pool: &Pool) -> usize {
        let mut handled = 0;
        let is_usual = self.batch_size == 1 && !job.parcel().is_observed();
        if let Some(singles) = job.singles().filter(|_| is_usual) {
            while !pool.is_closed()
                && let Some((index, entry)) = singles.claim(seat)
            {
                handled += 1;
                self.handle(&Batch::unobserved(job.parcel(), index, entry, seat));
            }
        } else {
            while !pool.is_closed()
                && let Some(range) = job.claim(self.batch_size, seat)
            {
                handled += range.len();
                self.handle(&Batch::new(job.parcel(), range, seat));
            }
        }
        self.is_flushed &= handled == 0;
        job.finish();
        handled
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
        tracing::error!(queue = %message.queue(), offset = message.queue_offset(), "the handler panicked; retrying");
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
    seat: u16,
) -> Result<(), Error> {
    let factory = factory.clone();
    shared.spawn(&format!("ringpull-w{seat}"), move |shared| {
        shared
            .pool
            .sit(seat, Waker::from(Arc::new(Unpark(thread::current()))));
        work(&mut *factory(), seat, &shared.pool, shared.config.spin);
        Ok(())
    })
}

fn work(runner: &mut dyn Runner, seat: u16, pool: &Pool, spin: Duration) {
    let mut busy_until = Instant::now();
    while !pool.is_closed() {
        if pool.is_replaced(seat) {
            runner.flush();
            pool.become_spare(seat);
            // In case the last wake-up was meant for whoever could take a job.
            pool.wake_one();
            while pool.is_replaced(seat) && !pool.is_closed() {
                thread::park();
            }
        } else if let Some(job) = pool.take(runner.batch_size()) {
            let began = Instant::now();
            let handled = runner.run(job, seat, pool);
            busy_until = Instant::now();
            if handled > 0 {
                pool.note_pace(busy_until - began > SLOW_HANDLER * handled as u32);
            }
        } else {
            runner.flush();
            if !spin.is_zero() && busy_until.elapsed() < spin {
                thread::yield_now();
                continue;
            }
            if pool.may_sleep(seat) {
                thread::park();
            }
            pool.stay_awake(seat);
        }
    }
    runner.flush();
}
