//! Takes the bytes that arrive on one of a loop's links, and gives each whole frame to its queue.

use std::io;

use ringpull_core::unstable::Addressee;
use ringpull_core::unstable::pull::Lane;
use ringpull_core::unstable::wire::{Reply, Str, offset_delta};

use super::effects::LoopEffects;
use super::gather::Gather;
use super::incoming::LOOKAHEAD_BYTES;
use super::links::BrokerLink;
use super::queues::Queues;
use crate::reactor::Wanted;
use crate::transport::codec::{Headers, Piece};

pub(super) struct Reception<'a> {
    pub(super) queues: &'a mut Queues,
    pub(super) effects: &'a mut LoopEffects,
    pub(super) gather: &'a mut Gather,
    pub(super) max_message_size: usize,
    /// The link's index.
    pub(super) index: usize,
}

impl Reception<'_> {
    pub(super) fn take(mut self, bytes: &[u8]) -> io::Result<Wanted> {
        let now = self.effects.now;
        let BrokerLink { link, flow, .. } = self.effects.links.at(self.index);
        flow.note_bytes(bytes.len(), now);
        let mut codec = link.lend_codec();
        let decoded = codec.decode(bytes, Headers::Quick, |piece| {
            self.take_piece(piece);
            Ok(())
        });
        let BrokerLink { link, incoming, .. } = self.effects.links.at(self.index);
        link.return_codec(codec, now);
        decoded.map(|()| incoming.wanted(link, now))
    }

    /// `len` bytes have come to the place that `Incoming::room` gave.
    pub(super) fn take_landed(mut self, len: usize) -> io::Result<Wanted> {
        let BrokerLink {
            link,
            incoming,
            flow,
            ..
        } = self.effects.links.at(self.index);
        let body_len = link.on_landed(&incoming.room(0)[..len], self.effects.now);
        flow.note_bytes(body_len, self.effects.now);
        // The reply's buffer is about to be given away, so what lies behind the body moves out.
        let next = &mut [0; LOOKAHEAD_BYTES][..len - body_len];
        next.copy_from_slice(&incoming.room(body_len)[..len - body_len]);
        if link.codec().is_between_frames() {
            self.take_piece(Piece::End);
        }
        self.take(next)
    }

    #[inline]
    fn take_piece(&mut self, piece: Piece<'_>) {
        match piece {
            Piece::Found(it) => self.begin(Some(it.opaque), it.reply, Str::default(), it.body_len),
            Piece::Header(header, body_len) => {
                let is_stray = self.effects.links.catch_stray(self.index, header);
                let opaque = (header.is_response() && !is_stray).then(|| header.opaque());
                let incoming = &mut self.effects.links.at(self.index).incoming;
                incoming.set_offset_delta(offset_delta(header));
                self.begin(
                    opaque,
                    Reply::from_header(header),
                    header.remark(),
                    body_len,
                );
            }
            Piece::Body(bytes) => self.effects.links.at(self.index).incoming.append(bytes),
            Piece::End => {
                let link = self.effects.links.at(self.index);
                let (broker, mut frame) = (link.broker, link.incoming.take_frame());
                frame.transfer_ms = self.effects.now - link.flow.header_at();
                match (link.lane, frame.opaque) {
                    (Lane::Pulls, Some(opaque)) => {
                        (self.effects.links).note_reply(self.index, opaque, self.effects.now)
                    }
                    (Lane::Copies, Some(opaque)) => link.uploads.note_reply(opaque),
                    _ => {}
                }
                self.queues.handle_frame(Some(broker), frame, self.effects);
            }
        }
    }

    fn begin(&mut self, opaque: Option<i32>, reply: Reply, remark: Str<'_>, body_len: usize) {
        let BrokerLink {
            incoming,
            flow,
            dues,
            ..
        } = self.effects.links.at(self.index);
        flow.note_header(self.effects.now);
        dues.note_header(body_len);
        if incoming.begin(opaque, reply, remark) && opaque.is_some_and(Addressee::wants_records) {
            incoming.expect_records(body_len, self.max_message_size, &mut self.effects.buffers);
            self.gather.note_reply();
            self.queues.prefetch(opaque);
        }
    }
}
