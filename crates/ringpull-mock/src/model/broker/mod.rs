//! One broker process. Each family of requests has its own file.

mod hidden;
mod listings;
mod locks;
mod members;
mod offsets;
mod pop;
mod pull;
mod send;
mod topics;

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{
    ConnectionId, Frame, GroupConfig, Refusal, Release, Settings, code, network::Network,
    store::Store, unsupported,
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
    pub pops: pop::Pops,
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
        self.pops.forget();
    }

    pub(super) fn next_deadline(&self, store: &Store, settings: &Settings) -> Option<u64> {
        let can_store = self.id == 0 && !settings.refuse_stores;
        let due_ms = store.next_due_ms().filter(|_| can_store);
        let return_ms = self.pops.hidden.next_return_ms(settings.pop_service);
        let held = [self.held.next_sweep_ms(), self.pops.next_expiry_ms()];
        let times = [due_ms, return_ms.filter(|_| can_store)]
            .into_iter()
            .chain(held);
        times.flatten().min()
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
        self.answer(connection, request)
            .map_err(|refusal| self.worded(refusal))
    }

    /// 4.9 has neither the code for a bad field nor the field that names a ban.
    fn worded(&self, refusal: Refusal) -> Refusal {
        match (self.settings.release, refusal.code) {
            (Release::V5_5, _) => refusal,
            (_, code::INVALID_PARAMETER) => Refusal::new(code::SYSTEM_ERROR, refusal.remark),
            (_, code) => Refusal::new(code, refusal.remark),
        }
    }

    fn answer(
        &mut self,
        connection: ConnectionId,
        request: &Frame,
    ) -> Result<Option<Frame>, Refusal> {
        let is_5 = self.settings.release == Release::V5_5;
        let reply = match request.code {
            code::PULL => return self.pull(connection, request),
            code::POP | code::NOTIFICATION if is_5 => return self.pop(connection, request),
            code::RUNNING_INFO => return self.relay(connection, request).map(|()| None),
            code::READERS_OF_TOPIC => self.readers(request),
            code::ALL_TOPICS => self.list_topics(request),
            code::ALL_GROUPS => self.list_groups(request),
            code::ALL_OFFSETS => Ok(self.list_offsets()),
            code::SYSTEM_TOPICS => Ok(self.system_topics()),
            code::BROKER_CONFIG => Ok(self.describe_settings()),
            code::TOPIC_STATS => self.topic_stats(request),
            code::QUERY_MESSAGE => self.query_index(request),
            code::VIEW_MESSAGE => self.view_message(request),
            code::QUERY_OFFSET => self.query_offset(request),
            code::COMMIT => self.update_offset(request),
            code::SEARCH_OFFSET | code::MAX_OFFSET | code::MIN_OFFSET => self.find_offset(request),
            code::CONSUME_STATS => self.consume_stats(request),
            code::CONSUME_TIME_SPAN => self.time_spans(request),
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
            code::DELETE_TOPIC => {
                self.delete_topic(request.text("topic")?);
                Ok(Frame::success())
            }
            code::DELETE_GROUP => self.delete_group(request),
            code::TOPIC_CONFIG if is_5 => self.topic_config(request),
            code::QUERY_ASSIGNMENT if is_5 => self.query_assignment(request),
            code::SET_MODE if is_5 => self.set_mode(request),
            code::ALL_MODES if is_5 => Ok(self.list_modes()),
            code::ACK if is_5 => self.ack(request),
            code::BATCH_ACK if is_5 && self.settings.batch_acks => self.ack_batch(request),
            code::CHANGE_INVISIBLE_TIME if is_5 => self.change_invisible_time(request),
            code::GROUP_CONFIG if is_5 => self.describe_group(request),
            code::FORBID_GROUP if is_5 => self.forbid_group(request),
            _ => Err(unsupported(request)),
        };
        reply.map(Some)
    }

    pub(super) fn tick(&mut self) {
        if self.is_master() && !self.settings.refuse_stores {
            self.release_delayed();
            self.return_hidden();
        }
        self.sweep_pulls();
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
