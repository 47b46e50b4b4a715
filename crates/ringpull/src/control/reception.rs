//! Takes the frames that arrive on one of the control thread's links: replies and notices for the
//! group machine, and operators' requests.

use std::io;

use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{Header, proxy};
use ringpull_core::unstable::{Group, Host};

use super::effects::GroupEffects;
use super::links::BodyReader;
use super::operator::Operators;
use crate::reactor::SocketId;
use crate::transport::address::{explain_route_refusal, explain_stray};
use crate::transport::codec::{Headers, Piece};

/// The longest JSON token that is waited for.
const MAX_TOKEN_BYTES: usize = 1024 * 1024;

/// Any frame may change a route, and so drop this very link. It is looked up afresh for each use.
pub(super) struct Reception<'a> {
    pub(super) group: &'a mut Group<Host>,
    pub(super) effects: &'a mut GroupEffects,
    pub(super) operators: &'a mut Operators,
    pub(super) socket: SocketId,
}

impl Reception<'_> {
    pub(super) fn take(mut self, bytes: &[u8]) -> io::Result<()> {
        let Some((_, link)) = self.effects.links.peers.of(self.socket) else {
            return Ok(());
        };
        let (mut codec, now) = (link.link.lend_codec(), self.effects.now);
        let decoded = codec.decode(bytes, Headers::Full, |piece| self.take_piece(piece));
        if let Some((_, link)) = self.effects.links.peers.of(self.socket) {
            link.link.return_codec(codec, now);
        }
        decoded
    }

    fn take_piece(&mut self, piece: Piece<'_>) -> io::Result<()> {
        let now = self.effects.now;
        let Some((peer, link)) = self.effects.links.peers.of(self.socket) else {
            return Ok(());
        };
        let body = match (piece, link.body.take()) {
            (Piece::Header(header, len), _) => self
                .handle_header(peer, header, len)
                .map(|reader| (reader, Vec::new())),
            (Piece::Body(bytes), Some((mut reader, mut unread))) => {
                unread.extend_from_slice(bytes);
                if let BodyReader::Group(body) = &mut reader {
                    let mut rest = &unread[..];
                    self.group.handle_body_part(body, &mut rest, self.effects);
                    if rest.len() > MAX_TOKEN_BYTES {
                        return Err(io::Error::other("a JSON string exceeds 1 MiB"));
                    }
                    unread.drain(..unread.len() - rest.len());
                }
                Some((reader, unread))
            }
            (Piece::End, Some((BodyReader::Group(mut body), _))) => {
                self.group.handle_body_end(now, &mut body, self.effects);
                None
            }
            (Piece::End, Some((BodyReader::Record(request), record))) => {
                let links = &mut self.effects.links;
                (self.operators).consume_directly(peer, &request, &record, links, now);
                None
            }
            _ => None,
        };
        if let Some((_, link)) = self.effects.links.peers.of(self.socket) {
            link.body = body;
        }
        Ok(())
    }

    /// Returns who reads the body, if anyone does.
    fn handle_header(&mut self, peer: Peer, header: &Header<'_>, len: usize) -> Option<BodyReader> {
        let (links, now) = (&mut self.effects.links, self.effects.now);
        if !header.is_response() && !Group::<Host>::understands(header.code()) {
            let request = (self.operators).serve(peer, header, len, self.group, links, now);
            return request.map(BodyReader::Record);
        }
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let mut remark: String = header.remark().chars().take(300).map(printable).collect();
        if let (Peer::Broker(..), Some(link)) = (peer, links.peers.get_mut(peer)) {
            // The request that it was meant for times out, and this is then given as the cause. The
            // connection stays, since it may be the one that the proxy lists.
            if proxy::is_stray(header) {
                link.refusal = Some(explain_stray(&remark));
                return None;
            }
            link.refusal = None;
        } else if let Some(link) = links.peers.get_mut(peer) {
            link.refusal = match header.code() {
                response::SUCCESS | response::TOPIC_NOT_FOUND => None,
                _ if proxy::is_from_proxy(header) => Some(remark),
                code => Some(explain_route_refusal(code, &remark)),
            };
            remark = link.refusal.clone().unwrap_or_default();
        }
        self.effects.reporter.set_remark(remark);
        let body = self.group.handle_header(now, peer, header, self.effects);
        body.map(|body| BodyReader::Group(Box::new(body)))
    }
}
