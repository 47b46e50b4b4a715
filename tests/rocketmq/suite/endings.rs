//! How `consume` ends: a reader that leaves, a command that hangs, and `--idle-exit`.

use std::{collections::BTreeSet, fs, process::Command};

use ringpull_tests::{Child, Cluster, PATIENCE, Signal, ringpull_binary, wait_until};

use crate::{
    rig::{Rig, secured},
    tools::{finish, lines, produce_numbers, ringpull},
};

fn arguments(rig: &Rig<'_>, options: &str) -> String {
    format!(
        "consume -g {} -t {} --from first {options}",
        rig.group, rig.topic
    )
}

#[test]
fn head_and_a_second_run_show_every_message() {
    let rig = Rig::new("head", 4);
    produce_numbers(&rig, 0..1000, "");
    let mut head = Command::new("sh");
    head.env("NAMESRV_ADDR", rig.cluster.name_server())
        .args(["-c", &format!(r#""$0" {} | head -3"#, arguments(&rig, ""))])
        .arg(ringpull_binary());
    let (_, first) = finish(&mut head, "");
    assert!(first.stderr().contains("will repeat"), "{}", first.stderr());

    let second = lines(
        &mut ringpull(rig.cluster, &arguments(&rig, "--idle-exit 0.1")),
        "",
    );
    let shown = BTreeSet::from_iter(first.stdout_lines().into_iter().chain(second));
    assert_eq!(shown.len(), 1000);
    assert_eq!(
        rig.cluster.stored_offsets(&rig.group, &rig.topic),
        rig.cluster.end_offsets(&rig.topic)
    );
}

#[test]
fn a_hung_command_is_killed_retried_and_dead_lettered() {
    let rig = Rig::single("hung");
    rig.send(0..1);
    let options = arguments(&rig, "--exec-timeout 1 --max-retries 1 --exec");
    let child = Child::spawn(ringpull(rig.cluster, &options).arg("echo $$; exec sleep 600"));
    wait_until("the second attempt's end", PATIENCE, || {
        child.stderr().contains("goes to the dead-letter topic")
    });
    assert_eq!(rig.dead_letters(1), [0]);
    child.signal(Signal::TERM);
    child.wait_for_success(PATIENCE);
    assert_eq!(child.stderr().matches("will be retried").count(), 1);
    let is_alive = |id: &String| fs::exists(format!("/proc/{id}")).unwrap();
    assert_eq!(
        Vec::from_iter(child.stdout_lines().iter().map(is_alive)),
        [false; 2]
    );
}

#[test]
fn an_account_that_may_only_subscribe_gets_idle_and_keeps_its_keys() {
    let rig = Rig::on(secured(), "idle", 1);
    rig.send(0..1);
    (rig.cluster).create_account("idle-reader", "hush-hush", &[&rig.topic], &[&rig.group]);
    let mut consume = ringpull(rig.cluster, &arguments(&rig, "--idle-exit 0.1 --exec"));
    consume
        .arg(r#"echo "keys: $ROCKETMQ_ACCESS_KEY$ROCKETMQ_SECRET_KEY.""#)
        .env("ROCKETMQ_ACCESS_KEY", "idle-reader")
        .env("ROCKETMQ_SECRET_KEY", "hush-hush");
    assert_eq!(lines(&mut consume, ""), ["keys: ."]);
}

#[test]
fn idle_exit_fails_while_the_only_broker_is_down() {
    let cluster = Cluster::builder().start();
    let rig = Rig::on(&cluster, "down", 1);
    rig.send(0..100);
    // A broker that is killed leaves the route at once. This one stays in it, and takes no requests.
    let route = cluster.proxied();
    route.broker("broker-a").stall();
    let options = format!("--idle-exit 1 -n {}", route.name_server());
    let silent = finish(&mut ringpull(&cluster, &arguments(&rig, &options)), "");
    cluster.kill("broker-a");
    let gone = finish(
        &mut ringpull(&cluster, &arguments(&rig, "--idle-exit 1")),
        "",
    );
    for (code, child) in [silent, gone] {
        let log = child.stderr();
        assert!(
            code == Some(3) && log.contains("some may be unread"),
            "{code:?}: {log}"
        );
    }
}
