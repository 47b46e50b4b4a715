//! The handle of a running producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::block_on;

use crate::base::queue::MessageQueue;
use crate::send_loop::draft::Draft;
use crate::send_loop::intake::Intake;
use crate::send_loop::message::NewMessage;
use crate::send_loop::outcome::{FlushError, ProducerStats, Receipt, SendError};
use crate::send_loop::page::PendingReceipt;
use crate::transport::credentials::Credentials;

/// How long the last handle's drop waits for messages.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

/// Publishes to any topic, at least once. Clones share one thread, its connections and its memory.
///
/// ```
/// use std::time::Duration;
///
/// use ringpull::{NewMessage, Producer};
///
/// # let mock = ringpull_mock::Mock::start()?;
/// # mock.create_topic("results", 4)?;
/// # let address = mock.name_server();
/// let producer = Producer::builder().name_server(address).start()?;
/// let receipt = producer.send_blocking(NewMessage::new("results", "{}").tag("paid").key("o-1"))?;
/// println!("{} lies at {:?} of {}", receipt.id(), receipt.offset(), receipt.queue());
/// // When the service ends:
/// producer.shutdown(Duration::from_secs(5))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// | To wait for | In async code, on any runtime | In a handler or another thread |
/// |---|---|---|
/// | The receipt | [`send`](Self::send) | [`send_blocking`](Self::send_blocking) |
/// | Room in memory only | [`enqueue`](Self::enqueue) | [`enqueue_blocking`](Self::enqueue_blocking) |
/// | Nothing | [`try_enqueue`](Self::try_enqueue) | The same |
/// | All that was enqueued | [`flush`](Self::flush) | [`flush_blocking`](Self::flush_blocking) |
///
/// A lone message goes at once. Those that come while others are under way go in batches. Dropping
/// the last clone is a [`shutdown`](Self::shutdown) of 5 s.
#[derive(Clone)]
pub struct Producer(Arc<Running>);

struct Running(Arc<Intake>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.close(DROP_TIMEOUT);
        if let Err(error) = block_on(self.0.stopped()) {
            tracing::warn!("a producer was dropped, and {error}");
        }
    }
}

impl Producer {
    pub(super) fn new(intake: Arc<Intake>) -> Self {
        Self(Arc::new(Running(intake)))
    }

    fn intake(&self) -> &Arc<Intake> {
        &self.0.0
    }

    /// Sends a message, and waits for its receipt.
    ///
    /// Messages are accepted in the order in which their futures are first polled. Dropping the future
    /// does not take back a message that has been accepted.
    pub async fn send(
        &self,
        message: NewMessage<'_, impl AsRef<[u8]>>,
    ) -> Result<Receipt, SendError> {
        self.enqueue(message).await?.await
    }

    /// Like [`send`](Self::send), for a thread that may block, such as a handler's.
    pub fn send_blocking(
        &self,
        message: NewMessage<'_, impl AsRef<[u8]>>,
    ) -> Result<Receipt, SendError> {
        self.enqueue_blocking(message)?.wait()
    }

    /// Copies a message in, as soon as the memory budget has room. One task can so keep many under way.
    ///
    /// ```
    /// # use ringpull::{NewMessage, Producer};
    /// # let mock = ringpull_mock::Mock::start()?;
    /// # mock.create_topic("results", 4)?;
    /// # let producer = Producer::builder().name_server(mock.name_server()).start()?;
    /// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
    /// for number in 0..10_000 {
    ///     producer.enqueue(NewMessage::new("results", number.to_string())).await?;
    /// }
    /// producer.flush().await?;
    /// # assert_eq!(mock.messages("results").len(), 10_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn enqueue(
        &self,
        message: NewMessage<'_, impl AsRef<[u8]>>,
    ) -> Result<PendingReceipt, SendError> {
        let draft = Draft::new(self.intake().config(), message.parts())?;
        self.intake().enqueue(&draft).await
    }

    /// Like [`enqueue`](Self::enqueue), for a thread that may block.
    pub fn enqueue_blocking(
        &self,
        message: NewMessage<'_, impl AsRef<[u8]>>,
    ) -> Result<PendingReceipt, SendError> {
        let (intake, parts) = (self.intake(), message.parts());
        let draft = Draft::new(intake.config(), parts)?;
        (intake.offer(&draft)).unwrap_or_else(|| block_on(intake.enqueue(&draft)))
    }

    /// Like [`enqueue`](Self::enqueue), but fails with [`Full`](crate::SendErrorKind::Full) rather than
    /// wait. It suits an inline handler.
    pub fn try_enqueue(
        &self,
        message: NewMessage<'_, impl AsRef<[u8]>>,
    ) -> Result<PendingReceipt, SendError> {
        (self.intake()).try_enqueue(&Draft::new(self.intake().config(), message.parts())?)
    }

    /// Waits until every message that has been accepted by now, through any clone, has ended.
    ///
    /// The error counts the failures since the last flush that nobody has heard of, because their
    /// [`PendingReceipt`] was dropped. Each is reported once.
    pub async fn flush(&self) -> Result<(), FlushError> {
        self.intake().flush().await
    }

    /// Like [`flush`](Self::flush), for a thread that may block.
    pub fn flush_blocking(&self) -> Result<(), FlushError> {
        block_on(self.flush())
    }

    /// The topic's writable queues, in the order of Java's list. There is at least one.
    pub async fn queues(&self, topic: &str) -> Result<Vec<MessageQueue>, SendError> {
        self.intake().queues(topic).await
    }

    /// Like [`queues`](Self::queues), for a thread that may block.
    pub fn queues_blocking(&self, topic: &str) -> Result<Vec<MessageQueue>, SendError> {
        block_on(self.queues(topic))
    }

    /// Signs further requests with these keys.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.intake().set_credentials(credentials);
    }

    /// The counts of messages so far. They include every receipt and error that has been given out.
    pub fn stats(&self) -> ProducerStats {
        self.intake().stats()
    }

    /// Refuses further messages, through every clone, and waits up to `timeout` for those accepted.
    ///
    /// The error counts the messages that failed meanwhile or were given up at the end, and those that
    /// a [`flush`](Self::flush) would have reported.
    pub fn shutdown(&self, timeout: Duration) -> Result<(), FlushError> {
        block_on(self.shutdown_async(timeout))
    }

    /// Like [`shutdown`](Self::shutdown), on any runtime. It begins at the call, and goes on if the
    /// future is dropped.
    pub fn shutdown_async(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), FlushError>> + Send + 'static + use<> {
        let intake = self.intake().clone();
        intake.close(timeout);
        async move { intake.stopped().await }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("name_servers", &self.intake().config().name_servers)
            .field("stats", &self.stats())
            .finish()
    }
}
