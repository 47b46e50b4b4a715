//! All that one broker has: its topics, its groups and their offsets.
//!
//! Unlike the rest of the module, this takes and gives names as the broker has them, with their
//! namespaces.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ringpull_core::unstable::wire::code::response;
use serde_json::Value;

use super::code;
use super::json::{entries, items, text};
use super::requests::{Admin, json_of, refuse_proxy};
use super::route::Queue;
use crate::transport::blocking::client::Response;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, ErrorKind, Result};

/// What 5.x gives at most by default.
const PAGE_NAMES: usize = 2000;
/// After the list has changed so often between two pages, it is asked for whole.
const MAX_RESTARTS: u32 = 3;
/// Bounds a broker's list, however many pages it claims to have.
const MAX_NAMES: usize = 1_000_000;
/// In a group's table of what it may not do with a topic.
const FORBIDS_READING: u64 = 4;

/// A group's settings on one broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    /// `consumeEnable`.
    pub may_consume: bool,
    /// `consumeBroadcastEnable`.
    pub may_broadcast: bool,
    /// `retryQueueNums`: among how many queues the broker spreads the retries that Java asks for.
    pub retry_queues: u32,
    /// The topics that it may not read.
    pub forbidden: BTreeSet<String>,
}

/// What one queue holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// The queue's id.
    pub id: u32,
    /// Its offsets.
    pub held: Range<u64>,
    /// When its newest message was stored, in epoch milliseconds.
    pub stored_ms: Option<i64>,
}

/// By group, then by topic, then by queue id.
pub type StoredOffsets = BTreeMap<String, BTreeMap<String, BTreeMap<u32, u64>>>;

/// The words of one kind of list.
struct Listing {
    code: i32,
    table: &'static str,
    /// The request's fields: where a page begins, and how long it is.
    first: &'static str,
    most: &'static str,
    /// The reply's field, which a broker that knows no pages leaves out.
    total: &'static str,
}

const TOPICS: Listing = Listing {
    code: code::ALL_TOPICS,
    table: "topicConfigTable",
    first: "topicSeq",
    most: "maxTopicNum",
    total: "totalTopicNum",
};

const GROUPS: Listing = Listing {
    code: code::ALL_GROUPS,
    table: "subscriptionGroupTable",
    first: "groupSeq",
    most: "maxGroupNum",
    total: "totalGroupNum",
};

impl Listing {
    /// Gives what `read` makes of each entry. It gets the page, the name and the entry.
    ///
    /// Each request repeats the version of the list. If that has changed, the broker answers with
    /// the first page again.
    fn fetch<T>(
        &self,
        admin: &mut Admin,
        broker: &Endpoint,
        read: impl Fn(&Value, &str, &Value) -> T,
    ) -> Result<BTreeMap<String, T>> {
        let (mut found, mut version, mut restarts) = (BTreeMap::new(), String::new(), 0);
        loop {
            let (first, most) = (found.len().to_string(), PAGE_NAMES.to_string());
            let page = [
                (self.first, &*first),
                (self.most, &most),
                ("dataVersion", &version),
            ];
            let is_paged = restarts <= MAX_RESTARTS;
            let answer = admin.call_raw(broker, self.code, if is_paged { &page } else { &[] })?;
            let total = answer.field(self.total).and_then(|it| it.parse().ok());
            let json = json_of(answer)?;
            let latest = json["dataVersion"].to_string();
            if latest != version {
                (found, version, restarts) = (BTreeMap::new(), latest, restarts + 1);
            }
            let before = found.len();
            let table = entries(&json[self.table]);
            found.extend(table.map(|(name, entry)| (name.clone(), read(&json, name, entry))));
            if !is_paged || found.len() >= total.unwrap_or(0) {
                return Ok(found);
            }
            if found.len() > MAX_NAMES {
                return Err(Error::malformed(broker, "it lists over a million names"));
            }
            if found.len() == before {
                // A name was added, and the version is yet to show it.
                restarts = MAX_RESTARTS + 1;
            }
        }
    }
}

/// Every topic of a broker.
pub fn topic_names(admin: &mut Admin, broker: &Endpoint) -> Result<Vec<String>> {
    refuse_proxy(broker, "list the topics")?;
    let table = TOPICS.fetch(admin, broker, |_, _, _| ())?;
    Ok(table.into_keys().collect())
}

