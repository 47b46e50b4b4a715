//! What a handler wants for a message that it did not finish, and how long the next attempt waits.

use crate::wire::HAS_OS;

/// A broker's default delay levels, which retries in place and popped messages use too.
const LEVEL_SECONDS: [u16; 18] = [
    1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200,
];
/// A broker delays the first retry by this level, and each later one by the next.
const FIRST_LEVEL: i32 = 3;
/// A postponed message comes back after 10 s, by default.
const POSTPONED_LEVEL: i32 = 3;

/// What a handler wants for a message that it did not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// Another attempt, at a delay level, or at the default for 0.
    Retry(u8),
    /// No other attempt.
    DeadLetter,
    /// It was not attempted, so nothing is counted.
    Release,
    /// It is paused and in the way of others, so it goes through the retry topic with nothing counted.
    Postpone,
}

impl Disposition {
    /// The delay level of the next attempt of a message with this count. A dead letter has none.
    pub(crate) fn level(self, reconsume_times: i32) -> Option<i32> {
        match self {
            Self::Retry(0) => Some(reconsume_times.max(0).saturating_add(FIRST_LEVEL)),
            Self::Retry(level) => Some(level.into()),
            Self::Postpone if HAS_OS => Some(POSTPONED_LEVEL),
            _ => None,
        }
    }

    pub(crate) fn delay_ms(self, reconsume_times: i32) -> u32 {
        let level = self.level(reconsume_times).unwrap_or(1);
        let seconds = LEVEL_SECONDS.get((level.min(LEVEL_SECONDS.len() as i32) - 1) as usize);
        seconds.map_or(0, |&seconds| u32::from(seconds) * 1000)
    }
}
