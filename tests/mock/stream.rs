//! Messages as an async stream.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_core::{FusedStream, Stream};
use ringpull::{Error, Messages, Order, Stall, Ticket};
use ringpull_tests::{Ledger, PATIENCE, numbered_body, sequence_of, wait_until};

use crate::rig::{GROUP, Rig, TOPIC};

/// Runs `future` on tokio, and fails if it hangs. The time-out's own wake-up does not count.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => panic!("the future hangs"),
            output = future => output,
        }
    })
}

fn sequence(ticket: &Ticket) -> u64 {
    sequence_of(ticket.message().body())
}

async fn ack_until(count: u64, messages: &mut Messages, ledger: &Ledger) {
    while ledger.distinct() < count {
        let ticket = messages.recv().await.unwrap();
        ledger.record_in(ticket.message().queue(), sequence(&ticket));
        ticket.ack();
    }
}

#[test]
fn it_drains_a_backlog_in_every_order_and_ends_with_the_consumer() {
    for order in [
        Order::Concurrent,
        Order::Serial,
        Order::Orderly,
        Order::PerKey,
    ] {
        let rig = Rig::new(4);
        rig.publish(0..5000);
        block_on(async {
            let (consumer, mut messages) = rig.builder().order(order).start_stream().await.unwrap();
            ack_until(5000, &mut messages, &rig.ledger).await;
            let ending =
                tokio::spawn(
                    async move { (messages.recv().await.is_none(), messages.is_terminated()) },
                );
            tokio::task::yield_now().await;
            consumer.shutdown_async(PATIENCE).await.unwrap();
            assert_eq!(ending.await.unwrap(), (true, true));
        });
        rig.ledger.assert_exactly_once(0..5000);
        assert_eq!(rig.mock.backlog(GROUP, TOPIC), 0);
    }
}

#[test]
fn a_message_that_is_dropped_or_retried_comes_again() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let mut repeated = BTreeSet::new();
    block_on(async {
        let (_consumer, mut messages) = rig.builder().start_stream().await.unwrap();
        while rig.ledger.distinct() < 10 {
            let ticket = messages.recv().await.unwrap();
            match (sequence(&ticket), ticket.message().reconsume_times()) {
                (3, 0) => drop(ticket),
                (7, 0) => thread::spawn(|| ticket.retry()).join().unwrap(),
                (sequence, attempts) => {
                    repeated.extend((attempts > 0).then_some(sequence));
                    rig.ledger.record(sequence);
                    ticket.ack();
                }
            }
        }
    });
    assert_eq!(repeated, [3, 7].into());
    rig.ledger.assert_exactly_once(0..10);
}

#[test]
fn unanswered_messages_hold_back_fetching_and_the_commit() {
    let rig = Rig::new(1);
    rig.publish(0..5000);
    block_on(async {
        let (consumer, mut messages) = rig.builder().max_buffered(64).start_stream().await.unwrap();
        let first = messages.recv().await.unwrap();
        let queue = || {
            consumer
                .stats()
                .queues
                .into_iter()
                .find(|stats| stats.queue.topic() == TOPIC)
                .unwrap()
        };
        wait_until("back pressure", PATIENCE, || {
            queue().stall == Some(Stall::Backlog)
        });
        assert!(queue().in_flight < 1000, "{:?}", queue());

        rig.ledger.record(sequence(&first));
        ack_until(5000, &mut messages, &rig.ledger).await;
        // The stream is no longer polled, and the last answers arrive all the same.
        wait_until("all but one to finish", PATIENCE, || queue().in_flight == 1);
        assert_eq!(rig.mock.backlog(GROUP, TOPIC), 5000);
        first.ack();
        rig.wait_until_committed();
    });
}

