//! A consumer's settings, as users give them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ringpull_core::allocation::Strategy;
use ringpull_core::{Mode, Order, StartFrom, Undeliverable};

use super::connection::connection_methods;
use super::consumer::Consumer;
use super::stream::Messages;
use crate::base::config::Driver;
use crate::base::cpus::with_process_mask;
use crate::base::error::Error;
use crate::base::queue::MessageQueue;
use crate::base::subscription::Subscription;
use crate::base::time::millis;
use crate::base::wake::off_thread;
use crate::control::placement::QueueEvent;
use crate::delivery::runner::{RunnerFactory, runner_factory};
use crate::handoff::handler::{Handler, Outcome};
use crate::handoff::message::Message;
use crate::pull_loop::start_hook::StartHook;
use crate::runtime::cluster::ClusterOptions;
use crate::runtime::launch::launch;
use crate::runtime::options::{Options, Placing};
use crate::transport::connection::Dialer;

/// The settings of a [`Consumer`]. They are checked together when it starts.
#[derive(Clone)]
#[must_use = "nothing is consumed until `start` is called"]
pub struct Builder {
    pub(crate) options: Options,
}

impl Consumer {
    /// Begins the settings of a member of `group`.
    pub fn builder(group: impl Into<String>) -> Builder {
        let options = Options {
            group: group.into(),
            ..Options::default()
        };
        Builder { options }
    }
}

impl Builder {
    connection_methods!();

    fn connection(&mut self) -> (&mut ClusterOptions, &mut Dialer) {
        (&mut self.options.cluster, &mut self.options.hooks.dialer)
    }

    /// Subscribes to a topic. `tags` is `*` for all messages, or tags separated by `||`.
    ///
    /// A likely mistake, such as `a,b`, `a*` or an SQL92 condition, fails the start: it would match
    /// nothing. If a tag really is written so, begin with `||`, as in `||a,b`.
    ///
    /// A topic that is subscribed twice fails the start too, unless a settings file gave the first.
    pub fn subscribe(mut self, topic: &str, tags: &str) -> Self {
        self.options
            .subscribe(Subscription::new(topic, tags, false));
        self
    }

    /// Subscribes with an SQL92 filter on properties. The broker needs `enablePropertyFilter`.
    /// A topic with `queue.type=BatchCQ` is refused, since the broker does not look into batches.
    pub fn subscribe_sql(mut self, topic: &str, expression: &str) -> Self {
        self.options
            .subscribe(Subscription::new(topic, expression, true));
        self
    }

    /// Where a group that is new to a topic begins. The default is [`StartFrom::Last`].
    pub fn start_from(mut self, start: StartFrom) -> Self {
        self.options.machine.start_from = start;
        self
    }

