//! A topic and its filter, checked.

use ringpull_core::unstable::{filter, name, wire};

use super::error::Error;
use super::sql;

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub(crate) topic: String,
    pub(crate) expression: String,
    pub(crate) is_sql: bool,
}

impl Subscription {
    pub(crate) fn new(topic: &str, expression: &str, is_sql: bool) -> Self {
        Self {
            topic: topic.to_owned(),
            expression: expression.to_owned(),
            is_sql,
        }
    }

    /// Checks it, and gives the topic its namespace.
    pub(crate) fn resolve(&self, namespace: &str) -> Result<Self, Error> {
        let invalid_topic = |reason| Error::invalid_by("topic", &self.topic, reason);
        name::validate_readable_topic(&self.topic).map_err(invalid_topic)?;
        let topic = in_namespace(namespace, &self.topic);
        name::validate_topic(&topic).map_err(invalid_topic)?;
        let expression = match self.is_sql {
            true if self.expression.trim().is_empty() => {
                Err("an SQL92 expression cannot be empty".to_owned())
            }
            true => Ok(self.checked_sql(&topic)?),
            false => filter::parse(&self.expression)
                .map_err(|mistake| mistake.advice("`subscribe_sql`").to_string()),
        };
        let expression =
            expression.map_err(|reason| Error::invalid("filter", &self.expression, reason))?;
        Ok(Self::new(&topic, expression, self.is_sql))
    }

    /// A proxy accepts any SQL92, and its broker then matches everything, so we do not wait to be told.
    fn checked_sql(&self, topic: &str) -> Result<&str, Error> {
        sql::check(&self.expression).map_err(|mistake| Error::FilterRefused {
            topic: topic.to_owned(),
            expression: self.expression.clone(),
            remark: mistake.to_string(),
        })?;
        Ok(&self.expression)
    }

    pub(crate) fn made_at(&self, epoch_ms: i64) -> wire::Subscription<'_> {
        wire::Subscription {
            topic: &self.topic,
            expression: &self.expression,
            sql: self.is_sql,
            version: epoch_ms,
        }
    }
}

pub(crate) fn in_namespace(namespace: &str, name: &str) -> String {
    // A `String` is never full.
    name::with_namespace(namespace, name).unwrap_or_default()
}
