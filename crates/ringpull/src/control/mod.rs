//! The control thread: it drives the group machine, and gives queues to the loops.

mod effects;
mod health;
mod links;
mod operator;
mod report;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringpull_core::unstable::wire::Reply;
use ringpull_core::unstable::{Group, Millis, QueueKey};

use self::effects::GroupEffects;
use crate::base::error::Error;
use crate::base::subscription::Subscription;
use crate::handoff::{Call, RunnerFactory, Urgency, replace_worker};
use crate::pull_loop::LoopCommand;
use crate::reactor::{Engine, Net, Next, SocketId, Wanted};
use crate::runtime::shared::Shared;
use crate::transport::credentials::Credentials;
use ringpull_core::unstable::Host;

/// The longest sleep, which keeps far deadlines out of the reactor's arithmetic.
const MAX_SLEEP_MS: Millis = 60_000;

/// What the control thread is told by other threads.
pub(crate) enum ControlCommand {
    /// A loop has given up the queue in this slot.
    Released(QueueKey, u16),
    HeartbeatWanted(u16),
    /// The worker in this slot has been in this call for the consume time-out.
    WorkerStuck(u16, Call),
    /// A queue was given up with messages that will be repeated.
    Unclean(String),
    Subscribe {
        subscription: Subscription,
        epoch_ms: i64,
        verdict: mpsc::Sender<Result<(), Error>>,
    },
    Unsubscribe(String),
    /// The local offset store's answer.
    Stored(i32, Reply),
    Credentials(Credentials),
    /// With the time to drain.
    Shutdown(Millis),
    Stop,
}

/// A subscription made while running, whose maker waits to hear that a broker accepts it.
struct Pending {
    verdict: mpsc::Sender<Result<(), Error>>,
    /// The topic was not subscribed to before, so a refusal ends the subscription.
    is_new: bool,
    /// The loops may still be reading the topic through another filter.
    replaces_filter: bool,
}

pub(crate) struct Control {
    group: Group<Host>,
    effects: GroupEffects,
    /// `None` if a stream takes the messages.
    factory: Option<RunnerFactory>,
    refusals: health::Refusals,
    pending: BTreeMap<String, Pending>,
    /// By topic, the refusals that came after `subscribe` had returned. Each stands in `health` until
    /// the user next changes that subscription.
    late_refusals: BTreeMap<String, Error>,
    /// The retry topic's queues on each broker, as the loops were last told.
    retry_route: Vec<(u16, u32)>,
    operators: operator::Operators,
    /// The zero of the engines' clock, in epoch milliseconds.
    started_at: i64,
    /// Once shutting down: what has gone wrong since.
    unclean: Option<Vec<String>>,
}

impl Control {
    pub(crate) fn new(
        shared: Arc<Shared>,
        factory: Option<RunnerFactory>,
        subscriptions: &[Subscription],
        epoch_ms: i64,
    ) -> Self {
        let config = &shared.config;
        let mut group = Group::new(
            config.machine,
            shared.identity.clone(),
            config.name_servers.len() as u8,
            0,
        );
        for subscription in subscriptions {
            // Their number has been checked, and nothing else is bounded on a host.
            let _ = group.subscribe(subscription.made_at(epoch_ms));
        }
        let pending = BTreeMap::new();
        Self {
            group,
            effects: GroupEffects::new(shared),
            factory,
            refusals: health::Refusals::new(),
            pending,
            late_refusals: BTreeMap::new(),
            retry_route: Vec::new(),
            operators: operator::Operators::default(),
            started_at: epoch_ms,
            unclean: None,
        }
    }

    /// Returns whether to go on.
    fn handle_command(&mut self, command: ControlCommand) -> bool {
        let now = self.effects.now;
        match command {
            ControlCommand::Released(key, slot) => {
                self.effects.released(slot);
                self.group.handle_released(key, now);
            }
            ControlCommand::HeartbeatWanted(broker) => self.group.handle_heartbeat_wanted(broker),
            ControlCommand::WorkerStuck(worker, call) => {
                if let Some(factory) = &self.factory {
                    replace_worker(&self.effects.shared, factory, worker, call);
                }
            }
            ControlCommand::Unclean(problem) => self
                .unclean
                .iter_mut()
                .for_each(|problems| problems.push(problem.clone())),
            ControlCommand::Subscribe {
                subscription,
                epoch_ms,
                verdict,
            } => self.subscribe(&subscription, epoch_ms, verdict),
            ControlCommand::Unsubscribe(topic) => {
                self.pending.remove(&topic);
                self.late_refusals.remove(&topic);
                self.group.unsubscribe(&topic);
            }
            ControlCommand::Stored(opaque, reply) => {
                self.group
                    .handle_local_reply(now, opaque, &reply, &mut self.effects)
            }
            ControlCommand::Credentials(credentials) => {
                self.effects.dialer.credentials = Some(credentials)
            }
            ControlCommand::Shutdown(timeout) => {
                self.unclean.get_or_insert_default();
                self.effects
                    .shared
                    .tell_loops(|| LoopCommand::Leave(now + timeout));
                self.group.leave();
            }
            ControlCommand::Stop => return false,
        }
        true
    }

