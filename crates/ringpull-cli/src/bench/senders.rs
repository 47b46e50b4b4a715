//! The producers of a measurement. Each has a thread, and they take the messages in turn.

use std::{
    num::NonZeroU64,
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use ringpull::{NewMessage, Producer, ProducerStats, admin::Access};

use super::{guard::TAG, plan::Plan, report::Progress, tally::Tally};
use crate::{connect, stop::Stop};

/// A sender that is this late gives up the rest of its rate, which the cluster clearly cannot take.
const LATENESS_MAX: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(10);

/// An open loop: a message is due by the clock, whatever became of those before it, so a stall
/// counts against every message that it delays.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) start: Instant,
    pub(super) rate: u64,
}

impl Schedule {
    fn due(self, index: u64) -> Instant {
        self.start + Duration::from_nanos(index * 1_000_000_000 / self.rate)
    }
}

pub(super) struct Senders<'a> {
    producers: Vec<Producer>,
    topic: &'a str,
    size: usize,
    tally: &'a Tally,
    stop: &'a Stop,
}

impl<'a> Senders<'a> {
    pub(super) fn start(
        access: &Access,
        topic: &'a str,
        plan: &Plan,
        (tally, stop): (&'a Tally, &'a Stop),
    ) -> anyhow::Result<Self> {
        let start = |_| {
            let producer = connect::producer(access).start()?;
            // So that the first message does not wait for the route.
            producer.queues_blocking(topic)?;
            Ok(producer)
        };
        Ok(Self {
            producers: (0..plan.senders)
                .map(start)
                .collect::<anyhow::Result<_>>()?,
            topic,
            size: plan.size,
            tally,
            stop,
        })
    }

    /// What became of all messages so far.
    pub(super) fn stats(&self) -> ProducerStats {
        let mut total = ProducerStats::default();
        for stats in self.producers.iter().map(Producer::stats) {
            total.stored += stats.stored;
            total.unflushed += stats.unflushed;
            total.unreplicated += stats.unreplicated;
        }
        total
    }

    /// Sends on a schedule, or else as fast as it can. Returns when the last receipt came.
    pub(super) fn send(
        &self,
        sequences: Range<u64>,
        schedule: Option<Schedule>,
    ) -> anyhow::Result<Instant> {
        let what = schedule.map_or("sending the backlog".into(), |it| {
            format!("timing {} a second", it.rate)
        });
        let (before, total) = (self.stats().stored, sequences.end - sequences.start);
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (number, producer) in (0..).zip(&self.producers) {
                let indexes = (number..total).step_by(self.producers.len());
                let work = move || self.send_share(producer, sequences.start, indexes, schedule);
                let spawned = thread::Builder::new()
                    .name("sender".into())
                    .spawn_scoped(scope, work);
                threads.push(spawned.context("cannot start a thread")?);
            }
            let mut progress = Progress::new();
            while !threads.iter().all(|thread| thread.is_finished()) {
                thread::sleep(TICK);
                progress.show(&what, self.stats().stored - before, total);
            }
            let mut ends = Vec::new();
            for thread in threads {
                ends.push(thread.join().ok().context("a sender panicked")??);
            }
            ends.into_iter().max().context("there is no sender")
        })
    }

    fn send_share(
        &self,
        producer: &Producer,
        first_sequence: u64,
        indexes: impl Iterator<Item = u64>,
        schedule: Option<Schedule>,
    ) -> anyhow::Result<Instant> {
        // The kernel would add 50 µs to each sleep, and so to each latency.
        rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN))?;
        let mut body = vec![b'.'; self.size];
        for index in indexes {
            let due = schedule.map(|schedule| schedule.due(index));
            let early = due.and_then(|due| due.checked_duration_since(Instant::now()));
            let is_stopped =
                early.map_or_else(|| self.stop.is_requested(), |it| self.stop.wait(it));
            let is_hopeless = due.is_some_and(|due| due.elapsed() > LATENESS_MAX);
            if is_stopped || is_hopeless || producer.stats().failed > 0 {
                break;
            }
            self.tally.stamp(&mut body, first_sequence + index, due);
            // The flush reports a message that fails.
            drop(producer.enqueue_blocking(NewMessage::new(self.topic, &body).tag(TAG))?);
        }
        producer.flush_blocking()?;
        Ok(Instant::now())
    }
}
