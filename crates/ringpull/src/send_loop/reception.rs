//! Takes the frames that arrive on one of a producer's links.

use std::io;

use ringpull_core::unstable::Host;
use ringpull_core::unstable::cluster::Route;
use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::send::Sender;
use ringpull_core::unstable::wire::{Header, proxy};
use ringpull_core::wire::code::response;

use super::effects::SendEffects;
use crate::reactor::SocketId;
use crate::transport::address::{explain_route_refusal, explain_stray, without_java_trace};
use crate::transport::codec::{Headers, Piece};

/// Several times what the largest route that we accept takes.
const MAX_ROUTE_BYTES: usize = 16 << 20;
const MAX_REMARK_CHARS: usize = 300;

pub(super) fn receive(
    sender: &mut Sender<Host>,
    effects: &mut SendEffects,
    socket: SocketId,
    bytes: &[u8],
) -> io::Result<()> {
    let Some((peer, it)) = effects.links.peers.of(socket) else {
        return Ok(());
    };
    let (mut codec, now) = (it.link.lend_codec(), effects.now);
    let decoded = codec.decode(bytes, Headers::Full, |piece| {
        take_piece(sender, effects, peer, piece)
    });
    if let Some((_, it)) = effects.links.peers.of(socket) {
        it.link.return_codec(codec, now);
    }
    decoded
}

fn take_piece(
    sender: &mut Sender<Host>,
    effects: &mut SendEffects,
    peer: Peer,
    piece: Piece<'_>,
) -> io::Result<()> {
    let (now, mut route) = (
        effects.now,
        effects
            .links
            .peers
            .get_mut(peer)
            .and_then(|it| it.route.take()),
    );
    match (piece, &mut route) {
        // A broker asks nothing of a client that sends it no heartbeat.
        (Piece::Header(header, _), _) if header.is_response() => {
            note_remark(effects, peer, header);
            let has_route = sender.handle_reply(now, header, effects);
            route = has_route.then(|| (header.opaque(), Vec::new()));
        }
        (Piece::Body(bytes), Some((_, body))) if body.len() + bytes.len() > MAX_ROUTE_BYTES => {
            return Err(io::Error::other("a route exceeds 16 MiB"));
        }
        (Piece::Body(bytes), Some((_, body))) => body.extend_from_slice(bytes),
        (Piece::End, Some((opaque, body))) => {
            let parsed = Route::parse(body);
            sender.handle_route(now, *opaque, parsed.as_ref().map_err(|it| *it), effects);
            route = None;
        }
        _ => {}
    }
    if let Some(it) = effects.links.peers.get_mut(peer) {
        it.route = route;
    }
    Ok(())
}

/// Keeps what a server says of a failure, for the error that it may lead to.
fn note_remark(effects: &mut SendEffects, peer: Peer, header: &Header<'_>) {
    let remark = || {
        let whole = String::from_iter(header.remark().chars().take(MAX_REMARK_CHARS));
        without_java_trace(&whole).replace(char::is_control, " ")
    };
    let complaint = match (peer, header.code()) {
        (_, response::SUCCESS) | (Peer::NameServer(_), response::TOPIC_NOT_FOUND) => None,
        (Peer::NameServer(_), _) if proxy::is_from_proxy(header) => Some(remark()),
        (Peer::NameServer(_), code) => Some(explain_route_refusal(code, &remark())),
        _ if proxy::is_stray(header) => Some(explain_stray(&remark())),
        _ => {
            effects.note_refusal(header.opaque(), header.code(), remark());
            None
        }
    };
    if let Some(it) = effects.links.peers.get_mut(peer) {
        it.complaint = complaint;
    }
}
