//! Failed messages. One stays unfinished until the broker holds a copy or a handler accepts it.

use super::{Event, Operation, Phase, Port, Queue, Scope};
use crate::machine::call::{Call, Wake};
use crate::machine::{MASTER, Millis, NEVER, Order, Storage};
use crate::storage::List;
use crate::wire::{Properties, Record, Reply, Request, code::response};

/// The pause after the broker took neither a send-back nor a copy.
const RESEND_PAUSE_MS: Millis = 5000;
const MAX_RESENDS_IN_FLIGHT: usize = 32;
/// A broker's default delay levels, which retries in place use too.
const LEVEL_SECONDS: [u16; 18] = [
    1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200,
];
const DEAD_LETTER_LEVEL: i32 = -1;

/// What a handler wants for a message that it did not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// Another attempt, at a delay level, or at the default for 0.
    Retry(u8),
    /// No other attempt.
    DeadLetter,
    /// It was not attempted, so nothing is counted and nothing is sent.
    Release,
}

/// A message that a handler did not finish.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Failure {
    pub offset: u64,
    pub commit_log_offset: u64,
    /// The count that the handler saw.
    pub reconsume_times: i32,
    pub wish: Wish,
    /// An entry of an inner batch has no commit log offset of its own to be sent back by.
    pub is_in_batch: bool,
}

/// The copy of a message that is published to the retry topic when a send-back will not do.
#[derive(Clone, Copy, Debug)]
pub struct Resend {
    /// The message's queue offset.
    pub offset: u64,
    reconsume_times: i32,
    max_reconsume_times: i32,
    delay_level: i32,
}

impl Resend {
    /// The request, given the message's record and its own uncompressed content.
    pub fn request<'a>(
        &self,
        (group, retry_topic): (&'a str, &'a str),
        origin_topic: &'a str,
        record: Record<'a>,
        (flag, body, properties): (i32, &'a [u8], Properties<'a>),
        sys_flag: i32,
    ) -> Request<'a> {
        let Self {
            reconsume_times,
            max_reconsume_times,
            delay_level,
            ..
        } = *self;
        Request::RetryCopy {
            group,
            retry_topic,
            record,
            flag,
            body,
            properties,
            sys_flag,
            origin_topic,
            reconsume_times,
            max_reconsume_times,
            delay_level,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    SendBack,
    Copy,
    Redeliver,
}

pub(super) struct Failed {
    failure: Failure,
    step: Step,
    due: Millis,
    /// It was never delivered, so the driver holds nothing of it.
    is_undeliverable: bool,
    pub(super) call: Option<Call<u8>>,
}

impl Failed {
    fn first_resend(&self) -> Step {
        if self.failure.is_in_batch {
            Step::Copy
        } else {
            Step::SendBack
        }
    }
}

impl<S: Storage> Queue<S> {
    /// A handler did not finish a message. [`Port::redeliver`] or [`Port::forget`] follows, unless
    /// the tenure ends first.
    pub fn handle_failure(
        &mut self,
        scope: &Scope<'_>,
        tenure: u32,
        mut failure: Failure,
        port: &mut impl Port,
    ) {
        if !self.counts(tenure) || !self.progress.contains(failure.offset) {
            return;
        }
        let settings = scope.settings;
        let is_spent = failure.reconsume_times >= settings.retry_limit();
        let pause = match failure.wish {
            Wish::Release => Some(settings.suspend_ms),
            Wish::Retry(level) if settings.retries_in_place() && !is_spent => {
                let index = usize::from(level).min(LEVEL_SECONDS.len()).checked_sub(1);
                let seconds = index.and_then(|index| LEVEL_SECONDS.get(index));
                Some(seconds.map_or(settings.suspend_ms, |&seconds| Millis::from(seconds) * 1000))
            }
            Wish::Retry(_) if !is_spent => None,
            Wish::Retry(_) | Wish::DeadLetter if settings.broadcast => {
                port.report(Event::GaveUp {
                    offset: failure.offset,
                });
                self.progress.finish(failure.offset..failure.offset + 1);
                return port.forget(failure.offset);
            }
            Wish::Retry(_) | Wish::DeadLetter => {
                failure.wish = Wish::DeadLetter;
                None
            }
        };
        let due = scope.now.saturating_add(pause.unwrap_or(0));
        let mut failed = Failed {
            failure,
            step: Step::Redeliver,
            due,
            is_undeliverable: false,
            call: None,
        };
        if pause.is_none() {
            failed.step = failed.first_resend();
        }
        if self.failures.try_push(failed).is_err() {
            // `screen` keeps one place free, so only a driver that fails several at once gets here.
            self.redeliver(failure.offset, failure.reconsume_times, port);
        }
    }

    fn redeliver(&mut self, offset: u64, reconsume_times: i32, port: &mut impl Port) {
        if port.holds_messages() {
            return port.redeliver(offset, reconsume_times);
        }
        // What follows the message is delivered again too, so its failures no longer count.
        let is_void = |failed: &Failed| failed.failure.offset >= offset;
        while let Some(index) = self.failures.iter().position(is_void) {
            self.failures.remove(index);
        }
        self.progress.rewind(offset);
        self.pulls.end_tenure();
        self.pulls.halted_at = None;
    }

    pub(super) fn note_undeliverable(&mut self, failure: Failure) {
        let failed = Failed {
            failure,
            step: Step::SendBack,
            due: 0,
            is_undeliverable: true,
            call: None,
        };
        // `screen` made sure of the room. Without it the offset would stay unfinished, which is safe.
        let _ = self.failures.try_push(failed);
    }

