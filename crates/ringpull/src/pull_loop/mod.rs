//! A pull loop: one thread that owns some queues, their connections and their buffers.
//!
//! In each turn it takes commands, takes the bytes that have arrived, hands new messages to
//! handlers, collects their outcomes, polls the queues' machines, and sends what those asked for.
//! The topics that are popped on this loop get the same turns.

mod admission;
mod checks;
mod dues;
pub(crate) mod effects;
mod flow;
mod forecast;
mod gather;
mod incoming;
mod intake;
mod links;
mod queue;
mod queues;
mod reception;
mod report;
mod schedule;
pub(crate) mod start_hook;
mod surveys;
mod uploads;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ringpull_core::unstable::{Addressee, MASTER, Millis, NEVER};

use self::effects::LoopEffects;
use self::gather::Gather;
use self::incoming::Frame;
use self::queues::Queues;
use self::reception::Reception;
use crate::base::config::Config;
use crate::base::seek::SeekError;
use crate::base::time::millis;
use crate::delivery::dispatch::Dispatcher;
use crate::delivery::keys::KeyFunction;
use crate::handoff::doorbell::Urgency;
use crate::mail::{ControlCommand, LoopCommand};
use crate::memory::decompress::Decompressor;
use crate::pop_loop::PopLoop;
use crate::reactor::{Engine, Net, Next, SocketId, Wanted};

/// While messages are out, the loop looks this often for what nobody announces.
const SWEEP_MS: Millis = 50;
/// Free buffers are kept this long after the last message.
const TRIM_AFTER_MS: Millis = 2000;
/// The longest sleep, which keeps far deadlines out of the reactors' arithmetic.
const MAX_SLEEP_MS: Millis = 60_000;

pub(crate) struct PullLoop {
    config: Arc<Config>,
    queues: Queues,
    pops: PopLoop,
    effects: LoopEffects,
    dispatcher: Dispatcher,
    gather: Gather,
    sweep_at: Millis,
    /// When messages last came.
    active_at: Duration,
}

impl PullLoop {
    pub(crate) fn new(
        config: Arc<Config>,
        key_of: KeyFunction,
        effects: LoopEffects,
        pops: PopLoop,
        dispatcher: Dispatcher,
    ) -> Self {
        Self {
            queues: Queues::new(config.clone(), key_of),
            config,
            pops,
            effects,
            dispatcher,
            gather: Gather::default(),
            sweep_at: 0,
            active_at: Duration::ZERO,
        }
    }

