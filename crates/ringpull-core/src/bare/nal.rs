//! Runs a consumer or a producer on an async network stack: any that implements `embedded-nal-async`
//! 0.9, such as embassy-net.
//!
//! ```
//! use embedded_hal_async::delay::DelayNs;
//! use embedded_nal_async::{Dns, TcpConnect};
//! use ringpull_core::bare::nal::Runner;
//! use ringpull_core::bare::{Consumer, Handler};
//!
//! async fn run(
//!     (tcp, dns): (&impl TcpConnect, &impl Dns),
//!     (now_ms, delay): (fn() -> u64, impl DelayNs),
//!     (consumer, handler): (&mut Consumer<'_>, &mut impl Handler),
//! ) {
//!     // One connection for the name server, and one for a broker.
//!     let mut runner = Runner::<_, _, 2>::new(tcp, now_ms, delay).with_dns(dns);
//!     runner.consume(consumer, handler).await;
//! }
//! ```
//!
//! A `read`, `write` or `flush` that is not ready is dropped and begun anew. It must then have moved no
//! byte, and its waker must stay registered. Both hold for embassy-net.

use core::cell::RefCell;
use core::convert::Infallible;
use core::future::{pending, poll_fn};
use core::mem::replace;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use embassy_futures::select::{Either, select, select_array};
use embedded_hal_async::delay::DelayNs;
use embedded_io_async::{Read, Write};
use embedded_nal_async::{AddrType, Dns, TcpConnect};

use super::address::{self, MALFORMED, NO_DNS, NO_SOCKET, UNCONNECTED, UNRESOLVED};
use super::{Closed, Consumer, Handler, Network, NewMessage, Producer, Receipt, SendError};

/// A longer sleep is taken in parts, since a delay may count microseconds in 32 bits.
const LONGEST_SLEEP_MS: u64 = 3_600_000;

type Host = heapless::String<128, u8>;

