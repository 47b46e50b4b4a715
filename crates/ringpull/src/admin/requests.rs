//! The command's questions to brokers, one method each.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use ringpull_core::unstable::name::{DLQ_PREFIX, RETRY_PREFIX};
use ringpull_core::unstable::wire::code::{request, response};
use ringpull_core::unstable::wire::{self, Record, Records, Request};
use serde_json::Value;

use super::code;
use super::json::{self, items, text};
use super::members::{Group, MemberReport};
use super::route::{Queue, Route};
use super::unpack::id_of;
use crate::transport::blocking::access::{Access, TOOLS_GROUP};
use crate::transport::blocking::client::{Client, REPLY_TIMEOUT, Response};
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, ErrorKind, Result};
use crate::transport::blocking::route::{EVERYWHERE_TOPIC, ask, look_up};

const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// How many records are asked for at a time, from a queue or from the index.
pub(super) const PAGE_RECORDS: u32 = 32;
/// The index answers with whole records, however large, and each may have 4 MiB.
const REPLY_BYTES_MAX: usize = PAGE_RECORDS as usize * (5 << 20);

/// Questions about a cluster, one at a time. `broker` always comes from a [`Route`].
pub struct Admin {
    access: Access,
    clients: HashMap<Endpoint, Client>,
}

/// The answer to one pull.
pub(super) struct Page {
    answer: Response,
    /// Where the next pull begins, which is past where this one did.
    pub(super) next: u64,
}

impl Page {
    pub(super) fn records(&self) -> Result<Vec<Record<'_>>> {
        records_of(&self.answer)
    }
}

impl Admin {
    /// Connects only when asked something.
    pub fn new(access: &Access) -> Self {
        Self {
            access: access.clone(),
            clients: HashMap::new(),
        }
    }

    /// How it reaches the cluster.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Where a topic lives.
    pub fn route(&self, topic: &str) -> Result<Route> {
        look_up(&self.access, Some(topic)).map(|brokers| Route { brokers })
    }

    /// Every broker that the name servers know.
    pub fn cluster(&self) -> Result<Route> {
        look_up(&self.access, None).map(|brokers| Route { brokers })
    }

    /// The brokers on which a group may have anything: all of them, or where a proxy does not list
    /// those, the ones that hold `topics`, the group's own topics, and what its live members read.
    pub fn brokers_of(&mut self, group: &str, topics: &[String]) -> Result<Route> {
        let unlisted = match self.cluster() {
            Err(error) if error.kind() == ErrorKind::BeyondProxy => error,
            cluster => return cluster,
        };
        let proxies = self.access.name_servers().to_vec();
        let view = (proxies.iter()).find_map(|it| self.group(&it.as_str().into(), group).ok());
        let read = view
            .into_iter()
            .flat_map(|it| it.subscriptions)
            .map(|it| it.topic);
        let own = [RETRY_PREFIX, DLQ_PREFIX].map(|prefix| format!("{prefix}{group}"));
        let route = self.brokers_with(topics.iter().cloned().chain(read).chain(own))?;
        (!route.brokers.is_empty()).then_some(route).ok_or(unlisted)
    }

