//! Taking messages: how many pops are in flight, what each asks for, and the wait when there are none.
//!
//! A held pop cannot be called off, and what it takes as we leave would stay hidden and lose an attempt.
//! So pops are held only briefly, and the long wait is a watch, which takes nothing.
//!
//! ```text
//! Popping ─ a pop comes back empty → Watching ─ a message has come → Popping
//! ```

use super::caller::{Caller, code_of};
use super::effects::{Effects, Event, Lane, Operation, Place};
use crate::call::{Backoff, Call, Millis, Wake};
use crate::options::Stall;
use crate::wire::Request;
use crate::wire::code::response;
use crate::wire::pop::{MAX_POP_MESSAGES, PopReply, PopRequest};

const MAX_POPS: usize = 32;
/// Without a hold, the KV service answers nearly all of several pops at a time with nothing.
const HOLD_MS: u32 = 500;
/// The KV service looks at 800 entries of a queue for a pop, and then sleeps through the hold.
const SCANNING_HOLD_MS: u32 = 40;
/// A broker may miss a message that lands as a watch parks, or in the POP retry topic.
const WATCH_MS: u32 = 3000;
/// The least time from a pop or watch that brings nothing to the next.
const EMPTY_PAUSE_MS: Millis = 20;
/// Large messages are taken few at a time, so that a reply stays about this small.
const REPLY_BYTES: usize = 2 * 1024 * 1024;
/// While pops name their queues, one that has more is left after this many.
const POPS_PER_TURN: u8 = 32;

/// What the machine allows in one poll.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// How many messages may be on their way.
    pub(super) messages: u32,
    /// A pop for fewer than this is not worth its cost, while another is in flight or messages wait.
    pub(super) least: u32,
    /// The memory that further replies may take.
    pub(super) bytes: usize,
    pub(super) queues: u32,
    /// How many of those may be popped, if the broker must not choose among all that it has.
    pub(super) named: Option<u32>,
}

struct Pop {
    call: Call<Lane>,
    messages: u32,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Supply {
    /// There may be messages.
    #[default]
    Likely,
    /// A watch has seen some, and no pop has taken any since.
    Announced,
    /// The last pop found none.
    Dry,
    /// The last pop found none of those that were announced, as when the filter passes over them.
    Elusive,
    /// A watch has seen more of those.
    Scanning,
}

#[derive(Default)]
pub(super) struct Taker {
    pops: heapless::Vec<Pop, MAX_POPS>,
    watch: Option<Call<Lane>>,
    supply: Supply,
    /// How many pops may be in flight beside the first.
    extra: u8,
    /// What a message takes in memory, once one has come.
    message_bytes: Option<usize>,
    pace: Backoff,
    /// Why the last poll sent no pop, or the last pop failed.
    stall: Option<Stall>,
    /// The queue that is popped while pops name theirs, and how many pops it has had.
    turn: (u32, u8),
}

impl Taker {
    pub(super) fn is_popping(&self) -> bool {
        !self.pops.is_empty()
    }

    /// Whether the broker had nothing for us when it was last asked.
    pub(super) fn is_caught_up(&self) -> bool {
        self.supply == Supply::Dry
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.extra > 0
    }

    pub(super) fn stall(&self) -> Option<Stall> {
        self.stall
    }

    pub(super) fn promised_bytes(&self) -> usize {
        self.pops.iter().map(|pop| pop.bytes).sum()
    }

    pub(super) fn calls(&mut self) -> impl Iterator<Item = &mut Call<Lane>> {
        let pops = self.pops.iter_mut().map(|pop| &mut pop.call);
        pops.chain(&mut self.watch)
    }

    /// The broker's position has moved, so what was last heard no longer holds.
    pub(super) fn reconsider(&mut self) {
        self.supply = Supply::Likely;
    }

    /// One large message is remembered for some replies.
    pub(super) fn note_size(&mut self, bytes: usize, messages: u32) {
        let (latest, former) = (bytes / messages.max(1) as usize, self.message_bytes);
        self.message_bytes = Some(latest.max(former.map_or(1, |it| it - it / 8)));
    }

