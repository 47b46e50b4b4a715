//! How long recovery may take, measured on the virtual clock under steady traffic.

use std::time::Duration;

use ringpull::{Error, Order};
use ringpull_mock::model::{Frame, Release, Settings, TopicConfig, code};

use crate::ledger::Scope;
use crate::plan::{ORDERS, Plan};
use crate::queue::Queue;
use crate::seeds::for_seeds;
use crate::servers::{BROKERS, NAME_SERVERS, Refusal};
use crate::world::{GROUP, MS, Micros, SECOND, TOPIC, Trouble, World};

/// Each seed meets the members' timers in another phase.
const SEEDS: u64 = 4;
const PUBLISH_EVERY: Micros = 200 * MS;

/// Runs a scenario on groups that have settled.
fn scenario(
    plan: &Plan,
    members: usize,
    run: impl Fn(&mut World) + std::panic::RefUnwindSafe + Sync,
) {
    for_seeds(0..SEEDS, |rng, is_traced| {
        let mut world = World::new(plan.clone(), Trouble::Faults, rng, is_traced);
        (0..members).for_each(|host| _ = world.join(host));
        let span = world.rng.u64(2 * SECOND..12 * SECOND);
        world.run_for(span);
        run(&mut world);
    });
}

impl World {
    pub(crate) fn refuse_with(&mut self, request: i32, reply: Frame, times: u32) {
        self.refusal = Some(Refusal {
            request,
            reply,
            times,
        });
    }

    /// Publishes to every queue for `span`, while time passes.
    fn run_with_traffic(&mut self, span: Micros) {
        for _ in 0..span / PUBLISH_EVERY {
            self.queues()
                .into_iter()
                .for_each(|queue| self.publish(queue));
            self.run_for(PUBLISH_EVERY);
        }
    }

    /// No message may have waited for a handler for `bound`, counted from `since` at the earliest.
    #[track_caller]
    fn assert_waits_under(&mut self, bound: Micros, since: Micros) {
        self.run_for(bound);
        assert!(!self.ledger.published.is_empty());
        for message in &self.ledger.published {
            let waited = message
                .first_started_at
                .unwrap_or(Micros::MAX)
                .saturating_sub(since.max(message.at));
            assert!(waited < bound, "waited {waited} us: {message:?}");
        }
    }

    /// For each change of a queue's owner, how long a message waited with no handler on the queue.
    fn handover_pauses(&self) -> Vec<Micros> {
        let mut pauses = Vec::new();
        for queue in self.queues() {
            let (mut owner, mut busy_until) = (None, 0);
            for call in self
                .ledger
                .calls
                .iter()
                .filter(|call| call.deliveries[0].queue == queue)
            {
                if owner
                    .replace(call.process)
                    .is_some_and(|former| former != call.process)
                {
                    let ready_at = self.ledger.published[call.deliveries[0].id]
                        .at
                        .max(busy_until);
                    pauses.push(
                        call.started_at
                            .checked_sub(ready_at)
                            .expect("two owners at once"),
                    );
                }
                busy_until = busy_until.max(call.ended_at.unwrap_or(self.now));
            }
        }
        pauses
    }
}

#[test]
fn a_handover_pauses_under_200_ms_beyond_started_messages() {
    for order in ORDERS {
        let plan = Plan {
            handling: 100 * MS..=190 * MS,
            ..Plan::plain(order)
        };
        scenario(&plan, 1, |world| {
            for step in 0..4 {
                let at = world.now + world.rng.u64(PUBLISH_EVERY..2 * PUBLISH_EVERY);
                world.at(at, move |world| match step {
                    0 | 1 => _ = world.join(step + 1),
                    _ => world.leave(step - 2),
                });
                world.run_with_traffic(SECOND);
            }
            let pauses = world.handover_pauses();
            assert!(
                pauses.len() >= 4 && pauses.iter().all(|&pause| pause < 200 * MS),
                "{order:?}: {pauses:?}"
            );
            world.assert_waits_under(2 * SECOND, 0);
            world.ledger.check_nothing_repeated();
        });
    }
}

