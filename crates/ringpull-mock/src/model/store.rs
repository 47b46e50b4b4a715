//! What a broker keeps on disk and its slaves copy: topics, groups and messages.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::SocketAddr,
    sync::Arc,
};

use ringpull_core::unstable::filter::java_hash;

use super::queue::{Entry, Queue};
use super::record::Placement;
use super::{GroupConfig, Refusal, TopicConfig, code, record};
use crate::Message;

/// The most topics, and the most groups, on one broker.
const MAX_NAMES: usize = 10_000;
const MAX_QUEUES: u32 = 4096;
/// Charged to retention for each message, beside its bytes.
const BOOKKEEPING_BYTES: usize = 128;
/// How often a broker tells the name servers of its topics.
const REGISTRATION_MS: u64 = 30_000;

#[derive(Debug)]
struct Topic {
    name: Arc<str>,
    config: TopicConfig,
    queues: BTreeMap<u32, Queue>,
    /// A route that was deleted under a living topic comes back when its broker next registers.
    routed_from_ms: u64,
}

/// A message's place in the commit log, which orders all of a broker's messages.
#[derive(Debug)]
struct Logged {
    log_offset: u64,
    topic: Arc<str>,
    queue_id: u32,
    charge: usize,
    /// It outlives its topic. `None` once it has expired or was lost.
    record: Option<Arc<[u8]>>,
}

#[derive(Debug)]
pub(super) struct Delayed {
    pub topic: String,
    pub queue_id: u32,
    pub message: Message,
}

impl Delayed {
    fn charge(&self) -> usize {
        self.message.size() + BOOKKEEPING_BYTES
    }
}

#[derive(Debug, Default)]
pub(super) struct Store {
    topics: BTreeMap<Arc<str>, Topic>,
    /// Topics that were deleted here, and that the name servers still list.
    stale_routes: BTreeMap<String, TopicConfig>,
    groups: BTreeMap<String, GroupConfig>,
    /// Each a group, and a topic that it may not read.
    forbidden: BTreeSet<(String, String)>,
    /// Queues that have grown since held pulls were last woken.
    pub grown: BTreeSet<(Arc<str>, u32)>,
    log: VecDeque<Logged>,
    log_end: u64,
    log_bytes: usize,
    /// By due time, then by arrival.
    delayed: BTreeMap<(u64, u64), Delayed>,
    delayed_bytes: usize,
    serial: u64,
    turn: u32,
}

fn check_name(kind: &str, name: &str, max_len: usize, known: usize) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    if name.is_empty() || name.len() > max_len || !name.bytes().all(legal) {
        let remark = format!("illegal {kind} name {name:?}");
        return Err(Refusal::new(code::INVALID_PARAMETER, remark));
    }
    if known >= MAX_NAMES {
        let remark = format!("no room for {kind} {name}: the mock keeps {MAX_NAMES}");
        return Err(Refusal::new(code::SYSTEM_ERROR, remark));
    }
    Ok(())
}

impl Store {
    pub(super) fn set_topic(&mut self, name: &str, config: TopicConfig) -> Result<(), Refusal> {
        if config.read_queues.max(config.write_queues) > MAX_QUEUES {
            let remark = format!("topic {name} may have at most {MAX_QUEUES} queues");
            return Err(Refusal::new(code::INVALID_PARAMETER, remark));
        }
        if let Some(topic) = self.topics.get_mut(name) {
            (topic.config, topic.routed_from_ms) = (config, 0);
            return Ok(());
        }
        let max_len = if name.starts_with('%') { 255 } else { 127 };
        self.stale_routes.remove(name);
        let known = self.topics.len() + self.stale_routes.len();
        check_name("topic", name, max_len, known)?;
        let (name, queues) = (Arc::<str>::from(name), BTreeMap::new());
        let topic = Topic {
            name,
            config,
            queues,
            routed_from_ms: 0,
        };
        self.topics.insert(topic.name.clone(), topic);
        Ok(())
    }

    pub(super) fn ensure_topic(&mut self, name: &str, queues: u32) -> Result<(), Refusal> {
        if self.topics.contains_key(name) {
            return Ok(());
        }
        self.set_topic(name, TopicConfig::new(queues))
    }

