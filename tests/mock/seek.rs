//! Seeks, the start hook, and the event before a drain.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringpull::{
    Consumer, Error, Health, MessageQueue, Order, Outcome, Problem, QueueEvent, SeekError,
    StartFrom, Ticket, Tickets,
};
use ringpull_mock::{Action, Frame, code};
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::sync::{Latch, Notes, linger, pair};
use crate::rig::{GROUP, Rig, TOPIC, number, queue};

fn first_queue(consumer: &Consumer) -> MessageQueue {
    consumer.handle().queue(TOPIC, "broker-a", 0)
}

fn seek(consumer: &Consumer, to: StartFrom) -> Result<u64, SeekError> {
    consumer
        .handle()
        .seek(&first_queue(consumer), to)?
        .wait(PATIENCE)
}

/// A consumer that has read 100 messages, one at a time, and what it reads from then on.
fn caught_up(rig: &Rig, order: Order) -> (Consumer, Notes<u64>) {
    let (seen, note) = pair::<Notes<u64>>();
    let consumer = rig.start(rig.builder().order(order).workers(1), move |message| {
        note.push(number(message));
        Outcome::Ack
    });
    rig.wait_for_commit(100);
    seen.take();
    (consumer, seen)
}

#[test]
fn a_seek_goes_to_an_offset_a_time_the_first_or_the_last() {
    for order in [Order::Concurrent, Order::Orderly] {
        let rig = Rig::new(1);
        rig.publish(0..70);
        std::thread::sleep(Duration::from_millis(5));
        let time_ms = rig.mock.with_model(|_, now_ms| now_ms as i64);
        rig.publish(70..100);
        let (consumer, seen) = caught_up(&rig, order);
        rig.mock.set_min_offset(TOPIC, &queue(0), 20);
        for (to, first) in [
            (StartFrom::Offset(60), 60),
            (StartFrom::Timestamp(time_ms), 70),
            (StartFrom::First, 20),
            (StartFrom::Offset(3), 20),
        ] {
            assert!(seek(&consumer, to).unwrap() <= first);
            seen.wait_for(100 - first as usize);
            assert_eq!(seen.take(), Vec::from_iter(first..100), "{to:?}");
        }
        consumer.pause();
        rig.publish(100..150);
        assert_eq!(seek(&consumer, StartFrom::Last), Ok(150));
        assert_eq!(rig.committed(), Some(150));
        consumer.resume();
        rig.publish(150..151);
        rig.wait_for_commit(151);
        assert_eq!(seen.take(), [150]);
    }
}

#[test]
fn late_answers_do_not_undo_a_seek() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    let (tickets, keep) = pair::<Notes<Ticket>>();
    let handler = move || {
        let keep = keep.clone();
        Tickets(move |ticket| _ = keep.push(ticket))
    };
    let consumer = rig.builder().workers(1).start_with(handler).unwrap();
    tickets.wait_for(100);
    let mut early = tickets.take().into_iter();
    // The commit of these is still on its way when the seek comes.
    let commits = rig.mock.request_count(code::COMMIT);
    (rig.mock).intercept_once(code::COMMIT, Action::Delay(Duration::from_millis(300)));
    early.by_ref().take(80).for_each(Ticket::ack);
    wait_until("a commit", PATIENCE, || {
        rig.mock.request_count(code::COMMIT) > commits
    });

    assert_eq!(seek(&consumer, StartFrom::Offset(60)), Ok(60));
    early.next().unwrap().retry();
    early.for_each(Ticket::ack);
    tickets.wait_for(40);
    linger();
    assert_eq!(rig.committed(), Some(60));
    assert!(rig.mock.messages("%RETRY%billing").is_empty());
    let again = tickets.take();
    assert!(
        again
            .iter()
            .map(|it| it.message().queue_offset())
            .eq(60..100)
    );
    again.into_iter().for_each(Ticket::ack);
    rig.wait_for_commit(100);
}