    /// Returns whether to go on.
    fn handle_command(&mut self, net: &mut dyn Net, command: LoopCommand) -> bool {
        let (queues, pops, outer) = (&mut self.queues, &mut self.pops, &mut self.effects);
        // These concern both modes.
        match &command {
            &LoopCommand::Leave(deadline) => pops.leave(deadline, &mut outer.lend()),
            LoopCommand::Reconsider => pops.reconsider(&mut outer.lend()),
            LoopCommand::RetryQueues(by_broker) => pops.set_retry_queues(by_broker),
            LoopCommand::Credentials(credentials) => pops.set_credentials(credentials.clone()),
            LoopCommand::Replica {
                broker,
                replica: MASTER,
                address,
                ..
            } => pops.set_master(net, *broker, address.as_deref(), &mut outer.lend()),
            _ => {}
        }
        match command {
            LoopCommand::AssignPopped(spec, pop) => pops.assign(spec, pop, &mut outer.lend()),
            LoopCommand::Revoke(slot) if pops.revoke(slot, &mut outer.lend()) => {}
            // The broker applies a reset to the next pop by itself.
            LoopCommand::Notify(slot, _) if pops.topic_in(slot).is_some() => {}
            LoopCommand::Assign(assignment, spec) => queues.assign(&assignment, spec, outer),
            LoopCommand::Revoke(slot) => queues.tell(slot, outer, |machine, context, effects| {
                let deadline = context
                    .now
                    .saturating_add(context.settings.drain_timeout_ms);
                machine.handle_release(deadline, false, effects);
            }),
            LoopCommand::Leave(deadline) => queues.tell_all(None, outer, |machine, _, effects| {
                machine.handle_release(deadline, true, effects);
            }),
            LoopCommand::Notify(slot, notice) => queues.tell(slot, outer, |machine, _, effects| {
                machine.handle_notice(notice, effects);
            }),
            LoopCommand::Reconsider => queues.tell_all(None, outer, |_, _, _| {}),
            LoopCommand::Touch(slot) => queues.tell(slot, outer, |_, _, _| {}),
            LoopCommand::Seek(slot, request) => match pops.topic_in(slot) {
                Some(topic) => request.end(Err(SeekError::Pop(topic.to_owned()))),
                None => queues.seek(slot, request),
            },
            LoopCommand::Relocate { slot, broker } => queues.relocate(slot, broker, outer),
            LoopCommand::DoubtMaster(broker, true) => _ = outer.acting_masters.insert(broker),
            LoopCommand::DoubtMaster(broker, false) => _ = outer.acting_masters.remove(&broker),
            LoopCommand::RetryQueues(by_broker) => queues.set_retry_queues(by_broker),
            LoopCommand::BehindProxy(is_it) => {
                outer.links.set_behind_proxy(is_it);
                outer.surveys.set_behind_proxy(is_it);
            }
            LoopCommand::Replica {
                broker,
                replica,
                address,
            } => {
                for index in outer.links.all_of_replica(broker, replica) {
                    self.close_link(net, index, &io::Error::other("the route changed"));
                }
                (self.effects.links).set_address(broker, replica, address.as_deref());
            }
            LoopCommand::Stored(opaque, reply, remark) => {
                let frame = Frame {
                    opaque: Some(opaque),
                    reply,
                    remark,
                    ..Frame::default()
                };
                queues.handle_frame(None, frame, outer);
            }
            LoopCommand::Credentials(credentials) => outer.links.set_credentials(credentials),
            LoopCommand::Run(job) => outer.jobs.push_back(job),
            LoopCommand::Receipt(receipt) => drop(receipt),
            LoopCommand::Stop => return false,
        }
        true
    }

    fn reception(&mut self, socket: SocketId) -> Reception<'_> {
        Reception {
            index: self.effects.links.index_of(socket),
            queues: &mut self.queues,
            effects: &mut self.effects,
            gather: &mut self.gather,
            max_message_size: self.config.max_message_size,
        }
    }

    fn close_link(&mut self, net: &mut dyn Net, index: usize, cause: &io::Error) {
        let outer = &mut self.effects;
        let closed = outer.links.at(index);
        let (broker, replica, lane) = (closed.broker, closed.replica, closed.lane);
        let half_read = closed.close(net, cause, outer.now).take_frame();
        half_read.payload.discard(&mut outer.buffers);
        outer.stopwatch.forget_pulls();
        self.queues.tell_all(Some(broker), outer, |machine, _, _| {
            machine.handle_lane_closed(replica, lane)
        });
    }

    /// Returns when to be called again at the latest.
    fn flush_links(&mut self, net: &mut dyn Net) -> Millis {
        let mut next = NEVER;
        for index in 0..self.effects.links.len() {
            match self.effects.links.flush(index, net, self.effects.now) {
                Ok(time) => next = next.min(time),
                Err(error) => self.close_link(net, index, &error),
            }
            while let Some(opaque) = self.effects.links.take_dropped(index, self.effects.now) {
                if let Addressee::Queue(slot) = Addressee::of(opaque) {
                    self.queues
                        .tell(slot, &mut self.effects, |machine, context, _| {
                            machine.handle_dropped(opaque, context.now)
                        });
                }
            }
        }
        next
    }

    fn dispatch(&mut self) {
        let outer = &mut self.effects;
        let messages = std::mem::take(&mut outer.new_messages);
        (self.dispatcher).dispatch(&mut outer.jobs, messages, outer.now);
    }

    fn housekeep(&mut self) {
        let now = self.effects.now;
        self.effects.buffers.reclaim();
        if now >= self.sweep_at {
            self.sweep_at = now + SWEEP_MS;
            self.queues.sweep(&mut self.effects);
            self.pops.sweep(&mut self.effects.lend());
            let control = &self.effects.mail.control;
            let report = |worker, call| control.post(ControlCommand::WorkerStuck(worker, call));
            self.dispatcher.sweep(now, report);
        }
        self.dispatcher.poll(now);
        if now >= self.trim_at() {
            self.effects.buffers.trim();
            self.effects.decompressor = Decompressor::default();
        }
    }

    fn trim_at(&self) -> Millis {
        match self.effects.buffers.has_free() {
            true => millis(self.active_at) + TRIM_AFTER_MS,
            false => NEVER,
        }
    }

    fn next_deadline(&self) -> Millis {
        let schedule = self.queues.schedule();
        let sweeps = schedule.needs_sweeps()
            || self.pops.needs_sweeps()
            || self.queues.admission().has_line()
            || self.effects.buffers.has_lent();
        (schedule.next_timer())
            .min(if sweeps { self.sweep_at } else { NEVER })
            .min(self.trim_at())
            .min(self.effects.surveys.deadline())
            .min(self.dispatcher.deadline())
            .min(self.effects.now + MAX_SLEEP_MS)
    }
}

