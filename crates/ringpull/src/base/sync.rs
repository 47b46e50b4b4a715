//! Locking that survives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: none of our locks guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
