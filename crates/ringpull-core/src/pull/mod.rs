//! The life of one queue: take it, find its start, pull, retry, commit, drain and give it up.
//!
//! ```text
//!        assigned       lock held, or          start
//!                       waited for             found
//!  Idle ─────→ Acquiring ─────→ Locating ─────→ Running ←──────┐
//!   ↑              │                │              │           │ a new tenure, at a reset or
//!   │              │    revoked     │              ↓           │ in a queue that was replaced
//!   │              ↓                │           Draining ──────┘
//!   └───────── Unlocking ←──────────┘              │ revoked, and started messages are finished
//!                  ↑                               ↓
//!                  └────── last commit done ─── Closing
//! ```
//!
//! A drain begins when the queue is revoked, its lock is lost, its pulls go unanswered, or its
//! position moves.
//!
//! | Phase | Entered in |
//! |---|---|
//! | Acquiring | `handle_assignment` |
//! | Locating, Idle | `poll_lock` |
//! | Running | `begin_tenure` |
//! | Draining | `handle_release`, `abandon_work` |
//! | Closing | `poll_drain` |
//! | Unlocking | `handle_release`, `poll_commits` |
//!
//! Only this file changes the phase. Each part owns its state and its requests, and returns what
//! happened:
//!
//! | Part | Decides |
//! |---|---|
//! | `lock` | Whether the queue is ours |
//! | `start` | Where a tenure starts |
//! | `seek` | Where a user's seek leads |
//! | `fetch`, `records`, `unpack` | What to pull, which records of a reply are new, and what messages they hold |
//! | `retry`, `agenda` | What becomes of a failed message |
//! | `commit` | When the offset is written, and what it means if the stored one differs |
//! | `continuity` | Whether the queue is still the one that we were reading |
//!
//! A machine outlives its tenures, because the answer to an old pull may carry an operator's
//! reset, which the broker says only once.

mod agenda;
mod caller;
mod commit;
mod continuity;
mod effects;
mod fetch;
mod lock;
mod records;
mod retry;
#[cfg(test)]
mod rig;
mod seek;
mod start;
#[cfg(test)]
mod tests;
pub mod unpack;

pub use effects::{
    Allowance, Context, Effects, Event, Faults, GivenStart, Lane, LoadLimits, Operation, Routine,
    Uncopied, is_probe,
};
pub use records::Ending;
pub use retry::{Disposition, Failure};
pub use seek::SeekFailure;

pub use crate::options::Stall;

use core::ops::ControlFlow::{self, Break, Continue};
use core::ops::Range;

use self::caller::{Caller, Opaques, Server, code_of};
use self::commit::{Commits, Finding};
use self::continuity::{Continuity, Verdict};
use self::fetch::{Answer, Fetch};
use self::lock::Lock;
use self::records::{Reading, Screening};
use self::retry::Retries;
use self::seek::Seek;
use self::start::{Cutoff, Search, Start};
use self::unpack::Unpacked;
use crate::assignment::{Assignment, Notice, OtherMembers};
use crate::call::{Call, Exchange, MASTER, Millis, NEVER, Wake};
use crate::filter;
use crate::options::{Order, StartFrom, Undeliverable};
use crate::process_queue::{OffsetRange, ProcessQueue};
use crate::storage::{List, fresh, reset};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{FactReader, Facts, Properties, RecordHead, Reply, property};

const NO_LIMITS: LoadLimits = LoadLimits {
    pull_batch: u32::MAX,
    commit_interval_ms: 0,
    record_bytes: 0,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Idle,
    /// Asking for the lock or fence.
    Acquiring,
    /// Finding the start offset, once a previous owner's last commit has had time to land.
    Locating,
    Running,
    /// Waiting for started messages, to give the queue up or to go on from another offset.
    Draining,
    /// Writing the last commit.
    Closing,
    Unlocking,
}

/// An order to give the queue up.
#[derive(Clone, Copy, Debug)]
struct Release {
    /// For started messages, and then for the last commit.
    deadline: Millis,
    /// The process is going away, so a handler that is still running cannot be waited for.
    is_final: bool,
    is_overdue: bool,
    /// Once the handlers are done: until when a check of the queue is waited for.
    check_until: Millis,
}

/// What the driver does with the body of a reply.
#[derive(Clone, Debug)]
pub enum Body {
    /// Drop it.
    Ignore,
    /// Pass its records through [`Queue::admit`] or [`Queue::refuse`], then call [`Queue::end_reply`].
    Records,
    /// Keep it while [`Queue::holds`] says so: [`Queue::next_held`] names it when its turn comes.
    Hold,
    /// Feed it to this reader, and call [`Queue::handle_facts`].
    Facts(FactReader),
    /// Read the head of its first record, and call [`Queue::handle_first_record`].
    FirstRecord,
}

/// The state of one queue. The top of its file shows its phases and parts.
pub struct Queue<S: Storage> {
    phase: Phase,
    tenure: u32,
    opaques: Opaques,
    others: OtherMembers,
    start_time_ms: Option<i64>,
    limits: LoadLimits,
    release: Option<Release>,
    /// Where the next tenure begins, after a reset or in a queue that was replaced.
    move_to: Option<u64>,
    progress: ProcessQueue<S::Ranges<OffsetRange>>,
    /// The reply whose records are being read.
    reading: Option<Reading>,
    cutoff: Cutoff,
    /// The tenure began at 0 for want of an offset, so it is no news if the first messages are gone.
    starts_at_oldest: bool,
    /// Why the queue asked for no messages at its last poll.
    withheld: Option<Stall>,
    /// The cursor stands before an undeliverable record, and stays there.
    is_halted: bool,
    lock: Lock,
    search: Search,
    /// The latest, if the queue has had one.
    seek: S::OnHost<Seek>,
    fetch: Fetch<S>,
    retries: Retries<S>,
    commits: Commits,
    continuity: Continuity,
}

/// What the group machine, the broker and the handlers tell the queue.
impl<S: Storage> Queue<S> {
    /// An idle machine for `slot`.
    pub fn new(slot: u16) -> Self {
        Self {
            phase: Phase::Idle,
            tenure: 0,
            opaques: Opaques::new(slot),
            others: OtherMembers::default(),
            start_time_ms: None,
            limits: NO_LIMITS,
            release: None,
            move_to: None,
            progress: ProcessQueue::new(0),
            reading: None,
            cutoff: Cutoff::default(),
            starts_at_oldest: false,
            withheld: None,
            is_halted: false,
            lock: Lock::default(),
            search: fresh(),
            seek: Default::default(),
            fetch: fresh(),
            retries: Retries::default(),
            commits: fresh(),
            continuity: fresh(),
        }
    }

