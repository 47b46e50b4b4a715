//! Messages as an async stream: the task that polls it takes a worker's place.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_core::{FusedStream, Stream};

use crate::base::wake::Sleeper;
use crate::handoff::handler::{Batch, Ticket};
use crate::handoff::job::Job;
use crate::handoff::pool::Pool;
use crate::handoff::state::Stage;
use crate::runtime::handles::Runtime;

/// The stream is the pool's only worker.
const WORKER: u16 = 0;
/// A stream that is always ready would keep other tasks off its thread, so it gives way this often.
const YIELD_EVERY: u32 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum StreamState {
    Awake,
    /// It has found no job, and armed its doorbell.
    Asleep,
    Ended,
}

/// The messages of a consumer, from [`Builder::start_stream`](crate::Builder::start_stream).
///
/// It works on any runtime. A message starts when it is taken from the stream, and fetching stops
/// while [`max_buffered`](crate::Builder::max_buffered) messages of a queue are not answered for.
/// The [`Order`](crate::Order) holds: a message that must wait for another does not come until that
/// one's [`Ticket`] is settled. So never wait for a fixed number of messages before answering.
///
/// The stream ends when the consumer has stopped or failed. Poll it until then, since a shutdown may
/// have messages to finish. Dropping it makes the consumer drain and leave its group.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let mock = ringpull_mock::Mock::start()?;
/// # mock.create_topic("orders", 1)?;
/// # mock.publish("orders", &ringpull_mock::Message::new("order 1").with_tag("paid").with_keys("ann"))?;
/// # let builder = ringpull::Consumer::builder("billing")
/// #     .name_server(mock.name_server())
/// #     .subscribe("orders", "*")
/// #     .start_from(ringpull::StartFrom::First);
/// let (consumer, mut messages) = builder.start_stream().await?;
/// while let Some(ticket) = messages.recv().await {
///     println!("{:?}", ticket.message().tag());
///     ticket.ack();
/// #   break;
/// }
/// consumer.shutdown_async(std::time::Duration::from_secs(5)).await?;
/// # assert_eq!(mock.backlog("billing", "orders"), 0);
/// # Ok(())
/// # }
/// ```
#[must_use = "the consumer leaves its group when the stream is dropped"]
pub struct Messages {
    runtime: Arc<Runtime>,
    /// The runtime's, one step closer for each message.
    pool: Arc<Pool>,
    sleeper: Sleeper,
    job: Option<Job>,
    state: StreamState,
    /// Messages since the task last gave way.
    streak: u32,
}

impl Messages {
    pub(crate) fn new(runtime: Arc<Runtime>) -> Self {
        let (sleeper, pool) = (Sleeper::default(), runtime.pool.clone());
        let waker = Waker::from(Arc::new(sleeper.alarm()));
        pool.roster().set_waker(WORKER, waker);
        // Slow handlers make the pool wake more workers, and there are no others.
        pool.roster().set_quick(true);
        Self {
            runtime,
            pool,
            sleeper,
            job: None,
            state: StreamState::Awake,
            streak: 0,
        }
    }

    /// The next message, or `None` once the consumer has stopped. Cancelling it loses nothing.
    pub async fn recv(&mut self) -> Option<Ticket> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    #[inline]
    fn claim(&mut self) -> Option<Ticket> {
        loop {
            if let Some(job) = &mut self.job {
                if let Some(ticket) = next_ticket(job) {
                    return Some(ticket);
                }
                self.finish_job();
            }
            // A consumer that stops applies every brake, so a claim needs no look at the roster.
            let job = (!self.pool.roster().is_closed()).then(|| self.pool.take(usize::MAX))??;
            job.reply().streaming.begin();
            self.job = Some(job);
        }
    }

    fn finish_job(&mut self) {
        if let Some(job) = self.job.take() {
            job.reply().streaming.end();
            job.finish();
        }
    }
}

#[inline]
fn next_ticket(job: &mut Job) -> Option<Ticket> {
    if let Some(singles) = job.singles().filter(|_| !job.reply().is_observed()) {
        let (index, _) = singles.claim::<false>(Stage::Deferred)?;
        return Some(Ticket::unobserved(job.reply(), index));
    }
    loop {
        let range = job.claim(1, WORKER)?;
        if let Some(ticket) = Batch::new(job.reply(), range, WORKER).ticket(0) {
            return Some(ticket);
        }
    }
}

impl Stream for Messages {
    type Item = Ticket;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Ticket>> {
        let this = self.get_mut();
        if this.streak == YIELD_EVERY {
            this.streak = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            if this.state == StreamState::Asleep {
                this.state = StreamState::Awake;
                this.pool.roster().stay_awake(WORKER);
            }
            if let Some(ticket) = this.claim() {
                this.streak += 1;
                return Poll::Ready(Some(ticket));
            } else if this.pool.roster().is_closed() {
                break;
            }
            (this.streak, this.state) = (0, StreamState::Asleep);
            this.sleeper.register(context);
            if this
                .pool
                .roster()
                .may_sleep(WORKER, || this.pool.has_jobs())
            {
                return Poll::Pending;
            }
        }
        (this.streak, this.state) = (0, StreamState::Ended);
        Poll::Ready(None)
    }
}

impl FusedStream for Messages {
    fn is_terminated(&self) -> bool {
        self.state == StreamState::Ended
    }
}

impl Drop for Messages {
    /// Leaves the group, since the member would otherwise keep queues that nobody reads.
    fn drop(&mut self) {
        self.finish_job();
        if self.runtime.life.phase().is_unattended() {
            self.runtime
                .leave(self.runtime.config.machine.drain_timeout_ms);
        }
    }
}

impl fmt::Debug for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Messages")
            .field("group", &self.runtime.config.identity.group)
            .finish_non_exhaustive()
    }
}
