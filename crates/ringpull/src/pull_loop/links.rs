//! A loop's connections to brokers, and the reading of replies from them.

use std::io;

use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{RecordHead, Reply, Str};
use ringpull_core::unstable::{Addressee, Millis, NEVER, Replicas};

use super::PullLoop;
use super::prefetch::prefetch;
use super::queue::{OwnedQueue, Payload};
use crate::reactor::{Net, SocketId, Wanted};
use crate::transport::codec::{Headers, Piece, Security};
use crate::transport::connection::Link;

/// From here on, a body is read into its own buffer rather than copied there.
const DIRECT_READ_BYTES: usize = 16 * 1024;
/// Such a read takes this much more, which holds the header of the next reply.
const LOOKAHEAD_BYTES: usize = 512;
/// The largest other body is a group's time spans, with some 320 bytes for each queue of a topic.
const MAX_SMALL_BODY_BYTES: usize = 2 * 1024 * 1024;
/// What a record may have beside its body, and the least that is kept of a reply.
const RECORD_OVERHEAD_BYTES: usize = 256 * 1024;
const MIN_KEPT_BYTES: usize = 4 * 1024 * 1024;
/// A body that stops for this long gives up its memory, even if no request is left to time out.
const BODY_SILENCE_MS: Millis = 30_000;

/// A reply whose body is still coming. Its machine hears of it only when it is whole.
#[derive(Default)]
struct Incoming {
    opaque: Option<i32>,
    reply: Reply,
    payload: Payload,
    /// How much of the body belongs in the reply. It stays until the next reply with records.
    kept: usize,
    /// When bytes last came.
    fed_at: Millis,
    small_body: Vec<u8>,
    remark: String,
}

struct BrokerLink {
    broker: u16,
    replica: u8,
    link: Link,
    incoming: Incoming,
}

/// Sorted by broker and replica.
#[derive(Default)]
pub(super) struct Links(Vec<BrokerLink>);

impl Links {
    pub(super) fn get(&mut self, broker: u16, replica: u8) -> Option<&mut Link> {
        let index = self.find(broker, replica).ok()?;
        Some(&mut self.0[index].link)
    }

    pub(super) fn replicas(&self, broker: u16) -> Replicas {
        self.of(broker).map(|link| link.replica).collect()
    }

    pub(super) fn trouble(&self, broker: u16) -> String {
        let describe = |link: &BrokerLink| {
            format!(
                "{}: {}",
                link.link.address().escape_debug(),
                link.link.last_error()
            )
        };
        self.of(broker).map(describe).collect::<Vec<_>>().join("; ")
    }

    fn of(&self, broker: u16) -> impl Iterator<Item = &BrokerLink> {
        self.0[self.0.partition_point(|link| link.broker < broker)..]
            .iter()
            .take_while(move |link| link.broker == broker)
    }

    fn index_of(&self, socket: SocketId) -> usize {
        let index = (self.0.iter()).position(|link| link.link.socket() == Some(socket));
        index.expect("a link closes its socket before it goes")
    }

    /// The rest of the body that is arriving, and room for the header behind it.
    pub(super) fn landing(&mut self, socket: SocketId) -> &mut [u8] {
        let index = self.index_of(socket);
        self.0[index].incoming.room()
    }

    fn find(&self, broker: u16, replica: u8) -> Result<usize, usize> {
        self.0
            .binary_search_by_key(&(broker, replica), |link| (link.broker, link.replica))
    }
}

impl PullLoop {
    pub(super) fn move_replica(
        &mut self,
        net: &mut dyn Net,
        broker: u16,
        replica: u8,
        address: Option<&str>,
    ) {
        let index = self.hub.links.find(broker, replica).inspect(|&index| {
            self.close_link(net, index, &io::Error::other("the route changed"));
            self.hub.links.0.remove(index);
        });
        if let Some(address) = address {
            let link = BrokerLink {
                broker,
                replica,
                link: Link::new(address),
                incoming: Incoming::default(),
            };
            self.hub
                .links
                .0
                .insert(index.unwrap_or_else(|place| place), link);
        }
    }