    /// The brokers that hold any of these topics. One that is missing, or that we may not ask about,
    /// adds none.
    pub fn brokers_with(&self, topics: impl IntoIterator<Item = String>) -> Result<Route> {
        let mut brokers = BTreeMap::new();
        for topic in topics {
            match self.route(&topic) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {}
                route => brokers.extend(route?.brokers.into_iter().map(|it| (it.name.clone(), it))),
            }
        }
        let brokers = brokers.into_values().collect();
        Ok(Route { brokers })
    }

    /// Every broker that one name server knows.
    pub fn cluster_at(&self, name_server: &str) -> Result<Route> {
        ask(&self.access, name_server, None).map(|brokers| Route { brokers })
    }

    /// Checks that a broker answers and takes our credentials. Leaving no group needs valid
    /// credentials but no permission, and changes nothing.
    pub fn probe(&mut self, broker: &Endpoint) -> Result<()> {
        let (client, fields) = (self.client(broker), [("clientID", "ringpull-doctor")]);
        let answer = client.call_raw(request::UNREGISTER, &fields, PROBE_TIMEOUT)?;
        answer.success()?;
        if broker.is_proxy() {
            // The proxy answered that itself.
            let (topic, queue_id) = (EVERYWHERE_TOPIC, 0);
            client
                .call(Request::MaxOffset { topic, queue_id }, PROBE_TIMEOUT)?
                .success()?;
        }
        Ok(())
    }

    /// The client ids among which a group shares its queues. Any member may ask.
    pub fn members(&mut self, broker: &Endpoint, group: &str) -> Result<Vec<String>> {
        let group = &self.access.group(group)?;
        let json = json_of(self.call(broker, Request::Members { group })?)?;
        Ok(items(&json["consumerIdList"])
            .map(|id| text(id).to_owned())
            .collect())
    }

    /// The connections and subscriptions of a group. It is empty if no member is live.
    pub fn group(&mut self, broker: &Endpoint, group: &str) -> Result<Group> {
        let group = &self.access.group(group)?;
        let answer = self.call(broker, Request::Connections { group })?;
        read_group(&self.access, answer)
    }

    /// Likewise for many groups, named as the broker names them. `tick` is called for each answer.
    pub fn groups(
        &mut self,
        broker: &Endpoint,
        groups: &[&str],
        tick: impl Fn(),
    ) -> Vec<Result<Group>> {
        let requests = Vec::from_iter(groups.iter().map(|&group| [("consumerGroup", group)]));
        self.ask_each(broker, request::CONNECTIONS, &requests, |access, answer| {
            tick();
            read_group(access, answer)
        })
    }

    /// Has the broker ask members for their subscriptions and queues. It waits 10 s for one that
    /// is silent, so they are asked side by side.
    pub fn member_reports(
        &mut self,
        broker: &Endpoint,
        group: &str,
        ids: &[&str],
    ) -> Result<Vec<Result<MemberReport>>> {
        if let Err(error) = refuse_proxy(broker, "ask a member what it reads") {
            return Ok(vec![Err(error); ids.len()]);
        }
        let group = &*self.access.group(group)?;
        let requests = Vec::from_iter(ids.iter().map(|&id| {
            [
                ("consumerGroup", group),
                ("clientId", id),
                ("jstackEnable", "false"),
            ]
        }));
        let read = |access: &Access, answer| Ok(MemberReport::read(access, &json_of(answer)?));
        Ok(self.ask_each(broker, request::RUNNING_INFO, &requests, read))
    }

    /// Fails if the broker would refuse the group's pulls from the topic. It reads nothing, but
    /// creates a missing group where brokers do that.
    pub fn check_access(&mut self, broker: &Endpoint, group: &str, topic: &str) -> Result<()> {
        let (group, topic) = (&self.access.group(group)?, &self.access.topic(topic)?);
        let request = match broker.is_proxy() {
            true => Request::knock(group, everything(topic)),
            false => Request::CheckAccess { group, topic },
        };
        let answer = self.call(broker, request)?;
        match answer.reply.code {
            _ if broker.is_proxy() && answer.remark.contains("is illegal") => Ok(()),
            response::SUBSCRIPTION_NOT_FOUND | response::SUBSCRIPTION_STALE => Ok(()),
            _ => answer.success().map(drop),
        }
    }

    /// The value of one of the broker's switches, if it has that one.
    pub fn switch(&mut self, broker: &Endpoint, name: &str) -> Result<Option<bool>> {
        refuse_proxy(broker, "show a broker's settings")?;
        Ok(self.setting(broker, name)?.and_then(|it| it.parse().ok()))
    }

    fn setting(&mut self, broker: &Endpoint, name: &str) -> Result<Option<String>> {
        let answer = self.call_raw(broker, code::BROKER_CONFIG, &[])?.success()?;
        let settings = String::from_utf8_lossy(&answer.body);
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        Ok((pairs.find(|(key, _)| *key == name)).map(|(_, value)| value.to_owned()))
    }

    /// Those of `topics` on which the broker has `group` set to POP. `None` if it has no POP, as 4.9 and
    /// a proxy do not.
    pub fn popped_topics<'a>(
        &mut self,
        broker: &Endpoint,
        group: &str,
        topics: &[&'a str],
    ) -> Result<Option<Vec<&'a str>>> {
        if broker.is_proxy() {
            return Ok(None);
        }
        let answer = self.call_raw(broker, code::ALL_MODES, &[])?;
        if answer.reply.code == response::UNSUPPORTED {
            return Ok(None);
        }
        let (json, group) = (json_of(answer)?, self.access.group(group)?);
        let default = self.setting(broker, "defaultMessageRequestMode")?;
        let is_popped = |topic: &&str| {
            let name = self.access.topic(topic).unwrap_or_default();
            let set = json["messageRequestModeMap"][&name][&group]["mode"].as_str();
            !name.starts_with(RETRY_PREFIX) && set.or(default.as_deref()) == Some("POP")
        };
        Ok(Some(topics.iter().copied().filter(is_popped).collect()))
    }

    /// Whether the broker that has this queue is older than 5.0.
    pub fn is_4x(&mut self, broker: &Endpoint, queue: &Queue) -> Result<bool> {
        let (topic, queue_id) = (&self.access.topic(&queue.topic)?, queue.id);
        let answer = self.call(broker, Request::MaxOffset { topic, queue_id })?;
        Ok(answer.reply.is_from_4x())
    }

    /// The groups that subscribe to a topic on one broker, or have offsets in it.
    pub fn readers(&mut self, broker: &Endpoint, topic: &str) -> Result<Vec<String>> {
        refuse_proxy(broker, "tell which groups read a topic")?;
        let topic = self.access.topic(topic)?;
        let answer = self.call_raw(broker, code::READERS_OF_TOPIC, &[("topic", &topic)])?;
        let json = json_of(answer)?;
        let groups = items(&json["groupList"]).map(|group| self.access.bare(text(group)));
        Ok(groups.map(str::to_owned).collect())
    }

    /// A group's stored offset. For a young queue 4.9 answers 0 even if none is stored.
    pub fn stored_offset(
        &mut self,
        broker: &Endpoint,
        group: &str,
        queue: &Queue,
    ) -> Result<Option<u64>> {
        let request = Request::QueryOffset {
            group: &self.access.group(group)?,
            topic: &self.access.topic(&queue.topic)?,
            queue_id: queue.id,
        };
        let answer = self.call(broker, request)?;
        match answer.reply.code {
            response::OFFSET_NOT_FOUND => Ok(None),
            _ => offset_of(answer).map(Some),
        }
    }

    /// Stores an offset, as a member would.
    pub fn commit(
        &mut self,
        broker: &Endpoint,
        group: &str,
        queue: &Queue,
        offset: u64,
    ) -> Result<()> {
        let request = Request::Commit {
            group: &self.access.group(group)?,
            topic: &self.access.topic(&queue.topic)?,
            queue_id: queue.id,
            offset,
        };
        self.call(broker, request)?.success().map(drop)
    }

    /// The offsets that a queue holds.
    pub fn held(&mut self, broker: &Endpoint, queue: &Queue) -> Result<Range<u64>> {
        let (start, end) = (
            self.min_offset(broker, queue)?,
            self.max_offset(broker, queue)?,
        );
        Ok(start.min(end)..end)
    }

    /// The oldest offset that a queue still holds.
    pub fn min_offset(&mut self, broker: &Endpoint, queue: &Queue) -> Result<u64> {
        let (topic, queue_id) = (&self.access.topic(&queue.topic)?, queue.id);
        let answer = self.call(broker, Request::MinOffset { topic, queue_id })?;
        match answer.field("offset") {
            // So answers a queue of batches that never had one.
            Some("-1") => Ok(0),
            _ => offset_of(answer),
        }
    }

    /// The next offset to be written to a queue.
    pub fn max_offset(&mut self, broker: &Endpoint, queue: &Queue) -> Result<u64> {
        let (topic, queue_id) = (&self.access.topic(&queue.topic)?, queue.id);
        offset_of(self.call(broker, Request::MaxOffset { topic, queue_id })?)
    }

    /// An offset at, or shortly before, the first message stored at `time_ms` or later.
    ///
    /// Brokers answer with any one of the messages of a millisecond, or with the nearest, so this
    /// searches for the millisecond before. The caller drops the older messages.
    pub fn offset_before(&mut self, broker: &Endpoint, queue: &Queue, time_ms: i64) -> Result<u64> {
        let request = Request::SearchOffset {
            topic: &self.access.topic(&queue.topic)?,
            queue_id: queue.id,
            time_ms: (time_ms - 1).max(0),
        };
        // A queue of batches answers -1 if it has nothing as old.
        let answer = self.call(broker, request)?.success()?;
        Ok(answer.reply.offset.unwrap_or(0))
    }

    /// The offset of the first message stored at `time_ms` or later, or else the end of `held`.
    /// It pulls in the name of `group`.
    pub fn offset_at(
        &mut self,
        broker: &Endpoint,
        group: &str,
        queue: &Queue,
        held: Range<u64>,
        time_ms: i64,
    ) -> Result<u64> {
        // 5.5 fails a search in a queue of batches that never had one.
        if held.is_empty() {
            return Ok(held.end);
        }
        let mut offset = self.offset_before(broker, queue, time_ms)?.max(held.start);
        // The first or second record is nearly always the one.
        let mut most = 2;
        while offset < held.end {
            let page = self.pull(broker, group, queue, offset, most)?;
            if let Some(first) = page.records()?.iter().find(|it| it.store_ms() >= time_ms) {
                return Ok(first.queue_offset().clamp(held.start, held.end));
            }
            (offset, most) = (page.next, PAGE_RECORDS);
        }
        Ok(held.end)
    }

    /// The id of the message at an offset, unless it is gone or lies in a batch.
    pub fn id_at(
        &mut self,
        broker: &Endpoint,
        queue: &Queue,
        offset: u64,
    ) -> Result<Option<String>> {
        let page = self.pull(broker, TOOLS_GROUP, queue, offset, 1)?;
        let is_it = |it: &Record<'_>| it.queue_offset() == offset && !it.is_inner_batch();
        let found = page.records()?.into_iter().find(is_it);
        Ok(found.map(|record| id_of(record, record.properties()).into_owned()))
    }

    /// The queues of a topic on one broker, be they readable or writable, going by its route.
    pub(super) fn routed_queues(&self, broker: &Endpoint, topic: &str) -> Result<Vec<Queue>> {
        let route = self.route(topic)?;
        let here = route.brokers.iter().find(|it| it.name == broker.broker());
        let count = here.map_or(0, |it| it.read_queues.max(it.write_queues));
        Ok(Vec::from_iter(
            (0..count).map(|id| Queue::new(topic, broker.broker(), id)),
        ))
    }

    /// Creates a topic, or changes its number of queues, on every master. Name servers learn of
    /// it a little later.
    pub fn create_topic(&mut self, topic: &str, queues: u32) -> Result<()> {
        let topic = &self.access.topic(topic)?;
        let cluster = match self.cluster() {
            Ok(cluster) if !cluster.is_behind_proxy() => cluster,
            Err(error) if error.kind() != ErrorKind::BeyondProxy => return Err(error),
            _ => return Err(Error::beyond_proxy("create a topic")),
        };
        let masters = Vec::from_iter(cluster.brokers.iter().filter_map(|broker| broker.master()));
        if masters.is_empty() {
            let text = format!("no master broker is registered to hold {topic:?}");
            return Err(Error::new(ErrorKind::Unreachable, text));
        }
        for master in masters {
            let request = Request::CreateTopic {
                topic,
                queues,
                attributes: "",
            };
            self.call(master, request)?.success()?;
        }
        Ok(())
    }

    /// Sends any request, whose names already carry their namespace.
    pub fn call(&mut self, broker: &Endpoint, request: Request<'_>) -> Result<Response> {
        self.client(broker).call(request, REPLY_TIMEOUT)
    }

    /// Sends a request that [`Request`] has no form for.
    pub(super) fn call_raw(
        &mut self,
        broker: &Endpoint,
        code: i32,
        fields: &[(&str, &str)],
    ) -> Result<Response> {
        self.client(broker).call_raw(code, fields, REPLY_TIMEOUT)
    }

    /// Sends many such requests, and gives what `read` makes of each answer, in their order.
    pub(super) fn ask_each<T, const N: usize>(
        &mut self,
        broker: &Endpoint,
        code: i32,
        requests: &[[(&str, &str); N]],
        mut read: impl FnMut(&Access, Response) -> Result<T>,
    ) -> Vec<Result<T>> {
        let (access, mut answers) = (self.access.clone(), BTreeMap::new());
        let asked = self
            .client(broker)
            .call_each(code, requests, |index, answer| {
                answers.insert(index, read(&access, answer));
            });
        if let Err(error) = asked {
            for index in 0..requests.len() {
                answers.entry(index).or_insert_with(|| Err(error.clone()));
            }
        }
        answers.into_values().collect()
    }

    /// Reads up to `most` records, unfiltered, from an offset below the queue's end.
    pub(super) fn pull(
        &mut self,
        broker: &Endpoint,
        group: &str,
        queue: &Queue,
        offset: u64,
        most: u32,
    ) -> Result<Page> {
        let topic = &self.access.topic(&queue.topic)?;
        let request = Request::Pull {
            group: &self.access.group(group)?,
            subscription: everything(topic),
            queue_id: queue.id.cast_signed(),
            offset,
            max_messages: most,
            hold_ms: 0,
        };
        let mut answer = self.call(broker, request)?;
        if answer.reply.is_reset {
            // Someone reset the group that we borrow. That is told once, and is not meant for us.
            answer = self.call(broker, request)?;
        }
        answer.make_logical(queue.id);
        let reading = format_args!("reading {queue} in the name of group {group:?}");
        let answer = match answer.reply.code {
            response::PULL_NOT_FOUND | response::PULL_RETRY | response::OFFSET_MOVED => answer,
            _ => answer.success().map_err(|error| error.during(reading))?,
        };
        match answer.reply.next_offset {
            Some(next) if next > offset && !answer.reply.is_reset => Ok(Page { answer, next }),
            _ => {
                let text = format!("{broker} has nothing at offset {offset} of {queue}");
                Err(Error::new(ErrorKind::Other, text))
            }
        }
    }

    fn client(&mut self, broker: &Endpoint) -> &mut Client {
        let known = self.clients.entry(broker.to_owned());
        known.or_insert_with(|| Client::new(&self.access, broker).with_reply_limit(REPLY_BYTES_MAX))
    }
}

