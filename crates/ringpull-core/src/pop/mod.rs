//! One topic on one broker in POP mode, where the broker keeps the position.
//!
//! It hides each message that it hands out for the *invisible time*, and puts one that is not
//! acknowledged by then in the POP retry topic. So there are no commits, locks or handovers.
//!
//! ```text
//! Idle ─ start → Running ─ release → Draining ─ handlers have answered → Closing → Idle
//! ```
//!
//! Only this file changes the phase, and it alone knows all parts:
//!
//! | Part | Decides |
//! |---|---|
//! | `position` | Whether the broker will pop from the right place |
//! | `quota`, `take` | How many messages can start in time, and the pops that ask for them |
//! | `leases` | Which messages of each pop are finished |
//! | `acks` | How the broker hears of those |
//! | `singles` | What becomes of a message that takes long, fails or does not start |

mod acks;
mod caller;
mod effects;
mod leases;
mod position;
mod quota;
mod singles;
mod take;

use core::ops::Range;

pub use effects::{Capacity, Context, Effects, Event, Lane, Operation, Place};
pub use position::Standing;

use self::acks::Acks;
use self::caller::{Caller, Opaques, code_of};
use self::leases::{Held, Leases, Term};
use self::position::{Activity, Position};
use self::quota::Quota;
use self::singles::{Fate, Singles, Way};
use self::take::{Allowance, Taker};
use crate::call::{Call, Millis, NEVER, Wake};
use crate::disposition::Disposition;
use crate::filter;
use crate::options::{Stall, Undeliverable};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::pop::{Item, MAX_POP_MESSAGES, PopReply, is_revived_for};
use crate::wire::{Extent, Properties, RecordHead, property};

/// Finished messages wait for more for the commit interval, and this long while there is a backlog.
const BACKLOG_LINGER_MS: Millis = 500;
const EVERY: Range<u64> = 0..u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Idle,
    Running,
    /// A record cannot be delivered, and the policy is to stop.
    Halted {
        offset: u64,
    },
    /// Nothing more starts, and what has started has until then.
    Draining {
        deadline: Millis,
    },
    /// The broker is told of the last messages, for as long as it answers.
    Closing {
        deadline: Millis,
        /// A slow batch of acknowledgements may use what is left of the drain's time.
        drain_ends_at: Millis,
    },
}

/// Says that a reply's items are ours until their invisible time is over. Each must be
/// [admitted](Popper::admit).
#[derive(Clone, Copy, Debug)]
pub struct Grant(Term);

/// An item that the machine holds.
#[derive(Clone, Debug)]
pub struct Admitted {
    /// The sequence number of its first message. The others lie as far from it as their offsets do.
    pub first_sequence: u64,
    /// Whether its messages may start. If not, the machine has handed them back.
    pub is_wanted: bool,
    /// Messages at these offsets are repeats, to be [discarded](Popper::discard).
    pub repeats: Range<u64>,
}

/// One member's popping of one topic on one broker. The top of its file shows its phases and parts.
pub struct Popper<S: Storage> {
    phase: Phase,
    opaques: Opaques,
    position: Position<S>,
    quota: Quota,
    taker: Taker,
    leases: Leases<S>,
    acks: Acks<S>,
    singles: Singles<S>,
    /// Since when a finished message has waited for its batch.
    finished_since: Option<Millis>,
    /// The broker has a queue that our route lacks so far.
    has_stranger: bool,
    is_paused: bool,
    /// Some queue must not be popped, so each pop names another.
    names_queues: bool,
    /// Numbers the acknowledgements that are split off a batch, apart from all messages.
    split_offs: u64,
}

/// A [`Caller`] that leaves the machine's other fields free to be borrowed.
macro_rules! caller {
    ($popper:ident, $context:expr, $effects:expr) => {
        &mut Caller {
            context: $context,
            opaques: &mut $popper.opaques,
            effects: $effects,
        }
    };
}

/// What the group machine, the broker and handlers tell it.
impl<S: Storage> Popper<S> {
    /// An idle machine. The `opaque` of each of its requests names `slot`.
    pub fn new(slot: u16) -> Self {
        Self::idle(Opaques::new(slot))
    }

    fn idle(opaques: Opaques) -> Self {
        Self {
            phase: Phase::Idle,
            opaques,
            position: Position::new(None, false),
            quota: Quota::default(),
            taker: Taker::default(),
            leases: Leases::default(),
            acks: Acks::default(),
            singles: Singles::default(),
            finished_since: None,
            has_stranger: false,
            is_paused: false,
            names_queues: false,
            split_offs: 1 << 63,
        }
    }

