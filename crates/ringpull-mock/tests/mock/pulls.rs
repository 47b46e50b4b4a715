//! Pulls, long polls and offsets.

use ringpull_mock::{Frame, Message, code, model::GroupConfig};
use serde_json::{Value, json};

use crate::{
    requests::*,
    rig::{Rig, address},
};

#[test]
fn a_reply_is_capped_by_count_and_bytes_but_never_empty() {
    let mut rig = Rig::new();
    rig.publish(&["a"; 40]);
    let reply = rig.call(pull(0));
    assert_eq!(status(&reply), (0, "FOUND", 32));
    assert!(records(&reply).iter().all(|record| record.crc_is_valid()));
    assert_eq!(offsets(&rig.call(pull(3).with("maxMsgNums", 2))), [3, 4]);
    rig.model.settings.max_pull_bytes = 1;
    assert_eq!(offsets(&rig.call(pull(7))), [7]);
}

#[test]
fn offsets_outside_the_queue_are_corrected() {
    let mut rig = Rig::new();
    assert_eq!(status(&rig.call(pull(0))), (19, "NO_MESSAGE_IN_QUEUE", 0));
    assert_eq!(status(&rig.call(pull(3))), (21, "NO_MESSAGE_IN_QUEUE", 0));
    rig.publish(&["a"; 5]);
    rig.model.set_min_offset("T", &rig.queue, 2);
    assert_eq!(status(&rig.call(pull(1))), (21, "OFFSET_TOO_SMALL", 2));
    assert_eq!(status(&rig.call(pull(5))), (19, "OFFSET_OVERFLOW_ONE", 5));
    assert_eq!(status(&rig.call(pull(6))), (21, "OFFSET_OVERFLOW_BADLY", 5));
}

#[test]
fn checks_come_in_the_real_order() {
    let mut rig = Rig::new();
    let registered = || pull(0).with("sysFlag", 0);
    let probe = registered().with("queueId", -1);
    assert_eq!(rig.call(probe.clone().with("topic", "U")).code, 17);
    assert_eq!(rig.call(probe).code, 29);
    assert_eq!(rig.call(registered()).code, 24);
    assert_eq!(rig.call(pull(0).with("subscription", "||")).code, 23);
    assert_eq!(rig.call(pull(0).with("expressionType", "SQL92")).code, 1);
    rig.call(heartbeat("a"));
    assert_eq!(rig.call(registered().with("subVersion", 2)).code, 25);
    rig.publish(&["TagB", "TagA"]);
    assert_eq!(offsets(&rig.call(registered())), [1]);
}

#[test]
fn filters_compare_hashes_and_scan_800_entries() {
    let mut rig = Rig::new();
    rig.publish(&["other"; 900]);
    rig.publish(&["Aa", "BB", "other"]);
    let filtered = |offset| pull(offset).with("subscription", "Aa || x");
    let first = rig.call(filtered(0));
    assert_eq!(status(&first), (20, "NO_MATCHED_MESSAGE", 800));
    let second = rig.call(filtered(800));
    assert_eq!((offsets(&second), status(&second).2), (vec![900, 901], 903));
}

#[test]
fn a_held_pull_wakes_on_a_match_or_expires_at_a_sweep() {
    let mut rig = Rig::new();
    rig.hold(long_poll(0).with("subscription", "a"));
    rig.publish(&["b"]);
    assert_eq!(rig.written(), []);
    rig.publish(&["a"]);
    assert_eq!(offsets(&rig.written()[0]), [1]);

    rig.hold(long_poll(2));
    assert_eq!(rig.run_until(19_999), []);
    assert_eq!(rig.run_until(20_000)[0].code, 19);
}

#[test]
fn the_sweep_finds_what_no_wake_up_announced() {
    for (long_polling, sweep_ms) in [(true, 5_000), (false, 2_000)] {
        let mut rig = Rig::new();
        rig.model.settings.long_polling = long_polling;
        rig.model.settings.miss_wake_ups = long_polling;
        rig.hold(long_poll(0));
        rig.publish(&["a"]);
        assert_eq!(rig.run_until(sweep_ms - 1), []);
        assert_eq!(offsets(&rig.run_until(sweep_ms)[0]), [0]);
    }
}

