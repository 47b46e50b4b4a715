//! Pulls: which ranges to ask for, of which replica, and what the status of a reply means.
//!
//! A broker caps each reply, so a backlog is fetched as several ranges at once. Only a reply that
//! continues the cursor may move it; one that comes early is held, and a hole is asked for again.

use super::offsets::next_audit;
use super::records::Reading;
use super::{Allowance, Body, Event, Operation, Phase, Port, Queue, Scope, Stall};
use crate::machine::call::{Backoff, Call, Wake};
use crate::machine::{MASTER, Millis, NEVER, Storage};
use crate::storage::List;
use crate::wire::{Reply, Request, code::response};

/// How long the broker holds a pull that finds nothing.
const HOLD_MS: u32 = 15_000;
/// The broker looks for expired holds this often.
const HOLD_SWEEP_MS: Millis = 5000;
/// A message that lands while a pull parks wakes nobody. One look this much later finds it.
const LOOK_AFTER_MS: Millis = 40;
/// A broker that does not hold pulls is asked no more often than this.
const MIN_EMPTY_ROUND_MS: Millis = 500;
/// How long a replica that failed is passed over, if there is another.
const AVOID_MS: Millis = 10_000;
/// Between the two answers that it takes to move the cursor back.
const CONFIRM_AFTER_MS: Millis = 1000;
const EXPIRY_MS: Millis = 120_000;
/// Bounds the table, which also holds parked pulls that nobody waits for any more.
const MAX_PULLS: usize = 48;
const DEFAULT_BROKER_CAP: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    InFlight,
    /// Answered with records that end before this offset, ahead of their turn.
    Held {
        next: u64,
    },
    /// Sent in an earlier tenure.
    Stale,
}

#[derive(Clone, Copy)]
pub(super) struct Pull {
    call: Call<u8>,
    start: u64,
    /// The end of the range that the reply is expected to cover.
    end: u64,
    asked: u32,
    parks: bool,
    state: State,
}

pub(super) struct Pulls<S: Storage> {
    table: S::Pulls<Pull>,
    pub(super) reading: Option<Reading>,
    pub(super) pace: Backoff,
    pub(super) withheld: Option<Stall>,
    pub(super) look_at: Millis,
    pub(super) halted_at: Option<u64>,
    /// The start was "first", so offsets that the broker has deleted are no news.
    pub(super) expects_gap: bool,
    /// The record at this offset is not wanted if it was stored before this time.
    pub(super) skip_if_older: Option<(u64, i64)>,
    /// How many messages the broker puts in a full reply.
    pub(super) stride: u32,
    known_end: Option<u64>,
    suggested: u8,
    avoided: (u8, Millis),
    is_step_back_claimed: bool,
    alive_at: Millis,
}

impl<S: Storage> Default for Pulls<S> {
    fn default() -> Self {
        Self {
            table: Default::default(),
            reading: None,
            pace: Backoff::default(),
            withheld: None,
            look_at: NEVER,
            halted_at: None,
            expects_gap: false,
            skip_if_older: None,
            stride: DEFAULT_BROKER_CAP,
            known_end: None,
            suggested: MASTER,
            avoided: (MASTER, 0),
            is_step_back_claimed: false,
            alive_at: 0,
        }
    }
}

impl<S: Storage> Pulls<S> {
    pub(super) fn begin_tenure(&mut self, now: Millis) {
        let table = core::mem::take(&mut self.table);
        *self = Self {
            table,
            alive_at: now,
            avoided: self.avoided,
            ..Self::default()
        };
    }

    pub(super) fn end_tenure(&mut self) {
        self.drop_held();
        self.table
            .iter_mut()
            .for_each(|pull| pull.state = State::Stale);
        self.reading = None;
    }

    pub(super) fn awaits(&self, opaque: i32) -> bool {
        self.calls().any(|call| call.opaque == opaque)
    }

