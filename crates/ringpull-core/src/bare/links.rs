//! Opens and closes connections, and keeps the bytes that wait to go out.

use core::mem::{replace, take};

use super::buffer::{PerLink, SendBuffer, drop_front};
use super::{Closed, Network};
use crate::call::{Destination, Millis, NEVER, Peer};
pub(super) use crate::send::Unwritten;
use crate::wire::{self, Envelope, Signer};

/// How soon bytes that the network did not take are offered again, unless it says when.
const WRITE_AGAIN_MS: Millis = 5;

type Encoded = Result<(), wire::Error>;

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
    has_written: bool,
    /// The network's reason for a failure has been reported, and no byte has come since.
    is_failing: bool,
    /// The index of the name server, or the id of the replica.
    server: u8,
    /// When bytes last arrived.
    heard_at: Millis,
    /// When the waiting bytes last moved, or began to wait.
    moved_at: Millis,
    /// How many bytes waited when a machine was last held back in this poll, or 0.
    held_back_at: usize,
    len: usize,
    bytes: B,
}

impl<const N: usize> Outbound<[u8; N]> {
    pub(super) const fn new() -> Self {
        Self {
            state: State::Closed,
            is_new: false,
            has_written: false,
            is_failing: false,
            server: 0,
            heard_at: 0,
            moved_at: 0,
            held_back_at: 0,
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

    #[cfg_attr(target_os = "none", inline(never))]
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

/// The links, as one poll sees them.
pub(super) struct Links<'a> {
    now: Millis,
    timeout_ms: u32,
    signer: Option<&'a dyn Signer>,
    network: &'a mut dyn Network,
    links: &'a mut dyn PerLink<Outbound>,
}

impl<'a> Links<'a> {
    pub(super) fn new(
        now: Millis,
        timeout_ms: u32,
        signer: Option<&'a dyn Signer>,
        network: &'a mut dyn Network,
        links: &'a mut dyn PerLink<Outbound>,
    ) -> Self {
        Self {
            now,
            timeout_ms,
            signer,
            network,
            links,
        }
    }

    pub(super) fn now(&self) -> Millis {
        self.now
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
        (out.heard_at, out.is_failing) = (self.now, false);
        Some((count.min(room.len()), out.peer(link)))
    }

    /// Queues the request that `encode` writes, connecting first if the link is closed.
    pub(super) fn send(
        &mut self,
        peer: Peer,
        to: &Destination<'_>,
        opaque: Option<i32>,
        encode: &dyn Fn(Envelope<'_>, &mut SendBuffer<'_>) -> Encoded,
    ) -> Result<(), Unwritten> {
        let (link, server) = place(peer);
        self.open(link, server, to.address)
            .ok_or(Unwritten::Unreachable)?;
        let envelope = Envelope {
            opaque: opaque.unwrap_or(0),
            oneway: opaque.is_none(),
            // A name server ignores the signature, and a proxy in its place wants one.
            signer: self.signer,
            broker: to.broker,
            namespace: "",
        };
        self.append(peer, &|out| encode(envelope, out))
    }

    fn open(&mut self, link: usize, server: u8, address: &str) -> Option<()> {
        let out = self.links.get(link)?;
        if out.server != server && link == 0 {
            // A machine turns to another name server only when it awaits nothing from this one, so
            // closing the link loses no reply.
            self.close(link);
        }
        let out = self.links.get(link)?;
        if out.state == State::Closed {
            (out.server, out.is_new, out.heard_at) = (server, true, 0);
            out.has_written = false;
            out.state = match self.network.connect(link, address) {
                Ok(()) => State::Open,
                Err(Closed) => State::Broken,
            };
        }
        (out.server == server).then_some(())
    }

    /// Lets `encode` add one frame to the send buffer of an open link.
    pub(super) fn append(
        &mut self,
        peer: Peer,
        encode: &dyn Fn(&mut SendBuffer<'_>) -> Encoded,
    ) -> Result<(), Unwritten> {
        let (link, _) = place(peer);
        let waiting = self.flush(link);
        let out = self.links.get(link).filter(|out| out.state == State::Open);
        let out = out.ok_or(Unwritten::Unreachable)?;
        let mut buffer = SendBuffer::new(&mut out.bytes, waiting);
        let encoded = encode(&mut buffer);
        out.len = buffer.len();
        if waiting == 0 {
            out.moved_at = self.now;
            return encoded.or(Err(Unwritten::TooLarge));
        }
        if encoded.is_err() {
            out.held_back_at = waiting;
        }
        encoded.or(Err(Unwritten::Busy))
    }

    /// Writes what the network takes, and returns how many bytes still wait.
    fn flush(&mut self, link: usize) -> usize {
        let Some(out) = self.links.get(link) else {
            return 0;
        };
        while let Some(waiting @ [_, ..]) = out.bytes.get_mut(..out.len) {
            match self.network.write(link, waiting) {
                Ok(0) if self.now - out.moved_at < self.timeout_ms.into() => break,
                Ok(0) | Err(Closed) => out.abandon(),
                Ok(written) => {
                    out.len = drop_front(waiting, written);
                    (out.moved_at, out.has_written) = (self.now, true);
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
        let out = self.links.get(link);
        out.filter(|out| waiting > out.bytes.len() / 2)
            .map(|out| out.held_back_at = waiting)
            .is_some()
    }

    /// Writes what the network takes, and returns when the link needs the next poll.
    pub(super) fn end_poll(&mut self, link: usize) -> Millis {
        let waiting = self.flush(link);
        let Some(out) = self.links.get(link) else {
            return NEVER;
        };
        match waiting {
            // The room that a machine waits for has come already, so the network will not tell of it.
            _ if waiting < take(&mut out.held_back_at) => self.now,
            0 => NEVER,
            _ if self.network.wakes_for_writes() => out.moved_at + Millis::from(self.timeout_ms),
            _ => self.now + WRITE_AGAIN_MS,
        }
    }

    /// Whether any byte went out on the latest connection to `peer`.
    pub(super) fn has_written(&mut self, peer: Peer) -> bool {
        let out = self.links.get(place(peer).0);
        out.is_some_and(|out| out.has_written)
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

    /// Closes the link if it is broken, and says to whom it led and what is new about why.
    pub(super) fn close_if_broken(&mut self, link: usize) -> Option<(Peer, Option<&'static str>)> {
        let out = self
            .links
            .get(link)
            .filter(|out| out.state == State::Broken)?;
        let peer = out.peer(link);
        let fault = self.network.fault(link);
        let fault = fault.filter(|_| !replace(&mut out.is_failing, true));
        self.close(link);
        Some((peer, fault))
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