    pub(super) fn note_bad_reply(&mut self, caller: &mut Caller<'_, impl Effects>) {
        (self.stall, self.extra) = (Some(Stall::BadReply), 0);
        self.pace.fail(caller.context.now);
        caller.effects.report(Event::BadReply);
    }

    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        mut allowance: Allowance,
        wake: &mut Wake,
    ) {
        if !wake.reached(self.pace.not_before()) {
            return;
        }
        let context = caller.context;
        self.stall = self.stall.filter(|_| self.pace.is_failing());
        // A watch would see the messages of queues that must not be popped.
        if matches!(self.supply, Supply::Dry | Supply::Elusive) && allowance.named.is_none() {
            let (source, hold_ms) = (context.source(), WATCH_MS);
            if self.watch.is_none() && self.pops.is_empty() {
                let request = PopRequest::Watch { source, hold_ms };
                self.watch = Some(caller.call(&Request::Pop(&request)));
            }
            return;
        }
        while self.pops.len() <= self.extra.into() {
            let asked: u32 = self.pops.iter().map(|pop| pop.messages).sum();
            let wanted = allowance.messages.saturating_sub(asked);
            // Nothing tells the size of the first message, so it comes alone.
            let each = self.message_bytes.unwrap_or(REPLY_BYTES);
            let most = (REPLY_BYTES / each).clamp(1, MAX_POP_MESSAGES as usize) as u32;
            // While any memory is free one message is taken, so that none is too large to ever fit.
            let affordable = match self.pops.is_empty() {
                true => allowance.bytes.div_ceil(each),
                false => allowance.bytes / each,
            };
            let messages = wanted.min(most).min(affordable.try_into().unwrap_or(most));
            if messages == 0 || wanted < allowance.least.min(most) {
                let stall = match affordable {
                    0 => Stall::BudgetSpent,
                    _ => Stall::Backlog,
                };
                self.stall = self.stall.or(self.pops.is_empty().then_some(stall));
                return;
            }
            let request = PopRequest::Pop {
                group: context.group,
                subscription: context.subscription,
                queue_id: (allowance.named).and_then(|_| self.next_queue(caller, allowance.queues)),
                max_messages: messages,
                invisible_ms: context.invisible_ms,
                hold_ms: match (allowance.named, self.supply) {
                    (Some(queues), _) => (HOLD_MS / queues.max(1)).max(1),
                    (None, Supply::Scanning) if context.is_filtered() => SCANNING_HOLD_MS,
                    (None, _) => HOLD_MS,
                },
            };
            let bytes = messages as usize * each;
            allowance.bytes = allowance.bytes.saturating_sub(bytes);
            let _ = self.pops.push(Pop {
                call: caller.call(&Request::Pop(&request)),
                messages,
                bytes,
            });
        }
    }

    /// The next queue that is not paused. A queue keeps its turn while it has a backlog.
    fn next_queue(&mut self, caller: &Caller<'_, impl Effects>, queues: u32) -> Option<u32> {
        let (current, pops) = self.turn;
        let first = current + u32::from(!self.has_backlog() || pops >= POPS_PER_TURN);
        let mut ids = (first..first + queues).map(|id| id % queues);
        let id = ids.find(|&id| !caller.effects.is_paused(Place::Queue(id)))?;
        self.turn = (id, if first == current { pops + 1 } else { 0 });
        Some(id)
    }

    /// Takes the reply to a watch. Returns whether it says that there are messages.
    pub(super) fn watch_answered(&mut self, opaque: i32, reply: Option<&PopReply>) -> Option<bool> {
        let call = self.watch.take_if(|call| call.opaque() == opaque)?;
        // If the watch failed, a pop finds out why, or does the waiting in its place.
        let has_messages = reply.is_none_or(|it| it.has_more || it.plain.code != response::SUCCESS);
        self.supply = match (self.supply, has_messages) {
            (Supply::Dry, true) => Supply::Announced,
            (Supply::Elusive, true) => Supply::Scanning,
            (Supply::Dry | Supply::Elusive, false) => {
                self.pace.postpone(call.sent_at() + EMPTY_PAUSE_MS);
                Supply::Dry
            }
            (supply, _) => supply,
        };
        Some(has_messages)
    }

    /// Takes the reply to a pop, and returns its call.
    pub(super) fn pop_answered(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        opaque: i32,
        reply: Option<&PopReply>,
    ) -> Option<Call<Lane>> {
        let index = self.pops.iter().position(|it| it.call.opaque() == opaque)?;
        let (pop, now) = (self.pops.swap_remove(index), caller.context.now);
        match (code_of(reply), reply) {
            (Some(response::SUCCESS), Some(reply)) if reply.messages() > 0 => {
                let grown = (self.extra + 1).min(MAX_POPS as u8 - 1);
                let is_full = reply.has_more && reply.messages() >= pop.messages;
                self.extra = if is_full { grown } else { self.extra / 2 };
                (self.supply, self.stall) = (Supply::Likely, None);
                self.pace.succeed(0);
            }
            (Some(response::SUCCESS), _) => self.note_bad_reply(caller),
            (Some(response::POLLING_TIMEOUT | response::PULL_NOT_FOUND), _) => {
                self.supply = match self.supply {
                    Supply::Likely | Supply::Dry => Supply::Dry,
                    _ => Supply::Elusive,
                };
                (self.extra, self.stall) = (0, None);
                self.pace.succeed(pop.call.sent_at() + EMPTY_PAUSE_MS);
            }
            (code, _) => {
                let stall = code.map_or(Stall::Unreachable, Stall::Refused);
                (self.supply, self.extra, self.stall) = (Supply::Likely, 0, Some(stall));
                if self.pace.fail(now) {
                    caller.report_failure(Operation::Pop, reply);
                }
            }
        }
        Some(pop.call)
    }
}
