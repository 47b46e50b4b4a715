//! Stored offsets: the last write wins, whoever makes it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{Broker, Frame, Key, Refusal, check_queue, code, members::offline};
use crate::model::{QueueType, Release, name_server::loose_map, queue::Boundary};

const FLUSH_MS: u64 = 5_000;

#[derive(Debug, Default)]
pub(in crate::model) struct Offsets {
    pub(super) stored: BTreeMap<Key, u64>,
    /// What the disk holds for each offset written since the last flush.
    on_disk: BTreeMap<Key, Option<u64>>,
    flush_period: u64,
    /// Resets that no pull has been told of yet.
    resets: BTreeMap<Key, u64>,
}

fn key(group: &str, topic: &str, queue_id: u32) -> Key {
    (group.to_owned(), topic.to_owned(), queue_id)
}

impl Offsets {
    pub(in crate::model) fn get(&self, group: &str, topic: &str, queue_id: u32) -> Option<u64> {
        self.stored.get(&key(group, topic, queue_id)).copied()
    }

    /// What a query sees: a reset that no pull has been told of, or else the stored offset.
    fn current(&self, group: &str, topic: &str, queue_id: u32) -> Option<u64> {
        let key = key(group, topic, queue_id);
        self.resets.get(&key).or(self.stored.get(&key)).copied()
    }

    pub(in crate::model) fn remove(&mut self, is_doomed: impl Fn(&Key) -> bool) {
        self.stored.retain(|key, _| !is_doomed(key));
        self.on_disk.retain(|key, _| !is_doomed(key));
        self.resets.retain(|key, _| !is_doomed(key));
    }

    pub(super) fn take_reset(&mut self, group: &str, topic: &str, queue_id: u32) -> Option<u64> {
        if self.resets.is_empty() {
            return None;
        }
        self.resets.remove(&key(group, topic, queue_id))
    }

    fn flush_if_due(&mut self, now_ms: u64) {
        if self.flush_period != now_ms / FLUSH_MS {
            self.flush_period = now_ms / FLUSH_MS;
            self.on_disk.clear();
        }
    }

    pub(in crate::model) fn lose_unflushed(&mut self, now_ms: u64) {
        self.flush_if_due(now_ms);
        for (key, offset) in std::mem::take(&mut self.on_disk) {
            match offset {
                Some(offset) => self.stored.insert(key, offset),
                None => self.stored.remove(&key),
            };
        }
    }

    pub(super) fn shut_down(&mut self) {
        self.on_disk.clear();
        self.resets.clear();
    }
}

