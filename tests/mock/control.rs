//! Changing a consumer while it runs, and hearing of its queues.

use ringpull::allocation::{AllocationError, Share, Strategy};
use ringpull::{Error, Outcome, QueueEvent, Stall, StartFrom};
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::sync::{Latch, Notes, linger, pair};
use crate::rig::{GROUP, Rig, TOPIC, numbered};

#[test]
fn a_topic_can_be_subscribed_dropped_and_taken_up_again() {
    let rig = Rig::new(2);
    let consumer =
        rig.record(ringpull::Consumer::builder(GROUP).name_server(rig.mock.name_server()));
    rig.publish(1000..1010);
    consumer.subscribe(TOPIC, "*").unwrap();
    rig.publish(0..100);
    rig.ledger.wait_for_all(0..100, PATIENCE);

    consumer.unsubscribe(TOPIC);
    rig.wait_until_reading(&consumer, 0);
    assert_eq!(rig.mock.backlog(GROUP, TOPIC), 0);
    rig.publish(100..200);
    linger();
    assert_eq!(rig.ledger.distinct(), 100);

    consumer.subscribe(TOPIC, "*").unwrap();
    rig.finish(consumer, 0..200);
}

#[test]
fn subscribing_back_and_forth_under_load_repeats_nothing() {
    let rig = Rig::new(4);
    let consumer = rig.record(rig.builder());
    for round in 0..20 {
        rig.publish(round * 200..(round + 1) * 200);
        consumer.unsubscribe(TOPIC);
        consumer.subscribe(TOPIC, "*").unwrap();
    }
    rig.finish(consumer, 0..4000);
}

#[test]
fn a_new_filter_applies_to_what_is_sent_after_it() {
    let rig = Rig::new(2);
    let consumer = rig.record(rig.member().subscribe(TOPIC, "paid"));
    for (wanted, other, sequences) in [("paid", "refunded", 0..10), ("refunded", "paid", 10..20)] {
        consumer.subscribe(TOPIC, wanted).unwrap();
        // Sends take turns between the two queues. Each must end with a wanted message, or the next
        // filter might rightly find one that this filter had not passed yet.
        for sequence in sequences.clone().step_by(2) {
            rig.send(&numbered(1000).with_tag(other));
            rig.send(&numbered(1000).with_tag(other));
            rig.send(&numbered(sequence).with_tag(wanted));
            rig.send(&numbered(sequence + 1).with_tag(wanted));
        }
        rig.ledger.wait_for_all(sequences, PATIENCE);
    }
    rig.finish(consumer, 0..20);
}

#[test]
fn a_change_of_filter_waits_for_a_loop_that_still_has_the_old_one() {
    let rig = Rig::new(1);
    let (latch, hold) = pair::<Latch>();
    let consumer = rig.start(rig.builder().inline(), move |_| {
        hold.pass();
        Outcome::Ack
    });
    rig.publish(0..1);
    latch.wait_for_arrivals(1);
    let has_returned_early = std::thread::scope(|scope| {
        let change = scope.spawn(|| consumer.subscribe(TOPIC, "paid").unwrap());
        linger();
        let has_returned = change.is_finished();
        latch.open();
        has_returned
    });
    assert!(!has_returned_early);
    rig.send(&numbered(1000).with_tag("refunded"));
    rig.send(&numbered(1).with_tag("paid"));
    rig.finish(consumer, 0..2);
}

#[test]
fn a_refused_subscription_leaves_the_earlier_one_standing() {
    let rig = Rig::new(2);
    let consumer = rig.record(rig.builder().start_from(StartFrom::Last));
    rig.publish(0..10);
    let refused = consumer.subscribe_sql(TOPIC, "price > 1");
    assert!(matches!(refused, Err(Error::SqlDisabled(_))), "{refused:?}");
    let illegal = consumer.subscribe("a b", "*");
    assert!(matches!(illegal, Err(Error::Invalid { .. })), "{illegal:?}");
    rig.publish(10..20);
    rig.finish(consumer, 0..20);
}

