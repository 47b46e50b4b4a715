//! The life of a message that is sent: find its topic, choose a queue, and try until a broker has
//! stored it or its time is up.
//!
//! ```text
//! submit → Waiting ─ a route, its turn, a broker that is not resting → In flight → a receipt
//!           │   ↑                                                        │   │
//!           │   └──────── no answer, or a refusal that may pass ─────────┘   │ a refusal that stays
//!           └─ its time is up, or its topic is missing → an error ←──────────┘
//! ```
//!
//! The machine holds no message. Its driver keeps each under a token, and encodes it for each attempt.
//! On a host a token stands for a whole batch. An idle producer asks nobody anything.
//!
//! | Part | Decides |
//! |---|---|
//! | `topic` | When a route is asked for, and which queues there are |
//! | `choice` | Which queue an attempt goes to |
//! | `parcel` | Which messages may share a send |
//! | `health` | Which brokers are passed over, and how much one is sent at a time |
//! | `outcome` | What a broker's answer means |
//! | `message`, `entry` | What is sent |

mod choice;
mod effects;
mod entry;
mod health;
mod message;
mod outcome;
mod parcel;
#[cfg(test)]
mod tests;
mod topic;

pub use effects::{Effects, Unwritten};
pub use entry::{Flaw, encode_entry};
pub use message::{Attempt, Form, MessageId, NewMessage, Payload};
pub use outcome::{Durability, Receipt, SendError, SendFault};
pub use parcel::{Handling, Parcel, Shape, Target};

use self::choice::Masters;
use self::health::{Load, Master};
use self::outcome::Verdict;
use self::topic::{Part, Source, Topic};
use crate::call::{Call, MASTER, Millis, Peer, Unsent, Wake};
use crate::cluster::{BrokerRoute, Brokers, Lookup, Miss, Route};
use crate::storage::{Full, List};
use crate::tables::{MAX_TOPICS, Storage};
use crate::text::Text;
use crate::wire::code::response;
use crate::wire::{Error, Header, Reply, proxy};

/// The most sends that a producer has under way. Each poll looks at all of them.
pub const MAX_SENDS: usize = 1024;

/// The containers that a producer needs beside a consumer's.
pub trait SendStorage: Storage {
    /// One item for each send that has not ended.
    type Sends<T>: List<T>;
}

#[cfg(any(test, feature = "alloc"))]
impl SendStorage for crate::tables::Host {
    type Sends<T> = alloc::vec::Vec<T>;
}

/// What a user can decide about a producer.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a broker's answer may take. A name server gets a third.
    pub request_timeout_ms: u32,
    /// How long after its submission a message may still begin an attempt.
    pub send_timeout_ms: u32,
    /// How often a route is asked for while there are messages.
    pub route_refresh_ms: u32,
    /// How many queues a missing topic gets on each broker that makes topics on demand. With 0 a
    /// missing topic is an error.
    pub new_topic_queues: u8,
    /// Where the queues' turns begin. Producers that send one message each must differ in it.
    pub first_turn: u32,
}

impl Settings {
    /// A large request gets the time to cross a link of 1 MB/s besides.
    fn timeout_of(&self, parcel: &Parcel) -> Millis {
        Millis::from(self.request_timeout_ms) + Millis::from(parcel.bytes / 1024)
    }
}

/// A send that has not ended.
struct Pending<S: Storage> {
    token: u32,
    topic: u16,
    parcel: Parcel,
    /// The broker of a [`Target::Queue`].
    named: S::OnHost<S::Name>,
    deadline: Millis,
    /// The attempt in flight, with its broker's index, its queue and its form.
    call: Option<Call<u16>>,
    queue_id: u32,
    form: Form,
    /// What the driver hears if the time runs out now.
    error: SendError,
}

/// How a send ends without an answer from a broker.
#[derive(Clone, Copy)]
enum Exit {
    Failed,
    Returned,
    Listed,
}

/// A producer. The top of its file shows the life of a send.
pub struct Sender<S: SendStorage> {
    settings: Settings,
    opaque: i32,
    lookup: Lookup,
    /// A route has come from a proxy, so sends go through one.
    is_proxied: bool,
    topics: S::Topics<Topic<S>>,
    brokers: Masters<S>,
    /// The oldest comes first.
    sends: S::Sends<Pending<S>>,
}