enum Link<C> {
    Closed,
    /// No look-up or connect is under way for it yet.
    Wanted(Host, u16),
    /// With what to report if it gets no further.
    Opening(Host, u16, &'static str),
    Open {
        connection: C,
        is_flushed: bool,
    },
    Failed(&'static str),
}

/// The resolver of a [`Runner`] that has none.
#[derive(Debug)]
pub enum NoDns {}

impl Dns for NoDns {
    type Error = Infallible;

    async fn get_host_by_name(&self, _: &str, _: AddrType) -> Result<IpAddr, Infallible> {
        match *self {}
    }

    async fn get_host_by_address(&self, _: IpAddr, _: &mut [u8]) -> Result<usize, Infallible> {
        match *self {}
    }
}

/// The connections of one consumer or one producer, over IPv4. `LINKS` is its `BROKERS + 1`.
///
/// Its futures sleep until a byte, a finished connect, room to send, or the next deadline. Dropping one
/// loses nothing, but begins a connect that was under way again.
pub struct Runner<'a, T: TcpConnect, W, const LINKS: usize, D = NoDns> {
    tcp: &'a T,
    dns: Option<&'a D>,
    now_ms: fn() -> u64,
    delay: W,
    links: [RefCell<Link<T::Connection<'a>>>; LINKS],
}

impl<'a, T: TcpConnect, W: DelayNs, const LINKS: usize> Runner<'a, T, W, LINKS> {
    /// `now_ms` is the clock that the consumer or producer was made with.
    pub fn new(tcp: &'a T, now_ms: fn() -> u64, delay: W) -> Self {
        Self {
            tcp,
            dns: None,
            now_ms,
            delay,
            links: [const { RefCell::new(Link::Closed) }; LINKS],
        }
    }

    /// Resolves host names of up to 128 bytes through `dns`.
    pub fn with_dns<D: Dns>(self, dns: &'a D) -> Runner<'a, T, W, LINKS, D> {
        Runner {
            tcp: self.tcp,
            dns: Some(dns),
            now_ms: self.now_ms,
            delay: self.delay,
            links: self.links,
        }
    }
}

impl<'a, T: TcpConnect, W: DelayNs, const LINKS: usize, D: Dns> Runner<'a, T, W, LINKS, D> {
    /// Runs the consumer until it [has left](Consumer::has_left).
    pub async fn consume(&mut self, consumer: &mut Consumer<'_>, handler: &mut impl Handler) {
        self.consume_until(consumer, handler, pending::<()>()).await;
    }

    /// Runs the consumer until `event` gives its output, or with `None` until the consumer has left.
    /// Between two calls you can [answer](Consumer::answer), subscribe or leave.
    ///
    /// `event` waits for connects that are under way, which the request time-out bounds. Frequent events
    /// would otherwise keep a slow connect from ever finishing.
    pub async fn consume_until<E>(
        &mut self,
        consumer: &mut Consumer<'_>,
        handler: &mut impl Handler,
        event: impl Future<Output = E>,
    ) -> Option<E> {
        let (mut event, mut awaited) = (pin!(event), [false; LINKS]);
        self.run(|now_ms, streams| {
            let due_ms = consumer.poll(now_ms, streams, handler);
            if consumer.has_left() {
                return Either::Second(None);
            }
            // Connects that begin meanwhile are not waited for too. While the network is down, some link
            // may always be connecting.
            let is_waiting = awaited.contains(&true);
            for (is_awaited, link) in awaited.iter_mut().zip(streams.links) {
                let is_opening = matches!(*link.borrow(), Link::Wanted(..) | Link::Opening(..));
                *is_awaited = is_opening && (*is_awaited || !is_waiting);
            }
            let mut context = Context::from_waker(streams.waker);
            match (!awaited.contains(&true)).then(|| event.as_mut().poll(&mut context)) {
                Some(Poll::Ready(output)) => Either::Second(Some(output)),
                _ => Either::First(due_ms),
            }
        })
        .await
    }

    /// Sends a message, and runs the producer until that has its result. Between two calls a producer
    /// has nothing to do.
    ///
    /// If this future is dropped, the next call goes on with its message, and drops that result.
    pub async fn publish(
        &mut self,
        producer: &mut Producer<'_>,
        message: &NewMessage<'_>,
    ) -> Result<Receipt, SendError> {
        let mut ours = None;
        self.run(|now_ms, streams| {
            let mut result = None;
            let due_ms = producer.poll(now_ms, streams, |id, ended| {
                result = result.or((Some(id) == ours).then_some(ended));
            });
            if ours.is_none() && producer.pending() == 0 {
                return match producer.send(now_ms, message) {
                    Ok(id) => {
                        ours = Some(id);
                        Either::First(now_ms)
                    }
                    Err(error) => Either::Second(Err(error)),
                };
            }
            result.map_or(Either::First(due_ms), Either::Second)
        })
        .await
    }

    /// Takes a `turn` at each wake-up, and at the time that the last one gave, until one gives an output.
    async fn run<O>(
        &mut self,
        mut turn: impl FnMut(u64, &mut Streams<'_, T::Connection<'a>>) -> Either<u64, O>,
    ) -> O {
        let (links, now_ms) = (&self.links, self.now_ms);
        let openers = links.each_ref().map(|link| open(link, self.tcp, self.dns));
        let turns = async {
            let (mut due_ms, mut has_turned) = (0_u64, false);
            loop {
                let sleep_ms = due_ms.saturating_sub(now_ms()).min(LONGEST_SLEEP_MS);
                let mut sleep = pin!(self.delay.delay_ms(sleep_ms as u32));
                // A turn that has just set the time need not be taken again before sleeping.
                let mut is_fresh = replace(&mut has_turned, true);
                let mut is_over = sleep_ms == 0;
                let ended = poll_fn(|context| {
                    is_over = is_over || sleep.as_mut().poll(context).is_ready();
                    if replace(&mut is_fresh, false) {
                        // The stack's own task must get its turn even while bytes keep coming.
                        if is_over {
                            context.waker().wake_by_ref();
                        }
                        return Poll::Pending;
                    }
                    let waker = context.waker();
                    match turn(now_ms(), &mut Streams { links, waker }) {
                        Either::First(next_ms) if next_ms == due_ms && !is_over => Poll::Pending,
                        ended => Poll::Ready(ended),
                    }
                });
                match ended.await {
                    Either::First(next_ms) => due_ms = next_ms,
                    Either::Second(output) => return output,
                }
            }
        };
        // The openers come first, so that a turn sees what they have done in the same wake-up.
        match select(select_array(openers), turns).await {
            Either::First((never, _)) => match never {},
            Either::Second(output) => output,
        }
    }
}

/// Makes each connection that is wanted on a link, unless the link is closed meanwhile.
async fn open<'a, T: TcpConnect>(
    link: &RefCell<Link<T::Connection<'a>>>,
    tcp: &'a T,
    dns: Option<&impl Dns>,
) -> Infallible {
    loop {
        // Whoever changes a link wakes the task, so these two futures register no waker.
        let (host, port) = poll_fn(|_| match &*link.borrow() {
            Link::Wanted(host, port) | Link::Opening(host, port, _) => {
                Poll::Ready((host.clone(), *port))
            }
            _ => Poll::Pending,
        })
        .await;
        let unwanted = poll_fn(|_| match *link.borrow() {
            Link::Opening(..) => Poll::Pending,
            _ => Poll::Ready(()),
        });
        let connection = async {
            // embassy-net panics at an IPv6 address unless it was built for them.
            let ip = match host.parse::<Ipv4Addr>() {
                Ok(ip) => ip.into(),
                Err(_) => {
                    let dns = dns.ok_or(NO_DNS)?;
                    let found = dns.get_host_by_name(&host, AddrType::IPv4).await;
                    found.or(Err(UNRESOLVED))?
                }
            };
            link.replace(Link::Opening(host.clone(), port, UNCONNECTED));
            let connection = tcp.connect(SocketAddr::new(ip, port)).await;
            connection.or(Err(UNCONNECTED))
        };
        link.replace(Link::Opening(host.clone(), port, UNRESOLVED));
        if let Either::Second(result) = select(unwanted, connection).await {
            link.replace(result.map_or_else(Link::Failed, |connection| Link::Open {
                connection,
                is_flushed: true,
            }));
        }
    }
}

/// The [`Network`] of one turn.
struct Streams<'t, C> {
    links: &'t [RefCell<Link<C>>],
    waker: &'t Waker,
}

impl<C> Streams<'_, C> {
    /// The output of `future` if it has one at once. If not, the task is woken when it may.
    fn at_once<V, E>(
        &self,
        future: impl Future<Output = Result<V, E>>,
    ) -> Result<Option<V>, Closed> {
        match pin!(future).poll(&mut Context::from_waker(self.waker)) {
            Poll::Ready(result) => result.map(Some).or(Err(Closed)),
            Poll::Pending => Ok(None),
        }
    }

