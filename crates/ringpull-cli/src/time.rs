//! Times as people write them, and as we show them.

use jiff::{
    SignedDuration, Span, Timestamp,
    civil::DateTime,
    fmt::{
        friendly::{Spacing, SpanPrinter},
        temporal::Pieces,
    },
    tz::TimeZone,
};
use ringpull::StartFrom;

use crate::log;

/// The end of the help of each subcommand that takes a time.
pub(crate) const HELP: &str = "\
A TIME is one of:
  -1h, -90m, -2d, now        From now, by this host's clock
  2026-01-31T08:00:00+08:00  RFC 3339
  '2026-01-31 08:00'         In this host's zone, or that of TZ; so are the next two
  2026-01-31                 The start of that day
  20260131080000             Java's yyyyMMddHHmmss
  1769817600000              Milliseconds since 1970, as in store_ms";

const EXPECTED: &str = "expected a time such as -1h, 2026-01-31, '2026-01-31 08:00', \
                        2026-01-31T08:00:00Z or 20260131080000";
const JAVA_DIGITS: usize = 14;
const EPOCH_DIGITS: usize = 13;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Time {
    at: Timestamp,
    /// Says which zone it was read in, if it named none.
    assumption: Option<String>,
}

impl Time {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Self::read(text.trim(), Timestamp::now(), &TimeZone::system())
    }

    /// Whether a number with so many digits is a time, where an offset might stand too.
    pub(crate) fn is_number(digits: &str) -> bool {
        [JAVA_DIGITS, EPOCH_DIGITS].contains(&digits.len())
    }

    /// In epoch milliseconds. It tells the user of a zone that was assumed, so call it once.
    pub(crate) fn resolve(&self) -> i64 {
        self.assumption.iter().for_each(log::note);
        self.at.as_millisecond()
    }

    fn read(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Self, String> {
        let exact = |at| Self {
            at,
            assumption: None,
        };
        let bad = |cause: jiff::Error| format!("{EXPECTED} ({cause})");
        let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
        let time = if text == "now" {
            exact(now)
        } else if is_digits && text.len() == JAVA_DIGITS {
            let (date, time) = text.split_at(8);
            Self::local(text, format!("{date}T{time}").parse().map_err(bad)?, zone)?
        } else if let (true, EPOCH_DIGITS, Ok(ms)) = (is_digits, text.len(), text.parse()) {
            exact(Timestamp::from_millisecond(ms).map_err(bad)?)
        } else if text.starts_with('-') {
            let span: Span = text.parse().map_err(|_| EXPECTED)?;
            let then = now.to_zoned_datetime(zone.clone()).checked_add(span);
            exact(then.map_err(bad)?.timestamp())
        } else {
            let pieces = Pieces::parse(text).map_err(|_| EXPECTED)?;
            let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            match pieces.offset() {
                Some(_) => exact(text.parse().map_err(bad)?),
                None => {
                    let named = pieces.to_time_zone().map_err(bad)?;
                    Self::local(text, civil, named.as_ref().unwrap_or(zone))?
                }
            }
        };
        match time.at < Timestamp::UNIX_EPOCH {
            true => Err("the time is before 1970".into()),
            false => Ok(time),
        }
    }

    fn local(text: &str, civil: DateTime, zone: &TimeZone) -> Result<Self, String> {
        let name = zone.iana_name().unwrap_or("this host's zone");
        let at = zone
            .to_ambiguous_timestamp(civil)
            .unambiguous()
            .map_err(|_| {
                format!(
                    "{civil} does not occur exactly once in {name}; add an offset, such as +01:00"
                )
            })?;
        let full = at.display_with_offset(zone.to_offset(at));
        let assumption = Some(format!("{text:?} is read in {name}, as {full}"));
        Ok(Self { at, assumption })
    }
}

/// Where to begin reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    First,
    Last,
    At(Time),
}

impl Start {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match text {
            "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            _ => (Time::parse(text).map(Self::At))
                .map_err(|cause| cause.replacen("expected", "expected first, last, or", 1)),
        }
    }

    /// As [`Time::resolve`].
    pub(crate) fn resolve(&self) -> StartFrom {
        match self {
            Self::First => StartFrom::First,
            Self::Last => StartFrom::Last,
            Self::At(time) => StartFrom::Timestamp(time.resolve()),
        }
    }
}

pub(crate) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// In this host's zone, to the second, and in a form that can be given back as a TIME.
pub(crate) fn show(epoch_ms: i64) -> String {
    Timestamp::from_second(epoch_ms.div_euclid(1000)).map_or_else(
        |_| epoch_ms.to_string(),
        |at| (at.display_with_offset(TimeZone::system().to_offset(at))).to_string(),
    )
}

/// To the second, as one word.
pub(crate) fn show_duration(ms: u64) -> String {
    let duration = SignedDuration::from_secs((ms / 1000).cast_signed());
    (SpanPrinter::new().spacing(Spacing::None)).duration_to_string(&duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<(String, bool), String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let time = Time::read(text, "2026-03-29T12:00:00Z".parse().unwrap(), &zone)?;
        Ok((time.at.to_string(), time.assumption.is_some()))
    }

    #[test]
    fn each_form_gives_its_instant_and_says_whether_a_zone_was_assumed() {
        for (text, instant, is_assumed) in [
            ("now", "2026-03-29T12:00:00Z", false),
            ("-1h30m", "2026-03-29T10:30:00Z", false),
            // The clocks went forward that night.
            ("-1d", "2026-03-28T13:00:00Z", false),
            (
                "2026-01-31T08:00:00.5+08:00",
                "2026-01-31T00:00:00.5Z",
                false,
            ),
            ("2026-01-31 08:00Z", "2026-01-31T08:00:00Z", false),
            ("1769817600001", "2026-01-31T00:00:00.001Z", false),
            ("2026-01-31", "2026-01-30T23:00:00Z", true),
            ("2026-07-31 08:00", "2026-07-31T06:00:00Z", true),
            ("2026-01-31 08:00:01,250", "2026-01-31T07:00:01.25Z", true),
            ("20260131080001", "2026-01-31T07:00:01Z", true),
        ] {
            assert_eq!(read(text), Ok((instant.into(), is_assumed)), "{text}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused() {
        for (text, cause) in [
            ("2026-10-25 02:30", "exactly once"),
            ("2026-03-29 02:30", "exactly once"),
            ("1969-01-01", "before 1970"),
            ("-100y", "before 1970"),
            ("20261331080000", "month"),
            ("01/02/2026", "expected"),
            ("1769817600", "expected"),
            ("1h", "expected"),
            ("-1", "expected"),
            ("", "expected"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_duration_is_one_word() {
        assert_eq!([0, 3_723_999].map(show_duration), ["0s", "1h2m3s"]);
    }
}
