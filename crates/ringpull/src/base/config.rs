//! A consumer's settings, checked, as its threads read them.

use std::sync::Arc;
use std::time::Duration;

use ringpull_core::allocation::Strategy;
use ringpull_core::unstable::Settings;

use crate::api::consumer::QueueEvent;
use crate::handoff::message::Message;
use crate::transport::connection::Dialer;

/// How a pull loop waits for its sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// What `RINGPULL_DRIVER` names (`io_uring` or `epoll`). Without that, io_uring where it is
    /// allowed, and otherwise epoll, with one line in the log.
    #[default]
    Auto,
    /// glommio on io_uring. Starting fails where that is forbidden.
    IoUring,
    /// mio on epoll.
    Epoll,
}

pub(crate) type KeyFunction = Arc<dyn for<'a> Fn(&Message<'a>) -> Option<&'a [u8]> + Send + Sync>;
pub(crate) type Listener = Arc<dyn Fn(&QueueEvent) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) machine: Settings,
    pub(crate) name_servers: Vec<String>,
    pub(crate) namespace: String,
    pub(crate) dialer: Dialer,
    pub(crate) strategy: Arc<dyn Strategy + Send + Sync>,
    pub(crate) key_of: KeyFunction,
    pub(crate) listener: Option<Listener>,
    pub(crate) driver: Driver,
    /// One entry for each loop: its CPU, or `None` if it is not pinned.
    pub(crate) cores: Vec<Option<usize>>,
    /// Zero means inline.
    pub(crate) workers: usize,
    pub(crate) spin: Duration,
    pub(crate) memory_budget: usize,
    pub(crate) max_message_size: usize,
    pub(crate) consume_timeout: Duration,
    pub(crate) retries_start: bool,
    pub(crate) traces: bool,
    #[cfg(feature = "metrics")]
    pub(crate) metrics_interval: Option<Duration>,
}
