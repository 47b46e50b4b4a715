//! Parsers of the values that several subcommands take.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, time::Duration};

use ringpull::admin::{Filter, Queue, Route};

use crate::exit::Usage;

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

/// One queue of a topic, as `lag` and `doctor` show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct QueueName {
    pub(crate) broker: Option<String>,
    pub(crate) id: u32,
}

impl QueueName {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let (broker, id) = text.rsplit_once('/').unzip();
        let id = id.unwrap_or(text).parse();
        Ok(Self {
            broker: broker.map(str::to_owned),
            id: id.map_err(|_| "expected a queue such as broker-a/2, or 2")?,
        })
    }

    /// The one readable queue that it names.
    pub(crate) fn find(&self, route: &Route, topic: &str) -> Result<Queue, Usage> {
        let is_named = |queue: &Queue| {
            queue.id == self.id && self.broker.as_ref().is_none_or(|it| *it == queue.broker)
        };
        let mut found = Vec::from_iter(route.queues(topic).map(|it| it.1).filter(is_named));
        let last_ids = route.queues(topic).map(|(_, it)| (it.broker, it.id));
        let last_ids = BTreeMap::from_iter(BTreeSet::from_iter(last_ids));
        let choices = (last_ids.iter()).map(|(name, last)| format!("{name}/0 to {name}/{last}"));
        let choices = Vec::from_iter(choices).join(", ");
        match found.len() {
            1 => Ok(found.remove(0)),
            0 => Err(Usage(format!(
                "{topic:?} has no queue {self}, only {choices}"
            ))),
            _ => Err(Usage(format!(
                "several brokers have a queue {self} of {topic:?}; name one of {choices}"
            ))),
        }
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.broker.iter()).try_for_each(|broker| write!(f, "{broker}/"))?;
        write!(f, "{}", self.id)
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
    fn seconds_are_positive_and_finite() {
        assert_eq!(seconds("0.25"), Ok(Duration::from_millis(250)));
        for text in ["0", "-1", "NaN", "inf", "5s"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
