//! Random runs. A seed decides everything, so it replays a failure.

use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{io, thread};

use fastrand::Rng;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::util::SubscriberInitExt;

use crate::plan::{Plan, pick};
use crate::servers::BROKERS;
use crate::world::{MS, Micros, RETRY_TOPIC, SECOND, Trouble, Weather, World, trace};

const DEFAULT_SEEDS: u64 = 40;
const ENOUGH_FAILURES: usize = 20;
const LONGEST_STALL: Micros = 30 * SECOND;
const LOCK_LIFE: Micros = 60 * SECOND;
/// With no retry queue a message waits in its member, for 10 s, then 30 s, then minute by minute.
/// This is the longest wait that it can reach while the trouble lasts.
const LONGEST_RETRY_IN_PLACE: Micros = 240 * SECOND;
/// A rebuilt queue can look drained until its member next checks it. That takes longest at rest, with
/// a bulky record to ask for.
const LONGEST_DOUBT: Micros = 90 * SECOND;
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

/// How many random runs are wanted.
pub(crate) fn seed_count() -> u64 {
    variable("RINGPULL_SEEDS").unwrap_or(DEFAULT_SEEDS)
}

/// Of four seeds, one has no trouble, one has operations, and two have faults as well.
fn seeds(trouble: Trouble) -> impl Iterator<Item = u64> {
    let kinds = [
        Trouble::None,
        Trouble::Operations,
        Trouble::Faults,
        Trouble::Faults,
    ];
    (0..seed_count()).filter(move |seed| kinds[*seed as usize % kinds.len()] == trouble)
}

fn run(mut rng: Rng, is_traced: bool, trouble: Trouble) -> World {
    run_plan(Plan::random(&mut rng, trouble), rng, is_traced, trouble)
}

/// Members come and go while messages arrive, in bursts so that handlers are busy when they do.
pub(crate) fn run_plan(plan: Plan, rng: Rng, is_traced: bool, trouble: Trouble) -> World {
    let mut world = World::new(plan, trouble, rng, is_traced);
    let spans: &[Micros] = match trouble {
        Trouble::None => &[1, 3, 12],
        Trouble::Operations => &[2, 6, 20],
        Trouble::Faults => &[2, 2, 6, 6, 6, 20, 20, 80],
    };
    if world.rng.bool() {
        world.publish_everywhere();
        world.run_for(SECOND);
    }
    let span = pick(&mut world.rng, spans) * SECOND;
    if trouble == Trouble::Faults {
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
    let acts: &[fn(&mut World)] = match trouble {
        Trouble::None => &[World::churn],
        Trouble::Operations => &[World::churn, World::operate],
        Trouble::Faults => &[
            World::churn,
            World::churn,
            World::operate,
            World::inject_fault,
            World::inject_fault,
            World::inject_fault,
        ],
    };
    for _ in 0..world.rng.usize(3..12) {
        let at = world.now + world.rng.u64(..span);
        let act = pick(&mut world.rng, acts);
        world.trouble_at(at, act);
        let lead = world.rng.u64(..100 * MS);
        world.trouble_at(at + 20 * MS - lead, World::publish_burst);
    }
    for _ in 0..world.rng.usize(..4) * usize::from(trouble != Trouble::None) {
        let at = world.now + world.rng.u64(..span);
        let act = pick(&mut world.rng, &[World::pause, World::seek]);
        world.trouble_at(at, act);
        world.trouble_at(at - 5 * MS, World::publish_burst);
    }
    world.run_for(span);
    while world.now <= world.trouble_ends_at {
        world.run_for(20 * MS);
    }

    trace!(world, "the trouble is over");
    keep_one_member(&mut world);
    world.publish_burst();
    drain(&mut world);
    world.ledger.check_nothing_lost(&world.running());
    world
}

pub(crate) fn keep_one_member(world: &mut World) {
    while world
        .running()
        .iter()
        .all(|&process| world.processes[process].is_leaving)
    {
        world.run_for(10 * MS);
        world.churn();
    }
}

/// Every queue that lags must move within the longest stall, counted from when locks have expired.
pub(crate) fn drain(world: &mut World) {
    let mut free_at = world.now;
    if world.plan.takes_locks() {
        free_at += LOCK_LIFE;
    }
    let mut retry_topics = BROKERS
        .iter()
        .flat_map(|name| world.model.topic_config(name, RETRY_TOPIC));
    if world.plan.retry_queues == 0 || retry_topics.any(|config| config.read_queues == 0) {
        world.plan.failure_rate = 0;
        free_at += LONGEST_RETRY_IN_PLACE;
    }
    let mut seen_at = std::collections::BTreeMap::new();
    let mut busy_at = world.now;
    let is_idle = |world: &World| {
        let mut members = world
            .processes
            .iter()
            .filter_map(|process| process.member.as_ref());
        world.model.delayed_messages() == 0 && members.all(|member| member.memory_used() == 0)
    };
    loop {
        let lagging = world.lagging();
        if !lagging.is_empty() || !is_idle(world) {
            busy_at = world.now;
        } else if world.ledger.first_lost(&world.running()).is_none()
            || world.now >= busy_at + LONGEST_DOUBT
        {
            return;
        }
        assert!(
            world.now < free_at + LONGEST_DRAIN,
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

/// Makes a warning on this thread a failure, until the result is dropped.
pub(crate) fn forbid_warnings() -> impl Drop {
    let log = tracing_subscriber::fmt()
        .without_time()
        .with_max_level(LevelFilter::WARN);
    log.with_writer(|| NoWarnings).finish().set_default()
}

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
    for_seeds(seeds(Trouble::Faults), |rng, is_traced| {
        drop(run(rng, is_traced, Trouble::Faults))
    });
}

#[test]
fn operations_lose_nothing_and_keep_order() {
    for_seeds(seeds(Trouble::Operations), |rng, is_traced| {
        drop(run(rng, is_traced, Trouble::Operations))
    });
}

#[test]
fn clean_joins_and_leaves_repeat_nothing() {
    for_seeds(seeds(Trouble::None), |rng, is_traced| {
        let _log = forbid_warnings();
        check_clean_run(run(rng, is_traced, Trouble::None));
    });
}

/// After a run without trouble, every member leaves at once, and nothing was read twice or needlessly.
pub(crate) fn check_clean_run(mut world: World) {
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
    if world.plan.starts_at_end {
        world.ledger.check_no_history_read();
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    for_seeds(0..4, |rng, is_traced| {
        let history = || {
            let world = run(rng.clone(), is_traced, Trouble::Faults);
            format!("{:?} {}", world.ledger.calls, world.network.requests)
        };
        assert!(history() == history(), "two runs of one seed differ");
    });
}
