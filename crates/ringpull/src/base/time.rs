//! Conversions between the system's times and the engines' milliseconds.

use std::time::{Duration, Instant, SystemTime};

use ringpull_core::unstable::Millis;

/// A duration on an engine's clock. It is capped at centuries, so that adding it cannot overflow.
pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(1 << 44) as Millis
}

/// A time that divides messages: those stored before [`new`](Self::new) are earlier, and none
/// stored after [`wait`](Self::wait) is.
pub(crate) struct NextMillisecond {
    epoch_ms: i64,
    begins_at: Instant,
}

impl NextMillisecond {
    pub(crate) fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let left = Duration::from_micros(1000 - u64::from(now.subsec_micros()) % 1000);
        Self {
            epoch_ms: now.as_millis() as i64 + 1,
            begins_at: Instant::now() + left,
        }
    }

    /// Returns it in epoch milliseconds, once it has begun.
    pub(crate) fn wait(self) -> i64 {
        std::thread::sleep(self.begins_at.saturating_duration_since(Instant::now()));
        self.epoch_ms
    }
}