#[test]
fn survivors_read_within_3_s_of_a_crash() {
    for members in [2, 3] {
        scenario(&Plan::plain(Order::Concurrent), members, |world| {
            world.run_with_traffic(SECOND);
            world.kill(0);
            world.run_with_traffic(SECOND);
            world.assert_waits_under(3 * SECOND, 0);
        });
    }
}

#[test]
fn newcomers_wait_for_the_fences_of_a_crashed_group_within_a_bound() {
    // Each of two newcomers must assume that the other is draining.
    for (newcomers, bound) in [(1, SECOND), (2, 12 * SECOND)] {
        scenario(&Plan::plain(Order::Concurrent), 2, |world| {
            world.run_with_traffic(SECOND);
            (0..2).for_each(|process| world.kill(process));
            (0..newcomers).for_each(|host| _ = world.join(host));
            world.run_with_traffic(SECOND);
            world.assert_waits_under(bound, 0);
        });
    }
}

#[test]
fn an_orderly_queue_is_read_once_a_dead_owners_lock_expires() {
    scenario(&Plan::plain(Order::Orderly), 2, |world| {
        world.kill(0);
        world.run_with_traffic(SECOND);
        world.assert_waits_under(61 * SECOND, 0);
    });
}

#[test]
fn an_orderly_member_that_is_cut_off_stops_before_its_lock_expires() {
    let plan = Plan {
        handling: 3 * SECOND..=4 * SECOND,
        brokers: 1,
        ..Plan::plain(Order::Orderly)
    };
    scenario(&plan, 1, |world| {
        world.run_with_traffic(6 * SECOND);
        let (since, started) = (world.now, world.ledger.calls.len());
        world.isolate(0, since + 100 * SECOND);
        world.run_for(90 * SECOND);
        let later = &world.ledger.calls[started..];
        assert!(
            !later.is_empty()
                && later
                    .iter()
                    .all(|call| call.started_at < since + 30 * SECOND)
        );
    });
}

#[test]
fn a_shutdown_leaves_the_lock_under_a_hung_handler_whenever_it_was_last_renewed() {
    let plan = Plan {
        handling: 3600 * SECOND..=3600 * SECOND,
        latency: 300 * MS..=300 * MS,
        brokers: 1,
        ..Plan::plain(Order::Orderly)
    };
    // One of these finds a renewal in flight when the shutdown gives up.
    for phase in 0..24 {
        scenario(&plan, 1, |world| {
            let queue = world.queues()[0];
            world.publish(queue);
            assert!(world.run_until(20 * SECOND, |world| !world.ledger.calls.is_empty()));
            world.run_for(phase * 500 * MS);
            world.leave(0);
            world.run_for(20 * SECOND);
            assert_eq!(world.lock_holder(queue), Some(0));
        });
    }
}

#[test]
fn a_hung_worker_holds_other_queues_up_for_one_consume_timeout() {
    for order in ORDERS {
        let plan = Plan {
            workers: 1,
            consume_timeout: Duration::from_secs(30),
            handling: 3600 * SECOND..=3600 * SECOND,
            ..Plan::plain(order)
        };
        scenario(&plan, 1, |world| {
            let queues = world.queues();
            world.publish(queues[0]);
            assert!(world.run_until(20 * SECOND, |world| !world.ledger.calls.is_empty()));
            world.plan.handling = 10..=MS;
            // The seed decides whether the hung queue moves to it.
            world.join(1);
            world.run_for(20 * SECOND);
            queues[1..].iter().for_each(|&queue| world.publish(queue));
            world.run_for(11 * SECOND);
            let mut published = world.ledger.published.iter();
            assert!(published.all(|message| message.first_started_at.is_some()));
        });
    }
}

