//! Decompresses bodies, within a limit: no codec tells its output size up front.

mod lz4;
#[cfg(test)]
mod tests;

use std::io::Cursor;

use flate2::{Decompress, FlushDecompress, Status};
use ringpull_core::unstable::wire::Compression;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::{
    ZSTD_error_dstSize_tooSmall, ZSTD_error_srcSize_wrong,
};
use zstd::zstd_safe::{DCtx, get_error_name, is_error_kind};

/// A body could not be decompressed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecompressError {
    #[error("the body expands to more than {limit} bytes")]
    TooLarge { limit: usize },
    #[error("the compressed body is cut short")]
    Truncated,
    #[error("the compressed body is corrupt: {0}")]
    Corrupt(String),
}

impl DecompressError {
    fn corrupt(cause: impl ToString) -> Self {
        Self::Corrupt(cause.to_string())
    }
}

/// Decoder state, made on first use and then kept: about 43 KiB for zlib, and 100 KiB for zstd.
#[derive(Default)]
pub(crate) struct Decompressor {
    zlib: Option<Decompress>,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    /// Decompresses `input` onto the end of `out`, up to `limit` bytes. After an error `out`
    /// has its former content.
    pub(crate) fn decompress(
        &mut self,
        codec: Compression,
        input: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), DecompressError> {
        let mut output = Output::new(out, input.len(), limit);
        let result = match codec {
            _ if input.is_empty() => Err(DecompressError::Truncated),
            Compression::Zlib => self.zlib(input, &mut output),
            Compression::Lz4 => lz4::decompress(input, &mut output),
            Compression::Zstd => self.zstd(input, &mut output),
            _ => Err(DecompressError::corrupt("its codec is unknown")),
        };
        let end = result.as_ref().map_or(output.start, |()| output.end);
        out.truncate(end);
        result
    }

    fn zlib(&mut self, input: &[u8], output: &mut Output<'_>) -> Result<(), DecompressError> {
        let decoder = self.zlib.get_or_insert_with(|| Decompress::new(true));
        decoder.reset(true);
        loop {
            let (read, written) = (decoder.total_in(), decoder.total_out());
            let rest = &input[read as usize..];
            let status = decoder
                .decompress(rest, output.room(), FlushDecompress::None)
                .map_err(DecompressError::corrupt)?;
            output.advance((decoder.total_out() - written) as usize)?;
            if status == Status::StreamEnd {
                // Java too ignores what follows, and the checksum has vouched for the body.
                return Ok(());
            }
            if (read, written) == (decoder.total_in(), decoder.total_out()) {
                return Err(DecompressError::Truncated);
            }
        }
    }

    /// A frame may declare a window of up to 2 GiB, and levels 20 to 22 declare 32 to 128 MiB for
    /// any body. Streaming would allocate that. In one pass the output serves as the window, at
    /// the price of starting again when it turns out to be too small.
    fn zstd(&mut self, input: &[u8], output: &mut Output<'_>) -> Result<(), DecompressError> {
        let decoder = self.zstd.get_or_insert_with(DCtx::create);
        let mut wanted = output.first_guess;
        loop {
            let (room, mut spare) = output.spare_capacity(wanted);
            match decoder.decompress(&mut spare, input) {
                Ok(written) => return output.advance(written),
                Err(code) if is_error_kind(code, ZSTD_error_dstSize_tooSmall) => {
                    if room > output.limit {
                        return Err(DecompressError::TooLarge {
                            limit: output.limit,
                        });
                    }
                    wanted = room.saturating_mul(2);
                }
                Err(code) if is_error_kind(code, ZSTD_error_srcSize_wrong) => {
                    return Err(DecompressError::Truncated);
                }
                Err(code) => return Err(DecompressError::corrupt(get_error_name(code))),
            }
        }
    }
}

/// The tail of a vector: `start..end` is expanded, and the rest is room to expand into.
struct Output<'a> {
    bytes: &'a mut Vec<u8>,
    start: usize,
    end: usize,
    first_guess: usize,
    limit: usize,
}

impl<'a> Output<'a> {
    fn new(bytes: &'a mut Vec<u8>, input_len: usize, limit: usize) -> Self {
        Self {
            start: bytes.len(),
            end: bytes.len(),
            bytes,
            first_guess: input_len.saturating_mul(4).max(8192),
            limit,
        }
    }

    /// Doubles the room, up to one byte past the limit: that byte shows a body to be too large.
    fn grow(&mut self) -> Result<(), DecompressError> {
        let size = self.bytes.len() - self.start;
        if size > self.limit {
            return Err(DecompressError::TooLarge { limit: self.limit });
        }
        let most = (self.limit - size).saturating_add(1);
        let step = size.max(self.first_guess).min(most);
        self.reserve(step, most);
        self.bytes.resize(self.bytes.len() + step, 0);
        Ok(())
    }

    /// Amortised like a `Vec`, but it never makes room for more than `most` further bytes.
    fn reserve(&mut self, least: usize, most: usize) {
        if self.bytes.capacity() - self.bytes.len() < least {
            self.bytes
                .reserve_exact(self.bytes.len().clamp(least, most));
        }
    }

    /// For a codec that writes all in one pass: the size of the vector's spare capacity, and a
    /// cursor at its start. There is room for `wanted` bytes, or else for one past the limit.
    fn spare_capacity(&mut self, wanted: usize) -> (usize, Cursor<&mut Vec<u8>>) {
        let most = self.limit.saturating_add(1);
        self.reserve(wanted.min(most), most);
        let room = self.bytes.capacity() - self.start;
        let mut cursor = Cursor::new(&mut *self.bytes);
        cursor.set_position(self.start as u64);
        (room, cursor)
    }

    /// At least one byte to write to.
    fn room(&mut self) -> &mut [u8] {
        if self.end == self.bytes.len() {
            // Cannot fail: `advance` has kept `end` within the limit.
            let _ = self.grow();
        }
        &mut self.bytes[self.end..]
    }

    fn advance(&mut self, written: usize) -> Result<(), DecompressError> {
        self.end += written;
        if self.end - self.start > self.limit {
            return Err(DecompressError::TooLarge { limit: self.limit });
        }
        Ok(())
    }
}