/// What the user and the servers tell the producer.
impl<S: SendStorage> Sender<S> {
    /// A producer that will ask `name_servers` name servers, which the driver knows by index.
    pub fn new(settings: Settings, name_servers: u8) -> Self {
        Self {
            settings,
            // A proxy answers its own failures with numbers that count up from 0, and not with ours.
            opaque: settings.first_turn as i32,
            lookup: Lookup::new(name_servers),
            is_proxied: false,
            topics: Default::default(),
            brokers: Brokers::default(),
            sends: Default::default(),
        }
    }

    /// Begins a send, which [`Effects::finished`] ends. `key_hash` is Java's hash of its sharding key.
    pub fn submit(
        &mut self,
        now: Millis,
        token: u32,
        topic: &str,
        key_hash: Option<i32>,
    ) -> Result<(), SendFault> {
        let parcel = Parcel {
            target: key_hash.map_or(Target::InTurn, Target::Key),
            handling: Handling::Plain,
            messages: 1,
            bytes: 0,
        };
        self.submit_parcel(now, token, topic, parcel, None)
    }

    /// Begins a send of any kind, whose time counts from `since`. A [`Target::Queue`] needs `broker`.
    pub fn submit_parcel(
        &mut self,
        since: Millis,
        token: u32,
        topic: &str,
        parcel: Parcel,
        broker: Option<&str>,
    ) -> Result<(), SendFault> {
        if !self.has_room() {
            return Err(SendFault::Backlog);
        }
        let mut named = S::OnHost::default();
        if let Some(broker) = broker.filter(|_| S::IS_HOST) {
            let kept = S::Name::try_concat(&[broker]).and_then(|name| named.try_push(name));
            kept.map_err(|_| SendFault::TooSmall("NAME"))?;
        }
        let pending = Pending {
            token,
            topic: self.enter_topic(topic)?,
            parcel,
            named,
            deadline: since + Millis::from(self.settings.send_timeout_ms),
            call: None,
            queue_id: 0,
            form: Form::Single,
            error: SendFault::NoTurn.into(),
        };
        self.sends.try_push(pending).map_err(|_| SendFault::Backlog)
    }

    /// Whether another send may begin.
    pub fn has_room(&self) -> bool {
        self.sends.len() < self.sends.limit().min(MAX_SENDS)
    }

    /// How a topic's messages are to be grouped into parcels, as far as is known.
    pub fn shape(&self, topic: &str) -> Shape {
        let known = self.topics.iter().find(|known| known.name() == topic);
        known.map_or_else(|| Shape::of(topic), Topic::shape)
    }

    /// Whether every name server failed when it was last asked.
    pub fn is_cut_off(&self) -> bool {
        self.lookup.is_cut_off()
    }

    /// The driver has a new list of so many name servers, and has closed its connections to the old.
    pub fn handle_name_servers(&mut self, count: u8) {
        self.lookup.set_servers(count);
    }

    /// Ends every send with the error that it has met so far.
    pub fn abandon(&mut self, effects: &mut impl Effects) {
        while let Some(send) = self.sends.first_mut() {
            if let Some(call) = send.call {
                let is_out = effects.has_written(Peer::Broker(call.peer(), MASTER));
                send.error.may_be_stored |= is_out && send.form != Form::Probe;
                send.error.cause = SendFault::NoAnswer;
            }
            self.end(0, Exit::Failed, effects);
        }
    }

    /// How many sends have not ended.
    pub fn pending(&self) -> usize {
        self.sends.len()
    }

    /// Takes the header of a reply. If it returns `true` the body is a route, for
    /// [`Sender::handle_route`].
    pub fn handle_reply(
        &mut self,
        now: Millis,
        header: &Header<'_>,
        effects: &mut impl Effects,
    ) -> bool {
        let opaque = header.opaque();
        let awaits = |send: &Pending<S>| send.call.is_some_and(|call| call.opaque() == opaque);
        if let Some(index) = self.sends.iter().position(awaits) {
            // Such a failure is that of another request, and matches this one only by chance.
            if !proxy::is_stray(header) {
                self.answered(now, index, Some(header), effects);
            }
        } else if self.lookup.exchange.awaits(opaque) {
            match proxy::broker_code(header) {
                response::SUCCESS => {
                    self.is_proxied |= S::IS_HOST && proxy::is_from_proxy(header);
                    return true;
                }
                response::TOPIC_NOT_FOUND => self.route_missed(now, Miss::Unknown, effects),
                response::NO_PERMISSION if S::IS_HOST && proxy::is_from_proxy(header) => {
                    self.route_denied(now, effects);
                }
                _ => self.route_missed(now, Miss::NoAnswer, effects),
            }
        }
        false
    }

