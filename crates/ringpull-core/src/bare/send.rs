//! Connections: opening and closing them, and the bytes that wait to go out.

use core::ops::{Deref, DerefMut};

use super::memory::PerLink;
use super::{Config, Event, Handler};
use crate::call::{Millis, Unsent};
use crate::group::Peer;
use crate::storage::{Full, List};
use crate::wire;
use crate::wire::{Envelope, Request};

/// Byte streams to servers, such as TCP sockets. No call may wait.
///
/// A `link` is a number from 0 to `BROKERS`. Link 0 leads to a name server. Every
/// [`connect`](Self::connect) is followed by one [`close`](Self::close), also after an error.
pub trait Network {
    /// Begins to connect `link` to `address`, which is `host:port`. Until the connection is made,
    /// `read` and `write` return `Ok(0)`.
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed>;

    /// Takes bytes that have arrived, and returns how many. `Ok(0)` means none for now: the end of
    /// the stream is `Err(Closed)`.
    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed>;

    /// Sends from the front of `bytes`, and returns how many were taken. `Ok(0)` means none for now.
    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed>;

    /// Ends the connection. Nothing of it may be read after the next `connect`.
    fn close(&mut self, link: usize);
}

/// A connection failed or ended. The consumer closes it, and connects again after a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("the connection is closed")]
pub struct Closed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Closed,
    Open,
    /// It takes no requests until the machines have been told of its end.
    Broken,
}

/// The state of one connection, and its send buffer.
pub(super) struct Outbound<B: ?Sized = [u8]> {
    pub(super) state: State,
    /// What the receive buffer holds is from an earlier connection.
    pub(super) is_new: bool,
    /// The index of the name server, or the id of the replica.
    server: u8,
    pub(super) heard_at: Millis,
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
    pub(super) fn peer(&self, link: usize) -> Peer {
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

/// All that one poll is lent, and the connections.
pub(super) struct Outside<'a> {
    pub(super) now: Millis,
    pub(super) config: &'a Config<'a>,
    pub(super) network: &'a mut dyn Network,
    pub(super) handler: &'a mut dyn Handler,
    pub(super) links: &'a mut dyn PerLink<Outbound>,
    pub(super) has_left: &'a mut bool,
}

impl Outside<'_> {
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
            // The next name server is asked only when nothing is awaited from this one.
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
        encode: &dyn Fn(&mut Cursor<'_>) -> Result<(), wire::Error>,
    ) -> Result<(), Unsent> {
        let waiting = self.flush(link);
        let out = self.links.get(link).ok_or(Unsent)?;
        if out.state != State::Open {
            return Err(Unsent);
        }
        let mut cursor = Cursor {
            bytes: &mut out.bytes,
            len: waiting,
        };
        let encoded = encode(&mut cursor);
        out.len = cursor.len;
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

    /// Whether a machine should wait before it asks for more. That is better than a failed send,
    /// and cannot last: a link whose bytes do not move is closed.
    pub(super) fn is_congested(&mut self, link: usize) -> bool {
        let waiting = self.flush(link);
        self.links
            .get(link)
            .is_some_and(|out| waiting > out.bytes.len() / 2)
    }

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

    pub(super) fn close(&mut self, link: usize) {
        if let Some(out) = self.links.get(link)
            && out.state != State::Closed
        {
            (out.state, out.len) = (State::Closed, 0);
            self.network.close(link);
        }
    }
}

/// Moves all but the first `count` bytes to the front, and returns how many those are.
pub(super) fn drop_front(bytes: &mut [u8], count: usize) -> usize {
    let count = count.min(bytes.len());
    if count > 0 {
        bytes.copy_within(count.., 0);
    }
    bytes.len() - count
}

/// A send buffer of any size as one type, so that the encoders are compiled once.
#[derive(Default)]
pub(super) struct Cursor<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl Deref for Cursor<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

impl DerefMut for Cursor<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes.get_mut(..self.len).unwrap_or_default()
    }
}

impl List<u8> for Cursor<'_> {
    fn limit(&self) -> usize {
        self.bytes.len()
    }

    fn try_insert(&mut self, index: usize, item: u8) -> Result<(), Full> {
        self.try_extend(&[item])?;
        self[index..].rotate_right(1);
        Ok(())
    }

    fn try_extend(&mut self, items: &[u8]) -> Result<(), Full> {
        let end = self.len + items.len();
        let room = self.bytes.get_mut(self.len..end).ok_or(Full)?;
        room.copy_from_slice(items);
        self.len = end;
        Ok(())
    }

    fn remove(&mut self, index: usize) -> u8 {
        let item = self[index];
        self.len = index + drop_front(&mut self[index..], 1);
        item
    }

    fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}
