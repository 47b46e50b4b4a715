//! Outcomes, batches, tickets and per-thread state.

use std::collections::HashSet;
use std::rc::Rc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use ringpull::{Batch, Builder, Consumer, Error, Handler, Message, Order, Outcome, Stall, Ticket};
use ringpull_core::unstable::wire::Properties;
use ringpull_mock::{Action, code};
use ringpull_tests::{Ledger, PATIENCE, wait_until};

use crate::rig::sync::{Latch, Notes, linger, pair};
use crate::rig::{DEAD_LETTERS, RETRIES, Rig, log, number, retry_if};

struct Batches<F>(usize, F);

impl<F: FnMut(&Batch<'_>) -> Outcome> Handler for Batches<F> {
    fn batch_size(&self) -> usize {
        self.0
    }

    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        self.1(batch)
    }
}

fn start_batches(
    builder: Builder,
    size: usize,
    handle: impl Fn(&Batch<'_>) -> Outcome + Clone + Send + Sync + 'static,
) -> Consumer {
    (builder.start_with(move || Batches(size, handle.clone()))).unwrap()
}

/// Starts a consumer that leaves a ticket for every message in the returned list.
fn start_tickets(builder: Builder) -> (Consumer, impl Fn(usize) -> Vec<Ticket>) {
    let tickets = std::sync::Arc::new(Notes::default());
    let issued = tickets.clone();
    let consumer = start_batches(builder, 1, move |batch| {
        issued.push(batch.ticket(0).unwrap());
        assert!(batch.ticket(0).is_none());
        Outcome::DeadLetter
    });
    (consumer, move |count| {
        tickets.wait_for(count);
        let mut taken = tickets.take();
        taken.sort_by_key(|ticket| number(&ticket.message()));
        taken
    })
}

#[test]
fn a_message_is_dead_lettered_after_max_retries() {
    let rig = Rig::new(1);
    rig.publish(0..1);
    let (attempts, note) = pair::<Notes<u32>>();
    let consumer = rig.start(rig.builder().max_retries(3), move |message| {
        note.push(message.reconsume_times());
        Outcome::Retry
    });
    wait_until("the dead letter", PATIENCE, || {
        rig.numbers_in(DEAD_LETTERS) == [0]
    });
    consumer.shutdown(PATIENCE).unwrap();
    assert_eq!(attempts.all(), [0, 1, 2, 3]);
}

#[test]
fn each_outcome_asks_for_its_delay_level() {
    let rig = Rig::new(1);
    rig.publish(0..3);
    let (levels, note) = pair::<Notes<Option<i32>>>();
    rig.mock.intercept(move |_, request| {
        if request.code == code::SEND {
            let properties = Properties::new(request.field("i").unwrap().as_bytes());
            note.push(
                properties
                    .get_str("DELAY")
                    .map(|level| level.parse().unwrap()),
            );
        }
        Action::Pass
    });
    let outcomes = [
        Outcome::DeadLetter,
        Outcome::Retry,
        Outcome::RetryAtLevel(7),
    ];
    let consumer = rig.start(rig.builder(), move |m| match m.reconsume_times() {
        0 => outcomes[number(m) as usize],
        _ => Outcome::Ack,
    });
    rig.finish(consumer, 1..3);
    assert_eq!(
        HashSet::from_iter(levels.all()),
        HashSet::from([None, Some(3), Some(7)])
    );
    assert_eq!(rig.numbers_in(DEAD_LETTERS), [0]);
}

#[test]
fn a_released_message_comes_again_and_counts_no_attempt() {
    let rig = Rig::new(1);
    rig.publish(0..1);
    let (attempts, note) = pair::<Notes<u32>>();
    let builder = rig.builder().suspend(Duration::from_millis(10));
    let consumer = rig.start(builder, move |m| match note.push(m.reconsume_times()) {
        ..3 => Outcome::Release,
        _ => Outcome::Ack,
    });
    rig.finish(consumer, 0..1);
    assert_eq!(attempts.all(), [0; 3]);
    assert_eq!(rig.mock.request_count(code::SEND), 0);
}

#[test]
fn a_batch_can_be_acknowledged_in_part() {
    let rig = Rig::new(2);
    rig.publish(0..200);
    let (ledger, (sizes, note)) = (rig.ledger.clone(), pair::<Notes<usize>>());
    let consumer = start_batches(rig.builder(), 10, move |batch| {
        note.push(batch.len());
        assert!(batch.iter().is_sorted_by_key(|m| m.queue_offset()));
        for (index, message) in batch.iter().enumerate() {
            if !number(&message).is_multiple_of(25) || message.reconsume_times() > 0 {
                ledger.record(number(&message));
                batch.settle(index, Outcome::Ack);
                batch.settle(index, Outcome::DeadLetter);
            }
        }
        batch.settle(batch.len(), Outcome::DeadLetter);
        Outcome::Retry
    });
    rig.finish(consumer, 0..200);
    assert_eq!(sizes.all().into_iter().max(), Some(10));
    assert_eq!(
        rig.numbers_in(RETRIES),
        Vec::from_iter((0..200).step_by(25))
    );
    assert_eq!(rig.numbers_in(DEAD_LETTERS), [0_u64; 0]);
}

#[test]
fn an_orderly_batch_goes_on_from_its_first_failure() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    let ledger = rig.ledger.clone();
    let builder = rig.builder().suspend(Duration::from_millis(5));
    let consumer = start_batches(builder.order(Order::Orderly), 8, move |batch| {
        for (index, message) in batch.iter().enumerate() {
            if number(&message) % 10 == 3 && message.reconsume_times() == 0 {
                return Outcome::Retry;
            }
            ledger.record_in((), number(&message));
            batch.settle(index, Outcome::Ack);
        }
        Outcome::Ack
    });
    rig.finish(consumer, 0..100);
}

