use super::{Digits, Error, target::decimal};
use crate::storage::List;

/// Appends to a buffer, all or nothing.
///
/// It keeps the first error for [`finish`](Self::finish), so that callers need no branch after
/// each write. Dropping it unfinished takes back what it wrote.
#[derive(Debug)]
pub(super) struct Appender<'b, B: List<u8>> {
    pub(super) out: &'b mut B,
    pub(super) start: usize,
    pub(super) result: Result<(), Error>,
}

impl<'b, B: List<u8>> Appender<'b, B> {
    pub(super) fn new(out: &'b mut B) -> Self {
        let start = out.len();
        Self {
            out,
            start,
            result: Ok(()),
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.result = self.result.and(Err(error));
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        if self.out.try_extend(bytes).is_err() {
            self.fail(Error::Full);
        }
    }

    /// Writes `bytes` after their length, a signed integer of `width` bytes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn put_sized(&mut self, width: usize, bytes: &[u8]) {
        if bytes.len() >> (8 * width - 1) != 0 {
            return self.fail(Error::TooLong);
        }
        let len = (bytes.len() as u32).to_be_bytes();
        self.put(len.get(4 - width..).unwrap_or_default());
        self.put(bytes);
    }

    /// Writes `text` as the inside of a JSON string.
    pub(super) fn put_escaped(&mut self, text: &[u8]) {
        let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20);
        for run in text.split_inclusive(is_special) {
            match run {
                [plain @ .., control @ ..0x20] => {
                    let [high, low] = hex(*control);
                    self.put(plain);
                    self.put(&[b'\\', b'u', b'0', b'0', high, low]);
                }
                [plain @ .., quoted @ (b'"' | b'\\')] => {
                    self.put(plain);
                    self.put(&[b'\\', *quoted]);
                }
                _ => self.put(run),
            }
        }
    }

    pub(super) fn put_number(&mut self, number: i64) {
        self.put(decimal(&mut Digits::new(), number));
    }

    /// Overwrites bytes that were written as a placeholder.
    #[inline]
    pub(super) fn patch(&mut self, at: usize, bytes: &[u8]) {
        if let Some(placeholder) = self.out.get_mut(at..at + bytes.len()) {
            placeholder.copy_from_slice(bytes);
        }
    }

    /// Sets the 32-bit word at `at` to the number of bytes written since `from`.
    pub(super) fn patch_len(&mut self, at: usize, from: usize) {
        match i32::try_from(self.out.len().saturating_sub(from)) {
            Ok(len) => self.patch(at, &len.to_be_bytes()),
            Err(_) => self.fail(Error::TooLong),
        }
    }

    pub(super) fn finish(mut self) -> Result<(), Error> {
        if self.result.is_ok() {
            self.start = self.out.len();
        }
        self.result
    }
}

impl<B: List<u8>> Drop for Appender<'_, B> {
    fn drop(&mut self) {
        self.out.truncate(self.start);
    }
}

/// The two upper-case hex digits of `byte`.
pub(super) fn hex(byte: u8) -> [u8; 2] {
    let digit = |bits: u8| b"0123456789ABCDEF"[usize::from(bits & 0xF)];
    [digit(byte >> 4), digit(byte)]
}
