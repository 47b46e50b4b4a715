//! Where a queue starts, and what moves it.

use std::sync::{Mutex, mpsc};

use ringpull::{Builder, Outcome, Stall, StartFrom};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{Cluster, PATIENCE, numbered_body, wait_until};

use crate::log;
use crate::rig::{Rig, admin, moment, secured, stop};

/// With nothing stored, 4.9 answers 0 for a queue whose first message is in memory, which no client
/// can tell from a stored 0.
fn first_expected(rig: &Rig<'_>, asked_for: u64) -> u64 {
    if rig.cluster.is_5x() { asked_for } else { 0 }
}

#[test]
fn last_on_a_young_topic_gives_later_messages() {
    let rig = Rig::new("young", 2);
    rig.send(0..1000);
    moment();
    let consumer = rig.seen.start(rig.builder().start_from(StartFrom::Last));
    rig.send(1000..1100);
    rig.finish(consumer, first_expected(&rig, 1000)..1100);
}

#[test]
fn a_timestamp_gives_what_was_stored_since() {
    let rig = Rig::new("since", 2);
    rig.send(0..100);
    let since = StartFrom::Timestamp(moment() as i64);
    rig.send(100..200);
    let consumer = rig.seen.start(rig.builder().start_from(since));
    rig.finish(consumer, first_expected(&rig, 100)..200);
}

#[test]
fn a_topic_that_appears_or_grows_is_read_from_its_first_message() {
    let rig = Rig::without_topic(Cluster::shared(), "later");
    let route = rig.cluster.proxied();
    let member = rig
        .member_via(&route.name_server())
        .start_from(StartFrom::Last);
    let consumer = rig.seen.start(member.subscribe(&rig.topic, "*"));
    log::wait_for_line(&["WARN", "does not exist", &rig.topic]);

    // Each time, the messages are stored before the member hears of their queues.
    for (queues, numbers) in [(1, 0..20), (3, 20..80)] {
        route.name_server_proxy().stall();
        rig.create_topic(queues);
        rig.send(numbers.clone());
        route.name_server_proxy().resume();
        rig.seen.wait_for(numbers);
    }
    rig.finish(consumer, 0..80);
}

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

#[test]
fn a_stored_offset_past_the_end_moves_back_with_a_warning() {
    let rig = Rig::single("beyond");
    rig.send(0..10);
    rig.cluster.create_group(&rig.group, &[]);
    rig.cluster
        .store_offset(&rig.group, &rig.cluster.queues(&rig.topic)[0], 500);
    let consumer = rig.seen.start(rig.builder());
    log::wait_for_line(&["WARN", "moving back", &rig.topic, "500"]);
    rig.wait_until_committed();
    rig.send(10..20);
    rig.seen.wait_for(10..20);
    stop(consumer);
}

/// Resets to the beginning while messages arrive, and while one handler is still running.
#[track_caller]
fn reset_under_load(rig: &Rig<'_>, builder: Builder) {
    const LATE: u64 = 30;
    const BEFORE: u64 = 60;
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let consumer = rig.seen.start_with(builder, move |sequence, _| {
        if sequence == LATE {
            let _ = released.lock().unwrap().recv();
        }
        Outcome::Ack
    });
    let load = rig.load();
    rig.seen.wait_for(0..LATE);
    rig.seen.wait_for(LATE + 1..BEFORE);

    rig.cluster.reset_offsets(&rig.group, &rig.topic, 1);
    let is_repeated = |sequence| rig.seen.ledger.deliveries_of(sequence) >= 2;
    wait_until("the reset", PATIENCE, || (0..LATE).all(is_repeated));
    drop(release);
    wait_until("all to come again", PATIENCE, || {
        (0..BEFORE).all(is_repeated)
    });
    rig.seen.wait_for(load.finish());
    rig.wait_until_committed();
    stop(consumer);
}

/// 5.x keeps a reset on the broker, and 4.9 pushes it.
#[test]
fn a_reset_is_followed() {
    let rig = Rig::new("reset", 2);
    reset_under_load(&rig, rig.builder());
}

#[test]
fn only_5x_a_pushed_reset_is_followed() {
    let rig = Rig::on(secured(), "pushed", 2);
    reset_under_load(&rig, rig.builder().credentials(admin()));
}

#[test]
fn mqadmin_resets_an_idle_member() {
    let rig = Rig::new("idle-reset", 1);
    rig.send(0..10);
    let consumer = rig.seen.start(rig.builder());
    rig.wait_until_committed();
    let arguments = [
        "resetOffsetByTime",
        "-g",
        &rig.group,
        "-t",
        &rig.topic,
        "-s",
        "1",
    ];
    let shown = rig.cluster.mqadmin(&arguments);
    assert!(shown.contains("broker-b"), "{shown}");
    rig.seen.wait_for_calls(20);
    rig.wait_until_committed();
    stop(consumer);
    assert!((0..10).all(|sequence| rig.seen.ledger.deliveries_of(sequence) == 2));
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
