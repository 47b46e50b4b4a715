//! How long a loop that is behind lets replies gather, so that one read, one write and one wake-up
//! of a worker serve many pulls.

use std::time::Duration;

/// With fewer queues behind, too few pulls are in flight to keep the broker busy meanwhile.
pub(super) const FROM_QUEUES: usize = 4;
/// A pause is meant to end when one in this many of the pulls in flight has been answered.
const SHARE: u32 = 8;
/// What a queue with no backlog pays for sharing the loop.
const LONGEST: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Gather {
    since: Duration,
    replies: u32,
}

impl Gather {
    pub(super) fn note_reply(&mut self) {
        self.replies = self.replies.saturating_add(1);
    }

    /// Judges by the pace of replies since the last call.
    pub(super) fn pause(&mut self, now: Duration, pulls_in_flight: usize) -> Duration {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.since, now));
        let interval = elapsed / std::mem::take(&mut self.replies).max(1);
        (interval.saturating_mul(pulls_in_flight as u32) / SHARE).min(LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause_after(replies: u32, micros: u64, pulls_in_flight: usize) -> Duration {
        let mut gather = Gather::default();
        (0..replies).for_each(|_| gather.note_reply());
        gather.pause(Duration::from_micros(micros), pulls_in_flight)
    }

    #[test]
    fn a_pause_lasts_for_a_share_of_the_pulls_in_flight() {
        assert_eq!(pause_after(10, 100, 64), Duration::from_micros(80));
        assert_eq!(pause_after(10, 400, 64), Duration::from_micros(320));
        assert_eq!(pause_after(10, 400, 0), Duration::ZERO);
    }

    #[test]
    fn a_long_silence_does_not_make_a_long_pause() {
        assert_eq!(pause_after(0, u64::MAX, 64), LONGEST);
    }
}
