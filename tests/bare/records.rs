//! Delivery, retries, and records that cannot be delivered.

use ringpull_core::bare::{Outcome, Stall, Undeliverable};
use ringpull_core::unstable::wire::sys_flag;
use ringpull_mock::{Frame, Message, code};
use ringpull_tests::numbered_body;

use crate::rig::{Fate, Rig, config, numbered, rigs};

fn sized(number: u64, size: usize) -> Message {
    Message::new(numbered_body(number, size))
}

fn batch(numbers: std::ops::Range<u64>) -> Message {
    Message::inner_batch(&Vec::from_iter(numbers.map(numbered)))
}

/// Good messages at the even offsets, and one of each defect at the odd ones.
fn store_defects(rig: &mut Rig) {
    rig.store([
        numbered(0),
        sized(1, 20_000),
        numbered(2),
        numbered(3).with_sys_flag(sys_flag::COMPRESSED),
        numbered(4),
        numbered(5).with_bad_crc(),
        numbered(6),
        numbered(7).with_property("long", &"x".repeat(2000)),
        numbered(8),
    ]);
}

fn fail_first_delivery(of: fn(u64) -> bool) -> Box<dyn FnMut(u64, u32) -> Outcome> {
    Box::new(move |number, times| match of(number) && times == 0 {
        true => Outcome::Retry,
        false => Outcome::Ack,
    })
}

#[test]
fn a_backlog_and_live_messages_arrive_once_and_are_committed() {
    for mut rig in rigs() {
        rig.publish(0..200);
        rig.join(config("a"), "*");
        rig.drain();
        rig.run_for(60_000);
        rig.publish(200..210);
        rig.drain();
        rig.assert_exactly_once(0..210);
        rig.assert_no_fault();
    }
}

#[test]
fn tags_are_compared_and_not_only_their_hashes() {
    for mut rig in rigs() {
        // "Aa" and "BB" have the same hash.
        let tags = ["Aa", "BB", "other"];
        rig.store((0..90).map(|number| numbered(number).with_tag(tags[number as usize % 3])));
        rig.join(config("a"), "Aa || unused");
        rig.drain();
        rig.assert_exactly_once((0..90).step_by(3));
        rig.assert_no_fault();
    }
}

#[test]
fn every_size_around_the_buffer_is_delivered_or_dead_lettered() {
    for mut rig in rigs() {
        rig.store((0..250).map(|number| sized(number, 250 + number as usize)));
        let model = &rig.cluster.model;
        let size = |offset| model.record("commands", &crate::rig::queue(0), offset);
        let fitting = (0..250)
            .filter(|&at| size(at).unwrap().len() <= 512)
            .count() as u64;
        assert!((1..250).contains(&fitting));
        rig.join(config("a"), "*");
        rig.drain();
        rig.assert_exactly_once(0..fitting);
        assert_eq!(rig.dead_letters(), Vec::from_iter(fitting..250));
    }
}

#[test]
fn failed_messages_come_back_through_the_retry_topic() {
    for mut rig in rigs() {
        rig.publish(0..100);
        rig.join(config("a"), "*").log.decide = fail_first_delivery(|number| number % 3 != 0);
        rig.drain();
        rig.assert_exactly_once(0..100);
        rig.assert_no_fault();
    }
}

#[test]
fn a_message_is_dead_lettered_at_the_limit_or_on_request() {
    let mut rig = Rig::new(0);
    rig.publish(0..3);
    let outcomes = [Outcome::Ack, Outcome::DeadLetter, Outcome::RetryAtLevel(1)];
    let device = rig.join(config("a").max_retries(2), "*");
    device.log.decide = Box::new(move |number, _| outcomes[number as usize]);
    rig.drain();
    assert_eq!(rig.dead_letters(), [1, 2]);
    assert_eq!(rig.cluster.model.messages(crate::rig::RETRY_TOPIC).len(), 2);
}