    /// Begins to pop so many queues. Those without an offset start at `start_time_ms`, or at their
    /// oldest message. `was_pulled` says that the group has only just been switched to POP.
    pub fn start(&mut self, queues: u32, start_time_ms: Option<i64>, was_pulled: bool) {
        debug_assert!(self.is_idle());
        (self.phase, self.position) = (Phase::Running, Position::new(start_time_ms, was_pulled));
        self.handle_queues(queues);
    }

    /// The topic has grown to so many queues.
    pub fn handle_queues(&mut self, queues: u32) {
        self.position.grow_to(queues);
        self.has_stranger = false;
    }

    /// Hands back what has not started, and waits until `deadline` for the rest. A later call can only
    /// shorten that. The machine is [idle](Self::is_idle) once the broker has heard of everything.
    pub fn handle_release(&mut self, deadline: Millis, effects: &mut impl Effects) {
        match &mut self.phase {
            Phase::Idle => {}
            Phase::Draining { deadline: former }
            | Phase::Closing {
                drain_ends_at: former,
                ..
            } => *former = deadline.min(*former),
            Phase::Running | Phase::Halted { .. } => {
                self.phase = Phase::Draining { deadline };
                self.places()
                    .for_each(|it| self.recall(it, EVERY.end, effects));
            }
        }
    }

    /// The user may have paused or resumed a place. If it is paused, what has not started is handed back.
    pub fn handle_pause(&mut self, place: Place, effects: &mut impl Effects) {
        if effects.is_paused(place) {
            self.recall(place, EVERY.end, effects);
        }
        self.taker.reconsider();
    }

    /// The connection of this lane closed.
    pub fn handle_lane_closed(&mut self, lane: Lane) {
        self.visit_calls(&mut |call| call.lose_if_to(lane));
    }

    /// Takes a reply. `body` is not read if it holds records: those belong to the reply's items.
    pub fn handle_reply(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        reply: &PopReply,
        body: &[u8],
        effects: &mut impl Effects,
    ) -> Option<Grant> {
        let call = self.answered(context, opaque, (Some(reply), body), effects)?;
        // A reply that lay in a socket while we were frozen is as old as its request.
        let term = Term::new(call.reply_time(context.now), context.invisible_ms);
        (reply.plain.code == response::SUCCESS).then_some(Grant(term))
    }

    /// Takes an item of a pop. The driver must answer for each message of one that is wanted.
    pub fn admit(
        &mut self,
        context: &Context<'_>,
        (grant, item): (Grant, &Item),
        effects: &impl Effects,
    ) -> Admitted {
        let (place, messages) = (Place::of(&item.receipt), item.offsets.iter().len() as u32);
        let is_stranger = matches!(place, Place::Queue(id) if id >= self.position.queues());
        self.has_stranger |= is_stranger;
        let admitted = Admitted {
            first_sequence: self.leases.add(item, grant.0),
            is_wanted: self.phase == Phase::Running
                && !is_stranger
                && !effects.is_paused(place)
                && context.now < grant.0.ends_at,
            repeats: self.position.note_taken(item, context.now),
        };
        self.quota.note_given(messages);
        if !admitted.is_wanted {
            self.hand_back(admitted.first_sequence..EVERY.end);
        }
        admitted
    }

    /// Whether a message with these properties is for a handler. A broker compares only the hashes of
    /// tags, and hands out whatever lies in a topic with the name of our POP retry topic.
    pub fn is_for_us(context: &Context<'_>, place: Place, properties: Properties<'_>) -> bool {
        let subscription = context.subscription;
        let has_tag = || filter::matches(subscription.expression, properties.get(property::TAGS));
        (subscription.sql || !context.is_filtered() || has_tag())
            && (place != Place::Retries || is_revived_for(context.group, properties))
    }

    /// Acknowledges a message that no handler is to see.
    pub fn discard(&mut self, sequence: u64, now: Millis) {
        self.handle_finished(sequence..sequence + 1, now);
    }

    /// Lets any member have these messages, which no handler has seen.
    pub fn hand_back(&mut self, sequences: Range<u64>) {
        let count = self.decide(&sequences, Fate::HAND_BACK);
        self.quota.note_withdrawn(count);
    }

    /// The records of a pop are not those that its header names.
    pub fn handle_bad_records(&mut self, context: &Context<'_>, effects: &mut impl Effects) {
        self.taker.note_bad_reply(caller!(self, context, effects));
    }

