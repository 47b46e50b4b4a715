//! The producer while connections, routes and brokers change under it.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use ringpull::{Durability, NewMessage, PendingReceipt, Producer, Receipt, SendErrorKind};
use ringpull_tests::{Cluster, PATIENCE, Queue, StoredRecord, sequence_of, wait_until};

use super::{Numbered, assert_receipts_hold, builder, numbered, send_all};
use crate::rig::{READ_WRITE, Rig};

const KEYS: u64 = 16;

fn keyed<'a>(rig: &'a Rig<'_>, sequence: u64) -> Numbered<'a> {
    numbered(rig, sequence).sharding_key(format!("key-{}", sequence % KEYS))
}

/// Asserts that in each queue the numbers of each key ascend, if repeats are left out, and that each
/// repeat was owned up to. Returns how many there were.
#[track_caller]
fn assert_in_order(records: &BTreeMap<Queue, Vec<StoredRecord>>, receipts: &[Receipt]) -> usize {
    let (mut seen, mut repeats) = (BTreeSet::new(), 0);
    for records in records.values() {
        let mut last = BTreeMap::new();
        for record in records {
            let sequence = sequence_of(&record.body);
            if !seen.insert(sequence) {
                assert!(receipts[sequence as usize].may_be_repeated());
                repeats += 1;
            } else if let Some(key) = record.properties.get("__SHARDINGKEY") {
                assert!(
                    last.insert(key, sequence) < Some(sequence),
                    "{sequence} is out of order"
                );
            }
        }
    }
    repeats
}

fn wait_for_all(pending: Vec<PendingReceipt>) -> Vec<Receipt> {
    Vec::from_iter(pending.into_iter().map(|it| it.wait().unwrap()))
}

#[test]
fn keys_stay_in_order_when_replies_are_cut_off_and_sends_are_repeated() {
    let rig = Rig::new("repeated", 2);
    let route = rig.cluster.proxied();
    let builder = Producer::builder().name_server(route.name_server());
    let producer = builder.send_timeout(PATIENCE).start().unwrap();
    let mut pending = Vec::new();
    for round in 0..4 {
        route.brokers().for_each(|proxy| proxy.cut_mid_frame(1));
        let numbers = round * 1000..(round + 1) * 1000;
        pending.extend(numbers.map(|n| producer.enqueue_blocking(keyed(&rig, n)).unwrap()));
        producer.flush_blocking().unwrap();
    }
    let receipts = wait_for_all(pending);
    assert!(assert_in_order(&assert_receipts_hold(&rig, &receipts), &receipts) >= 4);
}

#[test]
fn it_follows_a_broker_that_is_added_and_queues_that_are_taken_away() {
    let rig = Rig::on_one_broker("rerouted", 4);
    let builder = builder(rig.cluster).route_refresh(Duration::from_millis(500));
    let (producer, mut receipts) = (builder.start().unwrap(), Vec::new());
    let mut send_until = |what, is_wanted: &dyn Fn(&[Receipt]) -> bool| {
        wait_until(what, PATIENCE, || {
            let first = receipts.len();
            let numbers = first as u64..first as u64 + KEYS;
            receipts.extend(send_all(&producer, numbers.map(|n| keyed(&rig, n))));
            is_wanted(&receipts[first..])
        });
    };
    let is_on_b = |receipt: &Receipt| receipt.queue().broker() == "broker-b";
    send_until("the start", &|it| !it.iter().any(is_on_b));
    rig.configure_topic("broker-b", 4, READ_WRITE);
    send_until("the new broker", &|it| it.iter().any(is_on_b));
    rig.configure_topic("broker-b", 1, READ_WRITE);
    rig.configure_topic("broker-a", 4, 4);
    send_until("one queue", &|it| {
        it.iter().all(|it| is_on_b(it) && it.queue().id() == 0)
    });
    rig.configure_topic("broker-b", 4, READ_WRITE);
    assert_eq!(
        assert_in_order(&assert_receipts_hold(&rig, &receipts), &receipts),
        0
    );
}

#[test]
fn killing_a_broker_under_load_loses_no_message_that_has_a_receipt() {
    let cluster = Cluster::builder()
        .brokers(2)
        .set("flushDiskType", "SYNC_FLUSH");
    let cluster = cluster
        .set("syncFlushTimeout", "60000")
        .set("maxMessageSize", "16384")
        .start();
    let rig = Rig::on(&cluster, "killed", 2);
    let producer = builder(&cluster).start().unwrap();
    let mut pending = Vec::new();
    let mut send_some = || {
        for _ in 0..20 {
            let sequence = pending.len() as u64;
            let message = [numbered, keyed][sequence as usize / 7 % 2](&rig, sequence);
            pending.push(producer.enqueue_blocking(message).unwrap());
        }
        thread::sleep(Duration::from_millis(5));
    };
    thread::scope(|scope| {
        let killer = scope.spawn(|| {
            wait_until("load", PATIENCE, || producer.stats().stored > 2000);
            cluster.kill("broker-a");
            let stored = producer.stats().stored;
            wait_until("the other broker", PATIENCE, || {
                producer.stats().stored > stored + 2000
            });
        });
        while !killer.is_finished() {
            send_some();
        }
    });
    producer.flush_blocking().unwrap();
    cluster.start("broker-a");
    let receipts = wait_for_all(pending);
    assert!(
        receipts
            .iter()
            .all(|it| it.durability() == Durability::AsConfigured)
    );
    assert!(receipts.iter().any(|it| it.queue().broker() == "broker-a"));
    let repeats = assert_in_order(&assert_receipts_hold(&rig, &receipts), &receipts);
    eprintln!(
        "{} messages had receipts, and {repeats} were stored twice",
        receipts.len()
    );

    // These brokers take 16 KiB, so a full batch is too large for them, and is cut up.
    let small = Rig::on(&cluster, "small", 1);
    let queue = &producer.queues_blocking(&small.topic).unwrap()[0];
    let receipts = send_all(
        &producer,
        (0..1000).map(|n| numbered(&small, n).queue(queue)),
    );
    assert!(receipts.iter().map(|it| it.offset().unwrap()).eq(0..1000));
    assert!(!receipts.iter().any(Receipt::may_be_repeated));
    let error = (producer.send_blocking(NewMessage::new(&small.topic, [1; 20_000]))).unwrap_err();
    assert_eq!(
        (error.kind(), error.may_be_stored()),
        (SendErrorKind::Refused(13), false)
    );
}
