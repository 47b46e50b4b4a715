//! Steering a running consumer from any thread: pauses and seeks.

use std::fmt;
use std::pin::Pin;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ringpull_core::StartFrom;
use ringpull_core::unstable::name::without_namespace;

use super::monitor::Monitor;
use crate::base::queue::MessageQueue;
use crate::base::seek::SeekError;
use crate::base::subscription::in_namespace;
use crate::base::sync::lock;
use crate::base::wake::Sleeper;
use crate::handoff::pauses::Scope;
use crate::mail::{ControlCommand, SeekRequest};
use crate::runtime::handles::Runtime;

/// How often a blocking wait looks whether the consumer has stopped under it.
const STOP_CHECK: Duration = Duration::from_millis(100);

/// Pauses, resumes and seeks, from [`Consumer::handle`](crate::Consumer::handle). It does not keep
/// the consumer running.
///
/// No method waits for the consumer, so any thread, task, handler or listener may call them.
///
/// A pause stops delivery: when the call returns, only handlers that had been given their message
/// already can still start. What waits counts no attempt and has no time-out, and the member keeps
/// its queues. A pause lasts through rebalances until the matching `resume_*`, and concerns only this
/// member.
///
/// ```
/// use std::sync::{Arc, OnceLock};
///
/// use ringpull::{Handle, Message, Outcome};
///
/// # let mock = ringpull_mock::Mock::start()?;
/// # mock.create_topic("orders", 1)?;
/// # mock.publish("orders", &ringpull_mock::Message::new("order 1"))?;
/// # let builder = ringpull::Consumer::builder("billing")
/// #     .name_server(mock.name_server())
/// #     .subscribe("orders", "*")
/// #     .start_from(ringpull::StartFrom::First);
/// # let database_is_down = || true;
/// let handle = Arc::new(OnceLock::<Handle>::new());
/// let consumer = builder.start({
///     let handle = handle.clone();
///     move |message: &Message<'_>| {
///         if database_is_down() {
///             handle.wait().pause_topic(message.topic());
///             return Outcome::Release;
///         }
///         Outcome::Ack
///     }
/// })?;
/// let handle = handle.get_or_init(|| consumer.handle());
/// # assert!(mock.wait_until(std::time::Duration::from_secs(60), |_| handle.is_paused(&handle.queue("orders", "broker-a", 0))));
/// // Once the database is back:
/// handle.resume_topic("orders");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Runtime>);

impl Handle {
    /// Pauses every queue.
    pub fn pause(&self) {
        self.0.mail.set_paused(Scope::All, true);
    }

    /// Ends a [`pause`](Self::pause). Topics and queues that were paused by name stay so.
    pub fn resume(&self) {
        self.0.mail.set_paused(Scope::All, false);
    }

    /// Pauses a topic's queues, those that come later included, and its messages in the group's retry
    /// topic. Other topics' retries go on.
    pub fn pause_topic(&self, topic: &str) {
        self.0.mail.set_paused(self.topic(topic), true);
    }

    /// Ends a [`pause_topic`](Self::pause_topic).
    pub fn resume_topic(&self, topic: &str) {
        self.0.mail.set_paused(self.topic(topic), false);
    }

    /// Pauses one queue, whether or not this member holds it now. Messages that have gone from it to
    /// the retry topic are not concerned.
    pub fn pause_queue(&self, queue: &MessageQueue) {
        self.0.mail.set_paused(Scope::Queue(queue.clone()), true);
    }

    /// Ends a [`pause_queue`](Self::pause_queue).
    pub fn resume_queue(&self, queue: &MessageQueue) {
        self.0.mail.set_paused(Scope::Queue(queue.clone()), false);
    }

    /// Whether the queue, its topic or the whole consumer is paused.
    pub fn is_paused(&self, queue: &MessageQueue) -> bool {
        self.0.mail.pauses.covers(queue)
    }