    /// Takes a queue. The machine must be idle.
    pub fn handle_assignment(&mut self, assignment: &Assignment, now: Millis) {
        debug_assert_eq!(self.phase, Phase::Idle);
        if assignment.is_new_to_slot {
            self.opaques.begin_queue();
            self.move_to = None;
            reset(&mut self.fetch);
            reset(&mut self.commits);
            reset(&mut self.continuity);
        }
        self.others = assignment.others;
        self.start_time_ms = assignment.start_time_ms;
        self.release = None;
        self.lock = Lock::new(now);
        self.phase = Phase::Acquiring;
    }

    /// Gives the queue up, waiting until `deadline` for messages that have started.
    /// [`Effects::released`] follows, unless the machine is idle.
    pub fn handle_release(&mut self, deadline: Millis, is_final: bool, effects: &mut impl Effects) {
        match self.phase {
            Phase::Idle | Phase::Closing | Phase::Unlocking => return,
            Phase::Acquiring | Phase::Locating => {
                reset(&mut self.search);
                self.phase = Phase::Unlocking;
            }
            Phase::Running => {
                let (cursor, record_bytes) = (self.progress.cursor(), self.limits().record_bytes);
                self.continuity.check_before_leaving(cursor, record_bytes);
                let limit = effects.begin_drain().max(self.progress.committable());
                self.progress.rewind(limit);
                self.disregard_pulls();
                self.phase = Phase::Draining;
            }
            Phase::Draining => {}
        }
        let release = self.release.get_or_insert(Release {
            deadline,
            is_final,
            is_overdue: false,
            check_until: NEVER,
        });
        release.deadline = release.deadline.min(deadline);
        release.is_final |= is_final;
    }

    /// Takes news from the group machine.
    pub fn handle_notice(&mut self, notice: Notice, effects: &mut impl Effects) {
        match notice {
            Notice::Reset(to) => {
                let is_ours = self.phase != Phase::Idle && self.release.is_none();
                effects.report(Event::Reset { to, is_ours });
                // The operator chose this offset in the queue as it is now.
                reset(&mut self.continuity);
                self.reposition(to, effects);
            }
            Notice::RouteGap => self.doubt(),
        }
    }

    /// Moves the queue, in place of any earlier seek. [`Queue::take_seek_outcome`] tells how it went.
    /// Until then, it is for the driver to start no message.
    pub fn handle_seek(&mut self, to: StartFrom) {
        self.seek.truncate(0);
        let added = self.seek.try_push(Seek::new(to));
        debug_assert!(added.is_ok(), "only a host seeks");
    }

    /// The offset that a seek has stored, or why it has not. Ask after each poll.
    pub fn take_seek_outcome(&mut self) -> Option<Result<u64, SeekFailure>> {
        self.seek()?.take_outcome()
    }

    /// Takes the header of a reply.
    pub fn handle_reply(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        reply: &Reply,
        effects: &mut impl Effects,
    ) -> Body {
        if reply.code == response::OFFSET_MOVED
            && reply.is_reset
            && let Some(offset) = reply.next_offset
            && (self.opaques.is_of_this_queue(opaque) || self.fetch.awaits(opaque))
        {
            self.fetch.forget(opaque);
            self.fetch.probe.take(opaque);
            // A 5.x broker lets an operator choose one past the end. A pull there would be told that
            // the queue has shrunk, and all of it would be read again.
            let end = reply
                .max_offset
                .filter(|&end| Some(end) == offset.checked_sub(1));
            self.handle_notice(Notice::Reset(end.unwrap_or(offset)), effects);
            return Body::Ignore;
        }
        self.answered(context, opaque, Some(reply), effects)
    }

    /// Takes what was read from a body for which [`Body::Facts`] was returned: `None` if it does not
    /// parse.
    pub fn handle_facts(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        facts: Option<Facts>,
        effects: &mut impl Effects,
    ) {
        if self.search.exchange.awaits(opaque) {
            let lacks_offset = facts.is_some_and(|facts| facts.lacks_offset);
            let start = self.search.time_span_arrived(opaque, lacks_offset);
            self.located(start, context.now, effects);
        } else if let Some(facts) = facts
            && self.lock.answered(context, opaque, facts.is_locked)
        {
            self.lose_lock(context, effects);
        }
    }

    /// Takes the start of a body for which [`Body::FirstRecord`] was returned. If that does not
    /// parse, do not call this: the request then times out.
    pub fn handle_first_record(
        &mut self,
        now: Millis,
        opaque: i32,
        head: &RecordHead,
        effects: &mut impl Effects,
    ) {
        if self.continuity.exchange.awaits(opaque) {
            let verdict = self.continuity.record_arrived(Some(head), now);
            self.checked(verdict, effects);
        }
    }

    /// Takes the outcome of a question that the driver deferred. Unless the expected answer
    /// `is_confirmed`, the question is now asked of this queue alone.
    pub fn handle_routine(
        &mut self,
        context: &Context<'_>,
        (opaque, routine): (i32, Routine),
        is_confirmed: bool,
        effects: &mut impl Effects,
    ) {
        let awaits = |(_, exchange): &(_, &mut Exchange<Server>)| exchange.awaits(opaque);
        match routine {
            _ if !self.exchanges().iter().any(awaits) => {}
            // The parked pull has brought messages meanwhile, and the next has a probe of its own.
            Routine::End(offset) if offset < self.progress.cursor() => _ = self.fetch.probe.end(),
            // One that cannot be sent times out.
            _ if !is_confirmed => _ = effects.send(MASTER, opaque, &routine.request(context)),
            Routine::End(_) => _ = self.fetch.probe.end(),
            Routine::Locked => _ = self.lock.answered(context, opaque, true),
            Routine::Stored(offset) => {
                let reply = Reply {
                    offset: Some(offset),
                    ..Reply::default()
                };
                self.commit_answered(context, Some(&reply), effects);
            }
        }
    }

