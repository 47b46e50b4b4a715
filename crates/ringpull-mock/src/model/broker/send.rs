//! New messages, retries and dead letters.

use super::{Broker, Frame, Refusal, check_queue, code, retry_topic};
use crate::{
    Message,
    model::{
        CLUSTER, DEFAULT_TOPIC, QueueType, Release,
        config::WRITABLE,
        record::{self, MAX_PROPERTY_BYTES, illegal},
        store::Delayed,
    },
};

/// The most queues that a topic inherits from the default one.
const DEFAULT_QUEUES: u32 = 8;
const REGION: &str = "DefaultRegion";

/// Why the store will not take a message. A send and a send-back report it differently.
#[derive(Clone, Copy, Debug)]
enum Rejection {
    Unavailable,
    Illegal,
    LongProperties,
}

impl Rejection {
    fn of_send(self, max_body_bytes: usize) -> Refusal {
        match self {
            Self::Unavailable => Refusal::new(
                code::SERVICE_NOT_AVAILABLE,
                "service not available now. It may be caused by one of the following reasons: \
                 the broker's disk is full, messages are put to the slave, \
                 message store has been shut down, etc.",
            ),
            Self::Illegal | Self::LongProperties => illegal(format!(
                "the message is illegal, maybe msg body or properties length not matched. \
                 msg body length limit {max_body_bytes}B, msg properties length limit 32KB."
            )),
        }
    }

    fn of_send_back(self) -> Refusal {
        failed(match self {
            Self::Unavailable => "SERVICE_NOT_AVAILABLE",
            Self::Illegal => "MESSAGE_ILLEGAL",
            Self::LongProperties => "PROPERTIES_SIZE_EXCEEDED",
        })
    }
}

fn failed(remark: impl Into<String>) -> Refusal {
    Refusal::new(code::SYSTEM_ERROR, remark)
}

fn delay_level(message: &Message) -> Option<usize> {
    let level = message.property("DELAY")?.parse().ok();
    level.filter(|&level| level > 0)
}

/// A delayed message waits in another topic, so it notes where it is going.
fn addressed(message: Message, topic: &str, queue_id: u32) -> Message {
    if delay_level(&message).is_none() {
        return message;
    }
    message
        .with_property("REAL_TOPIC", topic)
        .with_property("REAL_QID", &queue_id.to_string())
}

