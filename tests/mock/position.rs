//! Where a queue starts, and what may move it.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use ringpull::{Outcome, Stall, StartFrom};
use ringpull_mock::{Action, Mock, code};
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::sync::{Latch, Notes, linger, pair};
use crate::rig::wire::{is_about_topic, pull_reply, pulled_offset, refusal};
use crate::rig::{GROUP, Rig, number, queue};

#[test]
fn last_skips_the_history_of_a_young_topic() {
    let rig = Rig::new(4);
    rig.publish(0..1000);
    let consumer = rig.record(rig.builder().start_from(StartFrom::Last));
    rig.publish(1000..1020);
    rig.finish(consumer, 1000..1020);
}

#[test]
fn a_time_starts_at_the_first_message_since() {
    let rig = Rig::new(2);
    rig.publish(0..100);
    sleep(Duration::from_millis(20));
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    sleep(Duration::from_millis(20));
    rig.publish(100..150);
    let consumer = rig.record(rig.builder().start_from(StartFrom::Timestamp(time)));
    rig.finish(consumer, 100..150);
}

#[test]
fn a_stored_offset_beats_the_start_position() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    rig.set_committed(40);
    let consumer = rig.record(rig.builder().start_from(StartFrom::Last));
    rig.finish(consumer, 40..100);
}

fn follows_a_reset(is_on_broker: bool) {
    let mock = Mock::builder().settings(|settings| settings.server_side_reset = is_on_broker);
    let rig = Rig::with(mock.start().unwrap(), 1);
    rig.publish(0..600);
    let ((late, hold_first), (repeat, hold_second)) = (pair::<Latch>(), pair::<Latch>());
    let (ledger, has_begun) = (rig.ledger.clone(), Notes::default());
    let consumer = rig.start(rig.builder(), move |message| {
        match number(message) {
            150 if has_begun.push(()) == 1 => hold_first.pass(),
            150 => hold_second.pass(),
            // Ends the first pass only after all before it.
            599 => wait_until("the rest", PATIENCE, || ledger.distinct() >= 598),
            _ => {}
        }
        Outcome::Ack
    });
    rig.wait_for_deliveries(599);
    rig.wait_for_commit(150);

    rig.mock
        .with_model(|model, now| model.reset_offset(GROUP, &rig.topic, &queue(0), 100, now))
        .unwrap();
    rig.publish(600..700);
    repeat.wait_for_arrivals(1);
    rig.wait_for_deliveries(699);
    // The handler from before the reset now acknowledges the very offset that is unfinished.
    late.open();
    rig.wait_for_deliveries(700);
    rig.wait_for_commit(150);
    linger();
    assert_eq!(rig.committed(), Some(150));

    repeat.open();
    rig.wait_until_committed();
    consumer.shutdown(PATIENCE).unwrap();
    assert!((0..100).all(|sequence| rig.ledger.deliveries_of(sequence) == 1));
    assert!((100..600).all(|sequence| rig.ledger.deliveries_of(sequence) == 2));
}

#[test]
fn a_reset_on_the_broker_is_followed_and_no_late_handler_undoes_it() {
    follows_a_reset(true);
}

#[test]
fn a_pushed_reset_is_followed_and_no_late_handler_undoes_it() {
    follows_a_reset(false);
}

#[test]
fn offset_moved_for_a_pull_sent_ahead_moves_nothing() {
    for claimed_end in [0, 90] {
        let rig = Rig::new(1);
        rig.publish(0..1000);
        let (refused, note) = pair::<Notes<u64>>();
        rig.mock.intercept(move |_, request| {
            match pulled_offset(request).filter(|_| note.len() == 0) {
                // Keeps the cursor behind the pull that is refused.
                Some(32) => Action::Delay(Duration::from_millis(100)),
                Some(offset @ 96..) => {
                    note.push(offset);
                    let reply = pull_reply(code::OFFSET_MOVED, claimed_end, claimed_end);
                    Action::Reply(reply.with_remark("OFFSET_OVERFLOW_BADLY"))
                }
                _ => Action::Pass,
            }
        });
        rig.finish(rig.record(rig.builder()), 0..1000);
        assert_eq!(refused.len(), 1);
    }
}

#[test]
fn a_queue_waits_while_its_offset_query_fails() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    rig.set_committed(40);
    let (queries, note) = pair::<Notes<()>>();
    rig.mock.intercept(move |_, request| {
        if !is_about_topic(request, code::QUERY_OFFSET) {
            return Action::Pass;
        }
        match note.push(()) {
            1 => Action::Close,
            // A success without an offset.
            2 => refusal(code::SUCCESS, ""),
            _ => refusal(code::SYSTEM_ERROR, "not now"),
        }
    });
    let consumer = rig.record(rig.builder());
    queries.wait_for(4);
    rig.wait_for_queue(&consumer, |queue| queue.stall == Some(Stall::Refused(1)));
    assert_eq!((rig.ledger.distinct(), rig.committed()), (0, Some(40)));
    rig.mock.stop_intercepting();
    rig.finish(consumer, 40..100);
}

#[test]
fn an_offset_below_the_minimum_moves_up_and_the_gap_is_reported() {
    let rig = Rig::logged(1);
    rig.publish(0..100);
    rig.set_committed(10);
    (rig.mock).with_model(|model, _| model.set_min_offset(&rig.topic, &queue(0), 60));
    rig.finish(rig.record(rig.builder()), 60..100);
    rig.wait_for_log(&["no messages at these offsets", "from=10 to=60"]);
}

#[test]
fn an_offset_past_the_end_restarts_at_the_oldest_message() {
    let rig = Rig::logged(1);
    rig.publish(0..10);
    rig.set_committed(500);
    let consumer = rig.record(rig.builder());
    rig.wait_for_log(&["replaced or cut short", "from=500 to=0"]);
    rig.publish(10..20);
    rig.finish(consumer, 0..20);
}
