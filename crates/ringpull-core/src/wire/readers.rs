//! Streaming readers of JSON bodies.
//!
//! Each accepts keys in any order and skips those that it does not know. A body that ends while
//! `is_complete` is false was cut short. `T` holds one name while the rest of its entry arrives.

use core::mem::take;

use super::{
    Error, HAS_OS, Str, Subscription,
    walker::{
        Found::{self, End, Key, True, Value},
        Step::{self, *},
        Walker,
    },
};
use crate::text::Text;

macro_rules! is_complete {
    () => {
        /// Whether the body has ended.
        pub fn is_complete(&self) -> bool {
            self.walker.is_complete()
        }
    };
}

fn required<V>(value: &mut Option<V>) -> Result<V, Error> {
    value.take().ok_or(Error::IncompleteEntry)
}

/// A Java `int` that counts something. Java's loops treat a negative one as zero.
fn count(value: Str<'_>) -> Result<u32, Error> {
    Ok(value.required_number::<i32>()?.max(0).cast_unsigned())
}

/// A piece of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteItem<'a> {
    /// An address of the broker that the next `Broker` names.
    Address {
        /// 0 is the master.
        replica: u32,
        /// `host:port`.
        address: &'a str,
    },
    /// A slave of the broker that the next `Broker` names may act as its master.
    MayAct,
    /// A piece of a static topic's mapping.
    Mapping(MappingItem<'a>),
    /// Ends a broker's addresses.
    Broker {
        /// The name that its replicas share.
        name: &'a str,
    },
    /// The topic's queues on one broker. May come before that broker's addresses.
    Queues {
        /// The broker's name.
        broker: &'a str,
        /// How many queues consumers use.
        read: u32,
        /// How many queues producers use.
        write: u32,
        /// 4 allows reading, 2 writing.
        perm: u32,
    },
}

