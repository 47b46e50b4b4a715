//! The reactor on epoll, for the control thread and wherever io_uring is forbidden.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::{Engine, Net, Reactor, SocketId, Sockets, begin_connect, run_until_idle};

const DOORBELL: Token = Token(usize::MAX);

struct Socket {
    stream: TcpStream,
    is_readable: bool,
    /// No further event will come, so a short read does not mean that all is read.
    is_ending: bool,
}

pub(crate) struct Epoll {
    poll: Poll,
    doorbell: mio::net::UnixStream,
    sockets: Sockets<Socket>,
    is_eager: bool,
}

impl Epoll {
    pub(crate) fn new(doorbell: UnixStream) -> io::Result<Self> {
        let (poll, mut doorbell) = (Poll::new()?, mio::net::UnixStream::from_std(doorbell));
        poll.registry()
            .register(&mut doorbell, DOORBELL, Interest::READABLE)?;
        Ok(Self {
            poll,
            doorbell,
            sockets: Sockets(Vec::new()),
            is_eager: false,
        })
    }

    pub(crate) fn run(mut self, engine: &mut dyn Engine, epoch: Instant) -> io::Result<()> {
        let mut events = Events::with_capacity(64);
        while let Some(timeout) = run_until_idle(engine, &mut self, epoch) {
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                if event.token() == DOORBELL {
                    while matches!(self.doorbell.read(&mut [0; 64]), Ok(64)) {}
                } else if let Ok(socket) = self.sockets.get(SocketId(event.token().0)) {
                    socket.is_ending |= event.is_read_closed() || event.is_error();
                    socket.is_readable |= event.is_readable() || socket.is_ending;
                }
            }
        }
        Ok(())
    }
}

impl Reactor for Epoll {
    fn set_eager(&mut self, is_eager: bool) {
        self.is_eager = is_eager;
    }
}

impl Net for Epoll {
    fn connect(&mut self, address: SocketAddr) -> io::Result<SocketId> {
        let mut stream = TcpStream::from_std(begin_connect(address)?);
        let (id, place) = self.sockets.vacant();
        self.poll.registry().register(
            &mut stream,
            Token(id.0),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        *place = Some(Socket {
            stream,
            is_readable: false,
            is_ending: false,
        });
        Ok(id)
    }

    fn read(&mut self, socket: SocketId, buffer: &mut [u8]) -> io::Result<usize> {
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

    fn write(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<usize> {
        self.sockets.get(socket)?.stream.write(bytes)
    }

    fn close(&mut self, socket: SocketId) {
        if let Some(mut socket) = self.sockets.remove(socket) {
            // A child process may share the descriptor for a moment, which would keep it registered.
            let _ = self.poll.registry().deregister(&mut socket.stream);
        }
    }
}
