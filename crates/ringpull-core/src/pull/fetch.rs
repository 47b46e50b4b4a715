//! Pulls: which ranges to ask for, of which replica, and what the status of a reply means.
//!
//! A broker caps each reply, so a backlog is fetched as several ranges at once. Only a reply that
//! continues the cursor may move it; one that comes early is held, and a hole is asked for again.

use super::caller::{Caller, Server, code_of, next_check};
use super::effects::{Context, Effects, Event, Operation, Routine};
use super::records::Reading;
use crate::call::{Backoff, Call, Exchange, MASTER, Millis, NEVER, Wake, on_grid};
use crate::options::Stall;
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{HAS_OS, Reply};

/// How long the broker holds a pull that finds nothing.
const HOLD_MS: u32 = 15_000;
/// A message that lands while a pull parks wakes nobody, so a probe follows: late enough for the pull
/// to have parked, and together with those of the other queues that parked in the same period.
const PARKING_MS: Millis = 16;
const PROBE_PERIOD_MS: Millis = 64;
/// A broker that does not hold pulls is asked no more often than this.
const MIN_EMPTY_ROUND_MS: Millis = 500;
/// How long a replica that failed is passed over, if there is another.
const AVOID_MS: Millis = 10_000;
/// Between the two answers that it takes to believe in a hole in the broker's index.
const CONFIRM_AFTER_MS: Millis = 1000;
/// A reply that was cut short for lack of room is asked for again no sooner than this.
const ROOM_PAUSE_MS: Millis = 5;
const EXPIRY_MS: Millis = 120_000;
/// Bounds the table, which also holds parked pulls that nobody waits for any more.
const MAX_PULLS: usize = 48;
const DEFAULT_BROKER_CAP: u32 = 32;
/// A broker's cap on records that it must read from disk, and the lowest that it has by default.
const FEW_RECORDS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    InFlight,
    /// Answered with records, ahead of their turn.
    Held,
    /// Its records are no longer wanted.
    Stale,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    /// The broker holds it while there is nothing to give.
    Parking,
    /// It is answered at once.
    Prompt,
    /// Likewise, beside a parked pull that may have missed its message. No range is left to it.
    Look,
}

/// What is still to be done about the pull that is parked at the cursor.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FollowUp {
    /// Ask whether the queue has grown. That fetches no body, which the parked pull may be bringing.
    Probe,
    /// It has, and the parked pull says nothing.
    Look,
}

#[derive(Clone, Copy)]
pub(super) struct Pull {
    call: Call<Server>,
    start: u64,
    /// The end of the range that the reply is expected to cover, or does cover if it is held.
    end: u64,
    asked: u32,
    parks: bool,
    /// It parked behind the cursor, and may sleep on although the queue has grown.
    is_passed: bool,
    state: State,
}

impl Pull {
    fn is_held(&self) -> bool {
        HAS_OS && self.state == State::Held
    }
}

/// What the header of a pull's reply calls for.
pub(super) enum Answer {
    Nothing,
    /// Its records continue the cursor.
    Records(Reading),
    /// Its records came early.
    Hold,
    /// The offsets from the cursor to this one hold nothing that the filter wants.
    Unmatched(u64),
    /// The broker has no messages from the cursor to this offset.
    Gap(u64),
    /// The master's queue is shorter than it was or has older messages, or the master is silent.
    /// Or a slave's queue ends below the cursor.
    Changed,
    /// An operator moved a logical queue's offset here.
    Reset(u64),
    /// The broker does not know the topic.
    Deleted,
}

/// Whether a reply tells how the queue stands, as opposed to refusing the pull.
pub(super) fn is_status(reply: &&Reply) -> bool {
    matches!(
        reply.code,
        response::SUCCESS
            | response::PULL_NOT_FOUND
            | response::PULL_RETRY
            | response::OFFSET_MOVED
    )
}

/// One queue's pulls.
pub(super) struct Fetch<S: Storage> {
    table: S::Pulls<Pull>,
    pace: Backoff,
    follow_up: FollowUp,
    follow_up_at: Millis,
    /// A pull for no messages. A queue that is not fetching sends them too: only a pull is told of a
    /// reset, and the lag needs the queue's end.
    pub(super) probe: Exchange<Server>,
    /// How many messages the broker puts in a full reply.
    stride: u32,
    /// The queue's oldest offset and its end, as of the last reply, and when that came.
    known_start: u64,
    known_end: Option<u64>,
    extent_at: Millis,
    suggested: u8,
    avoided: (u8, Millis),
    /// The master has said once that its index has a hole at the cursor.
    is_hole_claimed: bool,
    alive_at: Millis,
    stall: Option<Stall>,
}

