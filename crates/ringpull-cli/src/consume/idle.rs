//! `--idle-exit`: ends a run that has read all there is, and fails one that cannot get there.
//!
//! Silence alone proves nothing: a broker that is down, or a queue that has not started, is silent
//! too. So once handlers have been quiet for long enough, the brokers are asked where queues end.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use ringpull::{
    Consumer, Health, MessageQueue, Monitor, Problem, QueueEvent, QueueStats,
    admin::{Access, Admin, Broker, Endpoint, ErrorKind, Queue, Route},
};

use super::run::Run;
use crate::exit::Unreachable;

/// How often handlers are checked for silence.
const TICK: Duration = Duration::from_millis(20);
/// The pause before brokers are asked again.
const SURVEY_PAUSE: Duration = Duration::from_millis(500);
/// A fault that lasts this long ends the run. A lost connection is mended well within it.
const FAULT_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct IdleExit {
    limit: Duration,
    admin: Admin,
    /// The group with which queues are shared. A broadcasting member reads them all.
    group: Option<String>,
    topics: Vec<String>,
    /// Every queue that was ever assigned. A broker that stops takes its queues out of the route.
    assigned: Arc<Mutex<BTreeSet<MessageQueue>>>,
    /// Where each queue ended when this silence was first surveyed. Messages that the filter drops
    /// can move the real end for ever.
    ends: BTreeMap<Queue, u64>,
}

#[derive(PartialEq, Eq)]
enum Position {
    AtEnd,
    Behind,
}

impl IdleExit {
    pub(super) fn new(
        limit: Duration,
        access: &Access,
        group: Option<&str>,
        topics: &[String],
    ) -> Self {
        Self {
            limit,
            admin: Admin::new(access),
            group: group.map(str::to_owned),
            topics: topics.to_vec(),
            assigned: Arc::default(),
            ends: BTreeMap::new(),
        }
    }

    /// The consumer must tell this of its queues.
    pub(super) fn listener(&self) -> impl Fn(&QueueEvent) + Send + Sync + use<> {
        let assigned = self.assigned.clone();
        move |event| {
            if let QueueEvent::Assigned(queue) = event {
                let mut assigned = assigned.lock().unwrap_or_else(PoisonError::into_inner);
                assigned.insert(queue.clone());
            }
        }
    }

    /// Watches from a thread of its own, so that a silent broker does not delay a signal.
    pub(super) fn watch(mut self, run: &Arc<Run>, consumer: &Consumer) -> anyhow::Result<()> {
        let (run, monitor, id) = (
            run.clone(),
            consumer.monitor(),
            consumer.client_id().to_owned(),
        );
        let watch = move || match self.await_idleness(&run, &monitor, &id) {
            Err(error) if !run.stop.is_requested() => run.fail(error),
            _ => run.stop.request(),
        };
        let thread = thread::Builder::new().name("idle".into()).spawn(watch);
        thread.map(drop).context("cannot start a thread")
    }

    fn await_idleness(&mut self, run: &Run, monitor: &Monitor, id: &str) -> anyhow::Result<()> {
        let (mut mark, mut quiet_since) = (run.quiet_mark(), Instant::now());
        let (mut faulty_since, mut pause) = (None, TICK);
        while !run.stop.wait(std::mem::replace(&mut pause, TICK)) {
            if mark.is_none() || mark != run.quiet_mark() {
                (mark, quiet_since, faulty_since) = (run.quiet_mark(), Instant::now(), None);
                self.ends.clear();
            } else if quiet_since.elapsed() >= self.limit {
                let asked_at = Instant::now();
                match self.survey(monitor, id) {
                    _ if mark != run.quiet_mark() => continue,
                    Ok(Position::AtEnd) => break,
                    Ok(Position::Behind) => faulty_since = None,
                    Err(fault)
                        if faulty_since.get_or_insert(asked_at).elapsed() >= FAULT_PATIENCE =>
                    {
                        return Err(fault.context("no message comes, and some may be unread"));
                    }
                    Err(_) => {}
                }
                pause = SURVEY_PAUSE;
            }
        }
        Ok(())
    }