#[test]
fn a_new_group_starts_at_zero_only_in_a_young_queue() {
    let mut rig = Rig::new();
    let query = || on_queue(code::QUERY_OFFSET);
    assert_eq!(rig.call(query()).code, 22);
    rig.publish(&["a"; 3]);
    assert_eq!(rig.call(query()).field("offset"), Some("0"));
    assert_eq!(rig.call(query().with("setZeroIfNotFound", false)).code, 22);
    assert_eq!(rig.call(commit(2)).code, 26);
    rig.call(pull(9).with("sysFlag", 5).with("commitOffset", 2));
    assert_eq!(rig.call(query()).field("offset"), Some("2"));
    rig.hold(commit(1).oneway());
    assert_eq!(rig.committed(), Some(1));
    let stats = rig.call(on_queue(code::CONSUME_STATS)).body;
    let entry = r#"{{"brokerName":"broker-a","queueId":0,"topic":"T"}:{"brokerOffset":3,"consumerOffset":1,"#;
    assert!(String::from_utf8(stats).unwrap().contains(entry));
}

#[test]
fn offsets_are_found_by_time() {
    let mut rig = Rig::new();
    rig.publish(&["a"; 2]);
    rig.run_until(2_000);
    rig.publish(&["a"]);
    for (time_ms, offset) in [(0, 0), (1_000, 0), (1_001, 2), (2_001, 3)] {
        let reply = rig.call(on_queue(code::SEARCH_OFFSET).with("timestamp", time_ms));
        assert_eq!(reply.number("offset"), Ok(offset));
    }
    assert_eq!(rig.call(on_queue(code::MAX_OFFSET)).number("offset"), Ok(3));
}

#[test]
fn a_reset_is_said_once_even_to_a_closed_connection() {
    let mut rig = Rig::new();
    rig.publish(&["a"; 5]);
    rig.call(pull(0));
    rig.reset(1);
    assert_eq!((rig.call(commit(4)).code, rig.committed()), (0, Some(1)));
    assert_eq!(status(&rig.call(pull(4))), (21, "OFFSET_RESET", 1));
    assert_eq!(offsets(&rig.call(pull(4))), [4]);

    rig.hold(long_poll(5));
    rig.reset(2);
    rig.model.disconnect(rig.client, rig.now_ms);
    assert_eq!(rig.run_until(20_000), []);
    rig.client = rig.connect(1);
    assert_eq!((rig.call(pull(5)).code, rig.committed()), (19, Some(2)));
}

#[test]
fn a_pushed_reset_stores_nothing() {
    let mut rig = Rig::new();
    rig.model.settings.server_side_reset = false;
    rig.call(heartbeat("a"));
    rig.reset(7);
    let push = rig.written().remove(0);
    assert_eq!((push.code, push.is_oneway()), (220, true));
    let table = br#"{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"T"}:7}}"#;
    assert_eq!((&push.body[..], rig.committed()), (&table[..], None));
}

#[test]
fn a_crash_steps_offsets_back_and_a_clean_stop_does_not() {
    for (crash, expected) in [(true, 1), (false, 3)] {
        let mut rig = Rig::new();
        rig.call(heartbeat("a"));
        rig.call(commit(1));
        rig.run_until(6_000);
        rig.call(commit(2));
        rig.call(commit(3));
        match crash {
            true => rig.model.crash(rig.broker, 7_000),
            false => rig.model.stop(rig.broker, 7_000),
        }
        assert_eq!(rig.committed(), Some(expected));
        assert_eq!(rig.model.connect(address(1), 7_000), None);
    }
}

#[test]
fn a_slave_serves_only_when_allowed_and_only_what_it_has() {
    let mut rig = Rig::new();
    rig.model.add_broker("broker-a", 1, address(2));
    rig.client = rig.connect(2);
    rig.publish(&["a"; 2]);
    assert_eq!(rig.call(pull(0)).code, 2);
    rig.model.settings.slave_reads = true;
    rig.model.settings.slave_lag_ms = 500;
    assert_eq!(status(&rig.call(pull(1))), (20, "NO_MESSAGE_IN_QUEUE", 1));
    rig.run_until(2_000);
    assert_eq!(offsets(&rig.call(pull(1))), [1]);
}

