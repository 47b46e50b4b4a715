//! The deliveries and statistics of one queue of a popped topic.
//!
//! Only shutting a tenure's gate keeps messages from starting, and then none of it ever starts again. So
//! to hand some back, the queue begins a new tenure, and keeps the old one until its handlers have answered.

use ringpull_core::unstable::pop::Standing;
use ringpull_core::unstable::pull::Faults;
use ringpull_core::unstable::{Disposition, Millis};
use ringpull_core::{Order, Stall};

use super::parts::{Lent, Parts};
use crate::delivery::deliveries::Deliveries;
use crate::delivery::order::OrderState;
use crate::delivery::outcomes::Outcomes;
use crate::handoff::message::Message;
use crate::handoff::reply::SharedReply;
use crate::handoff::state::Stage;
use crate::mail::QueueSpec;
use crate::memory::buffers::Unshared;
use crate::observe::stats::{Counts, QueueSnapshot};

/// What the machine must be told of a queue's messages.
pub(super) enum Answer {
    Finished(std::ops::Range<u64>),
    /// With its count, and the size of its body.
    Failed(u64, (Disposition, i32, u32)),
    Unstarted(u64),
}

/// The deliveries of one tenure.
struct Tenancy {
    deliveries: Deliveries,
    /// How many have failed, and wait for the machine to forget them.
    parked: usize,
}

pub(super) struct PoppedQueue {
    pub(super) spec: QueueSpec,
    present: Tenancy,
    former: Vec<Tenancy>,
    /// Without those of `present` and `former`.
    pub(super) counts: Counts,
    was_paused: bool,
}

impl PoppedQueue {
    pub(super) fn new(spec: QueueSpec, parts: &Parts, lent: &mut Lent<'_>) -> Self {
        Self {
            present: Tenancy::new(&spec, parts, lent),
            spec,
            former: Vec::new(),
            counts: Counts::default(),
            was_paused: false,
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.present.deliveries.is_paused()
    }

    /// Whether it was paused or resumed since the last call.
    pub(super) fn take_pause_news(&mut self) -> bool {
        let is_paused = self.is_paused();
        std::mem::replace(&mut self.was_paused, is_paused) != is_paused
    }

    pub(super) fn is_empty(&self) -> bool {
        self.present.deliveries.is_empty() && self.former.is_empty()
    }

    pub(super) fn waiting(&self) -> usize {
        self.present.deliveries.waiting()
    }

    pub(super) fn bytes(&self) -> usize {
        self.tenancies().map(|it| it.deliveries.bytes()).sum()
    }

    pub(super) fn message(&self, sequence: u64) -> Option<Message<'_>> {
        self.tenancies()
            .find_map(|it| it.deliveries.message(sequence))
    }

    /// Hands on a reply with at least one entry.
    pub(super) fn add(&mut self, mut records: Unshared<SharedReply>, lent: &mut Lent<'_>) {
        let (reply, deliveries) = (records.get_mut(), &mut self.present.deliveries);
        let messages = reply.entries.len();
        reply.tenure = deliveries.tenure().cloned();
        reply.probe = (lent.stopwatch).probe(lent.now, messages, &self.spec.metrics.recorder);
        *lent.new_messages += messages;
        self.counts.pulled_at = lent.now;
        let reply = lent.buffers.share(records);
        deliveries.add(reply, lent.jobs);
    }

    /// See [`Effects::recall`](ringpull_core::unstable::pop::Effects::recall).
    pub(super) fn recall(
        &mut self,
        end: u64,
        unstarted: &mut dyn FnMut(u64),
        parts: &Parts,
        lent: &mut Lent<'_>,
    ) {
        let first = self.present.deliveries.unstarted().next();
        if first.is_none_or(|first| first >= end) {
            return;
        }
        self.present.deliveries.abort();
        let former = std::mem::replace(&mut self.present, Tenancy::new(&self.spec, parts, lent));
        former.deliveries.unstarted().for_each(unstarted);
        self.former.push(former);
    }

    /// Takes what handlers have answered: from every reply, or only from those announced.
    pub(super) fn collect(
        &mut self,
        everywhere: bool,
        (outcomes, answers): (&mut Outcomes, &mut Vec<Answer>),
        lent: &mut Lent<'_>,
    ) {
        let before = answers.len();
        self.present.collect(everywhere, outcomes, answers, lent);
        if answers.len() > before {
            self.counts.consumed_at = lent.now;
        }
        for mut former in std::mem::take(&mut self.former) {
            // Once it is quiet, no worker marks a message any more. So that is asked first.
            let is_quiet = former.deliveries.is_quiet();
            former.collect(true, outcomes, answers, lent);
            answers.extend(former.deliveries.unstarted().map(Answer::Unstarted));
            match is_quiet && former.parked == 0 {
                true => former.close(&mut self.counts, lent),
                false => self.former.push(former),
            }
        }
    }

