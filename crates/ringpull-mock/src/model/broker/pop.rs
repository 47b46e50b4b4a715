//! Pops, and the requests that wait for a message to pop.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::json;

use super::hidden::{Hidden, Hiding, pop_retry_topic};
use super::pull::{SCAN_ENTRIES, TagCodes};
use super::{Broker, ConnectionId, Frame, Key, Refusal, check_queue, code};
use crate::model::PopService;

const MAX_MESSAGES: u32 = 32;
const MAX_WAITING: usize = 100_000;
const REVIVE_QUEUES: u64 = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModeRequest {
    topic: String,
    consumer_group: String,
    #[serde(default)]
    mode: String,
}

#[derive(Debug)]
struct Take {
    max_messages: usize,
    invisible_ms: u64,
    codes: TagCodes,
}

#[derive(Debug)]
struct Pop {
    connection: ConnectionId,
    opaque: i32,
    group: String,
    topic: Arc<str>,
    queue_id: Option<u32>,
    /// `None` for a notification, which takes nothing.
    take: Option<Take>,
    expires_ms: u64,
}

/// What a replica knows of POP.
#[derive(Debug, Default)]
pub(in crate::model) struct Pops {
    /// By group and topic: whether it is set to POP.
    pub modes: BTreeMap<(String, String), bool>,
    pub hidden: Hidden,
    /// Where each group's last pull or pop of a queue ended. It is not stored.
    pub(super) pulled: BTreeMap<Key, u64>,
    /// The oldest first.
    waiting: Vec<Pop>,
    count: u64,
}

impl Pops {
    pub(super) fn forget(&mut self) {
        self.pulled.clear();
        self.waiting.clear();
    }

    pub(super) fn next_expiry_ms(&self) -> Option<u64> {
        self.waiting.iter().map(|pop| pop.expires_ms).min()
    }
}

