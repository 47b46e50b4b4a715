//! Async handlers on the loops. All of these need io_uring, as glommio does.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::future::{pending, poll_fn};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fs, io, thread};

use glommio::io::BufferedFile;
use glommio::net::UnixDatagram;
use glommio::timer::sleep;
use ringpull::{Builder, Consumer, Driver, Error, LocalHandler, Message, Order, Outcome};
use ringpull_mock::code;
use ringpull_tests::{PATIENCE, sequence_of, wait_until};

use crate::containers::{allowed_cpus, forbid_io_uring};
use crate::rig::sync::{Notes, linger, pair};
use crate::rig::{GROUP, RETRIES, Rig, number, numbered, retry_if};

fn builder(rig: &Rig) -> Builder {
    rig.builder().driver(Driver::IoUring)
}

/// Starts a consumer that records the messages which its handlers acknowledge.
fn start<H: AsyncFn(&Message<'_>) -> Outcome + 'static>(
    rig: &Rig,
    builder: Builder,
    make: impl Fn(usize) -> H + Send + Sync + 'static,
) -> Consumer {
    let ledger = rig.ledger.clone();
    let started = builder.start_local(move |core| {
        let (decide, ledger) = (make(core), ledger.clone());
        async move |message: &Message<'_>| {
            let outcome = decide(message).await;
            if outcome == Outcome::Ack {
                ledger.record(number(message));
            }
            outcome
        }
    });
    started.unwrap()
}

/// Holds handlers, without blocking their thread, until the test opens it.
#[derive(Clone, Default)]
struct Door {
    is_open: Arc<AtomicBool>,
    arrivals: Notes<u64>,
}

impl Door {
    async fn pass(&self, message: &Message<'_>) -> Outcome {
        self.arrivals.push(number(message));
        while !self.is_open.load(Ordering::SeqCst) {
            sleep(Duration::from_millis(5)).await;
        }
        Outcome::Ack
    }

    fn open(&self) {
        self.is_open.store(true, Ordering::SeqCst);
    }

    fn start(&self, rig: &Rig, builder: Builder) -> Consumer {
        let door = self.clone();
        start(rig, builder, move |_| {
            let door = door.clone();
            async move |message: &Message<'_>| door.pass(message).await
        })
    }
}

/// Notes its number when it is dropped.
struct Witness(Notes<u64>, u64);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.push(self.1);
    }
}

#[test]
fn each_core_has_its_own_handler_and_all_are_one_member() {
    let (rig, cpus) = (Rig::new(8), allowed_cpus());
    let (cpus, (seen, notes)) = (&cpus[..cpus.len().min(2)], pair::<Notes<_>>());
    rig.publish(0..2000);
    let consumer = start(&rig, builder(&rig).cores(cpus.to_vec()), move |core| {
        let (home, notes) = (Rc::new(thread::current().id()), notes.clone());
        async move |message: &Message<'_>| {
            sleep(Duration::from_micros(200)).await;
            assert_eq!(*home, thread::current().id());
            notes.push((message.queue().clone(), core, allowed_cpus()));
            Outcome::Ack
        }
    });
    rig.wait_until_committed();
    assert_eq!(rig.mock.members(GROUP), [consumer.client_id()]);
    rig.finish(consumer, 0..2000);
    let places: HashSet<_> = seen.take().into_iter().collect();
    assert_eq!(places.len(), 8, "each queue stays on one core");
    assert!(places.iter().all(|(_, core, pin)| *pin == [cpus[*core]]));
    let cores: HashSet<_> = places.iter().map(|(_, core, _)| core).collect();
    assert_eq!(cores.len(), cpus.len());
}

#[test]
fn as_many_run_at_once_as_the_setting_says_and_fetching_waits_for_them() {
    let (rig, door) = (Rig::new(1), Door::default());
    rig.publish(0..5000);
    let consumer = door.start(&rig, builder(&rig).concurrency(40).max_buffered(100));
    door.arrivals.wait_for(40);
    linger();
    assert_eq!(door.arrivals.all(), Vec::from_iter(0..40));
    assert!(rig.queues(&consumer)[0].in_flight < 2500);
    door.open();
    rig.finish(consumer, 0..5000);
}

