//! Compacted topics. The broker serves them from a log of their own, so a record's commit log offset
//! names some other message, and compaction leaves holes between queue offsets.

use std::ops::Range;

use ringpull::{Order, Outcome};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{Cluster, PATIENCE, numbered_body, wait_for};

use crate::log;
use crate::rig::{BODY_BYTES, COMPACTED, Rig, fail_once, side_by_side, stop};

/// A compacted topic refuses a message that has no key.
#[track_caller]
fn send_keyed(rig: &Rig<'_>, numbers: Range<u64>, key_of: fn(u64) -> u64) {
    let mut producer = rig.producer();
    for sequence in numbers.clone() {
        let body = numbered_body(sequence, BODY_BYTES);
        let key = key_of(sequence).to_string();
        producer.send_with(&body, |message| message.key(key));
    }
    producer.flush();
    rig.wait_until_stored(&rig.topic, numbers.end);
}

/// Waits until the broker has dropped each message that `is_replaced`, and returns the offsets that it kept.
///
/// They may be fewer than were sent: if the log gets a new file just as a compaction swaps the list of
/// files, the broker forgets that file with the messages in it.
fn kept_after_compaction(rig: &Rig<'_>, end: u64, is_replaced: fn(u64) -> bool) -> Vec<u64> {
    wait_for("the compaction", PATIENCE, || {
        let records = rig.cluster.records(&rig.first_queue());
        let kept = Vec::from_iter(records.iter().map(|it| it.offset));
        let is_done = kept.last() == Some(&(end - 1)) && !kept.iter().any(|&it| is_replaced(it));
        is_done.then_some(kept)
    })
}

pub(crate) fn ten_compacted_messages<'a>(cluster: &'a Cluster, stem: &str) -> Rig<'a> {
    // So the commit log starts with another topic's message, even if this test runs alone.
    Rig::on(cluster, "bystander", 1).send_raw(0, "", &numbered_body(1000, BODY_BYTES));
    let rig = Rig::with_attributes(cluster, stem, COMPACTED);
    send_keyed(&rig, 0..10, |sequence| sequence);
    rig
}

#[test]
fn only_5x_a_message_that_fails_once_comes_again() {
    let rig = ten_compacted_messages(Cluster::shared(), "compacted-retry");
    rig.finish(rig.seen.start_with(rig.builder(), fail_once), 0..10);
    for sequence in 0..10 {
        assert_eq!(rig.seen.attempts(sequence), [0, 1]);
        let retried = rig.seen.calls_for(sequence).remove(1).message;
        assert_eq!(retried.topic, rig.topic);
        assert_eq!(retried.keys, Some(sequence.to_string()));
    }
}

#[test]
fn only_5x_the_dead_letter_is_the_message_that_failed() {
    side_by_side([Order::Concurrent, Order::Orderly], |order| {
        let rig = ten_compacted_messages(Cluster::shared(), "compacted-dead");
        let builder = rig.builder().order(order).max_retries(1);
        let consumer = rig.seen.start_with(builder, |sequence, _| match sequence {
            0 => Outcome::DeadLetter,
            5 => Outcome::Retry,
            _ => Outcome::Ack,
        });
        assert_eq!(rig.dead_letters(2), [0, 5]);
        rig.wait_until_committed();
        stop(consumer);
    });
}

#[test]
fn only_5x_a_queue_with_every_second_message_gone_takes_few_pulls_and_no_warning() {
    const PAIRED: u64 = 4000;
    // The newest file, of up to 1,000 messages, is never compacted.
    const END: u64 = PAIRED + 1001;
    const RECORDS_IN_A_PULL: u64 = 32;
    let rig = Rig::with_attributes(Cluster::shared(), "sparse", COMPACTED);
    send_keyed(&rig, 0..PAIRED, |sequence| sequence / 2);
    send_keyed(&rig, PAIRED..END, |sequence| sequence);
    let kept = kept_after_compaction(&rig, END, |offset| offset < PAIRED && offset % 2 == 0);

    let route = rig.cluster.proxied();
    let member = rig.member_via(&route.name_server());
    let consumer = rig.seen.start(member.subscribe(&rig.topic, "*"));
    rig.wait_until_committed();
    stop(consumer);
    assert_eq!(rig.seen.numbers(), kept);
    let pulls = route.broker("broker-a").requests(request::PULL);
    let fewest = kept.len() as u64 / RECORDS_IN_A_PULL;
    assert!(pulls < fewest * 3 / 2, "{pulls} pulls, where {fewest} do");
    assert_eq!(log::lines_with(&["WARN", &rig.topic]), [""; 0]);
}

/// A member asks again for a record that it has read, to learn whether its queue was replaced.
#[test]
fn only_5x_the_compaction_of_what_was_read_is_not_taken_for_a_new_queue() {
    const END: u64 = 2200;
    let rig = ten_compacted_messages(Cluster::shared(), "overtaken");
    let consumer = rig.seen.start(rig.builder());
    rig.wait_until_committed();
    consumer.pause();
    // Each of these replaces one of the first ten, until the last ones, which all stay.
    send_keyed(&rig, 10..1100, |sequence| sequence % 10);
    send_keyed(&rig, 1100..END, |sequence| sequence);
    let kept = kept_after_compaction(&rig, END, |offset| offset < 1090);
    consumer.resume();
    rig.wait_until_committed();
    stop(consumer);
    // What was fetched before the pause may come too.
    let mut later = rig.seen.numbers();
    later.retain(|&it| it >= 1090);
    assert_eq!(later, kept);
    assert_eq!(rig.seen.ledger.tally(0..END).repeated, 0);
    assert_eq!(log::lines_with(&["WARN", &rig.topic]), [""; 0]);
}
