//! One loop's reply buffers: charged to the budget when taken, and recycled when nobody reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::Budget;

const MIN_CAPACITY: usize = 1024;

/// A buffer, with whatever is recycled along with it.
pub(crate) trait Buffer {
    fn with_capacity(capacity: usize) -> Self;
    /// Empties it, keeps its allocations, and returns its capacity.
    fn clear(&mut self) -> usize;
    /// All the memory that it holds.
    fn footprint(&self) -> usize;
    /// What the budget was charged for it.
    fn charged(&mut self) -> &mut usize;
}

/// Sizes are rounded up so that buffers can be reused. Four sizes to each doubling waste at most a
/// quarter.
fn capacity_for(len: usize) -> usize {
    let step = (len.next_power_of_two() / 8).max(MIN_CAPACITY);
    len.max(MIN_CAPACITY).next_multiple_of(step)
}

/// A buffer that only the loop can reach, and may therefore write.
pub(crate) struct Unshared<B>(Arc<B>);

impl<B> Unshared<B> {
    pub(crate) fn get(&self) -> &B {
        &self.0
    }

    pub(crate) fn get_mut(&mut self) -> &mut B {
        Arc::get_mut(&mut self.0).expect("an unshared buffer has one owner")
    }
}

pub(crate) struct Buffers<B> {
    budget: Arc<Budget>,
    /// By capacity.
    free: BTreeMap<usize, Vec<Unshared<B>>>,
    free_bytes: usize,
    /// The loop is done with these, but a job or a ticket still refers to them.
    lent: Vec<Arc<B>>,
}

impl<B: Buffer> Buffers<B> {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            free: BTreeMap::new(),
            free_bytes: 0,
            lent: Vec::new(),
        }
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    /// A buffer for `len` bytes, if the budget has room.
    pub(crate) fn take(&mut self, len: usize) -> Option<Unshared<B>> {
        let capacity = capacity_for(len);
        (self.budget.try_charge(capacity)).then(|| self.charged_buffer(capacity))
    }

    /// A buffer for `len` bytes that takes the place of another, so it needs no room.
    pub(crate) fn take_replacement(&mut self, len: usize) -> Unshared<B> {
        self.budget.adjust(0, capacity_for(len));
        self.charged_buffer(capacity_for(len))
    }

    fn charged_buffer(&mut self, capacity: usize) -> Unshared<B> {
        let mut fitting = self.free.range_mut(capacity..=2 * capacity);
        let recycled = fitting.find_map(|(_, buffers)| buffers.pop());
        self.free_bytes -= recycled.as_ref().map_or(0, |buffer| buffer.0.footprint());
        let mut buffer = recycled.unwrap_or_else(|| Unshared(Arc::new(B::with_capacity(capacity))));
        *buffer.get_mut().charged() = capacity;
        buffer
    }

    /// Opens a filled buffer to other threads. Filling made it grow, so its charge is corrected.
    pub(crate) fn share(&self, mut unshared: Unshared<B>) -> Arc<B> {
        let buffer = unshared.get_mut();
        let footprint = buffer.footprint();
        let charged = std::mem::replace(buffer.charged(), footprint);
        self.budget.adjust(charged, footprint);
        unshared.0
    }

    /// Refunds a buffer's charge, and keeps it for reuse unless enough are kept.
    pub(crate) fn put(&mut self, mut unshared: Unshared<B>) {
        let buffer = unshared.get_mut();
        self.budget.adjust(*buffer.charged(), 0);
        let footprint = buffer.footprint();
        if self.free_bytes + footprint <= self.budget.slack() {
            self.free_bytes += footprint;
            self.free.entry(buffer.clear()).or_default().push(unshared);
        }
    }

    /// Takes a shared buffer back. It stays charged for as long as another thread holds it.
    pub(crate) fn retire(&mut self, mut buffer: Arc<B>) {
        match Arc::get_mut(&mut buffer) {
            Some(_) => self.put(Unshared(buffer)),
            None => self.lent.push(buffer),
        }
    }

    /// Recycles what handlers have let go of since it was retired.
    pub(crate) fn reclaim(&mut self) {
        for index in (0..self.lent.len()).rev() {
            if Arc::strong_count(&self.lent[index]) == 1 {
                let buffer = self.lent.swap_remove(index);
                self.retire(buffer);
            }
        }
    }

    pub(crate) fn has_lent(&self) -> bool {
        !self.lent.is_empty()
    }

    pub(crate) fn has_free(&self) -> bool {
        self.free_bytes > 0
    }

    /// Returns the free buffers to the allocator.
    pub(crate) fn trim(&mut self) {
        self.free.clear();
        self.free_bytes = 0;
    }
}
