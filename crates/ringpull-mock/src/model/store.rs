//! What a broker keeps on disk and its slaves copy: topics, groups and messages.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::SocketAddr,
    ops::Range,
    sync::Arc,
};

use ringpull_core::filter::java_hash;
use serde::Deserialize;

use super::{
    Refusal, code,
    record::{self, Placement},
};
use crate::Message;

pub(super) const READABLE: u32 = 4;
pub(super) const WRITABLE: u32 = 2;
/// The most topics, and the most groups, on one broker.
const MAX_NAMES: usize = 10_000;
const MAX_QUEUES: u32 = 4096;
/// Charged to retention for each message, beside its bytes.
const BOOKKEEPING_BYTES: usize = 128;

/// A topic's shape on one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    /// How many queues consumers see.
    pub read_queues: u32,
    /// How many queues producers see.
    pub write_queues: u32,
    /// 4 to read, 2 to write, 1 to inherit.
    pub perm: u32,
}

impl TopicConfig {
    /// A topic with `queues` queues, each readable and writable.
    pub const fn new(queues: u32) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            perm: READABLE | WRITABLE,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GroupConfig {
    pub consume_enable: bool,
    pub retry_queue_nums: u32,
    pub retry_max_times: i32,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            consume_enable: true,
            retry_queue_nums: 1,
            retry_max_times: 16,
        }
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    /// More than one offset only for an inner batch.
    pub offsets: Range<u64>,
    pub log_offset: u64,
    pub stored_ms: u64,
    pub tag_code: i32,
    pub record: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    pub entries: VecDeque<Entry>,
    pub end: u64,
}

impl Queue {
    pub(super) fn start(&self) -> u64 {
        self.entries.front().map_or(self.end, |e| e.offsets.start)
    }

    /// The entries from the one that holds `offset`.
    pub(super) fn read(&self, offset: u64) -> impl Iterator<Item = &Entry> {
        let first = self.entries.partition_point(|e| e.offsets.end <= offset);
        self.entries.range(first..)
    }

    /// The first offset stored at or after `time_ms`, or else the end.
    pub(super) fn offset_at(&self, time_ms: u64) -> u64 {
        let first = self.entries.partition_point(|e| e.stored_ms < time_ms);
        self.entries
            .get(first)
            .map_or(self.end, |e| e.offsets.start)
    }
}

#[derive(Debug)]
pub(super) struct Topic {
    name: Arc<str>,
    pub config: TopicConfig,
    pub queues: BTreeMap<u32, Queue>,
}

/// A message's place in the commit log, which orders all of a broker's messages.
#[derive(Debug)]
struct Logged {
    log_offset: u64,
    topic: Arc<str>,
    queue_id: u32,
    charge: usize,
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
    pub topics: BTreeMap<Arc<str>, Topic>,
    pub groups: BTreeMap<String, GroupConfig>,
    /// Queues that have grown since held pulls were last woken.
    pub grown: BTreeSet<(Arc<str>, u32)>,
    log: VecDeque<Logged>,
    log_end: u64,
    log_bytes: usize,
    /// By due time, then by arrival.
    delayed: BTreeMap<(u64, u64), Delayed>,
    delayed_bytes: usize,
    delays_made: u64,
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
            topic.config = config;
            return Ok(());
        }
        let max_len = if name.starts_with('%') { 255 } else { 127 };
        check_name("topic", name, max_len, self.topics.len())?;
        let (name, queues) = (Arc::<str>::from(name), BTreeMap::new());
        let topic = Topic {
            name,
            config,
            queues,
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
        static EMPTY: Queue = Queue {
            entries: VecDeque::new(),
            end: 0,
        };
        let topic = self.topics.get(topic);
        let queue = topic.and_then(|topic| topic.queues.get(&queue_id));
        queue.unwrap_or(&EMPTY)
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
        let queue = topic.queues.entry(queue_id).or_default();
        let (offset, log_offset) = (queue.end, self.log_end);
        let placement = Placement {
            topic: &topic.name,
            queue_id,
            offset,
            log_offset,
            host,
            stored_ms: now_ms,
        };
        let record = record::encode(message, &placement)?;
        let charge = record.len() + BOOKKEEPING_BYTES;
        queue.end += message.offset_count();
        self.log_end += record.len() as u64;
        self.log_bytes += charge;
        queue.entries.push_back(Entry {
            offsets: offset..queue.end,
            log_offset,
            stored_ms: now_ms,
            tag_code: message.tag().map_or(0, java_hash),
            record,
        });
        self.log.push_back(Logged {
            log_offset,
            topic: topic.name.clone(),
            queue_id,
            charge,
        });
        self.grown.insert((topic.name.clone(), queue_id));
        Ok((offset, log_offset))
    }

    pub(super) fn find(&self, log_offset: u64) -> Option<&Entry> {
        let index = self.log.binary_search_by_key(&log_offset, |l| l.log_offset);
        let logged = &self.log[index.ok()?];
        let entries = &self.queue(&logged.topic, logged.queue_id).entries;
        let index = entries.binary_search_by_key(&log_offset, |entry| entry.log_offset);
        entries.get(index.ok()?)
    }

    /// Deletes the entries at the front of a queue for which `doomed` holds.
    pub(super) fn trim(&mut self, topic: &str, queue_id: u32, doomed: impl Fn(&Entry) -> bool) {
        let topic = self.topics.get_mut(topic);
        if let Some(queue) = topic.and_then(|topic| topic.queues.get_mut(&queue_id)) {
            while queue.entries.pop_front_if(|entry| doomed(entry)).is_some() {}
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
        self.delays_made += 1;
        self.delayed.insert((due_ms, self.delays_made), item);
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
