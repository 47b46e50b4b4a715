//! One topic's writable queues, when to ask for them again, and which of them a message goes to.

use core::ops::Range;

use super::health::Health;
use super::message::{Form, TEMPLATE_TOPIC};
use super::outcome::{Mistype, SendFault};
use super::parcel::{Handling, PROXIED_BATCH_MESSAGES, Parcel, Shape};
use crate::call::{Backoff, Millis};
use crate::storage::{Full, List};
use crate::tables::Storage;
use crate::text::Text;

/// Once a route is overdue by this long, messages wait for the name servers' answer. Others may have
/// followed a change long ago, and a sharding key must go where theirs do.
const TRUST_MS: Millis = 30_000;
/// While sends fail, the route is asked for this often.
const DOUBT_MS: Millis = 1000;

/// Writable queues of one topic that one master has.
pub(super) struct Part {
    pub(super) broker: u16,
    pub(super) ids: Range<u32>,
    /// A broker that refuses one topic may still take the others.
    pub(super) health: Health,
}

impl Part {
    /// In place of a broker, for a static topic's queue that none leads. It keeps its place in the
    /// list, so that no sharding key moves.
    pub(super) const LEADERLESS: u16 = u16::MAX;

    pub(super) fn new(broker: u16, ids: Range<u32>) -> Self {
        let health = Health::default();
        Self {
            broker,
            ids,
            health,
        }
    }

    fn len(&self) -> u32 {
        self.ids.end - self.ids.start
    }
}

/// Whose route a topic uses. A broker makes a missing topic at its first message, so until each has
/// had one, the topic's own route would keep all messages on the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Own,
    /// The template's is to be asked for next.
    Wanted,
    Template,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unknown,
    Known,
    /// The name servers know it no longer. They may have restarted, so its route stays in use.
    Vanished,
}

pub(super) struct Topic<S: Storage> {
    name: S::Name,
    state: State,
    /// In Java's order: that of the brokers' names, or in a static topic that of the ids.
    parts: S::Brokers<Part>,
    /// What stands for the broker in the names of a static topic's queues.
    logical_broker: S::OnHost<S::Name>,
    /// When the last round of questions ended.
    asked_at: Millis,
    refresh_ms: u32,
    pace: Backoff,
    pub(super) source: Source,
    shape: Shape,
    /// Even a lone message goes as a batch.
    wraps: bool,
    /// Counts the messages that took the queues in turn.
    turn: u32,
}

impl<S: Storage> Topic<S> {
    pub(super) fn new(name: &str, first_turn: u32, refresh_ms: u32) -> Result<Self, Full> {
        Ok(Self {
            name: S::Name::try_concat(&[name])?,
            state: State::Unknown,
            parts: Default::default(),
            logical_broker: Default::default(),
            asked_at: 0,
            refresh_ms,
            pace: Backoff::default(),
            source: Source::Own,
            shape: Shape::of(name),
            wraps: false,
            turn: first_turn,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub(super) fn parts_on(&mut self, broker: u16) -> impl Iterator<Item = &mut Part> {
        self.parts.iter_mut().filter(move |it| it.broker == broker)
    }

    pub(super) fn logical_broker(&self) -> Option<&str> {
        self.logical_broker.first().map(|name| &**name)
    }

    /// The topic whose route is to be asked for.
    pub(super) fn route_name(&self) -> &str {
        match self.source {
            Source::Wanted if S::IS_HOST => TEMPLATE_TOPIC,
            _ => &self.name,
        }
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn form_of(&self, parcel: &Parcel) -> Form {
        match parcel.messages > 1 || self.wraps && parcel.handling == Handling::Plain {
            true => Form::Batch,
            false => Form::Single,
        }
    }

    /// Its messages go through a proxy.
    pub(super) fn note_proxy(&mut self) {
        self.shape.batch_messages = PROXIED_BATCH_MESSAGES;
    }

    /// A broker has refused a batch of this size.
    pub(super) fn shrink_batches(&mut self, bytes: u32) {
        self.shape.batch_bytes = self.shape.batch_bytes.min(bytes / 2);
    }

    /// Returns whether the parcel has a chance in another form than the one that was refused.
    pub(super) fn adapt(&mut self, mistype: Mistype, parcel: &Parcel, form: Form) -> bool {
        match (mistype, form) {
            (Mistype::NeedsSingles, Form::Batch) => {
                (self.wraps, self.shape.batch_bytes) = (false, 0)
            }
            (Mistype::NeedsBatch, Form::Single) if parcel.handling == Handling::Plain => {
                self.wraps = true;
            }
            _ => return false,
        }
        true
    }

    pub(super) fn is_known(&self) -> bool {
        self.state != State::Unknown
    }

    pub(super) fn has_vanished(&self) -> bool {
        self.state == State::Vanished
    }

    /// When the route is to be asked for, if there is a message by then.
    pub(super) fn due(&self) -> Millis {
        self.pace.not_before()
    }

    /// Why no queue can be chosen now, if that is so.
    pub(super) fn obstacle(&self, now: Millis) -> Option<SendFault> {
        if !self.is_known() || now >= self.asked_at + Millis::from(self.refresh_ms) + TRUST_MS {
            return Some(SendFault::NoNameServer);
        }
        self.parts.is_empty().then_some(SendFault::NotWritable)
    }

    pub(super) fn found(&mut self, parts: S::Brokers<Part>, logical: Option<S::Name>, now: Millis) {
        self.logical_broker.truncate(0);
        let kept = logical.map(|name| self.logical_broker.try_push(name));
        debug_assert!(
            kept.is_none_or(|it| it.is_ok()),
            "only a host reads a mapping"
        );
        (self.state, self.parts, self.asked_at) = (State::Known, parts, now);
        self.shape.queues = self.parts.iter().map(Part::len).sum();
        self.pace.succeed(now + Millis::from(self.refresh_ms));
        if self.parts.is_empty() {
            self.doubt();
        }
    }

    /// A round of questions brought no route. `is_denied` if a name server does not know the topic.
    pub(super) fn missed(&mut self, is_denied: bool, now: Millis) {
        if is_denied && self.is_known() {
            self.state = State::Vanished;
        }
        if self.source == Source::Wanted {
            self.source = match self.is_known() {
                true => Source::Template,
                false => Source::Own,
            };
        }
        self.asked_at = now;
        self.pace.fail(now);
    }

    /// The route may have changed.
    pub(super) fn doubt(&mut self) {
        self.pace.postpone(self.due().min(self.asked_at + DOUBT_MS));
    }

    /// The queue at this place in the list of all.
    pub(super) fn queue_at(&self, index: u32) -> Option<(&Part, u32)> {
        self.locate(index, &|_| true)
    }

    /// The queue whose turn it is, among those of the parts that `is_wanted`.
    pub(super) fn queue_in_turn(&self, is_wanted: &dyn Fn(&Part) -> bool) -> Option<(&Part, u32)> {
        self.locate(self.turn, is_wanted)
    }

    pub(super) fn end_turn(&mut self) {
        self.turn = self.turn.wrapping_add(1);
    }

    fn locate(&self, number: u32, is_wanted: &dyn Fn(&Part) -> bool) -> Option<(&Part, u32)> {
        let mut parts = self.parts.iter().filter(|part| is_wanted(part));
        let mut index = number.checked_rem(parts.clone().map(Part::len).sum())?;
        parts.find_map(|part| match index.checked_sub(part.len()) {
            Some(rest) => {
                index = rest;
                None
            }
            None => Some((part, part.ids.start + index)),
        })
    }
}
