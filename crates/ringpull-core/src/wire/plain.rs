//! A short cut for the usual record: one message, not compressed, between IPv4 addresses.
//!
//! Its fields lie at fixed places, so reading it takes half the work of the general
//! [`Record::parse`](super::Record::parse), to which anything else is left.

use super::record::{CRC_MASK, MAGIC_V1, at, before_body, read};
use super::{Layout, RecordHead, body_crc, sys_flag};

const HEAD_BYTES: usize = RecordHead::MIN_BYTES;
const UNUSUAL: i32 =
    sys_flag::COMPRESSED | sys_flag::INNER_BATCH | sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6;

/// A record whose lengths and CRC are sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainRecord {
    /// Where its parts lie.
    pub layout: Layout,
    /// The position in the queue.
    pub queue_offset: u64,
    /// The producer's own flag.
    pub flag: i32,
    /// How often the message was sent back.
    pub reconsume_times: i32,
}

impl PlainRecord {
    /// Reads the record at the front of `bytes`, if it is plain and sound.
    #[inline(always)]
    pub fn check(bytes: &[u8]) -> Option<Self> {
        Self::check_with(bytes, body_crc)
    }

    /// The same, for a driver that has a faster CRC-32.
    #[inline(always)]
    pub fn check_with(bytes: &[u8], crc32: impl FnOnce(&[u8]) -> u32) -> Option<Self> {
        let (head, rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
        let word = |at| u32::from_be_bytes(read(head, at));
        let long = |at| u64::from_be_bytes(read(head, at));
        let queue_offset = long(at::QUEUE_OFFSET);
        if word(at::MAGIC) != MAGIC_V1
            || word(at::SYS_FLAG).cast_signed() & UNUSUAL != 0
            || (queue_offset | long(at::COMMIT_LOG_OFFSET)).cast_signed() < 0
        {
            return None;
        }
        let (size, body_len) = (word(0), word(HEAD_BYTES - before_body::BODY_LEN));
        let rest_len = usize::try_from(size.cast_signed())
            .ok()?
            .checked_sub(HEAD_BYTES)?;
        let (body, tail) = rest.get(..rest_len)?.split_at_checked(body_len as usize)?;
        let (&topic_len, tail) = tail.split_first()?;
        let (properties_len, properties) = tail.get(topic_len.into()..)?.split_first_chunk()?;
        let properties_len = u16::from_be_bytes(*properties_len);
        let is_sound = properties.len() == properties_len.into()
            && crc32(body) & CRC_MASK == word(at::BODY_CRC);
        is_sound.then(|| Self {
            layout: Layout {
                size,
                body_len,
                topic_len: topic_len.into(),
                properties_len,
                head_len: HEAD_BYTES as u8,
            },
            queue_offset,
            flag: word(at::FLAG).cast_signed(),
            reconsume_times: word(HEAD_BYTES - before_body::RECONSUME_TIMES).cast_signed(),
        })
    }
}