impl<S: Storage> Default for Fetch<S> {
    fn default() -> Self {
        Self {
            table: Default::default(),
            pace: Backoff::default(),
            follow_up: FollowUp::Probe,
            follow_up_at: NEVER,
            probe: Exchange::default(),
            stride: DEFAULT_BROKER_CAP,
            known_start: 0,
            known_end: None,
            extent_at: 0,
            suggested: MASTER,
            avoided: (MASTER, 0),
            is_hole_claimed: false,
            alive_at: 0,
            stall: None,
        }
    }
}

impl<S: Storage> Fetch<S> {
    pub(super) fn begin_tenure(&mut self, now: Millis) {
        let table = core::mem::take(&mut self.table);
        *self = Self {
            table,
            alive_at: now,
            avoided: self.avoided,
            ..Self::default()
        };
    }

    /// No record of a pull that was sent so far is accepted. One whose connection is lost still
    /// counts as a failure, so that the next is not sent at once.
    pub(super) fn disregard_pulls(&mut self) {
        self.drop_held();
        self.table
            .iter_mut()
            .filter(|pull| !pull.call.is_lost())
            .for_each(|pull| pull.state = State::Stale);
    }

    pub(super) fn known_start(&self) -> u64 {
        self.known_start
    }

    pub(super) fn known_end(&self) -> Option<u64> {
        self.known_end
    }

    /// Why pulls bring nothing.
    pub(super) fn stall(&self) -> Option<Stall> {
        self.stall
    }

    /// How many pulls are on their way that the broker will answer at once.
    pub(super) fn in_flight(&self) -> usize {
        let is_due = |pull: &&Pull| {
            let has_records = !pull.is_passed && Some(pull.start) < self.known_end;
            pull.state == State::InFlight && (!pull.parks || has_records)
        };
        self.table.iter().filter(is_due).count()
    }

    pub(super) fn awaits(&self, opaque: i32) -> bool {
        self.calls().any(|call| call.opaque() == opaque)
    }

    pub(super) fn holds(&self, opaque: i32) -> bool {
        let mut pulls = self.table.iter();
        pulls.any(|pull| pull.is_held() && pull.call.opaque() == opaque)
    }

