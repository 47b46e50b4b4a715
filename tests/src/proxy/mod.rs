//! A loopback proxy for the remoting protocol that fails on request. It cannot carry TLS.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringpull_core::unstable::wire::Frame;

/// Forwards whole frames between its clients and one server. Dropping it closes everything.
pub struct Proxy {
    /// The listening socket, as a type that can shut it down.
    listener: TcpStream,
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    upstream: SocketAddr,
    /// Texts to replace in the bodies of the server's frames.
    rewrites: Vec<(String, String)>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    dropped: bool,
    stalled: bool,
    delay: Duration,
    trap: Option<Trap>,
    traps_sprung: u64,
    accepted: u64,
    requests: BTreeMap<i32, u64>,
    bytes_fetched: u64,
    refused: BTreeSet<i32>,
    links: BTreeMap<u64, Link>,
}

impl State {
    fn screen(&mut self, frame: &mut [u8]) {
        const BINARY_HEADER: u8 = 1;
        let code = match Frame::parse(frame, frame.len()) {
            Ok(Some((Frame { header, .. }, _))) if !header.is_response() => header.code(),
            _ => return,
        };
        *self.requests.entry(code).or_default() += 1;
        if self.refused.contains(&code)
            && let [_, _, _, _, BINARY_HEADER, _, _, _, high, low, ..] = frame
        {
            [*high, *low] = i16::MAX.to_be_bytes();
        }
    }
}

struct Link {
    sockets: Vec<TcpStream>,
    stalled: bool,
}

