//! What a broker says of a group's members, and what they say of themselves.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::json::{entries, items, text};
use super::route::Queue;
use crate::transport::blocking::access::Access;

/// A consumer group, as one broker sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// One for each connection, sorted.
    pub members: Vec<Member>,
    /// The broker's one table for the group, which members overwrite.
    pub subscriptions: BTreeSet<Subscription>,
    /// Whether every member reads every queue.
    pub broadcast: bool,
}

/// One connection of a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    /// The client id.
    pub id: String,
    /// Where it connects from.
    pub address: String,
    /// Such as `JAVA` or `RUST`.
    pub language: String,
}

/// A topic and its filter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    /// The topic.
    pub topic: String,
    /// Tags, or an SQL92 condition.
    pub expression: String,
    /// Whether the expression is SQL92.
    pub sql: bool,
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberReport {
    /// What it subscribes to.
    pub subscriptions: BTreeSet<Subscription>,
    /// The queues that it reads.
    pub queues: BTreeMap<Queue, QueueReport>,
    /// The topics and brokers on which a Java member pops from all queues.
    pub pops_all: BTreeSet<(String, String)>,
}

/// What a member says of one of its queues.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueReport {
    /// Whether it holds the broker's lock, as an orderly member does.
    pub is_locked: bool,
    /// Whether it pops the queue, which other members then may too.
    pub is_popped: bool,
    /// Whether it is a ringpull member. Others leave the rest empty.
    pub gives_reasons: bool,
    /// Why it fetches nothing: the name of a [`Stall`](ringpull_core::Stall), and its words.
    pub stall: Option<(String, String)>,
    /// What is wrong, as opposed to slow.
    pub fault: Option<String>,
    /// The offset that holds the commit back, and for how many milliseconds it has.
    pub blocked_at: Option<(u64, u64)>,
}

impl Group {
    pub(super) fn read(access: &Access, json: &Value) -> Self {
        let mut members = Vec::from_iter(items(&json["connectionSet"]).map(|connection| Member {
            id: text(&connection["clientId"]).to_owned(),
            address: text(&connection["clientAddr"]).to_owned(),
            language: text(&connection["language"]).to_owned(),
        }));
        members.sort();
        let table = entries(&json["subscriptionTable"]);
        Self {
            members,
            subscriptions: (table.map(|(_, entry)| Subscription::read(access, entry))).collect(),
            broadcast: json["messageModel"] == "BROADCASTING",
        }
    }
}

impl Subscription {
    fn read(access: &Access, entry: &Value) -> Self {
        Self {
            topic: access.bare(text(&entry["topic"])).to_owned(),
            expression: text(&entry["subString"]).to_owned(),
            sql: entry["expressionType"] == "SQL92",
        }
    }
}

impl MemberReport {
    pub(super) fn read(access: &Access, json: &Value) -> Self {
        let subscriptions = items(&json["subscriptionSet"]);
        let held = items(&json["mqTable"]).filter(|pair| pair[1]["droped"] != true);
        let read =
            |pair: &Value| Some((Queue::read(access, &pair[0])?, QueueReport::read(&pair[1])));
        // Java lists what it pops apart, with the id -1 for all of a broker's queues.
        let popped = || items(&json["mqPopTable"]).filter(|pair| pair[1]["droped"] != true);
        let one = |(queue, report)| {
            (
                queue,
                QueueReport {
                    is_popped: true,
                    ..report
                },
            )
        };
        let all = popped()
            .map(|pair| &pair[0])
            .filter(|it| it["queueId"] == -1);
        let names = |it: &Value| {
            (
                access.bare(text(&it["topic"])).to_owned(),
                text(&it["brokerName"]).to_owned(),
            )
        };
        Self {
            subscriptions: (subscriptions.map(|it| Subscription::read(access, it))).collect(),
            queues: (held
                .filter_map(read)
                .chain(popped().filter_map(read).map(one)))
            .collect(),
            pops_all: all.map(names).collect(),
        }
    }
}

impl QueueReport {
    fn read(entry: &Value) -> Self {
        let reasons = &entry["ringpull"];
        let said = |key| Some(text(&reasons[key]).to_owned()).filter(|it| !it.is_empty());
        Self {
            is_locked: entry["locked"] == true,
            is_popped: reasons["popped"] == true,
            gives_reasons: reasons.is_object(),
            stall: said("stall").zip(said("stallText")),
            fault: said("fault"),
            blocked_at: (reasons["blockedAt"].as_u64()).zip(reasons["blockedMillis"].as_u64()),
        }
    }
}
