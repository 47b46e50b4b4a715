//! The reactor on epoll: for the control thread, and wherever io_uring is forbidden.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::readiness::{Pump, Sockets};
use super::socket::begin_connect;
use super::table::Table;
use super::{Engine, Next};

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
    /// An eventfd that other threads write to. Epoll reports each write, so it is never read.
    _doorbell: File,
    sockets: Table<Socket>,
    /// An engine that stays busy never sleeps, so the kernel cannot say which sockets are ready.
    /// Such a turn is *eager*: it tries them all. Any other reads only those reported ready.
    is_eager: bool,
}

impl Epoll {
    pub(crate) fn new(doorbell: File) -> io::Result<Self> {
        let (poll, fd) = (Poll::new()?, doorbell.as_raw_fd());
        (poll.registry()).register(&mut SourceFd(&fd), DOORBELL, Interest::READABLE)?;
        Ok(Self {
            poll,
            _doorbell: doorbell,
            sockets: Table::default(),
            is_eager: false,
        })
    }

    /// Runs the engine to its end.
    pub(crate) fn run(mut self, engine: &mut dyn Engine, epoch: Instant) -> io::Result<()> {
        let (mut events, mut pump) = (Events::with_capacity(64), Pump::default());
        while let Some(timeout) = self.run_until_idle(engine, &mut pump, epoch) {
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                if let Ok(socket) = self.sockets.get(event.token().0) {
                    socket.is_ending |= event.is_read_closed() || event.is_error();
                    socket.is_readable |= event.is_readable() || socket.is_ending;
                }
            }
        }
        Ok(())
    }

    /// Gives the engine turns until it wants to sleep, and returns for how long, or `None` at its end.
    fn run_until_idle(
        &mut self,
        engine: &mut dyn Engine,
        pump: &mut Pump,
        epoch: Instant,
    ) -> Option<Duration> {
        self.is_eager = false;
        loop {
            match pump.turn(engine, self, epoch.elapsed()) {
                Next::Done => return None,
                Next::Until(time) => return Some(time.saturating_sub(epoch.elapsed())),
                Next::Again => {}
                Next::Pause(Duration::ZERO) => std::thread::yield_now(),
                Next::Pause(pause) => std::thread::sleep(pause),
            }
            self.is_eager = true;
        }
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
