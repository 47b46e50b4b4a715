//! The requests that a client sends, and their header fields.

use core::fmt;

use super::{
    Error, Format, FrameWriter, Head, Properties, Record, Signer, code::request as code,
    request_body, retry_copy, sys_flag,
};
use crate::storage::List;

/// The topic whose settings a broker copies when it creates one.
const TEMPLATE_TOPIC: &str = "TBW102";
/// A pull's flag: wait for a message if there is none.
const PULL_HOLDS: i64 = 2;
/// A pull's flag: filter by the request's own expression, so that no heartbeat is needed.
const PULL_HAS_FILTER: i64 = 4;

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
        if self.sql { "SQL92" } else { "TAG" }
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

/// What a connection adds to a request.
#[derive(Clone, Copy, Default)]
pub struct Envelope<'a> {
    /// The id that the response will repeat.
    pub opaque: i32,
    /// Asks for no response.
    pub oneway: bool,
    /// Signs the request.
    pub signer: Option<&'a dyn Signer>,
}

/// A request to a name server or a broker. Names already carry their namespace.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Request<'a> {
    /// Answered with a body for [`RouteReader`](super::RouteReader).
    Route {
        topic: &'a str,
    },
    /// Answered with a body for [`RouteReader`](super::RouteReader), which lists every broker.
    ClusterInfo,
    Heartbeat {
        client_id: &'a str,
        group: &'a str,
        broadcast: bool,
        from: ConsumeFrom,
        subscriptions: &'a dyn Subscriptions,
    },
    Unregister {
        client_id: &'a str,
        group: &'a str,
    },
    /// Answered with a body for [`MembersReader`](super::MembersReader).
    Members {
        group: &'a str,
    },
    /// Answered with a body for [`SubscriptionTableReader`](super::SubscriptionTableReader).
    Connections {
        group: &'a str,
    },
    CheckFilter {
        client_id: &'a str,
        group: &'a str,
        subscription: Subscription<'a>,
    },
    /// Always carries its filter, and never a commit. With `hold_ms` 0 it is answered at once.
    Pull {
        group: &'a str,
        subscription: Subscription<'a>,
        queue_id: i32,
        offset: u64,
        max_messages: u32,
        hold_ms: u32,
    },
    /// Asks for `OFFSET_NOT_FOUND` rather than zero if nothing is stored, which only 5.x honours.
    QueryOffset {
        group: &'a str,
        topic: &'a str,
        queue_id: u32,
    },
    Commit {
        group: &'a str,
        topic: &'a str,
        queue_id: u32,
        offset: u64,
    },
    MaxOffset {
        topic: &'a str,
        queue_id: u32,
    },
    MinOffset {
        topic: &'a str,
        queue_id: u32,
    },
    SearchOffset {
        topic: &'a str,
        queue_id: u32,
        time_ms: i64,
    },
    SendBack {
        group: &'a str,
        origin_topic: &'a str,
        commit_log_offset: u64,
        /// 0 lets the retry count choose. A negative level dead-letters.
        delay_level: i32,
        max_reconsume_times: i32,
    },
    /// Sends a copy to the retry topic, where `SendBack` failed or cannot name the message.
    ///
    /// `flag`, `body` and `properties` are the record's own, or those of one of its batch entries.
    RetryCopy {
        group: &'a str,
        retry_topic: &'a str,
        record: Record<'a>,
        flag: i32,
        body: &'a [u8],
        properties: Properties<'a>,
        /// Describes `body`. Only the bits of compression are sent.
        sys_flag: i32,
        origin_topic: &'a str,
        /// The count that the copy will have: one more than the message's.
        reconsume_times: i32,
        /// A limit below the count dead-letters the copy.
        max_reconsume_times: i32,
        /// A level below 1 means no delay.
        delay_level: i32,
    },
    /// `queue_ids` is the first id and a count. Answered for [`LockReader`](super::LockReader).
    Lock {
        group: &'a str,
        client_id: &'a str,
        topic: &'a str,
        broker: &'a str,
        queue_ids: (u32, u32),
    },
    Unlock {
        group: &'a str,
        client_id: &'a str,
        topic: &'a str,
        broker: &'a str,
        queue_ids: (u32, u32),
    },
    /// With `batch`, the body is [entries](super::encode_batch_entry).
    Send {
        group: &'a str,
        topic: &'a str,
        queue_id: u32,
        sys_flag: i32,
        born_ms: i64,
        flag: i32,
        properties: Properties<'a>,
        body: &'a [u8],
        batch: bool,
    },
    /// An empty topic means all. Answered with a body for [`StatsReader`](super::StatsReader).
    ConsumeStats {
        group: &'a str,
        topic: &'a str,
    },
    /// The one request that tells an offset of 0 from no offset on a 4.9 broker.
    ConsumeTimeSpan {
        topic: &'a str,
        group: &'a str,
    },
    /// Makes a readable and writable topic. `attributes` is empty, or `+key=value,...` for 5.x.
    CreateTopic {
        topic: &'a str,
        queues: u32,
        attributes: &'a str,
    },
}

