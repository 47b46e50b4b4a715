//! Failed messages. One stays unfinished until a handler accepts it, or a copy of it lies where the
//! group will read it.
//!
//! We send that copy ourselves. A send-back, which has the broker make it, names the message by its
//! commit log offset, which compacted, tiered and static topics rewrite. It also picks a retry queue
//! by the group's settings, whether the retry topic has that queue or not.
//!
//! ```text
//! Copy ─ the broker refuses the message → Reduced ─ again → Notice
//!   ├─ we do not hold it → SendBack ─ refused, or not possible ──┘
//!   └─ the broker is away, or has no retry queue → Redeliver
//! ```

use super::agenda::{Agenda, Timed};
use super::caller::{Caller, Server, code_of};
use super::effects::{Context, Effects, Event, Operation, Uncopied};
use crate::call::{Call, MASTER, Millis, Unsent, Wake};
pub use crate::disposition::Disposition;
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Extent, HAS_OS, Origin, RecordHead, Reply, Request, RetryCopy, TopicKind};

/// The pause after a broker did not store a copy.
const RESEND_PAUSE_MS: Millis = 5000;
const MAX_COPIES_IN_FLIGHT: usize = 32;
/// The pause while the connection is busy writing earlier copies.
const BUSY_PAUSE_MS: Millis = 5;
/// A large copy has the time that it needs at this rate, on top of the time-out: 32 KB/s.
const SLOWEST_BYTES_PER_MS: u32 = 32;

/// A message that a handler did not finish.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Failure {
    pub offset: u64,
    /// `None` for an entry of an inner batch, which has none of its own to be sent back by.
    pub commit_log_offset: Option<u64>,
    /// The count that the handler saw.
    pub reconsume_times: i32,
    pub disposition: Disposition,
    pub body_bytes: u32,
}

impl Failure {
    /// The failure of the message at `offset`, which is or lies in the record with this head.
    pub fn new(head: &RecordHead, offset: u64, disposition: Disposition) -> Self {
        Self {
            offset,
            commit_log_offset: (!head.is_inner_batch()).then_some(head.commit_log_offset),
            reconsume_times: head.reconsume_times,
            disposition,
            body_bytes: head.body_len as u32,
        }
    }

    /// The delay level of its next attempt. A dead letter has none.
    fn level(&self) -> Option<i32> {
        self.disposition.level(self.reconsume_times)
    }

    /// Firmware postpones nothing, and links no code for it.
    #[inline(always)]
    pub(super) fn is_postponed(&self) -> bool {
        HAS_OS && self.disposition == Disposition::Postpone
    }

    fn delay_ms(&self) -> Millis {
        self.disposition.delay_ms(self.reconsume_times).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Copy(Extent),
    SendBack,
    /// To a handler again. `counts` if the failed attempt is added to the message's count.
    Redeliver {
        counts: bool,
    },
}

pub(super) struct Failed {
    failure: Failure,
    step: Step,
    due: Millis,
    /// Its copy waits its turn on a busy connection.
    is_queued: bool,
    call: Option<Call<Server>>,
}

impl Timed for Failed {
    fn due(&self) -> (Millis, u64) {
        (self.due, self.failure.offset)
    }
}

impl Failed {
    fn is_redelivery(&self) -> bool {
        matches!(self.step, Step::Redeliver { .. })
    }

    /// The broker will never store what was tried, so less is tried, as a dead letter. A message
    /// that has not failed stays where it is instead.
    fn reduce(&mut self, now: Millis) {
        if self.failure.is_postponed() {
            return self.redeliver_at(now + RESEND_PAUSE_MS, false);
        }
        self.failure.disposition = Disposition::DeadLetter;
        self.step = Step::Copy(match self.step {
            Step::Copy(Extent::Whole) => Extent::Reduced,
            _ => Extent::Notice,
        });
    }

    fn redeliver_at(&mut self, due: Millis, counts: bool) {
        (self.step, self.due) = (Step::Redeliver { counts }, due);
    }

