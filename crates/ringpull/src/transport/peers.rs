//! The table of an engine's connections to name servers and brokers, which changes with the routes.

use std::collections::BTreeMap;
use std::io;

use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::{Millis, NEVER};

use super::connection::{Dialer, Link};
use super::discovery::Discovery;
use crate::reactor::{Net, SocketId};

/// A link, with what its engine keeps beside it.
pub(crate) trait Contact {
    fn new(address: &str) -> Self;
    fn link(&self) -> &Link;
    /// Why the peer's last words were of no use. It explains more than the link's own error.
    fn complaint(&self) -> Option<&str>;
    fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis);
}

pub(crate) struct Peers<C> {
    contacts: BTreeMap<Peer, C>,
    /// Those whose addresses are no longer listed, to be closed at the next flush.
    dropped: Vec<C>,
    discovery: Option<Discovery>,
}

impl<C: Contact> Peers<C> {
    pub(crate) fn new(dialer: &Dialer, name_servers: &[String]) -> Self {
        let url = dialer.name_server_url.clone();
        let mut peers = Self {
            contacts: BTreeMap::new(),
            dropped: Vec::new(),
            discovery: url.map(|url| Discovery::new(url, name_servers.to_vec())),
        };
        peers.set_name_servers(name_servers);
        peers
    }

    fn set_name_servers(&mut self, addresses: &[String]) {
        let is_name_server = |peer: &Peer, _: &mut _| matches!(peer, Peer::NameServer(_));
        let former = self.contacts.extract_if(.., is_name_server);
        self.dropped.extend(former.map(|(_, contact)| contact));
        for (index, address) in (0..).zip(addresses) {
            self.set_address(Peer::NameServer(index), Some(address));
        }
    }

    /// Follows the URL that lists the name servers, if there is one. Returns their number if they
    /// have changed, and when to be called again.
    pub(crate) fn discover(&mut self, now: Millis, is_cut_off: bool) -> (Option<u8>, Millis) {
        let Some(discovery) = &mut self.discovery else {
            return (None, NEVER);
        };
        let (changed, next) = discovery.poll(now, is_cut_off);
        let changed = changed.map(<[String]>::to_vec);
        changed.iter().for_each(|it| self.set_name_servers(it));
        (changed.map(|addresses| addresses.len() as u8), next)
    }

    /// Gives a peer a new link, or none.
    pub(crate) fn set_address(&mut self, peer: Peer, address: Option<&str>) {
        self.dropped.extend(self.contacts.remove(&peer));
        self.contacts.extend(address.map(|it| (peer, C::new(it))));
    }

    pub(crate) fn get(&self, peer: Peer) -> Option<&C> {
        self.contacts.get(&peer)
    }

    pub(crate) fn get_mut(&mut self, peer: Peer) -> Option<&mut C> {
        self.contacts.get_mut(&peer)
    }

    pub(crate) fn get_or_add(&mut self, peer: Peer, address: &str) -> &mut C {
        self.contacts.entry(peer).or_insert_with(|| C::new(address))
    }

    pub(crate) fn contacts(&mut self) -> impl Iterator<Item = &mut C> {
        self.contacts.values_mut()
    }

    /// `None` for a link that has been dropped, and waits for `flush` to close it.
    pub(crate) fn of(&mut self, socket: SocketId) -> Option<(Peer, &mut C)> {
        let mut contacts = self.contacts.iter_mut();
        contacts.find_map(|(peer, it)| (it.link().socket() == Some(socket)).then_some((*peer, it)))
    }

    /// Returns the earliest of the times that `flush_one` gives. A link that fails is closed, and reported.
    pub(crate) fn flush(
        &mut self,
        (net, now): (&mut dyn Net, Millis),
        mut flush_one: impl FnMut(&mut C, &mut dyn Net) -> io::Result<Millis>,
        mut on_close: impl FnMut(Peer),
    ) -> Millis {
        for mut dropped in self.dropped.drain(..) {
            dropped.close(net, &io::Error::other("the route changed"), now);
        }
        let flush = |(peer, it): (&Peer, &mut C)| {
            flush_one(it, net).unwrap_or_else(|error| {
                it.close(net, &error, now);
                on_close(*peer);
                now
            })
        };
        self.contacts.iter_mut().map(flush).fold(NEVER, Millis::min)
    }

    pub(crate) fn address(&self, peer: Peer) -> String {
        let address = self.get(peer).map_or("", |it| it.link().address());
        address.escape_debug().to_string()
    }

    /// A peer's address, and why it has not answered.
    pub(crate) fn describe(&self, peer: Peer) -> String {
        let Some(contact) = self.get(peer) else {
            return "it left the route".to_owned();
        };
        let cause = contact.complaint().unwrap_or(contact.link().last_error());
        format!("{}: {cause}", self.address(peer))
    }

    pub(crate) fn describe_name_servers(&self) -> String {
        let servers = (self.contacts.keys()).filter(|it| matches!(it, Peer::NameServer(_)));
        let stale = self.discovery.as_ref().and_then(Discovery::failure);
        let causes = servers.map(|&peer| self.describe(peer));
        Vec::from_iter(causes.chain(stale.map(str::to_owned))).join("; ")
    }
}