    pub(super) fn receive(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        let (index, now) = (self.hub.links.index_of(socket), self.hub.now);
        let mut codec = self.hub.links.0[index].link.lend_codec();
        let decoded = codec.decode(bytes, Headers::Quick, |piece| {
            self.take_piece(index, piece);
            Ok(())
        });
        let BrokerLink { link, incoming, .. } = &mut self.hub.links.0[index];
        link.return_codec(codec, now);
        incoming.fed_at = now;
        decoded.map(|()| incoming.wanted(link))
    }

    /// `len` bytes have come to the place that [`Links::landing`] gave.
    pub(super) fn receive_landed(&mut self, socket: SocketId, len: usize) -> io::Result<Wanted> {
        let index = self.hub.links.index_of(socket);
        let BrokerLink { link, incoming, .. } = &mut self.hub.links.0[index];
        let landed = &incoming.room()[..len];
        let (body, beyond) = landed.split_at(link.on_landed(landed, self.hub.now));
        // The reply's buffer is about to be given away, so what lies behind the body moves out.
        let next = &mut [0; LOOKAHEAD_BYTES][..beyond.len()];
        next.copy_from_slice(beyond);
        let len = body.len();
        if let Some(reply) = &mut incoming.payload.reply {
            reply.get().filled += len;
        }
        if link.codec().is_between_frames() {
            self.end_frame(index);
        }
        self.receive(socket, next)
    }

    pub(super) fn close_socket(&mut self, net: &mut dyn Net, socket: SocketId, cause: &io::Error) {
        self.close_link(net, self.hub.links.index_of(socket), cause);
    }

    /// Returns when to be called again at the latest.
    pub(super) fn flush_links(&mut self, net: &mut dyn Net) -> Millis {
        let mut next = NEVER;
        for index in 0..self.hub.links.0.len() {
            let incoming = &self.hub.links.0[index].incoming;
            if incoming.payload.reply.is_some() {
                let due = incoming.fed_at + BODY_SILENCE_MS;
                next = next.min(due);
                if due <= self.hub.now {
                    self.close_link(net, index, &io::Error::other("a reply stopped halfway"));
                }
            }
            match self.hub.links.0[index]
                .link
                .flush(net, &self.hub.dialer, self.hub.now)
            {
                Ok(time) => next = next.min(time),
                Err(error) => self.close_link(net, index, &error),
            }
        }
        next
    }

    fn take_piece(&mut self, index: usize, piece: Piece<'_>) {
        match piece {
            Piece::Found(found) => {
                let opaque = Some(found.opaque);
                self.begin_frame(index, opaque, found.reply, Str::default(), found.body_len);
            }
            Piece::Header(header, body_len) => {
                let opaque = header.is_response().then(|| header.opaque());
                let reply = Reply::from_header(header);
                self.begin_frame(index, opaque, reply, header.remark(), body_len);
            }
            Piece::Body(bytes) => self.hub.links.0[index].incoming.append(bytes),
            Piece::End => self.end_frame(index),
        }
    }

    /// A body that the budget has no room for is read and dropped: the socket must keep moving.
    fn begin_frame(
        &mut self,
        index: usize,
        opaque: Option<i32>,
        reply: Reply,
        remark: Str<'_>,
        body_len: usize,
    ) {
        let incoming = &mut self.hub.links.0[index].incoming;
        (incoming.opaque, incoming.reply) = (opaque, reply);
        incoming.small_body.clear();
        incoming.remark.clear();
        match (incoming.reply.code, incoming.reply.next_offset) {
            (response::SUCCESS, Some(_)) => {
                let most = (self.shared.config.max_message_size + RECORD_OVERHEAD_BYTES)
                    .max(MIN_KEPT_BYTES);
                incoming.kept = body_len.min(most);
                incoming.payload.is_cut = incoming.kept < body_len;
                let capacity = incoming.kept + LOOKAHEAD_BYTES;
                incoming.payload.reply = self.hub.buffers.take(capacity, &self.shared.budget);
                self.gather.note_reply();
                if let Some(Addressee::Queue(slot)) = opaque.map(Addressee::of)
                    && let Some(Some(queue)) = self.queues.get(usize::from(slot))
                {
                    prefetch::<OwnedQueue>(queue);
                }
            }
            (response::SUCCESS | response::PULL_NOT_FOUND, _) => {}
            _ => incoming.remark.extend(remark.chars().take(300)),
        }
    }