    /// Takes the body of the reply with this `opaque`.
    pub fn handle_route(
        &mut self,
        now: Millis,
        opaque: i32,
        route: Result<&Route<S>, Error>,
        effects: &mut impl Effects,
    ) {
        let Some(call) = self.lookup.exchange.take(opaque) else {
            return;
        };
        match route {
            // An idle producer need not be polled, so the reply may have lain in a socket for hours.
            Ok(route) => self.route_arrived(call.reply_time(now), route, effects),
            Err(error) => self.route_missed(now, Miss::Unreadable(error), effects),
        }
    }

    /// The connection to `peer` closed: what was asked on it will not be answered.
    pub fn handle_disconnect(&mut self, peer: Peer) {
        self.lookup.exchange.lose_if_to(peer);
        if let Peer::Broker(broker, _) = peer {
            let calls = self.sends.iter_mut().filter_map(|send| send.call.as_mut());
            calls.for_each(|call| call.lose_if_to(broker));
        }
    }

    /// Does what is due, and returns when to be called again. Call it after any other call too.
    pub fn poll(&mut self, now: Millis, effects: &mut impl Effects) -> Millis {
        let mut wake = Wake::new(now);
        if let Some(call) = self
            .lookup
            .exchange
            .call()
            .filter(|call| call.is_overdue(now))
        {
            if let Some(since) = call.silent_since() {
                effects.suspect(call.peer(), since);
            }
            self.route_missed(now, Miss::NoAnswer, effects);
        }
        // These come before any new attempt, which might open the connection that they ask about anew.
        let is_overdue = |send: &Pending<S>| send.call.is_some_and(|call| call.is_overdue(now));
        while let Some(index) = self.sends.iter().position(is_overdue) {
            self.answered(now, index, None, effects);
        }
        if S::IS_HOST {
            self.weigh_loads();
        }
        let mut index = 0;
        while let Some(send) = self.sends.get(index) {
            let is_late = send.call.is_none() && wake.reached(send.deadline);
            let exit = match is_late {
                true => Some(Exit::Failed),
                false => self.poll_send(index, &mut wake, effects),
            };
            match exit {
                Some(exit) => self.end(index, exit, effects),
                None => index += 1,
            }
        }
        self.poll_routes(&mut wake, effects);
        wake.next
    }
}

/// Attempts.
impl<S: SendStorage> Sender<S> {
    fn weigh_loads(&mut self) {
        for broker in self.brokers.iter_mut() {
            broker.state.load = Load::new(self.is_proxied);
        }
        for send in self.sends.iter() {
            if let Some(broker) = send.call.and_then(|call| self.brokers.get_mut(call.peer())) {
                broker.state.load.add(&send.parcel);
            }
        }
    }

