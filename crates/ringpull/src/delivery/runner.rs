//! Running a user's handler over jobs, on a worker thread or inline on a loop.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::handoff::handler::{Batch, Handler, Outcome};
use crate::handoff::job::Job;
use crate::handoff::pulse::Pulse;
use crate::handoff::roster::Roster;
use crate::handoff::state::Stage;

/// A handler whose type is erased at the level of whole jobs, so that each message is a direct call.
pub(crate) trait Runner {
    fn batch_size(&self) -> usize;
    /// Returns how many messages were handled.
    fn run(&mut self, job: Job, worker: u16, roster: &Roster) -> usize;
    /// Runs a job on the thread of the loop that made it.
    fn run_inline(&mut self, job: Job, roster: &Roster);
    fn flush(&mut self);
}

pub(crate) type RunnerFactory = Arc<dyn Fn() -> Box<dyn Runner> + Send + Sync>;

pub(crate) fn runner_factory<H: Handler + 'static>(
    make: impl Fn() -> H + Send + Sync + 'static,
) -> RunnerFactory {
    Arc::new(move || {
        let handler = make();
        let batch_size = handler.batch_size().clamp(1, 1 << 16);
        Box::new(HandlerRunner {
            handler,
            batch_size,
            is_flushed: true,
        })
    })
}

struct HandlerRunner<H> {
    handler: H,
    batch_size: usize,
    is_flushed: bool,
}

impl<H: Handler> HandlerRunner<H> {
    /// `IS_ALONE` says that this thread is the job's loop, so that no other touches the reply.
    fn run_job<const IS_ALONE: bool>(
        &mut self,
        mut job: Job,
        worker: u16,
        roster: &Roster,
    ) -> usize {
        let mut handled = 0;
        // An inline handler is no worker, so the watchdog does not look at it.
        let pulse = (!IS_ALONE).then(|| roster.pulse(worker));
        let is_usual = self.batch_size == 1 && !job.reply().is_observed();
        if let Some(singles) = job.singles().filter(|_| is_usual) {
            // A consumer that stops applies every brake, so the claim covers that too.
            while let Some((index, entry)) = singles.claim::<IS_ALONE>(Stage::Running(worker)) {
                handled += 1;
                pulse.into_iter().for_each(Pulse::begin_call);
                // Made inside the closure, so that the handler is compiled for one message.
                let batch = || Batch::unobserved(job.reply(), index, entry, worker);
                let outcome = catch_unwind(AssertUnwindSafe(|| self.handler.handle(&batch())));
                match outcome.unwrap_or_else(|_| retry_after_panic(&batch())) {
                    // No time-out competes with an inline handler, so a plain store will do.
                    Outcome::Ack if IS_ALONE && entry.state.get().is(Stage::Running(worker)) => {
                        entry.state.set(Stage::Acked);
                    }
                    outcome => batch().settle(0, outcome),
                }
            }
        } else {
            while let Some(range) = start_batch(&mut job, self.batch_size, worker, roster, pulse) {
                handled += range.len();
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

impl<H: Handler> Runner for HandlerRunner<H> {
    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn run(&mut self, job: Job, worker: u16, roster: &Roster) -> usize {
        self.run_job::<false>(job, worker, roster)
    }

    fn run_inline(&mut self, job: Job, roster: &Roster) {
        self.run_job::<true>(job, 0, roster);
    }

    fn flush(&mut self) {
        if !std::mem::replace(&mut self.is_flushed, true)
            && catch_unwind(AssertUnwindSafe(|| self.handler.flush())).is_err()
        {
            tracing::error!("a handler panicked while flushing");
        }
    }
}

/// Claims a job's next messages for a call of the handler, and returns their indexes.
#[inline]
pub(crate) fn start_batch(
    job: &mut Job,
    most: usize,
    worker: u16,
    roster: &Roster,
    pulse: Option<&Pulse>,
) -> Option<Range<usize>> {
    let range = (!roster.is_closed()).then(|| job.claim(most, worker))??;
    pulse.into_iter().for_each(Pulse::begin_call);
    Some(range)
}

#[cold]
pub(crate) fn retry_after_panic(batch: &Batch<'_>) -> Outcome {
    if let Some(message) = batch.get(0) {
        tracing::error!(queue = %message.queue(), offset = message.queue_offset(), "the handler panicked; the attempt has failed");
    }
    Outcome::Retry
}
