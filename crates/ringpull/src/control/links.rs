//! The control thread's connections: one to each name server, and one to each broker's replica.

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
use crate::transport::peers::{Contact, Peers};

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
    pub(super) peers: Peers<PeerLink>,
}

impl Links {
    pub(super) fn new(dialer: Dialer, config: &Arc<Config>) -> Self {
        Self {
            peers: Peers::new(&dialer, &config.name_servers),
            config: config.clone(),
            dialer,
        }
    }

    /// Tells the group of new name servers. Returns when to be called again.
    pub(super) fn discover(&mut self, group: &mut Group<Host>, now: Millis) -> Millis {
        let (changed, next) = self.peers.discover(now, group.is_cut_off());
        if let Some(count) = changed {
            group.handle_name_servers(count);
        }
        next
    }

    pub(super) fn set_credentials(&mut self, credentials: Credentials) {
        self.dialer.credentials = Some(credentials);
    }

    pub(super) fn send(
        &mut self,
        peer: Peer,
        broker: &str,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let link = &mut self.peers.get_mut(peer).ok_or(Unsent)?.link;
        link.send_for(broker, &self.dialer, opaque, request)
            .map(drop)
    }

    /// A request that was sent at `since` has timed out.
    pub(super) fn suspect(&mut self, peer: Peer, since: Millis) {
        let Some(PeerLink { link, scout, .. }) = self.peers.get_mut(peer) else {
            return;
        };
        if !matches!(peer, Peer::Broker(..)) || link.socket().is_none() {
            link.suspect(since);
        } else if link.seems_dead(since) {
            scout.get_or_insert_with(|| Scout::new(link.address(), since));
        }
    }

    pub(super) fn scout_of(&mut self, socket: SocketId) -> Option<&mut Scout> {
        let mut scouts = self.peers.contacts().filter_map(|it| it.scout.as_mut());
        scouts.find(|scout| scout.has_socket(socket))
    }

    /// Returns when to be called again at the latest. A link that fails is closed, and reported.
    pub(super) fn flush(
        &mut self,
        net: &mut dyn Net,
        now: Millis,
        on_close: impl FnMut(Peer),
    ) -> Millis {
        let group = &self.config.identity.group;
        let question = (
            &Request::Members { group },
            self.config.machine.request_timeout_ms,
        );
        let flush = |it: &mut PeerLink, net: &mut dyn Net| {
            let scout = it.scout.as_mut();
            let scouting = scout
                .and_then(|scout| scout.poll(&mut it.link, (net, &self.dialer), question, now));
            it.scout.take_if(|_| scouting.is_none());
            let next = it.link.flush(net, &self.dialer, now)?;
            Ok(next.min(scouting.unwrap_or(NEVER)))
        };
        self.peers.flush((net, now), flush, on_close)
    }
}

impl Contact for PeerLink {
    fn new(address: &str) -> Self {
        Self {
            link: Link::new(address),
            refusal: None,
            body: None,
            scout: None,
        }
    }

    fn link(&self) -> &Link {
        &self.link
    }

    fn complaint(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) {
        self.link.close(net, cause, now);
        self.scout.iter_mut().for_each(|it| it.close(net, now));
        (self.refusal, self.body, self.scout) = (None, None, None);
    }
}