#[test]
fn every_order_holds_across_awaits() {
    for order in [Order::Serial, Order::Orderly, Order::PerKey] {
        let (rig, (faults, notes)) = (Rig::new(3), pair::<Notes<u64>>());
        (0..600).for_each(|n| {
            rig.send(&numbered(n).with_property("__SHARDINGKEY", &format!("k{}", n % 7)))
        });
        let (widths, wide) = pair::<Notes<usize>>();
        let consumer = start(&rig, builder(&rig).order(order), move |_| {
            let (notes, wide) = (notes.clone(), wide.clone());
            let (busy, last) = (RefCell::new(HashSet::new()), RefCell::new(HashMap::new()));
            async move |message: &Message<'_>| {
                let key = (order == Order::PerKey).then(|| number(message) % 7);
                let (lane, offset) = ((message.queue().clone(), key), message.queue_offset());
                let is_next = last.borrow_mut().insert(lane.clone(), offset) < Some(offset);
                if !busy.borrow_mut().insert(lane.clone()) || !is_next {
                    notes.push(number(message));
                }
                wide.push(busy.borrow().len());
                sleep(Duration::from_micros(500 + 300 * (offset % 5))).await;
                busy.borrow_mut().remove(&lane);
                Outcome::Ack
            }
        });
        rig.finish(consumer, 0..600);
        assert_eq!(faults.take(), [0; 0], "{order:?}");
        assert!(widths.take().into_iter().any(|it| it > 1), "{order:?}");
    }
}

#[test]
fn a_failure_or_a_panic_is_retried() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let consumer = start(&rig, builder(&rig), |_| {
        async |message: &Message<'_>| {
            sleep(Duration::from_millis(1)).await;
            let first_try = (message.reconsume_times() == 0).then(|| number(message));
            assert_ne!(first_try, Some(3), "on purpose");
            retry_if(first_try == Some(5))
        }
    });
    rig.finish(consumer, 0..10);
    assert_eq!(rig.numbers_in(RETRIES), [3, 5]);
}

/// The first attempt at message 0 never ends.
fn start_hanging(rig: &Rig, builder: Builder, dropped: &Notes<u64>) -> Consumer {
    let dropped = dropped.clone();
    start(rig, builder, move |_| {
        let dropped = dropped.clone();
        async move |message: &Message<'_>| {
            if number(message) == 0 && message.reconsume_times() == 0 {
                let _witness = Witness(dropped.clone(), 0);
                pending::<()>().await;
            }
            Outcome::Ack
        }
    })
}

#[test]
fn a_call_that_times_out_is_dropped_and_its_message_retried() {
    let (rig, dropped) = (Rig::new(1), Notes::default());
    rig.publish(0..10);
    let builder = builder(&rig).concurrency(1);
    let consumer = start_hanging(
        &rig,
        builder.consume_timeout(Duration::from_millis(300)),
        &dropped,
    );
    dropped.wait_for(1);
    rig.finish(consumer, 0..10);
    assert!(rig.numbers_in(RETRIES).contains(&0));
}

#[test]
fn in_order_a_call_that_hangs_holds_up_only_its_queue() {
    let (rig, dropped) = (Rig::new(2), Notes::default());
    rig.publish_to(&crate::rig::queue(0), 0..5);
    let builder = builder(&rig).order(Order::Orderly).concurrency(1);
    let consumer = start_hanging(
        &rig,
        builder.consume_timeout(Duration::from_millis(300)),
        &dropped,
    );
    rig.wait_for_queue(&consumer, |queue| queue.in_flight > 0);
    rig.publish_to(&crate::rig::queue(1), 5..10);
    rig.ledger.wait_for_all(5..10, PATIENCE);
    assert_eq!((dropped.len(), rig.ledger.distinct()), (0, 5));

    let outcome = consumer.shutdown(Duration::from_millis(100));
    assert!(matches!(outcome, Err(Error::UncleanShutdown(_))));
    dropped.wait_for(1);
    assert_eq!(rig.committed(), Some(0));
}

