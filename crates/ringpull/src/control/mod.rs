//! The control thread: it drives the group machine, and gives queues to the loops.

pub(crate) mod effects;
mod links;
mod operator;
pub(crate) mod placement;
mod rates;
mod reception;
mod report;
mod scout;
mod subscriptions;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ringpull_core::unstable::{Group, Host, Millis, NEVER};

use self::effects::GroupEffects;
use self::operator::Operators;
use self::reception::Reception;
use self::subscriptions::Subscriptions;
use crate::base::life::Phase;
use crate::base::time::millis;
use crate::handoff::doorbell::Urgency;
use crate::handoff::pulse::Call;
use crate::mail::{ControlCommand, LoopCommand};
use crate::observe::registry::Registry;
use crate::reactor::{Engine, Net, Next, SocketId, Wanted};
use crate::transport::peers::Contact;

/// The longest sleep, which keeps far deadlines out of the reactor's arithmetic.
const MAX_SLEEP_MS: Millis = 60_000;

/// What the control thread asks of whoever runs the consumer's threads.
pub(crate) trait Supervisor: Send {
    /// The consumer has come this far. At `Stopped` every thread is to end.
    fn advance(&self, phase: Phase);
    /// This worker has been in this call for the consume time-out.
    fn replace_worker(&self, worker: u16, call: Call);
}

pub(crate) struct Control {
    group: Group<Host>,
    effects: GroupEffects,
    subscriptions: Subscriptions,
    operators: Operators,
    registry: Arc<Registry>,
    supervisor: Box<dyn Supervisor>,
    /// The retry topic's queues on each broker, as the loops were last told.
    retry_route: Vec<(u16, u32)>,
    /// Likewise, whether the routes come from a proxy.
    is_behind_proxy: bool,
}

impl Control {
    /// `epoch_ms` is the present, which dates the first subscriptions.
    pub(crate) fn new(
        effects: GroupEffects,
        registry: Arc<Registry>,
        supervisor: Box<dyn Supervisor>,
        epoch_ms: i64,
    ) -> Self {
        let config = &effects.config;
        let name_servers = config.name_servers.len() as u8;
        let mut group = Group::new(config.machine, config.identity.clone(), name_servers, 0);
        group.set_mode(config.mode);
        for subscription in &config.subscriptions {
            let added = group.subscribe(subscription.made_at(epoch_ms));
            debug_assert!(added.is_ok(), "their number has been checked");
        }
        Self {
            group,
            subscriptions: Subscriptions::default(),
            operators: Operators::new(config.clone(), registry.clone(), &effects.mail, epoch_ms),
            effects,
            registry,
            supervisor,
            retry_route: Vec::new(),
            is_behind_proxy: false,
        }
    }

    /// Returns whether to go on.
    fn handle_command(&mut self, command: ControlCommand) -> bool {
        let (now, group, effects) = (self.effects.now, &mut self.group, &mut self.effects);
        match command {
            ControlCommand::Revoking(slot) => effects.placement.revoking(slot),
            ControlCommand::Released(key, slot) => {
                effects.placement.released(slot);
                group.handle_released(key, now);
            }
            ControlCommand::HeartbeatWanted(broker) => group.handle_heartbeat_wanted(broker),
            ControlCommand::WorkerStuck(worker, call) => {
                self.supervisor.replace_worker(worker, call)
            }
            ControlCommand::Unclean(queue, problem) => {
                if effects.reporter.note_unclean(format!("{queue}: {problem}")) {
                    self.registry.note_unclean(queue);
                }
            }
            ControlCommand::Seek(queue, request) => effects.placement.seek(queue, request),
            ControlCommand::FenceDenied(code, why) => effects.reporter.warn_of_fence(code, &why),
            ControlCommand::Subscribe {
                subscription,
                epoch_ms,
                verdict,
            } => (self.subscriptions).subscribe(group, &subscription, epoch_ms, verdict),
            ControlCommand::Unsubscribe(topic) => self.subscriptions.unsubscribe(group, &topic),
            ControlCommand::Stored(opaque, reply) => {
                group.handle_local_reply(now, opaque, &reply, effects)
            }
            ControlCommand::Credentials(credentials) => effects.links.set_credentials(credentials),
            ControlCommand::Shutdown(timeout) => {
                effects.reporter.begin_leaving();
                effects
                    .mail
                    .tell_loops(|| LoopCommand::Leave(now + timeout));
                group.leave();
            }
            ControlCommand::Stop => return false,
        }
        true
    }

