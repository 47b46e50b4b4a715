//! The lengths and the format with which every frame begins.

use super::{Error, cursor::Cursor};

/// The largest frame that a Java peer accepts by default.
pub const MAX_FRAME_BYTES: usize = 16 * 1024 * 1024;

/// How a header is serialized. A peer may change it from one frame to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// What servers send by default.
    Json = 0,
    /// RocketMQ's own compact form.
    Binary = 1,
}

/// The first eight bytes of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// How the header is serialized.
    pub format: Format,
    /// The bytes of header after the prefix.
    pub header_len: usize,
    /// The bytes of body after the header.
    pub body_len: usize,
}

impl Prefix {
    /// The size of a prefix.
    pub const BYTES: usize = 8;

    /// Reads a prefix. `max_frame_bytes` bounds prefix, header and body together.
    #[inline]
    pub fn parse(bytes: [u8; Self::BYTES], max_frame_bytes: usize) -> Result<Self, Error> {
        let [l0, l1, l2, l3, format, h0, h1, h2] = bytes;
        let format = match format {
            0 => Format::Json,
            1 => Format::Binary,
            unknown => return Err(Error::UnknownFormat(unknown)),
        };
        let bytes = u32::from_be_bytes([l0, l1, l2, l3]).saturating_add(4);
        if bytes as usize > max_frame_bytes.min(i32::MAX as usize) {
            return Err(Error::FrameTooLarge { bytes });
        }
        let header_len = u32::from_be_bytes([0, h0, h1, h2]) as usize;
        let body_len = (bytes as usize).checked_sub(Self::BYTES + header_len);
        Ok(Self {
            format,
            header_len,
            body_len: body_len.ok_or(Error::FrameLengths)?,
        })
    }

    /// The size of the whole frame.
    pub fn frame_len(&self) -> usize {
        Self::BYTES + self.header_len + self.body_len
    }

    /// Takes a prefix and the bytes of its header, if `input` holds both.
    #[inline]
    pub(super) fn split_off<'a>(
        input: &mut Cursor<'a>,
        max_frame_bytes: usize,
    ) -> Result<Option<(Self, &'a [u8])>, Error> {
        let Some(bytes) = input.array() else {
            return Ok(None);
        };
        let prefix = Self::parse(bytes, max_frame_bytes)?;
        Ok(input.take(prefix.header_len).map(|header| (prefix, header)))
    }
}
