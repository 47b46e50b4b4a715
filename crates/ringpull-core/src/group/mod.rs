//! The life of a member: routes, heartbeats, the member list, and from those, which queues are ours.
//!
//! ```text
//! Starting ─ every topic is checked, and its start stored → Running ─ leave → Releasing
//!    ⇅ no name server answers                                                    ↓ no queue is held
//! Searching                                                       Left ← Unregistering
//! ```
//!
//! Only this file changes the phase, and it alone knows all parts:
//!
//! | Part | Decides |
//! |---|---|
//! | `topic`, `topic_route` | A subscription's filter, and its last good route |
//! | `acting` | Whether a master is only a slave in its place |
//! | `heartbeat` | When a replica is told of us |
//! | `checks`, `access` | Whether a broker accepts a filter and lets us read, and the topic's kind |
//! | `members`, `share` | Who is in the group, and which queues that makes ours |
//! | `modes`, `leftovers` | Whether a topic is pulled or popped, and which POP retry topics are pulled |
//! | `last`, `starts` | Where a group that is new to a topic begins |
//! | `slots` | Which queue machine serves which queue |
//! | `pace` | When a poll may be left out, if there are many topics |
//! | `comparison` | Whether other members subscribe differently |
//!
//! A new kind of request gets a part with an [`Exchange`]. List that in `exchanges`, send from
//! [`Group::poll`], and hand the reply on in `answered`.

mod access;
mod acting;
mod body;
mod caller;
mod checks;
mod comparison;
mod effects;
mod heartbeat;
mod last;
mod leftovers;
mod members;
mod modes;
mod pace;
mod share;
mod slots;
mod starts;
mod topic;
mod topic_route;

pub use body::Body;
pub use effects::{Effects, Event, ModeEvent, Obstacle, Problem, Refusal, Table};

use self::access::{Access, State as AccessState};
use self::acting::ActingMasters;
use self::body::{Content, Item};
use self::caller::Caller;
use self::checks::{Checker, Finding};
use self::comparison::Comparison;
use self::heartbeat::{Brokers, Change, MemberList};
use self::last::StartAtEnd;
use self::leftovers::Drain;
use self::members::{Listing, MemberQuery};
use self::modes::Modes;
use self::pace::Pace;
use self::slots::{Command, Slots};
use self::starts::Starter;
use self::topic::Topic;
use self::topic_route::{Attention, BrokerQueues, State as RouteState};
use crate::assignment::{Assignment, Identity, Notice, QueueKey, Role};
pub use crate::call::Peer;
use crate::call::{Call, Destination, Exchange, MASTER, Millis, NEVER, Replicas, Wake};
use crate::cluster::{BrokerRoute, Lookup, Miss, Route};
use crate::options::{Mode, StartFrom};
use crate::settings::{Exclusion, START_BOUND_MS, Settings};
use crate::storage::{Full, List};
use crate::tables::{MAX_TOPICS, Storage};
use crate::text::Text;
use crate::wire::code::{request, response};
use crate::wire::pop::Mark;
use crate::wire::proxy;
use crate::wire::{
    ConsumeFrom, Facts, Header, Reply, Request, Subscription, Subscriptions, TopicKind,
};

/// How long the start waits at most for the ends of topics to be stored.
const START_LIMIT_MS: Millis = 60_000;
/// A route is asked for every 4 s, so a longer time between two polls means that we were frozen.
const LAPSE_MS: Millis = 6000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    /// No name server answered in time, and the driver has been told.
    Searching,
    Running,
    /// Waiting for the queue machines. Others must not hear of it before the last commit.
    Releasing,
    Unregistering,
    Left,
}

/// A [`Caller`] that leaves the group's other fields free to be borrowed.
macro_rules! caller {
    ($group:ident, $now:expr, $effects:expr) => {
        &mut Caller {
            now: $now,
            settings: &$group.settings,
            identity: &$group.identity,
            is_behind_proxy: $group.is_behind_proxy,
            sequence: &mut $group.sequence,
            effects: $effects,
        }
    };
}

/// The subscriptions that heartbeats carry.
struct Announced<'a, S: Storage>(&'a [Topic<S>]);

impl<S: Storage> Subscriptions for Announced<'_, S> {
    fn get(&self, index: usize) -> Option<Subscription<'_>> {
        let mut announced = self.0.iter().filter(|topic| topic.is_announced());
        announced.nth(index).map(Topic::subscription)
    }
}

/// The way into `starts` and `last`. Firmware has one only if it starts from "last", and otherwise
/// links neither.
#[expect(clippy::type_complexity, reason = "each is named only here")]
struct AtEnd<S: Storage> {
    poll: fn(&mut Group<S>, u16, bool, &mut Wake, &mut dyn Effects),
    answered: fn(&mut Group<S>, Millis, Option<&Reply>, Option<Facts>, &mut dyn Effects),
}

/// One member's view of its consumer group. The top of its file shows its phases and parts.
pub struct Group<S: Storage> {
    settings: Settings,
    identity: Identity<S::Name>,
    phase: Phase,
    /// When the phase last became `Starting`.
    starting_since: Millis,
    sequence: u16,
    polled_at: Millis,
    /// A clustering member's retry topic comes first.
    topics: S::Topics<Topic<S>>,
    brokers: Brokers<S>,
    slots: Slots<S>,
    lookup: Lookup,
    acting: ActingMasters<S>,
    checker: Checker,
    starter: Starter,
    at_end: Option<AtEnd<S>>,
    member_query: MemberQuery,
    comparison: Comparison,
    /// One item, on a host that has been given a mode. Without it everything is pulled.
    modes: S::OnHost<Modes<S>>,
    pace: Pace,
    /// The last route came from a proxy.
    is_behind_proxy: bool,
    /// Behind a proxy, the replica that has the heartbeats.
    speaker: Option<Peer>,
}

