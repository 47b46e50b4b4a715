//! A [`Network`] on the sockets of smoltcp 0.14. The interface and the sockets stay yours.
//!
//! ```
//! use ringpull_core::bare::smoltcp::{Connections, next_poll_ms};
//! use ringpull_core::bare::{Consumer, Handler};
//! use smoltcp::iface::{Interface, SocketHandle, SocketSet};
//! use smoltcp::{phy::Device, time::Instant};
//!
//! fn run(
//!     (interface, device, sockets): (&mut Interface, &mut impl Device, &mut SocketSet<'_>),
//!     tcp: [SocketHandle; 2], // for the name server, and for one broker
//!     (consumer, handler): (&mut Consumer<'_>, &mut impl Handler),
//!     (random, now_ms, sleep_until): (u16, fn() -> u64, fn(u64)),
//! ) {
//!     let mut connections = Connections::new(tcp, random);
//!     while !consumer.has_left() {
//!         let now = now_ms();
//!         interface.poll(Instant::from_millis(now as i64), device, sockets);
//!         let due = consumer.poll(now, &mut connections.on(interface, sockets), handler);
//!         sleep_until(due.min(next_poll_ms(interface, sockets, now))); // or until a frame arrives
//!     }
//! }
//! ```

use ::smoltcp::iface::{Interface, SocketHandle, SocketSet};
#[cfg(feature = "smoltcp-dns")]
use ::smoltcp::socket::dns;
use ::smoltcp::socket::{AnySocket, tcp};
use ::smoltcp::time::Instant;
use ::smoltcp::wire::IpEndpoint;

use super::address::{self, MALFORMED, NO_DNS, NO_SOCKET, UNCONNECTED};
use super::{Closed, Network};

/// The ports from here on are for clients to choose.
const FIRST_LOCAL_PORT: u16 = 0xC000;

#[derive(Clone, Copy)]
enum State {
    Closed,
    /// With the port.
    #[cfg(feature = "smoltcp-dns")]
    Resolving(dns::QueryHandle, u16),
    /// The socket gets one poll of the interface to reset its former connection. Otherwise a broker
    /// would go on listing the member that had used it.
    Resetting(IpEndpoint),
    Connecting,
    Open,
    Failed(&'static str),
}

struct Link {
    socket: SocketHandle,
    state: State,
}

/// What the links have in common.
struct Common {
    last_port: u16,
    #[cfg(feature = "smoltcp-dns")]
    dns: Option<SocketHandle>,
}

/// The connections of one consumer or producer, each on a TCP socket of yours.
pub struct Connections<const LINKS: usize> {
    links: [Link; LINKS],
    common: Common,
}

impl<const LINKS: usize> Connections<LINKS> {
    /// Takes `BROKERS + 1` TCP sockets that nothing else uses. The first is for the name server.
    ///
    /// `seed` chooses the first local port. It should be random, since after a reboot a server may
    /// still have a connection from the last port.
    pub fn new(sockets: [SocketHandle; LINKS], seed: u16) -> Self {
        let state = State::Closed;
        Self {
            links: sockets.map(|socket| Link { socket, state }),
            common: Common {
                last_port: seed,
                #[cfg(feature = "smoltcp-dns")]
                dns: None,
            },
        }
    }

    /// Resolves host names to IPv4 addresses through this DNS socket, which others may use too. Give it
    /// room for a query on each link whose server has a name.
    #[cfg(feature = "smoltcp-dns")]
    #[must_use]
    pub fn with_dns(mut self, socket: SocketHandle) -> Self {
        self.common.dns = Some(socket);
        self
    }

    /// The [`Network`] for one poll. Call it once after each poll of the interface.
    ///
    /// smoltcp panics if a handle that was given is not in `sockets`, or is of another kind.
    pub fn on<'a, 's>(
        &'a mut self,
        interface: &'a mut Interface,
        sockets: &'a mut SocketSet<'s>,
    ) -> impl Network + use<'a, 's, LINKS> {
        let mut network = Sockets {
            links: &mut self.links,
            common: &mut self.common,
            interface,
            sockets,
        };
        (0..LINKS).for_each(|link| network.advance(link));
        network
    }
}

/// When the interface must be polled next, unless a frame arrives first. Ask after the consumer's poll,
/// since what that has written is due at once.
pub fn next_poll_ms(interface: &mut Interface, sockets: &SocketSet<'_>, now_ms: u64) -> u64 {
    let now = Instant::from_millis(now_ms.cast_signed());
    // Rounded up, or the loop would spin through the last millisecond.
    let in_ms = |at: Instant| at.total_micros().cast_unsigned().div_ceil(1000);
    interface.poll_at(now, sockets).map_or(u64::MAX, in_ms)
}

struct Sockets<'a, 's> {
    links: &'a mut [Link],
    common: &'a mut Common,
    interface: &'a mut Interface,
    sockets: &'a mut SocketSet<'s>,
}

impl<'s> Sockets<'_, 's> {
    /// Moves a link on by what the interface has done since the last poll.
    fn advance(&mut self, link: usize) {
        let Some(&Link { socket, state }) = self.links.get(link) else {
            return;
        };
        let tcp = self.sockets.get::<tcp::Socket<'_>>(socket);
        self.links[link].state = match state {
            #[cfg(feature = "smoltcp-dns")]
            State::Resolving(query, port) => {
                match self.dns().map(|it| it.get_query_result(query)) {
                    Some(Err(dns::GetQueryResultError::Pending)) => state,
                    Some(Ok(found)) if let Some(&ip) = found.first() => {
                        self.dial(socket, IpEndpoint::new(ip, port))
                    }
                    _ => State::Failed(address::UNRESOLVED),
                }
            }
            State::Resetting(remote) => self.dial(socket, remote),
            State::Connecting if !tcp.is_open() => State::Failed(UNCONNECTED),
            State::Connecting if tcp.may_send() => State::Open,
            _ => state,
        };
    }

