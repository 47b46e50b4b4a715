//! Members whose clock is wrong. `faketime` shifts the time of day for one process.

use std::process::Command;

use ringpull_tests::{Cluster, Journal, Member, epoch_micros};

use crate::rig::Rig;

const SKEW_SECONDS: i64 = 120;

#[track_caller]
fn start_from_last(rig: &Rig<'_>, name_server: &str, journal: &Journal, skew: i64) -> Member {
    let mut command = Command::new("faketime");
    command.args(["-m", "--exclude-monotonic", "-f", &format!("{skew:+}")]);
    command.arg(env!("CARGO_BIN_EXE_member"));
    command.args(["--name-server", name_server, "--from", "last"]);
    // The journal counts messages that end out of order as faults.
    command.args(["--group", &rig.group, "--topic", &rig.topic, "--orderly"]);
    let member = journal.start(&mut command);
    member.wait_until_started();
    member
}

/// How far the member's clock was ahead at its last message, less the time since then.
fn seconds_ahead(journal: &Journal) -> i64 {
    let times = journal.history().into_values().flatten();
    let latest = times.map(|handling| handling.at_us).max().unwrap();
    (latest as i64 - epoch_micros() as i64) / 1_000_000
}

#[test]
fn a_clock_that_is_behind_brings_no_history() {
    let (rig, journal) = (Rig::new("behind", 1), Journal::default());
    rig.send(0..100);
    let member = start_from_last(&rig, &rig.cluster.name_server(), &journal, -SKEW_SECONDS);
    rig.send(100..105);
    journal.wait_for_all(100..105);
    assert!(seconds_ahead(&journal) < -SKEW_SECONDS / 2);
    rig.wait_until_committed();
    member.stop();
    journal.ledger().assert_exactly_once(100..105);
}

#[test]
fn a_clock_that_is_ahead_skips_nothing_of_a_topic_that_appears() {
    let rig = Rig::without_topic(Cluster::shared(), "ahead");
    let (route, journal) = (rig.cluster.proxied(), Journal::default());
    let member = start_from_last(&rig, &route.name_server(), &journal, SKEW_SECONDS);
    // The messages are stored before the member hears of their queues.
    route.name_server_proxy().stall();
    rig.create_topic(1);
    rig.send(0..10);
    route.name_server_proxy().resume();
    journal.wait_for_all(0..10);
    assert!(seconds_ahead(&journal) > SKEW_SECONDS / 2);
    member.stop();
    journal.ledger().assert_exactly_once(0..10);
}