#[test]
fn a_handler_may_seek_and_gets_nothing_more_from_the_old_position() {
    for is_inline in [true, false] {
        let rig = Rig::new(1);
        rig.publish(0..100);
        let (handle, known) = pair::<Arc<std::sync::OnceLock<ringpull::Handle>>>();
        let (seen, note) = pair::<Notes<u64>>();
        let builder = rig.builder().order(Order::Orderly);
        let builder = if is_inline { builder.inline() } else { builder };
        let consumer = rig.start(builder, move |message| {
            if note.push(number(message)) == 3 {
                let seek = known.wait().seek(message.queue(), StartFrom::Offset(98));
                if !is_inline {
                    assert_eq!(seek.unwrap().wait(PATIENCE), Ok(98));
                }
            }
            Outcome::Ack
        });
        handle.get_or_init(|| consumer.handle());
        rig.wait_for_commit(100);
        assert_eq!(seen.all(), [0, 1, 2, 98, 99]);
    }
}

#[test]
fn a_seek_that_fails_says_why_and_leaves_the_queue_where_it_was() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    let (consumer, _) = caught_up(&rig, Order::Concurrent);
    let handle = consumer.handle();
    let error = seek(&consumer, StartFrom::Offset(101)).unwrap_err();
    assert!(
        matches!(error, SeekError::PastEnd { end: 100, .. }),
        "{error}"
    );
    let stranger = handle.queue(TOPIC, "broker-a", 7);
    let error = handle.seek(&stranger, StartFrom::First).unwrap_err();
    assert_eq!(error, SeekError::NotHeld(stranger));

    rig.mock.intercept(|_, request| match request.code {
        code::MAX_OFFSET => Action::Reply(Frame::new(code::SYSTEM_ERROR)),
        _ => Action::Pass,
    });
    let earlier = handle.seek(&first_queue(&consumer), StartFrom::First);
    let error = seek(&consumer, StartFrom::Offset(5)).unwrap_err();
    assert!(error.to_string().contains("refuses with code 1"), "{error}");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    assert_eq!(
        runtime.block_on(earlier.unwrap()),
        Err(SeekError::Superseded)
    );

    let queue = first_queue(&consumer);
    rig.publish(100..110);
    rig.finish(consumer, 0..110);
    assert_eq!(
        handle.seek(&queue, StartFrom::First).unwrap_err(),
        SeekError::Stopped
    );
}

#[test]
fn a_topic_in_pop_mode_has_no_seek() {
    let rig = Rig::new(1);
    rig.mock.set_pop(GROUP, TOPIC, true);
    rig.publish(0..10);
    let consumer = rig.record(rig.builder());
    rig.wait_for_queue(&consumer, |queue| queue.is_popped);
    for queue in [
        first_queue(&consumer),
        rig.queues(&consumer).remove(0).queue,
    ] {
        let error = consumer
            .handle()
            .seek(&queue, StartFrom::First)
            .unwrap_err();
        assert_eq!(error, SeekError::Pop(TOPIC.to_owned()));
    }
    rig.finish(consumer, 0..10);
}

#[test]
fn a_consumer_cannot_start_from_an_offset() {
    let builder = Rig::new(1).builder().start_from(StartFrom::Offset(5));
    let error = builder.start(|_| Outcome::Ack).unwrap_err();
    assert!(
        matches!(
            error,
            Error::Invalid {
                setting: "start_from",
                ..
            }
        ),
        "{error}"
    );
}

#[test]
fn the_start_hook_is_obeyed_and_holds_up_only_its_own_queue() {
    let rig = Rig::new(3);
    // The stored offset of the first queue lies past the hook's.
    rig.publish_to(&queue(0), 1000..1005);
    rig.publish_to(&queue(0), 20..30);
    rig.set_committed(12);
    rig.publish_to(&queue(1), 1000..1003);
    rig.publish_to(&queue(1), 0..10);
    rig.publish_to(&queue(2), 10..20);
    let (latch, hold) = pair::<Latch>();
    let consumer = rig.record(rig.builder().start_offset(move |queue| {
        assert_eq!(queue.topic(), TOPIC);
        (queue.id() == 0).then(|| hold.pass());
        Ok([Some(5), Some(3), None][queue.id() as usize])
    }));
    rig.ledger.wait_for_all(0..20, PATIENCE);
    assert_eq!(rig.ledger.distinct(), 20);
    assert!(consumer.health().is_ready());
    latch.open();
    rig.finish(consumer, 0..30);
}