    /// Begins an attempt if the send is waiting and may go, or says that the send has ended.
    fn poll_send(
        &mut self,
        index: usize,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) -> Option<Exit> {
        let (earlier, [send, ..]) = self.sends.split_at_mut_checked(index)? else {
            return None;
        };
        if let Some(call) = send.call {
            wake.at(call.deadline());
            return None;
        }
        let topic = self.topics.get_mut(usize::from(send.topic))?;
        if let Some(obstacle) = topic.obstacle(wake.now) {
            send.error.cause = obstacle;
            return None;
        } else if let SendFault::NoNameServer | SendFault::NotWritable = send.error.cause {
            send.error.cause = SendFault::NoTurn;
        }
        let (parcel, shape) = (send.parcel, topic.shape());
        if S::IS_HOST && !shape.fits(parcel.handling, parcel.messages, parcel.bytes as usize) {
            return Some(Exit::Returned);
        }
        let chosen = match parcel.target {
            Target::InTurn => choice::in_turn(topic, &self.brokers, wake.now),
            Target::Key(hash) => {
                let shard = shape.shard_of(hash);
                let is_ahead = |other: &Pending<S>| match other.parcel.target {
                    Target::Key(hash) => other.topic == send.topic && shape.shard_of(hash) == shard,
                    _ => false,
                };
                if earlier.iter().any(is_ahead) {
                    return None;
                }
                topic.queue_at(shard)
            }
            _ if !S::IS_HOST => None,
            Target::Listing => return Some(Exit::Listed),
            Target::Shard { of, .. } if of != shape.queues => return Some(Exit::Returned),
            Target::Shard { index, .. } => topic.queue_at(index),
            Target::Queue(id) => choice::named(topic, &self.brokers, send.named.first()?, id),
        };
        let Some((part, queue_id)) = chosen.filter(|it| it.0.broker != Part::LEADERLESS) else {
            send.error.cause = SendFault::NotWritable;
            topic.doubt();
            return None;
        };
        let (broker, target) = (part.broker, self.brokers.get(part.broker)?);
        if !wake.reached(choice::not_before(part, &self.brokers)) {
            return None;
        }
        if S::IS_HOST && !target.state.load.has_room() {
            // Waiting behind messages that are being stored is back pressure, and no failure.
            if send.error.cause == SendFault::NoTurn {
                let patience = Millis::from(self.settings.send_timeout_ms);
                send.deadline = send.deadline.max(target.state.stored_at + patience);
            }
            return None;
        }
        let attempt = Attempt {
            broker,
            broker_name: target.name(),
            address: target.address(MASTER)?,
            topic: topic.name(),
            queue_id,
            opaque: next_opaque(&mut self.opaque),
            form: match parcel.handling {
                Handling::Timed if !target.state.has_timers => Form::Probe,
                _ => topic.form_of(&parcel),
            },
            new_topic_queues: self.settings.new_topic_queues,
        };
        let (opaque, form) = (attempt.opaque, attempt.form);
        let sent = match effects.send(send.token, &attempt) {
            Ok(()) => Ok(()),
            Err(Unwritten::Unreachable) => Err(Unsent),
            Err(Unwritten::Busy) => return None,
            Err(Unwritten::TooLarge) => {
                send.error.cause = SendFault::TooSmall("SEND");
                return Some(Exit::Failed);
            }
        };
        let timeout = self.settings.timeout_of(&parcel);
        let call = Call::new(opaque, broker, wake.now, timeout, sent);
        wake.at(call.deadline());
        (send.call, send.queue_id, send.form) = (Some(call), queue_id, form);
        if parcel.target == Target::InTurn && form != Form::Probe {
            topic.end_turn();
        }
        if S::IS_HOST {
            self.brokers.get_mut(broker)?.state.load.add(&parcel);
        }
        None
    }