    /// Fails the attempts that take too long.
    pub(super) fn enforce_timeout(&self, parts: &Parts, now: Millis) {
        if parts.config.workers.is_some() {
            let timeout = parts.config.consume_timeout;
            (self.tenancies()).for_each(|it| it.deliveries.enforce_timeout(now, timeout));
        }
    }

    pub(super) fn forget(&mut self, sequence: u64, lent: &mut Lent<'_>) {
        let mut tenancies = std::iter::once(&mut self.present).chain(&mut self.former);
        if let Some(tenancy) = tenancies.find(|it| it.deliveries.message(sequence).is_some()) {
            tenancy.parked -= 1;
            tenancy.deliveries.forget(sequence, lent.jobs, lent.buffers);
        }
    }

    /// Lets nothing more start, and frees what no handler holds.
    pub(super) fn close(mut self, lent: &mut Lent<'_>) {
        for tenancy in self.former.into_iter().chain([self.present]) {
            tenancy.close(&mut self.counts, lent);
        }
    }

    /// Returns false if a reader was in the way.
    pub(super) fn write_snapshot(
        &mut self,
        standing: Standing,
        is_caught_up: bool,
        (stall, faults): (Option<Stall>, Faults),
    ) -> bool {
        let mut counts = self.counts;
        for tenancy in std::iter::once(&mut self.present).chain(&mut self.former) {
            add(&mut counts, tenancy.deliveries.counts());
        }
        let started: usize = self.tenancies().map(|it| it.deliveries.started()).sum();
        let in_flight = (started + self.waiting()) as u64;
        let untaken = match is_caught_up {
            true => Some(0),
            false => Option::zip(standing.end, standing.cursor).map(|(end, at)| end - at),
        };
        self.spec.metrics.try_write(QueueSnapshot {
            is_popped: true,
            committed: standing.stored,
            finished: standing.stored,
            lag: untaken.map(|untaken| untaken + in_flight),
            faults,
            cursor: standing.cursor,
            end: standing.end,
            in_flight,
            bytes: self.bytes(),
            stall: self.is_paused().then_some(Stall::Paused).or(stall),
            counts,
            ..QueueSnapshot::default()
        })
    }

    fn tenancies(&self) -> impl Iterator<Item = &Tenancy> {
        std::iter::once(&self.present).chain(&self.former)
    }
}

impl Tenancy {
    fn new(spec: &QueueSpec, parts: &Parts, lent: &mut Lent<'_>) -> Self {
        let mut deliveries = Deliveries::new(match parts.config.machine.order {
            Order::Serial => OrderState::Serial,
            _ => OrderState::Concurrent {
                takes_turns: parts.config.workers.is_some(),
            },
        });
        deliveries.restart(Some((parts.open_tenure)(spec)), lent.buffers);
        Self {
            deliveries,
            parked: 0,
        }
    }

    fn collect(
        &mut self,
        everywhere: bool,
        outcomes: &mut Outcomes,
        answers: &mut Vec<Answer>,
        lent: &mut Lent<'_>,
    ) {
        let deliveries = &mut self.deliveries;
        deliveries.collect(everywhere, outcomes, lent.jobs, lent.buffers);
        answers.extend(outcomes.finished.drain(..).map(Answer::Finished));
        for (sequence, stage) in outcomes.failed.drain(..) {
            let disposition = match stage {
                Stage::Retry(level) => Disposition::Retry(level),
                Stage::DeadLetter => Disposition::DeadLetter,
                _ => Disposition::Release,
            };
            let failure = |it: Message<'_>| {
                let bytes = it.record().body().len() as u32;
                Answer::Failed(sequence, (disposition, it.raw_reconsume_times(), bytes))
            };
            answers.extend(deliveries.message(sequence).map(failure));
            self.parked += 1;
        }
        if deliveries.has_held() {
            for sequence in deliveries.take_held() {
                deliveries.forget(sequence, lent.jobs, lent.buffers);
                answers.push(Answer::Unstarted(sequence));
            }
        }
    }

    fn close(mut self, counts: &mut Counts, lent: &mut Lent<'_>) {
        add(counts, self.deliveries.counts());
        self.deliveries.restart(None, lent.buffers);
    }
}

fn add(total: &mut Counts, more: &Counts) {
    total.received += more.received;
    total.acked += more.acked;
    total.failed += more.failed;
}
