//! A producer's connections: one to each name server and to each master that it has had to ask.

use std::io;

use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::send::{Attempt, Payload, Unwritten};
use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::{MASTER, Millis, Unsent};

use crate::reactor::Net;
use crate::transport::codec::Security;
use crate::transport::connection::{Dialer, Link};
use crate::transport::credentials::Credentials;
use crate::transport::peers::{Contact, Peers};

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

impl Contact for PeerLink {
    fn new(address: &str) -> Self {
        Self {
            link: Link::new(address),
            has_written: false,
            complaint: None,
            route: None,
        }
    }

    fn link(&self) -> &Link {
        &self.link
    }

    fn complaint(&self) -> Option<&str> {
        self.complaint.as_deref()
    }

    fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) {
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
    pub(super) peers: Peers<PeerLink>,
}

impl Links {
    pub(super) fn new(dialer: Dialer, name_servers: &[String]) -> Self {
        let peers = Peers::new(&dialer, name_servers);
        Self { dialer, peers }
    }

    pub(super) fn set_credentials(&mut self, credentials: Credentials) {
        self.dialer.credentials = Some(credentials);
    }

    pub(super) fn ask_route(&mut self, peer: Peer, opaque: i32, topic: &str) -> Result<(), Unsent> {
        let link = &mut self.peers.get_mut(peer).ok_or(Unsent)?.link;
        (link.send(&self.dialer, Some(opaque), &Request::Route { topic })).map(drop)
    }

    pub(super) fn send(
        &mut self,
        attempt: &Attempt<'_>,
        payload: Payload<'_>,
    ) -> Result<(), Unwritten> {
        let master = Peer::Broker(attempt.broker, MASTER);
        let it = self.peers.get_or_add(master, attempt.address);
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
        self.peers.get(peer).is_none_or(|it| it.has_written)
    }

    /// Returns when to be called again at the latest. A link that fails is closed, and reported.
    pub(super) fn flush(
        &mut self,
        net: &mut dyn Net,
        now: Millis,
        on_close: impl FnMut(Peer),
    ) -> Millis {
        let flush = |it: &mut PeerLink, net: &mut dyn Net| it.link.flush(net, &self.dialer, now);
        self.peers.flush((net, now), flush, on_close)
    }
}
