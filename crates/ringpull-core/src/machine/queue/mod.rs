//! One queue: take it, find its start, pull, retry, commit, drain and give it up.
//!
//! A machine outlives its tenures, because the answer to an old pull may carry an operator's
//! reset, which the broker says only once.

mod lock;
mod offsets;
mod port;
mod pull;
mod records;
mod retry;

pub use port::{Allowance, Event, LOCAL_STORE, Operation, Port, Scope};

pub use crate::Stall;
pub use records::{Ending, Screening};
pub use retry::{Failure, Resend, Wish};

use core::ops::Range;

use super::call::{Call, Wake, no_answer};
use super::{Addressee, Assignment, Company, MASTER, Millis, Order, Storage};
use crate::process_queue::{OffsetRange, ProcessQueue};
use crate::wire::{Reply, Request, code::response};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Idle,
    /// Asking for the lock or fence.
    Acquiring,
    /// Finding the start offset, once a previous owner's last commit has had time to land.
    Locating(offsets::Search),
    Running,
    /// Waiting for started messages, to give the queue up or to go on from a reset.
    Draining,
    /// Writing the last commit.
    Closing {
        deadline: Millis,
    },
    Unlocking,
}

/// An order to give the queue up.
#[derive(Clone, Copy, Debug)]
struct Release {
    deadline: Millis,
    /// The process is going away, so a handler that is still running cannot be waited for.
    is_final: bool,
    is_overdue: bool,
}

/// What the driver does with the body of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Drop it.
    Ignore,
    /// Pass its records through [`Queue::screen`], then call [`Queue::end_reply`].
    Records,
    /// Keep it while [`Queue::holds`] says so: [`Queue::next_held`] names it when its turn comes.
    Hold,
    /// Read the locks that it grants, and call [`Queue::handle_grant`].
    Grant,
}

/// Bounds that a driver derives from its load, on top of the settings.
#[derive(Clone, Copy, Debug)]
pub struct Thrift {
    /// The most messages that a pull asks for.
    pub pull_batch: u32,
    /// The least time between two commits.
    pub commit_interval_ms: u32,
}

/// The state of one queue. See the [module](self).
pub struct Queue<S: Storage> {
    slot: u16,
    id: u32,
    tenure: u32,
    phase: Phase,
    company: Company,
    start_time_ms: Option<i64>,
    assigned_at: Millis,
    sequence: u16,
    /// How many of the latest sequence numbers were used for this queue, and not an earlier one.
    issued: u16,
    release: Option<Release>,
    /// Where an operator wants the queue, until a tenure begins there.
    reset_to: Option<u64>,
    trouble: Option<Stall>,
    thrift: Thrift,
    progress: ProcessQueue<S::Ranges<OffsetRange>>,
    lock: lock::Lock,
    offsets: offsets::Offsets,
    pulls: pull::Pulls<S>,
    failures: S::Failures<retry::Failed>,
}

impl<S: Storage> Queue<S> {
    /// An idle machine for `slot`.
    pub fn new(slot: u16) -> Self {
        Self {
            slot,
            id: 0,
            tenure: 0,
            phase: Phase::Idle,
            company: Company {
                fenced: false,
                unfenced: false,
            },
            start_time_ms: None,
            assigned_at: 0,
            sequence: 0,
            issued: 0,
            release: None,
            reset_to: None,
            trouble: None,
            thrift: Thrift {
                pull_batch: u32::MAX,
                commit_interval_ms: 0,
            },
            progress: ProcessQueue::new(0),
            lock: lock::Lock::default(),
            offsets: offsets::Offsets::default(),
            pulls: pull::Pulls::default(),
            failures: Default::default(),
        }
    }

    /// Takes a queue. The machine must be idle.
    pub fn handle_assignment(&mut self, assignment: &Assignment, now: Millis) {
        if assignment.is_new_to_slot {
            self.issued = 0;
            self.reset_to = None;
            self.offsets = offsets::Offsets::default();
            self.pulls = pull::Pulls::default();
        }
        self.id = assignment.key.id;
        self.company = assignment.company;
        self.start_time_ms = assignment.start_time_ms;
        self.assigned_at = now;
        self.release = None;
        self.trouble = None;
        self.lock = lock::Lock::default();
        self.phase = Phase::Acquiring;
    }

