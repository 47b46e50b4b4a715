//! From a record to its messages, for every driver: the checks, and the entries of an inner batch.
//!
//! Decompression lies between [`check`] and [`messages`], and is the driver's, since it needs memory.

use core::ops::Range;

use crate::wire::batch::entry_ranges;
use crate::wire::{
    BatchEntries, Compression, Error, Properties, Record, RecordHead, Str, property,
};

/// Why a record's messages cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    /// The body, as stored, has this many bytes.
    #[error("its body of {0} bytes exceeds max_message_size")]
    TooLarge(usize),
    /// The body was damaged.
    #[error("its body does not match its checksum")]
    Checksum,
    /// The codec is unknown, or the entries of a batch do not parse.
    #[error(transparent)]
    Wire(#[from] Error),
}

/// A whole record, or one entry of an inner batch.
#[derive(Clone, Debug)]
pub struct Unpacked<'a> {
    /// The position in the queue.
    pub offset: u64,
    /// When the broker stored the record, in epoch milliseconds.
    pub store_ms: i64,
    /// The producer's own flag.
    pub flag: i32,
    /// The body, not compressed.
    pub body: &'a [u8],
    /// The properties.
    pub properties: Properties<'a>,
    /// For an entry: where its body and its properties lie in the bytes that [`messages`] was given.
    pub ranges: Option<[Range<usize>; 2]>,
}

/// Checks a record's size and checksum, and says how its body is compressed.
#[inline]
pub fn check(record: Record<'_>, max_body_bytes: usize) -> Result<Option<Compression>, Defect> {
    if record.body().len() > max_body_bytes {
        return Err(Defect::TooLarge(record.body().len()));
    }
    if !record.crc_is_valid() {
        return Err(Defect::Checksum);
    }
    Ok(record.compression()?)
}

/// The messages of a record whose body, decompressed, is `body`. Entry `i` of a batch has the record's
/// offset plus `i`. A batch yields all of its entries or none.
#[inline]
pub fn messages<'a>(
    record: Record<'a>,
    body: &'a [u8],
) -> Result<impl Iterator<Item = Unpacked<'a>>, Defect> {
    let is_batch = record.is_inner_batch();
    let mut entries = BatchEntries::new(if is_batch { body } else { &[] });
    if is_batch {
        entries.clone().last().unwrap_or(Err(Error::BatchLengths))?;
    }
    let (mut offset, store_ms, mut at) = (record.queue_offset(), record.store_ms(), 0);
    let mut whole = (!is_batch).then(|| Unpacked {
        offset,
        store_ms,
        flag: record.flag(),
        body,
        properties: record.properties(),
        ranges: None,
    });
    Ok(core::iter::from_fn(move || {
        let Some(Ok(entry)) = entries.next() else {
            return whole.take();
        };
        let placed = |range: Range<usize>| at + range.start..at + range.end;
        let message = Unpacked {
            offset,
            store_ms,
            flag: entry.flag(),
            body: entry.body(),
            properties: entry.properties(),
            ranges: Some(entry_ranges(entry).map(placed)),
        };
        (offset, at) = (offset + 1, at + entry.size());
        Some(message)
    }))
}

/// How many offsets a record covers. A batch says so in its properties, which lie behind its body.
pub(super) fn offset_count(head: &RecordHead, properties: Properties<'_>) -> Option<u64> {
    if !head.is_inner_batch() {
        return Some(1);
    }
    let count = Str::new(properties.get(property::INNER_NUM)?, false).number()?;
    u32::try_from(count)
        .ok()
        .filter(|&count| count > 0)
        .map(u64::from)
}
