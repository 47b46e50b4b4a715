//! Workloads that consume a backlog as fast as they can.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::bench::{Bench, Heat};
use crate::body::Content;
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

const OURS: &str = "ringpull ringpull-inline ringpull-epoll";
pub(super) const PEERS: &str = "java go rust";
/// Each case's name, body size and cap, and who runs beside ringpull and the floor. At the raised
/// cap, the fastest peer stands for all.
const CASES: [(&str, usize, u32, &str); 4] = [
    (
        "128 B × 32",
        128,
        DEFAULT_CAP,
        "java go rust ringpull-stream",
    ),
    ("128 B × 1024", 128, 1024, "java"),
    ("1 KiB × 32", 1024, DEFAULT_CAP, PEERS),
    ("1 KiB × 1024", 1024, 1024, "java"),
];
/// Who runs where a bare socket loop cannot.
const CLIENTS: &str = "ringpull ringpull-epoll java go rust";
const TLS: &[&str] = &["tls=true"];

/// How many messages keep a contestant of this speed busy for a warm-up and a steady part.
pub(super) fn sized(plan: Plan, rate: f64) -> u32 {
    (rate * plan.steady.as_secs_f64() * 4.0 / 3.0) as u32
}

/// A backlog on the real broker, large enough for the floor at 32 a pull.
pub(super) fn backlog(plan: Plan, body: usize, cap: u32) -> Shape {
    let messages = sized(plan, if body <= 128 { 2.4e6 } else { 1e6 });
    Shape {
        body,
        cap,
        ..Shape::of(16, messages)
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
    let mut reach = |messages| match seat {
        Seat::Pinned => turn.reach_busily(messages, Duration::ZERO),
        Seat::Shared | Seat::Fresh => turn.reach(messages),
    };
    let warm = reach(job.warm)?;
    let (since, server_before) = (Instant::now(), system::cpu_time(server)?);
    let done = reach(job.count())?;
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

/// A case whose runs are sized by each contestant's speed.
pub(super) fn paced<'a>(name: &'a str, lineup: &'a str, cap: u32, seat: Seat) -> Heat<'a> {
    Heat {
        name,
        lineup,
        aim: Aim::Throughput { cap },
        seat,
        paced: true,
    }
}

/// A backlog for a contestant of this speed. The first run, which finds the speed, is a short one.
pub(super) fn run_length(plan: Plan, shape: Shape, rate: Option<f64>) -> u32 {
    let guess = (4e7 / shape.body as f64).min(4000.0 * f64::from(shape.queues.min(16)));
    // Four full replies from each queue, or as many as large bodies allow.
    let per_queue = (4 * shape.cap).min((4 << 20) / shape.body as u32);
    sized(plan, rate.unwrap_or(guess)).max(shape.queues * per_queue)
}

/// A job for a new topic of the replay server. It has as many messages as the contestant needs.
pub(super) fn replayed_job(bench: &mut Bench<'_>, shape: Shape, rate: Option<f64>) -> Result<Job> {
    let messages = run_length(bench.plan, shape, rate);
    bench.replay.backlog(Shape { messages, ..shape })
}

fn on_replay(bench: &mut Bench<'_>, name: &str, lineup: &str, shape: Shape, extra: &[&str]) {
    let heat = paced(name, lineup, shape.cap, Seat::Pinned);
    bench.contest(&heat, |bench, contestant, rate| {
        let job = replayed_job(bench, shape, rate)?.with_all(extra);
        consume(bench, contestant, heat.seat, &job, std::process::id())
    });
}

/// With a `delay`, contestants reach the broker through it.
fn on_broker(
    bench: &mut Bench<'_>,
    (name, lineup): (&str, &str),
    shape: Shape,
    delay: Option<&Proxy>,
    extra: &[&str],
) {
    let heat = paced(name, lineup, shape.cap, Seat::Shared);
    bench.contest(&heat, |bench, contestant, rate| {
        // At its defaults the Rust client takes one message a millisecond.
        let is_slow = contestant.name.starts_with("rust-default");
        let messages = run_length(bench.plan, shape, rate.or(is_slow.then_some(1000.0)));
        let broker = bench.broker()?;
        let (mut job, pid) = (broker.tail(shape, messages)?.with_all(extra), broker.pid);
        if let Some(proxy) = delay {
            // The real name server would send the contestant straight to the broker.
            job.name_server = bench.replay.redirect(&job.topic, shape, proxy.address())?;
        }
        consume(bench, contestant, heat.seat, &job, pid)
    });
}

pub(super) fn ceiling(bench: &mut Bench<'_>) -> Result<()> {
    for (name, body, cap, others) in CASES {
        let shape = Shape {
            body,
            cap,
            ..Shape::of(16, 0)
        };
        on_replay(bench, name, &format!("{OURS} floor {others}"), shape, &[]);
    }
    Ok(())
}

pub(super) fn growth(bench: &mut Bench<'_>) -> Result<()> {
    let sizes = [16, 160, 1600];
    let names = sizes.map(|queues| format!("{queues} queues"));
    let heats = (names.each_ref())
        .map(|name| paced(name, "ringpull ringpull-epoll", DEFAULT_CAP, Seat::Pinned));
    bench.contests(&heats, |bench, case, contestant, rate| {
        let job = replayed_job(bench, Shape::of(sizes[case], 0), rate)?;
        consume(bench, contestant, Seat::Pinned, &job, std::process::id())
    });
    Ok(())
}

pub(super) fn tls_on_replay(bench: &mut Bench<'_>) -> Result<()> {
    on_replay(bench, CASES[0].0, CLIENTS, Shape::of(16, 0), TLS);
    Ok(())
}

fn tagged(queues: u32, messages: u32) -> Shape {
    Shape {
        content: Content::Tagged,
        ..Shape::of(queues, messages)
    }
}

pub(super) fn filter_on_replay(bench: &mut Bench<'_>) -> Result<()> {
    on_replay(bench, CASES[0].0, CLIENTS, tagged(16, 0), &[]);
    Ok(())
}

pub(super) fn drain(bench: &mut Bench<'_>) -> Result<()> {
    let mut untuned = "java-default go-default rust-default";
    for (name, body, cap, others) in CASES {
        let lineup = format!("{OURS} floor {others} {}", std::mem::take(&mut untuned));
        let shape = backlog(bench.plan, body, cap);
        on_broker(bench, (name, &lineup), shape, None, &[]);
    }
    Ok(())
}

fn one_queue(plan: Plan) -> Shape {
    Shape::of(1, sized(plan, 200_000.0))
}

fn from_afar(bench: &mut Bench<'_>, lineup: &str, shape: Shape, extra: &[&str]) -> Result<()> {
    let proxy = Proxy::start(bench.broker()?.address, Duration::from_millis(2))?;
    let case = ("2 ms round trip", lineup);
    on_broker(bench, case, shape, Some(&proxy), extra);
    Ok(())
}

pub(super) fn far(bench: &mut Bench<'_>) -> Result<()> {
    let lineup = format!("{CLIENTS} floor");
    from_afar(bench, &lineup, one_queue(bench.plan), &[])
}

pub(super) fn tls_on_broker(bench: &mut Bench<'_>) -> Result<()> {
    let shape = backlog(bench.plan, 128, DEFAULT_CAP);
    on_broker(bench, ("near", CLIENTS), shape, None, TLS);
    from_afar(bench, CLIENTS, one_queue(bench.plan), TLS)
}

pub(super) fn filter_on_broker(bench: &mut Bench<'_>) -> Result<()> {
    // The broker holds ten times as many.
    let near = tagged(16, sized(bench.plan, 400_000.0));
    on_broker(bench, ("near", CLIENTS), near, None, &[]);
    from_afar(bench, CLIENTS, tagged(1, sized(bench.plan, 75_000.0)), &[])
}

pub(super) fn through_proxy(bench: &mut Bench<'_>) -> Result<()> {
    // Each case's queues, body size and highest rate, and a batch for Java with which the replies
    // that are due stay under the proxy's 64 KiB. Only one queue can do that for the largest.
    let cases = [
        ("128 B", 8, 128, 600_000.0, 32),
        ("1 KiB", 8, 1024, 250_000.0, 6),
        ("64 KiB on one queue", 1, 64 << 10, 6000.0, 32),
    ];
    for (name, queues, body, fastest, batch) in cases {
        let shape = Shape {
            body,
            ..Shape::of(queues, sized(bench.plan, fastest))
        };
        let heat = Heat {
            aim: Aim::Proxied { batch },
            ..paced(name, "ringpull java", DEFAULT_CAP, Seat::Shared)
        };
        bench.contest(&heat, |bench, contestant, rate| {
            let messages = run_length(bench.plan, shape, rate);
            let broker = bench.broker()?;
            let (job, server) = (broker.tail(shape, messages)?, broker.front());
            consume(bench, contestant, heat.seat, &job, server)
        });
    }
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
