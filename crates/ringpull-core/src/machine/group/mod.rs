//! The group: routes, heartbeats, the member list, and from those, which queues are ours.

mod body;
mod brokers;
mod checks;
mod port;
mod rebalance;
mod routes;
mod slots;
mod troubles;

pub use body::Body;
pub use port::{Event, Peer, Port, Refusal, Table};
pub use troubles::Trouble;

use super::call::{Call, Exchange, NO_ANSWER, Wake};
use super::{
    Addressee, Company, Identity, MAX_TOPICS, Millis, Replicas, Settings, StartFrom, Storage,
};
use crate::storage::{Full, List, Text};
use crate::wire::{Header, Request, Subscription, code};

/// How long the start waits for a name server, and then for brokers to judge the subscriptions.
/// A longer request time-out extends it, unless every name server has failed.
const START_BOUND_MS: Millis = 2800;
/// What is left of a request time-out for the driver to start and to report.
const START_MARGIN_MS: Millis = 200;

struct Topic<S: Storage> {
    /// Empty while the entry is free.
    name: S::Name,
    expression: S::Name,
    is_sql: bool,
    is_subscribed: bool,
    /// When the subscription was made, in epoch milliseconds. It is also its version.
    since_ms: i64,
    route: routes::Route<S>,
    check: checks::Check,
    needs_rebalance: bool,
    company: Company,
}

impl<S: Storage> Topic<S> {
    fn subscription(&self) -> Subscription<'_> {
        Subscription {
            topic: &self.name,
            expression: &self.expression,
            sql: self.is_sql,
            version: self.since_ms,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting {
        since: Millis,
    },
    /// No name server answered in time, and the driver has been told.
    Searching,
    Running,
    /// Waiting for the queue machines. Others must not hear of it before the last commit.
    Releasing,
    Unregistering,
    Left,
}

/// One member's view of its consumer group. See the [module](self).
pub struct Group<S: Storage> {
    settings: Settings,
    identity: Identity<S::Name>,
    phase: Phase,
    sequence: u16,
    topics: S::Topics<Topic<S>>,
    brokers: S::Brokers<brokers::Broker<S>>,
    slots: slots::Slots<S>,
    lookup: routes::Lookup,
    checker: checks::Checker,
    roll_call: rebalance::RollCall,
}

impl<S: Storage> Group<S> {
    /// A member that will ask `name_servers` name servers, which the driver knows by index.
    pub fn new(
        settings: Settings,
        identity: Identity<S::Name>,
        name_servers: u8,
        now: Millis,
    ) -> Self {
        Self {
            settings,
            identity,
            phase: Phase::Starting { since: now },
            sequence: 0,
            topics: Default::default(),
            brokers: Default::default(),
            slots: slots::Slots::default(),
            lookup: routes::Lookup::new(name_servers),
            checker: checks::Checker::default(),
            roll_call: rebalance::RollCall::default(),
        }
    }

    /// Subscribes to a topic, or changes its filter. `subscription.version` is the present, in epoch
    /// milliseconds. A clustering member is subscribed to its retry topic along with the first.
    pub fn subscribe(&mut self, subscription: Subscription<'_>) -> Result<(), Full> {
        if self.topics.is_empty() && !self.settings.broadcast {
            let topic = self.identity.retry_topic.clone();
            self.put_topic(Subscription {
                topic: &topic,
                expression: "*",
                sql: false,
                ..subscription
            })?;
        }
        self.put_topic(subscription)
    }

    /// Gives up a topic's queues. Returns whether it was subscribed.
    pub fn unsubscribe(&mut self, topic: &str) -> bool {
        let Some((index, topic)) = self.subscribed_mut(topic) else {
            return false;
        };
        topic.is_subscribed = false;
        self.slots.disown(index);
        self.subscriptions_changed();
        true
    }

    /// Gives up every queue and then leaves the group. [`Event::Left`] follows.
    pub fn leave(&mut self) {
        if !self.is_leaving() {
            self.phase = Phase::Releasing;
            // A member list that is on its way would give us our share again.
            self.roll_call.exchange.call = None;
            (0..self.topics.len()).for_each(|topic| self.slots.disown(topic as u16));
        }
    }

    /// Takes the header of a reply, or of a broker's request. If its body is wanted, pass that to
    /// [`Group::handle_body_part`] and then [`Group::handle_body_end`].
    pub fn handle_header(
        &mut self,
        now: Millis,
        peer: Peer,
        header: &Header<'_>,
        port: &mut impl Port,
    ) -> Option<Body<S>> {
        if header.is_response() {
            return self.answered(now, header.opaque(), Some(header), port);
        }
        match header.code() {
            code::request::MEMBERS_CHANGED => self.rebalance_all(),
            code::request::RESET_OFFSET => return Some(Body::reset(peer)),
            _ => {}
        }
        None
    }

