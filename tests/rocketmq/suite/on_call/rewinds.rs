//! `offsets reset`.

use ringpull_tests::{Cluster, PATIENCE, wait_for, wait_until};
use serde_json::json;

use super::{column, json_of, say};
use crate::rig::{BATCH_QUEUE, COMPACTED, Rig, admin, moment, secured, stop};
use crate::tools::produce_numbers;

fn stored(rig: &Rig<'_>) -> Vec<u64> {
    let offsets = rig.cluster.stored_offsets(&rig.group, &rig.topic);
    offsets.into_values().collect()
}

#[test]
fn a_stopped_group_moves_to_each_kind_of_place() {
    let rig = Rig::new("stopped", 1);
    let queues = rig.cluster.queues(&rig.topic);
    rig.send(0..20);
    moment();
    // Within a batch, whose messages share their time, 4.9 finds any one.
    rig.send_batches(&queues[0], 20..120);
    let time_ms = rig.cluster.records(&queues[0])[10].store_ms;

    say(&rig, "offsets reset -g $G -t $T --to last")
        .assert(0, "messages to skip: 120, to repeat: 0");
    assert_eq!(
        column(&json_of(&rig, "lag -g $G -t $T"), "committed"),
        json!([null, null])
    );
    for (options, offsets, counts) in [
        ("--to last", [110, 10], "skip: 120, to repeat: 0"),
        (
            &format!("--to {time_ms}"),
            [10, 10],
            "skip: 0, to repeat: 100",
        ),
        (
            &format!("--to {}", time_ms + 1),
            [110, 10],
            "skip: 100, to repeat: 0",
        ),
        ("--to -1h", [0, 0], "skip: 0, to repeat: 120"),
        ("--to 4", [4, 4], "skip: 8, to repeat: 0"),
        (
            "--to first --queue broker-b/0",
            [4, 0],
            "skip: 0, to repeat: 4",
        ),
        (
            "--to 105 --queue broker-a/0",
            [105, 0],
            "skip: 101, to repeat: 0",
        ),
    ] {
        say(&rig, &format!("offsets reset -g $G -t $T --yes {options}")).assert(0, counts);
        assert_eq!(stored(&rig), offsets, "{options}");
    }
    say(&rig, "offsets reset -g $G -t $T --yes --to 11").assert(2, "takes offsets 0 to 10");

    let member = rig.seen.start(rig.builder());
    rig.wait_until_committed();
    stop(member);
    assert_eq!(rig.seen.calls().len(), 15);
}

#[test]
fn a_time_means_what_it_does_to_mqadmin() {
    let rig = Rig::single("alike");
    let twin = rig.another_group();
    for sequence in 0..5 {
        rig.send(sequence..sequence + 1);
        moment();
    }
    let time_ms = rig.cluster.records(&rig.first_queue())[3]
        .store_ms
        .to_string();
    for each in [&rig, &twin] {
        say(each, "offsets reset -g $G -t $T --yes --to last").assert(0, "done: ");
    }
    say(
        &rig,
        &format!("offsets reset -g $G -t $T --yes --to {time_ms}"),
    )
    .assert(0, "done: ");
    let theirs = [
        "resetOffsetByTime",
        "-g",
        &twin.group,
        "-t",
        &rig.topic,
        "-s",
        &time_ms,
    ];
    let shown = rig.cluster.mqadmin(&theirs);
    assert_eq!((stored(&rig), stored(&twin)), (vec![3], vec![3]), "{shown}");
}

/// Rewinds a running member to a time, and then one queue to an offset if the broker can.
fn rewind_a_running_member(rig: &Rig<'_>, moves_one_queue: bool) {
    let member = rig.seen.start(rig.builder().credentials(admin()));
    let queue = rig.first_queue();
    rig.send_batches(&queue, 0..10);
    moment();
    rig.send_batches(&queue, 10..110);
    rig.seen.wait_for(0..110);
    rig.wait_until_committed();

    let time_ms = rig.cluster.records(&queue)[10].store_ms;
    let rows = json_of(
        rig,
        &format!("offsets reset -g $G -t $T --yes --to {time_ms}"),
    );
    let (plan, result) = rows.split_at(rows.len() / 2);
    assert_eq!(column(plan, "target"), column(result, "target"));
    let target = plan[0]["target"].as_u64().unwrap();
    assert!(
        target == 10 || target < 10 && !rig.cluster.is_5x(),
        "{target}"
    );
    rig.seen.wait_for_calls(220 - target as usize);
    rig.wait_until_committed();
    let deliveries = |sequence| rig.seen.ledger.deliveries_of(sequence);
    assert!((0..110).all(|it| deliveries(it) == 1 + u64::from(it >= target)));

    let said = say(
        rig,
        "offsets reset -g $G -t $T --yes --to 108 --queue broker-a/0",
    );
    if moves_one_queue {
        said.assert(0, "to repeat: 2");
        wait_until("the repeats", PATIENCE, || {
            deliveries(108) == 3 && deliveries(109) == 3
        });
    } else {
        said.assert(1, "stop the group's members");
    }
    stop(member);
    assert_eq!(deliveries(107), 2);
}

#[test]
fn a_running_member_is_rewound() {
    let rig = Rig::new("running", 2);
    rewind_a_running_member(&rig, rig.cluster.is_5x());
}

#[test]
fn only_5x_a_broker_that_pushes_resets_is_treated_as_4x_is() {
    rewind_a_running_member(&Rig::on(secured(), "pushing", 2), false);
}

#[test]
fn a_running_java_member_skips_a_message_that_it_is_stuck_on() {
    let rig = Rig::single("java-skip");
    rig.send(1..10);
    let java = rig.java_member(&["--orderly", "--fail-every", "5", "--fail-times", "1000000"]);
    wait_until("its commit", PATIENCE, || stored(&rig) == [4]);
    say(&rig, "offsets reset -g $G -t $T --yes --to last").assert(0, "messages to skip: 5");
    rig.send(11..12);
    rig.seen.wait_for(11..12);
    java.kill();
    assert!((5..10).all(|it| rig.seen.ledger.deliveries_of(it) == 0));
}

#[test]
fn only_5x_batch_queues_and_compacted_topics_are_listed_and_reset_too() {
    for attributes in [BATCH_QUEUE, COMPACTED] {
        let rig = Rig::with_attributes(Cluster::shared(), "kind", attributes);
        let listed = |listing: &str, key: &str, name: &str| {
            let rows = json_of(&rig, listing);
            rows.into_iter().find(|row| row[key] == name).unwrap()
        };
        say(&rig, "offsets reset -g $G -t $T --yes --to -1h").assert(0, "done: ");
        assert_eq!(listed("topics", "topic", &rig.topic)["messages"], 0);

        for (numbers, key) in [(0..1, "a"), (1..2, "b"), (2..3, "c")] {
            moment();
            produce_numbers(&rig, numbers, &format!("--key {key}"));
        }
        let time_ms = wait_for("the messages", PATIENCE, || {
            let all = json_of(&rig, "tail -t $T --from first");
            all.get(2).map(|_| all[1]["store_ms"].clone())
        });
        say(
            &rig,
            &format!("offsets reset -g $G -t $T --yes --to {time_ms}"),
        )
        .assert(0, "skip: 1,");
        assert_eq!(listed("groups", "group", &rig.group)["lag"], 2);
        let row = json_of(&rig, "lag -g $G").remove(0);
        assert!(row["lag"] == 2 && row["age_ms"].is_u64(), "{row}");
        assert_eq!(
            column(&json_of(&rig, "get -t $T --key b"), "body"),
            json!(["1"])
        );
    }
}
