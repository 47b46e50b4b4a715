//! Messages that are answered after their handler has returned.

use std::collections::BTreeSet;

use ringpull_core::bare::{Config, Outcome};
use ringpull_mock::{Message, code};

use crate::rig::{GROUP, Rig, TOPIC, config, numbered, queue, rigs};

/// A device that has the ticket of message 1, the second of five in the first queue.
fn hold_one(rig: &mut Rig, config: Config<'static>) {
    rig.store((0..5).map(numbered));
    let mut first = Some(Outcome::Later);
    rig.join(config, "*").log.decide =
        Box::new(move |number, _| first.take_if(|_| number == 1).unwrap_or(Outcome::Ack));
    rig.run_until("ticket", |rig| !rig.devices[0].log.tickets.is_empty());
}

#[test]
fn only_the_message_s_own_queue_waits_and_the_member_stays_in_its_group() {
    for mut rig in rigs() {
        hold_one(&mut rig, config("a"));
        let heartbeats = rig.cluster.model.request_count(code::HEARTBEAT);
        for number in 5..9 {
            rig.run_for(50_000);
            let (model, now) = (&mut rig.cluster.model, rig.cluster.now);
            model
                .publish_to(TOPIC, &queue(1), &numbered(number), now)
                .unwrap();
        }
        rig.run_for(1000);
        rig.assert_exactly_once([0, 5, 6, 7, 8]);
        assert_eq!(rig.committed(), Some(1));
        assert_eq!(
            rig.cluster.model.committed(GROUP, TOPIC, &queue(1)),
            Some(4)
        );
        assert!(rig.cluster.model.request_count(code::HEARTBEAT) > heartbeats + 4);

        assert!(rig.devices[0].answer(Outcome::Ack));
        rig.drain();
        assert_eq!(rig.devices[0].log.acknowledged[5..], [1, 2, 3, 4]);
        rig.assert_no_fault();
    }
}

#[test]
fn a_late_failure_is_retried_or_dead_lettered_and_a_second_answer_does_not_count() {
    for (mut rig, outcome) in rigs().zip([Outcome::Retry, Outcome::DeadLetter].into_iter().cycle())
    {
        hold_one(&mut rig, config("a"));
        let (_, ticket) = rig.devices[0].log.tickets[0];
        assert!(rig.devices[0].answer(outcome));
        assert!(!rig.devices[0].consumer.answer(ticket, Outcome::Ack));
        rig.drain();
        let dead = rig.dead_letters();
        assert_eq!(dead.len(), usize::from(outcome == Outcome::DeadLetter));
        rig.assert_exactly_once((0..5).filter(|number| !dead.contains(number)));
    }
}

#[test]
fn a_message_with_no_answer_in_time_is_retried_unless_its_time_is_renewed() {
    let mut rig = Rig::new(0);
    hold_one(&mut rig, config("a").answer_timeout_ms(20_000));
    let (_, ticket) = rig.devices[0].log.tickets[0];
    rig.run_for(15_000);
    assert!(rig.devices[0].consumer.answer(ticket, Outcome::Later));
    rig.run_for(15_000);
    rig.assert_exactly_once([0]);
    rig.drain();
    rig.assert_exactly_once(0..5);
    assert_eq!(rig.events("no answer in time").len(), 1);
    assert!(!rig.devices[0].answer(Outcome::Ack));
}

#[test]
fn leaving_waits_for_the_answer_but_not_for_ever() {
    for (wait_ms, counts, committed) in [(5000, true, 2), (11_000, false, 1)] {
        let mut rig = Rig::new(0);
        hold_one(&mut rig, config("a"));
        rig.devices[0].leave();
        rig.run_for(wait_ms);
        assert_eq!(rig.devices[0].answer(Outcome::Ack), counts);
        rig.run_until("leave", |rig| rig.devices[0].consumer.has_left());
        assert_eq!(rig.committed(), Some(committed));
    }
}

#[test]
fn entries_of_a_batch_are_answered_one_by_one() {
    let mut rig = Rig::new(1);
    rig.store([Message::inner_batch(&Vec::from_iter((0..4).map(numbered)))]);
    rig.join(config("a"), "*").log.decide = Box::new(|_, _| Outcome::Later);
    for _ in 0..4 {
        rig.run_until("ticket", |rig| !rig.devices[0].log.tickets.is_empty());
        assert!(rig.devices[0].answer(Outcome::Ack));
    }
    rig.drain();
    assert_eq!(rig.devices[0].log.acknowledged, [0, 1, 2, 3]);
}

#[test]
fn nothing_is_lost_to_late_answers_among_cuts_failures_and_changing_members() {
    for seed in 0..20 {
        let mut rig = Rig::new(seed);
        let mut random = rig.cluster.random.fork();
        rig.cluster.fail_some_requests(random.fork());
        rig.publish(0..100);
        for round in 0.. {
            if let Some(name) = ["a", "b"].get(round / 20).filter(|_| round % 20 == 0) {
                let mut choices = random.fork();
                let outcomes = [Outcome::Ack, Outcome::Later, Outcome::Later, Outcome::Retry];
                let device = rig.join(config(name).max_retries(1000), "*");
                device.log.decide = Box::new(move |_, _| choices.choice(outcomes).unwrap());
            }
            rig.run_for(random.u64(..500));
            if random.u8(..10) == 0 {
                rig.cluster.cut_all();
            }
            for device in &mut rig.devices {
                while !device.log.tickets.is_empty() && random.bool() {
                    device.answer(random.choice([Outcome::Ack, Outcome::Retry]).unwrap());
                }
            }
            if BTreeSet::from_iter(rig.acknowledged()).len() == 100 {
                break;
            }
            assert!(round < 2000, "seed {seed} stalled: {:#?}", rig.events(""));
        }
    }
}
