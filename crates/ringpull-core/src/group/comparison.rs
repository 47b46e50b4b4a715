//! Comparing our subscriptions with those that a broker holds for the group, to warn of a mismatch.

use super::caller::Caller;
use super::effects::{Effects, Event};
use super::heartbeat::{Brokers, joined_replica};
use super::topic::Topic;
use crate::call::{Exchange, Millis, Peer, Wake};
use crate::filter::tags;
use crate::storage::{Full, List};
use crate::tables::Storage;
use crate::wire::{Request, Subscription};

/// Long enough after a change of members for a Java member to have sent its subscription anew.
const AFTER_CHANGE_MS: Millis = 2000;
const INTERVAL_MS: Millis = 60_000;

/// The one request for the group's subscriptions in flight.
#[derive(Default)]
pub(super) struct Comparison {
    pub(super) exchange: Exchange<Peer>,
}

impl Comparison {
    pub(super) fn members_changed(&mut self, now: Millis) {
        self.exchange.succeed(now + AFTER_CHANGE_MS);
    }

    pub(super) fn poll<S: Storage>(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        brokers: &Brokers<S>,
        wake: &mut Wake,
    ) {
        let mut shared = (0..)
            .zip(brokers.iter())
            .filter(|(_, broker)| broker.state.len() > 1);
        let peer =
            shared.find_map(|(index, broker)| Some(Peer::Broker(index, joined_replica(broker)?)));
        if let Some(peer) = peer.filter(|_| self.exchange.is_ready(wake)) {
            let group = &caller.identity.group;
            self.exchange
                .begin(caller.call(peer, brokers, &Request::Connections { group }));
        }
    }

    pub(super) fn answered(&mut self, now: Millis) {
        self.exchange.end();
        self.exchange.succeed(now + INTERVAL_MS);
    }
}

/// Compares one of the group's subscriptions with ours, and adds the index of ours to `seen`.
pub(super) fn compare<S: Storage>(
    theirs: Subscription<'_>,
    topics: &[Topic<S>],
    seen: &mut impl List<usize>,
    effects: &mut impl Effects,
) -> Result<(), Full> {
    let index = topics
        .iter()
        .position(|topic| topic.is_subscribed() && topic.name() == theirs.topic);
    let ours = index
        .and_then(|index| topics.get(index))
        .map(Topic::subscription);
    let within = |a: &str, b: &str| tags(a).all(|tag| tags(b).any(|other| other == tag));
    let is_same = ours.is_some_and(
        |Subscription {
             expression, sql, ..
         }| {
            expression == theirs.expression
                || (!sql
                    && within(expression, theirs.expression)
                    && within(theirs.expression, expression))
        },
    );
    if !is_same {
        effects.report(Event::Mismatch {
            topic: theirs.topic,
            ours: ours.map(|ours| ours.expression),
            theirs: Some(theirs.expression),
        });
    }
    index
        .filter(|index| !seen.contains(index))
        .map_or(Ok(()), |index| seen.try_push(index))
}

/// Any member's heartbeat deletes the topics that it lacks from the group's table.
pub(super) fn report_lacking<S: Storage>(
    topics: &[Topic<S>],
    seen: &[usize],
    effects: &mut impl Effects,
) {
    for (index, topic) in topics.iter().enumerate() {
        if topic.is_announced() && !seen.contains(&index) {
            effects.report(Event::Mismatch {
                topic: topic.name(),
                ours: Some(topic.subscription().expression),
                theirs: None,
            });
        }
    }
}
