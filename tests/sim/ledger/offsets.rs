//! A set of offsets that fills from 0.

use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Offsets {
    first_missing: u64,
    later: BTreeSet<u64>,
}

impl Offsets {
    pub(super) fn insert(&mut self, offset: u64) {
        if offset >= self.first_missing {
            self.later.insert(offset);
        }
        while self.later.remove(&self.first_missing) {
            self.first_missing += 1;
        }
    }

    pub(super) fn remove(&mut self, offset: u64) {
        if offset < self.first_missing {
            self.later.extend(offset..self.first_missing);
            self.first_missing = offset;
        }
        self.later.remove(&offset);
    }

    pub(super) fn contains(&self, offset: u64) -> bool {
        offset < self.first_missing || self.later.contains(&offset)
    }

    pub(super) fn first_missing(&self) -> u64 {
        self.first_missing
    }
}
