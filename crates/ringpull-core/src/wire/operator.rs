//! What a member tells operators: answers to the requests that a broker relays, and consume traces.

use super::json::Writer;
use super::properties::{NAME_END, VALUE_END};
use super::{Error, Subscription, write_queue};
use crate::storage::List;

/// One queue, as `mqadmin consumerStatus` shows it.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct QueueReport<'a> {
    pub topic: &'a str,
    pub broker: &'a str,
    pub queue_id: u32,
    /// Everything below this offset is finished.
    pub offset: Option<u64>,
    /// The lowest unfinished offset and the highest fetched one, if any is unfinished.
    pub unfinished: Option<(u64, u64)>,
    pub unfinished_count: u64,
    pub bytes: u64,
    pub is_locked: bool,
    pub is_leaving: bool,
    /// These are epoch milliseconds.
    pub locked_at: i64,
    pub pulled_at: i64,
    pub consumed_at: i64,
    /// The rest is for `ringpull lag` and `doctor`. Apache's tools pass over keys that they do not know.
    pub reasons: Reasons<'a>,
}

/// Why a queue does not move. Text is empty where there is nothing to say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reasons<'a> {
    /// Whether the queue is popped, so that other members read it too.
    pub is_popped: bool,
    /// The stall's name.
    pub stall: &'a str,
    /// The same in words.
    pub stall_text: &'a str,
    /// What is wrong, as opposed to slow.
    pub fault: &'a str,
    /// The offset that holds the commit back, and for how many milliseconds it has.
    pub blocked_at: Option<(u64, u64)>,
}

/// One topic's recent rates. All but `failed_total` are in thousandths, of a millisecond or of a
/// message a second.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct TopicRates {
    pub pull_time: u64,
    pub pulled: u64,
    pub consume_time: u64,
    pub acked: u64,
    pub failed: u64,
    pub failed_total: u64,
}

/// The answer to request 307.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct RunningInfo<'a> {
    pub name_servers: &'a str,
    pub is_orderly: bool,
    pub threads: usize,
    pub started_at: i64,
    pub subscriptions: &'a [(Subscription<'a>, TopicRates)],
    pub queues: &'a [QueueReport<'a>],
}

fn bool_text(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl RunningInfo<'_> {
    /// Appends the body.
    pub fn write(&self, out: &mut impl List<u8>) -> Result<(), Error> {
        let mut json = Writer::new(out);
        let [mut threads, mut started_at] = [itoa::Buffer::new(); 2];
        let version = concat!("ringpull ", env!("CARGO_PKG_VERSION"));
        let started_at = started_at.format(self.started_at);
        json.begin_object().key("properties").begin_object();
        json.member("PROP_CONSUME_TYPE", "CONSUME_PASSIVELY")
            .member("PROP_CLIENT_VERSION", version)
            .member("PROP_NAMESERVER_ADDR", self.name_servers)
            .member("PROP_CONSUMEORDERLY", bool_text(self.is_orderly))
            .member("PROP_THREADPOOL_CORE_SIZE", threads.format(self.threads))
            .member("PROP_CONSUMER_START_TIMESTAMP", started_at);
        json.end_object().key("subscriptionSet").begin_array();
        self.subscriptions
            .iter()
            .for_each(|(subscription, _)| subscription.write_json(&mut json));
        json.end_array().key("mqTable").begin_object();
        self.queues.iter().for_each(|queue| queue.write(&mut json));
        json.end_object().key("statusTable").begin_object();
        self.subscriptions
            .iter()
            .for_each(|(subscription, rates)| rates.write(json.key(subscription.topic)));
        json.end_object().end_object();
        json.finish()
    }
}

impl QueueReport<'_> {
    fn write(&self, json: &mut Writer<'_, impl List<u8>>) {
        let (lowest, highest) = self.unfinished.unwrap_or_default();
        write_queue(json, self.topic, self.broker, self.queue_id);
        json.colon().begin_object();
        for (name, value) in [
            ("commitOffset", self.offset.map_or(-1, signed)),
            ("cachedMsgMinOffset", signed(lowest)),
            ("cachedMsgMaxOffset", signed(highest)),
            (
                "cachedMsgCount",
                signed(self.unfinished_count.min(i32::MAX as u64)),
            ),
            ("cachedMsgSizeInMiB", signed(self.bytes >> 20)),
            ("lastLockTimestamp", self.locked_at),
            ("lastPullTimestamp", self.pulled_at),
            ("lastConsumeTimestamp", self.consumed_at),
        ] {
            json.key(name).number(value);
        }
        self.reasons.write(json);
        json.key("locked")
            .bool(self.is_locked)
            .key("droped")
            .bool(self.is_leaving)
            .end_object();
    }
}

