//! Backlogs behind thin links, with large messages, little memory, and handlers that are slow or fail.

use std::time::Duration;

use fastrand::Rng;
use ringpull::Order;

use crate::ledger::Published;
use crate::plan::{ORDERS, Plan, pick};
use crate::queue::Queue;
use crate::seeds::{for_seeds, forbid_warnings, seed_count};
use crate::world::{MS, Micros, SECOND, TOPIC, Trouble, World};

/// One of these runs costs as much as some dozens of the others.
const OTHER_SEEDS_PER_RUN: u64 = 40;
const BACKLOG_BYTES: usize = 12 << 20;
const MAX_MESSAGES: usize = 1500;

fn random_plan(rng: &mut Rng) -> Plan {
    let order = pick(rng, &ORDERS);
    let mut plan = Plan {
        queues_per_broker: pick(rng, &[1, 4, 32]),
        bandwidth: pick(
            rng,
            &[Some(100_000), Some(1_250_000), Some(5_000_000), None],
        ),
        latency: pick(rng, &[MS..=MS, 25 * MS..=25 * MS]),
        max_body: pick(rng, &[8 << 10, 128 << 10, 2 << 20]),
        memory_budget: pick(rng, &[2 << 20, 64 << 20]),
        handling: pick(rng, &[10..=100, 20 * MS..=20 * MS]),
        loops: rng.usize(1..=2),
        adjust: |builder| builder.suspend(Duration::from_secs(1)),
        ..Plan::plain(order)
    };
    // Nobody knows a message's size before it comes, and two loops that guess apart cannot share a
    // budget that one message fills.
    if plan.max_body >= plan.memory_budget {
        plan.loops = 1;
    }
    // A failing queue keeps the messages that block it, so those must leave some of the budget.
    let blocking = plan.max_body * plan.queues_per_broker as usize * 8;
    plan.first_broker_fails = plan.keeps_order() && blocking < plan.memory_budget && rng.bool();
    plan
}

impl World {
    /// Publishes `count` messages to the queues in turn, and returns their bytes.
    fn publish_backlog(&mut self, count: usize) -> usize {
        let queues = self.queues();
        (queues.iter().cycle().take(count)).for_each(|&queue| self.publish(queue));
        let size = |it: &Published| {
            self.model
                .record(TOPIC, &it.queue.into(), it.offset)
                .unwrap()
                .len()
        };
        self.ledger.published.iter().map(size).sum()
    }

    fn is_healthy(&self, queue: Queue) -> bool {
        !(self.plan.first_broker_fails && queue.broker == 0)
    }
}

#[test]
fn healthy_queues_flow_at_the_pace_of_the_link_and_little_is_fetched_twice() {
    for_seeds(
        0..seed_count().div_ceil(OTHER_SEEDS_PER_RUN),
        |mut rng, is_traced| {
            let _log = forbid_warnings();
            let mut world = World::new(random_plan(&mut rng), Trouble::None, rng, is_traced);
            let count = (2 * BACKLOG_BYTES / world.plan.max_body).clamp(40, MAX_MESSAGES);
            let bytes = world.publish_backlog(count);
            let plan = world.plan.clone();
            // A queue that waits for its turn still asks for its end and its offset.
            let upkeep = 200 * world.queues().len() as u64;
            let rate = plan.bandwidth.map_or(u64::MAX, |rate| rate - upkeep);
            let on_link = |bytes: usize| bytes as Micros * SECOND / rate;
            // With memory for one reply at a time, round trips and handlers add to the link's time.
            let replies = (bytes / (128 << 10)).min(count) + 2 * world.queues().len();
            let waits =
                count as Micros * plan.handling.end() + replies as Micros * 2 * plan.latency.end();
            let began = world.now;
            world.join(0);
            let has_flowed = world.run_until(2 * on_link(bytes) + waits + 3 * SECOND, |world| {
                let mut messages = world.ledger.published.iter();
                messages.all(|it| it.first_started_at.is_some() || !world.is_healthy(it.queue))
            });
            assert!(has_flowed, "a healthy queue is behind");
            let fetched = world.network.fetched_bytes;
            assert!(fetched * 10 <= bytes * 12, "{fetched} fetched of {bytes}");
            let allowed = on_link(fetched) * 100 / 85 + waits + 3 * SECOND;
            assert!(world.now - began <= allowed, "the link was idle");

            world.plan.first_broker_fails = false;
            let has_drained = |world: &World| world.lagging().is_empty();
            assert!(world.run_until(2 * on_link(bytes) + waits + 5 * SECOND, has_drained));
            world.ledger.check_nothing_repeated();
        },
    );
}