    pub(super) fn forget(&mut self, opaque: i32) -> Option<Pull> {
        self.take(|pull| pull.call.opaque == opaque)
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Call<u8>> {
        self.table
            .iter()
            .filter(|pull| !pull.is_held())
            .map(|pull| &pull.call)
    }

    pub(super) fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call<u8>> {
        self.table.iter_mut().map(|pull| &mut pull.call)
    }

    /// `preferred` if it is in the route and has not just failed, else the best other one.
    pub(super) fn choose_replica(&self, scope: &Scope<'_>, preferred: u8) -> u8 {
        let (avoided, until) = self.avoided;
        let sound = if scope.now < until {
            scope.replicas.without(avoided)
        } else {
            scope.replicas
        };
        if sound.contains(preferred) {
            return preferred;
        }
        sound.lowest().or(scope.replicas.lowest()).unwrap_or(MASTER)
    }

    fn take(&mut self, is_it: impl Fn(&Pull) -> bool) -> Option<Pull> {
        let index = self.table.iter().position(is_it)?;
        Some(self.table.remove(index))
    }

    fn drop_held(&mut self) {
        while self.take(Pull::is_held).is_some() {}
    }

    fn live(&self) -> impl Iterator<Item = &Pull> {
        self.table.iter().filter(|pull| pull.state != State::Stale)
    }

    /// The first offset from `from` on that no pull is expected to bring.
    fn first_uncovered(&self, from: u64) -> u64 {
        let mut at = from;
        loop {
            let before = at;
            for pull in self.live() {
                if pull.start <= at && at < pull.end {
                    at = pull.end;
                }
            }
            if at == before {
                return at;
            }
        }
    }

    /// Makes room in the table, at the cost of a pull that no longer covers anything.
    fn make_room(&mut self, cursor: u64) -> bool {
        self.table.len() < self.table.limit().min(MAX_PULLS)
            || self
                .take(|pull| pull.state == State::Stale || pull.end <= cursor)
                .is_some()
    }
}

impl Pull {
    fn is_held(&self) -> bool {
        matches!(self.state, State::Held { .. })
    }
}

impl<S: Storage> Queue<S> {
    /// The offset after the queue's newest message, as of the last reply.
    pub fn known_end(&self) -> Option<u64> {
        self.pulls.known_end
    }

    /// How many pulls are on their way for messages that the broker is known to have.
    pub fn pulls_in_flight(&self) -> usize {
        let is_due =
            |pull: &&Pull| pull.state == State::InFlight && Some(pull.start) < self.pulls.known_end;
        self.pulls.table.iter().filter(is_due).count()
    }

    /// Whether the body for which [`Body::Hold`] was returned is still wanted.
    pub fn holds(&self, opaque: i32) -> bool {
        self.pulls
            .table
            .iter()
            .any(|pull| pull.is_held() && pull.call.opaque == opaque)
    }

    /// Names a held reply whose turn has come. Read it as for [`Body::Records`].
    pub fn next_held(&mut self) -> Option<i32> {
        let cursor = self.progress.cursor();
        while let Some(pull) = self
            .pulls
            .take(|pull| pull.is_held() && pull.start <= cursor)
        {
            if let State::Held { next } = pull.state
                && next > cursor
                && self.pulls.halted_at.is_none()
            {
                self.pulls.reading = Some(Reading::new(pull.start, next, next, cursor));
                return Some(pull.call.opaque);
            }
        }
        None
    }

    pub(super) fn poll_pulls(
        &mut self,
        scope: &Scope<'_>,
        allowance: Allowance,
        wake: &mut Wake,
        port: &mut impl Port,
    ) {
        if self.phase != Phase::Running || self.pulls.reading.is_some() {
            return;
        }
        let cursor = self.progress.cursor();
        self.pulls.withheld = self.reason_to_withhold(scope, allowance);
        let depth = match allowance {
            Allowance::Pulls(depth) if self.pulls.withheld.is_none() => usize::from(depth),
            _ => {
                // Replies behind a hole must not keep the memory that filling it needs.
                if allowance == Allowance::NoMemory && self.pulls.first_uncovered(cursor) == cursor
                {
                    self.pulls.drop_held();
                }
                self.pulls.alive_at = scope.now;
                return;
            }
        };
        if wake.reached(self.pulls.alive_at + EXPIRY_MS) {
            port.report(Event::Expired);
            let deadline = scope.now.saturating_add(scope.settings.drain_timeout_ms);
            return self.handle_release(deadline, false, port);
        }
        if self.offsets.is_start_unsaved || !wake.reached(self.pulls.pace.not_before) {
            return;
        }
        let known_end = self.pulls.known_end.unwrap_or(0);
        let mut start = self.pulls.first_uncovered(cursor);
        if start == cursor && self.send_pull(scope, cursor, true, port) {
            self.pulls.look_at = if cursor < known_end {
                next_probe(scope)
            } else {
                scope.now + LOOK_AFTER_MS
            };
            start = self.pulls.first_uncovered(cursor);
        }
        if wake.reached(self.pulls.look_at) {
            self.pulls.look_at = next_probe(scope);
            self.send_pull(scope, cursor, false, port);
        }
        // Under a filter, nobody can tell where a reply will end.
        if is_filtered(scope) || self.pulls.pace.is_failing() {
            return;
        }
        let mut in_flight = self.pulls.live().filter(|pull| pull.end > cursor).count();
        while in_flight < depth && start < known_end && self.send_pull(scope, start, false, port) {
            in_flight += 1;
            start = self.pulls.first_uncovered(start);
        }
    }

