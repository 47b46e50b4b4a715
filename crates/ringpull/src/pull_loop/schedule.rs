//! Which queues need attention and when, so that no event makes the loop look at all of them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use ringpull_core::unstable::pull::{Allowance, LoadLimits};
use ringpull_core::unstable::{Millis, NEVER};
use ringpull_core::{Order, Stall};

use super::queue::OwnedQueue;
use super::{Hub, PullLoop};
use crate::runtime::shared::Shared;

/// The pulls that a loop aims to have in flight over all queues with a backlog, and for one.
const LOOP_DEPTH: usize = 128;
const QUEUE_DEPTH: usize = 16;
/// A larger reply has left the CPU's cache by the time that it is checked and handled.
const REPLY_BYTES: usize = 256 * 1024;
/// With hundreds of queues behind, commits would otherwise rival pulls in number.
const COMMITS_PER_MS: usize = 2;

#[derive(Default)]
pub(super) struct Schedule {
    /// Queues whose machine is to be polled.
    dirty: Vec<u16>,
    timers: BinaryHeap<Reverse<(Millis, u16)>>,
    /// Queues with deliveries out, which sweeps look at.
    busy: Vec<u16>,
    /// Queues that wait for the budget, in the order in which they get it.
    starved: VecDeque<u16>,
    /// How many queues have more to fetch than they have asked for.
    pub(super) backlogged: usize,
    /// How many pulls are on their way for backlogs.
    pub(super) pulls_in_flight: usize,
    /// How many queues cannot go on until a handler finishes.
    pub(super) awaiting_handlers: usize,
}

impl Schedule {
    pub(super) fn touch(&mut self, queue: &mut OwnedQueue) {
        if !std::mem::replace(&mut queue.schedule.is_dirty, true) {
            self.dirty.push(queue.spec.slot);
        }
    }

    pub(super) fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub(super) fn needs_sweeps(&self) -> bool {
        !self.busy.is_empty() || !self.starved.is_empty()
    }

    pub(super) fn next_timer(&self) -> Millis {
        self.timers.peek().map_or(NEVER, |Reverse((time, _))| *time)
    }

    fn allowance(&mut self, queue: &mut OwnedQueue, shared: &Shared) -> Allowance {
        let (budget, is_fed) = (&shared.budget, std::mem::take(&mut queue.schedule.is_fed));
        let room = budget.share().saturating_sub(queue.bytes());
        if shared.is_paused() {
            return Allowance::Paused;
        } else if room == 0 {
            return Allowance::NoMemory;
        } else if is_fed {
            return Allowance::Pulls(1);
        } else if budget.headroom() == 0 || !self.starved.is_empty() {
            if !std::mem::replace(&mut queue.schedule.is_starved, true) {
                self.starved.push_back(queue.spec.slot);
            }
            return Allowance::NoMemory;
        }
        let sharers = self.backlogged.max(1);
        let by_memory =
            room.min(budget.slack().min(budget.headroom()) / sharers) / queue.reply_bytes.max(1);
        Allowance::Pulls((LOOP_DEPTH / sharers).min(by_memory).clamp(1, QUEUE_DEPTH) as u8)
    }

    fn poll(&mut self, queue: &mut OwnedQueue, hub: &mut Hub, shared: &Shared) {
        queue.schedule.is_dirty = false;
        let allowance = self.allowance(queue, shared);
        queue.machine.set_limits(LoadLimits {
            pull_batch: (REPLY_BYTES / queue.record_bytes.max(1)).max(32) as u32,
            commit_interval_ms: (self.backlogged / COMMITS_PER_MS) as u32,
            record_bytes: queue.record_bytes as u32,
        });
        let mut wake_at = queue.drive(hub, shared, |machine, context, effects| {
            machine.poll(context, allowance, effects)
        });
        if queue.drop_unwanted(hub, shared) {
            // Their memory may be what the machine is waiting for.
            wake_at = wake_at.min(hub.now + 1);
        }
        queue.deliveries.dispatch_in_order(hub, shared);
        if !queue.write_snapshot(hub.now) {
            wake_at = wake_at.min(hub.now + 1);
        }
        if wake_at < queue.wake_at {
            queue.wake_at = wake_at;
            self.timers.push(Reverse((wake_at, queue.spec.slot)));
        }
        if !queue.deliveries.is_empty() && !std::mem::replace(&mut queue.schedule.is_busy, true) {
            self.busy.push(queue.spec.slot);
        }
        let stall = queue.machine.stall();
        let cursor = queue.machine.progress().map(|progress| progress.cursor());
        let has_backlog = stall.is_none()
            && cursor.is_some_and(|cursor| Some(cursor) < queue.machine.known_end());
        recount(
            &mut self.backlogged,
            &mut queue.schedule.has_backlog,
            has_backlog,
        );
        let pulls = queue.machine.pulls_in_flight();
        self.pulls_in_flight += pulls;
        self.pulls_in_flight -= std::mem::replace(&mut queue.schedule.pulls_in_flight, pulls);
        let is_held_up = matches!(
            stall,
            Some(Stall::Backlog | Stall::BudgetSpent | Stall::Draining)
        );
        let awaits = !queue.deliveries.is_empty()
            && (is_held_up || shared.config.machine.order != Order::Concurrent);
        recount(
            &mut self.awaiting_handlers,
            &mut queue.schedule.awaits_handlers,
            awaits,
        );
    }
}