/// What the user, the servers and the queue machines tell the group.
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
            phase: Phase::Starting,
            starting_since: now,
            sequence: 0,
            polled_at: now,
            topics: Default::default(),
            brokers: Brokers::default(),
            slots: Slots::default(),
            lookup: Lookup::new(name_servers),
            acting: ActingMasters::default(),
            checker: Checker::default(),
            starter: Starter::default(),
            at_end: S::IS_HOST.then(Self::at_end),
            member_query: MemberQuery::default(),
            comparison: Comparison::default(),
            modes: Default::default(),
            pace: Pace::default(),
            is_behind_proxy: false,
            speaker: None,
        }
    }

    /// A host that can pop calls this first.
    pub fn set_mode(&mut self, mode: Mode) {
        self.modes.truncate(0);
        let is_kept = self.modes.try_push(Modes::new(mode)).is_ok();
        debug_assert!(is_kept, "only a host pops");
    }

    /// Firmware that starts from [`StartFrom::Last`] calls this first.
    pub(crate) fn link_start_at_end(&mut self) {
        self.at_end = Some(Self::at_end());
    }

    fn at_end() -> AtEnd<S> {
        AtEnd {
            poll: Self::poll_end,
            answered: Self::end_answered,
        }
    }

    /// Subscribes to a topic, or changes its filter. `subscription.version` is the present, in epoch
    /// milliseconds. A clustering member is subscribed to its retry topic along with the first.
    ///
    /// An SQL92 filter takes effect once a broker accepts it. Until then the former one serves.
    pub fn subscribe(&mut self, subscription: Subscription<'_>) -> Result<(), Full> {
        if self.topics.is_empty() && !self.settings.is_broadcast() {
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

    /// Gives up a topic's queues.
    pub fn unsubscribe(&mut self, topic: &str) {
        if let Some((index, topic)) = self.subscribed(topic) {
            topic.end();
            self.forget_calls_about(index);
            self.slots.disown(index);
            self.hasten_heartbeats();
        }
    }

    /// Drops a filter that no broker has accepted. The topic keeps its former one, if it has one.
    pub fn withdraw_proposal(&mut self, topic: &str) {
        if let Some((index, topic)) = self.subscribed(topic) {
            topic.withdraw_proposal();
            self.checker.forget(index);
        }
    }

    /// Gives up every queue and then leaves the group. [`Event::Left`] follows.
    pub fn leave(&mut self) {
        if !self.is_leaving() {
            self.phase = Phase::Releasing;
            // A member list that is on its way would give us our share again.
            self.member_query.exchange.end();
            for (index, topic) in (0..).zip(self.topics.iter_mut()) {
                topic.start.wind_up();
                self.slots.disown(index);
            }
        }
    }

    /// Whether [`Group::handle_header`] deals with a broker's request of this code.
    pub fn understands(code: i32) -> bool {
        matches!(code, request::MEMBERS_CHANGED | request::RESET_OFFSET)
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
        let content = match header.code() {
            _ if header.is_response() => {
                let call = self.find_call(&|call| call.opaque() == header.opaque())?;
                self.answered(now, call, Some(header), effects)?
            }
            request::RESET_OFFSET => Content::Reset(Default::default()),
            request::MEMBERS_CHANGED => {
                self.rebalance_all();
                return None;
            }
            _ => return None,
        };
        Some(Body::new(peer, header.opaque(), content))
    }

    /// Reads from the front of `input`, and leaves a tail that must be presented again with more.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn handle_body_part(
        &mut self,
        body: &mut Body<S>,
        input: &mut &[u8],
        effects: &mut impl Effects,
    ) {
        body.feed(input, |item| match item {
            Item::Subscription(theirs, seen) => {
                Ok(comparison::compare(theirs, &self.topics, seen, effects)?)
            }
            Item::Reset(reset) => {
                if let Some((topic, broker)) = self
                    .index_of(reset.topic)
                    .zip(self.brokers.index_of(reset.broker))
                    && let Some(slot) = self.slots.held_slot(QueueKey {
                        topic,
                        broker,
                        id: reset.queue_id,
                    })
                {
                    effects.notify(slot, Notice::Reset(reset.offset));
                }
                Ok(())
            }
        });
    }

    /// Applies a body of which every byte has been presented.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn handle_body_end(&mut self, now: Millis, body: &mut Body<S>, effects: &mut impl Effects) {
        let ((peer, opaque), defect) = (body.origin(), body.defect());
        if let Some((request, error)) = defect {
            effects.report(Event::Malformed {
                peer,
                request,
                error,
            });
        }
        match (body.content(), defect) {
            (Content::Route(reading), None) if self.lookup.exchange.awaits(opaque) => {
                self.route_arrived(now, reading.route(), effects);
            }
            (Content::Route(_), Some((_, error))) if self.lookup.exchange.awaits(opaque) => {
                self.route_missed(now, Miss::Unreadable(error), effects);
            }
            (Content::Route(reading), _) if self.acting.awaits(opaque) => {
                let roles = defect.is_none().then(|| reading.route());
                self.acting.answered(opaque, roles, &self.brokers, effects);
            }
            (Content::Members(_, members), None) if self.member_query.exchange.awaits(opaque) => {
                self.members_arrived(now, peer, core::mem::take(members), effects);
            }
            (Content::Members(..), _) if self.member_query.exchange.awaits(opaque) => {
                self.member_query.failed(now);
            }
            (Content::Facts(reader), _) if self.starter.exchange.awaits(opaque) => {
                self.start_answered(now, Some(&Reply::default()), reader.facts(), effects);
            }
            (Content::Facts(reader), _) if self.checker.exchange.awaits(opaque) => {
                let kind = reader
                    .facts()
                    .map_or(TopicKind::Unknown, |facts| facts.kind);
                self.check_answered(effects, &|checker, topic| {
                    checker.kind_learned(topic, kind, now)
                });
            }
            (Content::Mode(reader), _) if self.awaits_mode(opaque) => {
                self.mode_answered(now, Some(&Reply::default()), reader.is_pop(), effects);
            }
            (Content::Subscriptions(_, seen), None) if S::IS_HOST => {
                comparison::report_lacking(&self.topics, seen, effects);
            }
            _ => {}
        }
    }

    /// Takes the answer of [`Peer::LocalStore`].
    pub fn handle_local_reply(
        &mut self,
        now: Millis,
        opaque: i32,
        reply: &Reply,
        effects: &mut impl Effects,
    ) {
        if self.starter.exchange.awaits(opaque) {
            self.start_answered(now, Some(reply), None, effects);
        }
    }

    /// The connection to `peer` closed. For a broker, that ended our membership there.
    pub fn handle_disconnect(&mut self, peer: Peer) {
        self.exchanges(&mut |exchange| exchange.lose_if_to(peer));
        if let Some(heartbeat) = self.brokers.replica_mut(peer) {
            heartbeat.disconnected();
        }
    }

    /// The driver has a new list of so many name servers, and has closed its connections to the old.
    pub fn handle_name_servers(&mut self, count: u8) {
        self.lookup.set_servers(count);
    }

    /// Sends a broker a heartbeat now, because it does not seem to know us.
    pub fn handle_heartbeat_wanted(&mut self, mut broker: u16) {
        if let Some(Peer::Broker(speaker, _)) = self.speaker {
            broker = speaker;
        }
        if let Some(broker) = self.brokers.get_mut(broker) {
            broker
                .replicas_mut()
                .for_each(|(.., heartbeat)| heartbeat.hasten());
        }
    }

    /// A queue machine gave its queue up, because it was told to or of its own accord. If the queue
    /// is in our share, it is assigned again.
    pub fn handle_released(&mut self, key: QueueKey, now: Millis) {
        if self.slots.released(key, now) {
            self.rebalance_all();
        }
    }

    /// Does what is due, and returns when to be called again. Call it after any other call too.
    // Inlined, its locals would stay on firmware's stack while the queues are polled.
    #[inline(never)]
    pub fn poll(&mut self, now: Millis, effects: &mut impl Effects) -> Millis {
        if S::IS_HOST
            && let Some(next) = self.pace.skip(now, self.topics.len())
        {
            return next;
        }
        if now > core::mem::replace(&mut self.polled_at, now) + LAPSE_MS {
            self.topics.iter_mut().for_each(|topic| topic.start.lapse());
        }
        let mut wake = Wake::new(now);
        while let Some(call) = self.find_call(&|call| call.is_overdue(now)) {
            if let Some(since) = call.silent_since() {
                effects.suspect(call.peer(), since);
            }
            self.answered(now, call, None, effects);
        }
        if !self.is_leaving() {
            self.poll_routes(&mut wake, effects);
            let (caller, name_server) = (caller!(self, now, effects), self.lookup.preferred());
            (self.acting).poll(caller, name_server, &self.brokers, &mut wake);
            self.poll_rebalance(&mut wake, effects);
        }
        self.poll_topics(&mut wake, effects);
        self.poll_modes(&mut wake, effects);
        self.poll_start(&mut wake, effects);
        self.poll_slots(now, effects);
        // An unlock that overtook its lock would keep other members' starts waiting.
        let is_starting = || self.topics.iter().any(|topic| !topic.start.is_done());
        if self.phase == Phase::Releasing && !self.slots.holds_any(None) && !is_starting() {
            self.phase = Phase::Unregistering;
        }
        self.poll_heartbeats(&mut wake, effects);
        self.exchanges(&mut |exchange| exchange.watch(&mut wake));
        wake.next
    }
}