    /// Whether a drain has failed messages that are worth waiting for.
    pub(super) fn has_failures_to_finish(&self, scope: &Scope<'_>) -> bool {
        self.failures.iter().any(|failed| {
            failed.call.is_some()
                || (failed.step == Step::Redeliver && self.may_redeliver(scope, failed))
        })
    }

    /// A drain retries in place only where later messages have overtaken, and would else be repeated.
    fn may_redeliver(&self, scope: &Scope<'_>, failed: &Failed) -> bool {
        let is_overtaken = match scope.settings.order {
            Order::PerKey => true,
            Order::Concurrent => scope.settings.broadcast,
            // Tickets let later messages finish first.
            Order::Serial => {
                let span = self.progress.cursor() - self.progress.committable();
                scope.settings.broadcast && span > self.progress.len()
            }
            Order::Orderly => false,
        };
        self.phase == Phase::Running || (is_overtaken && failed.failure.wish != Wish::Release)
    }

    pub(super) fn poll_failures(
        &mut self,
        scope: &Scope<'_>,
        wake: &mut Wake,
        port: &mut impl Port,
    ) {
        let mut in_flight = self
            .failures
            .iter()
            .filter(|failed| failed.call.is_some())
            .count();
        let mut index = 0;
        while let Some(failed) = self.failures.get(index) {
            let (failure, step) = (failed.failure, failed.step);
            let is_due = failed.call.is_none() && wake.reached(failed.due);
            if is_due && step == Step::Redeliver && self.may_redeliver(scope, failed) {
                self.failures.remove(index);
                let attempted = i32::from(failure.wish != Wish::Release);
                self.redeliver(
                    failure.offset,
                    failure.reconsume_times.saturating_add(attempted),
                    port,
                );
                continue;
            }
            let may_send = is_due && step != Step::Redeliver && in_flight < MAX_RESENDS_IN_FLIGHT;
            let sent = (may_send && self.progress.contains(failure.offset))
                .then(|| self.resend(scope, &failure, step, port));
            if let Some(failed) = self.failures.get_mut(index) {
                in_flight += usize::from(sent.is_some());
                failed.call = failed.call.or(sent);
                wake.at(failed.call.map_or(NEVER, |call| call.deadline));
            }
            index += 1;
        }
    }

    fn resend(
        &mut self,
        scope: &Scope<'_>,
        failure: &Failure,
        step: Step,
        port: &mut impl Port,
    ) -> Call<u8> {
        let max_reconsume_times = scope.settings.retry_limit();
        let delay_level = match failure.wish {
            Wish::Retry(level) => i32::from(level),
            Wish::DeadLetter | Wish::Release => DEAD_LETTER_LEVEL,
        };
        if step == Step::SendBack {
            let request = Request::SendBack {
                group: scope.group,
                origin_topic: scope.subscription.topic,
                commit_log_offset: failure.commit_log_offset,
                delay_level,
                max_reconsume_times,
            };
            return self.call(scope, MASTER, &request, port);
        }
        let count = failure.reconsume_times.max(0);
        let resend = Resend {
            offset: failure.offset,
            reconsume_times: count.saturating_add(1),
            // We decide what is a dead letter, since 4.9 and 5.x draw that line one attempt apart.
            max_reconsume_times: if delay_level == DEAD_LETTER_LEVEL {
                0
            } else {
                i32::MAX
            },
            delay_level: if delay_level == 0 {
                count.saturating_add(3)
            } else {
                delay_level.max(0)
            },
        };
        let opaque = self.next_opaque();
        let sent = port.resend(opaque, &resend);
        Call::new(
            opaque,
            MASTER,
            scope.now,
            scope.settings.request_timeout_ms,
            sent,
        )
    }

    pub(super) fn resend_answered(
        &mut self,
        scope: &Scope<'_>,
        opaque: i32,
        reply: &Reply,
        port: &mut impl Port,
    ) {
        let awaits = |failed: &Failed| failed.call.is_some_and(|call| call.opaque == opaque);
        let Some((index, failed)) = self
            .failures
            .iter_mut()
            .enumerate()
            .find(|(_, failed)| awaits(failed))
        else {
            return;
        };
        failed.call = None;
        let is_copy = failed.step == Step::Copy;
        // These errors say that the copy is stored, though not yet flushed or replicated.
        if reply.code == response::SUCCESS
            || (is_copy
                && matches!(
                    reply.code,
                    response::FLUSH_DISK_TIMEOUT..=response::FLUSH_SLAVE_TIMEOUT
                ))
        {
            let offset = self.failures.remove(index).failure.offset;
            self.progress.finish(offset..offset + 1);
            return port.forget(offset);
        }
        let is_held = port.holds_messages() && !failed.is_undeliverable;
        if !is_copy && is_held {
            failed.step = Step::Copy;
        } else {
            // Another copy needs the message, which only a redelivery brings back.
            let is_dead = failed.failure.wish == Wish::DeadLetter;
            failed.step = if !is_copy || (is_dead && is_held) {
                failed.first_resend()
            } else {
                Step::Redeliver
            };
            failed.due = scope.now + RESEND_PAUSE_MS;
        }
        let operation = if is_copy {
            Operation::RetryCopy
        } else {
            Operation::SendBack
        };
        port.report(Event::Failed {
            operation,
            code: reply.code,
        });
    }
}