    /// Gives the queue up, waiting until `deadline` for messages that have started.
    /// [`Port::released`] follows, unless the machine is idle.
    pub fn handle_release(&mut self, deadline: Millis, is_final: bool, port: &mut impl Port) {
        match self.phase {
            Phase::Idle | Phase::Closing { .. } | Phase::Unlocking => return,
            Phase::Acquiring | Phase::Locating(_) => self.phase = Phase::Unlocking,
            Phase::Running => {
                let limit = port.close_gate().max(self.progress.committable());
                self.progress.rewind(limit);
                self.stop_pulling();
            }
            Phase::Draining => {}
        }
        let release = self.release.get_or_insert(Release {
            deadline,
            is_final,
            is_overdue: false,
        });
        release.deadline = release.deadline.min(deadline);
        release.is_final |= is_final;
    }

    /// Moves the queue to where an operator wants it.
    pub fn handle_reset(&mut self, offset: u64, port: &mut impl Port) {
        let is_ours = self.phase != Phase::Idle && self.release.is_none();
        port.report(Event::Reset {
            to: offset,
            is_ours,
        });
        self.reposition(offset, port);
    }

    /// Takes the header of a reply.
    pub fn handle_reply(
        &mut self,
        scope: &Scope<'_>,
        opaque: i32,
        reply: &Reply,
        port: &mut impl Port,
    ) -> Body {
        let age = self.sequence.wrapping_sub(opaque as u16);
        if reply.code == response::OFFSET_MOVED
            && reply.is_reset
            && let Some(offset) = reply.next_offset
            && (age < self.issued || self.pulls.awaits(opaque))
        {
            self.pulls.forget(opaque);
            self.handle_reset(offset, port);
        } else if self.pulls.awaits(opaque) {
            return self.pull_answered(scope, opaque, reply, port);
        } else if self.offsets.exchange.awaits(opaque) {
            self.offset_answered(scope, reply, port);
        } else if self.lock.exchange.awaits(opaque) {
            return self.lock_answered(scope, reply, port);
        } else {
            self.resend_answered(scope, opaque, reply, port);
        }
        Body::Ignore
    }

    /// The connection to `replica` closed: what was asked on it will not be answered.
    pub fn handle_disconnect(&mut self, replica: u8) {
        self.lock.exchange.lose_if_to(replica);
        self.offsets.exchange.lose_if_to(replica);
        self.pulls
            .calls_mut()
            .for_each(|call| call.lose_if_to(replica));
        let resends = self
            .failures
            .iter_mut()
            .filter_map(|failed| failed.call.as_mut());
        resends.for_each(|call| call.lose_if_to(replica));
        if replica == MASTER {
            // A restarted broker has forgotten its locks, and perhaps the last commits.
            self.lock.renew_soon();
            self.offsets.rewrite();
        }
    }

    /// Messages were acknowledged.
    pub fn handle_finished(&mut self, tenure: u32, offsets: Range<u64>) {
        if self.counts(tenure) {
            self.progress.finish(offsets);
        }
    }

    /// Does what is due, and returns when to be called again. Call it after any `handle_*` too.
    pub fn poll(
        &mut self,
        scope: &Scope<'_>,
        allowance: Allowance,
        port: &mut impl Port,
    ) -> Millis {
        loop {
            let mut wake = Wake::new(scope.now);
            let phase = self.phase;
            while let Some(call) = self.overdue_call(scope.now) {
                if call.went_silent() {
                    port.suspect(call.peer, call.sent_at);
                }
                self.handle_reply(scope, call.opaque, &no_answer(), port);
            }
            self.poll_lock(scope, &mut wake, port);
            self.poll_failures(scope, &mut wake, port);
            self.poll_drain(scope, &mut wake, port);
            self.poll_offsets(scope, &mut wake, port);
            self.poll_pulls(scope, allowance, &mut wake, port);
            if self.phase == phase {
                self.lock.exchange.watch(&mut wake);
                self.offsets.exchange.watch(&mut wake);
                self.pulls.calls().for_each(|call| wake.at(call.deadline));
                return wake.next;
            }
        }
    }

    /// Bounds the pulls and commits that are sent from now on.
    pub fn set_thrift(&mut self, thrift: Thrift) {
        self.thrift = thrift;
    }

    /// The present tenure. Completions must name it.
    pub fn tenure(&self) -> u32 {
        self.tenure
    }

