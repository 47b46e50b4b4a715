//! What the brokers and the members say about one group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ringpull::admin::{
    self, Admin, Broker, Endpoint, ErrorKind, Group, MemberReport, Progress, Queue, QueueReport,
    Route,
};

use ringpull_core::unstable::name::RETRY_PREFIX;
use ringpull_core::unstable::wire::pop::Mark;

use crate::failures::Failures;

/// What a Java member says of a queue that it pops along with all the others.
static POPPED: QueueReport = QueueReport {
    is_locked: false,
    is_popped: true,
    gives_reasons: false,
    stall: None,
    fault: None,
    blocked_at: None,
};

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
    /// The topics and brokers on which the group is set to POP. [`Survey::progress`] finds them.
    pub(crate) set_to_pop: BTreeSet<(String, String)>,
    /// The group's POP retry topics, each with the topic whose messages it holds. Likewise.
    pub(crate) pop_retries: BTreeMap<String, String>,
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
            if let Err(error) = self.add_pop(admin, broker, (group, topic.is_none()), &mut found) {
                tracing::info!(%error, "whether the group is set to POP is unknown");
            }
            if let Err(error) = admin::add_ages(admin, broker.address(), group, &mut found) {
                tracing::info!(%error, "the age of waiting messages is unknown");
            }
            queues.extend(found);
        }
        queues.sort_by(|a, b| a.queue.cmp(&b.queue));
        queues
    }

    /// Notes which of the topics in `found` are set to POP on one broker. With `wants_retries` it adds their
    /// POP retry topics, which a broker lists only while a member subscribes to them or none is live.
    fn add_pop(
        &mut self,
        admin: &mut Admin,
        broker: &Broker,
        (group, wants_retries): (&str, bool),
        found: &mut Vec<Progress>,
    ) -> admin::Result<()> {
        let topics = BTreeSet::from_iter(found.iter().map(|it| it.queue.topic.clone()));
        let (topics, address) = (
            Vec::from_iter(topics.iter().map(String::as_str)),
            broker.address(),
        );
        let Some(popped) = admin.popped_topics(address, group, &topics)? else {
            return Ok(());
        };
        (self.set_to_pop).extend(
            popped
                .iter()
                .map(|&it| (it.to_owned(), broker.name.clone())),
        );
        let access = admin.access().clone();
        for &topic in topics.iter().filter(|it| !it.starts_with(RETRY_PREFIX)) {
            for mark in Mark::RETRIES {
                let name = mark
                    .topic(&access.group(group)?, &access.topic(topic)?)
                    .concat();
                let queue = Queue::new(access.bare(&name), &broker.name, 0);
                if !topics.contains(&&*queue.topic) {
                    let stored = wants_retries.then(|| admin.stored_offset(address, group, &queue));
                    let Some(stored) = stored.transpose()?.flatten() else {
                        continue;
                    };
                    // The KV service stores an offset even if the topic was never made.
                    match admin.held(address, &queue)? {
                        Range { end: 0, .. } => continue,
                        held => found.push(Progress::new(queue.clone(), held, Some(stored))),
                    }
                }
                self.pop_retries.insert(queue.topic, topic.to_owned());
            }
        }
        Ok(())
    }

    /// The topic whose messages `queue` holds, and its broker.
    fn source_of(&self, queue: &Queue) -> (String, String) {
        let origin = self.pop_retries.get(&queue.topic);
        (origin.unwrap_or(&queue.topic).clone(), queue.broker.clone())
    }

    /// Whether members pop `queue`, or would if there were any.
    pub(crate) fn is_popped(&self, queue: &Queue) -> bool {
        let popped = self.accounts(queue).map(|(_, it)| it.is_popped).max();
        popped.unwrap_or_else(|| self.set_to_pop.contains(&self.source_of(queue)))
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

    /// Whether the members were not asked, because a proxy cannot.
    pub(crate) fn is_behind_proxy(&self) -> bool {
        let mut errors = self.reports.values().filter_map(|it| it.as_ref().err());
        errors.any(|it| it.kind() == ErrorKind::BeyondProxy)
    }

    /// The members that say they read `queue`.
    pub(crate) fn owners(&self, queue: &Queue) -> Vec<&str> {
        self.accounts(queue).map(|(id, _)| id).collect()
    }

    /// The same, each with what it says of the queue.
    pub(crate) fn accounts(&self, queue: &Queue) -> impl Iterator<Item = (&str, &QueueReport)> {
        let source = self.source_of(queue);
        self.answers().filter_map(move |(id, report)| {
            // A pop of any queue reads the POP retry topic too.
            let is_source = |it: &Queue| (&it.topic, &it.broker) == (&source.0, &source.1);
            let pops_some = || {
                report
                    .queues
                    .iter()
                    .any(|(it, own)| own.is_popped && is_source(it))
            };
            let is_covered =
                || report.pops_all.contains(&source) || (source.0 != queue.topic && pops_some());
            let own = report.queues.get(queue);
            Some((id, own.or_else(|| is_covered().then_some(&POPPED))?))
        })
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
