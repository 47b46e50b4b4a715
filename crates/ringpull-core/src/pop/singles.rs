//! Popped messages that need requests of their own: to be renewed, delayed, handed back or dead-lettered.
//!
//! A broker checks nothing when it hides a message anew. Doing so twice from one receipt makes a
//! duplicate, and doing so after the acknowledgement brings the message back. So a message has one
//! request in flight at a time, and its fate waits for a renewal's reply.
//!
//! ```text
//! Open ─ finished → Ack
//!   ├─ failed, or not started → Return
//!   └─ failed for the last time → DeadLetter ─ its copy is stored → Ack
//! ```

use core::ops::Range;

use super::caller::{Caller, code_of, is_refusal};
use super::effects::{Effects, Event, Lane, Operation};
use super::leases::{Held, Term};
use crate::call::{Backoff, Call, Millis, NEVER, Wake};
use crate::storage::{List, count_leading};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::pop::{Item, PopReply, PopRequest};
use crate::wire::{Extent, Origin, Request, RetryCopy};

const MAX_IN_FLIGHT: usize = 128;
/// Copies carry bodies.
const MAX_COPIES_IN_FLIGHT: usize = 4;
/// A large copy has the time that it needs at this rate, on top of the time-out: 32 KB/s.
const SLOWEST_BYTES_PER_MS: u32 = 32;
/// One fault fails the requests of many messages, and is reported once in this time.
const REPORT_INTERVAL_MS: Millis = 10_000;

/// How a dead letter is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// We send so much of it. A send-back would name the POP retry topic as the letter's origin.
    Copy(Extent),
    /// The broker copies the record at this place in its commit log, which we do not hold.
    SendBack(u64),
}

impl Way {
    /// What is tried once the broker has shown that it will never store this.
    fn reduced(self) -> Self {
        match self {
            Self::Copy(Extent::Whole) => Self::Copy(Extent::Reduced),
            _ => Self::Copy(Extent::Notice),
        }
    }
}

/// What is to become of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// A handler has it, so it stays hidden.
    Open,
    /// It is acknowledged in a batch.
    Ack,
    /// It is acknowledged by a request of its own.
    AckAlone,
    /// Any member may take it after this long.
    Return { delay_ms: u32, counts: bool },
    DeadLetter {
        way: Way,
        reconsume_times: i32,
        body_bytes: u32,
    },
}

impl Fate {
    /// For a message that no handler has seen.
    pub(super) const HAND_BACK: Self = Self::Return {
        delay_ms: 0,
        counts: false,
    };
}

#[derive(Clone, Copy)]
enum Activity {
    Idle,
    Renewing(Call<Lane>),
    /// Carrying out its fate.
    Settling(Call<Lane>),
    /// Its term ran out while a handler had it. The broker hands it out again, whatever we say.
    Expired,
    /// It leaves the table in the next poll.
    Done,
}

pub(super) struct Single {
    held: Held,
    fate: Fate,
    activity: Activity,
    pace: Backoff,
}

impl Single {
    fn call(&mut self) -> Option<&mut Call<Lane>> {
        match &mut self.activity {
            Activity::Renewing(call) | Activity::Settling(call) => Some(call),
            _ => None,
        }
    }

    fn is_open(&self) -> bool {
        self.fate == Fate::Open
    }

    fn hide(&self, caller: &mut Caller<'_, impl Effects>, ms: u32, counts: bool) -> Call<Lane> {
        caller.call(&Request::Pop(&PopRequest::Hide {
            source: caller.context.source(),
            receipt: self.held.receipt,
            offset: self.held.offset,
            invisible_ms: ms,
            counts,
        }))
    }

    fn settle(&mut self, caller: &mut Caller<'_, impl Effects>) -> Call<Lane> {
        let (context, held) = (caller.context, self.held);
        let (way, reconsume_times, body_bytes) = match &mut self.fate {
            &mut Fate::Return { delay_ms, counts } => return self.hide(caller, delay_ms, counts),
            Fate::DeadLetter {
                way,
                reconsume_times,
                body_bytes,
            } => (way, *reconsume_times, *body_bytes),
            _ => {
                return caller.call(&Request::Pop(&PopRequest::Ack {
                    source: context.source(),
                    receipt: held.receipt,
                    offset: held.offset,
                }));
            }
        };
        // A broker takes a dead letter by way of the retry topic, if that has a queue.
        let retry_queue = (context.retry_queues != Some(0)).then_some(0);
        loop {
            let extent = match *way {
                Way::Copy(extent) => extent,
                Way::SendBack(commit_log_offset) if retry_queue.is_some() => {
                    return caller.call(&Request::SendBack {
                        group: context.group,
                        origin_topic: context.subscription.topic,
                        commit_log_offset,
                        delay_level: -1,
                        max_reconsume_times: i32::MAX,
                    });
                }
                Way::SendBack(_) => {
                    *way = way.reduced();
                    continue;
                }
            };
            let copy = RetryCopy {
                group: context.group,
                retry_queue,
                origin: Origin {
                    topic: context.subscription.topic,
                    broker: context.broker,
                    queue_id: held.receipt.queue_id,
                    offset: held.offset,
                    has_offset_id: true,
                },
                content: None,
                extent,
                reconsume_times: reconsume_times.max(0).saturating_add(1),
                delay_level: None,
            };
            let opaque = caller.next_opaque();
            let sent = match (caller.effects.send_copy(opaque, held.name(), &copy), extent) {
                (Some(sent), _) => sent,
                (None, Extent::Notice) => caller.effects.send(opaque, &Request::RetryCopy(&copy)),
                (None, _) => {
                    *way = way.reduced();
                    continue;
                }
            };
            let grace = body_bytes / SLOWEST_BYTES_PER_MS;
            return caller.sent(opaque, Lane::Copies, grace.into(), sent);
        }
    }

