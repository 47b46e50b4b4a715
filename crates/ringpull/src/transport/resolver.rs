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

#[derive(Default)]
pub(super) struct Candidates {
    known: Vec<SocketAddr>,
    turn: usize,
    lookup: Option<JoinHandle<io::Result<Vec<SocketAddr>>>>,
}

impl Candidates {
    /// The address to try next, or `None` while the first look-up runs. Every attempt has the name
    /// looked up again for the one after it.
    pub(super) fn next(
        &mut self,
        address: &str,
        resolver: &Resolver,
    ) -> io::Result<Option<SocketAddr>> {
        let (host, port) = split_host_port(address).map_err(io::Error::other)?;
        if let Ok(ip) = host.parse::<IpAddr>() {
            return Ok(Some(SocketAddr::new(ip, port)));
        }
        let is_first = self.known.is_empty();
        if let Some(lookup) = self.lookup.take_if(|lookup| lookup.is_finished()) {
            match lookup
                .join()
                .unwrap_or_else(|_| Err(io::Error::other("the look-up panicked")))
            {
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
            self.lookup = Some(
                thread::Builder::new()
                    .name("ringpull-dns".into())
                    .spawn(move || resolver(&host, port))?,
            );
        }
        let next = self
            .turn
            .checked_rem(self.known.len())
            .map(|index| self.known[index]);
        self.turn += usize::from(next.is_some());
        Ok(next)
    }
}
