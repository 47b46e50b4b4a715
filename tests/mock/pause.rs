//! Pauses stop delivery: of everything, of a topic with its retries, or of a queue.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ringpull::{Builder, Consumer, Handle, Message, Order, Outcome, Stall};
use ringpull_tests::{PATIENCE, numbered_body, wait_until};

use crate::rig::sync::{Latch, Notes, linger, pair};
use crate::rig::{GROUP, RETRIES, Rig, TOPIC, number, numbered, queue};

const OTHER: &str = "refunds";
const ORDERS: [Order; 4] = [
    Order::Concurrent,
    Order::Serial,
    Order::Orderly,
    Order::PerKey,
];

/// Starts a consumer whose handler is given its handle too.
fn start_steering(
    rig: &Rig,
    builder: Builder,
    decide: impl Fn(&Handle, &Message<'_>) -> Outcome + Send + Sync + 'static,
) -> Consumer {
    let (handle, known) = pair::<Arc<OnceLock<Handle>>>();
    let consumer = rig.start(builder, move |message| decide(known.wait(), message));
    handle.get_or_init(|| consumer.handle());
    consumer
}

fn with_other_topic(rig: &Rig) -> Builder {
    rig.mock.create_topic(OTHER, 1).unwrap();
    rig.builder().subscribe(OTHER, "*")
}

fn publish_other(rig: &Rig, sequences: std::ops::Range<u64>) {
    sequences.for_each(|it| _ = rig.mock.publish(OTHER, &numbered(it)).unwrap());
}

#[test]
fn no_message_starts_after_a_pause_and_order_holds_across_it() {
    for (order, is_inline) in ORDERS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let rig = Rig::new(1);
        rig.publish(0..2000);
        // Every other message behind the pause has the one key. The rest may pass those.
        let has_key = |sequence: u64| sequence >= 50 && sequence.is_multiple_of(2);
        let builder = match order {
            Order::PerKey => {
                (rig.builder()).order_by_key(move |it| has_key(number(it)).then_some(b"key"))
            }
            _ => rig.builder().order(order),
        };
        let builder = if is_inline {
            builder.inline()
        } else {
            builder.workers(1)
        };
        let (seen, note) = pair::<Notes<u64>>();
        let consumer = start_steering(&rig, builder, move |handle, message| {
            if note.push(number(message)) == 50 {
                handle.pause();
            }
            Outcome::Ack
        });
        rig.wait_for_commit(50);
        rig.wait_for_queue(&consumer, |queue| queue.stall == Some(Stall::Paused));
        assert_eq!(seen.len(), 50, "{order:?}");
        consumer.resume();
        rig.finish(consumer, 0..2000);
        let mut ordered = seen.all();
        ordered.retain(|&sequence| order != Order::PerKey || has_key(sequence));
        assert!(ordered.is_sorted(), "{order:?}, inline {is_inline}");
    }
}

#[test]
fn pausing_and_resuming_under_load_loses_and_repeats_nothing() {
    for order in ORDERS {
        let rig = Rig::new(3);
        rig.publish(0..10_000);
        let consumer = rig.record(rig.builder().order(order).memory_budget(1 << 20));
        let handle = consumer.handle();
        let first = handle.queue(TOPIC, "broker-a", 0);
        wait_until("all messages", PATIENCE, || {
            for _ in 0..20 {
                handle.pause_topic(TOPIC);
                handle.pause_queue(&first);
                std::thread::yield_now();
                handle.resume_topic(TOPIC);
                handle.resume_queue(&first);
                std::thread::yield_now();
            }
            rig.ledger.distinct() == 10_000
        });
        rig.finish(consumer, 0..10_000);
    }
}

#[test]
fn a_stream_gives_nothing_while_paused() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.unwrap().block_on(async {
        let (consumer, mut messages) = rig.builder().start_stream().await.unwrap();
        for offset in 0..100 {
            if [10, 31].contains(&offset) {
                consumer.pause();
                let early = tokio::time::timeout(Duration::from_millis(200), messages.recv());
                assert!(early.await.is_err());
                consumer.resume();
            }
            let ticket = messages.recv().await.unwrap();
            assert_eq!(ticket.message().queue_offset(), offset);
            ticket.ack();
        }
    });
}

