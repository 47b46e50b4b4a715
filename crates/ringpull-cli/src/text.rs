//! Text for terminals: what a peer wrote must not move the cursor or change the colours.

use std::{borrow::Cow, fmt::Write as _, io::Write as _};

/// Whether a terminal would act on `c`, or reorder the text around it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Appends `bytes` as one line of harmless text.
pub(crate) fn escape_into(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) {
                let _ = write!(out, "{}", c.escape_default());
            } else {
                out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// `text` as one line of harmless text.
pub(crate) fn escape(text: &str) -> String {
    let mut out = Vec::new();
    escape_into(text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// Rewrites JSON text so that it means the same and is harmless. Serialisers escape only the
/// characters below the space.
pub(crate) fn escape_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if c > ' ' && is_unsafe(c) {
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

/// The start of `text`, with an ellipsis if there is more.
pub(crate) fn shorten(text: &str, chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_bad_bytes_become_text() {
        let mut out = Vec::new();
        escape_into(b"\x1b[2J\xc2\x9b\n\xff caf\xc3\xa9", &mut out);
        assert_eq!(out, r"\u{1b}[2J\u{9b}\n\xff café".as_bytes());
    }

    #[test]
    fn escaped_json_keeps_its_meaning() {
        let json = escape_json("\"\u{7f}\u{9b}\u{202e}é\"\n");
        assert_eq!(json, "\"\\u007f\\u009b\\u202eé\"\n");
    }
}
