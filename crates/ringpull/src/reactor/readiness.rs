//! An engine's turn over non-blocking sockets, which epoll and the simulator share.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::table::Table;
use super::{
    Engine, Net, Next, READ_PER_TURN_BYTES, SocketId, Wanted, closed_by_peer, shrink_when_calm,
};

/// Non-blocking sockets, known by number. After `WouldBlock`, the reactor gives the engine a turn
/// when the socket is ready.
// Only the simulator implements it from outside the crate.
#[cfg_attr(not(feature = "testing"), allow(unreachable_pub))]
pub trait Sockets {
    /// Begins to connect.
    fn connect(&mut self, address: SocketAddr) -> io::Result<usize>;
    /// Like [`io::Read::read`].
    fn read(&mut self, socket: usize, buffer: &mut [u8]) -> io::Result<usize>;
    /// Like [`io::Write::write`]. It would block while the socket connects.
    fn write(&mut self, socket: usize, bytes: &[u8]) -> io::Result<usize>;
    /// Closes the socket.
    fn close(&mut self, socket: usize);
}

struct Stream {
    /// The number that [`Sockets`] knows it by.
    socket: usize,
    wanted: Wanted,
    /// What the kernel has had no room for yet.
    unwritten: Vec<u8>,
}

/// Reads an engine's sockets and pushes the bytes up, and finishes the engine's writes.
pub(crate) struct Pump {
    streams: Table<Stream>,
    scratch: Vec<u8>,
}

impl Default for Pump {
    fn default() -> Self {
        Self {
            streams: Table::default(),
            scratch: vec![0; READ_PER_TURN_BYTES],
        }
    }
}

impl Pump {
    pub(crate) fn turn(
        &mut self,
        engine: &mut dyn Engine,
        sockets: &mut dyn Sockets,
        now: Duration,
    ) -> Next {
        let streams = &mut self.streams;
        let mut net = Handle { streams, sockets };
        if !engine.begin_turn(&mut net, now) {
            return Next::Done;
        }
        let mut has_more = false;
        for id in (0..net.streams.end()).map(SocketId) {
            match net.serve(engine, id, &mut self.scratch) {
                Ok(bytes) => has_more |= bytes >= READ_PER_TURN_BYTES,
                Err(cause) => engine.on_error(&mut net, id, cause),
            }
        }
        engine.end_turn(&mut net, now, has_more)
    }
}

/// The [`Net`] of one turn.
struct Handle<'a> {
    streams: &'a mut Table<Stream>,
    sockets: &'a mut dyn Sockets,
}

impl Handle<'_> {
    /// Gives one socket its share of the turn. Returns how many bytes it had.
    fn serve(
        &mut self,
        engine: &mut dyn Engine,
        id: SocketId,
        scratch: &mut [u8],
    ) -> io::Result<usize> {
        let Ok(stream) = self.streams.get(id.0) else {
            return Ok(0);
        };
        let mut bytes = 0;
        while bytes < READ_PER_TURN_BYTES {
            let buffer = match stream.wanted {
                Wanted::Any => &mut *scratch,
                Wanted::AtMost(most) => &mut scratch[..most],
                Wanted::InPlace => engine.landing(id),
            };
            debug_assert!(!buffer.is_empty());
            let Some(len) = progress(self.sockets.read(stream.socket, buffer))? else {
                break;
            };
            stream.wanted = match stream.wanted {
                Wanted::InPlace => engine.on_landed(id, len)?,
                _ => engine.on_data(id, &scratch[..len])?,
            };
            bytes += len;
        }
        write_some(self.sockets, stream.socket, &mut stream.unwritten)?;
        Ok(bytes)
    }
}

impl Net for Handle<'_> {
    fn connect(&mut self, address: SocketAddr) -> io::Result<SocketId> {
        Ok(SocketId(self.streams.insert(Stream {
            socket: self.sockets.connect(address)?,
            wanted: Wanted::Any,
            unwritten: Vec::new(),
        })))
    }

    fn write(&mut self, id: SocketId, buffer: &mut Vec<u8>) -> io::Result<()> {
        let stream = self.streams.get(id.0)?;
        if stream.unwritten.is_empty() {
            write_some(self.sockets, stream.socket, buffer)?;
            if !buffer.is_empty() {
                std::mem::swap(buffer, &mut stream.unwritten);
            }
        }
        Ok(())
    }

    fn close(&mut self, id: SocketId) {
        if let Some(stream) = self.streams.remove(id.0) {
            self.sockets.close(stream.socket);
        }
    }
}

/// Takes as much off the front of `buffer` as the socket has room for.
fn write_some(sockets: &mut dyn Sockets, socket: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
    let mut written = 0;
    while written < buffer.len()
        && let Some(len) = progress(sockets.write(socket, &buffer[written..]))?
    {
        written += len;
    }
    buffer.drain(..written);
    shrink_when_calm(buffer, written);
    Ok(())
}

/// `None` if the socket is not ready. Zero bytes mean that the peer closed it.
fn progress(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Ok(0) => Err(closed_by_peer()),
        Ok(len) => Ok(Some(len)),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}
