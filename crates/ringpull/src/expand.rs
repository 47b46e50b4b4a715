//! Expands compressed bodies, within a limit: no codec tells its output size up front.

mod lz4;
#[cfg(test)]
mod tests;

use flate2::{Decompress, FlushDecompress, Status};
use ringpull_core::wire::Compression;
use zstd::stream::raw::{DParameter, Decoder, Operation};

/// zstd may keep a window of 8 MiB, which covers its levels up to 19. Java declares 2 MiB.
const ZSTD_WINDOW_LOG_MAX: u32 = 23;

/// A body could not be expanded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ExpandError {
    #[error("the body expands to more than {limit} bytes")]
    TooLarge { limit: usize },
    #[error("the compressed body is cut short")]
    Truncated,
    #[error("the compressed body is corrupt: {0}")]
    Corrupt(String),
}

impl ExpandError {
    fn corrupt(cause: impl ToString) -> Self {
        Self::Corrupt(cause.to_string())
    }
}

/// Decoder state, made on first use and then kept: about 43 KiB for zlib, and for zstd 100 KiB
/// plus the window.
#[derive(Default)]
pub(crate) struct Expander {
    zlib: Option<Decompress>,
    zstd: Option<Decoder<'static>>,
}

impl Expander {
    /// Appends the expansion of `input`, at most `limit` bytes, to `out`. After an error `out`
    /// has its former content.
    pub(crate) fn expand(
        &mut self,
        codec: Compression,
        input: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), ExpandError> {
        let mut output = Output::new(out, input.len(), limit);
        let result = match codec {
            _ if input.is_empty() => Err(ExpandError::Truncated),
            Compression::Zlib => self.zlib(input, &mut output),
            Compression::Lz4 => lz4::expand(input, &mut output),
            Compression::Zstd => self.zstd(input, &mut output),
            _ => Err(ExpandError::corrupt("its codec is unknown")),
        };
        let end = result.as_ref().map_or(output.start, |()| output.end);
        out.truncate(end);
        result
    }

    fn zlib(&mut self, input: &[u8], output: &mut Output<'_>) -> Result<(), ExpandError> {
        let decoder = self.zlib.get_or_insert_with(|| Decompress::new(true));
        decoder.reset(true);
        loop {
            let (read, written) = (decoder.total_in(), decoder.total_out());
            let rest = &input[read as usize..];
            let status = decoder
                .decompress(rest, output.room(), FlushDecompress::None)
                .map_err(ExpandError::corrupt)?;
            output.advance((decoder.total_out() - written) as usize)?;
            if status == Status::StreamEnd {
                // Java too ignores what follows, and the checksum has vouched for the body.
                return Ok(());
            }
            if (read, written) == (decoder.total_in(), decoder.total_out()) {
                return Err(ExpandError::Truncated);
            }
        }
    }

    fn zstd(&mut self, mut input: &[u8], output: &mut Output<'_>) -> Result<(), ExpandError> {
        let decoder = match &mut self.zstd {
            Some(decoder) => decoder,
            empty => empty.insert(new_zstd().map_err(ExpandError::corrupt)?),
        };
        decoder.reinit().map_err(ExpandError::corrupt)?;
        loop {
            let step = decoder
                .run_on_buffers(input, output.room())
                .map_err(ExpandError::corrupt)?;
            input = &input[step.bytes_read..];
            output.advance(step.bytes_written)?;
            if step.remaining == 0 && input.is_empty() {
                return Ok(());
            }
            if step.bytes_read == 0 && step.bytes_written == 0 {
                return Err(ExpandError::Truncated);
            }
        }
    }
}

fn new_zstd() -> std::io::Result<Decoder<'static>> {
    let mut decoder = Decoder::new()?;
    decoder.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG_MAX))?;
    Ok(decoder)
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
    fn grow(&mut self) -> Result<(), ExpandError> {
        let size = self.bytes.len() - self.start;
        if size > self.limit {
            return Err(ExpandError::TooLarge { limit: self.limit });
        }
        let most = (self.limit - size).saturating_add(1);
        let step = size.max(self.first_guess).min(most);
        if self.bytes.capacity() - self.bytes.len() < step {
            // Amortised like a `Vec`, but the capacity also keeps to the limit.
            self.bytes.reserve_exact(self.bytes.len().clamp(step, most));
        }
        self.bytes.resize(self.bytes.len() + step, 0);
        Ok(())
    }

    /// At least one byte to write to.
    fn room(&mut self) -> &mut [u8] {
        if self.end == self.bytes.len() {
            // Cannot fail: `advance` has kept `end` within the limit.
            let _ = self.grow();
        }
        &mut self.bytes[self.end..]
    }

    fn advance(&mut self, written: usize) -> Result<(), ExpandError> {
        self.end += written;
        if self.end - self.start > self.limit {
            return Err(ExpandError::TooLarge { limit: self.limit });
        }
        Ok(())
    }
}