/// How the group stands.
impl<S: Storage> Group<S> {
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
        self.subscribed_topics().map(Topic::subscription)
    }

    /// The topic that a queue key names.
    pub fn subscription(&self, topic: u16) -> Option<Subscription<'_>> {
        self.topics.get(usize::from(topic)).map(Topic::subscription)
    }

    /// The filter of a topic that waits for a broker to accept it.
    pub fn proposal(&self, topic: &str) -> Option<Subscription<'_>> {
        let known = self
            .subscribed_topics()
            .find(|known| known.name() == topic)?;
        Some(known.proposal()?.0)
    }

    /// Whether a topic's checks are over or cannot be made now, and its start is stored.
    pub fn is_checked(&self, topic: &str) -> bool {
        let mut named = self.topics.iter().filter(|known| known.name() == topic);
        named.all(|known| known.is_settled() && known.start.is_safe())
    }

    /// The name and replicas of the broker that a queue key names.
    pub fn broker(&self, broker: u16) -> Option<(&str, Replicas)> {
        let broker = self.brokers.get(broker)?;
        Some((broker.name(), broker.replica_ids()))
    }

    /// The name of a broker, and the address of its replica.
    pub fn destination(&self, broker: u16, replica: u8) -> Option<Destination<'_>> {
        self.brokers.destination(Peer::Broker(broker, replica))
    }

    /// Whether the addresses that were given as name servers' are those of proxies. That is known before
    /// any broker is.
    pub fn is_behind_proxy(&self) -> bool {
        self.is_behind_proxy
    }

    /// For each broker in the retry topic's route, how many of its queues the group reads.
    pub fn retry_queues(&self) -> impl Iterator<Item = (u16, u32)> {
        let retry = self.topics.first().filter(|topic| self.is_retry(topic));
        let parts = retry.map_or(&[][..], |topic| topic.route.brokers());
        parts.iter().map(|part| (part.broker, part.queues))
    }

    /// What keeps messages from this member now. Events only tell when such a thing begins.
    pub fn problems(&self) -> impl Iterator<Item = Problem<'_>> {
        let topics = self
            .subscribed_topics()
            .filter(|topic| !self.is_retry(topic));
        let topics = topics.filter_map(|topic| match topic.route.state() {
            RouteState::Missing => Some(Problem::TopicMissing(topic.name())),
            _ => (!topic.is_accepted()).then(|| Problem::NotAccepted(topic.name())),
        });
        let brokers = self
            .brokers
            .iter()
            .filter(|broker| !broker.is_retired() && heartbeat::is_unreachable(broker));
        let brokers = brokers.map(|broker| Problem::NotJoined(broker.name()));
        let name_servers = self.lookup.is_cut_off().then_some(Problem::NoNameServer);
        name_servers.into_iter().chain(topics).chain(brokers)
    }

    /// Whether every name server failed when it was last asked.
    pub fn is_cut_off(&self) -> bool {
        self.lookup.is_cut_off()
    }

    /// Whether the last poll was left out, so that [`Group::problems`] can wait for the next too.
    pub fn has_skipped_poll(&self) -> bool {
        self.pace.has_skipped()
    }

    fn is_leaving(&self) -> bool {
        matches!(
            self.phase,
            Phase::Releasing | Phase::Unregistering | Phase::Left
        )
    }

    /// Whether it is the group's retry topic, or a POP retry topic that the user did not ask for.
    fn is_retry(&self, topic: &Topic<S>) -> bool {
        *topic.name() == *self.identity.retry_topic || is_leftover(&self.modes, topic.name())
    }

    fn subscribed_topics(&self) -> impl Iterator<Item = &Topic<S>> {
        self.topics.iter().filter(|topic| topic.is_subscribed())
    }

    fn index_of(&self, topic: &str) -> Option<u16> {
        let index = self.topics.iter().position(|known| known.name() == topic)?;
        Some(index as u16)
    }

    fn subscribed(&mut self, name: &str) -> Option<(u16, &mut Topic<S>)> {
        let index = self.index_of(name)?;
        let topic = self.topics.get_mut(usize::from(index))?;
        topic.is_subscribed().then_some((index, topic))
    }

    /// Visits every request that the group can have in flight.
    fn exchanges(&mut self, visit: &mut dyn FnMut(&mut Exchange<Peer>)) {
        visit(&mut self.lookup.exchange);
        visit(&mut self.member_query.exchange);
        visit(&mut self.checker.exchange);
        visit(&mut self.starter.exchange);
        visit(&mut self.comparison.exchange);
        (self.modes.iter_mut()).for_each(|modes| visit(&mut modes.exchange));
        self.acting.exchanges().for_each(&mut *visit);
        for broker in self.brokers.iter_mut() {
            broker
                .replicas_mut()
                .for_each(|(.., heartbeat)| visit(&mut heartbeat.exchange));
        }
    }

    fn find_call(&mut self, is_it: &dyn Fn(&Call<Peer>) -> bool) -> Option<Call<Peer>> {
        let mut found = None;
        self.exchanges(&mut |exchange| {
            if found.is_none() && exchange.call().is_some_and(|call| is_it(&call)) {
                found = exchange.call();
            }
        });
        found
    }
}

