//! Checks of a subscription: that a broker accepts it, and that the other members share it.

use super::routes::Leg;
use super::{Event, Group, Peer, Port, Refusal, Topic};
use crate::machine::call::{Exchange, Wake};
use crate::machine::{Millis, Storage};
use crate::storage::{Full, List};
use crate::wire::{Header, Reply, Request, code::response};

const RECHECK_MS: Millis = 3000;
/// Long enough after a change of members for a Java member to have sent its subscription anew.
const COMPARE_AFTER_CHANGE_MS: Millis = 2000;
const COMPARE_INTERVAL_MS: Millis = 60_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Access,
    Filter,
    Passed,
}

/// How far one topic's check has come.
#[derive(Clone, Copy, Default)]
pub(super) struct Check {
    step: Step,
    due: Millis,
    /// Whoever waited for the outcome need wait no longer.
    pub(super) is_settled: bool,
}

impl Check {
    pub(super) const PASSED: Self = Self {
        step: Step::Passed,
        due: 0,
        is_settled: true,
    };

    pub(super) fn has_passed(self) -> bool {
        self.step == Step::Passed
    }
}

#[derive(Default)]
pub(super) struct Checker {
    pub(super) exchange: Exchange<Peer>,
    topic: u16,
    turn: u8,
    pub(super) comparison: Exchange<Peer>,
}

impl Checker {
    pub(super) fn forget(&mut self, topic: u16) {
        if self.topic == topic {
            self.exchange.call = None;
        }
    }

    pub(super) fn compare_soon(&mut self, now: Millis) {
        self.comparison.pace.succeed(now + COMPARE_AFTER_CHANGE_MS);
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
            None if says(&["Group:", "group:", "subscription group"]) => Refusal::Group,
            None if says(&["Topic:", "topic:", "pulling message is forbidden"]) => Refusal::Topic,
            None => Refusal::Credentials,
        },
    })
}

impl<S: Storage> Group<S> {
    /// Whether a topic's check is over, or cannot be made now.
    pub fn is_checked(&self, topic: &str) -> bool {
        self.topics
            .iter()
            .all(|known| *known.name != *topic || known.check.is_settled)
    }

    pub(super) fn poll_checks(&mut self, wake: &mut Wake, port: &mut impl Port) {
        for index in 0..self.topics.len() {
            self.poll_check(index, wake, port);
        }
        if S::DIAGNOSTICS && !self.settings.broadcast {
            self.poll_comparison(wake, port);
        }
    }

    fn poll_check(&mut self, index: usize, wake: &mut Wake, port: &mut impl Port) {
        let Some(topic) = self
            .topics
            .get(index)
            .filter(|topic| topic.is_subscribed && !topic.check.has_passed())
        else {
            return;
        };
        // A broker on which the topic is write-only would refuse what the others allow.
        let is_readable = topic.route.legs.iter().any(|leg| leg.queues > 0);
        let may_judge = |leg: &Leg| leg.queues > 0 || !is_readable;
        let Some(peer) = self.joined_peer(topic, self.checker.turn, may_judge) else {
            let mut brokers = topic
                .route
                .legs
                .iter()
                .filter_map(|leg| self.brokers.get(usize::from(leg.broker)));
            if topic.route.is_missing
                || (topic.route.is_known && brokers.all(|broker| broker.is_unreachable()))
            {
                self.settle(index, port);
            }
            return;
        };
        if self.checker.exchange.call.is_some() || !wake.reached(topic.check.due) {
            return;
        }
        let opaque = self.next_opaque();
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        let (client_id, group, subscription) = (
            &*self.identity.client_id,
            &*self.identity.group,
            topic.subscription(),
        );
        let request = match topic.check.step {
            Step::Filter => Request::CheckFilter {
                client_id,
                group,
                subscription,
            },
            // The broker checks every permission before it finds that no queue has this id. A pull
            // of a real queue could swallow an operator's reset.
            _ => Request::Pull {
                group,
                subscription,
                queue_id: -1,
                offset: 0,
                max_messages: 1,
                hold_ms: 0,
            },
        };
        self.checker.exchange.call = Some(self.call(wake.now, peer, opaque, &request, port));
        self.checker.topic = index as u16;
    }

