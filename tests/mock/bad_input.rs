//! Bad settings and bad bytes: an error that names the cause, and nothing lost.

use std::time::Duration;

use ringpull::{Builder, Consumer, Error, Outcome, Stall};
use ringpull_mock::{Action, Frame, code};
use ringpull_tests::PATIENCE;

use crate::rig::sync::linger;
use crate::rig::wire::{DeadPort, pull_reply, pulled_offset};
use crate::rig::{Rig, TOPIC, log};

fn error_of(builder: Builder) -> Error {
    builder.start(|_| Outcome::Ack).unwrap_err()
}

#[test]
fn unreachable_name_servers_are_named_each_with_its_cause() {
    let (rig, dead) = (Rig::new(1), DeadPort::new());
    rig.mock.intercept(|_, _| Action::Drop);
    let (dead, silent) = (dead.address(), rig.mock.name_server());
    let builder = rig.builder_at(&format!("{dead};mq.test:9876;{silent}"));
    let error = error_of(builder.resolver(|_, _| Err(std::io::Error::other("no such host"))));
    assert!(matches!(error, Error::NameServerUnreachable(_)), "{error}");
    for part in [
        &*format!("{dead}: Connection refused"),
        "mq.test:9876: no such host",
        &format!("{silent}: no answer in time"),
    ] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn a_name_server_that_answers_without_a_route_is_not_called_silent() {
    let rig = Rig::new(1);
    let error = error_of(rig.builder_at(&rig.broker_address().to_string())).to_string();
    assert!(error.contains("it is a broker, not a name"), "{error}");

    (rig.mock).intercept(|_, _| Action::Reply(Frame::new(1).with_remark("not ready")));
    let error = error_of(rig.builder()).to_string();
    assert!(error.ends_with("code 1: not ready"), "{error}");
}

#[test]
fn a_name_server_that_speaks_another_protocol_is_named() {
    let rig = Rig::new(1);
    (rig.mock).intercept(|_, _| Action::Raw(b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec()));
    let error = error_of(rig.builder()).to_string();
    assert!(error.contains(&rig.mock.name_server()), "{error}");
    assert!(error.contains("may not speak RocketMQ"), "{error}");
}

#[test]
fn an_illegal_setting_is_named_before_anything_is_sent() {
    let rig = Rig::new(1);
    let good = || rig.builder();
    let named = |group: &str| Consumer::builder(group).name_server(rig.mock.name_server());
    let long = "t".repeat(128);
    for (builder, expected_setting, expected_value) in [
        (named(""), "group", ""),
        (named("my group"), "group", "my group"),
        (named("DEFAULT_CONSUMER"), "group", "DEFAULT_CONSUMER"),
        (good().subscribe("a/b", "*"), "topic", "a/b"),
        (good().subscribe(&long, "*"), "topic", &long),
        (good().subscribe(TOPIC, " || "), "filter", " || "),
        (good().subscribe_sql(TOPIC, " "), "filter", " "),
        (good().namespace("a%b"), "namespace", "a%b"),
        (good().instance_name("a@b"), "instance name", "a@b"),
        (rig.builder_at("no-port"), "name server", "no-port"),
        (good().cores([100_000]), "core", "100000"),
        (good().cores([]), "cores", ""),
        (good().workers(0), "workers", "0"),
        (good().workers(1001), "workers", "1001"),
        (good().memory_budget(1000), "memory_budget", "1000"),
        (good().max_message_size(0), "max_message_size", "0"),
        (good().pull_batch(0), "pull_batch", "0"),
        (good().suspend(Duration::ZERO), "suspend in ms", "0"),
        (good().offset_dir("offsets"), "offset path", "offsets"),
    ] {
        let error = error_of(builder);
        let Error::Invalid { setting, value, .. } = &error else {
            panic!("{error}")
        };
        assert_eq!((*setting, &**value), (expected_setting, expected_value));
    }
    assert_eq!(rig.mock.request_count(code::ROUTE), 0);
}

#[test]
fn the_longest_durations_do_not_overflow() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let builder = (rig.builder().suspend(Duration::MAX))
        .consume_timeout(Duration::MAX)
        .commit_interval(Duration::MAX)
        .drain_timeout(Duration::MAX)
        .max_buffered(u64::MAX)
        .max_span(u64::MAX)
        .max_retries(u32::MAX);
    let consumer = rig.record(builder);
    rig.ledger.wait_for_all(0..10, PATIENCE);
    consumer.shutdown(Duration::MAX).unwrap();
    assert_eq!(rig.committed(), Some(10));
}

