use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant, SystemTime},
};

use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::wire::code::{request, response};

use super::connection::REPLY_TIMEOUT;
use super::json::Json;
use super::{Access, Connection, Error, ErrorKind, Queue, Response, Result, Route};

/// Lists the groups that subscribe to a topic or have offsets in it.
const READERS_OF_TOPIC: i32 = 300;
/// A broker closes a connection that has been idle for twice as long.
pub(super) const IDLE_MAX: Duration = Duration::from_secs(60);

/// Questions about a cluster, one at a time. `broker` is always an address from a [`Route`].
pub struct Admin {
    access: Access,
    /// Each with the time of its last use.
    connections: HashMap<String, (Connection, Instant)>,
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
            connections: HashMap::new(),
        }
    }

    /// How it reaches the cluster.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Where a topic lives.
    pub fn route(&self, topic: &str) -> Result<Route> {
        Route::look_up(&self.access, Some(topic))
    }

    /// Every broker that the name servers know.
    pub fn cluster(&self) -> Result<Route> {
        Route::look_up(&self.access, None)
    }

    /// The client ids among which a group shares its queues. Any member may ask.
    pub fn members(&mut self, broker: &str, group: &str) -> Result<Vec<String>> {
        let group = &self.access.group(group)?;
        let json = json_of(self.call(broker, &Request::Members { group })?, broker)?;
        let ids = json.get("consumerIdList").items().iter();
        Ok(ids.map(|id| id.text().to_owned()).collect())
    }

    /// The connections and subscriptions of a group. It is empty if no member is live.
    pub fn group(&mut self, broker: &str, group: &str) -> Result<Group> {
        let group = &self.access.group(group)?;
        let answer = self.call(broker, &Request::Connections { group })?;
        if answer.reply.code == response::CONSUMER_NOT_ONLINE {
            return Ok(Group::default());
        }
        let json = json_of(answer, broker)?;
        let connections = json.get("connectionSet").items().iter();
        let mut members = Vec::from_iter(connections.map(|connection| Member {
            id: connection.get("clientId").text().to_owned(),
            address: connection.get("clientAddr").text().to_owned(),
            language: connection.get("language").text().to_owned(),
        }));
        members.sort();
        let table = json.get("subscriptionTable").entries().iter();
        Ok(Group {
            members,
            subscriptions: table.map(|(_, entry)| self.subscription(entry)).collect(),
            broadcast: json.get("messageModel").text() == "BROADCASTING",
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
        let answer = self.exchange(broker, |to| to.enqueue_raw(request::RUNNING_INFO, &fields))?;
        let json = json_of(answer, broker)?;
        let subscriptions = json.get("subscriptionSet").items().iter();
        let queues = (json.get("mqTable").entries().iter())
            .filter(|(_, state)| state.get("droped").text() != "true")
            .filter_map(|(queue, _)| {
                Some(Queue {
                    topic: self.access.bare(queue.get("topic").text()).to_owned(),
                    broker: queue.get("brokerName").text().to_owned(),
                    id: queue.get("queueId").text().parse().ok()?,
                })
            });
        Ok(MemberReport {
            subscriptions: subscriptions
                .map(|entry| self.subscription(entry))
                .collect(),
            queues: queues.collect(),
        })
    }

    /// The groups that subscribe to a topic on one broker, or have offsets in it.
    pub fn readers(&mut self, broker: &str, topic: &str) -> Result<Vec<String>> {
        let topic = self.access.topic(topic)?;
        let fields = [("topic", &*topic)];
        let answer = self.exchange(broker, |to| to.enqueue_raw(READERS_OF_TOPIC, &fields))?;
        let json = json_of(answer, broker)?;
        let groups = json.get("groupList").items().iter();
        Ok(groups
            .map(|group| self.access.bare(group.text()).to_owned())
            .collect())
    }

    /// A group's stored offset. For a young queue 4.9 answers 0 even if none is stored.
    pub fn stored_offset(
        &mut self,
        broker: &str,
        group: &str,
        queue: &Queue,
    ) -> Result<Option<u64>> {
        let (group, topic) = (
            &self.access.group(group)?,
            &self.access.topic(&queue.topic)?,
        );
        let answer = self.call(
            broker,
            &Request::QueryOffset {
                group,
                topic,
                queue_id: queue.id,
            },
        )?;
        match answer.reply.code {
            response::OFFSET_NOT_FOUND => Ok(None),
            _ => offset_of(answer, broker).map(Some),
        }
    }

    /// The oldest offset that a queue still holds.
    pub fn min_offset(&mut self, broker: &str, queue: &Queue) -> Result<u64> {
        let topic = &self.access.topic(&queue.topic)?;
        offset_of(
            self.call(
                broker,
                &Request::MinOffset {
                    topic,
                    queue_id: queue.id,
                },
            )?,
            broker,
        )
    }

    /// The next offset to be written to a queue.
    pub fn max_offset(&mut self, broker: &str, queue: &Queue) -> Result<u64> {
        let topic = &self.access.topic(&queue.topic)?;
        offset_of(
            self.call(
                broker,
                &Request::MaxOffset {
                    topic,
                    queue_id: queue.id,
                },
            )?,
            broker,
        )
    }

    /// An offset at, or shortly before, the first message stored at `time` or later.
    ///
    /// Brokers answer with any one of the messages of a millisecond, or with the nearest, so this
    /// searches for the millisecond before. The caller drops the older messages.
    pub fn offset_before(&mut self, broker: &str, queue: &Queue, time: SystemTime) -> Result<u64> {
        let request = Request::SearchOffset {
            topic: &self.access.topic(&queue.topic)?,
            queue_id: queue.id,
            time_ms: (epoch_ms(time) - 1).max(0),
        };
        // A queue of batches answers -1 if it has nothing as old.
        let answer = self.call(broker, &request)?.success(broker)?;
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
            self.call(master, &request)?.success(master)?;
        }
        Ok(())
    }

    /// Sends any request, whose names already carry their namespace.
    pub fn call(&mut self, broker: &str, request: &Request<'_>) -> Result<Response> {
        self.exchange(broker, |to| to.enqueue(request))
    }

    fn exchange(
        &mut self,
        broker: &str,
        enqueue: impl FnOnce(&mut Connection) -> Result<i32>,
    ) -> Result<Response> {
        // Taken out, so that a failure drops it.
        let mut connection = match self.connections.remove(broker) {
            Some((connection, used)) if used.elapsed() < IDLE_MAX => connection,
            _ => Connection::open(&self.access, broker)?,
        };
        let opaque = enqueue(&mut connection)?;
        let answer = connection.wait_for(opaque, REPLY_TIMEOUT)?;
        self.connections
            .insert(broker.to_owned(), (connection, Instant::now()));
        Ok(answer)
    }

    fn subscription(&self, entry: &Json) -> Subscription {
        Subscription {
            topic: self.access.bare(entry.get("topic").text()).to_owned(),
            expression: entry.get("subString").text().to_owned(),
            sql: entry.get("expressionType").text() == "SQL92",
        }
    }
}

pub(super) fn epoch_ms(time: SystemTime) -> i64 {
    let since = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    since.as_millis().try_into().unwrap_or(i64::MAX)
}

pub(super) fn json_of(answer: Response, broker: &str) -> Result<Json> {
    Json::parse(&answer.success(broker)?.body).map_err(|cause| Error::malformed(broker, cause))
}

fn offset_of(answer: Response, broker: &str) -> Result<u64> {
    let offset = answer.success(broker)?.reply.offset;
    offset.ok_or_else(|| Error::malformed(broker, "it holds no offset"))
}
