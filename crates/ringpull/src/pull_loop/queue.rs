//! One queue on a loop: its machine, its deliveries, and what passes between the two.
//!
//! A delivery's sequence number is its queue offset.

use std::sync::Arc;

use ringpull_core::unstable::pull::{Body, Context, Disposition, Ending, Failure};
use ringpull_core::unstable::wire::{RecordHead, Reply, Subscription};
use ringpull_core::unstable::{Host, Millis, Queue};
use ringpull_core::{Order, Stall};

use super::effects::{LoopEffects, QueueEffects};
use super::incoming::Payload;
use super::intake::Intake;
use super::prefetch::prefetch;
use super::schedule::{Load, Schedule};
use crate::base::config::Config;
use crate::delivery::deliveries::Deliveries;
use crate::delivery::order::{KeyFunction, OrderState};
use crate::delivery::outcomes::Outcomes;
use crate::handoff::message::Message;
use crate::handoff::reply::Tenure;
use crate::handoff::state::Stage;
use crate::mail::QueueSpec;
use crate::observe::stats::{Counts, QueueSnapshot};

pub(super) struct OwnedQueue {
    machine: Queue<Host>,
    config: Arc<Config>,
    spec: QueueSpec,
    deliveries: Deliveries,
    /// How many queues of the retry topic the group reads on this broker, if that is known.
    retry_queues: Option<u32>,
    /// Replies that came before their turn, by `opaque`.
    held: Vec<(i32, Payload)>,
    /// The size of the last reply, which the next is likely to have too.
    reply_bytes: usize,
    /// The average size of that reply's records.
    record_bytes: usize,
    /// The lowest unfinished offset, and since when it is that.
    oldest: Option<(u64, Millis)>,
}

impl OwnedQueue {
    pub(super) fn new(config: Arc<Config>, spec: QueueSpec, key_of: &KeyFunction) -> Self {
        Self {
            machine: Queue::new(spec.slot),
            deliveries: Deliveries::new(OrderState::new(config.machine.order, key_of)),
            config,
            spec,
            retry_queues: None,
            held: Vec::new(),
            reply_bytes: 0,
            record_bytes: 0,
            oldest: None,
        }
    }

    pub(super) fn broker(&self) -> u16 {
        self.spec.key.broker
    }

    pub(super) fn reply_bytes(&self) -> usize {
        self.reply_bytes
    }

    pub(super) fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    /// Its slot has been assigned again, to the same queue or another.
    pub(super) fn respecify(&mut self, spec: QueueSpec) {
        (self.spec, *self.deliveries.counts()) = (spec, Counts::default());
    }

    /// See [`LoopCommand::RetryQueues`](crate::mail::LoopCommand::RetryQueues).
    pub(super) fn set_retry_queues(&mut self, by_broker: &[(u16, u32)]) {
        let ours = by_broker.iter().find(|it| it.0 == self.broker());
        self.retry_queues = ours.map(|&(_, queues)| queues);
    }

    /// Lends the machine, with what it may read and what it acts through.
    pub(super) fn drive<T>(
        &mut self,
        outer: &mut LoopEffects,
        act: impl FnOnce(&mut Queue<Host>, &Context<'_>, &mut QueueEffects<'_>) -> T,
    ) -> T {
        let (config, spec) = (&*self.config, &self.spec);
        let context = Context {
            now: outer.now,
            settings: &config.machine,
            client_id: &config.identity.client_id,
            group: &config.identity.group,
            retry_topic: &config.identity.retry_topic,
            kind: spec.kind,
            queue_id: spec.key.id,
            retry_queues: self.retry_queues,
            subscription: Subscription {
                topic: spec.queue.wire_topic(),
                expression: &spec.expression,
                sql: spec.is_sql,
                version: spec.version,
            },
            broker: spec.queue.broker(),
            replicas: outer.links.replicas(spec.key.broker),
        };
        let mut effects = QueueEffects {
            outer,
            config,
            spec,
            deliveries: &mut self.deliveries,
            known_end: self.machine.known_end(),
        };
        act(&mut self.machine, &context, &mut effects)
    }