    pub(super) fn forget(&mut self, opaque: i32) -> Option<Pull> {
        self.take(&|pull| pull.call.opaque() == opaque)
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Call<Server>> {
        let awaited = self.table.iter().filter(|pull| !pull.is_held());
        awaited.map(|pull| &pull.call)
    }

    pub(super) fn lose_calls_to(&mut self, server: Server) {
        self.table
            .iter_mut()
            .for_each(|pull| pull.call.lose_if_to(server));
    }

    /// The reply to a pull or probe may never come. A pull that can still be parked stays, since a second
    /// would bring the next message twice; a probe shows whether it has been woken.
    pub(super) fn dropped(&mut self, opaque: i32, now: Millis) {
        if self.probe.take(opaque).is_none() && !self.awaits(opaque) {
            return;
        }
        let known_end = self.known_end;
        let may_sleep = |pull: &Pull| {
            let is_held = now < pull.call.sent_at() + Millis::from(HOLD_MS);
            pull.parks && is_held && Some(pull.start) >= known_end
        };
        self.take(&|pull| pull.call.opaque() == opaque && !may_sleep(pull));
        (self.follow_up, self.follow_up_at) = (FollowUp::Probe, now);
    }

    /// `preferred` if it is in the route and has not just failed, else the best other one.
    pub(super) fn choose_replica(&self, context: &Context<'_>, preferred: u8) -> Server {
        // Firmware knows one replica of a broker.
        if !S::IS_HOST {
            return Server::Replica(context.replicas.lowest().unwrap_or(MASTER));
        }
        let (avoided, until) = self.avoided;
        let sound = if context.now < until {
            context.replicas.without(avoided)
        } else {
            context.replicas
        };
        let best = Some(preferred).filter(|&id| sound.contains(id));
        let best = best.or(sound.lowest()).or(context.replicas.lowest());
        Server::Replica(best.unwrap_or(MASTER))
    }

    /// Takes a held reply whose turn has come.
    pub(super) fn next_held(&mut self, cursor: u64) -> Option<(i32, Reading)> {
        while let Some(pull) = self.take(&|pull| pull.is_held() && pull.start <= cursor) {
            if pull.end > cursor {
                let reading = Reading::new(pull.start, pull.end, pull.end, cursor);
                return Some((pull.call.opaque(), reading));
            }
        }
        None
    }

    /// Replies behind a hole must not keep the memory that filling it needs.
    pub(super) fn free_memory(&mut self, cursor: u64) {
        if self.first_uncovered(cursor) == cursor {
            self.drop_held();
        }
    }

    /// Whether no pull has been answered for two minutes, although the queue wanted messages.
    pub(super) fn has_expired(&self, wake: &mut Wake) -> bool {
        wake.reached(self.alive_at + EXPIRY_MS)
    }

    /// The queue wants no messages just now, so it is no fault that none come.
    pub(super) fn rest(&mut self, now: Millis) {
        self.alive_at = now;
    }

    /// Probes the queue, if no reply has told how it stands for a few seconds.
    pub(super) fn poll_probe(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        cursor: u64,
        wake: &mut Wake,
    ) {
        if self.probe.is_ready(wake) {
            let server = self.choose_replica(caller.context, MASTER);
            self.probe
                .begin(caller.call(server, &caller.context.probe(cursor)));
        }
    }

    /// Keeps up to `depth` pulls in flight, of at most `batch` messages each.
    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        cursor: u64,
        (depth, batch): (u8, u32),
        wake: &mut Wake,
    ) {
        if !wake.reached(self.pace.not_before()) {
            return;
        }
        let known_end = self.known_end.unwrap_or(0);
        let mut start = self.first_uncovered(cursor);
        // The first pull does not park, so that a driver can tell when its reply is no longer to come.
        let manner = match self.known_end {
            Some(_) if caller.context.may_park() => Manner::Parking,
            _ => Manner::Prompt,
        };
        if start == cursor && self.send(caller, cursor, cursor, batch, manner) {
            (self.follow_up, self.follow_up_at) = match manner {
                Manner::Parking if self.is_hole_claimed => (FollowUp::Look, wake.now),
                Manner::Parking if cursor >= known_end => {
                    let latest = wake.now + PARKING_MS + PROBE_PERIOD_MS;
                    (FollowUp::Probe, on_grid(latest, PROBE_PERIOD_MS))
                }
                _ => (FollowUp::Probe, NEVER),
            };
            start = self.first_uncovered(cursor);
        }
        if wake.reached(self.follow_up_at) {
            self.follow_up(caller, cursor, batch);
        }
        // Firmware has one buffer. Where offsets are left out, nobody can tell where a reply will end.
        if !S::IS_HOST || caller.context.is_sparse() || self.pace.is_failing() {
            return;
        }
        let mut in_flight = self.live().filter(|pull| pull.end > cursor).count();
        while in_flight < depth.into()
            && start < known_end
            && self.send(caller, cursor, start, batch, Manner::Prompt)
        {
            in_flight += 1;
            start = self.first_uncovered(start);
        }
    }

