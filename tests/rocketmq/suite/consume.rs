//! From the Java producer to a handler, and the offsets back to the broker.

use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ringpull::{Message, Outcome, QueueEvent, Stall};
use ringpull_tests::{PATIENCE, full_run, numbered_body, sequence_of, wait_until};

use crate::rig::{BEFORE_EXPIRY, Rig, stop};

#[test]
fn every_message_from_java_arrives_once_and_a_restart_resumes() {
    const SIZE: usize = 100;
    let count = if full_run() { 1_000_000 } else { 20_000 };
    let rig = Rig::new("bulk", 4);
    let (ledger, damaged) = (rig.seen.ledger.clone(), Arc::new(AtomicU64::new(0)));
    let counter = damaged.clone();
    let handler = move |message: &Message<'_>| {
        let sequence = sequence_of(message.body());
        let is_damaged = message.body() != numbered_body(sequence, SIZE);
        counter.fetch_add(is_damaged.into(), Ordering::Relaxed);
        ledger.record(sequence);
        Outcome::Ack
    };

    let consumer = rig.builder().start(handler.clone()).unwrap();
    let sent = rig.send_from_java(0..count, &["--batch", "200", "--size", &SIZE.to_string()]);
    rig.finish(consumer, 0..count);
    let tally = rig.seen.ledger.tally(0..count);
    assert_eq!((tally.delivered, tally.checksum), (count, sent.checksum));
    assert_eq!(damaged.load(Ordering::Relaxed), 0);
    let stored = rig.cluster.stored_offsets(&rig.group, &rig.topic);
    assert_eq!(stored.values().sum::<u64>(), count);
    wait_until("it to leave", BEFORE_EXPIRY, || {
        rig.cluster.members(&rig.group).is_empty()
    });

    rig.send(count..count + 100);
    let restarted = rig.builder().inline().start(handler).unwrap();
    rig.finish(restarted, 0..count + 100);
}

#[test]
fn several_topics_have_their_own_filters() {
    let (orders, refunds) = (Rig::new("orders", 2), Rig::new("refunds", 1));
    orders.send(0..20);
    refunds.send_tagged(
        20..40,
        |sequence| if sequence < 30 { "due" } else { "paid" },
    );

    let consumer = orders
        .seen
        .start(orders.builder().subscribe(&refunds.topic, "due"));
    orders
        .cluster
        .wait_until_committed(&orders.group, &refunds.topic);
    orders.finish(consumer, 0..30);
    for call in orders.seen.calls() {
        let rig = if call.sequence < 20 {
            &orders
        } else {
            &refunds
        };
        assert_eq!(call.message.topic, rig.topic);
    }
}

#[test]
fn a_connection_that_is_cut_is_made_again() {
    let rig = Rig::new("cut", 2);
    let route = rig.cluster.proxied();
    let consumer = rig.seen.start(
        rig.member_via(&route.name_server())
            .subscribe(&rig.topic, "*"),
    );
    rig.send(0..100);
    rig.seen.wait_for(0..100);

    let proxy = route.broker("broker-a");
    let connections = proxy.accepted_connections();
    proxy.cut();
    rig.send(100..200);
    rig.seen.wait_for(0..200);
    assert!(proxy.accepted_connections() > connections);

    proxy.cut_mid_frame(1000);
    rig.send(200..1000);
    rig.seen.wait_for(0..1000);
    assert_eq!(proxy.broken_frames(), 1);
    wait_until("one entry in the member list", PATIENCE, || {
        rig.cluster.members(&rig.group) == [consumer.client_id()]
    });
    rig.finish(consumer, 0..1000);
}

#[test]
fn a_paused_member_keeps_its_queues_and_fetches_nothing() {
    let rig = Rig::new("pause", 1);
    let consumer = rig.seen.start(rig.builder());
    rig.wait_until_reading(&consumer, 2);
    consumer.pause();
    wait_until("every queue to pause", PATIENCE, || {
        let queues = consumer.stats().queues;
        queues
            .iter()
            .all(|queue| queue.stall == Some(Stall::Paused))
    });

    // The pulls that are parked already may bring one reply each, of 32 messages at most.
    rig.send(0..400);
    let witness = Rig {
        topic: rig.topic.clone(),
        ..Rig::without_topic(rig.cluster, "witness")
    };
    witness.finish(witness.seen.start(witness.builder()), 0..400);
    assert!(rig.seen.ledger.distinct() <= 64);
    assert_eq!(rig.held_by(&consumer).len(), 2);

    consumer.resume();
    rig.finish(consumer, 0..400);
}

#[test]
fn topics_are_subscribed_and_unsubscribed_while_running() {
    let (kept, added) = (Rig::new("kept", 1), Rig::new("added", 1));
    let events = Arc::new(Mutex::new(Vec::new()));
    let (heard, topic) = (events.clone(), added.topic.clone());
    let listening = kept.builder().on_queue_event(move |event| match event {
        QueueEvent::Assigned(queue) if queue.topic() == topic => heard.lock().unwrap().push('+'),
        QueueEvent::Revoked(queue) if queue.topic() == topic => heard.lock().unwrap().push('-'),
        _ => {}
    });
    let history = || events.lock().unwrap().iter().collect::<String>();
    let consumer = kept.seen.start(listening);

    added.send(0..10);
    consumer.subscribe(&added.topic, "*").unwrap();
    kept.seen.wait_for(0..10);
    assert_eq!(history(), "++");

    consumer.unsubscribe(&added.topic);
    wait_until("both queues to go", PATIENCE, || history() == "++--");
    let stored = kept.cluster.stored_offsets(&kept.group, &added.topic);
    assert_eq!(stored, kept.cluster.end_offsets(&added.topic));
    added.send_tagged(20..40, |sequence| if sequence < 30 { "wanted" } else { "" });
    kept.send(10..20);
    kept.seen.wait_for(0..20);
    kept.seen.ledger.assert_exactly_once(0..20);

    consumer.subscribe(&added.topic, "wanted").unwrap();
    kept.cluster.wait_until_committed(&kept.group, &added.topic);
    kept.seen.ledger.assert_exactly_once(0..30);

    // A wider filter must reach the broker's copy of the subscription too.
    consumer.subscribe(&added.topic, "wanted || also").unwrap();
    added.send_tagged(30..40, |_| "also");
    kept.seen.wait_for(0..40);
    stop(consumer);
    kept.seen.ledger.assert_exactly_once(0..40);
    // A new filter revokes and assigns each queue again, in either interleaving.
    let endings = ["++--", "+-+--"];
    assert!(
        endings.iter().any(|ending| history().ends_with(ending)),
        "{}",
        history()
    );
}
