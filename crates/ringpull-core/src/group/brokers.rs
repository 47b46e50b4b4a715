//! The brokers in our routes, and our membership on each replica: heartbeats, and leaving.

use super::checks::classify;
use super::{Effects, Event, Group, Peer, Phase, Topic};
use crate::call::{Exchange, Millis, NO_ANSWER, Wake};
use crate::options::StartFrom;
use crate::storage::{Full, List};
use crate::tables::{MAX_BROKERS, Storage};
use crate::text::Text;
use crate::wire::code::response;
use crate::wire::{ConsumeFrom, Header, Request, Subscription, Subscriptions};

/// A broker waits 120 s for one. This often, they also show a connection that has gone silent.
const HEARTBEAT_MS: Millis = 10_000;

pub(super) struct Replica<S: Storage> {
    pub(super) id: u8,
    pub(super) address: S::Name,
    pub(super) heartbeat: Exchange<Peer>,
    pub(super) is_joined: bool,
    /// Something changed after the last heartbeat was sent.
    is_outdated: bool,
}

impl<S: Storage> Replica<S> {
    pub(super) fn lose_membership(&mut self) {
        if core::mem::take(&mut self.is_joined) {
            self.is_outdated = true;
        }
    }
}

pub(super) struct Broker<S: Storage> {
    pub(super) name: S::Name,
    /// In the order of their ids. A broker that has left every route has none.
    pub(super) replicas: S::Replicas<Replica<S>>,
    /// The group as this broker last listed it, sorted.
    pub(super) members: S::Members<S::Name>,
}

impl<S: Storage> Broker<S> {
    /// The master, or else a slave, that has acknowledged our heartbeat.
    pub(super) fn joined_replica(&self) -> Option<u8> {
        self.replicas
            .iter()
            .find(|replica| replica.is_joined)
            .map(|replica| replica.id)
    }

    /// The master, or else a slave.
    pub(super) fn first_replica(&self) -> Option<u8> {
        self.replicas.first().map(|replica| replica.id)
    }

    pub(super) fn is_retired(&self) -> bool {
        self.replicas.is_empty()
    }

    pub(super) fn is_unreachable(&self) -> bool {
        self.replicas
            .iter()
            .all(|replica| replica.heartbeat.pace.is_failing())
    }
}

impl<S: Storage> Subscriptions for Group<S> {
    fn get(&self, index: usize) -> Option<Subscription<'_>> {
        let mut announced = self
            .topics
            .iter()
            .filter(|topic| topic.is_subscribed && topic.is_announced);
        announced.nth(index).map(Topic::subscription)
    }
}

impl<S: Storage> Group<S> {
    /// Sends a broker a heartbeat now, because it does not seem to know us.
    pub fn handle_heartbeat_wanted(&mut self, broker: u16) {
        let replicas = self
            .brokers
            .get_mut(usize::from(broker))
            .map(|broker| broker.replicas.iter_mut());
        replicas
            .into_iter()
            .flatten()
            .for_each(|replica| replica.is_outdated = true);
    }

    pub(super) fn subscriptions_changed(&mut self) {
        (0..self.brokers.len()).for_each(|broker| self.handle_heartbeat_wanted(broker as u16));
    }

    pub(super) fn replica_mut(&mut self, peer: Peer) -> Option<&mut Replica<S>> {
        let Peer::Broker(broker, id) = peer else {
            return None;
        };
        self.brokers
            .get_mut(usize::from(broker))?
            .replicas
            .iter_mut()
            .find(|replica| replica.id == id)
    }

    /// Records a broker's addresses, and returns its index.
    pub(super) fn update_broker(
        &mut self,
        name: &str,
        addresses: &[(u8, S::Name)],
        effects: &mut impl Effects,
    ) -> Result<u16, Full> {
        let known = self.brokers.iter().position(|broker| *broker.name == *name);
        let index = known.map_or_else(|| self.make_room_for_broker(), Ok)?;
        self.brokers.get_mut(index).ok_or(Full)?.name = S::Name::try_concat(&[name])?;
        self.set_addresses(index as u16, addresses, effects)?;
        Ok(index as u16)
    }

    /// The index for a new broker. One that has left every route gives way only in a full table.
    fn make_room_for_broker(&mut self) -> Result<usize, Full> {
        let (name, replicas, members) = Default::default();
        let vacant = Broker {
            name,
            replicas,
            members,
        };
        if self.brokers.len() < MAX_BROKERS && self.brokers.try_push(vacant).is_ok() {
            return Ok(self.brokers.len() - 1);
        }
        let mut brokers = self.brokers.iter();
        let index = brokers.position(Broker::is_retired).ok_or(Full)?;
        self.slots.purge(|key| usize::from(key.broker) == index);
        Ok(index)
    }

