//! The strategies that need only positions in the two lists, or a fixed list.

use super::{AllocationError, Queues, Share, Strategy};

/// Consecutive queues, in shares that differ by at most one. Java's default,
/// `AllocateMessageQueueAveragely`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Average;

impl Strategy for Average {
    fn name(&self) -> &str {
        "AVG"
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        if share.checked_id()?.is_some() {
            let (queues, members) = (share.queues.len(), share.members.len().max(1));
            let start = |member: usize| member * (queues / members) + member.min(queues % members);
            (start(share.own_index)..start(share.own_index + 1)).for_each(take);
        }
        Ok(())
    }
}

/// Queues dealt out in turn, like cards. Java's `AllocateMessageQueueAveragelyByCircle`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circle;

impl Strategy for Circle {
    fn name(&self) -> &str {
        "AVG_BY_CIRCLE"
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        if share.checked_id()?.is_some() {
            (share.own_index..share.queues.len())
                .step_by(share.members.len().max(1))
                .for_each(take);
        }
        Ok(())
    }
}

/// A fixed list of queues, whoever else is in the group. Java's `AllocateMessageQueueByConfig`.
///
/// Java returns the whole list for every topic. This takes the listed queues that the topic has.
#[derive(Clone, Copy, Debug)]
pub struct Configured<Q> {
    queues: Q,
}

impl<Q: Queues> Configured<Q> {
    /// Takes `queues`, which may be in any order and of several topics.
    pub const fn new(queues: Q) -> Self {
        Self { queues }
    }
}

impl<Q: Queues> Strategy for Configured<Q> {
    fn name(&self) -> &str {
        "CONFIG"
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        for (index, queue) in share.each_queue() {
            if (0..self.queues.len()).any(|listed| self.queues.get(listed) == Some(queue)) {
                take(index);
            }
        }
        Ok(())
    }
}