impl Engine for PullLoop {
    fn begin_turn(&mut self, net: &mut dyn Net, now: Duration) -> bool {
        (self.effects.now, self.effects.new_messages) = (millis(now), 0);
        self.effects.mailbox.inbox().stay_awake();
        while let Some(command) = self.effects.mailbox.take() {
            if !self.handle_command(net, command) {
                return false;
            }
        }
        true
    }

    fn on_data(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        if self.pops.owns(socket) {
            let taken = self.pops.on_data(socket, bytes, &mut self.effects.lend());
            return taken.map(|()| Wanted::Any);
        }
        self.reception(socket).take(bytes)
    }

    fn landing(&mut self, socket: SocketId) -> &mut [u8] {
        let index = self.effects.links.index_of(socket);
        self.effects.links.at(index).incoming.room(0)
    }

    fn on_landed(&mut self, socket: SocketId, len: usize) -> io::Result<Wanted> {
        self.reception(socket).take_landed(len)
    }

    fn on_error(&mut self, net: &mut dyn Net, socket: SocketId, cause: io::Error) {
        match self.pops.owns(socket) {
            true => (self.pops).on_error(net, socket, &cause, &mut self.effects.lend()),
            false => self.close_link(net, self.effects.links.index_of(socket), &cause),
        }
    }

    fn end_turn(&mut self, net: &mut dyn Net, now: Duration, has_more: bool) -> Next {
        let has_messages = self.effects.new_messages > 0;
        if has_messages {
            self.active_at = now;
        }
        self.dispatch();
        self.queues.collect(&mut self.pops, &mut self.effects);
        self.housekeep();
        self.queues.poll(&mut self.effects);
        let pops_due = self.pops.poll(net, &mut self.effects.lend());
        let links_due = self.flush_links(net).min(pops_due);
        self.dispatch();

        let admission = self.queues.admission();
        if has_more && self.dispatcher.has_offered() {
            // A worker that shares this CPU should get the messages while they are in its cache.
            return Next::Pause(Duration::ZERO);
        }
        if has_more || self.queues.schedule().has_dirty() || links_due <= self.effects.now {
            return Next::Again;
        }
        if has_messages && admission.backlogged() >= gather::FROM_QUEUES {
            return Next::Pause(self.gather.pause(now, admission.pulls_in_flight()));
        }
        self.dispatcher.flush();
        if now < self.active_at.saturating_add(self.config.spin) {
            return match self.dispatcher.has_offered() {
                true => Next::Pause(Duration::ZERO),
                false => Next::Again,
            };
        }
        // An acknowledgement is worth a wake-up only if something waits for it. Otherwise the next
        // sweep is soon enough.
        let least = match self.queues.schedule().awaits_handlers()
            || self.pops.awaits_handlers()
            || admission.has_line()
            || !self.effects.jobs.is_empty()
        {
            true => Urgency::Routine,
            false => Urgency::Urgent,
        };
        if !self.effects.mailbox.may_sleep(least) {
            return Next::Again;
        }
        Next::Until(Duration::from_millis(self.next_deadline().min(links_due)))
    }
}