    /// So many messages of a pop took this much memory, or would have.
    pub fn note_size(&mut self, bytes: usize, messages: u32) {
        self.taker.note_size(bytes, messages);
    }

    /// Applies the policy to a record that cannot be delivered.
    pub fn refuse(&mut self, context: &Context<'_>, sequence: u64, head: &RecordHead) {
        let fate = match context.settings.undeliverable() {
            Undeliverable::Skip => return self.discard(sequence, context.now),
            Undeliverable::DeadLetter => Fate::DeadLetter {
                way: Way::SendBack(head.commit_log_offset),
                reconsume_times: head.reconsume_times,
                body_bytes: 0,
            },
            Undeliverable::Stop => {
                let offset = head.queue_offset;
                self.phase = Phase::Halted { offset };
                Fate::HAND_BACK
            }
        };
        self.decide(&(sequence..sequence + 1), fate);
    }

    /// Handlers have acknowledged these messages.
    pub fn handle_finished(&mut self, sequences: Range<u64>, now: Millis) {
        if u64::from(self.leases.finish(&sequences)) < sequences.end - sequences.start {
            self.singles.decide(&sequences, Fate::Ack);
        }
        self.finished_since.get_or_insert(now);
    }

    /// A handler did not finish a message, which had this count and a body of so many bytes.
    pub fn handle_failure(
        &mut self,
        context: &Context<'_>,
        message: (Place, u64),
        (disposition, reconsume_times, body_bytes): (Disposition, i32, u32),
        effects: &mut impl Effects,
    ) {
        let is_spent = reconsume_times >= context.settings.retry_limit();
        if disposition == Disposition::Release {
            self.quota.note_declined();
        }
        let fate = match disposition {
            // Otherwise a handler that keeps releasing it would get it back at once.
            Disposition::Release if self.phase == Phase::Running => Fate::Return {
                delay_ms: context.settings.suspend_ms.min(context.invisible_ms.into()) as u32,
                counts: false,
            },
            Disposition::Release | Disposition::Postpone => Fate::HAND_BACK,
            Disposition::Retry(_) if !is_spent => Fate::Return {
                delay_ms: disposition.delay_ms(reconsume_times),
                counts: true,
            },
            Disposition::Retry(_) | Disposition::DeadLetter => Fate::DeadLetter {
                way: Way::Copy(Extent::Whole),
                reconsume_times,
                body_bytes,
            },
        };
        let is_held = self.decide(&(message.1..message.1 + 1), fate) > 0;
        if !is_held || !matches!(fate, Fate::DeadLetter { .. }) {
            effects.forget(message);
        }
    }

    /// Does what is due, and returns when to be called again. Call it after any other call too.
    pub fn poll(
        &mut self,
        context: &Context<'_>,
        capacity: Capacity,
        effects: &mut impl Effects,
    ) -> Millis {
        if self.is_idle() {
            return NEVER;
        }
        let (now, mut wake) = (context.now, Wake::new(context.now));
        while let Some(call) = self.find_overdue(now, effects) {
            if let Some(since) = call.silent_since() {
                effects.suspect(call.peer(), since);
            }
            self.answered(context, call.opaque(), (None, &[]), effects);
        }
        let quota = (self.quota).update(capacity.waiting, context.invisible_ms, now);
        self.poll_drain(context, &mut wake, effects);
        self.poll_receipts(context, &mut wake, effects);
        self.poll_pops(context, (capacity, quota), &mut wake, effects);
        let activity = match self.phase {
            Phase::Running if self.names_queues => Activity::Resting,
            _ if self.taker.is_popping() => Activity::Popping,
            Phase::Draining { .. } | Phase::Closing { .. } => Activity::Leaving,
            _ if self.taker.is_caught_up() => Activity::CaughtUp,
            _ => Activity::Resting,
        };
        (self.position).poll(caller!(self, context, effects), activity, &mut wake);
        self.poll_close(&mut wake, effects);
        self.visit_calls(&mut |call| call.watch(&mut wake));
        wake.next
    }
}

/// How it stands.
impl<S: Storage> Popper<S> {
    /// Whether it holds nothing, and pops nothing.
    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    /// Whether it has stopped at a record that cannot be delivered.
    pub fn is_halted(&self) -> bool {
        matches!(self.phase, Phase::Halted { .. })
    }

