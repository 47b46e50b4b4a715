//! Which of a loop's lanes are at work, and whether one more may be. It knows no executor.
//!
//! ```text
//! Idle → Called → Busy → Idle
//!                   ↓  ↑
//!                  Overdue
//! ```

use std::time::Duration;

/// How many lanes whose handlers hang are replaced at one time, as for workers.
pub(super) const SPARE_LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    /// It has been woken, and will look for a job.
    Called,
    /// `since` is when a sweep first found it in its present call.
    Busy {
        since: Option<Duration>,
    },
    /// Its call has outlasted the consume time-out, and takes up no place.
    Overdue,
}

pub(super) struct Staff {
    limit: usize,
    lanes: Vec<State>,
    /// The last one has the warmest caches.
    idle: Vec<usize>,
    called: usize,
    overdue: usize,
}

impl Staff {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            lanes: Vec::new(),
            idle: Vec::new(),
            called: 0,
            overdue: 0,
        }
    }

    fn at_work(&self) -> usize {
        self.lanes.len() - self.idle.len() - self.overdue
    }

    /// The lane to wake, or to start if its number is new. One at a time is enough: that one calls
    /// the next if its handler has to wait, so handlers that never wait all run on one lane.
    pub(super) fn call(&mut self) -> Option<usize> {
        if self.called > 0 || self.at_work() >= self.limit {
            return None;
        }
        let lane = self.idle.pop().unwrap_or_else(|| {
            self.lanes.push(State::Idle);
            self.lanes.len() - 1
        });
        self.set(lane, State::Called);
        Some(lane)
    }

    pub(super) fn is_idle(&self, lane: usize) -> bool {
        self.lanes[lane] == State::Idle
    }

    /// The lane is between two calls. Returns whether it may begin another.
    pub(super) fn go_on(&mut self, lane: usize) -> bool {
        self.set(lane, State::Busy { since: None });
        self.at_work() <= self.limit
    }

    pub(super) fn rest(&mut self, lane: usize) {
        self.set(lane, State::Idle);
        self.idle.push(lane);
    }

    /// Times the calls, so that they read no clock. Reports each lane that has been in one for `timeout`.
    pub(super) fn sweep(
        &mut self,
        now: Duration,
        timeout: Duration,
        mut report: impl FnMut(usize),
    ) {
        for lane in 0..self.lanes.len() {
            match self.lanes[lane] {
                State::Busy { since: None } => self.set(lane, State::Busy { since: Some(now) }),
                State::Busy { since: Some(since) } if now - since >= timeout => {
                    if self.overdue < SPARE_LANES {
                        self.set(lane, State::Overdue);
                    }
                    report(lane);
                }
                State::Overdue => report(lane),
                _ => {}
            }
        }
    }

    fn set(&mut self, lane: usize, state: State) {
        let former = std::mem::replace(&mut self.lanes[lane], state);
        for (count, kind) in [
            (&mut self.called, State::Called),
            (&mut self.overdue, State::Overdue),
        ] {
            *count = *count + usize::from(state == kind) - usize::from(former == kind);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn lanes_are_called_one_at_a_time_and_only_up_to_the_limit() {
        let mut staff = Staff::new(2);
        assert_eq!([staff.call(), staff.call()], [Some(0), None]);
        assert!(staff.go_on(0));
        assert_eq!(staff.call(), Some(1));
        assert!(staff.go_on(1));
        assert_eq!(staff.call(), None);
        staff.rest(0);
        assert_eq!(staff.call(), Some(0));
    }

    #[test]
    fn a_lane_that_hangs_gives_up_its_place_and_rests_when_it_returns() {
        let (mut staff, mut reports) = (Staff::new(1), Vec::new());
        assert!(staff.call().is_some_and(|lane| staff.go_on(lane)));
        for now in 0..4 {
            staff.sweep(now * SECOND, 2 * SECOND, |lane| reports.push((now, lane)));
        }
        assert_eq!(reports, [(2, 0), (3, 0)]);
        assert_eq!(staff.call(), Some(1));
        assert!(staff.go_on(1) && !staff.go_on(0));
    }
}
