//! The group: routes, heartbeats, the member list, and from those, which queues are ours.

mod body;
mod brokers;
mod checks;
mod comparison;
mod effects;
mod last;
mod problems;
mod rebalance;
mod routes;
mod slots;
mod starts;

pub use body::Body;
pub use effects::{Effects, Event, Peer, Refusal, Table};
pub use problems::Problem;

use self::last::StartAtEnd;
use crate::assignment::{Identity, OtherMembers};
use crate::call::{Addressee, Call, Exchange, LOCAL_STORE, Millis, NO_ANSWER, Replicas, Wake};
use crate::options::StartFrom;
use crate::settings::Settings;
use crate::storage::{Full, List};
use crate::tables::{MAX_TOPICS, Storage};
use crate::text::Text;
use crate::wire::{Header, Request, Subscription, code};

/// How long the start waits for a name server, and then for brokers to judge the subscriptions.
/// A longer request time-out extends it, unless every name server has failed.
const START_BOUND_MS: Millis = 2800;
/// What is left of a request time-out for the driver to start and to report.
const START_MARGIN_MS: Millis = 200;
/// How long the start waits at most for the ends of topics to be stored.
const START_LIMIT_MS: Millis = 60_000;

struct Filter<S: Storage> {
    expression: S::Name,
    is_sql: bool,
    /// A broker keeps the subscription with the greatest version.
    version: i64,
}

impl<S: Storage> Filter<S> {
    fn of(subscription: Subscription<'_>) -> Result<Self, Full> {
        Ok(Self {
            expression: S::Name::try_concat(&[subscription.expression])?,
            is_sql: subscription.sql,
            version: subscription.version,
        })
    }

    fn subscription<'a>(&'a self, topic: &'a str) -> Subscription<'a> {
        Subscription {
            topic,
            expression: &self.expression,
            sql: self.is_sql,
            version: self.version,
        }
    }
}

/// An SQL92 filter that no broker has accepted yet. A broker would keep it from a heartbeat even if
/// it does not parse, and then refuse the pulls of the group's Java members.
struct Proposal<S: Storage> {
    filter: Filter<S>,
    /// When a broker is next asked.
    due: Millis,
}

struct Topic<S: Storage> {
    /// Empty while the entry is free.
    name: S::Name,
    filter: Filter<S>,
    /// It replaces `filter` once it is accepted.
    proposal: Option<Proposal<S>>,
    is_subscribed: bool,
    /// Heartbeats carry it. They do not while its first filter is only proposed.
    is_announced: bool,
    /// Whoever waited for the brokers' checks need wait no longer.
    is_settled: bool,
    route: routes::Route<S>,
    start: StartAtEnd<S>,
    needs_rebalance: bool,
    /// The other members, once a broker has listed them.
    others: Option<OtherMembers>,
}

impl<S: Storage> Topic<S> {
    fn subscription(&self) -> Subscription<'_> {
        self.filter.subscription(&self.name)
    }
}

/// Numbers the group's requests.
#[derive(Default)]
struct Opaques(u16);

