//! Stored offsets: the last write wins, whoever makes it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{Broker, Frame, Key, Refusal, check_queue, code, members::offline};
use crate::model::name_server::loose_map;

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
        let from_zero = self.settings.young_queues_start_at_zero
            && request.field("setZeroIfNotFound") != Some("false")
            && queue.start() == 0
            && queue.end > 0;
        let offsets = &self.replica.offsets;
        let reset = offsets.resets.get(&key(group, topic, queue_id)).copied();
        let stored = reset.or(offsets.get(group, topic, queue_id));
        match stored.or(from_zero.then_some(0)) {
            Some(offset) => Ok(Frame::success().with("offset", offset)),
            None => Err(Refusal::new(code::OFFSET_NOT_FOUND, "no offset is stored")),
        }
    }

    pub(super) fn update_offset(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        self.store.group(group, false)?;
        self.store.config(topic)?;
        // A queue that the topic has lost can still be committed.
        let queue_id = check_queue(topic, request.number("queueId")?, 1 << 12)?;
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
            code::MAX_OFFSET => queue.end,
            code::MIN_OFFSET => queue.start(),
            _ => {
                let time_ms = request.number::<i64>("timestamp")?.max(0).unsigned_abs();
                if request.field("boundaryType") == Some("UPPER") {
                    queue.offset_at(time_ms + 1).saturating_sub(1)
                } else {
                    queue.offset_at(time_ms)
                }
            }
        };
        Ok(Frame::success().with("offset", offset))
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
                let progress = json!({
                    "brokerOffset": queue.end,
                    "consumerOffset": offset,
                    "lastTimestamp": last.map_or(0, |entry| entry.stored_ms),
                    "pullOffset": offset,
                });
                table.push((self.message_queue(topic, queue_id), progress));
            }
        }
        let body = format!(r#"{{"consumeTps":0.0,"offsetTable":{}}}"#, loose_map(table));
        Ok(Frame::success().with_body(body))
    }

    pub(super) fn reset_by_time(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (request.text("group")?, request.text("topic")?);
        // A negative time means the end.
        let time_ms = u64::try_from(request.number::<i64>("timestamp")?).unwrap_or(u64::MAX);
        self.store.group(group, false)?;
        let targets: Vec<_> = (0..self.store.config(topic)?.read_queues)
            .map(|id| (id, self.store.queue(topic, id).offset_at(time_ms)))
            .collect();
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
        if self.settings.server_side_reset {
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

    fn offset_table(&self, topic: &str, offsets: &[(u32, u64)]) -> String {
        let pairs = offsets.iter();
        let table = loose_map(pairs.map(|&(id, at)| (self.message_queue(topic, id), at)));
        format!(r#"{{"offsetTable":{table}}}"#)
    }
}
