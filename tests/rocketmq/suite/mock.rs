//! Keeps the mock honest: it must answer as the real broker does, and serve Apache's own client.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use ringpull_core::unstable::wire::Records;
use ringpull_mock::{Frame, Mock, code};
use ringpull_tests::{Cluster, JavaConsumer, JavaProducer, PATIENCE, unique_name, wait_until};
use serde_json::json;

/// The fields whose values do not depend on the server's address or history.
const COMPARED: [&str; 6] = [
    "offset",
    "nextBeginOffset",
    "minOffset",
    "maxOffset",
    "suggestWhichBrokerId",
    "queueOffset",
];

struct Client(TcpStream);

impl Client {
    fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    fn call(&mut self, request: &Frame) -> Frame {
        self.0.write_all(&request.encode(true).unwrap()).unwrap();
        loop {
            let mut bytes = vec![0; 4];
            self.0.read_exact(&mut bytes).unwrap();
            let length = u32::from_be_bytes(bytes[..].try_into().unwrap());
            let mut rest = (&self.0).take(length.into());
            rest.read_to_end(&mut bytes).unwrap();
            let frame = Frame::decode(&bytes).unwrap();
            if frame.is_response() {
                return frame;
            }
        }
    }

    /// What a client would act on in the reply.
    fn outcome(&mut self, request: &Frame) -> String {
        let reply = self.call(request);
        let fields = COMPARED.map(|name| reply.field(name));
        let detail = match (request.code, reply.code) {
            (code::PULL, 0 | 19..=21) => {
                let records = Records::new(&reply.body).map(Result::unwrap);
                let records: Vec<_> = records.map(|r| (r.queue_offset(), r.body())).collect();
                format!("{} {records:?}", reply.remark)
            }
            (code::LOCK | code::MEMBERS, 0) => {
                reply.json::<serde_json::Value>().unwrap().to_string()
            }
            _ => String::new(),
        };
        format!("{} {fields:?} {detail}", reply.code)
    }
}

/// The requests before any message, the sends, and the requests after them.
fn script(group: &str, topic: &str) -> [Vec<Frame>; 3] {
    let ask = |code| {
        let frame = Frame::new(code).with("consumerGroup", group);
        frame.with("topic", topic).with("queueId", 0)
    };
    let pull = |offset: u64| {
        let frame = ask(code::PULL).with("queueOffset", offset);
        let frame = frame.with("maxMsgNums", 100).with("sysFlag", 4);
        let frame = frame.with("commitOffset", 5).with("subVersion", 1);
        frame
            .with("suspendTimeoutMillis", 0)
            .with("subscription", "*")
    };
    let registered = || pull(0).with("sysFlag", 0);
    let commit = |offset: u64| ask(code::COMMIT).with("commitOffset", offset);
    let query = || ask(code::QUERY_OFFSET);
    let send = |tag: &str| {
        let frame = Frame::new(code::SEND).with("a", "p").with("b", topic);
        let frame = frame.with("c", "TBW102").with("d", 1).with_body(tag);
        let frame = frame.with("i", format!("TAGS\u{1}{tag}\u{2}"));
        (["e", "f", "g", "h"].iter()).fold(frame, |frame, name| frame.with(name, 0))
    };
    let lock = |code, id: &str| {
        let queue = json!({"brokerName": "broker-a", "queueId": 0, "topic": topic});
        let body = json!({"consumerGroup": group, "clientId": id, "mqSet": [queue]});
        Frame::new(code).with_body(body.to_string())
    };
    let heartbeat = json!({"clientID": "a", "consumerDataSet": [{
        "groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": [
            {"topic": topic, "subString": "b", "tagsSet": ["b"], "codeSet": [98], "subVersion": 1},
        ],
    }]});
    let reset = ask(code::RESET_BY_TIME).with("group", group);
    let empty = vec![
        commit(1),
        query(),
        ask(code::MEMBERS),
        ask(code::CONNECTIONS),
        pull(0),
        pull(3),
        pull(0).with("topic", "absent"),
        commit(1).with("topic", "absent"),
        registered().with("queueId", -1),
        registered(),
        pull(0).with("subscription", "||"),
        send("a").with_body(""),
        send("a").with("e", 7),
        Frame::new(9_999),
    ];
    let filled = vec![
        query(),
        query().with("setZeroIfNotFound", false),
        ask(code::MIN_OFFSET),
        ask(code::SEARCH_OFFSET).with("timestamp", 0),
        ask(code::SEARCH_OFFSET).with("timestamp", 1u64 << 50),
        pull(0),
        pull(3).with("maxMsgNums", 2),
        pull(0).with("subscription", "b || c"),
        pull(0).with("subscription", "b").with("maxMsgNums", 2),
        pull(0).with("subscription", "c"),
        pull(40),
        pull(41).with("sysFlag", 5),
        query(),
        commit(2),
        query(),
        Frame::new(code::HEARTBEAT).with_body(heartbeat.to_string()),
        ask(code::MEMBERS),
        registered(),
        registered().with("subVersion", 2),
        reset.with("timestamp", 0).with("isForce", true),
        commit(9),
        query(),
        pull(20).with("sysFlag", 5),
        query(),
        pull(39),
        lock(code::LOCK, "a"),
        lock(code::UNLOCK, "b"),
        lock(code::LOCK, "b"),
        lock(code::UNLOCK, "a"),
        lock(code::LOCK, "b"),
        ask(code::UNREGISTER).with("clientID", "a"),
        ask(code::MEMBERS),
    ];
    [
        empty,
        ["a", "b"].repeat(20).into_iter().map(send).collect(),
        filled,
    ]
}

#[test]
fn only_5x_the_mock_answers_as_the_broker_does() {
    let (cluster, mock) = (Cluster::shared(), Mock::start().unwrap());
    let (group, topic) = (unique_name("mock"), cluster.topic("mock", 1));
    mock.create_topic(&topic, 1).unwrap();
    let mut real = Client::connect(cluster.address("broker-a"));
    let mut fake = Client::connect(mock.address(mock.broker("broker-a")));
    let end = Frame::new(code::MAX_OFFSET).with("topic", &topic);
    let end = end.with("queueId", 0);

    let mut differences = Vec::new();
    for phase in script(&group, &topic) {
        // The real broker indexes a message a moment after it has confirmed it.
        wait_until("equal ends", PATIENCE, || {
            real.outcome(&end) == fake.outcome(&end)
        });
        for request in phase {
            let (real, fake) = (real.outcome(&request), fake.outcome(&request));
            if real != fake {
                let (code, fields) = (request.code, request.fields);
                differences.push(format!("{code} {fields:?}\n real: {real}\n mock: {fake}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn the_java_client_works_against_the_mock() {
    let (cluster, mock) = (
        Cluster::shared(),
        Mock::builder().brokers(2).start().unwrap(),
    );
    mock.create_topic("T", 2).unwrap();
    let options = ["--name-server", &mock.name_server()];
    JavaProducer::send(cluster, "T", 200, &options);
    let consumer = JavaConsumer::start(cluster, "g", "T", &options);
    consumer.wait_for_messages(200);
    assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 0));
    let mut numbers: Vec<_> = consumer.stop().iter().map(|m| m.sequence).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..200).map(Some).collect::<Vec<_>>());
}
