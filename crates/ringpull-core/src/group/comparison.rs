//! Comparing our subscriptions with those that a broker holds for the group, to warn of a mismatch.

use super::{Effects, Event, Group, Peer};
use crate::call::{Millis, Wake};
use crate::storage::{Full, List};
use crate::tables::Storage;
use crate::wire::Request;

/// Long enough after a change of members for a Java member to have sent its subscription anew.
const COMPARE_AFTER_CHANGE_MS: Millis = 2000;
const COMPARE_INTERVAL_MS: Millis = 60_000;

impl<S: Storage> Group<S> {
    pub(super) fn compare_soon(&mut self, now: Millis) {
        self.comparison.pace.succeed(now + COMPARE_AFTER_CHANGE_MS);
    }

    pub(super) fn poll_comparison(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let mut shared = (0..)
            .zip(self.brokers.iter())
            .filter(|(_, broker)| broker.members.len() > 1);
        let peer =
            shared.find_map(|(index, broker)| Some(Peer::Broker(index, broker.joined_replica()?)));
        if let Some(peer) = peer.filter(|_| self.comparison.is_ready(wake)) {
            let opaque = self.opaques.next();
            let request = Request::Connections {
                group: &self.identity.group,
            };
            self.comparison.call = Some(self.call(wake.now, peer, opaque, &request, effects));
        }
    }

    pub(super) fn comparison_answered(&mut self, now: Millis) {
        self.comparison.call = None;
        self.comparison.pace.succeed(now + COMPARE_INTERVAL_MS);
    }

    pub(super) fn compare_subscription(
        &self,
        name: &str,
        theirs: &str,
        seen: &mut S::Topics<u16>,
        effects: &mut impl Effects,
    ) -> Result<(), Full> {
        let known = (0..)
            .zip(self.topics.iter())
            .find(|(_, topic)| topic.is_subscribed && *topic.name == *name);
        let is_same = known.is_some_and(|(_, topic)| {
            let within = |a: &str, b: &str| {
                crate::filter::tags(a).all(|tag| crate::filter::tags(b).any(|other| other == tag))
            };
            let ours = &*topic.filter.expression;
            ours == theirs || (!topic.filter.is_sql && within(ours, theirs) && within(theirs, ours))
        });
        if !is_same {
            let ours = known.map(|(_, topic)| &*topic.filter.expression);
            effects.report(Event::Mismatch {
                topic: name,
                ours,
                theirs: Some(theirs),
            });
        }
        match known {
            Some((index, _)) if !seen.contains(&index) => seen.try_push(index),
            _ => Ok(()),
        }
    }

    /// Any member's heartbeat deletes the topics that it lacks from the group's table.
    pub(super) fn report_lacking(&self, seen: &[u16], effects: &mut impl Effects) {
        for (index, topic) in (0..).zip(self.topics.iter()) {
            if topic.is_subscribed && topic.is_announced && !seen.contains(&index) {
                effects.report(Event::Mismatch {
                    topic: &topic.name,
                    ours: Some(&topic.filter.expression),
                    theirs: None,
                });
            }
        }
    }
}
