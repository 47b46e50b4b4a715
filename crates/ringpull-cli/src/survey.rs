//! What the brokers and the members say about one group.

use std::collections::{BTreeMap, BTreeSet};

use ringpull::admin::{self, Admin, Group, MemberReport, Queue, Route};

#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// The view of each broker that answered, by the broker's name.
    pub(crate) views: BTreeMap<String, Group>,
    /// The brokers among those for which a slave answered, by name.
    pub(crate) slaves: BTreeSet<String>,
    /// The brokers that did not, by name.
    pub(crate) failures: BTreeMap<String, admin::Error>,
    /// Each member's own account, by client id.
    pub(crate) reports: BTreeMap<String, admin::Result<MemberReport>>,
}

impl Survey {
    pub(crate) fn take(admin: &mut Admin, cluster: &Route, group: &str) -> Self {
        let mut survey = Self::default();
        for broker in &cluster.brokers {
            match admin.group(broker.address(), group) {
                Ok(view) => {
                    for member in &view.members {
                        let ask = || admin.member_report(broker.address(), group, &member.id);
                        survey.reports.entry(member.id.clone()).or_insert_with(ask);
                    }
                    if broker.master().is_none() {
                        survey.slaves.insert(broker.name.clone());
                    }
                    survey.views.insert(broker.name.clone(), view);
                }
                Err(error) => {
                    survey.failures.insert(broker.name.clone(), error);
                }
            }
        }
        survey
    }

    pub(crate) fn is_broadcast(&self) -> bool {
        self.views.values().any(|view| view.broadcast)
    }

    /// The members that gave an account of themselves.
    pub(crate) fn answers(&self) -> impl Iterator<Item = (&str, &MemberReport)> {
        (self.reports.iter()).filter_map(|(id, report)| Some((&**id, report.as_ref().ok()?)))
    }

    /// Whether a queue without an owner may yet belong to a member that did not answer.
    pub(crate) fn has_silent_members(&self) -> bool {
        self.reports.values().any(Result::is_err)
    }

    /// The members that say they read `queue`.
    pub(crate) fn owners(&self, queue: &Queue) -> Vec<&str> {
        let owners = self
            .answers()
            .filter(|(_, report)| report.queues.contains(queue));
        owners.map(|(id, _)| id).collect()
    }

    /// Every topic that a live member subscribes to.
    pub(crate) fn topics(&self) -> BTreeSet<&str> {
        let known = self.views.values().map(|view| &view.subscriptions);
        let told = self.answers().map(|(_, report)| &report.subscriptions);
        let subscriptions = known.chain(told).flatten();
        subscriptions
            .map(|subscription| &*subscription.topic)
            .collect()
    }
}
