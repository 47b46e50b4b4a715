//! The seam between engines, which hold the logic, and reactors, which move bytes and sleep.
//!
//! A reactor calls an [`Engine`], and the engine calls back through [`Net`]. One turn goes:
//!
//! ```text
//! begin_turn → for each socket with news: on_data | landing, on_landed | on_error → end_turn
//! ```
//!
//! An engine never reads a socket and never sees `WouldBlock`, so it does not matter to it whether
//! the kernel reports completions, as to [`uring`], or readiness, as to [`epoll`].

#[cfg(feature = "admin")]
pub(crate) mod blocking;
pub(crate) mod choice;
pub(crate) mod epoll;
pub(crate) mod readiness;
mod socket;
mod table;
pub(crate) mod uring;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

/// After this much from one socket, the other sockets and the engine's own work get their turn.
const READ_PER_TURN_BYTES: usize = 256 * 1024;

/// Gives back the memory that a burst has added to an emptied write buffer, once a small write shows
/// that the burst is over. Doing so after every write would have the next one fault its pages in again.
pub(crate) fn shrink_when_calm(buffer: &mut Vec<u8>, written: usize) {
    const CALM_BYTES: usize = 4 * 1024;
    const KEPT_BYTES: usize = 64 * 1024;
    if buffer.is_empty() && (1..CALM_BYTES).contains(&written) {
        buffer.shrink_to(KEPT_BYTES);
    }
}

/// Names a socket of one [`Net`]. After [`Net::close`] it may name another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketId(usize);

/// What an engine may ask of its reactor. Only in `blocking`, which has no engine, do calls wait.
pub(crate) trait Net {
    /// Begins to connect. A failure may also show later, from any call or in [`Engine::on_error`].
    fn connect(&mut self, address: SocketAddr) -> io::Result<SocketId>;

    /// Takes `buffer` over, and leaves an empty one in its place. While an earlier buffer is still
    /// being written it takes nothing, and the engine gets a turn once that is done.
    fn write(&mut self, socket: SocketId, buffer: &mut Vec<u8>) -> io::Result<()>;

    /// Closes the socket, and drops what was not yet written.
    fn close(&mut self, socket: SocketId);
}

/// Where an engine would like a socket's next bytes. It is a hint: [`Engine::on_data`] takes any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    /// In the reactor's buffer.
    Any,
    /// There, but no more than this many, since a large body may follow them.
    AtMost(usize),
    /// In [`Engine::landing`], which saves a copy of a large body.
    InPlace,
}

/// When an engine wants its next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// At once.
    Again,
    /// After this long, whatever happens meanwhile. Zero only lets other threads run.
    Pause(Duration),
    /// At this time, or when a socket has news or the doorbell rings.
    Until(Duration),
    /// Never.
    Done,
}

/// Logic that never blocks. `now` counts from the consumer's start.
pub(crate) trait Engine {
    /// Takes the commands of other threads. Returns whether the engine goes on.
    fn begin_turn(&mut self, net: &mut dyn Net, now: Duration) -> bool;

    /// Takes a socket's next bytes. An error comes back in [`on_error`](Self::on_error).
    fn on_data(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted>;

    /// Where a socket's next bytes belong. Asked only after [`Wanted::InPlace`].
    fn landing(&mut self, _socket: SocketId) -> &mut [u8] {
        &mut []
    }

    /// The first `len` bytes of the landing place have been filled.
    fn on_landed(&mut self, _socket: SocketId, _len: usize) -> io::Result<Wanted> {
        Ok(Wanted::Any)
    }

    /// The socket has failed, or its peer has closed it. The engine closes it within this turn.
    fn on_error(&mut self, net: &mut dyn Net, socket: SocketId, cause: io::Error);

    /// Acts on what came, and writes. `has_more` says that the reactor left bytes for the next turn.
    fn end_turn(&mut self, net: &mut dyn Net, now: Duration, has_more: bool) -> Next;
}

/// The cause of an [`Engine::on_error`] for a connection that its peer ended in good order.
pub(crate) fn closed_by_peer() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the server")
}

#[cfg(test)]
mod tests;
