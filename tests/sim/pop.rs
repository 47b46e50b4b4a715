//! Groups that are set to POP, or are switched. Offsets tell nothing there, so these runs follow messages
//! alone: by the calls of handlers, and by what the brokers still hide.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use ringpull::{Order, Outcome};
use ringpull_mock::model::{Frame, PopService, Release, code};

use crate::ledger::{Call, Scope, id_of};
use crate::plan::{Plan, pick};
use crate::seeds::{for_seeds, forbid_warnings, keep_one_member, seed_count};
use crate::world::{
    DEAD_LETTERS, GROUP, HOSTS, MS, Micros, SECOND, TOPIC, Trouble, Weather, World, trace,
};

const SERVICES: [PopService; 2] = [PopService::Classic, PopService::Kv];
const POP_RETRIES: &str = "%RETRY%billing_orders";
/// The default.
const INVISIBLE: Micros = 30 * SECOND;
/// A message can fail a few times, and then waits for minutes.
const LONGEST_DRAIN: Micros = 1500 * SECOND;

fn plain(service: PopService) -> Plan {
    let mut plan = Plan::plain(Order::Concurrent);
    (plan.may_pop, plan.servers.pop_service) = (true, service);
    plan
}

fn random(rng: &mut Rng, trouble: Trouble) -> Plan {
    let mut plan = Plan::random(rng, trouble);
    plan.servers.release = Release::V5_5;
    plan.servers.pop_service = pick(rng, &SERVICES);
    plan.servers.batch_acks = rng.u8(..8) > 0;
    Plan {
        may_pop: true,
        order: pick(rng, &[Order::Concurrent, Order::Serial]),
        is_broadcast: false,
        starts_at_end: false,
        is_compacted: false,
        retry_queues: 1,
        bulky_rate: 0,
        failure_rate: pick(rng, &[0, 30]),
        ..plan
    }
}

fn set_up(plan: Plan, trouble: Trouble, rng: Rng, is_traced: bool) -> World {
    let mut world = World::new(plan, trouble, rng, is_traced);
    world.model.set_pop(GROUP, TOPIC, true);
    world
}

/// Runs a scenario on each service, with a few seeds.
fn on_both_services(adjust: fn(&mut Plan), run: fn(World)) {
    for_seeds(0..4, |rng, is_traced| {
        for service in SERVICES {
            let mut plan = plain(service);
            adjust(&mut plan);
            run(set_up(plan, Trouble::None, rng.clone(), is_traced));
        }
    });
}

impl World {
    fn calls_for(&self, id: usize) -> impl Iterator<Item = &Call> {
        let has_it = move |call: &&Call| call.deliveries.iter().any(|it| it.id == id);
        self.ledger.calls.iter().filter(has_it)
    }

    fn acks_of(&self, id: usize) -> usize {
        let calls = self.calls_for(id);
        calls.filter(|it| it.outcome == Some(Outcome::Ack)).count()
    }

    fn dead_letter_ids(&self) -> Vec<usize> {
        let letters = self.model.messages(DEAD_LETTERS);
        letters.iter().map(|it| id_of(it.2.body())).collect()
    }

    /// The messages that no handler has acknowledged, and that have no excuse.
    fn missing(&self) -> Vec<usize> {
        let calls = self
            .ledger
            .calls
            .iter()
            .filter(|it| it.outcome == Some(Outcome::Ack));
        let mut done = BTreeSet::from_iter(calls.flat_map(|it| &it.deliveries).map(|it| it.id));
        done.extend(self.dead_letter_ids());
        let published = self.ledger.published.iter().enumerate();
        let wanted = published.filter(|(_, it)| it.content.is_wanted && !it.is_deleted());
        wanted
            .map(|(id, _)| id)
            .filter(|id| !done.contains(id))
            .collect()
    }

    fn fill(&mut self, each: usize) {
        for queue in self.queues() {
            (0..each).for_each(|_| self.publish(queue));
        }
    }

    /// Waits until every message is dealt with, and none can come back.
    fn drain_popped(&mut self) {
        let is_drained = |world: &Self| {
            let mut members = world.processes.iter().filter_map(|it| it.member.as_ref());
            world.model.hidden_messages(GROUP) == 0
                && members.all(|member| member.memory_used() == 0)
                && world.missing().is_empty()
        };
        assert!(
            self.run_until(LONGEST_DRAIN, is_drained),
            "{} stay hidden, or memory stays charged, or these are lost: {:?}",
            self.model.hidden_messages(GROUP),
            self.missing()
        );
        self.run_for(5 * SECOND);
    }

