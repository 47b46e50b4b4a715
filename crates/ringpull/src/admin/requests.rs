//! The command's questions to brokers, one method each.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::wire::code::{request, response};
use serde_json::Value;

use super::json::{self, items, text};
use super::route::{Queue, Route};
use crate::transport::blocking::access::Access;
use crate::transport::blocking::client::{Client, REPLY_TIMEOUT, Response};
use crate::transport::blocking::error::{Error, ErrorKind, Result};
use crate::transport::blocking::route::{ask, look_up};

/// Lists the groups that subscribe to a topic or have offsets in it.
const READERS_OF_TOPIC: i32 = 300;
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);

/// Questions about a cluster, one at a time. `broker` is always an address from a [`Route`].
pub struct Admin {
    access: Access,
    /// By address.
    clients: HashMap<String, Client>,
}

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
    pub queues: BTreeSet<Queue>,
}

impl Admin {
    /// Connects only when asked something.
    pub fn new(access: &Access) -> Self {
        Self {
            access: access.clone(),
            clients: HashMap::new(),
        }
    }

    /// How it reaches the cluster.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Where a topic lives.
    pub fn route(&self, topic: &str) -> Result<Route> {
        look_up(&self.access, Some(topic)).map(|brokers| Route { brokers })
    }

    /// Every broker that the name servers know.
    pub fn cluster(&self) -> Result<Route> {
        look_up(&self.access, None).map(|brokers| Route { brokers })
    }

    /// Every broker that one name server knows.
    pub fn cluster_at(&self, name_server: &str) -> Result<Route> {
        ask(&self.access, name_server, None).map(|brokers| Route { brokers })
    }

    /// Checks that a broker answers and takes our credentials. Leaving no group needs valid
    /// credentials but no permission, and changes nothing.
    pub fn probe(&mut self, broker: &str) -> Result<()> {
        let (client, fields) = (self.client(broker), [("clientID", "ringpull-doctor")]);
        let answer = client.call_raw(request::UNREGISTER, &fields, PROBE_TIMEOUT)?;
        answer.success().map(drop)
    }

    /// The client ids among which a group shares its queues. Any member may ask.
    pub fn members(&mut self, broker: &str, group: &str) -> Result<Vec<String>> {
        let group = &self.access.group(group)?;
        let json = json_of(self.call(broker, Request::Members { group })?)?;
        Ok(items(&json["consumerIdList"])
            .map(|id| text(id).to_owned())
            .collect())
    }

    /// The connections and subscriptions of a group. It is empty if no member is live.
    pub fn group(&mut self, broker: &str, group: &str) -> Result<Group> {
        let group = &self.access.group(group)?;
        let answer = self.call(broker, Request::Connections { group })?;
        if answer.reply.code == response::CONSUMER_NOT_ONLINE {
            return Ok(Group::default());
        }
        let json = json_of(answer)?;
        let mut members = Vec::from_iter(items(&json["connectionSet"]).map(|connection| Member {
            id: text(&connection["clientId"]).to_owned(),
            address: text(&connection["clientAddr"]).to_owned(),
            language: text(&connection["language"]).to_owned(),
        }));
        members.sort();
        let table = json["subscriptionTable"].as_object().into_iter().flatten();
        Ok(Group {
            members,
            subscriptions: table.map(|(_, entry)| self.subscription(entry)).collect(),
            broadcast: json["messageModel"] == "BROADCASTING",
        })
    }

    /// Has the broker ask a member for its subscriptions and queues.
    pub fn member_report(&mut self, broker: &str, group: &str, id: &str) -> Result<MemberReport> {
        let group = self.access.group(group)?;
        let fields = [
            ("consumerGroup", &*group),
            ("clientId", id),
            ("jstackEnable", "false"),
        ];
        let json = self.ask_raw(broker, request::RUNNING_INFO, &fields)?;
        let subscriptions = items(&json["subscriptionSet"]).map(|entry| self.subscription(entry));
        let held = items(&json["mqTable"]).filter(|pair| pair[1]["droped"] != true);
        Ok(MemberReport {
            subscriptions: subscriptions.collect(),
            queues: held.filter_map(|pair| self.queue(&pair[0])).collect(),
        })
    }

    /// The groups that subscribe to a topic on one broker, or have offsets in it.
    pub fn readers(&mut self, broker: &str, topic: &str) -> Result<Vec<String>> {
        let topic = self.access.topic(topic)?;
        let json = self.ask_raw(broker, READERS_OF_TOPIC, &[("topic", &topic)])?;
        let groups = items(&json["groupList"]).map(|group| self.access.bare(text(group)));
        Ok(groups.map(str::to_owned).collect())
    }

