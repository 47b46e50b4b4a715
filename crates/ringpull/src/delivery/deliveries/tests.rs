//! Each order's transitions, with the test in the places of the engine and of a worker.

use ringpull_core::Order;

use super::*;
use crate::base::queue::MessageQueue;
use crate::delivery::keys::{KeyFunction, KeySettings};
use crate::handoff::inbox::Inbox;
use crate::memory::budget::Budget;

struct Rig {
    deliveries: Deliveries,
    jobs: VecDeque<Job>,
    buffers: Buffers<SharedReply>,
    reply: Arc<SharedReply>,
}

impl Rig {
    /// One reply with messages 0 to 3. The even ones share a key, and so do the odd ones.
    fn new(order: Order) -> Self {
        Self::with_keys(order, b"abab")
    }

    /// One reply with a message for each of these keys.
    fn with_keys(order: Order, letters: &'static [u8]) -> Self {
        let key_of: KeyFunction =
            Arc::new(move |message| Some(&letters[message.queue_offset() as usize..][..1]));
        let keys = KeySettings {
            key_of,
            workers: 4,
            drain_timeout_ms: 10_000,
        };
        let mut deliveries = Deliveries::new(OrderState::new(order, &keys));
        let (mut jobs, mut buffers) = (
            VecDeque::new(),
            Buffers::new(Arc::new(Budget::new(1 << 20))),
        );
        let queue = MessageQueue::new("", "orders", "broker-a", 0);
        deliveries.restart(
            Some(Tenure::new(queue, Some(0), Inbox::new(), None)),
            &mut buffers,
        );
        let mut reply = SharedReply::default();
        reply.entries.resize_with(letters.len(), Entry::default);
        (0..)
            .zip(&mut reply.entries)
            .for_each(|(sequence, entry)| entry.sequence = sequence);
        reply.tenure = deliveries.tenure().cloned();
        let reply = Arc::new(reply);
        deliveries.add(reply.clone(), &mut jobs);
        Self {
            deliveries,
            jobs,
            buffers,
            reply,
        }
    }

    /// Runs every job, leaves each message that starts in `stage`, and returns which did.
    fn run(&mut self, stage: impl Fn(usize) -> Stage) -> Vec<usize> {
        let mut started = Vec::new();
        for mut job in self.jobs.drain(..) {
            while let Some(range) = job.claim(1, 0) {
                self.reply.entries[range.start]
                    .state
                    .set(stage(range.start));
                started.push(range.start);
            }
            job.finish();
        }
        started
    }

    /// Returns what finished, and what failed.
    fn collect(&mut self) -> (Vec<u64>, Vec<(u64, Stage)>) {
        let mut outcomes = Outcomes::default();
        self.deliveries
            .collect(true, &mut outcomes, &mut self.jobs, &mut self.buffers);
        (
            outcomes.finished.into_iter().flatten().collect(),
            outcomes.failed,
        )
    }
}

fn fails_at(failing: usize) -> impl Fn(usize) -> Stage {
    move |index| {
        if index == failing {
            Stage::Retry(0)
        } else {
            Stage::Acked
        }
    }
}

#[test]
fn concurrent_messages_pass_one_that_failed() {
    let mut rig = Rig::new(Order::Concurrent);
    assert_eq!(rig.run(fails_at(1)), [0, 1, 2, 3]);
    assert_eq!(rig.collect(), (vec![0, 2, 3], vec![(1, Stage::Retry(0))]));
    rig.deliveries.redeliver(1, 1, &mut rig.jobs);
    assert_eq!(rig.run(|_| Stage::Acked), [1]);
    assert_eq!(rig.collect(), (vec![1], vec![]));
    assert!(rig.deliveries.is_empty());
}

#[test]
fn a_ticket_holds_up_an_orderly_queue_but_not_a_serial_one() {
    assert_eq!(Rig::new(Order::Orderly).run(|_| Stage::Deferred), [0]);
    assert_eq!(
        Rig::new(Order::Serial).run(|_| Stage::Deferred),
        [0, 1, 2, 3]
    );
}