    /// Sends the copy or send-back, or moves on to the step that takes its place.
    #[cfg_attr(target_os = "none", inline(never))]
    fn send(&mut self, caller: &mut Caller<'_, impl Effects>) {
        let (context, failure) = (caller.context, self.failure);
        let delay_level = failure.level();
        self.is_queued = false;
        let retry_queue = match context.retry_queues {
            Some(0) if delay_level.is_some() => {
                return self
                    .redeliver_at(context.now + failure.delay_ms(), !failure.is_postponed());
            }
            Some(queues) => (failure.offset as u32).checked_rem(queues),
            // Any retry topic that has a queue has this one.
            None => Some(0),
        };
        let own_log_offset = failure
            .commit_log_offset
            .filter(|_| context.kind != TopicKind::Compacted && !context.is_static());
        // Without a retry queue a broker answers a send-back with success, and stores nothing.
        let commit_log_offset = retry_queue.and(own_log_offset);
        let extent = match (self.step, commit_log_offset, delay_level) {
            (Step::Copy(extent), ..) => extent,
            (_, Some(commit_log_offset), _) => {
                let request = Request::SendBack {
                    group: context.group,
                    origin_topic: context.subscription.topic,
                    commit_log_offset,
                    delay_level: delay_level.unwrap_or(-1),
                    max_reconsume_times: i32::MAX,
                };
                return self.call = Some(caller.call(Server::MASTER, &request));
            }
            (_, None, Some(_)) => return self.redeliver_at(context.now + RESEND_PAUSE_MS, false),
            (_, None, None) => return self.reduce(context.now),
        };
        let copy = RetryCopy {
            group: context.group,
            retry_queue,
            origin: Origin {
                topic: context.subscription.topic,
                broker: context.broker,
                queue_id: context.queue_id,
                offset: failure.offset,
                has_offset_id: own_log_offset.is_some(),
            },
            content: None,
            extent,
            reconsume_times: (failure.reconsume_times.max(0))
                .saturating_add((!failure.is_postponed()).into()),
            delay_level,
        };
        let opaque = caller.opaques.next_odd();
        let sent = match (caller.effects.send_copy(opaque, &copy), extent) {
            (Ok(()), _) => Ok(()),
            (Err(Uncopied::Unsent), _) => Err(Unsent),
            (Err(Uncopied::Busy), _) => {
                return (self.is_queued, self.due) = (true, context.now + BUSY_PAUSE_MS);
            }
            (Err(_), Extent::Notice) => {
                caller
                    .effects
                    .send(MASTER, opaque, &Request::RetryCopy(&copy))
            }
            (Err(Uncopied::NotHeld), Extent::Whole) => return self.step = Step::SendBack,
            (Err(_), _) => return self.reduce(context.now),
        };
        let grace = failure.body_bytes / SLOWEST_BYTES_PER_MS;
        self.call = Some(caller.sent(opaque, Server::MASTER, grace.into(), sent));
    }
}

/// One queue's failed messages that are not yet dealt with.
pub(super) struct Retries<S: Storage> {
    /// On a host, only the copies that are in flight or wait for the connection, so that no step has
    /// to look at every failure. Firmware has few, and keeps them all here.
    table: S::Failures<Failed>,
    /// On a host, the other copies, and the messages that wait for a handler.
    copies: Agenda<S::OnHost<Failed>>,
    redeliveries: Agenda<S::OnHost<Failed>>,
    /// The message whose copy was last not stored, and how many in a row were not.
    unstored: Option<(u64, u8)>,
}

impl<S: Storage> Default for Retries<S> {
    fn default() -> Self {
        Self {
            table: Default::default(),
            copies: Default::default(),
            redeliveries: Default::default(),
            unstored: None,
        }
    }
}

impl<S: Storage> Retries<S> {
    pub(super) fn clear(&mut self) {
        self.table.truncate(0);
        (self.copies, self.redeliveries, self.unstored) = Default::default();
    }

    pub(super) fn has_room(&self) -> bool {
        self.table.len() < self.table.limit()
    }

