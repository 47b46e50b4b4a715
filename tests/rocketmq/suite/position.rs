//! Stored offsets that cannot be read, or that name no message.

use std::fs;

use ringpull::Stall;
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{Cluster, PATIENCE, numbered_body, wait_until};

use crate::log;
use crate::rig::{Rig, stop};

#[test]
fn a_queue_waits_while_its_offset_cannot_be_read() {
    let rig = Rig::single("unasked");
    rig.send(0..100);
    rig.cluster.create_group(&rig.group, &[]);
    rig.cluster
        .store_offset(&rig.group, &rig.cluster.queues(&rig.topic)[0], 40);

    let route = rig.cluster.proxied();
    let proxy = route.broker("broker-a");
    proxy.refuse(request::QUERY_OFFSET);
    let consumer = rig.seen.start(
        rig.member_via(&route.name_server())
            .subscribe(&rig.topic, "*"),
    );
    wait_until("repeated refusals", PATIENCE, || {
        let mut queues = consumer.stats().queues.into_iter();
        proxy.requests(request::QUERY_OFFSET) > 6
            && queues.any(|queue| matches!(queue.stall, Some(Stall::Refused(_))))
    });
    proxy.allow(request::QUERY_OFFSET);
    rig.finish(consumer, 40..100);
}

/// The queue was replaced while no member ran, so none of its messages is known to have been read.
#[test]
fn a_stored_offset_past_the_end_restarts_at_the_oldest_message_with_a_warning() {
    let rig = Rig::single("beyond");
    rig.send(0..10);
    rig.cluster.create_group(&rig.group, &[]);
    rig.cluster
        .store_offset(&rig.group, &rig.first_queue(), 500);
    rig.finish(rig.seen.start(rig.builder()), 0..10);
    log::wait_for_line(&["WARN", &rig.topic, "500"]);
}

/// The broker answers "nothing new" for the offsets of that file, with a later offset to go on from.
#[test]
fn only_4x_a_lost_file_of_the_queue_s_index_is_passed_with_a_warning() {
    const ENTRY_BYTES: u64 = 20;
    let file_bytes = (100 * ENTRY_BYTES).to_string();
    let cluster = Cluster::builder()
        .set("mappedFileSizeConsumeQueue", &file_bytes)
        .start();
    let rig = Rig::on(&cluster, "unindexed", 1);
    rig.send(0..650);
    cluster.stop("broker-a");
    let file = format!("consumequeue/{}/0/{:020}", rig.topic, 100 * ENTRY_BYTES);
    fs::remove_file(cluster.store_dir("broker-a").join(file)).unwrap();
    cluster.start("broker-a");

    let consumer = rig.seen.start(rig.builder());
    rig.wait_until_committed();
    stop(consumer);
    assert_eq!(rig.seen.numbers(), Vec::from_iter((0..100).chain(200..650)));
    log::wait_for_line(&["WARN", &rig.topic, "from=100", "to=200"]);
}

/// A broker deletes nothing in its first minute.
#[test]
fn only_full_a_stored_offset_below_the_minimum_moves_up_with_a_warning() {
    let every_hour: Vec<_> = (0..24).map(|hour| format!("{hour:02}")).collect();
    let cluster = Cluster::builder()
        .set("fileReservedTime", "0")
        .set("deleteWhen", &every_hour.join(";"))
        .set("mappedFileSizeCommitLog", "1048576")
        .set("cleanResourceInterval", "1000")
        .start();
    let rig = Rig::on(&cluster, "expired", 1);
    let queue = &cluster.queues(&rig.topic)[0];
    // Ten fit a file, and the last file is never deleted.
    (0..25).for_each(|sequence| rig.send_raw(0, "", &numbered_body(sequence, 100_000)));
    cluster.create_group(&rig.group, &[]);
    cluster.store_offset(&rig.group, queue, 2);
    wait_until("the old files to go", PATIENCE, || {
        cluster.min_offset(queue) == 20
    });

    rig.finish(rig.seen.start(rig.builder()), 20..25);
    log::wait_for_line(&["WARN", "moving up", &rig.topic]);
}
