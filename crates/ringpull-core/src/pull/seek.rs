//! A user's seek: from what was asked for to an offset that the queue has.
//!
//! ```text
//! End ─ an offset, or the first → Oldest ─┐
//!  ├─ a time → ByTime ────────────────────┼→ Storing → Over
//!  └─ the last ───────────────────────────┘
//! ```
//!
//! The queue keeps its position until the offset is known, so a seek that fails repeats nothing.

use super::caller::{Caller, Server, code_of};
use super::effects::Effects;
use super::start::{Cutoff, search_before};
use crate::call::{Exchange, MASTER, Millis, Wake};
use crate::options::StartFrom;
use crate::wire::{Reply, Request};

/// A seek fails once this many requests in a row have.
const MAX_FAILURES: u8 = 3;

/// Why a seek did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeekFailure {
    /// The queue was given up first.
    NotOurs,
    /// The offset lies past this end. A pull there would pass for a queue that was cut short.
    PastEnd(u64),
    /// The broker refuses with this code, or does not answer.
    Broker(Option<i32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    End,
    Oldest {
        at_least: u64,
    },
    ByTime(Cutoff),
    /// The queue has moved here, and the commit is awaited.
    Storing(u64),
    /// The outcome, until the driver takes it.
    Over(Option<Result<u64, SeekFailure>>),
}

pub(super) struct Seek {
    exchange: Exchange<Server>,
    to: StartFrom,
    step: Step,
    /// For the tenure that begins at this offset. In order, that waits for handlers, so it may begin
    /// after the seek is over.
    cutoff: Option<(u64, Cutoff)>,
}

impl Seek {
    pub(super) fn new(to: StartFrom) -> Self {
        Self {
            exchange: Exchange::default(),
            to,
            step: Step::End,
            cutoff: None,
        }
    }

    pub(super) fn awaits(&self, opaque: i32) -> bool {
        self.exchange.awaits(opaque)
    }

    pub(super) fn is_searching(&self) -> bool {
        !matches!(self.step, Step::Storing(_) | Step::Over(_))
    }

    /// The queue's position is stored, whichever it is.
    pub(super) fn stored(&mut self) {
        if let Step::Storing(offset) = self.step {
            self.end(Ok(offset));
        }
    }

    /// The queue is given up.
    pub(super) fn cancel(&mut self) {
        if !matches!(self.step, Step::Over(_)) {
            self.end(Err(SeekFailure::NotOurs));
        }
    }

    pub(super) fn take_outcome(&mut self) -> Option<Result<u64, SeekFailure>> {
        match &mut self.step {
            Step::Over(outcome) => outcome.take(),
            _ => None,
        }
    }

    /// What the next tenure drops, if it begins where the seek led.
    pub(super) fn take_cutoff(&mut self, start: u64) -> Option<Cutoff> {
        let (offset, cutoff) = self.cutoff.take()?;
        (offset == start).then_some(cutoff)
    }

    pub(super) fn poll(&mut self, caller: &mut Caller<'_, impl Effects>, wake: &mut Wake) {
        let context = caller.context;
        if self
            .exchange
            .call()
            .is_some_and(|it| it.is_overdue(wake.now))
        {
            self.answered(None, wake.now);
        }
        let (topic, queue_id) = (context.subscription.topic, context.queue_id);
        let request = match self.step {
            Step::End => Request::MaxOffset { topic, queue_id },
            Step::Oldest { .. } => Request::MinOffset { topic, queue_id },
            Step::ByTime(cutoff) => search_before(cutoff.time_ms, context),
            Step::Storing(_) | Step::Over(_) => return,
        };
        if self.exchange.is_ready(wake) {
            let server = Server::Replica(context.replicas.lowest().unwrap_or(MASTER));
            self.exchange.begin(caller.call(server, &request));
        }
        self.exchange.watch(wake);
    }

    /// Returns the offset to move to, once that is known. `reply` is `None` if none will come.
    pub(super) fn answered(&mut self, reply: Option<&Reply>, now: Millis) -> Option<u64> {
        self.exchange.end();
        let Some(found) = reply.and_then(Reply::found_offset) else {
            self.exchange.fail(now);
            if self.exchange.failures() >= MAX_FAILURES {
                self.end(Err(SeekFailure::Broker(code_of(reply))));
            }
            return None;
        };
        self.exchange.succeed(0);
        self.step = match (self.step, self.to) {
            (Step::End, StartFrom::Offset(offset)) if offset > found => {
                Step::Over(Some(Err(SeekFailure::PastEnd(found))))
            }
            // The search of an empty batched queue fails.
            (Step::End, _) if found == 0 => Step::Storing(0),
            (Step::End, StartFrom::Last) => Step::Storing(found),
            (Step::End, StartFrom::First) => Step::Oldest { at_least: 0 },
            (Step::End, StartFrom::Offset(at_least)) => Step::Oldest { at_least },
            (Step::End, StartFrom::Timestamp(time_ms)) => Step::ByTime(Cutoff {
                time_ms,
                end: found,
            }),
            (Step::Oldest { at_least }, _) => Step::Storing(found.max(at_least)),
            (Step::ByTime(cutoff), _) => {
                self.cutoff = Some((found.min(cutoff.end), cutoff));
                Step::Storing(found.min(cutoff.end))
            }
            (Step::Storing(_) | Step::Over(_), _) => return None,
        };
        match self.step {
            Step::Storing(offset) => Some(offset),
            _ => None,
        }
    }

    fn end(&mut self, outcome: Result<u64, SeekFailure>) {
        self.exchange.end();
        self.step = Step::Over(Some(outcome));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::rig::{Rig, offset_reply};

    #[test]
    fn every_target_leads_to_an_offset_that_the_queue_has() {
        for (to, answers, sent, outcome) in [
            (StartFrom::Last, &[90][..], "max", Ok(90)),
            (StartFrom::First, &[90, 20], "max, min", Ok(20)),
            (StartFrom::Offset(60), &[90, 20], "max, min", Ok(60)),
            (StartFrom::Offset(5), &[90, 20], "max, min", Ok(20)),
            (StartFrom::Offset(90), &[90, 20], "max, min", Ok(90)),
            (
                StartFrom::Offset(91),
                &[90],
                "max",
                Err(SeekFailure::PastEnd(90)),
            ),
            (
                StartFrom::Timestamp(500),
                &[90, 95],
                "max, search 499",
                Ok(90),
            ),
            (StartFrom::Timestamp(500), &[0], "max", Ok(0)),
        ] {
            let (mut rig, mut seek, mut moved_to) = (Rig::new(), Seek::new(to), None);
            for &answer in answers {
                rig.with(|caller, wake| seek.poll(caller, wake));
                moved_to = seek.answered(Some(&offset_reply(answer)), rig.now);
            }
            seek.stored();
            assert_eq!((rig.sent().as_str(), moved_to), (sent, outcome.ok()));
            assert_eq!([(); 2].map(|()| seek.take_outcome()), [Some(outcome), None]);
        }
    }

    #[test]
    fn a_silent_broker_is_asked_three_times() {
        let (mut rig, mut seek) = (Rig::new(), Seek::new(StartFrom::Last));
        for _ in 0..30 {
            rig.with(|caller, wake| seek.poll(caller, wake));
            rig.now += 1000;
        }
        assert_eq!(rig.sent(), "max, max, max");
        assert_eq!(seek.take_outcome(), Some(Err(SeekFailure::Broker(None))));
    }
}
