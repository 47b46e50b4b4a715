//! A topic that is deleted and made again under a running member, so that its offsets start afresh.

use std::thread;
use std::time::Duration;

use ringpull::{Order, StartFrom};

use crate::log;
use crate::rig::{READ_WRITE, Rig, side_by_side, stop};

const READ_BEFORE: u64 = 100;

/// Longer than a member takes to refresh its routes and to probe an idle queue.
const A_WHILE: Duration = Duration::from_secs(7);

#[derive(Clone, Copy, Debug)]
enum Reader {
    Concurrent,
    Orderly,
    Broadcasting,
    /// It is paused from before the deletion until the new topic is filled.
    Paused,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    reader: Reader,
    gone_for: Duration,
    empty_for: Duration,
    sent: u64,
}

fn rebuild(case: Case) {
    let (rig, dir) = (Rig::single("rebuilt"), tempfile::tempdir().unwrap());
    let builder = rig.builder().start_from(StartFrom::Last);
    let consumer = rig.seen.start(match case.reader {
        Reader::Concurrent | Reader::Paused => builder,
        Reader::Orderly => builder.order(Order::Orderly),
        Reader::Broadcasting => builder.broadcast().offset_dir(dir.path()),
    });
    let wait_for_commit = |offset| {
        rig.wait_for_queue(&consumer, "the commit", |queue| {
            queue.committed_offset == Some(offset)
        });
    };
    wait_for_commit(0);
    rig.send(0..READ_BEFORE);
    wait_for_commit(READ_BEFORE);
    if matches!(case.reader, Reader::Paused) {
        consumer.pause();
    }

    rig.cluster.delete_topic(&rig.topic);
    thread::sleep(case.gone_for);
    rig.configure_topic("broker-a", 1, READ_WRITE);
    thread::sleep(case.empty_for);
    let end = READ_BEFORE + case.sent;
    rig.send_batches(&rig.first_queue(), READ_BEFORE..end);
    assert_eq!(rig.cluster.end_offset(&rig.first_queue()), case.sent);
    consumer.resume();

    rig.seen.wait_for(0..end);
    wait_for_commit(case.sent);
    stop(consumer);
    log::wait_for_line(&["WARN", "replaced", &rig.topic]);
}

/// The new queue ends before the old position, at it, and past it.
fn rebuild_in_every_way(gone_for: Duration, empty_for: Duration) {
    let ways = [
        (Reader::Concurrent, 10),
        (Reader::Concurrent, READ_BEFORE),
        (Reader::Concurrent, 150),
        (Reader::Orderly, 150),
        (Reader::Broadcasting, 150),
        (Reader::Paused, 150),
    ];
    let cases = ways.map(|(reader, sent)| Case {
        reader,
        gone_for,
        empty_for,
        sent,
    });
    side_by_side(cases, rebuild);
}

#[test]
fn a_topic_that_is_filled_as_soon_as_it_is_back_is_read_from_its_first_message() {
    rebuild_in_every_way(A_WHILE, Duration::ZERO);
}

#[test]
fn a_topic_that_is_filled_later_is_read_from_its_first_message() {
    rebuild_in_every_way(A_WHILE, A_WHILE);
}

/// No request is refused. A pull that was held all the while is answered from the new queue, and 4.9
/// even keeps the group's offset.
#[test]
fn a_topic_that_is_replaced_between_two_requests_is_read_from_its_first_message() {
    rebuild_in_every_way(Duration::ZERO, Duration::ZERO);
}
