//! Servers that fail, and bytes that make no sense.

use ringpull_core::bare::{Config, Outcome, StartFrom};
use ringpull_mock::{Frame, code};
use ringpull_tests::full_run;

use crate::rig::{Fate, GROUP, NAME_SERVER, Rig, address, config, rigs};

/// Gives the first request with `code` its fate.
fn once(code: i32, fate: impl FnOnce(&Frame) -> Fate + 'static) -> Box<dyn FnMut(&Frame) -> Fate> {
    let mut fate = Some(fate);
    Box::new(move |request| {
        let fate = fate.take_if(|_| request.code == code && request.field("sysFlag") != Some("0"));
        fate.map_or(Fate::Pass, |fate| fate(request))
    })
}

fn consume_all(rig: &mut Rig) {
    rig.publish(0..40);
    rig.join(config("a"), "*");
    rig.drain();
    rig.assert_exactly_once(0..40);
}

#[test]
fn an_error_with_a_remark_longer_than_the_buffer_keeps_its_code() {
    for shift in 0..20 {
        let mut rig = Rig::new(shift);
        let remark = "x".repeat(shift as usize) + &"at \"a\\b\"\u{1}é, and so on\n".repeat(200);
        let reply = Frame::new(code::BUSY)
            .with_remark(remark)
            .with_body([0; 99]);
        rig.cluster.intercept = once(code::PULL, |_| Fate::Reply(reply));
        consume_all(&mut rig);
        assert_eq!(rig.events(r#""pull", code: Some(2)"#).len(), 1);
    }
}

#[test]
fn any_other_oversized_header_or_token_is_reported_and_passed_over() {
    let long = "x".repeat(3000);
    let header = Frame::success().with("padding", &long);
    let token = Frame::success().with_body(format!(r#"{{"consumerIdList":["{long}"]}}"#));
    for reply in [header, token] {
        for mut rig in rigs() {
            let reply = reply.clone();
            rig.cluster.intercept = once(code::MEMBERS, |_| Fate::Reply(reply));
            consume_all(&mut rig);
            assert_eq!(rig.events(r#"TooSmall("RECEIVE")"#).len(), 1);
        }
    }
}

#[test]
fn a_peer_that_speaks_another_protocol_is_dropped() {
    for mut rig in rigs() {
        rig.cluster.intercept = once(code::HEARTBEAT, |_| Fate::Raw(b"HTTP/1.1 400\r\n".into()));
        consume_all(&mut rig);
        assert_eq!(rig.events("Malformed").len(), 1);
    }
}

#[test]
fn records_that_do_not_parse_move_nothing() {
    for (mut rig, len) in rigs().zip([0, 1, 87, 88, 5000].into_iter().cycle()) {
        let reply = Frame::success()
            .with("nextBeginOffset", 5)
            .with("maxOffset", 10)
            .with_body(vec![0xAB; len]);
        rig.cluster.intercept = once(code::PULL, |_| Fate::Reply(reply));
        consume_all(&mut rig);
        assert_eq!(rig.events("unusable").len(), 1);
    }
}

#[test]
fn a_dead_name_server_is_passed_over() {
    let mut rig = Rig::new(0);
    rig.publish(0..8);
    let config = Config::new(GROUP, "a", &["127.0.0.1:1", NAME_SERVER]);
    rig.join(config.start_from(StartFrom::First), "*");
    rig.drain();
    rig.assert_exactly_once(0..8);
    assert_eq!(rig.events("route").len(), 1);
}

#[test]
fn a_broker_is_followed_to_its_new_address() {
    for mut rig in rigs() {
        consume_all(&mut rig);
        rig.cluster.model.stop(rig.broker, rig.cluster.now);
        rig.run_for(10_000);
        rig.cluster.model.start(rig.broker, address(20911));
        rig.publish(40..80);
        rig.drain();
        rig.assert_exactly_once(0..80);
    }
}

#[test]
fn a_silent_or_blocked_connection_is_replaced() {
    for (mut rig, takes_writes) in rigs().zip([true, true, false].into_iter().cycle()) {
        consume_all(&mut rig);
        let before = rig.devices[0].links[&1];
        rig.cluster.takes_writes = takes_writes;
        rig.cluster.intercept = Box::new(|_| Fate::Drop);
        rig.run_until("close", |rig| rig.devices[0].links.get(&1) != Some(&before));
        rig.cluster.takes_writes = true;
        rig.cluster.intercept = Box::new(|_| Fate::Pass);
        rig.publish(40..80);
        rig.drain();
        rig.assert_exactly_once(0..80);
    }
}

#[test]
fn leaving_ends_although_the_broker_is_gone() {
    let mut rig = Rig::new(0);
    consume_all(&mut rig);
    rig.cluster.model.stop(rig.broker, rig.cluster.now);
    rig.devices[0].leave();
    rig.run_until("leave", |rig| rig.devices[0].consumer.has_left());
    assert!(rig.devices[0].links.is_empty());
}

#[test]
fn nothing_is_lost_to_cuts_lost_requests_failures_and_changing_members() {
    for seed in 0..if full_run() { 500 } else { 20 } {
        let mut rig = Rig::new(seed);
        let mut random = rig.cluster.random.fork();
        rig.cluster.fail_some_requests(random.fork());
        let mut names = ["a", "b", "c"].into_iter();
        for round in 0..30 {
            rig.publish(round * 10..round * 10 + 10);
            if round % 10 == 0 {
                let mut failures = random.fork();
                let device = rig.join(config(names.next().unwrap()), "*");
                device.log.decide = Box::new(move |_, _| match failures.u8(..10) {
                    0 => Outcome::Retry,
                    _ => Outcome::Ack,
                });
            }
            (0..random.u8(..)).for_each(|_| rig.step());
            match random.u8(..12) {
                0..3 => rig.cluster.cut_all(),
                3 if round > 10 => rig.devices[0].leave(),
                4..8 => rig.run_for(random.u64(..3000)),
                _ => {}
            }
        }
        rig.cluster.intercept = Box::new(|_| Fate::Pass);
        rig.drain();
        rig.assert_none_lost(0..300);
    }
}