impl Drop for Link {
    fn drop(&mut self) {
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

struct Trap {
    min_frame_bytes: usize,
    cuts: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Toward {
    Server,
    Client,
}

impl Proxy {
    /// Listens on a free loopback port, and forwards to `upstream`.
    pub fn new(upstream: SocketAddr) -> Self {
        Self::start(listen(), upstream, Vec::new())
    }

    fn start(listener: TcpListener, upstream: SocketAddr, rewrites: Vec<(String, String)>) -> Self {
        assert!(upstream.ip().is_loopback(), "{upstream} is not loopback");
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            upstream,
            rewrites,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let (accepting, socket) = (Arc::clone(&shared), listener.try_clone().unwrap());
        let acceptor = Some(thread::spawn(move || accepting.accept(&socket)));
        Self {
            listener: OwnedFd::from(listener).into(),
            address,
            shared,
            acceptor,
        }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Holds every frame for `one_way`, in each direction, without limiting throughput.
    pub fn delay(&self, one_way: Duration) {
        self.shared.change(|state| state.delay = one_way);
    }

    /// Goes silent: connections are accepted, but nothing passes, not even a close.
    pub fn stall(&self) {
        self.shared.change(|state| state.stalled = true);
    }

    /// Silences the connections that are open now. Later ones work.
    pub fn stall_open_connections(&self) {
        self.shared.change(|state| {
            state
                .links
                .values_mut()
                .for_each(|link| link.stalled = true);
        });
    }

    /// Ends every stall. What was held back is delivered.
    pub fn resume(&self) {
        self.shared.change(|state| {
            state.stalled = false;
            state
                .links
                .values_mut()
                .for_each(|link| link.stalled = false);
        });
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.shared.change(|state| state.links.clear());
    }

    /// Once: passes half of the server's next frame of at least this size, then silences that connection.
    pub fn stall_mid_frame(&self, min_frame_bytes: usize) {
        self.set_trap(min_frame_bytes, false);
    }

    /// Once: passes half of the server's next frame of at least this size, then closes that connection.
    pub fn cut_mid_frame(&self, min_frame_bytes: usize) {
        self.set_trap(min_frame_bytes, true);
    }

    fn set_trap(&self, min_frame_bytes: usize, cuts: bool) {
        self.shared.state().trap = Some(Trap {
            min_frame_bytes,
            cuts,
        });
    }

    /// Gives requests with this code one that no server knows, so that they are refused with 3.
    /// It changes only binary headers, which ringpull sends.
    pub fn refuse(&self, code: i32) {
        self.shared.state().refused.insert(code);
    }

    /// Ends a [`refuse`](Self::refuse).
    pub fn allow(&self, code: i32) {
        self.shared.state().refused.remove(&code);
    }

    /// How many requests with this code were forwarded so far.
    pub fn requests(&self, code: i32) -> u64 {
        let state = self.shared.state();
        state.requests.get(&code).copied().unwrap_or(0)
    }

    /// How many requests were forwarded so far, by code.
    pub fn all_requests(&self) -> BTreeMap<i32, u64> {
        self.shared.state().requests.clone()
    }

    /// The bytes of the server's frames that were sent on to clients so far, in whole or in part.
    pub fn bytes_fetched(&self) -> u64 {
        self.shared.state().bytes_fetched
    }

    /// How many frames were broken so far. Assert on it, so that a test knows that its fault happened.
    pub fn broken_frames(&self) -> u64 {
        self.shared.state().traps_sprung
    }

    /// How many connections were accepted so far.
    pub fn accepted_connections(&self) -> u64 {
        self.shared.state().accepted
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().dropped = true;
        self.cut();
        // This wakes the acceptor, whichever network namespace it listens in.
        if let (Ok(()), Some(acceptor)) =
            (self.listener.shutdown(Shutdown::Both), self.acceptor.take())
        {
            let _ = acceptor.join();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    /// Waits out any stall of a link. Fails if the link is closed.
    fn flowing(&self, id: u64) -> io::Result<MutexGuard<'_, State>> {
        let stalled = |state: &mut State| {
            let link = state.links.get(&id);
            link.is_some_and(|link| link.stalled || state.stalled)
        };
        let state = self.changed.wait_while(self.state(), stalled).unwrap();
        let open = state.links.contains_key(&id);
        open.then_some(state)
            .ok_or(io::ErrorKind::BrokenPipe.into())
    }

    fn close(&self, id: u64) {
        self.change(|state| drop(state.links.remove(&id)));
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming() {
            let mut state = self.state();
            if state.dropped {
                return;
            }
            let Ok(client) = client else { continue };
            state.accepted += 1;
            let id = state.accepted;
            let link = Link {
                sockets: vec![client.try_clone().unwrap()],
                stalled: false,
            };
            state.links.insert(id, link);
            let shared = Arc::clone(&self);
            thread::spawn(move || {
                let _ = shared.serve(id, &client);
                shared.close(id);
            });
        }
    }

    fn serve(&self, id: u64, client: &TcpStream) -> io::Result<()> {
        drop(self.flowing(id)?);
        let server = &TcpStream::connect(self.upstream)?;
        let mut state = self.flowing(id)?;
        let link = state.links.get_mut(&id).expect("a flowing link is open");
        link.sockets.push(server.try_clone()?);
        drop(state);
        thread::scope(|scope| {
            for (from, to, toward) in [
                (client, server, Toward::Server),
                (server, client, Toward::Client),
            ] {
                let (arrivals, departures) = mpsc::sync_channel(256);
                scope.spawn(move || {
                    let mut reader = BufReader::new(from);
                    while let Ok(frame) = read_frame(&mut reader)
                        && arrivals.send((Instant::now(), frame)).is_ok()
                    {}
                });
                scope.spawn(move || {
                    let _ = self.forward(id, departures, to, toward);
                    drop(self.flowing(id));
                    self.close(id);
                });
            }
        });
        Ok(())
    }

    fn forward(
        &self,
        id: u64,
        frames: Receiver<(Instant, Vec<u8>)>,
        mut to: &TcpStream,
        toward: Toward,
    ) -> io::Result<()> {
        to.set_nodelay(true)?;
        for (arrived, mut frame) in frames {
            let delay = self.state().delay;
            thread::sleep(delay.saturating_sub(arrived.elapsed()));
            if toward == Toward::Client && !self.rewrites.is_empty() {
                frame = rewrite_body(&frame, &self.rewrites);
            }
            let mut state = self.flowing(id)?;
            match toward {
                Toward::Server => state.screen(&mut frame),
                Toward::Client => state.bytes_fetched += frame.len() as u64,
            }
            let fits =
                |trap: &mut Trap| toward == Toward::Client && frame.len() >= trap.min_frame_bytes;
            let Some(trap) = state.trap.take_if(fits) else {
                drop(state);
                to.write_all(&frame)?;
                continue;
            };
            state.traps_sprung += 1;
            state
                .links
                .entry(id)
                .and_modify(|link| link.stalled = !trap.cuts);
            drop(state);
            let (half, rest) = frame.split_at(frame.len() / 2);
            to.write_all(half)?;
            if trap.cuts {
                break;
            }
            drop(self.flowing(id)?);
            to.write_all(rest)?;
        }
        Ok(())
    }
}

pub(crate) fn listen() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port")
}

/// Reads one frame, with its length word.
pub(crate) fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut word = [0; 4];
    stream.read_exact(&mut word)?;
    let length = u64::from(u32::from_be_bytes(word));
    let mut frame = word.to_vec();
    if length < 4 || stream.take(length).read_to_end(&mut frame)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame)
}

fn rewrite_body(frame: &[u8], rewrites: &[(String, String)]) -> Vec<u8> {
    let header_length = u32::from_be_bytes([0, frame[5], frame[6], frame[7]]) as usize;
    let (head, body) = frame[4..].split_at(4 + header_length);
    let mut body = String::from_utf8_lossy(body).into_owned();
    for (old, new) in rewrites {
        body = body.replace(old, new);
    }
    let length = (head.len() + body.len()) as u32;
    [&length.to_be_bytes(), head, body.as_bytes()].concat()
}

/// Proxies before a name server and its brokers, real or mock.
///
/// The name server's proxy rewrites routes, so a client that starts there reaches each broker through
/// that broker's proxy. Other clients are not affected. A broker that moves is reached directly.
pub struct ProxiedRoute {
    name_server: Proxy,
    brokers: BTreeMap<String, Proxy>,
}

impl ProxiedRoute {
    /// Takes each broker's name, and its address as routes give it.
    pub fn new(
        name_server: SocketAddr,
        brokers: impl IntoIterator<Item = (String, SocketAddr)>,
    ) -> Self {
        Self::listening(listen, name_server, brokers)
    }

    /// Clients reach it on the sockets that `listen` gives.
    pub(crate) fn listening(
        listen: impl Fn() -> TcpListener,
        name_server: SocketAddr,
        brokers: impl IntoIterator<Item = (String, SocketAddr)>,
    ) -> Self {
        let brokers: BTreeMap<_, _> = brokers
            .into_iter()
            .map(|(name, address)| (name, Proxy::start(listen(), address, Vec::new())))
            .collect();
        let quoted = |address| format!("\"{address}\"");
        let rewrites = brokers
            .values()
            .map(|proxy| (quoted(proxy.shared.upstream), quoted(proxy.address)))
            .collect();
        Self {
            name_server: Proxy::start(listen(), name_server, rewrites),
            brokers,
        }
    }

    /// The name server address to give to a client.
    pub fn name_server(&self) -> String {
        self.name_server.address.to_string()
    }

    /// The proxy before the name server.
    pub fn name_server_proxy(&self) -> &Proxy {
        &self.name_server
    }

    /// The proxy before one broker.
    pub fn broker(&self, name: &str) -> &Proxy {
        &self.brokers[name]
    }

    /// The proxies before all brokers.
    pub fn brokers(&self) -> impl Iterator<Item = &Proxy> {
        self.brokers.values()
    }

    /// [`Proxy::bytes_fetched`], over all brokers.
    pub fn bytes_fetched(&self) -> u64 {
        self.brokers().map(Proxy::bytes_fetched).sum()
    }
}

#[cfg(test)]
mod tests;
