//! Setting up a mock.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use crate::{
    Mock,
    model::{Model, Settings},
    server::{self, Server},
};

/// Settings for a [`Mock`].
///
/// ```
/// use std::time::Duration;
///
/// let mock = ringpull_mock::Mock::builder()
///     .brokers(2)
///     .retry_delay(Duration::from_millis(10))
///     .start()?;
/// mock.create_topic("orders", 4)?;
/// assert_eq!(mock.end_offsets("orders").len(), 8);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    address: SocketAddr,
    brokers: usize,
    is_behind_proxy: bool,
    settings: Settings,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            brokers: 1,
            is_behind_proxy: false,
            settings: Settings::default(),
        }
    }

    /// Where the name server listens. The default is a free port on 127.0.0.1.
    ///
    /// Brokers take free ports at the same IP address. If that is 0.0.0.0, routes name 127.0.0.1.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.address = address;
        self
    }

    /// How many brokers to run, from `broker-a` to `broker-z`. The default is one.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    /// Puts a proxy like Apache's before the brokers. [`Mock::name_server`] is then its address.
    ///
    /// Like the real one it sends no notices, drops replies that queue up, and keeps each route for
    /// `route_cache`, where the real one takes 20 s. That delays a new group's first retry.
    pub fn behind_proxy(mut self, route_cache: Duration) -> Self {
        (self.is_behind_proxy, self.settings.proxy_cache_ms) = (true, crate::millis(route_cache));
        self
    }

    /// How long a retried message waits, whatever its delay level. The default is 100 ms.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.settings.retry_delay_ms = Some(crate::millis(delay));
        self
    }

    /// How much each broker stores before it deletes its oldest messages, read or not. The default
    /// is 256 MiB. A message costs about 220 bytes beside its topic, body and properties.
    pub fn retention_bytes(mut self, bytes: usize) -> Self {
        self.settings.retention_bytes = bytes;
        self
    }

    /// The most messages in one pull reply. The default is 32, as for a real broker's
    /// `maxTransferCountOnMessageInMemory`.
    pub fn max_pull_messages(mut self, count: u32) -> Self {
        self.settings.max_pull_messages = count;
        self
    }

    /// Changes any of the model's settings.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Starts the servers. They accept connections as soon as this returns.
    pub fn start(self) -> io::Result<Mock> {
        if self.brokers > 26 {
            let cause = format!("a mock runs at most 26 brokers, not {}", self.brokers);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let poll = mio::Poll::new()?;
        let mut server = Server::new(Model::new(self.settings), &poll)?;
        let name_server = match self.is_behind_proxy {
            true => server.listen(self.address, Model::add_proxy)?,
            false => server.listen(self.address, Model::add_name_server)?,
        };
        let free_port = SocketAddr::new(self.address.ip(), 0);
        for letter in ('a'..='z').take(self.brokers) {
            let name = format!("broker-{letter}");
            server.listen(free_port, |model, at| model.add_broker(&name, 0, at))?;
        }
        let server = Arc::new(Mutex::new(server));
        let shared = server.clone();
        let thread = thread::Builder::new()
            .name("ringpull-mock".to_owned())
            .spawn(move || server::run(&shared, poll))?;
        Ok(Mock {
            server,
            name_server,
            free_port,
            thread: Some(thread),
        })
    }
}
