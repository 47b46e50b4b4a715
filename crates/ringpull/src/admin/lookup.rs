//! Finding messages by key or id.
//!
//! A broker's index gives the newest few records of a key up to a time, and keeps times to the
//! second. So the search goes back page by page. Where one second has more than a page, the index
//! cannot show the rest, and that second is read from the queues. Behind a proxy, which gives no access
//! to the index, the whole span of time is.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::{ControlFlow, Range};

use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{Properties, Record, property};

use super::code;
use super::requests::{Admin, PAGE_RECORDS, records_of};
use super::route::Queue;
use super::unpack::{Stored, Unpacker, Unreadable};
use crate::transport::blocking::client::Response;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, ErrorKind, Result};
use crate::transport::blocking::route::Broker;

const INDEX_STEP_MS: i64 = 1000;
/// The index has nothing.
const NOT_FOUND: i32 = 22;

/// What the messages have.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// One of their keys.
    Key(&'a str),
    /// The producer's id, or the broker's offset id.
    Id(&'a str),
}

impl Wanted<'_> {
    /// The index compares only hashes, and holds ids and keys alike.
    fn matches(self, record: Record<'_>, properties: Properties<'_>) -> bool {
        match self {
            Self::Key(key) => (properties.get(property::KEYS).unwrap_or_default())
                .split(|&byte| byte == b' ')
                .any(|found| found == key.as_bytes()),
            Self::Id(id) => {
                properties.get_str(property::UNIQ_KEY) == Some(id)
                    || record.offset_id().to_string().eq_ignore_ascii_case(id)
            }
        }
    }
}

/// A search in one topic.
#[derive(Clone, Debug)]
pub struct Lookup<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The group in whose name queues are read, if they must be.
    pub group: &'a str,
    /// What to find.
    pub wanted: Wanted<'a>,
    /// When they were stored, in epoch milliseconds.
    pub times: Range<i64>,
}

impl Lookup<'_> {
    /// Passes each match on one broker to `on`, once and in no order, until that breaks.
    pub fn run(
        &self,
        admin: &mut Admin,
        broker: &Broker,
        on: impl FnMut(Result<Stored<'_>, Unreadable>) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut search = Search {
            topic: admin.access().topic(self.topic)?,
            lookup: self,
            admin,
            broker,
            unpacker: Unpacker::default(),
            seen: HashSet::new(),
            on,
            is_stopped: false,
        };
        if broker.address().is_proxy() {
            return match self.times.start {
                0 => Err(Error::beyond_proxy(
                    "search the brokers' indexes; with --from, the queues are read from that time on instead",
                )),
                _ => search.read_queues(self.times.clone()),
            };
        }
        search.ask_log()?;
        search.ask_index()
    }
}

struct Search<'a, F> {
    lookup: &'a Lookup<'a>,
    admin: &'a mut Admin,
    broker: &'a Broker,
    /// With its namespace.
    topic: String,
    unpacker: Unpacker,
    /// The queue id and offset of each record that had a match.
    seen: HashSet<(u32, u64)>,
    on: F,
    is_stopped: bool,
}

