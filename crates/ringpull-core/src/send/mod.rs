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
//! An idle producer asks nobody anything.
//!
//! | Part | Decides |
//! |---|---|
//! | `topic` | When a route is asked for, and which queue a message goes to |
//! | `health` | Which brokers are passed over |
//! | `outcome` | What a broker's answer means |
//! | `message` | What is sent |

mod effects;
mod health;
mod message;
mod outcome;
#[cfg(test)]
mod tests;
mod topic;

pub use effects::{Effects, Unwritten};
pub(crate) use message::MessageId;
pub use message::{Attempt, NewMessage, Payload};
pub use outcome::{Durability, Receipt, SendError, SendFault};

use self::health::Health;
use self::outcome::Verdict;
use self::topic::{Part, Topic};
use crate::call::{Call, MASTER, Millis, Peer, Unsent, Wake};
use crate::cluster::{Brokers, Lookup, Miss, Route};
use crate::storage::{Full, List};
use crate::tables::{MAX_TOPICS, Storage};
use crate::wire::code::response;
use crate::wire::{Error, Header};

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
    /// Where the queues' turns begin. Producers that send one message each must differ in it.
    pub first_turn: u32,
}

/// A send that has not ended.
struct Pending {
    token: u32,
    topic: u16,
    key_hash: Option<i32>,
    deadline: Millis,
    /// The attempt in flight, with its broker's index, and its queue.
    call: Option<Call<u16>>,
    queue_id: u32,
    /// What the driver hears if the time runs out now.
    error: SendError,
}

/// A producer. The top of its file shows the life of a send.
pub struct Sender<S: SendStorage> {
    settings: Settings,
    opaque: i32,
    lookup: Lookup,
    topics: S::Topics<Topic<S>>,
    brokers: Brokers<S, Health, ()>,
    /// The oldest comes first.
    sends: S::Sends<Pending>,
}