#[test]
fn a_shutdown_finishes_what_has_started_and_starts_nothing_more() {
    let (rig, door) = (Rig::new(1), Door::default());
    rig.publish(0..100);
    let consumer = door.start(&rig, builder(&rig).concurrency(10));
    door.arrivals.wait_for(10);
    let monitor = consumer.monitor();
    let leaving = thread::spawn(|| consumer.shutdown(PATIENCE));
    wait_until("the drain", PATIENCE, || {
        let stalls = monitor.stats().queues.into_iter().map(|it| it.stall);
        stalls.flatten().any(|it| it == ringpull::Stall::Draining)
    });
    door.open();
    leaving.join().unwrap().unwrap();
    rig.ledger.assert_exactly_once(0..10);
    assert_eq!(rig.committed(), Some(10));
}

#[test]
fn a_pause_starts_nothing_more_and_loses_nothing() {
    let (rig, door) = (Rig::new(1), Door::default());
    rig.publish(0..100);
    let consumer = door.start(&rig, builder(&rig).concurrency(10));
    door.arrivals.wait_for(10);
    consumer.pause();
    door.open();
    rig.wait_for_commit(10);
    linger();
    assert_eq!(door.arrivals.len(), 10);
    consumer.resume();
    rig.finish(consumer, 0..100);
}

#[test]
fn popped_messages_run_on_the_loop_too() {
    let (rig, door) = (Rig::new(2), Door::default());
    rig.mock.set_pop(GROUP, &rig.topic, true);
    rig.publish(0..200);
    let consumer = door.start(&rig, builder(&rig).concurrency(10));
    door.arrivals.wait_for(10);
    door.open();
    rig.finish(consumer, 0..200);
    assert!(
        rig.mock
            .with_model(|model, _| model.request_count(code::POP))
            > 0
    );
    assert_eq!(rig.mock.hidden_messages(GROUP), 0);
}

#[test]
fn other_threads_may_wake_keep_and_drop_the_wakers() {
    let (rig, (sender, wakers)) = (Rig::new(4), mpsc::channel::<(Arc<AtomicBool>, Waker)>());
    let waking = thread::spawn(move || {
        let mut kept = Vec::new();
        for (index, (is_done, waker)) in wakers.into_iter().enumerate() {
            is_done.store(true, Ordering::SeqCst);
            // More wake-ups than glommio could count.
            (0..if index == 9 { 100_000 } else { 1 }).for_each(|_| waker.wake_by_ref());
            kept.extend((index % 100 == 0).then_some(waker));
        }
        kept
    });
    rig.publish(0..3000);
    let consumer = start(&rig, builder(&rig), move |_| {
        let sender = sender.clone();
        async move |_: &Message<'_>| {
            let is_done = Arc::new(AtomicBool::new(false));
            let mut sender = Some(&sender);
            poll_fn(|context| {
                let request = (is_done.clone(), context.waker().clone());
                if let Some(sender) = sender.take() {
                    sender.send(request).unwrap();
                }
                match is_done.load(Ordering::SeqCst) {
                    true => Poll::Ready(Outcome::Ack),
                    false => Poll::Pending,
                }
            })
            .await
        }
    });
    rig.finish(consumer, 0..3000);
    waking.join().unwrap().into_iter().for_each(Waker::wake);
}

/// Sends each body to itself through a socket, and appends what arrives to a file.
struct Relay {
    path: PathBuf,
    file: Option<BufferedFile>,
    end: Cell<u64>,
    is_closed: Arc<AtomicBool>,
}

impl LocalHandler for Relay {
    async fn open(&mut self) -> io::Result<()> {
        self.file = Some(BufferedFile::create(&self.path).await?);
        Ok(())
    }

