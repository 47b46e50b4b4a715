//! What the application lends to one poll of a consumer.

use super::expand::Expansion;
use super::links::{Links, Unwritten};
use super::{Config, Event, Handler, Message, Outcome};
use crate::call::{Millis, Peer, Unsent};
use crate::wire::Request;

pub(super) struct Io<'a> {
    links: Links<'a>,
    config: &'a Config<'a>,
    handler: &'a mut dyn Handler,
    expansion: Option<Expansion<'a>>,
}

impl<'a> Io<'a> {
    pub(super) fn new(
        links: Links<'a>,
        config: &'a Config<'a>,
        handler: &'a mut dyn Handler,
        expansion: Option<Expansion<'a>>,
    ) -> Self {
        Self {
            links,
            config,
            handler,
            expansion,
        }
    }

    pub(super) fn links(&mut self) -> &mut Links<'a> {
        &mut self.links
    }

    pub(super) fn now(&self) -> Millis {
        self.links.now()
    }

    pub(super) fn config(&self) -> &'a Config<'a> {
        self.config
    }

    /// A message may borrow from this while the rest is in use, so it is taken out meanwhile.
    pub(super) fn expansion(&mut self) -> &mut Option<Expansion<'a>> {
        &mut self.expansion
    }

    pub(super) fn handle(&mut self, message: &Message<'_>) -> Outcome {
        self.handler.handle(message)
    }

    pub(super) fn report(&mut self, event: Event<'_>) {
        self.handler.report(event);
    }

    /// Queues a request, connecting first if the link is closed.
    pub(super) fn send(
        &mut self,
        peer: Peer,
        address: &str,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let sent = self.links.send(peer, address, opaque, &|envelope, out| {
            request.encode(envelope, out)
        });
        if sent == Err(Unwritten::TooLarge) {
            self.report(Event::TooSmall("SEND"));
        }
        sent.map_err(|_| Unsent)
    }
}
