//! What the JSON bodies of requests are made of.

use core::fmt;

use super::HAS_OS;
use super::json::Writer;
use crate::{filter, storage::List};

/// The start policy that a heartbeat announces. The broker only displays it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsumeFrom {
    /// The oldest message.
    First,
    /// The next message.
    Last,
    /// A point in time.
    Timestamp,
}

/// A topic and its filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription<'a> {
    /// The topic, with its namespace.
    pub topic: &'a str,
    /// Tags joined by `||`, or `*`, or an SQL92 condition.
    pub expression: &'a str,
    /// Whether the expression is SQL92.
    pub sql: bool,
    /// A broker keeps the subscription with the greatest version.
    pub version: i64,
}

impl Subscription<'_> {
    pub(super) fn expression_type(&self) -> &'static str {
        if HAS_OS && self.sql { "SQL92" } else { "TAG" }
    }

    /// Writes the subscription as a broker stores it, with its tags and their hashes.
    pub fn write_json(&self, json: &mut Writer<'_, impl List<u8>>) {
        let expression = if self.expression.is_empty() {
            "*"
        } else {
            self.expression
        };
        let tags = filter::tags(if HAS_OS && self.sql { "*" } else { expression });
        json.begin_object()
            .string_after(r#""topic":"#, self.topic)
            .string_after(r#","subString":"#, expression)
            .string_after(r#","expressionType":"#, self.expression_type());
        json.fixed(r#","subVersion":"#).number(self.version);
        for (are_hashes, key) in [(false, r#","tagsSet":["#), (true, r#"],"codeSet":["#)] {
            json.fixed(key);
            for tag in tags.clone() {
                match are_hashes {
                    true => json.number(filter::java_hash(tag).into()),
                    false => json.string(tag),
                };
            }
        }
        json.fixed("]").end_object();
    }
}

/// The subscriptions of a heartbeat, wherever the caller keeps them.
pub trait Subscriptions {
    /// The subscription at `index`, or `None` past the last.
    fn get(&self, index: usize) -> Option<Subscription<'_>>;
}

impl<const N: usize> Subscriptions for [Subscription<'_>; N] {
    fn get(&self, index: usize) -> Option<Subscription<'_>> {
        self.as_slice().get(index).copied()
    }
}

impl fmt::Debug for dyn Subscriptions + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries((0..).map_while(|index| self.get(index)))
            .finish()
    }
}

/// Queues of one topic on one broker, to be locked or unlocked.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Locks<'a> {
    pub group: &'a str,
    pub client_id: &'a str,
    pub topic: &'a str,
    pub broker: &'a str,
    /// The first id, and a count.
    pub queue_ids: (u32, u32),
}

/// Writes the object that names a queue.
pub fn write_queue(json: &mut Writer<'_, impl List<u8>>, topic: &str, broker: &str, queue_id: u32) {
    json.begin_object().string_after(r#""brokerName":"#, broker);
    json.fixed(r#","queueId":"#).number(queue_id.into());
    json.string_after(r#","topic":"#, topic).end_object();
}
