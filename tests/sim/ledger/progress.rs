//! Which offsets of a queue a commit or a later message may pass.
//!
//! Whether a message is lost is never decided from these, since a rebuilt queue gives one offset to
//! several messages.

use ringpull::Order;

use super::call::Delivery;
use super::offsets::Offsets;
use crate::queue::Queue;

/// One reader's progress in one queue.
#[derive(Default)]
pub(super) struct Progress {
    started: Offsets,
    finished: Offsets,
}

impl Progress {
    /// `batch` is what comes before the delivery in its call. `has_other_key` is asked about
    /// earlier offsets.
    pub(super) fn start(
        &mut self,
        order: Order,
        Delivery { queue, offset, .. }: Delivery,
        batch: &[Delivery],
        has_other_key: impl Fn(u64) -> bool,
    ) {
        self.started.insert(offset);
        let overtaken = (self.finished.first_missing()..offset).find(|&earlier| match order {
            _ if self.finished.contains(earlier) => false,
            Order::Serial => !self.started.contains(earlier),
            Order::Orderly => batch.iter().all(|other| other.offset != earlier),
            Order::PerKey => !has_other_key(earlier),
            _ => false,
        });
        assert!(
            overtaken.is_none(),
            "out of order: {queue} @{offset} overtakes {overtaken:?}"
        );
    }

    pub(super) fn finish(&mut self, offset: u64) {
        self.finished.insert(offset);
    }

    pub(super) fn reopen(&mut self, offset: u64) {
        self.started.remove(offset);
        self.finished.remove(offset);
    }

    pub(super) fn check_commit(&self, queue: Queue, offset: u64) {
        let unfinished = self.finished.first_missing();
        assert!(
            offset <= unfinished,
            "a commit of {offset} passes unfinished {queue} @{unfinished}"
        );
    }
}
