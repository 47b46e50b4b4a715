//! Backlogs of a group that is set to POP, on the broker's classic service.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::throughput::{consume, paced, sized};
use crate::bench::{Bench, Heat};
use crate::launcher::Seat;
use crate::process::Job;
use crate::results::{Metric, Round};
use crate::roster::{Aim, Client};
use crate::servers::proxy::Proxy;
use crate::servers::{DEFAULT_CAP, Shape};

pub(crate) const POP_NEAR: &str = "near";
pub(crate) const POP_FAR: &str = "20 ms round trip";

/// The least that Java allows.
const INVISIBLE: Duration = Duration::from_secs(5);
/// By then the broker has matched each pop with its acks, and has handed out again what lacks one.
const SETTLED: Duration = Duration::from_secs(INVISIBLE.as_secs() + 5);

fn heat(name: &str) -> Heat<'_> {
    Heat {
        aim: Aim::Pop,
        ..paced(name, "ringpull java", DEFAULT_CAP, Seat::Shared)
    }
}

fn shape(bench: &Bench<'_>) -> Shape {
    Shape::of(16, sized(bench.plan, 400_000.0))
}

fn popping(bench: &mut Bench<'_>, rate: f64) -> Result<Job> {
    let (shape, messages) = (shape(bench), sized(bench.plan, rate).max(1024));
    let broker = bench.broker()?;
    let job = broker.tail(shape, messages)?;
    broker.set_to_pop(&job)?;
    Ok(job.with(format!("pop-ms={}", INVISIBLE.as_millis())))
}

pub(super) fn pop(bench: &mut Bench<'_>) -> Result<()> {
    let delay = Proxy::start(bench.broker()?.address, Duration::from_millis(20))?;
    for (name, delay, guess) in [(POP_NEAR, None, 10_000.0), (POP_FAR, Some(delay), 1000.0)] {
        bench.contest(&heat(name), |bench, contestant, rate| {
            let mut job = popping(bench, rate.unwrap_or(guess))?;
            if let Some(delay) = &delay {
                job.name_server =
                    (bench.replay).redirect(&job.topic, shape(bench), delay.address())?;
            }
            let server = bench.broker()?.pid;
            consume(bench, contestant, Seat::Shared, &job, server)
        });
        // Behind the delay the rate is all that counts, and a compiler does not change it.
        bench.be_brief(usize::MAX);
    }
    cost_to_broker(bench)
}

/// Much of the broker's work comes when the invisible time ends, so each run lasts until then.
fn cost_to_broker(bench: &mut Bench<'_>) -> Result<()> {
    let heat = Heat {
        paced: false,
        ..heat("until the invisible time is over")
    };
    if bench.entrants(&heat).is_empty() {
        return Ok(());
    }
    bench.be_brief(1);
    sleep(SETTLED);
    let at_rest = serving_share(bench, Duration::from_secs(2))?;
    bench.contest(&heat, |bench, contestant, _| {
        // Each run must cost the broker far more than its rest varies.
        let rate = if contestant.client == Client::Java {
            30_000.0
        } else {
            300_000.0
        };
        let job = popping(bench, rate)?;
        let (since, before) = (Instant::now(), bench.broker()?.serving_time()?);
        let mut turn = bench.launcher.start(contestant, heat.seat, &job)?;
        turn.reach(job.warm)?;
        turn.reach(job.count())?;
        sleep(SETTLED - Duration::from_secs(1));
        for _ in 0..20 {
            if serving_share(bench, Duration::from_secs(1))? < at_rest + 0.05 {
                break;
            }
        }
        let busy = bench.broker()?.serving_time()?.saturating_sub(before);
        let busy = busy.saturating_sub(since.elapsed().mul_f64(at_rest));
        // A message whose ack did nothing has come again by now.
        bench
            .launcher
            .finish(turn)?
            .verify(&job, contestant.client)?;
        let each_ns = busy.as_nanos() as f64 / f64::from(job.count());
        Ok(Round::default().with(Metric::ServerCpuNsPerMessage, each_ns))
    });
    Ok(())
}

/// The share of a core that the broker takes during the next `window`.
fn serving_share(bench: &mut Bench<'_>, window: Duration) -> Result<f64> {
    let broker = bench.broker()?;
    let (since, before) = (Instant::now(), broker.serving_time()?);
    sleep(window);
    let busy = broker.serving_time()?.saturating_sub(before);
    Ok(busy.div_duration_f64(since.elapsed()))
}
