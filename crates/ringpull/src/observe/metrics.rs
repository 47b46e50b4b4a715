//! Copies a consumer's statistics to the `metrics` facade, on a thread that handles no messages.

pub(crate) mod member;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, gauge};

use self::member::Member;
use super::health::Health;
use super::registry::Registry;
use super::stats::{Counts, QueueMetrics, QueueStats};
use super::timing::Times;
use crate::base::life::Life;
use crate::base::queue::MessageQueue;

const QUANTILES: [(&str, f64); 4] = [("0.5", 0.5), ("0.9", 0.9), ("0.99", 0.99), ("1", 1.0)];

struct Exporter<'a> {
    registry: &'a Registry,
    member: Member,
    /// The queues of the last round, and what has been counted for them.
    queues: BTreeMap<MessageQueue, (Arc<QueueMetrics>, Counts)>,
    times: Times,
}

/// Returns after a last round when the consumer has stopped.
pub(crate) fn export_until_stopped(
    registry: &Registry,
    life: &Life,
    health: impl Fn() -> Health,
    member: Member,
    interval: Duration,
) {
    let mut exporter = Exporter {
        registry,
        member,
        queues: BTreeMap::new(),
        times: registry.stats().times,
    };
    loop {
        // In every round, since the recorder may be installed after we have started.
        describe();
        let has_stopped = life.phase().outcome().is_some();
        exporter.export_queues(has_stopped);
        exporter.export_consumer(&health());
        if has_stopped {
            return;
        }
        life.await_stop(interval);
    }
}

fn describe() {
    describe_gauge!("ringpull_ready", "1 while the consumer's health is ready");
    describe_gauge!("ringpull_queues", "Queues that this member holds");
    describe_gauge!("ringpull_memory_bytes", Unit::Bytes, "Memory budget in use");
    describe_gauge!(
        "ringpull_time_seconds",
        Unit::Seconds,
        "Sampled times of the last interval"
    );
    describe_gauge!(
        "ringpull_lag",
        "Offsets from the oldest unfinished message to the queue's end"
    );
    describe_gauge!(
        "ringpull_in_flight",
        "Messages that are fetched and not finished"
    );
    describe_gauge!(
        "ringpull_blocked_seconds",
        Unit::Seconds,
        "How long one offset has held the commit back"
    );
    describe_counter!(
        "ringpull_acked_total",
        "Messages that handlers acknowledged"
    );
    describe_counter!("ringpull_failed_total", "Attempts that failed or timed out");
    describe_counter!(
        "ringpull_dead_lettered_total",
        "Messages that went to the dead-letter topic"
    );
    describe_counter!(
        "ringpull_undeliverable_total",
        "Records that were corrupt or too large"
    );
}

impl Exporter<'_> {
    fn export_consumer(&mut self, health: &Health) {
        let (stats, labels) = (self.registry.stats(), || self.member.labels());
        gauge!("ringpull_ready", labels()).set(u8::from(health.is_ready()));
        gauge!("ringpull_queues", labels()).set(self.queues.len() as f64);
        gauge!("ringpull_memory_bytes", labels()).set(stats.memory_used as f64);
        let (now, before) = (stats.times, &self.times);
        for (stage, recent) in [
            ("pull", now.pull.since(&before.pull)),
            ("wait", now.wait.since(&before.wait)),
            ("handler", now.handler.since(&before.handler)),
            ("end_to_end", now.end_to_end.since(&before.end_to_end)),
        ] {
            for (name, share) in QUANTILES {
                let time = recent.as_ref().and_then(|recent| recent.quantile(share));
                let mut labels = labels();
                labels.extend([Label::new("stage", stage), Label::new("quantile", name)]);
                gauge!("ringpull_time_seconds", labels)
                    .set(time.map_or(f64::NAN, |time| time.as_secs_f64()));
            }
        }
        self.times = now;
    }

    fn export_queues(&mut self, has_stopped: bool) {
        let mut former = std::mem::take(&mut self.queues);
        for metrics in self.registry.queues() {
            let counted = match former.remove(&metrics.queue) {
                Some((known, counted)) if Arc::ptr_eq(&known, &metrics) => counted,
                Some((earlier, counted)) => {
                    self.count(&earlier, counted);
                    Counts::default()
                }
                None => Counts::default(),
            };
            let counted = self.count(&metrics, counted);
            let stats = QueueStats::new(&metrics, self.registry.epoch().elapsed());
            self.set_gauges(&metrics.queue, Some(&stats).filter(|_| !has_stopped));
            if !has_stopped {
                self.queues
                    .insert(metrics.queue.clone(), (metrics, counted));
            }
        }
        // The facade cannot remove a gauge, and zero keeps sums over the members right.
        for (queue, (metrics, counted)) in former {
            self.count(&metrics, counted);
            self.set_gauges(&queue, None);
        }
    }

    /// Adds what is new since `counted`, and returns the totals.
    fn count(&self, metrics: &QueueMetrics, counted: Counts) -> Counts {
        let counts = metrics.read().counts;
        let add = |name: &'static str, count: fn(Counts) -> u64| {
            let added = count(counts).saturating_sub(count(counted));
            counter!(name, self.topic_labels(&metrics.queue)).increment(added);
        };
        add("ringpull_acked_total", |it| it.acked);
        add("ringpull_failed_total", |it| it.failed);
        add("ringpull_dead_lettered_total", |it| it.dead_lettered);
        add("ringpull_undeliverable_total", |it| it.undeliverable);
        counts
    }

    fn set_gauges(&self, queue: &MessageQueue, stats: Option<&QueueStats>) {
        let mut labels = self.topic_labels(queue);
        labels.push(Label::new("broker", queue.broker().to_owned()));
        labels.push(Label::new("queue", queue.id().to_string()));
        let lag = stats.and_then(|stats| stats.lag).unwrap_or(0);
        let in_flight = stats.map_or(0, |stats| stats.in_flight);
        let (_, blocked) = stats.and_then(|it| it.blocked_at).unwrap_or_default();
        gauge!("ringpull_lag", labels.clone()).set(lag as f64);
        gauge!("ringpull_in_flight", labels.clone()).set(in_flight as f64);
        gauge!("ringpull_blocked_seconds", labels).set(blocked.as_secs_f64());
    }

    fn topic_labels(&self, queue: &MessageQueue) -> Vec<Label> {
        let mut labels = self.member.labels();
        labels.push(Label::new("topic", queue.topic().to_owned()));
        labels
    }
}
