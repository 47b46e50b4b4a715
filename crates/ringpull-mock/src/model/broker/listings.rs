//! An operator's requests for all that a broker has, and for messages by key or place.

use std::collections::BTreeMap;

use ringpull_core::unstable::wire::Record;
use serde_json::{Map, Value, json};

use super::{Broker, Frame, Refusal, code};
use crate::model::{CLUSTER, DEFAULT_TOPIC, Release, name_server::loose_map};

/// The most names in a page of a list.
const PAGE_NAMES: usize = 2000;
/// The most records that the index gives.
const INDEX_RECORDS: usize = 64;
/// The index keeps times to the second.
const INDEX_STEP_MS: i64 = 1000;
const QUERY_NOT_FOUND: i32 = 22;
const FORBIDS_READING: u32 = 4;

impl Broker<'_> {
    pub(super) fn list_topics(&self, request: &Frame) -> Result<Frame, Refusal> {
        let topics = self.store.topics().map(|(name, config)| {
            let entry = json!({
                "perm": config.perm,
                "readQueueNums": config.read_queues,
                "topicName": name,
                "writeQueueNums": config.write_queues,
            });
            (name.to_owned(), entry)
        });
        let topics = Vec::from_iter(topics);
        let (total, version) = (topics.len(), version_of(&topics));
        let page = self.page(request, ["topicSeq", "maxTopicNum"], topics, &version)?;
        let body = json!({"dataVersion": version, "topicConfigTable": page});
        Ok(self.listing("totalTopicNum", total, &body))
    }

    pub(super) fn list_groups(&self, request: &Frame) -> Result<Frame, Refusal> {
        let groups = self.store.groups();
        let groups = Vec::from_iter(groups.map(|(name, config)| (name.to_owned(), json!(config))));
        let (total, version) = (groups.len(), version_of(&groups));
        let page = self.page(request, ["groupSeq", "maxGroupNum"], groups, &version)?;
        let mut bans = BTreeMap::<&str, BTreeMap<&str, u32>>::new();
        for (group, topic) in self.store.bans().filter(|ban| page.contains_key(ban.0)) {
            (bans.entry(group).or_default()).insert(topic, FORBIDS_READING);
        }
        let body =
            json!({"dataVersion": version, "forbiddenTable": bans, "subscriptionGroupTable": page});
        Ok(self.listing("totalGroupNum", total, &body))
    }

    /// 5.x gives a page if asked for one: the first, unless the request names the list's version.
    fn page(
        &self,
        request: &Frame,
        [first, most]: [&str; 2],
        entries: Vec<(String, Value)>,
        version: &Value,
    ) -> Result<Map<String, Value>, Refusal> {
        let first = request.optional(first)?;
        let Some(first) = first.filter(|_| self.settings.release == Release::V5_5) else {
            return Ok(entries.into_iter().collect());
        };
        let named = request
            .field("dataVersion")
            .and_then(|it| it.parse::<Value>().ok());
        let first = if named.as_ref() == Some(version) {
            first
        } else {
            0
        };
        let most = request
            .optional(most)?
            .unwrap_or(PAGE_NAMES)
            .min(PAGE_NAMES);
        Ok(entries.into_iter().skip(first).take(most).collect())
    }

    fn listing(&self, field: &str, total: usize, body: &Value) -> Frame {
        let reply = Frame::success().with_body(body.to_string());
        match self.settings.release {
            Release::V4_9 => reply,
            Release::V5_5 => reply.with(field, total),
        }
    }

    pub(super) fn system_topics(&self) -> Frame {
        let body = json!({"topicList": [DEFAULT_TOPIC, CLUSTER, self.replica.name]});
        Frame::success().with_body(body.to_string())
    }

    pub(super) fn describe_settings(&self) -> Frame {
        let settings = self.settings;
        let mut lines = format!(
            "autoCreateSubscriptionGroup={}\n",
            settings.auto_create_groups
        );
        if settings.release == Release::V5_5 {
            lines += &format!("useServerSideResetOffset={}\n", settings.server_side_reset);
        }
        Frame::success().with_body(lines)
    }

    pub(super) fn list_offsets(&self) -> Frame {
        let mut table = BTreeMap::<String, Vec<_>>::new();
        for ((group, topic, queue_id), offset) in &self.replica.offsets.stored {
            let queues = table.entry(format!("{topic}@{group}")).or_default();
            queues.push((queue_id, offset));
        }
        let table = table
            .into_iter()
            .map(|(key, queues)| (json!(key), loose_map(queues)));
        Frame::success().with_body(format!(r#"{{"offsetTable":{}}}"#, loose_map(table)))
    }

    pub(super) fn topic_stats(&self, request: &Frame) -> Result<Frame, Refusal> {
        let topic = request.text("topic")?;
        let config = self.store.config(topic)?;
        let queues = (0..config.read_queues.max(config.write_queues)).map(|queue_id| {
            let queue = self.store.queue(topic, queue_id);
            let newest = queue.end().checked_sub(1).and_then(|at| queue.get(at));
            let offsets = json!({
                "lastUpdateTimestamp": newest.map_or(0, |entry| entry.stored_ms),
                "maxOffset": queue.end(),
                "minOffset": queue.start(),
            });
            (self.message_queue(topic, queue_id), offsets)
        });
        Ok(Frame::success().with_body(format!(r#"{{"offsetTable":{}}}"#, loose_map(queues))))
    }

    /// The newest records with a key or an id, the oldest of them first.
    pub(super) fn query_index(&self, request: &Frame) -> Result<Frame, Refusal> {
        let (topic, key) = (request.text("topic")?, request.text("key")?);
        let times = request.number::<i64>("beginTimestamp")?..=request.number("endTimestamp")?;
        let is_match = |bytes: &&[u8]| {
            Record::parse(bytes).is_ok_and(|record| {
                let property = |name| record.properties().get_str(name).unwrap_or_default();
                record.topic() == topic.as_bytes()
                    && times.contains(&(record.store_ms() / INDEX_STEP_MS * INDEX_STEP_MS))
                    && (property("UNIQ_KEY") == key
                        || property("KEYS").split(' ').any(|it| it == key))
            })
        };
        let most = request.number::<usize>("maxNum")?.min(INDEX_RECORDS);
        let mut found = Vec::from_iter(self.store.records().rev().filter(is_match).take(most));
        found.reverse();
        match found[..] {
            [] => Err(Refusal::new(QUERY_NOT_FOUND, "can not find message")),
            _ => Ok(Frame::success().with_body(found.concat())),
        }
    }

    pub(super) fn view_message(&self, request: &Frame) -> Result<Frame, Refusal> {
        let log_offset = request.number("offset")?;
        let remark = format!("can not find message by the offset, {log_offset}");
        let found = self.store.find(log_offset);
        (found.map(|record| Frame::success().with_body(record)))
            .ok_or_else(|| Refusal::new(code::SYSTEM_ERROR, remark))
    }
}

/// The real version counts changes. This one changes when a name comes or goes.
fn version_of(entries: &[(String, Value)]) -> Value {
    json!({"counter": entries.len(), "stateVersion": 0, "timestamp": 0})
}