    /// A proxy may have thrown the reply to this pull away. That is no failure of the broker, so what the
    /// pull was for is asked again at once.
    pub fn handle_dropped(&mut self, opaque: i32, now: Millis) {
        if self.continuity.exchange.take(opaque).is_none() {
            self.fetch.dropped(opaque, now);
        }
    }

    /// The one connection to `replica` closed: what was asked on it will not be answered.
    pub fn handle_disconnect(&mut self, replica: u8) {
        for &lane in &[Lane::Pulls, Lane::Offsets, Lane::Copies] {
            self.handle_lane_closed(replica, lane);
        }
    }

    /// Likewise, for a driver that has a connection for each lane.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn handle_lane_closed(&mut self, replica: u8, lane: Lane) {
        let server = Server::Replica(replica);
        match lane {
            Lane::Pulls => self.fetch.lose_calls_to(server),
            Lane::Offsets => {}
            Lane::Copies => return self.retries.lose_calls_to(server),
        }
        for (its_lane, exchange) in &mut self.exchanges() {
            if *its_lane == lane {
                exchange.lose_if_to(server);
            }
        }
        if replica == MASTER {
            // A broker that restarted has forgotten its locks, and perhaps the last commits and the
            // newest messages. So has a slave that took its place.
            self.lock.renew_soon();
            self.commits.master_lost();
            self.doubt();
        }
    }

    /// Forgets the messages from `offset` on, none of which has started, to pull them again later.
    /// Returns whether it did, and the driver may drop them.
    pub fn give_back(&mut self, offset: u64) -> bool {
        // A cursor that has jumped to another member's commit must not come back.
        let may = self.phase == Phase::Running && self.committed() <= Some(offset);
        if may {
            self.step_back(offset);
        }
        may
    }

    /// Messages were acknowledged.
    pub fn handle_finished(&mut self, tenure: u32, offsets: Range<u64>) {
        if self.counts(tenure) {
            self.progress.finish(offsets);
        }
    }

    /// A handler did not finish a message. [`Effects::redeliver`] or [`Effects::forget`] follows, unless
    /// the tenure ends first.
    pub fn handle_failure(
        &mut self,
        context: &Context<'_>,
        tenure: u32,
        mut failure: Failure,
        effects: &mut impl Effects,
    ) {
        let offset = failure.offset;
        if !self.counts(tenure) || !self.progress.contains(offset) {
            return;
        }
        let is_spent = failure.reconsume_times >= context.settings.retry_limit();
        if is_spent && failure.disposition != Disposition::Release && !failure.is_postponed() {
            failure.disposition = Disposition::DeadLetter;
        }
        if failure.disposition == Disposition::DeadLetter && context.settings.is_broadcast() {
            effects.report(Event::GaveUp { offset });
            self.progress.finish(offset..offset + 1);
            effects.forget(offset);
        } else if !self.retries.add(context, failure) {
            // `is_new` keeps one place free, so only a driver that fails several at once gets here.
            self.redeliver(offset, failure.reconsume_times, effects);
        }
    }

    /// Bounds the pulls and commits that are sent from now on.
    pub fn set_limits(&mut self, limits: LoadLimits) {
        self.limits = limits;
    }

    /// Does what is due, and returns when to be called again. Call it after any `handle_*` too.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn poll(
        &mut self,
        context: &Context<'_>,
        allowance: Allowance,
        effects: &mut impl Effects,
    ) -> Millis {
        loop {
            let mut wake = Wake::new(context.now);
            let phase = self.phase;
            while let Some((lane, call)) = self.overdue_call(context.now, effects) {
                if let (Server::Replica(replica), Some(since)) = (call.peer(), call.silent_since())
                {
                    effects.suspect(replica, lane, since);
                }
                self.answered(context, call.opaque(), None, effects);
            }
            self.poll_lock(context, &mut wake, effects);
            self.poll_retries(context, &mut wake, effects);
            self.poll_position(context, &mut wake, effects);
            self.poll_drain(context, &mut wake, effects);
            self.poll_commits(context, &mut wake, effects);
            self.poll_seek(context, &mut wake, effects);
            self.poll_fetch(context, allowance, &mut wake, effects);
            if self.phase == phase {
                self.fetch.calls().for_each(|call| call.watch(&mut wake));
                for (_, exchange) in &self.exchanges() {
                    exchange.watch(&mut wake);
                }
                return wake.next;
            }
        }
    }
}

/// The records of a reply for which [`Body::Records`] was returned.
impl<S: Storage> Queue<S> {
    /// Whether the body for which [`Body::Hold`] was returned is still wanted.
    pub fn holds(&self, opaque: i32) -> bool {
        self.fetch.holds(opaque)
    }

    /// Names a held reply whose turn has come. Read it as for [`Body::Records`].
    pub fn next_held(&mut self) -> Option<i32> {
        let (opaque, reading) = self.fetch.next_held(self.progress.cursor())?;
        self.reading = Some(reading);
        Some(opaque)
    }

    /// The offsets that need no screening if the next records have exactly these, in order.
    #[inline]
    pub fn plain_run(&self, context: &Context<'_>) -> Range<u64> {
        let cursor = self.progress.cursor();
        let is_plain = !context.has_tags() && self.has_room() && self.cutoff.end <= cursor;
        let run = self.reading.as_ref().filter(|_| is_plain);
        let end = run.map_or(cursor, |reading| reading.run_from(cursor).end);
        cursor..end.min(cursor.saturating_add(self.progress.room()))
    }

    /// Admits the part of the [`plain_run`](Self::plain_run) below `end`, to be delivered. It is not
    /// empty, and its last record was stored at `store_ms`.
    #[inline]
    pub fn admit_run(&mut self, end: u64, store_ms: i64) {
        if let Some(reading) = &mut self.reading {
            reading.pass_to(end);
            self.continuity.note_record(end - 1, store_ms);
            let admitted = self.progress.admit(self.progress.cursor()..end);
            debug_assert!(admitted.is_ok(), "the run was within the room");
        }
    }

