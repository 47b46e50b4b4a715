//! Checks of a subscription: that a broker accepts its filter, that each broker lets the group read
//! the topic, and how each stores it.

use super::brokers::Broker;
use super::routes::BrokerQueues;
use super::{Body, Effects, Event, Group, Peer, Refusal, Topic};
use crate::call::{Call, Exchange, Millis, NEVER, Wake};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Header, Reply, Request, TopicKind};

/// How often a broker that refuses is asked again.
const RECHECK_MS: Millis = 3000;
/// How often one that allows is, since a ban can be set at any time and our pulls do not meet it.
const BAN_CHECK_MS: Millis = 10_000;
/// After a check that got no verdict.
const RETRY_MS: Millis = 200;
/// How a 4.9 broker, which gives no type of refusal, words its ban on broadcasting.
const BROADCAST_BAN: &str = "by broadcast way";

/// The next question to a broker about a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Unchecked,
    /// It allows reading, and is yet to say how it stores the topic.
    Kind,
    Allowed,
    Refused,
}

/// What one broker has said about the group's reading of one topic.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Access {
    step: Step,
    kind: TopicKind,
    due: Millis,
}

impl Access {
    /// That of the group's own retry topic.
    pub(super) const UNQUESTIONED: Self = Self {
        step: Step::Allowed,
        kind: TopicKind::Plain,
        due: NEVER,
    };

    pub(super) fn kind_if_allowed(self) -> Option<TopicKind> {
        (self.step == Step::Allowed).then_some(self.kind)
    }

    /// The topic was gone for a while, and may have been made again as another kind.
    pub(super) fn after_gap(self) -> Self {
        Self {
            kind: self.kind,
            ..Self::default()
        }
    }

    fn is_judged(self) -> bool {
        matches!(self.step, Step::Allowed | Step::Refused)
    }

    fn go(&mut self, step: Step, due: Millis) {
        (self.step, self.due) = (step, due);
    }
}

/// The one check in flight.
#[derive(Default)]
pub(super) struct Checker {
    pub(super) exchange: Exchange<Peer>,
    topic: u16,
    is_about_filter: bool,
    /// Picks another broker to judge a filter.
    turn: u8,
}

impl Checker {
    pub(super) fn forget(&mut self, topic: u16) {
        if self.topic == topic {
            self.exchange.call = None;
        }
    }
}

/// Names what an error reply refuses. Access control gives one code for every cause, and on 4.9
/// that of any failure, so only the remark tells them apart.
pub(super) fn classify(header: &Header<'_>) -> Option<Refusal> {
    let remark = header.remark();
    let says = |words: &[&str]| words.iter().any(|word| remark.contains(word));
    let is_access = header.code() == response::NO_PERMISSION || says(&["AclException"]);
    Some(match header.code() {
        response::GROUP_NOT_FOUND => Refusal::Group,
        response::BAD_SUBSCRIPTION => Refusal::Filter,
        response::SYSTEM_ERROR if says(&["does not support consumer to filter"]) => {
            Refusal::SqlDisabled
        }
        _ if !is_access => return None,
        _ => match Reply::from_header(header).forbidden_type {
            Some(2 | 4) => Refusal::Group,
            Some(_) => Refusal::Topic,
            None if says(&["Group:", "group:", "subscription group", BROADCAST_BAN]) => {
                Refusal::Group
            }
            None if says(&["Topic:", "topic:", "pulling message is forbidden"]) => Refusal::Topic,
            None => Refusal::Credentials,
        },
    })
}

impl<S: Storage> Topic<S> {
    /// The brokers whose word counts. One on which the topic is write-only would refuse what the
    /// others allow.
    fn judges(&self) -> impl Iterator<Item = &BrokerQueues> {
        let is_unreadable = self.route.len() == 0;
        self.route
            .legs
            .iter()
            .filter(move |leg| leg.queues > 0 || is_unreadable)
    }

    /// Whether some broker lets us read it.
    pub(super) fn is_readable(&self) -> bool {
        self.is_announced && self.judges().any(|leg| leg.access.step == Step::Allowed)
    }

    /// Whether it is readable, and nothing about it is refused or waits for a verdict.
    pub(super) fn is_accepted(&self) -> bool {
        let is_refused = self.judges().any(|leg| leg.access.step == Step::Refused);
        self.is_readable() && !is_refused && self.proposal.is_none()
    }
}

impl<S: Storage> Group<S> {
    /// Whether a topic's checks are over or cannot be made now, and its start is stored.
    pub fn is_checked(&self, topic: &str) -> bool {
        self.topics
            .iter()
            .all(|known| *known.name != *topic || (known.is_settled && known.start.is_done()))
    }

    pub(super) fn poll_checks(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        for index in 0..self.topics.len() as u16 {
            self.poll_check(index, wake, effects);
        }
        if S::DIAGNOSTICS && !self.settings.broadcast {
            self.poll_comparison(wake, effects);
        }
    }

