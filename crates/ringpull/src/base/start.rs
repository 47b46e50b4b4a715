//! Where to start, as people write it in a settings file.

use ringpull_core::StartFrom;

/// Reads `first`, `last`, or an RFC 3339 time with its offset.
pub(crate) fn parse_start(text: &str) -> Result<StartFrom, &'static str> {
    const EXPECTED: &str =
        "expected first, last, or an RFC 3339 time with its offset, such as 2026-01-31T08:00:00Z";
    match (text, text.parse().map(jiff::Timestamp::as_millisecond)) {
        ("first", _) => Ok(StartFrom::First),
        ("last", _) => Ok(StartFrom::Last),
        (_, Ok(time_ms @ 0..)) => Ok(StartFrom::Timestamp(time_ms)),
        (_, Ok(_)) => Err("the time is before 1970"),
        (_, Err(_)) => Err(EXPECTED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_offset() {
        let start = parse_start("1970-01-01T08:00:01.5+08:00");
        assert_eq!(start, Ok(StartFrom::Timestamp(1500)));
        for text in ["2026-01-31T08:00:00", "2026-01-31", "1969-01-01T00:00:00Z"] {
            assert!(parse_start(text).is_err(), "{text}");
        }
    }
}