    /// A group's stored offset. For a young queue 4.9 answers 0 even if none is stored.
    pub fn stored_offset(
        &mut self,
        broker: &str,
        group: &str,
        queue: &Queue,
    ) -> Result<Option<u64>> {
        let request = Request::QueryOffset {
            group: &self.access.group(group)?,
            topic: &self.access.topic(&queue.topic)?,
            queue_id: queue.id,
        };
        let answer = self.call(broker, request)?;
        match answer.reply.code {
            response::OFFSET_NOT_FOUND => Ok(None),
            _ => offset_of(answer).map(Some),
        }
    }

    /// The oldest offset that a queue still holds.
    pub fn min_offset(&mut self, broker: &str, queue: &Queue) -> Result<u64> {
        let (topic, queue_id) = (&self.access.topic(&queue.topic)?, queue.id);
        offset_of(self.call(broker, Request::MinOffset { topic, queue_id })?)
    }

    /// The next offset to be written to a queue.
    pub fn max_offset(&mut self, broker: &str, queue: &Queue) -> Result<u64> {
        let (topic, queue_id) = (&self.access.topic(&queue.topic)?, queue.id);
        offset_of(self.call(broker, Request::MaxOffset { topic, queue_id })?)
    }

    /// An offset at, or shortly before, the first message stored at `time_ms` or later.
    ///
    /// Brokers answer with any one of the messages of a millisecond, or with the nearest, so this
    /// searches for the millisecond before. The caller drops the older messages.
    pub fn offset_before(&mut self, broker: &str, queue: &Queue, time_ms: i64) -> Result<u64> {
        let request = Request::SearchOffset {
            topic: &self.access.topic(&queue.topic)?,
            queue_id: queue.id,
            time_ms: (time_ms - 1).max(0),
        };
        // A queue of batches answers -1 if it has nothing as old.
        let answer = self.call(broker, request)?.success()?;
        Ok(answer.reply.offset.unwrap_or(0))
    }

    /// Creates a topic, or changes its number of queues, on every master. Name servers learn of
    /// it a little later.
    pub fn create_topic(&mut self, topic: &str, queues: u32) -> Result<()> {
        let topic = &self.access.topic(topic)?;
        let cluster = self.cluster()?;
        let masters = Vec::from_iter(cluster.brokers.iter().filter_map(|broker| broker.master()));
        if masters.is_empty() {
            let text = format!("no master broker is registered to hold {topic:?}");
            return Err(Error::new(ErrorKind::Unreachable, text));
        }
        for master in masters {
            let request = Request::CreateTopic {
                topic,
                queues,
                attributes: "",
            };
            self.call(master, request)?.success()?;
        }
        Ok(())
    }

    /// Sends any request, whose names already carry their namespace.
    pub fn call(&mut self, broker: &str, request: Request<'_>) -> Result<Response> {
        self.client(broker).call(request, REPLY_TIMEOUT)
    }

    /// Sends a request that [`Request`] has no form for, and reads the body of its answer.
    fn ask_raw(&mut self, broker: &str, code: i32, fields: &[(&str, &str)]) -> Result<Value> {
        json_of(self.client(broker).call_raw(code, fields, REPLY_TIMEOUT)?)
    }

    fn client(&mut self, broker: &str) -> &mut Client {
        let known = self.clients.entry(broker.to_owned());
        known.or_insert_with(|| Client::new(&self.access, broker))
    }

    pub(super) fn queue(&self, entry: &Value) -> Option<Queue> {
        Some(Queue {
            topic: self.access.bare(entry["topic"].as_str()?).to_owned(),
            broker: entry["brokerName"].as_str()?.to_owned(),
            id: entry["queueId"].as_u64()?.try_into().ok()?,
        })
    }

    fn subscription(&self, entry: &Value) -> Subscription {
        Subscription {
            topic: self.access.bare(text(&entry["topic"])).to_owned(),
            expression: text(&entry["subString"]).to_owned(),
            sql: entry["expressionType"] == "SQL92",
        }
    }
}

pub(super) fn json_of(answer: Response) -> Result<Value> {
    let answer = answer.success()?;
    json::parse(&answer.body).map_err(|cause| Error::malformed(&answer.server, cause))
}

fn offset_of(answer: Response) -> Result<u64> {
    let Response { server, reply, .. } = answer.success()?;
    (reply.offset).ok_or_else(|| Error::malformed(&server, "it holds no offset"))
}