#[test]
fn failing_queues_leave_memory_for_a_healthy_one() {
    let plan = Plan {
        queues_per_broker: 32,
        max_body: 8 << 10,
        memory_budget: 2 << 20,
        first_broker_fails: true,
        adjust: |builder| builder.suspend(Duration::from_secs(1)),
        ..Plan::plain(Order::Orderly)
    };
    for_seeds(0..2, |rng, is_traced| {
        let mut world = World::new(plan.clone(), Trouble::None, rng, is_traced);
        let queues = world.queues();
        (queues[..32].iter().cycle().take(32 * 40)).for_each(|&queue| world.publish(queue));
        world.join(0);
        world.run_for(5 * SECOND);
        let fetched = world.network.fetched_bytes;
        for &queue in &queues[32..] {
            world.publish(queue);
            world.run_for(100 * MS);
            assert!(
                world
                    .ledger
                    .published
                    .last()
                    .unwrap()
                    .first_started_at
                    .is_some()
            );
        }
        assert!(world.network.fetched_bytes - fetched < 1 << 20);
    });
}

#[test]
fn a_shutdown_in_a_backlog_of_slow_messages_is_short_and_repeats_nothing() {
    for (order, handling, most_started) in [
        (Order::Concurrent, 500 * MS, 8),
        (Order::PerKey, 20 * MS, 700),
    ] {
        let plan = Plan {
            brokers: 1,
            workers: 4,
            handling: handling..=handling,
            ..Plan::plain(order)
        };
        for_seeds(0..4, |rng, is_traced| {
            let mut world = World::new(plan.clone(), Trouble::None, rng, is_traced);
            world.publish_backlog(3000);
            world.join(0);
            let span = world.rng.u64(2 * SECOND..8 * SECOND);
            world.run_for(span);
            let started = world.ledger.calls.len();
            world.leave(0);
            assert!(world.run_until(5 * SECOND, |world| world.running().is_empty()));
            assert!(world.ledger.calls.len() <= started + most_started);
            let committed: u64 = world.queues().iter().flat_map(|&it| world.stored(it)).sum();
            assert_eq!(committed, world.ledger.calls.len() as u64, "{order:?}");
        });
    }
}

/// Java makes a pull for each message, and a commit for each queue every 5 s.
#[test]
fn sparse_traffic_costs_few_requests() {
    for (queues, rate, most) in [(16, 1, 7), (16, 100, 145), (256, 100, 226)] {
        let plan = Plan {
            brokers: 1,
            queues_per_broker: queues,
            latency: 100..=200,
            ..Plan::plain(Order::Concurrent)
        };
        let mut world = World::new(plan, Trouble::None, Rng::with_seed(0), false);
        world.join(0);
        let (queues, mut before) = (world.queues(), 0);
        for (index, &queue) in (0..30 * rate).zip(queues.iter().cycle()) {
            if index == 10 * rate {
                before = world.network.requests;
            }
            world.publish(queue);
            world.run_for(SECOND / rate);
        }
        let requests = (world.network.requests - before) / 20;
        println!(
            "{} queues, {rate} a second: {requests} requests",
            queues.len()
        );
        assert!(
            requests <= most,
            "{requests} a second on {} queues",
            queues.len()
        );
    }
}
