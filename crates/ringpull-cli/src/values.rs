//! Parsers of the values that several subcommands take.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use ringpull::admin::Filter;

/// Which messages to take.
#[derive(Debug, clap::Args)]
pub(crate) struct FilterArgs {
    /// Only messages with one of these tags, as in 'paid || refunded'
    ///
    /// A likely mistake, such as 'a,b' or 'a*', is refused. If a tag really is written so, begin
    /// with '||'.
    #[arg(long, value_name = "EXPR", default_value = "*", value_parser = tags)]
    filter: String,

    /// Only messages that meet this SQL92 condition; brokers need enablePropertyFilter
    #[arg(long, value_name = "EXPR", conflicts_with = "filter")]
    sql: Option<String>,
}

impl FilterArgs {
    pub(crate) fn filter(&self) -> Filter {
        (self.sql.clone()).map_or_else(|| Filter::Tags(self.filter.clone()), Filter::Sql)
    }
}

fn tags(text: &str) -> Result<String, String> {
    let parsed = ringpull_core::unstable::filter::parse(text).map(str::to_owned);
    parsed.map_err(|mistake| mistake.advice("--sql").to_string())
}

/// Where to begin in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    First,
    Last,
    Time(SystemTime),
}

pub(crate) fn start(text: &str) -> Result<Start, String> {
    match text {
        "first" => Ok(Start::First),
        "last" => Ok(Start::Last),
        _ => match text.parse::<Timestamp>() {
            Ok(time) => u64::try_from(time.as_millisecond())
                .map(|ms| Start::Time(SystemTime::UNIX_EPOCH + Duration::from_millis(ms)))
                .map_err(|_| "the time is before 1970".into()),
            Err(_) => Err(
                "expected first, last, or an RFC 3339 time with its offset, \
                           such as 2026-01-31T08:00:00Z"
                    .into(),
            ),
        },
    }
}

/// A positive number of seconds, with or without a fraction, small enough to add to any time.
pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    (text.parse().ok())
        .filter(|seconds| (0.001..=1e9).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "expected a number of seconds, from 0.001 to 1000000000".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_offset() {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1500);
        assert_eq!(start("1970-01-01T08:00:01.5+08:00"), Ok(Start::Time(time)));
        for text in ["2026-01-31T08:00:00", "2026-01-31", "1969-01-01T00:00:00Z"] {
            assert!(start(text).is_err(), "{text}");
        }
    }

    #[test]
    fn seconds_are_positive_and_finite() {
        assert_eq!(seconds("0.25"), Ok(Duration::from_millis(250)));
        for text in ["0", "-1", "NaN", "inf", "5s"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
