//! Messages that are answered after their handler has returned.

use super::Outcome;
use crate::assignment::QueueKey;
use crate::call::Millis;
use crate::pull::Failure;

/// Names a message for [`Consumer::answer`](super::Consumer::answer), after its handler has returned
/// [`Outcome::Later`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    key: QueueKey,
    tenure: u32,
    offset: u64,
}

impl Ticket {
    pub(super) fn new(key: QueueKey, tenure: u32, offset: u64) -> Self {
        Self {
            key,
            tenure,
            offset,
        }
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }
}

/// The one message of a queue whose answer is to come, or is yet to be told to its machine.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    /// What the machine needs to know if the message fails.
    failure: Failure,
    /// Still `Later` if the time is up.
    outcome: Outcome,
    due: Millis,
}

impl Awaited {
    pub(super) fn new(failure: Failure, deadline: Millis) -> Self {
        Self {
            failure,
            outcome: Outcome::Later,
            due: deadline,
        }
    }

    /// When its outcome is to be applied.
    pub(super) fn due(&self) -> Millis {
        self.due
    }

    pub(super) fn parts(self) -> (Failure, Outcome) {
        (self.failure, self.outcome)
    }

    /// Takes the first answer for the message at `offset`. Another `Later` sets a new deadline.
    pub(super) fn answer(&mut self, offset: u64, outcome: Outcome, deadline: Millis) -> bool {
        let is_open = offset == self.failure.offset && self.outcome == Outcome::Later;
        if is_open {
            self.outcome = outcome;
            self.due = if outcome == Outcome::Later {
                deadline
            } else {
                0
            };
        }
        is_open
    }
}
