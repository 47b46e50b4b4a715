//! Parsers of the values that several subcommands take.

use std::time::Duration;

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
    fn seconds_are_positive_and_finite() {
        assert_eq!(seconds("0.25"), Ok(Duration::from_millis(250)));
        for text in ["0", "-1", "NaN", "inf", "5s"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
