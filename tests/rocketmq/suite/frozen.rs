//! A member that stands still until the broker drops it, as in a paused virtual machine.

use std::process::Command;
use std::thread;
use std::time::Duration;

use ringpull_tests::{Cluster, Journal, PATIENCE, Signal, wait_until};

use crate::fleet::publish;
use crate::rig::{Rig, SHORT_LOCK};

const BACKLOG: u64 = 4000;
/// What a member handles between two commits on a busy machine, and a few calls as it thaws.
const MOST_REPEATS: u64 = 300;

#[track_caller]
fn freeze_one_of_two(cluster: &Cluster, options: &[&str]) {
    let (rig, journal) = (Rig::on(cluster, "frozen", 2), Journal::default());
    let route = cluster.proxied();
    let [frozen, other] = [route.name_server(), cluster.name_server()].map(|name_server| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_member"));
        command.args(["--name-server", &name_server, "--sleep-ms", "8"]);
        command.args(["--group", &rig.group, "--topic", &rig.topic]);
        journal.start(command.args(options))
    });
    let mut first = 0;
    wait_until("a queue for each member", PATIENCE, || {
        rig.send(first..first + 2);
        first += 2;
        journal.wait_for_all(0..first);
        [&frozen, &other].map(|member| member.queues().len()) == [1, 1]
    });
    let end = first + BACKLOG;
    thread::scope(|scope| {
        scope.spawn(|| rig.send(first..end));
        frozen.wait_for_more(100);
        // It stops with a commit in flight, whose reply it will find when it thaws.
        let proxy = route.broker("broker-a");
        proxy.delay(Duration::from_millis(200));
        frozen.wait_for_more(75);
        frozen.child().signal(Signal::STOP);
        proxy.delay(Duration::ZERO);
    });
    wait_until("the broker to drop it", PATIENCE, || {
        cluster.members(&rig.group).len() == 1
    });
    journal.wait_for_all(0..end);
    rig.wait_until_committed();

    let drained = cluster.stored_offsets(&rig.group, &rig.topic);
    frozen.child().signal(Signal::CONT);
    let mut sent = end;
    wait_until("the thawed member to read new messages", PATIENCE, || {
        for (queue, stored) in cluster.stored_offsets(&rig.group, &rig.topic) {
            assert!(stored >= drained[&queue], "{queue:?} is back at {stored}");
        }
        rig.send(sent..sent + 2);
        sent += 2;
        let mut handlings = journal.history().into_values().flatten();
        handlings.any(|handling| handling.member == 0 && handling.sequence >= end)
    });
    journal.wait_for_all(0..sent);
    rig.wait_until_committed();
    frozen.stop();
    other.stop();
    let tally = journal.ledger().tally(0..sent);
    publish(
        cluster,
        &[format!("{} of {sent} messages repeated", tally.repeated)],
    );
    assert!(tally.repeated <= MOST_REPEATS, "{tally:?}");
}

/// The broker's patience must outlast the 10 s between heartbeats, and a lock's life is cut to match.
#[test]
fn only_5x_a_thawed_member_moves_no_offset_back() {
    let lock_ms = SHORT_LOCK.as_millis();
    let cluster = Cluster::builder()
        .set("channelExpiredTimeout", "13000")
        .jvm(&format!(
            "-Drocketmq.broker.rebalance.lockMaxLiveTime={lock_ms}"
        ))
        .start();
    freeze_one_of_two(&cluster, &["--lock-renewal-ms", &(lock_ms / 6).to_string()]);
}

/// By default, and always on 4.9, a broker drops a member after 120 s.
#[test]
fn only_full_a_thawed_member_moves_no_offset_back_at_default_settings() {
    freeze_one_of_two(&Cluster::builder().start(), &[]);
}
