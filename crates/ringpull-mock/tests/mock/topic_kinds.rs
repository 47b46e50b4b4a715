//! Compacted topics, and those that keep a batch as one record.

use ringpull_core::unstable::wire::encode_batch_entry;
use ringpull_mock::{Message, code};
use serde_json::{Value, json};

use crate::{requests::*, rig::Rig};

fn rig(attributes: &str) -> Rig {
    let mut rig = Rig::new();
    rig.model.delete_topic("T");
    assert_eq!(rig.call(create_topic("T", attributes)).code, 0);
    rig
}

fn publish_keys(rig: &mut Rig, keys: &[&str]) {
    for key in keys {
        let message = Message::new("body").with_keys(key);
        rig.model.publish("T", &message, rig.now_ms).unwrap();
    }
}

#[test]
fn attributes_are_set_once_and_reported() {
    let mut rig = rig("+queue.type=BatchCQ,+cleanup.policy=COMPACTION");
    assert_eq!(rig.call(create_topic("T", "+queue.type=SimpleCQ")).code, 1);
    assert_eq!(rig.call(create_topic("U", "+colour=red")).code, 1);
    assert_eq!(rig.call(create_topic("T", "")).code, 0);
    rig.model.create_topic("T", 2).unwrap();
    let config: Value = rig.call(on_queue(code::TOPIC_CONFIG)).json().unwrap();
    let expected = json!({"cleanup.policy": "COMPACTION", "queue.type": "BatchCQ"});
    assert_eq!(config["attributes"], expected);
    assert_eq!(config["readQueueNums"], 2);
    let missing = on_queue(code::TOPIC_CONFIG).with("topic", "U");
    assert_eq!(rig.call(missing).code, 17);
}

#[test]
fn a_send_back_from_a_compacted_topic_copies_another_message() {
    let mut rig = rig("+cleanup.policy=COMPACTION");
    rig.call(send("U", "another topic's"));
    assert_eq!(rig.call(send("T", "no key")).code, 13);
    publish_keys(&mut rig, &["a"]);
    let stated = records(&rig.call(pull(0)))[0].commit_log_offset();
    assert_eq!(rig.call(send_back(stated)).code, 0);
    let (.., copy) = rig.model.newest_delayed("broker-a").unwrap();
    assert_eq!(copy.body(), b"another topic's");
}

#[test]
fn a_pull_passes_over_what_compaction_removed() {
    let mut rig = rig("+cleanup.policy=COMPACTION");
    publish_keys(&mut rig, &["a", "b", "a", "c", "a"]);
    assert_eq!(status(&rig.call(pull(9))), (21, "OFFSET_OVERFLOW_BADLY", 0));
    rig.model.compact("T");
    let reply = rig.call(pull(0).with("subscription", "ignored"));
    assert_eq!((offsets(&reply), status(&reply).2), (vec![1, 3, 4], 5));
    assert_eq!(records(&reply)[0].commit_log_offset(), 0);
    assert_eq!(offsets(&rig.call(pull(2))), [3, 4]);
}

#[test]
fn a_stored_batch_is_filtered_and_searched_as_one_record() {
    let mut rig = rig("+queue.type=BatchCQ");
    assert_eq!(rig.call(search(0)).code, 1);
    let mut body = Vec::new();
    (0..3).for_each(|_| encode_batch_entry(&mut body, 0, b"x", b"TAGS\x01a\x02").unwrap());
    let batch = send("T", body).with("m", true).with("i", "UNIQ_KEY\u{1}1");
    for time_ms in [1_000, 2_000, 3_000, 3_000] {
        rig.run_until(time_ms);
        assert_eq!(rig.call(batch.clone()).code, 0);
    }
    assert_eq!(offsets(&rig.call(pull(0))), [0, 3, 6, 9]);
    let filtered = rig.call(pull(0).with("subscription", "a"));
    assert_eq!(status(&filtered), (20, "NO_MATCHED_MESSAGE", 12));
    for (time_ms, offset) in [(0, 0), (1_001, 3), (2_999, 6), (3_000, 9), (9_000, 9)] {
        assert_eq!(rig.call(search(time_ms)).number("offset"), Ok(offset));
    }
    assert_eq!(rig.call(send_back(0)).remark, "MESSAGE_ILLEGAL");
}