#[test]
fn a_panic_in_a_batch_retries_only_what_was_not_settled() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let ledger = rig.ledger.clone();
    let consumer = start_batches(rig.builder(), 10, move |batch| {
        for (index, message) in batch.iter().enumerate() {
            assert!(number(&message) != 6 || message.reconsume_times() > 0);
            ledger.record(number(&message));
            batch.settle(index, Outcome::Ack);
        }
        Outcome::Ack
    });
    rig.finish(consumer, 0..10);
    assert_eq!(rig.numbers_in(RETRIES), [6, 7, 8, 9]);
}

#[test]
fn the_commit_waits_for_the_lowest_open_ticket() {
    for builder in [Builder::inline, |builder: Builder| builder.workers(2)] {
        let rig = Rig::new(1);
        rig.publish(0..100);
        let (consumer, take) = start_tickets(builder(rig.builder()));
        let mut tickets = take(100);
        let open = tickets.remove(40);
        tickets.into_iter().rev().for_each(Ticket::ack);
        rig.wait_for_queue(&consumer, |queue| queue.in_flight == 1);
        rig.wait_for_commit(40);
        open.ack();
        rig.wait_for_commit(100);
        consumer.shutdown(PATIENCE).unwrap();
        assert_eq!(rig.mock.request_count(code::SEND), 0);
    }
}

#[test]
fn a_ticket_that_is_dropped_or_times_out_retries_its_message() {
    let rig = Rig::new(1);
    rig.publish(0..2);
    let builder = rig.builder().consume_timeout(Duration::from_millis(500));
    let (consumer, take) = start_tickets(builder);
    let forgotten = take(2).pop().unwrap();
    wait_until("both retries", PATIENCE, || {
        let retries = rig.numbers_in(RETRIES);
        retries.contains(&0) && retries.contains(&1)
    });
    forgotten.settle(Outcome::DeadLetter);
    rig.wait_until_committed();
    let _ = consumer.shutdown(Duration::ZERO);
    assert_eq!(rig.numbers_in(DEAD_LETTERS), [0_u64; 0]);
}

#[test]
fn a_shutdown_waits_for_open_tickets() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let (consumer, take) = start_tickets(rig.builder());
    let tickets = take(10);
    let shutdown = thread::spawn(|| consumer.shutdown(PATIENCE));
    linger();
    assert!(!shutdown.is_finished());
    tickets.into_iter().for_each(Ticket::ack);
    shutdown.join().unwrap().unwrap();
    assert_eq!(rig.committed(), Some(10));
}

#[test]
fn a_ticket_outlives_its_consumer() {
    let rig = Rig::new(1);
    rig.publish(0..1);
    let (consumer, take) = start_tickets(rig.builder());
    let ticket = take(1).remove(0);
    let outcome = consumer.shutdown(Duration::ZERO);
    assert!(matches!(outcome, Err(Error::UncleanShutdown(_))));
    assert_eq!(number(&ticket.message()), 0);
    ticket.ack();
    assert_eq!(rig.committed(), Some(0));
}

#[test]
fn an_orderly_ticket_holds_the_next_message_back() {
    let rig = Rig::new(1);
    rig.publish(0..5);
    let (consumer, take) = start_tickets(rig.builder().order(Order::Orderly));
    for sequence in 0..5 {
        thread::sleep(Duration::from_millis(20));
        let [ticket] = take(1).try_into().unwrap();
        assert_eq!(number(&ticket.message()), sequence);
        ticket.ack();
    }
    consumer.shutdown(PATIENCE).unwrap();
    assert_eq!(rig.committed(), Some(5));
}

