//! A producer's connections: one to each name server and to each master that it has had to ask.

use std::collections::BTreeMap;
use std::io;

use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::send::{Attempt, Payload, Unwritten};
use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::{MASTER, Millis, NEVER, Unsent};

use crate::reactor::{Net, SocketId};
use crate::transport::codec::Security;
use crate::transport::connection::{Dialer, Link};
use crate::transport::credentials::Credentials;
use crate::transport::discovery::Discovery;

pub(super) struct PeerLink {
    pub(super) link: Link,
    /// Whether a request may have reached the peer on the latest connection.
    has_written: bool,
    /// What the peer last said that answered nothing, or was of no use. A proxy tells in that way
    /// that it cannot reach a broker.
    pub(super) complaint: Option<String>,
    /// The `opaque` of the route that is arriving, and its body so far.
    pub(super) route: Option<(i32, Vec<u8>)>,
}

impl PeerLink {
    fn new(address: &str) -> Self {
        Self {
            link: Link::new(address),
            has_written: false,
            complaint: None,
            route: None,
        }
    }

    pub(super) fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) {
        let never_opened = self.link.socket().is_none()
            || cause.kind() == io::ErrorKind::ConnectionRefused
            || self.link.codec().security() == Security::Handshaking;
        self.has_written &= !never_opened;
        self.link.close(net, cause, now);
        (self.complaint, self.route) = (None, None);
    }
}

pub(super) struct Links {
    dialer: Dialer,
    links: BTreeMap<Peer, PeerLink>,
    /// Links to addresses that are no longer listed, to be closed at the next flush.
    dropped: Vec<PeerLink>,
    discovery: Option<Discovery>,
}

impl Links {
    pub(super) fn new(dialer: Dialer, name_servers: &[String]) -> Self {
        let url = dialer.name_server_url.clone();
        let mut links = Self {
            discovery: url.map(|url| Discovery::new(url, name_servers.to_vec())),
            dialer,
            links: BTreeMap::new(),
            dropped: Vec::new(),
        };
        links.set_name_servers(name_servers);
        links
    }

    fn set_name_servers(&mut self, addresses: &[String]) {
        let is_name_server = |peer: &Peer, _: &mut _| matches!(peer, Peer::NameServer(_));
        (self.dropped).extend(self.links.extract_if(.., is_name_server).map(|it| it.1));
        for (index, address) in (0..).zip(addresses) {
            (self.links).insert(Peer::NameServer(index), PeerLink::new(address));
        }
    }

    /// Follows the URL that lists the name servers, if there is one. Returns their number if they
    /// have changed, and when to be called again.
    pub(super) fn discover(&mut self, now: Millis, is_cut_off: bool) -> (Option<u8>, Millis) {
        let Some(discovery) = &mut self.discovery else {
            return (None, NEVER);
        };
        let (changed, next) = discovery.poll(now, is_cut_off);
        let changed = changed.map(<[String]>::to_vec);
        changed.iter().for_each(|it| self.set_name_servers(it));
        (changed.map(|addresses| addresses.len() as u8), next)
    }

    pub(super) fn set_credentials(&mut self, credentials: Credentials) {
        self.dialer.credentials = Some(credentials);
    }

    pub(super) fn get(&mut self, peer: Peer) -> Option<&mut PeerLink> {
        self.links.get_mut(&peer)
    }

    /// `None` for a link that has been dropped, and waits for `flush` to close it.
    pub(super) fn of(&mut self, socket: SocketId) -> Option<(Peer, &mut PeerLink)> {
        let mut links = self.links.iter_mut();
        links.find_map(|(peer, it)| (it.link.socket() == Some(socket)).then_some((*peer, it)))
    }

    pub(super) fn ask_route(&mut self, peer: Peer, opaque: i32, topic: &str) -> Result<(), Unsent> {
        let link = &mut self.links.get_mut(&peer).ok_or(Unsent)?.link;
        (link.send(&self.dialer, Some(opaque), &Request::Route { topic })).map(drop)
    }

    pub(super) fn send(
        &mut self,
        attempt: &Attempt<'_>,
        payload: Payload<'_>,
    ) -> Result<(), Unwritten> {
        let known = self.links.entry(Peer::Broker(attempt.broker, MASTER));
        let it = known.or_insert_with(|| PeerLink::new(attempt.address));
        let output = it.link.output().ok_or(Unwritten::Busy)?;
        let encoded =
            (self.dialer).with_envelope(attempt.broker_name, Some(attempt.opaque), |envelope| {
                payload.encode(attempt, envelope, output)
            });
        it.has_written |= encoded.is_ok();
        encoded.map_err(|_| Unwritten::TooLarge)
    }

    /// Of a link that has been dropped, nothing is known.
    pub(super) fn has_written(&self, peer: Peer) -> bool {
        self.links.get(&peer).is_none_or(|it| it.has_written)
    }

    pub(super) fn drop_link(&mut self, peer: Peer) {
        self.dropped.extend(self.links.remove(&peer));
    }

    /// Returns when to be called again at the latest. A link that fails is closed, and reported.
    pub(super) fn flush(
        &mut self,
        net: &mut dyn Net,
        now: Millis,
        mut on_close: impl FnMut(Peer),
    ) -> Millis {
        for mut dropped in self.dropped.drain(..) {
            dropped.close(net, &io::Error::other("the route changed"), now);
        }
        let flush = |(peer, it): (&Peer, &mut PeerLink)| {
            let flushed = it.link.flush(net, &self.dialer, now);
            flushed.unwrap_or_else(|error| {
                it.close(net, &error, now);
                on_close(*peer);
                now
            })
        };
        self.links.iter_mut().map(flush).fold(NEVER, Millis::min)
    }

    /// A peer's address, and why it has not answered.
    pub(super) fn describe(&self, peer: Peer) -> String {
        let Some(PeerLink {
            link, complaint, ..
        }) = self.links.get(&peer)
        else {
            return "it left the route".to_owned();
        };
        let cause = complaint.as_deref().unwrap_or(link.last_error());
        format!("{}: {cause}", link.address().escape_debug())
    }

    pub(super) fn describe_name_servers(&self) -> String {
        let servers = (self.links.keys()).filter(|it| matches!(it, Peer::NameServer(_)));
        let stale = self.discovery.as_ref().and_then(Discovery::failure);
        let causes = servers.map(|&peer| self.describe(peer));
        Vec::from_iter(causes.chain(stale.map(str::to_owned))).join("; ")
    }
}