    /// Whether [`Group::handle_header`] deals with a broker's request of this code.
    pub fn understands(request: i32) -> bool {
        matches!(
            request,
            code::request::MEMBERS_CHANGED | code::request::RESET_OFFSET
        )
    }

    /// The connection to `peer` closed. For a broker, that ended our membership there.
    pub fn handle_disconnect(&mut self, peer: Peer) {
        self.exchanges_mut()
            .for_each(|exchange| exchange.lose_if_to(peer));
        if let Some(replica) = self.replica_mut(peer) {
            replica.lose_membership();
        }
    }

    /// Does what is due, and returns when to be called again. Call it after any other call too.
    pub fn poll(&mut self, now: Millis, port: &mut impl Port) -> Millis {
        let mut wake = Wake::new(now);
        while let Some(call) = self.overdue_call(now) {
            if call.went_silent() {
                port.suspect(call.peer, call.sent_at);
            }
            self.answered(now, call.opaque, None, port);
        }
        if !self.is_leaving() {
            self.poll_routes(&mut wake, port);
            self.poll_checks(&mut wake, port);
            self.poll_start(&mut wake, port);
        }
        if self.phase == Phase::Running {
            self.poll_rebalance(&mut wake, port);
        }
        self.poll_slots(now, port);
        if self.phase == Phase::Releasing && !self.slots.holds_any(|_| true) {
            self.phase = Phase::Unregistering;
        }
        self.poll_brokers(&mut wake, port);
        self.exchanges_mut()
            .for_each(|exchange| exchange.watch(&mut wake));
        wake.next
    }

    /// The member's names.
    pub fn identity(&self) -> &Identity<S::Name> {
        &self.identity
    }

    /// The consumer's settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The topics now subscribed to, the retry topic included.
    pub fn subscriptions(&self) -> impl Iterator<Item = Subscription<'_>> {
        self.topics
            .iter()
            .filter(|topic| topic.is_subscribed)
            .map(Topic::subscription)
    }

