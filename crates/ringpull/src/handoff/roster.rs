//! The workers: which of them are at work, which sleep, and whom to wake.
//!
//! ```text
//! Idle ⇄ Running → Replaced → Spare → Idle
//! ```
//!
//! Waking a thread costs as much as handling dozens of quick messages. So while handlers are quick,
//! one worker is woken, and the loop calls for more only if the jobs do not get taken.
//!
//! No field here guards other memory, so accesses are `Relaxed`, but for the closing. What must not
//! be missed is a job: a loop offers it, fences, and looks for a sleeper, while a worker arms its
//! doorbell, fences, and looks for a job. At least one of them sees what the other did.

use std::sync::OnceLock;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::doorbell::{Doorbell, Urgency};
use super::pulse::{Call, Pulse};
use super::sync::{AtomicBool, AtomicU8, AtomicU32, Ordering, fence};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkerState {
    /// It looks for a job, or sleeps.
    Idle,
    /// It is in this call of the user's code, or has just come from it.
    Running(Call),
    /// Its handler timed out, and another worker took its place.
    Replaced,
    /// It was replaced and its handler has returned, so it can take another's place in turn.
    Spare,
}

/// The part of a worker's state that its pulse does not show.
enum Role {
    Active,
    Replaced,
    Spare,
}

#[derive(Default)]
struct WorkerSlot {
    doorbell: Doorbell,
    waker: OnceLock<Waker>,
    /// A [`Role`]. The worker moves it from `Replaced` to `Spare`, and the control thread makes the
    /// other moves, so the two never compete.
    role: AtomicU8,
    /// On a cache line of its own, since the worker writes it for every message.
    pulse: CachePadded<Pulse>,
}

pub(crate) struct Roster {
    slots: Box<[CachePadded<WorkerSlot>]>,
    /// How many slots have a worker. Written by the launching thread, and then by the control thread.
    len: AtomicU32,
    /// Whether handlers have been quick lately. Any worker writes it.
    is_quick: AtomicBool,
    /// Set by the thread that stops the consumer.
    is_closed: AtomicBool,
}

impl Roster {
    pub(crate) fn new(slots: usize) -> Self {
        Self {
            slots: (0..slots).map(|_| CachePadded::default()).collect(),
            len: AtomicU32::default(),
            is_quick: AtomicBool::default(),
            is_closed: AtomicBool::default(),
        }
    }

    /// How many workers there are. They are numbered from 0.
    pub(crate) fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed) as usize
    }

    /// Reserves a slot for a new worker, and returns its number.
    pub(crate) fn add(&self) -> Option<u16> {
        let worker = Some(self.len()).filter(|&len| len < self.slots.len())?;
        self.len.store(worker as u32 + 1, Ordering::Relaxed);
        Some(worker as u16)
    }

    /// Gives up the slot that was added last, whose thread could not be started.
    pub(crate) fn remove_last(&self) {
        self.len.store(self.len() as u32 - 1, Ordering::Relaxed);
    }

    /// Says how a worker is woken. It must do so before it first sleeps.
    pub(crate) fn set_waker(&self, worker: u16, waker: Waker) {
        self.slot(worker).waker.get_or_init(|| waker);
    }

    pub(crate) fn pulse(&self, worker: u16) -> &Pulse {
        &self.slot(worker).pulse
    }

    pub(crate) fn state(&self, worker: u16) -> WorkerState {
        match self.slot(worker) {
            slot if slot.is(Role::Active) => slot
                .pulse
                .call()
                .map_or(WorkerState::Idle, WorkerState::Running),
            slot if slot.is(Role::Spare) => WorkerState::Spare,
            _ => WorkerState::Replaced,
        }
    }

    pub(crate) fn replace(&self, worker: u16) {
        debug_assert!(self.slot(worker).is(Role::Active));
        self.slot(worker).set(Role::Replaced);
    }

    /// A replaced worker calls this once its handler has returned.
    pub(crate) fn become_spare(&self, worker: u16) {
        if self.slot(worker).is(Role::Replaced) {
            self.slot(worker).set(Role::Spare);
        }
    }

    /// Puts a spare worker back to work, if there is one.
    pub(crate) fn recall_spare(&self) -> bool {
        let spare = self.taken().find(|slot| slot.is(Role::Spare));
        spare
            .inspect(|slot| slot.set(Role::Active))
            .map(WorkerSlot::wake)
            .is_some()
    }

    /// Whether every worker hangs or has been replaced, so that nobody takes jobs.
    pub(crate) fn is_starved(&self) -> bool {
        let takes_jobs = |slot: &WorkerSlot| slot.is(Role::Active) && !slot.pulse.is_stuck();
        self.len() > 0 && !self.taken().any(takes_jobs)
    }

    /// Arms the worker's doorbell, and returns whether there is still nothing to do.
    pub(crate) fn may_sleep(&self, worker: u16, has_jobs: impl FnOnce() -> bool) -> bool {
        self.slot(worker).doorbell.arm(Urgency::Routine);
        !has_jobs() && !self.is_closed()
    }

    pub(crate) fn stay_awake(&self, worker: u16) {
        self.slot(worker).doorbell.disarm();
    }

    /// A loop calls this after it has offered jobs. Returns whether a worker was woken for them.
    pub(crate) fn call_worker(&self) -> bool {
        fence(Ordering::SeqCst);
        let is_awake = |slot: &WorkerSlot| !slot.doorbell.is_armed() && slot.is(Role::Active);
        !(self.is_quick() && self.taken().any(is_awake)) && self.wake_one()
    }

    /// Wakes the sleeper with the lowest number, whose caches are the warmest.
    pub(crate) fn wake_one(&self) -> bool {
        fence(Ordering::SeqCst);
        let mut sleepers = self.taken().filter(|slot| slot.doorbell.is_armed());
        let rung = sleepers.find(|slot| slot.doorbell.ring(Urgency::Urgent));
        rung.map(WorkerSlot::wake).is_some()
    }

    pub(crate) fn is_quick(&self) -> bool {
        self.is_quick.load(Ordering::Relaxed)
    }

    /// Writes only a change, since every thread has the flag in its cache.
    pub(crate) fn set_quick(&self, is_quick: bool) {
        if self.is_quick() != is_quick {
            self.is_quick.store(is_quick, Ordering::Relaxed);
        }
    }

    /// No message starts after this, and every worker ends once its handler returns. A worker that
    /// has no waker yet is not woken, but the fence makes it see the flag before it sleeps.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        self.taken().for_each(WorkerSlot::wake);
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    fn slot(&self, worker: u16) -> &WorkerSlot {
        &self.slots[usize::from(worker)]
    }

    fn taken(&self) -> impl Iterator<Item = &WorkerSlot> {
        self.slots[..self.len()].iter().map(|slot| &**slot)
    }
}

impl WorkerSlot {
    fn is(&self, role: Role) -> bool {
        self.role.load(Ordering::Relaxed) == role as u8
    }

    fn set(&self, role: Role) {
        self.role.store(role as u8, Ordering::Relaxed);
    }

    fn wake(&self) {
        self.waker.get().into_iter().for_each(Waker::wake_by_ref);
    }
}
