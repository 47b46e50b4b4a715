//! What the handoff relies on. Each model returns whether it held in one interleaving.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicBool;
use loom::thread;

use crate::doorbell::{Doorbell, Urgency};
use crate::gate::{Cursor, Gate};
use crate::relay::Relay;
use crate::state::{Snapshot, Stage, State};

pub(crate) type Model = (&'static str, fn() -> bool);

pub(crate) const MODELS: [Model; 13] = [
    (
        "one side offers the next reply, and sees all of it",
        one_side_offers_the_next_reply,
    ),
    ("a sleeper sees the work or is woken", no_wake_up_is_lost),
    (
        "so does one that has slept before",
        no_second_wake_up_is_lost,
    ),
    ("two ringers wake a sleeper once", one_ringer_wakes),
    (
        "a routine ring does not use up an urgent wake-up",
        an_urgent_ring_gets_through,
    ),
    (
        "exactly the messages below a closed gate start",
        started_messages_form_a_prefix,
    ),
    (
        "also if some were claimed without the gate",
        diverted_claims_form_a_prefix,
    ),
    (
        "whatever passed a shut gate is seen running",
        a_shut_gate_hides_no_handler,
    ),
    ("either the answer or the time-out wins", one_outcome_wins),
    (
        "a late answer does not settle the next attempt",
        attempts_are_told_apart,
    ),
    ("an answer shows what the handler did", || {
        shows_earlier_writes(|state| {
            state.advance(state.get(), Stage::Acked);
        })
    }),
    ("a move shows what its side did", || {
        shows_earlier_writes(|state| state.set(Stage::Acked))
    }),
    ("a new attempt shows its count", || {
        shows_earlier_writes(State::begin_attempt)
    }),
];

/// Runs both on `shared` at once.
pub(crate) fn race<T: 'static, A: 'static, B: 'static>(
    shared: &Arc<T>,
    first: impl FnOnce(&T) -> A + 'static,
    second: impl FnOnce(&T) -> B + 'static,
) -> (A, B) {
    let (one, other) = (shared.clone(), shared.clone());
    let (first, second) = (
        thread::spawn(move || first(&one)),
        thread::spawn(move || second(&other)),
    );
    (first.join().unwrap(), second.join().unwrap())
}

/// A mailbox, or the pool's ring with one worker.
#[derive(Default)]
struct Inbox {
    has_work: AtomicBool,
    doorbell: Doorbell,
}

impl Inbox {
    fn goes_to_sleep(&self) -> bool {
        self.doorbell.arm(Urgency::Routine);
        !self.has_work.load(Relaxed)
    }

    fn post(&self) -> bool {
        self.has_work.store(true, Relaxed);
        self.doorbell.ring(Urgency::Routine)
    }
}

fn no_wake_up_is_lost() -> bool {
    let (sleeps, wakes) = race(&Arc::default(), Inbox::goes_to_sleep, Inbox::post);
    !sleeps || wakes
}

/// A ring that crosses a wake-up by the timer leaves the doorbell armed, or wakes the sleeper.
fn no_second_wake_up_is_lost() -> bool {
    let inbox = Arc::new(Inbox::default());
    inbox.doorbell.arm(Urgency::Routine);
    let sleep_again = |inbox: &Inbox| {
        inbox.doorbell.disarm();
        inbox.goes_to_sleep()
    };
    let (sleeps, wakes) = race(&inbox, sleep_again, Inbox::post);
    wakes || (!sleeps && inbox.doorbell.is_armed())
}

fn one_side_offers_the_next_reply() -> bool {
    type Shared = (Relay<()>, AtomicBool);
    let add = |(relay, is_filled): &Shared| {
        is_filled.store(true, Relaxed);
        relay.follow_with(()).is_some()
    };
    let pass = |(relay, is_filled): &Shared| relay.pass().is_some() && is_filled.load(Relaxed);
    let (by_loop, by_worker) = race(&Arc::default(), add, pass);
    by_loop != by_worker
}

fn one_ringer_wakes() -> bool {
    let inbox = Arc::new(Inbox::default());
    inbox.doorbell.arm(Urgency::Routine);
    let (first, second) = race(&inbox, Inbox::post, Inbox::post);
    first != second
}

