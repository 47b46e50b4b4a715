//! The control thread's connections: one to each name server, and one to each broker's replica.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use ringpull_core::unstable::group::{Body, Peer};
use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::{Group, Host, Millis, NEVER, Unsent};

use super::scout::Scout;
use crate::base::config::Config;
use crate::reactor::{Net, SocketId};
use crate::transport::connection::{Dialer, Link};
use crate::transport::credentials::Credentials;
use crate::transport::discovery::Discovery;

/// An operator's request to consume one message, whose record is still coming.
pub(super) struct DirectRequest {
    pub(super) opaque: i32,
    pub(super) broker: String,
}

/// Who reads the body that is arriving.
pub(super) enum BodyReader {
    Group(Box<Body<Host>>),
    Record(DirectRequest),
}

pub(super) struct PeerLink {
    pub(super) link: Link,
    /// Why the last answer of this name server or proxy was of no use.
    pub(super) refusal: Option<String>,
    /// The reader of the present body, and the bytes that it has not taken yet.
    pub(super) body: Option<(BodyReader, Vec<u8>)>,
    scout: Option<Scout>,
}

pub(super) struct Links {
    config: Arc<Config>,
    dialer: Dialer,
    links: BTreeMap<Peer, PeerLink>,
    /// Links to addresses that left the route, to be closed at the next flush.
    dropped: Vec<PeerLink>,
    discovery: Option<Discovery>,
}

impl Links {
    pub(super) fn new(dialer: Dialer, config: &Arc<Config>) -> Self {
        let url = dialer.name_server_url.clone();
        let mut links = Self {
            discovery: url.map(|url| Discovery::new(url, config.name_servers.clone())),
            config: config.clone(),
            dialer,
            links: BTreeMap::new(),
            dropped: Vec::new(),
        };
        links.set_name_servers(&config.name_servers);
        links
    }

    fn set_name_servers(&mut self, addresses: &[String]) {
        let is_name_server = |peer: &Peer, _: &mut _| matches!(peer, Peer::NameServer(_));
        let former = self.links.extract_if(.., is_name_server);
        self.dropped.extend(former.map(|(_, link)| link));
        for (index, address) in (0..).zip(addresses) {
            self.set_address(Peer::NameServer(index), Some(address));
        }
    }

    /// Follows the URL that lists the name servers, if there is one. Returns when to be called again.
    pub(super) fn discover(&mut self, group: &mut Group<Host>, now: Millis) -> Millis {
        let Some(discovery) = &mut self.discovery else {
            return NEVER;
        };
        let (changed, next) = discovery.poll(now, group.is_cut_off());
        if let Some(addresses) = changed.map(<[String]>::to_vec) {
            self.set_name_servers(&addresses);
            group.handle_name_servers(addresses.len() as u8);
        }
        next
    }

    pub(super) fn set_credentials(&mut self, credentials: Credentials) {
        self.dialer.credentials = Some(credentials);
    }

    /// Gives a peer a new link, or none.
    pub(super) fn set_address(&mut self, peer: Peer, address: Option<&str>) {
        self.dropped.extend(self.links.remove(&peer));
        let link = address.map(|address| PeerLink {
            link: Link::new(address),
            refusal: None,
            body: None,
            scout: None,
        });
        self.links.extend(link.map(|link| (peer, link)));
    }

    pub(super) fn get(&mut self, peer: Peer) -> Option<&mut PeerLink> {
        self.links.get_mut(&peer)
    }

    /// `None` for a link that has left the route, and waits for `flush` to close it.
    pub(super) fn of(&mut self, socket: SocketId) -> Option<(Peer, &mut PeerLink)> {
        let mut links = self.links.iter_mut();
        links.find_map(|(peer, it)| (it.link.socket() == Some(socket)).then_some((*peer, it)))
    }

    pub(super) fn send(
        &mut self,
        peer: Peer,
        broker: &str,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let link = &mut self.links.get_mut(&peer).ok_or(Unsent)?.link;
        link.send_for(broker, &self.dialer, opaque, request)
            .map(drop)
    }

    /// A request that was sent at `since` has timed out.
    pub(super) fn suspect(&mut self, peer: Peer, since: Millis) {
        let Some(PeerLink { link, scout, .. }) = self.links.get_mut(&peer) else {
            return;
        };
        if !matches!(peer, Peer::Broker(..)) || link.socket().is_none() {
            link.suspect(since);
        } else if link.seems_dead(since) {
            scout.get_or_insert_with(|| Scout::new(link.address(), since));
        }
    }

    pub(super) fn scout_of(&mut self, socket: SocketId) -> Option<&mut Scout> {
        let mut scouts = self.links.values_mut().filter_map(|it| it.scout.as_mut());
        scouts.find(|scout| scout.has_socket(socket))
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
        let group = &self.config.identity.group;
        let question = (
            &Request::Members { group },
            self.config.machine.request_timeout_ms,
        );
        let flush = |(peer, it): (&Peer, &mut PeerLink)| {
            let scout = it.scout.as_mut();
            let scouting = scout
                .and_then(|scout| scout.poll(&mut it.link, (net, &self.dialer), question, now));
            it.scout.take_if(|_| scouting.is_none());
            let next = it
                .link
                .flush(net, &self.dialer, now)
                .unwrap_or_else(|error| {
                    it.close(net, &error, now);
                    on_close(*peer);
                    now
                });
            next.min(scouting.unwrap_or(NEVER))
        };
        self.links.iter_mut().map(flush).fold(NEVER, Millis::min)
    }

    pub(super) fn address(&self, peer: Peer) -> String {
        let address = self.links.get(&peer).map_or("", |it| it.link.address());
        address.escape_debug().to_string()
    }

    /// A peer's address, and why it has not answered.
    pub(super) fn describe(&self, peer: Peer) -> String {
        let cause = self.links.get(&peer).map_or("it left the route", |it| {
            it.refusal.as_deref().unwrap_or(it.link.last_error())
        });
        format!("{}: {cause}", self.address(peer))
    }

    pub(super) fn describe_name_servers(&self) -> String {
        let servers = self
            .links
            .keys()
            .filter(|it| matches!(it, Peer::NameServer(_)));
        let mut causes = Vec::from_iter(servers.map(|&peer| self.describe(peer)));
        let failure = self.discovery.as_ref().and_then(Discovery::failure);
        causes.extend(failure.map(str::to_owned));
        causes.join("; ")
    }
}

impl PeerLink {
    pub(super) fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) {
        self.link.close(net, cause, now);
        self.scout.iter_mut().for_each(|it| it.close(net, now));
        (self.refusal, self.body, self.scout) = (None, None, None);
    }
}