/// Acknowledges only when it is flushed, as a buffered writer does.
struct Buffered(Vec<Ticket>, Ledger);

impl Handler for Buffered {
    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        self.0.extend(batch.ticket(0));
        Outcome::Ack
    }

    fn flush(&mut self) {
        for ticket in self.0.drain(..) {
            self.1.record(number(&ticket.message()));
            ticket.ack();
        }
    }
}

#[test]
fn a_handler_is_flushed_when_no_more_is_waiting() {
    for order in [Order::Concurrent, Order::Serial, Order::Orderly] {
        for builder in [Builder::inline, |builder: Builder| builder.workers(2)] {
            let rig = Rig::new(4);
            rig.publish(0..1000);
            let ledger = rig.ledger.clone();
            let builder = builder(rig.builder()).order(order).max_buffered(64);
            let consumer = builder.start_with(move || Buffered(Vec::new(), ledger.clone()));
            rig.finish(consumer.unwrap(), 0..1000);
        }
    }
}

#[test]
fn each_thread_has_its_own_handler_which_is_dropped_at_the_end() {
    /// Counts without a lock, and cannot leave its thread.
    struct Tally(Rc<ThreadId>, u64, Notes<(ThreadId, u64)>);
    impl Drop for Tally {
        fn drop(&mut self) {
            self.2.push((*self.0, self.1));
        }
    }
    let rig = Rig::new(4);
    rig.publish(0..2000);
    let (totals, note) = pair::<Notes<(ThreadId, u64)>>();
    let consumer = rig.builder().workers(3).start_with(move || {
        let mut tally = Tally(Rc::new(thread::current().id()), 0, note.clone());
        move |_: &Message<'_>| {
            let tally = &mut tally;
            tally.1 += u64::from(*tally.0 == thread::current().id());
            Outcome::Ack
        }
    });
    rig.wait_until_committed();
    consumer.unwrap().shutdown(PATIENCE).unwrap();
    totals.wait_for(3);
    let (threads, counts): (HashSet<_>, Vec<_>) = totals.all().into_iter().unzip();
    assert_eq!((threads.len(), counts.iter().sum::<u64>()), (3, 2000));
}

#[test]
fn a_handler_that_cannot_be_made_fails_the_start() {
    for builder in [Builder::inline, |builder: Builder| builder.workers(2)] {
        let rig = Rig::new(1);
        let started = builder(rig.builder()).start_with(|| -> fn(&Message<'_>) -> Outcome {
            // Slower than the rest of the start, as when it waits for a database.
            linger();
            panic!("the database is down")
        });
        assert!(matches!(started, Err(Error::Failed(_))), "{started:?}");
        log::wait_for_line(&["the consumer has failed", "panicked"]);
    }
}

#[test]
fn one_queue_keeps_every_worker_busy_and_a_slow_message_holds_up_no_other() {
    let rig = Rig::new(1);
    rig.publish(0..500);
    let (latch, hold) = pair::<Latch>();
    let consumer = rig.start(rig.builder().workers(8), move |message| {
        if number(message) < 7 {
            hold.pass();
        }
        Outcome::Ack
    });
    latch.wait_for_arrivals(7);
    rig.ledger.wait_for_all(7..500, PATIENCE);
    latch.open();
    rig.finish(consumer, 0..500);
}

#[test]
fn max_span_bounds_what_a_crash_would_repeat() {
    let rig = Rig::new(1);
    rig.publish(0..5000);
    let (latch, hold) = pair::<Latch>();
    let consumer = rig.start(rig.builder().max_span(100), move |message| {
        if number(message) == 0 {
            hold.pass();
        }
        Outcome::Ack
    });
    rig.wait_for_queue(&consumer, |queue| queue.stall == Some(Stall::Backlog));
    linger();
    // Pulls that were in flight at the limit still count: 16 of 32 messages.
    assert!(rig.ledger.distinct() < 100 + 16 * 32);
    latch.open();
    rig.finish(consumer, 0..5000);
}

#[test]
fn a_storm_of_failures_loses_nothing() {
    let rig = Rig::new(4);
    rig.publish(0..1000);
    let builder = rig.builder().request_timeout(PATIENCE);
    let consumer = rig.start(builder, |m| retry_if(m.reconsume_times() == 0));
    rig.finish(consumer, 0..1000);
}