    /// Moves a queue that this member holds, and commits the new position even if it is lower.
    ///
    /// Delivery from the old position stops as at a pause, and answers for messages from there no
    /// longer count once the queue has moved. An offset whose message has expired means the oldest
    /// message, and one past the end is an error. A paused queue moves, and stays paused. A topic in
    /// POP mode has no position to move.
    ///
    /// The seek goes on whether or not its [`Seek`] is kept.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use ringpull::{Message, Outcome, StartFrom};
    /// # let mock = ringpull_mock::Mock::start()?;
    /// # mock.create_topic("orders", 1)?;
    /// # for _ in 0..100 { mock.publish("orders", &ringpull_mock::Message::new("order"))?; }
    /// # let consumer = ringpull::Consumer::builder("billing")
    /// #     .name_server(mock.name_server())
    /// #     .subscribe("orders", "*")
    /// #     .start_from(StartFrom::First)
    /// #     .start(|_: &Message<'_>| Outcome::Ack)?;
    /// # assert!(mock.wait_until(Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
    /// let handle = consumer.handle();
    /// let queue = handle.queue("orders", "broker-a", 0);
    /// let seek = handle.seek(&queue, StartFrom::Offset(60))?;
    /// assert_eq!(seek.wait(Duration::from_secs(10))?, 60);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn seek(&self, queue: &MessageQueue, to: StartFrom) -> Result<Seek, SeekError> {
        let runtime = &self.0;
        if !runtime.life.phase().is_unattended() {
            return Err(SeekError::Stopped);
        } else if runtime.registry.pops(queue.topic()) {
            return Err(SeekError::Pop(queue.topic().to_owned()));
        } else if runtime.registry.slot_of(queue).is_none() {
            return Err(SeekError::NotHeld(queue.clone()));
        }
        let (sleeper, (sender, outcome)) = (Sleeper::default(), mpsc::channel());
        runtime.life.watch(sleeper.alarm());
        let hold = runtime.mail.pauses.hold(queue);
        let request = SeekRequest::new(to, hold, sender, sleeper.alarm());
        (runtime.mail.control).post(ControlCommand::Seek(queue.clone(), request));
        Ok(Seek {
            runtime: runtime.clone(),
            sleeper,
            outcome: Mutex::new(outcome),
        })
    }

    /// Names a queue, as [`Message::queue`](crate::Message::queue) would. The queue need not exist.
    pub fn queue(&self, topic: &str, broker: &str, id: u32) -> MessageQueue {
        let namespace = &self.0.config.namespace;
        MessageQueue::new(namespace, &in_namespace(namespace, topic), broker, id)
    }

    /// The queues that this member holds, those of the retry topic included, in order.
    pub fn queues(&self) -> Vec<MessageQueue> {
        let mut queues = Vec::from_iter(self.0.registry.queues().iter().map(|it| it.queue.clone()));
        queues.sort();
        queues
    }

    /// See [`Consumer::monitor`](crate::Consumer::monitor).
    pub fn monitor(&self) -> Monitor {
        Monitor(self.0.clone())
    }

    fn topic(&self, topic: &str) -> Scope {
        Scope::Topic(without_namespace(&self.0.config.namespace, topic).to_owned())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("group", &self.0.config.identity.group)
            .finish_non_exhaustive()
    }
}

/// A [`seek`](Handle::seek) that is under way. Await it on any runtime, or [`wait`](Self::wait).
///
/// It gives the new offset once that is stored. After a seek to a time, that can lie a little before
/// the first message that is delivered.
pub struct Seek {
    runtime: Arc<Runtime>,
    sleeper: Sleeper,
    /// The lock only makes it `Sync`.
    outcome: Mutex<mpsc::Receiver<Result<u64, SeekError>>>,
}

impl Seek {
    /// Blocks for up to `timeout`. An inline handler or a queue listener would wait in vain, since
    /// their threads do the work.
    pub fn wait(self, timeout: Duration) -> Result<u64, SeekError> {
        let (began, outcome) = (Instant::now(), lock(&self.outcome));
        loop {
            let left = timeout.saturating_sub(began.elapsed());
            match outcome.recv_timeout(left.min(STOP_CHECK)) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) if !self.has_stopped() => {}
                Err(_) => return Err(SeekError::Stopped),
            }
            if left <= STOP_CHECK {
                return Err(SeekError::TimedOut);
            }
        }
    }

    fn has_stopped(&self) -> bool {
        self.runtime.life.phase().outcome().is_some()
    }
}

impl Future for Seek {
    type Output = Result<u64, SeekError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.sleeper.register(context);
        match lock(&self.outcome).try_recv() {
            Ok(outcome) => Poll::Ready(outcome),
            Err(TryRecvError::Empty) if !self.has_stopped() => Poll::Pending,
            Err(_) => Poll::Ready(Err(SeekError::Stopped)),
        }
    }
}

impl fmt::Debug for Seek {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seek").finish_non_exhaustive()
    }
}
