//! Decompresses bodies, within a limit: no codec tells its output size up front.

mod lz4;
pub(crate) mod output;
#[cfg(test)]
mod tests;

use libdeflater::DecompressionError;
use ringpull_core::unstable::wire::Compression;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::{
    ZSTD_error_dstSize_tooSmall, ZSTD_error_srcSize_wrong,
};
use zstd::zstd_safe::{DCtx, get_error_name, is_error_kind};

use self::output::{DecompressError, Output};

/// After one body that was nearly all zeros, the next should not be given gigabytes.
const MAX_GUESSED_GROWTH: usize = 32;

/// Decoder state, made on first use and then kept: about 12 KiB for zlib, and 100 KiB for zstd.
#[derive(Default)]
pub(crate) struct Decompressor {
    zlib: Option<libdeflater::Decompressor>,
    zstd: Option<DCtx<'static>>,
    /// How many times its size the last body grew to, rounded up.
    growth: usize,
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
        let mut output = Output::new(out, self.guess(input.len()), limit);
        let result = match codec {
            _ if input.is_empty() => Err(DecompressError::Truncated),
            Compression::Zlib => self.zlib(input, &mut output),
            Compression::Lz4 => lz4::decompress(input, &mut output),
            Compression::Zstd => self.zstd(input, &mut output),
            _ => Err(DecompressError::corrupt("its codec is unknown")),
        };
        let end = result.as_ref().map_or(output.start, |()| output.end);
        self.growth = (end - output.start).div_ceil(input.len().max(1));
        out.truncate(end);
        result
    }

    /// A guess that is too low has the codec start again. One that is too high costs a little zeroing.
    fn guess(&self, input_len: usize) -> usize {
        let growth = (self.growth + self.growth.div_ceil(4)).clamp(4, MAX_GUESSED_GROWTH);
        input_len.saturating_mul(growth).max(8192)
    }

    /// On 16 KiB of JSON, libdeflate takes 0.7 of the time of zlib-rs, and 0.4 of miniz_oxide's. It
    /// works in one pass, and so starts again if the room turns out to be too small.
    fn zlib(&mut self, input: &[u8], output: &mut Output<'_>) -> Result<(), DecompressError> {
        let decoder = self.zlib.get_or_insert_with(libdeflater::Decompressor::new);
        loop {
            // Java too ignores what follows the stream, and the checksum has vouched for the body.
            match decoder.zlib_decompress(input, output.room()) {
                Ok(written) => return output.advance(written),
                Err(DecompressionError::InsufficientSpace) => output.grow()?,
                Err(DecompressionError::BadData) => {
                    return Err(DecompressError::corrupt(
                        "its zlib stream is damaged or cut short",
                    ));
                }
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
