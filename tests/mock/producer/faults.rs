//! Servers that refuse, vanish or move, and what a sender is then told.

use std::time::Duration;

use ringpull::{Durability, NewMessage, Producer, SendError, SendErrorKind};
use ringpull_mock::model::{Frame, TopicConfig, code};
use ringpull_mock::{Action, Mock};
use ringpull_tests::{PATIENCE, wait_until};

use super::{builder, enqueue_all, is_send, mock_with, numbered, on_sends, receipts, stored};
use crate::rig::TOPIC;

const SHORT: Duration = Duration::from_secs(2);

/// The error of a message that is sent after `harm`, by a producer that knows the route.
fn error_after(harm: impl FnOnce(&Mock)) -> SendError {
    let mock = mock_with(1, 1);
    let builder = builder(&mock).request_timeout(SHORT).send_timeout(SHORT);
    let producer = builder.start().unwrap();
    wait_until("the route", PATIENCE, || {
        producer.queues_blocking(TOPIC).is_ok()
    });
    harm(&mock);
    producer.send_blocking(numbered(0)).unwrap_err()
}

fn refuse(code: i32, remark: &str) -> impl FnOnce(&Mock) {
    let refusal = Action::Reply(Frame::new(code).with_remark(remark));
    |mock| on_sends(mock, refusal)
}

#[test]
fn an_error_names_its_cause_and_says_whether_the_message_may_be_stored() {
    use SendErrorKind::{Denied, Refused, TopicMissing, Unreachable};
    let stop = |mock: &Mock| mock.stop(mock.broker("broker-a"));
    type Harm = Box<dyn FnOnce(&Mock) + Send>;
    let cases: [(Harm, _, _, _); 8] = [
        (Box::new(stop), Unreachable, false, "refused"),
        (
            Box::new(|it| on_sends(it, Action::DropReply)),
            Unreachable,
            true,
            "no answer",
        ),
        (
            Box::new(|it| on_sends(it, Action::Close)),
            Unreachable,
            true,
            "broker-a",
        ),
        (
            Box::new(refuse(code::BUSY, "too\u{1b}busy")),
            Refused(2),
            false,
            "too busy",
        ),
        (
            Box::new(refuse(code::SYSTEM_ERROR, "oops")),
            Refused(1),
            true,
            "oops",
        ),
        (
            Box::new(refuse(code::NO_PERMISSION, "no")),
            Denied,
            false,
            "code 16",
        ),
        (
            Box::new(refuse(code::SYSTEM_ERROR, "a.AclException: no")),
            Denied,
            false,
            "Acl",
        ),
        (
            Box::new(|it| it.delete_topic(TOPIC)),
            TopicMissing,
            false,
            "not exist",
        ),
    ];
    std::thread::scope(|scope| {
        for (harm, kind, may_be_stored, cause) in cases {
            scope.spawn(move || {
                let error = error_after(harm);
                assert_eq!(
                    (error.kind(), error.may_be_stored()),
                    (kind, may_be_stored),
                    "{error}"
                );
                assert!(error.to_string().contains(cause), "{error}");
                assert_eq!(error.is_retryable(), !matches!(kind, Denied | TopicMissing));
            });
        }
    });
}

#[test]
fn every_message_behind_a_dead_name_server_hears_why() {
    let mock = mock_with(1, 1);
    let producer = builder(&mock).send_timeout(SHORT).start().unwrap();
    let address = mock.name_server();
    mock.stop(mock.name_server_id());
    for pending in enqueue_all(&producer, (0..1000).map(|n| numbered(n).sharding_key("k"))) {
        let error = pending.wait().unwrap_err();
        assert_eq!(
            (error.kind(), error.may_be_stored()),
            (SendErrorKind::Unreachable, false)
        );
        assert!(error.to_string().contains(&address), "{error}");
    }
}

#[test]
fn a_receipt_tells_of_a_flush_or_a_slave_that_failed_and_nothing_is_sent_again() {
    let mock = mock_with(1, 1);
    let producer = builder(&mock).start().unwrap();
    for (code, durability) in [
        (code::FLUSH_DISK_TIMEOUT, Durability::NotFlushed),
        (code::SLAVE_NOT_AVAILABLE, Durability::NotReplicated),
        (code::FLUSH_SLAVE_TIMEOUT, Durability::NotReplicated),
    ] {
        mock.intercept_once(code::SEND, Action::Reply(Frame::new(code)));
        assert_eq!(
            producer.send_blocking(numbered(0)).unwrap().durability(),
            durability
        );
    }
    let stats = producer.stats();
    assert_eq!(
        (stats.stored, stats.unflushed, stats.unreplicated),
        (3, 1, 2)
    );
    assert_eq!(mock.request_count(code::SEND), 3);
}

