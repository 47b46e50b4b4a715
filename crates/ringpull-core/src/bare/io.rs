//! The driver's input and output: it opens and closes links, and keeps the bytes that wait to go out.

use core::mem::take;

use super::buffer::{PerLink, SendBuffer, drop_front};
use super::{Closed, Config, Event, Handler, Message, Network, Outcome};
use crate::call::{Millis, Unsent};
use crate::group::Peer;
use crate::wire::{self, Envelope, Request};

/// How soon bytes that the network did not take are offered again.
pub(super) const WRITE_AGAIN_MS: Millis = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Open,
    /// The connection failed, and the machines do not know yet. A new one must wait until they do, or
    /// they would count its requests among the lost.
    Broken,
}

/// The state of one connection, and its send buffer.
pub(super) struct Outbound<B: ?Sized = [u8]> {
    state: State,
    /// Nothing has been read from this connection, so the receive buffer holds an earlier one's bytes.
    is_new: bool,
    /// The index of the name server, or the id of the replica.
    server: u8,
    /// When bytes last arrived.
    heard_at: Millis,
    /// When the waiting bytes last moved, or began to wait.
    moved_at: Millis,
    len: usize,
    bytes: B,
}

impl<const N: usize> Outbound<[u8; N]> {
    pub(super) const fn new() -> Self {
        Self {
            state: State::Closed,
            is_new: false,
            server: 0,
            heard_at: 0,
            moved_at: 0,
            len: 0,
            bytes: [0; N],
        }
    }
}

impl Outbound {
    fn peer(&self, link: usize) -> Peer {
        match link.checked_sub(1) {
            None => Peer::NameServer(self.server),
            Some(broker) => Peer::Broker(broker as u16, self.server),
        }
    }

    pub(super) fn abandon(&mut self) {
        if self.state == State::Open {
            self.state = State::Broken;
        }
        self.len = 0;
    }
}

/// The link that leads to `peer`, and which server that is among those that share the link.
fn place(peer: Peer) -> (usize, u8) {
    match peer {
        Peer::NameServer(index) => (0, index),
        Peer::Broker(broker, replica) => (link_of(broker), replica),
        // Firmware does not broadcast.
        Peer::LocalStore => (usize::MAX, 0),
    }
}

pub(super) fn link_of(broker: u16) -> usize {
    usize::from(broker) + 1
}

/// What the application lends to one poll, and the links.
pub(super) struct Io<'a> {
    now: Millis,
    config: &'a Config<'a>,
    network: &'a mut dyn Network,
    handler: &'a mut dyn Handler,
    links: &'a mut dyn PerLink<Outbound>,
}

impl<'a> Io<'a> {
    pub(super) fn new(
        now: Millis,
        config: &'a Config<'a>,
        network: &'a mut dyn Network,
        handler: &'a mut dyn Handler,
        links: &'a mut dyn PerLink<Outbound>,
    ) -> Self {
        Self {
            now,
            config,
            network,
            handler,
            links,
        }
    }

    pub(super) fn now(&self) -> Millis {
        self.now
    }

    pub(super) fn config(&self) -> &'a Config<'a> {
        self.config
    }

    pub(super) fn handle(&mut self, message: &Message<'_>) -> Outcome {
        self.handler.handle(message)
    }

    pub(super) fn report(&mut self, event: Event<'_>) {
        self.handler.report(event);
    }

    /// Whether the link has a new connection since this was last asked.
    pub(super) fn take_is_new(&mut self, link: usize) -> bool {
        self.links
            .get(link)
            .is_some_and(|out| take(&mut out.is_new))
    }

    /// Reads into `room`. If any bytes came, returns how many, and from whom.
    pub(super) fn read(&mut self, link: usize, room: &mut [u8]) -> Option<(usize, Peer)> {
        let out = self
            .links
            .get(link)
            .filter(|out| out.state == State::Open)?;
        let count = self
            .network
            .read(link, room)
            .inspect_err(|Closed| out.abandon());
        let count = count.ok().filter(|&count| count > 0)?;
        out.heard_at = self.now;
        Some((count.min(room.len()), out.peer(link)))
    }