#[test]
fn a_broadcast_shutdown_retries_what_later_tickets_have_overtaken() {
    let plan = Plan {
        is_broadcast: true,
        ticket_rate: 1000,
        failure_rate: 300,
        handling: MS..=5 * MS,
        ..Plan::plain(Order::Serial)
    };
    scenario(&plan, 1, |world| {
        let queue = world.queues()[0];
        (0..20).for_each(|_| world.publish(queue));
        world.run_for(20 * MS);
        world.leave(0);
        assert!(world.run_until(5 * SECOND, |world| world.running().is_empty()));
        world.join(0);
        world.run_for(5 * SECOND);
        assert_eq!(world.lagging(), [""; 0]);
        world.ledger.check_nothing_repeated();
    });
}

fn restart_is_followed_within_5_s(order: Order, moves: bool) {
    for down_for in [100 * MS, 4 * SECOND, 40 * SECOND] {
        scenario(&Plan::plain(order), 2, |world| {
            let back_at = world.now + down_for;
            world.restart(world.servers[NAME_SERVERS], back_at, moves);
            world.run_for(down_for);
            world.run_with_traffic(2 * SECOND);
            world.assert_waits_under(5 * SECOND, back_at);
        });
    }
}

#[test]
fn a_moved_broker_is_read_within_5_s() {
    restart_is_followed_within_5_s(Order::Concurrent, true);
    restart_is_followed_within_5_s(Order::Orderly, true);
}

#[test]
fn a_restarted_broker_is_read_within_5_s() {
    restart_is_followed_within_5_s(Order::Concurrent, false);
    restart_is_followed_within_5_s(Order::Orderly, false);
}

#[test]
fn silent_connections_are_replaced_within_15_s() {
    let broadcast = Plan {
        is_broadcast: true,
        ..Plan::plain(Order::Concurrent)
    };
    for plan in [
        Plan::plain(Order::Concurrent),
        Plan::plain(Order::Orderly),
        broadcast,
    ] {
        scenario(&plan, 2, |world| {
            world.silence_address(world.model.address(world.servers[NAME_SERVERS]), world.now);
            world.run_with_traffic(SECOND);
            world.assert_waits_under(15 * SECOND, 0);
        });
    }
}

/// A broker that was only paused would list a connection that we had closed for two minutes more.
#[test]
fn the_connection_for_heartbeats_is_replaced_only_once_the_broker_answers_another() {
    scenario(&Plan::plain(Order::Concurrent), 1, |world| {
        let server = world.servers[NAME_SERVERS];
        let listed = world.model.members(server, GROUP);
        world.isolate(0, world.now + 30 * SECOND);
        world.run_for(40 * SECOND);
        assert_eq!(world.model.members(server, GROUP), listed);

        world.silence_address(world.model.address(server), world.now);
        world.run_for(20 * SECOND);
        let relisted = world.model.members(server, GROUP);
        assert!(relisted.len() == 1 && relisted != listed, "{relisted:?}");
    });
}

#[test]
fn a_pull_refused_for_its_subscription_is_repeated_within_1_s() {
    for refusal in [code::SUBSCRIPTION_NOT_FOUND, code::SUBSCRIPTION_STALE] {
        scenario(&Plan::plain(Order::Concurrent), 1, |world| {
            world.refuse_with(code::PULL, Frame::new(refusal), 1);
            world.run_with_traffic(SECOND);
            assert_eq!(world.refusal.as_ref().unwrap().times, 0);
            world.assert_waits_under(SECOND, 0);
        });
    }
}

#[test]
fn a_reset_under_load_takes_effect_within_2_s() {
    for (order, is_server_side) in ORDERS
        .into_iter()
        .flat_map(|order| [(order, true), (order, false)])
    {
        let mut plan = Plan {
            handling: 10 * MS..=150 * MS,
            ..Plan::plain(order)
        };
        plan.servers.server_side_reset = is_server_side;
        scenario(&plan, 2, |world| {
            world.run_with_traffic(SECOND);
            let (queue, before) = (world.queues()[0], world.ledger.calls.len());
            world.reset(queue, 1);
            world.run_with_traffic(2 * SECOND);
            let deliveries = world.ledger.calls[before..]
                .iter()
                .map(|call| call.deliveries[0]);
            let offsets: Vec<_> = deliveries
                .filter(|delivery| delivery.queue == queue)
                .map(|delivery| delivery.offset)
                .collect();
            assert!(offsets.contains(&1) && !offsets.contains(&0), "{offsets:?}");
        });
    }
}

