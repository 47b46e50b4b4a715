//! Workloads that time each message, from its intended send time to the handler.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::bench::{Bench, Heat};
use crate::launcher::{Seat, Turn};
use crate::process::Job;
use crate::results::{Metric, Round};
use crate::roster::{Aim, Contestant};
use crate::servers::Shape;

/// Fewer would not do for a p99.
pub(super) const LEAST_SAMPLES: f64 = 10_000.0;

/// Each queue starts with one message, whose arrival shows that the contestant is listening there.
const fn primed(queues: u32) -> Shape {
    Shape::of(queues, queues)
}

pub(super) const SHAPE: Shape = primed(4);

/// Makes a job on primed queues expect `more` timed messages.
pub(super) fn expecting(mut job: Job, more: u32) -> Job {
    job.warm = job.count();
    job.messages.end += more;
    job.with("timed=true")
}

fn open_loop(bench: &mut Bench<'_>, seat: Seat, rate: u32, lineup: &str) {
    let name = &format!("{rate} a second");
    let heat = Heat {
        name,
        lineup,
        aim: Aim::Latency,
        seat,
        paced: false,
    };
    // A full plan's steady part is a second. Shorter plans take as much less.
    let measured = (f64::from(rate).max(LEAST_SAMPLES) * bench.plan.steady.as_secs_f64()) as u32;
    let messages = measured + rate / 4;
    let length = Duration::from_secs_f64(f64::from(messages) / f64::from(rate));
    bench.contest(&heat, |bench, contestant, _| {
        let primed = match seat {
            Seat::Pinned => bench.replay.backlog(SHAPE)?,
            _ => bench.broker()?.fresh_backlog(SHAPE)?,
        };
        let job = expecting(primed, messages);
        let mut turn = bench.launcher.start(contestant, seat, &job)?;
        let listening = turn.reach(job.warm)?;
        let done = if seat == Seat::Pinned {
            bench.replay.feed(&job.topic, messages, rate)?;
            turn.reach_busily(job.count(), length)?
        } else {
            let broker = bench.broker()?;
            broker.feed(&job.topic, SHAPE, job.warm..job.count(), rate)?;
            turn.reach(job.count())?
        };
        let cpu_ns = done.cpu.saturating_sub(listening.cpu).as_nanos() as f64;
        let load = (done.load_since(listening))
            .with(Metric::CpuNsPerMessage, cpu_ns / f64::from(messages));
        load.with_latencies(&latencies(bench, contestant, turn, &job, measured)?)
    });
}

/// Ends a turn, and keeps the latencies of the `last` messages to arrive.
pub(super) fn latencies(
    bench: &mut Bench<'_>,
    contestant: &Contestant,
    turn: Turn,
    job: &Job,
    last: u32,
) -> Result<Vec<i64>> {
    let totals = bench.launcher.finish(turn)?;
    totals.verify(job, contestant.client)?;
    let warm_up = totals.latencies_ns.len().saturating_sub(last as usize);
    Ok(totals.latencies_ns[warm_up..].to_vec())
}

/// The higher rate goes first, so that the JVMs' paths for single messages are hot for the lower,
/// whose rounds are too long to be repeated.
fn open_loops(bench: &mut Bench<'_>, seat: Seat, cases: [(u32, &str); 2]) {
    const ALWAYS: &str = "ringpull ringpull-epoll java go rust floor";
    let [high, low] = cases.map(|(rate, more)| (rate, format!("{ALWAYS} {more}")));
    bench.repeat(if seat == Seat::Pinned { 2 } else { 1 });
    open_loop(bench, seat, high.0, &high.1);
    bench.be_brief(usize::MAX);
    open_loop(bench, seat, low.0, &low.1);
}

pub(super) fn replayed(bench: &mut Bench<'_>) -> Result<()> {
    let variants = "ringpull-inline ringpull-spin ringpull-stream go-default";
    let cases = [(20_000, variants), (1000, "ringpull-inline ringpull-local")];
    open_loops(bench, Seat::Pinned, cases);
    Ok(())
}

