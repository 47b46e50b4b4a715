//! The ring of jobs that all loops fill and all workers empty, and who is asleep beside it.
//!
//! Waking a thread costs as much as handling dozens of quick messages. So while handlers are quick,
//! one worker is woken and the loop calls for more only if the ring does not empty.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::sync::{Mutex, OnceLock};
use std::task::Waker;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

use super::doorbell::Doorbell;
use super::{Call, Job, Pulse, Urgency};
use crate::runtime::shared::lock;

pub(crate) const MAX_WORKERS: usize = 1000;
/// How many workers whose handlers hang can be replaced at one time.
const SPARE_SLOTS: usize = 16;
/// Loops keep what exceeds this in their own backlog.
const OFFERED_JOBS: usize = 1024;

#[derive(Default)]
pub(crate) struct WorkerSlot {
    doorbell: Doorbell,
    waker: OnceLock<Waker>,
    /// Its handler timed out and another worker took its place.
    is_replaced: AtomicBool,
    /// It is replaced and its handler has returned, so it can take another's place in turn.
    is_spare: AtomicBool,
    /// Apart from the doorbell, which loops read, since the worker writes it for every message.
    pulse: CachePadded<Pulse>,
    /// The last call in which it hung while nobody could take its place.
    stuck_in: Mutex<Option<Call>>,
}

pub(crate) struct Pool {
    ready: ArrayQueue<Job>,
    slots: Box<[CachePadded<WorkerSlot>]>,
    slots_taken: AtomicUsize,
    is_slow: AtomicBool,
    is_closed: AtomicBool,
}

impl Pool {
    pub(crate) fn new(workers: usize, loops: usize) -> Self {
        let slots = workers + SPARE_SLOTS;
        Self {
            // Every thread can be between its look at the length and its push.
            ready: ArrayQueue::new(OFFERED_JOBS + slots + loops),
            slots: (0..slots).map(|_| CachePadded::default()).collect(),
            slots_taken: AtomicUsize::new(0),
            is_slow: AtomicBool::new(true),
            is_closed: AtomicBool::new(false),
        }
    }

    /// Gives the job back if the ring is full.
    pub(crate) fn offer(&self, job: Job) -> Result<(), Job> {
        if self.ready.len() >= OFFERED_JOBS {
            Err(job)
        } else {
            self.ready.push(job)
        }
    }

    /// Takes a job. What one claim of `batch_size` leaves of it stays on offer to other workers.
    pub(crate) fn take(&self, batch_size: usize) -> Option<Job> {
        let job = self.ready.pop()?;
        if job.is_divisible(batch_size) {
            // There is room by construction, and without it this worker would do the rest alone.
            let _ = self.ready.push(Job::shared(job.reply().clone()));
        }
        if self.is_slow.load(Ordering::Relaxed) && self.has_jobs() {
            self.wake_one();
        }
        Some(job)
    }

    pub(crate) fn has_jobs(&self) -> bool {
        !self.ready.is_empty()
    }

    /// A loop calls this after offering. Returns whether a worker was woken for the purpose.
    pub(crate) fn call_worker(&self) -> bool {
        fence(Ordering::SeqCst);
        let is_awake = |worker: &CachePadded<WorkerSlot>| {
            !worker.doorbell.is_armed() && !worker.is_replaced.load(Ordering::Relaxed)
        };
        (self.is_slow.load(Ordering::Relaxed) || !self.taken_slots().iter().any(is_awake))
            && self.wake_one()
    }

    /// Wakes the sleeper in the lowest slot, whose caches are the warmest.
    pub(crate) fn wake_one(&self) -> bool {
        fence(Ordering::SeqCst);
        let mut sleepers = self
            .taken_slots()
            .iter()
            .filter(|worker| worker.doorbell.is_armed());
        sleepers
            .find(|worker| worker.doorbell.ring(Urgency::Urgent))
            .inspect(|worker| worker.wake())
            .is_some()
    }

    pub(crate) fn note_pace(&self, is_slow: bool) {
        if self.is_slow.load(Ordering::Relaxed) != is_slow {
            self.is_slow.store(is_slow, Ordering::Relaxed);
        }
    }

    /// Reserves a slot for a new worker.
    pub(crate) fn add_worker(&self) -> Option<u16> {
        let next = |taken: usize| (taken < self.slots.len()).then_some(taken + 1);
        self.slots_taken
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, next)
            .ok()
            .map(|worker| worker as u16)
    }

    /// Gives up the slot that was added last, whose thread could not be started.
    pub(super) fn remove_worker(&self) {
        self.slots_taken.fetch_sub(1, Ordering::AcqRel);
    }

    pub(super) fn slots_taken(&self) -> usize {
        self.taken_slots().len()
    }

    pub(crate) fn pulse(&self, worker: u16) -> &Pulse {
        &self.slot(worker).pulse
    }

    /// Says how the worker in `slot` is woken. It must do so before it first sleeps.
    pub(crate) fn sit(&self, worker: u16, waker: Waker) {
        self.slot(worker).waker.get_or_init(|| waker);
    }

    /// Arms the slot's doorbell, and returns whether there is still nothing to do.
    pub(crate) fn may_sleep(&self, worker: u16) -> bool {
        self.slot(worker).doorbell.arm(Urgency::Routine);
        !self.has_jobs() && !self.is_closed()
    }

    pub(crate) fn stay_awake(&self, worker: u16) {
        self.slot(worker).doorbell.disarm();
    }

    pub(crate) fn is_replaced(&self, worker: u16) -> bool {
        self.slot(worker).is_replaced.load(Ordering::Acquire)
    }

    pub(crate) fn replace(&self, worker: u16) {
        self.slot(worker).is_replaced.store(true, Ordering::Release);
    }

    pub(crate) fn become_spare(&self, worker: u16) {
        self.slot(worker).is_spare.store(true, Ordering::Release);
    }

    /// Puts a spare worker back to work, if there is one.
    pub(crate) fn recall_spare(&self) -> bool {
        let spare = self
            .taken_slots()
            .iter()
            .find(|worker| worker.is_spare.swap(false, Ordering::AcqRel));
        spare
            .inspect(|worker| {
                worker.is_replaced.store(false, Ordering::Release);
                worker.wake();
            })
            .is_some()
    }

    /// Notes that a worker hangs and keeps its place. Returns whether that is news.
    pub(super) fn note_stuck(&self, worker: u16, call: Call) -> bool {
        lock(&self.slot(worker).stuck_in).replace(call) != Some(call)
    }

    /// Whether every worker hangs or has been replaced, so that nobody takes jobs.
    pub(crate) fn is_starved(&self) -> bool {
        let slots = self.taken_slots();
        !slots.is_empty() && !slots.iter().any(|worker| worker.takes_jobs())
    }

    /// No message starts after this, and every worker ends once its handler returns.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        self.taken_slots().iter().for_each(|worker| worker.wake());
        while self.ready.pop().is_some() {}
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    fn slot(&self, worker: u16) -> &WorkerSlot {
        &self.slots[usize::from(worker)]
    }

    fn taken_slots(&self) -> &[CachePadded<WorkerSlot>] {
        &self.slots[..self.slots_taken.load(Ordering::Acquire)]
    }
}

impl WorkerSlot {
    fn takes_jobs(&self) -> bool {
        let is_stuck = |call| *lock(&self.stuck_in) == Some(call);
        !self.is_replaced.load(Ordering::Acquire) && !self.pulse.call().is_some_and(is_stuck)
    }

    fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }
}
