//! The reactor for a thread that may wait: one socket, whose calls block until a deadline.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::{Net, SocketId, closed_by_peer};

/// The deadline holds however slowly the bytes trickle. After it, calls fail with `TimedOut`.
pub(crate) struct Blocking {
    stream: Option<TcpStream>,
    deadline: Instant,
}

impl Blocking {
    pub(crate) fn new() -> Self {
        let (stream, deadline) = (None, Instant::now());
        Self { stream, deadline }
    }

    pub(crate) fn until(&mut self, deadline: Instant) -> &mut Self {
        self.deadline = deadline;
        self
    }

    /// Waits for bytes, and returns them. There may be none if a signal came.
    pub(crate) fn read<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let mut stream = self.stream.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        stream.set_read_timeout(Some(self.time_left()?))?;
        let len = progress(stream.read(buffer))?;
        Ok(&buffer[..len])
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        (!left.is_zero())
            .then_some(left)
            .ok_or(io::ErrorKind::TimedOut.into())
    }
}

impl Net for Blocking {
    fn connect(&mut self, address: SocketAddr) -> io::Result<SocketId> {
        let stream = TcpStream::connect_timeout(&address, self.time_left()?)?;
        stream.set_nodelay(true)?;
        self.stream = Some(stream);
        Ok(SocketId(0))
    }

    fn write(&mut self, _: SocketId, buffer: &mut Vec<u8>) -> io::Result<()> {
        let mut stream = self.stream.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        while !buffer.is_empty() {
            stream.set_write_timeout(Some(self.time_left()?))?;
            let len = progress(stream.write(buffer))?;
            buffer.drain(..len);
        }
        Ok(())
    }

    fn close(&mut self, _: SocketId) {
        self.stream = None;
    }
}

/// A socket's own time-out shows as `WouldBlock`. The caller's next try then finds the deadline past.
fn progress(result: io::Result<usize>) -> io::Result<usize> {
    use io::ErrorKind::{Interrupted, WouldBlock};
    match result {
        Ok(0) => Err(closed_by_peer()),
        Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => Ok(0),
        other => other,
    }
}
