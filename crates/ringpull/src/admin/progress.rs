//! How far a group has come. A broker's statistics alone give a wrong lag: they count messages that
//! were deleted, and show a missing offset as 0.

mod moves;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::UNIX_EPOCH;

use ringpull_core::unstable::name::{DLQ_PREFIX, RETRY_PREFIX};
use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::wire::code::response;

use super::json::items;
use super::requests::{Admin, json_of};
use super::route::{Queue, Route};
use crate::transport::blocking::access::TOOLS_GROUP;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, Result};

/// 31 years. A broker computes a delay from the time of the next message, which is -1 for a queue
/// with no stored offset, so that delay is the whole time since 1970.
const NO_OFFSET_DELAY_MS: i64 = 1_000_000_000_000;

/// How far a group has come in one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The queue.
    pub queue: Queue,
    /// The next offset to be written.
    pub end: u64,
    /// The group's stored offset, if it has one.
    pub committed: Option<u64>,
    /// How long ago the oldest waiting message was stored, once [`add_ages`] has found that.
    pub age_ms: Option<u64>,
    /// The oldest offset that the queue holds. It is asked for only if the group is not at the end.
    oldest: u64,
    /// On a static topic: the offsets that the queue skipped when it moved.
    gaps: Vec<Range<u64>>,
}

impl Progress {
    /// For a queue that holds these offsets.
    pub fn new(queue: Queue, held: Range<u64>, committed: Option<u64>) -> Self {
        Self {
            queue,
            end: held.end,
            committed,
            age_ms: None,
            oldest: held.start,
            gaps: Vec::new(),
        }
    }

    /// Asks about one queue, with only the requests that a member makes. A proxy passes those on, and
    /// on a static topic they give logical offsets. 4.9 makes up an offset of 0 for a young queue.
    pub fn ask(admin: &mut Admin, broker: &Endpoint, group: &str, queue: Queue) -> Result<Self> {
        // The offset is read first, so that no commit can overtake the end.
        let committed = admin.stored_offset(broker, group, &queue)?;
        let held = admin.held(broker, &queue)?;
        Ok(Self::new(queue, held, committed))
    }

    /// Finds [`age_ms`](Self::age_ms) by reading the oldest waiting message, and by our own clock.
    pub fn ask_age(&mut self, admin: &mut Admin, broker: &Endpoint) -> Result<()> {
        if self.waiting(false) > 0 {
            let from = self.committed.filter(|&at| at <= self.end).unwrap_or(0);
            let past = |at, gap: &Range<u64>| if gap.contains(&at) { gap.end } else { at };
            let first = self.gaps.iter().fold(from.max(self.oldest), past);
            let page = admin.pull(broker, TOOLS_GROUP, &self.queue, first, 1)?;
            let stored_ms = page
                .records()?
                .first()
                .map(|it| it.store_ms().unsigned_abs());
            self.age_ms = stored_ms.map(|stored| now_ms().saturating_sub(stored));
        }
        Ok(())
    }

    /// The lag, where the offset may be past the end. A slave's copy may merely be behind. A
    /// master's queue was rebuilt or cut short, and the offset says nothing of what it holds now.
    pub fn waiting(&self, from_slave: bool) -> u64 {
        match self.committed > Some(self.end) && !from_slave {
            true => self.held(),
            false => self.lag(),
        }
    }

    /// The offsets that the queue holds, from the group's on. With no offset that is all of them.
    pub fn lag(&self) -> u64 {
        self.count_from(self.committed.unwrap_or(0).max(self.oldest))
    }

    /// The offsets that the queue holds.
    pub fn held(&self) -> u64 {
        self.count_from(self.oldest)
    }

    fn count_from(&self, from: u64) -> u64 {
        let skipped = |gap: &Range<u64>| gap.end.saturating_sub(gap.start.max(from));
        let gaps = self.gaps.iter().map(skipped);
        gaps.fold(self.end.saturating_sub(from), u64::saturating_sub)
    }

    /// How many messages after the group's offset the broker has deleted.
    pub fn deleted(&self) -> u64 {
        (self.committed).map_or(0, |committed| self.oldest.saturating_sub(committed))
    }
}

