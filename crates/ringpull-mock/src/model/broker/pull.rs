//! Pulls, and the long polls that wait for a message.

use std::{collections::BTreeMap, sync::Arc};

use ringpull_core::unstable::filter::java_hash;

use super::{Broker, ConnectionId, Frame, Refusal, check_queue, code};
use crate::model::config::READABLE;
use crate::model::queue::Entry;

const COMMIT: u32 = 1;
const SUSPEND: u32 = 2;
const OWN_FILTER: u32 = 4;
/// A pull looks at this many entries, or at as many as it asks for if that is more.
pub(super) const SCAN_ENTRIES: usize = 800;
const SHORT_POLL_MS: u64 = 1_000;
const MAX_HELD: usize = 100_000;

#[derive(Debug)]
struct Pull {
    connection: ConnectionId,
    opaque: i32,
    group: String,
    topic: Arc<str>,
    queue_id: u32,
    offset: u64,
    max_messages: usize,
    filter: Filter,
    expires_ms: u64,
}

#[derive(Debug)]
enum Filter {
    /// The group's, looked up whenever the pull runs. It must be at least this new.
    Registered {
        version: i64,
    },
    Own(TagCodes),
}

/// A rule that refuses a pull, numbered as in the reply's `forbiddenType`.
#[derive(Clone, Copy)]
enum Ban {
    Group = 2,
    Topic = 3,
    Broadcasting = 4,
    Subscription = 5,
}

impl Ban {
    fn refusal(self, group: &str, topic: &str) -> Refusal {
        let remark = match self {
            Self::Group => format!("subscription group no permission, {group}"),
            Self::Topic => format!("the topic[{topic}] pulling message is forbidden"),
            Self::Broadcasting => {
                format!("the consumer group[{group}] can not consume by broadcast way")
            }
            Self::Subscription => {
                format!("the consumer group[{group}] is forbidden for topic[{topic}]")
            }
        };
        Refusal {
            forbidden_type: Some(self as u8),
            ..Refusal::new(code::NO_PERMISSION, remark)
        }
    }
}

/// `None` matches everything.
#[derive(Clone, Debug)]
pub(super) struct TagCodes(Option<Vec<i32>>);

impl TagCodes {
    pub(super) fn parse(expression: &str) -> Result<Self, Refusal> {
        if matches!(expression, "" | "*") {
            return Ok(Self(None));
        }
        if expression.split("||").all(str::is_empty) {
            let remark = "parse the consumer's subscription failed";
            return Err(Refusal::new(code::BAD_SUBSCRIPTION, remark));
        }
        let tags = expression.split("||").map(str::trim);
        let codes = tags.filter(|tag| !tag.is_empty()).map(java_hash);
        Ok(Self(Some(codes.collect())))
    }

    pub(super) fn matches(&self, entry: &Entry) -> bool {
        let codes = self.0.as_ref();
        codes.is_none_or(|codes| codes.contains(&entry.tag_code))
    }
}

/// Pulls that wait, by topic and queue id. They outlive their connections, as real ones do.
#[derive(Debug, Default)]
pub(in crate::model) struct Held {
    pulls: BTreeMap<(Arc<str>, u32), Vec<Pull>>,
    len: usize,
    sweep_ms: u64,
}

impl Held {
    pub(in crate::model) fn len(&self) -> usize {
        self.len
    }

    /// One for each pull.
    pub(in crate::model) fn connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.pulls.values().flatten().map(|pull| pull.connection)
    }

    pub(super) fn next_sweep_ms(&self) -> Option<u64> {
        (self.len > 0).then_some(self.sweep_ms)
    }

    fn insert(&mut self, pull: Pull) {
        let key = (pull.topic.clone(), pull.queue_id);
        self.pulls.entry(key).or_default().push(pull);
        self.len += 1;
    }
}

