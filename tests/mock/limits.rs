//! The limits of `docs/limits.md`: what is just within works, and what is past them is refused.

use std::io::Write;

use ringpull::{Error, Outcome};
use ringpull_core::unstable::wire::sys_flag;
use ringpull_mock::{Action, Frame, Message, code};
use ringpull_tests::{PATIENCE, wait_until};
use zstd::stream::raw::CParameter;

use crate::rig::wire::{compressed, large_body, route};
use crate::rig::{DEAD_LETTERS, Rig, log};

fn refuses_frame(bytes: Vec<u8>, cause: &str) {
    let rig = Rig::new(1);
    rig.publish(0..10);
    rig.answer_first_pull(|_| Action::Raw(bytes));
    rig.finish(rig.record(rig.builder()), 0..10);
    log::wait_for_line(&[&rig.broker_address().to_string(), cause]);
}

#[test]
fn a_frame_over_256_mib_is_refused_by_its_length() {
    let prefix = [(256_u32 << 20).to_be_bytes(), [0, 0, 0, 2]].concat();
    refuses_frame(prefix, "268435460 bytes exceeds the limit");
}

#[test]
fn a_header_that_runs_past_64_kib_is_refused() {
    let mut bytes = [(8_u32 << 20).to_be_bytes(), (4_u32 << 20).to_be_bytes()].concat();
    bytes.resize(70 << 10, b' ');
    refuses_frame(bytes, "header exceeds 64 KiB");
}

/// A route with an unknown field that brings the nesting to `depth`.
fn nested_route(rig: &Rig, depth: usize) -> String {
    let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
    let plain = route(&rig.broker_address().to_string(), 1);
    format!("{{\"new\":{open}{close},{}", &plain[1..])
}

fn refuses_route(route: fn(&Rig) -> String, cause: &str) {
    let rig = Rig::new(1);
    rig.serve_route(route(&rig));
    let error = rig.builder().start(|_| Outcome::Ack).unwrap_err();
    let is_named = matches!(&error, Error::RouteUnusable { topic, .. } if *topic == rig.topic);
    assert!(is_named && error.to_string().contains(cause), "{error}");
}

#[test]
fn json_may_nest_32_deep_and_no_more() {
    let rig = Rig::new(1);
    rig.serve_route(nested_route(&rig, 32));
    rig.publish(0..10);
    rig.finish(rig.record(rig.builder()), 0..10);
    refuses_route(|rig| nested_route(rig, 33), "nested more than 32 deep");
    refuses_route(|_| format!("{{\"a\":{}", "[".repeat(1 << 20)), "32 deep");
}