/// The topics that a broker made for itself, some of which are named after it or its cluster.
pub fn system_topics(admin: &mut Admin, broker: &Endpoint) -> Result<BTreeSet<String>> {
    let json = json_of(admin.call_raw(broker, code::SYSTEM_TOPICS, &[])?)?;
    Ok((items(&json["topicList"]).map(|name| text(name).to_owned())).collect())
}

/// Every group of a broker. 5.x can be asked for just one, but creates it if it is missing.
pub fn group_configs(
    admin: &mut Admin,
    broker: &Endpoint,
) -> Result<BTreeMap<String, GroupConfig>> {
    refuse_proxy(broker, "list the groups or their settings")?;
    GROUPS.fetch(admin, broker, |page, name, entry| {
        let bans = entries(&page["forbiddenTable"][name]);
        let bans = bans.filter(|(_, bits)| bits.as_u64().unwrap_or(0) & FORBIDS_READING != 0);
        let retry_queues = entry["retryQueueNums"].as_u64().unwrap_or(0);
        GroupConfig {
            may_consume: entry["consumeEnable"] != false,
            may_broadcast: entry["consumeBroadcastEnable"] != false,
            retry_queues: retry_queues.try_into().unwrap_or(u32::MAX),
            forbidden: bans.map(|(topic, _)| topic.clone()).collect(),
        }
    })
}

/// Every stored offset. Asked for one group's, a broker searches all of them, so asking for each
/// group in turn would take it quadratic time.
pub fn all_offsets(admin: &mut Admin, broker: &Endpoint) -> Result<StoredOffsets> {
    let json = json_of(admin.call_raw(broker, code::ALL_OFFSETS, &[])?)?;
    let mut offsets = StoredOffsets::new();
    for (key, queues) in entries(&json["offsetTable"]) {
        if let Some((topic, group)) = key.split_once('@') {
            let queues = entries(queues).filter_map(|(id, at)| id.parse().ok().zip(at.as_u64()));
            let topics = offsets.entry(group.to_owned()).or_default();
            topics.insert(topic.to_owned(), queues.collect());
        }
    }
    Ok(offsets)
}

/// For each topic, its readable or writable queues in order; none if the broker lacks the topic.
/// `tick` is called for each answer.
pub fn holdings(
    admin: &mut Admin,
    broker: &Endpoint,
    topics: &[&str],
    tick: impl Fn(),
) -> Vec<Result<Vec<Holding>>> {
    if broker.is_proxy() {
        let each = topics
            .iter()
            .map(|topic| ask_holdings(admin, broker, topic));
        return each.inspect(|_| tick()).collect();
    }
    let requests = Vec::from_iter(topics.iter().map(|&topic| [("topic", topic)]));
    admin.ask_each(broker, code::TOPIC_STATS, &requests, |_, answer| {
        tick();
        read_holdings(answer)
    })
}

/// Through a proxy each queue is asked, and tells no time.
fn ask_holdings(admin: &mut Admin, broker: &Endpoint, topic: &str) -> Result<Vec<Holding>> {
    let queues = match admin.routed_queues(broker, topic) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        queues => queues?,
    };
    let ask = |queue: &Queue| {
        Ok(Holding {
            id: queue.id,
            held: admin.held(broker, queue)?,
            stored_ms: None,
        })
    };
    queues.iter().map(ask).collect()
}

fn read_holdings(answer: Response) -> Result<Vec<Holding>> {
    if answer.reply.code == response::TOPIC_NOT_FOUND {
        return Ok(Vec::new());
    }
    let (server, json) = (answer.server.clone(), json_of(answer)?);
    let queues = items(&json["offsetTable"]).map(|pair| {
        let end = pair[1]["maxOffset"].as_u64().unwrap_or(0);
        Some(Holding {
            id: pair[0]["queueId"].as_u64()?.try_into().ok()?,
            held: pair[1]["minOffset"].as_u64().unwrap_or(0).min(end)..end,
            stored_ms: pair[1]["lastUpdateTimestamp"].as_i64().filter(|&it| it > 0),
        })
    });
    let mut queues: Vec<_> = (queues.collect::<Option<_>>())
        .ok_or_else(|| Error::malformed(&server, "a queue in its statistics has no id"))?;
    queues.sort_by_key(|queue| queue.id);
    Ok(queues)
}
