//! A broker that stands still, and then registers heartbeats from connections that were given up.

use std::thread;
use std::time::{Duration, Instant};

use ringpull_tests::{Cluster, wait_until};

use crate::fleet::{publish, spread};
use crate::rig::{BEFORE_EXPIRY, Rig, long_or_short, stop};

/// A ghost comes of a race in the broker, so one group would often be spared.
const GROUPS: u32 = 20;
const FREEZE: Duration = Duration::from_secs(15);

/// A ghost may appear, but must be removed once the broker answers again.
#[track_caller]
fn wait_until_listed_once(rigs: &[Rig<'_>]) {
    let mut listed = Vec::new();
    wait_until("each member to be listed once", BEFORE_EXPIRY, || {
        let now = Vec::from_iter(rigs.iter().map(|rig| rig.cluster.members(&rig.group).len()));
        if now != listed {
            eprintln!("times listed: {now:?}");
            listed = now;
        }
        listed.iter().all(|&times| times == 1)
    });
}

#[test]
fn a_member_that_outlasts_a_frozen_broker_is_listed_once() {
    // With one thread for heartbeats, the broker loses that race more often.
    let cluster = Cluster::builder()
        .set("heartbeatThreadPoolNums", "1")
        .start();
    let first = Rig::on(&cluster, "ghosts", 8);
    first.send(0..8);
    let rigs = Vec::from_iter((0..GROUPS).map(|_| first.another_group()));
    let start = |rig: &Rig<'_>| rig.seen.start(rig.impatient_via(&cluster.name_server()));
    let members = Vec::from_iter(rigs.iter().map(|rig| {
        // The freeze is to find the members at different points between two heartbeats.
        thread::sleep(Duration::from_millis(250));
        start(rig)
    }));
    rigs.iter().for_each(|rig| rig.seen.wait_for(0..8));

    let mut sent = 8;
    for _ in 0..long_or_short(3, 1) {
        cluster.freeze("broker-a");
        thread::sleep(FREEZE);
        cluster.thaw("broker-a");
        first.send(sent..sent + 8);
        sent += 8;
        for rig in &rigs {
            rig.seen.ledger.wait_for_all(0..sent, BEFORE_EXPIRY);
        }
        wait_until_listed_once(&rigs);
    }

    members.into_iter().for_each(stop);
    for rig in &rigs {
        wait_until("it to leave", BEFORE_EXPIRY, || {
            cluster.members(&rig.group).is_empty()
        });
    }
    first.send(sent..sent + 8);
    let takeovers = rigs.iter().map(|rig| {
        let (began, successor) = (Instant::now(), start(rig));
        rig.seen.ledger.wait_for_all(0..sent + 8, BEFORE_EXPIRY);
        let took = began.elapsed();
        rig.finish(successor, 0..sent + 8);
        took
    });
    let figures = format!("a successor has read all: {}", spread(takeovers.collect()));
    publish(&cluster, &[figures]);
}
