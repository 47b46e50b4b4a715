use core::{
    fmt,
    net::{IpAddr, SocketAddr},
    ops::Range,
};

use super::{Error, Properties, Str, append::hex, cursor::Cursor, sys_flag};

pub(super) const MAGIC_V1: u32 = 0xDAA3_20A7;
/// Gives the topic a 16-bit length.
pub(super) const MAGIC_V2: u32 = 0xDAA3_20AB;

/// Where fields lie, up to the first address.
pub(super) mod at {
    pub(crate) const MAGIC: usize = 4;
    pub(crate) const BODY_CRC: usize = 8;
    pub(crate) const QUEUE_ID: usize = 12;
    pub(crate) const FLAG: usize = 16;
    pub(crate) const QUEUE_OFFSET: usize = 20;
    pub(crate) const COMMIT_LOG_OFFSET: usize = 28;
    pub(crate) const SYS_FLAG: usize = 36;
    pub(crate) const BORN_MS: usize = 40;
    pub(crate) const BORN_HOST: usize = 48;
}

/// How far before the body the fields after the last address lie.
pub(super) mod before_body {
    pub(crate) const RECONSUME_TIMES: usize = 16;
    pub(crate) const TRANSACTION_OFFSET: usize = 12;
    pub(crate) const BODY_LEN: usize = 4;
}

/// The bytes at `at`, or zeros if a view was given too few.
#[inline]
pub(super) fn read<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .unwrap_or([0; N])
}

/// The size of an address and its port.
#[inline]
fn host_len(sys_flag: i32, v6_bit: i32) -> usize {
    if sys_flag & v6_bit == 0 { 8 } else { 20 }
}

#[inline]
fn store_ms_at(sys_flag: i32) -> usize {
    at::BORN_HOST + host_len(sys_flag, sys_flag::BORN_HOST_V6)
}

#[inline]
fn is_inner_batch(flag: i32) -> bool {
    const BOTH: i32 = sys_flag::INNER_BATCH | sys_flag::NEED_UNWRAP;
    flag & BOTH == BOTH
}

pub(super) const CRC_MASK: u32 = 0x7FFF_FFFF;

/// The checksum that a broker stores for `body`: CRC-32 without its top bit.
#[inline]
pub fn body_crc(body: &[u8]) -> u32 {
    #[cfg(not(target_os = "none"))]
    let crc = crc32fast::hash(body);
    #[cfg(target_os = "none")]
    let crc = super::target::plain_crc(body);
    crc & CRC_MASK
}

/// How a body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// RFC 1950.
    Zlib,
    /// The LZ4 frame format.
    Lz4,
    /// A zstd frame.
    Zstd,
}

impl Compression {
    /// The codec that a system flag names, or `None` for a plain body.
    #[inline]
    fn from_sys_flag(flag: i32) -> Result<Option<Self>, Error> {
        match flag & sys_flag::CODEC_MASK {
            _ if flag & sys_flag::COMPRESSED == 0 => Ok(None),
            0 | sys_flag::ZLIB => Ok(Some(Self::Zlib)),
            sys_flag::LZ4 => Ok(Some(Self::Lz4)),
            sys_flag::ZSTD => Ok(Some(Self::Zstd)),
            unknown => Err(Error::UnknownCompression((unknown >> 8) as u8)),
        }
    }
}

/// What precedes a record's body: enough to skip or dead-letter a record too large to buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(Default))]
#[non_exhaustive]
pub struct RecordHead {
    /// The size of the whole record.
    pub size: usize,
    /// The size of this part, after which the body begins.
    pub head_len: usize,
    /// The size of the body as stored.
    pub body_len: usize,
    /// The position in the queue.
    pub queue_offset: u64,
    /// The position in the broker's commit log.
    pub commit_log_offset: u64,
    /// The record's system flags, such as its compression.
    pub sys_flag: i32,
    /// The stored [`body_crc`].
    pub body_crc: u32,
    /// How often the message was sent back.
    pub reconsume_times: i32,
    /// When the broker stored it, in epoch milliseconds.
    pub store_ms: i64,
    is_v2: bool,
}