/// A piece of what one broker says about a static topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MappingItem<'a> {
    /// The broker's name, which comes before the rest.
    Broker(&'a str),
    /// The set of clusters within which the queues move.
    Scope(&'a str),
    /// It grows with each move.
    Epoch(i64),
    /// How many logical queues the topic has.
    Total(u32),
    /// The broker leads the logical queue with this id.
    Leads(u32),
}

/// Reads a topic's route, or the brokers in a cluster's description.
#[derive(Clone, Debug, Default)]
pub struct RouteReader<T> {
    walker: Walker,
    broker: Option<T>,
    replica: u32,
    read: u32,
    write: u32,
    perm: u32,
}

impl<T: Text> RouteReader<T> {
    is_complete!();

    /// Passes each item that `input` completes to `on`.
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        mut on: impl FnMut(RouteItem<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(found) = self.walker.next(input)? {
            match found {
                ([Brokers, _, Addresses, _], Key(id)) => self.replica = id.required_number()?,
                ([Brokers, _, Addresses, _], Value(address)) => {
                    let replica = self.replica;
                    match address.borrowed() {
                        Some(address) => on(RouteItem::Address { replica, address })?,
                        None => on(RouteItem::Address {
                            replica,
                            address: &address.to_text::<T>()?,
                        })?,
                    }
                }
                ([Brokers | Queues, _, BrokerName], Value(name)) => {
                    self.broker = Some(name.to_text()?)
                }
                ([Brokers, _], End) => on(RouteItem::Broker {
                    name: &required(&mut self.broker)?,
                })?,
                ([Queues, _, ReadQueues], Value(value)) => self.read = count(value)?,
                ([Queues, _, WriteQueues], Value(value)) => self.write = count(value)?,
                ([Queues, _, Perm], Value(value)) => self.perm = count(value)?,
                ([Queues, _], End) => on(RouteItem::Queues {
                    broker: &required(&mut self.broker)?,
                    read: take(&mut self.read),
                    write: take(&mut self.write),
                    perm: take(&mut self.perm),
                })?,
                ([Mappings, _], _) if !HAS_OS => return Err(Error::StaticTopic),
                _ if !HAS_OS => {}
                ([Brokers, _, MayAct], True) => on(RouteItem::MayAct)?,
                ([Mappings, path @ ..], found) => {
                    Self::read_mapping(path, found, &mut |item| on(RouteItem::Mapping(item)))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_mapping(
        path: &[Step],
        found: Found<'_>,
        on: &mut dyn FnMut(MappingItem<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match (path, found) {
            ([_], Key(name)) => on(MappingItem::Broker(&name.to_text::<T>()?)),
            ([_, Scope], Value(scope)) => on(MappingItem::Scope(&scope.to_text::<T>()?)),
            ([_, Epoch], Value(epoch)) => on(MappingItem::Epoch(epoch.required_number()?)),
            ([_, TotalQueues], Value(total)) => on(MappingItem::Total(count(total)?)),
            ([_, LedQueues, _], Key(id)) => on(MappingItem::Leads(id.required_number()?)),
            _ => Ok(()),
        }
    }
}

/// Reads a group's client ids.
#[derive(Clone, Debug, Default)]
pub struct MembersReader {
    walker: Walker,
}

impl MembersReader {
    is_complete!();

    /// Passes each id that `input` completes to `on`.
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        mut on: impl FnMut(Str<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(found) = self.walker.next(input)? {
            if let ([Members, _], Value(id)) = found {
                on(id)?;
            }
        }
        Ok(())
    }
}

/// The name of a queue, as its parts arrive.
#[derive(Clone, Debug, Default)]
struct QueueName<T> {
    topic: Option<T>,
    broker: Option<T>,
    queue_id: Option<u32>,
}

impl<T: Text> QueueName<T> {
    fn set(&mut self, step: Step, found: Found<'_>) -> Result<(), Error> {
        match (step, found) {
            (Topic, Value(name)) => self.topic = Some(name.to_text()?),
            (BrokerName, Value(name)) => self.broker = Some(name.to_text()?),
            (QueueId, Value(id)) => self.queue_id = Some(id.required_number()?),
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self) -> Result<(T, T, u32), Error> {
        Ok((
            required(&mut self.topic)?,
            required(&mut self.broker)?,
            required(&mut self.queue_id)?,
        ))
    }
}

/// Where an operator wants a queue to restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ResetItem<'a> {
    pub topic: &'a str,
    pub broker: &'a str,
    pub queue_id: u32,
    pub offset: u64,
}

/// Reads a broker's order to reset offsets, as a map or as a list.
#[derive(Clone, Debug, Default)]
pub struct ResetReader<T> {
    walker: Walker,
    queue: QueueName<T>,
    offset: Option<u64>,
}

impl<T: Text> ResetReader<T> {
    is_complete!();

    /// Passes each queue that `input` completes to `on`.
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        mut on: impl FnMut(ResetItem<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(found) = self.walker.next(input)? {
            let mut whole = None;
            match found {
                ([Offsets, _, Offset], Value(offset)) => {
                    self.offset = Some(offset.required_number()?)
                }
                ([Offsets, _, step], found) => self.queue.set(*step, found)?,
                ([Offsets, _], Value(offset)) => whole = Some(offset.required_number()?),
                ([Offsets, _], End) => whole = Some(required(&mut self.offset)?),
                _ => {}
            }
            if let Some(offset) = whole {
                let (topic, broker, queue_id) = self.queue.take()?;
                on(ResetItem {
                    topic: &topic,
                    broker: &broker,
                    queue_id,
                    offset,
                })?;
            }
        }
        Ok(())
    }
}

/// Reads the subscriptions in the description of a group's connections.
#[derive(Clone, Debug, Default)]
pub struct SubscriptionTableReader<T> {
    walker: Walker,
    topic: T,
    expression: T,
    sql: bool,
    version: i64,
}

impl<T: Text> SubscriptionTableReader<T> {
    is_complete!();

    /// Passes each subscription that `input` completes to `on`.
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        mut on: impl FnMut(Subscription<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(found) = self.walker.next(input)? {
            match found {
                ([Subscriptions, _], Key(topic)) => self.topic = topic.to_text()?,
                ([Subscriptions, _, Expression], Value(text)) => {
                    self.expression = text.to_text()?
                }
                ([Subscriptions, _, ExpressionType], Value(kind)) => self.sql = kind.is("SQL92"),
                ([Subscriptions, _, Version], Value(version)) => {
                    self.version = version.required_number()?
                }
                ([Subscriptions, _], End) => on(Subscription {
                    topic: &take(&mut self.topic),
                    expression: &take(&mut self.expression),
                    sql: take(&mut self.sql),
                    version: take(&mut self.version),
                })?,
                _ => {}
            }
        }
        Ok(())
    }
}
