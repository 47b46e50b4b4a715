//! Why a group is behind: `lag` and `doctor`.

use ringpull::{Order, Outcome};
use ringpull_tests::{Child, PATIENCE, wait_for, wait_until};
use serde_json::{Value, json};

use super::{command, json_of, mqadmin_rows, say};
use crate::rig::{Rig, moment, stop};

#[test]
fn a_member_that_is_stuck_says_on_what() {
    let rig = Rig::single("why");
    rig.send(0..3);
    let before_ms = moment();
    rig.send(3..10);
    let after_ms = moment();
    let builder = rig.builder().order(Order::Orderly);
    let consumer = rig.seen.start_with(builder, |sequence, _| match sequence {
        3 => Outcome::Retry,
        _ => Outcome::Ack,
    });
    let (asked_ms, row) = wait_for("the reason", PATIENCE, || {
        let (asked_ms, row) = (moment(), json_of(&rig, "lag -g $G -t $T").remove(0));
        let is_told = row["committed"] == 3 && row["blocked_at"]["for_ms"].as_u64() > Some(1000);
        is_told.then_some((asked_ms, row))
    });
    assert_eq!(
        json!([row["lag"], row["blocked_at"]["offset"], row["owners"]]),
        json!([7, 3, [consumer.client_id()]])
    );
    let possible = asked_ms - after_ms..=moment() - before_ms;
    assert!(possible.contains(&row["age_ms"].as_u64().unwrap()), "{row}");
    say(&rig, "lag -g $G").assert(0, "blocked at offset 3 for ");

    let id = &rig.seen.calls_for(3)[0].message.id;
    say(&rig, "doctor -g $G --stuck-after 1")
        .assert(1, &format!("/broker-a/0 is stuck on offset 3 (id {id})"))
        .assert(1, "--queue broker-a/0 --to 4");
    // Apache's tool still understands the member, with what we have added.
    let status = [
        "consumerStatus",
        "-g",
        &rig.group,
        "-i",
        consumer.client_id(),
    ];
    let theirs = mqadmin_rows(&rig, &status, &rig.topic).concat().join(" ");
    assert!(theirs.contains("cachedMsgMinOffset=3,"), "{theirs}");
    stop(consumer);
}

#[test]
fn a_java_member_that_is_stuck_is_found_by_looking_twice() {
    let rig = Rig::single("java-stuck");
    rig.send(1..10);
    let java = rig.java_member(&["--orderly", "--fail-every", "5", "--fail-times", "1000000"]);
    wait_until("its commit", PATIENCE, || {
        rig.cluster.stored_offset(&rig.group, &rig.first_queue()) == Some(4)
    });
    say(&rig, "doctor -g $G --stuck-after 0.1")
        .assert(1, "is stuck on offset 4 (id ")
        .assert(
            1,
            &format!("in {}: its offset did not move", java.client_id()),
        );
    java.kill();
}

#[test]
fn watching_shows_rates_and_the_time_to_catch_up() {
    let rig = Rig::single("rates");
    rig.cluster.create_group(&rig.group, &[]);
    rig.send(0..100);
    let watch = Child::spawn(&mut command(
        &rig,
        "lag -g $G -t $T --watch 0.2 --format json",
    ));
    let shows = |what: &str, condition: &dyn Fn(&Value) -> bool| {
        wait_until(what, PATIENCE, || {
            let last = watch.stdout_lines().pop();
            last.is_some_and(|line| condition(&line.parse().unwrap()))
        });
    };
    shows("a queue at rest", &|row| row["in_per_s"] == 0.0);
    rig.send(100..110);
    shows("a lag that grows", &|row| {
        row["in_per_s"].as_f64() > Some(0.0) && row["catch_up_s"].is_null()
    });
    rig.cluster.store_offset(&rig.group, &rig.first_queue(), 60);
    shows("a lag that shrinks", &|row| {
        row["lag"] == 50 && row["catch_up_s"].as_f64() > Some(0.0)
    });
}

#[test]
fn doctor_finds_bans_and_retry_queues_outside_the_route() {
    let rig = Rig::single("bans");
    say(&rig, "doctor -g $G -t $T").assert(0, "no broker would refuse");
    assert!(
        json_of(&rig, "groups")
            .iter()
            .all(|row| row["group"] != *rig.group)
    );
    let long = say(&rig, &format!("doctor -t $T -g {}", "g".repeat(121)));
    assert_eq!(
        long.has(1, "over 120 bytes"),
        rig.cluster.is_5x(),
        "{long:?}"
    );

    rig.send(0..1);
    rig.finish(rig.seen.start(rig.builder()), 0..1);
    wait_until("the retry topic's route", PATIENCE, || {
        say(&rig, "doctor -g $G").has(0, "no broker would refuse")
    });
    rig.cluster.create_group(&rig.group, &["retryQueueNums=3"]);
    say(&rig, "doctor -g $G").assert(1, "retry queues 1, 2 of group");
    rig.cluster
        .create_group(&rig.group, &["consumeEnable=false"]);
    say(&rig, "doctor -g $G").assert(1, "consumeEnable is false");
    if rig.cluster.is_5x() {
        rig.cluster.create_group(&rig.group, &[]);
        rig.cluster.set_readable(&rig.group, &rig.topic, false);
        say(&rig, "doctor -g $G").assert(1, "it is forbidden to read");
    }
}