#[test]
fn a_key_waits_for_its_ticket_while_others_go_on() {
    let rig = Rig::new(1);
    for (sequence, key) in (0..).zip(["a", "a", "b", "b"]) {
        let message = ringpull_mock::Message::new(numbered_body(sequence, 32)).with_keys(key);
        rig.mock.publish(TOPIC, &message).unwrap();
    }
    let builder = rig
        .builder()
        .order_by_key(|message| message.keys().next().map(str::as_bytes));
    block_on(async {
        let (_consumer, mut messages) = builder
            .suspend(Duration::from_millis(10))
            .start_stream()
            .await
            .unwrap();
        let mut expect = async |expected| {
            let ticket = messages.recv().await.unwrap();
            assert_eq!(sequence(&ticket), expected);
            ticket
        };
        let held = expect(0).await;
        expect(2).await.ack();
        expect(3).await.ack();
        drop(held);
        expect(0).await.ack();
        expect(1).await.ack();
        rig.wait_until_committed();
    });
}

#[test]
fn a_ticket_that_is_never_answered_times_out() {
    let rig = Rig::new(1);
    rig.publish(0..1);
    block_on(async {
        let builder = rig.builder().consume_timeout(Duration::from_millis(100));
        let (_consumer, mut messages) = builder.start_stream().await.unwrap();
        let _forgotten = messages.recv().await.unwrap();
        assert_eq!(
            messages.recv().await.unwrap().message().reconsume_times(),
            1
        );
    });
}

#[test]
fn dropping_it_leaves_the_group_and_repeats_nothing() {
    let rig = Rig::new(2);
    rig.publish(0..1000);
    block_on(async {
        let (consumer, mut messages) = rig.builder().start_stream().await.unwrap();
        ack_until(100, &mut messages, &rig.ledger).await;
        drop(messages);
        consumer.monitor().stopped().await.unwrap();
    });
    assert_eq!(rig.mock.backlog(GROUP, TOPIC), 900);
    let _successor = rig.record(rig.builder());
    rig.wait_until_committed();
    rig.ledger.assert_exactly_once(0..1000);
}

#[test]
fn it_has_no_workers() {
    let rig = Rig::new(1);
    for builder in [rig.builder().workers(2), rig.builder().inline()] {
        let error = block_on(builder.start_stream()).unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }), "{error}");
    }
}

/// It needs io_uring, as glommio does.
#[test]
fn it_runs_on_glommio() {
    let rig = Rig::new(2);
    let executor = glommio::LocalExecutorBuilder::default()
        .io_memory(64 * 1024)
        .make()
        .unwrap();
    for round in 1..=5 {
        executor.run(async {
            let (consumer, mut messages) = rig.builder().start_stream().await.unwrap();
            let ledger = rig.ledger.clone();
            let task = glommio::spawn_local(async move {
                ack_until(round * 200, &mut messages, &ledger).await;
                messages
            });
            glommio::executor().yield_now().await;
            rig.publish((round - 1) * 200..round * 200);
            let _messages = task.await;
            consumer.shutdown_async(PATIENCE).await.unwrap();
        });
    }
    rig.ledger.assert_exactly_once(0..1000);
}

/// What a waker has been through.
#[derive(Default)]
struct Fate {
    wakes: AtomicU32,
    dropped_on: std::sync::OnceLock<ThreadId>,
}

struct Tracked(Arc<Fate>);

impl Wake for Tracked {
    fn wake(self: Arc<Self>) {
        self.0.wakes.fetch_add(1, Ordering::SeqCst);
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.0.dropped_on.set(thread::current().id()).unwrap();
    }
}

#[test]
fn a_waker_is_dropped_on_the_thread_that_polled_with_it() {
    let rig = Rig::new(1);
    let (consumer, mut messages) = block_on(rig.builder().start_stream()).unwrap();
    let (monitor, fate) = (consumer.monitor(), Arc::new(Fate::default()));
    let waker = Waker::from(Arc::new(Tracked(fate.clone())));
    assert!(
        Pin::new(&mut messages)
            .poll_next(&mut Context::from_waker(&waker))
            .is_pending()
    );
    drop(waker);
    rig.publish(0..1);
    wait_until("the wake-up", PATIENCE, || {
        fate.wakes.load(Ordering::SeqCst) > 0
    });

    thread::spawn(|| drop((messages, consumer))).join().unwrap();
    assert_eq!(fate.dropped_on.get(), None);
    block_on(monitor.stopped()).unwrap();
    assert_eq!(fate.dropped_on.get(), Some(&thread::current().id()));
}
