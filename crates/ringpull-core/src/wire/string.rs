use core::fmt::{self, Write};

use super::cursor::Cursor;
use super::{Error, HAS_OS};
use crate::text::Text;

/// Text from the wire, which may still hold JSON escapes.
///
/// Invalid UTF-8 and lone surrogates read as U+FFFD.
#[derive(Clone, Copy, Default)]
pub struct Str<'a> {
    raw: &'a [u8],
    escaped: bool,
}

impl<'a> Str<'a> {
    #[inline]
    pub(crate) const fn new(raw: &'a [u8], escaped: bool) -> Self {
        Self { raw, escaped }
    }

    /// Whether the text equals `text`.
    #[inline]
    pub fn is(&self, text: &str) -> bool {
        if self.escaped {
            self.unescapes_to(text)
        } else {
            self.raw == text.as_bytes()
        }
    }

    #[cold]
    fn unescapes_to(&self, text: &str) -> bool {
        self.chars().eq(text.chars())
    }

    /// Whether there is no text.
    pub fn is_empty(&self) -> bool {
        self.raw.is_empty()
    }

    /// The characters, with escapes resolved.
    pub fn chars(&self) -> Chars<'a> {
        Chars(*self)
    }

    /// The bytes, unless they hold an escape.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        (!self.escaped).then_some(self.raw)
    }

    /// The text, unless it holds an escape or invalid UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// The text, where that spares a copy. Firmware always copies, character by character, and so needs
    /// no `str::from_utf8`, which takes 600 bytes of flash with its table.
    pub(super) fn borrowed(&self) -> Option<&'a str> {
        HAS_OS.then(|| self.as_str())?
    }

    /// Copies the text, with escapes resolved. Fails with [`Error::Full`] if it does not fit.
    pub(crate) fn to_text<T: Text>(self) -> Result<T, Error> {
        let mut text = T::default();
        match self.borrowed() {
            Some(plain) => text.try_push_str(plain)?,
            None => {
                for char in self.chars() {
                    text.try_push_str(char.encode_utf8(&mut [0; 4]))?;
                }
            }
        }
        Ok(text)
    }

    /// The text as a decimal integer.
    pub fn number(&self) -> Option<i64> {
        if !self.escaped {
            return decimal(self.raw);
        }
        let mut digits = heapless::Vec::<u8, 20>::new();
        for char in self.chars() {
            digits.push(char.try_into().ok()?).ok()?;
        }
        decimal(&digits)
    }

    /// The text as an integer that a field of type `N` must hold.
    pub(super) fn required_number<N: TryFrom<i64>>(&self) -> Result<N, Error> {
        self.number()
            .and_then(|number| number.try_into().ok())
            .ok_or(Error::BadNumber)
    }

    pub(crate) fn contains_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.contains(text))
    }

    /// Whether `text` occurs in it.
    pub fn contains(&self, text: &str) -> bool {
        let mut rest = self.chars();
        loop {
            let mut here = rest.clone();
            if text.chars().all(|char| here.next() == Some(char)) {
                return true;
            }
            if rest.next().is_none() {
                return false;
            }
        }
    }
}

fn decimal(text: &[u8]) -> Option<i64> {
    let unsigned = text.strip_prefix(b"-");
    let digits = unsigned.unwrap_or(text);
    // Nineteen digits cannot overflow a u64.
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    let magnitude = digits.iter().try_fold(0, |sum: u64, digit| {
        digit
            .is_ascii_digit()
            .then(|| sum * 10 + u64::from(digit - b'0'))
    })?;
    match unsigned {
        Some(_) => 0_i64.checked_sub_unsigned(magnitude),
        None => magnitude.try_into().ok(),
    }
}

impl<'a> From<&'a str> for Str<'a> {
    fn from(text: &'a str) -> Self {
        Self::new(text.as_bytes(), false)
    }
}

