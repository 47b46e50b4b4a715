//! A loop's parcels: charged to the budget when taken, and recycled when nobody reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BytesMut;

use crate::handoff::Parcel;
use crate::memory::budget::Budget;

const MIN_CAPACITY: usize = 1024;

/// A parcel that only the loop can reach.
pub(super) struct Unshared(Arc<Parcel>);

impl Unshared {
    pub(super) fn get(&mut self) -> &mut Parcel {
        Arc::get_mut(&mut self.0).expect("an unshared parcel has one owner")
    }

    pub(super) fn charged(&self) -> usize {
        self.0.charged
    }

    /// Settles its charge, now that it is filled and indexed.
    pub(super) fn share(mut self, budget: &Budget) -> Arc<Parcel> {
        let parcel = self.get();
        let footprint = parcel.footprint();
        budget.adjust(std::mem::replace(&mut parcel.charged, footprint), footprint);
        self.0
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    /// By the capacity of the reply buffer.
    free: BTreeMap<usize, Vec<Unshared>>,
    free_bytes: usize,
    /// Finished, but a job or a ticket still refers to them.
    lent: Vec<Arc<Parcel>>,
}

impl Buffers {
    /// A parcel for `len` bytes, if the budget has room.
    pub(super) fn take(&mut self, len: usize, budget: &Budget) -> Option<Unshared> {
        // Four sizes to each doubling waste at most a quarter.
        let capacity = len
            .max(MIN_CAPACITY)
            .next_multiple_of((len.next_power_of_two() / 8).max(MIN_CAPACITY));
        if !budget.try_charge(capacity) {
            return None;
        }
        let recycled = self
            .free
            .range_mut(capacity..=2 * capacity)
            .find_map(|(_, parcels)| parcels.pop());
        self.free_bytes -= recycled.as_ref().map_or(0, |parcel| parcel.0.footprint());
        let mut parcel = recycled.unwrap_or_else(|| {
            Unshared(Arc::new(Parcel {
                reply: BytesMut::zeroed(capacity),
                ..Parcel::default()
            }))
        });
        parcel.get().charged = capacity;
        Some(parcel)
    }

    pub(super) fn put(&mut self, mut unshared: Unshared, budget: &Budget) {
        let parcel = unshared.get();
        budget.adjust(parcel.charged, 0);
        let (footprint, capacity) = (parcel.footprint(), parcel.reply.len());
        if self.free_bytes + footprint > budget.slack() {
            return;
        }
        let Parcel {
            reply,
            mut expansion,
            mut entries,
            ..
        } = std::mem::take(parcel);
        expansion.clear();
        entries.clear();
        *parcel = Parcel {
            reply,
            expansion,
            entries,
            ..Parcel::default()
        };
        self.free_bytes += footprint;
        self.free.entry(capacity).or_default().push(unshared);
    }

    pub(super) fn retire(&mut self, mut parcel: Arc<Parcel>, budget: &Budget) {
        match Arc::get_mut(&mut parcel) {
            Some(_) => self.put(Unshared(parcel), budget),
            None => self.lent.push(parcel),
        }
    }

    /// Recycles what handlers have let go of since it was retired.
    pub(super) fn reclaim(&mut self, budget: &Budget) {
        for index in (0..self.lent.len()).rev() {
            if Arc::strong_count(&self.lent[index]) == 1 {
                let parcel = self.lent.swap_remove(index);
                self.retire(parcel, budget);
            }
        }
    }

    pub(super) fn has_lent(&self) -> bool {
        !self.lent.is_empty()
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// Returns the free buffers to the allocator.
    pub(super) fn trim(&mut self) {
        self.free.clear();
        self.free_bytes = 0;
    }
}