impl RecordHead {
    /// The size of a head with two IPv4 addresses.
    pub const MIN_BYTES: usize = 88;
    /// The size of a head with two IPv6 addresses.
    pub const MAX_BYTES: usize = 112;

    /// Reads the head at the front of `prefix`. [`Error::RecordTruncated`] asks for more bytes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn parse(prefix: &[u8]) -> Result<Self, Error> {
        let fixed: &[u8; Self::MIN_BYTES] = prefix.first_chunk().ok_or(Error::RecordTruncated)?;
        let is_v2 = match u32::from_be_bytes(read(fixed, at::MAGIC)) {
            MAGIC_V1 => false,
            MAGIC_V2 => true,
            unknown => return Err(Error::RecordMagic(unknown)),
        };
        let sys_flag = i32::from_be_bytes(read(fixed, at::SYS_FLAG));
        let store_host_at = store_ms_at(sys_flag) + 8;
        let head_len = store_host_at
            + host_len(sys_flag, sys_flag::STORE_HOST_V6)
            + before_body::RECONSUME_TIMES;
        let head = prefix.get(..head_len).ok_or(Error::RecordTruncated)?;

        let size = i32::from_be_bytes(read(fixed, 0));
        let body_len = u32::from_be_bytes(read(head, head_len - before_body::BODY_LEN));
        let tail_len = i64::from(size) - head_len as i64 - i64::from(body_len);
        // From two bare lengths to the most that they can describe.
        if !(3..=2 * (2 + i64::from(u16::MAX))).contains(&tail_len) {
            return Err(Error::RecordLengths);
        }
        let queue_offset = u64::from_be_bytes(read(fixed, at::QUEUE_OFFSET));
        let commit_log_offset = u64::from_be_bytes(read(fixed, at::COMMIT_LOG_OFFSET));
        if (queue_offset | commit_log_offset).cast_signed() < 0 {
            return Err(Error::RecordOffset);
        }
        Ok(Self {
            size: size as usize,
            head_len,
            body_len: body_len as usize,
            queue_offset,
            commit_log_offset,
            sys_flag,
            body_crc: u32::from_be_bytes(read(fixed, at::BODY_CRC)),
            reconsume_times: i32::from_be_bytes(read(
                head,
                head_len - before_body::RECONSUME_TIMES,
            )),
            store_ms: i64::from_be_bytes(read(head, store_ms_at(sys_flag))),
            is_v2,
        })
    }

    /// See [`Record::is_inner_batch`].
    pub fn is_inner_batch(&self) -> bool {
        is_inner_batch(self.sys_flag)
    }

    /// The size of what follows the body.
    #[inline]
    pub fn tail_len(&self) -> usize {
        self.size.saturating_sub(self.head_len + self.body_len)
    }

    /// Reads the tail from the bytes that follow the body.
    #[inline]
    pub fn parse_tail<'a>(&self, bytes: &'a [u8]) -> Result<RecordTail<'a>, Error> {
        let mut tail = Cursor(bytes.get(..self.tail_len()).ok_or(Error::RecordTruncated)?);
        let topic = if self.is_v2 {
            tail.bytes16()
        } else {
            tail.bytes8()
        };
        match (topic, tail.bytes16(), tail.0) {
            (Some(topic), Some(properties), []) => Ok(RecordTail {
                topic,
                properties: Properties::new(properties),
            }),
            _ => Err(Error::RecordLengths),
        }
    }
}

/// What follows a record's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordTail<'a> {
    /// The topic as stored.
    pub topic: &'a [u8],
    /// The properties.
    pub properties: Properties<'a>,
}

/// Where the parts of a checked record lie, so that another thread can view it without parsing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub(super) size: u32,
    pub(super) body_len: u32,
    pub(super) topic_len: u16,
    pub(super) properties_len: u16,
    pub(super) head_len: u8,
}

impl Layout {
    /// Where the parts of `record` lie.
    #[inline]
    pub fn of(record: Record<'_>) -> Self {
        record.layout
    }