impl Broker<'_> {
    pub(in crate::model) fn commit(&mut self, group: &str, topic: &str, queue_id: u32, at: u64) {
        let (offsets, key) = (&mut self.replica.offsets, key(group, topic, queue_id));
        offsets.flush_if_due(self.now_ms);
        let before = offsets.stored.insert(key.clone(), at);
        offsets.on_disk.entry(key).or_insert(before);
    }

    pub(super) fn query_offset(&self, request: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        let queue_id = request.number("queueId")?;
        let queue = self.store.queue(topic, queue_id);
        let is_young = self.settings.young_queues_start_at_zero && queue.start() == 0;
        let is_declined = request.field("setZeroIfNotFound") == Some("false");
        let from_zero = match self.settings.release {
            Release::V4_9 => is_young || queue.end() == 0,
            Release::V5_5 => is_young && queue.end() > 0 && !is_declined,
        };
        let stored = self.replica.offsets.current(group, topic, queue_id);
        match stored.or(from_zero.then_some(0)) {
            Some(offset) => Ok(Frame::success().with("offset", offset)),
            None => Err(Refusal::new(code::OFFSET_NOT_FOUND, "no offset is stored")),
        }
    }

    pub(super) fn update_offset(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        if self.settings.refuse_commits {
            let remark = "the offset cannot be stored: no space left on device";
            return Err(Refusal::new(code::SYSTEM_ERROR, remark));
        }
        if self.settings.release == Release::V5_5 {
            self.store.group(group, false)?;
            self.store.config(topic)?;
        }
        // Any queue can be committed, whether or not the topic has it.
        let queue_id = check_queue(topic, request.number("queueId")?, 1 << 31)?;
        let offset = request.number("commitOffset")?;
        let resets = &self.replica.offsets.resets;
        if !resets.contains_key(&key(group, topic, queue_id)) {
            self.commit(group, topic, queue_id, offset);
        }
        Ok(Frame::success())
    }

    pub(super) fn find_offset(&self, request: &Frame) -> Result<Frame, Refusal> {
        let (topic, queue_id) = (request.text("topic")?, request.number("queueId")?);
        let queue = self.store.queue(topic, queue_id);
        let offset = match request.code {
            code::MAX_OFFSET => queue.end(),
            code::MIN_OFFSET => queue.start(),
            _ => {
                let time_ms = request.number::<i64>("timestamp")?.max(0).unsigned_abs();
                let boundary = match request.field("boundaryType") {
                    Some("UPPER") => Boundary::Upper,
                    _ => Boundary::Lower,
                };
                self.search(topic, queue_id, time_ms, boundary)?
            }
        };
        Ok(Frame::success().with("offset", offset))
    }

    fn search(
        &self,
        topic: &str,
        queue_id: u32,
        time_ms: u64,
        boundary: Boundary,
    ) -> Result<u64, Refusal> {
        let queue = self.store.queue(topic, queue_id);
        let queue_type = self.store.config(topic).map(|config| config.queue_type);
        match (self.settings.release, queue_type) {
            (Release::V4_9, _) => Ok(queue.search_nearest(time_ms)),
            (_, Ok(QueueType::Batch)) if queue.end() == 0 => {
                let remark = "java.lang.NullPointerException: the queue has no index file";
                Err(Refusal::new(code::SYSTEM_ERROR, remark))
            }
            (_, Ok(QueueType::Batch)) => Ok(queue.search_batches(time_ms, boundary)),
            _ => Ok(queue.search(time_ms, boundary)),
        }
    }

    /// A message that is not there has the store time -1, and so does the offset of a group that
    /// has none. The delay is then the time since the epoch.
    /// The real reply also spells each time out as a date, in a field whose name ends in `Str`.
    pub(super) fn time_spans(&self, request: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (request.text("group")?, request.text("topic")?);
        let spans = (0..self.store.config(topic)?.write_queues).map(|queue_id| {
            let queue = self.store.queue(topic, queue_id);
            let time_at = |offset: Option<u64>| {
                let entry = offset.and_then(|offset| queue.get(offset));
                entry.map_or(-1, |entry| entry.stored_ms.cast_signed())
            };
            let stored = self.replica.offsets.current(group, topic, queue_id);
            let last_read = stored.and_then(|offset| offset.checked_sub(1));
            let delay_ms = match stored {
                Some(offset) if offset >= queue.end() => 0,
                _ => self.now_ms.cast_signed() - time_at(stored),
            };
            json!({
                "consumeTimeStamp": time_at(last_read.or(Some(queue.start()))),
                "delayTime": delay_ms,
                "maxTimeStamp": time_at(queue.end().checked_sub(1)),
                "messageQueue": self.message_queue(topic, queue_id),
                "minTimeStamp": time_at(Some(queue.start())),
            })
        });
        let body = json!({ "consumeTimeSpanSet": spans.collect::<Vec<_>>() });
        Ok(Frame::success().with_body(body.to_string()))
    }

    pub(super) fn consume_stats(&self, request: &Frame) -> Result<Frame, Refusal> {
        let group = request.text("consumerGroup")?;
        let keys = self.replica.offsets.stored.keys();
        let topics: BTreeSet<&str> = match request.field("topic") {
            Some(topic) if !topic.is_empty() => [topic].into(),
            _ => keys.filter(|k| k.0 == group).map(|k| &*k.1).collect(),
        };
        let mut table = Vec::new();
        for topic in topics {
            for queue_id in 0..self.store.config(topic).map_or(0, |c| c.read_queues) {
                let queue = self.store.queue(topic, queue_id);
                let offset = self.replica.offsets.get(group, topic, queue_id);
                let offset = offset.unwrap_or(0);
                let last = offset.checked_sub(1).and_then(|at| queue.read(at).next());
                let pulled = self.replica.pops.pulled.get(&key(group, topic, queue_id));
                let progress = json!({
                    "brokerOffset": queue.end(),
                    "consumerOffset": offset,
                    "lastTimestamp": last.map_or(0, |entry| entry.stored_ms),
                    "pullOffset": pulled.map_or(offset, |&pulled| pulled.max(offset)),
                });
                table.push((self.message_queue(topic, queue_id), progress));
            }
        }
        let body = format!(r#"{{"consumeTps":0.0,"offsetTable":{}}}"#, loose_map(table));
        Ok(Frame::success().with_body(body))
    }

    pub(super) fn reset_by_time(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (request.text("group")?, request.text("topic")?);
        let time_ms: i64 = request.number("timestamp")?;
        self.store.group(group, false)?;
        let queues = self.store.config(topic)?.read_queues;
        // A broker that pushes resets to the members ignores these two fields.
        let (ids, offset) = match request.optional("queueId")? {
            Some(id @ 0..) if self.resets_by_itself() => {
                let id = check_queue(topic, id, queues)?;
                (id..id + 1, request.optional("offset")?)
            }
            _ => (0..queues, None),
        };
        let targets: Vec<_> = ids
            .map(|id| match (offset, u64::try_from(time_ms)) {
                (Some(offset), _) => Ok((id, offset)),
                (_, Ok(time_ms)) => Ok((id, self.search(topic, id, time_ms, Boundary::Lower)?)),
                // A negative time means the end.
                (_, Err(_)) => Ok((id, self.store.queue(topic, id).end())),
            })
            .collect::<Result<_, Refusal>>()?;
        self.reset(group, topic, &targets)?;
        Ok(Frame::success().with_body(self.offset_table(topic, &targets)))
    }

    /// Moves each `(queue id, offset)` of `targets`. Held pulls are not woken.
    pub(in crate::model) fn reset(
        &mut self,
        group: &str,
        topic: &str,
        targets: &[(u32, u64)],
    ) -> Result<(), Refusal> {
        if self.resets_by_itself() {
            for &(queue_id, offset) in targets {
                self.commit(group, topic, queue_id, offset);
                let resets = &mut self.replica.offsets.resets;
                resets.insert(key(group, topic, queue_id), offset);
            }
            return Ok(());
        }
        let push = Frame::new(code::RESET_OFFSET)
            .with("topic", topic)
            .with("group", group)
            .with("timestamp", self.now_ms)
            .with("isForce", false)
            .with_body(self.offset_table(topic, targets));
        let heard = self.tell_members(group, &push.oneway());
        heard.then_some(()).ok_or_else(|| offline(group))
    }

    fn resets_by_itself(&self) -> bool {
        self.settings.server_side_reset && self.settings.release == Release::V5_5
    }

    fn offset_table(&self, topic: &str, offsets: &[(u32, u64)]) -> String {
        let pairs = offsets.iter();
        let table = loose_map(pairs.map(|&(id, at)| (self.message_queue(topic, id), at)));
        format!(r#"{{"offsetTable":{table}}}"#)
    }
}
