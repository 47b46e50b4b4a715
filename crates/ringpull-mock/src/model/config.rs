//! What an operator sets for a topic or a group.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Refusal, code};

pub(super) const READABLE: u32 = 4;
pub(super) const WRITABLE: u32 = 2;

/// A topic's attribute `queue.type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    /// `SimpleCQ`: each message has its own record.
    Simple,
    /// `BatchCQ`: a batch is stored as one record, and filtered by that record's tag.
    Batch,
}

/// A topic's attribute `cleanup.policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CleanupPolicy {
    /// `DELETE`: the oldest messages expire.
    Delete,
    /// `COMPACTION`: the newest message of each key stays. Every message needs a key.
    Compaction,
}

/// A topic's shape on one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    /// How many queues consumers see.
    pub read_queues: u32,
    /// How many queues producers see.
    pub write_queues: u32,
    /// 4 to read, 2 to write, 1 to inherit.
    pub perm: u32,
    /// How batches are stored.
    pub queue_type: QueueType,
    /// Which messages are deleted.
    pub cleanup_policy: CleanupPolicy,
}

impl TopicConfig {
    /// A topic with `queues` queues, each readable and writable.
    pub const fn new(queues: u32) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            perm: READABLE | WRITABLE,
            queue_type: QueueType::Simple,
            cleanup_policy: CleanupPolicy::Delete,
        }
    }

    /// The same, with `+cleanup.policy=COMPACTION`.
    pub const fn compacted(queues: u32) -> Self {
        Self {
            cleanup_policy: CleanupPolicy::Compaction,
            ..Self::new(queues)
        }
    }

    /// The same, with `+queue.type=BatchCQ`.
    pub const fn batched(queues: u32) -> Self {
        Self {
            queue_type: QueueType::Batch,
            ..Self::new(queues)
        }
    }

    pub(super) fn is_compacted(&self) -> bool {
        self.cleanup_policy == CleanupPolicy::Compaction
    }

    /// Applies a list such as `+queue.type=BatchCQ,+message.type=NORMAL` to the settings of a
    /// topic that exists, or to those of a new one.
    pub(super) fn with_attributes(known: Option<Self>, list: &str) -> Result<Self, Refusal> {
        let mut config = known.unwrap_or(Self::new(0));
        let refuse = |remark: String| Err(Refusal::new(code::SYSTEM_ERROR, remark));
        for change in list.split(',').filter(|change| !change.is_empty()) {
            let (signed_key, value) = change.split_once('=').unwrap_or((change, ""));
            let Some(key) = signed_key.strip_prefix(['+', '-']) else {
                return refuse(format!("add/alter attribute format is wrong: {signed_key}"));
            };
            match (key, value) {
                ("message.type" | "reserve.time", _) => {}
                ("queue.type" | "cleanup.policy", _) if known.is_some() => {
                    let remark = "attempt to update an unchangeable attribute";
                    return refuse(format!("{remark}. key: {key}"));
                }
                ("queue.type", "SimpleCQ") | ("cleanup.policy", "DELETE") => {}
                ("queue.type", "BatchCQ") => config.queue_type = QueueType::Batch,
                ("cleanup.policy", "COMPACTION") => {
                    config.cleanup_policy = CleanupPolicy::Compaction;
                }
                _ => return refuse(format!("unsupported attribute: {change}")),
            }
        }
        Ok(config)
    }

    /// The attributes that differ from the defaults, as request 351 gives them.
    pub(super) fn attributes(&self) -> Map<String, Value> {
        let mut attributes = Map::new();
        if self.is_compacted() {
            attributes.insert("cleanup.policy".into(), "COMPACTION".into());
        }
        if self.queue_type == QueueType::Batch {
            attributes.insert("queue.type".into(), "BatchCQ".into());
        }
        attributes
    }
}

/// A group's settings on one broker.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupConfig {
    /// When off, every pull is refused.
    pub consume_enable: bool,
    /// When off, a broadcasting group's pulls are refused, unless they carry their filter.
    pub consume_broadcast_enable: bool,
    /// How many queues a send-back chooses among, and how many a new retry topic gets.
    pub retry_queue_nums: u32,
    /// How often a message is retried, unless the request says.
    pub retry_max_times: i32,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            consume_enable: true,
            consume_broadcast_enable: true,
            retry_queue_nums: 1,
            retry_max_times: 16,
        }
    }
}
