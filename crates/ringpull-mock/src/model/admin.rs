//! What an operator, or a failure, does to the cluster.

use std::{net::SocketAddr, ops::Range};

use super::{
    GroupConfig, Model, Refusal, Server, ServerId, TopicConfig,
    broker::{Broker, Replica},
    code,
    store::no_topic,
};
use crate::{Message, QueueId};

impl Model {
    /// Starts a name server.
    pub fn add_name_server(&mut self, address: SocketAddr) -> ServerId {
        self.add(address, None)
    }

    /// Starts a broker: the master if `replica_id` is 0, or else a slave that shares its messages.
    pub fn add_broker(&mut self, name: &str, replica_id: u64, address: SocketAddr) -> ServerId {
        self.stores.entry(name.to_owned()).or_default();
        self.add(address, Some(Replica::new(name, replica_id)))
    }

    fn add(&mut self, address: SocketAddr, replica: Option<Replica>) -> ServerId {
        self.servers.push(Server {
            address,
            running: true,
            registered: true,
            replica,
        });
        ServerId(self.servers.len() - 1)
    }

    /// Stops a server cleanly. A broker leaves the routes and forgets members, locks, held pulls and
    /// pending resets. It keeps messages and offsets.
    pub fn stop(&mut self, server: ServerId, now_ms: u64) {
        self.fail_held_pulls(server, now_ms);
        let stopped = &mut self.servers[server.0];
        (stopped.running, stopped.registered) = (false, false);
        if let Some(replica) = &mut stopped.replica {
            replica.forget();
        }
        for connection in self.connections(server) {
            self.cut(connection, now_ms);
        }
    }

    /// As [`stop`](Self::stop), but offsets step back to the last flush, at most 5 s ago.
    pub fn crash(&mut self, server: ServerId, now_ms: u64) {
        let crashed = &mut self.servers[server.0];
        if let Some(replica) = crashed.replica.as_mut().filter(|_| crashed.running) {
            replica.offsets.lose_unflushed(now_ms);
        }
        self.stop(server, now_ms);
    }

    /// Starts a stopped server at `address`, which may be a new one.
    pub fn start(&mut self, server: ServerId, address: SocketAddr) {
        let started = &mut self.servers[server.0];
        (started.running, started.registered) = (true, true);
        started.address = address;
    }

    /// Puts a broker in or out of the routes, running or not. An unregistered name server is empty.
    pub fn set_registered(&mut self, server: ServerId, registered: bool) {
        self.servers[server.0].registered = registered;
    }

    /// Creates or resizes `topic` on every broker. It keeps its attributes, and a queue that it
    /// loses keeps its messages for when it comes back.
    pub fn create_topic(&mut self, topic: &str, queues: u32) -> Result<(), Refusal> {
        self.stores.values_mut().try_for_each(|store| {
            let known = store.config(topic).unwrap_or(TopicConfig::new(0));
            let config = TopicConfig {
                queue_type: known.queue_type,
                cleanup_policy: known.cleanup_policy,
                ..TopicConfig::new(queues)
            };
            store.set_topic(topic, config)
        })
    }

    /// Creates or changes `topic` on every broker, attributes included.
    pub fn configure_topic(&mut self, topic: &str, config: TopicConfig) -> Result<(), Refusal> {
        let mut stores = self.stores.values_mut();
        stores.try_for_each(|store| store.set_topic(topic, config))
    }

    /// Creates or changes `topic` on one broker.
    pub fn set_topic(
        &mut self,
        broker: &str,
        topic: &str,
        config: TopicConfig,
    ) -> Result<(), Refusal> {
        self.master_at(broker, 0)?.store.set_topic(topic, config)
    }

    /// Deletes `topic`, its messages and its route everywhere. 5.x deletes its stored offsets too.
    pub fn delete_topic(&mut self, topic: &str) {
        for broker in Vec::from_iter(self.stores.keys().cloned()) {
            self.delete_topic_on(&broker, topic);
        }
    }

    /// As [`delete_topic`](Self::delete_topic), on one broker and its slaves.
    pub fn delete_topic_on(&mut self, broker: &str, topic: &str) {
        for server in self.servers() {
            let replica = self.broker(server, 0);
            if let Some(mut replica) = replica.filter(|found| found.replica.name == broker) {
                replica.delete_topic(topic);
                replica.store.delete_route(topic, 0);
            }
        }
    }

    /// Keeps only the newest message of each key in each queue of a compacted topic.
    pub fn compact(&mut self, topic: &str) {
        (self.stores.values_mut()).for_each(|store| store.compact(topic));
    }

    /// Loses a queue's messages from `end` on, so that later ones get their offsets. With 0 the
    /// queue is as new. Stored offsets stay.
    pub fn truncate_queue(&mut self, topic: &str, queue: &QueueId, end: u64) {
        if let Some(store) = self.stores.get_mut(queue.broker()) {
            store.truncate(topic, queue.id(), end);
        }
    }