/// Fails if `broker` is behind a proxy, which cannot do `what`.
pub(super) fn refuse_proxy(broker: &Endpoint, what: &str) -> Result<()> {
    match broker.is_proxy() {
        true => Err(Error::beyond_proxy(what)),
        false => Ok(()),
    }
}

fn everything(topic: &str) -> wire::Subscription<'_> {
    wire::Subscription {
        topic,
        expression: "*",
        sql: false,
        version: 0,
    }
}

fn read_group(access: &Access, answer: Response) -> Result<Group> {
    match answer.reply.code {
        response::CONSUMER_NOT_ONLINE => Ok(Group::default()),
        _ => Ok(Group::read(access, &json_of(answer)?)),
    }
}

pub(super) fn json_of(answer: Response) -> Result<Value> {
    let answer = answer.success()?;
    json::parse(&answer.body).map_err(|cause| match cause {
        wire::Error::Full => Error::malformed(&answer.server, "it has over a million values"),
        cause => Error::malformed(&answer.server, cause),
    })
}

pub(super) fn records_of(answer: &Response) -> Result<Vec<Record<'_>>> {
    let records: Result<_, _> = Records::new(&answer.body).collect();
    records.map_err(|cause| Error::malformed(&answer.server, cause))
}

pub(super) fn offset_of(answer: Response) -> Result<u64> {
    let Response { server, reply, .. } = answer.success()?;
    (reply.offset).ok_or_else(|| Error::malformed(&server, "it holds no offset"))
}