    fn end_frame(&mut self, index: usize) {
        let BrokerLink {
            broker, incoming, ..
        } = &mut self.hub.links.0[index];
        let (broker, reply, payload) = (
            *broker,
            incoming.reply,
            std::mem::take(&mut incoming.payload),
        );
        std::mem::swap(&mut self.hub.small_body, &mut incoming.small_body);
        std::mem::swap(&mut self.hub.detail, &mut incoming.remark);
        match incoming.opaque.take() {
            Some(opaque) => self.route_reply(Some(broker), opaque, &reply, payload),
            None => payload.discard(&mut self.hub, &self.shared),
        }
    }

    /// `broker` is `None` for the local offset store.
    pub(super) fn route_reply(
        &mut self,
        broker: Option<u16>,
        opaque: i32,
        reply: &Reply,
        payload: Payload,
    ) {
        if let Addressee::Queue(slot) = Addressee::of(opaque)
            && let Some(queue) = self
                .queues
                .get_mut(usize::from(slot))
                .and_then(Option::as_mut)
            && broker.is_none_or(|broker| broker == queue.spec.key.broker)
        {
            queue.handle_reply(opaque, reply, payload, &mut self.hub, &self.shared);
            self.schedule.touch(queue);
        } else {
            payload.discard(&mut self.hub, &self.shared);
        }
    }

    fn close_link(&mut self, net: &mut dyn Net, index: usize, cause: &io::Error) {
        let BrokerLink {
            broker,
            replica,
            link,
            incoming,
        } = &mut self.hub.links.0[index];
        let (broker, replica) = (*broker, *replica);
        link.close(net, cause, self.hub.now);
        self.hub.stopwatch.forget_pulls();
        std::mem::take(incoming)
            .payload
            .discard(&mut self.hub, &self.shared);
        for queue in self
            .queues
            .iter_mut()
            .flatten()
            .filter(|queue| queue.spec.key.broker == broker)
        {
            queue.machine.handle_disconnect(replica);
            self.schedule.touch(queue);
        }
    }
}

impl Incoming {
    fn wanted(&self, link: &Link) -> Wanted {
        if self.kept < DIRECT_READ_BYTES || link.codec().security() != Security::Plain {
            Wanted::Any
        } else if link.codec().is_between_frames() {
            // A large reply is usually followed by another, whose body should land in place too.
            Wanted::AtMost(LOOKAHEAD_BYTES)
        } else if self.payload.reply.is_some() && !self.payload.is_cut {
            Wanted::InPlace
        } else {
            Wanted::Any
        }
    }

    fn room(&mut self) -> &mut [u8] {
        let reply = self.payload.reply.as_mut();
        let reply = reply
            .expect("only a reply with a buffer lands in place")
            .get();
        &mut reply.buffer[reply.filled..self.kept + LOOKAHEAD_BYTES]
    }

    fn append(&mut self, bytes: &[u8]) {
        if let Some(reply) = self.payload.reply.as_mut().map(|reply| reply.get()) {
            let len = bytes.len().min(self.kept - reply.filled);
            reply.buffer[reply.filled..][..len].copy_from_slice(&bytes[..len]);
            reply.filled += len;
        } else {
            let most = match self.reply.next_offset {
                Some(_) => RecordHead::MAX_BYTES,
                None => MAX_SMALL_BODY_BYTES,
            };
            let room = most.saturating_sub(self.small_body.len());
            self.small_body.extend(&bytes[..bytes.len().min(room)]);
        }
    }
}
