//! The producer that the application drives.

use core::fmt;

use super::producer_memory::Erased;
use super::{Credentials, Error, Event, Network, ProducerMemory, config};
use crate::send::{MessageId, NewMessage, Receipt, SendError, Settings};
use crate::wire::Signer;

/// A producer's settings.
#[derive(Clone, Copy)]
#[must_use]
pub struct ProducerConfig<'a> {
    name_servers: &'a [&'a str],
    signer: Option<&'a dyn Signer>,
    settings: Settings,
    seed: u64,
    wall_clock_ms: Option<i64>,
}

impl<'a> ProducerConfig<'a> {
    /// A producer that finds its brokers through `name_servers`, each as `host:port`.
    ///
    /// `seed` begins the id of each message, by which consumers know a repeat. So it must differ between
    /// devices and between starts: take a random number, or a serial number and a count of boots.
    pub const fn new(name_servers: &'a [&'a str], seed: u64) -> Self {
        Self {
            name_servers,
            signer: None,
            settings: Settings {
                request_timeout_ms: 3000,
                send_timeout_ms: 10_000,
                route_refresh_ms: 30_000,
                new_topic_queues: 0,
                first_turn: (seed ^ (seed >> 32)) as u32,
            },
            seed,
            wall_clock_ms: None,
        }
    }

    /// The time of day at [`Producer::new`], in milliseconds since the Unix epoch. Without it, the time
    /// of birth of each message is 0.
    pub const fn wall_clock_ms(mut self, epoch_ms: i64) -> Self {
        self.wall_clock_ms = Some(epoch_ms);
        self
    }

    /// How long a broker's reply may take. The default is 3,000. A name server gets a third.
    pub const fn request_timeout_ms(mut self, request_timeout_ms: u32) -> Self {
        self.settings.request_timeout_ms = request_timeout_ms;
        self
    }

    /// For how long a message is tried. The default is 10,000. An attempt that has begun is waited for.
    pub const fn send_timeout_ms(mut self, send_timeout_ms: u32) -> Self {
        self.settings.send_timeout_ms = send_timeout_ms;
        self
    }

    /// Signs requests to brokers. Firmware that never calls this links no hash function.
    pub const fn credentials(mut self, credentials: &'a Credentials<'a>) -> Self {
        self.signer = Some(credentials.signer());
        self
    }
}

impl fmt::Debug for ProducerConfig<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerConfig")
            .field("name_servers", &self.name_servers)
            .finish_non_exhaustive()
    }
}

/// Names a message between [`Producer::send`] and its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SendId(u32);

/// Publishes small messages, at least once. It needs no consumer, and shares no connection with one.
///
/// ```
/// use ringpull_core::bare::{Network, NewMessage, Producer, ProducerConfig, ProducerMemory};
///
/// fn report(network: &mut impl Network, seed: u64, now: fn() -> u64, sleep_until: fn(u64)) {
///     let mut memory: ProducerMemory = ProducerMemory::new();
///     let config = ProducerConfig::new(&["10.0.0.5:9876"], seed);
///     let mut producer = Producer::new(&mut memory, config, now()).unwrap();
///     producer.send(now(), &NewMessage::new("readings", b"21.5").tag("celsius")).unwrap();
///     loop {
///         let due = producer.poll(now(), network, |_, result| println!("{result:?}"));
///         if producer.pending() == 0 {
///             break;
///         }
///         sleep_until(due); // or until a byte arrives
///     }
/// }
/// ```
pub struct Producer<'a> {
    memory: &'a mut dyn Erased,
    config: ProducerConfig<'a>,
    started_ms: u64,
    now_ms: u64,
    sent: u32,
}

impl<'a> Producer<'a> {
    /// Sets a producer up in `memory`, dropping whatever that held. It connects only when it has a
    /// message.
    ///
    /// `now_ms` is on the clock that [`poll`](Self::poll) is given.
    pub fn new<
        const MESSAGE: usize,
        const PENDING: usize,
        const BROKERS: usize,
        const TOPICS: usize,
        const NAME: usize,
        const SEND: usize,
    >(
        memory: &'a mut ProducerMemory<MESSAGE, PENDING, BROKERS, TOPICS, NAME, SEND>,
        config: ProducerConfig<'a>,
        now_ms: u64,
    ) -> Result<Self, Error> {
        config::validate_connections(config.name_servers, config.settings.request_timeout_ms)?;
        config::require(config.settings.send_timeout_ms > 0, "send_timeout_ms")?;
        memory.start(config.settings, config.name_servers.len() as u8);
        Ok(Self {
            memory,
            config,
            started_ms: now_ms,
            now_ms,
            sent: 0,
        })
    }

    /// Copies a message, to be sent by the next [`poll`](Self::poll). Unless this fails, one result for
    /// it follows.
    pub fn send(&mut self, now_ms: u64, message: &NewMessage<'_>) -> Result<SendId, SendError> {
        self.now_ms = self.now_ms.max(now_ms);
        let age_ms = self.now_ms - self.started_ms;
        let started = self.config.wall_clock_ms;
        let born_ms = started.map_or(0, |at| at.saturating_add_unsigned(age_ms));
        let id = MessageId(self.config.seed, self.sent);
        self.memory.send(self.now_ms, message, id, born_ms)?;
        self.sent = self.sent.wrapping_add(1);
        Ok(SendId(id.1))
    }

    /// Does all that can be done without waiting, and calls `finished` for each message that has ended.
    ///
    /// Returns the time at which to call again, which is `u64::MAX` if there is nothing to do. Call it
    /// sooner when bytes arrive, and after [`send`](Self::send).
    pub fn poll(
        &mut self,
        now_ms: u64,
        network: &mut impl Network,
        mut finished: impl FnMut(SendId, Result<Receipt, SendError>),
    ) -> u64 {
        self.now_ms = self.now_ms.max(now_ms);
        let finished = &mut |token, result| finished(SendId(token), result);
        let (servers, signer) = (self.config.name_servers, self.config.signer);
        let timeout_ms = self.config.settings.request_timeout_ms;
        self.memory.poll(
            self.now_ms,
            (servers, signer, timeout_ms),
            network,
            finished,
        )
    }

    /// How many messages await their results.
    pub fn pending(&self) -> usize {
        self.memory.pending()
    }

    /// The last thing that went wrong with a connection since the last receipt. It may say why a server
    /// did not answer.
    pub fn last_fault(&self) -> Option<Event<'static>> {
        self.memory.last_fault()
    }
}

impl fmt::Debug for Producer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
