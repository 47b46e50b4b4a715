//! A topic and a group on a real cluster, and a record of what our handlers saw.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use ringpull::tools::{Access, Admin, Outgoing, Producer};
use ringpull::{Builder, Consumer, Credentials, Message, MessageQueue, Outcome, StartFrom};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{
    Cluster, JavaConsumer, JavaMessage, JavaProducer, Ledger, PATIENCE, Queue, Sent, Tls,
    numbered_body, sequence_of, unique_name, wait_for, wait_until,
};

/// The size of the bodies that [`Rig::send`] makes.
pub(crate) const BODY_BYTES: usize = 32;

const READ_WRITE: u32 = 6;

/// How long a queue lock lasts on the [`secured`] cluster.
pub(crate) const SHORT_LOCK: Duration = Duration::from_secs(6);

/// A second cluster that tests share, with one broker and the settings that the first lacks: ACL,
/// TLS, no SQL92, short locks, and resets that are pushed to members. It ends with the process.
pub(crate) fn secured() -> &'static Cluster {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
        let lock_ms = SHORT_LOCK.as_millis();
        let cluster = Cluster::builder()
            .acl()
            .tls(Tls::Permissive)
            .set("enablePropertyFilter", "false")
            .set("useServerSideResetOffset", "false")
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

/// One handler call: the message in the terms of the Java driver, and the queue that it came from.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) sequence: u64,
    pub(crate) queue: Queue,
    pub(crate) message: JavaMessage,
}

impl Call {
    fn new(message: &Message<'_>, outcome: Outcome) -> Self {
        let (sequence, queue) = (sequence_of(message.body()), named(message.queue()));
        let keys = message.keys().collect::<Vec<_>>().join(" ");
        let properties = message.properties();
        let message = JavaMessage {
            topic: message.topic().to_owned(),
            broker: queue.broker.clone(),
            queue_id: queue.queue_id,
            offset: message.queue_offset(),
            sequence: Some(sequence),
            acknowledged: outcome == Outcome::Ack,
            reconsume_times: message.reconsume_times(),
            id: message.id().into_owned(),
            offset_id: Some(message.offset_id()),
            tag: message.tag().map(str::to_owned),
            keys: (!keys.is_empty()).then_some(keys),
            born_ms: message.born_ms().unsigned_abs(),
            store_ms: message.store_ms().unsigned_abs(),
            body_length: message.body().len(),
            body_crc: crc32fast::hash(message.body()),
            properties: properties.map(|(a, b)| (a.into(), b.into())).collect(),
        };
        Self {
            sequence,
            queue,
            message,
        }
    }
}

