//! Which dead letters of a queue have been redriven.
//!
//! A broker deletes no single message, so this is kept beside them, as offsets of the group for
//! tools. Under the group's own name they would count as its lag in every dashboard. A broker stores
//! an offset for any queue id, so ids that no topic has serve as further slots:
//!
//! | Queue id | Holds |
//! |---|---|
//! | The queue's own | All letters below this offset are done |
//! | Slot 0 | The stamp: the store time of a letter, no older than any that is marked |
//! | Slots 1 and up | One more than the offset of a letter that was redriven out of turn; 0 ends the list |
//!
//! Offsets are used again when a broker loses the end of a queue in a crash, and when a topic is
//! deleted and made again, which on 4.9 keeps the marks. The letter at the highest mark is then newer
//! than the stamp, and the marks are void.

use std::ops::Range;

use super::requests::Admin;
use super::route::Queue;
use crate::transport::blocking::access::TOOLS_GROUP;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, ErrorKind, Result};

const FIRST_SLOT_ID: u32 = 1_000_000;
const SLOTS: u32 = 1000;

#[derive(Debug)]
pub(super) struct Marks {
    broker: Endpoint,
    queue: Queue,
    below: u64,
    stamp_ms: u64,
    /// The offset in each slot from 1 on. One that `below` has passed is free.
    singles: Vec<u64>,
    /// While the broker may have void marks: how many slots they take.
    void: Option<u32>,
}

impl Marks {
    /// For a queue whose letters begin at `oldest`, and that has no marks.
    pub(super) fn none(broker: &Endpoint, queue: &Queue, oldest: u64) -> Self {
        Self {
            broker: broker.to_owned(),
            queue: queue.clone(),
            below: oldest,
            stamp_ms: 0,
            singles: Vec::new(),
            void: Some(0),
        }
    }

    /// For a queue that holds these offsets, and at least one.
    pub(super) fn load(
        admin: &mut Admin,
        broker: &Endpoint,
        queue: &Queue,
        held: &Range<u64>,
    ) -> Result<Self> {
        let mut marks = Self::none(broker, queue, held.start);
        let stamp_ms = marks.read(admin, &marks.slot(0))?;
        if stamp_ms == 0 {
            return Ok(marks);
        }
        let (below, mut singles) = (marks.read(admin, queue)?, Vec::new());
        for slot in 1..SLOTS {
            match marks.read(admin, &marks.slot(slot))? {
                0 => break,
                after => singles.push(after - 1),
            }
        }
        let is_valid = match singles.iter().copied().max().max(below.checked_sub(1)) {
            Some(highest) if highest >= held.end => false,
            Some(highest) if highest >= held.start => {
                let page = admin.pull(broker, TOOLS_GROUP, queue, highest, 1)?;
                (page.records()?.iter())
                    .filter(|it| it.queue_offset() == highest)
                    .all(|it| it.store_ms().unsigned_abs() <= stamp_ms)
            }
            _ => true,
        };
        if is_valid {
            (marks.below, marks.stamp_ms) = (below.max(held.start), stamp_ms);
            (marks.singles, marks.void) = (singles, None);
        } else {
            marks.void = Some(singles.len() as u32);
        }
        Ok(marks)
    }

    /// No letter below this offset waits.
    pub(super) fn below(&self) -> u64 {
        self.below
    }

    pub(super) fn is_done(&self, offset: u64) -> bool {
        offset < self.below || self.singles.contains(&offset)
    }

    /// How many letters from [`below`](Self::below) on are done.
    pub(super) fn done_out_of_turn(&self) -> u64 {
        self.singles.iter().filter(|&&it| it >= self.below).count() as u64
    }

    /// Comes before the letters from `offset` on are sent, the newest of which was stored at
    /// `stored_ms`. It fails if they could not be marked afterwards.
    pub(super) fn prepare(&mut self, admin: &mut Admin, offset: u64, stored_ms: i64) -> Result<()> {
        if offset > self.below && !self.is_done(offset) && self.free_slot() + 1 >= SLOTS as usize {
            let (most, queue) = (SLOTS - 1, &self.queue);
            let text = format!(
                "{most} letters of {queue} were redriven out of turn, and no more can be noted; redrive the older ones"
            );
            return Err(Error::new(ErrorKind::Other, text));
        }
        if let Some(slots) = self.void {
            // A new stamp would bring void marks back to life, so they go first.
            for slot in (1..=slots).rev() {
                self.write(admin, &self.slot(slot), 0)?;
            }
            self.write(admin, &self.queue, self.below)?;
            self.void = None;
        }
        self.stamp_ms = self.stamp_ms.max(stored_ms.max(1).unsigned_abs());
        self.write(admin, &self.slot(0), self.stamp_ms)
    }

    /// Marks letters as done. Out of turn that takes one letter at a time.
    pub(super) fn finish(&mut self, admin: &mut Admin, offsets: Range<u64>) -> Result<()> {
        if offsets.is_empty() || offsets.end <= self.below {
            return Ok(());
        }
        if offsets.start <= self.below {
            self.write(admin, &self.queue, offsets.end)?;
            self.below = offsets.end;
        } else if !self.is_done(offsets.start) {
            let index = self.free_slot();
            self.write(admin, &self.slot(index as u32 + 1), offsets.start + 1)?;
            match self.singles.get_mut(index) {
                Some(single) => *single = offsets.start,
                None => self.singles.push(offsets.start),
            }
        }
        Ok(())
    }

    fn free_slot(&self) -> usize {
        let passed = self.singles.iter().position(|&it| it < self.below);
        passed.unwrap_or(self.singles.len())
    }

    fn slot(&self, slot: u32) -> Queue {
        let first = FIRST_SLOT_ID.saturating_add(self.queue.id.saturating_mul(SLOTS));
        Queue {
            id: first.saturating_add(slot),
            ..self.queue.clone()
        }
    }

    fn read(&self, admin: &mut Admin, place: &Queue) -> Result<u64> {
        let stored = admin.stored_offset(&self.broker, TOOLS_GROUP, place);
        Ok(stored.map_err(explain)?.unwrap_or(0))
    }

    fn write(&self, admin: &mut Admin, place: &Queue, value: u64) -> Result<()> {
        (admin.commit(&self.broker, TOOLS_GROUP, place, value)).map_err(explain)
    }
}

fn explain(error: Error) -> Error {
    error.during(format_args!(
        "what was redriven is noted in the offsets of group {TOOLS_GROUP:?}"
    ))
}
