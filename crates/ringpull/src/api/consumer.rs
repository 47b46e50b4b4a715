//! The handle of a running consumer.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::api::builder::{Builder, millis};
use crate::api::health::{Health, Monitor};
use crate::api::stream::Messages;
use crate::base::error::Error;
use crate::base::subscription::{Subscription, in_namespace};
use crate::base::wake::off_thread;
use crate::control::ControlCommand;
use crate::handoff::message::MessageQueue;
use crate::observe::stats::Stats;
use crate::pull_loop::LoopCommand;
use crate::runtime::launch::failed;
use crate::runtime::shared::{NextMillisecond, Shared};
use crate::transport::credentials::Credentials;

/// How long a consumer that is dropped waits for its handlers.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `subscribe` waits for a broker's verdict, unless the request time-out is longer.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long threads get to end once all is committed. Only one with a hung handler needs more.
const THREADS_TIMEOUT: Duration = Duration::from_secs(1);

/// A change in the queues that this member reads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueEvent {
    /// The queue is in our share. Its messages follow once the previous owner has let go.
    Assigned(MessageQueue),
    /// The queue has been drained, committed and given up.
    Revoked(MessageQueue),
}

/// A running push consumer. Dropping it is a [`shutdown`](Self::shutdown) with 5 s to drain.
#[must_use = "a consumer stops when it is dropped"]
pub struct Consumer {
    shared: Arc<Shared>,
    is_finished: bool,
}

impl Consumer {
    /// Begins the settings of a member of `group`.
    pub fn builder(group: impl Into<String>) -> Builder {
        Builder::new(group.into())
    }

    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            is_finished: false,
        }
    }

    pub(crate) fn await_start(&self) -> Result<(), Error> {
        let stage = self.shared.life.wait(Duration::MAX, |stage| {
            stage.has_started || stage.outcome.is_some()
        });
        stage.outcome.clone().unwrap_or(Ok(()))
    }

    pub(crate) fn stream(&self) -> Messages {
        Messages::new(self.shared.clone())
    }

    /// The id under which brokers list this member.
    pub fn client_id(&self) -> &str {
        &self.shared.identity.client_id
    }

    /// Subscribes to a topic, or changes its filter, as [`Builder::subscribe`] does. It blocks for up
    /// to 3 s while a broker checks it. After a refusal the earlier subscription, if any, stands.
    /// A refusal that comes after the call has returned shows in [`health`](Self::health).
    pub fn subscribe(&self, topic: &str, tags: &str) -> Result<(), Error> {
        self.add(Subscription::new(topic, tags, false))
    }

    /// Like [`subscribe`](Self::subscribe), with an SQL92 filter.
    pub fn subscribe_sql(&self, topic: &str, expression: &str) -> Result<(), Error> {
        self.add(Subscription::new(topic, expression, true))
    }

    /// Drains, commits and gives up a topic's queues. It does not wait for that.
    pub fn unsubscribe(&self, topic: &str) {
        self.shared
            .control
            .post(ControlCommand::Unsubscribe(in_namespace(
                &self.shared.config.namespace,
                topic,
            )));
    }

    /// Stops fetching. What was fetched is still handled, and the member keeps its queues.
    pub fn pause(&self) {
        self.shared.set_paused(true);
    }

    /// Goes on fetching after a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.shared.set_paused(false);
    }

    /// Signs all further requests with these credentials, as when a security token is renewed.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.shared
            .tell_loops(|| LoopCommand::Credentials(credentials.clone()));
        self.shared
            .tracer
            .iter()
            .for_each(|tracer| tracer.set_credentials(&credentials));
        self.shared
            .control
            .post(ControlCommand::Credentials(credentials));
    }

    /// Where each queue stands, and why it is not moving if it is not.
    ///
    /// ```
    /// # use ringpull::{Message, Outcome};
    /// # let mock = ringpull_mock::Mock::start()?;
    /// # mock.create_topic("orders", 1)?;
    /// # mock.publish("orders", &ringpull_mock::Message::new("order 1").with_tag("paid").with_keys("ann"))?;
    /// # let builder = ringpull::Consumer::builder("billing")
    /// #     .name_server(mock.name_server())
    /// #     .subscribe("orders", "*")
    /// #     .start_from(ringpull::StartFrom::First);
    /// # let consumer = builder.start(|_: &Message<'_>| Outcome::Ack)?;
    /// # assert!(mock.wait_until(std::time::Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
    /// let stats = consumer.stats();
    /// for queue in &stats.queues {
    ///     println!("{}: lag {:?}, stall {:?}", queue.queue, queue.lag, queue.stall);
    /// }
    /// println!("handler p99: {:?}", stats.times.handler.quantile(0.99));
    /// # assert!(!stats.queues.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Stats {
        Stats::gather(&self.shared)
    }

    /// Whether it runs, and what keeps messages from it. It asks no server, so a probe may call it.
    pub fn health(&self) -> Health {
        Health::of(&self.shared)
    }

    /// A handle for probes and supervisors, which can also await the consumer's end.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.shared.clone())
    }

    /// Starts no further message, waits up to `timeout` for those that have started, commits, and
    /// leaves the group. No handler starts after it returns.
    ///
    /// A broker that does not answer can add up to four request time-outs.
    /// [`Error::UncleanShutdown`] names the queues in which messages will be repeated.
    pub fn shutdown(mut self, timeout: Duration) -> Result<(), Error> {
        self.finish(timeout)
    }

    /// Like [`shutdown`](Self::shutdown), on any runtime. It begins at the call, and goes on if the
    /// future is dropped.
    pub fn shutdown_async(
        self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        self.shared.leave(millis(timeout));
        off_thread("ringpull-stop", move || self.shutdown(timeout)).outcome()
    }

    fn add(&self, subscription: Subscription) -> Result<(), Error> {
        let subscription = subscription.resolve(&self.shared.config.namespace)?;
        let (verdict, receiver) = mpsc::channel();
        self.shared.control.post(ControlCommand::Subscribe {
            subscription,
            epoch_ms: NextMillisecond::new().wait(),
            verdict,
        });
        // Silence is consent too: the loops drop their senders to confirm a change of filter.
        let unanswered = |_| self.shared.life.stage().outcome.clone().unwrap_or(Ok(()));
        let patience = Duration::from_millis(self.shared.config.machine.request_timeout_ms);
        receiver
            .recv_timeout(patience.max(CHECK_TIMEOUT))
            .unwrap_or_else(unanswered)
    }

    fn finish(&mut self, timeout: Duration) -> Result<(), Error> {
        self.is_finished = true;
        let (shared, life) = (&self.shared, &self.shared.life);
        if !life.stage().has_begun {
            shared.stop(Ok(()));
        } else {
            shared.leave(millis(timeout));
            let grace = Duration::from_millis(4 * shared.config.machine.request_timeout_ms);
            let is_stuck = life
                .wait(timeout.saturating_add(grace), |stage| {
                    stage.outcome.is_some()
                })
                .outcome
                .is_none();
            if is_stuck {
                shared.stop(Err(Error::UncleanShutdown(
                    "an inline handler or a listener does not return".into(),
                )));
            }
        }
        let stage = life.wait(THREADS_TIMEOUT, |stage| stage.threads == 0);
        stage
            .outcome
            .clone()
            .unwrap_or_else(|| Err(failed("it did not stop")))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.is_finished {
            // The queues concerned have been logged.
            let _ = self.finish(DROP_TIMEOUT);
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let identity = &self.shared.identity;
        f.debug_struct("Consumer")
            .field("group", &identity.group)
            .field("client_id", &identity.client_id)
            .finish()
    }
}
