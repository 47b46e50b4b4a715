//! From one stored record to the entries of its messages: checked, and decompressed if need be.

use ringpull_core::unstable::pull::unpack;
use ringpull_core::unstable::pull::unpack::Unpacked;
use ringpull_core::unstable::wire::{Layout, Record};

use super::reply::{Entry, SharedReply, Span};
use crate::memory::decompress::Decompressor;
use crate::memory::decompress::output::DecompressError;

/// Why a record cannot be delivered.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Defect {
    #[error(transparent)]
    Record(#[from] unpack::Defect),
    #[error("it is a batch of several messages")]
    Batch,
    #[error(transparent)]
    Decompress(#[from] DecompressError),
}

/// The entry of a message of the record at `at`, whose whole body lies at `body`.
#[inline]
pub(crate) fn index(record: Record<'_>, at: usize, body: Span, message: Unpacked<'_>) -> Entry {
    let within = |range| Span::new(body.range().start, range, body.is_decompressed());
    let whole = [
        body,
        Span::new(at, Layout::of(record).properties_range(), false),
    ];
    let [body, properties] = message.ranges.map_or(whole, |ranges| ranges.map(within));
    Entry::new(message.offset, record, at, (message.flag, body, properties))
}

/// Where the body of the record at `at` lies, once it is checked and decompressed.
#[inline]
pub(crate) fn checked_body(
    record: Record<'_>,
    at: usize,
    limit: usize,
    decompressor: &mut Decompressor,
    decompressed: &mut Vec<u8>,
) -> Result<Span, Defect> {
    let Some(codec) = unpack::check(record, limit)? else {
        return Ok(Span::new(at, Layout::of(record).body_range(), false));
    };
    let start = decompressed.len();
    decompressor.decompress(codec, record.body(), decompressed, limit)?;
    Ok(Span::new(0, start..decompressed.len(), true))
}

/// A reply of one record that came by no pull, such as one that an operator sends.
pub(crate) fn single_reply(record: Record<'_>, limit: usize) -> Result<SharedReply, Defect> {
    if record.is_inner_batch() {
        return Err(Defect::Batch);
    }
    let mut reply = SharedReply::default();
    (reply.buffer, reply.filled) = (record.as_bytes().into(), record.size());
    let body = checked_body(
        record,
        0,
        limit,
        &mut Decompressor::default(),
        &mut reply.decompressed,
    )?;
    let messages = unpack::messages(record, record.body())?;
    reply
        .entries
        .extend(messages.map(|message| index(record, 0, body, message)));
    Ok(reply)
}
