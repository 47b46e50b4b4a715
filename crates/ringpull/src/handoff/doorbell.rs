//! Lets a thread sleep without missing work, and lets others wake it at most once.

use super::sync::{AtomicU8, Ordering, fence};

const AWAKE: u8 = 0;

/// How much it takes to wake a sleeper, and how much a reason to wake it weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// It can wait for the sleeper's next timer.
    Routine = 1,
    Urgent = 2,
}

/// The sleeper arms it and then looks for work once more; the other side publishes work and then
/// rings. The fences make at least one of the two see what the other did.
#[derive(Debug, Default)]
pub(crate) struct Doorbell(AtomicU8);

impl Doorbell {
    /// Asks to be woken for a reason of at least this urgency.
    pub(crate) fn arm(&self, least: Urgency) {
        self.0.swap(least as u8, Ordering::SeqCst);
        fence(Ordering::SeqCst);
    }

    pub(crate) fn disarm(&self) {
        self.0.swap(AWAKE, Ordering::Relaxed);
    }

    /// Returns whether the caller must wake the sleeper.
    pub(crate) fn ring(&self, urgency: Urgency) -> bool {
        fence(Ordering::SeqCst);
        let least = self.0.load(Ordering::Relaxed);
        least != AWAKE && urgency as u8 >= least && self.0.swap(AWAKE, Ordering::SeqCst) != AWAKE
    }

    /// Meaningful after a fence that follows the caller's own publishing.
    pub(crate) fn is_armed(&self) -> bool {
        self.0.load(Ordering::Relaxed) != AWAKE
    }
}