    /// Ends the attempt of the send at `index`. `header` is `None` if no answer will come.
    fn answered(
        &mut self,
        now: Millis,
        index: usize,
        header: Option<&Header<'_>>,
        effects: &mut impl Effects,
    ) -> Option<()> {
        let call = self.sends.get_mut(index)?.call.take()?;
        if S::IS_HOST && header.is_some() {
            self.renew_calls_behind(call, now);
        }
        let send = self.sends.get_mut(index)?;
        let topic = self.topics.get_mut(usize::from(send.topic))?;
        let (name, master) = self.brokers.get_mut(call.peer())?.name_and_state();
        if let Some(header) = header.filter(|_| S::IS_HOST) {
            let reply = Reply {
                server_version: header.version(),
                ..Reply::default()
            };
            master.has_timers = !reply.is_from_4x();
        }
        let is_probe = S::IS_HOST && send.form == Form::Probe;
        let (verdict, cause) = match header.map(Verdict::of) {
            Some(_) if is_probe && master.has_timers => return None,
            Some(_) if is_probe => (Verdict::Never, SendFault::NoTimers),
            Some((_, response::TOPIC_NOT_FOUND)) if topic.has_vanished() => {
                (Verdict::NotHere, SendFault::TopicMissing)
            }
            Some((verdict, code)) => (verdict, SendFault::Refused(code)),
            None => {
                let peer = Peer::Broker(call.peer(), MASTER);
                let may_be_stored = !is_probe && effects.has_written(peer);
                if let Some(since) = call.silent_since() {
                    effects.suspect(peer, since);
                }
                (Verdict::Passing { may_be_stored }, SendFault::NoAnswer)
            }
        };
        let goes_on = match verdict {
            Verdict::Stored(durability) => {
                master.health.succeed();
                master.stored_at = now;
                (topic.parts_on(call.peer())).for_each(|part| part.health.succeed());
                let offset = header.and_then(|header| header.number("queueOffset"));
                let receipt = Receipt {
                    queue_id: send.queue_id,
                    offset: offset.and_then(|offset| offset.try_into().ok()),
                    durability,
                    may_be_repeated: send.error.may_be_stored,
                };
                let name = topic.logical_broker().unwrap_or(name);
                effects.finished(self.sends.remove(index).token, Ok((receipt, name)));
                return None;
            }
            Verdict::Passing { may_be_stored } => {
                send.error.may_be_stored |= may_be_stored;
                master.health.fail(call.sent_at(), now);
                topic.doubt();
                true
            }
            Verdict::Stale | Verdict::NotHere => {
                let rest = |part: &mut Part| part.health.fail(call.sent_at(), now);
                topic.parts_on(call.peer()).for_each(rest);
                topic.doubt();
                let works = |part| !choice::is_avoided(part, &self.brokers, now);
                verdict == Verdict::Stale
                    || send.parcel.target == Target::InTurn && topic.parts().iter().any(works)
            }
            Verdict::Mistyped(mistype) => {
                S::IS_HOST && topic.adapt(mistype, &send.parcel, send.form)
            }
            Verdict::Never if S::IS_HOST && send.parcel.messages > 1 => {
                topic.shrink_batches(send.parcel.bytes);
                true
            }
            Verdict::Never => false,
        };
        send.error.cause = cause;
        if !goes_on {
            self.end(index, Exit::Failed, effects);
        }
        None
    }

    /// A broker has answered, so the requests that were written after that one have only now had
    /// their turn on the link. Those before it get no more time: a proxy may have dropped their replies.
    fn renew_calls_behind(&mut self, answered: Call<u16>, now: Millis) {
        for send in self.sends.iter_mut() {
            if let Some(call) = &mut send.call
                && call.peer() == answered.peer()
                && !call.is_lost()
                && call.opaque().wrapping_sub(answered.opaque()) & i32::MAX < 1 << 30
            {
                let timeout = self.settings.timeout_of(&send.parcel);
                *call = Call::new(call.opaque(), call.peer(), now, timeout, Ok(()));
            }
        }
    }

    fn end(&mut self, index: usize, exit: Exit, effects: &mut impl Effects) {
        let send = self.sends.remove(index);
        match (exit, self.topics.get(usize::from(send.topic))) {
            (Exit::Returned, _) if S::IS_HOST => {
                effects.returned(send.token, send.error.may_be_stored);
            }
            (Exit::Listed, Some(topic)) if S::IS_HOST => {
                let named = |part: &Part| {
                    let name = choice::broker_name(topic, &self.brokers, part.broker)?;
                    Some((name, part.ids.clone()))
                };
                effects.listed(send.token, &mut topic.parts().iter().filter_map(named));
            }
            _ => effects.finished(send.token, Err(send.error)),
        }
    }
}

/// Routes.
impl<S: SendStorage> Sender<S> {
    /// The topic's index. A new one takes the place of one with no sends, if the table is full.
    fn enter_topic(&mut self, name: &str) -> Result<u16, SendFault> {
        if let Some(index) = self.topics.iter().position(|topic| topic.name() == name) {
            return Ok(index as u16);
        }
        let topic = Topic::new(
            name,
            self.settings.first_turn,
            self.settings.route_refresh_ms,
        );
        let topic = topic.map_err(|_| SendFault::TooSmall("NAME"))?;
        let mut index = self.topics.len();
        if index >= self.topics.limit().min(MAX_TOPICS) {
            let is_idle = |&index: &usize| !has_sends(&self.sends, index as u16);
            index = (0..index).find(is_idle).ok_or(SendFault::Backlog)?;
            self.topics.remove(index);
            self.lookup.forget(index as u16);
        }
        let entered = self.topics.try_insert(index, topic);
        entered.map_or(Err(SendFault::Backlog), |()| Ok(index as u16))
    }

