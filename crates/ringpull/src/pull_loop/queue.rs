//! One queue on a loop: its machine, its deliveries, and what passes between the two.
//!
//! A delivery's sequence number is its queue offset.

use std::sync::Arc;

use ringpull_core::unstable::pull::{
    Allowance, Body, Context, Disposition, Ending, Failure, SeekFailure,
};
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{RecordHead, Reply, Subscription, TopicKind, make_logical};
use ringpull_core::unstable::{Host, MASTER, Millis, Notice, Queue, QueueKey, Replicas};
use ringpull_core::{Order, Stall};

use super::admission::{Admission, Demand, Size};
use super::effects::{LoopEffects, QueueEffects};
use super::forecast::Forecast;
use super::incoming::Payload;
use super::intake::Intake;
use super::schedule::Schedule;
use super::start_hook::StartQuestion;
use crate::base::config::Config;
use crate::base::prefetch::prefetch;
use crate::base::seek::SeekError;
use crate::delivery::deliveries::Deliveries;
use crate::delivery::keys::KeySettings;
use crate::delivery::order::OrderState;
use crate::delivery::outcomes::Outcomes;
use crate::handoff::message::Message;
use crate::handoff::reply::Tenure;
use crate::handoff::state::Stage;
use crate::mail::{ControlCommand, QueueSpec, SeekRequest};
use crate::memory::budget::Budget;
use crate::observe::stats::{Counts, QueueSnapshot};

/// A failure that blocks a queue for this long has outlasted one retry at the default pause.
const BLOCKED_MS: Millis = 1500;
/// Such a route names only some of the queues, so reading those would leave the others unread unnoticed.
const UNMAPPED: &str = "it is a static topic, and its route has no mapping; a proxy passes on none";

pub(super) struct OwnedQueue {
    machine: Queue<Host>,
    config: Arc<Config>,
    spec: QueueSpec,
    deliveries: Deliveries,
    /// How many queues of the retry topic the group reads on this broker, if that is known.
    retry_queues: Option<u32>,
    /// Replies that came before their turn, by `opaque`.
    held: Vec<(i32, Payload)>,
    forecast: Forecast,
    /// The tenure in which the queue gave back what it had fetched, and from which offset on.
    given_back: Option<(u32, u64)>,
    /// The lowest unfinished offset, and since when it is that.
    oldest: Option<(u64, Millis)>,
    start_question: StartQuestion,
    /// The seek that the machine is working on.
    seek: Option<SeekRequest>,
    /// The control thread has been told that the queue is being given up.
    is_known_to_leave: bool,
}

impl OwnedQueue {
    pub(super) fn new(config: Arc<Config>, spec: QueueSpec, keys: &KeySettings) -> Self {
        Self {
            machine: Queue::new(spec.slot),
            deliveries: Deliveries::new(OrderState::new(config.machine.order, keys)),
            config,
            spec,
            retry_queues: None,
            held: Vec::new(),
            forecast: Forecast::default(),
            given_back: None,
            oldest: None,
            start_question: StartQuestion::default(),
            seek: None,
            is_known_to_leave: false,
        }
    }

    pub(super) fn broker(&self) -> u16 {
        self.spec.key.broker
    }

    pub(super) fn key(&self) -> QueueKey {
        self.spec.key
    }

    pub(super) fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    /// Its slot has been assigned again, to the same queue or another.
    pub(super) fn respecify(&mut self, spec: QueueSpec) {
        if spec.queue != self.spec.queue {
            self.forecast = Forecast::default();
        }
        (self.spec, *self.deliveries.counts()) = (spec, Counts::default());
        (self.start_question, self.is_known_to_leave) = Default::default();
    }

    pub(super) fn seek(&mut self, request: SeekRequest) {
        self.machine.handle_seek(request.to);
        if let Some(earlier) = self.seek.replace(request) {
            earlier.end(Err(SeekError::Superseded));
        }
    }

