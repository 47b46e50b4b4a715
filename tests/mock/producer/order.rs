//! Sharding keys and named queues: where messages go, and in which order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringpull::Receipt;
use ringpull_core::unstable::filter::java_hash;
use ringpull_mock::model::{Frame, TopicConfig, code};
use ringpull_mock::{Action, Mock};
use ringpull_tests::PATIENCE;

use super::{builder, enqueue_all, is_send, mock_with, numbered, on_sends, receipts, stored};
use crate::rig::TOPIC;

const KEYS: u64 = 23;

fn key_of(sequence: u64) -> String {
    format!("key-{}", sequence % KEYS)
}

fn keyed(sequence: u64) -> ringpull::NewMessage<'static, Vec<u8>> {
    numbered(sequence).sharding_key(key_of(sequence))
}

/// Asserts that `0..count` came, and each key's numbers in order, if repeats are left out.
#[track_caller]
fn assert_in_order(numbers: Vec<u64>, count: u64) {
    let (mut seen, mut last) = (BTreeSet::new(), BTreeMap::new());
    for number in numbers.into_iter().filter(|&number| seen.insert(number)) {
        let former = last.insert(number % KEYS, number);
        assert!(former < Some(number), "{number} came after {former:?}");
    }
    assert_eq!(seen, BTreeSet::from_iter(0..count));
}

#[test]
fn each_key_keeps_its_queue_and_its_order_through_refusals_lost_replies_and_cuts() {
    let mock = mock_with(2, 3);
    let (mut random, mut faults) = (fastrand::Rng::with_seed(7), 0);
    mock.intercept(move |_, request| {
        faults += u32::from(is_send(request));
        match random.u8(..10) {
            _ if !is_send(request) || faults > 60 => Action::Pass,
            0 => Action::Reply(Frame::new(code::BUSY)),
            1 => Action::DropReply,
            2 => Action::Close,
            _ => Action::Delay(Duration::from_millis(random.u64(..10))),
        }
    });
    let builder = builder(&mock).request_timeout(Duration::from_millis(300));
    let producer = builder.memory_budget(64 << 10).start().unwrap();
    let given = receipts(enqueue_all(&producer, (0..5000).map(keyed)));
    assert!(given.iter().any(Receipt::may_be_repeated));

    let queues = producer.queues_blocking(TOPIC).unwrap();
    for (sequence, receipt) in (0..).zip(&given) {
        let place = java_hash(&key_of(sequence)).unsigned_abs() as usize % queues.len();
        assert_eq!(receipt.queue(), &queues[place]);
    }
    let (numbers, mut seen) = (stored(&mock), BTreeSet::new());
    for &repeated in numbers.iter().filter(|&&number| !seen.insert(number)) {
        assert!(given[repeated as usize].may_be_repeated());
    }
    assert_in_order(numbers, 5000);
}

/// The numbers in the sends that brokers have taken, in the order in which they came.
fn record_arrivals(mock: &Mock) -> std::sync::mpsc::Receiver<u64> {
    let (seen, arrivals) = std::sync::mpsc::channel();
    mock.intercept(move |_, request| {
        let entries = ringpull_core::wire::BatchEntries::new(&request.body);
        let bodies = match request.code {
            code::SEND => vec![&request.body[..]],
            code::SEND_BATCH => Vec::from_iter(entries.map(|it| it.unwrap().body())),
            _ => return Action::Pass,
        };
        for body in bodies {
            seen.send(ringpull_tests::sequence_of(body)).unwrap();
        }
        Action::Delay(Duration::from_millis(5))
    });
    arrivals
}

#[test]
fn waiting_messages_follow_a_change_in_the_number_of_queues_and_none_overtakes() {
    let mock = mock_with(1, 2);
    let arrivals = record_arrivals(&mock);
    let builder = builder(&mock).route_refresh(Duration::from_millis(100));
    let producer = builder.memory_budget(256 << 10).start().unwrap();
    let mut sent = 0;
    for queues in [2, 7, 3] {
        let config = TopicConfig {
            write_queues: queues,
            ..TopicConfig::new(7)
        };
        mock.configure_topic(TOPIC, config).unwrap();
        let mut is_followed = false;
        for _ in 0..1000 {
            is_followed = producer.queues_blocking(TOPIC).unwrap().len() == queues as usize;
            enqueue_all(&producer, (sent..sent + 500).map(keyed));
            sent += 500;
            if is_followed {
                break;
            }
        }
        assert!(is_followed);
        let receipt = producer.send_blocking(keyed(sent)).unwrap();
        assert_eq!(
            receipt.queue().id(),
            java_hash(&key_of(sent)).unsigned_abs() % queues
        );
        sent += 1;
    }
    producer.shutdown(PATIENCE).unwrap();
    assert_eq!(stored(&mock).len() as u64, sent);
    assert_in_order(Vec::from_iter(arrivals.try_iter()), sent);
}

#[test]
fn a_broker_with_a_small_limit_gets_smaller_batches_in_order() {
    let mock = mock_with(1, 1);
    mock.change_settings(|settings| settings.max_body_bytes = 1000);
    on_sends(&mock, Action::Delay(Duration::from_millis(1)));
    let producer = builder(&mock).start().unwrap();
    let queue = &producer.queues_blocking(TOPIC).unwrap()[0];
    let before = enqueue_all(&producer, (0..300).map(|n| numbered(n).queue(queue)));
    let large = ringpull::NewMessage::new(TOPIC, vec![0; 1001]).queue(queue);
    let large = producer.enqueue_blocking(large).unwrap();
    let after = enqueue_all(&producer, (300..600).map(|n| numbered(n).queue(queue)));

    let offsets = receipts(before).into_iter().chain(receipts(after));
    assert!(offsets.map(|it| it.offset().unwrap()).eq(0..600));
    let refusal = ringpull::SendErrorKind::Refused(code::MESSAGE_ILLEGAL);
    assert_eq!(large.wait().unwrap_err().kind(), refusal);
    assert_eq!(stored(&mock), Vec::from_iter(0..600));
}

#[test]
fn senders_that_wait_for_room_keep_their_order() {
    let mock = mock_with(1, 1);
    let producer = builder(&mock).memory_budget(64 << 10).start().unwrap();
    let tokio = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let tasks = Vec::from_iter((0..3000).map(|sequence| {
        let producer = producer.clone();
        tokio.spawn(async move { producer.send(keyed(sequence)).await })
    }));
    for (offset, task) in (0..).zip(tasks) {
        assert_eq!(
            tokio.block_on(task).unwrap().unwrap().offset(),
            Some(offset)
        );
    }
}
