//! How many system calls a message costs when it comes alone.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::latency::{SHAPE, expecting};
use crate::bench::{Bench, Heat};
use crate::contestant::now_ns;
use crate::launcher::Seat;
use crate::results::{Metric, Round};
use crate::roster::Aim;

const RATE: u32 = 1000;

pub(super) fn lone_message(bench: &mut Bench<'_>) -> Result<()> {
    let heat = Heat {
        name: "a lone message",
        lineup: "ringpull ringpull-inline ringpull-inline-epoll floor",
        aim: Aim::Latency,
        seat: Seat::Pinned,
        paced: false,
    };
    // Counts hardly differ between rounds.
    bench.be_brief(1);
    let messages = (f64::from(RATE) * bench.plan.steady.as_secs_f64() * 3.0) as u32;
    bench.contest(&heat, |bench, contestant, _| {
        let trace = bench.launcher.log(&format!("strace-{}", contestant.name));
        // With -D the contestant stays our child, and the tracer ends with it.
        let strace = "strace -D -f -qq -ttt -e raw=all -o".split(' ');
        let strace = strace
            .map(String::from)
            .chain([trace.display().to_string()]);
        let job = expecting(bench.replay.backlog(SHAPE)?, messages);
        let mut turn =
            (bench.launcher).start_under(strace.collect(), contestant, heat.seat, &job)?;
        turn.reach(job.warm)?;
        let began_ns = now_ns();
        bench.replay.feed_alone(&job.topic, messages, RATE)?;
        let ended_ns = turn.reach(job.count())?.at_ns;
        turn.totals()?.verify(&job, contestant.client)?;

        let trace = std::fs::read_to_string(trace)?;
        let calls = count(&trace, began_ns as f64 / 1e9..ended_ns as f64 / 1e9);
        eprintln!("  {}, {messages} messages: {calls:?}", contestant.name);
        let total = f64::from(calls.values().sum::<u32>());
        Ok(Round::default().with(Metric::SystemCalls, total / f64::from(messages)))
    });
    Ok(())
}

/// The calls that began within `seconds`, by name. A line has a thread, a time, and then the call.
fn count(trace: &str, seconds: Range<f64>) -> BTreeMap<&str, u32> {
    let names = trace.lines().filter_map(|line| {
        let mut words = line.split_whitespace().skip(1);
        let (time, call) = (words.next()?.parse().ok()?, words.next()?);
        let (name, _) = call.split_once('(')?;
        seconds.contains(&time).then_some(name)
    });
    let mut calls = BTreeMap::new();
    names.for_each(|name| *calls.entry(name).or_default() += 1);
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_call_counts_once_and_a_signal_not_at_all() {
        let trace = "\
71    9.500000 read(0x3, 0x7f00, 0x10) = 0x10
71    10.100000 read(0x3, 0x7f00, 0x10 <unfinished ...>
72    10.200000 getpid() = 0x47
71    10.300000 <... read resumed>) = 0x10
72    10.400000 --- SIGURG {si_signo=SIGURG} ---
71    11.000001 write(0x1, 0x7f00, 0x10) = 0x10";
        let calls = count(trace, 10.0..11.0);
        assert_eq!(calls, BTreeMap::from([("getpid", 1), ("read", 1)]));
    }
}
