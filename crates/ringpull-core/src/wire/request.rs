//! The requests that a client sends, and their header fields.

use super::pop::PopRequest;
use super::{
    ConsumeFrom, Error, Format, FrameWriter, HAS_OS, Head, Locks, Properties, RetryCopy, Signer,
    Subscription, Subscriptions, code::request as code, frame_writer::sign_frame, json::Writer,
    write_queue,
};
use crate::storage::List;

/// The topic whose settings a broker copies when it creates one.
const TEMPLATE_TOPIC: &str = "TBW102";
/// Names the broker in any request but a send.
pub const BROKER_FIELD: &str = "bname";
/// A pull's flag: wait for a message if there is none.
const PULL_HOLDS: i64 = 2;
/// A pull's flag: filter by the request's own expression, so that no heartbeat is needed.
const PULL_HAS_FILTER: i64 = 4;

/// What a connection adds to a request.
#[derive(Clone, Copy, Default)]
pub struct Envelope<'a> {
    /// The id that the response will repeat.
    pub opaque: i32,
    /// Asks for no response.
    pub oneway: bool,
    /// Signs the request.
    pub signer: Option<&'a dyn Signer>,
    /// A cloud instance's `namespaceV2`, or empty text. Firmware sends none.
    pub namespace: &'a str,
    /// The name of the broker that the request is for, or empty text. A proxy needs it to pass the
    /// request on, and a broker ignores it.
    pub broker: &'a str,
}