    pub(super) fn handle_reply(
        &mut self,
        opaque: i32,
        reply: &Reply,
        payload: Payload,
        outer: &mut LoopEffects,
    ) {
        let metrics = &*self.spec.metrics;
        prefetch(metrics);
        self.deliveries
            .tenure()
            .inspect(|it| prefetch::<Tenure>(it));
        outer.stopwatch.note_reply(opaque, &metrics.recorder);
        if reply.next_offset.is_some() {
            self.deliveries.counts().pulled_at = outer.now;
        }
        match self.drive(outer, |machine, context, effects| {
            machine.handle_reply(context, opaque, reply, effects)
        }) {
            Body::Ignore => payload.discard(&mut outer.buffers),
            Body::Hold => self.held.push((opaque, payload)),
            Body::Facts(mut reader) => {
                let facts = reader.feed(&mut payload.bytes()).ok().and(reader.facts());
                payload.discard(&mut outer.buffers);
                self.drive(outer, |machine, context, effects| {
                    machine.handle_facts(context, opaque, facts, effects)
                });
            }
            Body::FirstRecord => {
                let head = RecordHead::parse(payload.bytes());
                payload.discard(&mut outer.buffers);
                if let Ok(head) = head {
                    self.drive(outer, |machine, context, effects| {
                        machine.handle_first_record(context.now, opaque, &head, effects)
                    });
                }
            }
            Body::Records => self.accept(payload, outer),
        }
        while !self.held.is_empty()
            && let Some(opaque) = self.machine.next_held()
        {
            let index = self.held.iter().position(|(held, _)| *held == opaque);
            let payload = index.map(|index| self.held.swap_remove(index).1);
            self.accept(payload.unwrap_or_default(), outer);
        }
    }

    /// Unpacks the records of the reply that is next in line, and hands its messages on.
    fn accept(&mut self, mut payload: Payload, outer: &mut LoopEffects) {
        let is_paused = outer.mail.is_paused();
        self.drive(outer, |machine, context, effects| {
            let mut intake = Intake {
                machine,
                context,
                effects,
            };
            let ending = match &mut payload.records {
                Some(records) if !is_paused => intake.unpack(records.get_mut(), payload.is_cut),
                // To the machine, records that are dropped are a reply cut short. It pulls them again.
                _ => Ending::Cut,
            };
            machine.end_reply(context, ending, effects);
        });
        let Some(mut records) = payload.records else {
            return;
        };
        let reply = records.get_mut();
        let messages = reply.entries.len();
        self.reply_bytes = reply.filled + reply.decompressed.len();
        if messages == 0 {
            return outer.buffers.put(records);
        }
        self.record_bytes = reply.filled / messages;
        reply.tenure = self.deliveries.tenure().cloned();
        reply.probe = (outer.stopwatch).probe(outer.now, messages, &self.spec.metrics.recorder);
        outer.new_messages += messages;
        let reply = outer.buffers.share(records);
        self.deliveries.add(reply, &mut outer.jobs);
    }

    /// Gives handlers' answers to the machine, and returns whether there were any.
    pub(super) fn collect(
        &mut self,
        everywhere: bool,
        outcomes: &mut Outcomes,
        outer: &mut LoopEffects,
    ) -> bool {
        (self.deliveries).collect(everywhere, outcomes, &mut outer.jobs, &mut outer.buffers);
        if outcomes.is_empty() {
            return false;
        }
        self.deliveries.counts().consumed_at = outer.now;
        let tenure = self.machine.tenure();
        for offsets in outcomes.finished.drain(..) {
            self.machine.handle_finished(tenure, offsets);
        }
        for (offset, stage) in outcomes.failed.drain(..) {
            // An earlier failure may have ended the tenure, and dropped the message.
            if let Some(failure) = self
                .deliveries
                .message(offset)
                .map(|it| failure(&it, stage))
            {
                self.drive(outer, |machine, context, effects| {
                    machine.handle_failure(context, tenure, failure, effects)
                });
            }
        }
        true
    }

