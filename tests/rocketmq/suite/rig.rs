//! A topic and a group on a real cluster.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use ringpull::admin::{Access, Admin};
use ringpull::{
    Builder, Consumer, Credentials, Health, Message, MessageQueue, NewMessage, Outcome, Producer,
    QueueStats, StartFrom,
};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{
    Cluster, JavaConsumer, JavaProducer, PATIENCE, Payload, ProxiedRoute, Queue, Sent, Tls,
    full_run, numbered_body, unique_name, wait_for, wait_until,
};

use crate::recorder::{Recorder, named};

/// The size of the bodies that [`Rig::send`] makes.
pub(crate) const BODY_BYTES: usize = 32;

/// Well short of the 120 s after which a broker drops a silent member by itself.
pub(crate) const BEFORE_EXPIRY: Duration = Duration::from_secs(40);

pub(crate) const READ_WRITE: u32 = 6;

/// The attribute of a topic that stores each batch as one record.
pub(crate) const BATCH_QUEUE: &str = "+queue.type=BatchCQ";
/// The attribute of a topic that keeps only the latest message of each key.
pub(crate) const COMPACTED: &str = "+cleanup.policy=COMPACTION";

/// How long a queue lock lasts on the [`secured`] cluster.
pub(crate) const SHORT_LOCK: Duration = Duration::from_secs(6);

/// A second cluster that tests share, with one broker and the settings that the first lacks: ACL,
/// TLS, no SQL92, short locks, resets that are pushed to members, and no message that 4.9 counts as
/// in memory. It ends with the process.
pub(crate) fn secured() -> &'static Cluster {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
        let lock_ms = SHORT_LOCK.as_millis();
        let cluster = Cluster::builder()
            .acl()
            .tls(Tls::Permissive)
            .set("enablePropertyFilter", "false")
            .set("useServerSideResetOffset", "false")
            .set("accessMessageInMemoryMaxRatio", "0")
            .jvm(&format!(
                "-Drocketmq.broker.rebalance.lockMaxLiveTime={lock_ms}"
            ))
            .start();
        // A JVM's first handshake can take longer than a client waits.
        let tls = ringpull::Tls::dangerous_without_verification().unwrap();
        let access = Access::new(&cluster.name_server()).unwrap().with_tls(tls);
        wait_until("a handshake", PATIENCE, || {
            Admin::new(&access).cluster().is_ok()
        });
        cluster
    });
    &CLUSTER
}

pub(crate) fn admin() -> Credentials {
    Credentials::new(Cluster::ADMIN_KEY, Cluster::ADMIN_SECRET)
}

/// A steady stream of messages, numbered from 0.
pub(crate) struct Load {
    is_over: Arc<AtomicBool>,
    sender: Option<JoinHandle<u64>>,
}

impl Load {
    /// Stops, and returns the numbers that were sent.
    pub(crate) fn finish(mut self) -> Range<u64> {
        self.is_over.store(true, Ordering::Relaxed);
        0..self.sender.take().unwrap().join().unwrap()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

/// Gives messages to a topic's queues in turn, and each queue keeps their order.
pub(crate) struct InTurn {
    producer: Producer,
    queues: Vec<MessageQueue>,
    turn: usize,
}

impl InTurn {
    #[track_caller]
    pub(crate) fn send(&mut self, body: &[u8]) {
        self.send_with(body, |message| message);
    }

    #[track_caller]
    pub(crate) fn send_with<'a>(
        &'a mut self,
        body: &'a [u8],
        label: impl FnOnce(NewMessage<'a>) -> NewMessage<'a>,
    ) {
        self.turn = (self.turn + 1) % self.queues.len();
        let queue = &self.queues[self.turn];
        let message = label(NewMessage::new(queue.topic(), body).queue(queue));
        self.producer.enqueue_blocking(message).unwrap();
    }

    #[track_caller]
    pub(crate) fn flush(&self) {
        self.producer.flush_blocking().unwrap();
    }
}

pub(crate) struct Rig<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) topic: String,
    pub(crate) group: String,
    pub(crate) seen: Recorder,
}