/// The transitions.
impl<S: Storage> Group<S> {
    /// Hands a reply to the part that awaits it. `header` is `None` if none will come. A call whose body
    /// is wanted stays in flight until that has come, and can still time out.
    fn answered(
        &mut self,
        now: Millis,
        call: Call<Peer>,
        header: Option<&Header<'_>>,
        effects: &mut impl Effects,
    ) -> Option<Content<S>> {
        let (opaque, peer) = (call.opaque(), call.peer());
        let code = header.map(Header::code);
        let is_success = code == Some(response::SUCCESS);
        let failure = |request| Event::Failed {
            peer,
            request,
            code,
        };
        if self.lookup.exchange.awaits(opaque) {
            let miss = match code {
                Some(response::SUCCESS) => {
                    self.is_behind_proxy = header.is_some_and(proxy::is_from_proxy);
                    return Some(Content::Route(Default::default()));
                }
                Some(response::TOPIC_NOT_FOUND) => Miss::Unknown,
                _ => Miss::NoAnswer,
            };
            // Unlike a name server, a proxy checks who asks for a route.
            let checked = header.filter(|it| S::IS_HOST && proxy::is_from_proxy(it));
            if let Some(refusal) = checked.and_then(access::classify) {
                let topic = self
                    .lookup
                    .topic()
                    .and_then(|index| self.subscription(index));
                let topic = topic.map(|it| it.topic);
                effects.report(Event::Refused { refusal, topic });
            } else if matches!(miss, Miss::NoAnswer) && self.lookup.was_working() {
                effects.report(failure("route"));
            }
            self.route_missed(now, miss, effects);
        } else if self.acting.awaits(opaque) {
            if is_success {
                return Some(Content::Route(Default::default()));
            }
            self.acting.answered(opaque, None, &self.brokers, effects);
        } else if self.member_query.exchange.awaits(opaque) {
            match (code, peer) {
                (Some(response::SUCCESS), _) => {
                    return Some(Content::Members(Default::default(), Default::default()));
                }
                // That is how a broker says that the group is empty.
                (Some(response::SYSTEM_ERROR), Peer::Broker(broker, _)) => {
                    self.handle_heartbeat_wanted(broker)
                }
                _ => {}
            }
            if self.member_query.failed(now) {
                effects.report(failure("member list"));
            }
        } else if S::IS_HOST && self.comparison.exchange.awaits(opaque) {
            self.comparison.answered(now);
            return is_success
                .then(|| Content::Subscriptions(Default::default(), Default::default()));
        } else if self.awaits_mode(opaque) {
            if is_success && self.modes.iter().any(Modes::needs_body) {
                return Some(Content::Mode(Default::default()));
            }
            self.mode_answered(now, header.map(Reply::from_header).as_ref(), None, effects);
        } else if self.checker.exchange.awaits(opaque) {
            if is_success && self.checker.needs_body() {
                return Some(Content::Facts(Default::default()));
            }
            self.check_answered(effects, &|checker, topic| {
                checker.answered(topic, header, now)
            });
            if S::IS_HOST && header.is_some() {
                self.chain_check(now, effects);
            }
        } else if self.starter.exchange.awaits(opaque) {
            let topic = self.topics.get(usize::from(self.starter.topic()));
            if is_success && topic.is_some_and(|topic| topic.start.needs_facts()) {
                return Some(Content::Facts(Default::default()));
            }
            let is_hearsay = self.acting.doubts(peer) && code == Some(response::OFFSET_NOT_FOUND);
            let reply = header.filter(|_| !is_hearsay).map(Reply::from_header);
            self.start_answered(now, reply.as_ref(), None, effects);
        } else {
            if let (Some(modes), Some(header), Peer::Broker(broker, _)) =
                (self.modes.first_mut(), header, peer)
            {
                modes.note_release(broker, &Reply::from_header(header));
            }
            let is_leaving = self.phase == Phase::Unregistering;
            let change = self
                .brokers
                .replica_mut(peer)?
                .answered(is_success, is_leaving, now);
            match (
                change,
                header.and_then(access::classify).filter(|_| !is_leaving),
            ) {
                (_, Some(refusal)) => effects.report(Event::Refused {
                    refusal,
                    topic: None,
                }),
                (Some(Change::BeganFailing), _) => {
                    effects.report(failure("heartbeat"));
                    (self.topics.iter_mut()).for_each(|topic| topic.route.hasten(now));
                }
                (Some(Change::Joined), _) => self.joined(now, peer),
                (None, None) => {}
            }
        }
        None
    }

