//! One place to wait for the end of a run, be it a signal or the work's own decision.

use std::{
    io, process,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
    low_level::emulate_default_handler,
};

use crate::{log, meter};

/// For work that only reads: a signal ends the process with success, between two writes to stdout.
pub(crate) fn exit_on_signals() -> anyhow::Result<()> {
    let stop = Stop::on_signals()?;
    let exit = move || {
        while !stop.wait(Duration::from_secs(3600)) {}
        meter::clear();
        log::note("interrupted");
        let _whole_lines = io::stdout().lock();
        process::exit(0)
    };
    (thread::Builder::new().spawn(exit).map(drop)).context("cannot start a thread")
}

/// Holds the time of the first request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stop(Arc<(Mutex<Option<Instant>>, Condvar)>);

impl Stop {
    /// The first SIGINT or SIGTERM requests a stop. The second kills the process.
    pub(crate) fn on_signals() -> anyhow::Result<Self> {
        let stop = Self::default();
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot catch signals")?;
        let requester = stop.clone();
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || {
                let mut signals = signals.forever();
                signals.next();
                requester.request();
                signals.next().map(emulate_default_handler)
            })
            .context("cannot start a thread")?;
        Ok(stop)
    }

    pub(crate) fn request(&self) {
        let (requested, changed) = &*self.0;
        let mut requested = requested.lock().unwrap_or_else(PoisonError::into_inner);
        requested.get_or_insert_with(Instant::now);
        changed.notify_all();
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.requested_at().is_some()
    }

    pub(crate) fn requested_at(&self) -> Option<Instant> {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits at most `timeout`, and tells whether a stop was requested.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        let (requested, changed) = &*self.0;
        let guard = requested.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = changed.wait_timeout_while(guard, timeout, |requested| requested.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.is_some()
    }
}
