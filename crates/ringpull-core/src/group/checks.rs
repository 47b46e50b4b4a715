//! Checks of a subscription, one at a time: that a broker accepts its filter, that each broker lets
//! the group read the topic, and how each stores it.

use super::access::{self, RECHECK_MS, RETRY_MS, State as AccessState, Verdict};
use super::caller::Caller;
use super::effects::{Effects, Refusal};
use super::heartbeat::{Brokers, is_unreachable, joined_replica};
use super::topic::Topic;
use super::topic_route::{BrokerQueues, State as RouteState};
use crate::call::{Exchange, Millis, Peer, Wake};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Header, Request, TopicKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Question {
    #[default]
    Access,
    Kind,
    Filter,
}

/// What a check found. The default is nothing of note.
#[derive(Default)]
pub(super) struct Finding {
    pub(super) refusal: Option<Refusal>,
    /// This broker's queues must be given up, or taken anew as another kind.
    pub(super) outdated_on: Option<u16>,
    /// The proposed filter is now the topic's.
    pub(super) is_accepted: bool,
}

/// The one check in flight.
#[derive(Default)]
pub(super) struct Checker {
    pub(super) exchange: Exchange<Peer>,
    topic: u16,
    broker: u16,
    question: Question,
    /// Picks another broker to judge a filter.
    turn: u8,
}

impl Checker {
    /// The topic that the last check was about.
    pub(super) fn topic(&self) -> u16 {
        self.topic
    }

    /// The topic's entry has a new meaning, so an answer on its way no longer counts.
    pub(super) fn forget(&mut self, topic: u16) {
        if self.topic == topic {
            self.exchange.end();
        }
    }

    /// Sends the topic's next check, if one is due.
    pub(super) fn poll<S: Storage>(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        (index, topic): (u16, &mut Topic<S>),
        brokers: &Brokers<S>,
        wake: &mut Wake,
    ) -> Option<()> {
        if has_heard_enough(topic, brokers) {
            topic.settle();
        }
        if self.exchange.is_in_flight() {
            return None;
        }
        let (client_id, group) = (&*caller.identity.client_id, &*caller.identity.group);
        let (question, broker, replica, request);
        let parts = topic.route.brokers();
        if let Some((subscription, due)) = topic.proposal()
            && let Some(part) = parts.get(usize::from(self.turn) % parts.len().max(1))
            && wake.reached(due)
        {
            // This needs no membership, so the filter can be judged before any heartbeat.
            (question, broker) = (Question::Filter, part.broker);
            replica = brokers.get(broker)?.replicas().next()?.0;
            request = Request::CheckFilter {
                client_id,
                group,
                subscription,
            };
        } else {
            let mut judges = topic.route.judges().filter(|_| topic.is_announced());
            let part;
            (part, replica) = judges.find_map(|part| {
                let replica = joined_replica(brokers.get(part.broker)?)?;
                // No ban shows through a proxy, so a broker that allows is not asked again.
                let is_final =
                    caller.is_behind_proxy && part.access.state() == AccessState::Allowed;
                (!is_final && wake.reached(part.access.due())).then_some((part, replica))
            })?;
            let (subscription, topic) = (topic.subscription(), topic.name());
            broker = part.broker;
            (question, request) = match part.access.state() {
                AccessState::AskingKind => (Question::Kind, Request::TopicConfig { topic }),
                _ if caller.is_behind_proxy => {
                    (Question::Access, Request::knock(group, subscription))
                }
                _ => (Question::Access, Request::CheckAccess { group, topic }),
            };
        }
        (self.topic, self.broker, self.question) = (index, broker, question);
        let peer = Peer::Broker(broker, replica);
        self.exchange.begin(caller.call(peer, brokers, &request));
        Some(())
    }

    /// Whether a successful reply has a body, whose kind of topic goes to [`Checker::kind_learned`].
    pub(super) fn needs_body(&self) -> bool {
        self.question == Question::Kind
    }