    pub(super) fn config(&self, topic: &str) -> Result<TopicConfig, Refusal> {
        let config = self.topics.get(topic).map(|topic| topic.config);
        config.ok_or_else(|| no_topic(topic))
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = (&str, TopicConfig)> {
        self.topics.values().map(|it| (&*it.name, it.config))
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = (&str, GroupConfig)> {
        self.groups.iter().map(|(name, config)| (&**name, *config))
    }

    /// Each a group, and a topic that it may not read.
    pub(super) fn bans(&self) -> impl Iterator<Item = (&str, &str)> {
        self.forbidden.iter().map(|it| (&*it.0, &*it.1))
    }

    /// The commit log, from its oldest record.
    pub(super) fn records(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.log.iter().filter_map(|it| it.record.as_deref())
    }

    pub(super) fn delete_topic(&mut self, name: &str) {
        if let Some(topic) = self.topics.remove(name) {
            self.stale_routes.insert(name.to_owned(), topic.config);
        }
    }

    /// What the name servers say of `topic` on this broker.
    pub(super) fn route(&self, topic: &str, now_ms: u64) -> Option<TopicConfig> {
        match self.topics.get(topic) {
            Some(topic) => (topic.routed_from_ms <= now_ms).then_some(topic.config),
            None => self.stale_routes.get(topic).copied(),
        }
    }

    pub(super) fn delete_route(&mut self, topic: &str, now_ms: u64) {
        self.stale_routes.remove(topic);
        if let Some(topic) = self.topics.get_mut(topic) {
            topic.routed_from_ms = now_ms + REGISTRATION_MS;
        }
    }

    pub(super) fn delete_group(&mut self, name: &str) {
        self.groups.remove(name);
        self.forbidden.retain(|(group, _)| group != name);
    }

    pub(super) fn may_broadcast(&self, group: &str) -> bool {
        let config = self.groups.get(group);
        config.is_none_or(|config| config.consume_broadcast_enable)
    }

    pub(super) fn is_readable(&self, group: &str, topic: &str) -> bool {
        !self.forbidden.contains(&(group.into(), topic.into()))
    }

    pub(super) fn set_readable(
        &mut self,
        group: &str,
        topic: &str,
        is_readable: bool,
    ) -> Result<(), Refusal> {
        let pair = (group.to_owned(), topic.to_owned());
        if is_readable {
            self.forbidden.remove(&pair);
        } else {
            check_name("group", group, 120, self.forbidden.len())?;
            check_name("topic", topic, 255, 0)?;
            self.forbidden.insert(pair);
        }
        Ok(())
    }

    pub(super) fn set_group(&mut self, name: &str, config: GroupConfig) -> Result<(), Refusal> {
        check_name("group", name, 120, self.groups.len())?;
        self.groups.insert(name.to_owned(), config);
        Ok(())
    }

    pub(super) fn group(&mut self, name: &str, create: bool) -> Result<GroupConfig, Refusal> {
        if create && !self.groups.contains_key(name) {
            self.set_group(name, GroupConfig::default())
                .map_err(|refusal| Refusal::new(code::GROUP_NOT_FOUND, refusal.remark))?;
        }
        let missing = || {
            Refusal::new(
                code::GROUP_NOT_FOUND,
                format!("group {name} does not exist"),
            )
        };
        self.groups.get(name).copied().ok_or_else(missing)
    }

    /// A queue that was never written to reads as an empty one.
    pub(super) fn queue(&self, topic: &str, queue_id: u32) -> &Queue {
        static EMPTY: Queue = Queue::new();
        let topic = self.topics.get(topic);
        let queue = topic.and_then(|topic| topic.queues.get(&queue_id));
        queue.unwrap_or(&EMPTY)
    }

    pub(super) fn queue_mut(&mut self, topic: &str, queue_id: u32) -> Option<&mut Queue> {
        self.topics.get_mut(topic)?.queues.get_mut(&queue_id)
    }

    /// A number that no earlier call gave.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Counts the messages for which the broker chose a queue.
    pub(super) fn next_turn(&mut self) -> u32 {
        self.turn = self.turn.wrapping_add(1);
        self.turn
    }

    /// Stores `message`, and returns its queue offset and its commit log offset.
    pub(super) fn append(
        &mut self,
        topic: &str,
        queue_id: u32,
        message: &Message,
        host: SocketAddr,
        now_ms: u64,
    ) -> Result<(u64, u64), Refusal> {
        let topic = self.topics.get_mut(topic).ok_or_else(|| no_topic(topic))?;
        if topic.config.is_compacted() && message.property("KEYS").is_none() {
            return Err(record::illegal("Required message key is missing"));
        }
        let queue = topic.queues.entry(queue_id).or_default();
        let (offset, log_offset) = (queue.end(), self.log_end);
        let placement = Placement {
            topic: &topic.name,
            queue_id,
            offset,
            log_offset,
            host,
            stored_ms: now_ms,
        };
        let record = Arc::<[u8]>::from(record::encode(message, &placement)?);
        let charge = record.len() + BOOKKEEPING_BYTES;
        self.log_end += record.len() as u64;
        self.log_bytes += charge;
        let entry = Entry {
            offsets: offset..offset + message.offset_count(),
            log_offset,
            stored_ms: now_ms,
            tag_code: message.tag().map_or(0, java_hash),
            record: record.clone(),
        };
        match topic.config.is_compacted() {
            true => queue.push_compacted(entry),
            false => queue.push(entry),
        }
        self.log.push_back(Logged {
            log_offset,
            topic: topic.name.clone(),
            queue_id,
            charge,
            record: Some(record),
        });
        self.grown.insert((topic.name.clone(), queue_id));
        Ok((offset, log_offset))
    }

    /// The record that begins at `log_offset` in the commit log.
    pub(super) fn find(&self, log_offset: u64) -> Option<&[u8]> {
        let index = self.log.binary_search_by_key(&log_offset, |l| l.log_offset);
        self.log[index.ok()?].record.as_deref()
    }

    fn erase(&mut self, log_offset: u64) {
        if let Ok(index) = self.log.binary_search_by_key(&log_offset, |l| l.log_offset) {
            self.log[index].record = None;
        }
    }

    /// Deletes the entries at the front of a queue for which `doomed` holds.
    pub(super) fn trim(&mut self, topic: &str, queue_id: u32, doomed: impl Fn(&Entry) -> bool) {
        while let Some(queue) = self.queue_mut(topic, queue_id)
            && let Some(expired) = queue.expire(&doomed)
        {
            self.erase(expired.log_offset);
        }
    }

    /// Loses the messages of a queue from `end` on.
    pub(super) fn truncate(&mut self, topic: &str, queue_id: u32, end: u64) {
        let queue = self.queue_mut(topic, queue_id);
        for lost in queue.map(|queue| queue.truncate(end)).unwrap_or_default() {
            self.erase(lost.log_offset);
        }
    }

    pub(super) fn compact(&mut self, topic: &str) {
        let topic = self.topics.get_mut(topic);
        if let Some(topic) = topic.filter(|topic| topic.config.is_compacted()) {
            topic.queues.values_mut().for_each(Queue::compact);
        }
    }

    /// Deletes the oldest messages until at most `bytes` are kept.
    pub(super) fn retain(&mut self, bytes: usize) {
        while self.log_bytes > bytes
            && let Some(oldest) = self.log.pop_front()
        {
            self.log_bytes -= oldest.charge;
            self.trim(&oldest.topic, oldest.queue_id, |entry| {
                entry.log_offset <= oldest.log_offset
            });
        }
    }

    pub(super) fn delay(&mut self, due_ms: u64, item: Delayed, room: usize) -> Result<(), Refusal> {
        if self.delayed_bytes > room {
            let remark = format!("over {room} bytes of delayed messages are waiting");
            return Err(Refusal::new(code::SERVICE_NOT_AVAILABLE, remark));
        }
        self.delayed_bytes += item.charge();
        let serial = self.next_serial();
        self.delayed.insert((due_ms, serial), item);
        Ok(())
    }

    pub(super) fn next_due_ms(&self) -> Option<u64> {
        self.delayed.keys().next().map(|&(due_ms, _)| due_ms)
    }

    pub(super) fn take_due(&mut self, now_ms: u64) -> Option<Delayed> {
        let first = self.delayed.first_entry()?;
        let item = (first.key().0 <= now_ms).then(|| first.remove())?;
        self.delayed_bytes -= item.charge();
        Some(item)
    }

    /// Of the delayed messages that wait, the one that arrived last.
    pub(super) fn newest_delayed(&self) -> Option<&Delayed> {
        let newest = self.delayed.iter().max_by_key(|((_, serial), _)| serial);
        newest.map(|(_, item)| item)
    }

    pub(super) fn delayed_count(&self) -> usize {
        self.delayed.len()
    }
}

pub(super) fn no_topic(topic: &str) -> Refusal {
    Refusal::new(
        code::TOPIC_NOT_FOUND,
        format!("topic {topic} does not exist"),
    )
}
