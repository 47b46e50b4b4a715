//! Which queues need attention and when, so that no event makes the loop look at all of them.
//!
//! It also shares the loop's pulls and the free memory out among the queues.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use ringpull_core::unstable::pull::{Allowance, LoadLimits};
use ringpull_core::unstable::{Millis, NEVER};

use crate::memory::budget::Budget;

/// The pulls that a loop aims to have in flight over all queues with a backlog, and for one.
const LOOP_DEPTH: usize = 128;
const QUEUE_DEPTH: usize = 16;
/// A larger reply has left the CPU's cache by the time that it is checked and handled.
const REPLY_BYTES: usize = 256 * 1024;
/// With hundreds of queues behind, commits would otherwise rival pulls in number.
const COMMITS_PER_MS: usize = 2;

/// Counts for one queue, or their sums over a loop.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// Queues that have more to fetch than they have asked for.
    pub(super) backlogged: usize,
    /// Pulls that are on their way for backlogs.
    pub(super) pulls_in_flight: usize,
    /// Queues that cannot go on until a handler answers.
    pub(super) awaiting_handlers: usize,
}

/// A queue's place in the line for memory, which forms when the budget is spent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Outside,
    Waiting,
    /// Its turn has come, and is good for one pull.
    Served,
}

/// Which of the schedule's lists include a queue, and what it adds to the sums.
#[derive(Clone, Copy, Default)]
struct ScheduleState {
    is_dirty: bool,
    is_busy: bool,
    line: Line,
    /// The earliest of its entries among the timers. Its others are stale.
    wake_at: Option<Millis>,
    load: Load,
}

/// It knows queues by their slots.
#[derive(Default)]
pub(super) struct Schedule {
    states: Vec<ScheduleState>,
    /// Queues whose machine is to be polled.
    dirty: VecDeque<u16>,
    timers: BinaryHeap<Reverse<(Millis, u16)>>,
    /// Queues with deliveries out, which sweeps look at.
    busy: Vec<u16>,
    /// Queues that wait for memory, in the order in which they get it.
    line: VecDeque<u16>,
    load: Load,
}

impl Schedule {
    /// Has a queue polled in this turn.
    pub(super) fn touch(&mut self, slot: u16) {
        if self.states.len() <= usize::from(slot) {
            self.states
                .resize(usize::from(slot) + 1, ScheduleState::default());
        }
        if !std::mem::replace(&mut self.state(slot).is_dirty, true) {
            self.dirty.push_back(slot);
        }
    }

    pub(super) fn next_dirty(&mut self) -> Option<u16> {
        let slot = self.dirty.pop_front()?;
        self.state(slot).is_dirty = false;
        Some(slot)
    }

    pub(super) fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// No more queues than this can have outcomes to collect.
    pub(super) fn active(&self) -> usize {
        self.busy.len() + self.dirty.len()
    }

    pub(super) fn load(&self) -> Load {
        self.load
    }

    pub(super) fn needs_sweeps(&self) -> bool {
        !self.busy.is_empty() || !self.line.is_empty()
    }

    pub(super) fn next_timer(&self) -> Millis {
        self.timers.peek().map_or(NEVER, |Reverse((time, _))| *time)
    }

    /// Touches the queues whose timer is due, and those in line whose next reply fits `headroom`.
    pub(super) fn wake(
        &mut self,
        now: Millis,
        mut headroom: usize,
        reply_bytes: impl Fn(u16) -> usize,
    ) {
        while self.next_timer() <= now
            && let Some(Reverse((time, slot))) = self.timers.pop()
        {
            if self.state(slot).wake_at.take_if(|it| *it == time).is_some() {
                self.touch(slot);
            }
        }
        while headroom > 0
            && let Some(slot) = self.line.pop_front()
        {
            headroom = headroom.saturating_sub(reply_bytes(slot));
            self.state(slot).line = Line::Served;
            self.touch(slot);
        }
    }

