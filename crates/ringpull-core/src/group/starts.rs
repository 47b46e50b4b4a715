//! Carries the requests of each topic's [start at the end](super::last), one at a time.

use super::caller::Caller;
use super::effects::{Effects, Event};
use super::heartbeat::{Brokers, is_unreachable};
use super::last::{Circumstances, Names, Readiness};
use super::topic::Topic;
use super::topic_route::State as RouteState;
use crate::call::{Destination, Exchange, Peer, Wake};
use crate::tables::Storage;
use crate::wire::{Facts, Reply};

/// The one such request in flight.
#[derive(Default)]
pub(super) struct Starter {
    pub(super) exchange: Exchange<Peer>,
    topic: u16,
}

impl Starter {
    /// The topic that the last request was about.
    pub(super) fn topic(&self) -> u16 {
        self.topic
    }

    /// The topic's queues have changed, so an answer on its way no longer counts.
    pub(super) fn forget(&mut self, topic: u16) {
        if self.topic == topic {
            self.exchange.end();
        }
    }

    /// `is_failing` if the requests that every start waits for fail. `has_share` if we have queues of
    /// the topic.
    pub(super) fn poll<S: Storage>(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects + ?Sized>,
        (index, topic): (u16, &mut Topic<S>),
        brokers: &Brokers<S>,
        (is_failing, has_share): (bool, bool),
        wake: &mut Wake,
    ) -> Option<()> {
        let readiness = match (topic.is_settled(), topic.is_readable()) {
            _ if topic.route.state() == RouteState::Missing => Readiness::Missing,
            (true, true) if topic.others().is_some() => Readiness::Ready { has_share },
            (true, false) => Readiness::Failing,
            _ if is_failing => Readiness::Failing,
            _ => Readiness::Pending,
        };
        if topic
            .start
            .wait(readiness, circumstances(caller, topic), wake)
        {
            caller.effects.report(Event::EndUnknown {
                topic: topic.name(),
            });
        }
        if self.exchange.is_in_flight() {
            return None;
        }
        let (index_of_broker, peer) =
            topic
                .start
                .poll(&topic.route, caller.settings.is_broadcast(), wake)?;
        let broker = brokers.get(index_of_broker)?;
        let name = topic.route.broker_name(brokers, index_of_broker)?;
        let names = Names {
            identity: caller.identity,
            subscription: topic.subscription(),
            broker: name,
        };
        let request = topic.start.request(&topic.route, names);
        self.topic = index;
        if topic.start.is_unlocking() {
            caller.unlock(peer, brokers, &request);
            topic.start.unlocked();
        } else if matches!(peer, Peer::LocalStore) {
            let to = Destination {
                broker: name,
                address: "",
            };
            self.exchange.begin(caller.call_at(peer, &to, &request));
        } else if is_unreachable(broker) {
            // Each topic would wait out the same silence.
            self.answered(caller, topic, None, None);
            wake.at(wake.now);
        } else {
            self.exchange.begin(caller.call(peer, brokers, &request));
        }
        Some(())
    }

    /// `reply` is `None` if no answer will come. `facts` are those of its body.
    pub(super) fn answered<S: Storage>(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects + ?Sized>,
        topic: &mut Topic<S>,
        reply: Option<&Reply>,
        facts: Option<Facts>,
    ) {
        self.exchange.end();
        let circumstances = circumstances(caller, topic);
        if topic
            .start
            .answered(reply, facts, &topic.route, circumstances)
        {
            caller.effects.report(Event::EndUnknown {
                topic: topic.name(),
            });
        }
    }
}

fn circumstances<S: Storage, E: ?Sized>(
    caller: &Caller<'_, S::Name, E>,
    topic: &Topic<S>,
) -> Circumstances {
    Circumstances {
        now: caller.now,
        patience_ms: caller.settings.start_patience_ms(),
        is_broadcast: caller.settings.is_broadcast(),
        has_java: topic.others().is_some_and(|others| others.unfenced),
    }
}
