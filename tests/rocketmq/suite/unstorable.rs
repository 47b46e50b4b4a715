//! Messages that the broker holds, but of which it refuses a copy. A reduced one is dead-lettered.

use std::time::Duration;

use ringpull::{Builder, Consumer, Message, Order, Outcome};
use ringpull_core::unstable::wire::sys_flag;
use ringpull_tests::{Cluster, Payload, StoredRecord, numbered_body};

use crate::rig::{BATCH_QUEUE, Rig, numbered, side_by_side, wait_until_ready};

const ID: &str = "0123456789ABCDEF0123456789ABCDEF";

/// Starts a consumer that fails the message with [`ID`], and records the others.
fn failing_on_id(rig: &Rig<'_>, order: Order) -> Consumer {
    let mut builder = rig.builder().order(order);
    if order == Order::Orderly {
        builder = builder.max_retries(1).suspend(Duration::from_millis(20));
    }
    let seen = rig.seen.clone();
    let handler = move |message: &Message<'_>| match &*message.id() {
        ID => Outcome::Retry,
        _ => seen.note(message, Outcome::Ack),
    };
    builder.start(handler).unwrap()
}

/// Asserts that messages 0 to 9 arrive around the one at offset 5, and returns its dead letter.
#[track_caller]
fn pass(rig: &Rig<'_>, consumer: Consumer) -> StoredRecord {
    rig.wait_until_committed();
    wait_until_ready(&consumer);
    rig.finish(consumer, 0..10);
    let topic = rig.dead_letter_topic();
    rig.wait_until_stored(&topic, 1);
    let mut letters = rig.cluster.records(&rig.cluster.queues(&topic)[0]);
    assert_eq!(letters.len(), 1);
    let letter = letters.remove(0);
    let origin = format!("{} broker-a 0 5", rig.topic);
    assert_eq!(letter.properties["RINGPULL_ORIGIN"], origin);
    letter
}

fn send_in_the_middle(rig: &Rig<'_>, send: impl FnOnce()) {
    rig.send_batches(&rig.first_queue(), 0..5);
    send();
    rig.wait_until_stored(&rig.topic, 6);
    rig.send_batches(&rig.first_queue(), 5..10);
}

/// A record has room for 32,767 bytes of properties, and a copy needs more of its own.
#[test]
fn a_message_whose_properties_leave_no_room_is_dead_lettered() {
    side_by_side([Order::Concurrent, Order::Orderly], |order| {
        let rig = Rig::single("crowded");
        let message = numbered(99).with("UNIQ_KEY", ID);
        let message = message.with("filler", &"x".repeat(32_640));
        send_in_the_middle(&rig, || rig.cluster.send(&rig.first_queue(), 0, &message));
        let letter = pass(&rig, failing_on_id(&rig, order));
        assert_eq!(letter.properties["UNIQ_KEY"], ID);
        assert_eq!(letter.body, message.body);
    });
}

/// 5.x stores an empty body only as part of a batch.
#[test]
fn only_5x_a_message_with_an_empty_body_is_dead_lettered() {
    side_by_side([Order::Concurrent, Order::Orderly], |order| {
        let rig = Rig::single("empty");
        let batch = [Payload::new("").with("UNIQ_KEY", ID)];
        send_in_the_middle(&rig, || {
            rig.cluster.send_batch(&rig.first_queue(), 0, &batch);
        });
        pass(&rig, failing_on_id(&rig, order));
    });
}

/// The broker refuses every send-back that names an inner batch.
#[track_caller]
fn pass_an_inner_batch(sys_flag: i32, limit: fn(Builder) -> Builder) {
    let rig = Rig::with_attributes(Cluster::shared(), "bad-batch", BATCH_QUEUE);
    let batch = Vec::from_iter((90..100).map(|number| Payload::new(numbered_body(number, 20_000))));
    rig.send_batches(&rig.first_queue(), 0..5);
    rig.cluster.send_batch(&rig.first_queue(), sys_flag, &batch);
    rig.wait_until_stored(&rig.topic, 15);
    rig.send_batches(&rig.first_queue(), 5..10);
    pass(&rig, rig.seen.start(limit(rig.builder())));
}

#[test]
fn only_5x_an_inner_batch_that_does_not_decompress_is_dead_lettered() {
    pass_an_inner_batch(sys_flag::COMPRESSED, |builder| builder);
}

#[test]
fn only_5x_an_oversized_inner_batch_is_dead_lettered() {
    pass_an_inner_batch(0, |builder| builder.max_message_size(10_000));
}