    fn set_addresses(
        &mut self,
        index: u16,
        addresses: &[(u8, S::Name)],
        effects: &mut impl Effects,
    ) -> Result<(), Full> {
        let is_listed = |replica: &Replica<S>| {
            addresses
                .iter()
                .any(|(id, at)| *id == replica.id && **at == *replica.address)
        };
        while let Some(broker) = self.brokers.get_mut(usize::from(index))
            && let Some(gone) = broker
                .replicas
                .iter()
                .position(|replica| !is_listed(replica))
        {
            let id = broker.replicas.remove(gone).id;
            self.handle_disconnect(Peer::Broker(index, id));
            if addresses.iter().all(|(listed, _)| *listed != id) {
                effects.replica_moved(index, id, None);
            }
        }
        let replicas = &mut self
            .brokers
            .get_mut(usize::from(index))
            .ok_or(Full)?
            .replicas;
        for (id, address) in addresses {
            if let Err(place) = replicas.binary_search_by_key(id, |replica| replica.id) {
                let (id, heartbeat) = (*id, Exchange::default());
                let replica = Replica {
                    id,
                    address: address.clone(),
                    heartbeat,
                    is_joined: false,
                    is_outdated: true,
                };
                replicas.try_insert(place, replica)?;
                effects.replica_moved(index, id, Some(address));
            }
        }
        Ok(())
    }

    pub(super) fn poll_brokers(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let mut is_listed_somewhere = false;
        // A heartbeat that lacks a topic deletes it for the whole group, so the first waits for the
        // verdict on a filter.
        let awaits_verdict =
            |topic: &Topic<S>| topic.is_subscribed && !topic.is_announced && !topic.is_settled;
        let is_held_back =
            S::SQL && self.phase != Phase::Running && self.topics.iter().any(awaits_verdict);
        for index in 0..self.brokers.len() as u16 {
            self.retire_if_unused(index, effects);
            let mut place = 0;
            while let Some(replica) = self
                .brokers
                .get(usize::from(index))
                .and_then(|broker| broker.replicas.get(place))
            {
                let (peer, heartbeat) = (Peer::Broker(index, replica.id), replica.heartbeat);
                is_listed_somewhere |= replica.is_joined;
                let is_due = match self.phase {
                    _ if heartbeat.call.is_some() => false,
                    Phase::Unregistering | Phase::Left => replica.is_joined,
                    _ if is_held_back => false,
                    _ => {
                        (replica.is_outdated && !heartbeat.pace.is_failing())
                            || heartbeat.is_ready(wake)
                    }
                };
                if is_due {
                    self.send_heartbeat(wake.now, peer, effects);
                }
                place += 1;
            }
        }
        if self.phase == Phase::Unregistering && !is_listed_somewhere {
            self.phase = Phase::Left;
            effects.report(Event::Left);
        }
    }

    /// A broker that left every route keeps its addresses until its queues have committed. It keeps
    /// its name, and they their machines: it may come back without its newest messages, which only
    /// a machine that remembers them can tell.
    fn retire_if_unused(&mut self, index: u16, effects: &mut impl Effects) {
        let is_retired = self
            .brokers
            .get(usize::from(index))
            .is_none_or(Broker::is_retired);
        let is_routed = || {
            self.topics
                .iter()
                .any(|topic| topic.is_subscribed && topic.route.has_broker(index))
        };
        if is_retired || is_routed() || self.slots.holds_any(|key| key.broker == index) {
            return;
        }
        let _ = self.set_addresses(index, &[], effects);
        if let Some(broker) = self.brokers.get_mut(usize::from(index)) {
            broker.members = Default::default();
        }
    }

    fn send_heartbeat(&mut self, now: Millis, peer: Peer, effects: &mut impl Effects) {
        let opaque = self.opaques.next();
        let (client_id, group) = (&*self.identity.client_id, &*self.identity.group);
        let is_last = self.phase == Phase::Unregistering;
        let from = match self.settings.start_from {
            StartFrom::First => ConsumeFrom::First,
            StartFrom::Last => ConsumeFrom::Last,
            StartFrom::Timestamp(_) => ConsumeFrom::Timestamp,
        };
        let request = if is_last {
            Request::Unregister { client_id, group }
        } else {
            Request::Heartbeat {
                client_id,
                group,
                broadcast: self.settings.broadcast,
                from,
                subscriptions: self,
            }
        };
        let call = self.call(now, peer, opaque, &request, effects);
        if let Some(replica) = self.replica_mut(peer) {
            replica.heartbeat.call = Some(call);
            replica.is_outdated = false;
        }
    }

    pub(super) fn heartbeat_answered(
        &mut self,
        now: Millis,
        peer: Peer,
        header: Option<&Header<'_>>,
        effects: &mut impl Effects,
    ) {
        let is_leaving = self.phase == Phase::Unregistering;
        let (Peer::Broker(broker, _), Some(replica)) = (peer, self.replica_mut(peer)) else {
            return;
        };
        replica.heartbeat.call = None;
        let code = header.map_or(NO_ANSWER, Header::code);
        // Were this a heartbeat that crossed our leaving, closing the connection has the same effect.
        let is_joined = code == response::SUCCESS && !is_leaving;
        let was_joined = core::mem::replace(&mut replica.is_joined, is_joined);
        if is_joined {
            replica.heartbeat.pace.succeed(now + HEARTBEAT_MS);
            if !was_joined {
                self.rebalance_all();
                self.expect_retry_route(now, broker);
            }
        } else if !is_leaving {
            let is_news = replica.heartbeat.pace.fail(now);
            match header.and_then(classify) {
                Some(refusal) => effects.report(Event::Refused {
                    refusal,
                    topic: None,
                }),
                None if is_news => effects.report(Event::Failed {
                    peer,
                    request: "heartbeat",
                    code,
                }),
                None => {}
            }
        }
    }
}
