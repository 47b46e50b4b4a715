//! Popped messages that still have the receipt of their pop: a bit for each, and one term for all.

use core::ops::Range;

use super::effects::Place;
use crate::call::{Millis, NEVER};
use crate::storage::{List, count_leading};
use crate::tables::Storage;
use crate::wire::pop::{Item, Receipt};

/// How long a broker hides a message, on our clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    /// Half of it. The other half covers the way of the reply, and a renewal that has to be repeated.
    pub(super) renew_at: Millis,
    pub(super) ends_at: Millis,
}

impl Term {
    pub(super) fn new(since: Millis, invisible_ms: u32) -> Self {
        Self {
            renew_at: since + Millis::from(invisible_ms / 2),
            ends_at: since + Millis::from(invisible_ms),
        }
    }
}

/// One popped message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub(super) sequence: u64,
    pub(super) offset: u64,
    pub(super) receipt: Receipt,
    pub(super) term: Term,
}

impl Held {
    pub(super) fn name(&self) -> (Place, u64) {
        (Place::of(&self.receipt), self.sequence)
    }
}

/// Sequence numbers lie as far apart as the offsets do.
pub(super) struct Lease {
    first_sequence: u64,
    item: Item,
    term: Term,
    /// A bit for each message that the driver has yet to answer for.
    open: u32,
    /// A bit for each that is finished, and not yet among the acknowledgements.
    finished: u32,
}

impl Lease {
    fn end(&self) -> u64 {
        self.first_sequence + (self.item.offsets.end() - self.item.offsets.first())
    }

    /// Each message's bit, offset and sequence number.
    fn messages(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let offsets = &self.item.offsets;
        let sequence = |offset: u64| self.first_sequence + (offset - offsets.first());
        let numbered = offsets.iter().enumerate();
        numbered.map(move |(index, offset)| (1 << index, offset, sequence(offset)))
    }

    fn open_within(&self, sequences: &Range<u64>) -> u32 {
        if sequences.start <= self.first_sequence && self.end() <= sequences.end {
            return self.open;
        }
        let within = self.messages().filter(|it| sequences.contains(&it.2));
        within.fold(0, |bits, (bit, ..)| bits | bit) & self.open
    }

    /// The finished messages, which it then forgets.
    fn take_finished(&mut self) -> Item {
        let bits = core::mem::take(&mut self.finished);
        let finished = self.messages().filter(|it| it.0 & bits != 0);
        Item {
            receipt: self.item.receipt,
            offsets: finished.map(|it| it.1).collect(),
        }
    }
}

pub(super) struct Leases<S: Storage> {
    /// By sequence number.
    leases: S::OnHost<Lease>,
    next_sequence: u64,
    /// How many bits `open` and `finished` have in all.
    open: u32,
    finished: u32,
    /// No lease is due before this.
    renew_at: Millis,
}

impl<S: Storage> Default for Leases<S> {
    fn default() -> Self {
        Self {
            leases: Default::default(),
            next_sequence: 0,
            open: 0,
            finished: 0,
            renew_at: NEVER,
        }
    }
}

impl<S: Storage> Leases<S> {
    pub(super) fn open(&self) -> u32 {
        self.open
    }

    pub(super) fn finished(&self) -> u32 {
        self.finished
    }

    pub(super) fn renew_at(&self) -> Millis {
        self.renew_at
    }

    /// Returns the sequence number of the first message.
    pub(super) fn add(&mut self, item: &Item, term: Term) -> u64 {
        let count = item.offsets.iter().len() as u32;
        let lease = Lease {
            first_sequence: self.next_sequence,
            item: item.clone(),
            term,
            open: u32::MAX.checked_shr(u32::BITS - count).unwrap_or(0),
            finished: 0,
        };
        let first_sequence = core::mem::replace(&mut self.next_sequence, lease.end());
        (self.open, self.renew_at) = (self.open + count, self.renew_at.min(term.renew_at));
        let pushed = self.leases.try_push(lease);
        debug_assert!(pushed.is_ok(), "only a host pops");
        first_sequence
    }

    /// Returns how many of those messages were open here.
    pub(super) fn finish(&mut self, sequences: &Range<u64>) -> u32 {
        let mut count = 0;
        for lease in self.overlapping(sequences) {
            let bits = lease.open_within(sequences);
            (lease.open, lease.finished) = (lease.open & !bits, lease.finished | bits);
            count += bits.count_ones();
        }
        (self.open, self.finished) = (self.open - count, self.finished + count);
        count
    }

    /// Takes the open messages with these numbers out.
    pub(super) fn detach(&mut self, sequences: &Range<u64>, mut take: impl FnMut(Held)) {
        let mut count = 0;
        for lease in self.overlapping(sequences) {
            let (receipt, term) = (lease.item.receipt, lease.term);
            let bits = lease.open_within(sequences);
            for (_, offset, sequence) in lease.messages().filter(|it| it.0 & bits != 0) {
                take(Held {
                    sequence,
                    offset,
                    receipt,
                    term,
                });
            }
            lease.open &= !bits;
            count += bits.count_ones();
        }
        self.open -= count;
    }

    /// The place and the numbers of a lease that has open messages, and is half over.
    pub(super) fn find_due(&self, now: Millis) -> Option<(Place, Range<u64>)> {
        let is_due = |lease: &&Lease| lease.open != 0 && lease.term.renew_at <= now;
        let lease = self.leases.iter().find(is_due)?;
        let place = Place::of(&lease.item.receipt);
        Some((place, lease.first_sequence..lease.end()))
    }

    /// Passes on the finished messages: of every lease, or only of those that have no others. Each part
    /// of a lease costs the classic service a stored message.
    pub(super) fn drain_finished(&mut self, takes_parts: bool, mut take: impl FnMut(Item, Term)) {
        let mut kept = 0;
        self.renew_at = NEVER;
        for index in 0..self.leases.len() {
            let lease = &mut self.leases[index];
            if lease.finished != 0 && (takes_parts || lease.open == 0) {
                self.finished -= lease.finished.count_ones();
                take(lease.take_finished(), lease.term);
            }
            if lease.open != 0 {
                self.renew_at = self.renew_at.min(lease.term.renew_at);
                self.leases.swap(kept, index);
                kept += 1;
            }
        }
        self.leases.truncate(kept);
    }

    fn overlapping(&mut self, sequences: &Range<u64>) -> impl Iterator<Item = &mut Lease> {
        let first = count_leading(&self.leases, |lease| lease.end() <= sequences.start);
        let rest = self.leases.iter_mut().skip(first);
        rest.take_while(|lease| lease.first_sequence < sequences.end)
    }
}
