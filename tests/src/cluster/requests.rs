//! What the servers themselves say, asked by raw request.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::TcpStream;

use ringpull_core::unstable::wire::code::{request, response};
use ringpull_core::unstable::wire::{Credentials, Format, Frame, FrameWriter, Head, sign_frame};
use serde_json::Value;

use super::{Cluster, Queue};
use crate::proxy::read_frame;
use crate::wait::poll;
use crate::{PATIENCE, wait_until};

const UPDATE_BROKER_CONFIG: i32 = 25;
const DELETE_TOPIC_ON_BROKER: i32 = 215;
const DELETE_TOPIC_ON_NAME_SERVER: i32 = 216;
const OPERATOR_RESET: i32 = 222;
const SET_GROUP_FORBIDDEN: i32 = 353;

const ADMIN: Credentials<'static> = Credentials {
    access_key: Cluster::ADMIN_KEY,
    secret_key: Cluster::ADMIN_SECRET,
    security_token: None,
};

/// A server's answer to [`Cluster::request`].
#[derive(Clone, Debug)]
pub struct Reply {
    /// The response code; 0 is success.
    pub code: i32,
    /// The server's comment.
    pub remark: String,
    /// The header's fields.
    pub fields: BTreeMap<String, String>,
    /// The body.
    pub body: Vec<u8>,
}

impl Reply {
    /// Asserts that the request succeeded.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.code == 0, "code {}: {}", self.code, self.remark);
        self
    }

    /// The body of a successful reply, where that is standard JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_slice(&self.success().body).expect("the body is standard JSON")
    }

    #[track_caller]
    fn offset(self) -> u64 {
        self.success().fields["offset"].parse().unwrap()
    }
}

impl Cluster {
    /// Sends one request to a server on a connection of its own, as the administrator.
    #[track_caller]
    pub fn request(&self, server: &str, code: i32, fields: &[(&str, &str)], body: &[u8]) -> Reply {
        let mut frame = Vec::new();
        let mut writer = FrameWriter::new(&mut frame, Head::request(Format::Json, code, 1));
        for (name, value) in fields {
            writer.field(name, value);
        }
        if self.record().acl {
            sign_frame(&mut writer, &ADMIN);
        }
        writer.body(body);
        writer.finish().expect("the request fits a frame");
        match self.exchange(server, &frame) {
            Ok(reply) => reply,
            Err(error) => panic!("request {code} to {server}: {error}"),
        }
    }

    fn exchange(&self, server: &str, request: &[u8]) -> io::Result<Reply> {
        let mut stream = TcpStream::connect(self.address(server))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(request)?;
        loop {
            let bytes = read_frame(&mut stream)?;
            let parsed = Frame::parse(&bytes, bytes.len()).map_err(io::Error::other)?;
            let (Frame { header, body }, _) = parsed.expect("the frame is whole");
            if header.is_response() {
                let fields = header.fields();
                return Ok(Reply {
                    code: header.code(),
                    remark: header.remark().to_string(),
                    fields: fields
                        .map(|(name, value)| (name.to_string(), value.to_string()))
                        .collect(),
                    body: body.to_vec(),
                });
            }
        }
    }

    #[track_caller]
    pub(super) fn ask_about(&self, queue: &Queue, code: i32, more: &[(&str, &str)]) -> Reply {
        let id = queue.queue_id.to_string();
        let fields = [&[("topic", queue.topic.as_str()), ("queueId", &id)], more].concat();
        self.request(&queue.broker, code, &fields, &[])
    }

    /// A topic's queues, sorted; none if it has no route.
    #[track_caller]
    pub fn queues(&self, topic: &str) -> Vec<Queue> {
        let reply = self.request("namesrv", request::ROUTE, &[("topic", topic)], &[]);
        if reply.code == response::TOPIC_NOT_FOUND {
            return Vec::new();
        }
        let mut queues = Vec::new();
        for entry in reply.json()["queueDatas"].as_array().unwrap() {
            let count = entry["readQueueNums"].as_u64().unwrap() as u32;
            queues.extend((0..count).map(|queue_id| Queue {
                topic: topic.to_owned(),
                broker: entry["brokerName"].as_str().unwrap().to_owned(),
                queue_id,
            }));
        }
        queues.sort();
        queues
    }

    /// The next offset to be written to a queue.
    ///
    /// Here and in the other methods on one queue, `queue.broker` may name a slave.
    #[track_caller]
    pub fn end_offset(&self, queue: &Queue) -> u64 {
        self.ask_about(queue, request::MAX_OFFSET, &[]).offset()
    }

    /// Waits until the slave has copied its master's `queue` up to `end`, and returns the slave's queue.
    #[track_caller]
    pub fn wait_for_copy(&self, queue: &Queue, end: u64) -> Queue {
        let copy = Queue {
            broker: format!("{}-slave", queue.broker),
            ..queue.clone()
        };
        wait_until("the slave's copy", PATIENCE, || {
            self.end_offset(&copy) == end
        });
        copy
    }

    /// The oldest offset that a queue still holds.
    #[track_caller]
    pub fn min_offset(&self, queue: &Queue) -> u64 {
        self.ask_about(queue, request::MIN_OFFSET, &[]).offset()
    }

    /// The offset that a group has committed. With none, 4.9 answers 0 for a young queue.
    #[track_caller]
    pub fn stored_offset(&self, group: &str, queue: &Queue) -> Option<u64> {
        let fields = [("consumerGroup", group), ("setZeroIfNotFound", "false")];
        let reply = self.ask_about(queue, request::QUERY_OFFSET, &fields);
        (reply.code != response::OFFSET_NOT_FOUND).then(|| reply.offset())
    }

