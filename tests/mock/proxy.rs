//! Behind a proxy.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ringpull_mock::{Action, Frame, Message, Mock, code};
use ringpull_tests::{PATIENCE, numbered_body, wait_until};

use crate::rig::{GROUP, Rig, TOPIC, log, queue, retry_if};

fn behind_proxy(queues: u32) -> Rig {
    let mock = Mock::builder().brokers(2).behind_proxy(Duration::ZERO);
    Rig::with(mock.start().unwrap(), queues)
}

fn dropped(rig: &Rig) -> u64 {
    rig.mock.with_model(|model, _| model.dropped_replies())
}

fn publish_sized(rig: &Rig, numbers: std::ops::Range<u64>, size: usize) {
    numbers.for_each(|number| rig.send(&Message::new(numbered_body(number, size))));
}

#[test]
fn the_mock_refuses_a_pull_without_a_name_and_drops_replies_that_queue_up() {
    let rig = behind_proxy(1);
    publish_sized(&rig, 0..2, 70_000);
    let pull = [
        ("queueId", 0),
        ("queueOffset", 0),
        ("maxMsgNums", 1),
        ("sysFlag", 4),
    ];
    let pull = (pull.iter()).fold(Frame::new(code::PULL), |it, (name, value)| {
        it.with(name, value)
    });
    let pull = pull.with("consumerGroup", GROUP).with("topic", TOPIC);
    let named = pull
        .clone()
        .with("bname", "broker-a")
        .with("suspendTimeoutMillis", 0);
    let mut stream = TcpStream::connect(rig.mock.name_server()).unwrap();
    let frames = [&pull, &named, &named].map(|it| it.encode(true).unwrap());
    stream.write_all(&frames.concat()).unwrap();
    for wanted in [15, code::SUCCESS] {
        let mut frame = vec![0; 4];
        stream.read_exact(&mut frame).unwrap();
        frame.resize(
            4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize,
            0,
        );
        stream.read_exact(&mut frame[4..]).unwrap();
        assert_eq!(Frame::decode(&frame).unwrap().code, wanted);
    }
    assert_eq!(dropped(&rig), 1);
}

#[test]
fn a_backlog_of_even_messages_loses_no_reply_and_one_connection_beats() {
    for (size, count) in [(128, 20_000), (1024, 6000), (64 << 10, 200)] {
        let rig = behind_proxy(4);
        publish_sized(&rig, 0..count, size);
        let consumer = rig.record(rig.builder());
        rig.wait_until_committed();
        let proxy = rig.mock.name_server_id();
        assert_eq!(
            rig.mock
                .with_model(|model, _| model.members(proxy, GROUP).len()),
            1
        );
        rig.finish(consumer, 0..count);
        assert_eq!(dropped(&rig), 0, "{size} bytes");
    }
}

#[test]
fn replies_that_are_dropped_for_a_burst_are_asked_for_again_without_a_time_out() {
    let rig = behind_proxy(8);
    let consumer = rig.record(rig.builder().request_timeout(2 * PATIENCE));
    rig.wait_until_reading(&consumer, 16);
    let brokers = ["broker-a", "broker-b"].map(|name| rig.mock.broker(name));
    wait_until("every pull to park", PATIENCE, || {
        (rig.mock).with_model(|model, _| brokers.iter().all(|&it| model.held_pulls(it) == 8))
    });
    rig.mock.with_model(|model, now| {
        for number in 0..16 {
            let message = Message::new(numbered_body(number, 40_000));
            model.publish(TOPIC, &message, now).unwrap();
        }
    });
    assert!(dropped(&rig) > 0);
    rig.finish(consumer, 0..16);
}

#[test]
fn a_stray_that_matches_a_request_does_not_pass_for_a_deleted_topic() {
    let rig = behind_proxy(1);
    // Only the first commit comes before the shutdown, and of several messages it might cover a part.
    rig.publish_to(&queue(0), 0..1);
    let consumer = rig.record(rig.builder().commit_interval(10 * PATIENCE));
    rig.wait_for_commit(1);
    rig.publish_to(&queue(0), 1..20);
    rig.wait_for_deliveries(20);
    // Believed, this would keep the last commit from being made again.
    let stray = Frame::new(code::TOPIC_NOT_FOUND)
        .with_remark("No topic route info in name server for the topic: broker-a");
    rig.mock.intercept_once(code::COMMIT, Action::Reply(stray));
    rig.finish(consumer, 0..20);
    assert_eq!(rig.committed(), Some(20));
}

#[test]
fn a_group_that_was_deleted_is_made_again_and_retries_find_their_topic() {
    let rig = behind_proxy(1);
    let fails_once = |message: &ringpull::Message<'_>| retry_if(message.reconsume_times() == 0);
    let first = rig.start(rig.builder(), fails_once);
    let second = rig.start(rig.builder(), fails_once);
    for member in [&first, &second] {
        rig.wait_until_reading(member, 1);
    }
    // The broker of the queue that moves next no longer knows the group, and nobody pulls from it.
    second.shutdown(PATIENCE).unwrap();
    rig.mock.with_model(|model, _| model.delete_group(GROUP));
    rig.publish(0..10);
    rig.finish(first, 0..10);
}

#[test]
fn sql_that_the_broker_has_switched_off_stalls_the_queues_with_its_reason() {
    let rig = behind_proxy(1);
    rig.mock.create_topic("without_sql", 1).unwrap();
    let consumer = rig.record(rig.member().subscribe_sql("without_sql", "n > 1"));
    log::wait_for_line(&["without_sql", "does not support consumer to filter"]);
    wait_until("health to show it", PATIENCE, || {
        !consumer.health().is_ready()
    });
}