impl PartialEq for Str<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.chars().eq(other.chars())
    }
}

impl Eq for Str<'_> {}

impl fmt::Display for Str<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chars().try_for_each(|char| f.write_char(char))
    }
}

impl fmt::Debug for Str<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.chars()
            .flat_map(char::escape_debug)
            .try_for_each(|char| f.write_char(char))?;
        f.write_char('"')
    }
}

/// The characters of a [`Str`].
#[derive(Clone, Debug)]
pub struct Chars<'a>(Str<'a>);

impl Iterator for Chars<'_> {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        let raw = self.0.raw;
        let mut rest = Cursor(raw);
        let char = match rest.array()? {
            [b'\\'] if self.0.escaped => unescape(&mut rest),
            [ascii @ ..0x80] => Some(ascii.into()),
            [first] if !HAS_OS => plain_char(first, &mut rest),
            [first] => {
                // The first byte of a character has as many leading ones as the character has bytes.
                let bytes = raw.get(..first.leading_ones() as usize).unwrap_or(raw);
                let text = str::from_utf8(bytes);
                let invalid_len = text.err().and_then(|error| error.error_len());
                rest.take(invalid_len.unwrap_or(bytes.len()) - 1);
                text.ok().and_then(|text| text.chars().next())
            }
        };
        self.0.raw = rest.0;
        Some(char.unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

/// Reads the rest of a character of several bytes, without `str::from_utf8`.
fn plain_char(first: u8, rest: &mut Cursor<'_>) -> Option<char> {
    let len = first.leading_ones();
    let mut code = u32::from(first) & (0xFF >> len);
    for _ in 1..len.min(4) {
        let [next @ 0x80..0xC0, tail @ ..] = rest.0 else {
            return None;
        };
        (code, rest.0) = (code << 6 | u32::from(next & 0x3F), tail);
    }
    char::from_u32(code).filter(|char| len > 1 && char.len_utf8() as u32 == len)
}

/// Reads what follows a backslash, joining a surrogate pair.
fn unescape(rest: &mut Cursor<'_>) -> Option<char> {
    let unit = escape_unit(rest).ok()??;
    let mut ahead = rest.clone();
    if let (0xD800..0xDC00, Some([b'\\'])) = (unit, ahead.array())
        && let Ok(Some(low @ 0xDC00..0xE000)) = escape_unit(&mut ahead)
    {
        *rest = ahead;
        return char::from_u32(0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00));
    }
    char::from_u32(unit)
}

/// Reads what follows a backslash as one UTF-16 unit. `None` if the bytes run out.
pub(super) fn escape_unit(rest: &mut Cursor<'_>) -> Result<Option<u32>, Error> {
    let Some([letter]) = rest.array() else {
        return Ok(None);
    };
    let byte = match letter {
        b'"' | b'\\' | b'/' => letter,
        b'b' => 0x08,
        b'f' => 0x0C,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'u' => {
            let Some(digits) = rest.take(4) else {
                return Ok(None);
            };
            let add = |unit: u32, digit: &u8| Some(unit << 4 | char::from(*digit).to_digit(16)?);
            return digits
                .iter()
                .try_fold(0, add)
                .map(Some)
                .ok_or(Error::JsonEscape);
        }
        _ => return Err(Error::JsonEscape),
    };
    Ok(Some(byte.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn firmware_reads_the_same_characters_as_a_host() {
        let edges = [0x00, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0];
        for first in 0x80..=0xFF {
            for (second, third) in edges.iter().flat_map(|&it| edges.map(|next| (it, next))) {
                let bytes = [first, second, third, 0xBF];
                let chunk = bytes.utf8_chunks().next();
                let wanted = chunk.and_then(|it| it.valid().chars().next());
                assert_eq!(
                    plain_char(first, &mut Cursor(&bytes[1..])),
                    wanted,
                    "{bytes:x?}"
                );
            }
        }
    }
}
