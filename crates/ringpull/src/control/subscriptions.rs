//! Subscriptions that await a broker's verdict, and the refusals that `health` shows.

use std::collections::BTreeMap;
use std::sync::mpsc;

use ringpull_core::unstable::{Group, Host, group};

use super::links::Links;
use super::report::Reporter;
use crate::base::error::Error;
use crate::base::life::Phase;
use crate::base::subscription::Subscription;
use crate::mail::{LoopCommand, Mail};
use crate::observe::health::Problem;

/// A subscription made while running, whose maker waits to hear that a broker accepts it.
struct Proposal {
    verdict: mpsc::Sender<Result<(), Error>>,
    /// The topic was not subscribed to before, so a refusal ends the subscription.
    is_new: bool,
    /// The loops may still be reading the topic through another filter.
    replaces_filter: bool,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    /// By topic.
    pending: BTreeMap<String, Proposal>,
    /// The latest refusal of each topic, and under `None` that of a heartbeat. Each is kept for as
    /// long as the machine reports its problem.
    refusals: BTreeMap<Option<String>, Error>,
    /// By topic, the refusals that came after `subscribe` had returned. Each is kept until the user
    /// next changes that subscription.
    late_refusals: BTreeMap<String, Error>,
}

impl Subscriptions {
    pub(super) fn subscribe(
        &mut self,
        group: &mut Group<Host>,
        subscription: &Subscription,
        epoch_ms: i64,
        verdict: mpsc::Sender<Result<(), Error>>,
    ) {
        let (topic, wanted) = (&subscription.topic, subscription.made_at(epoch_ms));
        let is_new = !group.subscriptions().any(|known| known.topic == topic)
            || self
                .pending
                .get(topic)
                .is_some_and(|earlier| earlier.is_new);
        self.late_refusals.remove(topic);
        self.refusals.remove(&Some(topic.clone()));
        // The loops may still read a topic that was just unsubscribed, so those count too.
        let replaces_filter = (0..)
            .map_while(|topic| group.subscription(topic))
            .filter(|known| known.topic == topic)
            .any(|known| (known.expression, known.sql) != (wanted.expression, wanted.sql));
        if group.subscribe(wanted).is_err() {
            let error = Error::invalid("topic", topic, "there are too many subscriptions");
            let _ = verdict.send(Err(error));
        } else {
            let proposal = Proposal {
                verdict,
                is_new,
                replaces_filter,
            };
            self.pending.insert(topic.clone(), proposal);
        }
    }

    pub(super) fn unsubscribe(&mut self, group: &mut Group<Host>, topic: &str) {
        self.pending.remove(topic);
        self.late_refusals.remove(topic);
        group.unsubscribe(topic);
    }

    /// A refusal fails the start or the `subscribe` that waits for it. A later one is logged.
    pub(super) fn handle_refusals(&mut self, group: &mut Group<Host>, reporter: &mut Reporter) {
        for refused in reporter.take_refusals() {
            let error = refused.to_error(group);
            if !matches!(reporter.phase(), Phase::Running) {
                return reporter.stop(Err(error));
            }
            // A change of tags needs no verdict and is in force already, so it is not what was refused.
            let is_concerned = |topic: &String, pending: &mut Proposal| {
                refused.topic.as_ref().is_none_or(|named| named == topic)
                    && (pending.is_new || group.proposal(topic).is_some())
            };
            let concerned: Vec<_> = self.pending.extract_if(.., is_concerned).collect();
            if concerned.is_empty() {
                reporter.log_refusal(&error);
                self.refusals.insert(refused.topic.clone(), error.clone());
            }
            for (topic, pending) in concerned {
                if pending.is_new {
                    group.unsubscribe(&topic);
                } else {
                    group.withdraw_proposal(&topic);
                }
                if pending.verdict.send(Err(error.clone())).is_err() {
                    reporter.log_refusal(&error);
                    self.late_refusals.insert(topic, error.clone());
                }
            }
        }
    }

    /// Answers for the subscriptions that brokers have accepted. Call it after the machine's poll,
    /// which has then revoked the queues of a changed filter.
    pub(super) fn confirm(&mut self, group: &Group<Host>, mail: &Mail) {
        for (_, pending) in self.pending.extract_if(.., |it, _| group.is_checked(it)) {
            if pending.replaces_filter {
                // A loop that has not seen its revocations would skip what only the new filter
                // wants. So `subscribe` returns only when every loop has dropped its receipt.
                mail.tell_loops(|| LoopCommand::Receipt(pending.verdict.clone()));
            } else {
                let _ = pending.verdict.send(Ok(()));
            }
        }
    }

    /// What is wrong with the group now. Refusals that no longer stand are forgotten.
    pub(super) fn problems(&mut self, group: &Group<Host>, links: &Links) -> Vec<Problem> {
        let (mut problems, mut standing) = (Vec::new(), BTreeMap::new());
        for problem in group.problems() {
            match problem {
                group::Problem::NoNameServer => {
                    problems.push(Problem::NoNameServer(links.peers.describe_name_servers()))
                }
                group::Problem::TopicMissing(topic) => {
                    problems.push(Problem::TopicMissing(topic.to_owned()))
                }
                group::Problem::NotAccepted(topic) => {
                    standing.extend(self.refusals.remove_entry(&Some(topic.to_owned())))
                }
                group::Problem::NotJoined(broker) => {
                    problems.push(Problem::BrokerUnavailable(broker.to_owned()));
                    standing.extend(self.refusals.remove_entry(&None));
                }
            }
        }
        self.refusals = standing;
        let refusals = self.refusals.values().chain(self.late_refusals.values());
        problems.extend(refusals.cloned().map(Problem::Refused));
        problems
    }
}
