//! A record of what our handlers saw, in terms that compare with Java's.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ringpull::{Builder, Consumer, Message, MessageQueue, Outcome};
use ringpull_tests::{JavaMessage, Ledger, PATIENCE, Queue, sequence_of, wait_until};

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

pub(crate) fn named(queue: &MessageQueue) -> Queue {
    Queue {
        topic: queue.topic().to_owned(),
        broker: queue.broker().to_owned(),
        queue_id: queue.id(),
    }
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
