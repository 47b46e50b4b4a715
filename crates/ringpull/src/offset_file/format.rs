//! Our own format: a version, a line for each queue, and a CRC-32 of all before the last line.
//!
//! ```text
//! ringpull-offsets 1
//! orders broker-a 0 12
//! crc32 0a1b2c3d
//! ```

use std::fmt::Write;

use super::positions::{Positions, Unreadable};

const SIGNATURE: &str = "ringpull-offsets ";
const VERSION: u32 = 1;

pub(super) fn write(positions: &Positions) -> String {
    let mut text = format!("{SIGNATURE}{VERSION}\n");
    for ((topic, broker, queue_id), offset) in positions {
        let (topic, broker) = (escape(topic), escape(broker));
        let _ = writeln!(text, "{topic} {broker} {queue_id} {offset}");
    }
    let trailer = trailer(&text);
    text + &trailer
}

pub(super) fn parse(bytes: &[u8]) -> Result<Positions, Unreadable> {
    let damaged = |reason: &str| Unreadable::Damaged(reason.to_owned());
    // A later version may differ in everything after its first line.
    let text = String::from_utf8_lossy(bytes);
    let version = text
        .split_once('\n')
        .and_then(|(first, _)| first.strip_prefix(SIGNATURE)?.parse().ok());
    match version {
        Some(VERSION) => {}
        Some(version @ 1..) => return Err(Unreadable::NewerVersion(version)),
        _ if text.is_empty() => return Err(damaged("it is empty")),
        _ => return Err(damaged("its first line gives no format version")),
    }
    let last_line = text.trim_end().rfind('\n').map_or(0, |at| at + 1);
    let (content, last_line) = text.split_at(last_line);
    if last_line != trailer(content) {
        return Err(damaged("it was cut short or changed: the checksum differs"));
    }
    (content.lines().skip(1).map(parse_line))
        .collect::<Option<_>>()
        .ok_or_else(|| damaged("a line is malformed"))
}

fn parse_line(line: &str) -> Option<((String, String, u32), u64)> {
    let [topic, broker, queue_id, offset] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let queue = (unescape(topic)?, unescape(broker)?, queue_id.parse().ok()?);
    Some((queue, offset.parse().ok()?))
}

fn trailer(content: &str) -> String {
    format!("crc32 {:08x}\n", crc32fast::hash(content.as_bytes()))
}

/// Makes a name safe as a field and as a file name. Legal topics and groups stay as they are;
/// any other byte becomes `+` and two hex digits.
pub(super) fn escape(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "+{byte:02x}");
        }
    }
    escaped
}

fn unescape(field: &str) -> Option<String> {
    let mut parts = field.split('+');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (hex, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend_from_slice(plain.as_bytes());
    }
    String::from_utf8(bytes).ok()
}