#[test]
fn a_paused_member_keeps_its_queues_and_resumes_where_it_was() {
    let rig = Rig::new(2);
    let consumer = rig.record(rig.builder());
    rig.publish(0..100);
    rig.ledger.wait_for_all(0..100, PATIENCE);
    consumer.pause();
    rig.publish(100..200);
    wait_until("both queues to say so", PATIENCE, || {
        let stalls = rig.queues(&consumer).into_iter().map(|queue| queue.stall);
        stalls.eq([Some(Stall::Paused); 2])
    });
    linger();
    assert_eq!(rig.ledger.distinct(), 100);
    consumer.resume();
    rig.finish(consumer, 0..200);
}

#[test]
fn the_listener_hears_of_a_queue_before_its_first_message_and_after_its_last() {
    let rig = Rig::new(4);
    rig.publish(0..100);
    let (story, note) = pair::<Notes<(u32, char)>>();
    let listen = note.clone();
    let builder = rig.builder().on_queue_event(move |event| match event {
        QueueEvent::Assigned(queue) if queue.topic() == TOPIC => {
            listen.push((queue.id(), '('));
        }
        QueueEvent::Revoked(queue) if queue.topic() == TOPIC => {
            listen.push((queue.id(), ')'));
        }
        _ => {}
    });
    let first = rig.start(builder.instance_name("a"), move |message| {
        note.push((message.queue().id(), 'm'));
        Outcome::Ack
    });
    rig.ledger.wait_for_all(0..100, PATIENCE);
    let second = rig.record(rig.builder().instance_name("b"));
    rig.wait_until_reading(&second, 2);
    second.shutdown(PATIENCE).unwrap();
    rig.publish(100..200);
    rig.finish(first, 0..200);

    for (id, expected) in (0..).zip(["(m)", "(m)", "(m)(m)", "(m)(m)"]) {
        let mut marks = story.all();
        marks.retain(|(queue, _)| *queue == id);
        marks.dedup_by(|a, b| a == b && a.1 == 'm');
        assert_eq!(String::from_iter(marks.iter().map(|mark| mark.1)), expected);
    }
}

#[test]
fn a_listener_that_panics_stops_nothing() {
    let rig = Rig::logged(2);
    rig.publish(0..10);
    let builder = rig.builder().on_queue_event(|_| panic!("on purpose"));
    rig.finish(rig.record(builder), 0..10);
    rig.wait_for_log(&["listener panicked"]);
}

struct Own(fn(usize, &mut dyn FnMut(usize)));

impl Strategy for Own {
    fn name(&self) -> &str {
        "OWN"
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        self.0(share.queues().len(), take);
        Ok(())
    }
}

#[test]
fn a_strategy_of_ones_own_decides_the_share_and_its_slips_do_no_harm() {
    let rig = Rig::new(6);
    let odd_ones = Own(|_, take| [1, 3, 5, 5, 6, usize::MAX].into_iter().for_each(take));
    let consumer = rig.record(rig.builder().strategy(odd_ones));
    rig.wait_until_reading(&consumer, 3);
    let queues = rig.queues(&consumer);
    assert!(queues.iter().map(|stats| stats.queue.id()).eq([1, 3, 5]));
}

#[test]
fn a_strategy_that_panics_is_reported_and_takes_nothing() {
    let rig = Rig::logged(6);
    let broken = Own(|queues, take| {
        take(0);
        assert!(queues < 6, "on purpose");
    });
    let consumer = rig.record(rig.builder().strategy(broken));
    rig.wait_for_log(&["the strategy panicked"]);
    linger();
    assert_eq!(rig.queues(&consumer).len(), 0);
    consumer.shutdown(PATIENCE).unwrap();
}

#[test]
fn two_loops_share_the_queues() {
    let mask = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..1024).filter(|&cpu| mask.is_set(cpu)).take(2));
    let rig = Rig::new(8);
    rig.publish(0..2000);
    let (loops, note) = pair::<Notes<std::thread::ThreadId>>();
    let consumer = rig.start(rig.builder().cores(cpus.clone()).inline(), move |_| {
        note.push(std::thread::current().id());
        Outcome::Ack
    });
    rig.finish(consumer, 0..2000);
    let loops = std::collections::HashSet::<_>::from_iter(loops.all());
    assert_eq!(loops.len(), cpus.len());
}