    /// Queues a request, connecting first if the link is closed.
    pub(super) fn send(
        &mut self,
        peer: Peer,
        address: &str,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let (link, server) = place(peer);
        self.open(link, server, address)?;
        let envelope = Envelope {
            opaque: opaque.unwrap_or(0),
            oneway: opaque.is_none(),
            signer: self.config.signer.filter(|_| link > 0),
        };
        self.append(link, &|out| request.encode(envelope, out))
    }

    fn open(&mut self, link: usize, server: u8, address: &str) -> Result<(), Unsent> {
        let out = self.links.get(link).ok_or(Unsent)?;
        if out.server != server && link == 0 {
            // The group turns to another name server only when it awaits nothing from this one, so
            // closing the link loses no reply.
            self.close(link);
        }
        let out = self.links.get(link).ok_or(Unsent)?;
        if out.state == State::Closed {
            (out.server, out.is_new, out.heard_at) = (server, true, 0);
            out.state = match self.network.connect(link, address) {
                Ok(()) => State::Open,
                Err(Closed) => State::Broken,
            };
        }
        (out.state == State::Open && out.server == server)
            .then_some(())
            .ok_or(Unsent)
    }

    /// Lets `encode` add one frame to a link's send buffer.
    pub(super) fn append(
        &mut self,
        link: usize,
        encode: &dyn Fn(&mut SendBuffer<'_>) -> Result<(), wire::Error>,
    ) -> Result<(), Unsent> {
        let waiting = self.flush(link);
        let out = self.links.get(link).ok_or(Unsent)?;
        if out.state != State::Open {
            return Err(Unsent);
        }
        let mut buffer = SendBuffer::new(&mut out.bytes, waiting);
        let encoded = encode(&mut buffer);
        out.len = buffer.len();
        if waiting == 0 {
            out.moved_at = self.now;
            if encoded == Err(wire::Error::Full) {
                self.handler.report(Event::TooSmall("SEND"));
            }
        }
        encoded.map_err(|_| Unsent)
    }

    /// Writes what the network takes, and returns how many bytes still wait.
    pub(super) fn flush(&mut self, link: usize) -> usize {
        let Some(out) = self.links.get(link) else {
            return 0;
        };
        while let Some(waiting @ [_, ..]) = out.bytes.get_mut(..out.len) {
            match self.network.write(link, waiting) {
                Ok(0) if self.now - out.moved_at < self.config.timeout_ms() => break,
                Ok(0) | Err(Closed) => out.abandon(),
                Ok(written) => {
                    out.len = drop_front(waiting, written);
                    out.moved_at = self.now;
                }
            }
        }
        out.len
    }

    /// The largest request that a link takes.
    pub(super) fn send_capacity(&mut self, link: usize) -> usize {
        self.links.get(link).map_or(0, |out| out.bytes.len())
    }

    /// Whether the send buffer is over half full. The next request might not fit, and would count as
    /// failed, so machines are not polled meanwhile. That ends: `flush` gives up a link that is stuck.
    pub(super) fn is_congested(&mut self, link: usize) -> bool {
        let waiting = self.flush(link);
        self.links
            .get(link)
            .is_some_and(|out| waiting > out.bytes.len() / 2)
    }

    /// Gives up the link to `peer` if nothing has arrived on it after `since`.
    pub(super) fn suspect(&mut self, peer: Peer, since: Millis) {
        let (link, server) = place(peer);
        if let Some(out) = self.links.get(link)
            && out.server == server
            && out.heard_at <= since
        {
            out.abandon();
        }
    }

    pub(super) fn abandon(&mut self, link: usize) {
        self.links.get(link).into_iter().for_each(Outbound::abandon);
    }

    /// Closes the link if it is broken, and says to whom it led.
    pub(super) fn close_if_broken(&mut self, link: usize) -> Option<Peer> {
        let out = self
            .links
            .get(link)
            .filter(|out| out.state == State::Broken)?;
        let peer = out.peer(link);
        self.close(link);
        Some(peer)
    }

    pub(super) fn close(&mut self, link: usize) {
        if let Some(out) = self.links.get(link)
            && out.state != State::Closed
        {
            (out.state, out.len) = (State::Closed, 0);
            self.network.close(link);
        }
    }
}