    /// Whether the machine holds no queue.
    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    /// The unfinished offsets, once the start is known.
    pub fn progress(&self) -> Option<&ProcessQueue<S::Ranges<OffsetRange>>> {
        matches!(self.phase, Phase::Running | Phase::Draining).then_some(&self.progress)
    }

    /// Why the queue is not fetching, if it is not.
    pub fn stall(&self) -> Option<Stall> {
        match self.phase {
            Phase::Idle => None,
            Phase::Acquiring | Phase::Locating(_) => self.trouble.or(Some(Stall::Starting)),
            Phase::Running => self.pulls.withheld.or(self.trouble),
            Phase::Draining | Phase::Closing { .. } | Phase::Unlocking => Some(Stall::Draining),
        }
    }

    fn counts(&self, tenure: u32) -> bool {
        tenure == self.tenure && self.progress().is_some() && self.reset_to.is_none()
    }

    fn begin_tenure(&mut self, offset: u64, now: Millis, port: &mut impl Port) {
        self.tenure = self.tenure.wrapping_add(1);
        self.progress = ProcessQueue::new(offset);
        self.failures = Default::default();
        self.pulls.begin_tenure(now);
        self.reset_to = None;
        self.trouble = None;
        self.phase = Phase::Running;
        port.open(self.tenure);
        port.report(Event::Started { offset });
    }

    fn stop_pulling(&mut self) {
        self.pulls.end_tenure();
        self.phase = Phase::Draining;
    }

    /// Drops all work, so that nothing which finishes late can undo the move.
    fn reposition(&mut self, offset: u64, port: &mut impl Port) {
        self.reset_to = Some(offset);
        self.offsets.rewrite();
        self.abandon_work(port);
    }

    fn abandon_work(&mut self, port: &mut impl Port) {
        if self.progress().is_some() {
            port.shut_gate();
            self.failures = Default::default();
            self.stop_pulling();
        }
    }

    fn poll_drain(&mut self, scope: &Scope<'_>, wake: &mut Wake, port: &mut impl Port) {
        if self.phase != Phase::Draining {
            return;
        }
        let may_overlap = scope.settings.order == Order::Concurrent;
        let Some(mut release) = self.release else {
            if let Some(offset) = self.reset_to.filter(|_| may_overlap || port.is_quiet()) {
                self.begin_tenure(offset, scope.now, port);
            }
            return;
        };
        if !port.is_quiet() || self.has_failures_to_finish(scope) {
            if !wake.reached(release.deadline) {
                return;
            }
            if !release.is_overdue {
                release.is_overdue = true;
                self.release = Some(release);
                self.abandon_work(port);
                let offset = self.progress.committable();
                let (unfinished, repeats) = (self.progress.len(), self.progress.cursor() - offset);
                port.report(Event::DrainTimedOut {
                    offset,
                    unfinished,
                    repeats,
                });
            }
            // Two handlers on one ordered queue are worse than a late handover.
            if !may_overlap && !port.is_quiet() {
                if !release.is_final {
                    return;
                }
                self.lock.leave_to_expire();
            }
        }
        port.shut_gate();
        self.failures = Default::default();
        self.offsets.exchange.pace.succeed(0);
        self.offsets.is_master_told = false;
        self.phase = Phase::Closing {
            deadline: scope.now + scope.settings.request_timeout_ms,
        };
    }

    fn overdue_call(&self, now: Millis) -> Option<Call<u8>> {
        let resends = self.failures.iter().filter_map(|failed| failed.call);
        let others = self
            .pulls
            .calls()
            .copied()
            .chain(resends)
            .find(|call| call.deadline <= now);
        others
            .or(self.lock.exchange.overdue(now))
            .or(self.offsets.exchange.overdue(now))
    }

    fn next_opaque(&mut self) -> i32 {
        loop {
            self.sequence = self.sequence.wrapping_add(1);
            self.issued = self.issued.saturating_add(1);
            let opaque = Addressee::Queue(self.slot).opaque(self.sequence);
            // Only a parked pull lives long enough for the numbers to come round.
            if !self.pulls.awaits(opaque) {
                return opaque;
            }
        }
    }

    fn call(
        &mut self,
        scope: &Scope<'_>,
        replica: u8,
        request: &Request<'_>,
        port: &mut impl Port,
    ) -> Call<u8> {
        let opaque = self.next_opaque();
        let sent = port.send(replica, opaque, request);
        Call::new(
            opaque,
            replica,
            scope.now,
            scope.settings.request_timeout_ms,
            sent,
        )
    }
}