    /// Lets `transfer` move bytes on a link that is connected. In `embedded-io`, 0 bytes are the end.
    fn transfer(
        &self,
        link: usize,
        transfer: impl FnOnce(&mut C, &mut bool) -> Result<Option<usize>, Closed>,
    ) -> Result<usize, Closed>
    where
        C: Write,
    {
        match &mut *self.links.get(link).ok_or(Closed)?.borrow_mut() {
            Link::Wanted(..) | Link::Opening(..) => Ok(0),
            Link::Closed | Link::Failed(_) => Err(Closed),
            Link::Open {
                connection,
                is_flushed,
            } => {
                let count = transfer(connection, is_flushed)?;
                // A connection may hold bytes back until it is flushed. Each turn reads, so it comes here.
                *is_flushed = *is_flushed || self.at_once(connection.flush())?.is_some();
                count.map_or(Ok(0), |count| (count > 0).then_some(count).ok_or(Closed))
            }
        }
    }
}

impl<C: Read + Write> Network for Streams<'_, C> {
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed> {
        let link = self.links.get(link).ok_or(Closed)?;
        let wanted = address::split(address)
            .ok_or(MALFORMED)
            .and_then(|(host, port)| {
                let host = Host::try_from(host).or(Err("the host name is too long"))?;
                Ok(Link::Wanted(host, port))
            });
        link.replace(wanted.unwrap_or_else(Link::Failed));
        self.waker.wake_by_ref();
        Ok(())
    }

    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed> {
        self.transfer(link, |connection, _| self.at_once(connection.read(buffer)))
    }

    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed> {
        self.transfer(link, |connection, is_flushed| {
            *is_flushed = false;
            self.at_once(connection.write(bytes))
        })
    }

    fn close(&mut self, link: usize) {
        if let Some(link) = self.links.get(link) {
            link.replace(Link::Closed);
            self.waker.wake_by_ref();
        }
    }

    fn fault(&self, link: usize) -> Option<&'static str> {
        let Some(link) = self.links.get(link) else {
            return Some(NO_SOCKET);
        };
        match *link.borrow() {
            Link::Opening(.., fault) | Link::Failed(fault) => Some(fault),
            _ => None,
        }
    }

    fn wakes_for_writes(&self) -> bool {
        true
    }
}
