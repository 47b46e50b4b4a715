//! The recent rates and mean times of a topic, as operators ask for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringpull_core::unstable::Millis;
use ringpull_core::unstable::wire::operator::TopicRates;

use crate::base::queue::MessageQueue;
use crate::observe::registry::Registry;
use crate::observe::stats::{Counts, QueueMetrics};
use crate::observe::timing::{Total, Totals};

/// Rates are those of the last one to two such periods.
const PERIOD_MS: Millis = 30_000;

#[derive(Default)]
struct Sample {
    taken_at: Millis,
    /// For each queue, when it was assigned and what had been counted since.
    queues: BTreeMap<MessageQueue, (Millis, Counts, Totals)>,
}

/// The samples of the last two turns of the period.
#[derive(Default)]
pub(super) struct Rates {
    older: Sample,
    newer: Sample,
}

impl Rates {
    pub(super) fn poll(&mut self, registry: &Registry, now: Millis) {
        if now >= self.newer.taken_at + PERIOD_MS {
            self.older = std::mem::take(&mut self.newer);
            self.newer.taken_at = now;
            for it in registry.queues() {
                let counted = (it.assigned_at, it.read().counts, it.recorder.totals());
                self.newer.queues.insert(it.queue.clone(), counted);
            }
        }
    }

    pub(super) fn of(&self, topic: &str, queues: &[Arc<QueueMetrics>], now: Millis) -> TopicRates {
        let mut rates = TopicRates::default();
        let (mut pulling, mut handling) = (Total::default(), Total::default());
        for metrics in queues.iter().filter(|it| it.queue.wire_topic() == topic) {
            // Counts start afresh when a queue is assigned again, which outdates its sample.
            let (since, before, earlier) = match self.older.queues.get(&metrics.queue) {
                Some(&(at, counts, totals)) if at == metrics.assigned_at => {
                    (self.older.taken_at, counts, totals)
                }
                _ => (metrics.assigned_at, Counts::default(), Totals::default()),
            };
            let (counts, totals) = (metrics.read().counts, metrics.recorder.totals());
            let rate = |added: u64| added.saturating_mul(1_000_000) / (now - since).max(1);
            rates.pulled += rate(counts.received - before.received);
            rates.acked += rate(counts.acked - before.acked);
            rates.failed += rate(counts.failed - before.failed);
            rates.failed_total += counts.failed;
            pulling.add_between(earlier.pull, totals.pull);
            handling.add_between(earlier.handler, totals.handler);
        }
        (rates.pull_time, rates.consume_time) = (pulling.mean_micros(), handling.mean_micros());
        rates
    }
}
