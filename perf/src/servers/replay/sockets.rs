//! The replay server's event loop.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use ringpull_core::unstable::wire::{Frame, MAX_FRAME_BYTES};
use rustls::ServerConfig;

use super::requests::State;
use super::stream::{Stream, tls_config};
use crate::contestant::now_ns;
use crate::servers::Schedule;

pub(super) type Order = Box<dyn FnOnce(&mut Server) + Send>;

pub(super) const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);

/// Replies are written once there is this much of them, while they are still in the cache.
const FLUSH_BYTES: usize = 128 << 10;
const EXPIRY_PERIOD: Duration = Duration::from_millis(250);

/// An open loop in progress.
pub(super) struct Feed {
    pub(super) topic: String,
    pub(super) schedule: Schedule,
    pub(super) pending: Range<u32>,
    /// Each message waits until the client has had a pull parked on every queue for one interval.
    pub(super) is_lone: bool,
}

struct Client {
    socket: Stream,
    input: Vec<u8>,
    output: Vec<u8>,
    written: usize,
}

/// `None` if the socket would block.
fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl Client {
    /// Whether everything was written.
    fn flush(&mut self) -> io::Result<bool> {
        while self.written < self.output.len() {
            match unless_blocked(self.socket.write(&self.output[self.written..]))? {
                Some(length) => self.written += length,
                None => return Ok(false),
            }
        }
        self.output.clear();
        self.written = 0;
        Ok(unless_blocked(self.socket.flush())?.is_some())
    }

    /// Takes one step, and says whether another could follow without blocking.
    fn serve(&mut self, token: Token, state: &mut State, scratch: &mut [u8]) -> Result<bool> {
        if !self.flush()? {
            return Ok(false);
        }
        let mut handled = 0;
        while self.output.len() < FLUSH_BYTES
            && let Some((frame, length)) = Frame::parse(&self.input[handled..], MAX_FRAME_BYTES)?
        {
            state.handle(token, frame, &mut self.output)?;
            handled += length;
        }
        self.input.drain(..handled);
        if handled > 0 {
            return Ok(self.flush()?);
        }
        match unless_blocked(self.socket.read(scratch))? {
            Some(0) => Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Some(length) => {
                self.input.extend_from_slice(&scratch[..length]);
                Ok(true)
            }
            None => Ok(false),
        }
    }
}

pub(super) struct Server {
    poll: Poll,
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    clients: HashMap<Token, Client>,
    last_token: Token,
    /// Clients that may have work left. They take steps in turn, so that none starves another.
    busy: Vec<Token>,
    pub(super) state: State,
    pub(super) feed: Option<Feed>,
}

impl Server {
    pub(super) fn new(poll: Poll, mut listener: TcpListener, state: State) -> Result<Self> {
        poll.registry()
            .register(&mut listener, LISTENER, Interest::READABLE)?;
        let (clients, busy) = Default::default();
        Ok(Self {
            poll,
            listener,
            tls: tls_config()?,
            clients,
            last_token: LISTENER,
            busy,
            state,
            feed: None,
        })
    }

    pub(super) fn run(&mut self, orders: &Receiver<Order>) -> Result<()> {
        let (mut events, mut scratch) = (Events::with_capacity(64), vec![0; 64 << 10]);
        let mut next_expiry = Instant::now();
        loop {
            // An open loop spins, so that no message waits for this thread to wake.
            let spins = self.feed.is_some() || !self.busy.is_empty();
            match self.poll.poll(
                &mut events,
                Some(if spins { Duration::ZERO } else { EXPIRY_PERIOD }),
            ) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            for event in &events {
                match event.token() {
                    WAKER => {}
                    LISTENER => self.accept()?,
                    token if !self.busy.contains(&token) => self.busy.push(token),
                    _ => {}
                }
            }
            loop {
                match orders.try_recv() {
                    Ok(order) => order(self),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            self.serve_clients(&mut scratch);
            self.advance_feed();
            let now = Instant::now();
            if now >= next_expiry && self.feed.is_none() {
                next_expiry = now + EXPIRY_PERIOD;
                let State { topics, woken, .. } = &mut self.state;
                topics
                    .values_mut()
                    .for_each(|topic| topic.expire(now, woken));
            }
            self.send_woken();
        }
    }

    fn accept(&mut self) -> Result<()> {
        while let Some((mut socket, _)) = unless_blocked(self.listener.accept())? {
            socket.set_nodelay(true)?;
            self.last_token.0 += 1;
            let both = Interest::READABLE | Interest::WRITABLE;
            self.poll
                .registry()
                .register(&mut socket, self.last_token, both)?;
            let client = Client {
                socket: Stream::new(socket, self.tls.clone()),
                input: Vec::new(),
                output: Vec::new(),
                written: 0,
            };
            self.clients.insert(self.last_token, client);
        }
        Ok(())
    }

    fn serve_clients(&mut self, scratch: &mut [u8]) {
        self.busy.retain(|&token| {
            let Some(client) = self.clients.get_mut(&token) else {
                return false;
            };
            client
                .serve(token, &mut self.state, scratch)
                .unwrap_or_else(|error| {
                    // Contestants are killed, so a broken connection is no news.
                    if !error.is::<io::Error>() {
                        eprintln!("the replay server refused a request: {error:#}");
                    }
                    self.clients.remove(&token);
                    false
                })
        });
    }

    fn advance_feed(&mut self) {
        let Some(Feed {
            topic,
            schedule,
            pending,
            is_lone,
        }) = &mut self.feed
        else {
            return;
        };
        if let Some(topic) = self.state.topics.get_mut(topic) {
            let now_ns = now_ns();
            if *is_lone && !topic.is_awaited() {
                schedule.postpone(pending.start, now_ns);
            }
            while schedule.due_ns(pending.start) <= now_ns
                && let Some(index) = pending.next()
            {
                let queue = (index % topic.shape.queues) as usize;
                topic.append(queue, schedule.due_ns(index), &mut self.state.woken);
                if *is_lone {
                    schedule.postpone(pending.start, now_ns);
                }
            }
            if pending.start < pending.end {
                return;
            }
        }
        self.feed = None;
    }

    fn send_woken(&mut self) {
        for (token, frame) in self.state.woken.drain(..) {
            if let Some(client) = self.clients.get_mut(&token) {
                client.output.extend_from_slice(&frame);
                if client.flush().is_err() {
                    self.clients.remove(&token);
                }
            }
        }
    }
}