#[test]
fn a_topic_with_too_many_queues_or_brokers_fails_the_start() {
    let queues = |rig: &Rig| route(&rig.broker_address().to_string(), 32_001);
    refuses_route(queues, "32000 queues");
    let brokers = |_: &Rig| {
        let entry = |n| format!(r#"{{"brokerAddrs":{{}},"brokerName":"b{n}"}}"#);
        let entries = Vec::from_iter((0..1025).map(entry)).join(",");
        format!(r#"{{"brokerDatas":[{entries}]}}"#)
    };
    refuses_route(brokers, "1024 brokers");
}

#[test]
fn a_route_that_outgrows_the_limit_is_reported_and_the_last_good_one_serves() {
    let rig = Rig::logged(2);
    let consumer = rig.record(rig.builder());
    rig.wait_until_reading(&consumer, 2);
    rig.serve_route(route(&rig.broker_address().to_string(), 2_000_000_000));
    rig.wait_for_log(&["32000 queues"]);
    rig.publish(0..10);
    rig.finish(consumer, 0..10);
}

#[test]
fn a_group_may_have_4096_members_and_past_that_shares_stay_as_they_are() {
    let rig = Rig::new(2);
    let consumer = rig.record(rig.builder());
    rig.wait_until_reading(&consumer, 2);
    let list_members = |count: usize| {
        // These sort after our own id, so the first queue stays ours.
        let others = (1..count).map(|n| format!(",\"~{n:04}\""));
        let (id, others) = (consumer.client_id(), String::from_iter(others));
        let list = format!(r#"{{"consumerIdList":["{id}"{others}]}}"#);
        rig.mock.intercept(move |_, request| match request.code {
            code::MEMBERS => Action::Reply(Frame::success().with_body(list.clone())),
            _ => Action::Pass,
        });
        // A member that joins again asks for the list.
        rig.mock.cut_connections(rig.mock.broker("broker-a"));
    };
    list_members(4097);
    log::wait_for_line(&[&rig.broker_address().to_string(), "4096 members"]);
    rig.publish(0..10);
    rig.ledger.wait_for_all(0..10, PATIENCE);

    list_members(4096);
    wait_until("a share of one queue", PATIENCE, || {
        rig.queues(&consumer).len() == 1
    });
}

#[test]
fn a_body_may_expand_to_max_message_size_and_no_further() {
    let rig = Rig::logged(1);
    for (sequence, size) in [(0, 1 << 20), (100, (1 << 20) + 1), (1, 8)] {
        rig.send(&compressed(sys_flag::ZSTD, &large_body(sequence, size)));
    }
    // 16 GiB, were it expanded.
    let bomb = compressed(sys_flag::ZSTD, &vec![0; 4 << 20]);
    rig.send(&bomb.clone().with_body(bomb.body().repeat(4096)));
    let consumer = rig.record(
        rig.builder()
            .max_message_size(1 << 20)
            .request_timeout(PATIENCE),
    );
    rig.wait_until_committed();
    rig.finish(consumer, 0..2);
    rig.wait_for_log(&["expands to more than 1048576 bytes", "offset=1"]);
    rig.wait_for_log(&["expands to more than 1048576 bytes", "offset=3"]);
    assert_eq!(rig.mock.messages(DEAD_LETTERS).len(), 2);
}

#[test]
fn a_body_compressed_at_zstd_s_highest_levels_is_delivered() {
    let rig = Rig::new(1);
    for (sequence, level) in (0..).zip(20..=22) {
        // As a stream, like Java, so that the frame declares the level's whole window.
        let mut encoder = zstd::stream::Encoder::new(Vec::new(), level).unwrap();
        // The level's own search tables would take 650 MiB.
        for table in [CParameter::HashLog(10), CParameter::ChainLog(10)] {
            encoder.set_parameter(table).unwrap();
        }
        encoder.write_all(&large_body(sequence, 5000)).unwrap();
        let packed = encoder.finish().unwrap();
        rig.send(&compressed(sys_flag::ZSTD, b"").with_body(packed));
    }
    let _consumer = rig.record(rig.builder().max_message_size(5000));
    rig.wait_until_committed();
    rig.ledger.assert_exactly_once(0..3);
}

#[test]
fn a_stored_body_over_max_message_size_is_dead_lettered_even_if_no_buffer_holds_it() {
    let rig = Rig::logged(1);
    rig.mock
        .change_settings(|broker| broker.max_body_bytes = 8 << 20);
    for (sequence, size) in [(0, 1000), (100, 1001), (101, 6 << 20), (1, 8)] {
        rig.send(&Message::new(large_body(sequence, size)));
    }
    let consumer = rig.record(
        rig.builder()
            .max_message_size(1000)
            .request_timeout(PATIENCE),
    );
    rig.wait_until_committed();
    rig.finish(consumer, 0..2);
    rig.wait_for_log(&["6291456 bytes exceeds max_message_size"]);
    assert_eq!(rig.numbers_in(DEAD_LETTERS), [100, 101]);
}

#[test]
fn too_many_topics_or_name_servers_fail_the_start() {
    let rig = Rig::new(1);
    let topics = (0..4095).fold(rig.builder(), |b, n| b.subscribe(&format!("t{n}"), "*"));
    let servers = (0..32).fold(rig.builder(), |b, n| b.name_server(format!("mq{n}.test:1")));
    let servers = servers.resolver(|_, _| Ok(Vec::new()));
    for (builder, most) in [(topics, "the most is 4095"), (servers, "the most is 32")] {
        let error = builder.start(|_| Outcome::Ack).unwrap_err().to_string();
        assert!(error.ends_with(most), "{error}");
    }
}
