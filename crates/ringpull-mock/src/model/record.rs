//! Messages as stored records, and back.

use std::{
    fmt::Display,
    net::{IpAddr, SocketAddr},
    ops::Range,
    sync::Arc,
};

use ringpull_core::unstable::wire::{BatchEntries, NewRecord, Record, body_crc};

use super::{Refusal, code};
use crate::Message;

pub(super) const MAX_PROPERTY_BYTES: usize = i16::MAX as usize;
/// Where a record states its commit log offset.
const LOG_OFFSET_BYTES: Range<usize> = 28..36;

/// Where and when a message is stored.
pub(super) struct Placement<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub offset: u64,
    pub log_offset: u64,
    pub host: SocketAddr,
    pub stored_ms: u64,
}

pub(super) fn illegal(cause: impl Display) -> Refusal {
    Refusal::new(code::MESSAGE_ILLEGAL, cause.to_string())
}

pub(super) fn check(message: &Message) -> Result<(), Refusal> {
    match (&message.illegal_property, message.properties.len()) {
        (Some(name), _) => Err(illegal(format!(
            "the property {name:?} is empty or holds U+0001 or U+0002"
        ))),
        (_, ..=MAX_PROPERTY_BYTES) => Ok(()),
        (_, len) => Err(illegal(format!(
            "{len} bytes of properties exceed {MAX_PROPERTY_BYTES}"
        ))),
    }
}

pub(super) fn encode(message: &Message, at: &Placement<'_>) -> Result<Vec<u8>, Refusal> {
    check(message)?;
    let store_ms = at.stored_ms.cast_signed();
    let record = NewRecord {
        topic: at.topic,
        queue_id: at.queue_id,
        queue_offset: at.offset,
        commit_log_offset: at.log_offset,
        flag: message.flag,
        sys_flag: message.sys_flag,
        born_ms: message.born_ms.unwrap_or(store_ms),
        store_ms,
        store_host: at.host,
        reconsume_times: message.reconsume_times,
        body: &message.body,
        body_crc: message.bad_crc.then(|| body_crc(&message.body) ^ 1),
        properties: &message.properties,
        ..NewRecord::default()
    };
    let mut bytes = Vec::with_capacity(message.size() + at.topic.len() + 104);
    record.encode(&mut bytes).map_err(illegal)?;
    Ok(bytes)
}

/// The message in a record. Storing it again gives it a correct CRC, as a real send-back does.
pub(super) fn decode(bytes: &[u8]) -> Result<Message, Refusal> {
    let record = Record::parse(bytes).map_err(illegal)?;
    Ok(Message {
        properties: record.properties().as_bytes().to_vec(),
        flag: record.flag(),
        sys_flag: record.sys_flag(),
        born_ms: Some(record.born_ms()),
        reconsume_times: record.reconsume_times(),
        ..Message::new(record.body())
    })
}

pub(super) fn topic(bytes: &[u8]) -> Result<&str, Refusal> {
    let record = Record::parse(bytes).map_err(illegal)?;
    Ok(record.topic_str().unwrap_or_default())
}

pub(super) fn keys(bytes: &[u8]) -> Option<Vec<u8>> {
    let record = Record::parse(bytes).ok()?;
    record.properties().get("KEYS").map(<[u8]>::to_vec)
}

/// A copy of a record that states `log_offset` as its place.
pub(super) fn relocated(record: &[u8], log_offset: u64) -> Arc<[u8]> {
    let mut copy = record.to_vec();
    copy[LOG_OFFSET_BYTES].copy_from_slice(&log_offset.to_be_bytes());
    copy.into()
}

/// The messages in a batch's body. If one is illegal, none is returned.
pub(super) fn split_batch(batch: &Message) -> Result<Vec<Message>, Refusal> {
    BatchEntries::new(&batch.body)
        .map(|entry| {
            let entry = entry.map_err(illegal)?;
            let message = Message {
                properties: entry.properties().as_bytes().to_vec(),
                flag: entry.flag(),
                sys_flag: batch.sys_flag,
                born_ms: batch.born_ms,
                ..Message::new(entry.body())
            };
            check(&message).map(|()| message)
        })
        .collect()
}

/// The offset message id: address, port and commit log offset, in hexadecimal.
pub(super) fn id(host: SocketAddr, log_offset: u64) -> String {
    let port = host.port();
    match host.ip() {
        IpAddr::V4(ip) => format!("{:08X}{port:08X}{log_offset:016X}", ip.to_bits()),
        IpAddr::V6(ip) => format!("{:032X}{port:08X}{log_offset:016X}", ip.to_bits()),
    }
}