    fn reason_to_withhold(&self, scope: &Scope<'_>, allowance: Allowance) -> Option<Stall> {
        let span = self.progress.cursor() - self.progress.committable();
        let is_full = self.progress.len() >= scope.settings.max_buffered
            || span >= scope.settings.max_span
            || !self.has_room();
        match allowance {
            _ if self.pulls.halted_at.is_some() => self.pulls.halted_at.map(Stall::Halted),
            Allowance::Paused => Some(Stall::Paused),
            _ if is_full => Some(Stall::Backlog),
            Allowance::NoMemory => Some(Stall::BudgetSpent),
            Allowance::Pulls(_) => None,
        }
    }

    fn send_pull(
        &mut self,
        scope: &Scope<'_>,
        start: u64,
        parks: bool,
        port: &mut impl Port,
    ) -> bool {
        let cursor = self.progress.cursor();
        if !self.pulls.make_room(cursor) {
            return false;
        }
        let next_start = self
            .pulls
            .live()
            .map(|pull| pull.start)
            .filter(|&at| at > start)
            .min();
        let hole = next_start.map_or(u32::MAX, |at| u32::try_from(at - start).unwrap_or(u32::MAX));
        // Asking for twice the stride finds a higher cap, and wastes little when there is one.
        let asked = self
            .pulls
            .stride
            .saturating_mul(2)
            .min(scope.settings.pull_batch)
            .min(self.thrift.pull_batch)
            .min(hole)
            .max(1);
        let is_look = !parks && start == cursor;
        let expected = if is_look {
            0
        } else {
            asked.min(self.pulls.stride)
        };
        let request = Request::Pull {
            group: scope.group,
            subscription: scope.subscription,
            queue_id: self.id as i32,
            offset: start,
            max_messages: asked,
            hold_ms: if parks { HOLD_MS } else { 0 },
        };
        let replica = self.pulls.choose_replica(scope, self.pulls.suggested);
        let mut call = self.call(scope, replica, &request, port);
        if call.deadline != 0 {
            // Pulls share a connection, so one that does not park may still queue behind others.
            call.deadline = call.deadline.saturating_add(HOLD_SWEEP_MS);
            call.deadline = call
                .deadline
                .saturating_add(if parks { HOLD_MS.into() } else { 0 });
        }
        let end = start.saturating_add(expected.into());
        self.pulls
            .table
            .try_push(Pull {
                call,
                start,
                end,
                asked,
                parks,
                state: State::InFlight,
            })
            .is_ok()
    }

    pub(super) fn pull_answered(
        &mut self,
        scope: &Scope<'_>,
        opaque: i32,
        reply: &Reply,
        port: &mut impl Port,
    ) -> Body {
        let Some(pull) = self
            .pulls
            .forget(opaque)
            .filter(|pull| pull.state == State::InFlight)
        else {
            return Body::Ignore;
        };
        let is_status = matches!(
            reply.code,
            response::SUCCESS
                | response::PULL_NOT_FOUND
                | response::PULL_RETRY
                | response::OFFSET_MOVED
        );
        if !is_status {
            self.pull_failed(scope, &pull, reply.code, port);
            return Body::Ignore;
        }
        let (Some(next), Some(end)) = (reply.next_offset, reply.max_offset) else {
            self.reject_reply(scope, port);
            return Body::Ignore;
        };
        let cursor = self.progress.cursor();
        self.pulls.alive_at = scope.now;
        self.pulls.known_end = Some(end);
        self.pulls.suggested = reply
            .suggested_replica
            .and_then(|id| u8::try_from(id).ok())
            .unwrap_or(MASTER);
        match reply.code {
            response::SUCCESS if next <= pull.start => self.reject_reply(scope, port),
            response::SUCCESS => return self.records_arrived(pull, next, end),
            // Only an answer about the cursor itself may move it without records.
            _ if pull.start > cursor => self.pulls.known_end = Some(end.min(pull.start)),
            _ if pull.start < cursor => {}
            response::PULL_NOT_FOUND => {
                let rest_until = if pull.parks {
                    pull.call.sent_at + MIN_EMPTY_ROUND_MS
                } else {
                    // A look that is answered after its pull must not end that pull's rest.
                    self.pulls.pace.not_before
                };
                // A hold that ends on a message which the filter drops is no empty round.
                self.pull_succeeded(if end > cursor {
                    scope.now + 1
                } else {
                    rest_until
                });
                self.pulls.known_end = Some(end.min(cursor));
            }
            response::PULL_RETRY => self.skip_to(scope, &pull, next.min(end), port),
            _ => self.offset_moved(scope, &pull, next, reply.min_offset.unwrap_or(0), port),
        }
        Body::Ignore
    }

