//! Workloads about what a client asks of the link and of the broker.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::throughput::{sized, steady_figures};
use crate::bench::{Bench, Heat};
use crate::launcher::Seat;
use crate::results::{Metric, Round};
use crate::roster::{Aim, Contestant};
use crate::servers::proxy::Proxy;
use crate::servers::shaper::Shaper;
use crate::servers::{DEFAULT_CAP, Shape};

#[derive(Clone, Copy)]
struct Link {
    megabits: u32,
    round_trip_ms: u64,
    body: usize,
    /// How many times as long as in other workloads a run lasts, so that it has many replies.
    length: f64,
}

impl Link {
    const fn of(megabits: u32, round_trip_ms: u64) -> Self {
        Self {
            megabits,
            round_trip_ms,
            body: 1024,
            length: 2.0,
        }
    }

    fn bytes_a_second(self) -> f64 {
        f64::from(self.megabits) * 1e6 / 8.0
    }

    /// Enough for a run, at about the link's rate.
    fn messages(self, bench: &Bench<'_>) -> u32 {
        sized(
            bench.plan,
            self.length * self.bytes_a_second() / self.body as f64,
        )
    }
}

/// The pulls that a client may have in flight are then more than the link carries in its time-out.
const LARGE_BODIES: Link = Link {
    body: 8 << 10,
    length: 6.0,
    ..Link::of(10, 2)
};

pub(super) fn thin_link(bench: &mut Bench<'_>) -> Result<()> {
    const EVERYONE: &str = "ringpull java go rust";
    // The link sets the rate, so rounds hardly differ.
    bench.be_brief(1);
    let links = [(100, 2), (100, 50), (10, 2), (10, 50)];
    for (megabits, round_trip_ms) in links {
        let name = format!("{megabits} Mbit/s, {round_trip_ms} ms");
        let link = Link::of(megabits, round_trip_ms);
        behind(bench, &name, EVERYONE, link, Link::of(100, 0))?;
    }
    let name = "10 Mbit/s, 2 ms, 8 KiB bodies";
    behind(bench, name, "ringpull java", LARGE_BODIES, LARGE_BODIES)
}

/// Cases with one size of body share a backlog, which the `fastest` link of them needs in full.
fn behind(
    bench: &mut Bench<'_>,
    name: &str,
    lineup: &str,
    link: Link,
    fastest: Link,
) -> Result<()> {
    let heat = Heat {
        name,
        lineup,
        aim: Aim::Throughput { cap: DEFAULT_CAP },
        seat: Seat::Shared,
        paced: false,
    };
    let shape = Shape {
        body: link.body,
        ..Shape::of(8, fastest.messages(bench))
    };
    let round_trip = Duration::from_millis(link.round_trip_ms);
    let proxy = Proxy::start(bench.broker()?.address, round_trip)?;
    bench.contest(&heat, |bench, contestant, _| {
        let network = (bench.network).context("shaping needs a network namespace of our own")?;
        let messages = link.messages(bench);
        let mut job = bench.broker()?.tail(shape, messages)?;
        let record_bytes = bench.broker()?.record_bytes(&job.topic)? as f64;
        job.name_server = bench.replay.redirect(&job.topic, shape, proxy.address())?;
        let _shaper = Shaper::limit(network, proxy.address().port(), link.megabits)?;

        let before = proxy.traffic();
        let mut turn = bench.launcher.start(contestant, heat.seat, &job)?;
        let (warm, done) = (turn.reach(job.warm)?, turn.reach(job.count())?);
        bench
            .launcher
            .finish(turn)?
            .verify(&job, contestant.client)?;
        let fetched = proxy.traffic().since(before).bytes_fetched as f64;

        let round =
            steady_figures(job.count() - job.warm, warm, done)?.only(Metric::MessagesPerSecond);
        let share =
            round.figures[&Metric::MessagesPerSecond] * record_bytes / link.bytes_a_second();
        Ok(round.with(Metric::LinkPercent, 100.0 * share).with(
            Metric::FetchedPerDelivered,
            fetched / (f64::from(job.count()) * record_bytes),
        ))
    });
    Ok(())
}

pub(super) fn broker_load(bench: &mut Bench<'_>) -> Result<()> {
    // Counts hardly differ between rounds, and a window has to be long.
    bench.be_brief(1);
    let proxy = Proxy::start(bench.broker()?.address, Duration::ZERO)?;
    let mut is_warm = false;
    // The slowest rate's window outlasts the time for which Java's pulls stay parked.
    for (rate, queues, length) in [(5000, 16, 4), (100, 16, 8), (100, 256, 8), (1, 16, 20)] {
        let heat = Heat {
            name: &format!("{rate} a second, {queues} queues"),
            lineup: "ringpull java",
            aim: Aim::Latency,
            seat: Seat::Shared,
            paced: false,
        };
        let steady = bench.plan.steady;
        if !is_warm {
            // The broker's JIT must have seen each client's requests.
            for contestant in bench.entrants(&heat) {
                // A failure will show again in the run that counts.
                let _ = load(bench, &contestant, &proxy, queues, 5000, steady * 3);
                is_warm = true;
            }
        }
        bench.contest(&heat, |bench, contestant, _| {
            load(bench, contestant, &proxy, queues, rate, steady * length)
        });
    }
    Ok(())
}

/// What one contestant costs the broker while single messages come at `rate` for `window`.
fn load(
    bench: &mut Bench<'_>,
    contestant: &Contestant,
    proxy: &Proxy,
    queues: u32,
    rate: u32,
    window: Duration,
) -> Result<Round> {
    // Each queue starts with one message, whose arrival shows that the contestant is listening there.
    let shape = Shape::of(queues, queues);
    let mut job = bench.broker()?.fresh_backlog(shape)?;
    job.name_server = bench.replay.redirect(&job.topic, shape, proxy.address())?;
    job.warm = queues;
    job.messages.end += (f64::from(rate) * window.as_secs_f64()) as u32;
    let mut turn = bench.launcher.start(contestant, Seat::Shared, &job)?;
    turn.reach(job.warm)?;
    sleep(bench.plan.steady);

    let broker = bench.broker()?;
    let (since, traffic_before, time_before) =
        (Instant::now(), proxy.traffic(), broker.serving_time()?);
    broker.feed(&job.topic, shape, job.warm..job.count(), rate)?;
    turn.reach(job.count())?;
    sleep(window.saturating_sub(since.elapsed()));
    let (traffic, seconds) = (
        proxy.traffic().since(traffic_before),
        since.elapsed().as_secs_f64(),
    );
    let busy = broker
        .serving_time()?
        .saturating_sub(time_before)
        .as_secs_f64();
    bench
        .launcher
        .finish(turn)?
        .verify(&job, contestant.client)?;

    let kibibytes = (traffic.bytes_sent + traffic.bytes_fetched) as f64 / 1024.0;
    Ok(Round::default()
        .with(Metric::RequestsPerSecond, traffic.requests as f64 / seconds)
        .with(Metric::KibPerSecond, kibibytes / seconds)
        .with(Metric::ServerCpuPercent, 100.0 * busy / seconds))
}
