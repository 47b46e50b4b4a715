//! Routes: asking the name servers in turn, and keeping the last good answer.

use super::checks::Access;
use super::{Effects, Event, Group, Peer, Table};
use crate::assignment::Notice;
use crate::call::{Exchange, Millis, Wake};
use crate::cluster;
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Error, Request};

/// Short, because nothing announces that a broker has moved or a topic has grown.
const REFRESH_MS: Millis = 3000;

/// A broker's readable queues of one topic.
#[derive(Clone, Copy)]
pub(super) struct BrokerQueues {
    pub(super) broker: u16,
    pub(super) queues: u32,
    pub(super) access: Access,
}

impl BrokerQueues {
    fn shape(&self) -> (u16, u32) {
        (self.broker, self.queues)
    }
}

pub(super) struct Route<S: Storage> {
    /// In the order of the brokers' names.
    pub(super) legs: S::Brokers<BrokerQueues>,
    pub(super) is_known: bool,
    /// No name server knew the topic when they were last asked. A route that it had stays in use.
    pub(super) is_missing: bool,
    pub(super) due: Millis,
    misses: u8,
}

impl<S: Storage> Default for Route<S> {
    fn default() -> Self {
        Self {
            legs: Default::default(),
            is_known: false,
            is_missing: false,
            due: 0,
            misses: 0,
        }
    }
}

impl<S: Storage> Route<S> {
    pub(super) fn leg(&self, broker: u16) -> Option<&BrokerQueues> {
        self.legs.iter().find(|leg| leg.broker == broker)
    }

    pub(super) fn has_broker(&self, broker: u16) -> bool {
        self.leg(broker).is_some()
    }

    /// Whether the last round of questions brought no route.
    pub(super) fn is_failing(&self) -> bool {
        self.misses > 0
    }

    /// How many queues the topic has.
    pub(super) fn len(&self) -> u32 {
        self.legs.iter().map(|leg| leg.queues).sum()
    }

    /// The broker and id of the queue at `position`, in allocation order.
    pub(super) fn locate(&self, position: u32) -> Option<(u16, u32)> {
        let mut id = position;
        for leg in self.legs.iter() {
            match id.checked_sub(leg.queues) {
                Some(rest) => id = rest,
                None => return Some((leg.broker, id)),
            }
        }
        None
    }

    /// The position after the last queue of the broker that has the queue at `position`.
    pub(super) fn end_of_broker(&self, position: u32) -> u32 {
        let mut end = 0;
        for leg in self.legs.iter() {
            if end <= position {
                end += leg.queues;
            }
        }
        end
    }
}

/// The one route request in flight.
pub(super) struct Lookup {
    pub(super) exchange: Exchange<Peer>,
    pub(super) has_answer: bool,
    topic: Option<u16>,
    servers: u8,
    /// The name server that last gave a route.
    preferred: u8,
    /// How many have been asked about this topic in this round, and whether one denied knowing it.
    tried: u8,
    was_unknown: bool,
    /// What was wrong with a route that one of them gave.
    defect: Option<Error>,
    /// The name servers whose failure has been reported, one bit each.
    reported: u32,
}

impl Lookup {
    pub(super) fn has_failed_everywhere(&self) -> bool {
        !self.has_answer && self.is_cut_off()
    }

    pub(super) fn new(servers: u8) -> Self {
        let (exchange, servers) = (Exchange::default(), servers.max(1));
        Self {
            exchange,
            has_answer: false,
            topic: None,
            servers,
            preferred: 0,
            tried: 0,
            was_unknown: false,
            defect: None,
            reported: 0,
        }
    }

    pub(super) fn forget(&mut self, topic: u16) {
        if self.topic == Some(topic) {
            self.end_round();
        }
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.reported.count_ones() >= u32::from(self.servers)
    }

    fn server(&self) -> u8 {
        ((u16::from(self.preferred) + u16::from(self.tried)) % u16::from(self.servers)) as u8
    }

    fn end_round(&mut self) -> Option<u16> {
        self.exchange.call = None;
        self.tried = 0;
        self.was_unknown = false;
        self.defect = None;
        self.topic.take()
    }
}

impl<S: Storage> Group<S> {
    pub(super) fn poll_routes(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        if self.lookup.exchange.call.is_some() {
            return;
        }
        if self.lookup.topic.is_none() {
            let topics = (0..)
                .zip(self.topics.iter())
                .filter(|(_, topic)| topic.is_subscribed);
            // On a tie the retry topic, which comes first in the table, goes last.
            let next = topics
                .map(|(index, topic)| (topic.route.due, u16::MAX - index))
                .min();
            self.lookup.topic = next
                .filter(|&(due, _)| wake.reached(due))
                .map(|(_, rank)| u16::MAX - rank);
        }
        let Some(index) = self.lookup.topic else {
            return;
        };
        let opaque = self.opaques.next();
        if let Some(topic) = self.topics.get(usize::from(index)) {
            let (peer, request) = (
                Peer::NameServer(self.lookup.server()),
                Request::Route { topic: &topic.name },
            );
            self.lookup.exchange.call = Some(self.call(wake.now, peer, opaque, &request, effects));
        }
    }

