//! Addresses, routes, records and bodies in all their forms.

use std::net::SocketAddr;

use ringpull::{Consumer, Outcome, StartFrom};
use ringpull_core::unstable::wire::{NewRecord, sys_flag};
use ringpull_mock::{Action, Message, code};
use ringpull_tests::{PATIENCE, numbered_body};

use crate::rig::sync::{Notes, pair};
use crate::rig::wire::{CODECS, compressed, large_body, pull_reply, route};
use crate::rig::{DEAD_LETTERS, RETRIES, Rig, TOPIC, number, numbered, retry_if};

#[test]
fn ipv6_brokers_are_reached_with_and_without_brackets() {
    // These are 127.0.0.1, since containers often have no ::1.
    for host in ["[::ffff:7f00:1]", "0:0:0:0:0:ffff:7f00:1"] {
        let rig = Rig::new(2);
        rig.serve_route(route(&format!("{host}:{}", rig.broker_address().port()), 2));
        rig.publish(0..10);
        rig.finish(rig.record(rig.builder()), 0..10);
    }
}

#[test]
fn a_record_with_ipv6_hosts_shows_all_its_values() {
    let rig = Rig::new(1);
    rig.publish(0..1);
    let [born_host, store_host] =
        ["[2001:db8::1]:50000", "[2001:db8::2]:10911"].map(|at| at.parse::<SocketAddr>().unwrap());
    let mut record = Vec::new();
    let fields = NewRecord {
        topic: TOPIC,
        commit_log_offset: 0x1234,
        flag: 7,
        born_ms: 1000,
        born_host,
        store_ms: 2000,
        store_host,
        reconsume_times: 3,
        body: &numbered_body(0, 32),
        properties: b"TAGS\x01paid\x02KEYS\x01k1 k2\x02UNIQ_KEY\x01AB\x02",
        ..NewRecord::default()
    };
    fields.encode(&mut record).unwrap();
    rig.answer_first_pull(|_| Action::Reply(pull_reply(code::SUCCESS, 1, 1).with_body(record)));
    let consumer = rig.start(rig.builder(), move |message| {
        let id = "20010DB800000000000000000000000200002A9F0000000000001234";
        assert_eq!((&*message.offset_id(), &*message.id()), (id, "AB"));
        assert_eq!(message.born_host(), born_host);
        assert_eq!(message.store_host(), store_host);
        assert_eq!((message.born_ms(), message.store_ms()), (1000, 2000));
        assert_eq!((message.flag(), message.reconsume_times()), (7, 3));
        assert!(message.tag() == Some("paid") && message.keys().eq(["k1", "k2"]));
        Outcome::Ack
    });
    rig.finish(consumer, 0..1);
}

#[test]
fn the_longest_names_work_through_a_retry() {
    let (rig, topic, group) = (Rig::new(1), "t".repeat(127), "g".repeat(120));
    rig.mock.create_topic(&topic, 1).unwrap();
    rig.mock.publish(&topic, &numbered(0)).unwrap();
    let builder = Consumer::builder(group).name_server(rig.mock.name_server());
    let builder = builder.subscribe(&topic, "*").start_from(StartFrom::First);
    let (topics, note) = pair::<Notes<String>>();
    let consumer = rig.start(builder, move |message| {
        retry_if(note.push(message.topic().to_owned()) == 1)
    });
    rig.finish(consumer, 0..1);
    assert_eq!(topics.all(), [&*topic, &*topic]);
}

