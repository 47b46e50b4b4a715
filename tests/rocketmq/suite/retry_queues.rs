//! Groups whose `retryQueueNums` is not 1.
//!
//! The retry topic keeps the queues that it was made with. A send-back picks its queue by the group's
//! setting all the same, and with 0 it reports success and stores nothing.

use crate::rig::{Rig, fail_once};

fn set_retry_queues(rig: &Rig<'_>, count: u32) {
    let setting = format!("retryQueueNums={count}");
    rig.cluster.create_group(&rig.group, &[&setting]);
}

/// Changes the setting under a running member, and then starts another, which never saw it at 1.
#[track_caller]
fn retry_after_a_change_to(count: u32) {
    let rig = Rig::single("retry-queues");
    let consumer = rig.seen.start_with(rig.builder(), fail_once);
    rig.send(0..1);
    rig.seen.wait_for(0..1);

    set_retry_queues(&rig, count);
    rig.send(1..41);
    rig.finish(consumer, 0..41);
    rig.send(41..81);
    rig.finish(rig.seen.start_with(rig.builder(), fail_once), 0..81);
}

#[test]
fn failures_come_again_after_a_change_to_4() {
    retry_after_a_change_to(4);
}

#[test]
fn failures_come_again_after_a_change_to_0() {
    retry_after_a_change_to(0);
}

#[test]
fn failures_come_again_in_a_group_that_was_made_with_0_or_4() {
    for count in [0, 4] {
        let rig = Rig::single("retry-queues");
        set_retry_queues(&rig, count);
        rig.send(0..40);
        rig.finish(rig.seen.start_with(rig.builder(), fail_once), 0..40);
    }
}
