//! Reading a topic without joining a group.

use std::{
    collections::{HashMap, VecDeque},
    thread,
    time::Duration,
};

use ringpull_core::unstable::wire::code::{request, response};
use ringpull_core::unstable::wire::{FactReader, Record, Records, Request, TopicKind, property};
use ringpull_core::unstable::{filter, wire};

use super::unpack::{Stored, Unpacker, Unreadable};
use crate::base::sql;
use crate::transport::blocking::access::Access;
use crate::transport::blocking::client::{Client, REPLY_TIMEOUT, Response};
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, Result};

const MESSAGES_PER_PULL: u32 = 32;
/// A broker holds a pull at the end of a queue until a message comes. It can miss that message, and
/// then looks again only every 5 s, so a longer hold would gain nothing.
const HOLD: Duration = Duration::from_secs(5);
/// Keeps a broker that answers at once, with no progress, from causing a busy loop.
const PAUSE: Duration = Duration::from_millis(20);
/// Behind a proxy, how often a queue that has been read to its end is asked again.
const POLL: Duration = Duration::from_millis(200);

/// Which messages of a topic to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    /// Tags joined by `||`, or `*`.
    Tags(String),
    /// An SQL92 condition on properties.
    Sql(String),
}

/// Reads queues of one topic on one broker. It joins no group and commits nothing.
pub struct Reader {
    client: Client,
    group: String,
    topic: String,
    filter: Filter,
    /// What the broker is asked to select, which may be more.
    broker_filter: Filter,
    /// How long the broker holds a pull at the end of a queue. Zero ends the reading there.
    hold: Duration,
    /// The pulls in flight, by request id.
    pulls: HashMap<i32, Cursor>,
    /// A proxy drops replies that queue up behind others. So there one pull is in flight and is not held,
    /// and the other queues wait their turn here.
    turns: Option<VecDeque<Cursor>>,
    /// How many turns in a row have brought nothing.
    idle_turns: usize,
    unpacker: Unpacker,
}

#[derive(Clone, Copy)]
struct Cursor {
    queue_id: u32,
    offset: u64,
    /// Where to stop.
    end: u64,
}

impl Reader {
    /// Brokers want a `group` in each pull, and create it if they can. It should have no members:
    /// a pull can take the broker's one notice that its offsets were reset.
    ///
    /// With `follow`, a queue that has been read to its end waits for more.
    pub fn open(
        access: &Access,
        broker: &Endpoint,
        (group, topic): (&str, &str),
        filter: Filter,
        follow: bool,
    ) -> Result<Self> {
        let mut reader = Self {
            group: access.group(group)?,
            topic: access.topic(topic)?,
            client: Client::new(access, broker),
            broker_filter: filter.clone(),
            filter,
            hold: if follow { HOLD } else { Duration::ZERO },
            pulls: HashMap::new(),
            turns: broker.is_proxy().then(VecDeque::new),
            idle_turns: 0,
            unpacker: Unpacker::default(),
        };
        reader.check_filter()?;
        reader.allow_for_batches()?;
        Ok(reader)
    }

    /// Starts to read a queue, within a range of offsets.
    pub fn add(&mut self, queue_id: u32, offsets: std::ops::Range<u64>) -> Result<()> {
        let (offset, end) = (offsets.start, offsets.end);
        self.pull(Cursor {
            queue_id,
            offset,
            end,
        })
    }

    /// Whether every queue has been read to its end.
    pub fn is_done(&self) -> bool {
        self.pulls.is_empty()
    }

