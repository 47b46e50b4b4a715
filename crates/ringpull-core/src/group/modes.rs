//! Whether each topic is pulled or popped on each of its brokers.
//!
//! A broker holds a mode for each group and topic, and announces no change. So it is asked, beside the
//! checks of a subscription and then every few seconds. The mode is only advice: it serves pops and
//! pulls whatever it holds.
//!
//! ```text
//! Undecided → Pull ⇄ Pop
//!     └───────────────↑
//! ```

use super::access::State as AccessState;
use super::caller::Caller;
use super::effects::{Effects, ModeEvent, Obstacle};
use super::heartbeat::{Brokers, joined_replica};
use super::leftovers::{Leftovers, Probe};
use super::slots::Slots;
use super::topic::Topic;
use super::topic_route::BrokerQueues;
use crate::assignment::{MODE_LAG_MS, POP_RETRY_ID, QueueKey, Role};
use crate::call::{Exchange, Millis, Peer, Wake, on_grid};
use crate::name::RETRY_PREFIX;
use crate::options::Mode;
use crate::storage::{List, count_leading};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::pop::{Mark, PopRequest, Source};
use crate::wire::{Reply, Request, TopicKind};

/// How often a member that follows the mode asks for it. Every member has asked within [`MODE_LAG_MS`].
const FOLLOW_MS: Millis = MODE_LAG_MS - 1000;
/// How often one asks that would only warn, or that is refused.
const WARN_MS: Millis = 60_000;
/// With many topics, each is asked about so much later for each of the others.
const MS_PER_PART: Millis = 50;
/// A broker cannot tell the mode before it knows the topic's route and lists us.
const RETRY_MS: Millis = 100;
/// After this many questions without an answer, the topic is pulled for the time being. A short outage
/// must not be enough: on the KV service, a pull makes members that pop skip messages.
const MAX_MISSES: u8 = 20;
/// A switch is news for this long beyond the drain of the pulled queues.
const SWITCH_MS: Millis = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reading {
    Undecided,
    /// Other members may pop until `from`. On the KV service our pulls would make them skip messages.
    Pull {
        from: Millis,
    },
    /// Until `is_new_until`, it was pulled a moment ago.
    Pop {
        is_new_until: Millis,
    },
}

/// What a broker has said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Held {
    Unasked { misses: u8 },
    Pull,
    Pop,
    Refused,
    Unsupported,
}

/// One topic on one broker.
struct Part {
    topic: u16,
    broker: u16,
    reading: Reading,
    held: Held,
    due: Millis,
    /// The last obstacle that was reported, so that each is once.
    reported: Option<ModeEvent>,
    probe: Probe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Question {
    Mode,
    Leftovers,
}

/// The modes of all topics, and the one request about them in flight.
pub(super) struct Modes<S: Storage> {
    wanted: Mode,
    pub(super) exchange: Exchange<Peer>,
    /// The topic and broker that the last request was about.
    asked: (u16, u16, Question),
    /// By topic, then by broker.
    parts: S::OnHost<Part>,
    /// The brokers that are older than 5.0, and so are never asked.
    legacy: S::OnHost<u16>,
    pub(super) leftovers: Leftovers<S>,
}

impl<S: Storage> Modes<S> {
    pub(super) fn new(wanted: Mode) -> Self {
        Self {
            wanted,
            exchange: Exchange::default(),
            asked: (0, 0, Question::Mode),
            parts: Default::default(),
            legacy: Default::default(),
            leftovers: Leftovers::default(),
        }
    }

    /// Whether the start must wait, to fail if this member cannot pop as it is told to.
    pub(super) fn holds_start(&self) -> bool {
        let is_undecided = |part: &Part| part.reading == Reading::Undecided;
        self.wanted == Mode::Pop && self.parts.iter().any(is_undecided)
    }

