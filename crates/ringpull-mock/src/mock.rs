//! The running mock, as a user's test sees it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{
    Builder, Message, QueueId, Refusal,
    model::{Model, ServerId},
    server::{Server, lock},
};

/// A name server and its brokers, served by one thread. Dropping it stops them.
pub struct Mock {
    pub(crate) server: Arc<Mutex<Server>>,
    pub(crate) name_server: ServerId,
    /// Where further servers listen.
    pub(crate) free_port: SocketAddr,
    pub(crate) thread: Option<JoinHandle<io::Result<()>>>,
}

impl Mock {
    /// Starts a name server and one broker on free loopback ports.
    pub fn start() -> io::Result<Self> {
        Self::builder().start()
    }

    /// Begins a mock with other settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The name server's address, as `host:port`.
    pub fn name_server(&self) -> String {
        self.read(|model| model.address(self.name_server).to_string())
    }

    /// Creates or resizes `topic`, with `queues` queues on each broker.
    pub fn create_topic(&self, topic: &str, queues: u32) -> Result<(), Refusal> {
        self.change(|model, _| model.create_topic(topic, queues))
    }

    /// Stores `message` in the next of the topic's queues, and returns the queue and the offset.
    pub fn publish(&self, topic: &str, message: &Message) -> Result<(QueueId, u64), Refusal> {
        self.change(|model, now_ms| model.publish(topic, message, now_ms))
    }

    /// Stores `message` in `queue`, and returns its offset.
    ///
    /// ```
    /// use ringpull_mock::{Message, Mock, QueueId};
    ///
    /// let mock = Mock::start()?;
    /// mock.create_topic("orders", 4)?;
    /// let queue = QueueId::new("broker-a", 2);
    /// assert_eq!(mock.publish_to("orders", &queue, &Message::new("created"))?, 0);
    /// assert_eq!(mock.publish_to("orders", &queue, &Message::new("paid"))?, 1);
    /// assert_eq!(mock.messages("orders")[1].body(), b"paid");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn publish_to(
        &self,
        topic: &str,
        queue: &QueueId,
        message: &Message,
    ) -> Result<u64, Refusal> {
        self.change(|model, now_ms| model.publish_to(topic, queue, message, now_ms))
    }

    /// A copy of the topic's messages, queue by queue. A group's dead letters are in `%DLQ%<group>`.
    pub fn messages(&self, topic: &str) -> Vec<Message> {
        let stored = self.read(|model| model.messages(topic));
        stored.into_iter().map(|(.., message)| message).collect()
    }

    /// The next offset to be written in each of the topic's queues.
    pub fn end_offsets(&self, topic: &str) -> BTreeMap<QueueId, u64> {
        self.read(|model| model.end_offsets(topic))
    }

    /// The offsets that `group` has committed. A queue without one is left out.
    pub fn committed_offsets(&self, group: &str, topic: &str) -> BTreeMap<QueueId, u64> {
        self.read(|model| model.committed_offsets(group, topic))
    }

    /// How many of the topic's offsets `group` has yet to commit. Retries are in `%RETRY%<group>`.
    pub fn backlog(&self, group: &str, topic: &str) -> u64 {
        self.read(|model| {
            let behind = |(queue, end): (QueueId, u64)| {
                end.saturating_sub(model.committed(group, topic, &queue).unwrap_or(0))
            };
            model.end_offsets(topic).into_iter().map(behind).sum()
        })
    }

    /// The client ids that any broker lists in `group`, sorted, each once.
    pub fn members(&self, group: &str) -> Vec<String> {
        let ids: BTreeSet<_> = self.read(|model| {
            let members = model.servers().flat_map(|at| model.members(at, group));
            members.map(|(_, id)| id).collect()
        });
        ids.into_iter().collect()
    }

    /// Waits for `condition` to hold, and says whether it did within `timeout`.
    #[must_use]
    pub fn wait_until(&self, timeout: Duration, mut condition: impl FnMut(&Self) -> bool) -> bool {
        let start = Instant::now();
        while !condition(self) {
            if start.elapsed() >= timeout {
                return false;
            }
            thread::sleep(Duration::from_millis(2));
        }
        true
    }

    pub(crate) fn change<T>(&self, act: impl FnOnce(&mut Model, u64) -> T) -> T {
        self.with_server(|server, now_ms| act(&mut server.model, now_ms))
    }

    pub(crate) fn with_server<T>(&self, act: impl FnOnce(&mut Server, u64) -> T) -> T {
        let mut server = lock(&self.server);
        let now_ms = server.now_ms();
        let result = act(&mut server, now_ms);
        server.after_change(now_ms);
        result
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&Model) -> T) -> T {
        look(&lock(&self.server).model)
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mock").field(&self.name_server()).finish()
    }
}

impl Drop for Mock {
    /// A failure on the mock's thread fails the test that owns it.
    fn drop(&mut self) {
        lock(&self.server).stop();
        let outcome = self.thread.take().map(JoinHandle::join);
        match outcome.filter(|_| !thread::panicking()) {
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            Some(Ok(Err(error))) => panic!("the mock stopped serving: {error}"),
            _ => {}
        }
    }
}