/// Ways for a queue to stand still, each with messages waiting behind it.
#[derive(Clone, Copy, Debug)]
enum Standstill {
    /// Its first message fails for ever.
    Stuck,
    Paused,
    /// Handlers are so slow that it has fetched all that it may.
    Full,
}

/// Runs a scenario on the first queue of a lone member, which has 60 messages and stands still.
fn at_standstill(
    servers: &Settings,
    run: impl Fn(&mut World, Queue, Standstill) + std::panic::RefUnwindSafe + Sync,
) {
    for standstill in [Standstill::Stuck, Standstill::Paused, Standstill::Full] {
        let mut plan = Plan {
            servers: servers.clone(),
            max_buffered: 8,
            workers: 1,
            ..Plan::plain(Order::Concurrent)
        };
        plan.servers.max_pull_messages = 8;
        match standstill {
            Standstill::Stuck => (plan.order, plan.failure_rate) = (Order::Orderly, 1000),
            Standstill::Paused => {}
            Standstill::Full => plan.ticket_rate = 1000,
        }
        if !matches!(standstill, Standstill::Stuck) {
            plan.handling = 3600 * SECOND..=3600 * SECOND;
        }
        scenario(&plan, 1, |world| {
            world.set_paused(0, Scope::All, matches!(standstill, Standstill::Paused));
            let queue = world.queues()[0];
            (0..60).for_each(|_| world.publish(queue));
            let span = world.rng.u64(SECOND..30 * SECOND);
            world.run_for(span);
            assert!(world.stats_of(0, queue).unwrap().pull_offset < Some(30));
            run(world, queue, standstill);
        });
    }
}

#[test]
fn a_reset_reaches_a_stuck_paused_or_full_queue_within_5_s() {
    for release in [Release::V5_5, Release::V4_9] {
        let mut servers = Settings::default();
        servers.release = release;
        at_standstill(&servers, |world, queue, standstill| {
            world.reset(queue, 40);
            world.run_for(5 * SECOND);
            let stats = world.stats_of(0, queue).unwrap();
            assert!(stats.pull_offset >= Some(40), "{standstill:?}: {stats:?}");
            assert_eq!(stats.lag, Some(20), "{standstill:?}: {stats:?}");
            world.run_for(10 * SECOND);
            assert_eq!(world.stored(queue), Some(40), "{standstill:?}");
        });
    }
}

#[test]
fn the_lag_of_a_stuck_paused_or_full_queue_is_at_most_5_s_old() {
    at_standstill(&Settings::default(), |world, queue, standstill| {
        for lag in [70, 80, 90] {
            (0..10).for_each(|_| world.publish(queue));
            world.run_for(5 * SECOND);
            assert_eq!(
                world.stats_of(0, queue).unwrap().lag,
                Some(lag),
                "{standstill:?}"
            );
        }
    });
}

/// The random runs excuse a member that never saw a lost record, or that let the queue go without
/// another pull. Here neither is an excuse.
#[test]
fn a_rebuilt_queue_is_read_again_within_6_s_even_if_idle_or_handed_over() {
    for (release, hands_over) in [Release::V5_5, Release::V4_9]
        .into_iter()
        .flat_map(|r| [(r, false), (r, true)])
    {
        let mut plan = Plan::plain(Order::Concurrent);
        plan.servers.release = release;
        scenario(&plan, 1, |world| {
            world.run_with_traffic(SECOND);
            world.leave(0);
            world.run_for(SECOND);
            world.join(1);
            world.run_for(SECOND);
            world.remake_topic(0);
            world.run_for(2 * MS);
            let (rebuilt_at, first_new) = (world.now, 20);
            for queue in world.queues() {
                (0..10).for_each(|_| world.publish(queue));
            }
            if hands_over {
                world.leave(1);
                world.join(2);
            }
            assert_eq!(world.ledger.published[first_new].offset, 0);
            world.assert_waits_under(6 * SECOND, rebuilt_at);
        });
    }
}

