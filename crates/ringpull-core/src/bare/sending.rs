//! The producer's machine, as one poll sees it.

use super::Event;
use super::buffer::Window;
use super::driver::{Driver, Place, Step};
use super::links::{Links, Unwritten, link_of};
use super::outbox::Outbox;
use crate::call::{Destination, MASTER, Millis, Peer, Unsent};
use crate::cluster::RouteReading;
use crate::send::{Attempt, Effects, Receipt, SendError, SendStorage, Sender};
use crate::tables::Storage;
use crate::wire::code::request;
use crate::wire::{Error, Format, FrameWriter, Head, Header};

/// Hears how the message with a token has ended.
pub(super) type Finished<'a> = &'a mut dyn FnMut(u32, Result<Receipt, SendError>);

/// What the next bytes are.
// The layout makes `Header` all zeros, so that a new `ProducerMemory` takes no flash.
#[repr(u8)]
pub(super) enum Reading<S: Storage> {
    Header,
    Route(i32, RouteReading<S>),
}

impl<S: Storage> Place for Reading<S> {
    const HEADER: Self = Self::Header;

    fn is_header(&self) -> bool {
        matches!(self, Self::Header)
    }
}

/// What the machine asks of the driver.
pub(super) struct SendEffects<'o> {
    links: Links<'o>,
    name_servers: &'o [&'o str],
    outbox: &'o mut dyn Outbox,
    finished: Finished<'o>,
    fault: Option<Event<'static>>,
}

impl<'o> SendEffects<'o> {
    pub(super) fn new(
        links: Links<'o>,
        name_servers: &'o [&'o str],
        outbox: &'o mut dyn Outbox,
        finished: Finished<'o>,
        fault: Option<Event<'static>>,
    ) -> Self {
        Self {
            links,
            name_servers,
            outbox,
            finished,
            fault,
        }
    }
}

impl Effects for SendEffects<'_> {
    fn ask_route(&mut self, peer: Peer, opaque: i32, topic: &str) -> Result<(), Unsent> {
        let Peer::NameServer(index) = peer else {
            return Err(Unsent);
        };
        let address = self.name_servers.get(usize::from(index)).ok_or(Unsent)?;
        // As a `Request` it would bring all of a consumer's into a firmware that only publishes.
        let to = Destination {
            broker: "",
            address,
        };
        let sent = self.links.send(peer, &to, Some(opaque), &|envelope, out| {
            let head = Head::request(Format::Binary, request::ROUTE, opaque);
            let mut frame = FrameWriter::new(out, head);
            frame.field("topic", topic);
            envelope.seal(&mut frame);
            frame.finish()
        });
        sent.map_err(|_| Unsent)
    }

    fn send(&mut self, token: u32, attempt: &Attempt<'_>) -> Result<(), Unwritten> {
        let letter = self.outbox.find(&|letter| letter.is(token));
        let payload = letter.and_then(|letter| letter.payload());
        debug_assert!(payload.is_some(), "a letter is kept until its send ends");
        let payload = payload.ok_or(Unwritten::TooLarge)?;
        self.links.send(
            Peer::Broker(attempt.broker, MASTER),
            &Destination {
                broker: "",
                address: attempt.address,
            },
            Some(attempt.opaque),
            &|envelope, out| payload.encode(attempt, envelope, out),
        )
    }

    fn has_written(&mut self, peer: Peer) -> bool {
        self.links.has_written(peer)
    }

    fn suspect(&mut self, peer: Peer, since: Millis) {
        self.links.suspect(peer, since);
    }

    fn master_moved(&mut self, broker: u16) {
        self.links.abandon(link_of(broker));
    }

    fn finished(&mut self, token: u32, outcome: Result<(Receipt, &str), SendError>) {
        if let Some(letter) = self.outbox.find(&|letter| letter.is(token)) {
            letter.clear();
        }
        self.fault.take_if(|_| outcome.is_ok());
        (self.finished)(token, outcome.map(|(receipt, _)| receipt));
    }
}

pub(super) struct Sending<'o, S: SendStorage> {
    sender: &'o mut Sender<S>,
    effects: SendEffects<'o>,
}

impl<'o, S: SendStorage> Sending<'o, S> {
    pub(super) fn new(sender: &'o mut Sender<S>, effects: SendEffects<'o>) -> Self {
        Self { sender, effects }
    }

    /// The last thing that went wrong with a connection since the last receipt.
    pub(super) fn fault(&self) -> Option<Event<'static>> {
        self.effects.fault
    }
}

impl<'o, S: SendStorage> Driver<'o> for Sending<'o, S> {
    type Reading = Reading<S>;

    fn links(&mut self) -> &mut Links<'o> {
        &mut self.effects.links
    }

    fn report(&mut self, event: Event<'static>) {
        self.effects.fault = Some(event);
    }

    // A broker asks nothing of a client that sends it no heartbeat.
    fn take_header(&mut self, reading: &mut Reading<S>, _: Peer, header: &Header<'_>) {
        let now = self.links().now();
        if header.is_response() && self.sender.handle_reply(now, header, &mut self.effects) {
            *reading = Reading::Route(header.opaque(), RouteReading::default());
        }
    }

    fn take_body(&mut self, reading: &mut Reading<S>, window: Window<'_>) -> Step {
        let Reading::Route(opaque, route) = reading else {
            return Step::Done;
        };
        let (now, mut tail) = (self.links().now(), window.bytes);
        let route = match route.feed(&mut tail) {
            Err(error) => Err(error),
            Ok(()) if window.is_last() && route.is_complete() => Ok(route.route()),
            Ok(()) if window.is_last() => Err(Error::JsonTruncated),
            Ok(()) if tail.len() < window.capacity => {
                return Step::Pass(window.bytes.len() - tail.len());
            }
            Ok(()) => Err(Error::Full),
        };
        self.sender
            .handle_route(now, *opaque, route, &mut self.effects);
        Step::Done
    }

    fn handle_disconnect(&mut self, peer: Peer, _: &mut Reading<S>) {
        self.sender.handle_disconnect(peer);
    }

    fn poll(&mut self, _: usize) -> Millis {
        let now = self.links().now();
        self.sender.poll(now, &mut self.effects)
    }
}