    /// Takes the reply's next message, and says whether to deliver it, or else to end the reply. One
    /// that is not new, or that the subscription does not want, is not delivered.
    #[inline]
    pub fn admit(
        &mut self,
        context: &Context<'_>,
        message: &Unpacked<'_>,
        effects: &mut impl Effects,
    ) -> ControlFlow<Ending, bool> {
        let Unpacked {
            offset, store_ms, ..
        } = *message;
        if !self.is_new(context, offset, effects)? {
            return Continue(false);
        }
        self.continuity.note_record(offset, store_ms);
        let is_too_old = offset < self.cutoff.end && store_ms < self.cutoff.time_ms;
        let has_tag = || {
            filter::matches(
                context.subscription.expression,
                message.properties.get(property::TAGS),
            )
        };
        if is_too_old || (context.has_tags() && !has_tag()) {
            self.progress.advance_to(offset + 1);
            return Continue(false);
        }
        Continue(self.progress.admit(offset..offset + 1).is_ok())
    }

    /// Takes the reply's next record, which cannot be delivered, and applies the policy to it.
    /// `properties` are empty if they are not at hand. `report` is given its offset, if that is new.
    pub fn refuse<E: Effects>(
        &mut self,
        context: &Context<'_>,
        (head, properties): (&RecordHead, Properties<'_>),
        effects: &mut E,
        report: impl FnOnce(&mut E, u64),
    ) -> ControlFlow<Ending> {
        let (cursor, count) = (
            self.progress.cursor(),
            unpack::offset_count(head, properties),
        );
        // A pull from inside a batch brings all of it. If its count is not at hand, it is sure only
        // of the offset that was asked for, and each of the others takes a pull of its own.
        let first = match (count, &self.reading) {
            (Some(count), _) => cursor.clamp(head.queue_offset, head.queue_offset + count - 1),
            (None, Some(reading)) if reading.starts_at(cursor) => cursor.max(head.queue_offset),
            (None, _) => head.queue_offset,
        };
        if self.is_new(context, first, effects)? {
            report(effects, first);
            let end = count.map_or(first + 1, |count| head.queue_offset + count);
            let end = self
                .reading
                .as_mut()
                .map_or(end, |reading| reading.pass_to(end));
            match context.settings.undeliverable() {
                Undeliverable::Stop => {
                    self.progress.advance_to(first);
                    self.is_halted = true;
                    self.fetch.disregard_pulls();
                    return Break(Ending::Cut);
                }
                Undeliverable::Skip => {}
                Undeliverable::DeadLetter => {
                    let failure = Failure::new(head, first, Disposition::DeadLetter);
                    let is_noted = self.progress.admit(first..first + 1).is_ok()
                        && self.retries.add(context, failure);
                    debug_assert!(is_noted, "`is_new` made sure of the room");
                }
            }
            self.progress.advance_to(end);
            self.continuity.note_jump(end);
        }
        count.map_or(Break(Ending::Cut), |_| Continue(()))
    }

    /// Judges the next message by its place in the queue.
    #[inline]
    fn is_new(
        &mut self,
        context: &Context<'_>,
        offset: u64,
        effects: &mut impl Effects,
    ) -> ControlFlow<Ending, bool> {
        let (cursor, is_sparse) = (self.progress.cursor(), context.is_sparse());
        match self
            .reading
            .as_mut()
            .map(|reading| reading.screen(offset, cursor, is_sparse))
        {
            Some(Screening::Skip) => Continue(false),
            Some(Screening::Take) if self.has_room() => {
                if offset > cursor && !is_sparse {
                    self.report_gap(offset, effects);
                }
                Continue(true)
            }
            _ => Break(Ending::Cut),
        }
    }

    /// Ends the reply that is being read.
    pub fn end_reply(&mut self, context: &Context<'_>, ending: Ending, effects: &mut impl Effects) {
        let Some(reading) = self.reading.take() else {
            return;
        };
        // Where every offset has a record, only records move the cursor.
        if let Some(covered) = reading.covered(ending).filter(|_| context.is_sparse()) {
            self.progress.advance_to(covered);
        }
        let cursor = self.progress.cursor();
        if reading.has_moved(cursor) {
            self.fetch.cursor_moved(cursor);
        }
        if reading.is_bad(ending, cursor) {
            self.fetch.reject(context, cursor, effects);
        } else if !reading.has_moved(cursor) {
            self.fetch.lacked_room(context.now);
        }
    }
}

/// How the queue stands.
impl<S: Storage> Queue<S> {
    /// The present tenure. Completions must name it.
    pub fn tenure(&self) -> u32 {
        self.tenure
    }

    /// Whether the machine holds no queue.
    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    /// Whether the queue is being given up.
    pub fn is_leaving(&self) -> bool {
        self.release.is_some() && !self.is_idle()
    }

    /// The unfinished offsets, once the start is known.
    pub fn progress(&self) -> Option<&ProcessQueue<S::Ranges<OffsetRange>>> {
        matches!(self.phase, Phase::Running | Phase::Draining).then_some(&self.progress)
    }

    /// The last offset that the store acknowledged.
    pub fn committed(&self) -> Option<u64> {
        self.commits.acknowledged()
    }

    /// The offset after the queue's newest message, as of the last reply.
    pub fn known_end(&self) -> Option<u64> {
        self.fetch.known_end()
    }

    /// How far the oldest unfinished message is from the queue's end, less what the broker has deleted
    /// before we could fetch it.
    pub fn lag(&self) -> Option<u64> {
        let progress = self.progress()?;
        let deleted = self.fetch.known_start().saturating_sub(progress.cursor());
        let behind = self.known_end()?.saturating_sub(progress.committable());
        Some(behind.saturating_sub(deleted))
    }

    /// How many pulls are on their way that the broker will answer at once.
    pub fn pulls_in_flight(&self) -> usize {
        self.fetch.in_flight()
    }

    /// Whether the request with this `opaque` is a pull for messages, and not a probe or a check.
    pub fn is_pull(&self, opaque: i32) -> bool {
        self.fetch.awaits(opaque)
    }

    /// When the broker's lock or fence was last granted, if it is ours.
    pub fn locked_at(&self) -> Option<Millis> {
        self.lock.granted_at()
    }

    /// Why the queue is not fetching, if it is not.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn stall(&self) -> Option<Stall> {
        match self.phase {
            Phase::Idle => None,
            Phase::Acquiring => self.lock.stall().or(Some(Stall::Starting)),
            Phase::Locating => self.search.stall().or(Some(Stall::Starting)),
            Phase::Running => self
                .withheld
                .or(self.commits.stall())
                .or(self.fetch.stall()),
            Phase::Draining | Phase::Closing | Phase::Unlocking => Some(Stall::Draining),
        }
    }

