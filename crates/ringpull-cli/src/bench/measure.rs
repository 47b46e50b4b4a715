//! The two measurements: draining a backlog, and latency under a steady load.

use std::{
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use hdrhistogram::Histogram;
use ringpull::{
    Builder, Consumer, StartFrom,
    admin::{Admin, Outgoing, Producer},
};
use ringpull_core::unstable::wire::{Request, Subscription};

use super::report;
use super::report::Progress;
use super::tally::{HEADER_BYTES, Tally};
use crate::stop::Stop;
use crate::threads::ThreadArgs;
use crate::{connect, produce};

/// Marks our messages.
pub(super) const TAG: &str = "ringpull-bench";
/// Marks our groups.
pub(super) const GROUP_PREFIX: &str = "ringpull-bench-";
pub(super) const BODY_BYTES_MIN: usize = HEADER_BYTES;

/// A run with no progress for this long has failed.
const STALL: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(10);
/// Lets the timed sender go on while the broker is slow to confirm.
const SENDS_IN_FLIGHT: usize = 64;

/// What to send.
pub(crate) struct Plan {
    pub(crate) size: usize,
    /// How many messages to drain.
    pub(crate) backlog: u64,
    /// How many messages to time, and how many of them a second.
    pub(crate) timed: u64,
    pub(crate) rate: u64,
}

pub(crate) struct Measurement<'a> {
    admin: &'a mut Admin,
    topic: &'a str,
    run_id: u64,
    stop: Stop,
    /// Whether brokers have heard of the group.
    pub(super) has_group: bool,
    /// How many messages brokers have confirmed.
    pub(super) stored: u64,
}

impl<'a> Measurement<'a> {
    pub(crate) fn new(admin: &'a mut Admin, topic: &'a str) -> anyhow::Result<Self> {
        Ok(Self {
            admin,
            topic,
            run_id: fastrand::u64(..),
            stop: Stop::on_signals()?,
            has_group: false,
            stored: 0,
        })
    }

    pub(super) fn admin(&mut self) -> &mut Admin {
        self.admin
    }

    /// A name that no one has used.
    pub(super) fn group(&self) -> String {
        format!("{GROUP_PREFIX}{:016x}", self.run_id)
    }

    /// Prints the results, and returns the latencies. A signal ends it early, with what it has.
    pub(crate) fn run(
        &mut self,
        plan: &Plan,
        threads: &ThreadArgs,
    ) -> anyhow::Result<Histogram<u64>> {
        self.skip_older_messages()?;
        let builder = connect::consumer(self.admin.access(), &self.group());
        let builder = threads.apply(
            builder
                .subscribe(self.topic, "*")
                .start_from(StartFrom::Last),
        );
        let tally = Tally::new(self.run_id, plan.backlog + plan.timed)?;
        let mut producer =
            Producer::new(self.admin.access(), self.topic)?.with_window(SENDS_IN_FLIGHT);

        let result = self.send_and_consume(plan, builder, &tally, &mut producer);
        let flushed = producer.flush();
        self.stored = producer.stored();
        result?;
        flushed?;
        if let Some(risk) = produce::risk(producer.receipts()) {
            tracing::warn!("of the messages that were sent, {risk}");
        }

        let counts = tally.counts();
        let (distinct, repeats) = (counts.distinct, counts.repeats);
        writeln!(
            io::stdout(),
            "received: {distinct} of {} sent, {repeats} repeated",
            self.stored
        )?;
        Ok(counts.latency.clone())
    }

    fn send_and_consume(
        &self,
        plan: &Plan,
        builder: Builder,
        tally: &Tally,
        producer: &mut Producer,
    ) -> anyhow::Result<()> {
        let mut body = vec![b'.'; plan.size];
        let mut progress = Progress::new();
        for sequence in 0..plan.backlog {
            if sequence % 64 == 0 {
                progress.show("sending the backlog", sequence, plan.backlog);
                if self.stop.is_requested() {
                    return Ok(());
                }
            }
            tally.stamp(&mut body, sequence, None);
            producer.send(&Outgoing {
                tag: TAG,
                ..Outgoing::new(&body)
            })?;
        }
        producer.flush()?;
        drop(progress);

        let (started, handler) = (Instant::now(), tally.clone());
        let consumer = builder.start_with(move || handler.clone())?;
        self.await_messages(tally, plan.backlog)?;
        print_drain(plan, tally, started)?;
        if plan.timed > 0 && !self.stop.is_requested() {
            self.await_queues(&consumer)?;
            let reached = self.send_on_time(plan, tally, producer, &mut body)?;
            self.await_messages(tally, producer.stored())?;
            let latency = &tally.counts().latency;
            let (count, rate, table) = (latency.len(), plan.rate, report::percentiles(latency));
            write!(
                io::stdout(),
                "rate: {rate} a second offered, {reached:.0} reached\n\
                 latency: {count} messages, from due time to handler\n{table}"
            )?;
        }
        Ok(consumer.shutdown(Duration::from_secs(5))?)
    }

    /// An open loop: a message is due by the clock, whatever became of those before it, so a
    /// stall counts against every message that it delays. Returns the messages stored a second.
    fn send_on_time(
        &self,
        plan: &Plan,
        tally: &Tally,
        producer: &mut Producer,
        body: &mut [u8],
    ) -> anyhow::Result<f64> {
        let (began, mut progress) = (Instant::now(), Progress::new());
        let stored_before = producer.stored();
        for index in 0..plan.timed {
            let due = began + Duration::from_nanos(index * 1_000_000_000 / plan.rate);
            if due > Instant::now() {
                producer.dispatch()?;
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            if self.stop.is_requested() {
                break;
            }
            ensure!(
                due.elapsed() < STALL,
                "sending fell {STALL:?} behind; the cluster cannot take this rate"
            );
            tally.stamp(body, plan.backlog + index, Some(due));
            producer.send(&Outgoing {
                tag: TAG,
                ..Outgoing::new(body)
            })?;
            progress.show("timing", index, plan.timed);
        }
        producer.flush()?;
        let sent = (producer.stored() - stored_before) as f64;
        // The last message is due one interval before the end of its share of the time.
        Ok((sent / began.elapsed().as_secs_f64()).min(plan.rate as f64))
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
        let (group, topic) = (&access.group(&self.group())?, &access.topic(self.topic)?);
        self.has_group = true;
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

/// The rate runs from the first batch to the last, so it leaves out start-up.
fn print_drain(plan: &Plan, tally: &Tally, started: Instant) -> io::Result<()> {
    let counts = tally.counts();
    let Some((first, first_count)) = counts.first else {
        return Ok(());
    };
    let (count, size, seconds) = (
        counts.distinct,
        plan.size,
        (counts.last - first).as_secs_f64(),
    );
    let rate = (count - first_count) as f64 / seconds;
    let figures = match rate.is_finite() {
        true => format!(
            "{rate:.0} messages/s, {:.1} MiB/s",
            rate * size as f64 / f64::from(1 << 20)
        ),
        false => "too few for a rate".to_owned(),
    };
    let first_ms = (first - started).as_secs_f64() * 1e3;
    writeln!(
        io::stdout(),
        "drain: {count} messages of {size} bytes in {seconds:.3} s: {figures}; the first after {first_ms:.1} ms"
    )
}