    /// The message whose copy was last not stored, if that was not the first in a row.
    pub(super) fn keeps_failing_at(&self) -> Option<u64> {
        let (offset, times) = self.unstored?;
        (times > 1).then_some(offset)
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Call<Server>> {
        self.table.iter().filter_map(|failed| failed.call.as_ref())
    }

    pub(super) fn lose_calls_to(&mut self, server: Server) {
        let calls = self
            .table
            .iter_mut()
            .filter_map(|failed| failed.call.as_mut());
        calls.for_each(|call| call.lose_if_to(server));
    }

    /// Whether a drain has something to wait for. `may_redeliver` as for [`Retries::take_due`].
    pub(super) fn is_busy(&self, may_redeliver: &dyn Fn(Disposition) -> bool) -> bool {
        let waiting: &[Failed] = if S::IS_HOST {
            self.redeliveries.items()
        } else {
            &[]
        };
        self.table.iter().chain(waiting).any(|failed| {
            failed.call.is_some()
                || failed.is_queued
                || (failed.is_redelivery() && may_redeliver(failed.failure.disposition))
        })
    }

    /// Notes a failure, whose disposition is within the retry limit. Returns whether there was room.
    pub(super) fn add(&mut self, context: &Context<'_>, failure: Failure) -> bool {
        let mut failed = Failed {
            failure,
            step: Step::Copy(Extent::Whole),
            due: 0,
            is_queued: false,
            call: None,
        };
        let after_pause = context
            .now
            .saturating_add(context.settings.tuning().suspend_ms);
        match failure.disposition {
            Disposition::Release => failed.redeliver_at(after_pause, false),
            Disposition::Retry(_) | Disposition::DeadLetter
                if !context.settings.retries_in_place() => {}
            Disposition::Retry(0) => failed.redeliver_at(after_pause, true),
            Disposition::Retry(_) => failed.redeliver_at(context.now + failure.delay_ms(), true),
            Disposition::DeadLetter | Disposition::Postpone => {}
        }
        if S::IS_HOST {
            self.shelve(failed);
            return true;
        }
        self.table.try_push(failed).is_ok()
    }

    fn shelve(&mut self, failed: Failed) {
        match failed.is_redelivery() {
            true => self.redeliveries.add(failed),
            false => self.copies.add(failed),
        }
    }

    /// Forgets the failures at or above `offset`.
    pub(super) fn forget_from(&mut self, offset: u64) {
        let is_void = |failed: &Failed| failed.failure.offset >= offset;
        while let Some(index) = self.table.iter().position(is_void) {
            self.table.remove(index);
        }
        if S::IS_HOST {
            self.copies.retain(|failed| !is_void(failed));
            self.redeliveries.retain(|failed| !is_void(failed));
        }
    }

    /// Takes a message whose next attempt is due, with the count that it then has.
    pub(super) fn take_due(
        &mut self,
        may_redeliver: &dyn Fn(Disposition) -> bool,
        wake: &mut Wake,
    ) -> Option<(u64, i32)> {
        let may_run =
            |failed: &Failed| failed.is_redelivery() && may_redeliver(failed.failure.disposition);
        let Failed { failure, step, .. } = if S::IS_HOST {
            // Only a drain forbids an attempt, and the tenure ends with the drain. So the message is
            // not kept for later.
            core::iter::from_fn(|| self.redeliveries.take_due(wake)).find(may_run)?
        } else {
            let is_due = |failed: &Failed| may_run(failed) && wake.reached(failed.due);
            let index = self.table.iter().position(is_due)?;
            self.table.remove(index)
        };
        let counts = step == Step::Redeliver { counts: true };
        Some((
            failure.offset,
            failure.reconsume_times.saturating_add(counts.into()),
        ))
    }

    /// Sends the copies that are due, of the messages below `cursor`.
    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        cursor: u64,
        wake: &mut Wake,
    ) {
        let mut index = 0;
        loop {
            if S::IS_HOST && index == self.table.len() && index < MAX_COPIES_IN_FLIGHT {
                let mut due = core::iter::from_fn(|| self.copies.take_due(wake));
                if let Some(failed) = due.find(|failed| failed.failure.offset < cursor) {
                    let _ = self.table.try_push(failed);
                }
            }
            let Some(failed) = self.table.get_mut(index) else {
                return;
            };
            while failed.call.is_none()
                && !failed.is_redelivery()
                && failed.failure.offset < cursor
                && wake.reached(failed.due)
            {
                failed.send(caller);
            }
            failed.call.inspect(|call| call.watch(wake));
            if S::IS_HOST && failed.call.is_none() && !failed.is_queued {
                let failed = self.table.remove(index);
                self.shelve(failed);
            } else {
                index += 1;
            }
        }
    }

