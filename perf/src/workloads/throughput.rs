//! Workloads that consume a backlog as fast as they can.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::bench::{Bench, Heat};
use crate::launcher::Seat;
use crate::process::{Job, Reading};
use crate::results::{Metric, Round};
use crate::roster::{Aim, Contestant};
use crate::selection::Plan;
use crate::servers::proxy::Proxy;
use crate::servers::{DEFAULT_CAP, Shape};
use crate::system;

/// Sixteen workers, at 10 ms a message.
pub(crate) const IDEAL_SLOW_RATE: f64 = 1600.0;

const EVERYONE: &str = "ringpull ringpull-inline ringpull-epoll ringpull-stream \
                        java java-default go go-default rust rust-default floor";
const TUNED: &str = "ringpull ringpull-inline java go rust floor";
const CASES: [(&str, usize, u32, &str); 4] = [
    ("128 B × 32", 128, DEFAULT_CAP, EVERYONE),
    ("128 B × 1024", 128, 1024, TUNED),
    ("1 KiB × 32", 1024, DEFAULT_CAP, TUNED),
    ("1 KiB × 1024", 1024, 1024, TUNED),
];

/// How many messages keep a contestant of this speed busy for a warm-up and a steady part.
pub(super) fn sized(plan: Plan, rate: f64) -> u32 {
    (rate * plan.steady.as_secs_f64() * 4.0 / 3.0) as u32
}

/// A backlog on the real broker, large enough for the floor at 32 a pull.
pub(super) fn backlog(plan: Plan, body: usize, cap: u32) -> Shape {
    let messages = sized(plan, if body <= 128 { 2.4e6 } else { 1e6 });
    Shape {
        queues: 16,
        body,
        cap,
        messages,
    }
}

/// A rate and its cost, from the clocks at the two ends of the steady part.
pub(super) fn steady_figures(messages: u32, warm: Reading, done: Reading) -> Result<Round> {
    let (messages, nanos) = (f64::from(messages), (done.at_ns - warm.at_ns) as f64);
    ensure!(
        messages > 0.0 && nanos > 0.0,
        "finished too soon to be timed"
    );
    let cpu_ns = done.cpu.saturating_sub(warm.cpu).as_nanos() as f64;
    let (mut round, rate) = (done.load_since(warm), messages / nanos * 1e9);
    round.pace = Some(rate);
    Ok(round
        .with(Metric::MessagesPerSecond, rate)
        .with(Metric::CpuNsPerMessage, cpu_ns / messages))
}

/// One contestant consumes one backlog from the process `server`.
pub(super) fn consume(
    bench: &mut Bench<'_>,
    contestant: &Contestant,
    seat: Seat,
    job: &Job,
    server: u32,
) -> Result<Round> {
    let mut turn = bench.launcher.start(contestant, seat, job)?;
    let warm = turn.reach(job.warm)?;
    let (since, server_before) = (Instant::now(), system::cpu_time(server)?);
    let done = turn.reach(job.count())?;
    let server_load = (system::cpu_time(server)? - server_before).div_duration_f64(since.elapsed());
    let mut round = steady_figures(job.count() - job.warm, warm, done)?
        .with(Metric::ServerCpuPercent, server_load * 100.0);
    // A short run may end in a burst of what was fetched ahead, which says nothing of a long one.
    let overall = f64::from(job.count()) / (done.at_ns - turn.reach(0)?.at_ns) as f64 * 1e9;
    round.pace = round.pace.map(|steady| steady.min(3.0 * overall));
    if !turn.is_reused() {
        round = round.with(Metric::PeakRssMib, turn.peak_rss_mib()?);
    }
    bench
        .launcher
        .finish(turn)?
        .verify(job, contestant.client)?;
    Ok(round)
}

/// The rate that sizes a contestant's first run.
const GUESS: f64 = 60_000.0;

fn on_replay(bench: &mut Bench<'_>, name: &str, lineup: &str, shape: Shape) {
    let (aim, seat) = (Aim::Throughput { cap: shape.cap }, Seat::Pinned);
    bench.contest(
        &Heat {
            name,
            lineup,
            aim,
            seat,
            paced: true,
        },
        |bench, contestant, rate| {
            let messages = sized(bench.plan, rate.unwrap_or(GUESS)).max(shape.messages);
            let job = bench.replay.backlog(Shape { messages, ..shape })?;
            consume(bench, contestant, seat, &job, std::process::id())
        },
    );
}