    /// Takes a broker's release from its reply to a heartbeat.
    pub(super) fn note_release(&mut self, broker: u16, reply: &Reply) {
        match (
            self.legacy.iter().position(|it| *it == broker),
            reply.is_from_4x(),
        ) {
            (None, true) => _ = self.legacy.try_push(broker),
            (Some(index), false) => _ = self.legacy.remove(index),
            _ => {}
        }
    }

    /// The topic's entry has a new meaning.
    pub(super) fn forget(&mut self, topic: u16) {
        if self.asked.0 == topic {
            self.exchange.end();
        }
        while let Some(index) = self.parts.iter().position(|part| part.topic == topic) {
            self.parts.remove(index);
        }
    }

    /// How a queue is to be read, or `None` if it has to wait.
    pub(super) fn role(&self, key: QueueKey, topic: &Topic<S>, now: Millis) -> Option<Role> {
        if topic.name().starts_with(RETRY_PREFIX) || topic.route.is_static() {
            return Some(match self.leftovers.drains(topic.name()) {
                true => Role::PullLeftovers,
                false => Role::Pull,
            });
        }
        match self
            .parts
            .get(self.find(key.topic, key.broker).ok()?)?
            .reading
        {
            Reading::Pull { from } if from <= now && key.id != POP_RETRY_ID => Some(Role::Pull),
            Reading::Pop { is_new_until } => Some(Role::Pop {
                queues: topic.route.on(key.broker)?.queues,
                was_pulled: now < is_new_until,
            }),
            _ => None,
        }
    }

    /// Any member pops from any queue. So on a broker where the topic is popped, all of its queues are
    /// ours, and one more stands for its POP retry topic.
    pub(super) fn extend_share(&self, (index, topic): (u16, &Topic<S>), slots: &mut Slots<S>) {
        for &BrokerQueues { broker, queues, .. } in topic.route.brokers() {
            let part = self.find(index, broker).ok().map(|at| &self.parts[at]);
            if queues > 0 && part.is_some_and(|it| matches!(it.reading, Reading::Pop { .. })) {
                for id in (0..queues).chain([POP_RETRY_ID]) {
                    slots.want(QueueKey {
                        topic: index,
                        broker,
                        id,
                    });
                }
            }
        }
    }

    /// Brings each topic's reading in line with what its brokers hold.
    pub(super) fn decide(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        (topics, brokers): (&mut [Topic<S>], &Brokers<S>),
        slots: &mut Slots<S>,
        wake: &mut Wake,
    ) {
        for (index, topic) in (0..).zip(topics).filter(|it| it.1.is_announced()) {
            if topic.name().starts_with(RETRY_PREFIX) {
                continue;
            }
            let mut has_switched = false;
            for queues in topic.route.judges() {
                let (Some(at), Some(broker)) =
                    (self.enter(index, queues.broker), brokers.get(queues.broker))
                else {
                    continue;
                };
                let obstacle = self.obstacle(caller, topic, queues, &self.parts[at]);
                let part = &mut self.parts[at];
                let (is_wanted, complaint): (_, fn(_) -> _) = match self.wanted {
                    Mode::Pop => (true, ModeEvent::Impossible),
                    _ => (part.held == Held::Pop, ModeEvent::Ignored),
                };
                let complaint = obstacle.filter(|_| is_wanted).map(complaint);
                if core::mem::replace(&mut part.reported, complaint) != complaint {
                    complaint
                        .inspect(|&it| caller.effects.report_mode(topic.name(), broker.name(), it));
                }
                let is_known = !matches!(
                    part.held,
                    Held::Unasked {
                        misses: ..MAX_MISSES
                    }
                ) && queues.access.state() == AccessState::Allowed;
                let has_others = topic.others().is_some_and(|it| it.fenced || it.unfenced);
                let (now, former) = (wake.now, part.reading);
                part.reading = match (former, is_wanted && obstacle.is_none()) {
                    _ if obstacle.is_none() && !is_known => former,
                    (Reading::Undecided, false) => Reading::Pull { from: 0 },
                    (Reading::Undecided, true) => Reading::Pop { is_new_until: 0 },
                    (Reading::Pull { .. }, true) => Reading::Pop {
                        is_new_until: (now + SWITCH_MS)
                            .saturating_add(caller.settings.drain_timeout_ms),
                    },
                    (Reading::Pop { .. }, false) => Reading::Pull {
                        from: if has_others { now + MODE_LAG_MS } else { 0 },
                    },
                    (Reading::Pull { from }, false) if wake.reached(from) => {
                        Reading::Pull { from: 0 }
                    }
                    _ => former,
                };
                slots.reconsider_if(part.reading != former);
                let event = match (former, part.reading) {
                    (Reading::Pop { .. }, Reading::Pull { .. }) => ModeEvent::Pulling,
                    (Reading::Pull { .. } | Reading::Undecided, Reading::Pop { .. }) => {
                        ModeEvent::Popping
                    }
                    _ => continue,
                };
                part.probe.note_popped();
                slots.reassign(index, Some(queues.broker));
                if event == ModeEvent::Pulling {
                    slots.disown(index);
                }
                has_switched = true;
                caller
                    .effects
                    .report_mode(topic.name(), broker.name(), event);
            }
            if has_switched {
                self.extend_share((index, topic), slots);
                topic.request_rebalance();
                wake.at(wake.now);
            }
        }
    }

