//! Messages put into a queue and read out of it by raw request, with no client's rules in between.

use std::collections::BTreeMap;

use ringpull_core::unstable::wire::code::{request, response};
use ringpull_core::unstable::wire::{Record, Records};

use super::{Cluster, Queue};
use crate::unique_name;
use crate::wait::{PATIENCE, wait_until};

/// A message to send. Nothing checks that a producer would accept it.
#[derive(Clone, Debug)]
pub struct Payload {
    /// The properties, as they are stored.
    pub properties: String,
    /// The body, as it is stored.
    pub body: Vec<u8>,
}

impl Payload {
    /// A message with no properties.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self {
            properties: String::new(),
            body: body.into(),
        }
    }

    /// Adds a property.
    #[must_use]
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.properties += &format!("{name}\u{1}{value}\u{2}");
        self
    }

    fn to_batch_entry(&self) -> Vec<u8> {
        // The size, two unused words, the flag, the body's length, and that of the properties.
        const FIXED_BYTES: usize = 22;
        let (body, properties) = (&self.body, self.properties.as_bytes());
        let size = FIXED_BYTES + body.len() + properties.len();
        let head = [size, 0, 0, 0, body.len()].map(|word| (word as u32).to_be_bytes());
        let properties_length = (properties.len() as u16).to_be_bytes();
        [head.as_flattened(), body, &properties_length, properties].concat()
    }
}

/// A record as the broker holds it. An inner batch is one record.
#[derive(Clone, Debug)]
pub struct StoredRecord {
    /// Its offset in its queue.
    pub offset: u64,
    /// When it was stored, in epoch milliseconds.
    pub store_ms: u64,
    /// Its properties.
    pub properties: BTreeMap<String, String>,
    /// Its body, not decompressed.
    pub body: Vec<u8>,
}

impl From<Record<'_>> for StoredRecord {
    fn from(record: Record<'_>) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let properties = record.properties().iter();
        Self {
            offset: record.queue_offset(),
            store_ms: record.store_ms().unsigned_abs(),
            properties: properties
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
            body: record.body().to_vec(),
        }
    }
}

impl Cluster {
    /// Stores one message.
    #[track_caller]
    pub fn send(&self, queue: &Queue, sys_flag: i32, message: &Payload) {
        self.store(request::SEND, queue, sys_flag, message);
    }

    /// Stores messages in one request, and waits until the broker has indexed them, which on a busy
    /// machine takes seconds. A `BatchCQ` topic keeps them as one record.
    #[track_caller]
    pub fn send_batch(&self, queue: &Queue, sys_flag: i32, messages: &[Payload]) {
        let entries: Vec<_> = messages.iter().flat_map(Payload::to_batch_entry).collect();
        let batch = Payload::new(entries).with("UNIQ_KEY", &unique_name("batch"));
        let end = self.end_offset(queue) + messages.len() as u64;
        self.store(request::SEND_BATCH, queue, sys_flag, &batch);
        wait_until("a batch to be indexed", PATIENCE, || {
            self.end_offset(queue) >= end
        });
    }

    #[track_caller]
    fn store(&self, code: i32, queue: &Queue, sys_flag: i32, payload: &Payload) {
        let fields = [
            ("a", "test-producer"),
            ("b", &queue.topic),
            ("c", "TBW102"),
            ("d", "1"),
            ("e", &queue.queue_id.to_string()),
            ("f", &sys_flag.to_string()),
            ("g", "0"),
            ("h", "0"),
            ("i", &payload.properties),
            ("m", &(code == request::SEND_BATCH).to_string()),
        ];
        self.request(&queue.broker, code, &fields, &payload.body)
            .success();
    }

    /// Every record of a queue from which nothing has expired.
    #[track_caller]
    pub fn records(&self, queue: &Queue) -> Vec<StoredRecord> {
        const CARRIES_SUBSCRIPTION: &str = "4";
        let (mut records, mut next) = (Vec::new(), "0".to_owned());
        loop {
            let fields = [
                ("consumerGroup", "test-reader"),
                ("queueOffset", &next),
                ("maxMsgNums", "32"),
                ("sysFlag", CARRIES_SUBSCRIPTION),
                ("subscription", "*"),
                ("subVersion", "0"),
                ("commitOffset", "0"),
                ("suspendTimeoutMillis", "0"),
            ];
            let reply = self.ask_about(queue, request::PULL, &fields);
            if reply.code == response::PULL_NOT_FOUND {
                return records;
            }
            let reply = reply.success();
            let found = Records::new(&reply.body).map(|record| record.unwrap());
            records.extend(found.map(StoredRecord::from));
            next = reply.fields["nextBeginOffset"].clone();
        }
    }
}
