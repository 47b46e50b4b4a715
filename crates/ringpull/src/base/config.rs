//! A consumer's settings, checked, as its threads read them.

use std::time::Duration;

use ringpull_core::Mode;
use ringpull_core::unstable::{Identity, Settings};

use super::subscription::Subscription;

/// How a pull loop waits for its sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// What `RINGPULL_DRIVER` names (`io_uring` or `epoll`). Without that, io_uring where it is
    /// allowed, and otherwise epoll, with one line in the log.
    #[default]
    Auto,
    /// io_uring, on a glommio executor. Starting fails where that is forbidden.
    IoUring,
    /// mio on epoll.
    Epoll,
}

/// What `Options::check` makes of a builder. Every value is within its bounds, and every name has
/// its namespace. Nothing writes it once threads run.
pub(crate) struct Config {
    /// The settings that the core's machines read.
    pub(crate) machine: Settings,
    pub(crate) identity: Identity<String>,
    /// Those that the consumer starts with.
    pub(crate) subscriptions: Vec<Subscription>,
    /// One `host:port` each, as they were at the start.
    pub(crate) name_servers: Vec<String>,
    pub(crate) namespace: String,
    pub(crate) driver: Driver,
    /// One entry for each loop: its CPU, or `None` if it is not pinned.
    pub(crate) cores: Vec<Option<usize>>,
    /// How many workers there are, or `None` if handlers run inline, on the loops. With async
    /// handlers on the loops, it is how many of their calls run at once on each.
    pub(crate) workers: Option<usize>,
    pub(crate) spin: Duration,
    pub(crate) memory_budget: usize,
    pub(crate) max_message_size: usize,
    pub(crate) consume_timeout: Duration,
    pub(crate) mode: Mode,
    /// How long a broker hides a popped message.
    pub(crate) invisible_ms: u32,
    pub(crate) retries_start: bool,
    pub(crate) traces: bool,
}