#[test]
fn routes_mean_the_same_however_they_are_written() {
    for text in [
        r#"{"brokerDatas":[{"brokerAddrs":{0:"@"},"brokerName":"broker-a"}],
            "queueDatas":[{"brokerName":"broker-a","perm":6,"readQueueNums":3,"writeQueueNums":1}]}"#,
        r#"{"queueDatas":[{"readQueueNums":3,"writeQueueNums":1,"perm":6,"brokerName":"broker-a"}],
            "brokerDatas":[{"brokerName":"broker\u002da","brokerAddrs":{"0":"@"}}]}"#,
        r#"{ "new": {"brokerDatas": [1, {"a": null}], {"id": 1}: -1.5e3},
            "brokerDatas": [ {"zone": ["x"], "brokerAddrs": {"0": "@"}, "brokerName": "broker-a"} ],
            "queueDatas": [ {"brokerName": "broker-a", "perm": 4, "readQueueNums": 3,
                             "writeQueueNums": 0, "more": {"readQueueNums": 9}} ] }"#,
    ] {
        let rig = Rig::new(3);
        rig.serve_route(text.replace('@', &rig.broker_address().to_string()));
        rig.publish(0..9);
        let consumer = rig.record(rig.builder());
        rig.wait_until_reading(&consumer, 3);
        rig.finish(consumer, 0..9);
    }
}

#[test]
fn binary_headers_are_read_like_json_ones() {
    let mock = ringpull_mock::Mock::builder().settings(|settings| settings.binary_replies = true);
    let rig = Rig::with(mock.start().unwrap(), 2);
    rig.publish(0..500);
    rig.finish(rig.record(rig.builder()), 0..500);
}

#[test]
fn compressed_bodies_up_to_4_mib_match_byte_for_byte() {
    let rig = Rig::new(1);
    let size_of = |sequence: u64| [8, 5000, 4 << 20][sequence as usize % 3];
    for sequence in 0..9 {
        let body = large_body(sequence, size_of(sequence));
        rig.send(&compressed(CODECS[sequence as usize / 3], &body));
    }
    rig.send(&Message::new(large_body(9, 4 << 20)));
    let consumer = rig.start(rig.builder().request_timeout(PATIENCE), move |message| {
        let size = Some(number(message)).filter(|&n| n < 9).map(size_of);
        retry_if(message.body() != large_body(number(message), size.unwrap_or(4 << 20)))
    });
    rig.finish(consumer, 0..10);
}

#[test]
fn a_corrupt_compressed_body_is_reported_and_does_not_block_its_queue() {
    let rig = Rig::logged(1);
    for (sequence, codec) in (0..).zip(CODECS) {
        let whole = compressed(codec, &large_body(100, 5000));
        let half = whole.body()[..whole.body().len() / 2].to_vec();
        rig.send(&whole.with_body(half));
        rig.send(&numbered(100).with_sys_flag(sys_flag::COMPRESSED | codec));
        rig.send(&compressed(codec, &large_body(sequence, 5000)));
    }
    let consumer = rig.record(rig.builder());
    rig.wait_until_committed();
    rig.wait_for_queue(&consumer, |queue| queue.undeliverable == 6);
    rig.finish(consumer, 0..3);
    rig.wait_for_log(&["cut short", "offset=0"]);
    rig.wait_for_log(&["corrupt", "offset=7"]);
    assert_eq!(rig.mock.messages(DEAD_LETTERS).len(), 6);
}

#[test]
fn an_inner_batch_is_unpacked_and_one_entry_is_retried_alone() {
    for codec in [None, Some(sys_flag::ZSTD)] {
        let rig = Rig::new(1);
        let batch = Message::inner_batch(&Vec::from_iter((0..10).map(numbered)));
        rig.send(&match codec {
            Some(codec) => {
                let packed = compressed(codec, batch.body());
                (batch.with_body(packed.body())).with_sys_flag(sys_flag::COMPRESSED | codec)
            }
            None => batch,
        });
        rig.publish(10..12);
        rig.set_committed(3);
        let consumer = rig.start(rig.builder(), |message| {
            retry_if(number(message) == 5 && message.reconsume_times() == 0)
        });
        rig.finish(consumer, 3..12);
        assert_eq!(rig.numbers_in(RETRIES), [5]);
    }
}
