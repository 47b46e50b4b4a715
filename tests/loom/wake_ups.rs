//! No outcome and no job is left behind while the thread that should take it sleeps.
//!
//! The rings of jobs and of completions are crossbeam's, so a flag stands for each of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Wake, Waker};

use loom::sync::atomic::AtomicBool;

use crate::doorbell::{Doorbell, Urgency};
use crate::models::{Model, race};
use crate::roster::{Roster, WorkerState};
use crate::signal::{Flag, Streaming, announce};
use crate::state::{Snapshot, Stage, State};

pub(crate) const MODELS: [Model; 9] = [
    (
        "a loop sees a reply's completion or is woken",
        a_completion_wakes_the_loop,
    ),
    (
        "an outcome in a reply that is being collected is not lost",
        || no_outcome_is_lost(0),
    ),
    ("nor is one in another reply of that queue", || {
        no_outcome_is_lost(1)
    }),
    (
        "a completion that did not fit is tried again",
        a_full_inbox_is_tried_again,
    ),
    (
        "a ticket's answer is announced by it or by the stream",
        a_stream_covers_its_tickets,
    ),
    ("a loop counts on no worker that goes to sleep", || {
        a_job_finds_a_worker(Roster::call_worker)
    }),
    ("a call for help finds a worker that goes to sleep", || {
        a_job_finds_a_worker(Roster::wake_one)
    }),
    (
        "closing ends a worker or a stream that is just starting",
        closing_wakes_a_newcomer,
    ),
    (
        "a spare that is recalled is woken",
        a_recalled_spare_is_woken,
    ),
];

/// One queue with two replies of one message each, and its loop's inbox.
#[derive(Default)]
struct Queue {
    replies: [(State, Flag); 2],
    flag: Flag,
    streaming: Streaming,
    has_completion: AtomicBool,
    doorbell: Doorbell,
}

impl Queue {
    /// As `SharedReply::announce`, but for the doorbell.
    fn announce(&self, reply: usize) -> bool {
        announce(&self.replies[reply].1, &self.flag, || {
            self.has_completion.swap(true, AcqRel);
            true
        })
    }

    /// As `Deliveries::collect`, if there is a completion. Returns whether it saw `reply` acknowledged.
    fn collect(&self, reply: usize) -> bool {
        self.has_completion.swap(false, AcqRel) && {
            self.flag.lower();
            let seen = self
                .replies
                .each_ref()
                .map(|(state, flag)| flag.take() && state.get().is(Stage::Acked));
            seen[reply]
        }
    }
}

fn a_completion_wakes_the_loop() -> bool {
    let answer = |queue: &Queue| queue.announce(0) && queue.doorbell.ring(Urgency::Routine);
    let sleep = |queue: &Queue| {
        queue.doorbell.arm(Urgency::Routine);
        !queue.has_completion.load(Relaxed)
    };
    let (wakes, sleeps) = race(&Arc::default(), answer, sleep);
    wakes || !sleeps
}

/// The loop collects for an earlier announcement of reply 0, while a worker answers in `reply`.
fn no_outcome_is_lost(reply: usize) -> bool {
    let queue = Arc::new(Queue::default());
    queue.announce(0);
    let answer = move |queue: &Queue| {
        queue.replies[reply].0.set(Stage::Acked);
        queue.announce(reply);
    };
    let ((), has_seen) = race(&queue, answer, move |queue: &Queue| queue.collect(reply));
    has_seen || queue.collect(reply)
}

fn a_full_inbox_is_tried_again() -> bool {
    let queue = Queue::default();
    announce(&queue.replies[0].1, &queue.flag, || false);
    queue.announce(1) && queue.has_completion.load(Relaxed)
}

/// A ticket is acknowledged on one thread, while the stream leaves its reply on another.
fn a_stream_covers_its_tickets() -> bool {
    let queue = Arc::new(Queue::default());
    queue.streaming.begin();
    queue.replies[0].0.set(Stage::Deferred);
    let ticket = |queue: &Queue| {
        let started = Snapshot::first(Stage::Deferred);
        queue.replies[0].0.advance(started, Stage::Acked);
        if !queue.streaming.is_on() {
            queue.announce(0);
        }
    };
    // The loop sees no less than the stream that announces to it, so one thread plays both.
    let stream = |queue: &Queue| {
        queue.streaming.end();
        queue.announce(0);
        queue.collect(0)
    };
    race(&queue, ticket, stream).1 || queue.collect(0)
}

#[derive(Default)]
struct WakeUp(std::sync::atomic::AtomicBool);

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A pool whose one worker is a thread or a stream.
struct Pool {
    roster: Roster,
    has_job: AtomicBool,
    wake_up: Arc<WakeUp>,
}

impl Pool {
    fn new() -> Arc<Self> {
        let roster = Roster::new(1);
        roster.add();
        roster.set_quick(true);
        Arc::new(Self {
            roster,
            has_job: AtomicBool::default(),
            wake_up: Arc::default(),
        })
    }

    fn set_waker(&self) {
        self.roster.set_waker(0, Waker::from(self.wake_up.clone()));
    }

    fn goes_to_sleep(&self) -> bool {
        self.roster.may_sleep(0, || self.has_job.load(Relaxed))
    }

    fn is_woken(&self) -> bool {
        self.wake_up.0.load(Relaxed)
    }
}

fn a_job_finds_a_worker(call: fn(&Roster) -> bool) -> bool {
    let pool = Pool::new();
    pool.set_waker();
    let offer = move |pool: &Pool| {
        pool.has_job.store(true, Relaxed);
        call(&pool.roster);
    };
    !race(&pool, Pool::goes_to_sleep, offer).0 || pool.is_woken()
}

fn closing_wakes_a_newcomer() -> bool {
    let pool = Pool::new();
    let start = |pool: &Pool| {
        pool.set_waker();
        pool.goes_to_sleep()
    };
    // loom cannot see the waker being set, and so would not try the closing before it by itself.
    !race(&pool, |pool| pool.roster.close(), start).1 || pool.is_woken()
}

fn a_recalled_spare_is_woken() -> bool {
    let pool = Pool::new();
    pool.set_waker();
    pool.roster.replace(0);
    let recall = |pool: &Pool| pool.roster.recall_spare();
    let (is_recalled, ()) = race(&pool, recall, |pool| pool.roster.become_spare(0));
    let state = if is_recalled {
        WorkerState::Idle
    } else {
        WorkerState::Spare
    };
    (pool.roster.state(0), pool.is_woken()) == (state, is_recalled)
}
