//! The control thread's connections: one to each name server, and one to each broker's replica.

use std::io;

use ringpull_core::unstable::group::{Body, Peer};
use ringpull_core::unstable::wire::Header;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::{Group, Host, Millis, NEVER};

use super::Control;
use super::operator::DirectRequest;
use crate::reactor::{Net, SocketId};
use crate::transport::address::explain_route_refusal;
use crate::transport::codec::{Headers, Piece};
use crate::transport::connection::Link;

/// The longest JSON token that is waited for.
const MAX_TOKEN_BYTES: usize = 1024 * 1024;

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
    pub(super) fn receive(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<()> {
        let Some((_, link)) = self.link_of(socket) else {
            return Ok(());
        };
        let (mut codec, now) = (link.link.lend_codec(), self.effects.now);
        let decoded = codec.decode(bytes, Headers::Full, |piece| self.take_piece(socket, piece));
        if let Some((_, link)) = self.link_of(socket) {
            link.link.return_codec(codec, now);
        }
        decoded
    }

    pub(super) fn close_socket(&mut self, net: &mut dyn Net, socket: SocketId, cause: &io::Error) {
        if let Some((peer, _)) = self.link_of(socket) {
            self.close_link(net, peer, cause);
        }
    }

    /// Any frame may change a route, and so drop a link. Its socket stays until `flush_links`.
    fn link_of(&mut self, socket: SocketId) -> Option<(Peer, &mut PeerLink)> {
        let mut links = self.effects.links.iter_mut();
        links.find_map(|(peer, link)| (link.link.socket() == Some(socket)).then_some((*peer, link)))
    }

    /// Returns when to be called again at the latest.
    pub(super) fn flush_links(&mut self, net: &mut dyn Net) -> Millis {
        let (now, mut next) = (self.effects.now, NEVER);
        for mut dropped in self.effects.dropped_links.drain(..) {
            dropped
                .link
                .close(net, &io::Error::other("the route changed"), now);
        }
        for peer in Vec::from_iter(self.effects.links.keys().copied()) {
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

    fn take_piece(&mut self, socket: SocketId, piece: Piece<'_>) -> io::Result<()> {
        let Some((peer, link)) = self.link_of(socket) else {
            return Ok(());
        };
        let (body, mut unread) = (link.body.take(), std::mem::take(&mut link.unread));
        let body = match (piece, body) {
            (Piece::Header(header, body_len), _) => self.handle_header(peer, header, body_len),
            (Piece::Body(bytes), Some(mut body)) => {
                unread.extend_from_slice(bytes);
                if let Incoming::Group(body) = &mut body {
                    let mut rest = &unread[..];
                    (self.group).handle_body_part(body, &mut rest, &mut self.effects);
                    if rest.len() > MAX_TOKEN_BYTES {
                        return Err(io::Error::other("a JSON string exceeds 1 MiB"));
                    }
                    unread.drain(..unread.len() - rest.len());
                }
                Some(body)
            }
            (Piece::End, Some(Incoming::Group(mut body))) => {
                (self.group).handle_body_end(self.effects.now, &mut body, &mut self.effects);
                return Ok(());
            }
            (Piece::End, Some(Incoming::Record(request))) => {
                self.consume_directly(peer, request, &unread);
                return Ok(());
            }
            _ => return Ok(()),
        };
        if let Some((_, link)) = self.link_of(socket) {
            (link.body, link.unread) = (body, unread);
        }
        Ok(())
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
