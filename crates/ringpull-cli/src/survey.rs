//! What the brokers and the members say about one group.

use std::collections::{BTreeMap, BTreeSet};

use ringpull::admin::{
    self, Admin, Endpoint, ErrorKind, Group, MemberReport, Progress, Queue, QueueReport, Route,
};

use crate::failures::Failures;

#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// The view of each broker that answered, by the broker's name.
    pub(crate) views: BTreeMap<String, Group>,
    /// The brokers among those for which a slave answered, by name.
    pub(crate) slaves: BTreeSet<String>,
    /// The brokers that did not.
    pub(crate) failures: Failures,
    /// Each member's own account, by client id.
    pub(crate) reports: BTreeMap<String, admin::Result<MemberReport>>,
}

impl Survey {
    pub(crate) fn take(admin: &mut Admin, cluster: &Route, group: &str) -> Self {
        let mut survey = Self::default();
        for broker in &cluster.brokers {
            let view = survey.ask(admin, broker.address(), group);
            if let Some(view) = survey.failures.note(&broker.name, view) {
                if broker.master().is_none() {
                    survey.slaves.insert(broker.name.clone());
                }
                survey.views.insert(broker.name.clone(), view);
            }
        }
        survey
    }

    fn ask(&mut self, admin: &mut Admin, broker: &Endpoint, group: &str) -> admin::Result<Group> {
        let view = admin.group(broker, group)?;
        let mut ids = Vec::from_iter(view.members.iter().map(|member| &*member.id));
        ids.dedup();
        ids.retain(|&id| !self.reports.contains_key(id));
        let reports = admin.member_reports(broker, group, &ids)?;
        (self.reports).extend(ids.into_iter().map(str::to_owned).zip(reports));
        Ok(view)
    }

    /// The group's queues on the brokers that answered, in order: those of `topic`, or else of every
    /// topic that it subscribes to or has an offset in. A broadcasting group has none.
    pub(crate) fn progress(
        &mut self,
        admin: &mut Admin,
        brokers: &Route,
        group: &str,
        topic: Option<&str>,
    ) -> Vec<Progress> {
        let mut by_broker = Vec::new();
        for broker in &brokers.brokers {
            if self.views.contains_key(&broker.name) && !self.is_broadcast() {
                let found = admin::progress(admin, broker.address(), group, topic);
                by_broker.extend(
                    self.failures
                        .note(&broker.name, found)
                        .map(|it| (broker, it)),
                );
            }
        }
        // Unasked, a broker leaves out topics in which nothing has been committed on it yet.
        let mut topics = BTreeSet::new();
        if topic.is_none() {
            let committed = by_broker.iter().flat_map(|(_, found)| found);
            topics.extend(committed.map(|it| it.queue.topic.clone()));
            topics.extend(self.topics().into_iter().map(str::to_owned));
        }
        let mut queues = Vec::new();
        for (broker, mut found) in by_broker {
            for topic in &topics {
                if found.iter().all(|known| known.queue.topic != *topic) {
                    match admin::progress(admin, broker.address(), group, Some(topic)) {
                        Err(error) if error.kind() == ErrorKind::NotFound => {}
                        more => found
                            .extend(self.failures.note(&broker.name, more).into_iter().flatten()),
                    }
                }
            }
            if let Err(error) = admin::add_ages(admin, broker.address(), group, &mut found) {
                tracing::info!(%error, "the age of waiting messages is unknown");
            }
            queues.extend(found);
        }
        queues.sort_by(|a, b| a.queue.cmp(&b.queue));
        queues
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
        self.accounts(queue).map(|(id, _)| id).collect()
    }

    /// The same, each with what it says of the queue.
    pub(crate) fn accounts(&self, queue: &Queue) -> impl Iterator<Item = (&str, &QueueReport)> {
        (self.answers()).filter_map(|(id, report)| Some((id, report.queues.get(queue)?)))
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
