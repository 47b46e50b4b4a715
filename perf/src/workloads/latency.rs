//! Workloads that time each message, from its intended send time to the handler.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::bench::{Bench, Heat};
use crate::launcher::{Seat, Turn};
use crate::process::Job;
use crate::results::{Metric, Round};
use crate::roster::{Aim, Contestant};
use crate::servers::{DEFAULT_CAP, Shape};

const TUNED: &str = "ringpull ringpull-spin java go rust floor";
const EVERYONE: &str = "ringpull ringpull-inline ringpull-spin ringpull-epoll ringpull-stream \
                        java java-default go go-default rust rust-default floor";

/// Each queue starts with one message, whose arrival shows that the contestant is listening there.
const fn primed(queues: u32) -> Shape {
    Shape {
        queues,
        body: 128,
        cap: DEFAULT_CAP,
        messages: queues,
    }
}

const SHAPE: Shape = primed(4);

/// Makes a job on primed queues expect `more` timed messages.
fn expecting(mut job: Job, more: u32) -> Job {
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
    let measured = (f64::from(rate) * bench.plan.steady.as_secs_f64() * 1.5) as u32;
    let messages = measured + measured / 6;
    bench.contest(&heat, |bench, contestant, _| {
        let primed = match seat {
            Seat::Pinned => bench.replay.backlog(SHAPE)?,
            _ => bench.broker()?.fresh_backlog(SHAPE)?,
        };
        let job = expecting(primed, messages);
        let mut turn = bench.launcher.start(contestant, seat, &job)?;
        let listening = turn.reach(job.warm)?;
        match seat {
            Seat::Pinned => bench.replay.feed(&job.topic, messages, rate)?,
            _ => bench
                .broker()?
                .feed(&job.topic, SHAPE, job.warm..job.count(), rate)?,
        }
        let load = turn.reach(job.count())?.load_since(listening);
        load.with_latencies(&latencies(bench, contestant, turn, &job, measured)?)
    });
}

/// Ends a turn, and keeps the latencies of the `last` messages to arrive.
fn latencies(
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

// The higher rate goes first, so that the JVMs' paths for single messages are hot for the lower.
pub(super) fn replayed(bench: &mut Bench<'_>) -> Result<()> {
    open_loop(bench, Seat::Pinned, 20_000, EVERYONE);
    open_loop(bench, Seat::Pinned, 1000, TUNED);
    Ok(())
}

pub(super) fn real(bench: &mut Bench<'_>) -> Result<()> {
    // The broker's own JIT must have seen single sends.
    let messages = (100_000.0 * bench.plan.steady.as_secs_f64()) as u32;
    let broker = bench.broker()?;
    let primed = broker.fresh_backlog(SHAPE)?;
    broker.feed(&primed.topic, SHAPE, primed.count()..messages, 20_000)?;
    for rate in [20_000, 1000] {
        open_loop(
            bench,
            Seat::Shared,
            rate,
            "ringpull ringpull-spin java go rust",
        );
    }
    Ok(())
}

/// The case with which the other of *failing-topic* is compared.
pub(crate) const ALONE: &str = "alone";

pub(super) fn failing_topic(bench: &mut Bench<'_>) -> Result<()> {
    const RATE: u32 = 200;
    let failing = Shape {
        queues: 64,
        body: 4 << 10,
        cap: DEFAULT_CAP,
        messages: 1 << 20,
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
            // The failing queues take what memory they can.
            sleep(bench.plan.steady);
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
