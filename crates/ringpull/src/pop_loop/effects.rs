//! A POP machine's effects: requests onto links, and its decisions onto its queues' deliveries.

use std::collections::BTreeMap;

use ringpull_core::unstable::pop::{Effects, Event, Lane, Place};
use ringpull_core::unstable::wire::pop::PopRequest;
use ringpull_core::unstable::wire::{Extent, Request, RetryCopy};
use ringpull_core::unstable::{Millis, Unsent};

use super::parts::{Lent, Parts};
use super::queue::PoppedQueue;
use super::report::report;

/// The loop's effects, for the length of one call of one machine.
pub(super) struct PopEffects<'a, 'b> {
    /// The broker's index and name.
    pub(super) broker: (u16, &'a str),
    pub(super) queues: &'a mut BTreeMap<Place, PoppedQueue>,
    /// The broker has said that it has more, so it answers a pop at once and that can be timed.
    pub(super) has_backlog: bool,
    pub(super) parts: &'a mut Parts,
    pub(super) lent: &'a mut Lent<'b>,
}

impl Effects for PopEffects<'_, '_> {
    fn send(&mut self, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        self.parts.links.send(self.broker, opaque, request)?;
        if self.has_backlog && matches!(request, Request::Pop(PopRequest::Pop { .. })) {
            self.lent.stopwatch.note_pull(self.lent.now, opaque);
        }
        Ok(())
    }

    fn send_copy(
        &mut self,
        opaque: i32,
        (place, sequence): (Place, u64),
        copy: &RetryCopy<'_>,
    ) -> Option<Result<(), Unsent>> {
        let message = self.queues.get(&place)?.message(sequence)?;
        let content = Some(message.content_to_copy(copy.extent == Extent::Notice)?);
        let request = Request::RetryCopy(&RetryCopy { content, ..*copy });
        Some(self.parts.links.send(self.broker, opaque, &request))
    }

    fn is_delayed(&self, lane: Lane) -> bool {
        let link = self.parts.links.get((self.broker.0, lane));
        let patience = self.parts.config.machine.request_timeout_ms;
        link.is_some_and(|it| it.incoming.is_some() && it.fed_at + patience > self.lent.now)
    }

    fn suspect(&mut self, lane: Lane, since: Millis) {
        if let Some(it) = self.parts.links.get_mut((self.broker.0, lane)) {
            it.link.suspect(since);
        }
    }

    fn is_paused(&self, place: Place) -> bool {
        let is_paused = |place| self.queues.get(&place).is_some_and(PoppedQueue::is_paused);
        // A pause of the topic covers its retries.
        let is_topic_paused = || self.queues.range(..place).all(|(_, it)| it.is_paused());
        is_paused(place) || (place == Place::Retries && is_topic_paused())
    }

    fn recall(&mut self, place: Place, end: u64, unstarted: &mut dyn FnMut(u64)) {
        if let Some(queue) = self.queues.get_mut(&place) {
            queue.recall(end, unstarted, self.parts, self.lent);
        }
    }

    fn forget(&mut self, (place, sequence): (Place, u64)) {
        if let Some(queue) = self.queues.get_mut(&place) {
            queue.forget(sequence, self.lent);
        }
    }

    fn report(&mut self, event: Event) {
        report(&event, self.broker.0, self.queues, self.parts);
    }
}