/// On 4.9 the stored offset survives, and a parked pull finds the end where it was.
#[test]
fn a_queue_that_is_rebuilt_to_its_old_length_is_read_again_within_35_s() {
    let mut plan = Plan::plain(Order::Concurrent);
    plan.servers.release = Release::V4_9;
    scenario(&plan, 1, |world| {
        world.run_with_traffic(SECOND);
        world.run_for(10 * SECOND);
        for queue in world.queues() {
            world.truncate(queue, 0);
            (0..5).for_each(|_| world.publish(queue));
        }
        world.assert_waits_under(35 * SECOND, 0);
    });
}

#[test]
fn a_broker_that_returns_without_its_newest_messages_is_read_again_within_5_s() {
    for down_for in [SECOND, 300 * SECOND] {
        scenario(&Plan::plain(Order::Concurrent), 1, |world| {
            world.run_with_traffic(SECOND);
            world.run_for(10 * SECOND);
            let (queue, back_at) = (world.queues()[0], world.now + down_for);
            world.restart(world.servers[NAME_SERVERS], back_at, false);
            world.truncate(queue, 3);
            world.run_for(down_for);
            (0..10).for_each(|_| world.publish(queue));
            world.assert_waits_under(5 * SECOND, 0);
        });
    }
}

#[test]
fn a_message_that_lands_while_a_pull_parks_is_found_within_100_ms() {
    scenario(&Plan::plain(Order::Concurrent), 1, |world| {
        let (queue, server) = (world.queues()[0], world.servers[NAME_SERVERS]);
        let parked = world.model.held_pulls(server);
        world.publish(queue);
        assert!(world.model.held_pulls(server) < parked);
        while world.model.held_pulls(server) < parked {
            world.run_for(100);
        }
        world.model.settings.miss_wake_ups = true;
        world.publish(queue);
        world.assert_waits_under(100 * MS, 0);
    });
}

#[test]
fn a_handler_that_never_returns_does_not_hold_the_offset() {
    let plan = Plan {
        workers: 1,
        consume_timeout: Duration::from_secs(2),
        ..Plan::plain(Order::Concurrent)
    };
    scenario(&plan, 1, |world| {
        let queue = world.queues()[0];
        world.plan.handling = 3600 * SECOND..=3600 * SECOND;
        world.publish(queue);
        world.run_for(100 * MS);
        world.plan.handling = MS..=MS;
        world.run_with_traffic(SECOND);
        assert_eq!(world.model.committed(GROUP, TOPIC, &queue.into()), Some(0));
        world.run_for(2 * SECOND);
        assert_eq!(world.lagging(), [""; 0]);
        world.ledger.check_nothing_lost(&world.running());
    });
}

#[test]
fn a_lost_reply_stalls_a_queue_for_under_30_s() {
    for order in ORDERS {
        scenario(&Plan::plain(order), 2, |world| {
            // Others go on arriving, so the connection does not look dead.
            world.weather.lost_replies = 200;
            world.weather.until = world.now + SECOND;
            world.run_with_traffic(2 * SECOND);
            world.assert_waits_under(30 * SECOND, 0);
            assert_eq!(world.lagging(), [""; 0]);
            world.ledger.check_nothing_repeated();
        });
    }
}

#[test]
fn a_refused_fence_delays_nothing_and_loses_nothing() {
    scenario(&Plan::plain(Order::Concurrent), 0, |world| {
        world.refuse_with(code::LOCK, Frame::new(code::NO_PERMISSION), u32::MAX);
        for host in 0..3 {
            world.join(host);
            world.run_with_traffic(SECOND);
        }
        world.leave(0);
        world.run_with_traffic(SECOND);
        world.assert_waits_under(200 * MS, 0);
        world.ledger.check_nothing_lost(&world.running());
    });
}

