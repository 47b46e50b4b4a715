//! What the application lends to one poll of a consumer.

use super::config::PollConfig;
use super::links::{Links, Unwritten};
use super::{Event, Handler, Message, Outcome};
use crate::call::{Destination, Millis, Peer, Unsent};
use crate::wire::Request;

pub(super) struct Io<'a> {
    links: Links<'a>,
    config: &'a PollConfig<'a>,
    handler: &'a mut dyn Handler,
}

impl<'a> Io<'a> {
    pub(super) fn new(
        links: Links<'a>,
        config: &'a PollConfig<'a>,
        handler: &'a mut dyn Handler,
    ) -> Self {
        Self {
            links,
            config,
            handler,
        }
    }

    pub(super) fn links(&mut self) -> &mut Links<'a> {
        &mut self.links
    }

    pub(super) fn now(&self) -> Millis {
        self.links.now()
    }

    pub(super) fn config(&self) -> &'a PollConfig<'a> {
        self.config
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
        to: &Destination<'_>,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let sent = self.links.send(peer, to, opaque, &|envelope, out| {
            request.encode(envelope, out)
        });
        if sent == Err(Unwritten::TooLarge) {
            self.report(Event::TooSmall("SEND"));
        }
        sent.map_err(|_| Unsent)
    }
}