    /// No handler runs before every subscription has had its chance to be refused, and what is sent
    /// after the start lies past any ends that are stored.
    fn poll_start(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let has_answer = self.lookup.has_answer();
        if self.phase == Phase::Searching && has_answer {
            (self.phase, self.starting_since) = (Phase::Starting, wake.now);
        }
        if self.phase != Phase::Starting {
            return;
        }
        let patience = if has_answer && self.subscribed_topics().any(|topic| !topic.start.is_safe())
        {
            self.settings.start_patience_ms().max(START_LIMIT_MS)
        } else if self.subscribed_topics().all(Topic::is_settled)
            && !self.modes.iter().any(Modes::holds_start)
        {
            0
        } else if !has_answer && self.lookup.is_cut_off() {
            START_BOUND_MS
        } else {
            self.settings.start_patience_ms()
        };
        if !wake.reached(self.starting_since.saturating_add(patience)) {
        } else if has_answer || self.topics.is_empty() {
            // An end that was measured from now on would skip what is sent after the start.
            let late = self.topics.iter_mut().filter(|it| !it.start.is_safe());
            late.for_each(|topic| topic.start.cancel());
            self.phase = Phase::Running;
            self.slots.reconsider();
            effects.report(Event::Started);
        } else {
            self.phase = Phase::Searching;
            effects.report(Event::NoNameServer);
        }
    }

    fn put_topic(&mut self, subscription: Subscription<'_>) -> Result<(), Full> {
        if self.subscribed(subscription.topic).is_none() {
            self.add_topic(subscription)?;
        }
        let (index, topic) = self.subscribed(subscription.topic).ok_or(Full)?;
        if topic.set_filter(subscription)? {
            self.filter_changed(index);
        }
        self.checker.forget(index);
        Ok(())
    }

    /// Enters a topic in its former place, or in that of one whose queues are all forgotten.
    fn add_topic(&mut self, subscription: Subscription<'_>) -> Result<(), Full> {
        let is_retry = *subscription.topic == *self.identity.retry_topic
            || is_leftover(&self.modes, subscription.topic);
        let start = match self.settings.start_from {
            StartFrom::Last if !is_retry => StartAtEnd::new(),
            _ => StartAtEnd::default(),
        };
        let mut topic = Topic::new(subscription, start)?;
        if is_retry {
            topic.settle();
        }
        // Only a host can end a subscription.
        let is_free =
            |(index, topic): &(u16, &Topic<S>)| !topic.is_subscribed() && !self.slots.knows(*index);
        let free = || {
            (0..)
                .zip(self.topics.iter())
                .find(is_free)
                .map(|(index, _)| index)
        };
        match S::IS_HOST
            .then(|| self.index_of(subscription.topic).or_else(free))
            .flatten()
        {
            Some(index) => {
                *self.topics.get_mut(usize::from(index)).ok_or(Full)? = topic;
                self.forget_calls_about(index);
                self.slots.reassign(index, None);
                Ok(())
            }
            None if self.topics.len() < MAX_TOPICS => self.topics.try_push(topic),
            None => Err(Full),
        }
    }

    /// The topic's queues are given up and taken anew, so that each machine reads through one filter.
    fn filter_changed(&mut self, topic: u16) {
        self.slots.reassign(topic, None);
        let drains = self.modes.iter().flat_map(|it| it.leftovers.0.iter());
        for drain in drains.filter(|drain| drain.origin == topic) {
            if let Some(index) = self.index_of(&drain.name) {
                self.slots.reassign(index, None);
            }
        }
        self.hasten_heartbeats();
    }

    fn forget_calls_about(&mut self, topic: u16) {
        self.lookup.forget(topic);
        self.checker.forget(topic);
        self.starter.forget(topic);
        self.modes.iter_mut().for_each(|modes| modes.forget(topic));
    }

    fn poll_routes(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let due = || {
            // On a tie the retry topic, which comes first in the table, goes last.
            let mut first = (NEVER, 0);
            for (index, topic) in (0..).zip(self.topics.iter()) {
                if topic.is_subscribed() && topic.route.due() <= first.0 {
                    first = (topic.route.due(), index);
                }
            }
            wake.reached(first.0).then_some(first.1)
        };
        if let Some((index, peer)) = self.lookup.poll(due) {
            self.ask_route(wake.now, index, peer, effects);
        }
    }

    fn ask_route(&mut self, now: Millis, topic: u16, peer: Peer, effects: &mut impl Effects) {
        if let Some(topic) = self.topics.get(usize::from(topic)).map(Topic::name) {
            let call =
                caller!(self, now, effects).call(peer, &self.brokers, &Request::Route { topic });
            self.lookup.exchange.begin(call);
        }
    }

    /// Asks for the next route that is due, in the order of `poll_routes`. See [`Pace`].
    fn chain_route(&mut self, now: Millis, after: u16, effects: &mut impl Effects) {
        let is_due = |topic: &Topic<S>| topic.is_subscribed() && topic.route.due() <= now;
        let rest = self.topics.get(..usize::from(after)).unwrap_or_default();
        let due = || Some(rest.iter().rposition(is_due)? as u16);
        if self.phase == Phase::Running
            && let Some((index, peer)) = self.lookup.poll(due)
        {
            self.ask_route(now, index, peer, effects);
            self.pace.note_chained();
        }
    }

    /// Likewise for the next check.
    fn chain_check(&mut self, now: Millis, effects: &mut impl Effects) {
        let (caller, wake) = (caller!(self, now, effects), &mut Wake::new(now));
        let first = self.checker.topic();
        let rest = self
            .topics
            .get_mut(usize::from(first)..)
            .unwrap_or_default();
        let mut rest = (first..).zip(rest).filter(|(_, it)| it.is_subscribed());
        if self.phase == Phase::Running
            && rest.any(|topic| (self.checker.poll(caller, topic, &self.brokers, wake)).is_some())
        {
            self.pace.note_chained();
        }
    }

    /// How soon the route of the topic at `index`, which has these parts, is wanted again.
    fn attention(&self, index: u16, parts: &[BrokerQueues]) -> Attention {
        let is_troubled = |part: &BrokerQueues| {
            let broker = self.brokers.get(part.broker);
            broker.is_some_and(|it| heartbeat::is_unreachable(it) || it.address(MASTER).is_none())
        };
        // Of the user's topics on a broker, the first watches it.
        let is_watched = |part: &BrokerQueues| {
            let is_on_it = |topic: &Topic<S>| {
                topic.is_subscribed()
                    && !self.is_retry(topic)
                    && topic.route.on(part.broker).is_some()
            };
            let watcher = self.topics.iter().position(is_on_it);
            watcher.is_some_and(|watcher| watcher != usize::from(index))
        };
        let is_retry = index == 0 && !self.settings.is_broadcast();
        if !S::IS_HOST {
            Attention::Troubled
        } else if parts.is_empty() || !parts.iter().all(is_watched) {
            match parts.iter().any(is_troubled) {
                true => Attention::Troubled,
                false => Attention::Watching,
            }
        } else if is_retry && self.is_behind_proxy {
            // No heartbeat makes the retry topic there, so it comes to each broker with the first retry.
            Attention::Watching
        } else if is_retry {
            Attention::CoveredRetry
        } else {
            Attention::Covered
        }
    }

