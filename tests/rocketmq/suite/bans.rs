//! An operator's bans, which the broker checks only in pulls that do not carry their subscription.

use std::thread;
use std::time::Duration;

use ringpull::{Builder, Error, Outcome};

use crate::rig::{Rig, stop, wait_until_degraded, wait_until_ready};

/// Asserts that a ban fails the start, stops a running member, and loses nothing when it is lifted.
/// `remark` is part of what the broker says.
#[track_caller]
fn obey(rig: &Rig<'_>, builder: impl Fn() -> Builder, allow: impl Fn(bool), remark: &str) {
    rig.send(0..10);
    allow(false);
    let seen = rig.seen.clone();
    let refused = builder().start(move |message| seen.note(message, Outcome::Ack));
    let error = refused.unwrap_err();
    let is_refusal = matches!(
        error,
        Error::GroupRefused { .. } | Error::TopicRefused { .. }
    );
    assert!(is_refusal && error.to_string().contains(remark), "{error}");
    assert_eq!(rig.seen.numbers(), [0; 0]);

    allow(true);
    let consumer = rig.seen.start(builder());
    rig.seen.wait_for(0..10);
    allow(false);
    wait_until_degraded(&consumer, remark);
    // A pull that the broker held from before the ban is still answered, with this message.
    rig.send(10..11);
    thread::sleep(Duration::from_secs(1));
    rig.send(11..20);
    thread::sleep(Duration::from_secs(2));
    let read = rig.seen.numbers();
    assert!(read.iter().all(|&sequence| sequence <= 10), "{read:?}");

    allow(true);
    rig.seen.wait_for(0..20);
    wait_until_ready(&consumer);
    stop(consumer);
    rig.seen.ledger.assert_exactly_once(0..20);
}

#[test]
fn a_group_that_may_not_broadcast_is_refused() {
    let (rig, dir) = (Rig::single("unicast"), tempfile::tempdir().unwrap());
    let builder = || rig.builder().broadcast().offset_dir(dir.path());
    let allow = |is_allowed: bool| {
        let setting = format!("consumeBroadcastEnable={is_allowed}");
        rig.cluster.create_group(&rig.group, &[&setting]);
    };
    obey(&rig, builder, allow, "can not consume by broadcast");
}

#[test]
fn only_5x_a_group_that_may_not_read_a_topic_is_refused() {
    let rig = Rig::single("forbidden");
    rig.cluster.create_group(&rig.group, &[]);
    let allow = |is_allowed| rig.cluster.set_readable(&rig.group, &rig.topic, is_allowed);
    obey(&rig, || rig.builder(), allow, "is forbidden for topic");
}