/// Remembers every handler call, and counts the acknowledged ones in a ledger.
#[derive(Clone, Default)]
pub(crate) struct Recorder {
    pub(crate) ledger: Ledger,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Recorder {
    /// Records a call, and passes its outcome on.
    pub(crate) fn note(&self, message: &Message<'_>, outcome: Outcome) -> Outcome {
        let call = Call::new(message, outcome);
        let sequence = call.sequence;
        self.calls.lock().unwrap().push(call);
        if outcome == Outcome::Ack {
            self.ledger.record(sequence);
        }
        outcome
    }

    /// Starts a consumer that acknowledges everything.
    #[track_caller]
    pub(crate) fn start(&self, builder: Builder) -> Consumer {
        self.start_with(builder, |_, _| Outcome::Ack)
    }

    /// Starts a consumer whose handler is given each message with its number.
    #[track_caller]
    pub(crate) fn start_with(
        &self,
        builder: Builder,
        decide: impl Fn(u64, &Message<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Consumer {
        let recorder = self.clone();
        let handler = move |message: &Message<'_>| {
            recorder.note(message, decide(sequence_of(message.body()), message))
        };
        builder.start(handler).unwrap()
    }

    /// Every call so far, in the order in which they ended.
    pub(crate) fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// The number of each call so far, sorted.
    pub(crate) fn numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<_> = self.calls().iter().map(|call| call.sequence).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The calls for one number.
    pub(crate) fn calls_for(&self, sequence: u64) -> Vec<Call> {
        let mut calls = self.calls();
        calls.retain(|call| call.sequence == sequence);
        calls
    }

    /// The reconsume count of each call for one number.
    pub(crate) fn attempts(&self, sequence: u64) -> Vec<u32> {
        let calls = self.calls_for(sequence).into_iter();
        calls.map(|call| call.message.reconsume_times).collect()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, sent: Range<u64>) {
        self.ledger.wait_for_all(sent, PATIENCE);
    }

    /// Waits for `count` more calls.
    #[track_caller]
    pub(crate) fn wait_for_more(&self, count: usize) {
        let so_far = self.calls.lock().unwrap().len();
        self.wait_for_calls(so_far + count);
    }

    #[track_caller]
    pub(crate) fn wait_for_calls(&self, count: usize) -> Vec<Call> {
        wait_until(&format!("{count} handler calls"), PATIENCE, || {
            self.calls.lock().unwrap().len() >= count
        });
        self.calls()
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
        let rig = Self::without_topic(Cluster::shared(), stem);
        rig.configure_topic("broker-a", 1, READ_WRITE);
        rig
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
    pub(crate) fn producer(&self) -> Producer {
        let access = Access::new(&self.cluster.name_server()).unwrap();
        Producer::new(&access.with_credentials(admin()), &self.topic).unwrap()
    }

    /// Sends up to 100 messages a second.
    pub(crate) fn load(&self) -> Load {
        let (mut producer, is_over) = (self.producer(), Arc::new(AtomicBool::new(false)));
        let should_stop = is_over.clone();
        let sender = thread::spawn(move || {
            let mut sent = 0;
            while !should_stop.load(Ordering::Relaxed) {
                let body = numbered_body(sent, BODY_BYTES);
                producer.send(&Outgoing::new(&body)).unwrap();
                producer.flush().unwrap();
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

    /// Stores a record as it is given, in queue 0 of `broker-a`.
    #[track_caller]
    pub(crate) fn send_raw(&self, sys_flag: i32, properties: &str, body: &[u8]) {
        let sys_flag = sys_flag.to_string();
        let fields = [
            ("a", "test-producer"),
            ("b", &self.topic),
            ("c", "TBW102"),
            ("d", "1"),
            ("e", "0"),
            ("f", &sys_flag),
            ("g", "0"),
            ("h", "0"),
            ("i", properties),
        ];
        self.cluster
            .request("broker-a", request::SEND, &fields, body)
            .success();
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
            let mut message = Outgoing::new(&body);
            message.tag = tag(sequence);
            producer.send(&message).unwrap();
        }
        producer.flush().unwrap();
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

    /// Waits until a consumer has found its start in `count` of the topic's queues, and holds no more.
    #[track_caller]
    pub(crate) fn wait_until_reading(&self, consumer: &Consumer, count: usize) {
        wait_until(&format!("{count} queues to be read"), PATIENCE, || {
            let mut queues = consumer.stats().queues;
            queues.retain(|stats| stats.queue.topic() == self.topic);
            queues.len() == count && queues.iter().all(|stats| stats.committed_offset.is_some())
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

fn named(queue: &MessageQueue) -> Queue {
    Queue {
        topic: queue.topic().to_owned(),
        broker: queue.broker().to_owned(),
        queue_id: queue.id(),
    }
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

/// Asserts that a message is what Java shows for the same stored record.
#[track_caller]
pub(crate) fn assert_same_as_java(ours: &JavaMessage, java: &JavaMessage) {
    let comparable = |message: &JavaMessage| {
        // Java's client adds these itself.
        let is_added =
            |name: &str| ["MIN_OFFSET", "MAX_OFFSET", "CONSUME_START_TIME"].contains(&name);
        let mut properties: BTreeMap<_, _> = message.properties.clone();
        properties.retain(|name, _| !is_added(name));
        format!(
            "{:#?}",
            JavaMessage {
                properties,
                acknowledged: true,
                // Java has none for an entry of an inner batch.
                offset_id: java.offset_id.as_ref().and(message.offset_id.clone()),
                ..message.clone()
            }
        )
    };
    let (ours, java) = (comparable(ours), comparable(java));
    assert!(ours == java, "ours: {ours}\nJava's: {java}");
}