fn send_until_on(producer: &Producer, broker: &str) {
    wait_until(broker, PATIENCE, || {
        producer
            .send_blocking(numbered(0))
            .unwrap()
            .queue()
            .broker()
            == broker
    });
}

#[test]
fn a_silent_broker_is_avoided_and_a_new_or_moved_one_is_found() {
    let mock = mock_with(2, 2);
    let (silent, (seen, ignored)) = (mock.broker("broker-a"), std::sync::mpsc::channel());
    mock.intercept(
        move |server, request| match server == silent && is_send(request) {
            true => seen.send(()).map_or(Action::Pass, |()| Action::Drop),
            false => Action::Pass,
        },
    );
    let builder = builder(&mock).route_refresh(Duration::from_millis(100));
    let producer = builder.request_timeout(SHORT).start().unwrap();
    for sequence in 0..50 {
        let receipt = producer.send_blocking(numbered(sequence)).unwrap();
        assert_eq!(receipt.queue().broker(), "broker-b");
    }
    // On a busy machine, the 10 s for which it is avoided may run out.
    assert!((1..5).contains(&ignored.try_iter().count()));

    mock.stop(silent);
    mock.restart_on_new_port(mock.broker("broker-b")).unwrap();
    send_until_on(&producer, "broker-b");
    mock.add_broker("broker-c", 0).unwrap();
    mock.create_topic(TOPIC, 2).unwrap();
    send_until_on(&producer, "broker-c");
}

/// The proxy goes on listing the dead broker, and tells of it under another request's number.
#[test]
fn a_dead_broker_behind_a_proxy_is_avoided_and_named() {
    let mock = Mock::builder()
        .brokers(2)
        .behind_proxy(PATIENCE)
        .start()
        .unwrap();
    mock.create_topic(TOPIC, 1).unwrap();
    let builder = builder(&mock).request_timeout(SHORT);
    let (patient, hasty) = (
        builder.clone().start().unwrap(),
        builder.send_timeout(SHORT).start().unwrap(),
    );
    let queues = patient.queues_blocking(TOPIC).unwrap();
    mock.stop(mock.broker("broker-b"));
    let bound = hasty.try_enqueue(numbered(0).queue(&queues[1])).unwrap();
    let given = Vec::from_iter((0..20).map(|n| patient.send_blocking(numbered(n)).unwrap()));
    assert!(given.iter().all(|it| *it.queue() == queues[0]));
    assert!(given.iter().any(ringpull::Receipt::may_be_repeated));

    let error = bound.wait().unwrap_err();
    assert_eq!(error.kind(), SendErrorKind::Unreachable);
    assert!(
        error.to_string().contains("the proxy gets no answer"),
        "{error}"
    );
}

#[test]
fn a_topic_that_is_refused_or_read_only_holds_up_no_other() {
    let mock = mock_with(1, 1);
    let read_only = TopicConfig {
        perm: 4,
        ..TopicConfig::new(1)
    };
    mock.configure_topic("frozen", read_only).unwrap();
    mock.create_topic("stale", 1).unwrap();
    mock.intercept(|_, request| match request.field("b") {
        Some("stale") => Action::Reply(Frame::new(code::TOPIC_NOT_FOUND)),
        _ => Action::Pass,
    });
    let producer = builder(&mock).start().unwrap();
    let stuck = ["frozen", "stale"].map(|topic| NewMessage::new(topic, vec![1]));
    let stuck = enqueue_all(&producer, stuck.into_iter());
    (0..100).for_each(|sequence| drop(producer.send_blocking(numbered(sequence)).unwrap()));
    assert!(stuck.iter().all(|it| !it.is_ready()));

    mock.stop_intercepting();
    mock.create_topic("frozen", 1).unwrap();
    receipts(stuck);
}

#[test]
fn garbage_from_a_server_costs_only_its_connection() {
    let mock = mock_with(1, 1);
    let producer = builder(&mock).start().unwrap();
    mock.intercept_once(code::ROUTE, Action::Raw(vec![0xFF; 64]));
    mock.intercept_once(code::SEND, Action::Raw(vec![0xFF; 64]));
    assert!(
        producer
            .send_blocking(numbered(0))
            .unwrap()
            .may_be_repeated()
    );
    assert_eq!(stored(&mock), [0]);

    mock.intercept_once(code::ROUTE, Action::Reply(Frame::success().with_body("{")));
    let error = producer.queues_blocking("other").unwrap_err();
    assert!(error.to_string().contains("does not parse"), "{error}");
}
