//! The one memory budget that all loops charge their replies to.

use std::sync::atomic::{AtomicUsize, Ordering};

/// With many queues an even share is smaller than one reply, so a share is never below this.
const MIN_SHARE_BYTES: usize = 1024 * 1024;

/// Pulls are withheld once three quarters are used or promised. The last quarter is kept for replies
/// that are larger than expected, and for those of parked pulls.
///
/// The counts guard no other memory, and a stale one only delays or admits one pull, so every access
/// is `Relaxed`.
pub(crate) struct Budget {
    limit: usize,
    /// Written by every loop.
    used: AtomicUsize,
    /// What the replies on their way are expected to need. Written by every loop.
    promised: AtomicUsize,
    /// How many queues share the budget. Written by the control thread.
    queues: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            used: AtomicUsize::new(0),
            promised: AtomicUsize::new(0),
            queues: AtomicUsize::new(0),
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// What is left before pulls are withheld.
    pub(crate) fn headroom(&self) -> usize {
        self.working_limit().saturating_sub(self.used())
    }

    /// Whether so much is used that a queue which is blocked should not sit on more.
    pub(crate) fn is_tight(&self) -> bool {
        self.used() >= self.working_limit() / 2
    }

    /// What a queue that holds or awaits `own` bytes may still ask for, with `promised` bytes on
    /// their way. The less it has, the further it may fill the budget, so that queues which are
    /// stuck leave room for those that are not.
    pub(crate) fn room_for(&self, own: usize, promised: usize) -> usize {
        let (limit, taken) = (self.working_limit(), self.used() + promised);
        if own == 0 {
            return limit.saturating_sub(taken);
        }
        let within_share = (limit - limit / 6).saturating_sub(taken);
        let unused_by_others = (limit / 2).saturating_sub(taken);
        (within_share.min(self.share().saturating_sub(own))).max(unused_by_others)
    }

    /// Turns a loop's promise of `from` bytes into one of `to`. Returns what the others have promised.
    pub(crate) fn promise(&self, from: usize, to: usize) -> usize {
        let before = match to.wrapping_sub(from) {
            0 => self.promised.load(Ordering::Relaxed),
            change => self.promised.fetch_add(change, Ordering::Relaxed),
        };
        before - from
    }

    /// What one queue may hold and still be pulled, when half of the room is taken.
    fn share(&self) -> usize {
        let even = self.working_limit() / self.queues.load(Ordering::Relaxed).max(1);
        even.max(MIN_SHARE_BYTES.min(self.limit / 8))
    }

    pub(crate) fn set_queues(&self, queues: usize) {
        self.queues.store(queues, Ordering::Relaxed);
    }

    /// While there is headroom any one reply is taken, so that no record is too large to ever fit.
    pub(crate) fn try_charge(&self, bytes: usize) -> bool {
        let charge = |used: usize| {
            (used < self.working_limit() || used + bytes <= self.limit).then_some(used + bytes)
        };
        self.used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, charge)
            .is_ok()
    }

    /// Turns a charge of `from` bytes into one of `to`.
    pub(crate) fn adjust(&self, from: usize, to: usize) {
        if from != to {
            self.used
                .fetch_add(to.wrapping_sub(from), Ordering::Relaxed);
        }
    }

    /// How much a loop may keep in free buffers, or have on its way in pulls sent ahead.
    pub(crate) fn slack(&self) -> usize {
        (self.limit / 8).min(8 * 1024 * 1024)
    }

    fn working_limit(&self) -> usize {
        self.limit - self.limit / 4
    }
}
