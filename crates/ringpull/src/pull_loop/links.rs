//! A loop's connections: one to each replica of each broker.

use std::io;

use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::{Millis, Replicas, Unsent};

use super::incoming::Incoming;
use crate::reactor::{Net, SocketId};
use crate::transport::connection::{Dialer, Link};
use crate::transport::credentials::Credentials;

pub(super) struct BrokerLink {
    pub(super) broker: u16,
    pub(super) replica: u8,
    pub(super) link: Link,
    pub(super) incoming: Incoming,
}

pub(super) struct Links {
    dialer: Dialer,
    /// Sorted by broker and replica.
    links: Vec<BrokerLink>,
}

impl Links {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            links: Vec::new(),
        }
    }

    pub(super) fn set_credentials(&mut self, credentials: Credentials) {
        self.dialer.credentials = Some(credentials);
    }

    pub(super) fn len(&self) -> usize {
        self.links.len()
    }

    pub(super) fn at(&mut self, index: usize) -> &mut BrokerLink {
        &mut self.links[index]
    }

    /// The index of a replica's link, or else the place where it belongs.
    pub(super) fn find(&self, broker: u16, replica: u8) -> Result<usize, usize> {
        self.links
            .binary_search_by_key(&(broker, replica), |it| (it.broker, it.replica))
    }

    pub(super) fn index_of(&self, socket: SocketId) -> usize {
        let index = self
            .links
            .iter()
            .position(|it| it.link.socket() == Some(socket));
        index.expect("a link closes its socket before it goes")
    }

    /// Gives a replica a new link, or none. Its old one must be closed.
    pub(super) fn set_address(&mut self, broker: u16, replica: u8, address: Option<&str>) {
        let place = self
            .find(broker, replica)
            .map_or_else(|it| it..it, |it| it..it + 1);
        let link = address.map(|address| BrokerLink {
            broker,
            replica,
            link: Link::new(address),
            incoming: Incoming::default(),
        });
        self.links.splice(place, link);
    }

    pub(super) fn send(
        &mut self,
        broker: u16,
        replica: u8,
        opaque: i32,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let index = self.find(broker, replica).map_err(|_| Unsent)?;
        self.links[index]
            .link
            .send(&self.dialer, Some(opaque), request)
    }

    /// Returns when to be called again at the latest. After an error the caller closes the link.
    pub(super) fn flush(
        &mut self,
        index: usize,
        net: &mut dyn Net,
        now: Millis,
    ) -> io::Result<Millis> {
        let BrokerLink { link, incoming, .. } = &mut self.links[index];
        if incoming.deadline() <= now {
            return Err(io::Error::other("a reply stopped halfway"));
        }
        Ok(link.flush(net, &self.dialer, now)?.min(incoming.deadline()))
    }

    pub(super) fn replicas(&self, broker: u16) -> Replicas {
        self.of(broker).map(|it| it.replica).collect()
    }

    /// Each of a broker's addresses, and why it has not answered.
    pub(super) fn describe(&self, broker: u16) -> String {
        let describe =
            |link: &Link| format!("{}: {}", link.address().escape_debug(), link.last_error());
        Vec::from_iter(self.of(broker).map(|it| describe(&it.link))).join("; ")
    }

    fn of(&self, broker: u16) -> impl Iterator<Item = &BrokerLink> {
        let first = self.links.partition_point(|it| it.broker < broker);
        self.links[first..]
            .iter()
            .take_while(move |it| it.broker == broker)
    }
}
