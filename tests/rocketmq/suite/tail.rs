//! Where `tail` begins, and what its filter finds.

use std::ops::Range;

use jiff::Timestamp;
use ringpull_tests::{Child, Cluster, PATIENCE, Payload, wait_until};

use crate::{
    rig::{Rig, moment},
    tools::{lines, objects, produce_numbers, ringpull},
};

fn tail(rig: &Rig<'_>, options: &str) -> Vec<u64> {
    let mut command = ringpull(rig.cluster, &format!("tail -t {} {options}", rig.topic));
    let lines = lines(&mut command, "");
    lines.iter().map(|line| line.parse().unwrap()).collect()
}

fn all(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

/// The messages of one batch share their store time.
fn starts_at_the_first_message_of_a_millisecond(rig: &Rig<'_>) {
    assert_eq!(tail(rig, "--from 2020-01-01T00:00:00Z"), all(0..0));
    for batch in [0..200, 200..400, 400..600] {
        let texts = batch.clone().map(|it: u64| Payload::new(it.to_string()));
        (rig.cluster).send_batch(&rig.first_queue(), 0, &Vec::from_iter(texts));
        rig.wait_until_stored(&rig.topic, batch.end);
        moment();
    }
    let stored = objects(&mut ringpull(
        rig.cluster,
        &format!("tail -t {} --from first", rig.topic),
    ));
    let from = |ms| {
        tail(
            rig,
            &format!("--from {}", Timestamp::from_millisecond(ms).unwrap()),
        )
    };
    for first in [0, 200, 400] {
        let ms = stored[first as usize]["store_ms"].as_i64().unwrap();
        assert_eq!(stored[first as usize + 199]["store_ms"], ms);
        assert_eq!(
            [from(ms - 1), from(ms), from(ms + 1)],
            [first, first, first + 200].map(|it| all(it..600))
        );
    }
}

fn batch_topic(stem: &str) -> Rig<'static> {
    let rig = Rig::without_topic(Cluster::shared(), stem);
    let options = [
        "--broker",
        "broker-a",
        "--attributes",
        "+queue.type=BatchCQ",
    ];
    rig.cluster.create_topic(&rig.topic, 1, &options);
    rig
}

#[test]
fn a_start_by_time_shows_all_of_its_millisecond() {
    starts_at_the_first_message_of_a_millisecond(&Rig::single("time"));
}

#[test]
fn only_5x_a_start_by_time_shows_all_of_its_millisecond_among_batches() {
    starts_at_the_first_message_of_a_millisecond(&batch_topic("time"));
}

#[test]
fn the_last_messages_that_match_are_shown() {
    let rig = Rig::single("refunds");
    produce_numbers(&rig, 0..15, "--tag refunded --property refund=1");
    produce_numbers(&rig, 15..3000, "--tag paid");
    assert_eq!(tail(&rig, "--filter refunded"), all(5..15));
    assert_eq!(tail(&rig, "--sql refund=1"), all(5..15));
    assert_eq!(tail(&rig, "--filter refunded --scan 2988"), all(12..15));
}

#[test]
fn only_5x_tags_are_found_within_batches_and_the_newest_batch_does_not_replay() {
    let rig = batch_topic("tags");
    rig.send_from_java(0..1000, &["--text", "--batch", "100", "--tags", "a,b"]);
    rig.wait_until_stored(&rig.topic, 1000);
    let even = |numbers: Range<u64>| Vec::from_iter(numbers.step_by(2));
    assert_eq!(tail(&rig, "--from first --filter a"), even(0..1000));
    assert_eq!(tail(&rig, "--filter a"), even(980..1000));
    assert_eq!(tail(&rig, ""), all(990..1000));

    let arguments = format!("tail -t {} --from last --filter a --count 1", rig.topic);
    let child = Child::spawn(&mut ringpull(rig.cluster, &arguments));
    wait_until("a new message", PATIENCE, || {
        produce_numbers(&rig, 1000..1002, "--tag a");
        child.status().is_some()
    });
    assert_eq!(child.stdout_lines(), ["1000"]);
}
