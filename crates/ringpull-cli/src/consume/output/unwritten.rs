//! The lines of a write that is under way. They are shared, because that write may block for ever.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::line::Line;

#[derive(Default)]
pub(super) struct Unwritten(Mutex<VecDeque<Line>>);

impl Unwritten {
    /// The lines in the order of the output. Nobody may write or wait while holding them.
    pub(super) fn lines(&self) -> MutexGuard<'_, VecDeque<Line>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