pub(super) fn ceiling(bench: &mut Bench<'_>) -> Result<()> {
    for (name, body, cap, lineup) in CASES {
        on_replay(
            bench,
            name,
            lineup,
            Shape {
                queues: 16,
                body,
                cap,
                messages: 16 * 4 * cap,
            },
        );
    }
    Ok(())
}

pub(super) fn growth(bench: &mut Bench<'_>) -> Result<()> {
    const OURS: &str = "ringpull ringpull-inline";
    // The peers take long to start on so many queues, and no target depends on them.
    let widest = if bench.plan.rounds > 1 { TUNED } else { OURS };
    for (queues, lineup) in [(16, OURS), (160, OURS), (1600, widest)] {
        let shape = Shape {
            queues,
            body: 128,
            cap: DEFAULT_CAP,
            messages: queues * 64,
        };
        on_replay(bench, &format!("{queues} queues"), lineup, shape);
    }
    Ok(())
}

pub(super) fn drain(bench: &mut Bench<'_>) -> Result<()> {
    for (name, body, cap, lineup) in CASES {
        let (aim, seat) = (Aim::Throughput { cap }, Seat::Shared);
        let shape = backlog(bench.plan, body, cap);
        bench.contest(
            &Heat {
                name,
                lineup,
                aim,
                seat,
                paced: true,
            },
            |bench, contestant, rate| {
                let messages = sized(bench.plan, rate.unwrap_or(GUESS)).max(16 * 4 * cap);
                let broker = bench.broker()?;
                let (job, pid) = (broker.tail(shape, messages)?, broker.pid);
                consume(bench, contestant, seat, &job, pid)
            },
        );
    }
    Ok(())
}

fn one_queue(plan: Plan) -> Shape {
    Shape {
        queues: 1,
        body: 128,
        cap: DEFAULT_CAP,
        messages: sized(plan, 150_000.0),
    }
}

pub(super) fn far(bench: &mut Bench<'_>) -> Result<()> {
    let (aim, seat) = (Aim::Throughput { cap: DEFAULT_CAP }, Seat::Shared);
    let (name, lineup) = ("2 ms round trip", "ringpull java go rust floor");
    let proxy = Proxy::start(bench.broker()?.address, Duration::from_millis(2))?.address();
    bench.contest(
        &Heat {
            name,
            lineup,
            aim,
            seat,
            paced: true,
        },
        |bench, contestant, rate| {
            let (shape, messages) = (
                one_queue(bench.plan),
                sized(bench.plan, rate.unwrap_or(6e3)),
            );
            let broker = bench.broker()?;
            let (mut job, pid) = (broker.tail(shape, messages)?, broker.pid);
            // The real name server would send the contestant straight to the broker.
            job.name_server = bench.replay.redirect(&job.topic, shape, proxy)?;
            consume(bench, contestant, seat, &job, pid)
        },
    );
    Ok(())
}

pub(super) fn slow_handler(bench: &mut Bench<'_>) -> Result<()> {
    with_slow_handler(bench, "16 × 10 ms", "ringpull java go rust");
    Ok(())
}

pub(super) fn per_key(bench: &mut Bench<'_>) -> Result<()> {
    with_slow_handler(bench, "1,000 keys", "ringpull-per-key ringpull-orderly");
    Ok(())
}

fn with_slow_handler(bench: &mut Bench<'_>, name: &str, lineup: &str) {
    let (aim, seat) = (Aim::SlowHandler, Seat::Shared);
    bench.contest(
        &Heat {
            name,
            lineup,
            aim,
            seat,
            paced: false,
        },
        |bench, contestant, _| {
            let is_orderly = contestant.name.starts_with("ringpull-orderly");
            let rate = IDEAL_SLOW_RATE / if is_orderly { 16.0 } else { 1.0 };
            // Both parts of the run are then whole waves of 16 messages.
            let messages = sized(bench.plan, rate).next_multiple_of(64);
            let shape = one_queue(bench.plan);
            let broker = bench.broker()?;
            let (job, pid) = (
                broker.tail(shape, messages)?.with("sleep-ms=10"),
                broker.pid,
            );
            consume(bench, contestant, seat, &job, pid)
        },
    );
}
