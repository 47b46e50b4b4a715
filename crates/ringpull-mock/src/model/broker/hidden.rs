//! Popped messages that wait to be acknowledged, and their return through the POP retry topic.
//!
//! As on a real broker, an acknowledgement that matches nothing is answered with success, and hiding a
//! message anew checks nothing.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;

use super::{Broker, Frame, Key, Refusal, code};
use crate::model::{PopService, record};

/// What a receipt says, beside the message's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hiding {
    pub start: u64,
    pub pop_time: u64,
    pub invisible_ms: u64,
    pub revive_queue: u64,
}

impl Hiding {
    fn ends_ms(self) -> u64 {
        self.pop_time.saturating_add(self.invisible_ms)
    }
}

/// By when the invisible time ends, and the message. With each goes whether its return counts as a retry.
#[derive(Debug, Default)]
pub(in crate::model) struct Hidden(BTreeMap<(u64, Key, u64), Vec<(Hiding, bool)>>);

impl Hidden {
    pub(in crate::model) fn count(&self, group: &str) -> usize {
        let own = self.0.iter().filter(|((_, key, _), _)| key.0 == group);
        own.map(|(_, hidings)| hidings.len()).sum()
    }

    pub(super) fn add(&mut self, key: Key, offset: u64, hiding: Hiding, counts: bool) {
        let entry = self.0.entry((hiding.ends_ms(), key, offset));
        entry.or_default().push((hiding, counts));
    }

    pub(super) fn next_return_ms(&self, service: PopService) -> Option<u64> {
        let (ends_ms, ..) = self.0.keys().next()?;
        Some(ends_ms.saturating_add(service.return_lag_ms()))
    }

    /// The KV service goes by the end of the invisible time alone.
    fn remove(&mut self, key: Key, offset: u64, hiding: Hiding, service: PopService) {
        let name = (hiding.ends_ms(), key, offset);
        if let Some(hidings) = self.0.get_mut(&name) {
            hidings.retain(|(known, _)| service == PopService::Classic && *known != hiding);
            if hidings.is_empty() {
                self.0.remove(&name);
            }
        }
    }
}

#[derive(Deserialize)]
struct Batch {
    acks: Vec<BatchEntry>,
}

#[derive(Deserialize)]
struct BatchEntry {
    c: String,
    t: String,
    r: String,
    so: u64,
    q: u32,
    rq: u64,
    pt: u64,
    it: u64,
    b: String,
}

pub(super) fn pop_retry_topic(group: &str, topic: &str) -> String {
    format!("%RETRY%{group}_{topic}")
}

impl Broker<'_> {
    /// The message that a single acknowledgement or a change of its invisible time names.
    fn named_message(&self, request: &Frame) -> Result<(Key, u64, Hiding), Refusal> {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        let (queue_id, offset) = (request.number("queueId")?, request.number("offset")?);
        if queue_id >= self.store.config(topic)?.read_queues {
            return Err(record::illegal(format!("queueId[{queue_id}] is illegal")));
        }
        let queue = self.store.queue(topic, queue_id);
        if !(queue.start()..=queue.end()).contains(&offset) {
            return Err(Refusal::new(code::NO_MESSAGE, "offset is illegal"));
        }
        let words = request.text("extraInfo")?.split(' ').take(4);
        let numbers: Option<Vec<u64>> = words.map(|word| word.parse().ok()).collect();
        let Some(&[start, pop_time, invisible_ms, revive_queue]) = numbers.as_deref() else {
            return Err(Refusal::new(code::SYSTEM_ERROR, "extraInfo is malformed"));
        };
        let hiding = Hiding {
            start,
            pop_time,
            invisible_ms,
            revive_queue,
        };
        Ok(((group.into(), topic.into(), queue_id), offset, hiding))
    }

    pub(super) fn ack(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let (key, offset, hiding) = self.named_message(request)?;
        (self.replica.pops.hidden).remove(key, offset, hiding, self.settings.pop_service);
        Ok(Frame::success())
    }

    pub(super) fn ack_batch(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let batch: Batch = request.json()?;
        if batch.acks.is_empty() {
            return Err(Refusal::new(code::NO_MESSAGE, "the batch is empty"));
        }
        for entry in batch.acks {
            let bits = STANDARD.decode(&entry.b).ok().filter(|it| !it.is_empty());
            let bits =
                bits.ok_or_else(|| Refusal::new(code::SYSTEM_ERROR, "the bit set is empty"))?;
            let topic = match &*entry.r {
                "0" => entry.t,
                _ => pop_retry_topic(&entry.c, &entry.t),
            };
            let hiding = Hiding {
                start: entry.so,
                pop_time: entry.pt,
                invisible_ms: entry.it,
                revive_queue: entry.rq,
            };
            for bit in (0..bits.len() * 8).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1) {
                let (key, offset) = (
                    (entry.c.clone(), topic.clone(), entry.q),
                    entry.so.saturating_add(bit as u64),
                );
                (self.replica.pops.hidden).remove(key, offset, hiding, self.settings.pop_service);
            }
        }
        Ok(Frame::success())
    }

    pub(super) fn change_invisible_time(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let (key, offset, former) = self.named_message(request)?;
        if self.settings.refuse_stores {
            return Err(Refusal::new(
                code::SYSTEM_ERROR,
                "the checkpoint cannot be stored",
            ));
        }
        let hiding = Hiding {
            start: offset,
            pop_time: self.now_ms,
            invisible_ms: request.number("invisibleTime")?,
            ..former
        };
        let (hidden, counts) = (
            &mut self.replica.pops.hidden,
            request.field("suspend") != Some("true"),
        );
        hidden.remove(key.clone(), offset, former, self.settings.pop_service);
        hidden.add(key, offset, hiding, counts);
        Ok(Frame::success()
            .with("popTime", hiding.pop_time)
            .with("invisibleTime", hiding.invisible_ms)
            .with("reviveQid", hiding.revive_queue))
    }

    /// Copies the messages whose invisible time is over to their POP retry topics.
    pub(super) fn return_hidden(&mut self) {
        let service = self.settings.pop_service;
        while (self.replica.pops.hidden.next_return_ms(service)).is_some_and(|it| it <= self.now_ms)
            && let Some(((_, key, offset), hidings)) = self.replica.pops.hidden.0.pop_first()
        {
            for (hiding, counts) in hidings {
                // A message that has been deleted meanwhile is gone.
                let _ = self.revive(&key, offset, hiding, counts);
            }
        }
    }

    fn revive(
        &mut self,
        (group, topic, queue_id): &Key,
        offset: u64,
        hiding: Hiding,
        counts: bool,
    ) -> Option<()> {
        let entry = self.store.queue(topic, *queue_id).get(offset)?;
        let mut message = record::decode(&entry.record).ok()?;
        message.reconsume_times = message.reconsume_times.saturating_add(counts.into());
        if message.property("1ST_POP_TIME").is_none() {
            message = message.with_property("1ST_POP_TIME", &hiding.pop_time.to_string());
        }
        message.remove_property("ORIGIN_GROUP");
        let message = message.with_property("ORIGIN_GROUP", group);
        let retries = match topic.starts_with("%RETRY%") {
            true => topic.clone(),
            false => pop_retry_topic(group, topic),
        };
        self.store.ensure_topic(&retries, 1).ok()?;
        if self.replica.offsets.get(group, &retries, 0).is_none() {
            self.commit(group, &retries, 0, 0);
        }
        let stored = self
            .store
            .append(&retries, 0, &message, self.address, self.now_ms);
        stored.ok().map(drop)
    }
}