    fn subscribe(
        &mut self,
        subscription: &Subscription,
        epoch_ms: i64,
        verdict: mpsc::Sender<Result<(), Error>>,
    ) {
        let is_known = self
            .group
            .subscriptions()
            .any(|known| known.topic == subscription.topic);
        let is_new = !is_known
            || self
                .pending
                .get(&subscription.topic)
                .is_some_and(|earlier| earlier.is_new);
        self.late_refusals.remove(&subscription.topic);
        self.refusals.remove(&Some(subscription.topic.clone()));
        let wanted = subscription.made_at(epoch_ms);
        // A topic that was just unsubscribed counts too.
        let replaces_filter = (0..)
            .map_while(|topic| self.group.subscription(topic))
            .filter(|known| known.topic == wanted.topic)
            .any(|known| (known.expression, known.sql) != (wanted.expression, wanted.sql));
        if self.group.subscribe(wanted).is_err() {
            let _ = verdict.send(Err(Error::invalid(
                "topic",
                &subscription.topic,
                "there are too many subscriptions",
            )));
        } else {
            let pending = Pending {
                verdict,
                is_new,
                replaces_filter,
            };
            self.pending.insert(subscription.topic.clone(), pending);
        }
    }

    /// A refusal fails the start or the `subscribe` that waits for it. A later one is logged.
    fn handle_refusals(&mut self) {
        for refused in std::mem::take(&mut self.effects.refusals) {
            let error = refused.to_error(&self.group);
            if !self.effects.has_started {
                return self.effects.shared.stop(Err(error));
            }
            // A change of tags needs no verdict, and is in force already.
            let is_concerned = |topic: &String, pending: &mut Pending| {
                refused.topic.as_ref().is_none_or(|named| named == topic)
                    && (pending.is_new || self.group.proposal(topic).is_some())
            };
            let concerned: Vec<_> = self.pending.extract_if(.., is_concerned).collect();
            if concerned.is_empty() {
                self.effects.log_refusal(&error);
                self.refusals.insert(refused.topic.clone(), error.clone());
            }
            for (topic, pending) in concerned {
                if pending.is_new {
                    self.group.unsubscribe(&topic);
                } else {
                    self.group.withdraw_proposal(&topic);
                }
                if pending.verdict.send(Err(error.clone())).is_err() {
                    self.effects.log_refusal(&error);
                    self.late_refusals.insert(topic, error.clone());
                }
            }
        }
    }

    /// Call it after the machine's poll, which has then revoked the queues of a changed filter.
    fn confirm_subscriptions(&mut self) {
        for (_, pending) in self
            .pending
            .extract_if(.., |topic, _| self.group.is_checked(topic))
        {
            if pending.replaces_filter {
                // A loop that has not seen its revocations would skip what only the new filter wants.
                let receipt = || LoopCommand::Receipt(pending.verdict.clone());
                self.effects.shared.tell_loops(receipt);
            } else {
                let _ = pending.verdict.send(Ok(()));
            }
        }
    }

    fn share_retry_route(&mut self) {
        if self
            .group
            .retry_queues()
            .eq(self.retry_route.iter().copied())
        {
            return;
        }
        self.retry_route = self.group.retry_queues().collect();
        let mut by_broker = Vec::new();
        for &(broker, queues) in &self.retry_route {
            by_broker.resize(by_broker.len().max(usize::from(broker) + 1), None);
            by_broker[usize::from(broker)] = Some(queues);
        }
        self.effects
            .shared
            .tell_loops(|| LoopCommand::RetryQueues(by_broker.clone()));
    }

    fn outcome(&self) -> Result<(), Error> {
        match self.unclean.as_deref() {
            None | Some([]) => Ok(()),
            Some(problems) => Err(Error::UncleanShutdown(problems.join("; "))),
        }
    }
}

impl Engine for Control {
    fn begin_turn(&mut self, _: &mut dyn Net, now: Duration) -> bool {
        let shared = self.effects.shared.clone();
        self.effects.now = now.as_millis() as Millis;
        shared.control.stay_awake();
        while let Some(command) = shared.control.take_command() {
            if !self.handle_command(command) {
                return false;
            }
        }
        true
    }

    fn on_data(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        self.receive(socket, bytes).map(|()| Wanted::Any)
    }

    fn on_error(&mut self, net: &mut dyn Net, socket: SocketId, cause: io::Error) {
        self.close_socket(net, socket, &cause);
    }

    fn end_turn(&mut self, net: &mut dyn Net, _: Duration, has_more: bool) -> Next {
        let shared = self.effects.shared.clone();
        self.share_retry_route();
        // Before the machine is polled, since that is what ends the start.
        self.handle_refusals();
        if shared.pool.is_closed() {
            return Next::Done;
        }
        let deadline = self.group.poll(self.effects.now, &mut self.effects);
        self.handle_refusals();
        self.confirm_subscriptions();
        let deadline = deadline
            .min(self.poll_operators())
            .min(self.flush_links(net));
        self.update_problems();
        if self.effects.has_left {
            shared.stop(self.outcome());
            return Next::Done;
        }
        if has_more || deadline <= self.effects.now || !shared.control.may_sleep(Urgency::Routine) {
            return Next::Again;
        }
        Next::Until(Duration::from_millis(
            deadline.min(self.effects.now + MAX_SLEEP_MS),
        ))
    }
}