    fn check_each_acknowledged_once(&self) {
        for id in 0..self.ledger.published.len() {
            assert!(self.acks_of(id) <= 1, "message {id} is repeated");
        }
    }

    /// A message's count is the number of its attempts that have failed.
    fn check_counts(&self) {
        for id in 0..self.ledger.published.len() {
            for (attempt, call) in self.calls_for(id).enumerate() {
                let delivery = call.deliveries.iter().find(|it| it.id == id).unwrap();
                assert_eq!(delivery.reconsume_times as usize, attempt, "message {id}");
            }
        }
    }

    fn churn_beside_the_first(&mut self) {
        let host = self.rng.usize(1..HOSTS);
        match self.running_on(host) {
            Some(process) => self.leave(process),
            None => _ = self.join(host),
        }
    }

    /// As ACL 2.0 does to an account without `Get`.
    fn refuse_surveys(&mut self) {
        let refusal = Frame::new(code::NO_PERMISSION);
        self.refuse_with(code::CONSUME_STATS, refusal, u32::MAX);
    }

    fn switch_mode(&mut self) {
        let is_pop = self.rng.bool();
        trace!(self, "the group is set to POP: {is_pop}");
        self.model.set_pop(GROUP, TOPIC, is_pop);
    }

    /// Does these things at random times, each while messages arrive.
    fn shake(&mut self, span: Micros, acts: &[fn(&mut Self)]) {
        for _ in 0..self.rng.usize(3..12) {
            let (at, act) = (self.now + self.rng.u64(..span), pick(&mut self.rng, acts));
            self.trouble_at(at, act);
            let lead = self.rng.u64(..100 * MS);
            self.trouble_at(at + 20 * MS - lead, Self::publish_burst);
        }
        self.run_for(span);
        while self.now <= self.trouble_ends_at {
            self.run_for(20 * MS);
        }
        keep_one_member(self);
        self.publish_burst();
        self.drain_popped();
    }
}

#[test]
fn joins_leaves_and_pauses_repeat_nothing_and_count_no_attempt() {
    for_seeds(0..seed_count() / 4, |mut rng, is_traced| {
        let _log = forbid_warnings();
        let mut world = set_up(
            random(&mut rng, Trouble::None),
            Trouble::None,
            rng,
            is_traced,
        );
        world.publish_everywhere();
        world.join(0);
        let span = pick(&mut world.rng, &[1, 3, 12]) * SECOND;
        // On the KV service, a member that starts alone can take a brief visitor's pops for held pulls.
        let churn = match world.plan.servers.pop_service {
            PopService::Classic => {
                if world.rng.bool() {
                    world.refuse_surveys();
                }
                World::churn
            }
            PopService::Kv => {
                world.run_for(22 * SECOND);
                World::churn_beside_the_first
            }
        };
        world.shake(span, &[churn, churn, World::pause, World::add_queue]);
        world.check_each_acknowledged_once();
        world.check_counts();
    });
}

#[test]
fn faults_lose_nothing() {
    for_seeds(0..seed_count() / 4, |mut rng, is_traced| {
        let mut world = set_up(
            random(&mut rng, Trouble::Faults),
            Trouble::Faults,
            rng,
            is_traced,
        );
        let span = pick(&mut world.rng, &[2, 6, 20, 80]) * SECOND;
        let mut rate = |rate| pick(&mut world.rng, &[0, 0, rate]);
        world.weather = Weather {
            lost_replies: rate(10),
            late_frames: rate(30),
            torn_replies: rate(10),
            refusals: rate(40),
            odd_handlers: rate(40),
            until: world.now + span,
        };
        world.join(0);
        world.shake(
            span,
            &[
                World::churn,
                World::pause,
                World::inject_fault,
                World::inject_fault,
            ],
        );
    });
}

