//! The reply that is arriving on one connection, and the buffer that its body goes to.

use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{RecordHead, Reply, Str};
use ringpull_core::unstable::{Millis, NEVER};

use crate::handoff::reply::SharedReply;
use crate::memory::buffers::{Buffers, Unshared};
use crate::reactor::Wanted;
use crate::transport::codec::Security;
use crate::transport::connection::Link;

/// From here on, a body is read into its own buffer rather than copied there.
const DIRECT_READ_BYTES: usize = 16 * 1024;
/// Such a read takes this much more, which holds the header of the next reply.
pub(super) const LOOKAHEAD_BYTES: usize = 512;
/// The largest other body is a group's time spans, with some 320 bytes for each queue of a topic.
const MAX_SMALL_BODY_BYTES: usize = 2 * 1024 * 1024;
/// What a record may have beside its body, and the least that is kept of a reply.
const RECORD_OVERHEAD_BYTES: usize = 256 * 1024;
const MIN_KEPT_BYTES: usize = 4 * 1024 * 1024;
/// A body that stops for this long gives up its memory, even if no request is left to time out.
const BODY_SILENCE_MS: Millis = 30_000;

/// The body of a reply, as far as it was kept.
#[derive(Default)]
pub(super) struct Payload {
    /// `None` if it has no records, or the budget had no room for them.
    pub(super) records: Option<Unshared<SharedReply>>,
    /// How many bytes of records the broker sent.
    pub(super) sent_bytes: usize,
    /// The records went on beyond what was kept.
    pub(super) is_cut: bool,
    /// Without `records`: the body, or the first bytes of the records that found no room.
    pub(super) small_body: Vec<u8>,
    /// On a static topic: what the records must add to their offsets.
    pub(super) offset_delta: Option<i64>,
}

impl Payload {
    pub(super) fn bytes(&self) -> &[u8] {
        let records = self.records.as_ref().map(Unshared::get);
        records.map_or(&self.small_body, |it| &it.buffer[..it.filled])
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        match self.records.as_mut().map(Unshared::get_mut) {
            Some(records) => &mut records.buffer[..records.filled],
            None => &mut self.small_body,
        }
    }

    pub(super) fn discard(self, buffers: &mut Buffers<SharedReply>) {
        self.records.into_iter().for_each(|it| buffers.put(it));
    }
}

/// A frame from a broker, or an answer of the offset store.
#[derive(Default)]
pub(super) struct Frame {
    /// `None` if it answers no request of ours.
    pub(super) opaque: Option<i32>,
    pub(super) reply: Reply,
    /// Why the request was refused, if it was.
    pub(super) remark: String,
    pub(super) payload: Payload,
    /// The time from its header to its end.
    pub(super) transfer_ms: Millis,
}

/// A queue's machine hears of a frame only when it is whole.
#[derive(Default)]
pub(super) struct Incoming {
    frame: Frame,
    /// How much of the body belongs in the buffer. It stays until the next reply with records.
    kept: usize,
    /// When bytes last came.
    fed_at: Millis,
}

impl Incoming {
    /// Takes a frame's header, and returns whether records follow.
    pub(super) fn begin(&mut self, opaque: Option<i32>, reply: Reply, remark: Str<'_>) -> bool {
        (self.frame.opaque, self.frame.reply) = (opaque, reply);
        if !matches!(reply.code, response::SUCCESS | response::PULL_NOT_FOUND) {
            self.frame.remark.extend(remark.chars().take(300));
        }
        reply.code == response::SUCCESS && reply.next_offset.is_some()
    }

    pub(super) fn set_offset_delta(&mut self, delta: Option<i64>) {
        self.frame.payload.offset_delta = delta;
    }

    /// Finds a buffer for `len` bytes of records. Without one they are read and dropped, since the
    /// replies behind them must still get through.
    pub(super) fn expect_records(
        &mut self,
        len: usize,
        max_message_size: usize,
        buffers: &mut Buffers<SharedReply>,
    ) {
        self.kept = len.min((max_message_size + RECORD_OVERHEAD_BYTES).max(MIN_KEPT_BYTES));
        (self.frame.payload.sent_bytes, self.frame.payload.is_cut) = (len, self.kept < len);
        self.frame.payload.records = buffers.take(self.kept + LOOKAHEAD_BYTES);
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        let Frame { reply, payload, .. } = &mut self.frame;
        if let Some(records) = payload.records.as_mut().map(Unshared::get_mut) {
            let len = bytes.len().min(self.kept - records.filled);
            records.buffer[records.filled..][..len].copy_from_slice(&bytes[..len]);
            records.filled += len;
        } else {
            let most = reply
                .next_offset
                .map_or(MAX_SMALL_BODY_BYTES, |_| RecordHead::MAX_BYTES);
            let room = most.saturating_sub(payload.small_body.len());
            payload.small_body.extend(&bytes[..bytes.len().min(room)]);
        }
    }

    /// Notes that bytes have come on `link`, and says how the next ones should.
    pub(super) fn wanted(&mut self, link: &Link, now: Millis) -> Wanted {
        self.fed_at = now;
        if self.kept < DIRECT_READ_BYTES || link.codec().security() != Security::Plain {
            Wanted::Any
        } else if link.codec().is_between_frames() {
            // A large reply is usually followed by another, whose body should land in place too.
            Wanted::AtMost(LOOKAHEAD_BYTES)
        } else if self.frame.payload.records.is_some() && !self.frame.payload.is_cut {
            Wanted::InPlace
        } else {
            Wanted::Any
        }
    }

    /// Counts `landed` more bytes of the body as come, and returns the place for the rest of it and
    /// for the header behind it.
    pub(super) fn room(&mut self, landed: usize) -> &mut [u8] {
        let records = self.frame.payload.records.as_mut().map(Unshared::get_mut);
        let records = records.expect("only a reply with a buffer lands in place");
        records.filled += landed;
        &mut records.buffer[records.filled..self.kept + LOOKAHEAD_BYTES]
    }

    /// When a body that holds memory will have been silent for too long.
    pub(super) fn deadline(&self) -> Millis {
        let records = self.frame.payload.records.as_ref();
        records.map_or(NEVER, |_| self.fed_at + BODY_SILENCE_MS)
    }

    pub(super) fn take_frame(&mut self) -> Frame {
        std::mem::take(&mut self.frame)
    }
}