#[test]
fn an_inner_batch_comes_whole_and_a_bad_crc_stays_bad() {
    let mut rig = Rig::new();
    let batch = Message::inner_batch(&["a", "b", "c"].map(Message::new));
    for message in [batch, Message::new("d").with_bad_crc()] {
        rig.model.publish("T", &message, rig.now_ms).unwrap();
    }
    let reply = rig.call(pull(1));
    assert_eq!((offsets(&reply), status(&reply).2), (vec![0, 3], 4));
    let [batch, bad] = records(&reply)[..] else {
        panic!("not two records");
    };
    assert!(batch.is_inner_batch() && batch.crc_is_valid() && !bad.crc_is_valid());
}

#[test]
fn retention_deletes_the_oldest_messages() {
    let mut rig = Rig::new();
    rig.model.settings.retention_bytes = 10_000;
    rig.publish(&["a"; 1000]);
    let kept = rig.model.messages("T").len() as u64;
    assert!((1..100).contains(&kept), "{kept}");
    let reply = rig.call(pull(0));
    assert_eq!(status(&reply), (21, "OFFSET_TOO_SMALL", 1000 - kept));
}

#[test]
fn bans_meet_only_a_pull_without_a_filter_and_leave_a_reset_pending() {
    let mut rig = Rig::new();
    rig.publish(&["a"; 2]);
    let verdict = |rig: &mut Rig| {
        let reply = rig.call(pull(0).with("sysFlag", 0).with("subVersion", i64::MAX));
        (reply.code, reply.number::<u8>("forbiddenType").ok())
    };
    let forbid = Frame::new(code::FORBID_GROUP)
        .with("group", "g")
        .with("topic", "T");
    let answer: Value = rig
        .call(forbid.clone().with("readable", false))
        .json()
        .unwrap();
    assert_eq!(answer["readable"], false);
    let no_broadcast = GroupConfig {
        consume_broadcast_enable: false,
        ..GroupConfig::default()
    };
    rig.model.configure_group("g", no_broadcast).unwrap();
    assert_eq!(offsets(&rig.call(pull(0))), [0, 1]);

    rig.reset(1);
    assert_eq!(verdict(&mut rig), (24, None));
    let mut broadcasting: Value = heartbeat("a").json().unwrap();
    broadcasting["consumerDataSet"][0]["messageModel"] = json!("BROADCASTING");
    rig.call(heartbeat("a").with_body(broadcasting.to_string()));
    assert_eq!(verdict(&mut rig), (16, Some(4)));
    rig.call(heartbeat("a"));
    assert_eq!(verdict(&mut rig), (16, Some(5)));
    rig.call(forbid.with("readable", true));
    assert_eq!(verdict(&mut rig), (25, None));
    assert_eq!(status(&rig.call(pull(0))), (21, "OFFSET_RESET", 1));
}

#[test]
fn a_time_span_tells_a_stored_offset_from_none() {
    let mut rig = Rig::new();
    let span = |rig: &mut Rig| {
        let reply = rig.call(on_queue(code::CONSUME_TIME_SPAN).with("group", "g"));
        String::from_utf8(reply.body).unwrap()
    };
    let nothing = r#"{"consumeTimeSpanSet":[{"consumeTimeStamp":-1,"delayTime":1001,"maxTimeStamp":-1,"messageQueue":{"brokerName":"broker-a","queueId":0,"topic":"T"},"minTimeStamp":-1}]}"#;
    assert_eq!(span(&mut rig), nothing);
    rig.publish(&["a"]);
    rig.run_until(1_500);
    assert!(span(&mut rig).contains(r#""delayTime":1501,"maxTimeStamp":1000"#));
    rig.call(heartbeat("a"));
    rig.call(commit(0));
    assert!(span(&mut rig).contains(r#""delayTime":500,"#));
    rig.call(commit(1));
    assert!(span(&mut rig).contains(r#""consumeTimeStamp":1000,"delayTime":0,"#));

    let mut read_only = rig.model.topic_config("broker-a", "T").unwrap();
    read_only.write_queues = 0;
    rig.model.configure_topic("T", read_only).unwrap();
    assert_eq!(span(&mut rig), r#"{"consumeTimeSpanSet":[]}"#);
}
