//! Workloads that ask whether ten times the work costs ten times as much.

use std::thread::sleep;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Heat};
use crate::launcher::Seat;
use crate::results::{Metric, Round};
use crate::roster::Aim;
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
    bench.be_brief(1);
    for topics in TOPICS {
        idle(bench, topics);
    }
    Ok(())
}

/// Every message fails once, and nothing but the broker limits how many are unfinished.
fn failing(bench: &mut Bench<'_>, name: &str, messages: u32, retries: &str) {
    let shape = Shape {
        queues: 1,
        body: 64,
        cap: DEFAULT_CAP,
        messages: FAILING[2],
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

/// On the replay server, since a real broker takes minutes to make so many topics.
fn idle(bench: &mut Bench<'_>, topics: u32) {
    // Each topic starts with one message, whose arrival shows that it is read.
    let shape = Shape {
        queues: 1,
        body: 128,
        cap: DEFAULT_CAP,
        messages: 1,
    };
    bench.contest(
        &ringpull_alone(&name(topics, IDLE)),
        |bench, contestant, _| {
            let mut job = bench.replay.backlog(shape)?;
            for number in 1..topics {
                bench
                    .replay
                    .add_backlog(&format!("{}-{number}", job.topic), shape)?;
            }
            (job.warm, job.messages) = (topics, 0..topics + 1);
            let job = job.with(format!("topics={topics}"));
            let mut turn = bench.launcher.start(contestant, Seat::Fresh, &job)?;
            turn.reach(job.warm)?;
            sleep(bench.plan.steady * 3);
            // The window holds the longest period of a member's routine work.
            let (since, before) = (Instant::now(), system::cpu_time(turn.pid())?);
            sleep(bench.plan.steady * 30);
            let load = (system::cpu_time(turn.pid())? - before).div_duration_f64(since.elapsed());

            // Rest is cheap for a client that has stopped listening.
            bench.replay.feed(&job.topic, 1, 1)?;
            turn.reach(job.count())?;
            let count = turn.totals()?.count;
            ensure!(
                count == job.count(),
                "saw {count} messages, not {}",
                job.count()
            );
            Ok(Round::default().with(Metric::ClientCpuPercent, 100.0 * load))
        },
    );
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