impl Reasons<'_> {
    fn write(&self, json: &mut Writer<'_, impl List<u8>>) {
        json.key("ringpull").begin_object();
        json.member("stall", self.stall)
            .member("stallText", self.stall_text)
            .member("fault", self.fault);
        if self.is_popped {
            json.key("popped").bool(true);
        }
        if let Some((offset, for_ms)) = self.blocked_at {
            json.key("blockedAt").number(signed(offset));
            json.key("blockedMillis").number(signed(for_ms));
        }
        json.end_object();
    }
}

impl TopicRates {
    fn write(&self, json: &mut Writer<'_, impl List<u8>>) {
        json.begin_object();
        for (name, thousandths) in [
            ("pullRT", self.pull_time),
            ("pullTPS", self.pulled),
            ("consumeRT", self.consume_time),
            ("consumeOKTPS", self.acked),
            ("consumeFailedTPS", self.failed),
        ] {
            let mut number = heapless::String::<24>::new();
            // Twenty digits and the exponent always fit.
            let _ = number.push_str(itoa::Buffer::new().format(thousandths));
            let _ = number.push_str("e-3");
            json.key(name).raw(&number);
        }
        json.key("consumeFailedMsgs")
            .number(signed(self.failed_total))
            .end_object();
    }
}

/// Appends the answer to request 221: the offsets of one topic's queues.
pub fn write_consumer_status(
    topic: &str,
    queues: &[QueueReport<'_>],
    out: &mut impl List<u8>,
) -> Result<(), Error> {
    let mut json = Writer::new(out);
    json.begin_object().key("messageQueueTable").begin_object();
    for queue in queues.iter().filter(|queue| queue.topic == topic) {
        if let Some(offset) = queue.offset {
            write_queue(&mut json, queue.topic, queue.broker, queue.queue_id);
            json.colon().number(signed(offset));
        }
    }
    json.end_object().end_object();
    json.finish()
}

/// Appends the answer to request 309, which has a handler consume one message.
pub fn write_direct_result(
    is_success: bool,
    is_orderly: bool,
    spent_ms: u64,
    out: &mut impl List<u8>,
) -> Result<(), Error> {
    let mut json = Writer::new(out);
    json.begin_object().member(
        "consumeResult",
        if is_success { "CR_SUCCESS" } else { "CR_LATER" },
    );
    json.key("order")
        .bool(is_orderly)
        .key("autoCommit")
        .bool(true);
    json.key("spentTimeMills")
        .number(signed(spent_ms))
        .end_object();
    json.finish()
}

/// The topic that traces are sent to.
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

/// How an attempt ended, numbered as in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TraceResult {
    Success = 0,
    TimedOut = 1,
    Failed = 4,
}

/// One attempt at one message.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Trace<'a> {
    pub group: &'a str,
    pub region: Option<&'a str>,
    /// Any text that no other attempt has. It pairs the two records.
    pub attempt_id: &'a str,
    pub message_id: &'a str,
    pub keys: Option<&'a str>,
    pub reconsume_times: u32,
    pub started_at: i64,
    pub spent_ms: u32,
    pub result: TraceResult,
}

impl Trace<'_> {
    /// Appends the records from before and after the handler to the body of a trace message.
    pub fn write(&self, out: &mut impl List<u8>) -> Result<(), Error> {
        // Java's reader drops empty fields at the end of a record, and then misses them.
        let keys = self.keys.unwrap_or("null");
        let region = self.region.unwrap_or("DefaultRegion");
        let (group, attempt, id) = (self.group, self.attempt_id, self.message_id);
        let [mut a, mut b, mut c] = [itoa::Buffer::new(); 3];

        let (started_at, count) = (a.format(self.started_at), b.format(self.reconsume_times));
        let before = [started_at, region, group, attempt, id, count, keys];
        write_record("SubBefore", &before, out)?;

        let is_success = bool_text(self.result == TraceResult::Success);
        let ended_at = a.format(self.started_at.saturating_add(self.spent_ms.into()));
        let (spent, result) = (b.format(self.spent_ms), c.format(self.result as u8));
        let after = [
            attempt, id, spent, is_success, keys, result, ended_at, group,
        ];
        write_record("SubAfter", &after, out)
    }
}

/// Property values cannot hold the two separators, so nothing needs escaping.
fn write_record(kind: &str, fields: &[&str], out: &mut impl List<u8>) -> Result<(), Error> {
    out.try_extend(kind.as_bytes())?;
    for field in fields {
        out.try_push(NAME_END)?;
        out.try_extend(field.as_bytes())?;
    }
    Ok(out.try_push(VALUE_END)?)
}
