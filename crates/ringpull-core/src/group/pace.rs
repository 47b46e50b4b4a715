//! How often the group machine looks at all of its topics.
//!
//! Routes and bans are asked about one topic at a time, and a poll looks at every topic. With
//! thousands of topics, a poll after each reply would cost their number squared. So a reply sends the
//! next such request itself, and the poll that follows may be left out.

use crate::call::Millis;

/// While such requests follow each other, a full poll comes once for this many topics a millisecond.
const TOPICS_PER_MS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Polled,
    /// A reply has sent the next request since the last poll.
    Chained,
    Skipped,
}

#[derive(Default)]
pub(super) struct Pace {
    state: State,
    full_poll_at: Millis,
}

impl Pace {
    pub(super) fn note_chained(&mut self) {
        self.state = State::Chained;
    }

    /// Returns the time of the next poll if this one is left out.
    pub(super) fn skip(&mut self, now: Millis, topics: usize) -> Option<Millis> {
        if self.state == State::Chained && now < self.full_poll_at {
            self.state = State::Skipped;
            return Some(self.full_poll_at);
        }
        (self.state, self.full_poll_at) = (State::Polled, now + (topics / TOPICS_PER_MS) as Millis);
        None
    }

    pub(super) fn has_skipped(&self) -> bool {
        self.state == State::Skipped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_poll_after_a_chained_request_is_left_out_and_not_for_long() {
        let mut pace = Pace::default();
        assert_eq!((pace.skip(0, 3200), pace.skip(1, 3200)), (None, None));
        for (now, skipped_until) in [(2, Some(101)), (100, Some(101)), (101, None)] {
            pace.note_chained();
            assert_eq!(pace.skip(now, 3200), skipped_until);
        }
    }
}