fn an_urgent_ring_gets_through() -> bool {
    let doorbell = Arc::new(Doorbell::default());
    doorbell.arm(Urgency::Urgent);
    let ring = |urgency| move |doorbell: &Doorbell| doorbell.ring(urgency);
    race(&doorbell, ring(Urgency::Routine), ring(Urgency::Urgent)) == (false, true)
}

/// Two workers claim offsets 0 and 1 while the loop closes the gate.
fn started_messages_form_a_prefix() -> bool {
    let gate = Arc::new(Gate::default());
    let starts = |offset: u64| move |gate: &Gate| offset < gate.pass(offset + 1);
    let worker = thread::spawn({
        let gate = gate.clone();
        move || starts(0)(&gate)
    });
    let (second, limit) = race(&gate, starts(1), Gate::close);
    let first = worker.join().unwrap();
    (first, second) == (limit > 0, limit > 1) && !starts(2)(&gate)
}

/// Two workers claim from one reply while the loop diverts its cursor and closes the gate.
fn diverted_claims_form_a_prefix() -> bool {
    let shared = Arc::new((Cursor::default(), Gate::default()));
    let start = |(cursor, gate): &(Cursor, Gate)| {
        let claim = cursor.claim(1);
        let offset = claim.index() as u64;
        (!claim.needs_gate() || offset < gate.pass(offset + 1)).then_some(offset)
    };
    let close = |(cursor, gate): &(Cursor, Gate)| {
        gate.pass(cursor.divert().unwrap() as u64);
        gate.close()
    };
    let worker = thread::spawn({
        let shared = shared.clone();
        move || start(&shared)
    });
    let (second, limit) = race(&shared, start, close);
    let mut started = Vec::from_iter(
        [worker.join().unwrap(), second, start(&shared)]
            .into_iter()
            .flatten(),
    );
    started.sort_unstable();
    let last = shared.0.claim_alone();
    started.into_iter().eq(0..limit)
        && last.needs_gate()
        && (last.index(), shared.0.claimed()) == (3, 4)
}

fn a_shut_gate_hides_no_handler() -> bool {
    let claim = |(gate, state): &(Gate, State)| {
        state.set(Stage::Running(3));
        gate.pass(1) >= 1
    };
    let shut = |(gate, state): &(Gate, State)| {
        gate.shut();
        state.stage()
    };
    let (has_started, seen) = race(&Arc::default(), claim, shut);
    !has_started || seen == Stage::Running(3)
}

fn deferred() -> Arc<State> {
    let state = Arc::new(State::default());
    state.set(Stage::Deferred);
    state
}

fn one_outcome_wins() -> bool {
    let state = deferred();
    let started = state.get();
    let settle = |stage| move |state: &State| state.advance(started, stage).is_some();
    let (is_acked, is_timed_out) = race(&state, settle(Stage::Acked), settle(Stage::Retry(0)));
    is_acked != is_timed_out && is_acked == state.get().is(Stage::Acked)
}

fn attempts_are_told_apart() -> bool {
    let state = deferred();
    let ticket = Snapshot::first(Stage::Deferred);
    let time_out_and_redeliver = move |state: &State| {
        let is_timed_out = state.advance(ticket, Stage::Retry(0)).is_some();
        if is_timed_out {
            state.begin_attempt();
            state.set(Stage::Deferred);
        }
        is_timed_out
    };
    let answer = move |state: &State| state.advance(ticket, Stage::Acked).is_some();
    let (is_timed_out, is_acked) = race(&state, time_out_and_redeliver, answer);
    is_timed_out != is_acked
}

fn shows_earlier_writes(change: fn(&State)) -> bool {
    let shared = Arc::new((State::default(), AtomicBool::new(false)));
    let before = shared.0.get();
    let write = move |(state, written): &(State, AtomicBool)| {
        written.store(true, Relaxed);
        change(state);
    };
    let read = move |(state, written): &(State, AtomicBool)| {
        state.get() == before || written.load(Relaxed)
    };
    race(&shared, write, read).1
}