    /// What keeps failing, apart from pulls.
    pub fn faults(&self) -> Faults {
        let unstored = self.retries.keeps_failing_at();
        Faults {
            commits: self.progress().is_some() && self.commits.keeps_failing(),
            copies: unstored.is_some_and(|offset| self.progress.contains(offset)),
        }
    }

    /// Firmware sets none, and links no code for them.
    #[inline(always)]
    fn limits(&self) -> &LoadLimits {
        if S::IS_HOST { &self.limits } else { &NO_LIMITS }
    }

    /// Firmware has none, and links no code for it.
    #[inline(always)]
    fn seek(&mut self) -> Option<&mut Seek> {
        self.seek.first_mut().filter(|_| S::IS_HOST)
    }

    /// Whether an outcome of this tenure still counts.
    fn counts(&self, tenure: u32) -> bool {
        tenure == self.tenure && self.progress().is_some() && !self.is_moving()
    }

    /// Whether the tenure is over, and another is to begin elsewhere in the queue.
    fn is_moving(&self) -> bool {
        self.move_to.is_some() || self.search.is_under_way()
    }

    /// Whether one more message can be admitted, and its failure noted.
    fn has_room(&self) -> bool {
        self.progress.room() > 0 && self.retries.has_room()
    }

    /// Whether the master is the replica to ask: it is in the route, and no other does better.
    fn uses_master(&self, context: &Context<'_>) -> bool {
        self.fetch.choose_replica(context, MASTER) == Server::MASTER
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn exchanges(&mut self) -> [(Lane, &mut Exchange<Server>); 5] {
        [
            (Lane::Offsets, &mut self.lock.exchange),
            (Lane::Offsets, &mut self.search.exchange),
            (Lane::Offsets, &mut self.commits.exchange),
            (Lane::Pulls, &mut self.continuity.exchange),
            (Lane::Pulls, &mut self.fetch.probe),
        ]
    }

    /// A request that will get no answer. On a thin link a pull's may just be behind other replies,
    /// and asking again would fetch it twice.
    fn overdue_call(
        &mut self,
        now: Millis,
        effects: &impl Effects,
    ) -> Option<(Lane, Call<Server>)> {
        let (mut is_link_busy, mut overdue) = (false, None);
        let mut consider = |lane: Lane, call: &Call<Server>| {
            if overdue.is_some() || !call.is_overdue(now) {
                return;
            }
            let is_delayed = matches!(call.peer(), Server::Replica(replica)
                if lane == Lane::Pulls && !call.is_lost() && effects.is_delayed(replica, call.deadline()));
            is_link_busy |= is_delayed;
            overdue = (!is_delayed).then_some((lane, *call));
        };
        for (lane, exchange) in &self.exchanges() {
            exchange.call().inspect(|call| consider(*lane, call));
        }
        self.fetch
            .calls()
            .for_each(|call| consider(Lane::Pulls, call));
        self.retries
            .calls()
            .for_each(|call| consider(Lane::Copies, call));
        if is_link_busy {
            self.fetch.rest(now);
        }
        overdue
    }
}

/// What replies and the passing of time lead to.
impl<S: Storage> Queue<S> {
    /// Hands a reply to the part that awaits it. `reply` is `None` if none will come.
    fn answered(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        reply: Option<&Reply>,
        effects: &mut impl Effects,
    ) -> Body {
        let cursor = self.progress.cursor();
        if self.fetch.awaits(opaque) {
            let answer = self.fetch.answered(context, opaque, reply, cursor, effects);
            return self.pull_answered(answer, effects);
        } else if self.commits.exchange.awaits(opaque) {
            self.commit_answered(context, reply, effects);
        } else if self.continuity.exchange.awaits(opaque) {
            return self.check_answered(context, reply, effects);
        } else if self.fetch.probe.awaits(opaque) {
            let answer = self.fetch.probe_answered(context, reply, cursor, effects);
            return self.pull_answered(answer, effects);
        } else if self.lock.exchange.awaits(opaque) {
            if self.lock.header_arrived(context, reply, effects) {
                return Body::Facts(FactReader::default());
            }
        } else if self.search.exchange.awaits(opaque) {
            if self.search.needs_body(reply) {
                return Body::Facts(FactReader::about_queue(context.queue_id));
            }
            let start = self.search.answered(context, reply, effects);
            self.located(start, context.now, effects);
        } else if let Some(seek) = self.seek().filter(|seek| seek.awaits(opaque)) {
            if let Some(offset) = seek.answered(reply, context.now) {
                // The user chose this offset in the queue as it is now.
                reset(&mut self.continuity);
                self.reposition(offset, effects);
            }
        } else if let Some(offset) = self.retries.answered(context, opaque, reply, effects) {
            self.progress.finish(offset..offset + 1);
            effects.forget(offset);
        }
        Body::Ignore
    }

    fn poll_lock(&mut self, context: &Context<'_>, wake: &mut Wake, effects: &mut impl Effects) {
        if self.phase == Phase::Acquiring
            && let Some(settled_at) = self.lock.poll_acquired(context, self.others, wake, effects)
        {
            self.search = Search::for_stored(self.start_time_ms, settled_at);
            self.phase = Phase::Locating;
        }
        let caller = &mut Caller::new(context, effects, &mut self.opaques);
        match self.phase {
            Phase::Idle => {}
            Phase::Unlocking if self.lock.poll_released(caller) => {
                self.phase = Phase::Idle;
                effects.released();
            }
            Phase::Unlocking => {}
            _ if self.lock.poll(caller, wake) => self.lose_lock(context, effects),
            _ => {}
        }
    }

    /// Another member may be reading already, so nothing more starts and our progress is not committed.
    fn lose_lock(&mut self, context: &Context<'_>, effects: &mut impl Effects) {
        if self.phase != Phase::Unlocking {
            effects.report(Event::LockLost);
            self.abandon_work(effects);
            self.give_up(context, effects);
        }
    }

    /// Releases the queue unasked. The group machine assigns it again if it is still in our share.
    fn give_up(&mut self, context: &Context<'_>, effects: &mut impl Effects) {
        let deadline = context
            .now
            .saturating_add(context.settings.tuning().drain_timeout_ms);
        self.handle_release(deadline, false, effects);
    }

