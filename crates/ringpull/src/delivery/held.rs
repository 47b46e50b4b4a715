//! What a pause has kept from starting, until it ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::handoff::job::Job;
use crate::handoff::reply::SharedReply;

#[derive(Default)]
pub(super) struct Held {
    /// Messages that were claimed or released while paused. They are parked, and no attempt of them
    /// has failed.
    messages: BTreeSet<u64>,
    /// Shared jobs that the pause interrupted. One of them may have its queue's turn.
    jobs: Vec<Job>,
}

impl Held {
    pub(super) fn has_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    pub(super) fn contains(&self, sequence: u64) -> bool {
        self.messages.contains(&sequence)
    }

    pub(super) fn add_message(&mut self, sequence: u64) {
        self.messages.insert(sequence);
    }

    /// Also lets go of the replies that have nothing left to claim, and passes their turn on.
    pub(super) fn add_replies(&mut self, replies: Vec<Arc<SharedReply>>) {
        let jobs = std::mem::take(&mut self.jobs).into_iter();
        let jobs = jobs.chain(replies.into_iter().map(Job::shared));
        self.jobs = jobs.filter_map(Job::skip_exhausted).collect();
        self.jobs.sort_by_key(Job::last_sequence);
        self.jobs.dedup_by_key(|job| job.last_sequence());
    }

    /// Takes the messages for which `is_wanted` holds, in order.
    pub(super) fn take_messages(&mut self, mut is_wanted: impl FnMut(u64) -> bool) -> Vec<u64> {
        self.messages.extract_if(.., |&it| is_wanted(it)).collect()
    }

    pub(super) fn take_jobs(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.jobs)
    }
}