    /// One name server may be dead, or alive and empty, so each is asked before giving up.
    pub(super) fn route_failed(&mut self, now: Millis, code: i32, effects: &mut impl Effects) {
        let lookup = &mut self.lookup;
        let server = lookup.server();
        let bit = 1 << (server % 32);
        if code == response::TOPIC_NOT_FOUND {
            lookup.has_answer = true;
            lookup.was_unknown = true;
            lookup.reported &= !bit;
        } else if lookup.reported & bit == 0 {
            lookup.reported |= bit;
            effects.report(Event::Failed {
                peer: Peer::NameServer(server),
                request: "route",
                code,
            });
        }
        self.ask_next_server(now, effects);
    }

    pub(super) fn route_unreadable(
        &mut self,
        now: Millis,
        error: Error,
        effects: &mut impl Effects,
    ) {
        self.lookup.defect = Some(error);
        self.ask_next_server(now, effects);
    }

    fn ask_next_server(&mut self, now: Millis, effects: &mut impl Effects) {
        let lookup = &mut self.lookup;
        lookup.exchange.call = None;
        lookup.tried += 1;
        if lookup.tried < lookup.servers {
            return;
        }
        let (was_unknown, defect) = (lookup.was_unknown, lookup.defect);
        let Some(index) = lookup.end_round() else {
            return;
        };
        let Some(topic) = self.topics.get_mut(usize::from(index)) else {
            return;
        };
        let route = &mut topic.route;
        route.due = now + (100 << route.misses.min(5)).min(REFRESH_MS);
        route.misses = route.misses.saturating_add(1);
        if let Some(error) = defect {
            effects.report(Event::RouteUnusable {
                topic: &topic.name,
                error,
            });
        } else if was_unknown && !core::mem::replace(&mut route.is_missing, true) {
            if route.is_known {
                self.slots.notify(index, Notice::RouteGap, effects);
            } else if *topic.name != *self.identity.retry_topic {
                effects.report(Event::TopicMissing { topic: &topic.name });
            }
        }
    }

    pub(super) fn route_arrived(
        &mut self,
        now: Millis,
        staged: &cluster::Route<S>,
        effects: &mut impl Effects,
    ) {
        self.lookup.preferred = self.lookup.server();
        self.lookup.reported &= !(1 << (self.lookup.preferred % 32));
        self.lookup.has_answer = true;
        let Some(index) = self.lookup.end_round() else {
            return;
        };
        let mut legs = S::Brokers::<BrokerQueues>::default();
        let mut is_whole = true;
        for staged in staged.brokers() {
            let broker = self.update_broker(&staged.name, &staged.replicas, effects);
            let leg = broker.map(|broker| BrokerQueues {
                broker,
                queues: staged.read_queues,
                access: Access::default(),
            });
            is_whole &= leg.and_then(|leg| legs.try_push(leg)).is_ok();
        }
        let Some(topic) = self.topics.get_mut(usize::from(index)) else {
            return;
        };
        topic.route.due = now + REFRESH_MS;
        if !is_whole {
            topic.route.misses = 1;
            // Allocating from part of a route would disagree with the other members.
            return effects.report(Event::Full {
                topic: &topic.name,
                table: Table::Brokers,
            });
        }
        let was_gap = topic.route.is_known && topic.route.is_missing;
        for leg in legs.iter_mut() {
            match topic.route.leg(leg.broker) {
                _ if *topic.name == *self.identity.retry_topic => leg.access = Access::UNQUESTIONED,
                Some(known) if was_gap => leg.access = known.access.after_gap(),
                Some(known) => leg.access = known.access,
                None => {}
            }
        }
        if was_gap {
            self.slots.notify(index, Notice::RouteGap, effects);
        }
        let is_same = topic
            .route
            .legs
            .iter()
            .map(BrokerQueues::shape)
            .eq(legs.iter().map(BrokerQueues::shape));
        if !topic.route.is_known || !is_same {
            topic.needs_rebalance = true;
            topic.start.route_changed(self.settings.broadcast);
            self.starter.forget(index);
        }
        topic.route = Route {
            legs,
            is_known: true,
            is_missing: false,
            due: topic.route.due,
            misses: 0,
        };
    }

    /// For each broker in the retry topic's route, how many of its queues the group reads.
    pub fn retry_queues(&self) -> impl Iterator<Item = (u16, u32)> {
        let retry = self.topics.first().filter(|_| !self.settings.broadcast);
        retry
            .map_or(&[][..], |topic| &topic.route.legs)
            .iter()
            .map(BrokerQueues::shape)
    }

    /// The first heartbeat creates the retry topic on a broker, so its route is about to change.
    pub(super) fn expect_retry_route(&mut self, now: Millis, broker: u16) {
        let retry_topic = &*self.identity.retry_topic;
        let lacking = self
            .topics
            .iter_mut()
            .find(|topic| *topic.name == *retry_topic && !topic.route.has_broker(broker));
        if let Some(topic) = lacking {
            topic.route.misses = 0;
            topic.route.due = topic.route.due.min(now + 50);
        }
    }
}
