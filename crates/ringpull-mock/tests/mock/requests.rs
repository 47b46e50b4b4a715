//! Requests for the group `g` and the topic `T`, spelt out field by field.

use ringpull_core::unstable::wire::{Record, Records};
use ringpull_mock::{Frame, code};
use serde_json::json;

pub(crate) fn on_queue(code: i32) -> Frame {
    Frame::new(code)
        .with("consumerGroup", "g")
        .with("topic", "T")
        .with("queueId", 0)
}

/// With its own filter, and not held.
pub(crate) fn pull(offset: u64) -> Frame {
    on_queue(code::PULL)
        .with("queueOffset", offset)
        .with("maxMsgNums", 100)
        .with("sysFlag", 4)
        .with("commitOffset", 0)
        .with("suspendTimeoutMillis", 15_000)
        .with("subVersion", 1)
        .with("subscription", "*")
}

pub(crate) fn long_poll(offset: u64) -> Frame {
    pull(offset).with("sysFlag", 6)
}

pub(crate) fn commit(offset: u64) -> Frame {
    on_queue(code::COMMIT).with("commitOffset", offset)
}

pub(crate) fn route(topic: &str) -> Frame {
    Frame::new(code::ROUTE).with("topic", topic)
}

/// Subscribes to the tag `TagA`, at version 1.
pub(crate) fn heartbeat(id: &str) -> Frame {
    let subscription =
        json!({"topic": "T", "subString": "TagA", "codeSet": [2_598_919], "subVersion": 1});
    let consumer = json!({"groupName": "g", "subscriptionDataSet": [subscription]});
    let body = json!({"clientID": id, "consumerDataSet": [consumer]});
    Frame::new(code::HEARTBEAT).with_body(body.to_string())
}

pub(crate) fn locking(code: i32, id: &str) -> Frame {
    let queue = json!({"brokerName": "broker-a", "queueId": 0, "topic": "T"});
    let body = json!({"consumerGroup": "g", "clientId": id, "mqSet": [queue]});
    Frame::new(code).with_body(body.to_string())
}

pub(crate) fn send(topic: &str, body: impl Into<Vec<u8>>) -> Frame {
    let fields = [("a", "p"), ("b", topic), ("c", "TBW102"), ("d", "4")];
    let zeros = ["e", "f", "g", "h"].map(|name| (name, "0"));
    let frame = Frame::new(code::SEND).with_body(body);
    (fields.into_iter().chain(zeros)).fold(frame, |frame, (name, value)| frame.with(name, value))
}

pub(crate) fn send_back(log_offset: u64) -> Frame {
    Frame::new(code::SEND_BACK)
        .with("offset", log_offset)
        .with("group", "g")
        .with("delayLevel", 0)
        .with("maxReconsumeTimes", 1)
}

pub(crate) fn create_topic(topic: &str, attributes: &str) -> Frame {
    Frame::new(code::CREATE_TOPIC)
        .with("topic", topic)
        .with("readQueueNums", 1)
        .with("writeQueueNums", 1)
        .with("perm", 6)
        .with("attributes", attributes)
}

pub(crate) fn search(time_ms: u64) -> Frame {
    on_queue(code::SEARCH_OFFSET).with("timestamp", time_ms)
}

pub(crate) fn records(reply: &Frame) -> Vec<Record<'_>> {
    Records::new(&reply.body).map(Result::unwrap).collect()
}

pub(crate) fn offsets(reply: &Frame) -> Vec<u64> {
    records(reply).iter().map(Record::queue_offset).collect()
}

/// A pull reply's code, remark and next offset.
pub(crate) fn status(reply: &Frame) -> (i32, &str, u64) {
    let next = reply.number("nextBeginOffset").unwrap();
    (reply.code, &reply.remark, next)
}