    /// Takes the reply to its request. Returns what failed, if anything did.
    fn answered(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        reply: Option<&PopReply>,
    ) -> Option<Operation> {
        let (context, held) = (caller.context, &mut self.held);
        let (code, hiding) = (code_of(reply), Operation::Hide(held.name().0));
        let success = reply.filter(|reply| reply.plain.code == response::SUCCESS);
        let activity = core::mem::replace(&mut self.activity, Activity::Idle);
        match (activity, &mut self.fate) {
            (Activity::Renewing(call), _) => {
                let Some(receipt) = success.and_then(|it| it.renewed(held.receipt, held.offset))
                else {
                    return Some(hiding);
                };
                (held.receipt, held.term) =
                    (receipt, Term::new(call.sent_at(), context.invisible_ms));
            }
            (_, Fate::DeadLetter { way, .. }) => {
                use response::{FLUSH_DISK_TIMEOUT, FLUSH_SLAVE_TIMEOUT, SUCCESS};
                // These errors say that the copy is stored, though not yet flushed or replicated.
                if !matches!(
                    code,
                    Some(SUCCESS | FLUSH_DISK_TIMEOUT..=FLUSH_SLAVE_TIMEOUT)
                ) {
                    let is_hopeless = reply.is_some_and(|it| it.plain.refuses_message)
                        || (matches!(way, Way::SendBack(_)) && is_refusal(reply));
                    if is_hopeless && *way != way.reduced() {
                        *way = way.reduced();
                        return None;
                    }
                    return Some(Operation::DeadLetter);
                }
                caller.effects.report(Event::DeadLettered {
                    message: held.name(),
                    offset: held.offset,
                    is_whole: matches!(way, Way::SendBack(_) | Way::Copy(Extent::Whole)),
                });
                caller.effects.forget(held.name());
                self.fate = Fate::Ack;
            }
            _ if success.is_some() => self.activity = Activity::Done,
            (_, Fate::Return { .. }) => return Some(hiding),
            _ => return Some(Operation::Ack),
        }
        self.pace.succeed(0);
        None
    }
}

pub(super) struct Singles<S: Storage> {
    /// By sequence number.
    singles: S::OnHost<Single>,
    /// Nothing is to be done before this, so a poll need not look at each.
    due: Millis,
    /// The `opaque` and the sequence number of each request in flight.
    in_flight: heapless::Vec<(i32, u64), MAX_IN_FLIGHT>,
    open: u32,
    /// The last dead letter was not stored.
    are_copies_failing: bool,
    quiet_until: Millis,
}

impl<S: Storage> Default for Singles<S> {
    fn default() -> Self {
        Self {
            singles: Default::default(),
            due: NEVER,
            in_flight: Default::default(),
            open: 0,
            are_copies_failing: false,
            quiet_until: 0,
        }
    }
}

impl<S: Storage> Singles<S> {
    pub(super) fn len(&self) -> u32 {
        self.singles.len() as u32
    }

    /// How many a handler has.
    pub(super) fn open(&self) -> u32 {
        self.open
    }

    pub(super) fn are_copies_failing(&self) -> bool {
        self.are_copies_failing
    }

    pub(super) fn visit_calls(&mut self, visit: &mut dyn FnMut(&mut Call<Lane>)) {
        for index in 0..self.in_flight.len() {
            let single = self.find(self.in_flight[index].1);
            single.and_then(Single::call).map(&mut *visit);
        }
    }

    pub(super) fn add(&mut self, held: Held, fate: Fate) {
        let single = Single {
            held,
            fate,
            activity: Activity::Idle,
            pace: Backoff::default(),
        };
        (self.due, self.open) = (0, self.open + u32::from(single.is_open()));
        let place = count_leading(&self.singles, |it| it.held.sequence < held.sequence);
        let inserted = self.singles.try_insert(place, single);
        debug_assert!(inserted.is_ok(), "only a host pops");
    }

