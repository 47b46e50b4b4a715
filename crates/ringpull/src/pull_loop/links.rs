//! A loop's connections to brokers, and the reading of replies from them.

use std::io;

use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{Part, RecordHead, Reply, Str};
use ringpull_core::unstable::{Addressee, Millis, NEVER, Replicas};

use super::PullLoop;
use super::prefetch::prefetch;
use super::queue::{OwnedQueue, Payload};
use crate::reactor::Net;
use crate::transport::connection::{Link, SCRATCH_BYTES};

/// From here on, a body is read into its own buffer rather than copied there.
const DIRECT_READ_BYTES: usize = 16 * 1024;
/// Such a read takes this much more, which holds the header of the next reply.
const LOOKAHEAD_BYTES: usize = 512;
/// Commands, completions and other brokers get a look in after this much.
const READ_PER_TURN_BYTES: usize = SCRATCH_BYTES;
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

    fn find(&self, broker: u16, replica: u8) -> Result<usize, usize> {
        self.0
            .binary_search_by_key(&(broker, replica), |link| (link.broker, link.replica))
    }
}

/// What one turn's reading came to.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) bytes: usize,
    pub(super) has_more: bool,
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

    pub(super) fn read_links(&mut self, net: &mut dyn Net) -> Reading {
        let (mut scratch, mut reading) = (std::mem::take(&mut self.scratch), Reading::default());
        for index in 0..self.hub.links.0.len() {
            let mut bytes = 0;
            while bytes < READ_PER_TURN_BYTES {
                match self.read_once(net, index, &mut scratch) {
                    Ok(Some(len)) => bytes += len,
                    Ok(None) => break,
                    Err(error) => {
                        self.close_link(net, index, &error);
                        break;
                    }
                }
            }
            if bytes > 0 {
                self.hub.links.0[index].incoming.fed_at = self.hub.now;
            }
            reading.bytes += bytes;
            reading.has_more |= bytes >= READ_PER_TURN_BYTES;
        }
        self.scratch = scratch;
        reading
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

    fn read_once(
        &mut self,
        net: &mut dyn Net,
        index: usize,
        scratch: &mut [u8],
    ) -> io::Result<Option<usize>> {
        let now = self.hub.now;
        let BrokerLink { link, incoming, .. } = &mut self.hub.links.0[index];
        let is_large = incoming.kept >= DIRECT_READ_BYTES;
        let (len, mut input) = match incoming.payload.reply.as_mut() {
            Some(reply) if is_large && !incoming.payload.is_cut => {
                let reply = reply.get();
                let room = &mut reply.buffer[reply.filled..incoming.kept + LOOKAHEAD_BYTES];
                let Some((len, beyond)) = link.read_body(net, room, now)? else {
                    return Ok(None);
                };
                scratch[..beyond].copy_from_slice(&room[len - beyond..len]);
                reply.filled += len - beyond;
                if reply.filled == incoming.kept {
                    self.end_frame(index);
                }
                (len, &scratch[..beyond])
            }
            _ => {
                // After a large reply comes another, whose body is better left in the socket.
                let most = if is_large && link.is_between_frames() {
                    LOOKAHEAD_BYTES
                } else {
                    READ_PER_TURN_BYTES
                };
                let Some(len) = link.fill(net, scratch, most)? else {
                    return Ok(None);
                };
                (len, &scratch[..len])
            }
        };
        while let Some(is_end) = self.take_part(index, &mut input)? {
            if is_end {
                self.end_frame(index);
            }
        }
        Ok(Some(len))
    }

    /// Returns whether a frame ends with the part, or `None` if `input` holds no part.
    fn take_part(&mut self, index: usize, input: &mut &[u8]) -> io::Result<Option<bool>> {
        let BrokerLink { link, incoming, .. } = &mut self.hub.links.0[index];
        if let Some((found, is_end)) = link.next_found(input, self.hub.now) {
            self.begin_frame(
                index,
                Some(found.opaque),
                found.reply,
                Str::default(),
                found.body_len,
            );
            return Ok(Some(is_end));
        }
        let Some((part, is_end)) = link.next_part(input, self.hub.now)? else {
            return Ok(None);
        };
        match part {
            Part::Header { header, body_len } => {
                let opaque = header.is_response().then(|| header.opaque());
                self.begin_frame(
                    index,
                    opaque,
                    Reply::from_header(&header),
                    header.remark(),
                    body_len,
                );
            }
            Part::Body(bytes) => incoming.append(bytes),
        }
        Ok(Some(is_end))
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