#[test]
fn a_queue_of_a_member_without_fences_is_read_after_1_2_s() {
    let unfenced = Plan {
        adjust: |builder| builder.fenced_handover(false),
        is_marked: false,
        ..Plan::plain(Order::Concurrent)
    };
    scenario(&unfenced, 1, |world| {
        world.plan = Plan::plain(Order::Concurrent);
        let (joined_at, newcomer) = (world.now, world.join(1));
        world.run_with_traffic(2 * SECOND);
        let first = world
            .ledger
            .calls
            .iter()
            .find(|call| call.process == newcomer)
            .unwrap();
        assert!(first.started_at >= joined_at + 1200 * MS);
        world.assert_waits_under(1400 * MS, 0);
    });
}

#[test]
fn a_fence_whose_owner_hangs_is_waited_for_within_the_drain_time_out() {
    let plan = Plan {
        handling: 3600 * SECOND..=3600 * SECOND,
        ..Plan::plain(Order::Concurrent)
    };
    scenario(&plan, 1, |world| {
        world.run_with_traffic(PUBLISH_EVERY);
        world.join(1);
        let has_begun = |world: &World| world.ledger.calls.iter().any(|call| call.process == 1);
        assert!(!world.run_until(9 * SECOND, has_begun));
        assert!(world.run_until(2 * SECOND, has_begun));
    });
}

#[test]
fn a_queue_waits_while_its_offset_cannot_be_read() {
    scenario(&Plan::plain(Order::Concurrent), 1, |world| {
        world.run_with_traffic(SECOND);
        world.leave(0);
        world.refuse_with(code::QUERY_OFFSET, Frame::new(code::SYSTEM_ERROR), u32::MAX);
        world.join(1);
        world.run_with_traffic(10 * SECOND);
        assert!(world.ledger.calls.iter().all(|call| call.process == 0));
        world.refusal = None;
        world.assert_waits_under(2 * SECOND, world.now);
        world.ledger.check_nothing_repeated();
    });
}

#[test]
fn a_slave_is_read_within_5_s_of_its_masters_death() {
    let mut plan = Plan {
        has_slave: true,
        max_buffered: 2,
        handling: 100 * MS..=100 * MS,
        ..Plan::plain(Order::Serial)
    };
    (plan.servers.slave_reads, plan.servers.max_pull_messages) = (true, 1);
    scenario(&plan, 1, |world| {
        let (queue, back_at) = (world.queues()[0], world.now + 20 * SECOND);
        (0..10).for_each(|_| world.publish(queue));
        world.run_for(200 * MS);
        world.restart(world.servers[NAME_SERVERS], back_at, false);
        world.assert_waits_under(5 * SECOND, 0);
        world.run_for(20 * SECOND);
        assert_eq!(world.lagging(), [""; 0]);
        world.ledger.check_nothing_repeated();
    });
}

#[test]
fn a_master_that_refuses_a_pull_still_gets_the_commits() {
    let mut plan = Plan {
        has_slave: true,
        ..Plan::plain(Order::Concurrent)
    };
    plan.servers.slave_reads = true;
    scenario(&plan, 1, |world| {
        world.refuse_with(code::PULL, Frame::new(code::SYSTEM_ERROR), 1);
        world.run_with_traffic(SECOND);
        assert_eq!(world.refusal.as_ref().unwrap().times, 0);
        world.assert_waits_under(SECOND, 0);
        assert_eq!(world.lagging(), [""; 0]);
    });
}

#[test]
fn a_silent_name_server_delays_the_start_by_under_2_s() {
    scenario(&Plan::plain(Order::Concurrent), 0, |world| {
        world.silence_address(world.model.address(world.servers[0]), Micros::MAX);
        world.join(0);
        world.run_with_traffic(SECOND);
        world.assert_waits_under(2 * SECOND, 0);
    });
}

