//! Passes the turn from one reply of a queue to the next.
//!
//! Were all of a queue's replies on offer, workers would start messages far ahead of others that
//! wait, and a drain would have to finish everything in between. So one job stands for the queue in
//! the pool. It moves on to the next reply when the last messages of its own are about to be claimed.

use crossbeam_utils::atomic::AtomicCell;

use super::sync::{AtomicBool, Ordering};

/// The loop comes once with the next reply, and a worker once with the turn. Whoever is second takes
/// that reply and puts it on offer.
pub(crate) struct Relay<T> {
    next: AtomicCell<Option<T>>,
    /// Both swap it with `AcqRel`, so a worker that is second sees `next`.
    has_one_come: AtomicBool,
}

impl<T> Default for Relay<T> {
    fn default() -> Self {
        Self {
            next: AtomicCell::new(None),
            has_one_come: AtomicBool::default(),
        }
    }
}

impl<T> Relay<T> {
    /// For the loop. Gives `next` back if the turn has passed already.
    pub(crate) fn follow_with(&self, next: T) -> Option<T> {
        self.next.store(Some(next));
        self.pass()
    }

    /// For the worker that has the turn. Returns the next reply, if it has come.
    #[inline]
    pub(crate) fn pass(&self) -> Option<T> {
        let is_second = self.has_one_come.swap(true, Ordering::AcqRel);
        is_second.then(|| self.next.take())?
    }

    /// Lets go of the next reply, which is not to run.
    pub(crate) fn cut(&self) {
        self.next.take();
    }
}
