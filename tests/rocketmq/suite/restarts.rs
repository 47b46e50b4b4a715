//! Rolling restarts of a three-member group under load. `docs/reliability.md` has the figures.

use std::thread;
use std::time::{Duration, Instant};

use ringpull::Order;
use ringpull_tests::{Cluster, Member, PATIENCE, Sent, Tally, epoch_micros, full_run, wait_until};

use crate::fleet::{Client, Fleet, publish, spread, start_load};

const MEMBERS: usize = 3;
const QUEUES: usize = 6;
/// Each of Java's rounds starts a JVM, and can take 20 s.
const JAVA_ROUNDS: usize = 10;

#[derive(Clone, Copy)]
enum Ending {
    Shutdown,
    Kill,
}

struct Trial<'a> {
    cluster: &'a Cluster,
    order: Order,
    ending: Ending,
    rounds: usize,
    lock_renewal_ms: Option<u64>,
}

/// One client's group, and what its restarts have shown so far.
struct Entrant<'a> {
    fleet: Fleet<'a>,
    members: [Member; MEMBERS],
    rounds: usize,
    took: Duration,
    takeovers: Vec<Duration>,
}

impl<'a> Trial<'a> {
    fn new(cluster: &'a Cluster, order: Order, ending: Ending) -> Self {
        Self {
            cluster,
            order,
            ending,
            rounds: if full_run() { 50 } else { 3 },
            lock_renewal_ms: None,
        }
    }

    /// Returns ringpull's tally. In the long form on 5.x, a Java group reads the same messages.
    fn run(&self) -> Tally {
        let brokers = self.cluster.masters().len();
        let topic = self.cluster.topic("restarts", (QUEUES / brokers) as u32);
        let compares = full_run() && self.cluster.is_5x();
        let mut ours = self.enter(&topic, Client::Ringpull);
        let mut java = compares.then(|| self.enter(&topic, Client::Java));

        let load = start_load(self.cluster, &topic);
        let has_java_failed = thread::scope(|scope| {
            let rolling = java
                .as_mut()
                .map(|java| scope.spawn(|| java.roll(self.ending, self.rounds.min(JAVA_ROUNDS))));
            ours.roll(self.ending, self.rounds);
            rolling.is_some_and(|rolling| rolling.join().is_err())
        });
        let sent = load.finish();
        assert_eq!(sent.resent, 0, "the producer may have stored repeats");

        let tally = ours.finish(self.cluster, &sent);
        assert!(!has_java_failed, "Java's group got stuck: see above");
        if let Some(java) = java {
            java.finish(self.cluster, &sent);
        }
        tally
    }

    /// The group forms before there are messages, so that only restarts can cause repeats.
    fn enter(&self, topic: &'a str, client: Client) -> Entrant<'a> {
        let mut fleet = Fleet::new(self.cluster, topic, client, self.order);
        fleet.lock_renewal_ms = self.lock_renewal_ms;
        let members = [(); MEMBERS].map(|()| fleet.start_member());
        wait_until("the group to form", PATIENCE, || {
            self.cluster.members(&fleet.group).len() == MEMBERS
        });
        Entrant {
            fleet,
            members,
            rounds: 0,
            took: Duration::ZERO,
            takeovers: Vec::new(),
        }
    }
}

impl Entrant<'_> {
    fn roll(&mut self, ending: Ending, rounds: usize) {
        self.wait_for_even_shares();
        let began = Instant::now();
        while self.rounds < rounds {
            let member = &mut self.members[self.rounds % MEMBERS];
            let (queues, ended_us) = (member.queues(), epoch_micros());
            match ending {
                Ending::Shutdown => member.stop(),
                Ending::Kill => member.kill(),
            }
            // In the other rounds the replacement joins while the survivors are still taking over.
            if self.rounds.is_multiple_of(2) {
                let wait = |queue| member.wait_for_successor(queue, ended_us);
                self.takeovers.extend(queues.iter().map(wait).max());
            }
            *member = self.fleet.start_member();
            self.wait_for_even_shares();
            self.rounds += 1;
            self.took = began.elapsed();
        }
    }

    fn wait_for_even_shares(&self) {
        for member in &self.members {
            member.wait_for_more(30);
        }
        wait_until("each member to read its share", PATIENCE, || {
            let has_share = |member: &Member| member.queues().len() == QUEUES / MEMBERS;
            self.members.iter().all(has_share)
        });
    }

    fn finish(self, cluster: &Cluster, sent: &Sent) -> Tally {
        let tally = self.fleet.finish(sent, &self.members);
        let (client, rounds, seconds) = (self.fleet.client, self.rounds, self.took.as_secs());
        let pauses = self.fleet.journal.handover_pauses();
        let figures = [
            format!(
                "{client:?}: {rounds} restarts in {seconds} s, {} sent, {} lost, {} repeated",
                sent.count, tally.lost, tally.repeated
            ),
            format!(
                "until survivors read its queues: {}",
                spread(self.takeovers)
            ),
            format!("handover pauses: {}", spread(pauses)),
        ];
        publish(cluster, &figures);
        tally
    }
}

#[test]
fn clean_restarts_of_concurrent_members_lose_and_repeat_nothing() {
    let tally = Trial::new(Cluster::shared(), Order::Concurrent, Ending::Shutdown).run();
    assert_eq!((tally.lost, tally.repeated), (0, 0), "{tally:?}");
}

#[test]
fn clean_restarts_of_orderly_members_lose_and_repeat_nothing() {
    let tally = Trial::new(Cluster::shared(), Order::Orderly, Ending::Shutdown).run();
    let faults = (tally.lost, tally.repeated, tally.out_of_order);
    assert_eq!(faults, (0, 0, 0), "{tally:?}");
}

#[test]
fn killed_concurrent_members_lose_nothing() {
    let tally = Trial::new(Cluster::shared(), Order::Concurrent, Ending::Kill).run();
    assert_eq!(tally.lost, 0, "{tally:?}");
}

/// Each round waits out the dead member's locks: 60 s in the long form, and 5 s in the short one.
#[test]
fn killed_orderly_members_lose_nothing_and_keep_the_order() {
    let short_locks = "-Drocketmq.broker.rebalance.lockMaxLiveTime=5000";
    let own = (!full_run()).then(|| Cluster::builder().jvm(short_locks).start());
    let cluster = own.as_ref().unwrap_or(Cluster::shared());
    let trial = Trial {
        rounds: if full_run() { 5 } else { 2 },
        lock_renewal_ms: own.is_some().then_some(1000),
        ..Trial::new(cluster, Order::Orderly, Ending::Kill)
    };
    let tally = trial.run();
    assert_eq!((tally.lost, tally.out_of_order), (0, 0), "{tally:?}");
}