    /// Waits for one reply, and passes its messages to `on`. A record that cannot be read is
    /// passed as an error, and does not stop those after it.
    pub fn read(&mut self, mut on: impl FnMut(Result<Stored<'_>, Unreadable>)) -> Result<()> {
        let answer = self.client.receive(HOLD * 2 + REPLY_TIMEOUT)?;
        let Some(cursor) = self.pulls.remove(&answer.opaque) else {
            return Ok(());
        };
        let mut answer = self.accept(answer)?;
        answer.make_logical(cursor.queue_id);
        let missing = || Error::malformed(&answer.server, "it holds no next offset");
        let next = answer.reply.next_offset.ok_or_else(missing)?;
        for record in Records::new(&answer.body) {
            let record = record.map_err(|why| Error::malformed(&answer.server, why))?;
            if record.queue_offset() < cursor.end {
                self.unpack(record, cursor, &mut on);
            }
        }
        let is_at_end = next == cursor.offset;
        let mut cursor = Cursor {
            offset: next,
            ..cursor
        };
        match &self.turns {
            _ if !is_at_end => self.idle_turns = 0,
            _ if self.hold.is_zero() => cursor.end = next,
            None => thread::sleep(PAUSE / (self.pulls.len() as u32 + 1)),
            Some(others) if self.idle_turns < others.len() => self.idle_turns += 1,
            Some(_) => {
                self.idle_turns = 0;
                thread::sleep(POLL);
            }
        }
        self.pull(cursor)
    }

    fn accept(&self, answer: Response) -> Result<Response> {
        let (topic, group) = (&self.topic, &self.group);
        let reading = format_args!("reading {topic:?} in the name of group {group:?}");
        match answer.reply.code {
            response::PULL_NOT_FOUND | response::PULL_RETRY | response::OFFSET_MOVED => Ok(answer),
            _ => answer.success().map_err(|error| error.during(reading)),
        }
    }

    fn unpack(
        &mut self,
        record: Record<'_>,
        cursor: Cursor,
        on: &mut impl FnMut(Result<Stored<'_>, Unreadable>),
    ) {
        let is_selected = |message: &Stored<'_>| {
            // The broker compares only the hashes of tags.
            let has_tag = match &self.filter {
                Filter::Tags(tags) => filter::matches(tags, message.properties.get(property::TAGS)),
                Filter::Sql(_) => true,
            };
            has_tag && (cursor.offset..cursor.end).contains(&message.offset)
        };
        (self.unpacker).unpack(record, cursor.queue_id, |found| {
            if found.as_ref().map_or(true, is_selected) {
                on(found);
            }
        });
    }

    fn pull(&mut self, cursor: Cursor) -> Result<()> {
        let (mut next, mut hold) = ((cursor.offset < cursor.end).then_some(cursor), self.hold);
        if let Some(turns) = &mut self.turns {
            turns.extend(next);
            (next, hold) = (
                turns.pop_front_if(|_| self.pulls.is_empty()),
                Duration::ZERO,
            );
        }
        if let Some(cursor) = next {
            let request = Request::Pull {
                group: &self.group,
                subscription: subscription(&self.topic, &self.broker_filter),
                queue_id: cursor.queue_id.cast_signed(),
                offset: cursor.offset,
                max_messages: MESSAGES_PER_PULL,
                hold_ms: hold.as_millis() as u32,
            };
            self.pulls.insert(self.client.send(request)?, cursor);
        }
        Ok(())
    }

    /// A broker filters a batch by its outer record, which has none of the entries' tags or
    /// properties. So where the topic may hold batches, we take everything and compare tags here.
    fn allow_for_batches(&mut self) -> Result<()> {
        if matches!(&self.filter, Filter::Tags(tags) if filter::matches_all(tags)) {
            return Ok(());
        }
        let fields = [("topic", &*self.topic)];
        let answer = (self.client).call_raw(request::TOPIC_CONFIG, &fields, REPLY_TIMEOUT)?;
        let mut config = FactReader::default();
        let holds_batches = match answer.reply.code {
            response::SUCCESS if config.feed(&mut &answer.body[..]).is_ok() => {
                config.facts().map(|facts| facts.kind == TopicKind::Batched)
            }
            // 4.9 has neither the request nor such topics.
            response::UNSUPPORTED if self.turns.is_none() => Some(false),
            _ => None,
        };
        match (&self.filter, holds_batches) {
            (Filter::Tags(_), Some(true) | None) => self.broker_filter = Filter::Tags("*".into()),
            (Filter::Sql(_), Some(true)) => tracing::warn!(
                "{:?} stores batches whole, and the broker's SQL92 does not see the properties of their messages",
                self.topic
            ),
            _ => {}
        }
        Ok(())
    }

    /// A broker takes SQL92 that does not parse, in a pull, to match everything. So ours is
    /// checked first: here, since a proxy accepts any, and by the broker, which may have SQL92 off.
    fn check_filter(&mut self) -> Result<()> {
        let condition = match &self.filter {
            Filter::Tags(tags) => {
                let tags = filter::parse(tags)
                    .map_err(|why| Error::invalid("filter", tags, why.to_string()))?;
                self.filter = Filter::Tags(tags.to_owned());
                return Ok(());
            }
            Filter::Sql(condition) => condition,
        };
        sql::check(condition).map_err(|why| Error::invalid("filter", condition, why))?;
        let request = Request::CheckFilter {
            client_id: "ringpull",
            group: &self.group,
            subscription: subscription(&self.topic, &self.filter),
        };
        let checked = self
            .client
            .call(request, REPLY_TIMEOUT)?
            .success()
            .map(drop);
        checked.map_err(|error| error.during(format_args!("checking the filter {condition:?}")))
    }
}

fn subscription<'a>(topic: &'a str, filter: &'a Filter) -> wire::Subscription<'a> {
    let (Filter::Tags(expression) | Filter::Sql(expression)) = filter;
    wire::Subscription {
        topic,
        expression,
        sql: matches!(filter, Filter::Sql(_)),
        version: 0,
    }
}
