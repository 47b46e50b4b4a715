//! The path of a message from the socket to the commit.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ringpull::{Builder, Driver, Message, Order, Outcome};
use ringpull_tests::{PATIENCE, sequence_of};

use crate::rig::wire::large_body;
use crate::rig::{Rig, TOPIC, number, queue};

fn drains(configure: impl Fn(Builder) -> Builder) {
    let rig = Rig::new(8);
    rig.publish(0..20_000);
    let consumer = rig.record(configure(rig.builder().request_timeout(PATIENCE)));
    rig.publish(20_000..21_000);
    rig.ledger.wait_for_all(0..21_000, PATIENCE);
    rig.wait_until_committed();
    assert!(
        consumer
            .stats()
            .queues
            .iter()
            .all(|queue| queue.in_flight == 0)
    );
    consumer.shutdown(PATIENCE).unwrap();
    rig.ledger.assert_exactly_once(0..21_000);
    rig.wait_until_left();
}

#[test]
fn workers_drain_a_backlog() {
    drains(|builder| builder);
}

#[test]
fn an_inline_handler_drains_a_backlog() {
    drains(Builder::inline);
}

#[test]
fn epoll_drains_a_backlog() {
    drains(|builder| builder.driver(Driver::Epoll));
}

#[test]
fn every_order_drains_a_backlog() {
    for order in [Order::Serial, Order::Orderly, Order::PerKey] {
        drains(|builder| builder.order(order));
    }
}

#[test]
fn a_single_worker_gets_a_queue_in_order() {
    let rig = Rig::new(1);
    rig.publish(0..5000);
    let next = AtomicU64::new(0);
    let consumer = rig.start(rig.builder().workers(1), move |message| {
        let is_in_order = next.fetch_add(1, Ordering::Relaxed) == message.queue_offset();
        if is_in_order {
            Outcome::Ack
        } else {
            Outcome::DeadLetter
        }
    });
    rig.finish(consumer, 0..5000);
}

/// Large replies are read into their own buffers, together with the start of whatever follows.
#[test]
fn large_and_small_replies_may_follow_each_other() {
    let size =
        |sequence: u64| [40, 480, 3000, 40_000][sequence as usize % 4] + sequence as usize % 61;
    for driver in [Driver::Auto, Driver::Epoll] {
        let rig = Rig::new(4);
        for sequence in 0..1200 {
            let message = ringpull_mock::Message::new(large_body(sequence, size(sequence)));
            let queue = queue(sequence as u32 % 4);
            rig.mock.publish_to(TOPIC, &queue, &message).unwrap();
        }
        let route = rig.proxied(&["broker-a"]);
        let builder = rig
            .builder_at(&route.name_server())
            .request_timeout(PATIENCE);
        let consumer = rig.start(builder.driver(driver), move |message| {
            let is_whole = message.body() == large_body(number(message), size(number(message)));
            if is_whole {
                Outcome::Ack
            } else {
                Outcome::DeadLetter
            }
        });
        rig.ledger.wait_for_all(0..1200, PATIENCE);
        // A misread frame would close the connection, and its messages would come on the next.
        assert_eq!(
            route.broker("broker-a").accepted_connections(),
            3,
            "the control thread's, and the loop's for pulls and for offsets"
        );
        rig.finish(consumer, 0..1200);
    }
}

#[test]
fn a_failed_message_comes_back_under_its_own_topic() {
    let rig = Rig::new(2);
    rig.publish(0..100);
    let ledger = rig.ledger.clone();
    let handler = move |message: &Message<'_>| {
        let sequence = sequence_of(message.body());
        if message.topic() != TOPIC || (sequence == 7 && message.reconsume_times() < 2) {
            return Outcome::Retry;
        }
        ledger.record(sequence);
        Outcome::Ack
    };
    let consumer = rig.builder().start(handler).unwrap();
    rig.ledger.wait_for_all(0..100, PATIENCE);
    consumer.shutdown(PATIENCE).unwrap();
    rig.ledger.assert_exactly_once(0..100);
    assert_eq!(rig.mock.messages("%RETRY%billing").len(), 2);
}

#[test]
fn members_that_come_and_go_repeat_nothing() {
    for order in [Order::Concurrent, Order::Orderly] {
        let rig = Rig::new(6);
        rig.publish(0..6000);
        let join = || {
            let ledger = rig.ledger.clone();
            let handler = move |message: &Message<'_>| {
                std::thread::sleep(Duration::from_millis(1));
                ledger.record(sequence_of(message.body()));
                Outcome::Ack
            };
            rig.builder()
                .request_timeout(PATIENCE)
                .order(order)
                .start(handler)
                .unwrap()
        };
        let mut member = join();
        for round in 1..=5 {
            let successor = join();
            ringpull_tests::wait_until("progress", PATIENCE, || {
                rig.ledger.distinct() >= round * 800
            });
            std::mem::replace(&mut member, successor)
                .shutdown(PATIENCE)
                .unwrap();
        }
        rig.ledger.wait_for_all(0..6000, PATIENCE);
        member.shutdown(PATIENCE).unwrap();
        rig.ledger.assert_exactly_once(0..6000);
    }
}
