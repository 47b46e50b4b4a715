//! Random runs. A seed decides everything, so it replays a failure.

use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{io, thread};

use fastrand::Rng;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::util::SubscriberInitExt;

use crate::ledger::id_of;
use crate::plan::{Plan, pick};
use crate::world::{GROUP, MS, Micros, SECOND, Weather, World, trace};

const DEFAULT_SEEDS: u64 = 40;
const ENOUGH_FAILURES: usize = 20;
const LONGEST_STALL: Micros = 30 * SECOND;
const LOCK_LIFE: Micros = 60 * SECOND;
/// A run that still makes progress after this long is going round in circles.
const LONGEST_DRAIN: Micros = 300 * SECOND;

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is not a number: {text}")),
    )
}

/// Runs `seeds`, or only `RINGPULL_SEED`, with a trace.
pub(crate) fn for_seeds(
    seeds: impl Iterator<Item = u64> + Send,
    run: impl Fn(Rng, bool) + RefUnwindSafe + Sync,
) {
    if let Some(seed) = variable("RINGPULL_SEED") {
        let log = tracing_subscriber::fmt()
            .without_time()
            .with_writer(std::io::stderr);
        let _ = log.try_init();
        return run(Rng::with_seed(seed), true);
    }
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || {
        seeds
            .lock()
            .unwrap()
            .next()
            .filter(|_| failed.lock().unwrap().len() < ENOUGH_FAILURES)
    };
    let work = || {
        while let Some(seed) = next_seed() {
            if catch_unwind(|| run(Rng::with_seed(seed), false)).is_err() {
                eprintln!("that was RINGPULL_SEED={seed}");
                failed.lock().unwrap().push(seed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(
        failed.is_empty(),
        "replay one of {failed:?} with RINGPULL_SEED"
    );
}

/// One seed in four has no faults.
fn seeds(has_faults: bool) -> impl Iterator<Item = u64> {
    (0..variable("RINGPULL_SEEDS").unwrap_or(DEFAULT_SEEDS))
        .filter(move |seed| seed.is_multiple_of(4) != has_faults)
}

/// Members come and go while messages arrive, in bursts so that handlers are busy when they do.
fn run(mut rng: Rng, is_traced: bool, has_faults: bool) -> World {
    let mut world = World::new(Plan::random(&mut rng), rng, is_traced);
    let spans: &[Micros] = if has_faults {
        &[2, 2, 6, 6, 6, 20, 20, 80]
    } else {
        &[1, 3, 12]
    };
    let span = pick(&mut world.rng, spans) * SECOND;
    if has_faults {
        let mut rate = |rate| pick(&mut world.rng, &[0, 0, rate]);
        world.weather = Weather {
            lost_replies: rate(10),
            late_frames: rate(30),
            torn_replies: rate(10),
            refusals: rate(40),
            odd_handlers: rate(40),
            until: world.now + span,
        };
        trace!(world, "{:?}", world.weather);
    }
    world.join(0);
    for _ in 0..world.rng.usize(3..12) {
        let at = world.now + world.rng.u64(..span);
        let is_fault = has_faults && world.rng.u8(..3) > 0;
        world.at(
            at,
            if is_fault {
                World::inject_fault
            } else {
                World::churn
            },
        );
        let lead = world.rng.u64(..100 * MS);
        world.at(at + 20 * MS - lead, publish_burst);
    }
    world.run_for(span + 20 * MS);

    trace!(world, "the faults are over");
    keep_one_member(&mut world);
    publish_burst(&mut world);
    drain(&mut world);
    let dead_letters = world.model.messages(&format!("%DLQ%{GROUP}"));
    world.ledger.check_nothing_lost(
        &dead_letters
            .iter()
            .map(|(_, _, message)| id_of(message.body()))
            .collect(),
    );
    world
}

fn keep_one_member(world: &mut World) {
    while world
        .running()
        .iter()
        .all(|&process| world.processes[process].is_leaving)
    {
        world.run_for(10 * MS);
        world.churn();
    }
}

fn publish_burst(world: &mut World) {
    let queues = world.queues();
    for _ in 0..2 {
        let queue = pick(&mut world.rng, &queues);
        (0..world.rng.usize(1..16)).for_each(|_| world.publish(queue));
    }
}

/// Every queue that lags must move within the longest stall, counted from when locks have expired.
fn drain(world: &mut World) {
    let began = world.now;
    let free_at = began
        + if world.plan.takes_locks() {
            LOCK_LIFE
        } else {
            0
        };
    let mut seen_at = std::collections::BTreeMap::new();
    let is_idle = |world: &World| {
        let mut members = world
            .processes
            .iter()
            .filter_map(|process| process.member.as_ref());
        world.model.delayed_messages() == 0 && members.all(|member| member.memory_used() == 0)
    };
    loop {
        let lagging = world.lagging();
        if lagging.is_empty() && is_idle(world) {
            return;
        }
        assert!(
            world.now < began + LONGEST_DRAIN,
            "it never drains, or memory stays charged: {lagging:?}"
        );
        seen_at.retain(|position, _| lagging.contains(position));
        for position in lagging {
            let since = free_at.max(*seen_at.entry(position.clone()).or_insert(world.now));
            assert!(world.now <= since + LONGEST_STALL, "stalled: {position}");
        }
        world.run_for(500 * MS);
    }
}

/// Without faults, a warning is a false alarm.
struct NoWarnings;

impl io::Write for NoWarnings {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        panic!("a false alarm: {}", String::from_utf8_lossy(line));
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn faults_lose_nothing_and_keep_order() {
    for_seeds(seeds(true), |rng, is_traced| {
        drop(run(rng, is_traced, true))
    });
}

#[test]
fn clean_joins_and_leaves_repeat_nothing() {
    for_seeds(seeds(false), |rng, is_traced| {
        let log = tracing_subscriber::fmt()
            .without_time()
            .with_max_level(LevelFilter::WARN);
        let _log = log.with_writer(|| NoWarnings).finish().set_default();
        let mut world = run(rng, is_traced, false);
        world
            .running()
            .into_iter()
            .for_each(|process| world.leave(process));
        assert!(
            world.run_until(SECOND, |world| world.running().is_empty()),
            "an idle member is slow to leave"
        );
        for (index, process) in world.processes.iter().enumerate() {
            assert!(
                matches!(process.outcome, Some(Ok(()))),
                "m{index} ended with {:?}",
                process.outcome
            );
        }
        world.ledger.check_nothing_repeated();
    });
}

#[test]
fn a_seed_replays_the_same_run() {
    for_seeds(0..4, |rng, is_traced| {
        let history = || {
            let world = run(rng.clone(), is_traced, true);
            format!("{:?} {}", world.ledger.calls, world.network.requests)
        };
        assert!(history() == history(), "two runs of one seed differ");
    });
}
