//! Sends, retries and dead letters.

use ringpull_core::wire::encode_batch_entry;
use ringpull_mock::{Frame, Message, code};

use crate::{requests::*, rig::Rig};

fn send_back(log_offset: u64) -> Frame {
    Frame::new(code::SEND_BACK)
        .with("offset", log_offset)
        .with("group", "g")
        .with("delayLevel", 0)
        .with("maxReconsumeTimes", 1)
}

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
