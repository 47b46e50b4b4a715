//! Where a queue starts when its group has no offset for it.

use std::thread;

use ringpull::{Builder, Consumer, StartFrom};
use ringpull_tests::{Cluster, full_run};

use crate::log;
use crate::rig::{READ_WRITE, Rig, admin, moment, secured, stop};

fn from_last(rig: &Rig<'_>) -> Builder {
    rig.builder().start_from(StartFrom::Last)
}

/// Waits until the members have shared the queues out, and found the start of each.
#[track_caller]
fn settle(rig: &Rig<'_>, members: &[Consumer]) {
    rig.wait_for_one_owner_each(|| members.iter().map(|each| rig.held_by(each)).collect());
    for member in members {
        rig.wait_until_located(member);
    }
}

/// While a queue's first message is in memory, the broker answers 0 for a group that has no offset.
#[test]
fn last_on_a_young_topic_gives_what_is_sent_once_the_start_has_returned() {
    let rig = Rig::new("young", 2);
    rig.send(0..1000);
    moment();
    let consumer = rig.seen.start(from_last(&rig));
    rig.send(1000..1100);
    rig.finish(consumer, 1000..1100);
}

#[test]
fn a_stored_offset_of_0_is_not_taken_for_none() {
    let rig = Rig::new("zero", 2);
    rig.send(0..100);
    rig.cluster.create_group(&rig.group, &[]);
    for queue in rig.cluster.queues(&rig.topic) {
        rig.cluster.store_offset(&rig.group, &queue, 0);
    }
    rig.finish(rig.seen.start(from_last(&rig)), 0..100);
}

#[test]
fn a_timestamp_gives_what_was_stored_since() {
    let rig = Rig::new("since", 2);
    rig.send(0..100);
    let since = StartFrom::Timestamp(moment() as i64);
    rig.send(100..200);
    let consumer = rig.seen.start(rig.builder().start_from(since));
    rig.finish(consumer, 100..200);
}

/// 4.9's search stops at any message of the millisecond, or else at the nearest one on either side.
#[test]
fn a_broadcaster_starts_at_the_first_message_stored_at_or_after_a_time() {
    let rig = Rig::single("millisecond");
    let queue = rig.first_queue();
    for numbers in [0..10, 10..210, 210..220] {
        rig.send_batches(&queue, numbers);
        moment();
    }
    let records = rig.cluster.records(&queue);
    let stored_at = |offset: usize| records[offset].store_ms as i64;
    assert_eq!(stored_at(10), stored_at(209));

    let cases = [
        (stored_at(10), 10),
        (stored_at(9) + 1, 10),
        (stored_at(209) + 1, 210),
        (stored_at(219) + 1, 220),
    ];
    let readers = cases.map(|(time, first)| {
        let (reader, dir) = (rig.another_group(), tempfile::tempdir().unwrap());
        let builder = reader.builder().broadcast().offset_dir(dir.path());
        let consumer = reader
            .seen
            .start(builder.start_from(StartFrom::Timestamp(time)));
        reader.wait_until_reading(&consumer, 1);
        (reader.seen, consumer, dir, first)
    });
    rig.send(220..221);
    for (seen, consumer, _dir, first) in readers {
        seen.wait_for(220..221);
        stop(consumer);
        seen.ledger.assert_exactly_once(first..221);
    }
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
fn queues_and_brokers_added_while_the_group_is_down_are_read_from_their_first_message() {
    let rig = Rig::without_topic(Cluster::shared(), "grown");
    rig.configure_topic("broker-a", 2, READ_WRITE);
    let consumer = rig.seen.start(from_last(&rig));
    rig.wait_until_reading(&consumer, 2);
    rig.send(0..10);
    rig.finish(consumer, 0..10);

    for (broker, sent) in [("broker-a", 10..110), ("broker-b", 110..210)] {
        rig.configure_topic(broker, 4, READ_WRITE);
        rig.send(sent.clone());
        moment();
        rig.finish(rig.seen.start(from_last(&rig)), 0..sent.end);
    }
}

/// The offsets that one member stores must not make another take its own queues for added ones.
#[test]
fn members_of_a_new_group_that_start_together_read_no_history() {
    const EACH: u64 = 120;
    let topic = Rig::new("together", 3);
    topic.send(0..EACH);
    for round in 1..=if full_run() { 20 } else { 4 } {
        let rig = topic.another_group();
        moment();
        let members = thread::scope(|scope| {
            let starts = [(); 3].map(|()| scope.spawn(|| rig.seen.start(from_last(&rig))));
            starts.map(|start| start.join().unwrap())
        });
        settle(&rig, &members);
        let sent = round * EACH..(round + 1) * EACH;
        rig.send(sent.clone());
        rig.seen.wait_for(sent.clone());
        rig.wait_until_committed();
        members.into_iter().for_each(stop);
        rig.seen.ledger.assert_exactly_once(sent);
    }
}

#[test]
fn members_that_start_one_after_another_read_no_history_of_a_quiet_queue() {
    let rig = Rig::new("in-turn", 2);
    rig.send(0..100);
    moment();
    let queues = rig.cluster.queues(&rig.topic);
    let (quiet, busy) = queues.split_last().unwrap();
    let (mut members, mut next) = (Vec::new(), 100);
    for _ in 0..3 {
        members.push(rig.seen.start(from_last(&rig)));
        settle(&rig, &members);
        for queue in busy {
            rig.send_batches(queue, next..next + 10);
            next += 10;
        }
        rig.seen.wait_for(100..next);
    }
    members.into_iter().for_each(stop);

    // The quiet queue has had no message to commit, and must still remember where it began.
    rig.send_batches(quiet, next..next + 10);
    moment();
    rig.finish(rig.seen.start(from_last(&rig)), 100..next + 10);
}

/// Alone, Java would read all of a young topic. It finds the ends that our member has stored.
#[test]
fn a_java_member_that_joins_our_new_group_reads_no_history() {
    let rig = Rig::new("java-joins", 2);
    rig.send(0..100);
    moment();
    let ours = rig.seen.start(from_last(&rig));
    rig.wait_until_reading(&ours, 4);
    assert_nothing_before_100_is_read_beside_java(&rig, || ours);
}

/// Java stores no offset until it has consumed from a queue, or a pull has been held for 15 s. Only
/// 4.9 can be made to let Java start a young topic from its end.
#[test]
fn only_4x_our_member_that_joins_java_s_new_group_reads_no_history() {
    let rig = Rig::on(secured(), "java-first", 4);
    rig.send(0..100);
    moment();
    assert_nothing_before_100_is_read_beside_java(&rig, || {
        rig.seen.start(from_last(&rig).credentials(admin()))
    });
}

#[track_caller]
fn assert_nothing_before_100_is_read_beside_java(rig: &Rig<'_>, ours: impl FnOnce() -> Consumer) {
    let java = rig.java_member(&["--from", "last"]);
    let ours = ours();
    rig.wait_for_one_owner_each(|| vec![rig.held_by(&ours), java.assigned(&rig.topic)]);
    rig.wait_until_located(&ours);
    rig.send(100..200);
    rig.seen.wait_for(100..200);
    stop(ours);
    assert_eq!(java.kill().len(), 50);
    rig.seen.ledger.assert_exactly_once(100..200);
}