impl<'a> Envelope<'a> {
    /// Adds the connection's own fields to a frame, behind those of the request.
    #[inline(always)]
    pub fn seal<'b>(self, frame: &mut FrameWriter<'b, impl List<u8>>)
    where
        'a: 'b,
    {
        if HAS_OS && !self.namespace.is_empty() {
            frame.field("ns", self.namespace).field("nsd", "true");
        }
        if let Some(signer) = self.signer {
            sign_frame(frame, signer);
        }
    }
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
    RetryCopy(&'a RetryCopy<'a>),
    /// Firmware never pops, and links none of these.
    Pop(&'a PopRequest<'a>),
    /// A pull that reads nothing, and is refused if the group may not read the topic.
    ///
    /// A broker applies its bans only to pulls that carry no filter. This one names a version that no
    /// subscription has, so the broker stops right after those checks, with `SUBSCRIPTION_STALE`, and
    /// leaves an operator's pending reset alone.
    CheckAccess {
        group: &'a str,
        topic: &'a str,
    },
    /// Answered with a body for [`FactReader`](super::FactReader). 4.9 does not know it.
    TopicConfig {
        topic: &'a str,
    },
    /// Answered with a body for [`FactReader`](super::FactReader).
    Lock(Locks<'a>),
    Unlock(Locks<'a>),
    /// With `batch`, the body is entries that `encode_batch_entry` wrote.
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
    /// An empty topic means all.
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

impl<'a> Request<'a> {
    /// What serves as [`Request::CheckAccess`] behind a proxy, which would give that a filter and so make
    /// it a real pull. This one names no queue, so the broker stops before it reads or tells of a reset.
    /// By then it has created the group, which it needs to know before it stores an offset.
    pub fn knock(group: &'a str, subscription: Subscription<'a>) -> Self {
        Self::Pull {
            group,
            subscription,
            queue_id: -1,
            offset: 0,
            max_messages: 1,
            hold_ms: 0,
        }
    }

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
            Self::Pull { .. } | Self::CheckAccess { .. } => code::PULL,
            Self::TopicConfig { .. } => code::TOPIC_CONFIG,
            Self::QueryOffset { .. } => code::QUERY_OFFSET,
            Self::Commit { .. } => code::COMMIT,
            Self::MaxOffset { .. } => code::MAX_OFFSET,
            Self::MinOffset { .. } => code::MIN_OFFSET,
            Self::SearchOffset { .. } => code::SEARCH_OFFSET,
            Self::SendBack { .. } => code::SEND_BACK,
            Self::Pop(request) if HAS_OS => request.code(),
            Self::Lock(_) | Self::Pop(_) => code::LOCK,
            Self::Unlock(_) => code::UNLOCK,
            Self::Send { batch: true, .. } => code::SEND_BATCH,
            Self::Send { .. } | Self::RetryCopy(_) => code::SEND,
            Self::ConsumeStats { .. } => code::CONSUME_STATS,
            Self::ConsumeTimeSpan { .. } => code::CONSUME_TIME_SPAN,
            Self::CreateTopic { .. } => code::CREATE_TOPIC,
        }
    }

    /// Appends the request as one frame, or leaves `out` as it was.
    pub fn encode(&self, envelope: Envelope<'_>, out: &mut impl List<u8>) -> Result<(), Error> {
        let code = self.code();
        // The binary header has 16 bits for the code, which is too few for most of POP's.
        let format = match HAS_OS && code > i16::MAX.into() {
            true => Format::Json,
            false => Format::Binary,
        };
        let head = Head::request(format, code, envelope.opaque);
        let mut frame = FrameWriter::new(out, head.oneway(envelope.oneway));
        self.write_fields(&mut frame);
        let is_send = matches!(code, code::SEND | code::SEND_BATCH);
        frame.field(if is_send { "n" } else { BROKER_FIELD }, envelope.broker);
        envelope.seal(&mut frame);
        frame.body_with(|out| self.write_body(out));
        frame.finish()
    }

    fn write_body(&self, out: &mut impl List<u8>) -> Result<(), Error> {
        match self {
            Self::Send { body, .. } if HAS_OS => return Ok(out.try_extend(body)?),
            Self::Pop(request) if HAS_OS => return request.write_body(out),
            Self::RetryCopy(copy) => return copy.write_body(out),
            _ => {}
        }
        let mut json = Writer::new(out);
        match *self {
            Self::Heartbeat {
                client_id,
                group,
                broadcast,
                from,
                subscriptions,
            } => {
                let from = match from {
                    ConsumeFrom::First => "FIRST_OFFSET",
                    ConsumeFrom::Last => "LAST_OFFSET",
                    ConsumeFrom::Timestamp => "TIMESTAMP",
                };
                let model = match HAS_OS && broadcast {
                    true => "BROADCASTING",
                    false => "CLUSTERING",
                };
                json.string_after(r#"{"clientID":"#, client_id)
                    .string_after(r#","consumerDataSet":[{"groupName":"#, group)
                    .string_after(
                        r#","consumeType":"CONSUME_PASSIVELY","messageModel":"#,
                        model,
                    )
                    .fixed(r#","consumeFromWhere":"CONSUME_FROM_"#)
                    .fixed(from)
                    .fixed(r#"","subscriptionDataSet":["#);
                for subscription in (0..).map_while(|index| subscriptions.get(index)) {
                    subscription.write_json(&mut json);
                }
                json.fixed("]}]}");
            }
            // Only SQL92 is checked, and firmware filters by tags alone.
            Self::CheckFilter {
                client_id,
                group,
                subscription,
            } if HAS_OS => {
                json.begin_object()
                    .member("clientId", client_id)
                    .member("group", group);
                subscription.write_json(json.key("subscriptionData"));
                json.end_object();
            }
            Self::Lock(locks) | Self::Unlock(locks) => {
                let Locks {
                    group,
                    client_id,
                    topic,
                    broker,
                    queue_ids: (first, count),
                } = locks;
                json.string_after(r#"{"consumerGroup":"#, group)
                    .string_after(r#","clientId":"#, client_id)
                    .fixed(r#","mqSet":["#);
                for queue_id in first..first.checked_add(count).ok_or(Error::BadNumber)? {
                    write_queue(&mut json, topic, broker, queue_id);
                }
                json.fixed("]}");
            }
            _ => {}
        }
        json.finish()
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn write_fields<B: List<u8>>(&self, frame: &mut FrameWriter<'_, B>) {
        match *self {
            // Only the command sends these, so firmware need not link their fields.
            Self::Send { .. } | Self::ConsumeStats { .. } | Self::CreateTopic { .. } if !HAS_OS => {
                frame
            }
            Self::Pop(request) if HAS_OS => {
                request.write_fields(frame);
                frame
            }
            Self::ClusterInfo
            | Self::Pop(_)
            | Self::Heartbeat { .. }
            | Self::CheckFilter { .. }
            | Self::Lock(_)
            | Self::Unlock(_) => frame,
            Self::Route { topic } | Self::TopicConfig { topic } => frame.field("topic", topic),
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
            } => {
                let flags = PULL_HAS_FILTER | if hold_ms > 0 { PULL_HOLDS } else { 0 };
                frame
                    .group(group)
                    .queue(subscription.topic, queue_id.into())
                    .pull(offset, max_messages, flags, hold_ms, subscription.version)
                    .field("subscription", subscription.expression)
                    .field("expressionType", subscription.expression_type())
            }
            Self::CheckAccess { group, topic } => {
                frame
                    .group(group)
                    .queue(topic, 0)
                    .pull(0, 1, 0, 0, i64::MAX)
            }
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
            Self::RetryCopy(copy) => {
                copy.write_fields(frame);
                frame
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
                    .field("b", topic)
                    .destination(group, 4, queue_id)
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

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn pull(
        &mut self,
        offset: u64,
        most: u32,
        flags: i64,
        hold_ms: u32,
        version: i64,
    ) -> &mut Self {
        self.offset("queueOffset", offset)
            .number("maxMsgNums", most.min(i32::MAX as u32).into())
            .number("sysFlag", flags)
            .field("commitOffset", "0")
            .number("suspendTimeoutMillis", hold_ms.into())
            .number("subVersion", version)
    }

    /// Where a send goes, but for its topic.
    pub(super) fn destination(
        &mut self,
        group: &str,
        queues_if_new: i64,
        queue_id: u32,
    ) -> &mut Self {
        self.field("a", group)
            .field("c", TEMPLATE_TOPIC)
            .number("d", queues_if_new)
            .number("e", queue_id.into())
    }

    pub(super) fn message(&mut self, sys_flag: i32, born_ms: i64, flag: i32) -> &mut Self {
        self.number("f", sys_flag.into())
            .number("g", born_ms)
            .number("h", flag.into())
    }
}
