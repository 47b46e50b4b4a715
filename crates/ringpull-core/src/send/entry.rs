//! A host's messages, which it holds as the entries of a batch. One that goes alone is unwrapped.

use super::message::MessageId;
use super::parcel::Handling;
use crate::storage::List;
use crate::wire::record_writer::{encode_entry_with, encode_property};
use crate::wire::{Error, property};

/// Names the light queues that a broker also adds a message to.
const LIGHT_QUEUES: &str = "INNER_MULTI_DISPATCH";

/// Why a message cannot be sent as it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw<'a> {
    /// A 5.x broker stores no empty body.
    #[error("the body is empty")]
    EmptyBody,
    /// This property could not be read back as it was given.
    #[error("property {0:?} has an empty name or value, or contains byte 0x01 or 0x02")]
    BadProperty(&'a str),
    /// With this property, the receipt would not be true.
    #[error("property {0:?} is reserved")]
    Reserved(&'a str),
    /// A record has 15 bits for their length.
    #[error("the tag, keys and properties are over 32,767 bytes")]
    LongProperties,
}

/// Appends a message as an entry, or leaves `out` as it was.
#[inline]
pub fn encode_entry<'a>(
    out: &mut impl List<u8>,
    id: MessageId,
    body: &[u8],
    properties: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Handling, Flaw<'a>> {
    if body.is_empty() {
        return Err(Flaw::EmptyBody);
    }
    let mut verdict = Ok(Handling::Plain);
    let written = encode_entry_with(out, body, |out| {
        out.try_extend(b"UNIQ_KEY\x01")?;
        out.try_extend(&id.digits())?;
        out.try_extend(b"\x02")?;
        let mut properties = properties;
        verdict = properties.try_fold(Handling::Plain, |handling, (name, value)| {
            encode_property(out, name, value).map_err(|_| Flaw::BadProperty(name))?;
            Ok(handling.max(handling_of(name, value)?))
        });
        verdict.map(drop).map_err(|_| Error::BadProperty)
    });
    let handling = verdict?;
    written.map_or(Err(Flaw::LongProperties), |()| Ok(handling))
}

#[inline]
fn handling_of<'a>(name: &'a str, value: &str) -> Result<Handling, Flaw<'a>> {
    Ok(match name {
        // `WAIT=false` has the broker answer before it flushes or replicates.
        property::UNIQ_KEY | property::TRANSACTION | property::INNER_NUM | "WAIT" => {
            return Err(Flaw::Reserved(name));
        }
        property::TIMER_DELIVER_MS | property::TIMER_DELAY_MS | property::TIMER_DELAY_SEC => {
            Handling::Timed
        }
        property::DELAY if value != "0" => Handling::Delayed,
        LIGHT_QUEUES => Handling::Dispatched,
        _ => Handling::Plain,
    })
}