    fn follow_up(&mut self, caller: &mut Caller<'_, impl Effects>, cursor: u64, batch: u32) {
        let server = self.choose_replica(caller.context, MASTER);
        match self.follow_up {
            FollowUp::Look => _ = self.send(caller, cursor, cursor, batch, Manner::Look),
            // The earlier probe may have come before the pull parked. Its answer leads here again.
            FollowUp::Probe if self.probe.is_in_flight() => return,
            FollowUp::Probe => self.probe.begin(match server {
                Server::MASTER => caller.ask(Routine::End(cursor)),
                _ => caller.call(server, &caller.context.probe(cursor)),
            }),
        }
        self.follow_up_at = NEVER;
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn answered(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        reply: Option<&Reply>,
        cursor: u64,
        effects: &mut impl Effects,
    ) -> Answer {
        let Some(pull) = self
            .forget(opaque)
            .filter(|pull| pull.state == State::InFlight)
        else {
            return Answer::Nothing;
        };
        let Some(reply) = reply.filter(is_status) else {
            return match self.failed(context, &pull.call, code_of(reply), effects) {
                // A master that is silent may be failing over, and early replies may be of its old queue.
                _ if reply.is_none() && pull.call.peer() == Server::MASTER => Answer::Changed,
                answer => answer,
            };
        };
        let (Some(next), Some(end)) = (reply.next_offset, reply.max_offset) else {
            return self.reject(context, cursor, effects);
        };
        let has_regrown = self.note_extent(reply, cursor, context.now);
        if S::IS_HOST {
            let suggested = reply.suggested_replica.and_then(|id| id.try_into().ok());
            self.suggested = suggested.unwrap_or(MASTER);
        }
        let is_from_master = pull.call.peer() == Server::MASTER;
        match reply.code {
            _ if has_regrown && is_from_master => Answer::Changed,
            response::SUCCESS if next <= pull.start => self.reject(context, cursor, effects),
            response::SUCCESS => self.records_arrived(pull, next, end, cursor),
            // On a static topic the broker drops the remark that marks a reset, and at the queue's end
            // the code too. Nothing else sends a pull elsewhere from an offset that the queue holds.
            code if context.is_static()
                && is_from_master
                && (self.known_start..=end).contains(&pull.start)
                && (code == response::OFFSET_MOVED || next < pull.start) =>
            {
                Answer::Reset(next)
            }
            // Only an answer about the cursor itself may move it without records.
            _ if pull.start > cursor => {
                self.known_end = Some(end.min(pull.start));
                Answer::Nothing
            }
            _ if pull.start < cursor => Answer::Nothing,
            // A file of the queue's index is missing, and `next` is where the following one begins.
            response::PULL_NOT_FOUND if is_from_master && next.min(end) > cursor => {
                self.hole_claimed(&pull, next.min(end), context.now)
            }
            response::PULL_NOT_FOUND => self.found_nothing(context, &pull, end),
            response::PULL_RETRY if next.min(end) > cursor && context.is_sparse() => {
                Answer::Unmatched(next.min(end))
            }
            response::PULL_RETRY if next.min(end) > cursor && is_from_master => {
                Answer::Gap(next.min(end))
            }
            // A slave that ends below the cursor may lag, or may have followed its master in being cut
            // short. What it gives us next must not take the place of the marks that would show that.
            code if S::IS_HOST && !is_from_master && end < cursor => {
                self.failed(context, &pull.call, Some(code), effects);
                Answer::Changed
            }
            // A slave that lags, or a master that is deleting a file.
            code if code == response::PULL_RETRY || !is_from_master => {
                self.failed(context, &pull.call, Some(code), effects)
            }
            _ if next.min(self.known_start) > cursor => Answer::Gap(next.min(self.known_start)),
            _ if next >= cursor => self.reject(context, cursor, effects),
            _ => {
                // Should the master change its mind, we must not spin between its two answers.
                self.pace.fail(context.now);
                Answer::Changed
            }
        }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn probe_answered(
        &mut self,
        context: &Context<'_>,
        reply: Option<&Reply>,
        cursor: u64,
        effects: &mut impl Effects,
    ) -> Answer {
        let Some(call) = self.probe.end() else {
            return Answer::Nothing;
        };
        self.probe.succeed(next_check(context.now));
        let Some(reply) = reply.filter(is_status) else {
            return self.failed(context, &call, code_of(reply), effects);
        };
        // Replies come in order, so a parked pull that had been woken would have been answered by now.
        let sleeps = |pull: &Pull| {
            let is_older = pull.call.sent_at() < call.sent_at();
            pull.parks && pull.start <= cursor && cursor < pull.end && is_older
        };
        if reply.max_offset > Some(cursor) && self.live().any(sleeps) {
            (self.follow_up, self.follow_up_at) = (FollowUp::Look, context.now);
        }
        // A pull that was answered meanwhile may have brought later news.
        if self.extent_at >= call.sent_at() {
            return Answer::Nothing;
        }
        let reached = cursor.max(self.known_end.unwrap_or(0));
        let has_changed = self.note_extent(reply, cursor, context.now)
            || reply.max_offset.is_some_and(|end| end < reached);
        self.stall = self.stall.filter(|stall| *stall == Stall::BadReply);
        match call.peer() {
            Server::MASTER if has_changed => Answer::Changed,
            _ => Answer::Nothing,
        }
    }

    /// A pull of any kind was refused or not answered.
    pub(super) fn failed(
        &mut self,
        context: &Context<'_>,
        call: &Call<Server>,
        code: Option<i32>,
        effects: &mut impl Effects,
    ) -> Answer {
        if let Some(response::SUBSCRIPTION_NOT_FOUND | response::SUBSCRIPTION_STALE) = code {
            effects.want_heartbeat();
        } else if S::IS_HOST
            && let Server::Replica(replica) = call.peer()
        {
            self.avoided = (replica, context.now + AVOID_MS);
        }
        self.stall = Some(Stall::of_code(code));
        // Pulls that were in flight together fail together, and count once.
        if call.sent_at() >= self.pace.not_before() && self.pace.fail(context.now) {
            effects.report(Event::Failed {
                operation: Operation::Pull,
                code,
            });
        }
        match code {
            Some(response::TOPIC_NOT_FOUND) => Answer::Deleted,
            _ => Answer::Nothing,
        }
    }

    /// A reply cannot be used.
    pub(super) fn reject(
        &mut self,
        context: &Context<'_>,
        cursor: u64,
        effects: &mut impl Effects,
    ) -> Answer {
        self.pace.fail(context.now);
        if self.stall.replace(Stall::BadReply) != Some(Stall::BadReply) {
            effects.report(Event::BadReply { cursor });
        }
        Answer::Nothing
    }

    /// A reply was dropped for lack of room.
    pub(super) fn lacked_room(&mut self, now: Millis) {
        self.pace.postpone(now + ROOM_PAUSE_MS);
    }

    /// The cursor moved on. A pull parked behind it may sleep on, so it no longer covers anything.
    pub(super) fn cursor_moved(&mut self, cursor: u64) {
        let passed = self.table.iter_mut();
        passed
            .filter(|pull| pull.parks && pull.start < cursor)
            .for_each(|pull| (pull.end, pull.is_passed) = (pull.start, true));
        self.succeeded(0);
    }

    /// The cursor moved over messages that the filter does not want. A pull that is parked where it
    /// was has missed nothing, and stays: a second one would bring the next message twice.
    pub(super) fn passed_unmatched(&mut self, from: u64, cursor: u64) {
        let covers = |pull: &Pull| {
            pull.parks && pull.state == State::InFlight && (pull.start..pull.end).contains(&from)
        };
        let parked = self.table.iter().position(covers);
        let is_at_end = Some(cursor) >= self.known_end;
        self.cursor_moved(cursor);
        if let Some(pull) = parked
            .filter(|_| is_at_end)
            .and_then(|at| self.table.get_mut(at))
        {
            pull.end = cursor + 1;
        }
    }

    /// Returns whether the queue has messages below the cursor again, after all had expired. That is
    /// the only sign of a new queue if we have no record of the old one to compare.
    fn note_extent(&mut self, reply: &Reply, cursor: u64, now: Millis) -> bool {
        let has_regrown =
            cursor <= self.known_start && reply.min_offset.is_some_and(|min| min < cursor);
        (self.alive_at, self.extent_at) = (now, now);
        self.known_start = reply.min_offset.unwrap_or(0);
        self.known_end = reply.max_offset;
        self.probe.succeed(next_check(now));
        has_regrown
    }

    fn succeeded(&mut self, not_before: Millis) {
        self.pace.succeed(not_before);
        self.is_hole_claimed = false;
        self.stall = None;
    }

    fn records_arrived(&mut self, pull: Pull, next: u64, end: u64, cursor: u64) -> Answer {
        let count = u32::try_from(next - pull.start)
            .unwrap_or(u32::MAX)
            .min(pull.asked);
        let shows_cap = next < end && (count < pull.asked || count > self.stride);
        if shows_cap {
            self.stride = count;
        }
        let held = Pull {
            end: next,
            state: State::Held,
            ..pull
        };
        if pull.start <= cursor && cursor < next {
            Answer::Records(Reading::new(pull.start, next, end, cursor))
        } else if S::IS_HOST && pull.start > cursor && self.table.try_push(held).is_ok() {
            Answer::Hold
        } else {
            Answer::Nothing
        }
    }

    fn found_nothing(&mut self, context: &Context<'_>, pull: &Pull, end: u64) -> Answer {
        let rest_until = if end > pull.start {
            // A hold that ends on a message which the filter drops is no empty round.
            context.now + 1
        } else if pull.parks || !context.may_park() {
            pull.call.sent_at() + MIN_EMPTY_ROUND_MS
        } else {
            // A broker without long polling answers an empty pull at once, so we rest before the
            // next. A look may be answered during that rest. Keep its end, or we would spin.
            self.pace.not_before()
        };
        self.succeeded(rest_until);
        self.known_end = Some(end.min(pull.start));
        Answer::Nothing
    }

    /// A file may also be missing because it is just being made, so we ask twice.
    fn hole_claimed(&mut self, pull: &Pull, next: u64, now: Millis) -> Answer {
        if !core::mem::replace(&mut self.is_hole_claimed, true) {
            self.pace.postpone(now + CONFIRM_AFTER_MS);
            (self.follow_up, self.follow_up_at) = (FollowUp::Look, self.pace.not_before());
        } else if pull.call.sent_at() >= self.pace.not_before() {
            return Answer::Gap(next);
        }
        Answer::Nothing
    }

    fn send(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        cursor: u64,
        start: u64,
        batch: u32,
        manner: Manner,
    ) -> bool {
        if !self.make_room(cursor) {
            return false;
        }
        let later_starts = self.live().map(|pull| pull.start).filter(|&at| at > start);
        let hole = later_starts
            .min()
            .map_or(u32::MAX, |at| u32::try_from(at - start).unwrap_or(u32::MAX));
        // Asking for twice the stride finds a higher cap, and wastes little when there is one.
        let asked = self.stride.saturating_mul(2).min(batch).min(hole).max(1);
        let (parks, is_look) = (manner == Manner::Parking, manner == Manner::Look);
        // Where few records fill a reply, their sizes decide how many. A guess that is too low would
        // have the next pull fetch some of them again.
        let is_by_size = self.stride < FEW_RECORDS && batch < DEFAULT_BROKER_CAP;
        let expected = match is_look {
            true => 0,
            false if is_by_size => asked,
            false => asked.min(self.stride),
        };
        let opaque = loop {
            let opaque = caller.opaques.next_even();
            if !self.awaits(opaque) {
                break opaque;
            }
        };
        let request = caller
            .context
            .pull(start, asked, if parks { HOLD_MS } else { 0 });
        let server = self.choose_replica(caller.context, self.suggested);
        let pull = Pull {
            call: caller.call_as(opaque, server, &request),
            start,
            end: start.saturating_add(expected.into()),
            asked,
            parks,
            is_passed: false,
            state: State::InFlight,
        };
        self.table.try_push(pull).is_ok()
    }

    // On a host the closures are inlined. Firmware links one copy.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn take(&mut self, is_it: &dyn Fn(&Pull) -> bool) -> Option<Pull> {
        let index = self.table.iter().position(is_it)?;
        Some(self.table.remove(index))
    }

    fn drop_held(&mut self) {
        while S::IS_HOST && self.take(&Pull::is_held).is_some() {}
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
                .take(&|pull| pull.state == State::Stale || pull.end <= cursor)
                .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::rig::{Rig, pull_reply};
    use crate::tables::Host;

    fn poll(fetch: &mut Fetch<Host>, rig: &mut Rig, cursor: u64) {
        rig.with(|caller, wake| fetch.poll(caller, cursor, (3, 32), wake));
    }

    /// Answers the latest pull.
    fn answer(fetch: &mut Fetch<Host>, rig: &mut Rig, cursor: u64, reply: Reply) -> Answer {
        rig.with(|caller, _| {
            fetch.answered(
                caller.context,
                caller.effects.opaque,
                Some(&reply),
                cursor,
                caller.effects,
            )
        })
    }

    #[test]
    fn a_backlog_is_pulled_in_ranges_and_an_early_reply_waits_its_turn() {
        let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
        poll(&mut fetch, &mut rig, 0);
        let first = answer(
            &mut fetch,
            &mut rig,
            0,
            pull_reply(response::SUCCESS, 32, (0, 500)),
        );
        assert!(matches!(first, Answer::Records(_)));
        poll(&mut fetch, &mut rig, 32);
        assert_eq!(rig.sent(), "pull 0, pull 32, pull 64, pull 96");
        let early = answer(
            &mut fetch,
            &mut rig,
            32,
            pull_reply(response::SUCCESS, 128, (0, 500)),
        );
        assert!(matches!(early, Answer::Hold));
        assert!(fetch.next_held(64).is_none() && fetch.next_held(96).is_some());
    }

    #[test]
    fn a_hole_is_believed_the_second_time() {
        let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
        let hole = pull_reply(response::PULL_NOT_FOUND, 20, (0, 20));
        poll(&mut fetch, &mut rig, 5);
        assert!(matches!(
            answer(&mut fetch, &mut rig, 5, hole),
            Answer::Nothing
        ));
        rig.now += CONFIRM_AFTER_MS;
        poll(&mut fetch, &mut rig, 5);
        assert!(matches!(
            answer(&mut fetch, &mut rig, 5, hole),
            Answer::Gap(20)
        ));
    }

    #[test]
    fn a_queue_that_shrinks_or_regains_old_messages_has_changed() {
        for later in [
            pull_reply(response::OFFSET_MOVED, 3, (0, 3)),
            pull_reply(response::SUCCESS, 21, (0, 21)),
        ] {
            let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
            poll(&mut fetch, &mut rig, 20);
            answer(
                &mut fetch,
                &mut rig,
                20,
                pull_reply(response::PULL_NOT_FOUND, 20, (20, 20)),
            );
            rig.now += MIN_EMPTY_ROUND_MS;
            poll(&mut fetch, &mut rig, 20);
            assert!(matches!(
                answer(&mut fetch, &mut rig, 20, later),
                Answer::Changed
            ));
        }
    }

    #[test]
    fn a_parked_pull_is_followed_by_a_probe_and_by_a_look_only_if_the_queue_has_grown() {
        for (end, sent) in [(5, ""), (6, "pull 5")] {
            let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
            poll(&mut fetch, &mut rig, 5);
            let empty = pull_reply(response::PULL_NOT_FOUND, 5, (0, 5));
            answer(&mut fetch, &mut rig, 5, empty);
            poll(&mut fetch, &mut rig, 5);
            rig.now += PARKING_MS + PROBE_PERIOD_MS;
            poll(&mut fetch, &mut rig, 5);
            assert_eq!(rig.sent(), "pull 5, pull 5, probe 5");
            let probed = pull_reply(response::PULL_RETRY, end, (0, end));
            rig.with(|caller, _| {
                fetch.probe_answered(caller.context, Some(&probed), 5, caller.effects)
            });
            poll(&mut fetch, &mut rig, 5);
            assert_eq!(rig.sent(), sent);
        }
    }

    #[test]
    fn a_pull_stays_parked_over_unmatched_messages_and_claims_no_room() {
        let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
        fetch.known_end = Some(5);
        poll(&mut fetch, &mut rig, 5);
        fetch.known_end = Some(7);
        fetch.passed_unmatched(5, 7);
        poll(&mut fetch, &mut rig, 7);
        assert_eq!((rig.sent().as_str(), fetch.in_flight()), ("pull 5", 0));
    }

    #[test]
    fn a_slave_that_ends_below_the_cursor_raises_a_doubt() {
        for (end, is_doubted) in [(82, true), (84, false)] {
            let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
            rig.replica = 1;
            poll(&mut fetch, &mut rig, 84);
            let reply = pull_reply(response::PULL_RETRY, 84, (0, end));
            let answer = answer(&mut fetch, &mut rig, 84, reply);
            assert_eq!(matches!(answer, Answer::Changed), is_doubted);
        }
    }

    #[test]
    fn a_pop_retry_topic_is_asked_twice_a_second() {
        let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
        rig.topic = "%RETRY%g_t";
        poll(&mut fetch, &mut rig, 5);
        let empty = pull_reply(response::PULL_NOT_FOUND, 5, (0, 5));
        answer(&mut fetch, &mut rig, 5, empty);
        for (later, sent) in [(0, "pull 5"), (MIN_EMPTY_ROUND_MS - 1, ""), (1, "pull 5")] {
            rig.now += later;
            poll(&mut fetch, &mut rig, 5);
            assert_eq!(rig.sent(), sent);
        }
    }

    #[test]
    fn no_pull_parks_on_a_pop_retry_topic() {
        for (topic, parks) in [("%RETRY%g", true), ("%RETRY%g_t", false)] {
            let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
            (rig.topic, fetch.known_end) = (topic, Some(5));
            poll(&mut fetch, &mut rig, 5);
            assert!(fetch.live().map(|pull| pull.parks).eq([parks]));
        }
    }

    #[test]
    fn a_disregarded_pull_brings_nothing() {
        let (mut rig, mut fetch) = (Rig::new(), Fetch::default());
        poll(&mut fetch, &mut rig, 0);
        fetch.disregard_pulls();
        let late = answer(
            &mut fetch,
            &mut rig,
            0,
            pull_reply(response::SUCCESS, 9, (0, 9)),
        );
        assert!(matches!(late, Answer::Nothing));
    }
}