    fn poll_routes(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        let due = || {
            let wanted = self.sends.iter().filter_map(|send| {
                let topic = self.topics.get(usize::from(send.topic))?;
                Some((topic.due(), send.topic))
            });
            let (due, index) = wanted.min()?;
            wake.reached(due).then_some(index)
        };
        if let Some((index, peer)) = self.lookup.poll(due)
            && let Some(topic) = self.topics.get(usize::from(index))
        {
            let opaque = next_opaque(&mut self.opaque);
            let sent = effects.ask_route(peer, opaque, topic.route_name());
            // Short, so that a dead name server leaves time for the next.
            let timeout = (self.settings.request_timeout_ms / 3).into();
            let call = Call::new(opaque, peer, wake.now, timeout, sent);
            self.lookup.exchange.begin(call);
        }
        self.lookup.exchange.watch(wake);
    }

    fn route_missed(&mut self, now: Millis, miss: Miss, effects: &mut impl Effects) {
        if let Some((topic, miss)) = self.lookup.missed(miss) {
            self.round_failed(now, topic, miss, effects);
        }
    }

    /// A proxy checks access before it gives a route, and the others beside it would say the same.
    fn route_denied(&mut self, now: Millis, effects: &mut impl Effects) {
        let asked = self.lookup.topic();
        self.route_missed(now, Miss::NoAnswer, effects);
        let is_unknown = |&index: &u16| {
            let topic = self.topics.get(usize::from(index));
            topic.is_some_and(|topic| !topic.is_known())
        };
        if let Some(index) = asked.filter(is_unknown) {
            self.fail_topic(index, SendFault::Refused(response::NO_PERMISSION), effects);
        }
    }

    /// The last good route serves on. Without one, sends wait only for name servers that are silent.
    fn round_failed(&mut self, now: Millis, index: u16, miss: Miss, effects: &mut impl Effects) {
        let Some(topic) = self.topics.get_mut(usize::from(index)) else {
            return;
        };
        let is_creating = S::IS_HOST && self.settings.new_topic_queues > 0;
        let may_turn = match topic.source {
            Source::Own => !topic.is_known(),
            Source::Wanted => false,
            Source::Template => true,
        };
        if is_creating && may_turn && miss == Miss::Unknown {
            topic.source = Source::Wanted;
            return;
        }
        topic.missed(matches!(miss, Miss::Unknown), now);
        let cause = match miss {
            _ if topic.is_known() => return,
            Miss::NoAnswer => return,
            Miss::Unknown => SendFault::TopicMissing,
            Miss::Unreadable(Error::Full) => SendFault::TooSmall("BROKERS or NAME"),
            Miss::Unreadable(error) => SendFault::BadRoute(error),
        };
        self.fail_topic(index, cause, effects);
    }

    /// Ends the sends of a topic that has never had a route, and so no attempt.
    fn fail_topic(&mut self, index: u16, cause: SendFault, effects: &mut impl Effects) {
        while let Some(at) = self.sends.iter().position(|send| send.topic == index) {
            effects.finished(self.sends.remove(at).token, Err(cause.into()));
        }
    }