#[test]
fn a_write_only_broker_does_not_fail_the_start() {
    scenario(&Plan::plain(Order::Concurrent), 0, |world| {
        let mut config = TopicConfig::new(world.plan.queues_per_broker);
        config.perm = 2;
        world.model.set_topic(BROKERS[0], TOPIC, config).unwrap();
        world.join(0);
        world.publish(*world.queues().last().unwrap());
        world.assert_waits_under(SECOND, 0);
    });
}

/// Starts a member, which must fail within `bound` and before any handler runs.
fn error_from_start(world: &mut World, bound: Micros) -> Error {
    world.publish(world.queues()[0]);
    let process = world.join(0);
    world.processes[process].may_fail = true;
    world.run_for(bound);
    assert!(world.ledger.calls.is_empty());
    world.processes[process]
        .outcome
        .clone()
        .expect("it has not ended")
        .unwrap_err()
}

#[test]
fn the_start_fails_within_5_s_without_a_name_server() {
    let plan = Plan {
        adjust: |builder| builder.retry_start(false),
        ..Plan::plain(Order::Concurrent)
    };
    for is_silent in [false, true] {
        scenario(&plan, 0, |world| {
            for index in 0..NAME_SERVERS {
                world.restart(world.servers[index], Micros::MAX, is_silent);
            }
            let error = error_from_start(world, 5 * SECOND);
            assert!(matches!(error, Error::NameServerUnreachable(_)), "{error}");
        });
    }
}

#[test]
fn the_start_fails_within_3_s_if_a_broker_refuses_it() {
    let denied = |remark| Frame::new(code::NO_PERMISSION).with_remark(remark);
    let cases = [
        (
            code::HEARTBEAT,
            denied("check signature failed"),
            "refuses the credentials",
        ),
        (
            code::HEARTBEAT,
            Frame::new(code::GROUP_NOT_FOUND),
            "refuses group",
        ),
        (
            code::PULL,
            denied("no permission to access Topic:orders"),
            "refuses topic",
        ),
    ];
    for (request, reply, words) in cases {
        scenario(&Plan::plain(Order::Concurrent), 0, |world| {
            world.refuse_with(request, reply.clone(), u32::MAX);
            let error = error_from_start(world, 3 * SECOND).to_string();
            assert!(error.contains(words), "{error}");
        });
    }
    let plan = Plan {
        adjust: |builder| builder.subscribe_sql("refunds", "a > 1"),
        ..Plan::plain(Order::Concurrent)
    };
    scenario(&plan, 0, |world| {
        world.model.create_topic("refunds", 1).unwrap();
        let error = error_from_start(world, 3 * SECOND);
        assert!(matches!(error, Error::SqlDisabled(_)), "{error}");
    });
}

/// The requests and connection attempts in a second, for each of 64 empty queues.
fn idle_rate(order: Order, prepare: fn(&mut World)) -> f64 {
    let plan = Plan {
        brokers: 1,
        queues_per_broker: 64,
        ..Plan::plain(order)
    };
    let mut world = World::new(plan, Trouble::Faults, fastrand::Rng::with_seed(0), false);
    world.join(0);
    world.run_for(SECOND);
    prepare(&mut world);
    world.run_for(20 * SECOND);
    let count = |world: &World| world.network.requests + world.network.sockets.len() as u64;
    let before = count(&world);
    world.run_for(30 * SECOND);
    (count(&world) - before) as f64 / 30.0 / 64.0
}

#[test]
fn an_idle_member_asks_little() {
    for order in [Order::Concurrent, Order::Orderly] {
        let up = idle_rate(order, |_| {});
        let down = idle_rate(order, |world| {
            world.restart(world.servers[NAME_SERVERS], Micros::MAX, false)
        });
        let short_polling = idle_rate(order, |world| world.model.settings.long_polling = false);
        println!("{order:?}: {up:.2} up, {down:.2} down, {short_polling:.2} without long polling");
        assert!(up < 0.5 && down < 3.5 && short_polling < 2.5);
    }
}