    /// Why nothing is being popped.
    pub fn stall(&self) -> Option<Stall> {
        match self.phase {
            Phase::Idle => Some(Stall::Starting),
            Phase::Halted { offset } => Some(Stall::Halted(offset)),
            Phase::Draining { .. } | Phase::Closing { .. } => Some(Stall::Draining),
            Phase::Running if self.is_paused => Some(Stall::Paused),
            Phase::Running => self.position.stall().or(self.taker.stall()),
        }
    }

    /// Whether the broker had no message for us when it was last asked.
    pub fn is_caught_up(&self) -> bool {
        self.taker.is_caught_up() && self.stall().is_none()
    }

    /// How one of the topic's queues stands.
    pub fn standing(&self, queue_id: u32) -> Standing {
        self.position.standing(queue_id)
    }

    /// The memory that the replies to the pops in flight are expected to need.
    pub fn promised_bytes(&self) -> usize {
        self.taker.promised_bytes()
    }

    /// Whether acknowledgements keep failing.
    pub fn are_acks_failing(&self) -> bool {
        self.acks.is_failing()
    }

    /// Whether the last dead letter was not stored.
    pub fn are_copies_failing(&self) -> bool {
        self.singles.are_copies_failing()
    }

    fn open(&self) -> u32 {
        self.leases.open() + self.singles.open()
    }

    /// How many messages the broker has yet to hear of, although handlers are done with them.
    fn unsettled(&self) -> u32 {
        self.leases.finished() + self.acks.messages() + self.singles.len() - self.singles.open()
    }

    fn places(&self) -> impl Iterator<Item = Place> + use<S> {
        let queues = (0..self.position.queues()).map(Place::Queue);
        queues.chain([Place::Retries])
    }

    /// Visits every request in flight.
    fn visit_calls(&mut self, visit: &mut dyn FnMut(&mut Call<Lane>)) {
        let batches = self.acks.calls();
        self.taker.calls().chain(batches).for_each(&mut *visit);
        self.singles.visit_calls(visit);
        if let Some(mut call) = self.position.exchange.end() {
            visit(&mut call);
            self.position.exchange.begin(call);
        }
    }

    fn find_overdue(&mut self, now: Millis, effects: &impl Effects) -> Option<Call<Lane>> {
        let mut found = None;
        self.visit_calls(&mut |call| {
            if call.is_overdue(now) && (call.is_lost() || !effects.is_delayed(call.peer())) {
                found = Some(*call);
            }
        });
        found
    }
}

/// The transitions.
impl<S: Storage> Popper<S> {
    /// Hands a reply to the part that awaits it, or `None` if none will come. Returns the call of a pop.
    fn answered(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        (reply, body): (Option<&PopReply>, &[u8]),
        effects: &mut impl Effects,
    ) -> Option<Call<Lane>> {
        let caller = caller!(self, context, effects);
        if let Some(call) = self.taker.pop_answered(caller, opaque, reply) {
            return Some(call);
        }
        let is_leaving = matches!(self.phase, Phase::Draining { .. } | Phase::Closing { .. });
        let (singles, split_offs) = (&mut self.singles, &mut self.split_offs);
        let singly = |item: &Item, term| ack_singly(singles, split_offs, item, term);
        let is_receipt = (self.acks.answered(caller, opaque, reply, singly))
            .or_else(|| self.singles.answered(caller, opaque, reply, is_leaving))
            .is_some();
        if is_receipt {
            if let Phase::Closing { deadline, .. } = &mut self.phase
                && code_of(reply) == Some(response::SUCCESS)
            {
                *deadline = context.now + context.settings.request_timeout_ms;
            }
        } else if self.taker.watch_answered(opaque, reply) == Some(true) {
            self.position.note_stirring(context.now);
        } else if self.position.answered(caller, opaque, (reply, body)) == Some(true) {
            self.taker.reconsider();
        }
        None
    }

    /// Gives open messages their fate, and returns how many there were.
    fn decide(&mut self, sequences: &Range<u64>, fate: Fate) -> u32 {
        let mut count = self.singles.decide(sequences, fate);
        self.leases.detach(sequences, |held| {
            self.singles.add(held, fate);
            count += 1;
        });
        count
    }

    /// Hands back the place's messages that have not started, if one below `end` is among them.
    fn recall(&mut self, place: Place, end: u64, effects: &mut impl Effects) {
        effects.recall(place, end, &mut |it| self.hand_back(it..it + 1));
    }