impl Broker<'_> {
    pub(super) fn store_sent(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        if request.body.is_empty() && self.settings.release == Release::V5_5 {
            // The real broker trips over the missing body before it checks anything.
            return Err(failed(
                "java.lang.NullPointerException: Cannot read the array length because the return \
                 value of \"RemotingCommand.getBody()\" is null",
            ));
        }
        let mut topic = request.text("b")?.to_owned();
        let mut queue_id = self.choose_queue(&topic, request)?;
        let mut message = self.sent_message(request)?;
        let is_batch = request.field("m") == Some("true");
        if let Some(group) = topic.strip_prefix("%RETRY%") {
            if is_batch {
                return Err(illegal("batch request does not support retry group"));
            }
            if self.is_dead_letter(group, &message, request)? {
                (topic, queue_id) = (self.dead_letter_topic(group)?, 0);
                message = message.with_property("DELAY", "0");
            }
        }
        let keeps_batches = self.store.config(&topic)?.queue_type == QueueType::Batch;
        let is_inner_batch = is_batch && keeps_batches && message.property("UNIQ_KEY").is_some();
        if is_inner_batch {
            let count = record::split_batch(&message)?.len();
            message = message.into_inner_batch(count);
        }
        if !is_batch {
            message = addressed(self.with_unique_key(message), &topic, queue_id);
        }
        self.admit(&topic, &message)
            .map_err(|rejection| rejection.of_send(self.settings.max_body_bytes))?;

        let placed = if is_batch && !is_inner_batch {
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
            .with("MSG_REGION", REGION)
            .with("TRACE_ON", true))
    }

    /// The message in a send, with the properties that the broker adds to each.
    fn sent_message(&self, request: &Frame) -> Result<Message, Refusal> {
        let mut message = Message::new(request.body.clone());
        message.properties = request.field("i").unwrap_or("").into();
        message.sys_flag = request.number("f")?;
        message.born_ms = Some(request.number("g")?);
        message.flag = request.number("h")?;
        message.reconsume_times = request.optional("j")?.unwrap_or(0);
        let message = message.with_property("CLUSTER", CLUSTER);
        Ok(match self.settings.release {
            Release::V4_9 => message,
            Release::V5_5 => message
                .with_property("MSG_REGION", REGION)
                .with_property("TRACE_ON", "true"),
        })
    }

    /// 5.x makes up an id for a message that comes without one.
    fn with_unique_key(&mut self, message: Message) -> Message {
        if self.settings.release == Release::V4_9 || message.property("UNIQ_KEY").is_some() {
            return message;
        }
        let id = record::id(self.address, self.store.next_serial());
        message.with_property("UNIQ_KEY", &id)
    }

    /// Whether a message that is sent to the group's retry topic goes to its dead letters instead.
    fn is_dead_letter(
        &mut self,
        group: &str,
        message: &Message,
        request: &Frame,
    ) -> Result<bool, Refusal> {
        let default = self.group_config(group)?.retry_max_times;
        let limit = request.optional("l")?.unwrap_or(default);
        Ok(match self.settings.release {
            Release::V4_9 => message.reconsume_times >= limit,
            Release::V5_5 => message.reconsume_times > limit || self.holds_any_lock(group),
        })
    }

    /// Creates the topic if a send may, and checks the queue that it names.
    fn choose_queue(&mut self, topic: &str, request: &Frame) -> Result<u32, Refusal> {
        if self.settings.auto_create_topics && request.field("c") == Some(DEFAULT_TOPIC) {
            let queues = request.number::<u32>("d")?.min(DEFAULT_QUEUES);
            self.store.ensure_topic(topic, queues)?;
        } else if topic.starts_with("%RETRY%") {
            self.store.ensure_topic(topic, 1)?;
        }
        self.check_writable(topic)?;
        let config = self.store.config(topic)?;
        match request.number("e")? {
            ..0 => self.any_queue(config.write_queues),
            chosen => check_queue(topic, chosen, config.write_queues.max(config.read_queues)),
        }
    }

    /// The real broker chooses at random. Taking turns reaches every queue sooner.
    fn any_queue(&mut self, queues: u32) -> Result<u32, Refusal> {
        let chosen = self.store.next_turn().checked_rem(queues);
        chosen.ok_or_else(|| failed("java.lang.ArithmeticException: / by zero"))
    }

    fn check_writable(&self, topic: &str) -> Result<(), Refusal> {
        if self.store.config(topic)?.perm & WRITABLE == 0 {
            let remark = format!("the topic[{topic}] sending message is forbidden");
            return Err(Refusal::new(code::NO_PERMISSION, remark));
        }
        Ok(())
    }

    pub(super) fn send_back(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let group = request.text("group")?;
        let config = self.group_config(group)?;
        if config.retry_queue_nums == 0 {
            return Ok(Frame::success());
        }
        let mut topic = retry_topic(group);
        self.store.ensure_topic(&topic, config.retry_queue_nums)?;
        self.check_writable(&topic)?;
        let mut message = self.copy_from_log(request.number("offset")?)?;

        let count = i64::from(message.reconsume_times);
        let limit = request.optional("maxReconsumeTimes")?;
        let asked_level: i64 = request.number("delayLevel")?;
        let is_dead = asked_level < 0 || count >= limit.unwrap_or(config.retry_max_times).into();
        let (queue_id, level) = if is_dead {
            if self.settings.release == Release::V5_5 {
                request.text("originTopic")?;
            }
            topic = self.dead_letter_topic(group)?;
            (0, 0)
        } else {
            // The group's setting decides, although the topic may have been made with fewer queues.
            let queue_id = self.any_queue(config.retry_queue_nums)?;
            (
                queue_id,
                if asked_level == 0 {
                    3 + count
                } else {
                    asked_level
                },
            )
        };
        message.reconsume_times = message.reconsume_times.saturating_add(1);
        let message = message.with_property("DELAY", &level.to_string());
        let message = addressed(message, &topic, queue_id);
        self.admit(&topic, &message)
            .map_err(Rejection::of_send_back)?;
        self.put(&topic, queue_id, message)?;
        Ok(Frame::success())
    }

    /// Whichever message begins at `log_offset`, marked with where it came from.
    fn copy_from_log(&self, log_offset: u64) -> Result<Message, Refusal> {
        let missing = || failed(format!("look message by offset failed, {log_offset}"));
        let found = self.store.find(log_offset).ok_or_else(missing)?;
        let mut message = record::decode(found)?.with_property("WAIT", "false");
        if message.property("RETRY_TOPIC").is_none() {
            message = message.with_property("RETRY_TOPIC", record::topic(found)?);
        }
        if message.property("ORIGIN_MESSAGE_ID").is_none() {
            let id = record::id(self.address, log_offset);
            message = message.with_property("ORIGIN_MESSAGE_ID", &id);
        }
        Ok(message)
    }

    pub(super) fn release_delayed(&mut self) {
        while let Some(due) = self.store.take_due(self.now_ms) {
            // It was checked when it arrived, so this fails only if its topic has been deleted.
            let _ = self.append(&due.topic, due.queue_id, &due.message);
        }
    }

    fn dead_letter_topic(&mut self, group: &str) -> Result<String, Refusal> {
        let topic = format!("%DLQ%{group}");
        self.store.ensure_topic(&topic, 1)?;
        Ok(topic)
    }

    /// The store's own checks, on a message that has all the properties that the broker adds.
    fn admit(&self, topic: &str, message: &Message) -> Result<(), Rejection> {
        if !self.is_master() || self.settings.refuse_stores {
            return Err(Rejection::Unavailable);
        }
        let config = self.store.config(topic);
        let keeps_batches = config.is_ok_and(|config| config.queue_type == QueueType::Batch);
        let is_misplaced_batch = match message.is_inner_batch() {
            true => !keeps_batches,
            false => message.property("INNER_NUM").is_some(),
        };
        let is_illegal = match self.settings.release {
            Release::V4_9 => false,
            Release::V5_5 => message.body.is_empty() || is_misplaced_batch,
        };
        if is_illegal || message.body.len() > self.settings.max_body_bytes {
            return Err(Rejection::Illegal);
        }
        if message.properties.len() > MAX_PROPERTY_BYTES {
            return Err(Rejection::LongProperties);
        }
        Ok(())
    }

    /// Stores `message` now, or after its delay. A delayed message has no offsets yet: they are 0.
    fn put(&mut self, topic: &str, id: u32, mut message: Message) -> Result<(u64, u64), Refusal> {
        let Some(level) = delay_level(&message) else {
            return self.append(topic, id, &message);
        };
        message.remove_property("DELAY");
        record::check(&message)?;
        let delayed = Delayed {
            topic: topic.to_owned(),
            queue_id: id,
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
