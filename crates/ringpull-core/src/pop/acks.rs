//! Acknowledgements, in batches. One that is repeated does no harm, so each is sent until it is answered.
//!
//! The KV service syncs its disk for each message of a batch, and for each pop only once. So pops can
//! outrun acknowledgements until those come too late. The *window* keeps them in step.

use super::caller::{Caller, code_of};
use super::effects::{Effects, Event, Lane, Operation};
use super::leases::Term;
use crate::call::{Backoff, Call, Millis, Wake};
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::Request;
use crate::wire::code::response;
use crate::wire::pop::{AckEntries, Item, MAX_ACK_SPAN, PopReply, PopRequest};

const MAX_IN_FLIGHT: usize = 8;
const MESSAGES_PER_BATCH: u32 = 1024;
const MIN_WINDOW: u32 = 256;
const MAX_WINDOW: u32 = MESSAGES_PER_BATCH * MAX_IN_FLIGHT as u32;
/// A full window is to be acknowledged in this part of the invisible time.
const WINDOW_DIVISOR: u32 = 8;
/// So many finished messages are worth a request at once.
const BATCH: u32 = 512;
/// What a busy disk may take for one message's sync. A batch that timed out would be sent again, and
/// add to the work of a broker that is only slow.
const SLOWEST_SYNC_MS: u32 = 30;

pub(super) struct Entry {
    item: Item,
    term: Term,
    /// That of the request which carries it now.
    opaque: Option<i32>,
}

impl Entry {
    fn messages(&self) -> u32 {
        self.item.offsets.iter().len() as u32
    }
}

struct Batch<'a>(&'a [Entry], i32);

impl AckEntries for Batch<'_> {
    fn for_each(&self, visit: &mut dyn FnMut(&Item)) {
        let own = self.0.iter().filter(|entry| entry.opaque == Some(self.1));
        own.for_each(|entry| visit(&entry.item));
    }
}

pub(super) struct Acks<S: Storage> {
    entries: S::OnHost<Entry>,
    calls: heapless::Vec<Call<Lane>, MAX_IN_FLIGHT>,
    pace: Backoff,
    /// In all entries.
    messages: u32,
    window: u32,
    /// Releases before 5.1.2 know no batches.
    is_unsupported: bool,
}

impl<S: Storage> Default for Acks<S> {
    fn default() -> Self {
        Self {
            entries: Default::default(),
            calls: Default::default(),
            pace: Backoff::default(),
            messages: 0,
            window: MIN_WINDOW,
            is_unsupported: false,
        }
    }
}

impl<S: Storage> Acks<S> {
    pub(super) fn messages(&self) -> u32 {
        self.messages
    }

    /// How many messages may be on their way here, or finished without the broker having heard of it.
    pub(super) fn window(&self) -> u32 {
        self.window
    }

    /// How many finished messages do not wait for more.
    pub(super) fn batch(&self) -> u32 {
        BATCH.min(self.window / 2)
    }

    /// The broker took so long for so many.
    fn note_speed(&mut self, messages: u32, took_ms: Millis, invisible_ms: u32) {
        let target_ms = Millis::from(invisible_ms / WINDOW_DIVISOR);
        // The time of a small batch is mostly that of the network.
        if messages >= MIN_WINDOW / 4 || took_ms > target_ms {
            let window = Millis::from(messages) * target_ms / took_ms.max(1);
            self.window = window.clamp(MIN_WINDOW.into(), MAX_WINDOW.into()) as u32;
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.pace.is_failing()
    }

    /// Whether a batch is with a broker that has not failed us.
    pub(super) fn is_awaited(&self) -> bool {
        !self.calls.is_empty() && !self.is_failing()
    }

    pub(super) fn calls(&mut self) -> impl Iterator<Item = &mut Call<Lane>> {
        self.calls.iter_mut()
    }

    /// Whether a batch can carry it. A receipt's start may lie far below its messages, or above them,
    /// if the broker had to correct the group's offset.
    pub(super) fn takes(&self, item: &Item) -> bool {
        let start = item.receipt.start;
        !self.is_unsupported
            && start <= item.offsets.first()
            && item.offsets.end() - start <= MAX_ACK_SPAN
    }

    pub(super) fn add(&mut self, item: Item, term: Term) {
        let entry = Entry {
            item,
            term,
            opaque: None,
        };
        self.messages += entry.messages();
        let pushed = self.entries.try_push(entry);
        debug_assert!(pushed.is_ok(), "only a host pops");
    }

    pub(super) fn poll(&mut self, caller: &mut Caller<'_, impl Effects>, wake: &mut Wake) {
        while !self.calls.is_full()
            && self.entries.iter().any(|entry| entry.opaque.is_none())
            && wake.reached(self.pace.not_before())
        {
            let (opaque, mut messages) = (caller.next_opaque(), 0);
            for entry in self.entries.iter_mut().filter(|it| it.opaque.is_none()) {
                if messages < MESSAGES_PER_BATCH {
                    (entry.opaque, messages) = (Some(opaque), messages + entry.messages());
                }
            }
            let request = PopRequest::BatchAck {
                source: caller.context.source(),
                entries: &Batch(&self.entries, opaque),
            };
            let sent = caller.effects.send(opaque, &Request::Pop(&request));
            // The broker syncs the batches before this one too, so all unanswered messages count.
            let grace = (self.messages.saturating_mul(SLOWEST_SYNC_MS))
                .min(caller.context.invisible_ms / WINDOW_DIVISOR);
            let call = caller.sent(opaque, Lane::Receipts, grace.into(), sent);
            let _ = self.calls.push(call);
        }
    }

    /// Returns `None` unless the request was one of these. What must go singly is passed to `singly`.
    pub(super) fn answered(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        opaque: i32,
        reply: Option<&PopReply>,
        mut singly: impl FnMut(&Item, Term),
    ) -> Option<()> {
        let index = self.calls.iter().position(|it| it.opaque() == opaque)?;
        let call = self.calls.swap_remove(index);
        let (now, code) = (caller.context.now, code_of(reply));
        self.is_unsupported |= code == Some(response::UNSUPPORTED);
        let is_failure = !matches!(code, Some(response::SUCCESS | response::UNSUPPORTED));
        if !is_failure {
            self.pace.succeed(0);
        } else if self.pace.fail(now) {
            caller.report_failure(Operation::Ack, reply);
        }
        let (mut kept, mut expired, before) = (0, 0, self.messages);
        for index in 0..self.entries.len() {
            let entry = &mut self.entries[index];
            let is_own = entry.opaque.take_if(|it| *it == opaque).is_some();
            if !is_own || (is_failure && now < entry.term.ends_at) {
                self.entries.swap(kept, index);
                kept += 1;
                continue;
            }
            self.messages -= entry.messages();
            if now >= entry.term.ends_at {
                expired += entry.messages();
            } else if code == Some(response::UNSUPPORTED) {
                singly(&entry.item, entry.term);
            }
        }
        self.entries.truncate(kept);
        if code == Some(response::SUCCESS) {
            let took_ms = now.saturating_sub(call.sent_at());
            self.note_speed(before - self.messages, took_ms, caller.context.invisible_ms);
        }
        if expired > 0 {
            caller.effects.report(Event::Expired { messages: expired });
        }
        Some(())
    }
}