    fn obstacle<E>(
        &self,
        caller: &Caller<'_, S::Name, E>,
        topic: &Topic<S>,
        queues: &BrokerQueues,
        part: &Part,
    ) -> Option<Obstacle> {
        let is_legacy = part.held == Held::Unsupported || self.legacy.contains(&part.broker);
        let is_odd = matches!(
            queues.access.kind(),
            TopicKind::Batched | TopicKind::Compacted
        );
        let obstacles = [
            (caller.settings.is_broadcast(), Obstacle::Broadcast),
            (caller.settings.keeps_order(), Obstacle::Order),
            (self.wanted == Mode::Pull, Obstacle::Chosen),
            (caller.is_behind_proxy, Obstacle::Proxy),
            (is_legacy, Obstacle::Unsupported),
            (topic.route.is_static(), Obstacle::Static),
            (is_odd, Obstacle::Kind),
        ];
        obstacles
            .into_iter()
            .find_map(|(holds, it)| holds.then_some(it))
    }

    /// Sends the next question that is due, from the last one's place on. Returns whether it did.
    pub(super) fn ask(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        (topics, brokers): (&[Topic<S>], &Brokers<S>),
        wake: &mut Wake,
    ) -> bool {
        if caller.is_behind_proxy || !self.exchange.is_ready(wake) {
            return false;
        }
        let (Ok(first) | Err(first)) = self.find(self.asked.0, self.asked.1);
        let (client_id, group) = (&*caller.identity.client_id, &*caller.identity.group);
        for part in self.parts[first..].iter().chain(&self.parts[..first]) {
            let topic = topics.get(usize::from(part.topic));
            let topic = topic.filter(|it| it.is_announced() && it.route.on(part.broker).is_some());
            let broker = brokers
                .get(part.broker)
                .filter(|_| !self.legacy.contains(&part.broker));
            let Some((topic, (broker, replica))) =
                topic.zip(broker.and_then(|it| Some((it, joined_replica(it)?))))
            else {
                continue;
            };
            let source = Source {
                group,
                topic: topic.name(),
                broker: broker.name(),
            };
            let may_have_leftovers = matches!(part.reading, Reading::Pull { .. })
                && matches!(part.held, Held::Pull | Held::Pop | Held::Refused)
                && !caller.settings.is_broadcast()
                && !topic.route.is_static();
            let (question, request) = if wake.reached(part.due) {
                let topic = source.topic;
                let request = PopRequest::Mode {
                    client_id,
                    group,
                    topic,
                };
                (Question::Mode, request)
            } else if may_have_leftovers && wake.reached(part.probe.due()) {
                (Question::Leftovers, part.probe.request(source))
            } else {
                continue;
            };
            let peer = Peer::Broker(part.broker, replica);
            self.asked = (part.topic, part.broker, question);
            (self.exchange).begin(caller.call(peer, brokers, &Request::Pop(&request)));
            return true;
        }
        false
    }

