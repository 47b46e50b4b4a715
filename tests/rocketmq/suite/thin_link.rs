//! Backlogs that a link or the memory budget can only take in turns, at default settings.

use std::process::Command;
use std::time::{Duration, Instant};

use ringpull_tests::{Journal, PATIENCE, ProxiedRoute, ThinLink, wait_until};

use crate::fleet::publish;
use crate::rig::{Rig, assert_fetched_once, long_or_short, side_by_side};

/// Stored in equal parts on the queues of one broker.
struct Backlog {
    rig: Rig<'static>,
    count: u64,
    size: usize,
}

impl Backlog {
    fn store(queues: u32, count: u64, size: usize) -> Self {
        let rig = Rig::on_one_broker("backlog", queues);
        rig.send_sized(0..count, size, |sequence| sequence);
        Self { rig, count, size }
    }

    fn bytes(&self) -> u64 {
        self.count * self.size as u64
    }

    /// Fails as soon as too much is fetched, since a client that does so may never finish.
    #[track_caller]
    fn wait_until_delivered(&self, route: &ProxiedRoute, distinct: impl Fn() -> u64) {
        wait_until("the backlog", PATIENCE * 2, || {
            assert_fetched_once(route, self.bytes());
            distinct() >= self.count
        });
    }

    /// Has a new group read it all over a link, with each message fetched and handled once, and
    /// with no warning. The member is a process, so that its log is its own.
    #[track_caller]
    fn read_over(&self, megabits_a_second: u32, options: &[&str]) -> Journal {
        let (rig, link) = (self.rig.another_group(), ThinLink::new(megabits_a_second));
        // Making a group can take a busy broker longer than the default time-out.
        rig.cluster.create_group(&rig.group, &[]);
        let (route, journal) = (rig.cluster.proxied_over(&link), Journal::default());
        let mut command = Command::new(env!("CARGO_BIN_EXE_member"));
        command.args(["--name-server", &route.name_server()]);
        command.args(["--group", &rig.group, "--topic", &rig.topic]);
        let began = Instant::now();
        let member = link.inside(|| journal.start(command.args(options)));
        self.wait_until_delivered(&route, || journal.ledger().distinct());
        let took = began.elapsed();
        rig.wait_until_committed();
        member.stop();

        let tally = journal.ledger().tally(0..self.count);
        assert_eq!((tally.lost, tally.delivered), (0, self.count), "{tally:?}");
        let ratio = assert_fetched_once(&route, self.bytes());
        let log = member.child().stderr();
        assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
        // The link must really have been thin.
        let least = Duration::from_micros(self.bytes() * 8 / u64::from(megabits_a_second));
        assert!(took >= least, "{took:?} is quicker than the link");
        let share = 100.0 * least.div_duration_f64(took);
        let figures =
            format!("{ratio:.3} bytes fetched for each, in {took:.1?}: {share:.0}% of the link");
        publish(rig.cluster, &[figures]);
        journal
    }
}

#[test]
fn a_backlog_crosses_10_mbit_once() {
    Backlog::store(8, long_or_short(3000, 1200), 8 << 10).read_over(10, &[]);
}

#[test]
fn a_message_that_takes_longer_than_the_time_out_is_fetched_once() {
    Backlog::store(1, 1, 4_000_000).read_over(3, &[]);
}

#[test]
fn queues_of_large_messages_take_turns_in_every_order() {
    const DEPTH: u64 = 3;
    // The long form outlasts a lock that is not renewed, and the short one sees a renewal.
    let (queues, size, megabits) = long_or_short((128, 1_000_000, 40), (48, 200_000, 16));
    let backlog = Backlog::store(queues, u64::from(queues) * DEPTH, size);
    let orders: [&[&str]; 4] = [&[], &["--serial"], &["--orderly"], &["--per-key"]];
    side_by_side(orders, |options| {
        let history = backlog.read_over(megabits, options).history();
        let last_served = history.values().map(|queue| queue[0].at_us).max().unwrap();
        let handlings = history.values().flatten();
        let before = handlings.filter(|each| each.at_us < last_served).count() as u64;
        // In strict turns it would be a third, and with one queue after another nearly all.
        assert!(
            before <= backlog.count * 2 / 3,
            "a queue waited for {before} of {} messages",
            backlog.count
        );
    });
}

#[test]
fn bodies_as_large_as_the_budget_are_fetched_once() {
    const SIZE: usize = 4 << 20;
    let backlog = Backlog::store(8, long_or_short(48, 16), SIZE);
    let (rig, route) = (&backlog.rig, backlog.rig.cluster.proxied());
    let builder = rig.member_via(&route.name_server()).memory_budget(SIZE);
    let consumer = rig.seen.start(builder.subscribe(&rig.topic, "*"));
    backlog.wait_until_delivered(&route, || rig.seen.ledger.distinct());
    rig.finish(consumer, 0..backlog.count);
    let ratio = assert_fetched_once(&route, backlog.bytes());
    publish(rig.cluster, &[format!("{ratio:.3} bytes fetched for each")]);
}
