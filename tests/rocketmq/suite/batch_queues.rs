//! `BatchCQ` topics, which store a batch as one record. The broker searches and filters by that record.

use std::ops::Range;

use ringpull::StartFrom;
use ringpull_tests::Cluster;

use crate::rig::{BATCH_QUEUE, Rig, moment, numbered, stop};

fn batch_queue(stem: &str) -> Rig<'static> {
    Rig::with_attributes(Cluster::shared(), stem, BATCH_QUEUE)
}

/// Starts a member, sends it one more batch, and asserts that it gets `expected` alone.
#[track_caller]
fn assert_start(rig: &Rig<'_>, start: StartFrom, expected: Range<u64>) {
    let (reader, queue) = (rig.another_group(), rig.first_queue());
    let consumer = reader.seen.start(reader.builder().start_from(start));
    reader.wait_until_reading(&consumer, 1);
    rig.send_batches(&queue, rig.cluster.end_offset(&queue)..expected.end);
    reader.finish(consumer, expected);
}

fn now() -> StartFrom {
    StartFrom::Timestamp(moment() as i64)
}

/// For a time after the newest batch, the broker's search gives that batch.
#[test]
fn only_5x_a_start_from_last_or_a_time_replays_no_batch() {
    let rig = batch_queue("batch-start");
    rig.send_batches(&rig.first_queue(), 0..10);
    let between = now();
    rig.send_batches(&rig.first_queue(), 10..20);
    moment();
    assert_start(&rig, StartFrom::Last, 20..30);
    assert_start(&rig, now(), 30..40);
    assert_start(&rig, between, 10..50);
}

/// There the broker's search fails.
#[test]
fn only_5x_an_empty_queue_is_started_from_last_or_a_time() {
    assert_start(&batch_queue("batch-empty"), StartFrom::Last, 0..10);
    assert_start(&batch_queue("batch-empty"), now(), 0..10);
}

#[test]
fn only_5x_a_tag_filter_finds_the_entries_of_a_batch() {
    let rig = batch_queue("batch-tags");
    let tagged = |sequence| numbered(sequence).with("TAGS", ["a", "b"][sequence as usize % 2]);
    let messages: Vec<_> = (0..1000).map(tagged).collect();
    let (batched, single) = messages.split_at(990);
    for batch in batched.chunks(10) {
        rig.cluster.send_batch(&rig.first_queue(), 0, batch);
    }
    for message in single {
        rig.cluster.send(&rig.first_queue(), 0, message);
    }
    rig.wait_until_stored(&rig.topic, 1000);

    let consumer = rig.seen.start(rig.member().subscribe(&rig.topic, "a"));
    rig.wait_until_committed();
    stop(consumer);
    assert_eq!(rig.seen.numbers(), Vec::from_iter((0..1000).step_by(2)));
}