impl Broker<'_> {
    /// Real brokers divide the queues of all brokers here. This one lists its own, with their mode.
    pub(super) fn query_assignment(&self, request: &Frame) -> Result<Frame, Refusal> {
        let ModeRequest {
            topic,
            consumer_group: group,
            ..
        } = request.json()?;
        let config = self.store.config(&topic).ok();
        let Some(config) = config.filter(|_| self.replica.members(&group).next().is_some()) else {
            return Ok(Frame::success().with_body("{}"));
        };
        let is_pop = self.replica.pops.modes.get(&(group, topic.clone())) == Some(&true);
        let (mode, ids) = match is_pop {
            true => ("POP", -1..0),
            false => ("PULL", 0..i64::from(config.read_queues)),
        };
        let assign = |id| {
            let queue = json!({"brokerName": self.replica.name, "queueId": id, "topic": topic});
            json!({"messageQueue": queue, "mode": mode})
        };
        let body = json!({"messageQueueAssignments": Vec::from_iter(ids.map(assign))});
        Ok(Frame::success().with_body(body.to_string()))
    }

    pub(super) fn set_mode(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let set: ModeRequest = request.json()?;
        self.store.config(&set.topic)?;
        self.group_config(&set.consumer_group)?;
        let key = (set.consumer_group, set.topic);
        self.replica.pops.modes.insert(key, set.mode == "POP");
        Ok(Frame::success())
    }

    pub(super) fn list_modes(&self) -> Frame {
        let mut table = json!({});
        for ((group, topic), &is_pop) in &self.replica.pops.modes {
            let mode = if is_pop { "POP" } else { "PULL" };
            table[topic][group] = json!({"consumerGroup": group, "mode": mode, "topic": topic});
        }
        Frame::success().with_body(json!({"messageRequestModeMap": table}).to_string())
    }

    /// Serves a pop or a notification.
    pub(super) fn pop(
        &mut self,
        connection: ConnectionId,
        request: &Frame,
    ) -> Result<Option<Frame>, Refusal> {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        if !self.is_master() {
            return Err(Refusal::new(code::NO_PERMISSION, "a slave serves no pops"));
        }
        let queue_id: i64 = request.number("queueId")?;
        let first = self.check_access(group, topic, queue_id.max(0))?;
        let hold_ms: u64 = request.number("pollTime")?;
        let pop = Pop {
            connection,
            opaque: request.opaque,
            group: group.to_owned(),
            topic: topic.into(),
            queue_id: (queue_id >= 0).then_some(first),
            take: (request.code == code::POP)
                .then(|| self.take_of(request))
                .transpose()?,
            expires_ms: self.now_ms.saturating_add(hold_ms),
        };
        if let Some(reply) = self.try_pop(&pop) {
            return Ok(Some(reply));
        } else if self.replica.pops.waiting.len() >= MAX_WAITING {
            return Err(Refusal::new(code::POLLING_FULL, "too many pops are held"));
        }
        self.replica.pops.waiting.push(pop);
        Ok(None)
    }

    fn take_of(&self, request: &Frame) -> Result<Take, Refusal> {
        let most = check_queue(
            "maxMsgNums",
            request.number("maxMsgNums")?,
            MAX_MESSAGES + 1,
        );
        let most = most.map_err(|it| Refusal::new(it.code, "a pop takes at most 32 messages"))?;
        let by_tag = self.is_tag_filter(request.field("expType").unwrap_or(""))?;
        Ok(Take {
            max_messages: most as usize,
            invisible_ms: request.number("invisibleTime")?,
            codes: TagCodes::parse(request.field("exp").filter(|_| by_tag).unwrap_or(""))?,
        })
    }

    /// Answers the waiting requests whose time is over, or for which a message has just arrived. One whose
    /// connection has closed takes nothing.
    pub(in crate::model) fn wake_pops(&mut self) {
        for pop in std::mem::take(&mut self.replica.pops.waiting) {
            if !self.network.connections.contains_key(&pop.connection) {
                continue;
            }
            let retries = pop_retry_topic(&pop.group, &pop.topic);
            let mut grown = self.store.grown.iter();
            let has_news = grown.any(|(topic, _)| *topic == pop.topic || **topic == *retries);
            let is_due =
                pop.expires_ms <= self.now_ms || (has_news && !self.settings.miss_wake_ups);
            match is_due.then(|| self.try_pop(&pop)).flatten() {
                Some(reply) => self.send(pop.connection, reply.answering(pop.opaque)),
                None => self.replica.pops.waiting.push(pop),
            }
        }
    }

    /// The queues that a pop looks at, in its order. Retries come first in one pop of five.
    fn places(&self, pop: &Pop) -> Vec<(Arc<str>, u32)> {
        let (turn, config) = (self.replica.pops.count, self.store.config(&pop.topic));
        let queues = config.map_or(0, |config| config.read_queues);
        let ids = (0..queues).map(|step| ((turn + u64::from(step)) % u64::from(queues)) as u32);
        let ids = ids.filter(|&id| pop.queue_id.is_none_or(|named| named == id));
        let mut places = Vec::from_iter(ids.map(|id| (pop.topic.clone(), id)));
        let retries = pop_retry_topic(&pop.group, &pop.topic);
        if self.store.config(&retries).is_ok() {
            let place = if turn % 5 == 0 { 0 } else { places.len() };
            places.insert(place, (retries.into(), 0));
        }
        places
    }

    /// Where the group's next pop of a queue begins.
    fn pop_offset(&self, group: &str, topic: &str, queue_id: u32) -> u64 {
        let key = (group.to_owned(), topic.to_owned(), queue_id);
        let is_kv = self.settings.pop_service == PopService::Kv;
        let pulled = self.replica.pops.pulled.get(&key).filter(|_| is_kv);
        let known = pulled
            .copied()
            .or(self.replica.offsets.get(group, topic, queue_id));
        let queue = self.store.queue(topic, queue_id);
        known.unwrap_or(0).clamp(queue.start(), queue.end())
    }

    /// `None` if the request is to wait.
    fn try_pop(&mut self, pop: &Pop) -> Option<Frame> {
        let is_over = pop.expires_ms <= self.now_ms;
        self.replica.pops.count += 1;
        let places = self.places(pop);
        let Some(take) = &pop.take else {
            // It goes by the stored offset on either service.
            let has_messages = places.iter().any(|(topic, id)| {
                let stored = self.replica.offsets.get(&pop.group, topic, *id);
                self.store.queue(topic, *id).end() > stored.unwrap_or(0)
            });
            return (has_messages || is_over)
                .then(|| Frame::success().with("hasMsg", has_messages));
        };
        let hiding = Hiding {
            start: 0,
            pop_time: self.now_ms,
            invisible_ms: take.invisible_ms,
            revive_queue: self.replica.pops.count % REVIVE_QUEUES,
        };
        let (mut body, mut starts, mut lists) = (Vec::new(), Vec::new(), Vec::new());
        let (mut room, mut rest) = (take.max_messages, 0);
        for (topic, id) in places {
            if room > 0 {
                let (start, offsets) =
                    self.take_from((&pop.group, &topic, id), (take, room), hiding, &mut body);
                if !offsets.is_empty() {
                    let mark = u8::from(topic != pop.topic);
                    let list = Vec::from_iter(offsets.iter().map(u64::to_string)).join(",");
                    starts.push(format!("{mark} {id} {start}"));
                    lists.push(format!("{mark} {id} {list}"));
                    room -= offsets.len();
                }
            }
            rest += self.store.queue(&topic, id).end() - self.pop_offset(&pop.group, &topic, id);
        }
        if starts.is_empty() {
            return is_over.then(|| Frame::new(code::POLLING_TIMEOUT));
        }
        let reply = Frame::success()
            .with("popTime", hiding.pop_time)
            .with("invisibleTime", hiding.invisible_ms)
            .with("reviveQid", hiding.revive_queue)
            .with("restNum", rest)
            .with("startOffsetInfo", starts.join(";"))
            .with("msgOffsetInfo", lists.join(";"));
        Some(reply.with_remark("FOUND").with_body(body))
    }

    /// Hides up to `room` messages of a queue, and appends their records. Returns where the scan began,
    /// and their offsets.
    fn take_from(
        &mut self,
        (group, topic, queue_id): (&str, &str, u32),
        (take, room): (&Take, usize),
        hiding: Hiding,
        body: &mut Vec<u8>,
    ) -> (u64, Vec<u64>) {
        let reset = self.replica.offsets.take_reset(group, topic, queue_id);
        let start = reset.unwrap_or_else(|| self.pop_offset(group, topic, queue_id));
        let (mut next, mut offsets, before) = (start, Vec::new(), body.len());
        for entry in self
            .store
            .queue(topic, queue_id)
            .read(start)
            .take(SCAN_ENTRIES)
        {
            let is_large = body.len() - before + entry.record.len() > self.settings.max_pull_bytes;
            if offsets.len() == room || (is_large && !offsets.is_empty()) {
                break;
            }
            if take.codes.matches(entry) {
                body.extend_from_slice(&entry.record);
                offsets.push(entry.offsets.start);
            }
            next = entry.offsets.end;
        }
        let key = (group.to_owned(), topic.to_owned(), queue_id);
        for &offset in &offsets {
            let hiding = Hiding { start, ..hiding };
            self.replica
                .pops
                .hidden
                .add(key.clone(), offset, hiding, true);
        }
        let stored = match self.settings.pop_service {
            PopService::Classic => next,
            PopService::Kv => {
                self.replica.pops.pulled.insert(key, next);
                start
            }
        };
        self.commit(group, topic, queue_id, stored);
        (start, offsets)
    }
}