#[test]
fn a_corrupt_frame_is_reported_and_its_messages_are_pulled_again() {
    let frame = |header: &[u8], format: u8| {
        let len = header.len() as u8;
        [&[0, 0, 0, len + 4, format, 0, 0, len], header].concat()
    };
    for (bytes, cause) in [
        (frame(b"{}", 9), "unknown header format 9"),
        (vec![0, 0, 0, 5, 0, 0, 0, 99, 0], "shorter than the header"),
        (frame(b"{\"code\":", 0), "JSON ends before"),
        (frame(b"{\"code\":x}", 0), "unexpected byte"),
        (frame(&[0; 7], 1), "ends inside a field"),
    ] {
        let rig = Rig::new(1);
        rig.publish(0..100);
        rig.answer_first_pull(|_| Action::Raw(bytes));
        rig.finish(rig.record(rig.builder()), 0..100);
        log::wait_for_line(&[&rig.broker_address().to_string(), cause]);
    }
}

#[test]
fn a_frame_that_ends_early_swallows_no_message() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    let body = [0, 1, 2].map(|offset| rig.stored_record(offset)).concat();
    rig.answer_first_pull(|request| {
        let reply = pull_reply(code::SUCCESS, 3, 100).with_body(body);
        let mut bytes = reply.answering(request.opaque).encode(false).unwrap();
        // The start of the next frame will be taken for the missing part.
        bytes.truncate(bytes.len() - 40);
        Action::Raw(bytes)
    });
    rig.finish(rig.record(rig.builder()), 0..100);
}

/// Answers every pull from offset 1 on with `reply`, which must not let the queue pass that offset.
fn holds_the_queue(reply: fn(&Rig) -> Frame, cause: &str) {
    let rig = Rig::logged(1);
    rig.publish(0..10);
    rig.set_committed(1);
    let reply = reply(&rig);
    rig.mock.intercept(move |_, request| {
        pulled_offset(request).map_or(Action::Pass, |_| Action::Reply(reply.clone()))
    });
    let consumer = rig.record(rig.builder());
    rig.wait_for_queue(&consumer, |queue| queue.stall == Some(Stall::BadReply));
    rig.wait_for_log(&["malformed", "cursor=1", cause]);
    assert_eq!((rig.ledger.distinct(), rig.committed()), (0, Some(1)));
    rig.mock.stop_intercepting();
    rig.finish(consumer, 1..10);
}

fn damaged(rig: &Rig, damage: fn(&mut Vec<u8>)) -> Frame {
    let mut record = rig.stored_record(1);
    damage(&mut record);
    pull_reply(code::SUCCESS, 10, 10).with_body(record)
}

#[test]
fn no_offset_passes_a_malformed_record() {
    holds_the_queue(|rig| damaged(rig, |r| r.truncate(100)), "inside a record");
    holds_the_queue(|rig| damaged(rig, |r| r[4] = 0), "unknown record magic");
    holds_the_queue(|rig| damaged(rig, |r| r[3] -= 1), "do not add up");
    holds_the_queue(|rig| damaged(rig, |r| r[20] = 0xFF), "negative offset");
}

#[test]
fn no_offset_passes_a_reply_that_contradicts_itself() {
    holds_the_queue(|rig| damaged(rig, Vec::clear), "");
    holds_the_queue(|rig| damaged(rig, |r| r[27] = 99), "");
    holds_the_queue(|_| pull_reply(code::SUCCESS, 0, 10), "");
    holds_the_queue(|_| pull_reply(code::OFFSET_MOVED, 9, 10), "");
    holds_the_queue(|_| Frame::success(), "");
}

#[test]
fn a_reply_that_lacks_a_record_does_not_skip_it() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let body = [0, 1, 3, 4]
        .map(|offset| rig.stored_record(offset))
        .concat();
    rig.answer_first_pull(|_| Action::Reply(pull_reply(code::SUCCESS, 10, 10).with_body(body)));
    rig.finish(rig.record(rig.builder()), 0..10);
}

#[test]
fn replies_that_nobody_asked_for_are_ignored() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let body = rig.stored_record(5);
    rig.answer_first_pull(move |request| {
        let stray = pull_reply(code::SUCCESS, 6, 10).with_body(body);
        let opaques = [-1, i32::MAX, i32::MIN, 5000 << 16, request.opaque + 5000];
        let frames = opaques.map(|opaque| stray.clone().answering(opaque).encode(false).unwrap());
        let answer = pull_reply(code::PULL_NOT_FOUND, 0, 10).answering(request.opaque);
        Action::Raw([frames.concat(), answer.encode(false).unwrap()].concat())
    });
    let consumer = rig.record(rig.builder());
    linger();
    rig.finish(consumer, 0..10);
}