/// Messages keep coming, and handlers lag, so that each switch finds some fetched and some awaited.
#[test]
fn switching_the_mode_loses_nothing() {
    for_seeds(0..seed_count() / 4, |mut rng, is_traced| {
        let mut plan = random(&mut rng, Trouble::None);
        (plan.handling, plan.has_slave) =
            (pick(&mut rng, &[MS..=5 * MS, 20 * MS..=400 * MS]), false);
        let mut world = set_up(plan, Trouble::Operations, rng, is_traced);
        if world.rng.bool() {
            world.refuse_surveys();
        }
        world.switch_mode();
        (0..world.rng.usize(1..=3)).for_each(|host| _ = world.join(host));
        for _ in 0..world.rng.usize(1..4) {
            for _ in 0..world.rng.usize(10..30) {
                world.publish_burst();
                let pause = world.rng.u64(..2 * SECOND);
                world.run_for(pause);
            }
            world.switch_mode();
        }
        world.shake(10 * SECOND, &[World::publish_burst]);
    });
}

/// The puller leaves messages that it has fetched, and pulls that will expire or be woken.
#[test]
fn switching_a_stopped_group_loses_nothing() {
    for_seeds(0..seed_count() / 4, |mut rng, is_traced| {
        let mut plan = plain(pick(&mut rng, &SERVICES));
        plan.handling = pick(&mut rng, &[20 * MS..=100 * MS, 100 * MS..=400 * MS]);
        (plan.workers, plan.is_filtered) = (1, rng.bool());
        let mut world = World::new(plan, Trouble::Operations, rng, is_traced);
        if world.rng.bool() {
            world.refuse_surveys();
        }
        world.fill(40);
        let puller = world.join(0);
        world.run_for(2 * SECOND);
        world.leave(puller);
        assert!(world.run_until(60 * SECOND, |it| it.running_on(0).is_none()));
        world.run_for(SECOND);
        assert!(!world.missing().is_empty());

        world.model.set_pop(GROUP, TOPIC, true);
        let popper = world.join(1);
        let [before, after] = [30, 3].map(|most| world.rng.u64(..most * SECOND));
        world.run_for(before);
        world.fill(1);
        world.run_for(after);
        if world.rng.bool() {
            world.leave(popper);
            world.run_for(25 * SECOND);
            world.join(2);
        }
        world.run_for(30 * SECOND);
        world.fill(1);
        world.drain_popped();
    });
}

/// A dead member's messages lie in the POP retry topic, and a puller has fetched them when the mode changes.
#[test]
fn leftovers_that_are_being_pulled_survive_the_switch_to_pop() {
    for_seeds(0..seed_count() / 4, |mut rng, is_traced| {
        let mut plan = plain(pick(&mut rng, &SERVICES));
        (plan.handling, plan.workers) = (100 * MS..=4 * SECOND, 1 + rng.usize(..3));
        let mut world = set_up(plan, Trouble::Operations, rng, is_traced);
        if world.rng.bool() {
            world.refuse_surveys();
        }
        world.fill(10);
        // Each leaves behind the little that it has taken.
        while world.model.hidden_messages(GROUP) < 24 {
            let dead = world.join(0);
            world.run_for(50 * MS);
            world.kill(dead);
        }
        world.model.set_pop(GROUP, TOPIC, false);
        world.run_for(INVISIBLE + 10 * SECOND);
        let puller = world.join(1);
        world.run_for(5 * SECOND);
        assert!(!world.model.messages(POP_RETRIES).is_empty());
        if world.rng.bool() {
            world.leave(puller);
            world.run_for(30 * SECOND);
        }
        world.model.set_pop(GROUP, TOPIC, true);
        keep_one_member(&mut world);
        world.drain_popped();
    });
}

/// Each stops in a backlog, and hands back what it has not started.
#[test]
fn members_that_follow_one_another_repeat_nothing() {
    for_seeds(0..seed_count() / 4, |mut rng, is_traced| {
        let mut plan = plain(pick(&mut rng, &SERVICES));
        (plan.handling, plan.workers) = (10 * MS..=50 * MS, 1);
        let mut world = set_up(plan, Trouble::None, rng, is_traced);
        if world.rng.bool() {
            world.refuse_surveys();
        }
        world.fill(100);
        for _ in 0..6 {
            let member = world.join(0);
            let span = world.rng.u64(..2 * SECOND);
            world.run_for(span);
            world.leave(member);
            world.run_for(5 * SECOND);
        }
        world.join(0);
        world.drain_popped();
        world.check_each_acknowledged_once();
    });
}

#[test]
fn a_handler_that_outlasts_the_invisible_time_runs_once() {
    on_both_services(
        |plan| (plan.handling, plan.workers) = (3 * INVISIBLE..=3 * INVISIBLE, 2),
        |mut world| {
            let _log = forbid_warnings();
            world.fill(2);
            world.join(0);
            world.drain_popped();
            assert_eq!(world.ledger.calls.len(), 8);
            world.check_counts();
        },
    );
}