    /// Lets the machine and the other parts do what is due. Returns when the next thing is.
    fn poll(&mut self, net: &mut dyn Net) -> Millis {
        let (now, group, effects) = (self.effects.now, &mut self.group, &mut self.effects);
        if group.is_behind_proxy() != self.is_behind_proxy {
            self.is_behind_proxy = group.is_behind_proxy();
            if self.is_behind_proxy {
                tracing::info!("the brokers are reached through a proxy");
            }
            (effects.mail).tell_loops(|| LoopCommand::BehindProxy(self.is_behind_proxy));
        }
        if !group.retry_queues().eq(self.retry_route.iter().copied()) {
            self.retry_route = group.retry_queues().collect();
            (effects.mail).tell_loops(|| LoopCommand::RetryQueues(self.retry_route.clone()));
        }
        // The poll may end the start, so a refusal that should fail the start is dealt with first.
        (self.subscriptions).handle_refusals(group, &mut effects.reporter);
        if let Phase::Stopped(_) = effects.reporter.phase() {
            return NEVER;
        }
        let discovery = effects.links.discover(group, now);
        let deadline = group.poll(now, effects).min(discovery);
        (self.subscriptions).handle_refusals(group, &mut effects.reporter);
        self.subscriptions.confirm(group, &effects.mail);
        let links = &mut effects.links;
        let deadline = deadline.min(self.operators.poll(links, now));
        deadline.min(links.flush(net, now, |peer| group.handle_disconnect(peer)))
    }
}

impl Engine for Control {
    fn begin_turn(&mut self, _: &mut dyn Net, now: Duration) -> bool {
        self.effects.now = millis(now);
        self.effects.mail.control.inbox().stay_awake();
        while let Some(command) = self.effects.mail.control.take() {
            if !self.handle_command(command) {
                return false;
            }
        }
        true
    }

    fn on_data(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        if let Some(scout) = self.effects.links.scout_of(socket) {
            scout.note_bytes(self.effects.now);
        }
        let reception = Reception {
            group: &mut self.group,
            effects: &mut self.effects,
            operators: &mut self.operators,
            socket,
        };
        reception.take(bytes).map(|()| Wanted::Any)
    }

    fn on_error(&mut self, net: &mut dyn Net, socket: SocketId, cause: io::Error) {
        if let Some((peer, link)) = self.effects.links.peers.of(socket) {
            link.close(net, &cause, self.effects.now);
            self.group.handle_disconnect(peer);
        } else if let Some(scout) = self.effects.links.scout_of(socket) {
            scout.fail(net, self.effects.now);
        }
    }

    fn end_turn(&mut self, net: &mut dyn Net, _: Duration, has_more: bool) -> Next {
        let deadline = self.poll(net);
        let (effects, phase) = (&self.effects, self.effects.reporter.phase());
        // The problems go first, so that `health` is true from the moment that `start` returns.
        if !self.group.has_skipped_poll() {
            let problems = self.subscriptions.problems(&self.group, &effects.links);
            self.registry.set_problems(problems);
        }
        self.supervisor.advance(phase.clone());
        if let Phase::Stopped(_) = phase {
            return Next::Done;
        }
        let may_sleep = || effects.mail.control.may_sleep(Urgency::Routine);
        if has_more || deadline <= effects.now || !may_sleep() {
            return Next::Again;
        }
        let wake_at = deadline.min(effects.now + MAX_SLEEP_MS);
        Next::Until(Duration::from_millis(wake_at))
    }
}