    fn dial(&mut self, socket: SocketHandle, remote: IpEndpoint) -> State {
        let port = loop {
            self.common.last_port = self.common.last_port.wrapping_add(1);
            let port = self.common.last_port | FIRST_LOCAL_PORT;
            let local = |(_, socket)| tcp::Socket::downcast(socket)?.local_endpoint();
            let mut taken = self.sockets.iter().filter_map(local);
            if taken.all(|endpoint| endpoint.port != port) {
                break port;
            }
        };
        let socket = self.sockets.get_mut::<tcp::Socket<'_>>(socket);
        // A commit would wait for the acknowledgement of a pull, which a broker holds and answers late.
        socket.set_nagle_enabled(false);
        match socket.connect(self.interface.context(), remote, port) {
            Ok(()) => State::Connecting,
            Err(_) => State::Failed("the interface has no address, or its socket is in use"),
        }
    }

    #[cfg(feature = "smoltcp-dns")]
    fn dns(&mut self) -> Option<&mut dns::Socket<'s>> {
        Some(self.sockets.get_mut(self.common.dns?))
    }

    #[cfg(feature = "smoltcp-dns")]
    fn resolve(&mut self, host: &str, port: u16) -> State {
        let Some(socket) = self.common.dns else {
            return State::Failed(NO_DNS);
        };
        let socket = self.sockets.get_mut::<dns::Socket<'_>>(socket);
        let kind = ::smoltcp::wire::DnsQueryType::A;
        match socket.start_query(self.interface.context(), host, kind) {
            Ok(query) => State::Resolving(query, port),
            Err(dns::StartQueryError::NoFreeSlot) => State::Failed("the DNS socket is full"),
            Err(_) => State::Failed(MALFORMED),
        }
    }

    #[cfg(not(feature = "smoltcp-dns"))]
    fn resolve(&mut self, _: &str, _: u16) -> State {
        State::Failed(NO_DNS)
    }

    /// The link's socket, once it is connected.
    fn connected(&mut self, link: usize) -> Result<Option<&mut tcp::Socket<'s>>, Closed> {
        let link = self.links.get(link).ok_or(Closed)?;
        match link.state {
            State::Open => Ok(Some(self.sockets.get_mut(link.socket))),
            State::Closed | State::Failed(_) => Err(Closed),
            _ => Ok(None),
        }
    }
}

impl Network for Sockets<'_, '_> {
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed> {
        let socket = self.links.get(link).ok_or(Closed)?.socket;
        let former = self
            .sockets
            .get::<tcp::Socket<'_>>(socket)
            .remote_endpoint();
        let state = match address::split(address).map(|(host, port)| (host.parse(), host, port)) {
            Some((Ok(ip), _, port)) if former.is_some() => {
                State::Resetting(IpEndpoint::new(ip, port))
            }
            Some((Ok(ip), _, port)) => self.dial(socket, IpEndpoint::new(ip, port)),
            Some((Err(()), host, port)) => self.resolve(host, port),
            None => State::Failed(MALFORMED),
        };
        self.links[link].state = state;
        self.connected(link).map(drop)
    }

    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed> {
        self.connected(link)?
            .map_or(Ok(0), |socket| socket.recv_slice(buffer).or(Err(Closed)))
    }

    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed> {
        self.connected(link)?
            .map_or(Ok(0), |socket| socket.send_slice(bytes).or(Err(Closed)))
    }

    fn close(&mut self, link: usize) {
        let Some(link) = self.links.get_mut(link) else {
            return;
        };
        // An orderly close would keep the socket for 10 s or more, and no reply is awaited by now.
        self.sockets.get_mut::<tcp::Socket<'_>>(link.socket).abort();
        let _former = core::mem::replace(&mut link.state, State::Closed);
        #[cfg(feature = "smoltcp-dns")]
        if let (State::Resolving(query, _), Some(socket)) = (_former, self.dns()) {
            socket.cancel_query(query);
        }
    }

    fn fault(&self, link: usize) -> Option<&'static str> {
        match self.links.get(link).map(|link| link.state) {
            None => Some(NO_SOCKET),
            Some(State::Failed(fault)) => Some(fault),
            #[cfg(feature = "smoltcp-dns")]
            Some(State::Resolving(..)) => Some(address::UNRESOLVED),
            Some(State::Resetting(_) | State::Connecting) => Some(UNCONNECTED),
            Some(State::Closed | State::Open) => None,
        }
    }

    fn wakes_for_writes(&self) -> bool {
        true
    }
}