    /// Looks for the start of a tenure, and checks that the queue is still the same.
    #[cfg_attr(target_os = "none", inline(never))]
    fn poll_position(
        &mut self,
        context: &Context<'_>,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) {
        let cursor = self.progress.cursor();
        if self.phase == Phase::Running && self.known_end().is_some() {
            let record_bytes = self.limits().record_bytes;
            self.continuity
                .plan_routine(cursor, record_bytes, wake, effects);
        }
        let may_check = self.progress().is_some() && !self.is_moving() && context.has_master();
        let caller = &mut Caller::new(context, effects, &mut self.opaques);
        if may_check {
            self.continuity.poll(caller, cursor, wake);
        } else if let (Phase::Locating, Some(offset)) = (self.phase, self.move_to) {
            self.begin_tenure(Start::unsaved(offset), context.now, effects);
        } else if !self.commits.exchange.is_in_flight() {
            // A commit of ours that is still in flight could land after the offset was read.
            if S::IS_HOST && self.phase == Phase::Locating && self.search.exchange.is_ready(wake) {
                match caller.effects.given_start() {
                    GivenStart::None => {}
                    GivenStart::Awaited(time) => return wake.at(time),
                    GivenStart::At(offset) => {
                        self.move_to = Some(offset);
                        return self.begin_tenure(Start::unsaved(offset), context.now, effects);
                    }
                }
            }
            self.search.poll(caller, wake);
        }
    }

    /// A seek waits until the queue is ours and has its start, since it ends with a commit.
    #[inline(always)]
    fn poll_seek(&mut self, context: &Context<'_>, wake: &mut Wake, effects: &mut impl Effects) {
        let (has_tenure, is_leaving) = (self.progress().is_some(), self.release.is_some());
        let Some(seek) = self.seek.first_mut().filter(|_| S::IS_HOST) else {
            return;
        };
        if !self.commits.is_start_unsaved() {
            seek.stored();
        }
        if self.phase == Phase::Idle || (is_leaving && seek.is_searching()) {
            seek.cancel();
        } else if has_tenure {
            seek.poll(&mut Caller::new(context, effects, &mut self.opaques), wake);
        }
    }

    fn located(&mut self, start: Option<Start>, now: Millis, effects: &mut impl Effects) {
        match (start, self.phase) {
            (Some(start), Phase::Locating) => self.begin_tenure(start, now, effects),
            (Some(start), Phase::Draining) => self.restart_in_replaced(start.offset(), effects),
            _ => {}
        }
    }

    fn begin_tenure(&mut self, start: Start, now: Millis, effects: &mut impl Effects) {
        let offset = start.offset();
        let heard_at = self.search.heard_at();
        let sought = self.seek().and_then(|seek| seek.take_cutoff(offset));
        self.cutoff = sought.unwrap_or_default();
        self.starts_at_oldest = matches!(start, Start::Unsaved { offset: 0, .. });
        match start {
            Start::Stored { holder, .. } => self.commits.begin_stored(offset, holder, heard_at),
            // The commit of a move is already under way.
            Start::Unsaved { .. } if self.phase == Phase::Draining => {}
            Start::Unsaved { .. } if self.move_to.is_some() => self.commits.begin_unsaved(),
            Start::Unsaved { cutoff, .. } => {
                self.cutoff = cutoff;
                self.commits.begin_absent(heard_at);
            }
        }
        self.tenure = self.tenure.wrapping_add(1);
        self.progress = ProcessQueue::new(offset);
        (self.move_to, self.withheld, self.is_halted) = (None, None, false);
        reset(&mut self.search);
        self.retries.clear();
        self.fetch.begin_tenure(now);
        self.continuity.begin(offset, now);
        self.phase = Phase::Running;
        effects.open(self.tenure);
        effects.report(Event::Started { offset });
    }

    fn pull_answered(&mut self, answer: Answer, effects: &mut impl Effects) -> Body {
        match answer {
            Answer::Nothing => {}
            Answer::Hold => return Body::Hold,
            Answer::Records(reading) => {
                self.reading = Some(reading);
                return Body::Records;
            }
            Answer::Unmatched(next) => {
                self.fetch.passed_unmatched(self.progress.cursor(), next);
                self.progress.advance_to(next);
            }
            Answer::Gap(next) => {
                self.report_gap(next, effects);
                self.continuity.note_jump(next);
                self.progress.advance_to(next);
                self.fetch.cursor_moved(next);
            }
            Answer::Reset(to) if S::IS_HOST => self.handle_notice(Notice::Reset(to), effects),
            Answer::Reset(_) | Answer::Changed => self.doubt(),
            Answer::Deleted => {
                self.continuity.note_deleted();
                self.doubt();
            }
        }
        Body::Ignore
    }

    fn report_gap(&self, next: u64, effects: &mut impl Effects) {
        if !self.starts_at_oldest || self.progress.cursor() > 0 {
            effects.report(Event::Gap(self.progress.cursor()..next));
        }
    }

    /// The queue may have been replaced, so nothing more is read from it until that is checked.
    fn doubt(&mut self) {
        if self.progress().is_some() && !self.is_moving() {
            self.continuity.doubt();
            self.disregard_pulls();
        }
    }

    fn check_answered(
        &mut self,
        context: &Context<'_>,
        reply: Option<&Reply>,
        effects: &mut impl Effects,
    ) -> Body {
        let code = code_of(reply);
        let Some(reply) = reply.filter(|it| fetch::is_status(it) && it.max_offset.is_some()) else {
            // Pulls that go to a slave are not held up by what the master does.
            let concerns_pulls =
                self.uses_master(context) || code == Some(response::TOPIC_NOT_FOUND);
            let call = self.continuity.failed(context.now);
            return call
                .filter(|_| concerns_pulls)
                .map_or(Body::Ignore, |call| {
                    let answer = self.fetch.failed(context, &call, code, effects);
                    self.pull_answered(answer, effects)
                });
        };
        let verdict = match self.continuity.header_arrived(reply, context.is_static()) {
            None if reply.code == response::SUCCESS => return Body::FirstRecord,
            None => self.continuity.record_arrived(None, context.now),
            replaced => replaced,
        };
        self.checked(verdict, effects);
        Body::Ignore
    }

