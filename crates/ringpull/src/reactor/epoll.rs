//! The reactor on epoll: for the control thread, and wherever io_uring is forbidden.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::Engine;
use super::readiness::{Pump, Sleeper, Sockets, Table, run_until_idle};
use super::socket::begin_connect;

const DOORBELL: Token = Token(usize::MAX);

struct Socket {
    stream: TcpStream,
    /// Epoll reports a socket only once, so this holds until a read finds it empty.
    is_readable: bool,
    /// The peer has closed. No further event will come, so a short read does not mean that all is read.
    is_ending: bool,
}

pub(crate) struct Epoll {
    poll: Poll,
    /// Other threads write to it to end a sleep.
    doorbell: mio::net::UnixStream,
    sockets: Table<Socket>,
    is_eager: bool,
}

impl Epoll {
    pub(crate) fn new(doorbell: UnixStream) -> io::Result<Self> {
        let (poll, mut doorbell) = (Poll::new()?, mio::net::UnixStream::from_std(doorbell));
        (poll.registry()).register(&mut doorbell, DOORBELL, Interest::READABLE)?;
        Ok(Self {
            poll,
            doorbell,
            sockets: Table(Vec::new()),
            is_eager: false,
        })
    }

    /// Runs the engine to its end.
    pub(crate) fn run(mut self, engine: &mut dyn Engine, epoch: Instant) -> io::Result<()> {
        let (mut events, mut pump) = (Events::with_capacity(64), Pump::default());
        while let Some(timeout) = run_until_idle(engine, &mut pump, &mut self, epoch) {
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                if event.token() == DOORBELL {
                    while matches!(self.doorbell.read(&mut [0; 64]), Ok(64)) {}
                } else if let Ok(socket) = self.sockets.get(event.token().0) {
                    socket.is_ending |= event.is_read_closed() || event.is_error();
                    socket.is_readable |= event.is_readable() || socket.is_ending;
                }
            }
        }
        Ok(())
    }
}

impl Sleeper for Epoll {
    fn set_eager(&mut self, is_eager: bool) {
        self.is_eager = is_eager;
    }
}

impl Sockets for Epoll {
    fn connect(&mut self, address: SocketAddr) -> io::Result<usize> {
        let mut stream = TcpStream::from_std(begin_connect(address)?);
        let token = Token(self.sockets.vacant());
        (self.poll.registry()).register(
            &mut stream,
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?;
        Ok(self.sockets.insert(Socket {
            stream,
            is_readable: false,
            is_ending: false,
        }))
    }

    fn read(&mut self, socket: usize, buffer: &mut [u8]) -> io::Result<usize> {
        let socket = self.sockets.get(socket)?;
        if !socket.is_readable && !self.is_eager {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let read = socket.stream.read(buffer);
        socket.is_readable = read
            .as_ref()
            .is_ok_and(|&len| len == buffer.len() || socket.is_ending);
        read
    }

    fn write(&mut self, socket: usize, bytes: &[u8]) -> io::Result<usize> {
        self.sockets.get(socket)?.stream.write(bytes)
    }

    fn close(&mut self, socket: usize) {
        if let Some(mut socket) = self.sockets.remove(socket) {
            // A child process may share the descriptor for a moment, which would keep it registered.
            let _ = self.poll.registry().deregister(&mut socket.stream);
        }
    }
}
