//! What a service does through its handle: pauses and seeks.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use ringpull::{Handle, MessageQueue, Order, Seek, StartFrom};

use crate::ledger::Scope;
use crate::plan::{Plan, pick};
use crate::queue::Queue;
use crate::seeds::{drain, for_seeds, forbid_warnings, keep_one_member, seed_count};
use crate::servers::BROKERS;
use crate::world::{MS, SECOND, TOPIC, Trouble, World, trace};

/// A seek that has not ended.
pub(crate) struct Seeking {
    pub(crate) process: usize,
    pub(crate) queue: Queue,
    pub(crate) to: StartFrom,
    seek: Seek,
}

fn named(handle: &Handle, queue: Queue) -> MessageQueue {
    handle.queue(queue.topic(), BROKERS[queue.broker], queue.id)
}

impl World {
    /// A member pauses something for a while, as messages arrive and perhaps as members change.
    pub(crate) fn pause(&mut self) {
        let (Some(process), Some(queue)) = (
            self.rng.choice(self.running()),
            self.rng.choice(self.all_queues()),
        ) else {
            return;
        };
        // The ledger takes the POP retry topic for the group's own, whose pause does not cover it.
        let narrowest = match queue.is_retry && self.plan.may_pop {
            true => Scope::Topic,
            false => Scope::Queue(queue),
        };
        let scope = pick(&mut self.rng, &[Scope::All, Scope::Topic, narrowest]);
        let longest = pick(&mut self.rng, &[MS, 300 * MS, 6 * SECOND]);
        let span = self.rng.u64(1..longest);
        self.set_paused(process, scope, true);
        self.trouble_at(self.now + span, move |world| {
            world.set_paused(process, scope, false)
        });
        let act = pick(&mut self.rng, &[Self::publish_burst, Self::churn]);
        let at = self.now + self.rng.u64(..span);
        self.trouble_at(at, act);
    }

    pub(crate) fn set_paused(&mut self, process: usize, scope: Scope, is_paused: bool) {
        let Some(handle) = self.handle_of(process) else {
            return;
        };
        trace!(self, "m{process} pauses {scope:?}: {is_paused}");
        match (scope, is_paused) {
            (Scope::All, true) => handle.pause(),
            (Scope::All, false) => handle.resume(),
            (Scope::Topic, true) => handle.pause_topic(TOPIC),
            (Scope::Topic, false) => handle.resume_topic(TOPIC),
            (Scope::Queue(queue), true) => handle.pause_queue(&named(&handle, queue)),
            (Scope::Queue(queue), false) => handle.resume_queue(&named(&handle, queue)),
        }
        self.ledger.set_paused(process, scope, is_paused);
        self.rouse(process);
    }

    /// A member moves one of its queues.
    pub(crate) fn seek(&mut self) {
        let Some(process) = self.rng.choice(self.running()) else {
            return;
        };
        let is_free = |queue: &Queue| self.seeking.iter().all(|it| it.queue != *queue);
        let mut held = self.queues();
        held.retain(|queue| is_free(queue) && self.stats_of(process, *queue).is_some());
        let Some((queue, handle)) = self.rng.choice(held).zip(self.handle_of(process)) else {
            return;
        };
        let offset = StartFrom::Offset(self.rng.u64(..=self.end_of(queue) + 1));
        let time = StartFrom::Timestamp((self.now_ms() - self.rng.u64(..2000)) as i64);
        let to = pick(
            &mut self.rng,
            &[offset, offset, time, StartFrom::First, StartFrom::Last],
        );
        trace!(self, "m{process} seeks {queue} to {to:?}");
        if let Ok(seek) = handle.seek(&named(&handle, queue), to) {
            self.ledger.begin_seek(process, queue, to);
            self.seeking.push(Seeking {
                process,
                queue,
                to,
                seek,
            });
            self.rouse(process);
        }
    }

    /// Takes the outcomes of a member's seeks, before any of its workers runs again.
    pub(crate) fn end_seeks(&mut self, process: usize) {
        for mut it in Vec::from_iter(self.seeking.extract_if(.., |it| it.process == process)) {
            let context = &mut Context::from_waker(Waker::noop());
            let outcome = match Pin::new(&mut it.seek).poll(context) {
                Poll::Ready(outcome) => outcome.ok(),
                Poll::Pending if self.processes[process].member.is_none() => None,
                Poll::Pending => {
                    self.seeking.push(it);
                    continue;
                }
            };
            trace!(self, "m{process} has sought {} to {outcome:?}", it.queue);
            self.ledger.end_seek(process, it.queue);
            // With more trouble, a reset or a crash of the broker may rightly undo it.
            if let Some(offset) = outcome.filter(|_| self.trouble == Trouble::None) {
                self.ledger.rewind(process, it.queue, offset, it.to);
            }
        }
    }

    fn handle_of(&self, process: usize) -> Option<Handle> {
        Some(self.processes[process].member.as_ref()?.handle())
    }
}

/// Members come and go and are steered, in a cluster where nothing else happens.
fn run(mut rng: Rng, is_traced: bool, steer: &[fn(&mut World)]) -> World {
    let _log = forbid_warnings();
    let plan = Plan::random(&mut rng, Trouble::None);
    let mut world = World::new(plan, Trouble::None, rng, is_traced);
    world.join(0);
    world.run_for(SECOND);
    let span = pick(&mut world.rng, &[1, 4]) * SECOND;
    for _ in 0..world.rng.usize(4..14) {
        let (at, lead) = (world.now + world.rng.u64(..span), world.rng.u64(..60 * MS));
        let act = pick(&mut world.rng, &[steer, steer, &[World::churn]].concat());
        world.trouble_at(at, act);
        world.trouble_at(at - lead, World::publish_everywhere);
    }
    while world.now <= world.trouble_ends_at {
        world.run_for(20 * MS);
    }
    keep_one_member(&mut world);
    let has_ended = world.run_until(30 * SECOND, |world| world.seeking.is_empty());
    assert!(has_ended, "a seek never ends");
    drain(&mut world);
    world.ledger.check_nothing_lost(&world.running());
    world
}

#[test]
fn pauses_stop_delivery_and_repeat_nothing() {
    for_seeds(0..seed_count() / 4, |rng, is_traced| {
        let world = run(rng, is_traced, &[World::pause]);
        // Where a paused message cannot go through the retry topic, the next owner repeats what had
        // finished above it.
        let Plan {
            order,
            is_broadcast,
            ..
        } = world.plan;
        if order == Order::Orderly || (order != Order::PerKey && !is_broadcast) {
            world.ledger.check_nothing_repeated();
        }
    });
}

#[test]
fn all_that_follows_a_seek_is_delivered_again_whatever_answers_late() {
    for_seeds(0..seed_count() / 4, |rng, is_traced| {
        drop(run(
            rng,
            is_traced,
            &[World::seek, World::seek, World::pause],
        ))
    });
}
