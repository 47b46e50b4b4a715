//! Keeps the group's standing problems where `health` can read them.

use std::collections::BTreeMap;

use ringpull_core::unstable::group;

use super::Control;
use crate::api::health::Problem;
use crate::base::error::Error;

/// The latest refusal of each topic, and under `None` that of a heartbeat.
pub(super) type Refusals = BTreeMap<Option<String>, Error>;

impl Control {
    pub(super) fn update_problems(&mut self) {
        let (mut problems, mut standing) = (Vec::new(), Refusals::new());
        for problem in self.group.problems() {
            let subject = match problem {
                group::Problem::NoNameServer => {
                    problems.push(Problem::NoNameServer(self.effects.describe_name_servers()));
                    continue;
                }
                group::Problem::TopicMissing(topic) => {
                    problems.push(Problem::TopicMissing(topic.to_owned()));
                    continue;
                }
                group::Problem::NotAccepted(topic) => Some(topic.to_owned()),
                group::Problem::NotJoined(broker) => {
                    problems.push(Problem::BrokerUnavailable(broker.to_owned()));
                    None
                }
            };
            standing.extend(self.refusals.remove_entry(&subject));
        }
        let refusals = standing.values().chain(self.late_refusals.values());
        problems.extend(refusals.cloned().map(Problem::Refused));
        self.refusals = standing;
        let mut stage = self.effects.shared.life.stage();
        (stage.problems, stage.has_joined) = (problems, self.effects.has_started);
        // Only now, so that `health` is true from the moment that `start` returns.
        if !stage.has_started && (self.effects.has_started || self.effects.starts_anyway) {
            drop(stage);
            self.effects.shared.life.start();
        }
    }
}
