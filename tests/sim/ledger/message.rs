//! What has become of one message.

use crate::queue::Queue;
use crate::world::{HOSTS, Micros};

/// How many calls a message gets by default before it is dead-lettered.
const ATTEMPTS: u32 = 17;

/// Why a reader need not handle a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Excuse {
    Filtered,
    DeadLettered,
    /// An operator's reset or a seek passed over it.
    Skipped,
    /// The broker no longer has it.
    Deleted,
    /// It is older than the start of a group that starts from "last".
    History,
    /// It has a reused offset in a rebuilt queue, and no member could know.
    Unknowable,
}

/// What a producer sends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Content {
    pub(crate) key: char,
    pub(crate) is_wanted: bool,
    /// Its properties leave no room for those of a retry copy.
    pub(crate) is_bulky: bool,
}

#[derive(Debug)]
pub(crate) struct Published {
    pub(crate) queue: Queue,
    pub(crate) offset: u64,
    pub(crate) content: Content,
    pub(crate) at: Micros,
    pub(crate) first_started_at: Option<Micros>,
    starts: u32,
    is_given_up: bool,
    has_copy: bool,
    /// It was finished before a seek went back to it, so its retry copy is owed no longer.
    is_copy_settled: bool,
    is_deleted: bool,
    /// By reader.
    acks: [u32; HOSTS],
    excuses: [Option<Excuse>; HOSTS],
}

impl Published {
    pub(super) fn new(queue: Queue, offset: u64, content: Content, at: Micros) -> Self {
        Self {
            queue,
            offset,
            content,
            at,
            first_started_at: None,
            starts: 0,
            is_given_up: false,
            has_copy: false,
            is_copy_settled: false,
            is_deleted: false,
            acks: [0; HOSTS],
            excuses: [None; HOSTS],
        }
    }

    /// Whether the broker has it in `queue` now. Another message may have had its offset before.
    pub(super) fn lies_in(&self, queue: Queue) -> bool {
        self.queue == queue && !self.is_deleted
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.is_deleted
    }

    pub(super) fn has_copy(&self) -> bool {
        self.has_copy
    }

    pub(super) fn start(&mut self, now: Micros, reconsume_times: u32) {
        assert!(
            reconsume_times <= self.starts,
            "an attempt is counted that was not made: {reconsume_times} of {self:?}"
        );
        self.first_started_at.get_or_insert(now);
        self.starts += 1;
    }

    pub(super) fn ack(&mut self, reader: usize) {
        self.acks[reader] += 1;
    }

    /// A seek has gone back to it. Returns whether the reader must handle it again.
    pub(super) fn owe_again(&mut self, reader: usize) -> bool {
        let is_owed = self.content.is_wanted;
        if is_owed {
            self.is_copy_settled |= !self.is_lost(reader);
            (self.acks[reader], self.excuses[reader]) = (0, None);
        }
        is_owed
    }

    /// A handler asks for it to be dead-lettered.
    pub(super) fn give_up(&mut self) {
        self.is_given_up = true;
    }

    pub(super) fn copy(&mut self) {
        (self.has_copy, self.is_copy_settled) = (true, false);
    }

    pub(super) fn dead_letter(&mut self) {
        assert!(
            self.is_given_up || self.content.is_bulky || self.starts >= ATTEMPTS,
            "dead-lettered too soon: {self:?}"
        );
        self.excuse(0, Excuse::DeadLettered);
    }

    /// A retry copy is in another topic, so the deletion of its original excuses nothing.
    pub(super) fn delete(&mut self) {
        self.is_deleted = true;
        (0..HOSTS).for_each(|reader| self.excuse(reader, Excuse::Deleted));
    }

    pub(super) fn excuse(&mut self, reader: usize, excuse: Excuse) {
        if !self.has_copy || self.is_copy_settled || excuse == Excuse::DeadLettered {
            self.excuses[reader].get_or_insert(excuse);
        }
    }

    pub(super) fn is_lost(&self, reader: usize) -> bool {
        self.acks[reader] == 0 && self.excuses[reader].is_none()
    }

    pub(super) fn is_repeated(&self) -> bool {
        self.acks.iter().any(|&acks| acks > 1)
    }
}