/// What the user and the servers tell the producer.
impl<S: SendStorage> Sender<S> {
    /// A producer that will ask `name_servers` name servers, which the driver knows by index.
    pub fn new(settings: Settings, name_servers: u8) -> Self {
        Self {
            settings,
            opaque: 0,
            lookup: Lookup::new(name_servers),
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
        if self.sends.len() >= self.sends.limit().min(MAX_SENDS) {
            return Err(SendFault::Backlog);
        }
        let pending = Pending {
            token,
            topic: self.enter_topic(topic)?,
            key_hash,
            deadline: now + Millis::from(self.settings.send_timeout_ms),
            call: None,
            queue_id: 0,
            error: SendFault::NoTurn.into(),
        };
        self.sends.try_push(pending).map_err(|_| SendFault::Backlog)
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
        let awaits = |send: &Pending| send.call.is_some_and(|call| call.opaque() == opaque);
        if let Some(index) = self.sends.iter().position(awaits) {
            self.answered(now, index, Some(header), effects);
        } else if self.lookup.exchange.awaits(opaque) {
            match header.code() {
                response::SUCCESS => return true,
                response::TOPIC_NOT_FOUND => self.route_missed(now, Miss::Unknown, effects),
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
        let is_overdue = |send: &Pending| send.call.is_some_and(|call| call.is_overdue(now));
        while let Some(index) = self.sends.iter().position(is_overdue) {
            self.answered(now, index, None, effects);
        }
        let mut index = 0;
        while let Some(send) = self.sends.get(index) {
            let is_late = send.call.is_none() && wake.reached(send.deadline);
            if is_late || self.poll_send(index, &mut wake, effects) == Some(Unwritten::TooLarge) {
                self.fail(index, effects);
            } else {
                index += 1;
            }
        }
        self.poll_routes(&mut wake, effects);
        wake.next
    }
}

/// Attempts.
impl<S: SendStorage> Sender<S> {
    /// Begins an attempt if the send is waiting and may go, and says why the driver did not take it.
    fn poll_send(
        &mut self,
        index: usize,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) -> Option<Unwritten> {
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
        let (broker, queue_id) = match send.key_hash {
            Some(hash) => {
                // A broker may store the requests of one connection in any order, and an attempt may
                // be repeated. So keyed messages go one at a time to each queue.
                let queue = topic.queue_of(hash);
                let is_ahead = |other: &Pending| {
                    other.topic == send.topic
                        && other.key_hash.and_then(|hash| topic.queue_of(hash)) == queue
                };
                queue.filter(|_| !earlier.iter().any(is_ahead))?
            }
            None => topic
                .queue_in_turn(&|broker| !is_avoided(&self.brokers, broker, wake.now))
                .or_else(|| {
                    let rests_until = |part: &&Part| {
                        let broker = self.brokers.get(part.broker);
                        broker.map(|broker| broker.state.not_before())
                    };
                    let soonest = topic.parts().iter().min_by_key(rests_until)?.broker;
                    topic.queue_in_turn(&|broker| broker == soonest)
                })?,
        };
        let target = self.brokers.get(broker)?;
        if !wake.reached(target.state.not_before()) {
            return None;
        }
        let attempt = Attempt {
            broker,
            address: target.address(MASTER)?,
            topic: topic.name(),
            queue_id,
            opaque: next_opaque(&mut self.opaque),
        };
        let (opaque, written) = (attempt.opaque, effects.send(send.token, &attempt));
        match written {
            Err(Unwritten::Busy) => {}
            Err(Unwritten::TooLarge) => send.error.cause = SendFault::TooSmall("SEND"),
            Ok(()) | Err(Unwritten::Unreachable) => {
                let timeout = self.settings.request_timeout_ms.into();
                let sent = written.map_err(|_| Unsent);
                let call = Call::new(opaque, broker, wake.now, timeout, sent);
                wake.at(call.deadline());
                (send.call, send.queue_id) = (Some(call), queue_id);
                if send.key_hash.is_none() {
                    topic.end_turn();
                }
            }
        }
        written.err()
    }

    /// Ends the attempt of the send at `index`. `header` is `None` if no answer will come.
    fn answered(
        &mut self,
        now: Millis,
        index: usize,
        header: Option<&Header<'_>>,
        effects: &mut impl Effects,
    ) -> Option<()> {
        let send = self.sends.get_mut(index)?;
        let call = send.call.take()?;
        let topic = self.topics.get_mut(usize::from(send.topic))?;
        let (name, health) = self.brokers.get_mut(call.peer())?.name_and_state();
        let (verdict, cause) = match header.map(Header::code) {
            Some(response::TOPIC_NOT_FOUND) if topic.has_vanished() => {
                (Verdict::NotHere, SendFault::TopicMissing)
            }
            Some(code) => (Verdict::of(code), SendFault::Refused(code)),
            None => {
                let peer = Peer::Broker(call.peer(), MASTER);
                let may_be_stored = effects.has_written(peer);
                if let Some(since) = call.silent_since() {
                    effects.suspect(peer, since);
                }
                (Verdict::Passing { may_be_stored }, SendFault::NoAnswer)
            }
        };
        if let Verdict::Stored(durability) = verdict {
            health.succeed();
            let offset = header.and_then(|header| header.number("queueOffset"));
            let receipt = Receipt {
                queue_id: send.queue_id,
                offset: offset.and_then(|offset| offset.try_into().ok()),
                durability,
                may_be_repeated: send.error.may_be_stored,
            };
            effects.finished(self.sends.remove(index).token, Ok((receipt, name)));
            return None;
        }
        send.error.cause = cause;
        if verdict != Verdict::Never {
            health.fail(call.sent_at(), now);
            topic.doubt();
        }
        let has_another = |part: &Part| !is_avoided(&self.brokers, part.broker, now);
        match verdict {
            Verdict::Passing { may_be_stored } => send.error.may_be_stored |= may_be_stored,
            Verdict::NotHere
                if send.key_hash.is_none() && topic.parts().iter().any(has_another) => {}
            _ => self.fail(index, effects),
        }
        None
    }

    fn fail(&mut self, index: usize, effects: &mut impl Effects) {
        let send = self.sends.remove(index);
        effects.finished(send.token, Err(send.error));
    }
}

/// Routes.
impl<S: SendStorage> Sender<S> {
    /// The topic's index. A new one takes the place of one with no sends, if the table is full.
    fn enter_topic(&mut self, name: &str) -> Result<u16, SendFault> {
        if let Some(index) = self.topics.iter().position(|topic| topic.name() == name) {
            return Ok(index as u16);
        }
        let topic =
            Topic::new(name, self.settings.first_turn).map_err(|_| SendFault::TooSmall("NAME"))?;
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
            let sent = effects.ask_route(peer, opaque, topic.name());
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

    /// The last good route serves on. Without one, sends wait only for name servers that are silent.
    fn round_failed(&mut self, now: Millis, index: u16, miss: Miss, effects: &mut impl Effects) {
        let Some(topic) = self.topics.get_mut(usize::from(index)) else {
            return;
        };
        topic.missed(matches!(miss, Miss::Unknown), now);
        let cause = match miss {
            _ if topic.is_known() => return,
            Miss::NoAnswer => return,
            Miss::Unknown => SendFault::TopicMissing,
            Miss::Unreadable(Error::Full) => SendFault::TooSmall("BROKERS or NAME"),
            Miss::Unreadable(error) => SendFault::BadRoute(error),
        };
        while let Some(at) = self.sends.iter().position(|send| send.topic == index) {
            effects.finished(self.sends.remove(at).token, Err(cause.into()));
        }
    }

    fn route_arrived(&mut self, now: Millis, route: &Route<S>, effects: &mut impl Effects) {
        let Some(index) = self.lookup.found() else {
            return;
        };
        let parts = self.enter_brokers(index, route, effects);
        match (parts, self.topics.get_mut(usize::from(index))) {
            (Ok(parts), Some(topic)) => topic.found(parts, now),
            // Part of a route would send a sharding key to another queue than other producers do.
            _ => self.round_failed(now, index, Miss::Unreadable(Error::Full), effects),
        }
    }

    fn enter_brokers(
        &mut self,
        topic: u16,
        route: &Route<S>,
        effects: &mut impl Effects,
    ) -> Result<S::Brokers<Part>, Full> {
        // Those that no route names any more make room for the new ones.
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
        let mut parts = S::Brokers::<Part>::default();
        for listed in route.brokers() {
            let Some(master @ [(MASTER, _)]) = listed.replicas.get(..1) else {
                continue;
            };
            let queues @ 1.. = listed.write_queues else {
                continue;
            };
            let known = self.brokers.index_of(&listed.name);
            let broker = known.map_or_else(|| self.brokers.add(&listed.name), Ok)?;
            self.set_master(broker, master, effects)?;
            parts.try_push(Part { broker, queues })?;
        }
        Ok(parts)
    }

    fn set_master(
        &mut self,
        index: u16,
        master: &[(u8, S::Name)],
        effects: &mut impl Effects,
    ) -> Result<(), Full> {
        let broker = self.brokers.get_mut(index).ok_or(Full)?;
        if broker.approach(master)?.is_some() {
            broker.state = Health::default();
            self.handle_disconnect(Peer::Broker(index, MASTER));
            effects.master_moved(index);
        }
        Ok(())
    }
}

fn is_avoided<S: Storage>(brokers: &Brokers<S, Health, ()>, index: u16, now: Millis) -> bool {
    let broker = brokers.get(index);
    broker.is_none_or(|broker| broker.state.is_avoided(now))
}

fn has_sends(sends: &[Pending], topic: u16) -> bool {
    sends.iter().any(|send| send.topic == topic)
}

fn next_opaque(last: &mut i32) -> i32 {
    *last = last.wrapping_add(1) & i32::MAX;
    *last
}
