//! Finds workers that hang in a user's code, whatever has become of the message that they took.
//!
//! A worker that two looks find in the same call has been there in between. So the watchdog needs
//! no timer: it looks during a loop's sweeps, which run while a message is out or waits for a
//! worker.

use std::time::Duration;

use ringpull_core::unstable::Millis;

use super::{Call, Pool};
use crate::api::builder::millis;

/// A worker that could not be replaced is reported again this often, as a spare may have turned up.
const REPORT_AGAIN_MS: Millis = 1000;

#[derive(Clone, Copy)]
struct Watched {
    call: Call,
    report_at: Millis,
}

pub(crate) struct Watchdog {
    timeout_ms: Millis,
    /// By slot: the call that the last look found there.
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
    pub(crate) fn check(&mut self, now: Millis, pool: &Pool, mut report: impl FnMut(u16, Call)) {
        self.slots.resize(pool.slots_taken(), None);
        for (worker, watched) in (0..).zip(&mut self.slots) {
            let call = pool
                .pulse(worker)
                .call()
                .filter(|_| !pool.is_replaced(worker));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_long_call_is_reported_and_only_until_its_worker_is_replaced() {
        let pool = Pool::new(3, 1);
        let [idle, busy, hung] = [(); 3].map(|()| pool.add_worker().unwrap());
        pool.pulse(idle).begin_call();
        pool.pulse(idle).rest();
        pool.pulse(hung).begin_call();
        let (mut watchdog, mut reports) = (Watchdog::new(Duration::from_secs(2)), Vec::new());
        for now in (0..6000).step_by(50) {
            pool.pulse(busy).begin_call();
            watchdog.check(now, &pool, |worker, _| reports.push((now, worker)));
            if now == 3500 {
                pool.replace(hung);
            }
        }
        assert_eq!(reports, [(2000, hung), (3000, hung)]);
    }
}