    fn route_missed(&mut self, now: Millis, miss: Miss, effects: &mut impl Effects) -> Option<()> {
        let (index, miss) = self.lookup.missed(miss)?;
        let topic = self.topics.get_mut(usize::from(index))?;
        let is_news = topic.route.missed(matches!(miss, Miss::Unknown), now);
        let (state, topic) = (topic.route.state(), topic.name());
        match (miss, state) {
            (Miss::Unreadable(error), _) => effects.report(Event::RouteUnusable { topic, error }),
            (_, RouteState::Vanished) if is_news => {
                self.slots.notify(index, Notice::RouteGap, effects)
            }
            _ if is_news
                && *topic != *self.identity.retry_topic
                && !is_leftover(&self.modes, topic) =>
            {
                effects.report(Event::TopicMissing { topic })
            }
            _ => {}
        }
        Some(())
    }

    fn route_arrived(
        &mut self,
        now: Millis,
        route: &Route<S>,
        effects: &mut impl Effects,
    ) -> Option<()> {
        let index = self.lookup.found()?;
        let is_retry = self.is_retry(self.topics.get(usize::from(index))?);
        let (mut parts, mut is_whole) = (S::Brokers::<BrokerQueues>::default(), true);
        for listed in route.brokers() {
            let part = self
                .update_broker(listed, effects)
                .map(|broker| BrokerQueues {
                    broker,
                    queues: listed.read_queues,
                    access: if is_retry {
                        Access::UNQUESTIONED
                    } else {
                        Access::default()
                    },
                });
            is_whole &= part.and_then(|part| parts.try_push(part)).is_ok();
        }
        let attention = self.attention(index, &parts);
        let topic = self.topics.get_mut(usize::from(index))?;
        if !is_whole {
            // Allocating from part of a route would disagree with the other members.
            topic.route.missed(false, now);
            effects.report(Event::Full {
                topic: topic.name(),
                table: Table::Brokers,
            });
            return None;
        }
        if topic.route.state() == RouteState::Vanished {
            self.slots.notify(index, Notice::RouteGap, effects);
        }
        let is_remapped = S::IS_HOST && topic.route.remap(route.mapping(), &parts);
        if topic.route.replace(parts, attention, now) || is_remapped {
            topic.request_rebalance();
            topic.start.route_changed(self.settings.is_broadcast());
            self.starter.forget(index);
        }
        if S::IS_HOST {
            if topic.route.is_static() {
                self.slots.relocate(index, &topic.route, effects);
            }
            self.chain_route(now, index, effects);
        }
        Some(())
    }

    /// Records a broker's addresses, and returns its index.
    fn update_broker(
        &mut self,
        listed: &BrokerRoute<S>,
        effects: &mut impl Effects,
    ) -> Result<u16, Full> {
        let index = match self.brokers.index_of(&listed.name) {
            Some(index) => index,
            None => self
                .brokers
                .add(&listed.name)
                .inspect(|&index| self.slots.forget_broker(index))?,
        };
        self.acting.note(index, listed, effects);
        self.set_replicas(index, &listed.replicas, effects)?;
        Ok(index)
    }

    fn set_replicas(
        &mut self,
        broker: u16,
        listed: &[(u8, S::Name)],
        effects: &mut impl Effects,
    ) -> Result<(), Full> {
        while let Some(replica) = self.brokers.get_mut(broker).ok_or(Full)?.approach(listed)? {
            self.handle_disconnect(Peer::Broker(broker, replica));
            let address = self.destination(broker, replica).map(|it| it.address);
            effects.replica_moved(broker, replica, address);
        }
        Ok(())
    }

    fn poll_heartbeats(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        // A broker that left every route keeps its addresses until its queues have committed.
        for index in 0..self.brokers.len() {
            let is_routed = self
                .subscribed_topics()
                .any(|topic| topic.route.on(index).is_some());
            if !is_routed && !self.slots.holds_any(Some(index)) {
                let _ = self.set_replicas(index, &[], effects);
            }
        }
        // A heartbeat that lacks a topic deletes it for the whole group, so the first waits for the
        // verdict on a filter.
        let awaits_verdict = |topic: &Topic<S>| !topic.is_announced() && !topic.is_settled();
        let is_starting = self.phase != Phase::Running && !self.is_leaving();
        if S::IS_HOST && is_starting && self.subscribed_topics().any(awaits_verdict) {
            return;
        }
        let (client_id, group) = (&*self.identity.client_id, &*self.identity.group);
        let is_leaving = matches!(self.phase, Phase::Unregistering | Phase::Left);
        let request = match is_leaving {
            true => Request::Unregister { client_id, group },
            false => Request::Heartbeat {
                client_id,
                group,
                broadcast: self.settings.is_broadcast(),
                from: match self.settings.start_from {
                    StartFrom::First | StartFrom::Offset(_) => ConsumeFrom::First,
                    StartFrom::Last => ConsumeFrom::Last,
                    StartFrom::Timestamp(_) => ConsumeFrom::Timestamp,
                },
                subscriptions: &Announced::<S>(&self.topics),
            },
        };
        let (caller, mut is_listed) = (caller!(self, wake.now, effects), false);
        // The speaker stays for as long as it is in a route: its connection is the one that is listed.
        self.speaker.take_if(|_| !self.is_behind_proxy);
        let mut standing = self
            .speaker
            .and_then(|it| Some(self.brokers.replica_mut(it)?.standing()));
        for (index, broker) in (0..).zip(self.brokers.iter_mut()) {
            for (replica, address, heartbeat) in broker.replicas_mut() {
                let peer = Peer::Broker(index, replica);
                match standing {
                    _ if !self.is_behind_proxy => {}
                    None => (self.speaker, standing) = (Some(peer), Some(heartbeat.standing())),
                    Some(standing) if self.speaker != Some(peer) => {
                        if heartbeat.follow(standing) {
                            wake.at(wake.now);
                        }
                        continue;
                    }
                    Some(_) => {}
                }
                is_listed |= heartbeat.is_joined();
                if heartbeat.poll(is_leaving, wake) {
                    let to = Destination {
                        broker: "",
                        address,
                    };
                    heartbeat
                        .exchange
                        .begin(caller.call_at(peer, &to, &request));
                }
            }
        }
        if self.phase == Phase::Unregistering && !is_listed {
            self.phase = Phase::Left;
            effects.report(Event::Left);
        }
    }

