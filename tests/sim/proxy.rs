//! The same members behind a proxy, which sends no notices, drops replies and sends stray errors.

use fastrand::Rng;
use ringpull::Order;
use ringpull_mock::model::{Release, code};

use crate::plan::{ORDERS, Plan, pick};
use crate::seeds::{check_clean_run, for_seeds, forbid_warnings, run_plan, seed_count};
use crate::world::{MS, SECOND, Trouble, World};

/// Of so many other seeds, each kind of trouble gets one behind a proxy.
const OTHER_SEEDS_PER_RUN: u64 = 10;

fn proxied(plan: Plan) -> Plan {
    Plan {
        has_proxy: true,
        ..plan
    }
}

fn run(mut rng: Rng, is_traced: bool, trouble: Trouble) -> World {
    let mut plan = proxied(Plan::random(&mut rng, trouble));
    (plan.servers.release, plan.servers.server_side_reset) = (Release::V5_5, true);
    // A proxy asks only masters, and does not say that a topic is compacted, so its holes are warned of.
    plan.has_slave = false;
    plan.is_compacted &= trouble != Trouble::None;
    // The ledger excuses a member only for what the name servers hide, and not for an old route.
    if trouble != Trouble::None {
        plan.servers.proxy_cache_ms = 0;
    }
    if plan.memory_budget > 1 << 20 {
        plan.max_body = pick(&mut rng, &[16, 3000, 40_000]);
    }
    run_plan(plan, rng, is_traced, trouble)
}

fn seeds() -> impl Iterator<Item = u64> {
    0..seed_count().div_ceil(OTHER_SEEDS_PER_RUN)
}

#[test]
fn clean_joins_and_leaves_repeat_nothing() {
    for_seeds(seeds(), |rng, is_traced| {
        let _log = forbid_warnings();
        check_clean_run(run(rng, is_traced, Trouble::None));
    });
}

#[test]
fn operations_and_faults_lose_nothing_and_keep_order() {
    for_seeds(seeds(), |rng, is_traced| {
        for trouble in [Trouble::Operations, Trouble::Faults] {
            run(rng.clone(), is_traced, trouble);
        }
    });
}

#[test]
fn a_queue_moves_within_3_s_and_one_heartbeat_serves_all_brokers() {
    for order in ORDERS {
        for_seeds(0..4, |rng, is_traced| {
            let plan = proxied(Plan::plain(order));
            let mut world = World::new(plan, Trouble::None, rng, is_traced);
            world.join(0);
            let span = world.rng.u64(2 * SECOND..12 * SECOND);
            world.run_for(span);
            // Every queue's next message goes to one of these, and each of them gets some.
            let assert_readers = |world: &mut World, readers: &[usize]| {
                world.run_for(3 * SECOND - 50 * MS);
                let (queues, before) = (world.queues(), world.ledger.calls.len());
                queues.iter().for_each(|&queue| world.publish(queue));
                world.run_for(50 * MS);
                let mut seen =
                    Vec::from_iter(world.ledger.calls[before..].iter().map(|it| it.process));
                assert_eq!(seen.len(), queues.len());
                seen.sort_unstable();
                seen.dedup();
                assert_eq!(seen, readers);
            };
            world.join(1);
            assert_readers(&mut world, &[0, 1]);
            world.leave(0);
            assert_readers(&mut world, &[1]);

            world.refuse_with(code::HEARTBEAT, ringpull_mock::Frame::success(), 100);
            world.run_for(60 * SECOND);
            assert!(world.refusal.is_some_and(|it| it.times >= 100 - 6));
        });
    }
}

#[test]
fn a_dropped_reply_costs_under_a_second_and_no_warning() {
    for_seeds(0..4, |rng, is_traced| {
        let _log = forbid_warnings();
        let plan = Plan {
            queues_per_broker: 16,
            ..proxied(Plan::plain(Order::Concurrent))
        };
        let mut world = World::new(plan, Trouble::None, rng, is_traced);
        world.join(0);
        for max_body in [16, 100_000, 16, 16, 30_000, 16, 300_000] {
            world.run_for(3 * SECOND);
            world.plan.max_body = max_body;
            world.publish_everywhere();
            world.run_for(SECOND);
            let mut messages = world.ledger.published.iter();
            assert!(
                messages.all(|it| it.first_started_at.is_some()),
                "bodies of {max_body}"
            );
        }
        assert!(world.model.dropped_replies() > 0);
        world.ledger.check_nothing_repeated();
    });
}