/// A group's offsets on one broker, in `topic` or else in every topic where it has any. A proxy
/// cannot tell which those are, and then gives none.
pub fn progress(
    admin: &mut Admin,
    broker: &Endpoint,
    group: &str,
    topic: Option<&str>,
) -> Result<Vec<Progress>> {
    if broker.is_proxy() {
        let route = topic
            .map(|topic| admin.route(topic))
            .transpose()?
            .unwrap_or_default();
        let topic = admin.access().bare(topic.unwrap_or_default());
        let here = route
            .queues(topic)
            .filter(|(_, queue)| queue.broker == broker.broker());
        return here
            .map(|(_, queue)| Progress::ask(admin, broker, group, queue))
            .collect();
    }
    let mut found = statistics(admin, broker, group, topic)?;
    // Statistics tell of a static topic's physical queues, and do not say that it is one.
    let mut of_static_topics = Vec::new();
    for topic in BTreeSet::from_iter(found.iter().map(|entry| entry.queue.topic.clone())) {
        if let Some(route) = static_route(admin, &topic) {
            found.retain(|entry| entry.queue.topic != topic);
            of_static_topics.extend(logical_progress(admin, (&route, broker), group, &topic)?);
        }
    }
    for entry in &mut found {
        if entry.committed == Some(0) {
            entry.committed = admin.stored_offset(broker, group, &entry.queue)?;
        }
        if entry.committed > Some(entry.end) {
            // The broker reads the end first, so in a busy queue a commit can overtake it.
            entry.end = admin.max_offset(broker, &entry.queue)?;
        }
        if entry.end > 0 && entry.committed != Some(entry.end) {
            entry.oldest = admin.min_offset(broker, &entry.queue)?;
        }
    }

    // Asked for the offset of a queue that still has its first message, 4.9 makes up a 0.
    let is_doubtful = |entry: &Progress| entry.committed == Some(0) && entry.oldest == 0;
    let doubtful = found.iter().filter(|entry| is_doubtful(entry));
    for topic in BTreeSet::from_iter(doubtful.map(|entry| entry.queue.topic.clone())) {
        let spans = time_spans(admin, broker, group, &topic)?;
        let has_no_offset = |id| spans.get(&id).is_some_and(|span| span.delay_ms.is_none());
        for entry in found.iter_mut().filter(|entry| is_doubtful(entry)) {
            if entry.queue.topic == topic && has_no_offset(entry.queue.id) {
                entry.committed = None;
            }
        }
    }
    found.extend(of_static_topics);
    Ok(found)
}

fn static_route(admin: &Admin, topic: &str) -> Option<Route> {
    let is_groups = [RETRY_PREFIX, DLQ_PREFIX]
        .iter()
        .any(|it| topic.starts_with(it));
    let route = (!is_groups).then(|| admin.route(topic));
    route?.ok().filter(Route::is_static)
}

/// The group's offsets in those queues of a static topic that one broker leads.
fn logical_progress(
    admin: &mut Admin,
    (route, broker): (&Route, &Endpoint),
    group: &str,
    topic: &str,
) -> Result<Vec<Progress>> {
    let led = route.queues(topic);
    let led = led.filter(|(leader, _)| leader.broker() == broker.broker());
    led.map(|(_, queue)| {
        let mut entry = Progress::ask(admin, broker, group, queue)?;
        if entry.lag() > 0 {
            entry.gaps = moves::gaps(admin, (route, broker), &entry.queue, entry.oldest)?;
        }
        Ok(entry)
    })
    .collect()
}

