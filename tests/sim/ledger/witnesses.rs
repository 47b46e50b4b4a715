//! Who can know that a queue was rebuilt, that is, deleted and made again or cut short.
//!
//! New messages then take offsets that the group has passed, and no broker says so. Only a member
//! that has seen one of the lost records can find out, by asking for it again. It is a witness if
//! it was the queue's reader at the time, and still pulls the queue afterwards.

use std::collections::BTreeMap;

use crate::queue::Queue;
use crate::world::HOSTS;

/// The process that last pulled a queue.
struct Holder {
    process: usize,
    /// The newest message that has reached it since it took the queue over.
    newest_seen: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Witness {
    Nobody,
    /// It saw a lost record, but may have been done with the queue, and just letting go.
    Before(usize),
    Throughout(usize),
}

struct Rebuild {
    queue: Queue,
    /// The first message that was published afterwards, to any queue.
    first_id: usize,
    /// Offsets below this have been given out before.
    reused_end: u64,
    /// By reader.
    witnesses: [Witness; HOSTS],
}

#[derive(Default)]
pub(super) struct Witnesses {
    /// By reader and queue.
    holders: BTreeMap<(usize, Queue), Holder>,
    rebuilds: Vec<Rebuild>,
}

impl Witnesses {
    pub(super) fn pull(&mut self, reader: usize, process: usize, queue: Queue) {
        let holder = self.holders.get(&(reader, queue));
        if holder.is_none_or(|holder| holder.process != process) {
            let holder = Holder {
                process,
                newest_seen: None,
            };
            self.holders.insert((reader, queue), holder);
        }
        for rebuild in self.rebuilds.iter_mut().filter(|r| r.queue == queue) {
            if rebuild.witnesses[reader] == Witness::Before(process) {
                rebuild.witnesses[reader] = Witness::Throughout(process);
            }
        }
    }

    /// A process that gives the queue up before it has pulled again has had no chance to notice. One
    /// whose fence is lifted, since a broker no longer lists it, cannot make the next owner wait.
    pub(super) fn let_go(&mut self, reader: usize, process: usize, queue: Queue, is_lifted: bool) {
        for rebuild in self.rebuilds.iter_mut().filter(|r| r.queue == queue) {
            let witness = &mut rebuild.witnesses[reader];
            if *witness == Witness::Before(process) {
                *witness = Witness::Nobody;
            } else if is_lifted && *witness == Witness::Throughout(process) {
                *witness = Witness::Before(process);
            }
        }
    }

    pub(super) fn see(&mut self, reader: usize, process: usize, queue: Queue, id: usize) {
        let holder = self.holders.get_mut(&(reader, queue));
        if let Some(holder) = holder.filter(|holder| holder.process == process) {
            holder.newest_seen = holder.newest_seen.max(Some(id));
        }
    }

    /// `can_tell` is asked about a process and the newest message that it has seen.
    pub(super) fn rebuild(
        &mut self,
        queue: Queue,
        old_end: u64,
        first_id: usize,
        can_tell: impl Fn(usize, usize) -> bool,
    ) {
        let witnesses = std::array::from_fn(|reader| match self.holders.get(&(reader, queue)) {
            Some(holder)
                if holder
                    .newest_seen
                    .is_some_and(|id| can_tell(holder.process, id)) =>
            {
                Witness::Before(holder.process)
            }
            _ => Witness::Nobody,
        });
        let earlier = self.latest(queue, first_id);
        self.rebuilds.push(Rebuild {
            queue,
            first_id,
            reused_end: old_end.max(earlier.map_or(0, |earlier| earlier.reused_end)),
            witnesses,
        });
    }

    /// Message `id` has expired or was compacted away. If it had a reused offset, it may be the one
    /// that would have shown a witness the change.
    pub(super) fn lose_evidence(&mut self, (id, queue, offset): (usize, Queue, u64)) {
        for rebuild in &mut self.rebuilds {
            if rebuild.queue == queue && rebuild.first_id <= id && offset < rebuild.reused_end {
                rebuild.witnesses = [Witness::Nobody; HOSTS];
            }
        }
    }

    /// Whether `process` may pass message `id` unread, because the message has a reused offset and
    /// nobody could have told the process. With `is_handover_checked` a witness always can: before
    /// it gives a queue up, it checks it and stores an offset that is safe.
    pub(super) fn is_unknowable(
        &self,
        (reader, process): (usize, usize),
        (id, queue, offset): (usize, Queue, u64),
        is_handover_checked: bool,
    ) -> bool {
        let rebuild = self.latest(queue, id);
        let rebuild = rebuild.filter(|rebuild| offset < rebuild.reused_end);
        rebuild.is_some_and(|rebuild| match rebuild.witnesses[reader] {
            Witness::Before(witness) => witness != process,
            Witness::Throughout(witness) => witness != process && !is_handover_checked,
            Witness::Nobody => true,
        })
    }

    pub(super) fn was_rebuilt(&self, queue: Queue) -> bool {
        self.rebuilds.iter().any(|rebuild| rebuild.queue == queue)
    }

    /// The last rebuild of `queue` before message `id` was published.
    fn latest(&self, queue: Queue, id: usize) -> Option<&Rebuild> {
        let mut rebuilds = self.rebuilds.iter();
        rebuilds.rfind(|rebuild| rebuild.queue == queue && rebuild.first_id <= id)
    }
}