    fn records_arrived(&mut self, pull: Pull, next: u64, end: u64) -> Body {
        let cursor = self.progress.cursor();
        let count = u32::try_from(next - pull.start)
            .unwrap_or(u32::MAX)
            .min(pull.asked);
        let shows_cap = next < end && (count < pull.asked || count > self.pulls.stride);
        if shows_cap {
            self.pulls.stride = count;
        }
        if pull.start > cursor {
            let held = Pull {
                end: next,
                state: State::Held { next },
                ..pull
            };
            return if self.pulls.table.try_push(held).is_ok() {
                Body::Hold
            } else {
                Body::Ignore
            };
        }
        if next <= cursor || self.pulls.halted_at.is_some() {
            return Body::Ignore;
        }
        self.pulls.reading = Some(Reading::new(pull.start, next, end, cursor));
        Body::Records
    }

    /// The cursor moved on. A pull parked behind it may sleep on, so it no longer covers anything.
    pub(super) fn cursor_moved(&mut self) {
        let cursor = self.progress.cursor();
        let passed = self
            .pulls
            .table
            .iter_mut()
            .filter(|pull| pull.parks && pull.start < cursor);
        passed.for_each(|pull| pull.end = pull.start);
        self.pulls.expects_gap = false;
        self.pull_succeeded(0);
    }

    fn pull_succeeded(&mut self, not_before: Millis) {
        self.pulls.pace.succeed(not_before);
        self.pulls.is_step_back_claimed = false;
        self.trouble = None;
    }

    /// Passes offsets that hold nothing for us.
    fn skip_to(&mut self, scope: &Scope<'_>, pull: &Pull, next: u64, port: &mut impl Port) {
        let cursor = self.progress.cursor();
        let is_trusted = is_filtered(scope) || pull.call.peer == MASTER;
        if next <= cursor || !is_trusted {
            // A slave that lags, or a master that is deleting a file.
            return self.pull_failed(scope, pull, response::PULL_RETRY, port);
        }
        if !is_filtered(scope) {
            self.report_gap(next, port);
        }
        self.progress.advance_to(next);
        self.cursor_moved();
    }

    pub(super) fn report_gap(&self, next: u64, port: &mut impl Port) {
        if !self.pulls.expects_gap {
            port.report(Event::Gap(self.progress.cursor()..next));
        }
    }

    fn offset_moved(
        &mut self,
        scope: &Scope<'_>,
        pull: &Pull,
        next: u64,
        min: u64,
        port: &mut impl Port,
    ) {
        let cursor = self.progress.cursor();
        if pull.call.peer != MASTER {
            self.pull_failed(scope, pull, response::OFFSET_MOVED, port);
        } else if next > cursor && min > cursor {
            self.report_gap(next.min(min), port);
            self.progress.advance_to(next.min(min));
            self.cursor_moved();
        } else if next >= cursor {
            self.reject_reply(scope, port);
        } else if !self.pulls.is_step_back_claimed {
            self.pulls.is_step_back_claimed = true;
            self.pulls.pace.not_before = scope.now + CONFIRM_AFTER_MS;
            self.trouble = Some(Stall::BadReply);
        } else if pull.call.sent_at >= self.pulls.pace.not_before {
            port.report(Event::SteppedBack {
                from: cursor,
                to: next,
            });
            self.reposition(next, port);
        }
    }

    fn pull_failed(&mut self, scope: &Scope<'_>, pull: &Pull, code: i32, port: &mut impl Port) {
        if matches!(
            code,
            response::SUBSCRIPTION_NOT_FOUND | response::SUBSCRIPTION_STALE
        ) {
            port.want_heartbeat();
        } else {
            self.pulls.avoided = (pull.call.peer, scope.now + AVOID_MS);
        }
        self.trouble = Some(Stall::of_code(code));
        // Pulls that were in flight together fail together, and count once.
        if pull.call.sent_at >= self.pulls.pace.not_before && self.pulls.pace.fail(scope.now) {
            port.report(Event::Failed {
                operation: Operation::Pull,
                code,
            });
        }
    }

    pub(super) fn reject_reply(&mut self, scope: &Scope<'_>, port: &mut impl Port) {
        self.pulls.pace.fail(scope.now);
        if self.trouble.replace(Stall::BadReply) != Some(Stall::BadReply) {
            port.report(Event::BadReply {
                cursor: self.progress.cursor(),
            });
        }
    }
}

/// Broadcast offsets are local, so it takes a look in place of an audit to show a silent connection.
fn next_probe(scope: &Scope<'_>) -> Millis {
    if scope.settings.broadcast {
        next_audit(scope.now)
    } else {
        NEVER
    }
}

pub(super) fn is_filtered(scope: &Scope<'_>) -> bool {
    scope.subscription.sql || !crate::filter::matches_all(scope.subscription.expression)
}
