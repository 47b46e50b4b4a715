//! Shutting down.

use std::thread::sleep;
use std::time::Duration;

use ringpull::{Error, Outcome};
use ringpull_mock::{Action, code};
use ringpull_tests::PATIENCE;

use crate::rig::sync::{Latch, Notes, linger, pair};
use crate::rig::wire::{is_about_topic, refusal};
use crate::rig::{GROUP, Rig, number};

#[test]
fn a_shutdown_under_load_loses_and_repeats_nothing() {
    let rig = Rig::new(4);
    rig.publish(0..2000);
    let (started, note) = pair::<Notes<u64>>();
    let consumer = rig.start(rig.builder().workers(8), move |message| {
        note.push(number(message));
        sleep(Duration::from_millis(200));
        Outcome::Ack
    });
    started.wait_for(12);
    consumer.shutdown(PATIENCE).unwrap();
    let (finished, backlog) = (rig.ledger.distinct(), rig.mock.backlog(GROUP, &rig.topic));
    assert!(backlog > 0 && finished + backlog == 2000);

    rig.finish(rig.record(rig.builder()), 0..2000);
    assert_eq!(started.len() as u64, finished, "a handler started late");
}

#[test]
fn dropping_a_consumer_commits_and_leaves() {
    let rig = Rig::new(2);
    rig.publish(0..100);
    let consumer = rig.record(rig.builder().commit_interval(PATIENCE));
    rig.ledger.wait_for_all(0..100, PATIENCE);
    drop(consumer);
    assert_eq!(rig.mock.backlog(GROUP, &rig.topic), 0);
    rig.wait_until_left();
}

#[test]
fn a_handler_that_hangs_is_reported_at_the_shutdown_deadline() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    let (latch, hang) = pair::<Latch>();
    let consumer = rig.start(rig.builder().workers(1), move |message| {
        if number(message) == 7 {
            hang.pass();
        }
        Outcome::Ack
    });
    latch.wait_for_arrivals(1);
    let (monitor, handle) = (consumer.monitor(), consumer.handle());
    let error = consumer.shutdown(Duration::from_millis(100)).unwrap_err();
    assert_eq!(
        monitor.unclean_queues(),
        [handle.queue(&rig.topic, "broker-a", 0)]
    );
    let Error::UncleanShutdown(text) = &error else {
        panic!("{error}")
    };
    assert_eq!(text, "orders/broker-a/0: 1 unfinished from offset 7");

    latch.open();
    rig.wait_for_deliveries(8);
    linger();
    rig.ledger.assert_exactly_once(0..8);
    assert_eq!(rig.committed(), Some(7));
}

#[test]
fn a_last_commit_that_is_refused_is_reported() {
    let rig = Rig::new(1);
    let consumer = rig.record(rig.builder().request_timeout(Duration::from_millis(1500)));
    rig.wait_until_reading(&consumer, 1);
    rig.mock
        .intercept(|_, request| match is_about_topic(request, code::COMMIT) {
            true => refusal(code::SYSTEM_ERROR, "no"),
            false => Action::Pass,
        });
    rig.publish(0..10);
    rig.ledger.wait_for_all(0..10, PATIENCE);
    let error = consumer.shutdown(PATIENCE).unwrap_err().to_string();
    assert!(error.contains("0: offset 10 not committed"), "{error}");
}