pub(super) fn real(bench: &mut Bench<'_>) -> Result<()> {
    // The broker's own JIT must have seen single sends.
    let messages = (100_000.0 * bench.plan.steady.as_secs_f64()) as u32;
    let broker = bench.broker()?;
    let primed = broker.fresh_backlog(SHAPE)?;
    // A cold broker is slower than this rate, and drops what overflows its queue of 10,000 sends.
    // So each part is stored before the next is sent.
    const PART: u32 = 5000;
    for first in (primed.count()..messages).step_by(PART as usize) {
        let part = first..messages.min(first + PART);
        broker.feed(&primed.topic, SHAPE, part, 20_000)?;
    }
    open_loops(bench, Seat::Shared, [(20_000, ""), (2000, "")]);
    Ok(())
}

/// The case with which the other of *failing-topic* is compared.
pub(crate) const ALONE: &str = "alone";

pub(super) fn failing_topic(bench: &mut Bench<'_>) -> Result<()> {
    const RATE: u32 = 200;
    let failing = Shape {
        body: 4 << 10,
        ..Shape::of(64, 1 << 20)
    };
    bench.be_brief(3);
    let messages = (f64::from(RATE) * bench.plan.steady.as_secs_f64() * 2.0) as u32;
    for name in ["beside a failing topic", ALONE] {
        let heat = Heat {
            name,
            lineup: "ringpull",
            aim: Aim::Latency,
            seat: Seat::Pinned,
            paced: false,
        };
        bench.contest(&heat, |bench, contestant, _| {
            let mut job = expecting(bench.replay.backlog(SHAPE)?, messages).with("orderly=true");
            if name != ALONE {
                job = job.with(format!(
                    "failing-topic={}",
                    bench.replay.backlog(failing)?.topic
                ));
            }
            let mut turn = bench.launcher.start(contestant, heat.seat, &job)?;
            turn.reach(job.warm)?;
            if name != ALONE {
                // The failing queues take what memory they can.
                sleep(bench.plan.steady);
            }
            bench.replay.feed(&job.topic, messages, RATE)?;
            turn.reach(job.count())?;
            Round::default().with_latencies(&latencies(bench, contestant, turn, &job, messages)?)
        });
    }
    Ok(())
}

/// The contestants overlap, because most of them only wait for the server's sweep.
pub(super) fn missed_wake_up(bench: &mut Bench<'_>) -> Result<()> {
    let (shape, seat, lineup) = (primed(16), Seat::Pinned, "ringpull java go rust");
    let heat = Heat {
        name: "16 queues",
        lineup,
        aim: Aim::Latency,
        seat,
        paced: false,
    };
    let entrants = bench.entrants(&heat);
    let mut standings = bench.open(&heat, &entrants);
    // On each queue, an ordinary message and then the one that is not announced.
    let timed = 2 * shape.queues;
    for _ in 0..bench.plan.rounds {
        let provoke = |contestant| {
            let job = expecting(bench.replay.backlog(shape)?, timed);
            let mut turn = bench.launcher.start(contestant, seat, &job)?;
            turn.reach(job.warm)?;
            bench.replay.miss_wake_ups(&job.topic)?;
            // The next contestant's start must not hold this one up.
            sleep(Duration::from_millis(150));
            Ok((turn, job))
        };
        let turns: Vec<Result<_>> = entrants.iter().map(provoke).collect();
        for ((turn, contestant), standing) in turns.into_iter().zip(&entrants).zip(&mut standings) {
            standing.add(turn.and_then(|(mut turn, job)| {
                turn.reach(job.count())?;
                let latencies = latencies(bench, contestant, turn, &job, timed)?;
                Ok(Round::default()
                    .with_latencies(&latencies)?
                    .only(Metric::MaxUs))
            }));
        }
    }
    bench.close(&heat, standings);
    Ok(())
}
