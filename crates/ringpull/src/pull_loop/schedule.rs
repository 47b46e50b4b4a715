//! Which queues need attention and when, so that no event makes the loop look at all of them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use ringpull_core::unstable::{Millis, NEVER};

/// Which of the schedule's lists include a queue.
#[derive(Clone, Copy, Default)]
struct ScheduleState {
    is_dirty: bool,
    is_busy: bool,
    /// It cannot go on until a handler answers.
    awaits_handlers: bool,
    /// The earliest of its entries among the timers. Its others are stale.
    wake_at: Option<Millis>,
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
    awaiting_handlers: usize,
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

    /// Whether some queue cannot go on until a handler answers.
    pub(super) fn awaits_handlers(&self) -> bool {
        self.awaiting_handlers > 0
    }

    pub(super) fn needs_sweeps(&self) -> bool {
        !self.busy.is_empty()
    }

    pub(super) fn next_timer(&self) -> Millis {
        self.timers.peek().map_or(NEVER, |Reverse((time, _))| *time)
    }

    /// Touches the queues whose timer is due.
    pub(super) fn wake(&mut self, now: Millis) {
        while self.next_timer() <= now
            && let Some(Reverse((time, slot))) = self.timers.pop()
        {
            if self.state(slot).wake_at.take_if(|it| *it == time).is_some() {
                self.touch(slot);
            }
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

    /// Takes the result of a queue's poll.
    pub(super) fn update(
        &mut self,
        slot: u16,
        wake_at: Millis,
        is_busy: bool,
        awaits_handlers: bool,
    ) {
        let state = &mut self.states[usize::from(slot)];
        if wake_at < state.wake_at.unwrap_or(NEVER) {
            state.wake_at = Some(wake_at);
            self.timers.push(Reverse((wake_at, slot)));
        }
        if is_busy && !std::mem::replace(&mut state.is_busy, true) {
            self.busy.push(slot);
        }
        let did_await = std::mem::replace(&mut state.awaits_handlers, awaits_handlers);
        self.awaiting_handlers += usize::from(awaits_handlers);
        self.awaiting_handlers -= usize::from(did_await);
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
            schedule.update(3, wake_at, false, false);
        }
        for (now, woken) in [(19, &[][..]), (20, &[3]), (100, &[])] {
            schedule.wake(now);
            assert_eq!(dirty(&mut schedule), woken);
        }
    }
}
