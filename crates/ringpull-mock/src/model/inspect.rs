//! Reading the cluster's state without changing it.

use std::{collections::BTreeMap, net::SocketAddr};

use super::{
    ConnectionId, Lock, Model, ServerId, TopicConfig, broker::Replica, queue::Queue, record,
};
use crate::{Message, QueueId};

impl Model {
    /// Every server, in the order added.
    pub fn servers(&self) -> impl Iterator<Item = ServerId> + use<> {
        (0..self.servers.len()).map(ServerId)
    }

    /// The master of the broker called `name`.
    pub fn master(&self, name: &str) -> Option<ServerId> {
        self.servers().find(|&server| {
            let replica = self.replica(server);
            replica.is_some_and(|replica| replica.name == name && replica.id == 0)
        })
    }

    /// Where `server` listens, or last did.
    pub fn address(&self, server: ServerId) -> SocketAddr {
        self.servers[server.0].address
    }

    /// The open connections to `server`.
    pub fn connections(&self, server: ServerId) -> Vec<ConnectionId> {
        let all = self.network.connections.keys().copied();
        all.filter(|&id| self.server_of(id) == Some(server))
            .collect()
    }

    /// The server at the end of an open connection.
    pub fn server_of(&self, connection: ConnectionId) -> Option<ServerId> {
        Some(self.network.connections.get(&connection)?.server)
    }

    /// How many requests with `code` have arrived, at any server.
    pub fn request_count(&self, code: i32) -> u64 {
        self.request_counts.get(&code).copied().unwrap_or(0)
    }

    /// The members that `server` lists, once for each connection.
    pub fn members(&self, server: ServerId, group: &str) -> Vec<(ConnectionId, String)> {
        let proxy = self.proxies.get(&server).map(|proxy| &proxy.members);
        let members = self.replica(server).or(proxy).into_iter();
        members
            .flat_map(|replica| replica.members(group))
            .map(|(connection, id)| (connection, id.to_owned()))
            .collect()
    }

    /// How many pulls `server` holds.
    pub fn held_pulls(&self, server: ServerId) -> usize {
        self.replica(server).map_or(0, |replica| replica.held.len())
    }

    /// How many messages wait for their delay to pass.
    pub fn delayed_messages(&self) -> usize {
        self.stores.values().map(|s| s.delayed_count()).sum()
    }

    /// Of the messages that wait on `broker`, the newest, with the topic and queue it is bound for.
    pub fn newest_delayed(&self, broker: &str) -> Option<(&str, QueueId, &Message)> {
        let item = self.stores.get(broker)?.newest_delayed()?;
        let queue = QueueId::new(broker, item.queue_id);
        Some((&item.topic, queue, &item.message))
    }

    /// The settings of `topic` on `broker`, if it exists there.
    pub fn topic_config(&self, broker: &str, topic: &str) -> Option<TopicConfig> {
        self.stores.get(broker)?.config(topic).ok()
    }

    /// The last lock granted on a queue and not released. It may have expired.
    pub fn lock(&self, group: &str, topic: &str, queue: &QueueId) -> Option<&Lock> {
        let replica = self.replica(self.master(queue.broker())?)?;
        replica.locks.get(&(group.into(), topic.into(), queue.id()))
    }

    /// The offset that the master has stored.
    pub fn committed(&self, group: &str, topic: &str, queue: &QueueId) -> Option<u64> {
        let replica = self.replica(self.master(queue.broker())?)?;
        replica.offsets.get(group, topic, queue.id())
    }

    /// The stored offsets of those readable queues that have one.
    pub fn committed_offsets(&self, group: &str, topic: &str) -> BTreeMap<QueueId, u64> {
        self.queues(topic)
            .filter_map(|(id, _)| self.committed(group, topic, &id).map(|at| (id, at)))
            .collect()
    }

    /// The lowest offset still stored in each readable queue.
    pub fn min_offsets(&self, topic: &str) -> BTreeMap<QueueId, u64> {
        self.queues(topic).map(|(id, q)| (id, q.start())).collect()
    }

    /// The next offset to be written in each readable queue.
    pub fn end_offsets(&self, topic: &str) -> BTreeMap<QueueId, u64> {
        self.queues(topic).map(|(id, q)| (id, q.end())).collect()
    }

    /// Every message still stored, with its queue and offset.
    pub fn messages(&self, topic: &str) -> Vec<(QueueId, u64, Message)> {
        let mut messages = Vec::new();
        for (id, queue) in self.queues(topic) {
            messages.extend(queue.read(0).filter_map(|entry| {
                let message = record::decode(&entry.record).ok()?;
                Some((id.clone(), entry.offsets.start, message))
            }));
        }
        messages
    }

    /// One record as a pull would return it; also the body of request 309.
    pub fn record(&self, topic: &str, queue: &QueueId, offset: u64) -> Option<&[u8]> {
        let queue = self.stores.get(queue.broker())?.queue(topic, queue.id());
        queue.get(offset).map(|entry| &entry.record[..])
    }

    /// How many messages `group` has popped that are neither acknowledged nor back in a retry topic.
    pub fn hidden_messages(&self, group: &str) -> usize {
        let replicas = self.servers().filter_map(|server| self.replica(server));
        replicas.map(|it| it.pops.hidden.count(group)).sum()
    }

    fn replica(&self, server: ServerId) -> Option<&Replica> {
        self.servers.get(server.0)?.replica.as_ref()
    }

    fn queues(&self, topic: &str) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.stores.iter().flat_map(move |(name, store)| {
            let count = store.config(topic).map_or(0, |config| config.read_queues);
            (0..count).map(move |id| (QueueId::new(name, id), store.queue(topic, id)))
        })
    }
}