    /// The topic that a queue key names.
    pub fn subscription(&self, topic: u16) -> Option<Subscription<'_>> {
        self.topics.get(usize::from(topic)).map(Topic::subscription)
    }

    /// The name and replicas of the broker that a queue key names.
    pub fn broker(&self, broker: u16) -> Option<(&str, Replicas)> {
        let broker = self.brokers.get(usize::from(broker))?;
        Some((
            &broker.name,
            broker.replicas.iter().map(|replica| replica.id).collect(),
        ))
    }

    /// The address of a broker's replica.
    pub fn address(&self, broker: u16, replica: u8) -> Option<&str> {
        let replicas = &self.brokers.get(usize::from(broker))?.replicas;
        replicas
            .iter()
            .find(|known| known.id == replica)
            .map(|known| &*known.address)
    }

    fn put_topic(&mut self, subscription: Subscription<'_>) -> Result<(), Full> {
        let expression = S::Name::try_concat(&[subscription.expression])?;
        let known = self
            .topics
            .iter()
            .position(|topic| *topic.name == *subscription.topic);
        if let Some(topic) = known.and_then(|index| self.topics.get(index))
            && topic.is_subscribed
            && (&*topic.expression, topic.is_sql) == (subscription.expression, subscription.sql)
        {
            return Ok(());
        }
        let is_retry = *subscription.topic == *self.identity.retry_topic;
        let topic = Topic {
            name: S::Name::try_concat(&[subscription.topic])?,
            expression,
            is_sql: subscription.sql,
            is_subscribed: true,
            since_ms: subscription.version,
            route: routes::Route::default(),
            check: if is_retry {
                checks::Check::PASSED
            } else {
                checks::Check::default()
            },
            needs_rebalance: true,
            company: Company {
                fenced: false,
                unfenced: false,
            },
        };
        let index = known.or_else(|| self.topics.iter().position(|topic| topic.name.is_empty()));
        match index {
            Some(index) => {
                if let Some(entry) = self.topics.get_mut(index) {
                    *entry = topic;
                }
                self.slots.disown(index as u16);
                self.forget_calls_about(index as u16);
            }
            None if self.topics.len() < MAX_TOPICS => self.topics.try_push(topic)?,
            None => return Err(Full),
        }
        self.subscriptions_changed();
        Ok(())
    }

    fn subscribed_mut(&mut self, name: &str) -> Option<(u16, &mut Topic<S>)> {
        (0..)
            .zip(self.topics.iter_mut())
            .find(|(_, topic)| topic.is_subscribed && *topic.name == *name)
    }

    fn forget_calls_about(&mut self, topic: u16) {
        self.lookup.forget(topic);
        self.checker.forget(topic);
    }

    fn start_time_ms(&self, topic: &Topic<S>) -> Option<i64> {
        match self.settings.start_from {
            _ if *topic.name == *self.identity.retry_topic => None,
            StartFrom::First => None,
            StartFrom::Last => Some(topic.since_ms),
            StartFrom::Timestamp(time_ms) => Some(time_ms),
        }
    }

    fn is_leaving(&self) -> bool {
        matches!(
            self.phase,
            Phase::Releasing | Phase::Unregistering | Phase::Left
        )
    }

    /// No handler runs before every subscription has had its chance to be refused.
    fn poll_start(&mut self, wake: &mut Wake, port: &mut impl Port) {
        if self.phase == Phase::Searching && self.lookup.has_answer {
            self.phase = Phase::Starting { since: wake.now };
        }
        let Phase::Starting { since } = self.phase else {
            return;
        };
        let patience = if self.lookup.has_failed_everywhere() {
            0
        } else {
            self.settings
                .request_timeout_ms
                .saturating_sub(START_MARGIN_MS)
        };
        let deadline = since.saturating_add(patience.max(START_BOUND_MS));
        let is_checked = self
            .topics
            .iter()
            .all(|topic| !topic.is_subscribed || topic.check.is_settled);
        if !is_checked && !wake.reached(deadline) {
            return;
        }
        if self.lookup.has_answer || self.topics.is_empty() {
            self.phase = Phase::Running;
            port.report(Event::Started);
        } else {
            self.phase = Phase::Searching;
            port.report(Event::NoNameServer);
        }
    }

    /// `header` is `None` if no answer will come.
    fn answered(
        &mut self,
        now: Millis,
        opaque: i32,
        header: Option<&Header<'_>>,
        port: &mut impl Port,
    ) -> Option<Body<S>> {
        let call = self
            .exchanges_mut()
            .find_map(|exchange| exchange.call.filter(|call| call.opaque == opaque))?;
        let code = header.map_or(NO_ANSWER, Header::code);
        let is_success = code == code::response::SUCCESS;
        // A call whose body is wanted stays in flight until that has come, and can still time out.
        if self.lookup.exchange.awaits(opaque) {
            if is_success {
                return Some(Body::route(call));
            }
            self.route_failed(now, code, port);
        } else if self.roll_call.exchange.awaits(opaque) {
            if is_success {
                return Some(Body::members(call));
            }
            self.roll_call_failed(now, code, port);
        } else if self.checker.comparison.awaits(opaque) {
            self.comparison_answered(now);
            return (S::DIAGNOSTICS && is_success).then(|| Body::subscriptions(call));
        } else if self.checker.exchange.awaits(opaque) {
            self.check_answered(now, header, port);
        } else {
            self.heartbeat_answered(now, call.peer, header, port);
        }
        None
    }

    fn exchanges_mut(&mut self) -> impl Iterator<Item = &mut Exchange<Peer>> {
        let own = [
            &mut self.lookup.exchange,
            &mut self.roll_call.exchange,
            &mut self.checker.exchange,
            &mut self.checker.comparison,
        ];
        let replicas = self
            .brokers
            .iter_mut()
            .flat_map(|broker| broker.replicas.iter_mut());
        own.into_iter()
            .chain(replicas.map(|replica| &mut replica.heartbeat))
    }

    fn overdue_call(&mut self, now: Millis) -> Option<Call<Peer>> {
        self.exchanges_mut()
            .find_map(|exchange| exchange.overdue(now))
    }

    fn next_opaque(&mut self) -> i32 {
        self.sequence = self.sequence.wrapping_add(1);
        Addressee::Group.opaque(self.sequence)
    }

    /// `opaque` is taken beforehand, since `request` borrows from the machine.
    fn call(
        &self,
        now: Millis,
        peer: Peer,
        opaque: i32,
        request: &Request<'_>,
        port: &mut impl Port,
    ) -> Call<Peer> {
        let (address, timeout) = match peer {
            // Short, so that a dead name server leaves time for the next.
            Peer::NameServer(_) => ("", self.settings.request_timeout_ms / 3),
            Peer::Broker(broker, replica) => (
                self.address(broker, replica).unwrap_or(""),
                self.settings.request_timeout_ms,
            ),
        };
        Call::new(
            opaque,
            peer,
            now,
            timeout,
            port.send(peer, address, Some(opaque), request),
        )
    }
}
