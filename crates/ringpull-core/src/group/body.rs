//! Bodies for the group machine, read as they stream in and applied only when whole.

use super::heartbeat::MemberList;
use crate::allocation::java_order;
use crate::call::Peer;
use crate::cluster::RouteReading;
use crate::storage::{List, count_leading};
use crate::tables::{MAX_MEMBERS, Storage};
use crate::wire::pop::ModeReader;
use crate::wire::{
    Error, FactReader, MembersReader, ResetItem, ResetReader, Subscription, SubscriptionTableReader,
};

pub(super) enum Content<S: Storage> {
    Route(RouteReading<S>),
    Members(MembersReader, MemberList<S>),
    Reset(ResetReader<S::Name>),
    Facts(FactReader),
    Mode(ModeReader),
    /// With the indexes of our topics that the group's table has named so far.
    Subscriptions(SubscriptionTableReader<S::Name>, S::OnHost<usize>),
}

/// A part of a body that is acted on as soon as it is read.
pub(super) enum Item<'a, S: Storage> {
    Reset(ResetItem<'a>),
    Subscription(Subscription<'a>, &'a mut S::OnHost<usize>),
}

/// A body that is being read. The driver keeps it with the connection.
pub struct Body<S: Storage> {
    peer: Peer,
    opaque: i32,
    content: Content<S>,
    error: Option<Error>,
}

impl<S: Storage> Body<S> {
    pub(super) fn new(peer: Peer, opaque: i32, content: Content<S>) -> Self {
        Self {
            peer,
            opaque,
            content,
            error: None,
        }
    }

    pub(super) fn feed(
        &mut self,
        input: &mut &[u8],
        mut on: impl FnMut(Item<'_, S>) -> Result<(), Error>,
    ) {
        let read = match &mut self.content {
            _ if self.error.is_some() => Ok(()),
            Content::Route(reading) => reading.feed(input),
            Content::Members(reader, members) => reader.feed(input, |id| {
                if members.len() >= MAX_MEMBERS {
                    return Err(Error::Full);
                }
                let id: S::Name = id.to_text()?;
                let place = count_leading(members, |other| java_order(other, &id).is_le());
                Ok(members.try_insert(place, id)?)
            }),
            Content::Reset(reader) => reader.feed(input, |item| on(Item::Reset(item))),
            Content::Facts(reader) => reader.feed(input),
            Content::Subscriptions(reader, seen) if S::IS_HOST => {
                reader.feed(input, |item| on(Item::Subscription(item, seen)))
            }
            Content::Mode(reader) if S::IS_HOST => reader.feed(input),
            Content::Subscriptions(..) | Content::Mode(_) => Ok(()),
        };
        self.error = self.error.or(read.err());
        if self.error.is_some() {
            *input = &[];
        }
    }

    /// Who sent it, and the `opaque` of its request.
    pub(super) fn origin(&self) -> (Peer, i32) {
        (self.peer, self.opaque)
    }

    /// What it is, in a word or two, and why it cannot be used, now that every byte has been fed.
    pub(super) fn defect(&self) -> Option<(&'static str, Error)> {
        let (name, is_complete) = match &self.content {
            Content::Route(reading) => ("route", reading.is_complete()),
            Content::Members(reader, _) => ("member list", reader.is_complete()),
            Content::Reset(reader) => ("offset reset", reader.is_complete()),
            Content::Facts(reader) => ("reply", reader.facts().is_some()),
            Content::Subscriptions(..) | Content::Mode(_) if !S::IS_HOST => return None,
            Content::Mode(reader) => ("assignment", reader.is_complete()),
            Content::Subscriptions(reader, _) => ("subscription table", reader.is_complete()),
        };
        Some((
            name,
            self.error
                .or((!is_complete).then_some(Error::JsonTruncated))?,
        ))
    }

    pub(super) fn content(&mut self) -> &mut Content<S> {
        &mut self.content
    }
}
