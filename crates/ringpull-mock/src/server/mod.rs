//! Puts the model on real sockets and the real clock.

mod intercept;
mod link;
mod ports;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

pub use intercept::Action;
use intercept::Script;
use link::Link;
use mio::{Events, Interest, Poll, Registry, Token, Waker, net::TcpListener};
use ports::Ports;

use crate::model::{ConnectionId, Model, Output, ServerId};

/// Connections use their ids as tokens, and those count from 1.
const WAKER: Token = Token(0);
const ANY_LISTENER: Token = Token(usize::MAX);
/// One connection's turn, so that a busy client cannot starve the rest.
const FRAMES_PER_TURN: usize = 64;

/// Shared by the mock's thread and its owner, under one lock.
pub(crate) struct Server {
    pub model: Model,
    pub script: Script,
    pub ports: Ports,
    links: BTreeMap<ConnectionId, Link>,
    /// Connections that may have a frame to read.
    readable: BTreeSet<ConnectionId>,
    unflushed: BTreeSet<ConnectionId>,
    registry: Registry,
    waker: Waker,
    /// When the thread will wake by itself.
    alarm_ms: u64,
    clock_ms: u64,
    stopping: bool,
}

/// A panic in a test's own closure leaves the state usable.
pub(crate) fn lock(server: &Mutex<Server>) -> MutexGuard<'_, Server> {
    server.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The mock's thread.
pub(crate) fn run(server: &Mutex<Server>, mut poll: Poll) -> io::Result<()> {
    let (mut events, mut scratch) = (Events::with_capacity(256), vec![0; 64 << 10]);
    loop {
        let timeout = {
            let mut server = lock(server);
            if server.stopping {
                return Ok(());
            }
            server.turn(&events, &mut scratch)
        };
        match poll.poll(&mut events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

impl Server {
    pub(crate) fn new(model: Model, poll: &Poll) -> io::Result<Self> {
        Ok(Self {
            model,
            script: Script::default(),
            ports: Ports::default(),
            links: BTreeMap::new(),
            readable: BTreeSet::new(),
            unflushed: BTreeSet::new(),
            registry: poll.registry().try_clone()?,
            waker: Waker::new(poll.registry(), WAKER)?,
            alarm_ms: 0,
            clock_ms: 0,
            stopping: false,
        })
    }

    /// Listens at `address`, for the server that `place` sets up at the address for clients.
    pub(crate) fn listen(
        &mut self,
        address: SocketAddr,
        place: impl FnOnce(&mut Model, SocketAddr) -> ServerId,
    ) -> io::Result<ServerId> {
        let mut listener = TcpListener::bind(address).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })?;
        self.registry
            .register(&mut listener, ANY_LISTENER, Interest::READABLE)?;
        let mut bound = listener.local_addr()?;
        if bound.ip().is_unspecified() {
            bound.set_ip(match bound {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        let server = place(&mut self.model, bound);
        self.ports.open(server, listener);
        Ok(server)
    }

    /// The wall clock, held still if it steps back.
    pub(crate) fn now_ms(&mut self) -> u64 {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.clock_ms = self.clock_ms.max(crate::millis(since_epoch));
        self.clock_ms
    }

    /// Sends what a change from another thread produced, and tells the mock's thread of new work.
    pub(crate) fn after_change(&mut self, now_ms: u64) {
        self.flush(now_ms);
        if self.next_deadline() < self.alarm_ms || !self.readable.is_empty() {
            self.wake();
        }
    }

    pub(crate) fn stop(&mut self) {
        self.stopping = true;
        self.wake();
    }

    fn wake(&mut self) {
        self.alarm_ms = 0;
        self.waker.wake().expect("the waker's descriptor is open");
    }

    fn next_deadline(&self) -> u64 {
        let deadlines = [self.model.next_deadline(), self.script.next_deadline()];
        deadlines.into_iter().flatten().min().unwrap_or(u64::MAX)
    }

    /// Does what is ready, and says how long to sleep.
    fn turn(&mut self, events: &Events, scratch: &mut [u8]) -> Option<Duration> {
        let now_ms = self.now_ms();
        for event in events {
            match event.token() {
                WAKER => {}
                ANY_LISTENER => self.accept(now_ms),
                Token(id) => {
                    self.readable.insert(ConnectionId(id));
                    self.unflushed.insert(ConnectionId(id));
                }
            }
        }
        for id in std::mem::take(&mut self.readable) {
            if self.serve(id, scratch).is_err() {
                self.model.cut(id, self.clock_ms);
            }
        }
        let now_ms = self.now_ms();
        if self.next_deadline() <= now_ms {
            self.release_delayed(now_ms);
            self.model.tick(now_ms);
        }
        self.flush(now_ms);
        self.alarm_ms = match self.readable.is_empty() {
            true => self.next_deadline(),
            false => now_ms,
        };
        let sleep = Duration::from_millis(self.alarm_ms.saturating_sub(now_ms));
        (self.alarm_ms != u64::MAX).then_some(sleep)
    }

    fn accept(&mut self, now_ms: u64) {
        for (&server, listener) in self.ports.listeners() {
            while let Ok((mut stream, _)) = listener.accept() {
                let Some(id) = self.model.connect(self.model.address(server), now_ms) else {
                    continue;
                };
                let interest = Interest::READABLE | Interest::WRITABLE;
                let registered = self.registry.register(&mut stream, Token(id.0), interest);
                if registered.and(stream.set_nodelay(true)).is_ok() {
                    self.links.insert(id, Link::new(stream));
                } else {
                    self.model.disconnect(id, now_ms);
                }
            }
        }
    }

    fn serve(&mut self, id: ConnectionId, scratch: &mut [u8]) -> io::Result<()> {
        for _ in 0..FRAMES_PER_TURN {
            let Some(link) = self.links.get_mut(&id) else {
                return Ok(());
            };
            let Some(frame) = link.next_frame(scratch)? else {
                return Ok(());
            };
            let now_ms = self.now_ms();
            self.dispatch(id, frame, now_ms);
            self.take_outputs();
        }
        self.readable.insert(id);
        Ok(())
    }

    fn queue(&mut self, id: ConnectionId, bytes: Vec<u8>) {
        if let Some(link) = self.links.get_mut(&id) {
            link.queue(bytes);
            self.unflushed.insert(id);
        }
    }

    fn take_outputs(&mut self) {
        while let Some(output) = self.model.poll_output() {
            match output {
                Output::Send(id, bytes) => self.queue(id, bytes),
                // It closes whether or not the last replies get out.
                Output::Close(id) => drop(self.links.remove(&id).map(|mut link| link.flush())),
            }
        }
    }

    fn flush(&mut self, now_ms: u64) {
        self.take_outputs();
        while let Some(id) = self.unflushed.pop_first() {
            let Some(link) = self.links.get_mut(&id) else {
                continue;
            };
            let was_paused = link.is_paused();
            let flushed = link.flush();
            self.model.note_written(id, link.take_finished());
            if flushed.is_err() || link.is_hopeless() {
                self.model.cut(id, now_ms);
                self.take_outputs();
            } else if was_paused && !link.is_paused() {
                self.readable.insert(id);
            }
        }
    }
}