#[test]
fn a_message_that_always_fails_is_dead_lettered_once() {
    on_both_services(
        |plan| {
            plan.first_broker_fails = true;
            plan.adjust = |it| it.max_retries(3);
        },
        |mut world| {
            world.fill(1);
            (0..2).for_each(|host| _ = world.join(host));
            world.drain_popped();
            let mut dead = world.dead_letter_ids();
            dead.sort_unstable();
            assert_eq!(dead, [0, 1]);
            let starts = Vec::from_iter(world.calls_for(0).map(|it| it.started_at));
            let waits = starts
                .windows(2)
                .map(|pair| (pair[1] - pair[0]) / (10 * SECOND));
            assert_eq!(Vec::from_iter(waits), [1, 3, 6]);
            world.check_counts();
        },
    );
}

/// Left alone, they would be hidden for an hour.
#[test]
fn unstarted_messages_are_back_within_10_s_of_a_shutdown_or_a_pause() {
    on_both_services(
        |plan| {
            (plan.handling, plan.workers) = (5 * MS..=10 * MS, 1);
            plan.adjust = |it| it.invisible_time(Duration::from_secs(3600));
        },
        |mut world| {
            world.fill(300);
            let first = world.join(0);
            world.run_for(3 * SECOND);
            assert!(world.model.hidden_messages(GROUP) > 50);
            match world.rng.bool() {
                true => world.leave(first),
                false => world.set_paused(first, Scope::All, true),
            }
            assert!(world.run_until(10 * SECOND, |it| it.model.hidden_messages(GROUP) == 0));
            assert!(world.model.messages(POP_RETRIES).len() > 10);
            world.join(1);
            world.drain_popped();
            world.check_each_acknowledged_once();
            world.check_counts();
        },
    );
}

#[test]
fn slow_members_take_little_and_all_get_work_from_one_queue() {
    on_both_services(
        |plan| {
            (plan.brokers, plan.queues_per_broker) = (1, 1);
            (plan.handling, plan.workers) = (SECOND..=2 * SECOND, 2);
        },
        |mut world| {
            world.fill(200);
            (0..HOSTS).for_each(|host| _ = world.join(host));
            while !world.missing().is_empty() {
                world.run_for(SECOND);
                assert!(world.model.hidden_messages(GROUP) <= HOSTS * 8);
            }
            for process in 0..HOSTS {
                let own = world.ledger.calls.iter().filter(|it| it.process == process);
                assert!(own.count() > 35);
            }
            world.drain_popped();
            world.check_each_acknowledged_once();
            assert!(world.model.messages(POP_RETRIES).is_empty());
        },
    );
}

#[test]
fn a_backlog_takes_many_pops_at_a_time_and_few_acknowledgements() {
    on_both_services(
        |plan| (plan.brokers, plan.latency, plan.handling) = (1, 10 * MS..=10 * MS, 1..=10),
        |mut world| {
            world.fill(5000);
            world.join(0);
            // One pop at a time would take over 6 s.
            assert!(world.run_until(2 * SECOND, |it| it.ledger.calls.len() == 10_000));
            world.drain_popped();
            assert!(world.network.served[&code::BATCH_ACK] <= 100);
            assert!(world.network.served[&code::POP] <= 400);
        },
    );
}

#[test]
fn what_a_dead_member_held_is_drained_after_the_switch_to_pull() {
    on_both_services(
        |plan| plan.handling = SECOND..=SECOND,
        |mut world| {
            world.fill(20);
            let first = world.join(0);
            world.run_for(SECOND / 2);
            assert!(world.model.hidden_messages(GROUP) > 0);
            world.kill(first);
            world.model.set_pop(GROUP, TOPIC, false);
            (1..3).for_each(|host| _ = world.join(host));
            world.drain_popped();
            assert!(!world.model.messages(POP_RETRIES).is_empty());
        },
    );
}

#[test]
fn a_member_that_pulls_pays_little_for_pop() {
    on_both_services(
        |plan| plan.brokers = 1,
        |mut world| {
            world.model.set_pop(GROUP, TOPIC, false);
            world.join(0);
            world.run_for(60 * SECOND);
            assert!((10..=14).contains(&world.network.served[&code::QUERY_ASSIGNMENT]));
            assert!(!world.network.served.contains_key(&code::POP));
        },
    );
}
