//! Compressed bodies, expanded into a buffer of the user's.

use super::Defect;
use crate::wire::Compression;

type Expand = fn(Compression, &[u8], &mut [u8]) -> Result<usize, Defect>;

/// The user's buffer. The codecs are reached only through here, so firmware that gives none links none.
pub(super) struct Expansion<'a> {
    buffer: &'a mut [u8],
    expand: Expand,
}

impl<'a> Expansion<'a> {
    #[cfg(any(feature = "zlib", feature = "lz4"))]
    pub(super) fn new(buffer: &'a mut [u8]) -> Self {
        let expand: Expand = |codec, input, output| match codec {
            #[cfg(feature = "zlib")]
            Compression::Zlib => zlib(input, output),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => lz4::expand(input, output),
            _ => Err(Defect::Compressed),
        };
        Self { buffer, expand }
    }

    pub(super) fn reborrow(&mut self) -> Expansion<'_> {
        Expansion {
            buffer: self.buffer,
            expand: self.expand,
        }
    }

    pub(super) fn expand(self, codec: Compression, body: &[u8]) -> Result<&'a [u8], Defect> {
        let len = (self.expand)(codec, body, self.buffer)?;
        self.buffer.get(..len).ok_or(Defect::ExpandsTooFar)
    }
}

// Inlined, the decoder's tables would stay on the stack while the message is handled.
#[cfg(feature = "zlib")]
#[inline(never)]
fn zlib(input: &[u8], output: &mut [u8]) -> Result<usize, Defect> {
    use miniz_oxide::inflate::TINFLStatus;
    use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

    // The output holds the whole body, so it serves as the window too.
    let flags = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
        | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
    match decompress(&mut DecompressorOxide::new(), input, output, 0, flags) {
        (TINFLStatus::Done, _, len) => Ok(len),
        (TINFLStatus::HasMoreOutput, ..) => Err(Defect::ExpandsTooFar),
        _ => Err(Defect::BadCompression),
    }
}

/// `lz4_flex` reads frames only with `std`. A frame's own checksums are passed over, since the record's
/// has vouched for the same bytes.
#[cfg(feature = "lz4")]
mod lz4 {
    use lz4_flex::block::{DecompressError, decompress_into_with_dict};

    use super::Defect;

    const MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
    /// The version, and the flag of a dictionary, which we would not have.
    const FIXED_FLAGS: u8 = 0xC1;
    const VERSION_1: u8 = 0x40;
    const HAS_BLOCK_SUMS: u8 = 0x10;
    const HAS_SIZE: u8 = 0x08;
    const HAS_SUM: u8 = 0x04;
    const IS_STORED: u32 = 1 << 31;

    pub(super) fn expand(mut input: &[u8], output: &mut [u8]) -> Result<usize, Defect> {
        let mut len = 0;
        loop {
            len += frame(&mut input, output.get_mut(len..).unwrap_or_default())?;
            if input.is_empty() {
                return Ok(len);
            }
        }
    }

    fn frame(input: &mut &[u8], output: &mut [u8]) -> Result<usize, Defect> {
        let mut take = |len| input.split_off(..len).ok_or(Defect::BadCompression);
        let flags = match take(7)?.strip_prefix(&MAGIC) {
            Some(&[flags, ..]) if flags & FIXED_FLAGS == VERSION_1 => flags,
            _ => return Err(Defect::BadCompression),
        };
        let if_set = |flag: u8, len: usize| if flags & flag == 0 { 0 } else { len };
        take(if_set(HAS_SIZE, 8))?;
        let mut len = 0;
        while let head @ 1.. = take(4)?
            .first_chunk()
            .map_or(0, |it| u32::from_le_bytes(*it))
        {
            let block = take((head & !IS_STORED) as usize)?;
            take(if_set(HAS_BLOCK_SUMS, 4))?;
            let (earlier, room) = output.split_at_mut_checked(len).unwrap_or_default();
            len += if head & IS_STORED == 0 {
                decompress_into_with_dict(block, room, earlier).map_err(|error| match error {
                    DecompressError::OutputTooSmall { .. } => Defect::ExpandsTooFar,
                    _ => Defect::BadCompression,
                })?
            } else {
                let room = room.get_mut(..block.len()).ok_or(Defect::ExpandsTooFar)?;
                room.copy_from_slice(block);
                block.len()
            };
        }
        take(if_set(HAS_SUM, 4))?;
        Ok(len)
    }
}