fn recount(count: &mut usize, mark: &mut bool, is_counted: bool) {
    *count = *count + usize::from(is_counted) - usize::from(std::mem::replace(mark, is_counted));
}

fn queue(queues: &mut [Option<Box<OwnedQueue>>], slot: u16) -> Option<&mut OwnedQueue> {
    queues.get_mut(usize::from(slot))?.as_deref_mut()
}

impl PullLoop {
    /// Takes the outcomes that handlers have announced.
    pub(super) fn collect_completions(&mut self) {
        // Bounded, since quick workers announce as fast as we collect.
        for _ in 0..=self.schedule.busy.len() + self.schedule.dirty.len() {
            let Some(slot) = self.hub.mailbox.take_completion() else {
                break;
            };
            if let Some(queue) = queue(&mut self.queues, slot) {
                queue.collect(false, &mut self.outcomes, &mut self.hub, &self.shared);
                self.schedule.touch(queue);
            }
        }
        self.hub.buffers.reclaim(&self.shared.budget);
    }

    /// Finds what nobody announces: progress within a long job, and handlers that hang.
    pub(super) fn sweep(&mut self) {
        let mut busy = std::mem::take(&mut self.schedule.busy);
        busy.retain(|&slot| {
            let Some(queue) = queue(&mut self.queues, slot) else {
                return false;
            };
            queue.deliveries.enforce_timeout(self.hub.now, &self.shared);
            if queue.collect(true, &mut self.outcomes, &mut self.hub, &self.shared)
                || queue.machine.stall().is_some()
            {
                self.schedule.touch(queue);
            }
            queue
                .deliveries
                .copy_stragglers(&mut self.hub, &self.shared);
            queue.schedule.is_busy = !queue.deliveries.is_empty();
            queue.schedule.is_busy
        });
        self.schedule.busy = busy;
    }

    /// Polls every machine that has news, a timer that is due, or its turn for memory.
    pub(super) fn poll_queues(&mut self) {
        let schedule = &mut self.schedule;
        while schedule.next_timer() <= self.hub.now
            && let Some(Reverse((time, slot))) = schedule.timers.pop()
        {
            if let Some(queue) = queue(&mut self.queues, slot).filter(|queue| queue.wake_at == time)
            {
                queue.wake_at = NEVER;
                schedule.touch(queue);
            }
        }
        let mut headroom = self.shared.budget.headroom();
        while headroom > 0
            && let Some(queue) = schedule
                .starved
                .pop_front()
                .and_then(|slot| queue(&mut self.queues, slot))
        {
            headroom = headroom.saturating_sub(queue.reply_bytes);
            (queue.schedule.is_starved, queue.schedule.is_fed) = (false, true);
            schedule.touch(queue);
        }
        let mut dirty = std::mem::take(&mut schedule.dirty);
        for slot in dirty.drain(..) {
            if let Some(queue) = queue(&mut self.queues, slot) {
                schedule.poll(queue, &mut self.hub, &self.shared);
            }
        }
        schedule.dirty = dirty;
    }
}

impl OwnedQueue {
    /// Returns whether the snapshot could be written without waiting for a reader.
    fn write_snapshot(&mut self, now: Millis) -> bool {
        let progress = self.machine.progress();
        let lowest = progress.and_then(|progress| progress.lowest());
        if lowest != self.oldest.map(|(offset, _)| offset) {
            self.oldest = lowest.map(|offset| (offset, now));
        }
        self.spec
            .metrics
            .try_write(crate::observe::stats::QueueSnapshot {
                committed: self.machine.committed(),
                finished: progress.map(|progress| progress.committable()),
                lag: self.machine.lag(),
                faults: self.machine.faults(),
                cursor: progress.map(|progress| progress.cursor()),
                end: self.machine.known_end(),
                in_flight: progress.map_or(0, |progress| progress.len()),
                bytes: self.deliveries.bytes,
                oldest: self.oldest,
                stall: self.machine.stall(),
                locked_at: self.machine.locked_at(),
                counts: self.deliveries.counts,
            })
    }
}