    /// Loses the file of a queue's index that holds `offsets`. A pull there finds nothing, and is
    /// told where the next file begins.
    pub fn lose_index(&mut self, topic: &str, queue: &QueueId, offsets: Range<u64>) {
        let store = self.stores.get_mut(queue.broker());
        if let Some(queue) = store.and_then(|store| store.queue_mut(topic, queue.id())) {
            queue.make_hole(offsets);
        }
    }

    /// Creates or changes `group` on every broker. A retry topic that exists keeps its queues.
    pub fn configure_group(&mut self, group: &str, config: GroupConfig) -> Result<(), Refusal> {
        let mut stores = self.stores.values_mut();
        stores.try_for_each(|store| store.set_group(group, config))
    }

    /// Deletes `group` and its stored offsets everywhere. Its members stay connected, and its
    /// retry and dead-letter topics stay.
    pub fn delete_group(&mut self, group: &str) {
        (self.stores.values_mut()).for_each(|store| store.delete_group(group));
        for replica in self.servers.iter_mut().flat_map(|s| &mut s.replica) {
            replica.offsets.remove(|(of, ..)| of == group);
        }
    }

    /// Lets `group` read `topic` on every broker, or forbids it, as request 353 does.
    pub fn set_readable(
        &mut self,
        group: &str,
        topic: &str,
        is_readable: bool,
    ) -> Result<(), Refusal> {
        let mut stores = self.stores.values_mut();
        stores.try_for_each(|store| store.set_readable(group, topic, is_readable))
    }

    /// Sets `group` to POP on `topic`, or to pull, on every broker.
    pub fn set_pop(&mut self, group: &str, topic: &str, is_pop: bool) {
        for replica in self.servers.iter_mut().filter_map(|it| it.replica.as_mut()) {
            (replica.pops.modes).insert((group.to_owned(), topic.to_owned()), is_pop);
        }
    }

    /// Stores `message` in the next of the topic's queues, and returns the queue and the offset.
    pub fn publish(
        &mut self,
        topic: &str,
        message: &Message,
        now_ms: u64,
    ) -> Result<(QueueId, u64), Refusal> {
        let mut widths = self.stores.iter().filter_map(|(name, store)| {
            Some((name, store.config(topic).ok()?.write_queues as usize))
        });
        let total: usize = widths.clone().map(|(_, width)| width).sum();
        let mut rest = self.turn % total.max(1);
        let queue = widths.find_map(|(name, width)| {
            let queue = (rest < width).then(|| QueueId::new(name, rest as u32));
            rest = rest.saturating_sub(width);
            queue
        });
        let queue = queue.ok_or_else(|| no_topic(topic))?;
        self.turn += 1;
        let offset = self.publish_to(topic, &queue, message, now_ms)?;
        Ok((queue, offset))
    }

    /// Stores `message` in `queue` at once, even if the broker is stopped, and returns its offset.
    pub fn publish_to(
        &mut self,
        topic: &str,
        queue: &QueueId,
        message: &Message,
        now_ms: u64,
    ) -> Result<u64, Refusal> {
        let broker = self.master_at(queue.broker(), now_ms)?;
        let config = broker.store.config(topic)?;
        let queues = config.read_queues.max(config.write_queues);
        let queue_id = super::broker::check_queue(topic, queue.id().into(), queues)?;
        let stored = broker
            .store
            .append(topic, queue_id, message, broker.address, now_ms)?;
        self.settle(now_ms);
        Ok(stored.0)
    }

    /// Deletes the messages below `offset`, as expiry does.
    pub fn set_min_offset(&mut self, topic: &str, queue: &QueueId, offset: u64) {
        if let Some(store) = self.stores.get_mut(queue.broker()) {
            store.trim(topic, queue.id(), |entry| entry.offsets.end <= offset);
        }
    }

    /// Stores an offset as a commit would, without telling anyone.
    pub fn set_committed(
        &mut self,
        group: &str,
        topic: &str,
        queue: &QueueId,
        offset: u64,
        now_ms: u64,
    ) -> Result<(), Refusal> {
        let mut broker = self.master_at(queue.broker(), now_ms)?;
        broker.commit(group, topic, queue.id(), offset);
        Ok(())
    }

    /// An operator's reset: in the broker or pushed to members, as the settings say.
    pub fn reset_offset(
        &mut self,
        group: &str,
        topic: &str,
        queue: &QueueId,
        offset: u64,
        now_ms: u64,
    ) -> Result<(), Refusal> {
        let mut broker = self.master_at(queue.broker(), now_ms)?;
        broker.reset(group, topic, &[(queue.id(), offset)])
    }

    fn master_at(&mut self, name: &str, now_ms: u64) -> Result<Broker<'_>, Refusal> {
        let master = self.master(name);
        let broker = master.and_then(|master| self.broker(master, now_ms));
        broker.ok_or_else(|| Refusal::new(code::SYSTEM_ERROR, format!("no broker is named {name}")))
    }
}