    /// An error is a fault that keeps a queue from its end, or keeps us from knowing.
    fn survey(&mut self, monitor: &Monitor, id: &str) -> anyhow::Result<Position> {
        if let Health::Starting(problems) | Health::Degraded(problems) = monitor.health() {
            let is_fault = |problem: &Problem| !matches!(problem, Problem::TopicMissing(_));
            if let Some(fault) = problems.into_iter().find(is_fault) {
                return Err(fault.into());
            }
        }
        let held = BTreeMap::from_iter(monitor.stats().queues.into_iter().map(|stats| {
            let queue = Queue {
                topic: stats.queue.topic().to_owned(),
                broker: stats.queue.broker().to_owned(),
                id: stats.queue.id(),
            };
            (queue, stats)
        }));
        if held.values().any(|stats| stats.in_flight > 0) {
            return Ok(Position::Behind);
        }
        // The retry topic is among those that are held.
        let topics = held.keys().map(|queue| &queue.topic).chain(&self.topics);
        let routes = self.routes(topics.collect())?;
        let mut unheld_at = BTreeSet::new();
        let mut position = Position::AtEnd;
        for (topic, route) in &routes {
            for (address, queue) in route.queues(topic) {
                match held.get(&queue) {
                    Some(stats) if self.is_at_end(address, queue, stats)? => {}
                    Some(_) => position = Position::Behind,
                    None if self.topics.contains(topic) => drop(unheld_at.insert(address)),
                    None => {}
                }
            }
        }
        for address in unheld_at {
            if !self.has_other_members(address, id)? {
                position = Position::Behind;
            }
        }
        Ok(position)
    }

    /// The routes of those topics that exist. A broker that has left one is a fault.
    fn routes(&self, topics: BTreeSet<&String>) -> anyhow::Result<BTreeMap<String, Route>> {
        let mut routes = BTreeMap::new();
        for topic in topics {
            match self.admin.route(topic) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                route => drop(routes.insert(topic.clone(), route?)),
            }
        }
        let assigned = self
            .assigned
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        for queue in assigned
            .iter()
            .filter(|queue| self.topics.iter().any(|it| it == queue.topic()))
        {
            let mut brokers = routes
                .get(queue.topic())
                .into_iter()
                .flat_map(|it| &it.brokers);
            // The brokers of a static topic share one name, and each leads some of its queues.
            let has_queue = |broker: &&Broker| {
                broker.name == queue.broker()
                    || (broker.name_in_queues() == queue.broker()
                        && broker.queue_ids().contains(&queue.id()))
            };
            match brokers.find(has_queue) {
                None => bail!(Unreachable(format!(
                    "the broker of {queue} has left the route"
                ))),
                Some(broker) if broker.master().is_none() => {
                    bail!(Unreachable(format!("the broker of {queue} has no master")));
                }
                Some(_) => {}
            }
        }
        if !self.topics.iter().any(|topic| routes.contains_key(topic)) {
            if self.admin.cluster()?.brokers.is_empty() {
                bail!(Unreachable("the name servers know no broker".into()));
            }
            bail!("no running broker has any of the topics {:?}", self.topics);
        }
        Ok(routes)
    }

    fn is_at_end(
        &mut self,
        address: &Endpoint,
        queue: Queue,
        stats: &QueueStats,
    ) -> anyhow::Result<bool> {
        if stats.is_popped && stats.lag == Some(0) {
            return Ok(true);
        }
        // The last pull's word on the end may be old, since a pull that waits brings no news. But
        // an account that may only subscribe gets no other.
        let end = match self.admin.max_offset(address, &queue) {
            Err(error) if error.kind() == ErrorKind::Denied => stats.end_offset,
            end => Some(end?),
        };
        let (Some(cursor), Some(end)) = (stats.pull_offset, end) else {
            return Ok(false);
        };
        Ok(cursor >= end.min(*self.ends.entry(queue).or_insert(end)))
    }

    /// Whether a queue that we do not hold may be another member's, and is not just yet to come.
    fn has_other_members(&mut self, address: &Endpoint, id: &str) -> anyhow::Result<bool> {
        let Some(group) = &self.group else {
            return Ok(false);
        };
        Ok(self
            .admin
            .members(address, group)?
            .iter()
            .any(|it| it != id))
    }
}