impl<'a> Rig<'a> {
    /// On the shared cluster, with `queues` queues on each of its two brokers.
    pub(crate) fn new(stem: &str, queues: u32) -> Self {
        Self::on(Cluster::shared(), stem, queues)
    }

    /// On the shared cluster, with one queue in all, on `broker-a`.
    pub(crate) fn single(stem: &str) -> Self {
        Self::on_one_broker(stem, 1)
    }

    /// On the shared cluster, with all of `queues` on `broker-a`.
    pub(crate) fn on_one_broker(stem: &str, queues: u32) -> Self {
        let rig = Self::without_topic(Cluster::shared(), stem);
        rig.configure_topic("broker-a", queues, READ_WRITE);
        rig
    }

    /// With one queue on `broker-a`, in a topic with attributes such as [`BATCH_QUEUE`]. 5.x only.
    pub(crate) fn with_attributes(cluster: &'a Cluster, stem: &str, attributes: &str) -> Self {
        let rig = Self::without_topic(cluster, stem);
        let options = ["--broker", "broker-a", "--attributes", attributes];
        cluster.create_topic(&rig.topic, 1, &options);
        rig
    }

    /// A new group on the same topic.
    pub(crate) fn another_group(&self) -> Self {
        Self {
            topic: self.topic.clone(),
            ..Self::without_topic(self.cluster, "another")
        }
    }

    pub(crate) fn on(cluster: &'a Cluster, stem: &str, queues: u32) -> Self {
        let rig = Self::without_topic(cluster, stem);
        rig.create_topic(queues);
        rig
    }

    /// Creates or resizes the topic on every master. It is much quicker than the launcher.
    #[track_caller]
    pub(crate) fn create_topic(&self, queues: u32) {
        for broker in &self.cluster.masters() {
            self.configure_topic(broker, queues, READ_WRITE);
        }
    }

