//! A loop's replies: charged to the budget when taken, and recycled when nobody reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BytesMut;

use crate::handoff::SharedReply;
use crate::memory::budget::Budget;

const MIN_CAPACITY: usize = 1024;

/// A reply that only the loop can reach.
pub(super) struct Unshared(Arc<SharedReply>);

impl Unshared {
    pub(super) fn get(&mut self) -> &mut SharedReply {
        Arc::get_mut(&mut self.0).expect("an unshared reply has one owner")
    }

    pub(super) fn charged(&self) -> usize {
        self.0.charged
    }

    /// Settles its charge, now that it is filled and indexed.
    pub(super) fn share(mut self, budget: &Budget) -> Arc<SharedReply> {
        let reply = self.get();
        let footprint = reply.footprint();
        budget.adjust(std::mem::replace(&mut reply.charged, footprint), footprint);
        self.0
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    /// By the capacity of the reply buffer.
    free: BTreeMap<usize, Vec<Unshared>>,
    free_bytes: usize,
    /// Finished, but a job or a ticket still refers to them.
    lent: Vec<Arc<SharedReply>>,
}

impl Buffers {
    /// A reply for `len` bytes, if the budget has room.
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
            .find_map(|(_, replies)| replies.pop());
        self.free_bytes -= recycled.as_ref().map_or(0, |reply| reply.0.footprint());
        let mut reply = recycled.unwrap_or_else(|| {
            Unshared(Arc::new(SharedReply {
                buffer: BytesMut::zeroed(capacity),
                ..SharedReply::default()
            }))
        });
        reply.get().charged = capacity;
        Some(reply)
    }

    pub(super) fn put(&mut self, mut unshared: Unshared, budget: &Budget) {
        let reply = unshared.get();
        budget.adjust(reply.charged, 0);
        let (footprint, capacity) = (reply.footprint(), reply.buffer.len());
        if self.free_bytes + footprint > budget.slack() {
            return;
        }
        let SharedReply {
            buffer,
            mut decompressed,
            mut entries,
            ..
        } = std::mem::take(reply);
        decompressed.clear();
        entries.clear();
        *reply = SharedReply {
            buffer,
            decompressed,
            entries,
            ..SharedReply::default()
        };
        self.free_bytes += footprint;
        self.free.entry(capacity).or_default().push(unshared);
    }

    pub(super) fn retire(&mut self, mut reply: Arc<SharedReply>, budget: &Budget) {
        match Arc::get_mut(&mut reply) {
            Some(_) => self.put(Unshared(reply), budget),
            None => self.lent.push(reply),
        }
    }

    /// Recycles what handlers have let go of since it was retired.
    pub(super) fn reclaim(&mut self, budget: &Budget) {
        for index in (0..self.lent.len()).rev() {
            if Arc::strong_count(&self.lent[index]) == 1 {
                let reply = self.lent.swap_remove(index);
                self.retire(reply, budget);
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