    /// Gives the open messages with these numbers their fate. Returns how many there were.
    pub(super) fn decide(&mut self, sequences: &Range<u64>, fate: Fate) -> u32 {
        let first = count_leading(&self.singles, |it| it.held.sequence < sequences.start);
        let rest = self.singles.iter_mut().skip(first);
        let mut count = 0;
        for single in rest.take_while(|it| it.held.sequence < sequences.end) {
            if single.is_open() {
                (single.fate, self.due, count) = (fate, 0, count + 1);
            }
        }
        self.open -= count;
        count
    }

    /// Sends what is due. Messages that are ready for a batch go to `batch`, which may refuse them.
    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        wake: &mut Wake,
        mut batch: impl FnMut(Item, Term) -> bool,
    ) {
        if !wake.reached(self.due) {
            return;
        }
        let (now, mut due) = (wake.now, Wake::new(wake.now));
        let is_copying = |it: &&Single| matches!(it.activity, Activity::Settling(call) if call.peer() == Lane::Copies);
        let mut copies = self.singles.iter().filter(is_copying).count();
        let (mut kept, mut expired) = (0, 0);
        for index in 0..self.singles.len() {
            let single = &mut self.singles[index];
            let Held { offset, term, .. } = single.held;
            let is_dead_letter = matches!(single.fate, Fate::DeadLetter { .. });
            match (single.activity, single.fate) {
                (Activity::Renewing(_) | Activity::Settling(_) | Activity::Done, _)
                | (Activity::Expired, Fate::Open) => {}
                (Activity::Idle, _) if due.reached(term.ends_at) => {
                    (single.activity, expired) = (Activity::Expired, expired + 1);
                    due.at(now);
                }
                (Activity::Expired, _) => {
                    if is_dead_letter {
                        caller.effects.forget(single.held.name());
                    }
                    single.activity = Activity::Done;
                }
                (_, Fate::Ack) => {
                    let item = Item {
                        receipt: single.held.receipt,
                        offsets: [offset].into_iter().collect(),
                    };
                    match batch(item, term) {
                        true => single.activity = Activity::Done,
                        false => single.fate = Fate::AckAlone,
                    }
                    due.at(now);
                }
                // A reply has this polled again.
                _ if self.in_flight.is_full() || !due.reached(single.pace.not_before()) => {}
                _ if (single.is_open() || is_dead_letter) && due.reached(term.renew_at) => {
                    // If we die now, the attempt has failed.
                    let call = single.hide(caller, caller.context.invisible_ms, true);
                    single.activity = Activity::Renewing(call);
                    let _ = self.in_flight.push((call.opaque(), single.held.sequence));
                }
                (_, Fate::Open) => {}
                _ if is_dead_letter && copies >= MAX_COPIES_IN_FLIGHT => {}
                _ => {
                    let call = single.settle(caller);
                    single.activity = Activity::Settling(call);
                    copies += usize::from(is_dead_letter);
                    let _ = self.in_flight.push((call.opaque(), single.held.sequence));
                }
            }
            if !matches!(single.activity, Activity::Done) {
                self.singles.swap(kept, index);
                kept += 1;
            }
        }
        self.singles.truncate(kept);
        self.due = due.next;
        wake.at(self.due);
        if expired > 0 {
            caller.effects.report(Event::Expired { messages: expired });
        }
    }

    /// Returns `None` unless the request was one of these. With `gives_up`, a message that the broker
    /// will not take back is left to its term.
    pub(super) fn answered(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        opaque: i32,
        reply: Option<&PopReply>,
        gives_up: bool,
    ) -> Option<()> {
        let index = self.in_flight.iter().position(|it| it.0 == opaque)?;
        let (now, (_, sequence)) = (caller.context.now, self.in_flight.swap_remove(index));
        self.due = 0;
        let single = self.find(sequence)?;
        let was_copy = single.call()?.peer() == Lane::Copies;
        let failure = single.answered(caller, reply);
        if failure.is_some() {
            single.pace.fail(now);
            if gives_up && is_refusal(reply) && matches!(single.fate, Fate::Return { .. }) {
                single.activity = Activity::Done;
            }
        }
        if was_copy {
            self.are_copies_failing = failure.is_some();
        }
        if let Some(operation) = failure.filter(|_| now >= self.quiet_until) {
            self.quiet_until = now + REPORT_INTERVAL_MS;
            caller.report_failure(operation, reply);
        }
        Some(())
    }

    fn find(&mut self, sequence: u64) -> Option<&mut Single> {
        let index = count_leading(&self.singles, |it| it.held.sequence < sequence);
        self.singles.get_mut(index)
    }
}