    /// Finds what nobody announces: progress within a long job, and attempts that take too long.
    /// Returns whether the machine should be polled.
    pub(super) fn sweep(&mut self, outcomes: &mut Outcomes, outer: &mut LoopEffects) -> bool {
        if self.config.workers.is_some() {
            (self.deliveries).enforce_timeout(outer.now, self.config.consume_timeout);
        }
        let has_outcomes = self.collect(true, outcomes, outer);
        self.deliveries.copy_stragglers(&mut outer.buffers);
        has_outcomes || self.machine.stall().is_some()
    }

    /// Lets the machine do what is due, within what `schedule` allows, and tells it the result.
    pub(super) fn poll(&mut self, schedule: &mut Schedule, outer: &mut LoopEffects) {
        let (slot, now) = (self.spec.slot, outer.now);
        let held = self.held.iter().filter_map(|(_, it)| it.records.as_ref());
        let bytes = self.deliveries.bytes() + held.map(|it| it.get().charged).sum::<usize>();
        let (budget, is_paused) = (outer.buffers.budget(), outer.mail.is_paused());
        let allowance = schedule.allowance(slot, is_paused, bytes, self.reply_bytes, budget);
        self.machine.set_limits(schedule.limits(self.record_bytes));
        let mut wake_at = self.drive(outer, |machine, context, effects| {
            machine.poll(context, allowance, effects)
        });
        for (_, payload) in self.held.extract_if(.., |it| !self.machine.holds(it.0)) {
            payload.discard(&mut outer.buffers);
            // That memory may be what the machine is waiting for.
            wake_at = wake_at.min(now + 1);
        }
        self.deliveries.dispatch_in_order(&mut outer.jobs);
        if !self.write_snapshot(now) {
            wake_at = wake_at.min(now + 1);
        }
        let (stall, end) = (self.machine.stall(), self.machine.known_end());
        let is_behind = self
            .machine
            .progress()
            .is_some_and(|it| Some(it.cursor()) < end);
        let needs_answers = self.config.machine.order != Order::Concurrent
            || matches!(
                stall,
                Some(Stall::Backlog | Stall::BudgetSpent | Stall::Draining)
            );
        let load = Load {
            backlogged: (stall.is_none() && is_behind).into(),
            pulls_in_flight: self.machine.pulls_in_flight(),
            awaiting_handlers: (self.has_deliveries() && needs_answers).into(),
        };
        schedule.update(slot, wake_at, self.has_deliveries(), load);
    }

    /// Returns false if a reader was in the way.
    fn write_snapshot(&mut self, now: Millis) -> bool {
        let progress = self.machine.progress();
        let lowest = progress.and_then(|progress| progress.lowest());
        if lowest != self.oldest.map(|(offset, _)| offset) {
            self.oldest = lowest.map(|offset| (offset, now));
        }
        self.spec.metrics.try_write(QueueSnapshot {
            committed: self.machine.committed(),
            finished: progress.map(|progress| progress.committable()),
            lag: self.machine.lag(),
            faults: self.machine.faults(),
            cursor: progress.map(|progress| progress.cursor()),
            end: self.machine.known_end(),
            in_flight: progress.map_or(0, |progress| progress.len()),
            bytes: self.deliveries.bytes(),
            oldest: self.oldest,
            stall: self.machine.stall(),
            locked_at: self.machine.locked_at(),
            counts: *self.deliveries.counts(),
        })
    }
}

/// What the machine must know of a message that a handler's answer left in `stage`.
fn failure(message: &Message<'_>, stage: Stage) -> Failure {
    let record = message.record();
    Failure {
        offset: message.queue_offset(),
        commit_log_offset: (!record.is_inner_batch()).then(|| record.commit_log_offset()),
        reconsume_times: message.raw_reconsume_times(),
        disposition: match stage {
            Stage::Retry(level) => Disposition::Retry(level),
            Stage::DeadLetter => Disposition::DeadLetter,
            _ => Disposition::Release,
        },
        body_bytes: message.body().len() as u32,
    }
}
