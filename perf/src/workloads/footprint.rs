//! Workloads about a new process: its memory, its start, and its cost at rest.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::throughput::{backlog, consume, sized};
use crate::bench::{Bench, Heat};
use crate::contestant::now_ns;
use crate::launcher::{Seat, Turn};
use crate::process::Job;
use crate::results::{Metric, Round};
use crate::roster::{Aim, Client};
use crate::servers::{DEFAULT_CAP, Shape};
use crate::system;

/// ringpull's default memory budget.
pub(crate) const BUDGET_MIB: u32 = 64;
pub(crate) const STALLED: &str = "stalled handler";

/// Tuning a peer for speed only makes it larger, so these workloads take the defaults.
const DEFAULTS: &str = "ringpull java-default go-default rust-default";

const fn fresh<'a>(name: &'a str, lineup: &'a str) -> Heat<'a> {
    let aim = Aim::Throughput { cap: DEFAULT_CAP };
    Heat {
        name,
        lineup,
        aim,
        seat: Seat::Fresh,
        paced: false,
    }
}

pub(super) fn memory(bench: &mut Bench<'_>) -> Result<()> {
    // A peak hardly differs between rounds.
    bench.be_brief(1);
    for (name, body) in [("drain at 128 B × 32", 128), ("drain at 1 KiB × 32", 1024)] {
        let lineup = if body == 128 {
            DEFAULTS
        } else {
            "ringpull go-default rust-default"
        };
        let heat = Heat {
            paced: true,
            ..fresh(name, lineup)
        };
        bench.contest(&heat, |bench, contestant, rate| {
            let shape = backlog(bench.plan, body, DEFAULT_CAP);
            // Only the Rust client is too slow at its defaults for a longer first run.
            let guess = if contestant.client == Client::Rust {
                1500.0
            } else {
                30_000.0
            };
            let messages = sized(bench.plan, rate.unwrap_or(guess));
            let broker = bench.broker()?;
            let (job, pid) = (broker.tail(shape, messages)?, broker.pid);
            consume(bench, contestant, Seat::Fresh, &job, pid)
        });
    }
    bench.contest(&fresh(STALLED, "ringpull"), |bench, contestant, _| {
        // Sixty-four queues of large replies offer far more than the budget.
        let shape = Shape {
            body: 1024,
            cap: 1024,
            ..Shape::of(64, 4 << 20)
        };
        let job = bench.replay.backlog(shape)?.with("sleep-ms=3600000");
        let mut turn = bench.launcher.start(contestant, Seat::Fresh, &job)?;
        turn.reach(1)?;
        sleep(bench.plan.steady * 3 / 2);
        Ok(Round::default().with(Metric::PeakRssMib, turn.peak_rss_mib()?))
    });
    Ok(())
}

pub(super) fn start(bench: &mut Bench<'_>) -> Result<()> {
    bench.repeat(3);
    let lineup = format!("{DEFAULTS} ringpull-epoll");
    bench.contest(&fresh("16 queues", &lineup), |bench, contestant, _| {
        let shape = backlog(bench.plan, 128, DEFAULT_CAP);
        let job = bench.broker()?.tail(shape, shape.queues)?;
        let launched_ns = now_ns();
        let mut turn = bench.launcher.start(contestant, Seat::Fresh, &job)?;
        let (created_ns, first_ns) = (turn.reach(0)?.at_ns, turn.reach(1)?.at_ns);
        turn.reach(job.count())?;
        turn.totals()?.verify(&job, contestant.client)?;
        Ok(Round::default()
            .with(Metric::FirstMessageMs, (first_ns - created_ns) as f64 / 1e6)
            .with(Metric::SinceLaunchMs, (first_ns - launched_ns) as f64 / 1e6))
    });
    Ok(())
}

/// Watches everyone for one window, and gives each a round unless it has failed already.
fn watch(turns: &mut [Result<(Turn, Job, Vec<Round>)>], window: Duration) {
    let cpu = |turn: &Turn| system::cpu_time(turn.pid());
    let before: Vec<_> = turns
        .iter()
        .map(|turn| cpu(&turn.as_ref().ok()?.0).ok())
        .collect();
    let since = Instant::now();
    sleep(window);
    for (slot, before) in turns.iter_mut().zip(before) {
        let (Ok((turn, _, rounds)), Some(before)) = (&mut *slot, before) else {
            continue;
        };
        let measure = || {
            let load = (cpu(turn)? - before).div_duration_f64(since.elapsed());
            Ok(Round::default()
                .with(Metric::ClientCpuPercent, load * 100.0)
                .with(Metric::PeakRssMib, turn.peak_rss_mib()?)
                .with(Metric::Threads, system::status(turn.pid(), "Threads")?))
        };
        match measure() {
            Ok(round) => rounds.push(round),
            Err(error) => *slot = Err(error),
        }
    }
}

pub(super) fn idle(bench: &mut Bench<'_>) -> Result<()> {
    let lineup = format!("{DEFAULTS} ringpull-epoll ringpull-spin");
    let heat = fresh("64 queues", &lineup);
    let entrants = bench.entrants(&heat);
    if entrants.is_empty() {
        return Ok(());
    }
    let mut standings = bench.open(&heat, &entrants);
    let shape = Shape::of(64, 0);
    let empty = bench.broker()?.fresh_backlog(shape)?;
    let join = |contestant| {
        let job = bench
            .broker()?
            .new_group(&empty.topic, shape, 0..shape.queues)?;
        let mut turn = bench.launcher.start(contestant, Seat::Fresh, &job)?;
        turn.reach(0)?;
        ensure!(
            bench.broker()?.gains_member(&job.group)?,
            "never joined its group"
        );
        Ok((turn, job, Vec::new()))
    };
    let mut turns: Vec<Result<_>> = entrants.iter().map(join).collect();
    sleep(bench.plan.steady * 3);
    for _ in 0..bench.plan.rounds {
        watch(&mut turns, bench.plan.steady * 6);
    }

    // Rest is cheap for a client that has stopped listening, so each must now show that it has not.
    bench
        .broker()?
        .feed(&empty.topic, shape, 0..shape.queues, 1000)?;
    for ((turn, contestant), standing) in turns.into_iter().zip(&entrants).zip(&mut standings) {
        let rounds = turn.and_then(|(mut turn, job, rounds)| {
            turn.reach(job.count())?;
            turn.totals()?.verify(&job, contestant.client)?;
            Ok(rounds)
        });
        match rounds {
            Ok(rounds) => rounds.into_iter().for_each(|round| standing.add(Ok(round))),
            Err(error) => standing.fail(&error),
        }
    }
    bench.close(&heat, standings);
    Ok(())
}
