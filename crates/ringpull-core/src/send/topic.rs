//! One topic's writable queues, when to ask for them again, and which of them a message goes to.

use super::outcome::SendFault;
use crate::call::{Backoff, Millis};
use crate::storage::Full;
use crate::tables::Storage;
use crate::text::Text;

/// While there are messages, a route is asked for as often as Java does.
const REFRESH_MS: Millis = 30_000;
/// After a longer silence, messages wait for the name servers' answer. Others may have followed a
/// change long ago, and a sharding key must go where theirs do.
const TRUST_MS: Millis = 2 * REFRESH_MS;
/// While sends fail, the route is asked for this often.
const DOUBT_MS: Millis = 1000;

/// A master's writable queues of one topic.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) broker: u16,
    pub(super) queues: u32,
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
    /// In the order of the brokers' names, which is Java's.
    parts: S::Brokers<Part>,
    /// When the last round of questions ended.
    asked_at: Millis,
    pace: Backoff,
    /// Counts the messages that took the queues in turn.
    turn: u32,
}

impl<S: Storage> Topic<S> {
    pub(super) fn new(name: &str, first_turn: u32) -> Result<Self, Full> {
        Ok(Self {
            name: S::Name::try_concat(&[name])?,
            state: State::Unknown,
            parts: Default::default(),
            asked_at: 0,
            pace: Backoff::default(),
            turn: first_turn,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn parts(&self) -> &[Part] {
        &self.parts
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
        if !self.is_known() || now >= self.asked_at + TRUST_MS {
            return Some(SendFault::NoNameServer);
        }
        self.parts.is_empty().then_some(SendFault::NotWritable)
    }

    pub(super) fn found(&mut self, parts: S::Brokers<Part>, now: Millis) {
        (self.state, self.parts, self.asked_at) = (State::Known, parts, now);
        self.pace.succeed(now + REFRESH_MS);
        if self.parts.is_empty() {
            self.doubt();
        }
    }

    /// A round of questions brought no route. `is_denied` if a name server does not know the topic.
    pub(super) fn missed(&mut self, is_denied: bool, now: Millis) {
        if is_denied && self.is_known() {
            self.state = State::Vanished;
        }
        self.asked_at = now;
        self.pace.fail(now);
    }

    /// The route may have changed.
    pub(super) fn doubt(&mut self) {
        self.pace.postpone(self.due().min(self.asked_at + DOUBT_MS));
    }

    /// The broker and queue that Java's hash selector picks for a key with this hash.
    pub(super) fn queue_of(&self, key_hash: i32) -> Option<(u16, u32)> {
        self.locate(key_hash.unsigned_abs(), &|_| true)
    }

    /// The queue whose turn it is, among those of the brokers that `is_wanted`.
    pub(super) fn queue_in_turn(&self, is_wanted: &dyn Fn(u16) -> bool) -> Option<(u16, u32)> {
        self.locate(self.turn, is_wanted)
    }

    pub(super) fn end_turn(&mut self) {
        self.turn = self.turn.wrapping_add(1);
    }

    fn locate(&self, number: u32, is_wanted: &dyn Fn(u16) -> bool) -> Option<(u16, u32)> {
        let mut parts = self.parts.iter().filter(|part| is_wanted(part.broker));
        let mut id = number.checked_rem(parts.clone().map(|part| part.queues).sum())?;
        parts.find_map(|part| match id.checked_sub(part.queues) {
            Some(rest) => {
                id = rest;
                None
            }
            None => Some((part.broker, id)),
        })
    }
}
