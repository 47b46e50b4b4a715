//! One broker process. Each family of requests has its own file.

mod locks;
mod members;
mod offsets;
mod pull;
mod send;

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{
    ConnectionId, Frame, Refusal, Settings, TopicConfig, code,
    network::Network,
    store::{GroupConfig, Store},
    unsupported,
};
pub use locks::Lock;

/// Group, topic and queue id.
type Key = (String, String, u32);

/// A queue as request and response bodies name it.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct MessageQueue {
    broker_name: String,
    queue_id: u32,
    topic: String,
}

/// What a master or a slave does not share with the other replicas.
#[derive(Debug, Default)]
pub(super) struct Replica {
    pub name: String,
    pub id: u64,
    pub offsets: offsets::Offsets,
    pub locks: BTreeMap<Key, Lock>,
    pub held: pull::Held,
    groups: BTreeMap<String, members::Group>,
}

impl Replica {
    pub(super) fn new(name: &str, id: u64) -> Self {
        Self {
            name: name.to_owned(),
            id,
            ..Self::default()
        }
    }

    /// Loses what lives only in memory.
    pub(super) fn forget(&mut self) {
        self.offsets.shut_down();
        self.locks.clear();
        self.groups.clear();
        self.held = pull::Held::default();
    }

    pub(super) fn next_deadline(&self, store: &Store) -> Option<u64> {
        let due_ms = store.next_due_ms().filter(|_| self.id == 0);
        due_ms.into_iter().chain(self.held.next_sweep_ms()).min()
    }
}

/// A replica and its surroundings, borrowed for one event.
pub(super) struct Broker<'a> {
    pub settings: &'a Settings,
    pub address: SocketAddr,
    pub store: &'a mut Store,
    pub replica: &'a mut Replica,
    pub network: &'a mut Network,
    pub now_ms: u64,
}

impl Broker<'_> {
    /// Gives the reply, or `None` for a request that is now held or relayed.
    pub(super) fn handle(
        &mut self,
        connection: ConnectionId,
        request: &Frame,
    ) -> Result<Option<Frame>, Refusal> {
        let reply = match request.code {
            code::PULL => return self.pull(connection, request),
            code::RUNNING_INFO => return self.relay(connection, request).map(|()| None),
            code::READERS_OF_TOPIC => self.readers(request),
            code::QUERY_OFFSET => self.query_offset(request),
            code::COMMIT => self.update_offset(request),
            code::SEARCH_OFFSET | code::MAX_OFFSET | code::MIN_OFFSET => self.find_offset(request),
            code::CONSUME_STATS => self.consume_stats(request),
            code::RESET_BY_TIME => self.reset_by_time(request),
            code::HEARTBEAT => self.heartbeat(connection, request),
            code::UNREGISTER => self.unregister(connection, request),
            code::MEMBERS => self.consumer_ids(request),
            code::CONNECTIONS => self.consumer_connections(request),
            code::CHECK_FILTER => self.check_config(request),
            code::LOCK => self.lock(request),
            code::UNLOCK => self.unlock(request),
            code::SEND | code::SEND_BATCH => self.store_sent(request),
            code::SEND_BACK => self.send_back(request),
            code::CREATE_TOPIC => self.create_topic(request),
            code::CREATE_GROUP => self.create_group(request),
            _ => Err(unsupported(request)),
        };
        reply.map(Some)
    }

    pub(super) fn tick(&mut self) {
        if self.is_master() {
            self.release_delayed();
        }
        self.sweep_pulls();
    }

    fn create_topic(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let config = TopicConfig {
            read_queues: request.number("readQueueNums")?,
            write_queues: request.number("writeQueueNums")?,
            perm: request.number("perm")?,
        };
        self.store.set_topic(request.text("topic")?, config)?;
        Ok(Frame::success())
    }

    fn create_group(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            group_name: String,
            #[serde(flatten)]
            config: GroupConfig,
        }
        let body: Body = request.json()?;
        self.store.set_group(&body.group_name, body.config)?;
        Ok(Frame::success())
    }

    fn is_master(&self) -> bool {
        self.replica.id == 0
    }

    fn group_config(&mut self, group: &str) -> Result<GroupConfig, Refusal> {
        self.store.group(group, self.settings.auto_create_groups)
    }

    fn send(&mut self, connection: ConnectionId, frame: Frame) {
        self.network
            .send(connection, frame, self.settings, self.now_ms);
    }

    fn message_queue(&self, topic: &str, queue_id: u32) -> serde_json::Value {
        serde_json::json!(MessageQueue {
            broker_name: self.replica.name.clone(),
            queue_id,
            topic: topic.to_owned(),
        })
    }
}

pub(super) fn check_queue(topic: &str, queue_id: i64, queues: u32) -> Result<u32, Refusal> {
    let legal = u32::try_from(queue_id).ok().filter(|&id| id < queues);
    legal.ok_or_else(|| {
        let remark = format!("queueId[{queue_id}] is illegal: topic {topic} has {queues} queues");
        Refusal::new(code::INVALID_PARAMETER, remark)
    })
}

fn retry_topic(group: &str) -> String {
    format!("%RETRY%{group}")
}
