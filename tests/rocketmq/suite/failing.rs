//! Handlers that keep failing in an ordered mode, beside messages that do not depend on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ringpull::{Builder, Consumer, Message, Order, Outcome, QueueStats, Stall};
use ringpull_tests::{PATIENCE, sequence_of, wait_until};

use crate::rig::{Rig, assert_fetched_once, long_or_short};

const BODY: usize = 4 << 10;
/// The default.
const MAX_BUFFERED: u64 = 1024;

/// A consumer whose handler fails some messages until it is mended.
struct Faulty {
    consumer: Consumer,
    is_mended: Arc<AtomicBool>,
}

impl Faulty {
    /// `note` hears of each message that is acknowledged.
    fn start(
        builder: Builder,
        fails: impl Fn(&Message<'_>) -> bool + Send + Sync + 'static,
        note: impl Fn(&Message<'_>) + Send + Sync + 'static,
    ) -> Self {
        let is_mended = Arc::new(AtomicBool::new(false));
        let succeeds = is_mended.clone();
        let handler = move |message: &Message<'_>| {
            if fails(message) && !succeeds.load(Relaxed) {
                return Outcome::Retry;
            }
            note(message);
            Outcome::Ack
        };
        Self {
            consumer: builder.start(handler).unwrap(),
            is_mended,
        }
    }

    fn queues_of(&self, rig: &Rig<'_>) -> Vec<QueueStats> {
        let mut queues = self.consumer.stats().queues;
        queues.retain(|stats| stats.queue.topic() == rig.topic);
        queues
    }

    /// Once the handler works, what waited must come once and in order, be it kept or fetched anew.
    #[track_caller]
    fn mend_and_finish(self, rig: &Rig<'_>, count: u64) {
        self.is_mended.store(true, Relaxed);
        rig.finish(self.consumer, 0..count);
    }
}

#[test]
fn an_orderly_topic_that_fails_leaves_room_for_another() {
    const QUEUES: u32 = 64;
    const HEALTHY: u64 = 100;
    // The backlog alone is larger than the budget.
    let (depth, budget) = long_or_short((384, 64 << 20), (96, 16 << 20));
    let (failing, healthy) = (
        Rig::on_one_broker("failing", QUEUES),
        Rig::on_one_broker("healthy", 4),
    );
    let backlog = u64::from(QUEUES) * depth;
    failing.send_sized(0..backlog, BODY, |_| 0);

    let route = failing.cluster.proxied();
    let builder = (failing.member_via(&route.name_server()))
        .subscribe(&failing.topic, "*")
        .subscribe(&healthy.topic, "*")
        .order(Order::Orderly)
        .memory_budget(budget);
    let topic = failing.topic.clone();
    let (stuck, flowing) = (failing.seen.ledger.clone(), healthy.seen.ledger.clone());
    let healthy_topic = healthy.topic.clone();
    let faulty = Faulty::start(
        builder,
        move |message| message.topic() == topic,
        move |message| {
            let ledger = if message.topic() == healthy_topic {
                &flowing
            } else {
                &stuck
            };
            ledger.record_in(message.queue(), sequence_of(message.body()));
        },
    );
    wait_until("each queue to fail again and again", PATIENCE, || {
        let queues = faulty.queues_of(&failing);
        queues.iter().filter(|stats| stats.failed >= 3).count() == QUEUES as usize
    });

    // Each is sent when the one before has come, so that no single pull can bring them all.
    let mut sent = 0;
    wait_until("the healthy topic's messages", PATIENCE, || {
        if healthy.seen.ledger.distinct() == sent && sent < HEALTHY {
            healthy.send_sized(sent..sent + 1, BODY, |_| 0);
            sent += 1;
        }
        healthy.seen.ledger.distinct() == HEALTHY
    });
    healthy.seen.ledger.assert_exactly_once(0..HEALTHY);
    // What a waiting queue gives back, it must not fetch again while it waits.
    assert_fetched_once(&route, (backlog + HEALTHY) * BODY as u64);
    faulty.mend_and_finish(&failing, backlog);
}

/// Stores `depth` messages in each queue, which take `keys` keys in turn. The first key fails.
fn with_a_failing_key(queues: u32, depth: u64, keys: u64) -> (Rig<'static>, Faulty) {
    let rig = Rig::on_one_broker("keys", queues);
    let per_turn = u64::from(queues);
    rig.send_sized(0..per_turn * depth, BODY, |sequence| {
        sequence / per_turn % keys
    });
    let ledger = rig.seen.ledger.clone();
    let faulty = Faulty::start(
        rig.builder().order(Order::PerKey),
        |message| message.sharding_key() == Some("0"),
        move |message| {
            let lane = (message.queue(), message.sharding_key());
            ledger.record_in(lane, sequence_of(message.body()));
        },
    );
    (rig, faulty)
}

#[test]
fn other_keys_pass_one_that_fails() {
    const QUEUES: u32 = 16;
    let (depth, keys) = long_or_short((4000, 100), (1200, 30));
    let (rig, faulty) = with_a_failing_key(QUEUES, depth, keys);
    let (count, waiting) = (u64::from(QUEUES) * depth, depth / keys);
    wait_until("only the failing key to be left", PATIENCE, || {
        let queues = faulty.queues_of(&rig).into_iter();
        let passed =
            queues.filter(|stats| (stats.acked, stats.in_flight) == (depth - waiting, waiting));
        passed.count() == QUEUES as usize
    });
    faulty.mend_and_finish(&rig, count);
}

#[test]
fn other_keys_stop_only_when_max_buffered_messages_wait() {
    const KEYS: u64 = 16;
    let depth = KEYS * (MAX_BUFFERED + 256);
    let (rig, faulty) = with_a_failing_key(1, depth, KEYS);
    let full = rig.wait_for_queue(&faulty.consumer, "a full queue", |stats| {
        let fetched = stats.pull_offset.unwrap_or(0);
        stats.stall == Some(Stall::Backlog)
            && stats.in_flight == fetched.div_ceil(KEYS)
            && stats.in_flight >= MAX_BUFFERED
    });
    assert!(full.pull_offset < Some(depth), "{full:?}");
    faulty.mend_and_finish(&rig, depth);
}