    /// Views the record at the front of `bytes`.
    ///
    /// Other bytes than those that gave this layout yield meaningless values, but no panic.
    #[inline]
    pub fn view<'a>(&self, bytes: &'a [u8]) -> Record<'a> {
        Record {
            bytes: bytes.get(..self.size()).unwrap_or(bytes),
            layout: *self,
        }
    }

    /// The size of the record.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Where the body lies within the record.
    #[inline]
    pub fn body_range(&self) -> Range<usize> {
        let start = usize::from(self.head_len);
        start..start + self.body_len as usize
    }

    /// Where the properties lie within the record.
    #[inline]
    pub fn properties_range(&self) -> Range<usize> {
        self.size() - usize::from(self.properties_len)..self.size()
    }

    #[inline]
    fn topic_range(&self) -> Range<usize> {
        let end = self.properties_range().start.saturating_sub(2);
        end - usize::from(self.topic_len)..end
    }
}

/// A stored message, borrowed from a pull's reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    bytes: &'a [u8],
    layout: Layout,
}

impl<'a> Record<'a> {
    /// Reads the record at the front of `bytes`, checking its lengths but not its CRC.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let head = RecordHead::parse(bytes)?;
        let tail = head.parse_tail(
            bytes
                .get(head.head_len + head.body_len..)
                .unwrap_or_default(),
        )?;
        let layout = Layout {
            size: head.size as u32,
            body_len: head.body_len as u32,
            topic_len: tail.topic.len() as u16,
            properties_len: tail.properties.as_bytes().len() as u16,
            head_len: head.head_len as u8,
        };
        Ok(layout.view(bytes))
    }

    #[inline]
    fn part(&self, range: Range<usize>) -> &'a [u8] {
        self.bytes.get(range).unwrap_or_default()
    }

    #[inline]
    fn before_body<const N: usize>(&self, distance: usize) -> [u8; N] {
        read(
            self.bytes,
            usize::from(self.layout.head_len).wrapping_sub(distance),
        )
    }

    fn host(&self, at: usize, v6_bit: i32) -> SocketAddr {
        let ip = match self.sys_flag() & v6_bit {
            0 => IpAddr::from(read::<4>(self.bytes, at)),
            _ => IpAddr::from(read::<16>(self.bytes, at)),
        };
        // The low half of a 32-bit port.
        let port_at = at + host_len(self.sys_flag(), v6_bit) - 2;
        SocketAddr::new(ip, u16::from_be_bytes(read(self.bytes, port_at)))
    }

    /// The record as stored.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The size of the record, after which the next one begins.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// The body as stored, which may be compressed.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.part(self.layout.body_range())
    }

    /// The topic as stored. Brokers do not promise a valid name.
    #[inline]
    pub fn topic(&self) -> &'a [u8] {
        self.part(self.layout.topic_range())
    }

    /// The topic, if it is UTF-8.
    #[inline]
    pub fn topic_str(&self) -> Option<&'a str> {
        str::from_utf8(self.topic()).ok()
    }

    /// The properties.
    #[inline]
    pub fn properties(&self) -> Properties<'a> {
        Properties::new(self.part(self.layout.properties_range()))
    }

    /// The stored [`body_crc`].
    #[inline]
    pub fn body_crc(&self) -> u32 {
        u32::from_be_bytes(read(self.bytes, at::BODY_CRC))
    }

    /// The queue that holds the record.
    #[inline]
    pub fn queue_id(&self) -> u32 {
        u32::from_be_bytes(read(self.bytes, at::QUEUE_ID))
    }

    /// The producer's own flag.
    #[inline]
    pub fn flag(&self) -> i32 {
        i32::from_be_bytes(read(self.bytes, at::FLAG))
    }

    /// The position in the queue.
    #[inline]
    pub fn queue_offset(&self) -> u64 {
        u64::from_be_bytes(read(self.bytes, at::QUEUE_OFFSET))
    }

    /// The position in the broker's commit log.
    #[inline]
    pub fn commit_log_offset(&self) -> u64 {
        u64::from_be_bytes(read(self.bytes, at::COMMIT_LOG_OFFSET))
    }

    /// RocketMQ's own flag, whose bits tell of compression, transactions, batches and IPv6.
    #[inline]
    pub fn sys_flag(&self) -> i32 {
        i32::from_be_bytes(read(self.bytes, at::SYS_FLAG))
    }

    /// When the producer made the message, in epoch milliseconds.
    #[inline]
    pub fn born_ms(&self) -> i64 {
        i64::from_be_bytes(read(self.bytes, at::BORN_MS))
    }

    /// The producer's address.
    #[inline]
    pub fn born_host(&self) -> SocketAddr {
        self.host(at::BORN_HOST, sys_flag::BORN_HOST_V6)
    }

    /// When the broker stored the message, in epoch milliseconds.
    #[inline]
    pub fn store_ms(&self) -> i64 {
        i64::from_be_bytes(read(self.bytes, store_ms_at(self.sys_flag())))
    }

    /// The broker's address.
    #[inline]
    pub fn store_host(&self) -> SocketAddr {
        self.host(store_ms_at(self.sys_flag()) + 8, sys_flag::STORE_HOST_V6)
    }

    /// How often the message was sent back.
    #[inline]
    pub fn reconsume_times(&self) -> i32 {
        i32::from_be_bytes(self.before_body(before_body::RECONSUME_TIMES))
    }

    /// The commit log offset of a transaction's prepared message.
    #[inline]
    pub fn prepared_transaction_offset(&self) -> i64 {
        i64::from_be_bytes(self.before_body(before_body::TRANSACTION_OFFSET))
    }

    /// Whether the body matches its stored checksum.
    #[inline]
    pub fn crc_is_valid(&self) -> bool {
        body_crc(self.body()) == self.body_crc()
    }

    /// How the body is compressed, or `None` if it is plain.
    #[inline]
    pub fn compression(&self) -> Result<Option<Compression>, Error> {
        Compression::from_sys_flag(self.sys_flag())
    }

    /// Whether the body, once expanded, holds [entries](super::BatchEntries) with an offset each.
    #[inline]
    pub fn is_inner_batch(&self) -> bool {
        is_inner_batch(self.sys_flag())
    }

    /// The id by which a broker finds the record.
    pub fn offset_id(&self) -> OffsetId<'a> {
        let host_at = store_ms_at(self.sys_flag()) + 8;
        OffsetId {
            host: self.part(host_at..host_at + host_len(self.sys_flag(), sys_flag::STORE_HOST_V6)),
            commit_log_offset: read(self.bytes, at::COMMIT_LOG_OFFSET),
        }
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &Str::new(self.topic(), false))
            .field("queue_id", &self.queue_id())
            .field("queue_offset", &self.queue_offset())
            .field("body_len", &self.body().len())
            .field("properties", &self.properties())
            .finish_non_exhaustive()
    }
}

/// A broker's address and a commit log offset. Displays as 32 hex digits, or 56 for IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetId<'a> {
    host: &'a [u8],
    commit_log_offset: [u8; 8],
}

impl OffsetId<'_> {
    /// The digits as ASCII. Firmware has no room for `core::fmt`.
    pub(super) fn digits(&self) -> heapless::Vec<u8, 56> {
        let mut digits = heapless::Vec::new();
        for &byte in self.host.iter().chain(&self.commit_log_offset) {
            // An address has at most 20 bytes, so all fit.
            let _ = digits.extend_from_slice(&hex(byte));
        }
        digits
    }
}

impl fmt::Display for OffsetId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Str::new(&self.digits(), false), f)
    }
}

/// The records in a pull's reply. It ends after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    /// Starts at the front of a reply's body.
    #[inline]
    pub fn new(body: &'a [u8]) -> Self {
        Self(body)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.first()?;
        let record = Record::parse(self.0);
        self.0 = record
            .ok()
            .and_then(|record| self.0.get(record.size()..))
            .unwrap_or_default();
        Some(record)
    }
}