#[test]
fn a_sequential_queue_waits_for_the_engine_to_deal_with_a_failure() {
    for order in [Order::Serial, Order::Orderly] {
        let mut rig = Rig::new(order);
        assert_eq!(rig.run(fails_at(1)), [0, 1]);
        assert_eq!(rig.collect(), (vec![0], vec![(1, Stage::Retry(0))]));
        assert!(rig.jobs.is_empty());
        rig.deliveries.forget(1, &mut rig.jobs, &mut rig.buffers);
        assert_eq!(rig.run(|_| Stage::Acked), [2, 3]);
    }
}

#[test]
fn a_failure_holds_up_only_its_own_key() {
    let mut rig = Rig::new(Order::PerKey);
    assert_eq!(rig.run(fails_at(0)), [0, 1]);
    rig.collect();
    assert_eq!(rig.run(|_| Stage::Acked), [3]);
    rig.deliveries.redeliver(0, 1, &mut rig.jobs);
    assert_eq!(rig.run(|_| Stage::Acked), [0]);
    rig.collect();
    assert_eq!(rig.run(|_| Stage::Acked), [2]);
}

#[test]
fn other_keys_run_only_a_little_ahead_of_one_until_it_fails_or_proves_slow() {
    for fails in [true, false] {
        let mut rig = Rig::with_keys(Order::PerKey, b"aaaab");
        assert_eq!(rig.run(|_| Stage::Deferred), [0]);
        for now in [1000, 3499] {
            rig.deliveries.set_time(now);
            rig.deliveries.excuse_slow_keys(&mut rig.jobs);
            assert!(rig.jobs.is_empty());
        }
        if fails {
            rig.reply.entries[0].state.set(Stage::Retry(0));
            rig.collect();
        } else {
            rig.deliveries.set_time(3500);
            rig.deliveries.excuse_slow_keys(&mut rig.jobs);
        }
        assert_eq!(rig.run(|_| Stage::Acked), [4]);
    }
}

#[test]
fn only_what_lies_past_all_started_messages_is_behind_a_failure() {
    for (order, keys, first) in [
        (Order::Orderly, b"abab", Some(1)),
        (Order::PerKey, b"aaba", Some(3)),
        (Order::PerKey, b"aaab", None),
        (Order::Concurrent, b"abab", None),
    ] {
        let mut rig = Rig::with_keys(order, keys);
        for _ in 0..2 {
            rig.run(fails_at(0));
            rig.collect();
        }
        assert_eq!(rig.deliveries.first_behind_failure(), first, "{order:?}");
    }
}

#[test]
fn a_drain_lets_only_the_gap_below_a_started_message_start() {
    let mut rig = Rig::new(Order::PerKey);
    let first = rig.jobs.pop_front().unwrap();
    assert_eq!(rig.run(|_| Stage::Acked), [1]);
    assert_eq!(rig.deliveries.begin_drain(), 2);
    rig.collect();
    assert!(!rig.deliveries.is_quiet());
    rig.jobs.push_back(first);
    assert_eq!(rig.run(|_| Stage::Acked), [0]);
    rig.collect();
    assert!(rig.jobs.is_empty() && rig.deliveries.is_quiet());
}

#[test]
fn only_a_concurrent_attempt_fails_by_its_time_out() {
    for (order, failures) in [(Order::Concurrent, 4), (Order::Serial, 0)] {
        let mut rig = Rig::new(order);
        rig.run(|_| Stage::Deferred);
        for (now, failures) in [(1000, 0), (1900, 0), (2000, failures)] {
            rig.deliveries.enforce_timeout(now, Duration::from_secs(1));
            assert_eq!(rig.collect().1.len(), failures);
        }
    }
}

#[test]
fn a_message_claimed_just_before_the_gate_shuts_is_awaited() {
    let Rig {
        mut deliveries,
        reply,
        ..
    } = Rig::new(Order::Concurrent);
    assert!(!reply.cursor.claim(1).needs_gate());
    deliveries.abort();
    assert!(reply.cursor.claim(1).needs_gate());
    deliveries.abort();
    assert!(!deliveries.is_quiet());
    reply.entries[0].state.set(Stage::Done);
    assert!(deliveries.is_quiet());
}
