//! Sends, retries and dead letters.

use ringpull_core::unstable::wire::encode_batch_entry;
use ringpull_mock::{Message, code};

use crate::{requests::*, rig::Rig};

#[test]
fn a_send_creates_its_topic_and_names_its_record() {
    let mut rig = Rig::new();
    let sent = rig.call(send("U", "hello").with("i", "TAGS\u{1}a"));
    assert_eq!(rig.model.end_offsets("U").len(), 4);
    let reply = rig.call(pull(0).with("topic", "U").with("subscription", "a"));
    let record = records(&reply)[0];
    assert_eq!(record.body(), b"hello");
    assert_eq!(sent.fields["msgId"], record.offset_id().to_string());

    assert_eq!(rig.call(send("U", "")).code, 1);
    assert_eq!(rig.call(send("U", "x").with("e", 4)).code, 29);
    assert_eq!(rig.call(send("U", vec![0; (4 << 20) + 1])).code, 13);
    rig.model.settings.auto_create_topics = false;
    assert_eq!(rig.call(send("V", "x")).code, 17);
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let mut rig = Rig::new();
    let mut body = Vec::new();
    for entry in [b"a", b"b"] {
        encode_batch_entry(&mut body, 0, entry, b"").unwrap();
    }
    let batch = |topic, body: &[u8]| send(topic, body).with("m", true);
    assert_eq!(rig.call(batch("T", &body[..body.len() - 1])).code, 13);
    assert_eq!(rig.call(batch("%RETRY%g", &body)).code, 13);
    let sent = rig.call(batch("T", &body));
    assert_eq!(sent.fields["msgId"].split(',').count(), 2);
    assert_eq!(offsets(&rig.call(pull(0))), [0, 1]);
}

#[test]
fn a_message_sent_back_returns_after_its_delay_and_then_dies() {
    let mut rig = Rig::new();
    rig.model.settings.retry_delay_ms = None;
    rig.publish(&["a"]);
    assert_eq!(rig.call(send_back(1)).code, 1);
    assert_eq!(rig.call(send_back(0)).code, 0);
    rig.hold(long_poll(0).with("topic", "%RETRY%g"));
    assert_eq!(rig.run_until(10_999), []);
    let reply = rig.run_until(11_000).remove(0);
    let retry = records(&reply)[0];
    assert_eq!(retry.reconsume_times(), 1);
    assert_eq!(retry.properties().get_str("RETRY_TOPIC"), Some("T"));

    let again = send_back(retry.commit_log_offset());
    assert_eq!(rig.call(again.clone()).code, 1);
    assert_eq!(rig.call(again.with("originTopic", "T")).code, 0);
    let (.., dead) = rig.model.messages("%DLQ%g").remove(0);
    assert_eq!((dead.reconsume_times(), dead.tag()), (2, Some("a")));
    assert_eq!(dead.property("RETRY_TOPIC"), Some("T"));
}

#[test]
fn a_copy_is_dead_lettered_past_its_limit_or_under_a_lock() {
    let mut rig = Rig::new();
    let copy = |count| send("%RETRY%g", "x").with("j", count).with("l", 2);
    let mut dead_after = |request| {
        assert_eq!(rig.call(request).code, 0);
        rig.model.messages("%DLQ%g").len()
    };
    assert_eq!(dead_after(copy(2)), 0);
    assert_eq!(dead_after(copy(3)), 1);
    assert_eq!(dead_after(locking(code::LOCK, "a")), 1);
    assert_eq!(dead_after(copy(1)), 2);
}

#[test]
fn publishing_names_what_is_wrong() {
    let mut rig = Rig::new();
    let mut error = |topic, message| {
        let refusal = rig.model.publish(topic, &message, 1_000).unwrap_err();
        refusal.to_string()
    };
    assert!(error("U", Message::new("x")).contains("topic U does not exist"));
    assert!(error("T", Message::new("x").with_tag("a\u{1}")).contains("\"TAGS\""));
    assert!(error("T", Message::new("x").with_keys(&"k".repeat(40_000))).contains("32767"));
}

#[test]
fn a_send_back_may_choose_a_queue_that_is_in_no_route() {
    let mut rig = Rig::new();
    rig.publish(&["a"]);
    rig.call(heartbeat("a"));
    rig.set_retry_queues(4);
    let group = rig.call(on_queue(code::GROUP_CONFIG).with("group", "g"));
    assert_eq!(
        group.json::<serde_json::Value>().unwrap()["retryQueueNums"],
        4
    );
    (0..8).for_each(|_| assert_eq!(rig.call(send_back(0)).code, 0));
    (0..3).for_each(|_| _ = rig.call(send("%RETRY%g", "copy").with("e", -1)));
    rig.run_until(2_000);
    assert_eq!(rig.ends("%RETRY%g"), [2 + 3]);
    rig.model.create_topic("%RETRY%g", 4).unwrap();
    assert_eq!(rig.ends("%RETRY%g"), [5, 2, 2, 2]);
}

#[test]
fn without_retry_queues_a_send_back_succeeds_and_stores_nothing() {
    let mut rig = Rig::new();
    rig.publish(&["a"]);
    rig.set_retry_queues(0);
    rig.call(heartbeat("a"));
    let retry_topic = rig.model.topic_config("broker-a", "%RETRY%g").unwrap();
    assert_eq!((retry_topic.read_queues, retry_topic.write_queues), (0, 0));
    assert_eq!(rig.call(send_back(0)).code, 0);
    assert_eq!(rig.call(send_back(0).with("delayLevel", -1)).code, 0);
    assert_eq!(rig.call(send("%RETRY%g", "x").with("e", -1)).code, 1);
    assert_eq!(rig.call(send("%RETRY%g", "x")).code, 29);
    assert_eq!(rig.model.delayed_messages(), 0);
    assert_eq!(rig.model.topic_config("broker-a", "%DLQ%g"), None);
}

#[test]
fn the_limit_on_properties_counts_what_the_broker_adds() {
    let mut rig = Rig::new();
    let with_properties = |bytes| send("T", "x").with("i", format!("k\u{1}{}", "v".repeat(bytes)));
    let refused = rig.call(with_properties(32_700));
    assert_eq!(refused.code, 13);
    assert!(refused.remark.contains("properties length limit 32KB"));
    assert_eq!(rig.call(with_properties(32_650)).code, 0);
    let retry = send_back(0).with("originTopic", "T");
    for request in [retry.clone(), retry.with("delayLevel", -1)] {
        let reply = rig.call(request);
        assert_eq!(
            (reply.code, &*reply.remark),
            (1, "PROPERTIES_SIZE_EXCEEDED")
        );
    }
}

#[test]
fn an_empty_body_from_a_batch_cannot_be_sent_back() {
    let mut rig = Rig::new();
    let mut body = Vec::new();
    encode_batch_entry(&mut body, 0, b"", b"").unwrap();
    assert_eq!(rig.call(send("T", body).with("m", true)).code, 0);
    let reply = rig.call(send_back(0));
    assert_eq!((reply.code, &*reply.remark), (1, "MESSAGE_ILLEGAL"));
}