#[test]
fn a_start_hook_that_fails_is_a_problem_and_is_asked_again() {
    let rig = Rig::new(1);
    rig.publish(1000..1005);
    rig.publish(0..10);
    let (is_up, sees_up) = pair::<Arc<AtomicBool>>();
    let calls = Notes::default();
    let consumer = rig.record(rig.builder().start_offset(move |_| match calls.push(()) {
        1 => panic!("on purpose"),
        _ if sees_up.load(SeqCst) => Ok(Some(5)),
        _ => Err("the database is down".into()),
    }));
    wait_until("the problem", PATIENCE, || {
        matches!(consumer.health(), Health::Degraded(problems)
            if matches!(&problems[..], [Problem::StartFails(_, cause)] if cause == "the database is down"))
    });
    assert_eq!((rig.ledger.distinct(), rig.committed()), (0, None));
    is_up.store(true, SeqCst);
    rig.ledger.wait_for_all(0..10, PATIENCE);
    assert!(consumer.health().is_ready());
    rig.finish(consumer, 0..10);
}

#[test]
fn a_shutdown_does_not_wait_for_the_start_hook() {
    let rig = Rig::new(1);
    let (latch, hold) = pair::<Latch>();
    let consumer = rig.record(rig.builder().start_offset(move |_| {
        hold.pass();
        Ok(Some(0))
    }));
    latch.wait_for_arrivals(1);
    consumer.shutdown(PATIENCE).unwrap();
    latch.open();
    assert_eq!(rig.committed(), None);
}

#[test]
fn the_start_hook_is_asked_only_once_the_previous_owner_has_finished() {
    let rig = Rig::new(2);
    let (latch, hold) = pair::<Latch>();
    let owner = rig.start(rig.builder().drain_timeout(PATIENCE), move |_| {
        hold.pass();
        Outcome::Ack
    });
    rig.publish(0..2);
    latch.wait_for_arrivals(2);
    let (finished, note) = pair::<Notes<u64>>();
    let ledger = rig.ledger.clone();
    let newcomer = rig.record(
        rig.builder()
            .drain_timeout(PATIENCE)
            .start_offset(move |_| {
                note.push(ledger.distinct());
                Ok(None)
            }),
    );
    rig.wait_for_queue(&newcomer, |_| true);
    linger();
    assert_eq!(finished.len(), 0);
    latch.open();
    finished.wait_for(1);
    rig.finish(owner, 0..2);
}

#[test]
fn a_writer_that_flushes_at_revoking_hands_its_queues_over_cleanly() {
    let rig = Rig::new(2);
    rig.publish(0..100);
    let (buffer, keep) = pair::<Notes<Ticket>>();
    let (story, (sender, events)) = (Notes::default(), mpsc::channel());
    let builder = rig.builder().drain_timeout(PATIENCE);
    let builder = builder.on_queue_event(move |event| _ = sender.send(event.clone()));
    let handler = move || {
        let keep = keep.clone();
        Tickets(move |ticket| _ = keep.push(ticket))
    };
    let consumer = builder.start_with(handler).unwrap();
    buffer.wait_for(100);
    std::thread::scope(|scope| {
        let (rig, buffer, story) = (&rig, &buffer, &story);
        scope.spawn(move || {
            for event in events {
                match event {
                    QueueEvent::Revoking(queue) if queue.topic() == TOPIC => {
                        story.push((queue.id(), "revoking"));
                        for ticket in buffer.take() {
                            if *ticket.message().queue() == queue {
                                rig.ledger.record(number(&ticket.message()));
                                ticket.ack();
                            } else {
                                buffer.push(ticket);
                            }
                        }
                    }
                    QueueEvent::Revoked(queue) if queue.topic() == TOPIC => {
                        story.push((queue.id(), "revoked"));
                    }
                    _ => {}
                }
                if story.len() == 4 {
                    return;
                }
            }
        });
        // One queue goes at a rebalance, and the other at the shutdown.
        let newcomer = rig.record(rig.builder().drain_timeout(PATIENCE));
        rig.wait_until_reading(&newcomer, 1);
        assert_eq!(rig.mock.backlog(GROUP, TOPIC), 50);
        consumer.shutdown(PATIENCE).unwrap();
        rig.finish(newcomer, 0..100);
    });
    let (moved, kept) = (story.all()[0].0, story.all()[2].0);
    let expected = [
        (moved, "revoking"),
        (moved, "revoked"),
        (kept, "revoking"),
        (kept, "revoked"),
    ];
    assert_eq!(story.all(), expected);
    assert_eq!(rig.mock.backlog(GROUP, TOPIC), 0);
}
