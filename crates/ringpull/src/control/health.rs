//! Keeps the group's standing problems where `health` can read them.

use std::collections::BTreeMap;

use ringpull_core::machine::group::Trouble;

use super::Control;
use crate::{Error, Problem};

/// The latest refusal of each topic, and under `None` that of a heartbeat.
pub(super) type Refusals = BTreeMap<Option<String>, Error>;

impl Control {
    pub(super) fn publish_problems(&mut self) {
        let (mut problems, mut standing) = (Vec::new(), Refusals::new());
        for trouble in self.group.troubles() {
            let subject = match trouble {
                Trouble::NoNameServer => {
                    problems.push(Problem::NoNameServer(self.port.describe_name_servers()));
                    continue;
                }
                Trouble::TopicMissing(topic) => {
                    problems.push(Problem::TopicMissing(topic.to_owned()));
                    continue;
                }
                Trouble::NotAccepted(topic) => Some(topic.to_owned()),
                Trouble::NotJoined(broker) => {
                    problems.push(Problem::BrokerUnavailable(broker.to_owned()));
                    None
                }
            };
            standing.extend(self.refusals.remove_entry(&subject));
        }
        let refusals = standing.values().chain(self.late_refusals.values());
        problems.extend(refusals.cloned().map(Problem::Refused));
        self.refusals = standing;
        let mut stage = self.port.shared.life.stage();
        (stage.problems, stage.has_joined) = (problems, self.port.has_started);
        // Only now, so that `health` is true from the moment that `start` returns.
        if !stage.has_started && (self.port.has_started || self.port.starts_anyway) {
            drop(stage);
            self.port.shared.life.start();
        }
    }
}
