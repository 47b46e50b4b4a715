//! How much of a pipe's bytes its reader can be trusted to have used.
//!
//! A reader takes more than it needs: `head -3` reads 8 KiB, prints three lines and exits, and a
//! pager reads beyond its screen and waits. So bytes count once the reader has outlived their
//! reading by a moment, and has either come back for more or left nothing in the pipe.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// Longer than a reader takes to exit after its last read.
const MOMENT: Duration = Duration::from_millis(200);
/// A reader that has gone on by this much has outlived a byte, however quickly. Without this rule
/// a fast reader would get one memory budget of messages for each moment.
const FAR_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct ReaderProgress {
    read: u64,
    used: u64,
    /// Positions that do not count yet, each with when the reader was first seen there.
    sightings: VecDeque<(u64, Instant)>,
}

impl ReaderProgress {
    /// Takes the pipe's state at a time when the reader was alive, and returns how many of the
    /// `written` bytes it has used.
    pub(super) fn observe(&mut self, written: u64, unread: u64, now: Instant) -> u64 {
        let read = written.saturating_sub(unread);
        if read > self.read {
            self.read = read;
            self.sightings.push_back((read, now));
        }
        while let Some((position, _)) = self.sightings.pop_front_if(|(position, seen)| {
            now - *seen >= MOMENT && (*position < self.read || unread == 0)
        }) {
            self.used = self.used.max(position);
        }
        self.used.max(self.read.saturating_sub(FAR_BYTES))
    }

    pub(super) fn has_begun(&self) -> bool {
        self.read > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is milliseconds, bytes written and bytes unread.
    fn used<const N: usize>(steps: [(u64, u64, u64); N]) -> [u64; N] {
        let (mut progress, start) = (ReaderProgress::default(), Instant::now());
        steps.map(|(ms, written, unread)| {
            progress.observe(written, unread, start + Duration::from_millis(ms))
        })
    }

    #[test]
    fn a_drained_pipe_counts_after_a_moment() {
        let steps = [(0, 50, 50), (500, 50, 0), (699, 50, 0), (700, 50, 0)];
        assert_eq!(used(steps), [0, 0, 0, 50]);
    }

    #[test]
    fn the_last_read_of_a_paused_reader_counts_once_it_reads_on() {
        let steps = [(0, 90, 80), (9000, 90, 80), (9010, 90, 70), (9990, 90, 70)];
        assert_eq!(used(steps), [0, 0, 10, 10]);
    }

    #[test]
    fn a_fast_reader_is_not_held_to_the_moment() {
        assert_eq!(used([(0, FAR_BYTES + 70, 20)]), [50]);
    }

    #[test]
    fn bytes_of_other_writers_only_delay() {
        let steps = [(0, 50, 80), (300, 50, 30), (600, 50, 0), (900, 50, 0)];
        assert_eq!(used(steps), [0, 0, 20, 50]);
    }
}
