//! What a test shares with its handlers. Clones share their state.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use ringpull_tests::{PATIENCE, wait_until};

/// Holds handlers until the test opens it.
#[derive(Clone, Default)]
pub(crate) struct Latch(Arc<(Mutex<LatchState>, Condvar)>);

#[derive(Default)]
struct LatchState {
    is_open: bool,
    arrivals: usize,
}

impl Latch {
    pub(crate) fn pass(&self) {
        let (state, opened) = &*self.0;
        let mut state = state.lock().unwrap();
        state.arrivals += 1;
        drop(opened.wait_while(state, |state| !state.is_open).unwrap());
    }

    pub(crate) fn open(&self) {
        self.0.0.lock().unwrap().is_open = true;
        self.0.1.notify_all();
    }

    #[track_caller]
    pub(crate) fn wait_for_arrivals(&self, count: usize) {
        wait_until("handlers to reach the latch", PATIENCE, || {
            self.0.0.lock().unwrap().arrivals >= count
        });
    }
}

/// A list that handlers append to.
pub(crate) struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Notes<T> {
    /// Returns how many there are now.
    pub(crate) fn push(&self, item: T) -> usize {
        let mut items = self.0.lock().unwrap();
        items.push(item);
        items.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub(crate) fn all(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, count: usize) {
        wait_until("more notes", PATIENCE, || self.len() >= count);
    }
}

/// Notices two handlers in one lane, such as a queue or a key.
#[derive(Clone)]
pub(crate) struct Lanes<K> {
    busy: Arc<Mutex<HashSet<K>>>,
    pub(crate) overlaps: Notes<K>,
}

impl<K: Clone + Eq + Hash> Lanes<K> {
    pub(crate) fn new() -> Self {
        let (busy, overlaps) = Default::default();
        Self { busy, overlaps }
    }

    /// Stays in the lane for a millisecond.
    pub(crate) fn occupy(&self, lane: K) {
        if !self.busy.lock().unwrap().insert(lane.clone()) {
            self.overlaps.push(lane.clone());
        }
        std::thread::sleep(Duration::from_millis(1));
        self.busy.lock().unwrap().remove(&lane);
    }
}

/// One for the test and one to move into a handler.
pub(crate) fn pair<T: Clone + Default>() -> (T, T) {
    let one = T::default();
    (one.clone(), one)
}

/// Gives something that must not happen the time to.
pub(crate) fn linger() {
    std::thread::sleep(Duration::from_millis(250));
}
