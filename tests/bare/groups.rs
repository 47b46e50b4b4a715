//! Joining, sharing, leaving, and what operators do.

use std::sync::mpsc;

use ringpull_core::bare::{Config, Consumer, Credentials, Error, Memory, StartFrom};
use ringpull_mock::{Frame, code};

use crate::rig::{EPOCH_MS, Fate, GROUP, NAME_SERVER, Rig, TOPIC, address, config, queue, rigs};

#[test]
fn queues_change_hands_under_load_with_no_repeat() {
    for mut rig in rigs() {
        let mut sent = 0;
        let mut run_until_held = |rig: &mut Rig, shares: &[usize]| {
            while !rig
                .devices
                .iter()
                .map(|it| it.held())
                .eq(shares.iter().copied())
            {
                assert!(sent < 2000, "{:#?}", rig.events(""));
                rig.publish(sent..sent + 4);
                sent += 4;
                rig.run_for(20);
            }
            sent
        };
        rig.join(config("a"), "*");
        run_until_held(&mut rig, &[4]);
        rig.join(config("b"), "*");
        run_until_held(&mut rig, &[2, 2]);
        rig.devices[0].leave();
        let sent = run_until_held(&mut rig, &[0, 4]);
        rig.drain();
        rig.assert_exactly_once(0..sent);
        rig.assert_no_fault();
    }
}

#[test]
fn leaving_inside_a_reply_commits_what_was_handled() {
    for mut rig in rigs() {
        rig.publish(0..400);
        rig.join(config("a"), "*");
        rig.run_until("messages", |rig| rig.acknowledged().len() > 20);
        rig.devices[0].leave();
        rig.run_until("leave", |rig| rig.devices[0].consumer.has_left());
        let model = &rig.cluster.model;
        let committed: u64 = model.committed_offsets(GROUP, TOPIC).values().sum();
        assert_eq!(committed, rig.acknowledged().len() as u64);
        assert!(model.members(rig.broker, GROUP).is_empty());
        assert!(rig.devices[0].links.is_empty());

        rig.join(config("b"), "*");
        rig.drain();
        rig.assert_exactly_once(0..400);
        rig.assert_no_fault();
    }
}

#[test]
fn two_brokers_take_a_connection_each() {
    for mut rig in rigs() {
        rig.cluster.model.add_broker("broker-b", 0, address(10921));
        rig.cluster.model.create_topic(TOPIC, 4).unwrap();
        rig.publish(0..200);
        rig.join(config("a"), "*");
        rig.drain();
        rig.assert_exactly_once(0..200);
        assert_eq!(rig.devices[0].links.len(), 3);
        rig.assert_no_fault();
    }
}

#[test]
fn the_last_offset_is_found_with_and_without_a_wall_clock() {
    let last = config("a").start_from(StartFrom::Last);
    for config in [last, last.wall_clock_ms(EPOCH_MS as i64 + 1000)] {
        let mut rig = Rig::new(0);
        rig.publish(0..20);
        rig.run_for(1000);
        rig.join(config, "*");
        rig.drain();
        rig.publish(20..30);
        rig.drain();
        rig.assert_exactly_once(20..30);
    }
}

#[test]
fn an_operators_reset_is_followed() {
    for (mut rig, is_server_side) in rigs().zip([true, true, false, false].into_iter().cycle()) {
        rig.cluster.model.settings.server_side_reset = is_server_side;
        rig.publish(0..8);
        rig.join(config("a"), "*");
        rig.drain();
        let (model, now) = (&mut rig.cluster.model, rig.cluster.now);
        model.reset_offset(GROUP, TOPIC, &queue(0), 0, now).unwrap();
        rig.run_until("repeats", |rig| rig.acknowledged().len() == 10);
        rig.drain();
        rig.assert_exactly_once([0, 0, 1, 2, 3, 4, 4, 5, 6, 7]);
        assert_eq!(rig.events("operator").len(), 1);
    }
}

#[test]
fn a_request_that_is_not_served_gets_a_no() {
    for mut rig in rigs() {
        let (answers, answered) = mpsc::channel();
        rig.cluster.intercept = Box::new(move |frame| {
            if frame.is_response() {
                answers.send((frame.opaque, frame.code)).unwrap();
            }
            Fate::Pass
        });
        rig.join(config("a"), "*");
        rig.drain();
        let (model, now) = (&mut rig.cluster.model, rig.cluster.now);
        let (connection, _) = model.members(rig.broker, GROUP).remove(0);
        let mut request = Frame::new(code::CONSUME_DIRECTLY).with_body(vec![7; 5000]);
        request.opaque = 77;
        model.send(connection, request.clone().oneway(), now);
        model.send(connection, request, now);
        rig.publish(0..8);
        rig.drain();
        assert_eq!(
            Vec::from_iter(answered.try_iter()),
            [(77, code::UNSUPPORTED)]
        );
        rig.assert_exactly_once(0..8);
    }
}

#[test]
fn every_request_is_signed_since_a_proxy_checks_those_for_routes_too() {
    const KEYS: Credentials<'_> = Credentials::new("device-key", "device-secret");
    let mut rig = Rig::new(0);
    rig.cluster.intercept = Box::new(|request| {
        assert_eq!(request.field("AccessKey"), Some("device-key"));
        assert!(request.field("Signature").is_some());
        Fate::Pass
    });
    rig.publish(0..8);
    rig.join(config("a").credentials(&KEYS), "*");
    rig.drain();
    rig.assert_exactly_once(0..8);
    rig.assert_no_fault();
}

#[test]
fn a_table_that_is_too_small_is_named() {
    let mut rig = Rig::new(0);
    rig.join_in::<3, 1, 1>(config("a"), "*");
    rig.run_until_event(r#"TooSmall("QUEUES")"#);
    rig.join(config("b"), "*");
    rig.run_until_event(r#"TooSmall("MEMBERS"#);
    rig.cluster.model.add_broker("broker-b", 0, address(10921));
    rig.cluster.model.create_topic(TOPIC, 4).unwrap();
    rig.run_until_event(r#"TooSmall("BROKERS"#);
}

#[test]
fn bad_settings_are_refused_by_name() {
    let mut memory: Memory = Memory::new();
    let long = "x".repeat(65);
    let servers = &[NAME_SERVER];
    let refusals = [
        (Config::new("a b", "a", servers), Error::BadGroup),
        (Config::new(&long, "a", servers), Error::TooSmall("NAME")),
        (Config::new(GROUP, "", servers), Error::BadSetting("device")),
        (
            Config::new(GROUP, "a", &[]),
            Error::BadSetting("name_servers"),
        ),
        (config("a").pull_batch(0), Error::BadSetting("pull_batch")),
    ];
    for (config, error) in refusals {
        assert_eq!(Consumer::new(&mut memory, config, 0).err(), Some(error));
    }
    let mut consumer = Consumer::new(&mut memory, config("a"), 0).unwrap();
    assert_eq!(consumer.subscribe("a b", "*"), Err(Error::BadTopic));
    for tags in ["||", "a,b", "a|b", "TAGS = 'a'"] {
        assert_eq!(consumer.subscribe(TOPIC, tags), Err(Error::BadFilter));
    }
    assert_eq!(consumer.subscribe(&long, "*"), Err(Error::TooSmall("NAME")));
    // Only once it is trimmed does it fit in `NAME`.
    assert_eq!(consumer.subscribe(TOPIC, &format!("{:200}", "*")), Ok(()));
    assert_eq!(
        consumer.subscribe("more", "*"),
        Err(Error::TooSmall("TOPICS"))
    );
}
