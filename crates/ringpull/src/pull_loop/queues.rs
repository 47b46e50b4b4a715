//! A loop's queues. Every event goes to its queue from here, and has that queue polled afterwards.

use std::sync::Arc;

use ringpull_core::unstable::pull::{Context, Effects, Routine};
use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::{Addressee, Assignment, Host, MASTER, Notice, Queue};

use super::admission::Admission;
use super::effects::{LoopEffects, QueueEffects};
use super::incoming::Frame;
use super::queue::OwnedQueue;
use super::schedule::Schedule;
use super::surveys::Step;
use crate::base::config::Config;
use crate::base::prefetch::prefetch;
use crate::delivery::keys::{KeyFunction, KeySettings};
use crate::delivery::outcomes::Outcomes;
use crate::mail::{QueueSpec, SeekRequest};
use crate::pop_loop::PopLoop;

pub(super) struct Queues {
    config: Arc<Config>,
    keys: KeySettings,
    /// By slot. A queue that was given up stays, since a reply about it may still come.
    slots: Vec<Option<Box<OwnedQueue>>>,
    schedule: Schedule,
    admission: Admission,
    outcomes: Outcomes,
    /// See [`LoopCommand::RetryQueues`](crate::mail::LoopCommand::RetryQueues).
    retry_queues: Vec<(u16, u32)>,
}

impl Queues {
    pub(super) fn new(config: Arc<Config>, key_of: KeyFunction) -> Self {
        Self {
            keys: KeySettings {
                key_of,
                workers: config.workers.unwrap_or(0),
                drain_timeout_ms: config.machine.drain_timeout_ms,
            },
            config,
            admission: Admission::default(),
            slots: Vec::new(),
            schedule: Schedule::default(),
            outcomes: Outcomes::default(),
            retry_queues: Vec::new(),
        }
    }

    pub(super) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub(super) fn admission(&self) -> &Admission {
        &self.admission
    }

    pub(super) fn assign(
        &mut self,
        assignment: &Assignment,
        spec: QueueSpec,
        outer: &mut LoopEffects,
    ) {
        let slot = usize::from(assignment.slot);
        self.slots
            .resize_with(self.slots.len().max(slot + 1), || None);
        let queue = match &mut self.slots[slot] {
            Some(queue) => {
                queue.respecify(spec);
                queue
            }
            vacant => vacant.insert(OwnedQueue::new(self.config.clone(), spec, &self.keys).into()),
        };
        queue.set_retry_queues(&self.retry_queues);
        self.tell(assignment.slot, outer, |machine, context, _| {
            machine.handle_assignment(assignment, context.now)
        });
    }

    /// Has a static topic's queue go on at this broker, if it is not there already.
    pub(super) fn relocate(&mut self, slot: u16, broker: u16, outer: &mut LoopEffects) {
        if let Some(queue) = at(&mut self.slots, slot).filter(|it| it.broker() != broker) {
            queue.relocate(broker, outer);
            queue.set_retry_queues(&self.retry_queues);
            self.schedule.touch(slot);
        }
    }

    pub(super) fn seek(&mut self, slot: u16, request: SeekRequest) {
        if let Some(queue) = at(&mut self.slots, slot) {
            queue.seek(request);
            self.schedule.touch(slot);
        }
    }

    pub(super) fn set_retry_queues(&mut self, by_broker: Vec<(u16, u32)>) {
        for queue in self.slots.iter_mut().flatten() {
            queue.set_retry_queues(&by_broker);
        }
        self.retry_queues = by_broker;
    }

    /// Calls the machine of the queue in `slot`.
    pub(super) fn tell(
        &mut self,
        slot: u16,
        outer: &mut LoopEffects,
        act: impl FnOnce(&mut Queue<Host>, &Context<'_>, &mut QueueEffects<'_>),
    ) {
        if let Some(queue) = at(&mut self.slots, slot) {
            queue.drive(outer, act);
            self.schedule.touch(slot);
        }
    }

    /// Calls the machine of every queue, or of those on one broker.
    pub(super) fn tell_all(
        &mut self,
        broker: Option<u16>,
        outer: &mut LoopEffects,
        act: impl Fn(&mut Queue<Host>, &Context<'_>, &mut QueueEffects<'_>),
    ) {
        for slot in 0..self.slots.len() as u16 {
            if at(&mut self.slots, slot).is_some_and(|queue| is_on(queue, broker)) {
                self.tell(slot, outer, &act);
            }
        }
    }

    /// A reply with records has begun to arrive, so its queue will be needed soon.
    pub(super) fn prefetch(&mut self, opaque: Option<i32>) {
        if let Some(Addressee::Queue(slot)) = opaque.map(Addressee::of) {
            at(&mut self.slots, slot).inspect(|it| prefetch::<OwnedQueue>(it));
        }
    }

