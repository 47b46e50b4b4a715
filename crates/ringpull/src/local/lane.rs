//! One lane's work on a job: a call of the handler for each message that it can claim.

use super::handler::LocalHandler;
use super::shield::{End, Shield};
use crate::delivery::runner::{retry_after_panic, start_batch};
use crate::handoff::handler::Batch;
use crate::handoff::job::Job;
use crate::handoff::roster::Roster;
use crate::handoff::state::Stage;

/// Handles the job's next message, and returns whether there was one. `may_wait` is asked whenever
/// the handler has to wait.
pub(super) async fn handle_next(
    handler: &impl LocalHandler,
    job: &mut Job,
    (lane, shield): (u16, &mut Shield),
    roster: &Roster,
    mut may_wait: impl FnMut() -> bool,
) -> bool {
    let Some(range) = start_batch(job, 1, lane, roster, None) else {
        return false;
    };
    let state = &job.reply().entries[range.start].state;
    let batch = Batch::new(job.reply(), range, lane);
    let message = batch.get(0).expect("a batch is never empty");
    // After a time-out the message is no longer this lane's, and its answer would be ignored.
    let may_wait = || state.get().is(Stage::Running(lane)) && may_wait();
    match shield.run(|| handler.handle(&message), may_wait).await {
        End::Returned(outcome) => batch.settle_rest(outcome),
        End::Panicked => batch.settle_rest(retry_after_panic(&batch)),
        End::GivenUp => {}
    }
    true
}
