//! Apache's Java producer and consumer, as child processes.
//!
//! Both take their options as on the command line: see `tests/rocketmq/cluster produce --help` and
//! `consume --help`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Deserialize;

use crate::{Child, Cluster, Ledger, PATIENCE, Queue, Signal};

/// One call of the Java consumer's handler.
#[derive(Clone, Debug, Deserialize)]
pub struct JavaMessage {
    /// The topic as the handler sees it: the original one for a retry.
    pub topic: String,
    /// The broker that it was pulled from.
    pub broker: String,
    /// The queue that it was pulled from.
    pub queue_id: u32,
    /// Its offset in that queue.
    pub offset: u64,
    /// The number at the start of the body.
    pub sequence: Option<u64>,
    /// False if the handler failed it.
    pub acknowledged: bool,
    /// How many deliveries failed before this one.
    pub reconsume_times: u32,
    /// The producer's id for it.
    pub id: String,
    /// The id that holds its commit log offset.
    pub offset_id: Option<String>,
    /// Its tag.
    pub tag: Option<String>,
    /// Its keys, separated by spaces.
    pub keys: Option<String>,
    /// When it was sent, in epoch milliseconds.
    pub born_ms: u64,
    /// When it was stored, in epoch milliseconds.
    pub store_ms: u64,
    /// The length of the expanded body.
    pub body_length: usize,
    /// The IEEE CRC-32 of the expanded body.
    pub body_crc: u32,
    /// Every property that the handler sees.
    pub properties: BTreeMap<String, String>,
}

/// Where the broker stored a request's first message.
#[derive(Clone, Debug, Deserialize)]
pub struct Receipt {
    /// The message's number.
    pub sequence: u64,
    /// The broker's name.
    pub broker: String,
    /// The queue on that broker.
    pub queue_id: u32,
    /// The offset in that queue.
    pub offset: u64,
    /// The producer's id; for a batch, a comma-separated list.
    pub id: String,
    /// The id that holds the commit log offset; for a batch, a comma-separated list.
    pub offset_id: String,
}

/// What a producer sent, all of it confirmed by the broker.
#[derive(Clone, Debug, Deserialize)]
pub struct Sent {
    /// The first number.
    pub first: u64,
    /// How many numbers, with no gaps.
    pub count: u64,
    /// Their sum.
    pub checksum: u64,
    /// Messages sent again under `--resend-seconds`, which may be stored twice.
    pub resent: u64,
    /// With `--receipts`, one for each request, by number.
    #[serde(default)]
    pub receipts: Vec<Receipt>,
}

impl Sent {
    /// The numbers that were sent.
    pub fn range(&self) -> Range<u64> {
        self.first..self.first + self.count
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Started(String),
    Assigned(Vec<Queue>),
    Message(Box<JavaMessage>),
    Stopped(u64),
    Receipt(Receipt),
    Sent(Sent),
}

#[derive(Default)]
struct Reports {
    client_id: Option<String>,
    assigned: Vec<Queue>,
    messages: Vec<JavaMessage>,
    acknowledged: Option<u64>,
    receipts: Vec<Receipt>,
    sent: Option<Sent>,
}

struct Driver {
    child: Child,
    reports: Arc<Mutex<Reports>>,
    client_id: String,
}

impl Driver {
    #[track_caller]
    fn start(cluster: &Cluster, class: &str, arguments: &[&str], ledger: Ledger) -> Self {
        let reports = Arc::new(Mutex::new(Reports::default()));
        let shared = Arc::clone(&reports);
        let child = Child::spawn_with(cluster.java(class).args(arguments), move |line| {
            if !line.starts_with('{') {
                return eprintln!("java: {line}");
            }
            let mut reports = shared.lock().unwrap();
            match serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line}")) {
                Event::Started(id) => reports.client_id = Some(id),
                Event::Assigned(queues) => reports.assigned = queues,
                Event::Message(message) => {
                    if let Some(sequence) = message.sequence.filter(|_| message.acknowledged) {
                        ledger.record(sequence);
                    }
                    reports.messages.push(*message);
                }
                Event::Stopped(count) => reports.acknowledged = Some(count),
                Event::Receipt(receipt) => reports.receipts.push(receipt),
                Event::Sent(sent) => reports.sent = Some(sent),
            }
        });
        let client_id = child.wait_for("a start", PATIENCE, || {
            reports.lock().unwrap().client_id.clone()
        });
        Self {
            child,
            reports,
            client_id,
        }
    }

    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.reports.lock().unwrap()
    }

    #[track_caller]
    fn finish(&self) {
        drop(self.child.take_stdin());
        self.child.wait_for_success(PATIENCE * 3);
    }
}