    /// `broker` is `None` for the local offset store.
    pub(super) fn handle_frame(
        &mut self,
        broker: Option<u16>,
        frame: Frame,
        outer: &mut LoopEffects,
    ) {
        outer.reporter.set_detail(frame.remark);
        if let Some(opaque) = frame.opaque
            && let Addressee::Queue(slot) = Addressee::of(opaque)
            && let Some(queue) = at(&mut self.slots, slot).filter(|it| is_on(it, broker))
        {
            queue.handle_reply(
                opaque,
                &frame.reply,
                frame.payload,
                &mut self.admission,
                outer,
            );
            self.schedule.touch(slot);
        } else {
            if let Some(opaque) = frame
                .opaque
                .filter(|&it| Addressee::of(it) == Addressee::Group)
            {
                let body = (frame.reply.code == response::SUCCESS).then(|| frame.payload.bytes());
                outer
                    .surveys
                    .handle_reply(opaque, body, frame.transfer_ms, outer.now);
            }
            frame.payload.discard(&mut outer.buffers);
        }
    }

    /// Takes the outcomes that handlers have announced, for popped queues too.
    pub(super) fn collect(&mut self, pops: &mut PopLoop, outer: &mut LoopEffects) {
        // Quick workers announce as fast as we collect, so without a bound this might never end.
        for _ in 0..=self.schedule.active() + pops.queues() {
            let Some(slot) = outer.mailbox.inbox().take_completion() else {
                break;
            };
            if !pops.collect(slot, &mut outer.lend())
                && let Some(queue) = at(&mut self.slots, slot)
            {
                queue.collect(false, &mut self.outcomes, outer);
                self.schedule.touch(slot);
            }
        }
    }

    pub(super) fn sweep(&mut self, outer: &mut LoopEffects) {
        self.schedule.sweep(|schedule, slot| {
            at(&mut self.slots, slot).is_some_and(|queue| {
                if queue.sweep(&mut self.outcomes, outer) {
                    schedule.touch(slot);
                }
                queue.has_deliveries()
            })
        });
    }

    /// Polls every machine that has had an event, whose timer is due, or whose turn in line it is.
    pub(super) fn poll(&mut self, outer: &mut LoopEffects) {
        self.schedule.wake(outer.now);
        (self.admission).observe(outer.now, |broker| outer.links.outlook(broker, outer.now));
        self.admission.publish(outer.buffers.budget());
        loop {
            while let Some(slot) = (self.schedule.next_dirty())
                .or_else(|| self.admission.next_in_line(outer.buffers.budget()))
            {
                if let Some(queue) = at(&mut self.slots, slot) {
                    queue.poll(&mut self.schedule, &mut self.admission, outer);
                }
            }
            self.run_surveys(outer);
            self.check_replaced_topics(outer);
            if !self.schedule.has_dirty() {
                return self.admission.publish(outer.buffers.budget());
            }
        }
    }

    fn run_surveys(&mut self, outer: &mut LoopEffects) {
        while let Some(step) = outer.surveys.next_step(outer.now) {
            match step {
                Step::Return(it, is_confirmed) => {
                    self.tell(it.slot, outer, |machine, context, effects| {
                        machine.handle_routine(
                            context,
                            (it.opaque, it.routine),
                            is_confirmed,
                            effects,
                        )
                    })
                }
                // A survey that cannot be sent runs out of time.
                Step::Send {
                    opaque,
                    first,
                    count,
                } => self.tell(first.slot, outer, |_, context, effects| {
                    let (group, topic) = (context.group, context.subscription.topic);
                    let request = match first.routine {
                        Routine::Locked => Request::Lock(context.locks(count)),
                        _ => Request::ConsumeStats { group, topic },
                    };
                    let _ = effects.send(MASTER, opaque, &request);
                }),
            }
        }
    }

    /// See [`Checks`](super::checks::Checks).
    fn check_replaced_topics(&mut self, outer: &mut LoopEffects) {
        while let Some(replaced) = outer.checks.take_alarm() {
            for slot in 0..self.slots.len() as u16 {
                let key = at(&mut self.slots, slot).map(|queue| queue.key());
                if key.is_some_and(|it| (it.topic, it.broker) == (replaced.topic, replaced.broker))
                {
                    self.tell(slot, outer, |machine, _, effects| {
                        machine.handle_notice(Notice::RouteGap, effects)
                    });
                }
            }
        }
    }
}

fn at(slots: &mut [Option<Box<OwnedQueue>>], slot: u16) -> Option<&mut OwnedQueue> {
    slots.get_mut(usize::from(slot))?.as_deref_mut()
}

fn is_on(queue: &OwnedQueue, broker: Option<u16>) -> bool {
    broker.is_none_or(|broker| broker == queue.broker())
}