/// Finds the age of the oldest waiting message in each writable queue of one broker that has any.
pub fn add_ages(
    admin: &mut Admin,
    broker: &Endpoint,
    group: &str,
    queues: &mut [Progress],
) -> Result<()> {
    // A proxy gives no time spans, and a broker only those of physical queues.
    let has_span = |entry: &Progress| !broker.is_proxy() && entry.queue.broker == broker.broker();
    let mut without_spans = queues.iter_mut().filter(|entry| !has_span(entry));
    without_spans.try_for_each(|entry| entry.ask_age(admin, broker))?;
    let is_behind = |entry: &Progress| has_span(entry) && entry.waiting(false) > 0;
    let behind = queues.iter().filter(|entry| is_behind(entry));
    for topic in BTreeSet::from_iter(behind.map(|entry| entry.queue.topic.clone())) {
        let spans = time_spans(admin, broker, group, &topic)?;
        let now_ms = now_ms();
        for entry in queues.iter_mut() {
            if entry.queue.topic == topic
                && is_behind(entry)
                && let Some(span) = spans.get(&entry.queue.id)
            {
                entry.age_ms = match entry.committed {
                    Some(offset) if (entry.oldest..entry.end).contains(&offset) => span.delay_ms,
                    _ => span.oldest_ms.map(|stored| now_ms.saturating_sub(stored)),
                };
            }
        }
    }
    Ok(())
}

fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn statistics(
    admin: &mut Admin,
    broker: &Endpoint,
    group: &str,
    topic: Option<&str>,
) -> Result<Vec<Progress>> {
    let group = &admin.access().group(group)?;
    let topic = &topic.map_or(Ok(String::new()), |topic| admin.access().topic(topic))?;
    let answer = admin.call(broker, Request::ConsumeStats { group, topic })?;
    let found = read_statistics(admin, &json_of(answer)?);
    found.ok_or_else(|| Error::malformed(broker, "a queue in its statistics has no name"))
}

fn read_statistics(admin: &Admin, json: &serde_json::Value) -> Option<Vec<Progress>> {
    let found = items(&json["offsetTable"]).map(|pair| {
        Some(Progress {
            queue: Queue::read(admin.access(), &pair[0])?,
            end: pair[1]["brokerOffset"].as_u64().unwrap_or(0),
            committed: pair[1]["consumerOffset"].as_u64(),
            age_ms: None,
            oldest: 0,
            gaps: Vec::new(),
        })
    });
    found.collect()
}

struct TimeSpan {
    /// By the broker's clock, since the message at the group's offset was stored. `None` if the
    /// group has no offset or that message is gone.
    delay_ms: Option<u64>,
    /// When the queue's oldest message was stored.
    oldest_ms: Option<u64>,
}

/// By queue id. The broker lists only writable queues.
fn time_spans(
    admin: &mut Admin,
    broker: &Endpoint,
    group: &str,
    topic: &str,
) -> Result<BTreeMap<u32, TimeSpan>> {
    let (group, topic) = (&admin.access().group(group)?, &admin.access().topic(topic)?);
    let answer = admin.call(broker, Request::ConsumeTimeSpan { topic, group })?;
    if answer.reply.code == response::UNSUPPORTED {
        // Every 4.9 broker has this request, and later ones do not make an offset up.
        return Ok(BTreeMap::new());
    }
    let json = json_of(answer)?;
    let spans = items(&json["consumeTimeSpanSet"]).filter_map(|span| {
        let id = u32::try_from(span["messageQueue"]["queueId"].as_u64()?).ok()?;
        let delay_ms = span["delayTime"].as_i64().unwrap_or(0);
        let span = TimeSpan {
            delay_ms: (delay_ms <= NO_OFFSET_DELAY_MS).then_some(delay_ms.max(0).unsigned_abs()),
            oldest_ms: span["minTimeStamp"].as_u64().filter(|&stored| stored > 0),
        };
        Some((id, span))
    });
    Ok(spans.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::json;
    use crate::transport::blocking::access::Access;

    #[test]
    fn statistics_give_each_queues_end_and_offset() {
        let body = br#"{"consumeTps":0.0,"offsetTable":{{"brokerName":"b","queueId":1,"topic":"T"}:
            {"brokerOffset":9,"consumerOffset":5,"lastTimestamp":77,"pullOffset":6}}}"#;
        let admin = Admin::new(&Access::new("127.0.0.1:1").unwrap());
        let found = read_statistics(&admin, &json::parse(body).unwrap()).unwrap();
        let shown = (found.iter()).map(|it| (it.queue.to_string(), it.end, it.committed));
        assert_eq!(Vec::from_iter(shown), [("T/b/1".into(), 9, Some(5))]);
    }
}