impl Broker<'_> {
    pub(super) fn pull(
        &mut self,
        connection: ConnectionId,
        request: &Frame,
    ) -> Result<Option<Frame>, Refusal> {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        let flags: u32 = request.number("sysFlag")?;
        let queue_id = self.check_access(group, topic, request.number("queueId")?)?;
        let filter = if flags & OWN_FILTER == 0 {
            let version = request.number("subVersion")?;
            Filter::Registered { version }
        } else if self.is_tag_filter(request.field("expressionType").unwrap_or(""))? {
            let expression = request.field("subscription").unwrap_or("");
            Filter::Own(TagCodes::parse(expression)?)
        } else {
            Filter::Own(TagCodes(None))
        };
        let hold_ms = request.number("suspendTimeoutMillis")?;
        let long = self.settings.long_polling;
        let hold_ms = if long { hold_ms } else { SHORT_POLL_MS };
        let offset = u64::try_from(request.number::<i64>("queueOffset")?).ok();
        let pull = Pull {
            connection,
            opaque: request.opaque,
            group: group.to_owned(),
            topic: topic.into(),
            queue_id,
            offset: offset.unwrap_or(0),
            max_messages: request.number("maxMsgNums")?,
            filter,
            expires_ms: self.now_ms.saturating_add(hold_ms),
        };
        if offset.is_none() {
            return Ok(Some(self.read_before_first(&pull)));
        }
        let reply = self.read(&pull)?;
        if flags & COMMIT != 0 && !self.settings.refuse_commits {
            self.commit(group, topic, queue_id, request.number("commitOffset")?);
        }
        if reply.code != code::PULL_NOT_FOUND || flags & SUSPEND == 0 || request.is_oneway() {
            return Ok(Some(reply));
        }
        if self.replica.held.len >= MAX_HELD {
            return Err(Refusal::new(code::BUSY, "too many pulls are held"));
        }
        if self.replica.held.len == 0 {
            self.plan_sweep();
        }
        self.replica.held.insert(pull);
        Ok(None)
    }

    /// The checks that come before the subscription's, in the real broker's order.
    pub(super) fn check_access(
        &mut self,
        group: &str,
        topic: &str,
        queue_id: i64,
    ) -> Result<u32, Refusal> {
        if !self.is_master() && !self.settings.slave_reads {
            return Err(Refusal::new(code::BUSY, "this slave does not serve pulls"));
        }
        if !self.group_config(group)?.consume_enable {
            return Err(Ban::Group.refusal(group, topic));
        }
        let config = self.store.config(topic)?;
        if config.perm & READABLE == 0 {
            return Err(Ban::Topic.refusal(group, topic));
        }
        check_queue(topic, queue_id, config.read_queues)
    }

    /// Only a pull that relies on the group's subscription meets the bans on that subscription.
    fn tag_codes(&self, pull: &Pull) -> Result<TagCodes, Refusal> {
        let version = match &pull.filter {
            Filter::Own(codes) => return Ok(codes.clone()),
            Filter::Registered { version } => *version,
        };
        let Some(group) = self.replica.groups.get(&pull.group) else {
            let remark = "the consumer's group info not exist";
            return Err(Refusal::new(code::SUBSCRIPTION_NOT_FOUND, remark));
        };
        if group.is_broadcasting() && !self.store.may_broadcast(&pull.group) {
            return Err(Ban::Broadcasting.refusal(&pull.group, &pull.topic));
        }
        if !self.store.is_readable(&pull.group, &pull.topic) {
            return Err(Ban::Subscription.refusal(&pull.group, &pull.topic));
        }
        let Some(known) = group.subscriptions.get(&*pull.topic) else {
            let remark = "the consumer's subscription not exist";
            return Err(Refusal::new(code::SUBSCRIPTION_NOT_FOUND, remark));
        };
        if known.sub_version < version {
            let remark = "the consumer's subscription not latest";
            return Err(Refusal::new(code::SUBSCRIPTION_STALE, remark));
        }
        let by_tag = self.is_tag_filter(&known.expression_type)? && known.sub_string != "*";
        Ok(TagCodes(by_tag.then(|| known.code_set.clone())))
    }

    /// The end of a queue as far as this replica knows.
    fn visible_end(&self, pull: &Pull) -> u64 {
        let queue = self.store.queue(&pull.topic, pull.queue_id);
        match self.settings.slave_lag_ms {
            lag if lag > 0 && !self.is_master() => queue.offset_at(self.now_ms.saturating_sub(lag)),
            _ => queue.end(),
        }
    }

    /// Notes where a pull ended, which is where the KV service pops next.
    fn note_pulled(&mut self, pull: &Pull, next: u64) {
        let key = (pull.group.clone(), pull.topic.to_string(), pull.queue_id);
        self.replica.pops.pulled.insert(key, next);
    }

    /// Answers a pull from a negative offset.
    fn read_before_first(&mut self, pull: &Pull) -> Frame {
        let queue = self.store.queue(&pull.topic, pull.queue_id);
        let (min, max) = (queue.start(), queue.end());
        self.note_pulled(pull, min);
        Frame::new(code::OFFSET_MOVED)
            .with_remark("OFFSET_TOO_SMALL")
            .with("nextBeginOffset", min)
            .with("minOffset", min)
            .with("maxOffset", max)
    }

    fn read(&mut self, pull: &Pull) -> Result<Frame, Refusal> {
        let mut codes = self.tag_codes(pull)?;
        let offsets = &mut self.replica.offsets;
        let reset = offsets.take_reset(&pull.group, &pull.topic, pull.queue_id);
        let queue = self.store.queue(&pull.topic, pull.queue_id);
        let (mut min, max) = (queue.start(), self.visible_end(pull));
        // A compacted topic is read from a store of its own, which applies no filter, passes over
        // missing offsets, and sends a pull from past the end back to offset 0 if it has that.
        let is_compacted = self.store.config(&pull.topic)?.is_compacted();
        if is_compacted {
            min = queue.read(0).next().map_or(min, |e| e.offsets.start);
            codes = TagCodes(None);
        }
        let hole = queue.next_hole(pull.offset).cloned().unwrap_or(max..max);
        let moved = |status, next| match self.is_master() {
            true => (code::OFFSET_MOVED, status, next),
            false => (code::PULL_RETRY, status, pull.offset),
        };
        let mut body = Vec::new();
        let (code, status, next) = match (reset, pull.offset) {
            (Some(target), _) => moved("OFFSET_RESET", target),
            (_, 0) if max == 0 => (code::PULL_NOT_FOUND, "NO_MESSAGE_IN_QUEUE", 0),
            _ if max == 0 => moved("NO_MESSAGE_IN_QUEUE", 0),
            (_, at) if at < min && !is_compacted => moved("OFFSET_TOO_SMALL", min),
            (_, at) if at == max => (code::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE", max),
            (_, at) if at > max && is_compacted && min == 0 => moved("OFFSET_OVERFLOW_BADLY", 0),
            (_, at) if at > max => moved("OFFSET_OVERFLOW_BADLY", max),
            (_, at) if hole.contains(&at) => {
                let next = if self.is_master() { hole.end } else { at };
                (code::PULL_NOT_FOUND, "OFFSET_FOUND_NULL", next)
            }
            _ => match self.gather(pull, &codes, max.min(hole.start), &mut body) {
                next if body.is_empty() => (code::PULL_RETRY, "NO_MATCHED_MESSAGE", next),
                next => (code::SUCCESS, "FOUND", next),
            },
        };
        self.note_pulled(pull, next);
        let suggested = self.settings.suggested_replica * u64::from(self.settings.slave_reads);
        Ok(Frame::new(code)
            .with_remark(status)
            .with("nextBeginOffset", next)
            .with("minOffset", min)
            .with("maxOffset", max)
            .with("suggestWhichBrokerId", suggested)
            .with("topicSysFlag", 0)
            .with("groupSysFlag", 0)
            .with_body(body))
    }

    /// Appends matching records to `body`, and returns the offset after the last entry looked at.
    fn gather(&self, pull: &Pull, codes: &TagCodes, end: u64, body: &mut Vec<u8>) -> u64 {
        let allowed = self.settings.max_pull_messages.into();
        let wanted = (pull.max_messages as u64).min(allowed);
        let entries = self.store.queue(&pull.topic, pull.queue_id);
        let entries = entries.read(pull.offset);
        let entries = entries.take(SCAN_ENTRIES.max(pull.max_messages));
        let (mut next, mut count) = (pull.offset, 0);
        for entry in entries.take_while(|entry| entry.offsets.start < end) {
            let messages = entry.offsets.end - entry.offsets.start;
            let too_large = body.len() + entry.record.len() > self.settings.max_pull_bytes;
            if count > 0 && (count + messages > wanted || too_large) {
                break;
            }
            if codes.matches(entry) {
                body.extend_from_slice(&entry.record);
                count += messages;
            }
            next = entry.offsets.end;
        }
        next
    }

    /// Answers the held pulls for which a matching message has just arrived.
    pub(in crate::model) fn wake_pulls(&mut self) {
        if self.replica.held.len == 0 || self.settings.miss_wake_ups || !self.settings.long_polling
        {
            return;
        }
        for queue in self.store.grown.clone() {
            self.answer_held(&queue, |broker, pull| {
                let (codes, end) = (broker.tag_codes(pull), broker.visible_end(pull));
                let queue = broker.store.queue(&pull.topic, pull.queue_id);
                // Earlier arrivals were tested when they came.
                let fresh = queue.offset_at(broker.now_ms).max(pull.offset);
                let mut fresh = queue.read(fresh).take_while(|e| e.offsets.start < end);
                fresh.any(|entry| codes.as_ref().map_or(true, |codes| codes.matches(entry)))
            });
        }
    }

    /// Answers the held pulls that have expired, or whose queue has grown, matching or not.
    pub(super) fn sweep_pulls(&mut self) {
        let due_ms = self.replica.held.next_sweep_ms();
        if due_ms.is_none_or(|due_ms| self.now_ms < due_ms) {
            return;
        }
        self.plan_sweep();
        for queue in self.replica.held.pulls.keys().cloned().collect::<Vec<_>>() {
            self.answer_held(&queue, |broker, pull| {
                pull.expires_ms <= broker.now_ms || broker.visible_end(pull) > pull.offset
            });
        }
    }

    fn plan_sweep(&mut self) {
        let period_ms = match self.settings.long_polling {
            true => self.settings.sweep_ms.max(1),
            false => SHORT_POLL_MS,
        };
        self.replica.held.sweep_ms = (self.now_ms / period_ms + 1) * period_ms;
    }

    fn answer_held(&mut self, queue: &(Arc<str>, u32), ready: impl Fn(&Self, &Pull) -> bool) {
        for pull in self.replica.held.pulls.remove(queue).unwrap_or_default() {
            self.replica.held.len -= 1;
            if ready(self, &pull) {
                let access = self.check_access(&pull.group, &pull.topic, pull.queue_id.into());
                let reply = access.and_then(|_| self.read(&pull));
                let reply = reply.unwrap_or_else(|refusal| self.worded(refusal).into());
                self.send(pull.connection, reply.answering(pull.opaque));
            } else {
                self.replica.held.insert(pull);
            }
        }
    }
}