    /// Sets the topic up on one broker, and waits until the route shows it.
    #[track_caller]
    pub(crate) fn configure_topic(&self, broker: &str, queues: u32, permission: u32) {
        // A name server can miss a change that crosses another topic's, and 5.x registers only
        // changes. So each attempt flips a setting that has no effect.
        let mut filter_types = ["SINGLE_TAG", "MULTI_TAG"].into_iter().cycle();
        let (count, perm) = (queues.to_string(), permission.to_string());
        let mut next_attempt = Instant::now();
        wait_until("the route", PATIENCE, || {
            if Instant::now() >= next_attempt {
                let fields = [
                    ("topic", &*self.topic),
                    ("defaultTopic", "TBW102"),
                    ("readQueueNums", &count),
                    ("writeQueueNums", &count),
                    ("perm", &perm),
                    ("topicFilterType", filter_types.next().unwrap()),
                    ("order", "false"),
                ];
                self.cluster
                    .request(broker, request::CREATE_TOPIC, &fields, &[])
                    .success();
                next_attempt = Instant::now() + Duration::from_secs(3);
            }
            let fields = [("topic", &*self.topic)];
            let route = self
                .cluster
                .request("namesrv", request::ROUTE, &fields, &[]);
            let shows_it = |entry: &serde_json::Value| {
                entry["brokerName"] == broker
                    && entry["readQueueNums"] == queues
                    && entry["perm"] == permission
            };
            route.code == 0
                && route.json()["queueDatas"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(shows_it)
        });
    }

    pub(crate) fn without_topic(cluster: &'a Cluster, stem: &str) -> Self {
        crate::log::capture();
        Self {
            cluster,
            topic: unique_name(stem),
            group: unique_name(&format!("{stem}-readers")),
            seen: Recorder::default(),
        }
    }

    /// A member of the group, with no subscription, that is patient with a busy machine.
    pub(crate) fn member(&self) -> Builder {
        self.member_via(&self.cluster.name_server())
    }

    pub(crate) fn member_via(&self, name_server: &str) -> Builder {
        Consumer::builder(&self.group)
            .name_server(name_server)
            .start_from(StartFrom::First)
            .request_timeout(Duration::from_secs(60))
            .pin(false)
    }

    /// A member that subscribes to the topic, and has the default request time-out.
    pub(crate) fn impatient_via(&self, name_server: &str) -> Builder {
        Consumer::builder(&self.group)
            .name_server(name_server)
            .subscribe(&self.topic, "*")
            .start_from(StartFrom::First)
            .retry_start(true)
            .pin(false)
    }

    pub(crate) fn builder(&self) -> Builder {
        self.member().subscribe(&self.topic, "*")
    }

    /// A Java member of the group, which shares our ledger.
    #[track_caller]
    pub(crate) fn java_member(&self, options: &[&str]) -> JavaConsumer {
        let (group, topic) = (&self.group, &self.topic);
        let options = [&["--rebalance-ms", "1000"], options].concat();
        JavaConsumer::start_recording(self.cluster, group, topic, &options, &self.seen.ledger)
    }

    #[track_caller]
    pub(crate) fn send_from_java(&self, numbers: Range<u64>, options: &[&str]) -> Sent {
        let first = numbers.start.to_string();
        let options = [&["--first", &first], options].concat();
        let count = numbers.end - numbers.start;
        JavaProducer::send(self.cluster, &self.topic, count, &options)
    }

    /// Our own producer, for tests that need no JVM to send. Brokers without ACL ignore its signature.
    #[track_caller]
    pub(crate) fn producer(&self) -> InTurn {
        let builder = self
            .member()
            .credentials(admin())
            .producer()
            .create_topics(4);
        let builder = builder.request_timeout(Duration::from_secs(60));
        let producer = builder.send_timeout(PATIENCE).start().unwrap();
        let queues = producer.queues_blocking(&self.topic).unwrap();
        InTurn {
            turn: fastrand::usize(..queues.len()),
            producer,
            queues,
        }
    }

    /// Sends up to 100 messages a second.
    pub(crate) fn load(&self) -> Load {
        let (mut producer, is_over) = (self.producer(), Arc::new(AtomicBool::new(false)));
        let should_stop = is_over.clone();
        let sender = thread::spawn(move || {
            let mut sent = 0;
            while !should_stop.load(Ordering::Relaxed) {
                let body = numbered_body(sent, BODY_BYTES);
                producer.send(&body);
                producer.flush();
                sent += 1;
                thread::sleep(Duration::from_millis(10));
            }
            sent
        });
        Load {
            is_over,
            sender: Some(sender),
        }
    }

    /// Queue 0 of `broker-a`, which is the only one after [`single`](Self::single).
    pub(crate) fn first_queue(&self) -> Queue {
        Queue {
            topic: self.topic.clone(),
            broker: "broker-a".to_owned(),
            queue_id: 0,
        }
    }

    /// Stores a record as it is given, in the first queue.
    #[track_caller]
    pub(crate) fn send_raw(&self, sys_flag: i32, properties: &str, body: &[u8]) {
        let message = Payload {
            properties: properties.to_owned(),
            body: body.to_vec(),
        };
        self.cluster.send(&self.first_queue(), sys_flag, &message);
    }

    /// Sends to one queue in batches of up to 1,000, whose messages share a store time, and waits
    /// until all can be pulled.
    #[track_caller]
    pub(crate) fn send_batches(&self, queue: &Queue, numbers: Range<u64>) {
        let messages: Vec<_> = numbers.map(numbered).collect();
        for batch in messages.chunks(1000) {
            self.cluster.send_batch(queue, 0, batch);
        }
    }

    /// Sends from one JVM: for each kind of message, its numbers and the producer's options.
    #[track_caller]
    pub(crate) fn send_kinds_from_java(&self, kinds: &[(Range<u64>, &str)]) {
        let runs = kinds.iter().map(|(numbers, options)| {
            let (first, count) = (numbers.start, numbers.end - numbers.start);
            format!(
                "--topic {} --first {first} --count {count} {options}",
                self.topic
            )
        });
        let line = runs.collect::<Vec<_>>().join(" --then ");
        let options: Vec<_> = line.split_whitespace().collect();
        JavaProducer::start(self.cluster, &self.topic, &options).finish();
    }

    /// The numbers in the group's dead-letter topic, sorted, once it has `count` messages.
    #[track_caller]
    pub(crate) fn dead_letters(&self, count: usize) -> Vec<u64> {
        let topic = self.dead_letter_topic();
        self.wait_until_stored(&topic, count as u64);
        assert_eq!(self.stored_in(&topic), count as u64);
        let reader = Rig {
            topic,
            ..Rig::without_topic(self.cluster, "dead")
        };
        let _consumer = reader.seen.start(reader.builder());
        reader.seen.wait_for_calls(count);
        reader.seen.numbers()
    }

    /// Whether a member of `group` that is none of ours gets the lock of a queue. It keeps it.
    #[track_caller]
    pub(crate) fn can_lock(&self, group: &str, queue: &Queue) -> bool {
        let body = serde_json::json!({
            "consumerGroup": group,
            "clientId": "another@member",
            "mqSet": [{"topic": queue.topic, "brokerName": queue.broker, "queueId": queue.queue_id}],
        });
        let reply = self.cluster.request(
            &queue.broker,
            request::LOCK,
            &[],
            body.to_string().as_bytes(),
        );
        !reply.json()["lockOKMQSet"].as_array().unwrap().is_empty()
    }

    /// Sends to each queue in turn, and waits until all can be pulled.
    #[track_caller]
    pub(crate) fn send(&self, numbers: Range<u64>) {
        self.send_tagged(numbers, |_| "");
    }

    #[track_caller]
    pub(crate) fn send_tagged(&self, numbers: Range<u64>, tag: impl Fn(u64) -> &'static str) {
        let expected = self.stored_in(&self.topic) + (numbers.end - numbers.start);
        let mut producer = self.producer();
        for sequence in numbers {
            let body = numbered_body(sequence, BODY_BYTES);
            producer.send_with(&body, |message| message.tag(tag(sequence)));
        }
        producer.flush();
        self.wait_until_stored(&self.topic, expected);
    }

    /// Like [`send`](Self::send), with bodies of `size` bytes and a sharding key for each number.
    #[track_caller]
    pub(crate) fn send_sized(&self, numbers: Range<u64>, size: usize, key: impl Fn(u64) -> u64) {
        let expected = self.stored_in(&self.topic) + (numbers.end - numbers.start);
        let (mut producer, mut body) = (self.producer(), numbered_body(0, size));
        for sequence in numbers {
            body[..8].copy_from_slice(&sequence.to_be_bytes());
            let key = key(sequence).to_string();
            producer.send_with(&body, |message| message.sharding_key(key));
        }
        producer.flush();
        self.wait_until_stored(&self.topic, expected);
    }

    /// How many messages a topic has had, on all brokers.
    pub(crate) fn stored_in(&self, topic: &str) -> u64 {
        let queues = self.cluster.queues(topic).into_iter();
        queues.map(|queue| self.cluster.end_offset(&queue)).sum()
    }

    #[track_caller]
    pub(crate) fn wait_until_stored(&self, topic: &str, count: u64) {
        wait_until(&format!("{count} messages in {topic}"), PATIENCE, || {
            self.stored_in(topic) >= count
        });
    }

    #[track_caller]
    pub(crate) fn wait_until_committed(&self) {
        self.cluster.wait_until_committed(&self.group, &self.topic);
    }

    /// Waits for `sent` and its commit, stops the consumer, and asserts that each came once.
    #[track_caller]
    pub(crate) fn finish(&self, consumer: Consumer, sent: Range<u64>) {
        self.seen.wait_for(sent.clone());
        self.wait_until_committed();
        stop(consumer);
        self.seen.ledger.assert_exactly_once(sent);
    }

    pub(crate) fn retry_topic(&self) -> String {
        format!("%RETRY%{}", self.group)
    }

    pub(crate) fn dead_letter_topic(&self) -> String {
        format!("%DLQ%{}", self.group)
    }

    /// The topic's queues that a consumer holds, sorted.
    pub(crate) fn held_by(&self, consumer: &Consumer) -> Vec<Queue> {
        let queues = consumer.stats().queues.into_iter();
        let queues = queues.map(|stats| named(&stats.queue));
        queues.filter(|queue| queue.topic == self.topic).collect()
    }

    /// Waits until the figures of the first queue meet a condition, and returns them.
    #[track_caller]
    pub(crate) fn wait_for_queue(
        &self,
        consumer: &Consumer,
        what: &str,
        condition: impl Fn(&QueueStats) -> bool,
    ) -> QueueStats {
        wait_for(what, PATIENCE, || {
            let mut queues = consumer.stats().queues.into_iter();
            queues.find(|stats| named(&stats.queue) == self.first_queue() && condition(stats))
        })
    }

    /// Waits until a consumer has found its start in `count` of the topic's queues, and holds no more.
    #[track_caller]
    pub(crate) fn wait_until_reading(&self, consumer: &Consumer, count: usize) {
        wait_until(&format!("{count} queues to be read"), PATIENCE, || {
            let mut queues = consumer.stats().queues;
            queues.retain(|stats| stats.queue.topic() == self.topic);
            queues.len() == count && queues.iter().all(|stats| stats.committed_offset.is_some())
        });
    }

    /// Waits until a consumer has found its start in every queue that it holds.
    #[track_caller]
    pub(crate) fn wait_until_located(&self, consumer: &Consumer) {
        wait_until("each queue's start", PATIENCE, || {
            let mut queues = consumer.stats().queues.into_iter();
            queues
                .all(|stats| stats.queue.topic() != self.topic || stats.committed_offset.is_some())
        });
    }

    /// Waits until the members' `shares` give every queue one owner and every member a queue.
    #[track_caller]
    pub(crate) fn wait_for_one_owner_each(
        &self,
        shares: impl Fn() -> Vec<Vec<Queue>>,
    ) -> Vec<Vec<Queue>> {
        let queues = self.cluster.queues(&self.topic);
        wait_for("one owner for each queue", PATIENCE, || {
            let shares = shares();
            let mut held = shares.concat();
            held.sort();
            (held == queues && shares.iter().all(|share| !share.is_empty())).then_some(shares)
        })
    }
}

/// The message with this number, for a raw send.
pub(crate) fn numbered(sequence: u64) -> Payload {
    Payload::new(numbered_body(sequence, BODY_BYTES))
}

/// A handler's decision: every first attempt fails.
pub(crate) fn fail_once(_: u64, message: &Message<'_>) -> Outcome {
    match message.reconsume_times() {
        0 => Outcome::Retry,
        _ => Outcome::Ack,
    }
}

/// Waits until a consumer is degraded, and its health names a cause.
#[track_caller]
pub(crate) fn wait_until_degraded(consumer: &Consumer, cause: &str) {
    wait_until(&format!("health to name {cause:?}"), PATIENCE, || {
        let health = consumer.health();
        matches!(health, Health::Degraded(_)) && health.to_string().contains(cause)
    });
}

#[track_caller]
pub(crate) fn wait_until_ready(consumer: &Consumer) {
    wait_until("health to be ready", PATIENCE, || {
        consumer.health().is_ready()
    });
}

/// Runs cases side by side, each on a thread that bears its name. It suits those that mostly wait.
pub(crate) fn side_by_side<T: Debug + Send>(
    cases: impl IntoIterator<Item = T>,
    run: impl Fn(T) + Sync,
) {
    thread::scope(|scope| {
        for case in cases {
            let thread = thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, || run(case)).unwrap();
        }
    });
}

/// The figure for a test's long form, or for its short one.
pub(crate) fn long_or_short<T>(long: T, short: T) -> T {
    if full_run() { long } else { short }
}

/// Asserts that brokers sent at most a fifth more than the bodies that were stored. Returns the ratio.
#[track_caller]
pub(crate) fn assert_fetched_once(route: &ProxiedRoute, body_bytes: u64) -> f64 {
    let fetched = route.bytes_fetched();
    let ratio = fetched as f64 / body_bytes as f64;
    assert!(
        ratio <= 1.2,
        "{fetched} bytes were fetched for {body_bytes}: {ratio:.2} times"
    );
    ratio
}

/// Shuts down, and asserts that it was clean.
#[track_caller]
pub(crate) fn stop(consumer: Consumer) {
    consumer.shutdown(PATIENCE).unwrap();
}

/// A time in epoch milliseconds that is later than all that was stored, and earlier than all to come.
pub(crate) fn moment() -> u64 {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let moment = now() + 2;
    wait_until("the clock", PATIENCE, || now() > moment + 1);
    moment
}
