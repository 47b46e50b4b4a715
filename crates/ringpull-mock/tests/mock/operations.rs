//! Topics, queues and groups that are deleted or damaged, and disks that are full.

use ringpull_mock::{Frame, code};

use crate::{
    requests::*,
    rig::{Rig, address},
};

/// The group has read 5 messages, and committed 3.
fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.publish(&["a"; 5]);
    rig.call(heartbeat("a"));
    rig.call(commit(3));
    rig
}

#[test]
fn a_deleted_topic_loses_its_offsets_and_keeps_its_route_until_that_is_deleted() {
    let mut rig = rig();
    rig.model.add_name_server(address(9));
    let names = rig.connect(9);
    rig.reset(1);
    rig.call(on_queue(code::DELETE_TOPIC));
    assert_eq!((rig.call(pull(3)).code, rig.committed()), (17, None));
    assert_eq!(rig.call_on(names, route("T")).code, 0);
    rig.call_on(names, on_queue(code::DELETE_ROUTE));
    assert_eq!(rig.call_on(names, route("T")).code, 17);
    // The commit log still has the records.
    assert_eq!(rig.call(send_back(0)).code, 0);

    rig.call(create_topic("T", ""));
    assert_eq!(status(&rig.call(pull(3))), (21, "NO_MESSAGE_IN_QUEUE", 0));
    rig.call_on(names, on_queue(code::DELETE_ROUTE));
    assert_eq!(rig.call_on(names, route("T")).code, 17);
    rig.run_until(31_000);
    assert_eq!(rig.call_on(names, route("T")).code, 0);
}

#[test]
fn a_later_broker_gets_a_topic_and_loses_it_alone() {
    let mut rig = rig();
    rig.model.add_broker("broker-b", 0, address(2));
    assert_eq!(rig.ends("T"), [5]);
    rig.model.create_topic("T", 1).unwrap();
    assert_eq!(rig.ends("T"), [5, 0]);
    rig.model.delete_topic_on("broker-b", "T");
    assert_eq!((rig.ends("T"), rig.committed()), (vec![5], Some(3)));
}

#[test]
fn a_queue_that_a_topic_loses_comes_back_with_its_messages() {
    let mut rig = rig();
    rig.model.create_topic("T", 0).unwrap();
    assert_eq!(rig.call(pull(3)).code, 29);
    rig.model.create_topic("T", 1).unwrap();
    assert_eq!(offsets(&rig.call(pull(3))), [3, 4]);
}

#[test]
fn a_queue_that_is_cut_short_gives_its_offsets_again() {
    let mut rig = rig();
    let lost = records(&rig.call(pull(2)))[0].commit_log_offset();
    rig.model.truncate_queue("T", &rig.queue, 2);
    assert_eq!(status(&rig.call(pull(3))), (21, "OFFSET_OVERFLOW_BADLY", 2));
    assert_eq!(rig.call(send_back(lost)).code, 1);
    rig.publish(&["new"]);
    assert_eq!(offsets(&rig.call(pull(0).with("subscription", "new"))), [2]);

    rig.model.set_min_offset("T", &rig.queue, 2);
    rig.model.truncate_queue("T", &rig.queue, 0);
    rig.publish(&["a"]);
    assert_eq!(offsets(&rig.call(pull(0))), [0]);
    assert_eq!(rig.committed(), Some(3));
}

#[test]
fn a_pull_in_a_hole_finds_nothing_and_is_pointed_past_it() {
    let mut rig = rig();
    rig.model.lose_index("T", &rig.queue, 2..4);
    let before = rig.call(pull(0));
    assert_eq!((offsets(&before), status(&before).2), (vec![0, 1], 2));
    assert_eq!(status(&rig.call(pull(2))), (19, "OFFSET_FOUND_NULL", 4));
    rig.hold(long_poll(3));
    assert_eq!(status(&rig.run_until(5_000)[0]).2, 4);
    assert_eq!(offsets(&rig.call(pull(4))), [4]);
}

#[test]
fn a_deleted_group_loses_its_offsets_only_on_request() {
    let mut rig = rig();
    let delete = || Frame::new(code::DELETE_GROUP).with("groupName", "g");
    rig.call(delete());
    assert_eq!((rig.call(commit(4)).code, rig.committed()), (26, Some(3)));
    rig.call(delete().with("cleanOffset", true));
    assert_eq!(rig.committed(), None);

    rig.call(heartbeat("a"));
    assert_eq!(rig.call(commit(4)).code, 0);
    rig.model.delete_group("g");
    assert_eq!((rig.call(commit(4)).code, rig.committed()), (26, None));
}

#[test]
fn a_full_disk_refuses_messages_and_holds_back_retries() {
    let mut rig = rig();
    rig.call(send_back(0));
    rig.model.settings.refuse_stores = true;
    assert_eq!(rig.call(send("T", "x")).code, 14);
    let reply = rig.call(send_back(0));
    assert_eq!((reply.code, &*reply.remark), (1, "SERVICE_NOT_AVAILABLE"));
    rig.run_until(20_000);
    assert_eq!(rig.ends("%RETRY%g"), [0]);
    rig.model.settings.refuse_stores = false;
    rig.model.tick(20_000);
    assert_eq!(rig.ends("%RETRY%g"), [1]);
}

#[test]
fn refused_commits_store_nothing() {
    let mut rig = rig();
    rig.model.settings.refuse_commits = true;
    assert_eq!(rig.call(commit(4)).code, 1);
    rig.call(pull(4).with("sysFlag", 5).with("commitOffset", 4));
    assert_eq!(rig.committed(), Some(3));
}