    fn hasten_heartbeats(&mut self) {
        (0..self.brokers.len()).for_each(|broker| self.handle_heartbeat_wanted(broker));
    }

    /// The first heartbeat creates the retry topic on a broker, so its route is about to change.
    fn joined(&mut self, now: Millis, peer: Peer) {
        self.member_query.hasten_round();
        if let Peer::Broker(broker, _) = peer
            && let Some(retry) = self
                .topics
                .first_mut()
                .filter(|_| !self.settings.is_broadcast())
            && retry.route.on(broker).is_none()
        {
            retry.route.expect_growth(now);
        }
    }

    /// Checks each topic, and stores its start.
    fn poll_topics(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let is_leaving = self.is_leaving();
        let is_failing =
            self.member_query.exchange.is_failing() || self.checker.exchange.is_failing();
        for index in 0..self.topics.len() as u16 {
            let Some(topic) = self.topics.get_mut(usize::from(index)) else {
                break;
            };
            if topic.is_subscribed() && !is_leaving {
                let caller = caller!(self, wake.now, effects);
                self.checker
                    .poll(caller, (index, topic), &self.brokers, wake);
            }
            if let Some(at_end) = self.at_end.as_ref().filter(|_| !topic.start.is_done()) {
                (at_end.poll)(self, index, is_failing, wake, effects);
            }
        }
        if S::IS_HOST && !is_leaving && !self.settings.is_broadcast() {
            let caller = caller!(self, wake.now, effects);
            self.comparison.poll(caller, &self.brokers, wake);
        }
    }

    fn poll_end(
        &mut self,
        index: u16,
        is_failing: bool,
        wake: &mut Wake,
        effects: &mut dyn Effects,
    ) {
        let Some(topic) = self.topics.get_mut(usize::from(index)) else {
            return;
        };
        // Until a name server has answered, the member has not begun.
        let is_failing = self.lookup.has_answer() && (is_failing || topic.route.is_failing());
        let standing = (is_failing, self.slots.has_share(index));
        let caller = caller!(self, wake.now, effects);
        self.starter
            .poll(caller, (index, topic), &self.brokers, standing, wake);
        self.slots
            .reconsider_if(topic.start.is_safe() && topic.route.is_known());
    }

    fn check_answered(
        &mut self,
        effects: &mut impl Effects,
        take: &dyn Fn(&mut Checker, &mut Topic<S>) -> Finding,
    ) {
        let index = self.checker.topic();
        let Some(topic) = self.topics.get_mut(usize::from(index)) else {
            return;
        };
        let finding = take(&mut self.checker, topic);
        if let Some(refusal) = finding.refusal {
            effects.report(Event::Refused {
                refusal,
                topic: Some(topic.name()),
            });
        }
        if finding.is_accepted {
            self.filter_changed(index);
        } else if finding.outdated_on.is_some() {
            let broker = finding.outdated_on.filter(|_| !topic.route.is_static());
            self.slots.reassign(index, broker);
        }
        self.slots.reconsider();
    }

    fn start_answered(
        &mut self,
        now: Millis,
        reply: Option<&Reply>,
        facts: Option<Facts>,
        effects: &mut impl Effects,
    ) {
        if let Some(at_end) = &self.at_end {
            (at_end.answered)(self, now, reply, facts, effects);
        }
    }

    fn end_answered(
        &mut self,
        now: Millis,
        reply: Option<&Reply>,
        facts: Option<Facts>,
        effects: &mut dyn Effects,
    ) {
        if let Some(topic) = self.topics.get_mut(usize::from(self.starter.topic())) {
            self.starter
                .answered(caller!(self, now, effects), topic, reply, facts);
            self.slots.reconsider_if(topic.start.is_safe());
        }
    }

    fn awaits_mode(&self, opaque: i32) -> bool {
        self.modes.iter().any(|modes| modes.exchange.awaits(opaque))
    }

    fn poll_modes(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let is_leaving = self.is_leaving();
        let Some(modes) = self.modes.first_mut().filter(|_| !is_leaving) else {
            return;
        };
        let caller = caller!(self, wake.now, effects);
        modes.decide(
            caller,
            (&mut self.topics, &self.brokers),
            &mut self.slots,
            wake,
        );
        modes.ask(caller, (&self.topics, &self.brokers), wake);
        if self.end_drains() | self.begin_drains() {
            wake.at(wake.now);
        }
    }

    /// Takes the answer, and asks the next question that is due. See [`Pace`].
    fn mode_answered(
        &mut self,
        now: Millis,
        reply: Option<&Reply>,
        is_pop: Option<bool>,
        effects: &mut impl Effects,
    ) {
        if let Some(modes) = self.modes.first_mut() {
            let (caller, known) = (caller!(self, now, effects), (&*self.topics, &self.brokers));
            modes.answered(caller, known, reply, is_pop);
            if self.phase == Phase::Running
                && reply.is_some()
                && modes.ask(caller, known, &mut Wake::new(now))
            {
                self.pace.note_chained();
            }
        }
    }

    /// Ends the subscriptions to POP retry topics that are no longer to be pulled. Returns whether any
    /// changed.
    fn end_drains(&mut self) -> bool {
        let mut has_changed = false;
        let count = self
            .modes
            .first()
            .map_or(0, |modes| modes.leftovers.0.len());
        for index in (0..count).rev() {
            let modes = &mut self.modes[0];
            let (origin, mark) = (
                modes.leftovers.0[index].origin,
                modes.leftovers.0[index].mark,
            );
            let wanted = modes.wanted_drain(origin, mark);
            let drain = &mut modes.leftovers.0[index];
            if wanted == Some(drain.is_neglected) {
                continue;
            } else if let Some(is_neglected) = wanted {
                drain.is_neglected = is_neglected;
                self.rebalance_all();
            } else {
                let name = modes.leftovers.0.remove(index).name;
                self.unsubscribe(&name);
            }
            has_changed = true;
        }
        has_changed
    }

