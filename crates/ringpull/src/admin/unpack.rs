//! From a record to the messages that the command shows.

use std::borrow::Cow;

use ringpull_core::unstable::pull::unpack;
use ringpull_core::unstable::wire::{Properties, Record, property};

use crate::memory::decompress::Decompressor;

const MAX_PLAIN_BYTES: usize = 64 << 20;

/// A message that was found on a broker.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    /// The record, which the messages of an inner batch share.
    pub record: Record<'a>,
    /// The queue that it was read from.
    pub queue_id: u32,
    /// The position in the queue.
    pub offset: u64,
    /// The properties.
    pub properties: Properties<'a>,
    /// The body, decompressed.
    pub body: &'a [u8],
}

impl<'a> Stored<'a> {
    /// The id that a handler would see.
    pub fn id(&self) -> Cow<'a, str> {
        id_of(self.record, self.properties)
    }
}

/// The producer's id, or failing that the broker's.
pub(super) fn id_of<'a>(record: Record<'_>, properties: Properties<'a>) -> Cow<'a, str> {
    let id = properties.get_str(property::UNIQ_KEY);
    id.map_or_else(|| record.offset_id().to_string().into(), Cow::from)
}

/// A record that was found and cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot read offset {offset} of queue {queue_id}: {cause}")]
pub struct Unreadable {
    /// The queue that it was read from.
    pub queue_id: u32,
    /// The position in the queue.
    pub offset: u64,
    /// Why.
    pub cause: String,
}

#[derive(Default)]
pub(super) struct Unpacker {
    decompressor: Decompressor,
    plain: Vec<u8>,
}

impl Unpacker {
    /// Passes each message of the record to `on`, or else one error.
    pub(super) fn unpack(
        &mut self,
        record: Record<'_>,
        queue_id: u32,
        mut on: impl FnMut(Result<Stored<'_>, Unreadable>),
    ) {
        if let Err(cause) = self.try_unpack(record, queue_id, &mut on) {
            on(Err(Unreadable {
                queue_id,
                offset: record.queue_offset(),
                cause: cause.to_string(),
            }));
        }
    }

    fn try_unpack(
        &mut self,
        record: Record<'_>,
        queue_id: u32,
        on: &mut impl FnMut(Result<Stored<'_>, Unreadable>),
    ) -> Result<(), Box<dyn std::error::Error>> {
        let mut body = record.body();
        if let Some(codec) = unpack::check(record, usize::MAX)? {
            self.plain.clear();
            (self.decompressor).decompress(codec, body, &mut self.plain, MAX_PLAIN_BYTES)?;
            body = &self.plain;
        }
        for message in unpack::messages(record, body)? {
            on(Ok(Stored {
                record,
                queue_id,
                offset: message.offset,
                properties: message.properties,
                body: message.body,
            }));
        }
        Ok(())
    }
}
