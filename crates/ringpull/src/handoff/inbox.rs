//! How other threads reach one that sleeps in a reactor: its doorbell, and its completions.
//!
//! A completion is the slot of a queue in which a handler has answered for something.

use std::fs::File;
use std::io;
use std::io::Write;
use std::sync::{Arc, OnceLock};

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};

use super::doorbell::{Doorbell, Urgency};

/// A completion that does not fit is not lost: the loop's next sweep finds the outcomes.
const COMPLETIONS_CAPACITY: usize = 1024;

pub(crate) struct Inbox {
    /// Pushed by any thread that answers for a message, and popped by the sleeper.
    completions: ArrayQueue<u16>,
    doorbell: CachePadded<Doorbell>,
    /// The sleeper is woken through an eventfd, which any reactor can wait for.
    eventfd: OnceLock<File>,
}

impl Inbox {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            completions: ArrayQueue::new(COMPLETIONS_CAPACITY),
            doorbell: CachePadded::default(),
            eventfd: OnceLock::new(),
        })
    }

    /// Returns the eventfd that the reactor waits for. Call it once.
    pub(crate) fn connect(&self) -> io::Result<File> {
        // It is left blocking, or io_uring would not wait for it. A write blocks only after 2⁶⁴ rings.
        let theirs = File::from(eventfd(0, EventfdFlags::CLOEXEC)?);
        let is_first = self.eventfd.set(theirs.try_clone()?).is_ok();
        debug_assert!(is_first, "an inbox has one reader");
        Ok(theirs)
    }

    /// Returns whether the completion fitted.
    pub(super) fn push_completion(&self, slot: u16) -> bool {
        self.completions.push(slot).is_ok()
    }

    pub(crate) fn take_completion(&self) -> Option<u16> {
        self.completions.pop()
    }

    pub(crate) fn ring(&self, urgency: Urgency) {
        if self.doorbell.ring(urgency)
            && let Some(mut eventfd) = self.eventfd.get()
        {
            let _ = eventfd.write(&1u64.to_ne_bytes());
        }
    }

    pub(crate) fn stay_awake(&self) {
        self.doorbell.disarm();
    }

    /// Whether a reader that went to sleep has been woken since.
    #[cfg(feature = "testing")]
    pub(crate) fn has_rung(&self) -> bool {
        !self.doorbell.is_armed()
    }

    /// Arms the doorbell, and returns whether no completion came in before that.
    pub(crate) fn may_sleep(&self, least: Urgency) -> bool {
        self.doorbell.arm(least);
        self.completions.is_empty()
    }
}
