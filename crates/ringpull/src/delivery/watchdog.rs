//! Finds and replaces workers that hang in a user's code, whatever has become of the message that they took.
//!
//! A worker that two looks find in the same call has been there in between. So the watchdog needs
//! no timer: it looks during a loop's sweeps, which run while a message is out or waits for a
//! worker.

use std::time::Duration;

use ringpull_core::unstable::Millis;

use crate::base::time::millis;
use crate::handoff::pulse::Call;
use crate::handoff::roster::{Roster, WorkerState};

/// A worker that could not be replaced is reported again this often, as a spare may have turned up.
const REPORT_AGAIN_MS: Millis = 1000;

#[derive(Clone, Copy)]
struct Watched {
    call: Call,
    report_at: Millis,
}

pub(crate) struct Watchdog {
    timeout_ms: Millis,
    /// By worker: the call that the last look found there.
    slots: Vec<Option<Watched>>,
}

impl Watchdog {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self {
            timeout_ms: millis(timeout),
            slots: Vec::new(),
        }
    }

    /// Reports each worker that has been in one call for the time-out, until it is replaced.
    pub(crate) fn check(
        &mut self,
        now: Millis,
        roster: &Roster,
        mut report: impl FnMut(u16, Call),
    ) {
        self.slots.resize(roster.len(), None);
        for (worker, watched) in (0..).zip(&mut self.slots) {
            let call = match roster.state(worker) {
                WorkerState::Running(call) => Some(call),
                _ => None,
            };
            match watched {
                Some(known) if Some(known.call) == call => {
                    if now >= known.report_at {
                        known.report_at = now + REPORT_AGAIN_MS;
                        report(worker, known.call);
                    }
                }
                _ => {
                    let report_at = now + self.timeout_ms;
                    *watched = call.map(|call| Watched { call, report_at });
                }
            }
        }
    }
}

/// Puts a spare, or a thread that `spawn` starts, in the place of a worker that hangs in `call`.
/// `spawn` returns whether it could. Only the control thread calls this.
pub(crate) fn replace_worker(
    roster: &Roster,
    worker: u16,
    call: Call,
    group: &str,
    spawn: impl Fn(u16) -> bool,
) {
    // Every loop reports the same worker, and the call may have returned since.
    if roster.state(worker) != WorkerState::Running(call) {
        return;
    }
    let spawns = |new| {
        let has_started = spawn(new);
        if !has_started {
            roster.remove_last();
        }
        has_started
    };
    if roster.recall_spare() || roster.add().is_some_and(spawns) {
        roster.replace(worker);
        tracing::warn!(
            group,
            "thread ringpull-w{worker} hangs in a handler; another worker takes its place"
        );
    } else if roster.pulse(worker).note_stuck(call) {
        tracing::error!(
            group,
            "thread ringpull-w{worker} hangs in a handler, and no more workers can be replaced"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_long_call_is_reported_and_only_until_its_worker_is_replaced() {
        let roster = Roster::new(3);
        let [idle, busy, hung] = [(); 3].map(|()| roster.add().unwrap());
        roster.pulse(idle).begin_call();
        roster.pulse(idle).rest();
        roster.pulse(hung).begin_call();
        let (mut watchdog, mut reports) = (Watchdog::new(Duration::from_secs(2)), Vec::new());
        for now in (0..6000).step_by(50) {
            roster.pulse(busy).begin_call();
            watchdog.check(now, &roster, |worker, _| reports.push((now, worker)));
            if now == 3500 {
                roster.replace(hung);
            }
        }
        assert_eq!(reports, [(2000, hung), (3000, hung)]);
    }
}
