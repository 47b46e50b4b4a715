//! Just enough of a name server and a broker for a group with one member.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use mio::Token;
use ringpull_core::unstable::wire::code::{request, response};
use ringpull_core::unstable::wire::{Frame, Header};
use serde_json::{Value, json};

use super::frame;
use super::frame::{Head, ONEWAY, RESPONSE};
use super::topic::{Pull, Topic, Woken};
use crate::servers::BROKER_NAME;

const PULL_HOLDS: i64 = 2;

enum Answer {
    Code(i32),
    Offset(u32),
    Body(Value),
}

#[derive(Default)]
pub(super) struct State {
    pub(super) topics: HashMap<String, Topic>,
    pub(super) woken: Woken,
    /// Each group's last heartbeat.
    heartbeats: HashMap<String, Value>,
}

fn text<'a>(header: &Header<'a>, name: &str) -> &'a str {
    header
        .field(name)
        .and_then(|value| value.as_str())
        .unwrap_or_default()
}

impl State {
    pub(super) fn handle(
        &mut self,
        client: Token,
        frame: Frame<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let header = &frame.header;
        let answer = match header.code() {
            _ if header.is_response() => None,
            request::PULL => self.pull(client, header, out)?.map(Answer::Code),
            request::HEARTBEAT => Some(self.heartbeat(frame.body, out)?),
            _ => Some(self.look_up(frame)?),
        };
        let Some(answer) = answer.filter(|_| !header.is_oneway()) else {
            return Ok(());
        };
        let (code, fields, body) = match answer {
            Answer::Code(code) => (code, String::new(), String::new()),
            Answer::Offset(offset) => (
                response::SUCCESS,
                format!(r#""offset":"{offset}""#),
                String::new(),
            ),
            Answer::Body(body) => (response::SUCCESS, String::new(), body.to_string()),
        };
        let head = Head {
            code,
            flag: RESPONSE,
            opaque: header.opaque(),
            remark: "",
        };
        Ok(frame::write(out, head, format_args!("{fields}"), |out| {
            out.extend(body.bytes())
        })?)
    }

    /// Gives a code if the pull is refused.
    fn pull(
        &mut self,
        client: Token,
        header: &Header<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Option<i32>> {
        let (mut topic, mut queue, mut offset) = ("", -1, 0);
        let (mut max_messages, mut flags, mut hold_ms, mut version) = (0, 0, 0, 0);
        // One pass over the fields, because this is the hot path.
        for (name, value) in header.fields() {
            let slot = match name.as_bytes().unwrap_or_default() {
                b"queueId" => &mut queue,
                b"queueOffset" => &mut offset,
                b"maxMsgNums" => &mut max_messages,
                b"sysFlag" => &mut flags,
                b"suspendTimeoutMillis" => &mut hold_ms,
                // Only in a pull that does not carry its filter, which none on the hot path is.
                b"subVersion" if value.is("9223372036854775807") => &mut version,
                b"topic" => {
                    topic = value.as_str().unwrap_or_default();
                    continue;
                }
                _ => continue,
            };
            *slot = value.number().context("a pull's field is no number")?;
        }
        let Some(topic) = self.topics.get_mut(topic) else {
            return Ok(Some(response::TOPIC_NOT_FOUND));
        };
        if !(0..topic.shape.queues.into()).contains(&queue) {
            return Ok(Some(response::INVALID_PARAMETER));
        }
        if version == i64::MAX {
            // No subscription is that new. ringpull asks so to learn whether its group is banned.
            return Ok(Some(response::SUBSCRIPTION_STALE));
        }
        let pull = Pull {
            client,
            opaque: header.opaque(),
            queue: queue as usize,
            offset: offset.try_into()?,
            max_messages: max_messages.try_into()?,
        };
        let hold_ms = if flags & PULL_HOLDS == 0 {
            0
        } else {
            u32::try_from(hold_ms)?
        };
        topic.pull(pull, Duration::from_millis(hold_ms.into()), out)?;
        Ok(None)
    }

    fn heartbeat(&mut self, body: &[u8], out: &mut Vec<u8>) -> Result<Answer> {
        let heartbeat: Value = serde_json::from_slice(body)?;
        if let Some(group) = heartbeat["consumerDataSet"][0]["groupName"].as_str()
            && self
                .heartbeats
                .insert(group.to_owned(), heartbeat.clone())
                .is_none()
        {
            // A broker tells a joiner of its own arrival, and some clients wait for that.
            let head = Head {
                code: request::MEMBERS_CHANGED,
                flag: ONEWAY,
                opaque: 0,
                remark: "",
            };
            frame::write(
                out,
                head,
                format_args!(r#""consumerGroup":{}"#, json!(group)),
                |_| {},
            )?;
        }
        Ok(Answer::Code(response::SUCCESS))
    }

    fn look_up(&self, frame: Frame<'_>) -> Result<Answer> {
        let header = &frame.header;
        let topic = self.topics.get(text(header, "topic"));
        let member = self.heartbeats.get(text(header, "consumerGroup"));
        Ok(match header.code() {
            request::ROUTE => topic.map_or(Answer::Code(response::TOPIC_NOT_FOUND), route),
            request::MEMBERS => member.map_or(Answer::Code(response::SYSTEM_ERROR), |member| {
                Answer::Body(json!({ "consumerIdList": [member["clientID"]] }))
            }),
            request::CONNECTIONS => {
                member.map_or(Answer::Code(response::CONSUMER_NOT_ONLINE), connections)
            }
            request::QUERY_OFFSET | request::MIN_OFFSET | request::SEARCH_OFFSET => {
                Answer::Offset(0)
            }
            request::MAX_OFFSET => {
                let queue = header.number("queueId").context("no queue")?;
                let topic = topic.filter(|topic| (0..topic.shape.queues.into()).contains(&queue));
                Answer::Offset(topic.map_or(0, |topic| topic.end(queue as usize)))
            }
            // Until ringpull knows that a topic holds no batches, it leaves no filter to the broker.
            request::TOPIC_CONFIG => Answer::Body(json!({ "attributes": {} })),
            request::LOCK => {
                let wanted: Value = serde_json::from_slice(frame.body)?;
                Answer::Body(json!({ "lockOKMQSet": wanted["mqSet"] }))
            }
            request::COMMIT | request::UNLOCK | request::UNREGISTER | request::CHECK_FILTER => {
                Answer::Code(response::SUCCESS)
            }
            _ => Answer::Code(response::UNSUPPORTED),
        })
    }
}

fn route(topic: &Topic) -> Answer {
    let queues = topic.shape.queues;
    Answer::Body(json!({
        "brokerDatas": [{
            "brokerAddrs": { "0": topic.broker },
            "brokerName": BROKER_NAME,
            "cluster": "replay",
            "enableActingMaster": false,
        }],
        "filterServerTable": {},
        "queueDatas": [{
            "brokerName": BROKER_NAME,
            "perm": 6,
            "readQueueNums": queues,
            "topicSysFlag": 0,
            "writeQueueNums": queues,
        }],
    }))
}

fn connections(heartbeat: &Value) -> Answer {
    let consumer = &heartbeat["consumerDataSet"][0];
    let subscriptions = consumer["subscriptionDataSet"]
        .as_array()
        .into_iter()
        .flatten();
    let by_topic: HashMap<_, _> = subscriptions
        .filter_map(|entry| Some((entry["topic"].as_str()?, entry)))
        .collect();
    Answer::Body(json!({
        "connectionSet": [{ "clientId": heartbeat["clientID"] }],
        "consumeFromWhere": consumer["consumeFromWhere"],
        "consumeType": consumer["consumeType"],
        "messageModel": consumer["messageModel"],
        "subscriptionTable": by_topic,
    }))
}
