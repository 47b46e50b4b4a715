//! The control thread's connections: one to each name server, and one to each broker's replica.

use std::io;

use ringpull_core::unstable::group::{Body, Peer};
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{Header, Part};
use ringpull_core::unstable::{Group, Millis, NEVER};

use super::Control;
use super::operator::DirectRequest;
use crate::reactor::Net;
use crate::transport::address::explain_route_refusal;
use crate::transport::connection::Link;
use ringpull_core::unstable::Host;

/// The longest JSON token that is waited for.
const MAX_TOKEN_BYTES: usize = 1024 * 1024;
/// A flood from one peer must not keep the others waiting.
const READS_PER_TURN: usize = 4;

/// Who reads the present body.
enum Incoming {
    Group(Box<Body<Host>>),
    Record(DirectRequest),
}

pub(super) struct PeerLink {
    pub(super) link: Link,
    /// Why this name server's last answer on the connection was of no use.
    pub(super) refusal: Option<String>,
    body: Option<Incoming>,
    /// The bytes of that body that its reader has not taken yet.
    unread: Vec<u8>,
}

impl PeerLink {
    pub(super) fn new(address: &str) -> Self {
        Self {
            link: Link::new(address),
            refusal: None,
            body: None,
            unread: Vec::new(),
        }
    }
}

impl Control {
    /// Returns whether more is waiting.
    pub(super) fn read_links(&mut self, net: &mut dyn Net) -> bool {
        let (mut scratch, mut has_more) = (std::mem::take(&mut self.scratch), false);
        for peer in self.peers() {
            has_more |= (0..READS_PER_TURN).all(|_| {
                self.read_once(net, peer, &mut scratch)
                    .unwrap_or_else(|error| {
                        self.close_link(net, peer, &error);
                        false
                    })
            });
        }
        self.scratch = scratch;
        has_more
    }

    /// Returns when to be called again at the latest.
    pub(super) fn flush_links(&mut self, net: &mut dyn Net) -> Millis {
        let (now, mut next) = (self.effects.now, NEVER);
        for mut dropped in self.effects.dropped_links.drain(..) {
            dropped
                .link
                .close(net, &io::Error::other("the route changed"), now);
        }
        for peer in self.peers() {
            let Some(link) = self.effects.links.get_mut(&peer) else {
                continue;
            };
            next = next.min(
                link.link
                    .flush(net, &self.effects.dialer, now)
                    .unwrap_or_else(|error| {
                        self.close_link(net, peer, &error);
                        now
                    }),
            );
        }
        next
    }

    fn peers(&self) -> Vec<Peer> {
        self.effects.links.keys().copied().collect()
    }

    /// Returns whether there was anything to read.
    fn read_once(&mut self, net: &mut dyn Net, peer: Peer, scratch: &mut [u8]) -> io::Result<bool> {
        let Some(link) = self.effects.links.get_mut(&peer) else {
            return Ok(false);
        };
        let Some(len) = link.link.fill(net, scratch, scratch.len())? else {
            return Ok(false);
        };
        let (mut input, now) = (&scratch[..len], self.effects.now);
        while let Some(link) = self.effects.links.get_mut(&peer)
            && let Some((part, is_end)) = link.link.next_part(&mut input, now)?
        {
            let (mut body, mut unread) = (link.body.take(), std::mem::take(&mut link.unread));
            match (part, &mut body) {
                (Part::Header { header, body_len }, _) => {
                    body = self.handle_header(peer, &header, body_len)
                }
                (Part::Body(bytes), Some(Incoming::Record(_))) => unread.extend_from_slice(bytes),
                (Part::Body(bytes), Some(Incoming::Group(body))) => {
                    unread.extend_from_slice(bytes);
                    let mut rest = &unread[..];
                    self.group
                        .handle_body_part(body, &mut rest, &mut self.effects);
                    if rest.len() > MAX_TOKEN_BYTES {
                        return Err(io::Error::other("a JSON string exceeds 1 MiB"));
                    }
                    unread.drain(..unread.len() - rest.len());
                }
                (Part::Body(_), None) => {}
            }
            if let Some(body) = body.take_if(|_| is_end) {
                match body {
                    Incoming::Group(mut body) => {
                        self.group
                            .handle_body_end(now, &mut body, &mut self.effects)
                    }
                    Incoming::Record(request) => self.consume_directly(peer, request, &unread),
                }
            } else if let Some(link) = self.effects.links.get_mut(&peer) {
                (link.body, link.unread) = (body, unread);
            }
        }
        Ok(true)
    }

    fn handle_header(
        &mut self,
        peer: Peer,
        header: &Header<'_>,
        body_len: usize,
    ) -> Option<Incoming> {
        if !header.is_response() && !Group::<Host>::understands(header.code()) {
            return self
                .serve_operator(peer, header, body_len)
                .map(Incoming::Record);
        }
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        self.effects.remark = header.remark().chars().take(300).map(printable).collect();
        if let (Peer::NameServer(_), Some(link)) = (peer, self.effects.links.get_mut(&peer)) {
            link.refusal = match header.code() {
                response::SUCCESS | response::TOPIC_NOT_FOUND => None,
                code => Some(explain_route_refusal(code, &self.effects.remark)),
            };
            self.effects.remark = link.refusal.clone().unwrap_or_default();
        }
        let body = self
            .group
            .handle_header(self.effects.now, peer, header, &mut self.effects);
        body.map(|body| Incoming::Group(Box::new(body)))
    }

    fn close_link(&mut self, net: &mut dyn Net, peer: Peer, cause: &io::Error) {
        if let Some(link) = self.effects.links.get_mut(&peer) {
            link.link.close(net, cause, self.effects.now);
            (link.refusal, link.body, link.unread) = (None, None, Vec::new());
        }
        self.group.handle_disconnect(peer);
    }
}
