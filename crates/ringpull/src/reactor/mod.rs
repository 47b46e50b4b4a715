//! The seam between the engines, which hold the logic, and the reactors, which move bytes and sleep.

pub(crate) mod epoll;
mod socket;
pub(crate) mod uring;

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use socket::begin_connect;

/// Names a connection of one [`Net`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketId(pub(crate) usize);

/// Non-blocking sockets. After `WouldBlock`, the engine gets a turn when the socket is ready.
pub(crate) trait Net {
    /// Begins to connect. A failure may also show in a later read or write.
    fn connect(&mut self, address: SocketAddr) -> io::Result<SocketId>;
    fn read(&mut self, socket: SocketId, buffer: &mut [u8]) -> io::Result<usize>;
    fn write(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<usize>;
    fn close(&mut self, socket: SocketId);
}

/// When an engine wants its next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Again,
    /// After this long, whatever happens meanwhile. Zero only lets other threads run.
    Pause(Duration),
    /// At this time, or when a socket is ready or the doorbell rings.
    Until(Duration),
    Done,
}

/// Logic that never blocks and never reads a clock. `now` counts from the consumer's start.
pub(crate) trait Engine {
    fn turn(&mut self, net: &mut dyn Net, now: Duration) -> Next;
}

/// A reactor's sockets. One that is not eager reads only those that were reported ready.
trait Reactor: Net {
    fn set_eager(&mut self, is_eager: bool);

    /// Waits up to `timeout` in a cheaper way than sleeping, if there is one. Returns whether an
    /// eager turn is due.
    fn linger(&mut self, _timeout: Duration) -> bool {
        false
    }
}

/// Gives the engine turns until it wants to sleep, and returns for how long, or `None` at its end.
fn run_until_idle(
    engine: &mut dyn Engine,
    reactor: &mut impl Reactor,
    epoch: Instant,
) -> Option<Duration> {
    let mut is_eager = false;
    loop {
        reactor.set_eager(is_eager);
        match engine.turn(reactor, epoch.elapsed()) {
            Next::Done => return None,
            Next::Until(time) if reactor.linger(time.saturating_sub(epoch.elapsed())) => {}
            Next::Until(time) if !is_eager => return Some(time.saturating_sub(epoch.elapsed())),
            // Eager reads register no interest, so an ordinary turn must come before a sleep.
            Next::Until(_) => {
                is_eager = false;
                continue;
            }
            Next::Again => {}
            Next::Pause(Duration::ZERO) => std::thread::yield_now(),
            Next::Pause(pause) => std::thread::sleep(pause),
        }
        is_eager = true;
    }
}

/// A reactor's table of open sockets.
struct Sockets<T>(Vec<Option<T>>);

impl<T> Sockets<T> {
    fn vacant(&mut self) -> (SocketId, &mut Option<T>) {
        let index = self.0.iter().position(Option::is_none).unwrap_or_else(|| {
            self.0.push(None);
            self.0.len() - 1
        });
        (SocketId(index), &mut self.0[index])
    }

    fn get(&mut self, socket: SocketId) -> io::Result<&mut T> {
        self.0
            .get_mut(socket.0)
            .and_then(Option::as_mut)
            .ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    fn remove(&mut self, socket: SocketId) -> Option<T> {
        self.0.get_mut(socket.0)?.take()
    }
}

#[cfg(test)]
mod tests;