    fn poll_check(&mut self, index: u16, wake: &mut Wake, effects: &mut impl Effects) {
        let Some(topic) = self
            .topics
            .get(usize::from(index))
            .filter(|topic| topic.is_subscribed)
        else {
            return;
        };
        let is_settled = topic.is_settled || self.has_heard_enough(topic);
        let (client_id, group) = (&*self.identity.client_id, &*self.identity.group);
        let mut check = None;
        if self.checker.exchange.call.is_none() {
            for leg in topic.judges().filter(|_| topic.is_announced) {
                let broker = self.brokers.get(usize::from(leg.broker));
                if let Some(replica) = broker.and_then(Broker::joined_replica)
                    && wake.reached(leg.access.due)
                {
                    let topic = &*topic.name;
                    let request = match leg.access.step {
                        Step::Kind => Request::TopicConfig { topic },
                        _ => Request::CheckAccess { group, topic },
                    };
                    check = check.or(Some((Peer::Broker(leg.broker, replica), request)));
                }
            }
            if let Some(proposal) = topic.proposal.as_ref().filter(|_| S::SQL)
                && let Some(peer) = self.peer_of(topic, self.checker.turn, Broker::first_replica)
                && wake.reached(proposal.due)
            {
                let subscription = proposal.filter.subscription(&topic.name);
                let request = Request::CheckFilter {
                    client_id,
                    group,
                    subscription,
                };
                check = Some((peer, request));
            }
        }
        if let Some((peer, request)) = check {
            self.checker.is_about_filter = matches!(request, Request::CheckFilter { .. });
            self.checker.topic = index;
            let opaque = self.opaques.next();
            self.checker.exchange.call = Some(self.call(wake.now, peer, opaque, &request, effects));
        }
        if is_settled {
            self.settle(index, effects);
        }
    }

    /// Whether every broker that lists us has judged the topic, or none can.
    fn has_heard_enough(&self, topic: &Topic<S>) -> bool {
        let broker = |leg: &BrokerQueues| self.brokers.get(usize::from(leg.broker));
        let is_out_of_reach = |leg: &BrokerQueues| broker(leg).is_none_or(Broker::is_unreachable);
        if topic.route.is_missing && !topic.route.is_known {
            return true;
        }
        if topic.route.is_known && topic.judges().all(is_out_of_reach) {
            return true;
        }
        let is_awaited = |leg: &BrokerQueues| {
            !leg.access.is_judged() && broker(leg).and_then(Broker::joined_replica).is_some()
        };
        topic.proposal.is_none()
            && topic.judges().any(|leg| leg.access.is_judged())
            && !topic.judges().any(is_awaited)
    }

    fn settle(&mut self, index: u16, effects: &mut impl Effects) {
        if let Some(topic) = self.topics.get_mut(usize::from(index))
            && !core::mem::replace(&mut topic.is_settled, true)
        {
            effects.report(Event::Checked { topic: &topic.name });
        }
    }

    /// `header` is `None` if no answer will come.
    pub(super) fn check_answered(
        &mut self,
        now: Millis,
        call: Call<Peer>,
        header: Option<&Header<'_>>,
        effects: &mut impl Effects,
    ) -> Option<Body<S>> {
        let header = header.filter(|header| header.code() != response::BUSY);
        let is_about_filter = S::SQL && self.checker.is_about_filter;
        let step = self.checked_access().map(|access| access.step);
        let Some(header) = header else {
            self.check_failed(now);
            return None;
        };
        match (header.code(), step) {
            _ if is_about_filter => self.filter_judged(now, header, effects),
            (response::SUCCESS, Some(Step::Kind)) => return Some(Body::facts(call)),
            (response::TOPIC_NOT_FOUND, Some(Step::Kind)) => self.check_failed(now),
            (response::UNSUPPORTED, Some(Step::Kind)) => {
                self.kind_learned(now, TopicKind::Plain, effects)
            }
            // ACL 2.0 tells only a user who has the right to get.
            (_, Some(Step::Kind)) => self.kind_learned(now, TopicKind::Unknown, effects),
            _ => self.access_judged(now, header, effects),
        }
        None
    }

    /// What the check in flight is about, unless that broker has left the topic's route.
    fn checked_access(&mut self) -> Option<&mut Access> {
        let Peer::Broker(broker, _) = self.checker.exchange.call?.peer else {
            return None;
        };
        let legs = &mut self
            .topics
            .get_mut(usize::from(self.checker.topic))?
            .route
            .legs;
        Some(&mut legs.iter_mut().find(|leg| leg.broker == broker)?.access)
    }