#[test]
fn async_handlers_get_nothing_while_paused() {
    let rig = Rig::new(1);
    rig.publish(0..2000);
    let (handle, known) = pair::<Arc<OnceLock<Handle>>>();
    let ledger = rig.ledger.clone();
    let started = rig.builder().start_local(move |_| {
        let (known, ledger) = (known.clone(), ledger.clone());
        async move |message: &Message<'_>| {
            ledger.record(number(message));
            if ledger.distinct() == 50 {
                known.wait().pause_topic(TOPIC);
            }
            glommio::timer::sleep(Duration::from_millis(1)).await;
            Outcome::Ack
        }
    });
    let consumer = started.unwrap();
    handle.get_or_init(|| consumer.handle());
    rig.wait_for_queue(&consumer, |queue| queue.acked >= 50);
    linger();
    assert_eq!(rig.ledger.distinct(), 50);
    consumer.handle().resume_topic(TOPIC);
    rig.finish(consumer, 0..2000);
}

#[test]
fn a_released_message_waits_with_no_attempt_counted_and_no_time_out() {
    for order in ORDERS {
        let rig = Rig::new(1);
        rig.publish(0..100);
        let (counts, note) = pair::<Notes<u32>>();
        let builder = rig.builder().order(order).workers(1);
        let builder = builder
            .consume_timeout(Duration::from_millis(600))
            .suspend(PATIENCE);
        let consumer = start_steering(&rig, builder, move |handle, message| {
            if note.push(message.reconsume_times()) > 1 {
                return Outcome::Ack;
            }
            handle.pause_topic(message.topic());
            Outcome::Release
        });
        counts.wait_for(1);
        // The others never time out, whatever they wait for.
        let rounds = if order == Order::Concurrent { 4 } else { 1 };
        (0..rounds).for_each(|_| linger());
        assert_eq!((counts.len(), rig.queues(&consumer)[0].failed), (1, 0));
        consumer.handle().resume_topic(TOPIC);
        rig.finish(consumer, 0..100);
        assert_eq!(counts.all(), [0; 101]);
    }
}

#[test]
fn pauses_overlap_and_concern_only_what_they_name() {
    let rig = Rig::new(2);
    let consumer = rig.record(with_other_topic(&rig));
    let handle = consumer.handle();
    let [first, second] = [0, 1].map(|id| handle.queue(TOPIC, "broker-a", id));
    handle.pause_topic(TOPIC);
    handle.pause_queue(&first);
    publish_other(&rig, 0..10);
    rig.publish_to(&queue(1), 10..20);
    rig.publish_to(&queue(0), 20..30);
    let expect_only = |end| {
        rig.ledger.wait_for_all(0..end, PATIENCE);
        linger();
        rig.ledger.assert_exactly_once(0..end);
    };
    handle.resume();
    expect_only(10);
    handle.resume_topic(TOPIC);
    expect_only(20);
    assert!(handle.is_paused(&first) && !handle.is_paused(&second));
    handle.resume_queue(&first);
    rig.finish(consumer, 0..30);
}

/// Every message fails once, and the topic is paused once all of its `paused` have. Returns when the
/// other topic's ten retries, which lie behind those, are handled.
fn fail_once_and_pause(rig: &Rig, builder: Builder, paused: u64) -> (Consumer, Notes<u32>) {
    let (counts, note) = pair::<Notes<u32>>();
    let failed = Notes::default();
    let consumer = start_steering(rig, builder, move |handle, message| {
        if message.reconsume_times() > 0 {
            note.push(message.reconsume_times());
            return Outcome::Ack;
        }
        if failed.push(()) as u64 == paused {
            handle.pause_topic(TOPIC);
        }
        Outcome::Retry
    });
    let retries = consumer.handle().queue(RETRIES, "broker-a", 0);
    consumer.handle().pause_queue(&retries);
    rig.publish(10..10 + paused);
    rig.wait_until_committed();
    publish_other(rig, 0..10);
    consumer.handle().resume_queue(&retries);
    rig.ledger.wait_for_all(0..10, PATIENCE);
    linger();
    rig.ledger.assert_exactly_once(0..10);
    (consumer, counts)
}

