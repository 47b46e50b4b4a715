//! Decompresses bodies, within a limit: no codec tells its output size up front.

mod lz4;
pub(crate) mod output;
#[cfg(test)]
mod tests;

use flate2::{Decompress, FlushDecompress, Status};
use ringpull_core::unstable::wire::Compression;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::{
    ZSTD_error_dstSize_tooSmall, ZSTD_error_srcSize_wrong,
};
use zstd::zstd_safe::{DCtx, get_error_name, is_error_kind};

use self::output::{DecompressError, Output};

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