    fn end_seek(&mut self, outer: &LoopEffects) {
        let Some(outcome) = self.machine.take_seek_outcome() else {
            return;
        };
        let queue = self.spec.queue.clone();
        if let Ok(to) = outcome {
            tracing::info!(%queue, to, "a seek has moved the queue");
        }
        let outcome = outcome.map_err(|failure| match failure {
            SeekFailure::NotOurs => SeekError::NotHeld(queue),
            SeekFailure::PastEnd(end) => SeekError::PastEnd { queue, end },
            SeekFailure::Broker(code) => {
                let refused = code.map(|code| Stall::Refused(code).to_string());
                let cause = refused.unwrap_or_else(|| outer.links.describe(self.broker()));
                SeekError::Broker { queue, cause }
            }
        });
        if let Some(request) = self.seek.take() {
            request.end(outcome);
        }
    }

    /// The drain has begun by now, so the listener flushes all but what handlers are still given.
    fn announce_leaving(&mut self, outer: &LoopEffects) {
        if self.machine.is_leaving() && !std::mem::replace(&mut self.is_known_to_leave, true) {
            (outer.mail.control).post(ControlCommand::Revoking(self.spec.slot));
        }
    }

    /// Replies from the former broker no longer reach the machine, so to it those connections have closed.
    pub(super) fn relocate(&mut self, broker: u16, outer: &mut LoopEffects) {
        tracing::info!(queue = %self.spec.queue, "the queue has moved to another broker");
        // This disregards the pulls in flight, so that losing them is not reported as a failure.
        self.drive(outer, |machine, _, effects| {
            machine.handle_notice(Notice::RouteGap, effects)
        });
        let replicas = outer.links.replicas(self.broker());
        for replica in (0..Replicas::LIMIT).filter(|&id| id == MASTER || replicas.contains(id)) {
            self.machine.handle_disconnect(replica);
        }
        self.spec.key.broker = broker;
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
        self.deliveries.set_time(outer.now);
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
            has_acting_master: outer.acting_masters.contains(&spec.key.broker),
            replicas: outer.links.replicas(spec.key.broker),
        };
        let mut effects = QueueEffects {
            outer,
            config,
            spec,
            deliveries: &mut self.deliveries,
            start_question: &mut self.start_question,
            known_end: self.machine.known_end(),
            forecast: &self.forecast,
        };
        act(&mut self.machine, &context, &mut effects)
    }

    pub(super) fn handle_reply(
        &mut self,
        opaque: i32,
        reply: &Reply,
        mut payload: Payload,
        admission: &mut Admission,
        outer: &mut LoopEffects,
    ) {
        if let Some(delta) = payload.offset_delta.take() {
            if self.spec.kind != TopicKind::Static {
                outer.reporter.set_detail(UNMAPPED.to_owned());
                let refusal = Reply {
                    code: response::NOT_LEADER,
                    ..Reply::default()
                };
                return self.handle_reply(opaque, &refusal, payload, admission, outer);
            }
            make_logical(payload.bytes_mut(), self.spec.key.id, delta);
        }
        let metrics = &*self.spec.metrics;
        prefetch(metrics);
        self.deliveries
            .tenure()
            .inspect(|it| prefetch::<Tenure>(it));
        outer.stopwatch.note_reply(opaque, &metrics.recorder);
        if reply.next_offset.is_some() {
            self.deliveries.counts().pulled_at = outer.now;
        }
        // A probe is answered like a pull that matched nothing, and says nothing of sizes.
        if reply.next_offset.is_some() && self.machine.is_pull(opaque) {
            self.note_size(reply, payload.sent_bytes, admission, outer.buffers.budget());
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

    /// A pull was answered with so many bytes of records.
    fn note_size(
        &mut self,
        reply: &Reply,
        bytes: usize,
        admission: &mut Admission,
        budget: &Budget,
    ) {
        let is_first = self.forecast.reply().is_none();
        // The retry topic is nearly always empty, whatever the others hold.
        if is_first && self.spec.queue.wire_topic() != self.config.identity.retry_topic {
            admission.note_first_reply(self.broker(), bytes);
        }
        if bytes > 0 {
            admission.note_records(bytes, budget);
        } else if is_first || reply.code == response::PULL_RETRY {
            self.forecast.note_empty();
        }
    }

    /// Unpacks the records of the reply that is next in line, and hands its messages on.
    fn accept(&mut self, mut payload: Payload, outer: &mut LoopEffects) {
        let (is_paused, cursor_before) = (self.deliveries.is_paused(), self.cursor());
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
        let kept = payload.records.as_ref().map(|records| records.get());
        let messages = kept.map_or(0, |reply| reply.entries.len());
        let size = Size {
            on_wire: payload.sent_bytes,
            in_memory: kept.map_or(0, |reply| reply.charged + reply.decompressed.len()),
        };
        let offsets = self.cursor().saturating_sub(cursor_before) as usize;
        (self.forecast).note_records(size, (offsets, messages), self.is_behind());
        let Some(mut records) = payload.records else {
            return;
        };
        if messages == 0 {
            return outer.buffers.put(records);
        }
        let reply = records.get_mut();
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
        self.deliveries.set_time(outer.now);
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
            self.fail(tenure, offset, stage, outer);
        }
        true
    }

    fn fail(&mut self, tenure: u32, offset: u64, stage: Stage, outer: &mut LoopEffects) {
        // An earlier failure may have ended the tenure, and dropped the message.
        let failure = self
            .deliveries
            .message(offset)
            .map(|it| failure(&it, stage));
        if let Some(failure) = failure {
            self.drive(outer, |machine, context, effects| {
                machine.handle_failure(context, tenure, failure, effects)
            });
        }
    }

    /// Paused messages wait where they are, unless others would suffer: in a retry queue other topics'
    /// messages cannot get past them, and after a drain the next owner would repeat what lies above
    /// them. They then go through the retry topic, with no attempt counted.
    fn postpone_held(&mut self, outer: &mut LoopEffects) {
        let settings = &self.config.machine;
        if !self.deliveries.has_held() || settings.retries_in_place() {
            return;
        }
        let is_blocking = match self.machine.stall() {
            Some(Stall::Backlog | Stall::BudgetSpent) => true,
            _ => settings.order == Order::Serial,
        };
        let offsets = if self.machine.is_leaving() {
            self.deliveries.take_held_in_gaps()
        } else if is_blocking && !self.deliveries.is_paused() {
            self.deliveries.take_held()
        } else {
            return;
        };
        for offset in offsets {
            self.fail(self.machine.tenure(), offset, Stage::Held, outer);
        }
    }

    /// Finds what nobody announces: progress within a long job, and attempts that take too long.
    /// Returns whether the machine should be polled.
    pub(super) fn sweep(&mut self, outcomes: &mut Outcomes, outer: &mut LoopEffects) -> bool {
        if self.config.workers.is_some() {
            (self.deliveries).enforce_timeout(outer.now, self.config.consume_timeout);
        }
        let has_outcomes = self.collect(true, outcomes, outer);
        self.deliveries.excuse_slow_keys(&mut outer.jobs);
        self.give_back_if_blocked(outer);
        self.give_back_if_paused(outer);
        self.deliveries.copy_stragglers(&mut outer.buffers);
        has_outcomes || self.machine.stall().is_some() || self.deliveries.has_held()
    }

    /// A paused queue keeps what it has fetched only while memory is plentiful.
    fn give_back_if_paused(&mut self, outer: &mut LoopEffects) {
        if outer.buffers.budget().is_tight()
            && let Some(offset) = self.deliveries.first_behind_pause()
            && self.machine.give_back(offset)
        {
            self.deliveries.drop_from(offset, &mut outer.buffers);
        }
    }

    /// What waits behind a failed message would keep memory from queues that can use it. It is dropped
    /// only when memory is short, since it must then be fetched again.
    fn give_back_if_blocked(&mut self, outer: &mut LoopEffects) {
        let budget = outer.buffers.budget();
        let is_lasting = self
            .oldest
            .is_some_and(|(_, at)| outer.now >= at + BLOCKED_MS);
        // Other keys may be found further on, so such a queue gives back only when it must.
        let is_by_key = self.config.machine.order == Order::PerKey;
        if (budget.headroom() == 0 || (is_lasting && budget.is_tight() && !is_by_key))
            && let Some(offset) = self.deliveries.first_behind_failure()
            && self.machine.give_back(offset)
        {
            self.deliveries.drop_from(offset, &mut outer.buffers);
            self.given_back = Some((self.machine.tenure(), offset));
        }
    }

    fn cursor(&self) -> u64 {
        self.machine.progress().map_or(0, |it| it.cursor())
    }

    /// Whether the broker has messages past the cursor, or has yet to say.
    fn is_behind(&self) -> bool {
        let (progress, end) = (self.machine.progress(), self.machine.known_end());
        progress.is_some_and(|it| end.is_none_or(|end| it.cursor() < end))
    }

    fn demand(&self) -> Demand {
        let held = self.held.iter().filter_map(|(_, it)| it.records.as_ref());
        Demand {
            slot: self.spec.slot,
            broker: self.broker(),
            is_behind: self.is_behind(),
            pulls: self.machine.pulls_in_flight(),
            early_replies: self.held.len(),
            bytes: self.deliveries.bytes() + held.map(|it| it.get().charged).sum::<usize>(),
            has_given_back: self.given_back.is_some(),
            reply: self.forecast.reply(),
        }
    }

    fn allowance(
        &mut self,
        demand: &Demand,
        admission: &mut Admission,
        outer: &LoopEffects,
    ) -> Allowance {
        let (tenure, progress) = (self.machine.tenure(), self.machine.progress());
        let lowest = progress.and_then(|progress| progress.lowest());
        (self.given_back)
            .take_if(|&mut (of, from)| of != tenure || lowest.is_none_or(|it| it >= from));
        match progress {
            _ if self.deliveries.is_paused() => Allowance::Paused,
            // Its tenure may begin in this poll, and it is then polled again.
            None => Allowance::Wait,
            _ if self.given_back.is_some() && self.config.machine.order != Order::PerKey => {
                Allowance::Blocked
            }
            _ => admission.allowance(demand, outer.buffers.budget()),
        }
    }

    /// Lets the machine do what is due, within what `admission` allows, and tells both the result.
    pub(super) fn poll(
        &mut self,
        schedule: &mut Schedule,
        admission: &mut Admission,
        outer: &mut LoopEffects,
    ) {
        self.announce_leaving(outer);
        self.postpone_held(outer);
        let (slot, now, demand) = (self.spec.slot, outer.now, self.demand());
        admission.update(
            &demand,
            demand.pulls,
            demand.is_behind && self.machine.stall().is_none(),
        );
        let (allowance, tenure) = (
            self.allowance(&demand, admission, outer),
            self.machine.tenure(),
        );
        let (offset_bytes, record_bytes) =
            (self.forecast.offset_bytes(), self.forecast.record_bytes());
        (self.machine).set_limits(admission.limits(demand.broker, offset_bytes, record_bytes));
        let mut wake_at = self.drive(outer, |machine, context, effects| {
            machine.poll(context, allowance, effects)
        });
        for (_, payload) in self.held.extract_if(.., |it| !self.machine.holds(it.0)) {
            payload.discard(&mut outer.buffers);
            // That memory may be what the machine is waiting for.
            wake_at = wake_at.min(now + 1);
        }
        self.announce_leaving(outer);
        self.end_seek(outer);
        if self.machine.tenure() != tenure {
            schedule.touch(slot);
        }
        self.deliveries.dispatch(&mut outer.jobs);
        if !self.write_snapshot(now) {
            wake_at = wake_at.min(now + 1);
        }
        let stall = self.machine.stall();
        let is_backlogged = stall.is_none() && self.machine.known_end() > Some(self.cursor());
        admission.update(&demand, self.machine.pulls_in_flight(), is_backlogged);
        let needs_answers = self.config.machine.order != Order::Concurrent
            || matches!(
                stall,
                Some(Stall::Backlog | Stall::BudgetSpent | Stall::Draining)
            );
        let is_busy = self.has_deliveries();
        schedule.update(slot, wake_at, is_busy, is_busy && needs_answers);
    }

    /// Returns false if a reader was in the way.
    fn write_snapshot(&mut self, now: Millis) -> bool {
        let progress = self.machine.progress();
        let lowest = progress.and_then(|progress| progress.lowest());
        if lowest != self.oldest.map(|(offset, _)| offset) {
            self.oldest = lowest.map(|offset| (offset, now));
        }
        self.spec.metrics.try_write(QueueSnapshot {
            is_popped: false,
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
            Stage::Held => Disposition::Postpone,
            _ => Disposition::Release,
        },
        body_bytes: message.body().len() as u32,
    }
}
