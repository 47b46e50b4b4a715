//! The addresses behind a host name, looked up on another thread and tried in turn.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::transport::address::split_host_port;

/// Looks a host and port up. It may block.
pub(crate) type Resolver = Arc<dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

pub(crate) fn system_resolver() -> Resolver {
    Arc::new(|host, port| Ok((host, port).to_socket_addrs()?.collect()))
}

/// The addresses of one host.
#[derive(Default)]
pub(super) struct Candidates {
    known: Vec<SocketAddr>,
    turn: usize,
    lookup: Option<JoinHandle<io::Result<Vec<SocketAddr>>>>,
}

impl Candidates {
    /// How many addresses there are, or 0 while the first look-up runs. A name may come to stand
    /// for other addresses, so each later call has it looked up again, for the attempt after.
    pub(super) fn refresh(&mut self, address: &str, resolver: &Resolver) -> io::Result<usize> {
        let (host, port) = split_host_port(address).map_err(io::Error::other)?;
        if let Ok(ip) = host.parse::<IpAddr>() {
            self.known = vec![SocketAddr::new(ip, port)];
            return Ok(1);
        }
        let is_first = self.known.is_empty();
        if let Some(lookup) = self.lookup.take_if(|lookup| lookup.is_finished()) {
            let panicked = |_| Err(io::Error::other("the look-up panicked"));
            match lookup.join().unwrap_or_else(panicked) {
                Ok(found) if !found.is_empty() => {
                    // Resolvers rotate their answers, which would defeat taking turns.
                    self.known = found;
                    self.known.sort_unstable();
                }
                Ok(_) if is_first => return Err(io::Error::other("the name has no address")),
                Err(error) if is_first => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        if self.lookup.is_none() && is_first == self.known.is_empty() {
            let (resolver, host) = (resolver.clone(), host.to_owned());
            let thread = thread::Builder::new().name("ringpull-dns".into());
            self.lookup = Some(thread.spawn(move || resolver(&host, port))?);
        }
        Ok(self.known.len())
    }

    /// The address to try next. There must be one.
    pub(super) fn next(&mut self) -> SocketAddr {
        self.turn += 1;
        self.known[(self.turn - 1) % self.known.len()]
    }
}
