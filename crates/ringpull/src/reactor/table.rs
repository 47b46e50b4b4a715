//! Sockets by number.

use std::io;

/// The lowest free number is given out next.
pub(super) struct Table<T>(Vec<Option<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Table<T> {
    /// No entry has this number or a higher one.
    pub(super) fn end(&self) -> usize {
        self.0.len()
    }

    pub(super) fn vacant(&self) -> usize {
        (self.0.iter().position(Option::is_none)).unwrap_or(self.0.len())
    }

    pub(super) fn insert(&mut self, entry: T) -> usize {
        let index = self.vacant();
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index] = Some(entry);
        index
    }

    pub(super) fn get(&mut self, index: usize) -> io::Result<&mut T> {
        let entry = self.0.get_mut(index).and_then(Option::as_mut);
        entry.ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<T> {
        self.0.get_mut(index)?.take()
    }

    pub(super) fn entries(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }
}
