//! The two measurements: draining a backlog, and latency under a steady load.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use ringpull::{Builder, Consumer, StartFrom, admin::Admin};
use ringpull_core::unstable::wire::{Request, Subscription};

use super::{
    guard::GROUP_PREFIX,
    leftovers::Leftovers,
    plan::Plan,
    report::Progress,
    results::{Drain, Point, Results},
    senders::{Schedule, Senders},
    tally::Tally,
};
use crate::{
    connect, produce,
    stop::Stop,
    table::{self, Format},
    threads::ThreadArgs,
};

/// A run with no progress for this long has failed.
const STALL: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct Measurement<'a> {
    admin: &'a mut Admin,
    topic: &'a str,
    format: Format,
    run_id: u64,
    stop: Stop,
    leftovers: Leftovers,
}

impl<'a> Measurement<'a> {
    pub(crate) fn new(
        admin: &'a mut Admin,
        topic: &'a str,
        format: Format,
    ) -> anyhow::Result<Self> {
        let run_id = fastrand::u64(..);
        Ok(Self {
            admin,
            topic,
            format,
            run_id,
            stop: Stop::on_signals()?,
            leftovers: Leftovers::new(topic, format!("{GROUP_PREFIX}{run_id:016x}")),
        })
    }

    /// The way to the cluster, and the record of what was made there.
    pub(super) fn cluster(&mut self) -> (&mut Admin, &mut Leftovers) {
        (self.admin, &mut self.leftovers)
    }

    pub(super) fn into_leftovers(self) -> Leftovers {
        self.leftovers
    }

    /// Fills in `results`, and prints each as it comes unless the format is JSON. A signal ends it
    /// early, with what it has.
    pub(crate) fn run(
        &mut self,
        plan: &Plan,
        threads: &ThreadArgs,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        results.group = self.leftovers.use_group().to_owned();
        self.skip_older_messages()?;
        let builder = connect::consumer(self.admin.access(), &results.group);
        let builder = builder
            .subscribe(self.topic, "*")
            .start_from(StartFrom::Last);
        let (tally, stop) = (Tally::new(self.run_id, plan.messages())?, self.stop.clone());
        let senders = Senders::start(self.admin.access(), self.topic, plan, (&tally, &stop))?;

        let outcome =
            self.send_and_consume(plan, threads.apply(builder), &tally, &senders, results);
        let (stats, counts) = (senders.stats(), tally.counts());
        self.leftovers.note_stored(stats.stored);
        (results.sent, results.received, results.repeated) =
            (stats.stored, counts.distinct, counts.repeats);
        outcome?;
        results.complete = !stop.is_requested();
        if let Some(risk) = produce::risks(&stats) {
            tracing::warn!("of the messages that were sent, {risk}");
        }
        self.tell(&results.totals())
    }

    fn tell(&self, lines: &str) -> anyhow::Result<()> {
        match self.format {
            Format::Table => Ok(table::print(lines)?),
            Format::Json => Ok(()),
        }
    }

    fn send_and_consume(
        &self,
        plan: &Plan,
        builder: Builder,
        tally: &Tally,
        senders: &Senders<'_>,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        senders.send(0..plan.backlog, None)?;
        if self.stop.is_requested() {
            return Ok(());
        }
        let (started, handler) = (Instant::now(), tally.clone());
        let consumer = builder.start_with(move || handler.clone())?;
        self.await_messages(tally, plan.backlog)?;
        results.drain = Drain::new(&tally.counts(), started);
        if let Some(drain) = &results.drain {
            self.tell(&drain.text(plan.size))?;
        }

        let mut first = plan.backlog;
        for &rate in &plan.rates {
            self.await_queues(&consumer)?;
            if self.stop.is_requested() {
                break;
            }
            let (planned, before) = (plan.messages_at(rate), senders.stats().stored);
            let start = Instant::now();
            let sent_at = senders.send(first..first + planned, Some(Schedule { start, rate }))?;
            let stored = senders.stats().stored;
            // So the next rate begins with no backlog.
            self.await_messages(tally, stored)?;
            first += planned;

            let sent = stored - before;
            let unsent = if self.stop.is_requested() {
                0
            } else {
                planned - sent
            };
            let (latency, consumed_at) = tally.take_latency();
            let times = [sent_at, consumed_at].map(|end| end.saturating_duration_since(start));
            if let Some(point) = Point::new(rate, (sent, unsent), times, latency) {
                let text = point.text(plan.rates.len() == 1);
                results.latency.push(point);
                self.tell(&text)?;
            }
        }
        Ok(consumer.shutdown(Duration::from_secs(5))?)
    }

    fn await_messages(&self, tally: &Tally, total: u64) -> anyhow::Result<()> {
        let (began, mut progress) = (Instant::now(), Progress::new());
        loop {
            let counts = tally.counts();
            let (distinct, last) = (counts.distinct, counts.last.max(began));
            drop(counts);
            if distinct >= total || self.stop.wait(TICK) {
                return Ok(());
            }
            if last.elapsed() > STALL {
                bail!("only {distinct} of {total} messages arrived, and none for {STALL:?}");
            }
            progress.show("consuming", distinct, total);
        }
    }

    /// So that start-up does not count as latency.
    fn await_queues(&self, consumer: &Consumer) -> anyhow::Result<()> {
        let expected = self.admin.route(self.topic)?.queues(self.topic).count();
        let began = Instant::now();
        let pulling = || {
            let stats = consumer.stats();
            stats
                .queues
                .iter()
                .filter(|it| it.queue.topic() == self.topic && it.stall.is_none())
                .count()
        };
        while pulling() < expected && !self.stop.wait(TICK) {
            ensure!(
                began.elapsed() < STALL,
                "only {} of {expected} queues could be read",
                pulling()
            );
        }
        Ok(())
    }

    /// Commits each queue's end, which is exact where "last" is not: 4.9 replays a young topic.
    fn skip_older_messages(&mut self) -> anyhow::Result<()> {
        let access = self.admin.access();
        let group = &access.group(self.leftovers.use_group())?;
        let topic = &access.topic(self.topic)?;
        for (address, queue) in self.admin.route(self.topic)?.queues(self.topic) {
            let offset = self.admin.max_offset(address, &queue)?;
            if queue.id == 0 {
                // A pull creates the group, and a commit does not.
                let subscription = Subscription {
                    topic,
                    expression: "*",
                    sql: false,
                    version: 0,
                };
                let pull = Request::Pull {
                    group,
                    subscription,
                    queue_id: 0,
                    offset,
                    max_messages: 1,
                    hold_ms: 0,
                };
                self.admin.call(address, pull)?;
            }
            let commit = Request::Commit {
                group,
                topic,
                queue_id: queue.id,
                offset,
            };
            self.admin.call(address, commit)?.success()?;
        }
        Ok(())
    }
}
