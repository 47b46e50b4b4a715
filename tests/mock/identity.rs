//! Who is in a group, and who owns what.

use std::collections::BTreeSet;

use ringpull_mock::Mock;
use ringpull_tests::{PATIENCE, unique_name, wait_until};

use crate::rig::{GROUP, Rig, log};

#[test]
fn members_with_one_address_host_name_and_pid_get_distinct_ids() {
    let rig = Rig::new(2);
    let members = [(); 2].map(|()| rig.record(rig.builder()));
    assert_ne!(members[0].client_id(), members[1].client_id());
    assert_eq!(rig.mock.members(GROUP).len(), 2);
    for member in &members {
        rig.wait_until_reading(member, 1);
    }
}

#[test]
fn ids_that_are_forced_equal_are_reported_and_leave_no_queue_unread() {
    let (rig, name) = (Rig::new(4), unique_name("twin"));
    let _members = [(); 2].map(|()| rig.record(rig.builder().instance_name(&name)));
    log::wait_for_line(&["listed twice", &name]);
    rig.publish(0..100);
    rig.ledger.wait_for_all(0..100, PATIENCE);
}

#[test]
fn each_queue_has_one_owner_among_two_to_seven_members() {
    let rig = Rig::with(Mock::builder().brokers(2).start().unwrap(), 12);
    let join = || rig.record(rig.builder().workers(1).request_timeout(PATIENCE));
    let mut members = vec![join()];
    for size in 2..=7 {
        members.push(join());
        wait_until("even shares that do not overlap", PATIENCE, || {
            let shares: Vec<_> = members.iter().map(|member| rig.queues(member)).collect();
            let held = || shares.iter().flatten();
            let distinct: BTreeSet<_> = held().map(|stats| &stats.queue).collect();
            let is_even = shares.iter().all(|share| share.len() >= 24 / size);
            is_even && held().count() == 24 && distinct.len() == 24
        });
        let first = (size as u64 - 2) * 48;
        rig.publish(first..first + 48);
    }
    rig.wait_until_committed();
    drop(members);
    rig.ledger.assert_exactly_once(0..6 * 48);
}

#[test]
fn members_that_subscribe_differently_are_warned() {
    let rig = Rig::logged(2);
    let _members =
        ["paid", "refunded"].map(|tags| rig.record(rig.member().subscribe(&rig.topic, tags)));
    rig.wait_for_log(&["subscribe differently", "\"paid\"", "\"refunded\""]);
}