    /// Whether a successful reply has a body, which says whether the group `is_pop`.
    pub(super) fn needs_body(&self) -> bool {
        self.asked.2 == Question::Mode
    }

    /// `reply` is `None` if no answer will come.
    pub(super) fn answered(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        (topics, brokers): (&[Topic<S>], &Brokers<S>),
        reply: Option<&Reply>,
        is_pop: Option<bool>,
    ) -> Option<()> {
        self.exchange.end();
        let (now, (topic, broker, question)) = (caller.now, self.asked);
        let at = self.find(topic, broker).ok()?;
        let spread = self.parts.len() as Millis * MS_PER_PART;
        let after = |period: Millis| on_grid(now, 1000) + period.max(spread);
        let (part, settings) = (&mut self.parts[at], caller.settings);
        if question == Question::Leftovers {
            part.probe.answered(reply, now, after);
            return Some(());
        }
        let follows =
            self.wanted == Mode::Broker && !settings.is_broadcast() && !settings.keeps_order();
        let period = if follows { FOLLOW_MS } else { WARN_MS };
        (part.held, part.due) = match (is_pop, reply.map(|it| it.code), part.held) {
            (Some(true), ..) => (Held::Pop, after(period)),
            (Some(false), ..) => (Held::Pull, after(period)),
            (_, Some(response::UNSUPPORTED), _) => (Held::Unsupported, after(WARN_MS)),
            (_, Some(code @ response::NO_PERMISSION), Held::Unasked { .. }) => {
                let (topic, broker) = (topics.get(usize::from(topic))?, brokers.get(broker)?);
                (caller.effects).report_mode(topic.name(), broker.name(), ModeEvent::Unknown(code));
                (Held::Refused, after(WARN_MS))
            }
            (
                ..,
                Held::Unasked {
                    misses: misses @ ..MAX_MISSES,
                },
            ) => (Held::Unasked { misses: misses + 1 }, now + RETRY_MS),
            (.., Held::Refused) => (Held::Refused, after(WARN_MS)),
            (.., held) => (held, after(period)),
        };
        Some(())
    }

    /// `None` unless the POP retry topic of this form, of the topic at `index`, is to be pulled. Else
    /// whether nobody seems to read it.
    pub(super) fn wanted_drain(&self, index: u16, mark: Mark) -> Option<bool> {
        let (Ok(first) | Err(first)) = self.find(index, 0);
        let mut parts = self.parts[first..]
            .iter()
            .take_while(|it| it.topic == index);
        let found = parts.clone().filter_map(|it| it.probe.is_neglected(mark));
        (found.max()).filter(|_| !parts.any(|it| matches!(it.reading, Reading::Pop { .. })))
    }

    fn find(&self, topic: u16, broker: u16) -> Result<usize, usize> {
        let key = |part: &Part| (part.topic, part.broker);
        let index = count_leading(&self.parts, |part| key(part) < (topic, broker));
        match self.parts.get(index).map(key) == Some((topic, broker)) {
            true => Ok(index),
            false => Err(index),
        }
    }

    fn enter(&mut self, topic: u16, broker: u16) -> Option<usize> {
        let index = match self.find(topic, broker) {
            Ok(index) => return Some(index),
            Err(index) => index,
        };
        let part = Part {
            topic,
            broker,
            reading: Reading::Undecided,
            held: Held::Unasked { misses: 0 },
            due: 0,
            reported: None,
            probe: Probe::default(),
        };
        self.parts.try_insert(index, part).ok().map(|()| index)
    }
}