    /// Whether to pull or to pop. The default, [`Mode::Broker`], follows what the broker holds for the
    /// group and each topic. Orderly, per-key and broadcasting members always pull.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.options.mode = mode;
        self
    }

    /// How long a broker hides a popped message, from 1 s to 12 h; 30 s by default. It is renewed while
    /// a worker or a ticket has the message, so this is how long one waits after a crash.
    pub fn invisible_time(mut self, time: Duration) -> Self {
        self.options.invisible_time = Some(time);
        self
    }

    /// Which messages of a queue may run together. The default is [`Order::Concurrent`].
    pub fn order(mut self, order: Order) -> Self {
        self.options.machine.order = order;
        self
    }

    /// Chooses [`Order::PerKey`] with this key instead of the sharding key. Messages without a key
    /// run in any order. `key_of` runs on a pull loop and must not block.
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
    /// let consumer = builder
    ///     .order_by_key(|message| message.keys().next().map(str::as_bytes))
    ///     .workers(16)
    ///     .start(|_: &Message<'_>| Outcome::Ack)?;
    /// # assert!(mock.wait_until(std::time::Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn order_by_key(
        mut self,
        key_of: impl for<'a> Fn(&Message<'a>) -> Option<&'a [u8]> + Send + Sync + 'static,
    ) -> Self {
        self.options.hooks.key_of = Arc::new(key_of);
        self.options.choices.has_key = true;
        self.order(Order::PerKey)
    }

    /// Gives every message to every member, each of which keeps its offsets in a file.
    pub fn broadcast(mut self) -> Self {
        self.options.machine.broadcast = true;
        self
    }

    /// The directory of a broadcasting member's offset files, one for each cluster. The default is
    /// `ringpull` in the user's state directory (`XDG_STATE_HOME`).
    pub fn offset_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.options.offset_dir = Some(dir.into());
        self
    }

    /// Takes positions from a Java member's `offsets.json`, for queues that have none yet. Once a
    /// start has found the file, it may be deleted.
    pub fn import_java_offsets(mut self, file: impl Into<PathBuf>) -> Self {
        self.options.java_offsets = Some(file.into());
        self
    }

    /// How queues are shared out. All members must agree. The default is [`Average`](ringpull_core::allocation::Average), as in Java.
    pub fn strategy(mut self, strategy: impl Strategy + Send + Sync + 'static) -> Self {
        self.options.hooks.strategy = Arc::new(strategy);
        self
    }

    /// Asks `hook` where each newly assigned queue starts, for a service that keeps offsets itself.
    ///
    /// `Some(offset)` is obeyed and committed, even if it is lower than the stored one. With `None`
    /// the queue starts as usual. After an error or a panic the queue waits, [`health`](Consumer::health)
    /// says why, and the hook is asked again every second.
    ///
    /// It is called once the previous owner has let go, and each call has a thread of its own, up to
    /// 256 at a time. So it may block. It is not asked about the retry topic.
    ///
    /// A member with this hook always pulls, since in POP mode the broker keeps the position.
    ///
    /// ```
    /// # let load_next_offset = |_: &str| std::io::Result::Ok(Some(60));
    /// let builder = ringpull::Consumer::builder("billing")
    ///     .start_offset(move |queue| Ok(load_next_offset(&queue.to_string())?));
    /// ```
    pub fn start_offset(
        mut self,
        hook: impl Fn(&MessageQueue) -> Result<Option<u64>, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.options.hooks.start = Some(StartHook::new(Box::new(hook)));
        self
    }

    /// Hears of queues before their first message, as their drain begins, and after their last
    /// message. It runs on the thread that sends heartbeats, so it must return quickly.
    pub fn on_queue_event(
        mut self,
        listener: impl Fn(&QueueEvent) + Send + Sync + 'static,
    ) -> Self {
        self.options.hooks.listener = Some(Arc::new(listener));
        self
    }

    /// Makes the client id `HOST@ringpull-NAME`, the same after a restart, which also takes an
    /// orderly member's locks back at once. It must differ between members on one host. By default
    /// the name is random.
    pub fn instance_name(mut self, name: impl Into<String>) -> Self {
        self.options.instance_name = Some(name.into());
        self
    }

    /// Runs one pull loop on each of these CPUs. By default one loop runs, on a CPU picked at random.
    /// Any CPU of the process's affinity mask will do, even if the starting thread is pinned.
    pub fn cores(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.options.cores = Some(cpus.into_iter().take(4096).collect());
        self
    }

    /// Whether loops are pinned to their CPUs. Switch it off where CPUs are shared. The one default
    /// loop is not pinned under a cgroup quota.
    pub fn pin(mut self, is_pinned: bool) -> Self {
        self.options.is_pinned = Some(is_pinned);
        self
    }

    /// Runs handlers on this many threads, up to 1,000. The default is one for each CPU that the
    /// process may use, but at least 4 and at most 20. A single worker, like an inline handler,
    /// gets each queue's new messages in offset order, until a handler exceeds the consume time-out.
    pub fn workers(mut self, count: usize) -> Self {
        self.options.place(Placing::Workers(count));
        self
    }

    /// Runs handlers on the pull loops, for the lowest latency. They must not block, and have no
    /// time-out. Together with [`workers`](Self::workers) it fails the start.
    pub fn inline(mut self) -> Self {
        self.options.place(Placing::Inline);
        self
    }

    /// Keeps loops and workers polling for this long after a message instead of sleeping. That saves
    /// their wake-up time, and costs each a whole CPU meanwhile. The default is zero.
    pub fn spin(mut self, duration: Duration) -> Self {
        self.options.spin = duration;
        self
    }

    /// How pull loops wait for their sockets.
    pub fn driver(mut self, driver: Driver) -> Self {
        self.options.driver = driver;
        self
    }

    /// The memory for fetched messages, over all queues. The default is 64 MiB, the least 1 MiB.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.options.memory_budget = Some(bytes);
        self
    }

    /// The largest body, stored or expanded, that is delivered. The default is 16 MiB, the most
    /// 128 MiB. A larger one is [undeliverable](Self::undeliverable).
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.options.max_message_size = Some(bytes);
        self
    }

    /// What happens to a record that is corrupt or too large. By default it is dead-lettered, and
    /// when broadcasting its queue stops.
    pub fn undeliverable(mut self, policy: Undeliverable) -> Self {
        self.options.machine.undeliverable = Some(policy);
        self
    }

    /// The most messages that a pull asks for, 1,024 by default. The broker has a cap of its own.
    pub fn pull_batch(mut self, messages: u32) -> Self {
        self.options.machine.pull_batch = messages;
        self
    }

    /// A queue with this many unfinished messages is not pulled. The default is 1,024.
    pub fn max_buffered(mut self, messages: u64) -> Self {
        self.options.machine.max_buffered = messages;
        self
    }

    /// A queue is not pulled this many offsets beyond its oldest unfinished message, which bounds
    /// what a crash repeats. The default is 100,000.
    pub fn max_span(mut self, offsets: u64) -> Self {
        self.options.machine.max_span = offsets;
        self
    }

    /// How often a failed message is retried before it is dead-lettered. The default is 16, and no
    /// limit for retries in place.
    pub fn max_retries(mut self, count: u32) -> Self {
        self.options.machine.max_retries = Some(count);
        self
    }

    /// The pause before a retry in place, or before a released message comes again: 1 s by default.
    pub fn suspend(mut self, pause: Duration) -> Self {
        self.options.machine.suspend_ms = millis(pause);
        self
    }

    /// How long a handler may take, 15 minutes by default. Past it the worker is replaced, up to
    /// 16 at a time, and a concurrent message is retried. In the other orders its queue or key waits.
    pub fn consume_timeout(mut self, timeout: Duration) -> Self {
        self.options.consume_timeout = Some(timeout);
        self
    }

    /// The least time between two commits of a queue, 100 ms by default. A commit of fewer than 32
    /// messages waits ten times as long, but no more than 1 s.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.options.machine.commit_interval_ms = millis(interval);
        self
    }

    /// How long a queue that moves to another member waits for its started messages, and so how long
    /// the new owner waits for it. The default is 10 s. In order by key, other keys run ahead of a busy
    /// one by as much as it works off in a quarter of this.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.options.machine.drain_timeout_ms = millis(timeout);
        self
    }

    /// Whether concurrent members fence their queues, so that a handover repeats nothing. It is on by
    /// default, and needs no access right beyond the group's own.
    pub fn fenced_handover(mut self, is_fenced: bool) -> Self {
        self.options.machine.fenced_handover = is_fenced;
        self
    }

    /// The time between renewals of a queue lock, 10 s by default. A lock is trusted for three such
    /// periods, which must stay below the broker's `lockMaxLiveTime`.
    pub fn lock_renewal(mut self, period: Duration) -> Self {
        self.options.machine.lock_renewal_ms = millis(period);
        self
    }

    /// How long a broker may take to answer, 3 s by default. A name server gets a third of it.
    /// A longer one also extends the wait of `start` and `subscribe` for a verdict.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.options.machine.request_timeout_ms = millis(timeout);
        self
    }

    /// Lets `start` succeed while no name server is up. The consumer begins when one is.
    pub fn retry_start(mut self, retries: bool) -> Self {
        self.options.retries_start = retries;
        self
    }

    /// Sends a trace of every attempt to `RMQ_SYS_TRACE_TOPIC`, for `mqadmin queryMsgTraceById`. The
    /// broker needs `traceTopicEnable`. Traces that cannot be sent are dropped, with a warning.
    pub fn trace(mut self, traces: bool) -> Self {
        self.options.traces = traces;
        self
    }

    /// Copies the [`stats`](Consumer::stats) to the `metrics` facade this often, from a thread of its
    /// own. The least is 10 ms. `docs/observability.md` lists the names.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(mut self, interval: Duration) -> Self {
        self.options.metrics_interval = Some(interval);
        self
    }

    /// Starts consuming with one closure that all threads share.
    ///
    /// It returns once the brokers have accepted the credentials, the group, the topics and the
    /// filters, within about 3 s. A topic that does not exist yet is logged, and consumed when it
    /// appears.
    ///
    /// With [`StartFrom::Last`], a group that is new to a topic first stores the end of each queue.
    /// If the topic holds messages, that adds 1.5 s, or 6 s beside a member that is not ringpull.
    pub fn start(
        self,
        handler: impl Fn(&Message<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Result<Consumer, Error> {
        let handler = Arc::new(handler);
        self.start_with(move || {
            let handler = handler.clone();
            move |message: &Message<'_>| handler(message)
        })
    }

    /// Like [`start`](Self::start), with a [`Handler`] for each thread. `make` is called on that thread.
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
    /// let consumer = builder.start_with(|| {
    ///     let mut bytes_on_this_thread = 0;
    ///     move |message: &Message<'_>| {
    ///         bytes_on_this_thread += message.body().len();
    ///         println!("{bytes_on_this_thread}");
    ///         Outcome::Ack
    ///     }
    /// })?;
    /// # assert!(mock.wait_until(std::time::Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_with<H: Handler + 'static>(
        self,
        make: impl Fn() -> H + Send + Sync + 'static,
    ) -> Result<Consumer, Error> {
        self.launch(Some(runner_factory(make)))
    }

    /// Like [`start`](Self::start), on any runtime. Dropping the future stops the consumer.
    pub async fn start_async(
        self,
        handler: impl Fn(&Message<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Result<Consumer, Error> {
        off_thread("ringpull-start", || self.start(handler))
            .outcome()
            .await
    }

    /// Like [`start_with`](Self::start_with), on any runtime. Dropping the future stops the consumer.
    pub async fn start_with_async<H: Handler + 'static>(
        self,
        make: impl Fn() -> H + Send + Sync + 'static,
    ) -> Result<Consumer, Error> {
        off_thread("ringpull-start", || self.start_with(make))
            .outcome()
            .await
    }

    /// Starts consuming into a stream, on any runtime. The task that polls it takes the place of the
    /// workers, so neither [`workers`](Self::workers) nor [`inline`](Self::inline) may be set.
    pub async fn start_stream(self) -> Result<(Consumer, Messages), Error> {
        if let Some(placing) = self.options.placing {
            let reason = "a stream's messages run where it is polled";
            return Err(Error::invalid("setting", placing.setting(), reason));
        }
        let consumer = off_thread("ringpull-start", || self.workers(1).launch(None))
            .outcome()
            .await?;
        let messages = consumer.stream();
        Ok((consumer, messages))
    }

    fn launch(self, factory: Option<RunnerFactory>) -> Result<Consumer, Error> {
        Consumer::await_start(with_process_mask(|| launch(&self.options, factory))?)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("group", &self.options.group)
            .field("name_servers", &self.options.cluster.name_servers)
            .field("subscriptions", &self.options.subscriptions)
            .finish_non_exhaustive()
    }
}