    /// Takes the reply to a copy or send-back, and returns the offset that it finishes.
    pub(super) fn answered(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        reply: Option<&Reply>,
        effects: &mut impl Effects,
    ) -> Option<u64> {
        let awaits = |failed: &Failed| failed.call.is_some_and(|call| call.opaque() == opaque);
        let index = self.table.iter().position(awaits)?;
        let failed = self.table.get_mut(index)?;
        let (failure, step, code) = (failed.failure, failed.step, code_of(reply));
        let (offset, disposition) = (failure.offset, failure.disposition);
        failed.call = None;
        // These errors say that the copy is stored, though not yet flushed or replicated.
        let is_stored = matches!(
            code,
            Some(response::SUCCESS | response::FLUSH_DISK_TIMEOUT..=response::FLUSH_SLAVE_TIMEOUT)
        );
        if is_stored {
            self.table.remove(index);
            self.unstored = None;
            if disposition == Disposition::DeadLetter {
                let is_whole = matches!(step, Step::SendBack | Step::Copy(Extent::Whole));
                effects.report(Event::DeadLettered { offset, is_whole });
            }
            return Some(offset);
        }
        let is_whole_copy = step == Step::Copy(Extent::Whole);
        // A 5.x broker stores an empty body only as part of a batch, and fails on its copy with a
        // general error.
        let is_hopeless = reply.is_some_and(|reply| reply.refuses_message)
            || (is_whole_copy && failure.body_bytes == 0 && code == Some(response::SYSTEM_ERROR));
        if is_hopeless && step != Step::Copy(Extent::Notice) {
            failed.reduce(context.now);
            return None;
        }
        failed.due = context.now + RESEND_PAUSE_MS;
        // A handler may succeed while the broker is away. Such an attempt is not counted, or an outage
        // would use up hours of retries in a minute. Firmware needs it to get the message back.
        if is_whole_copy && (disposition != Disposition::DeadLetter || !effects.holds_messages()) {
            failed.step = Step::Redeliver { counts: false };
        }
        let times = self.unstored.map_or(0, |(_, times)| times);
        self.unstored = Some((offset, times.saturating_add(1)));
        effects.report(Event::Failed {
            operation: match step {
                Step::SendBack => Operation::SendBack,
                _ => Operation::RetryCopy,
            },
            code,
        });
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::rig::{Rig, reply};
    use crate::tables::Host;

    fn failed(disposition: Disposition) -> (Rig, Retries<Host>) {
        let (mut rig, mut retries) = (Rig::new(), Retries::default());
        let failure = Failure {
            offset: 7,
            commit_log_offset: Some(700),
            reconsume_times: 1,
            disposition,
            body_bytes: 1 << 20,
        };
        assert!(rig.with(|caller, _| retries.add(caller.context, failure)));
        (rig, retries)
    }

    /// Sends what is due, and has the broker answer. Returns the offset that this finishes.
    fn step(retries: &mut Retries<Host>, rig: &mut Rig, answer: Option<Reply>) -> Option<u64> {
        rig.with(|caller, wake| {
            retries.poll(caller, 8, wake);
            retries.answered(
                caller.context,
                caller.effects.opaque,
                answer.as_ref(),
                caller.effects,
            )
        })
    }

    #[test]
    fn a_refused_copy_shrinks_to_a_dead_letter() {
        let (mut rig, mut retries) = failed(Disposition::Retry(0));
        let refusal = Reply {
            refuses_message: true,
            ..reply(response::MESSAGE_ILLEGAL)
        };
        assert_eq!(step(&mut retries, &mut rig, Some(refusal)), None);
        assert_eq!(step(&mut retries, &mut rig, Some(refusal)), None);
        assert_eq!(
            step(&mut retries, &mut rig, Some(reply(response::SUCCESS))),
            Some(7)
        );
        assert_eq!(
            rig.sent(),
            "copy Whole at Some(4), copy Reduced at None, copy Notice at None"
        );
        assert_eq!(
            rig.log().events,
            [Event::DeadLettered {
                offset: 7,
                is_whole: false
            }]
        );
    }

    #[test]
    fn without_an_answer_the_handler_gets_it_again_uncounted() {
        let (mut rig, mut retries) = failed(Disposition::Retry(0));
        assert_eq!(step(&mut retries, &mut rig, None), None);
        rig.with(|caller, wake| retries.poll(caller, 8, wake));
        let mut due_at = |now| retries.take_due(&|_| true, &mut Wake::new(now));
        assert_eq!((due_at(5999), due_at(6000)), (None, Some((7, 1))));
    }

    #[test]
    fn a_message_that_is_not_held_is_sent_back() {
        let (mut rig, mut retries) = failed(Disposition::DeadLetter);
        rig.log().uncopied = Some(Uncopied::NotHeld);
        assert_eq!(
            step(&mut retries, &mut rig, Some(reply(response::SUCCESS))),
            Some(7)
        );
        assert_eq!(rig.sent(), "send back");
    }

    #[test]
    fn a_large_copy_waits_for_a_busy_connection_and_gets_more_time() {
        let (mut rig, mut retries) = failed(Disposition::Retry(2));
        rig.log().uncopied = Some(Uncopied::Busy);
        rig.with(|caller, wake| retries.poll(caller, 8, wake));
        assert!(retries.is_busy(&|_| false));
        rig.log().uncopied = None;
        rig.now += BUSY_PAUSE_MS;
        rig.with(|caller, wake| retries.poll(caller, 8, wake));
        assert_eq!(rig.sent(), "copy Whole at Some(2)");
        assert_eq!(
            retries.calls().next().unwrap().deadline(),
            rig.now + 3000 + 32_768
        );
    }
}
