//! A loop's queues. Every event goes to its queue from here, and has that queue polled afterwards.

use std::sync::Arc;

use ringpull_core::unstable::pull::Context;
use ringpull_core::unstable::{Addressee, Assignment, Host, Queue};

use super::effects::{LoopEffects, QueueEffects};
use super::incoming::Frame;
use super::prefetch::prefetch;
use super::queue::OwnedQueue;
use super::schedule::Schedule;
use crate::base::config::Config;
use crate::delivery::order::KeyFunction;
use crate::delivery::outcomes::Outcomes;
use crate::mail::QueueSpec;

pub(super) struct Queues {
    config: Arc<Config>,
    key_of: KeyFunction,
    /// By slot. A queue that was given up stays, since a reply about it may still come.
    slots: Vec<Option<Box<OwnedQueue>>>,
    schedule: Schedule,
    outcomes: Outcomes,
    /// See [`LoopCommand::RetryQueues`](crate::mail::LoopCommand::RetryQueues).
    retry_queues: Vec<(u16, u32)>,
}

impl Queues {
    pub(super) fn new(config: Arc<Config>, key_of: KeyFunction) -> Self {
        Self {
            config,
            key_of,
            slots: Vec::new(),
            schedule: Schedule::default(),
            outcomes: Outcomes::default(),
            retry_queues: Vec::new(),
        }
    }

    pub(super) fn schedule(&self) -> &Schedule {
        &self.schedule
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
            vacant => {
                vacant.insert(OwnedQueue::new(self.config.clone(), spec, &self.key_of).into())
            }
        };
        queue.set_retry_queues(&self.retry_queues);
        self.tell(assignment.slot, outer, |machine, context, _| {
            machine.handle_assignment(assignment, context.now)
        });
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
            queue.handle_reply(opaque, &frame.reply, frame.payload, outer);
            self.schedule.touch(slot);
        } else {
            frame.payload.discard(&mut outer.buffers);
        }
    }

    /// Takes the outcomes that handlers have announced.
    pub(super) fn collect(&mut self, outer: &mut LoopEffects) {
        // Quick workers announce as fast as we collect, so without a bound this might never end.
        for _ in 0..=self.schedule.active() {
            let Some(slot) = outer.mailbox.inbox().take_completion() else {
                break;
            };
            if let Some(queue) = at(&mut self.slots, slot) {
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

    /// Polls every machine that has had an event, whose timer is due, or whose turn for memory it is.
    pub(super) fn poll(&mut self, outer: &mut LoopEffects) {
        let reply_bytes = |slot: u16| {
            self.slots[usize::from(slot)]
                .as_ref()
                .map_or(0, |it| it.reply_bytes())
        };
        let headroom = outer.buffers.budget().headroom();
        self.schedule.wake(outer.now, headroom, reply_bytes);
        while let Some(queue) = self
            .schedule
            .next_dirty()
            .and_then(|slot| at(&mut self.slots, slot))
        {
            queue.poll(&mut self.schedule, outer);
        }
    }
}

fn at(slots: &mut [Option<Box<OwnedQueue>>], slot: u16) -> Option<&mut OwnedQueue> {
    slots.get_mut(usize::from(slot))?.as_deref_mut()
}

fn is_on(queue: &OwnedQueue, broker: Option<u16>) -> bool {
    broker.is_none_or(|broker| broker == queue.broker())
}