    async fn handle(&self, message: &Message<'_>) -> Outcome {
        // glommio binds UDP sockets with `SO_REUSEPORT`, so two of those could be given one port and
        // take each other's datagrams.
        let (sender, receiver) = UnixDatagram::pair().unwrap();
        let mut body = vec![0; 32];
        sender.send(message.body()).await.unwrap();
        receiver.recv(&mut body).await.unwrap();
        let at = self.end.replace(self.end.get() + 32);
        let written = self.file.as_ref().unwrap().write_at(body, at).await;
        retry_if(written.unwrap() < 32)
    }

    async fn close(&mut self) {
        self.file.take().unwrap().close().await.unwrap();
        self.is_closed.store(true, Ordering::SeqCst);
    }
}

fn start_relay(rig: &Rig, path: PathBuf, is_closed: Arc<AtomicBool>) -> Result<Consumer, Error> {
    builder(rig).concurrency(8).start_local(move |_| Relay {
        path: path.clone(),
        file: None,
        end: Cell::new(0),
        is_closed: is_closed.clone(),
    })
}

#[test]
fn a_handler_opens_uses_and_closes_glommio_files_and_sockets() {
    let (rig, folder) = (Rig::new(2), tempfile::tempdir().unwrap());
    let (path, (is_closed, closes)) = (folder.path().join("log"), pair::<Arc<AtomicBool>>());
    rig.publish(0..300);
    let consumer = start_relay(&rig, path.clone(), closes).unwrap();
    rig.wait_until_committed();
    consumer.shutdown(PATIENCE).unwrap();
    wait_until("the closing", PATIENCE, || is_closed.load(Ordering::SeqCst));
    let written = fs::read(path).unwrap();
    (written.chunks(32)).for_each(|body| rig.ledger.record(sequence_of(body)));
    rig.ledger.assert_exactly_once(0..300);
}

#[test]
fn a_task_of_the_handler_runs_while_no_message_comes() {
    let (rig, (ticks, notes)) = (Rig::new(1), pair::<Notes<()>>());
    let consumer = start(&rig, builder(&rig), move |_| {
        let notes = notes.clone();
        let ticker = glommio::spawn_local(async move {
            while notes.push(()) > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        });
        async move |_: &Message<'_>| {
            let _ = &ticker;
            Outcome::Ack
        }
    });
    ticks.wait_for(200);
    consumer.shutdown(PATIENCE).unwrap();
    wait_until("the task to end with its handler", PATIENCE, || {
        ticks.take();
        linger();
        ticks.len() == 0
    });
}

fn refusal(builder: Builder) -> Error {
    let started = builder.start_local(|_| async |_: &Message<'_>| Outcome::Ack);
    started.unwrap_err()
}

#[test]
fn a_start_that_cannot_work_fails_with_the_cause() {
    let rig = Rig::new(1);
    let says = |error: Error, words: &str| assert!(error.to_string().contains(words), "{error}");
    says(refusal(builder(&rig).inline()), "inline");
    says(refusal(builder(&rig).workers(2)), "workers");
    let from_file = Builder::from_toml("group = 'billing'\nconcurrency = 0").unwrap();
    says(refusal(from_file.name_server("127.0.0.1:1")), "concurrency");
    says(
        refusal(builder(&rig).driver(Driver::Epoll)),
        "the epoll driver was chosen",
    );
    let with_workers = builder(&rig)
        .concurrency(2)
        .start(|_: &Message<'_>| Outcome::Ack);
    says(with_workers.unwrap_err(), "only start_local");
    let unopened = start_relay(&rig, "/no/such/folder/log".into(), Arc::default());
    says(unopened.unwrap_err(), "No such file");
    let unmade = builder(&rig).start_local(|_| -> Relay { panic!("on purpose") });
    says(unmade.unwrap_err(), "panicked");

    let forbidden = builder(&rig);
    let error = thread::spawn(|| {
        forbid_io_uring(libc::EPERM);
        refusal(forbidden)
    });
    let error = error.join().unwrap();
    assert!(matches!(error, Error::IoUring(_)));
    says(
        error,
        "Operation not permitted (os error 1); start_local needs it",
    );
    rig.wait_until_left();
}
