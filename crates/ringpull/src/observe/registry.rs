//! Where the engines leave what `stats` and `health` read, so that neither has to ask an engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ringpull_core::unstable::Millis;

use super::health::{Health, Problem};
use super::stats::{QueueMetrics, QueueStats, Stats};
use super::timing::Recorder;
use crate::base::life::Phase;
use crate::base::queue::MessageQueue;
use crate::base::sync::lock;
use crate::memory::budget::Budget;

pub(crate) struct Registry {
    /// The zero of every engine's clock.
    epoch: Instant,
    budget: Arc<Budget>,
    recorder: Arc<Recorder>,
    /// The queues that are ours, by slot. The control thread adds and removes them.
    queues: Mutex<BTreeMap<u16, Arc<QueueMetrics>>>,
    /// What is wrong with the group as a whole. Written by the control thread.
    problems: Mutex<Vec<Problem>>,
    /// The queues that the shutdown gave up with messages that will be repeated.
    unclean: Mutex<BTreeSet<MessageQueue>>,
}

impl Registry {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self {
            epoch: Instant::now(),
            budget,
            recorder: Recorder::new(),
            queues: Mutex::default(),
            problems: Mutex::default(),
            unclean: Mutex::default(),
        }
    }

    pub(crate) fn epoch(&self) -> Instant {
        self.epoch
    }

    pub(crate) fn add(&self, slot: u16, queue: MessageQueue, now: Millis) -> Arc<QueueMetrics> {
        let metrics = Arc::new(QueueMetrics::new(queue, now, &self.recorder));
        lock(&self.queues).insert(slot, metrics.clone());
        metrics
    }

    pub(crate) fn remove(&self, slot: u16) -> Option<Arc<QueueMetrics>> {
        lock(&self.queues).remove(&slot)
    }

    pub(crate) fn queues(&self) -> Vec<Arc<QueueMetrics>> {
        lock(&self.queues).values().cloned().collect()
    }

    pub(crate) fn slot_of(&self, queue: &MessageQueue) -> Option<u16> {
        let queues = lock(&self.queues);
        let found = queues.iter().find(|(_, it)| it.queue == *queue);
        found.map(|(&slot, _)| slot)
    }

    /// Whether this member reads the topic in POP mode.
    pub(crate) fn pops(&self, topic: &str) -> bool {
        let mut queues = self.queues().into_iter();
        queues.any(|it| it.queue.topic() == topic && it.read().is_popped)
    }

    pub(crate) fn queue_in(&self, slot: u16) -> Option<MessageQueue> {
        lock(&self.queues).get(&slot).map(|it| it.queue.clone())
    }

    pub(crate) fn note_unclean(&self, queue: MessageQueue) {
        lock(&self.unclean).insert(queue);
    }

    pub(crate) fn unclean_queues(&self) -> Vec<MessageQueue> {
        lock(&self.unclean).iter().cloned().collect()
    }

    pub(crate) fn set_problems(&self, problems: Vec<Problem>) {
        *lock(&self.problems) = problems;
    }

    pub(crate) fn health(&self, phase: Phase, are_workers_hung: bool) -> Health {
        let mut problems = lock(&self.problems).clone();
        if matches!(phase, Phase::Running) {
            problems.extend(are_workers_hung.then_some(Problem::WorkersHung));
            for metrics in self.queues() {
                metrics.add_problems(&mut problems);
            }
        }
        Health::new(phase, problems)
    }

    pub(crate) fn stats(&self) -> Stats {
        let now = self.epoch.elapsed();
        let mut queues = Vec::from_iter(self.queues().iter().map(|it| QueueStats::new(it, now)));
        queues.sort_by(|a, b| a.queue.cmp(&b.queue));
        Stats {
            queues,
            memory_used: self.budget.used(),
            times: self.recorder.read(),
        }
    }
}
