//! How a loop learns of outcomes, at the cost of one wake-up for many.
//!
//! Each reply and each queue has a [`Flag`]. A handler's thread writes an outcome, and raises the
//! reply's flag and then the queue's. The loop lowers the queue's and then the reply's, and reads
//! the outcomes. Whoever finds a flag raised can stop there, since the loop has yet to lower it.

use super::sync::{AtomicBool, Ordering, fence};

/// Says that the loop has outcomes to collect.
///
/// Both sides swap it with `AcqRel`, so they form one chain: a loop that lowers the flag sees all
/// that was written before any earlier raising, also one that found the flag raised.
#[derive(Debug, Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    /// Returns whether it was lowered until now.
    pub(crate) fn raise(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }

    /// Returns whether it was raised until now.
    pub(crate) fn lower(&self) -> bool {
        self.0.swap(false, Ordering::AcqRel)
    }

    /// Like `lower`, but it does not write to a lowered flag, which a worker may have in its cache.
    /// The look can be `Relaxed`: lowering the queue's flag has made the reply's visible.
    pub(crate) fn take(&self) -> bool {
        self.0.load(Ordering::Relaxed) && self.lower()
    }
}

/// Raises both flags, and calls `push` to give the loop a completion unless one is on its way.
/// `push` returns whether that fitted. Returns whether the reply's flag was lowered until now.
pub(crate) fn announce(reply: &Flag, queue: &Flag, push: impl FnOnce() -> bool) -> bool {
    let is_first = reply.raise();
    if is_first && queue.raise() && !push() {
        // Otherwise no other reply of the queue would try again.
        queue.lower();
    }
    is_first
}

/// Says that a stream is working through a reply, and will announce it when it moves on. Until
/// then a ticket that is acknowledged need not announce it. Only the stream's task writes it.
///
/// A ticket writes its outcome and then reads this; the stream clears this and then announces. All
/// four steps are `SeqCst` or behind such a fence, so the ticket announces or the stream's
/// announcement covers its outcome.
#[derive(Debug, Default)]
pub(crate) struct Streaming(AtomicBool);

impl Streaming {
    /// A ticket that misses this only announces needlessly, so it is `Relaxed`.
    pub(crate) fn begin(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// The caller must announce the reply afterwards.
    pub(crate) fn end(&self) {
        self.0.store(false, Ordering::SeqCst);
        fence(Ordering::SeqCst);
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}
