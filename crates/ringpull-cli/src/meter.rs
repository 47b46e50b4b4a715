//! Shows on stderr how long work is going, if that is a terminal.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rustix::fs::FileType;
use tracing::Level;

const REDRAW: Duration = Duration::from_millis(200);

/// The one that is on the screen. Whoever else writes there must clear it first.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// It leaves nothing behind when dropped.
pub(crate) struct Meter(ProgressBar);

impl Meter {
    /// `what` follows the count, as in "120 topics". The total may be added as it becomes known.
    pub(crate) fn start(what: &'static str) -> Self {
        let bar = ProgressBar::no_length();
        if bar.is_hidden() || !tracing::enabled!(Level::WARN) {
            return Self::hidden();
        }
        bar.set_style(style("{spinner} {human_pos} {msg}, {elapsed}"));
        bar.set_message(what);
        bar.enable_steady_tick(REDRAW);
        *shown() = Some(bar.clone());
        Self(bar)
    }

    /// For work that prints as it goes. On a terminal its output shows how it is going.
    pub(crate) fn beside_output(what: &'static str) -> Self {
        // The program at the other end of a pipe may well write to the same terminal.
        let stat = rustix::fs::fstat(io::stdout());
        match stat.is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file()) {
            true => Self::start(what),
            false => Self::hidden(),
        }
    }

    pub(crate) fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    pub(crate) fn expect(&self, more: u64) {
        (self.0).update(|state| state.set_len(state.len().unwrap_or(0).saturating_add(more)));
        (self.0).set_style(style(
            "{bar:30} {human_pos} of {human_len} {msg}, {eta} left",
        ));
    }

    pub(crate) fn add(&self, done: u64) {
        self.0.inc(done);
    }

    pub(crate) fn set(&self, done: u64) {
        self.0.set_position(done);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        clear();
    }
}

/// Takes the meter off the screen for good.
pub(crate) fn clear() {
    let bar = shown().take();
    bar.inspect(|bar| bar.finish_and_clear());
}

/// Takes it off the screen while `write` runs.
pub(crate) fn aside<T>(write: impl FnOnce() -> T) -> T {
    let bar = shown().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
