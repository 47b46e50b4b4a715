//! The consumer that the application drives.

use core::fmt;

use super::expand::Expansion;
use super::memory::Erased;
use super::{Config, Error, Handler, Memory, Network, Outcome, QueueStatus, StartFrom, Ticket};
use crate::wire::Subscription;

/// One member of a consumer group. See the [module](super).
pub struct Consumer<'a> {
    memory: &'a mut dyn Erased,
    config: Config<'a>,
    expansion: Option<Expansion<'a>>,
    started_ms: u64,
    now_ms: u64,
}

// Each method is inlined, and lends neither the consumer nor its `config` to a call that is not. Where
// the consumer is a local, the compiler then sees which memory and which constants it holds, and drops
// the methods, checks and start positions that the firmware does not use.
impl<'a> Consumer<'a> {
    /// Sets a consumer up in `memory`, dropping whatever that held. Nothing is sent before the
    /// first [`poll`](Self::poll).
    ///
    /// `now_ms` is on the clock that `poll` is given.
    #[inline(always)]
    pub fn new<
        const QUEUES: usize,
        const RECEIVE: usize,
        const BROKERS: usize,
        const MEMBERS: usize,
        const TOPICS: usize,
        const NAME: usize,
        const SEND: usize,
    >(
        memory: &'a mut Memory<QUEUES, RECEIVE, BROKERS, MEMBERS, TOPICS, NAME, SEND>,
        config: Config<'a>,
        now_ms: u64,
    ) -> Result<Self, Error> {
        config.validate()?;
        memory.start(
            (config.group, config.device),
            config.name_servers.len() as u8,
            config.settings(),
            now_ms,
        )?;
        if matches!(config.start_from, StartFrom::Last) {
            memory.link_start_at_end();
        }
        Ok(Self {
            memory,
            config,
            expansion: None,
            started_ms: now_ms,
            now_ms,
        })
    }

    /// Subscribes to a topic, or changes its filter. `tags` is `*`, or tags joined by `||`.
    ///
    /// A likely mistake, such as `a,b`, is refused. If a tag really is written so, begin with `||`.
    #[inline(always)]
    pub fn subscribe(&mut self, topic: &str, tags: &str) -> Result<(), Error> {
        let expression = crate::filter::parse(tags).map_err(|_| Error::BadFilter)?;
        crate::name::validate_topic(topic).map_err(|_| Error::BadTopic)?;
        let age_ms = self.now_ms - self.started_ms;
        let started = self.config.wall_clock_ms.unwrap_or(0);
        self.memory.subscribe(Subscription {
            topic,
            expression,
            sql: false,
            version: started.saturating_add_unsigned(age_ms),
        })
    }

    /// Does all that can be done without waiting, and returns the time at which to call again.
    /// Call it sooner when bytes arrive, and after any other call. Calling it more often is harmless.
    ///
    /// `now_ms` is in milliseconds from any origin, and must not wrap.
    #[inline(always)]
    pub fn poll(
        &mut self,
        now_ms: u64,
        network: &mut impl Network,
        handler: &mut impl Handler,
    ) -> u64 {
        self.now_ms = self.now_ms.max(now_ms);
        let expansion = self.expansion.as_mut().map(Expansion::reborrow);
        self.memory.poll(
            self.now_ms,
            self.config.for_poll(),
            network,
            handler,
            expansion,
        )
    }

    /// Gives the outcome of a message whose handler returned [`Outcome::Later`]. Another `Later` starts
    /// its [time-out](Config::answer_timeout_ms) again.
    ///
    /// Returns whether the answer counts. It does not if the message has had one, has timed out, or its
    /// queue was handed over or reset meanwhile. A handover waits up to 10 s for it.
    #[inline(always)]
    pub fn answer(&mut self, ticket: Ticket, outcome: Outcome) -> bool {
        let deadline = self.now_ms + u64::from(self.config.answer_timeout_ms);
        self.memory.answer(ticket, outcome, deadline)
    }

    /// Has compressed bodies expanded into `buffer`, which bounds their size. The features `zlib` and
    /// `lz4` choose the codecs. While it runs, zlib takes 11 KB of stack.
    #[cfg(any(feature = "zlib", feature = "lz4"))]
    #[inline(always)]
    pub fn expand_into(&mut self, buffer: &'a mut [u8]) {
        self.expansion = Some(Expansion::new(buffer));
    }

    /// Begins to leave: commit every queue, hand it over, tell the brokers and close the
    /// connections. Keep polling until [`has_left`](Self::has_left).
    #[inline(always)]
    pub fn leave(&mut self) {
        self.memory.leave();
    }

    /// Whether [`leave`](Self::leave) is complete.
    #[inline(always)]
    pub fn has_left(&self) -> bool {
        self.memory.has_left()
    }

    /// The queues that are ours now, those of the retry topic included.
    #[inline(always)]
    pub fn queues(&self) -> impl Iterator<Item = QueueStatus<'_>> {
        (0..self.memory.slots()).filter_map(|slot| self.memory.status(slot))
    }
}

impl fmt::Debug for Consumer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
