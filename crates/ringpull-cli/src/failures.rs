//! The brokers that gave no answer, while the work went on with the others.

use std::collections::BTreeMap;

use anyhow::Context;
use ringpull::admin::{self, ErrorKind, Route};

/// The first error of each, by the broker's name.
#[derive(Debug, Default)]
pub(crate) struct Failures(BTreeMap<String, admin::Error>);

impl Failures {
    /// The answer, if there is one.
    pub(crate) fn note<T>(&mut self, broker: &str, answer: admin::Result<T>) -> Option<T> {
        let keep = |error| {
            self.0.entry(broker.to_owned()).or_insert(error);
        };
        answer.map_err(keep).ok()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &admin::Error)> {
        self.0.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The brokers that are worth asking more.
    pub(crate) fn without_unreachable(&self, route: &Route) -> Route {
        let is_away =
            |name| (self.0.get(name)).is_some_and(|it| it.kind() == ErrorKind::Unreachable);
        let kept = route.brokers.iter().filter(|broker| !is_away(&broker.name));
        Route {
            brokers: kept.cloned().collect(),
        }
    }

    /// For after the rest has been shown: fails if any broker did.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let Some((broker, error)) = self.0.first_key_value() else {
            return Ok(());
        };
        if error.kind() == ErrorKind::BeyondProxy {
            return Err(error.clone().into());
        }
        let names = Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
        Err(error.clone()).context(format!("no figures from {names}; asking {broker}"))
    }
}