    fn poll_drain(&mut self, context: &Context<'_>, wake: &mut Wake, effects: &mut impl Effects) {
        let Phase::Draining { deadline } = self.phase else {
            return;
        };
        if self.open() > 0 && !wake.reached(deadline) {
            return;
        }
        let messages = self.decide(&EVERY, Fate::HAND_BACK);
        if messages > 0 {
            effects.report(Event::Abandoned { messages });
        }
        self.phase = Phase::Closing {
            deadline: wake.now + context.settings.request_timeout_ms,
            drain_ends_at: deadline,
        };
    }

    fn poll_close(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let Phase::Closing {
            mut deadline,
            drain_ends_at,
        } = self.phase
        else {
            return;
        };
        if self.acks.is_awaited() {
            deadline = deadline.max(drain_ends_at);
        }
        let messages = self.unsettled();
        // A pop in flight may have taken messages that only its reply lets us hand back.
        let is_done = messages == 0 && !self.taker.is_popping() && self.position.is_settled();
        if is_done || wake.reached(deadline) {
            if messages > 0 {
                effects.report(Event::Abandoned { messages });
            }
            *self = Self::idle(self.opaques);
        }
    }

    /// Renews, hands back and acknowledges what is due.
    fn poll_receipts(
        &mut self,
        context: &Context<'_>,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) {
        let is_half_over = self.leases.renew_at() <= wake.now;
        while is_half_over && let Some((place, sequences)) = self.leases.find_due(wake.now) {
            self.recall(place, sequences.end, effects);
            (self.leases).detach(&sequences, |held| self.singles.add(held, Fate::Open));
        }
        let interval = context.settings.commit_interval_ms;
        let linger = match self.phase {
            Phase::Closing { .. } => 0,
            Phase::Running if self.taker.has_backlog() => match self.acks.calls().next() {
                // Or a slow broker would get ever smaller batches.
                Some(_) => NEVER,
                None => interval.max(BACKLOG_LINGER_MS),
            },
            _ => interval,
        };
        let is_due = |since: Millis| wake.reached(since.saturating_add(linger));
        let takes_parts = is_half_over || self.finished_since.is_some_and(is_due);
        let (acks, singles) = (&mut self.acks, &mut self.singles);
        if takes_parts || self.leases.finished() >= acks.batch() {
            self.leases
                .drain_finished(takes_parts, |item, term| match acks.takes(&item) {
                    true => acks.add(item, term),
                    false => ack_singly(singles, &mut self.split_offs, &item, term),
                });
            self.finished_since = self.finished_since.filter(|_| self.leases.finished() > 0);
        }
        wake.at(self.leases.renew_at());
        let caller = caller!(self, context, effects);
        singles.poll(caller, wake, |item, term| {
            acks.takes(&item).then(|| acks.add(item, term)).is_some()
        });
        acks.poll(caller, wake);
    }

    fn poll_pops(
        &mut self,
        context: &Context<'_>,
        (capacity, quota): (Capacity, u32),
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) {
        let queues = self.position.queues();
        let is_unpaused = |id: &u32| !effects.is_paused(Place::Queue(*id));
        let unpaused = (0..queues).filter(is_unpaused).count() as u32;
        self.is_paused = unpaused == 0;
        self.names_queues = unpaused < queues || self.has_stranger;
        if self.phase != Phase::Running || self.is_paused || self.position.stall().is_some() {
            return;
        }
        let (open, waiting) = (self.open(), capacity.waiting);
        let idle_workers = capacity
            .workers
            .saturating_sub(open.saturating_sub(waiting));
        let quota = quota.max(idle_workers).max(1);
        let most_open = context.settings.max_buffered.saturating_mul(queues.into());
        let most_open = u32::try_from(most_open).unwrap_or(u32::MAX);
        let allowance = Allowance {
            messages: (quota.saturating_sub(waiting))
                .min(most_open.saturating_sub(open))
                .min(self.acks.window().saturating_sub(self.unsettled())),
            least: (quota.min(most_open) / 2).min(MAX_POP_MESSAGES),
            bytes: capacity.bytes,
            queues,
            named: self.names_queues.then_some(unpaused),
        };
        (self.taker).poll(caller!(self, context, effects), allowance, wake);
    }
}

/// Has each message of `item` acknowledged by a request of its own.
fn ack_singly<S: Storage>(singles: &mut Singles<S>, next: &mut u64, item: &Item, term: Term) {
    for offset in item.offsets.iter() {
        let held = Held {
            sequence: core::mem::replace(next, *next + 1),
            offset,
            receipt: item.receipt,
            term,
        };
        singles.add(held, Fate::AckAlone);
    }
}
