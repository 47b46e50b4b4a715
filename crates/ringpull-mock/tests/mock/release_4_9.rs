//! Where 4.9.7 answers differently.

use ringpull_mock::{code, model::Release};

use crate::{requests::*, rig::Rig};

fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.model.settings.release = Release::V4_9;
    rig
}

#[test]
fn it_states_its_version_and_lacks_newer_codes() {
    let mut rig = rig();
    let reply = rig.call(on_queue(code::TOPIC_CONFIG));
    assert_eq!((reply.version, reply.code), (407, 3));
    assert_eq!(rig.call(pull(0).with("queueId", 1)).code, 1);
    assert_eq!(Rig::new().call(pull(0)).version, 513);
}

#[test]
fn a_new_group_gets_offset_0_in_an_empty_or_young_queue() {
    let mut rig = rig();
    let query = || on_queue(code::QUERY_OFFSET).with("setZeroIfNotFound", false);
    assert_eq!(rig.call(query()).number("offset"), Ok(0));
    rig.publish(&["a"; 3]);
    assert_eq!(rig.call(query()).number("offset"), Ok(0));
    rig.model.set_min_offset("T", &rig.queue, 1);
    assert_eq!(rig.call(query()).code, 22);
}

#[test]
fn a_search_gives_the_nearest_message() {
    let mut rig = rig();
    assert_eq!(rig.call(search(5)).number("offset"), Ok(0));
    rig.publish(&["a"; 5]);
    rig.run_until(2_000);
    rig.publish(&["a"; 2]);
    for (time_ms, offset) in [(999, 0), (1_000, 2), (1_500, 4), (1_501, 5), (9_000, 6)] {
        assert_eq!(rig.call(search(time_ms)).number("offset"), Ok(offset));
    }
}

#[test]
fn offsets_need_no_topic_or_group_and_outlive_the_topic() {
    let mut rig = rig();
    assert_eq!(rig.call(commit(2)).code, 0);
    rig.call(on_queue(code::DELETE_TOPIC));
    assert_eq!((rig.call(pull(0)).code, rig.committed()), (17, Some(2)));
    assert_eq!((rig.call(commit(3)).code, rig.committed()), (0, Some(3)));
    let delete = || on_queue(code::DELETE_GROUP).with("groupName", "g");
    rig.call(delete().with("cleanOffset", true));
    assert_eq!(rig.committed(), Some(3));
    rig.call(delete().with("removeOffset", true));
    assert_eq!(rig.committed(), None);
}

#[test]
fn a_copy_is_dead_lettered_at_its_limit_and_never_for_a_lock() {
    let mut rig = rig();
    rig.call(locking(code::LOCK, "a"));
    for (count, dead) in [(1, 0), (2, 1)] {
        rig.call(send("%RETRY%g", "x").with("j", count).with("l", 2));
        assert_eq!(rig.model.messages("%DLQ%g").len(), dead);
    }
}

#[test]
fn an_empty_body_is_stored_and_sent_back() {
    let mut rig = rig();
    assert_eq!(rig.call(send("T", "")).code, 0);
    assert_eq!(rig.call(send_back(0)).code, 0);
    assert_eq!(rig.model.delayed_messages(), 1);
}

#[test]
fn a_reset_is_always_pushed() {
    let mut rig = rig();
    rig.call(heartbeat("a"));
    rig.reset(0);
    assert_eq!((rig.written()[0].code, rig.committed()), (220, None));
}
