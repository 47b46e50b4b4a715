//! What a queue's next reply is likely to need, going by its last few.
//!
//! Each figure rises at once and falls by steps. One small message among large ones would otherwise
//! let many pulls go, whose replies would overlap and find no memory.

use super::admission::{REPLY_BYTES, Size};

/// How many messages a broker gives at once by default.
const USUAL_BATCH: usize = 32;

#[derive(Default)]
pub(super) struct Forecast {
    reply: Option<Size>,
    /// The average bytes for each offset that a reply covers.
    offset_bytes: usize,
    /// The same for each message in it.
    record_bytes: usize,
}

impl Forecast {
    /// `None` until a pull has been answered.
    pub(super) fn reply(&self) -> Option<Size> {
        self.reply
    }

    pub(super) fn offset_bytes(&self) -> usize {
        self.offset_bytes
    }

    pub(super) fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// The bytes that a pull for so many messages will probably bring at most, once any has brought some.
    pub(super) fn bytes_for(&self, messages: u32) -> Option<usize> {
        let reply = self.reply.filter(|_| self.record_bytes > 0)?.on_wire;
        let most = self.record_bytes.saturating_mul(messages as usize);
        Some(most.min(reply.max(self.record_bytes)))
    }

    /// A pull found nothing that the filter wants, or the queue is empty.
    pub(super) fn note_empty(&mut self) {
        let reply = self.reply.get_or_insert_default();
        (reply.on_wire, reply.in_memory) = (reply.on_wire / 2, reply.in_memory / 2);
    }

    /// A reply of this size moved the cursor by `offsets`, which are none if it was dropped. If it
    /// `is_full`, the queue has more; otherwise a backlog's reply would be larger.
    pub(super) fn note_records(
        &mut self,
        size: Size,
        (offsets, messages): (usize, usize),
        is_full: bool,
    ) {
        let offset_bytes = size.on_wire.checked_div(offsets).unwrap_or(0);
        self.offset_bytes = offset_bytes.max(self.offset_bytes / 2);
        let record_bytes = size.on_wire.checked_div(messages).unwrap_or(0);
        self.record_bytes = record_bytes.max(self.record_bytes / 8 * 7);
        let most = (REPLY_BYTES / size.on_wire.max(1)).min(USUAL_BATCH / messages.max(1));
        let factor = if is_full { 1 } else { most.max(1) };
        let former = self.reply.unwrap_or_default();
        self.reply = Some(Size {
            on_wire: (size.on_wire * factor).max(former.on_wire / 2),
            in_memory: (size.in_memory.max(size.on_wire) * factor).max(former.in_memory / 2),
        });
    }
}