    /// `header` is `None` if no answer will come.
    pub(super) fn answered<S: Storage>(
        &mut self,
        topic: &mut Topic<S>,
        header: Option<&Header<'_>>,
        now: Millis,
    ) -> Finding {
        let Some(header) = header.filter(|header| header.code() != response::BUSY) else {
            return self.unanswered(topic, now);
        };
        match (self.question, header.code()) {
            (Question::Filter, _) if S::IS_HOST => self.filter_judged(topic, header, now),
            (Question::Kind, response::TOPIC_NOT_FOUND) => self.unanswered(topic, now),
            // A proxy does not pass the question on, and ACL 2.0 tells only a user who has the right to
            // get. A 4.9 broker, which has one kind, is not asked.
            (Question::Kind, _) => self.kind_learned(topic, TopicKind::Unknown, now),
            _ => {
                let access = topic.route.access_mut(self.broker);
                let refusal = access.and_then(|access| access.judged(Verdict::of(header), now));
                self.found(refusal, refusal.is_some())
            }
        }
    }

    pub(super) fn kind_learned<S: Storage>(
        &mut self,
        topic: &mut Topic<S>,
        kind: TopicKind,
        now: Millis,
    ) -> Finding {
        let is_sql = topic.subscription().sql;
        let access = topic.route.access_mut(self.broker);
        let has_changed = access.as_ref().is_some_and(|access| access.kind() != kind);
        self.found(
            access.and_then(|access| access.kind_learned(kind, is_sql, now)),
            has_changed,
        )
    }

    /// A broker that could not parse a filter would match everything by it, so nothing is pulled
    /// with one that it has not accepted.
    fn filter_judged<S: Storage>(
        &mut self,
        topic: &mut Topic<S>,
        header: &Header<'_>,
        now: Millis,
    ) -> Finding {
        let has_batches = |part: &BrokerQueues| part.access.kind() == TopicKind::Batched;
        let has_batches = topic.route.brokers().iter().any(has_batches);
        let refusal = access::classify(header).or(has_batches.then_some(Refusal::SqlOnBatches));
        if refusal.is_some() {
            topic.postpone_proposal(now + RECHECK_MS);
            topic.settle();
        } else if header.code() != response::SUCCESS {
            return self.unanswered(topic, now);
        }
        Finding {
            is_accepted: refusal.is_none() && topic.accept_proposal(),
            ..self.found(refusal, false)
        }
    }

    fn found(&mut self, refusal: Option<Refusal>, is_outdated: bool) -> Finding {
        self.exchange.end();
        self.exchange.succeed(0);
        Finding {
            refusal,
            outdated_on: is_outdated.then_some(self.broker),
            is_accepted: false,
        }
    }

    fn unanswered<S: Storage>(&mut self, topic: &mut Topic<S>, now: Millis) -> Finding {
        if S::IS_HOST && self.question == Question::Filter {
            self.turn = self.turn.wrapping_add(1);
            topic.postpone_proposal(now + RETRY_MS);
        } else if let Some(access) = topic.route.access_mut(self.broker) {
            access.unanswered(now);
        }
        self.exchange.end();
        self.exchange.fail(now);
        Finding::default()
    }
}

/// Whether every broker that lists us has judged the topic, or none can.
fn has_heard_enough<S: Storage>(topic: &Topic<S>, brokers: &Brokers<S>) -> bool {
    let (mut has_verdict, mut is_awaited, mut is_out_of_reach) =
        (false, false, topic.route.is_known());
    for part in topic.route.judges() {
        let (broker, is_judged) = (brokers.get(part.broker), part.access.is_judged());
        has_verdict |= is_judged;
        is_awaited |= !is_judged && broker.and_then(joined_replica).is_some();
        is_out_of_reach &= broker.is_none_or(is_unreachable);
    }
    is_out_of_reach
        || topic.route.state() == RouteState::Missing
        || (has_verdict && !is_awaited && topic.proposal().is_none())
}
