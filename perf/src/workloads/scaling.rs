//! Workloads that ask whether ten times the work costs ten times as much.

use std::thread::sleep;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, Heat};
use crate::launcher::{Seat, Turn};
use crate::process::Job;
use crate::results::{Metric, Round};
use crate::roster::{Aim, Contestant};
use crate::servers::{DEFAULT_CAP, Shape};
use crate::system;

const FAILING: [u32; 3] = [3000, 30_000, 100_000];
const RETRIES: [(&str, &str); 2] = [
    ("failing, in place", "in-place=true"),
    ("failing, by the retry topic", "in-place=false"),
];
const TOPICS: [u32; 2] = [400, 4000];
const IDLE: &str = "idle topics";

/// A case's name is its size, and then its kind.
fn name(size: u32, kind: &str) -> String {
    format!("{size} {kind}")
}

/// The name of the next smaller case of the same kind, and how many times less work that has.
pub(crate) fn smaller_case(case: &str) -> Option<(String, f64)> {
    let (size, kind) = case.split_once(' ')?;
    let size: u32 = size.parse().ok()?;
    let sizes = if kind == IDLE { &TOPICS[..] } else { &FAILING };
    let smaller = *sizes.iter().rfind(|&&other| other < size)?;
    Some((name(smaller, kind), f64::from(size) / f64::from(smaller)))
}

fn ringpull_alone(name: &str) -> Heat<'_> {
    Heat {
        name,
        lineup: "ringpull",
        aim: Aim::Throughput { cap: DEFAULT_CAP },
        seat: Seat::Fresh,
        paced: false,
    }
}

pub(super) fn scaling(bench: &mut Bench<'_>) -> Result<()> {
    bench.be_brief(3);
    for (kind, retries) in RETRIES {
        for messages in FAILING {
            failing(bench, &name(messages, kind), messages, retries);
        }
    }
    idle(bench);
    Ok(())
}

/// Every message fails once, and nothing but the broker limits how many are unfinished.
fn failing(bench: &mut Bench<'_>, name: &str, messages: u32, retries: &str) {
    let shape = Shape {
        body: 64,
        ..Shape::of(1, FAILING[2])
    };
    bench.contest(&ringpull_alone(name), |bench, contestant, _| {
        let job = bench.broker()?.tail(shape, messages)?;
        let job = job
            .with("fail-once=true")
            .with(retries)
            .with("max-buffered=1000000");
        let mut turn = bench.launcher.start(contestant, Seat::Fresh, &job)?;
        let (begun, done) = (turn.reach(0)?, turn.reach(job.count())?);
        turn.totals()?.verify(&job, contestant.client)?;
        let cpu = done.cpu.saturating_sub(begun.cpu);
        Ok(Round::default().with(Metric::CpuMs, cpu.as_secs_f64() * 1e3))
    });
}

/// On the replay server, since a real broker takes minutes to make so many topics. The consumers only
/// wait, so all of them share one window.
fn idle(bench: &mut Bench<'_>) {
    let names = TOPICS.map(|topics| name(topics, IDLE));
    let heats = names.each_ref().map(|name| ringpull_alone(name));
    let entrants = heats.map(|heat| bench.entrants(&heat));
    if entrants.iter().all(Vec::is_empty) {
        return;
    }
    let mut turns = Vec::new();
    for (topics, entrants) in TOPICS.into_iter().zip(&entrants) {
        turns.extend(entrants.iter().map(|it| subscribe(bench, it, topics)));
    }
    sleep(bench.plan.steady * 3);
    let cpu_times = || -> Vec<_> {
        let cpu = |turn: &Result<(Turn, Job)>| system::cpu_time(turn.as_ref().ok()?.0.pid()).ok();
        turns.iter().map(cpu).collect()
    };
    // The window holds the longest period of a member's routine work.
    let (since, before) = (Instant::now(), cpu_times());
    sleep(bench.plan.steady * 30);
    let (after, window) = (cpu_times(), since.elapsed());

    let mut watched = turns.into_iter().zip(before.into_iter().zip(after));
    for (heat, entrants) in heats.iter().zip(&entrants) {
        let mut standings = bench.open(heat, entrants);
        for (standing, (turn, (before, after))) in standings.iter_mut().zip(watched.by_ref()) {
            standing.add(turn.and_then(|(turn, job)| {
                prove_listening(bench, turn, &job)?;
                let (before, after) = before.zip(after).context("has no CPU time")?;
                let load = (after - before).div_duration_f64(window);
                Ok(Round::default().with(Metric::ClientCpuPercent, 100.0 * load))
            }));
        }
        bench.close(heat, standings);
    }
}

fn subscribe(bench: &mut Bench<'_>, contestant: &Contestant, topics: u32) -> Result<(Turn, Job)> {
    // Each topic starts with one message, whose arrival shows that it is read.
    let shape = Shape::of(1, 1);
    let mut job = bench.replay.backlog(shape)?;
    for number in 1..topics {
        let topic = format!("{}-{number}", job.topic);
        bench.replay.add_backlog(&topic, shape)?;
    }
    (job.warm, job.messages) = (topics, 0..topics + 1);
    let job = job.with(format!("topics={topics}"));
    let mut turn = bench.launcher.start(contestant, Seat::Fresh, &job)?;
    turn.reach(job.warm)?;
    Ok((turn, job))
}

/// Rest is cheap for a client that has stopped listening.
fn prove_listening(bench: &Bench<'_>, mut turn: Turn, job: &Job) -> Result<()> {
    bench.replay.feed(&job.topic, 1, 1)?;
    turn.reach(job.count())?;
    let (count, wanted) = (turn.totals()?.count, job.count());
    ensure!(count == wanted, "saw {count} messages, not {wanted}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_is_compared_with_the_next_smaller_of_its_kind() {
        let smaller = |size, kind| smaller_case(&name(size, kind));
        assert_eq!(smaller(4000, IDLE), Some((name(400, IDLE), 10.0)));
        let kind = RETRIES[1].0;
        assert_eq!(smaller(30_000, kind), Some((name(3000, kind), 10.0)));
        assert_eq!(smaller(3000, kind), None);
    }
}
