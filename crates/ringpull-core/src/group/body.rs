//! Bodies for the group machine, read as they stream in and applied only when whole.

use super::{Effects, Event, Group, Peer};
use crate::allocation::java_order;
use crate::assignment::{Notice, QueueKey};
use crate::call::{Call, Millis, NO_ANSWER};
use crate::cluster::RouteReading;
use crate::storage::List;
use crate::tables::{MAX_MEMBERS, Storage};
use crate::wire::{
    Error, FactReader, MembersReader, Reply, ResetReader, SubscriptionTableReader, TopicKind,
};

enum Content<S: Storage> {
    Route(RouteReading<S>),
    Members(MembersReader, S::Members<S::Name>),
    Reset(ResetReader<S::Name>),
    Facts(FactReader),
    /// With the indexes of our topics that the group's table has named so far.
    Subscriptions(SubscriptionTableReader<S::Name>, S::Topics<u16>),
}

/// A body that is being read. The driver keeps it with the connection.
pub struct Body<S: Storage> {
    peer: Peer,
    opaque: i32,
    content: Content<S>,
    error: Option<Error>,
}

impl<S: Storage> Body<S> {
    fn new(peer: Peer, opaque: i32, content: Content<S>) -> Self {
        Self {
            peer,
            opaque,
            content,
            error: None,
        }
    }

    pub(super) fn route(call: Call<Peer>) -> Self {
        Self::new(
            call.peer,
            call.opaque,
            Content::Route(RouteReading::default()),
        )
    }

    pub(super) fn members(call: Call<Peer>) -> Self {
        Self::new(
            call.peer,
            call.opaque,
            Content::Members(MembersReader::default(), Default::default()),
        )
    }

    pub(super) fn subscriptions(call: Call<Peer>) -> Self {
        Self::new(
            call.peer,
            call.opaque,
            Content::Subscriptions(Default::default(), Default::default()),
        )
    }

    pub(super) fn facts(call: Call<Peer>) -> Self {
        Self::new(
            call.peer,
            call.opaque,
            Content::Facts(FactReader::default()),
        )
    }

    pub(super) fn reset(peer: Peer) -> Self {
        Self::new(peer, 0, Content::Reset(ResetReader::default()))
    }
}

impl<S: Storage> Group<S> {
    /// Reads from the front of `input`, and leaves a tail that must be presented again with more.
    pub fn handle_body_part(
        &mut self,
        body: &mut Body<S>,
        input: &mut &[u8],
        effects: &mut impl Effects,
    ) {
        let read = match &mut body.content {
            _ if body.error.is_some() => Ok(()),
            Content::Route(reading) => reading.feed(input),
            Content::Members(reader, members) => reader.feed(input, |id| {
                if members.len() >= MAX_MEMBERS {
                    return Err(Error::Full);
                }
                let id: S::Name = id.to_text()?;
                let place = members.partition_point(|other| java_order(other, &id).is_le());
                Ok(members.try_insert(place, id)?)
            }),
            Content::Reset(reader) => reader.feed(input, |item| {
                if let Some(slot) = self.slot_of(item.topic, item.broker, item.queue_id) {
                    effects.notify(slot, Notice::Reset(item.offset));
                }
                Ok(())
            }),
            Content::Subscriptions(reader, seen) if S::DIAGNOSTICS => reader.feed(input, |item| {
                Ok(self.compare_subscription(item.topic, item.expression, seen, effects)?)
            }),
            Content::Subscriptions(..) => Ok(()),
            Content::Facts(reader) => reader.feed(input),
        };
        body.error = body.error.or(read.err());
        if body.error.is_some() {
            *input = &[];
        }
    }

    /// Applies a body of which every byte has been presented.
    pub fn handle_body_end(&mut self, now: Millis, body: Body<S>, effects: &mut impl Effects) {
        let (request, is_complete) = match &body.content {
            Content::Route(reader) => ("route", reader.is_complete()),
            Content::Members(reader, _) => ("member list", reader.is_complete()),
            Content::Reset(reader) => ("offset reset", reader.is_complete()),
            Content::Subscriptions(reader, _) => ("subscription table", reader.is_complete()),
            Content::Facts(reader) => ("reply", reader.facts().is_some()),
        };
        let error = body
            .error
            .or((!is_complete).then_some(Error::JsonTruncated));
        if let Some(error) = error {
            effects.report(Event::Malformed {
                peer: body.peer,
                request,
                error,
            });
        }
        match body.content {
            Content::Route(reading) if self.lookup.exchange.awaits(body.opaque) => match error {
                None => self.route_arrived(now, reading.route(), effects),
                Some(error) => self.route_unreadable(now, error, effects),
            },
            Content::Members(_, members) if self.member_query.exchange.awaits(body.opaque) => {
                match error {
                    None => self.members_arrived(now, members, effects),
                    Some(_) => self.member_query_failed(now, NO_ANSWER, effects),
                }
            }
            Content::Subscriptions(_, seen) if S::DIAGNOSTICS && error.is_none() => {
                self.report_lacking(&seen, effects)
            }
            Content::Facts(reader) if self.starter.exchange.awaits(body.opaque) => {
                self.start_answered(now, &Reply::default(), reader.facts(), effects)
            }
            Content::Facts(reader) if self.checker.exchange.awaits(body.opaque) => {
                let kind = reader
                    .facts()
                    .map_or(TopicKind::Unknown, |facts| facts.kind);
                self.kind_learned(now, kind, effects)
            }
            _ => {}
        }
    }

    fn slot_of(&self, topic: &str, broker: &str, id: u32) -> Option<u16> {
        let topic = self.topics.iter().position(|known| *known.name == *topic)? as u16;
        let broker = self
            .brokers
            .iter()
            .position(|known| *known.name == *broker)? as u16;
        self.slots.held_slot(QueueKey { topic, broker, id })
    }
}
