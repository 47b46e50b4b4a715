//! Where every codec writes, within the limit, and how it can fail.

use std::io::Cursor;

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
    pub(super) fn corrupt(cause: impl ToString) -> Self {
        Self::Corrupt(cause.to_string())
    }
}

/// The tail of a vector: `start..end` is written, and the rest is room for more.
pub(super) struct Output<'a> {
    pub(super) bytes: &'a mut Vec<u8>,
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) first_guess: usize,
    pub(super) limit: usize,
}

impl<'a> Output<'a> {
    pub(super) fn new(bytes: &'a mut Vec<u8>, first_guess: usize, limit: usize) -> Self {
        Self {
            start: bytes.len(),
            end: bytes.len(),
            bytes,
            first_guess,
            limit,
        }
    }

    /// Doubles the room, up to one byte past the limit: that byte shows a body to be too large.
    pub(super) fn grow(&mut self) -> Result<(), DecompressError> {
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
    pub(super) fn reserve(&mut self, least: usize, most: usize) {
        if self.bytes.capacity() - self.bytes.len() < least {
            self.bytes
                .reserve_exact(self.bytes.len().clamp(least, most));
        }
    }

    /// For a codec that writes all in one pass: the size of the vector's spare capacity, and a
    /// cursor at its start. There is room for `wanted` bytes, or else for one past the limit.
    pub(super) fn spare_capacity(&mut self, wanted: usize) -> (usize, Cursor<&mut Vec<u8>>) {
        let most = self.limit.saturating_add(1);
        self.reserve(wanted.min(most), most);
        let room = self.bytes.capacity() - self.start;
        let mut cursor = Cursor::new(&mut *self.bytes);
        cursor.set_position(self.start as u64);
        (room, cursor)
    }

    /// At least one byte to write to.
    pub(super) fn room(&mut self) -> &mut [u8] {
        if self.end == self.bytes.len() {
            // Cannot fail: `advance` has kept `end` within the limit.
            let _ = self.grow();
        }
        &mut self.bytes[self.end..]
    }

    pub(super) fn advance(&mut self, written: usize) -> Result<(), DecompressError> {
        self.end += written;
        if self.end - self.start > self.limit {
            return Err(DecompressError::TooLarge { limit: self.limit });
        }
        Ok(())
    }
}
