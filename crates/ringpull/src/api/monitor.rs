//! What a supervisor sees of a consumer: its health, and its end.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::queue::MessageQueue;
use crate::base::wake::Sleeper;
use crate::observe::health::Health;
use crate::observe::stats::Stats;
use crate::runtime::handles::Runtime;

/// Watches a consumer from any thread or task, also after its shutdown. It does not keep it running.
///
/// ```
/// # use std::time::Duration;
/// # use ringpull::{Health, Message, Outcome};
/// # let mock = ringpull_mock::Mock::start()?;
/// # mock.create_topic("orders", 1)?;
/// # mock.publish("orders", &ringpull_mock::Message::new("order 1").with_tag("paid").with_keys("ann"))?;
/// # let builder = ringpull::Consumer::builder("billing")
/// #     .name_server(mock.name_server())
/// #     .subscribe("orders", "*")
/// #     .start_from(ringpull::StartFrom::First);
/// let consumer = builder.start(|_: &Message<'_>| Outcome::Ack)?;
/// let monitor = consumer.monitor();
/// assert!(monitor.health().is_ready());
///
/// let supervisor = std::thread::spawn(move || monitor.wait(Duration::MAX));
/// consumer.shutdown(Duration::from_secs(5))?;
/// assert!(matches!(supervisor.join(), Ok(Some(Ok(())))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Runtime>);

impl Monitor {
    /// See [`Consumer::health`](crate::Consumer::health).
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// See [`Consumer::stats`](crate::Consumer::stats).
    pub fn stats(&self) -> Stats {
        self.0.registry.stats()
    }

    /// The queues that [`Error::UncleanShutdown`] speaks of, in order: some of their messages will be
    /// delivered again. There are none before a shutdown, or after a clean one.
    pub fn unclean_queues(&self) -> Vec<MessageQueue> {
        self.0.registry.unclean_queues()
    }

    /// Waits, on any runtime, until the consumer has failed for good or was shut down. It gives the
    /// cause of the failure, or the result of the shutdown.
    pub async fn stopped(&self) -> Result<(), Error> {
        let (life, mut sleeper) = (&self.0.life, Sleeper::default());
        life.watch(sleeper.alarm());
        poll_fn(|context| {
            sleeper.register(context);
            life.phase().outcome().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Like [`stopped`](Self::stopped), but it blocks. `None` means that the consumer still runs
    /// after `timeout`, which may be `Duration::MAX`.
    #[must_use]
    pub fn wait(&self, timeout: Duration) -> Option<Result<(), Error>> {
        self.0.life.await_stop(timeout)
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor")
            .field("group", &self.0.config.identity.group)
            .finish_non_exhaustive()
    }
}
