//! New messages, retries and dead letters.

use super::{Broker, Frame, Refusal, check_queue, code, retry_topic};
use crate::{
    Message,
    model::{
        DEFAULT_TOPIC,
        record::{self, illegal},
        store::{Delayed, WRITABLE},
    },
};

/// The most queues that a topic inherits from the default one.
const DEFAULT_QUEUES: u32 = 8;

fn failed(remark: impl Into<String>) -> Refusal {
    Refusal::new(code::SYSTEM_ERROR, remark)
}

impl Broker<'_> {
    pub(super) fn store_sent(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        self.check_master()?;
        let (size, limit) = (request.body.len(), self.settings.max_body_bytes);
        if size == 0 {
            return Err(failed("the message body is empty"));
        }
        if size > limit {
            return Err(illegal(format!("a body of {size} bytes exceeds {limit}")));
        }
        let mut topic = request.text("b")?.to_owned();
        let mut queue_id = self.choose_queue(&topic, request)?;
        let mut message = Message::new(request.body.clone());
        message.properties = request.field("i").unwrap_or("").into();
        message.sys_flag = request.number("f")?;
        message.born_ms = Some(request.number("g")?);
        message.flag = request.number("h")?;
        message.reconsume_times = request.optional("j")?.unwrap_or(0);

        let batch = request.field("m") == Some("true");
        if let Some(group) = topic.strip_prefix("%RETRY%") {
            if batch {
                return Err(illegal("batch request does not support retry group"));
            }
            let default = self.group_config(group)?.retry_max_times;
            let limit = request.optional("l")?.unwrap_or(default);
            if message.reconsume_times > limit || self.holds_any_lock(group) {
                (topic, queue_id) = (self.dead_letter_topic(group)?, 0);
                message.remove_property("DELAY");
            }
        }

        let placed = if batch {
            let messages = record::split_batch(&message)?;
            let placed = messages.iter().map(|m| self.append(&topic, queue_id, m));
            placed.collect::<Result<_, _>>()?
        } else {
            vec![self.put(&topic, queue_id, message)?]
        };
        let ids = placed.iter().map(|at| record::id(self.address, at.1));
        Ok(Frame::success()
            .with("msgId", ids.collect::<Vec<_>>().join(","))
            .with("queueId", queue_id)
            .with("queueOffset", placed.first().map_or(0, |at| at.0))
            .with("MSG_REGION", "DefaultRegion")
            .with("TRACE_ON", true))
    }

    /// Creates the topic if a send may, and checks the queue that it names.
    fn choose_queue(&mut self, topic: &str, request: &Frame) -> Result<u32, Refusal> {
        if topic.starts_with("%RETRY%") {
            self.store.ensure_topic(topic, 1)?;
        } else if self.settings.auto_create_topics && request.field("c") == Some(DEFAULT_TOPIC) {
            let queues = request.number::<u32>("d")?.min(DEFAULT_QUEUES);
            self.store.ensure_topic(topic, queues)?;
        }
        let config = self.store.config(topic)?;
        if config.perm & WRITABLE == 0 {
            let remark = format!("the topic[{topic}] sending message is forbidden");
            return Err(Refusal::new(code::NO_PERMISSION, remark));
        }
        let queue_id = match request.number("e")? {
            ..0 => i64::from(request.opaque.unsigned_abs() % config.write_queues.max(1)),
            chosen => chosen,
        };
        check_queue(topic, queue_id, config.write_queues.max(config.read_queues))
    }

    pub(super) fn send_back(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        self.check_master()?;
        let group = request.text("group")?;
        let config = self.group_config(group)?;
        if config.retry_queue_nums == 0 {
            return Ok(Frame::success());
        }
        let mut topic = retry_topic(group);
        self.store.ensure_topic(&topic, config.retry_queue_nums)?;
        let log_offset = request.number("offset")?;
        let entry = self.store.find(log_offset);
        let entry = entry.ok_or_else(|| failed(format!("no message is at {log_offset}")))?;
        let mut message = record::decode(&entry.record)?;
        if message.is_inner_batch() {
            return Err(failed("MESSAGE_ILLEGAL"));
        }
        if message.property("RETRY_TOPIC").is_none() {
            message = message.with_property("RETRY_TOPIC", record::topic(&entry.record)?);
        }
        if message.property("ORIGIN_MESSAGE_ID").is_none() {
            let id = record::id(self.address, log_offset);
            message = message.with_property("ORIGIN_MESSAGE_ID", &id);
        }

        let count = i64::from(message.reconsume_times);
        let limit = request.optional("maxReconsumeTimes")?;
        let level: i64 = request.number("delayLevel")?;
        if level < 0 || count >= limit.unwrap_or(config.retry_max_times).into() {
            request.text("originTopic")?;
            topic = self.dead_letter_topic(group)?;
            message.remove_property("DELAY");
        } else {
            let level = if level == 0 { 3 + count } else { level };
            message = message.with_property("DELAY", &level.to_string());
        }
        message.reconsume_times = message.reconsume_times.saturating_add(1);
        let queue_id = log_offset % u64::from(self.store.config(&topic)?.write_queues.max(1));
        self.put(&topic, queue_id as u32, message)?;
        Ok(Frame::success())
    }

    pub(super) fn release_delayed(&mut self) {
        while let Some(due) = self.store.take_due(self.now_ms) {
            // It was checked when it arrived, so this fails only if its topic has been deleted.
            let _ = self.append(&due.topic, due.queue_id, &due.message);
        }
    }

    fn check_master(&self) -> Result<(), Refusal> {
        let refusal = || Refusal::new(code::SERVICE_NOT_AVAILABLE, "a slave stores no messages");
        self.is_master().then_some(()).ok_or_else(refusal)
    }

    fn dead_letter_topic(&mut self, group: &str) -> Result<String, Refusal> {
        let topic = format!("%DLQ%{group}");
        self.store.ensure_topic(&topic, 1)?;
        Ok(topic)
    }

    /// Stores `message` now, or after its delay. A delayed message has no offsets yet: they are 0.
    fn put(&mut self, topic: &str, queue_id: u32, message: Message) -> Result<(u64, u64), Refusal> {
        let level = message.property("DELAY").and_then(|text| text.parse().ok());
        let Some(level @ 1..) = level else {
            return self.append(topic, queue_id, &message);
        };
        let mut message = message
            .with_property("REAL_TOPIC", topic)
            .with_property("REAL_QID", &queue_id.to_string());
        message.remove_property("DELAY");
        record::check(&message)?;
        let delayed = Delayed {
            topic: topic.to_owned(),
            queue_id,
            message,
        };
        let due_ms = self.now_ms.saturating_add(self.settings.delay_ms(level));
        let room = self.settings.retention_bytes;
        self.store.delay(due_ms, delayed, room).map(|()| (0, 0))
    }

    fn append(&mut self, topic: &str, id: u32, message: &Message) -> Result<(u64, u64), Refusal> {
        self.store
            .append(topic, id, message, self.address, self.now_ms)
    }
}
