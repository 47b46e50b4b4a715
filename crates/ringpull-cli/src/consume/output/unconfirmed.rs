//! Lines that are written and could still be lost, and the thread that acknowledges them.
//!
//! The thread syncs the file or watches the reader, so that printing waits for neither.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;

use super::{
    destination::{Destination, Kind},
    line::Line,
    reader::ReaderProgress,
};
use crate::consume::run::Run;

/// The pause between two syncs, or two looks at a pipe, while lines wait.
const BUSY_TICK: Duration = Duration::from_millis(5);
/// How soon a reader that leaves is noticed while none wait.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// A reader that takes nothing for this long may be waiting for us to exit.
const FIRST_READ_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Unconfirmed {
    state: Mutex<State>,
    has_lines: Condvar,
}

#[derive(Default)]
struct State {
    /// The bytes that the output has taken, which may end within a line.
    written: u64,
    lines: VecDeque<Line>,
    /// Once nothing more can be confirmed: how many written lines were released.
    abandoned: Option<u64>,
}

impl Unconfirmed {
    pub(super) fn start(run: &Arc<Run>, destination: &Arc<Destination>) -> io::Result<Arc<Self>> {
        let unconfirmed = Arc::new(Self::default());
        let (this, run, destination) = (unconfirmed.clone(), run.clone(), destination.clone());
        thread::Builder::new()
            .name("confirm".into())
            .spawn(move || {
                let ended = match destination.kind() {
                    Kind::File => (this.follow_disk(&run, &destination))
                        .context("cannot sync stdout; --no-sync does without"),
                    _ => (this.follow_reader(&run, &destination))
                        .context("cannot tell what was read from stdout"),
                };
                match ended {
                    Ok(()) => run.stop.request(),
                    Err(error) => run.fail(error),
                }
                this.abandon();
            })?;
        Ok(unconfirmed)
    }

    /// The output has now taken `written` bytes, which complete `lines`.
    pub(super) fn add(&self, written: u64, lines: impl Iterator<Item = Line>) {
        let state = &mut *self.state();
        if state.lines.is_empty() {
            self.has_lines.notify_one();
        }
        state.written = written;
        state.lines.extend(lines);
        if state.abandoned.is_some() {
            state.release_all();
        }
    }

    /// Where the last line that waits ends.
    pub(super) fn newest_line(&self) -> Option<u64> {
        self.state().lines.back().map(Line::end)
    }

    pub(super) fn for_each_line(&self, visit: impl FnMut(&mut Line)) {
        self.state().lines.iter_mut().for_each(visit);
    }

    /// Releases the lines that wait, and any later ones. Returns how many that makes so far.
    pub(super) fn abandon(&self) -> u64 {
        self.state().release_all()
    }

    /// Returns only with an error. A sync that failed is not tried again, because the kernel may
    /// have dropped the pages and would then report success.
    fn follow_disk(&self, run: &Run, file: &Destination) -> io::Result<()> {
        if let Err(error) = file.sync_directory() {
            tracing::debug!(%error, "cannot sync the directory of stdout");
        }
        loop {
            if let Some(written) = self.await_lines() {
                file.sync()?;
                self.confirm(run, written);
            }
        }
    }

    /// Returns when the reader has gone, or the run can wait for it no longer.
    fn follow_reader(&self, run: &Run, pipe: &Destination) -> io::Result<()> {
        let mut progress = ReaderProgress::default();
        let mut first_read_due = None;
        let mut has_warned = false;
        loop {
            // In this order, a write in between only makes the reader seem further behind.
            let written = self.await_lines();
            let (unread, now) = (pipe.unread_bytes()?, Instant::now());
            if pipe.is_closed()? || run.is_nearly_overdue() {
                return Ok(());
            }
            let Some(written) = written else { continue };
            self.confirm(run, progress.observe(written, unread, now));
            let due = *first_read_due.get_or_insert(now + FIRST_READ_PATIENCE);
            if now > due && !progress.has_begun() && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("nothing has read stdout yet; messages are acknowledged once read");
            }
        }
    }

    /// Lets a tick pass, and returns the bytes written if lines wait.
    fn await_lines(&self) -> Option<u64> {
        thread::sleep(BUSY_TICK);
        let waited =
            (self.has_lines).wait_timeout_while(self.state(), IDLE_TICK, |it| it.lines.is_empty());
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!state.lines.is_empty()).then_some(state.written)
    }

    /// Acknowledges the lines that end at or before `position`.
    fn confirm(&self, run: &Run, position: u64) {
        let mut state = self.state();
        let count = state.lines.partition_point(|line| line.end() <= position);
        let confirmed = Vec::from_iter(state.lines.drain(..count));
        drop(state);
        confirmed.into_iter().for_each(Line::ack);
        run.finish(count);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn release_all(&mut self) -> u64 {
        let abandoned = self.abandoned.get_or_insert(0);
        for mut line in self.lines.drain(..) {
            line.release();
            *abandoned += 1;
        }
        *abandoned
    }
}