    pub(super) fn check_answered(
        &mut self,
        now: Millis,
        header: Option<&Header<'_>>,
        port: &mut impl Port,
    ) {
        self.checker.exchange.call = None;
        let index = usize::from(self.checker.topic);
        let Some(topic) = self.topics.get_mut(index) else {
            return;
        };
        let code = header
            .map(Header::code)
            .filter(|&code| code != response::BUSY);
        if let Some(refusal) = header.and_then(classify) {
            topic.check.due = now + RECHECK_MS;
            port.report(Event::Refused {
                refusal,
                topic: Some(&topic.name),
            });
        } else if code.is_none()
            || (topic.check.step == Step::Filter && code != Some(response::SUCCESS))
        {
            topic.check.due = now + 200;
            self.checker.turn = self.checker.turn.wrapping_add(1);
            return;
        } else if topic.check.step == Step::Access && topic.is_sql {
            // A filter that does not parse would match everything.
            topic.check.step = Step::Filter;
            return;
        } else {
            topic.check.step = Step::Passed;
        }
        self.settle(index, port);
    }

    fn settle(&mut self, index: usize, port: &mut impl Port) {
        if let Some(topic) = self
            .topics
            .get_mut(index)
            .filter(|topic| !topic.check.is_settled)
        {
            topic.check.is_settled = true;
            port.report(Event::Checked { topic: &topic.name });
        }
    }

    /// One of the topic's brokers that lists us. Another `turn` gives another, if there is one.
    pub(super) fn joined_peer(
        &self,
        topic: &Topic<S>,
        turn: u8,
        is_fit: impl Fn(&Leg) -> bool,
    ) -> Option<Peer> {
        let legs = &topic.route.legs;
        (0..legs.len()).find_map(|step| {
            let leg = legs.get((step + usize::from(turn)) % legs.len());
            let broker = leg.filter(|leg| is_fit(leg))?.broker;
            Some(Peer::Broker(
                broker,
                self.brokers.get(usize::from(broker))?.joined_replica()?,
            ))
        })
    }

    fn poll_comparison(&mut self, wake: &mut Wake, port: &mut impl Port) {
        let mut shared = (0..)
            .zip(self.brokers.iter())
            .filter(|(_, broker)| broker.members.len() > 1);
        let peer =
            shared.find_map(|(index, broker)| Some(Peer::Broker(index, broker.joined_replica()?)));
        if let Some(peer) = peer.filter(|_| self.checker.comparison.is_ready(wake)) {
            let opaque = self.next_opaque();
            let request = Request::Connections {
                group: &self.identity.group,
            };
            self.checker.comparison.call = Some(self.call(wake.now, peer, opaque, &request, port));
        }
    }

    pub(super) fn comparison_answered(&mut self, now: Millis) {
        self.checker.comparison.call = None;
        self.checker
            .comparison
            .pace
            .succeed(now + COMPARE_INTERVAL_MS);
    }

    pub(super) fn compare_subscription(
        &self,
        name: &str,
        theirs: &str,
        seen: &mut S::Topics<u16>,
        port: &mut impl Port,
    ) -> Result<(), Full> {
        let known = (0..)
            .zip(self.topics.iter())
            .find(|(_, topic)| topic.is_subscribed && *topic.name == *name);
        let is_same = known.is_some_and(|(_, topic)| {
            let within = |a: &str, b: &str| {
                crate::filter::tags(a).all(|tag| crate::filter::tags(b).any(|other| other == tag))
            };
            let ours = &*topic.expression;
            ours == theirs || (!topic.is_sql && within(ours, theirs) && within(theirs, ours))
        });
        if !is_same {
            let ours = known.map(|(_, topic)| &*topic.expression);
            port.report(Event::Mismatch {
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
    pub(super) fn report_lacking(&self, seen: &[u16], port: &mut impl Port) {
        for (index, topic) in (0..).zip(self.topics.iter()) {
            if topic.is_subscribed && !seen.contains(&index) {
                port.report(Event::Mismatch {
                    topic: &topic.name,
                    ours: Some(&topic.expression),
                    theirs: None,
                });
            }
        }
    }
}