    fn check_failed(&mut self, now: Millis) {
        let topic = self.topics.get_mut(usize::from(self.checker.topic));
        if S::SQL && self.checker.is_about_filter {
            self.checker.turn = self.checker.turn.wrapping_add(1);
            if let Some(proposal) = topic.and_then(|topic| topic.proposal.as_mut()) {
                proposal.due = now + RETRY_MS;
            }
        } else if let Some(access) = self.checked_access() {
            access.due = now
                + if access.is_judged() {
                    RECHECK_MS
                } else {
                    RETRY_MS
                };
        }
        self.checker.exchange.call = None;
        self.checker.exchange.pace.fail(now);
    }

    /// Ends the check in flight, which a broker has answered, and returns that broker.
    fn end_check(&mut self) -> Option<u16> {
        self.checker.exchange.pace.succeed(0);
        self.slots.reconsider();
        match self.checker.exchange.call.take()?.peer {
            Peer::Broker(broker, _) => Some(broker),
            Peer::NameServer(_) => None,
        }
    }

    fn refuse(&mut self, refusal: Refusal, effects: &mut impl Effects) {
        let topic = self.topics.get(usize::from(self.checker.topic));
        let topic = topic.map(|topic| &*topic.name);
        effects.report(Event::Refused { refusal, topic });
    }

    fn access_judged(&mut self, now: Millis, header: &Header<'_>, effects: &mut impl Effects) {
        let reply = Reply::from_header(header);
        let is_ban = matches!(reply.forbidden_type, Some(4 | 5))
            || (reply.code == response::NO_PERMISSION && header.remark().contains(BROADCAST_BAN));
        let mut refusal = classify(header);
        if let Some(access) = self.checked_access() {
            // Any other refusal reaches the queues' own pulls. They keep their place through it, as
            // when a key has expired and is about to be replaced.
            refusal = refusal.filter(|_| is_ban || access.step != Step::Allowed);
            match refusal {
                Some(_) => access.go(Step::Refused, now + RECHECK_MS),
                None if access.step == Step::Allowed || reply.is_from_4x() => {
                    access.go(Step::Allowed, now + BAN_CHECK_MS)
                }
                None => access.go(Step::Kind, 0),
            }
        }
        if let (Some(broker), Some(refusal)) = (self.end_check(), refusal) {
            self.slots.reassign(self.checker.topic, Some(broker));
            self.refuse(refusal, effects);
        }
    }

    pub(super) fn kind_learned(
        &mut self,
        now: Millis,
        kind: TopicKind,
        effects: &mut impl Effects,
    ) {
        let index = self.checker.topic;
        let is_sql = self
            .topics
            .get(usize::from(index))
            .is_some_and(|topic| topic.filter.is_sql);
        let is_refused = S::SQL && is_sql && kind == TopicKind::Batched;
        let former = self.checked_access().map(|access| {
            match is_refused {
                true => access.go(Step::Refused, now + RECHECK_MS),
                false => access.go(Step::Allowed, now + BAN_CHECK_MS),
            }
            core::mem::replace(&mut access.kind, kind)
        });
        if let Some(broker) = self.end_check().filter(|_| former != Some(kind)) {
            self.slots.reassign(index, Some(broker));
        }
        if is_refused {
            self.refuse(Refusal::SqlOnBatches, effects);
        }
    }

    /// A broker that could not parse a filter would match everything by it, so nothing is pulled
    /// with one that it has not accepted.
    fn filter_judged(&mut self, now: Millis, header: &Header<'_>, effects: &mut impl Effects) {
        let index = self.checker.topic;
        let Some(topic) = self.topics.get_mut(usize::from(index)) else {
            return;
        };
        let has_batches = topic
            .route
            .legs
            .iter()
            .any(|leg| leg.access.kind == TopicKind::Batched);
        match classify(header).or(has_batches.then_some(Refusal::SqlOnBatches)) {
            Some(refusal) => {
                if let Some(proposal) = &mut topic.proposal {
                    proposal.due = now + RECHECK_MS;
                }
                self.refuse(refusal, effects);
                self.settle(index, effects);
            }
            None if header.code() != response::SUCCESS => return self.check_failed(now),
            None => {
                if let Some(proposal) = topic.proposal.take() {
                    self.adopt_filter(index, proposal.filter);
                }
            }
        }
        self.end_check();
    }

    /// One of the topic's brokers that has a fit replica. Another `turn` gives another, if there is one.
    pub(super) fn peer_of(
        &self,
        topic: &Topic<S>,
        turn: u8,
        replica_of: fn(&Broker<S>) -> Option<u8>,
    ) -> Option<Peer> {
        let legs = &topic.route.legs;
        (0..legs.len()).find_map(|step| {
            let broker = legs.get((step + usize::from(turn)) % legs.len())?.broker;
            let replica = replica_of(self.brokers.get(usize::from(broker))?)?;
            Some(Peer::Broker(broker, replica))
        })
    }
}