    fn route_arrived(&mut self, now: Millis, route: &Route<S>, effects: &mut impl Effects) {
        let Some(index) = self.lookup.found() else {
            return;
        };
        let mut most_queues = u32::MAX;
        if let Some(topic) = self
            .topics
            .get_mut(usize::from(index))
            .filter(|_| S::IS_HOST)
        {
            if self.is_proxied {
                topic.note_proxy();
            }
            let is_listed = |part: &Part| {
                let name = self.brokers.get(part.broker).map(|broker| broker.name());
                route.brokers().any(|listed| Some(&*listed.name) == name)
            };
            topic.source = match topic.source {
                Source::Wanted => Source::Template,
                Source::Template if !topic.parts().iter().all(is_listed) => Source::Wanted,
                _ => Source::Own,
            };
            match topic.source {
                Source::Wanted => return,
                Source::Template => most_queues = self.settings.new_topic_queues.into(),
                Source::Own => {}
            }
        }
        let mapping = S::IS_HOST.then(|| route.mapping()).flatten();
        let parts = self
            .retire_brokers(index, route, effects)
            .and_then(|()| match &mapping {
                Some(mapping) => self.enter_leaders(route, &mapping.leaders, effects),
                None => self.enter_brokers(route, most_queues, effects),
            });
        let logical_broker = mapping.map(|mapping| mapping.broker_name);
        match (parts, self.topics.get_mut(usize::from(index))) {
            (Ok(parts), Some(topic)) => topic.found(parts, logical_broker, now),
            // Part of a route would send a sharding key to another queue than other producers do.
            _ => self.round_failed(now, index, Miss::Unreadable(Error::Full), effects),
        }
    }

    /// Those that no route names any more make room for the new ones.
    fn retire_brokers(
        &mut self,
        topic: u16,
        route: &Route<S>,
        effects: &mut impl Effects,
    ) -> Result<(), Full> {
        for index in 0..self.brokers.len() {
            let name = self.brokers.get(index).map(|broker| broker.name());
            let serves = |(other, known): (u16, &Topic<S>)| {
                other != topic && known.parts().iter().any(|part| part.broker == index)
            };
            if !route.brokers().any(|listed| Some(&*listed.name) == name)
                && !(0..).zip(self.topics.iter()).any(serves)
            {
                self.set_master(index, &[], effects)?;
            }
        }
        Ok(())
    }

    fn enter_brokers(
        &mut self,
        route: &Route<S>,
        most_queues: u32,
        effects: &mut impl Effects,
    ) -> Result<S::Brokers<Part>, Full> {
        let mut parts = S::Brokers::<Part>::default();
        for listed in route.brokers() {
            if let Some(broker) = self.enter_broker(listed, effects)? {
                parts.try_push(Part::new(broker, 0..listed.write_queues.min(most_queues)))?;
            }
        }
        Ok(parts)
    }

    /// Each queue of a static topic is a part of its own. Its leader takes the logical id.
    fn enter_leaders(
        &mut self,
        route: &Route<S>,
        leaders: &[Option<u16>],
        effects: &mut impl Effects,
    ) -> Result<S::Brokers<Part>, Full> {
        let (mut brokers, mut parts) = <(S::Brokers<_>, S::Brokers<Part>)>::default();
        for listed in route.brokers() {
            brokers.try_push(self.enter_broker(listed, effects)?)?;
        }
        for (id, leader) in (0..).zip(leaders) {
            let broker = leader.and_then(|place| *brokers.get(usize::from(place))?);
            parts.try_push(Part::new(broker.unwrap_or(Part::LEADERLESS), id..id + 1))?;
        }
        Ok(parts)
    }

    /// The broker's index, if it has a master on which the topic can be written.
    fn enter_broker(
        &mut self,
        listed: &BrokerRoute<S>,
        effects: &mut impl Effects,
    ) -> Result<Option<u16>, Full> {
        let (Some(master @ [(MASTER, _)]), 1..) = (listed.replicas.get(..1), listed.write_queues)
        else {
            return Ok(None);
        };
        let known = self.brokers.index_of(&listed.name);
        let broker = known.map_or_else(|| self.brokers.add(&listed.name), Ok)?;
        self.set_master(broker, master, effects)?;
        Ok(Some(broker))
    }

    fn set_master(
        &mut self,
        index: u16,
        master: &[(u8, S::Name)],
        effects: &mut impl Effects,
    ) -> Result<(), Full> {
        let broker = self.brokers.get_mut(index).ok_or(Full)?;
        if broker.approach(master)?.is_some() {
            broker.state = Master::default();
            self.handle_disconnect(Peer::Broker(index, MASTER));
            effects.master_moved(index);
        }
        Ok(())
    }
}

fn has_sends<S: Storage>(sends: &[Pending<S>], topic: u16) -> bool {
    sends.iter().any(|send| send.topic == topic)
}

fn next_opaque(last: &mut i32) -> i32 {
    *last = last.wrapping_add(1) & i32::MAX;
    *last
}
