//! The bodies of requests.

use super::{ConsumeFrom, Error, HAS_OS, Locks, Request, Subscription, json::Writer};
use crate::{filter, storage::List};

pub(super) fn write(request: &Request<'_>, out: &mut impl List<u8>) -> Result<(), Error> {
    match request {
        Request::Send { body, .. } if HAS_OS => return Ok(out.try_extend(body)?),
        Request::RetryCopy(copy) => return copy.write_body(out),
        _ => {}
    }
    let mut json = Writer::new(out);
    match *request {
        Request::Heartbeat {
            client_id,
            group,
            broadcast,
            from,
            subscriptions,
        } => {
            let from = match from {
                ConsumeFrom::First => "CONSUME_FROM_FIRST_OFFSET",
                ConsumeFrom::Last => "CONSUME_FROM_LAST_OFFSET",
                ConsumeFrom::Timestamp => "CONSUME_FROM_TIMESTAMP",
            };
            json.begin_object().member("clientID", client_id);
            json.key("consumerDataSet").begin_array().begin_object();
            json.member("groupName", group)
                .member("consumeType", "CONSUME_PASSIVELY")
                .member(
                    "messageModel",
                    if HAS_OS && broadcast {
                        "BROADCASTING"
                    } else {
                        "CLUSTERING"
                    },
                )
                .member("consumeFromWhere", from);
            json.key("subscriptionDataSet").begin_array();
            for subscription in (0..).map_while(|index| subscriptions.get(index)) {
                subscription.write_json(&mut json);
            }
            json.end_array().end_object().end_array().end_object();
        }
        // Only SQL92 is checked, and firmware filters by tags alone.
        Request::CheckFilter {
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
        Request::Lock(locks) | Request::Unlock(locks) => {
            let Locks {
                group,
                client_id,
                topic,
                broker,
                queue_ids: (first, count),
            } = locks;
            json.begin_object()
                .member("consumerGroup", group)
                .member("clientId", client_id);
            json.key("mqSet").begin_array();
            for queue_id in first..first.checked_add(count).ok_or(Error::BadNumber)? {
                write_queue(&mut json, topic, broker, queue_id);
            }
            json.end_array().end_object();
        }
        _ => {}
    }
    json.finish()
}

/// Writes the object that names a queue.
pub fn write_queue(json: &mut Writer<'_, impl List<u8>>, topic: &str, broker: &str, queue_id: u32) {
    json.begin_object().member("brokerName", broker);
    json.key("queueId").number(queue_id.into());
    json.member("topic", topic).end_object();
}

impl Subscription<'_> {
    /// Writes the subscription as a broker stores it, with its tags and their hashes.
    pub fn write_json(&self, json: &mut Writer<'_, impl List<u8>>) {
        let expression = if self.expression.is_empty() {
            "*"
        } else {
            self.expression
        };
        let tags = filter::tags(if self.sql { "*" } else { expression });
        json.begin_object()
            .member("topic", self.topic)
            .member("subString", expression)
            .member("expressionType", self.expression_type());
        json.key("subVersion").number(self.version);
        json.key("tagsSet").begin_array();
        for tag in tags.clone() {
            json.string(tag);
        }
        json.end_array().key("codeSet").begin_array();
        for tag in tags {
            json.number(filter::java_hash(tag).into());
        }
        json.end_array().end_object();
    }
}