    fn checked(&mut self, verdict: Option<Verdict>, effects: &mut impl Effects) {
        match verdict {
            // The answer came after the drain stopped waiting. The check has cleared its marks, so no
            // later one would notice the replacement.
            Some(Verdict::Replaced { .. }) if self.progress().is_none() => {
                self.restart_in_replaced(0, effects);
            }
            _ if self.progress().is_none() => {}
            // Under a filter the cursor has passed offsets whose records we never saw. Had the queue
            // lost those and filled them anew, we could not tell, so they are searched again.
            Some(Verdict::Same { below }) if below < self.progress.cursor() => {
                self.commits.keep_floor();
                self.progress.rewind(below);
                self.is_halted = false;
                self.disregard_pulls();
            }
            Some(Verdict::Replaced { since_ms: None }) => self.restart_in_replaced(0, effects),
            Some(Verdict::Replaced {
                since_ms: Some(time_ms),
            }) => {
                // Messages that we had not finished may have survived a cut.
                self.search = Search::since(time_ms, self.progress.committable());
                self.abandon_work(effects);
            }
            _ => {}
        }
    }

    fn restart_in_replaced(&mut self, to: u64, effects: &mut impl Effects) {
        let from = self.progress.cursor();
        effects.report(Event::Replaced { from, to });
        reset(&mut self.continuity);
        self.reposition(to, effects);
    }

    /// Ends the tenure, and has the next begin at `offset`, which is written even if it is lower.
    fn reposition(&mut self, offset: u64, effects: &mut impl Effects) {
        self.move_to = Some(offset);
        reset(&mut self.search);
        self.commits.begin_unsaved();
        self.abandon_work(effects);
    }

    /// Drops all work, so that nothing which finishes late can count.
    fn abandon_work(&mut self, effects: &mut impl Effects) {
        if self.progress().is_some() {
            effects.abort();
            self.retries.clear();
            self.disregard_pulls();
            self.phase = Phase::Draining;
        }
    }

    fn disregard_pulls(&mut self) {
        self.fetch.disregard_pulls();
        self.reading = None;
    }

    // Inlined into `poll`, this step and `poll_position` cost firmware both flash and stack.
    #[cfg_attr(target_os = "none", inline(never))]
    fn poll_retries(&mut self, context: &Context<'_>, wake: &mut Wake, effects: &mut impl Effects) {
        let caller = &mut Caller::new(context, effects, &mut self.opaques);
        self.retries.poll(caller, self.progress.cursor(), wake);
        let may_redeliver = self.redelivery_rule(context);
        while let Some((offset, count)) = self.retries.take_due(&may_redeliver, wake) {
            self.redeliver(offset, count, effects);
        }
    }

    /// Which failed messages may run again in place. While running, all. In a drain, only where later
    /// messages may have finished first, since the next owner would otherwise repeat those.
    fn redelivery_rule(&self, context: &Context<'_>) -> impl Fn(Disposition) -> bool + use<S> {
        let may_finish_out_of_order = match context.settings.order() {
            Order::PerKey => true,
            Order::Concurrent => context.settings.is_broadcast(),
            // Tickets let later messages finish first.
            Order::Serial => context.settings.is_broadcast() && self.span() > self.progress.len(),
            Order::Orderly => false,
        };
        let is_running = self.phase == Phase::Running;
        move |disposition| {
            is_running || (may_finish_out_of_order && disposition != Disposition::Release)
        }
    }

    /// How far the cursor is past the oldest unfinished message.
    fn span(&self) -> u64 {
        self.progress.cursor() - self.progress.committable()
    }

    fn redeliver(&mut self, offset: u64, reconsume_times: i32, effects: &mut impl Effects) {
        if effects.holds_messages() {
            return effects.redeliver(offset, reconsume_times);
        }
        self.step_back(offset);
    }

    /// Has everything from `offset` on pulled and delivered again, so its failures no longer count.
    fn step_back(&mut self, offset: u64) {
        self.retries.forget_from(offset);
        self.progress.rewind(offset);
        self.continuity.note_jump(offset);
        self.disregard_pulls();
        self.is_halted = false;
    }

    fn poll_drain(&mut self, context: &Context<'_>, wake: &mut Wake, effects: &mut impl Effects) {
        if self.phase != Phase::Draining {
            return;
        }
        let may_overlap = context.settings.order() == Order::Concurrent;
        let Some(mut release) = self.release else {
            if let Some(offset) = self.move_to.filter(|_| may_overlap || effects.is_quiet()) {
                self.begin_tenure(Start::unsaved(offset), context.now, effects);
            }
            return;
        };
        if !effects.is_quiet() || self.retries.is_busy(&self.redelivery_rule(context)) {
            if !wake.reached(release.deadline) {
                return;
            }
            if !release.is_overdue {
                release.is_overdue = true;
                self.release = Some(release);
                self.abandon_work(effects);
                effects.report(Event::DrainTimedOut {
                    offset: self.progress.committable(),
                    unfinished: self.progress.len(),
                    repeats: self.span(),
                });
            }
            // Two handlers on one ordered queue are worse than a late handover.
            if !may_overlap && !effects.is_quiet() {
                if !release.is_final {
                    return;
                }
                self.lock.abandon();
            }
        }
        let is_checking = self.continuity.is_checking() && context.has_master();
        let is_unsettled = !self.lock.is_lost() && (is_checking || self.search.is_under_way());
        let bound = context.now + context.settings.request_timeout_ms;
        release.check_until = release.check_until.min(bound);
        self.release = Some(release);
        if is_unsettled && !wake.reached(release.check_until.min(release.deadline)) {
            return;
        }
        // The queue is known to be another, and there is no time to find out more.
        if self.search.is_under_way() || self.continuity.was_deleted() {
            self.restart_in_replaced(0, effects);
        }
        effects.abort();
        self.retries.clear();
        self.commits.begin_closing();
        (release.deadline, self.phase) = (bound, Phase::Closing);
        self.release = Some(release);
    }