/// Apache's producer, sending numbered messages. Dropping it kills the process.
pub struct JavaProducer(Driver);

impl JavaProducer {
    /// Sends `count` messages and waits for the broker to confirm them.
    #[track_caller]
    pub fn send(cluster: &Cluster, topic: &str, count: u64, options: &[&str]) -> Sent {
        let count = count.to_string();
        Self::start(cluster, topic, &[&["--count", &count], options].concat()).finish()
    }

    /// Starts sending in the background. For steady load, pass `--until-stopped` and `--rate`.
    #[track_caller]
    pub fn start(cluster: &Cluster, topic: &str, options: &[&str]) -> Self {
        let arguments = [&["--topic", topic], options].concat();
        Self(Driver::start(
            cluster,
            "Producer",
            &arguments,
            Ledger::new(),
        ))
    }

    /// Stops a producer that runs `--until-stopped`; waits for any other to reach its count.
    #[track_caller]
    pub fn finish(self) -> Sent {
        self.0.finish();
        let mut reports = self.0.reports();
        let mut sent = reports.sent.take().expect("the producer reports a total");
        sent.receipts.append(&mut reports.receipts);
        sent.receipts.sort_by_key(|receipt| receipt.sequence);
        sent
    }
}

/// Apache's push consumer. It starts at the first offset unless told otherwise. Dropping it kills
/// the process.
pub struct JavaConsumer(Driver);

impl JavaConsumer {
    /// Starts a member of `group`, and waits until its `start()` has returned.
    #[track_caller]
    pub fn start(cluster: &Cluster, group: &str, topic: &str, options: &[&str]) -> Self {
        Self::start_recording(cluster, group, topic, options, &Ledger::new())
    }

    /// The same, and records each acknowledged message in `ledger`, with no lane.
    #[track_caller]
    pub fn start_recording(
        cluster: &Cluster,
        group: &str,
        topic: &str,
        options: &[&str],
        ledger: &Ledger,
    ) -> Self {
        let arguments = [&["--group", group, "--topic", topic], options].concat();
        Self(Driver::start(
            cluster,
            "Consumer",
            &arguments,
            ledger.clone(),
        ))
    }

    /// The id under which the broker lists it.
    pub fn client_id(&self) -> &str {
        &self.0.client_id
    }

    /// The queues of `topic` that it holds now, sorted.
    pub fn assigned(&self, topic: &str) -> Vec<Queue> {
        let mut queues = self.0.reports().assigned.clone();
        queues.retain(|queue| queue.topic == topic);
        queues
    }

    /// Every handler call so far, in the order in which they ended.
    pub fn messages(&self) -> Vec<JavaMessage> {
        self.0.reports().messages.clone()
    }

    /// Waits for at least `count` handler calls, and returns all so far.
    #[track_caller]
    pub fn wait_for_messages(&self, count: usize) -> Vec<JavaMessage> {
        let what = format!("{count} messages");
        let reached = || (self.0.reports().messages.len() >= count).then_some(());
        self.0.child.wait_for(&what, PATIENCE, reached);
        self.messages()
    }

    /// Shuts it down cleanly, so that it commits and leaves, and returns every handler call.
    #[track_caller]
    pub fn stop(self) -> Vec<JavaMessage> {
        self.0.finish();
        let reported = self.0.reports().acknowledged;
        assert!(reported.is_some(), "the consumer did not shut down");
        self.messages()
    }

    /// Ends it with `kill -9`, and returns every handler call.
    #[track_caller]
    pub fn kill(self) -> Vec<JavaMessage> {
        self.0.child.signal(Signal::KILL);
        self.0.child.wait(PATIENCE);
        self.messages()
    }
}
