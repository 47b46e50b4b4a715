//! What a group that has popped leaves in its POP retry topics, which only pops read by themselves.
//!
//! A broker that makes such a topic gives the group an offset in it. So a pulling member asks for that
//! offset now and then, and subscribes to a topic in which it finds one. That costs no name server a
//! request, and passes over another group's ordinary retry topic of the same name.

use super::topic::Topic;
use crate::assignment::honours_fences;
use crate::call::Millis;
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::pop::{Mark, PopRequest, Source};
use crate::wire::{Reply, Subscription};

/// How often a group that shows no sign of having popped is asked about.
const UNLIKELY_MS: Millis = 20_000;
const LIKELY_MS: Millis = 5000;
/// A Java member that subscribes to the topic has read it and committed within this time.
const NEGLECT_MS: Millis = 20_000;

/// What is known of one POP retry topic on one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Found {
    Drained,
    /// It has messages past this offset, where the group has stood since then.
    Behind {
        stored: u64,
        since: Millis,
    },
    /// It was behind for too long. That is not forgotten, or its queue would move back and forth.
    Neglected,
}

/// The questions about one topic's leftovers on one broker.
#[derive(Default)]
pub(super) struct Probe {
    /// Which of [`Mark::RETRIES`] is being asked about.
    form: usize,
    /// The group's offset there, once that has been answered.
    stored: Option<u64>,
    found: [Option<Found>; 2],
    has_popped: bool,
    due: Millis,
}

impl Probe {
    pub(super) fn due(&self) -> Millis {
        self.due
    }

    pub(super) fn note_popped(&mut self) {
        *self = Self {
            has_popped: true,
            ..Self::default()
        };
    }

    pub(super) fn request<'a>(&self, source: Source<'a>) -> PopRequest<'a> {
        let mark = Mark::RETRIES[self.form];
        match self.stored {
            None => PopRequest::RetryOffset { source, mark },
            Some(_) => PopRequest::RetryEnd { source, mark },
        }
    }

    /// `after` turns a period into the time at which it is over.
    pub(super) fn answered(
        &mut self,
        reply: Option<&Reply>,
        now: Millis,
        after: impl Fn(Millis) -> Millis,
    ) {
        let (offset, found) = (
            reply.and_then(Reply::found_offset),
            &mut self.found[self.form],
        );
        let is_refused = reply.is_some_and(|it| it.code == response::NO_PERMISSION);
        match (self.stored.take(), offset) {
            (None, Some(stored)) => return (self.stored, self.has_popped) = (Some(stored), true),
            _ if *found == Some(Found::Neglected) => {}
            (Some(stored), Some(end)) if stored < end => {
                *found = Some(match *found {
                    Some(Found::Behind {
                        stored: former,
                        since,
                    }) if former == stored => match now < since + NEGLECT_MS {
                        true => Found::Behind { stored, since },
                        false => Found::Neglected,
                    },
                    _ => Found::Behind { stored, since: now },
                });
            }
            // The KV service stores an offset even if the topic was never made, and that ends at 0.
            (Some(_), Some(1..)) => *found = Some(Found::Drained),
            // ACL 2.0 does not tell the end to a user who may only subscribe.
            (Some(_), None) if is_refused => *found = Some(Found::Neglected),
            _ => {}
        }
        self.form = (self.form + 1) % Mark::RETRIES.len();
        if self.form == 0 {
            self.due = after(if self.has_popped {
                LIKELY_MS
            } else {
                UNLIKELY_MS
            });
        }
    }

    /// `None` unless the topic of this form is the group's.
    pub(super) fn is_neglected(&self, mark: Mark) -> Option<bool> {
        Some(self.found[usize::from(mark == Mark::RetryV2)]? == Found::Neglected)
    }
}

/// A POP retry topic that the group machine has subscribed to by itself.
pub(super) struct Drain<S: Storage> {
    pub(super) name: S::Name,
    /// The index of the topic whose messages it holds.
    pub(super) origin: u16,
    pub(super) mark: Mark,
    pub(super) is_neglected: bool,
}

pub(super) struct Leftovers<S: Storage>(pub(super) S::OnHost<Drain<S>>);

impl<S: Storage> Default for Leftovers<S> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<S: Storage> Leftovers<S> {
    pub(super) fn drains(&self, topic: &str) -> bool {
        self.0.iter().any(|drain| *drain.name == *topic)
    }

    /// The subscription that the pulls of `topic` carry. Heartbeats announce a POP retry topic with no
    /// filter, as Java's do. But a pop that was never looked at leaves messages there that do not match.
    pub(super) fn read_under<'a>(
        &self,
        topic: &'a Topic<S>,
        topics: &'a [Topic<S>],
    ) -> Option<Subscription<'a>> {
        let drain = self.0.iter().find(|drain| *drain.name == *topic.name());
        let filtered = drain.map_or(Some(topic), |it| topics.get(usize::from(it.origin)))?;
        Some(Subscription {
            topic: topic.name(),
            ..filtered.subscription()
        })
    }

    /// The members that share `topic`, if those are not all.
    ///
    /// A Java member that follows the broker's mode subscribes to it, and divides it among everybody.
    /// Any other Java member does not, and only its neglect of the topic tells the two apart.
    pub(super) fn sharers(&self, topic: &str, members: &[S::Name]) -> Option<S::Members<S::Name>> {
        (self.0.iter()).find(|drain| drain.is_neglected && *drain.name == *topic)?;
        let mut sharers = S::Members::<S::Name>::default();
        for id in members.iter().filter(|id| honours_fences(id)) {
            sharers.try_push(id.clone()).ok()?;
        }
        Some(sharers)
    }
}