    fn poll_commits(&mut self, context: &Context<'_>, wake: &mut Wake, effects: &mut impl Effects) {
        let server = if context.settings.is_broadcast() {
            Server::LocalStore
        } else if context.has_master() && !self.commits.is_master_failing() {
            // The next owner asks the master, so a failed pull alone does not divert commits.
            Server::MASTER
        } else {
            self.fetch.choose_replica(context, MASTER)
        };
        let owed = self
            .commit_target(context)
            .and_then(|finished| self.commits.owed(finished, server));
        let caller = &mut Caller::new(context, effects, &mut self.opaques);
        if let (Phase::Closing, Some(Release { deadline, .. })) = (self.phase, self.release) {
            let owed = owed.filter(|_| !self.commits.is_topic_gone());
            let is_done = owed.is_none() && !self.commits.exchange.is_in_flight();
            if is_done && wake.now < deadline && self.commits.offer_to_master(caller) {
                return wake.at(deadline);
            }
            if is_done || wake.reached(deadline) {
                if let Some(offset) = owed.filter(|&at| Some(at) != self.commits.acknowledged()) {
                    effects.report(Event::CommitLost { offset });
                }
                self.move_to = None;
                self.phase = Phase::Unlocking;
                return;
            }
        }
        let (is_running, interval) = (
            self.phase == Phase::Running,
            context.settings.tuning().commit_interval_ms,
        );
        if !owed.is_some_and(|at| is_running && self.commits.may_gather(at, interval, wake)) {
            self.commits.poll(caller, server, owed, is_running, wake);
        }
    }

    /// The offset to store. The target of a move comes first, whatever the phase or the lock. Else it
    /// is the lowest unfinished offset, unless the lock is lost or the queue may have been replaced.
    fn commit_target(&self, context: &Context<'_>) -> Option<u64> {
        let is_sure = match self.phase {
            Phase::Running | Phase::Draining => {
                let is_blocked = self.continuity.blocks_commits() && context.has_master();
                !is_blocked && !self.search.is_under_way()
            }
            Phase::Closing => true,
            _ => false,
        };
        let finished = (is_sure && !self.lock.is_lost()).then(|| self.progress.committable());
        self.move_to.or(finished)
    }

    fn commit_answered(
        &mut self,
        context: &Context<'_>,
        reply: Option<&Reply>,
        effects: &mut impl Effects,
    ) {
        let interval = context.settings.tuning().commit_interval_ms;
        // A queue on its way out commits at once: a Java member reads the offset without waiting.
        let pause = match self.phase {
            Phase::Running => interval.max(self.limits().commit_interval_ms.into()),
            _ => 0,
        };
        match self.commits.answered(context, reply, pause, effects) {
            // A reset for a queue that is not ours gets one attempt: the owner's commits come after it.
            Some(Finding::WriteEnded(offset)) => {
                if matches!(
                    self.phase,
                    Phase::Idle | Phase::Acquiring | Phase::Unlocking
                ) {
                    self.move_to.take_if(|to| *to == offset);
                }
            }
            // On a static topic a reset can pass for an empty pull. If this is none, it only repeats.
            Some(Finding::Differs)
                if context.is_static()
                    && let Some(to) = self.commits.fell_back_to() =>
            {
                self.handle_notice(Notice::Reset(to), effects)
            }
            // If it is a reset, the broker tells the pull that checks the queue.
            Some(Finding::Differs) => self.doubt(),
            Some(Finding::Overtaken { stored, is_late }) => {
                self.overtaken(stored, is_late, effects)
            }
            None => {}
        }
    }

    /// Another member read on, or an operator skipped messages.
    fn overtaken(&mut self, stored: u64, is_late: bool, effects: &mut impl Effects) {
        if self.progress().is_none() || stored <= self.progress.committable() {
            return;
        }
        effects.report(Event::Overtaken { stored });
        self.lock.renew_soon();
        self.doubt();
        if is_late {
            // What we fetched before the lapse is the other member's work by now. The floor of the
            // commits stays, so the new tenure writes nothing until it has passed it.
            self.move_to = Some(stored);
            self.abandon_work(effects);
        } else if self.phase == Phase::Running && stored > self.progress.cursor() {
            self.progress.advance_to(stored);
            self.continuity.note_jump(stored);
            self.is_halted = false;
        }
    }

    fn poll_fetch(
        &mut self,
        context: &Context<'_>,
        allowance: Allowance,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) {
        if self.phase != Phase::Running || self.reading.is_some() {
            return;
        }
        let (settings, cursor) = (context.settings, self.progress.cursor());
        let is_full = self.progress.len() >= settings.tuning().max_buffered
            || self.span() >= settings.tuning().max_span
            || !self.has_room();
        let depth = match allowance {
            _ if self.is_halted => Err(Some(Stall::Halted(cursor))),
            Allowance::Paused => Err(Some(Stall::Paused)),
            _ if is_full => Err(Some(Stall::Backlog)),
            Allowance::Blocked => Err(Some(Stall::Backlog)),
            Allowance::NoMemory => Err(Some(Stall::BudgetSpent)),
            Allowance::Wait => Err(None),
            Allowance::Pulls(depth) => Ok(depth),
        };
        self.withheld = depth.err().flatten();
        if depth.is_err() {
            self.fetch.rest(context.now);
        } else if self.fetch.has_expired(wake) {
            effects.report(Event::Expired);
            return self.give_up(context, effects);
        }
        if allowance == Allowance::NoMemory {
            self.fetch.free_memory(cursor);
        }
        // A broker creates a group at its first heartbeat or pull, and a proxy passes no heartbeat on.
        if S::IS_HOST && self.commits.is_group_unknown() {
            let caller = &mut Caller::new(context, effects, &mut self.opaques);
            self.fetch.poll_probe(caller, cursor, wake);
        }
        // Until a computed start is stored, a member that takes the queue over might compute another.
        if self.commits.is_start_unsaved()
            || (self.continuity.is_in_doubt() && self.uses_master(context))
        {
            return;
        }
        let batch = settings.pull_batch.min(self.limits().pull_batch);
        let caller = &mut Caller::new(context, effects, &mut self.opaques);
        if let Ok(depth) = depth {
            self.fetch.poll(caller, cursor, (depth, batch), wake);
        }
        // While slow handlers keep us committing, the offset is not read back, and a parked pull would
        // hear of a reset only at its end. Broadcast offsets are local, so it takes a probe to show a
        // topic that was made again.
        if depth.is_err() || !self.progress.is_empty() || settings.is_broadcast() {
            self.fetch.poll_probe(caller, cursor, wake);
        }
    }
}