    /// Subscribes to those that are. Returns whether there were any.
    fn begin_drains(&mut self) -> bool {
        let mut has_changed = false;
        for origin in 0..self.topics.len() as u16 {
            for mark in Mark::RETRIES {
                has_changed |= self.begin_drain(origin, mark).is_some();
            }
        }
        has_changed
    }

    fn begin_drain(&mut self, origin: u16, mark: Mark) -> Option<()> {
        let is_neglected = self.modes.first()?.wanted_drain(origin, mark)?;
        let subscription = self.subscription(origin)?;
        let name =
            S::Name::try_concat(&mark.topic(&self.identity.group, subscription.topic)).ok()?;
        let version = subscription.version;
        if self.subscribed(&name).is_some() || self.topics.len() >= MAX_TOPICS {
            return None;
        }
        let drain = Drain {
            name: name.clone(),
            origin,
            mark,
            is_neglected,
        };
        self.modes.first_mut()?.leftovers.0.try_push(drain).ok()?;
        let subscription = Subscription {
            topic: &name,
            expression: "*",
            sql: false,
            version,
        };
        self.put_topic(subscription).ok()
    }

    fn rebalance_all(&mut self) {
        self.topics.iter_mut().for_each(Topic::request_rebalance);
        self.member_query.outdate();
    }

    fn poll_rebalance(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        if self.member_query.is_round_due(self.is_behind_proxy, wake) {
            self.rebalance_all();
        }
        for (index, topic) in self.topics.iter_mut().enumerate().rev() {
            if !topic.awaits_rebalance() {
            } else if self.settings.is_broadcast() || topic.route.brokers().is_empty() {
                let others = share::take(
                    (index as u16, topic),
                    (&self.identity, &[]),
                    &self.brokers,
                    &mut self.slots,
                    effects,
                );
                topic.rebalanced(others, false);
            } else {
                self.member_query.poll(
                    caller!(self, wake.now, effects),
                    topic,
                    &self.brokers,
                    wake,
                );
            }
        }
    }

    fn members_arrived(
        &mut self,
        now: Millis,
        peer: Peer,
        members: MemberList<S>,
        effects: &mut impl Effects,
    ) -> Option<()> {
        let Peer::Broker(lister, _) = peer else {
            return None;
        };
        let caller = caller!(self, now, effects);
        let listing = self.member_query.answered::<S>(
            caller,
            self.brokers.get_mut(lister)?.name_and_state(),
            members,
        );
        let members = &self.brokers.get(lister)?.state;
        match listing {
            Listing::Unlisted => {
                self.handle_heartbeat_wanted(lister);
                return None;
            }
            Listing::Changed(former) => {
                self.comparison.members_changed(now);
                if self.settings.exclusion() == Exclusion::Fence {
                    members::clear_fences_of_departed(
                        caller,
                        (&former, members),
                        &self.topics,
                        &self.brokers,
                    );
                }
            }
            Listing::Same => {}
        }
        for (index, topic) in (0..).zip(self.topics.iter_mut()) {
            if topic.awaits_rebalance() && topic.route.on(lister).is_some() {
                let modes = self.modes.first();
                let sharers = modes.and_then(|it| it.leftovers.sharers(topic.name(), members));
                let others = share::take(
                    (index, topic),
                    (&self.identity, sharers.as_deref().unwrap_or(members)),
                    &self.brokers,
                    &mut self.slots,
                    effects,
                );
                modes.inspect(|it| it.extend_share((index, topic), &mut self.slots));
                topic.rebalanced(others, self.member_query.is_outdated());
            }
        }
        Some(())
    }

    /// Brings the queue machines in line with our share.
    fn poll_slots(&mut self, now: Millis, effects: &mut impl Effects) {
        let topic_of = |key: QueueKey| self.topics.get(usize::from(key.topic));
        // Nobody reads a queue that is out of the route, so what its machine remembers stays true. Its
        // broker may come back without its newest messages, which only that machine can tell.
        self.slots.forget_lingering(now, &|key| {
            let is_routed = |topic: &Topic<S>| {
                let part = topic.route.on(key.broker);
                topic.route.is_static() || part.is_some_and(|part| key.id < part.queues)
            };
            topic_of(key).is_some_and(|topic| topic.is_subscribed() && !is_routed(topic))
        });
        // On the KV service, the last pulls of a POP retry topic would undo a popper's rewind of it.
        let is_pop_retries =
            |topic: &Topic<S>| Mark::origin(&self.identity.group, topic.name()).is_some();
        let pops_wait = S::IS_HOST
            && self
                .slots
                .is_giving_up(|key| topic_of(key).is_some_and(is_pop_retries));
        let may_begin = |role: &Role| !(pops_wait && matches!(role, Role::Pop { .. }));
        self.slots.poll(|slot, command| {
            let Command::Take {
                key,
                is_new_to_slot,
            } = command
            else {
                effects.revoke(slot);
                return Some(());
            };
            let topic =
                topic_of(key).filter(|topic| topic.is_announced() && topic.start.is_safe())?;
            let broker = topic.route.host_of(key)?;
            let access = topic.route.on(broker)?.access;
            if self.phase != Phase::Running || access.state() != AccessState::Allowed {
                return None;
            }
            let assignment = Assignment {
                slot,
                key: QueueKey { broker, ..key },
                is_new_to_slot,
                start_time_ms: match self.settings.start_from {
                    StartFrom::Timestamp(time_ms)
                        if *topic.name() != *self.identity.retry_topic
                            && !is_leftover(&self.modes, topic.name()) =>
                    {
                        Some(time_ms)
                    }
                    _ => None,
                },
                kind: match topic.route.is_static() {
                    true => TopicKind::Static,
                    false => access.kind(),
                },
                others: topic.others()?,
            };
            let name = topic.route.broker_name(&self.brokers, broker)?;
            match self.modes.first() {
                Some(modes) => effects.assign_as(
                    modes.role(key, topic, now).filter(may_begin)?,
                    &assignment,
                    modes.leftovers.read_under(topic, &self.topics)?,
                    name,
                ),
                None => effects.assign(&assignment, topic.subscription(), name),
            }
            Some(())
        });
    }
}

/// Whether `topic` is a POP retry topic to which the machine has subscribed by itself.
fn is_leftover<S: Storage>(modes: &[Modes<S>], topic: &str) -> bool {
    modes.iter().any(|modes| modes.leftovers.drains(topic))
}