impl<F: FnMut(Result<Stored<'_>, Unreadable>) -> ControlFlow<()>> Search<'_, F> {
    /// An offset id holds an address. That only picks among the brokers of the route, so that an id
    /// from a message cannot make us connect elsewhere.
    fn ask_log(&mut self) -> Result<()> {
        let Wanted::Id(id) = self.lookup.wanted else {
            return Ok(());
        };
        let Some((host, log_offset)) = parse_offset_id(id) else {
            return Ok(());
        };
        let is_host = |(_, at): &(u8, Endpoint)| match at.address().parse::<SocketAddr>() {
            Ok(known) => known == host,
            Err(_) => at.address().ends_with(&format!(":{}", host.port())),
        };
        if !self.broker.replicas.iter().any(is_host) {
            return Ok(());
        }
        let answer = view(self.admin, self.broker.address(), &self.topic, log_offset)?;
        // Where no record begins, the broker fails or sends whatever bytes lie there.
        let record = answer.as_ref().and_then(|it| Record::parse(&it.body).ok());
        record.into_iter().for_each(|record| self.offer(record));
        Ok(())
    }

    fn ask_index(&mut self) -> Result<()> {
        let times = &self.lookup.times;
        let (begin, mut end) = (times.start.saturating_sub(INDEX_STEP_MS).max(0), times.end);
        while end >= begin && !self.is_stopped {
            let Some(answer) = self.query(begin, end)? else {
                break;
            };
            let records = records_of(&answer)?;
            records.iter().for_each(|&record| self.offer(record));
            if records.len() < PAGE_RECORDS as usize {
                break;
            }
            let oldest = records.iter().map(Record::store_ms).fold(end, i64::min);
            if oldest < end {
                end = oldest;
            } else {
                self.read_queues(end - INDEX_STEP_MS..end.saturating_add(INDEX_STEP_MS))?;
                end -= INDEX_STEP_MS;
            }
        }
        Ok(())
    }

    fn query(&mut self, begin_ms: i64, end_ms: i64) -> Result<Option<Response>> {
        let (key, kind) = match self.lookup.wanted {
            Wanted::Key(key) => (key, "K"),
            Wanted::Id(id) => (id, "U"),
        };
        let fields = [
            ("topic", &*self.topic),
            ("key", key),
            ("indexType", kind),
            ("maxNum", &PAGE_RECORDS.to_string()),
            ("beginTimestamp", &begin_ms.to_string()),
            ("endTimestamp", &end_ms.to_string()),
        ];
        let answer = (self.admin).call_raw(self.broker.address(), code::QUERY_MESSAGE, &fields)?;
        match answer.reply.code {
            NOT_FOUND => Ok(None),
            _ => answer.success().map(Some),
        }
    }

    fn read_queues(&mut self, times: Range<i64>) -> Result<()> {
        if self.broker.is_static() {
            let text = "the index holds more matches than it gives, and cannot be paged on a static topic; read that time with `tail`";
            return Err(Error::new(ErrorKind::Other, text));
        }
        let (address, group) = (self.broker.address(), self.lookup.group);
        for id in 0..self.broker.read_queues {
            let queue = Queue::new(self.lookup.topic, &self.broker.name, id);
            let held = self.admin.held(address, &queue)?;
            let mut offset =
                (self.admin).offset_at(address, group, &queue, held.clone(), times.start)?;
            while offset < held.end && !self.is_stopped {
                let page = (self.admin).pull(address, group, &queue, offset, PAGE_RECORDS)?;
                let records = page.records()?;
                records.iter().for_each(|&record| self.offer(record));
                if records.last().is_some_and(|it| it.store_ms() >= times.end) {
                    break;
                }
                offset = page.next;
            }
        }
        Ok(())
    }

    fn offer(&mut self, record: Record<'_>) {
        let (wanted, place) = (
            self.lookup.wanted,
            (record.queue_id(), record.queue_offset()),
        );
        let is_match = wanted.matches(record, record.properties());
        let is_candidate = (is_match || record.is_inner_batch())
            && record.topic() == self.topic.as_bytes()
            && self.lookup.times.contains(&record.store_ms())
            && !self.seen.contains(&place);
        if !is_candidate {
            return;
        }
        self.unpacker.unpack(record, place.0, |found| {
            let is_entry = |it: &Stored<'_>| wanted.matches(record, it.properties);
            if !self.is_stopped && (is_match || found.as_ref().is_ok_and(is_entry)) {
                self.seen.insert(place);
                self.is_stopped = (self.on)(found).is_break();
            }
        });
    }
}

/// What lies at an offset of the commit log, if anything does. `topic` is only for access control.
pub(super) fn view(
    admin: &mut Admin,
    broker: &Endpoint,
    topic: &str,
    log_offset: u64,
) -> Result<Option<Response>> {
    let fields = [("topic", topic), ("offset", &log_offset.to_string())];
    let answer = admin.call_raw(broker, code::VIEW_MESSAGE, &fields)?;
    match answer.reply.code {
        response::SYSTEM_ERROR if !answer.remark.contains("AclException") => Ok(None),
        _ => answer.success().map(Some),
    }
}

/// The broker's address and the offset in its commit log.
pub(super) fn parse_offset_id(id: &str) -> Option<(SocketAddr, u64)> {
    if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let (ip, rest) = id.split_at(id.len().checked_sub(24)?);
    let ip = match ip.len() {
        8 => IpAddr::V4(Ipv4Addr::from_bits(u32::from_str_radix(ip, 16).ok()?)),
        32 => IpAddr::V6(Ipv6Addr::from_bits(u128::from_str_radix(ip, 16).ok()?)),
        _ => return None,
    };
    let port = u16::from_str_radix(&rest[..8], 16).ok()?;
    let log_offset = i64::from_str_radix(&rest[8..], 16).ok()?;
    Some((SocketAddr::new(ip, port), log_offset.unsigned_abs()))
}

#[test]
fn an_offset_id_holds_an_address_and_a_place() {
    let parsed = parse_offset_id("7F00000100002A9F00000000000001F4");
    assert_eq!(parsed, Some(("127.0.0.1:10911".parse().unwrap(), 500)));
    let of_a_producer = "7F000001A1B218B4AAC2000001F40000";
    for id in ["", "7F", "é0000010000+A9F00000000000001F4", of_a_producer] {
        assert_eq!(parse_offset_id(id), None, "{id}");
    }
}
