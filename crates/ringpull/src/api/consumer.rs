//! The handle of a running consumer.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::handle::Handle;
use super::monitor::Monitor;
use super::stream::Messages;
use crate::base::error::{Error, failed};
use crate::base::subscription::{Subscription, in_namespace};
use crate::base::time::{NextMillisecond, millis};
use crate::base::wake::off_thread;
use crate::mail::{ControlCommand, LoopCommand};
use crate::observe::health::Health;
use crate::observe::stats::Stats;
use crate::runtime::handles::Runtime;
use crate::transport::credentials::Credentials;

/// How long a consumer that is dropped waits for its handlers.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `subscribe` waits for a broker's verdict, unless the request time-out is longer.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// A running push consumer. Dropping it is a [`shutdown`](Self::shutdown) with 5 s to drain.
#[must_use = "a consumer stops when it is dropped"]
pub struct Consumer {
    runtime: Arc<Runtime>,
    is_finished: bool,
}

impl Consumer {
    /// Returns once the consumer has started. Otherwise dropping it waits for its threads.
    pub(crate) fn await_start(runtime: Arc<Runtime>) -> Result<Self, Error> {
        let consumer = Self {
            runtime,
            is_finished: false,
        };
        consumer.runtime.life.await_start().map(|()| consumer)
    }

    pub(crate) fn stream(&self) -> Messages {
        Messages::new(self.runtime.clone())
    }

    /// The id under which brokers list this member.
    pub fn client_id(&self) -> &str {
        &self.runtime.config.identity.client_id
    }

    /// Subscribes to a topic, or changes its filter, as [`Builder::subscribe`](crate::Builder::subscribe) does.
    /// It blocks for up to 3 s while a broker checks it. After a refusal the earlier subscription, if any, stands.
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
        let topic = in_namespace(&self.runtime.config.namespace, topic);
        (self.runtime.mail.control).post(ControlCommand::Unsubscribe(topic));
    }

    /// Stops fetching and delivering, as [`Handle::pause`] does. The member keeps its queues.
    pub fn pause(&self) {
        self.handle().pause();
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.handle().resume();
    }

    /// A handle that pauses topics and queues, and seeks, from any thread.
    pub fn handle(&self) -> Handle {
        Handle(self.runtime.clone())
    }

    /// Signs all further requests with these credentials, as when a security token is renewed.
    pub fn set_credentials(&self, credentials: Credentials) {
        let Runtime { mail, tracer, .. } = &*self.runtime;
        mail.tell_loops(|| LoopCommand::Credentials(credentials.clone()));
        tracer
            .iter()
            .for_each(|it| it.set_credentials(&credentials));
        mail.control.post(ControlCommand::Credentials(credentials));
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
        self.runtime.registry.stats()
    }

    /// Whether it runs, and what keeps messages from it. It asks no server, so a probe may call it.
    pub fn health(&self) -> Health {
        self.runtime.health()
    }

    /// A handle for probes and supervisors, which can also await the consumer's end.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.runtime.clone())
    }

    /// Starts nothing past a queue's highest started message, waits up to `timeout` for that one and
    /// those below it, commits, and leaves the group. No handler starts after it returns.
    ///
    /// A broker that does not answer can add up to four request time-outs.
    /// [`Error::UncleanShutdown`] names the queues in which messages will be repeated, and
    /// [`Monitor::unclean_queues`] gives them as values.
    pub fn shutdown(mut self, timeout: Duration) -> Result<(), Error> {
        self.finish(timeout)
    }

    /// Like [`shutdown`](Self::shutdown), on any runtime. It begins at the call, and goes on if the
    /// future is dropped.
    pub fn shutdown_async(
        self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        self.runtime.leave(millis(timeout));
        off_thread("ringpull-stop", move || self.shutdown(timeout)).outcome()
    }

    fn add(&self, subscription: Subscription) -> Result<(), Error> {
        let subscription = subscription.resolve(&self.runtime.config.namespace)?;
        let (verdict, receiver) = mpsc::channel();
        self.runtime.mail.control.post(ControlCommand::Subscribe {
            subscription,
            epoch_ms: NextMillisecond::new().wait(),
            verdict,
        });
        // No verdict counts as consent, unless the consumer has failed: a broker may be slow, and
        // the loops confirm a change of filter by dropping their senders.
        let unanswered = |_| self.runtime.life.phase().outcome().unwrap_or(Ok(()));
        let patience = Duration::from_millis(self.runtime.config.machine.request_timeout_ms);
        receiver
            .recv_timeout(patience.max(CHECK_TIMEOUT))
            .unwrap_or_else(unanswered)
    }

    fn finish(&mut self, timeout: Duration) -> Result<(), Error> {
        self.is_finished = true;
        let runtime = &self.runtime;
        runtime.leave(millis(timeout));
        let grace = Duration::from_millis(4 * runtime.config.machine.request_timeout_ms);
        if runtime
            .life
            .await_stop(timeout.saturating_add(grace))
            .is_none()
        {
            let cause = "an inline handler or a listener does not return";
            for held in runtime.registry.queues() {
                runtime.registry.note_unclean(held.queue.clone());
            }
            runtime.stop(Err(Error::UncleanShutdown(cause.into())));
        }
        let outcome = runtime.life.await_threads();
        outcome.unwrap_or_else(|| Err(failed("it did not stop")))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.is_finished {
            // An unclean shutdown has logged the queues concerned, and there is nobody else to tell.
            let _ = self.finish(DROP_TIMEOUT);
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let identity = &self.runtime.config.identity;
        f.debug_struct("Consumer")
            .field("group", &identity.group)
            .field("client_id", &identity.client_id)
            .finish()
    }
}