impl Opaques {
    fn next(&mut self) -> i32 {
        self.0 = self.0.wrapping_add(1);
        Addressee::Group.opaque(self.0)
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
    opaques: Opaques,
    topics: S::Topics<Topic<S>>,
    brokers: S::Brokers<brokers::Broker<S>>,
    slots: slots::Slots<S>,
    lookup: routes::Lookup,
    checker: checks::Checker,
    starter: starts::Starter,
    comparison: Exchange<Peer>,
    member_query: rebalance::MemberQuery,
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
            opaques: Opaques::default(),
            topics: Default::default(),
            brokers: Default::default(),
            slots: slots::Slots::default(),
            lookup: routes::Lookup::new(name_servers),
            checker: checks::Checker::default(),
            starter: starts::Starter::default(),
            comparison: Exchange::default(),
            member_query: rebalance::MemberQuery::default(),
        }
    }

    /// Subscribes to a topic, or changes its filter. `subscription.version` is the present, in epoch
    /// milliseconds. A clustering member is subscribed to its retry topic along with the first.
    ///
    /// An SQL92 filter takes effect once a broker accepts it. Until then the former one serves.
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
        topic.start.cancel();
        self.forget_calls_about(index);
        self.slots.disown(index);
        self.subscriptions_changed();
        true
    }

    /// Drops a filter that no broker has accepted. The topic keeps its former one, if it has one.
    pub fn withdraw_proposal(&mut self, topic: &str) {
        if let Some((index, topic)) = self.subscribed_mut(topic) {
            topic.proposal = None;
            self.checker.forget(index);
        }
    }

    /// The filter of a topic that waits for a broker to accept it.
    pub fn proposal(&self, topic: &str) -> Option<Subscription<'_>> {
        let known = self
            .topics
            .iter()
            .find(|known| known.is_subscribed && *known.name == *topic)?;
        Some(known.proposal.as_ref()?.filter.subscription(&known.name))
    }

    /// Gives up every queue and then leaves the group. [`Event::Left`] follows.
    pub fn leave(&mut self) {
        if !self.is_leaving() {
            self.phase = Phase::Releasing;
            // A member list that is on its way would give us our share again.
            self.member_query.exchange.call = None;
            self.starter.exchange.call = None;
            for (index, topic) in (0..).zip(self.topics.iter_mut()) {
                topic.start.cancel();
                self.slots.disown(index);
            }
        }
    }

    /// Takes the header of a reply, or of a broker's request. If its body is wanted, pass that to
    /// [`Group::handle_body_part`] and then [`Group::handle_body_end`].
    pub fn handle_header(
        &mut self,
        now: Millis,
        peer: Peer,
        header: &Header<'_>,
        effects: &mut impl Effects,
    ) -> Option<Body<S>> {
        if header.is_response() {
            return self.answered(now, header.opaque(), Some(header), effects);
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
    pub fn poll(&mut self, now: Millis, effects: &mut impl Effects) -> Millis {
        let mut wake = Wake::new(now);
        while let Some(call) = self.overdue_call(now) {
            if call.went_silent() {
                effects.suspect(call.peer, call.sent_at);
            }
            self.answered(now, call.opaque, None, effects);
        }
        if !self.is_leaving() {
            self.poll_routes(&mut wake, effects);
            self.poll_checks(&mut wake, effects);
            self.poll_rebalance(&mut wake, effects);
        }
        self.poll_starts(&mut wake, effects);
        self.poll_start(&mut wake, effects);
        self.poll_slots(now, effects);
        if self.phase == Phase::Releasing && !self.slots.holds_any(|_| true) {
            self.phase = Phase::Unregistering;
        }
        self.poll_brokers(&mut wake, effects);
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
        let filter = Filter::of(subscription)?;
        let index = match self.subscribed_mut(subscription.topic) {
            Some((index, _)) => index,
            None => self.add_topic(subscription)?,
        };
        self.checker.forget(index);
        let topic = self.topics.get_mut(usize::from(index)).ok_or(Full)?;
        topic.proposal = None;
        let is_same = (&*topic.filter.expression, topic.filter.is_sql)
            == (subscription.expression, subscription.sql);
        if S::SQL && subscription.sql && !(is_same && topic.is_announced) {
            topic.proposal = Some(Proposal { filter, due: 0 });
            topic.is_settled = false;
        } else if !(is_same && topic.is_announced) {
            self.adopt_filter(index, filter);
        }
        Ok(())
    }

    /// Enters a topic that is not subscribed to, and returns its index.
    fn add_topic(&mut self, subscription: Subscription<'_>) -> Result<u16, Full> {
        let is_retry = *subscription.topic == *self.identity.retry_topic;
        let topic = Topic {
            name: S::Name::try_concat(&[subscription.topic])?,
            filter: Filter::of(subscription)?,
            proposal: None,
            is_subscribed: true,
            is_announced: false,
            is_settled: is_retry,
            route: routes::Route::default(),
            start: match self.settings.start_from {
                StartFrom::Last if !is_retry => StartAtEnd::new(),
                _ => StartAtEnd::default(),
            },
            needs_rebalance: true,
            others: None,
        };
        let find = |name: &str| self.topics.iter().position(|topic| *topic.name == *name);
        let index = find(subscription.topic)
            .or_else(|| find(""))
            .unwrap_or(self.topics.len());
        match self.topics.get_mut(index) {
            Some(entry) => *entry = topic,
            None if index < MAX_TOPICS => self.topics.try_push(topic)?,
            None => return Err(Full),
        }
        self.forget_calls_about(index as u16);
        self.slots.reassign(index as u16, None);
        Ok(index as u16)
    }

    /// Makes a filter the topic's. Its queues are given up and taken anew, so that each machine reads
    /// through one filter.
    fn adopt_filter(&mut self, index: u16, filter: Filter<S>) {
        if let Some(topic) = self.topics.get_mut(usize::from(index)) {
            topic.filter = filter;
            topic.is_announced = true;
        }
        self.slots.reassign(index, None);
        self.subscriptions_changed();
    }

    fn subscribed_mut(&mut self, name: &str) -> Option<(u16, &mut Topic<S>)> {
        (0..)
            .zip(self.topics.iter_mut())
            .find(|(_, topic)| topic.is_subscribed && *topic.name == *name)
    }

    fn forget_calls_about(&mut self, topic: u16) {
        self.lookup.forget(topic);
        self.checker.forget(topic);
        self.starter.forget(topic);
    }

    fn start_time_ms(&self, topic: &Topic<S>) -> Option<i64> {
        match self.settings.start_from {
            StartFrom::Timestamp(time_ms) if *topic.name != *self.identity.retry_topic => {
                Some(time_ms)
            }
            _ => None,
        }
    }

    /// How long the start waits for a server that fails.
    fn start_patience_ms(&self) -> Millis {
        let timeout = self.settings.request_timeout_ms;
        timeout.saturating_sub(START_MARGIN_MS).max(START_BOUND_MS)
    }

    fn is_leaving(&self) -> bool {
        matches!(
            self.phase,
            Phase::Releasing | Phase::Unregistering | Phase::Left
        )
    }

    /// No handler runs before every subscription has had its chance to be refused.
    fn poll_start(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        if self.phase == Phase::Searching && self.lookup.has_answer {
            self.phase = Phase::Starting { since: wake.now };
        }
        let Phase::Starting { since } = self.phase else {
            return;
        };
        let mut topics = self.topics.iter().filter(|topic| topic.is_subscribed);
        // What is sent after the start must lie past the ends that are stored.
        let patience =
            if self.lookup.has_answer && topics.clone().any(|topic| !topic.start.is_done()) {
                self.start_patience_ms().max(START_LIMIT_MS)
            } else if topics.all(|topic| topic.is_settled) {
                0
            } else if self.lookup.has_failed_everywhere() {
                START_BOUND_MS
            } else {
                self.start_patience_ms()
            };
        if !wake.reached(since.saturating_add(patience)) {
            return;
        }
        if self.lookup.has_answer || self.topics.is_empty() {
            self.phase = Phase::Running;
            self.slots.reconsider();
            effects.report(Event::Started);
        } else {
            self.phase = Phase::Searching;
            effects.report(Event::NoNameServer);
        }
    }

    /// `header` is `None` if no answer will come.
    fn answered(
        &mut self,
        now: Millis,
        opaque: i32,
        header: Option<&Header<'_>>,
        effects: &mut impl Effects,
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
            self.route_failed(now, code, effects);
        } else if self.member_query.exchange.awaits(opaque) {
            if is_success {
                return Some(Body::members(call));
            }
            self.member_query_failed(now, code, effects);
        } else if self.comparison.awaits(opaque) {
            self.comparison_answered(now);
            return (S::DIAGNOSTICS && is_success).then(|| Body::subscriptions(call));
        } else if self.checker.exchange.awaits(opaque) {
            return self.check_answered(now, call, header, effects);
        } else if self.starter.exchange.awaits(opaque) {
            return self.start_header_arrived(now, call, header, effects);
        } else {
            self.heartbeat_answered(now, call.peer, header, effects);
        }
        None
    }

    fn exchanges_mut(&mut self) -> impl Iterator<Item = &mut Exchange<Peer>> {
        let own = [
            &mut self.lookup.exchange,
            &mut self.member_query.exchange,
            &mut self.checker.exchange,
            &mut self.starter.exchange,
            &mut self.comparison,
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

    /// `opaque` is taken beforehand, since `request` borrows from the machine.
    fn call(
        &self,
        now: Millis,
        peer: Peer,
        opaque: i32,
        request: &Request<'_>,
        effects: &mut impl Effects,
    ) -> Call<Peer> {
        let (address, timeout) = match peer {
            // Short, so that a dead name server leaves time for the next.
            Peer::NameServer(_) => ("", self.settings.request_timeout_ms / 3),
            Peer::Broker(broker, LOCAL_STORE) => (
                self.broker(broker).map_or("", |(name, _)| name),
                self.settings.request_timeout_ms,
            ),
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
            effects.send(peer, address, Some(opaque), request),
        )
    }
}
