//! Every kind of stored record, beside what Java's consumer shows for it.

use ringpull::Outcome;
use ringpull_core::unstable::wire::sys_flag;
use ringpull_tests::{Cluster, JavaConsumer, JavaMessage, numbered_body, unique_name};

use crate::log;
use crate::recorder::assert_same_as_java;
use crate::rig::{BATCH_QUEUE, BODY_BYTES, Rig, fail_once, stop};

/// Compares the first delivery of each of `count` messages with that in a Java group.
#[track_caller]
fn compare_with_java(rig: &Rig<'_>, count: usize) {
    let java = JavaConsumer::start(rig.cluster, &unique_name("java"), &rig.topic, &[]);
    let shown: Vec<JavaMessage> = java.wait_for_messages(count);
    assert_eq!(shown.len(), count);
    for theirs in &shown {
        let ours = &rig.seen.calls_for(theirs.sequence.unwrap())[0];
        assert_same_as_java(&ours.message, theirs);
    }
}

#[test]
fn every_kind_of_message_arrives_as_java_shows_it() {
    let rig = Rig::new("kinds", 1);
    let mut kinds = vec![
        (100..101, "--transaction rollback"),
        (0..1, "--transaction commit"),
        (
            1..3,
            "--tags paid,已付 --keys 2 --sharding-keys 2 --property note=é{n}",
        ),
        (3..6, "--batch 3 --tags a,b"),
        (6..7, "--delay-level 2"),
        (7..8, "--compression zlib --size 100"),
        (8..9, "--compression lz4 --size 100"),
        (9..10, "--compression zstd --size 100"),
        (10..11, "--compression zlib --size 4194304"),
        (11..12, "--compression lz4 --size 4194304"),
        (12..13, "--compression zstd --size 4194304"),
        (13..14, "--size 4000000"),
    ];
    kinds.extend(rig.cluster.is_5x().then_some((14..15, "--timer-ms 500")));
    let count = kinds.last().unwrap().0.end;
    rig.send_kinds_from_java(&kinds);
    rig.finish(rig.seen.start(rig.builder()), 0..count);
    compare_with_java(&rig, count as usize);
}

#[test]
fn a_corrupt_body_is_dead_lettered_and_its_queue_goes_on() {
    let rig = Rig::single("corrupt");
    rig.send(0..5);
    rig.send_raw(sys_flag::COMPRESSED, "", &numbered_body(99, BODY_BYTES));
    rig.wait_until_stored(&rig.topic, 6);
    rig.send(5..10);
    rig.finish(rig.seen.start(rig.builder()), 0..10);
    rig.wait_until_stored(&rig.dead_letter_topic(), 1);
    log::wait_for_line(&["ERROR", &rig.topic, "offset=5"]);
}

#[test]
fn the_longest_names_work_with_retries() {
    let mut rig = Rig::without_topic(Cluster::shared(), "long");
    rig.topic = format!("{:x<127}", rig.topic);
    rig.group = format!("{:x<120}", rig.group);
    rig.create_topic(1);
    rig.send(0..2);
    let consumer = rig.seen.start_with(rig.builder(), fail_once);
    rig.finish(consumer, 0..2);
    assert!(
        rig.seen
            .calls()
            .iter()
            .all(|call| call.message.topic == rig.topic)
    );
}

#[test]
fn only_5x_inner_batches_are_unpacked_resumed_and_retried() {
    let rig = Rig::with_attributes(Cluster::shared(), "inner", BATCH_QUEUE);
    rig.send_from_java(0..30, &["--batch", "10", "--tags", "a,b", "--keys", "3"]);
    let consumer = rig
        .seen
        .start_with(rig.builder().max_retries(1), |sequence, message| {
            match (sequence, message.reconsume_times()) {
                (4, 0) | (15, _) => Outcome::Retry,
                _ => Outcome::Ack,
            }
        });
    assert_eq!(rig.dead_letters(1), [15]);
    rig.seen.wait_for(0..15);
    rig.wait_until_committed();
    stop(consumer);
    assert_eq!(
        [4, 5, 15].map(|sequence| rig.seen.attempts(sequence)),
        [&[0, 1][..], &[0], &[0, 1]]
    );
    let (first, retried) = (
        &rig.seen.calls_for(4)[0].message,
        &rig.seen.calls_for(4)[1].message,
    );
    assert_eq!(
        (&retried.topic, &retried.id, &retried.tag),
        (&rig.topic, &first.id, &first.tag)
    );
    compare_with_java(&rig, 30);

    let inside = rig.another_group();
    rig.cluster.create_group(&inside.group, &[]);
    rig.cluster
        .store_offset(&inside.group, &rig.cluster.queues(&rig.topic)[0], 13);
    inside.finish(inside.seen.start(inside.builder()), 13..30);
}

/// 4.9 listens on IPv6 as well, and its route then gives the address without brackets.
#[test]
fn only_4x_only_full_a_broker_on_ipv6_is_read_as_java_reads_it() {
    let cluster = Cluster::builder().set("brokerIP1", "::1").start();
    let rig = Rig::on(&cluster, "six", 1);
    rig.send(0..10);
    let consumer = rig.seen.start_with(rig.builder(), |_, message| {
        let hosts = [message.store_host(), message.born_host()];
        if hosts.iter().all(|host| host.is_ipv6()) {
            Outcome::Ack
        } else {
            Outcome::DeadLetter
        }
    });
    rig.finish(consumer, 0..10);
    compare_with_java(&rig, 10);
}