#[test]
fn a_refused_send_back_holds_the_offset_and_is_repeated() {
    for mut rig in rigs() {
        // The device never holds a record this large, so only the broker can copy it.
        let large = numbered(5).with_property("note", &"x".repeat(1000));
        rig.store(
            (0..5)
                .map(numbered)
                .chain([large])
                .chain((6..40).map(numbered)),
        );
        rig.cluster.intercept = Box::new(|request| match request.code {
            code::SEND_BACK => Fate::Reply(Frame::new(code::SYSTEM_ERROR)),
            _ => Fate::Pass,
        });
        rig.join(config("a"), "*");
        rig.run_for(30_000);
        assert_eq!(rig.committed(), Some(5));
        assert!(rig.events("send-back").len() > 2);

        rig.cluster.intercept = Box::new(|_| Fate::Pass);
        rig.drain();
        rig.assert_exactly_once((0..40).filter(|&number| number != 5));
        assert_eq!(rig.dead_letters(), [5]);
    }
}

#[test]
fn defects_are_reported_and_dead_lettered() {
    for mut rig in rigs() {
        store_defects(&mut rig);
        rig.join(config("a"), "*");
        rig.drain();
        rig.assert_exactly_once([0, 2, 4, 6, 8]);
        assert_eq!(rig.dead_letters(), [1, 3, 5, 7]);
        let defects = ["TooLarge", "Compressed", "BadChecksum"];
        assert_eq!(defects.map(|defect| rig.events(defect).len()), [2, 1, 1]);
    }
}

#[test]
fn skipped_defects_are_still_reported() {
    let mut rig = Rig::new(0);
    store_defects(&mut rig);
    rig.join(config("a").undeliverable(Undeliverable::Skip), "*");
    rig.drain();
    rig.assert_exactly_once([0, 2, 4, 6, 8]);
    assert_eq!(rig.events("Undeliverable").len(), 4);
    assert!(rig.dead_letters().is_empty());
}

#[test]
fn a_queue_can_stop_before_a_defect() {
    let mut rig = Rig::new(0);
    store_defects(&mut rig);
    rig.join(config("a").undeliverable(Undeliverable::Stop), "*");
    rig.run_for(30_000);
    rig.assert_exactly_once([0]);
    assert_eq!(rig.committed(), Some(1));
    assert_eq!(rig.events("Undeliverable").len(), 1);
    let stalls = rig.devices[0].consumer.queues().filter_map(|it| it.stall);
    assert_eq!(Vec::from_iter(stalls), [Stall::Halted(1)]);
}

#[test]
fn inner_batches_are_unpacked_and_their_entries_retried() {
    for mut rig in rigs() {
        rig.store([batch(0..5), numbered(5), batch(6..12)]);
        rig.join(config("a"), "*").log.decide = fail_first_delivery(|number| number % 4 != 0);
        rig.drain();
        rig.assert_exactly_once(0..12);
        rig.assert_no_fault();
    }
}

#[test]
fn an_entry_whose_copy_is_refused_is_fetched_again() {
    for mut rig in rigs() {
        rig.store([batch(0..5), numbered(5)]);
        rig.cluster.intercept = Box::new(|request| match request.code {
            code::SEND => Fate::Reply(Frame::new(code::SYSTEM_ERROR)),
            _ => Fate::Pass,
        });
        let mut failures = [Outcome::DeadLetter, Outcome::Retry].into_iter();
        rig.join(config("a"), "*").log.decide = Box::new(move |number, _| {
            let failure = (number == 2).then(|| failures.next());
            failure.flatten().unwrap_or(Outcome::Ack)
        });
        rig.drain();
        rig.assert_none_lost(0..6);
        assert_eq!(rig.events("retry copy").len(), 2);
    }
}

#[test]
fn an_oversized_batch_is_skipped_or_leaves_a_notice_among_the_dead_letters() {
    let cases = [
        (Undeliverable::Skip, vec![]),
        // A broker refuses to send a batch back.
        (Undeliverable::DeadLetter, vec!["commands broker-a 0 1"]),
    ];
    for (policy, notices) in cases {
        let mut rig = Rig::new(1);
        rig.store([numbered(0), batch(1..51), numbered(51)]);
        rig.join(config("a").undeliverable(policy), "*");
        rig.drain();
        rig.assert_exactly_once([0, 51]);
        assert_eq!(rig.committed(), Some(52));
        assert_eq!(rig.events("TooLarge").len(), 1);
        let dead = rig.cluster.model.messages("%DLQ%devices");
        let origins = dead
            .iter()
            .filter_map(|(_, _, it)| it.property("RINGPULL_ORIGIN"));
        assert_eq!(Vec::from_iter(origins), notices);
    }
}