    /// Calls `sweep` for each busy queue. It returns whether the queue is still busy.
    pub(super) fn sweep(&mut self, mut sweep: impl FnMut(&mut Self, u16) -> bool) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&slot| {
            self.state(slot).is_busy = sweep(self, slot);
            self.state(slot).is_busy
        });
        self.busy = busy;
    }

    /// How many pulls a queue may have in flight that holds `bytes` and expects `reply_bytes` of each.
    pub(super) fn allowance(
        &mut self,
        slot: u16,
        is_paused: bool,
        bytes: usize,
        reply_bytes: usize,
        budget: &Budget,
    ) -> Allowance {
        let (room, place) = (budget.share().saturating_sub(bytes), self.state(slot).line);
        if place == Line::Served {
            self.state(slot).line = Line::Outside;
        }
        if is_paused {
            return Allowance::Paused;
        } else if room == 0 {
            return Allowance::NoMemory;
        } else if place == Line::Served {
            return Allowance::Pulls(1);
        } else if budget.headroom() == 0 || !self.line.is_empty() {
            if place == Line::Outside {
                self.state(slot).line = Line::Waiting;
                self.line.push_back(slot);
            }
            return Allowance::NoMemory;
        }
        let sharers = self.load.backlogged.max(1);
        let by_memory =
            room.min(budget.slack().min(budget.headroom()) / sharers) / reply_bytes.max(1);
        Allowance::Pulls((LOOP_DEPTH / sharers).min(by_memory).clamp(1, QUEUE_DEPTH) as u8)
    }

    /// The limits for a queue whose records have this size.
    pub(super) fn limits(&self, record_bytes: usize) -> LoadLimits {
        LoadLimits {
            pull_batch: (REPLY_BYTES / record_bytes.max(1)).max(32) as u32,
            commit_interval_ms: (self.load.backlogged / COMMITS_PER_MS) as u32,
            record_bytes: record_bytes as u32,
        }
    }

    /// Takes the result of a queue's poll.
    pub(super) fn update(&mut self, slot: u16, wake_at: Millis, is_busy: bool, load: Load) {
        let state = &mut self.states[usize::from(slot)];
        if wake_at < state.wake_at.unwrap_or(NEVER) {
            state.wake_at = Some(wake_at);
            self.timers.push(Reverse((wake_at, slot)));
        }
        if is_busy && !std::mem::replace(&mut state.is_busy, true) {
            self.busy.push(slot);
        }
        let (sum, old) = (&mut self.load, std::mem::replace(&mut state.load, load));
        sum.backlogged = sum.backlogged + load.backlogged - old.backlogged;
        sum.pulls_in_flight = sum.pulls_in_flight + load.pulls_in_flight - old.pulls_in_flight;
        sum.awaiting_handlers += load.awaiting_handlers;
        sum.awaiting_handlers -= old.awaiting_handlers;
    }

    fn state(&mut self, slot: u16) -> &mut ScheduleState {
        &mut self.states[usize::from(slot)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dirty(schedule: &mut Schedule) -> Vec<u16> {
        std::iter::from_fn(|| schedule.next_dirty()).collect()
    }

    #[test]
    fn a_queue_is_polled_once_for_its_earliest_timer() {
        let mut schedule = Schedule::default();
        [3, 1, 3].into_iter().for_each(|slot| schedule.touch(slot));
        assert_eq!(dirty(&mut schedule), [3, 1]);
        for wake_at in [50, 20, 90] {
            schedule.update(3, wake_at, false, Load::default());
        }
        for (now, woken) in [(19, &[][..]), (20, &[3]), (100, &[])] {
            schedule.wake(now, 0, |_| 0);
            assert_eq!(dirty(&mut schedule), woken);
        }
    }

    #[test]
    fn queues_get_memory_in_the_order_in_which_they_asked() {
        let (mut schedule, budget) = (Schedule::default(), Budget::new(1 << 20));
        (0..2).for_each(|slot| schedule.touch(slot));
        dirty(&mut schedule);
        let ask = |schedule: &mut Schedule, slot| schedule.allowance(slot, false, 0, 100, &budget);
        budget.adjust(0, 1 << 20);
        for slot in [1, 0, 1] {
            assert!(matches!(ask(&mut schedule, slot), Allowance::NoMemory));
        }
        budget.adjust(1 << 20, 0);
        for slot in [1, 0] {
            assert!(matches!(ask(&mut schedule, slot), Allowance::NoMemory));
            schedule.wake(0, 100, |_| 100);
            assert_eq!(dirty(&mut schedule), [slot]);
            assert!(matches!(ask(&mut schedule, slot), Allowance::Pulls(1)));
        }
        assert!(matches!(ask(&mut schedule, 1), Allowance::Pulls(16)));
    }
}
