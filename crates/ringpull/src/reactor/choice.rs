//! The reactor of a loop that has its thread to itself, as the user's [`Driver`] asks for it.

use std::fs::File;
use std::time::Instant;

use super::Engine;
use super::epoll::Epoll;
use super::uring::reactor::Uring;
use super::uring::ring::Level;
use super::uring::threads::Host;
use crate::base::config::Driver;
use crate::base::error::{Error, failed};

pub(crate) enum Reactor {
    Uring(Box<Uring>),
    Epoll(Epoll),
}

impl Reactor {
    /// Of several loops, only the one that `is_first` logs that it falls back.
    pub(crate) fn new(
        driver: Driver,
        host: &mut Host,
        doorbell: File,
        is_first: bool,
    ) -> Result<Self, Error> {
        match (driver != Driver::Epoll).then(|| host.reactor(&doorbell, Level::Deferred)) {
            Some(Ok(reactor)) => return Ok(Self::Uring(Box::new(reactor))),
            Some(Err(reason)) if driver == Driver::IoUring => {
                return Err(Error::IoUring(format!("{reason}; choose the epoll driver")));
            }
            Some(Err(reason)) if is_first => {
                tracing::info!("using epoll, since io_uring cannot be used: {reason}");
            }
            _ => {}
        }
        Epoll::new(doorbell).map(Self::Epoll).map_err(failed)
    }

    /// Runs the engine to its end.
    pub(crate) fn run(
        self,
        host: &mut Host,
        engine: &mut dyn Engine,
        epoch: Instant,
    ) -> Result<(), Error> {
        match self {
            Self::Uring(reactor) => host.run(async { reactor.run(engine, epoch) }),
            Self::Epoll(reactor) => reactor.run(engine, epoch),
        }
        .map_err(failed)
    }
}