    /// Commits an offset as a member would. On 5.x the group must exist.
    #[track_caller]
    pub fn store_offset(&self, group: &str, queue: &Queue, offset: u64) {
        let fields = [
            ("consumerGroup", group),
            ("commitOffset", &offset.to_string()),
        ];
        self.ask_about(queue, request::COMMIT, &fields).success();
    }

    /// The end of each queue. It can trail a confirmed send by a moment.
    #[track_caller]
    pub fn end_offsets(&self, topic: &str) -> BTreeMap<Queue, u64> {
        self.each_queue(topic, |queue| self.end_offset(queue))
    }

    /// A group's committed offset in each queue, with 0 for none.
    #[track_caller]
    pub fn stored_offsets(&self, group: &str, topic: &str) -> BTreeMap<Queue, u64> {
        self.each_queue(topic, |queue| self.stored_offset(group, queue).unwrap_or(0))
    }

    #[track_caller]
    fn each_queue(&self, topic: &str, ask: impl Fn(&Queue) -> u64) -> BTreeMap<Queue, u64> {
        let queues = self.queues(topic);
        assert!(!queues.is_empty(), "{topic} has no route");
        queues
            .iter()
            .map(|queue| (queue.clone(), ask(queue)))
            .collect()
    }

    /// Waits until a group has committed the end of every queue, and the topic is not empty.
    #[track_caller]
    pub fn wait_until_committed(&self, group: &str, topic: &str) {
        let offsets = || (self.stored_offsets(group, topic), self.end_offsets(topic));
        let caught_up = poll(PATIENCE, || {
            let (stored, ends) = offsets();
            (stored == ends && ends.values().any(|&end| end > 0)).then_some(())
        });
        assert!(
            caught_up.is_some(),
            "stored and end offsets: {:?}",
            offsets()
        );
    }

    /// The client ids that `broker-a` lists for a group, sorted.
    #[track_caller]
    pub fn members(&self, group: &str) -> Vec<String> {
        self.members_on("broker-a", group)
    }

    /// The client ids that one broker lists for a group, sorted.
    #[track_caller]
    pub fn members_on(&self, broker: &str, group: &str) -> Vec<String> {
        let reply = self.request(broker, request::MEMBERS, &[("consumerGroup", group)], &[]);
        if reply.code == response::SYSTEM_ERROR && reply.remark.contains("no consumer") {
            return Vec::new();
        }
        let ids = reply.json()["consumerIdList"].take();
        let mut ids: Vec<String> = serde_json::from_value(ids).expect("a list of ids");
        ids.sort();
        ids
    }

    /// The filter for a topic in a group's subscription table on `broker-a`, which all members share.
    #[track_caller]
    pub fn registered_filter(&self, group: &str, topic: &str) -> Option<String> {
        let fields = [("consumerGroup", group)];
        let reply = self.request("broker-a", request::CONNECTIONS, &fields, &[]);
        if reply.code == response::CONSUMER_NOT_ONLINE {
            return None;
        }
        let table = reply.json()["subscriptionTable"].take();
        table[topic]["subString"].as_str().map(str::to_owned)
    }

    /// Deletes a topic and its messages from every master and name server, as `mqadmin` does.
    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        for (role, code) in [
            ("master", DELETE_TOPIC_ON_BROKER),
            ("namesrv", DELETE_TOPIC_ON_NAME_SERVER),
        ] {
            for server in self.with_role(role) {
                self.request(&server.name, code, &[("topic", topic)], &[])
                    .success();
            }
        }
    }

    /// On 5.x: forbids a group to read a topic, or allows it again.
    #[track_caller]
    pub fn set_readable(&self, group: &str, topic: &str, is_readable: bool) {
        let readable = is_readable.to_string();
        let fields = [("group", group), ("topic", topic), ("readable", &readable)];
        for broker in self.masters() {
            self.request(&broker, SET_GROUP_FORBIDDEN, &fields, &[])
                .success();
        }
    }

    /// Makes every master register all of its topics now, under a new data version.
    ///
    /// A name server ignores a change whose version it has seen, which happens when two topics change
    /// at once. The periodic registration has that version too, so it never repairs the route.
    #[track_caller]
    pub fn register_topics(&self) {
        for broker in self.masters() {
            // Setting the permission does it, even to the value that it has.
            self.request(&broker, UPDATE_BROKER_CONFIG, &[], b"brokerPermission=6")
                .success();
        }
    }

    /// Changes a setting of a running broker, until it restarts.
    #[track_caller]
    pub fn set(&self, broker: &str, key: &str, value: &str) {
        self.assert_owned();
        let setting = format!("{key}={value}");
        self.request(broker, UPDATE_BROKER_CONFIG, &[], setting.as_bytes())
            .success();
    }

    /// Resets a group to a time in epoch milliseconds, as an operator does. 4.9 needs a live member.
    #[track_caller]
    pub fn reset_offsets(&self, group: &str, topic: &str, time_ms: u64) {
        let time = time_ms.to_string();
        let fields = [
            ("topic", topic),
            ("group", group),
            ("timestamp", &time),
            ("isForce", "true"),
        ];
        let mut queues = self.queues(topic);
        assert!(!queues.is_empty(), "{topic} has no route");
        queues.dedup_by(|one, other| one.broker == other.broker);
        for queue in queues {
            self.request(&queue.broker, OPERATOR_RESET, &fields, &[])
                .success();
        }
    }
}