#[test]
fn a_paused_topics_retries_wait_and_let_those_of_others_pass() {
    // More of them than the retry queue may hold, in the last two cases.
    for (order, paused) in [
        (Order::Concurrent, 5),
        (Order::Concurrent, 200),
        (Order::Serial, 20),
    ] {
        let rig = Rig::new(1);
        let builder = with_other_topic(&rig)
            .order(order)
            .max_buffered(40)
            .max_retries(1);
        let (consumer, counts) = fail_once_and_pause(&rig, builder, paused);
        if paused == 5 {
            assert_eq!(rig.mock.messages(RETRIES).len(), 15, "they wait in place");
        }
        consumer.handle().resume_topic(TOPIC);
        rig.finish(consumer, 0..10 + paused);
        assert!(
            counts.all().iter().all(|&count| count == 1),
            "{counts:?}",
            counts = counts.all()
        );
    }
}

#[test]
fn a_shutdown_with_retries_paused_repeats_none_that_passed_them() {
    let rig = Rig::new(1);
    let (consumer, _) = fail_once_and_pause(&rig, with_other_topic(&rig), 5);
    consumer.shutdown(PATIENCE).unwrap();
    let next = rig.start(with_other_topic(&rig), |message| {
        assert_eq!(message.reconsume_times(), 1);
        Outcome::Ack
    });
    wait_until("the retries", PATIENCE, || {
        rig.mock.backlog(GROUP, RETRIES) == 0
    });
    rig.finish(next, 0..15);
}

#[test]
fn a_shutdown_while_paused_delivers_nothing_and_repeats_nothing() {
    let rig = Rig::new(1);
    rig.publish(0..500);
    let (latch, hold) = pair::<Latch>();
    let ledger = rig.ledger.clone();
    // Later messages finish while the first is with its handler, which then leaves a gap.
    let consumer = start_steering(&rig, rig.builder().workers(2), move |handle, message| {
        if number(message) == 0 {
            hold.pass();
            return Outcome::Release;
        } else if ledger.distinct() == 39 {
            handle.pause();
            hold.open();
        }
        Outcome::Ack
    });
    latch.wait_for_arrivals(1);
    rig.wait_for_deliveries(40);
    consumer.shutdown(PATIENCE).unwrap();
    assert_eq!(rig.ledger.distinct(), 40);
    rig.finish(rig.record(rig.builder()), 0..500);
}

#[test]
fn a_pause_outlasts_rebalances() {
    let rig = Rig::new(2);
    let consumer = rig.record(rig.builder());
    let handle = consumer.handle();
    let queues = [0, 1].map(|id| handle.queue(TOPIC, "broker-a", id));
    queues.iter().for_each(|queue| handle.pause_queue(queue));
    let visitor = rig.record(rig.builder());
    wait_until("a queue to move", PATIENCE, || {
        rig.queues(&consumer).len() == 1
    });
    visitor.shutdown(PATIENCE).unwrap();
    rig.publish(0..100);
    wait_until("it to return, paused", PATIENCE, || {
        let stalls = rig.queues(&consumer).into_iter().map(|queue| queue.stall);
        stalls.eq([Some(Stall::Paused); 2])
    });
    assert_eq!(rig.ledger.distinct(), 0);
    queues.iter().for_each(|queue| handle.resume_queue(queue));
    rig.finish(consumer, 0..100);
}

#[test]
fn a_paused_topic_gives_back_the_memory_that_others_need() {
    const BUDGET: usize = 2 << 20;
    for order in ORDERS {
        let rig = Rig::new(4);
        for sequence in 0..1000 {
            rig.send(&ringpull_mock::Message::new(numbered_body(sequence, 4000)));
        }
        let (latch, hold) = pair::<Latch>();
        let is_first = AtomicBool::new(true);
        let builder = rig.builder().order(order).workers(1).memory_budget(BUDGET);
        let consumer = rig.start(builder, move |_| {
            is_first.swap(false, SeqCst).then(|| hold.pass());
            Outcome::Ack
        });
        let used = || consumer.stats().memory_used;
        wait_until("the budget to fill", PATIENCE, || used() > BUDGET / 2);
        consumer.handle().pause_topic(TOPIC);
        latch.open();
        wait_until("memory to be given back", PATIENCE, || {
            used() < BUDGET * 3 / 8
        });
        consumer.handle().resume_topic(TOPIC);
        rig.finish(consumer, 0..1000);
    }
}