impl Request<'_> {
    /// The [request code](super::code::request).
    pub fn code(&self) -> i32 {
        match self {
            Self::Route { .. } => code::ROUTE,
            Self::ClusterInfo => code::CLUSTER_INFO,
            Self::Heartbeat { .. } => code::HEARTBEAT,
            Self::Unregister { .. } => code::UNREGISTER,
            Self::Members { .. } => code::MEMBERS,
            Self::Connections { .. } => code::CONNECTIONS,
            Self::CheckFilter { .. } => code::CHECK_FILTER,
            Self::Pull { .. } => code::PULL,
            Self::QueryOffset { .. } => code::QUERY_OFFSET,
            Self::Commit { .. } => code::COMMIT,
            Self::MaxOffset { .. } => code::MAX_OFFSET,
            Self::MinOffset { .. } => code::MIN_OFFSET,
            Self::SearchOffset { .. } => code::SEARCH_OFFSET,
            Self::SendBack { .. } => code::SEND_BACK,
            Self::Lock { .. } => code::LOCK,
            Self::Unlock { .. } => code::UNLOCK,
            Self::Send { batch: true, .. } => code::SEND_BATCH,
            Self::Send { .. } | Self::RetryCopy { .. } => code::SEND,
            Self::ConsumeStats { .. } => code::CONSUME_STATS,
            Self::ConsumeTimeSpan { .. } => code::CONSUME_TIME_SPAN,
            Self::CreateTopic { .. } => code::CREATE_TOPIC,
        }
    }

    /// Appends the request as one frame with a binary header, or leaves `out` as it was.
    pub fn encode(&self, envelope: Envelope<'_>, out: &mut impl List<u8>) -> Result<(), Error> {
        let head = Head::request(Format::Binary, self.code(), envelope.opaque);
        let mut frame = FrameWriter::new(out, head.oneway(envelope.oneway));
        self.write_fields(&mut frame);
        if let Some(signer) = envelope.signer {
            frame.sign(signer);
        }
        frame.body_with(|out| request_body::write(self, out));
        frame.finish()
    }

    fn write_fields<B: List<u8>>(&self, frame: &mut FrameWriter<'_, B>) {
        match *self {
            Self::ClusterInfo
            | Self::Heartbeat { .. }
            | Self::CheckFilter { .. }
            | Self::Lock { .. }
            | Self::Unlock { .. } => frame,
            Self::Route { topic } => frame.field("topic", topic),
            Self::Unregister { client_id, group } => {
                frame.group(group).field("clientID", client_id)
            }
            Self::Members { group } | Self::Connections { group } => frame.group(group),
            Self::Pull {
                group,
                subscription,
                queue_id,
                offset,
                max_messages,
                hold_ms,
            } => frame
                .group(group)
                .queue(subscription.topic, queue_id.into())
                .offset("queueOffset", offset)
                .number("maxMsgNums", max_messages.min(i32::MAX as u32).into())
                .number(
                    "sysFlag",
                    PULL_HAS_FILTER | if hold_ms > 0 { PULL_HOLDS } else { 0 },
                )
                .field("commitOffset", "0")
                .number("suspendTimeoutMillis", hold_ms.into())
                .number("subVersion", subscription.version)
                .field("subscription", subscription.expression)
                .field("expressionType", subscription.expression_type()),
            Self::QueryOffset {
                group,
                topic,
                queue_id,
            } => frame
                .group(group)
                .queue(topic, queue_id.into())
                .field("setZeroIfNotFound", "false"),
            Self::Commit {
                group,
                topic,
                queue_id,
                offset,
            } => frame
                .group(group)
                .queue(topic, queue_id.into())
                .offset("commitOffset", offset),
            Self::MaxOffset { topic, queue_id } | Self::MinOffset { topic, queue_id } => {
                frame.queue(topic, queue_id.into())
            }
            Self::SearchOffset {
                topic,
                queue_id,
                time_ms,
            } => frame
                .queue(topic, queue_id.into())
                .number("timestamp", time_ms),
            Self::SendBack {
                group,
                origin_topic,
                commit_log_offset,
                delay_level,
                max_reconsume_times,
            } => frame
                .field("group", group)
                .field("originTopic", origin_topic)
                .offset("offset", commit_log_offset)
                .number("delayLevel", delay_level.into())
                .number("maxReconsumeTimes", max_reconsume_times.into()),
            Self::RetryCopy {
                group,
                retry_topic,
                record,
                flag,
                properties,
                sys_flag,
                origin_topic,
                reconsume_times,
                max_reconsume_times,
                delay_level,
                ..
            } => {
                retry_copy::write_properties(frame, &record, properties, origin_topic, delay_level);
                let sys_flag = sys_flag & (sys_flag::COMPRESSED | sys_flag::CODEC_MASK);
                frame
                    .destination(group, retry_topic, 1, -1)
                    .message(sys_flag, record.born_ms(), flag)
                    .number("j", reconsume_times.into())
                    .number("l", max_reconsume_times.into())
            }
            Self::Send {
                group,
                topic,
                queue_id,
                sys_flag,
                born_ms,
                flag,
                properties,
                batch,
                ..
            } => {
                if !properties.as_bytes().is_empty() {
                    let value_at = frame.begin_field("i");
                    frame.value(properties.as_bytes());
                    frame.end_field(value_at);
                }
                frame
                    .destination(group, topic, 4, queue_id.into())
                    .message(sys_flag, born_ms, flag)
                    .field("m", if batch { "true" } else { "" })
            }
            Self::ConsumeStats { group, topic } => frame.group(group).field("topic", topic),
            Self::ConsumeTimeSpan { topic, group } => {
                frame.field("topic", topic).field("group", group)
            }
            Self::CreateTopic {
                topic,
                queues,
                attributes,
            } => frame
                .field("topic", topic)
                .field("defaultTopic", TEMPLATE_TOPIC)
                .number("readQueueNums", queues.into())
                .number("writeQueueNums", queues.into())
                .field("perm", "6")
                .field("topicFilterType", "SINGLE_TAG")
                .field("order", "false")
                .field("attributes", attributes),
        };
    }
}

/// Fields that several requests share.
impl<B: List<u8>> FrameWriter<'_, B> {
    fn group(&mut self, group: &str) -> &mut Self {
        self.field("consumerGroup", group)
    }

    fn queue(&mut self, topic: &str, queue_id: i64) -> &mut Self {
        self.field("topic", topic).number("queueId", queue_id)
    }

    /// Where a send goes. A negative `queue_id` lets the broker choose.
    fn destination(
        &mut self,
        group: &str,
        topic: &str,
        queues_if_new: i64,
        queue_id: i64,
    ) -> &mut Self {
        self.field("a", group)
            .field("b", topic)
            .field("c", TEMPLATE_TOPIC)
            .number("d", queues_if_new)
            .number("e", queue_id)
    }

    fn message(&mut self, sys_flag: i32, born_ms: i64, flag: i32) -> &mut Self {
        self.number("f", sys_flag.into())
            .number("g", born_ms)
            .number("h", flag.into())
    }
}
