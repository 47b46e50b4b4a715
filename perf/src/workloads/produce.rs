//! Producers, on the real broker.

use anyhow::Result;

use super::latency::{LEAST_SAMPLES, latencies};
use super::throughput::{consume, sized};
use crate::bench::{Bench, Heat};
use crate::launcher::Seat;
use crate::process::Job;
use crate::roster::Aim;
use crate::servers::Shape;

pub(crate) const LONE_SEND: &str = "a lone send";
const QUEUES: u32 = 16;

/// A job that sends `messages` to a new topic.
fn sending(bench: &mut Bench<'_>, body: usize, messages: u32) -> Result<Job> {
    let (broker, shape) = (bench.broker()?, Shape::of(QUEUES, 0));
    let topic = broker.fresh_backlog(shape)?.topic;
    let job = broker.new_group(&topic, shape, 0..messages)?;
    Ok(job.with(format!("send={body}")))
}

/// Receipts count only if the broker holds exactly as many messages.
fn confirm(bench: &mut Bench<'_>, job: &Job) -> Result<()> {
    let broker = bench.broker()?;
    broker.await_stored(&job.topic, QUEUES, job.count())?;
    broker.sync()
}

pub(super) fn produce(bench: &mut Bench<'_>) -> Result<()> {
    for (name, body) in [("128 B", 128), ("1 KiB", 1024)] {
        let heat = Heat {
            name,
            lineup: "ringpull java java-lists",
            aim: Aim::Send,
            seat: Seat::Shared,
            paced: true,
        };
        bench.contest(&heat, |bench, contestant, rate| {
            // A run must be much longer than a window, and its store must fit a small disk.
            let (least, most) = ((24 << 20) / body as u32, (512 << 20) / body as u32);
            let least = (f64::from(least) * bench.plan.steady.as_secs_f64()) as u32;
            let messages = sized(bench.plan, rate.unwrap_or(0.0)).clamp(least, most);
            let (job, server) = (sending(bench, body, messages)?, bench.broker()?.pid);
            let round = consume(bench, contestant, heat.seat, &job, server)?;
            confirm(bench, &job)?;
            Ok(round)
        });
    }

    let heat = Heat {
        name: LONE_SEND,
        lineup: "ringpull java",
        aim: Aim::LoneSend,
        seat: Seat::Shared,
        paced: false,
    };
    let measured = (LEAST_SAMPLES * bench.plan.steady.as_secs_f64()) as u32;
    bench.plan.cold_runs /= 4;
    bench.contest(&heat, |bench, contestant, _| {
        let mut job = sending(bench, 128, measured + measured / 10)?.with("timed=true");
        job.warm = job.count() - measured;
        let mut turn = bench.launcher.start(contestant, heat.seat, &job)?;
        let (warm, done) = (turn.reach(job.warm)?, turn.reach(job.count())?);
        let round = done.load_since(warm);
        let latencies = latencies(bench, contestant, turn, &job, measured)?;
        confirm(bench, &job)?;
        round.with_latencies(&latencies)
    });
    Ok(())
}
