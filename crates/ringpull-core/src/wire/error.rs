use crate::storage::Full;

/// Why bytes could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// A buffer or a name of fixed size had no room.
    #[error("a fixed buffer is full")]
    Full,
    /// A frame declares more bytes than the reader allows.
    #[error("a frame of {bytes} bytes exceeds the limit")]
    FrameTooLarge {
        /// The declared size, with its length word.
        bytes: u32,
    },
    /// A frame is shorter than its header.
    #[error("a frame is shorter than the header that it declares")]
    FrameLengths,
    /// The serialization byte is neither JSON nor binary.
    #[error("unknown header format {0}; the peer may not speak RocketMQ's remoting protocol")]
    UnknownFormat(u8),
    /// The lengths inside a binary header do not fit it.
    #[error("a binary header ends inside a field")]
    HeaderTruncated,
    /// A byte that JSON does not allow at its place.
    #[error("unexpected byte {0:#04x} in JSON")]
    JsonSyntax(u8),
    /// A backslash that starts no valid escape.
    #[error("invalid escape in a JSON string")]
    JsonEscape,
    /// More than 32 JSON containers are open.
    #[error("JSON is nested more than 32 deep")]
    JsonTooDeep,
    /// A JSON header ends before its object does.
    #[error("JSON ends before its last bracket")]
    JsonTruncated,
    /// A header or body is JSON, but no object.
    #[error("expected a JSON object")]
    NotAnObject,
    /// A value is no integer, or lies outside its field's range.
    #[error("a number is malformed or out of range")]
    BadNumber,
    /// An entry of a body lacks its broker name, topic, queue id or offset.
    #[error("an entry lacks its broker name, topic, queue id or offset")]
    IncompleteEntry,
    /// The bytes end inside a record.
    #[error("the bytes end inside a record")]
    RecordTruncated,
    /// A record starts with neither known magic number.
    #[error("unknown record magic {0:#010x}")]
    RecordMagic(u32),
    /// The lengths of a record's parts do not add up to its size.
    #[error("a record's parts do not add up to its size")]
    RecordLengths,
    /// A record's queue offset or commit log offset is negative.
    #[error("a record has a negative offset")]
    RecordOffset,
    /// The lengths in an entry of a batch do not add up.
    #[error("a batch entry's parts do not add up to its size")]
    BatchLengths,
    /// A record is compressed with a codec that RocketMQ does not define.
    #[error("unknown compression type {0}")]
    UnknownCompression(u8),
    /// A value is too long for the length field that the protocol gives it.
    #[error("a value is too long for its length field")]
    TooLong,
    /// A property is empty or holds a separator, which the format cannot escape.
    #[error("a property name or value is empty or contains byte 0x01 or 0x02")]
    BadProperty,
    /// A field was written after the body had begun.
    #[error("a header field was written after the body")]
    FieldAfterBody,
    /// The route is a static topic's. Firmware reads none, and a host only one within a single scope.
    #[error("it is a static topic, which needs the Linux client and a single scope")]
    StaticTopic,
}

impl From<Full> for Error {
    fn from(_: Full) -> Self {
        Self::Full
    }
}
