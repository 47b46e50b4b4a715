//! Requests to recognise, and replies to make up.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};

use ringpull_core::unstable::wire::sys_flag;
use ringpull_mock::{Action, Frame, Message, code};
use socket2::{Domain, Socket, Type};

use super::{Rig, TOPIC};

pub(crate) const CODECS: [i32; 3] = [sys_flag::ZLIB, sys_flag::LZ4, sys_flag::ZSTD];

/// Whether a request is about the rig's topic, as opposed to the retry topic.
pub(crate) fn is_about_topic(request: &Frame, code: i32) -> bool {
    request.code == code && request.field("topic").is_some_and(|t| t.starts_with(TOPIC))
}

/// The offset that a pull of the rig's topic asks for. A check of access, a probe and a look at one
/// record do not count: each asks for one message, and does not wait.
pub(crate) fn pulled_offset(request: &Frame) -> Option<u64> {
    let is_check = request.field("maxMsgNums") == Some("1")
        && request.field("suspendTimeoutMillis") == Some("0");
    let is_pull = is_about_topic(request, code::PULL) && !is_check;
    is_pull.then(|| request.number("queueOffset").unwrap())
}

pub(crate) fn pull_reply(code: i32, next: u64, end: u64) -> Frame {
    Frame::new(code)
        .with("nextBeginOffset", next)
        .with("minOffset", 0)
        .with("maxOffset", end)
        .with("suggestWhichBrokerId", 0)
}

pub(crate) fn refusal(code: i32, remark: &str) -> Action {
    Action::Reply(Frame::new(code).with_remark(remark))
}

/// A route with `queues` queues on `broker-a`.
pub(crate) fn route(address: &str, queues: u32) -> String {
    format!(
        r#"{{"brokerDatas":[{{"brokerAddrs":{{0:"{address}"}},"brokerName":"broker-a"}}],
        "queueDatas":[{{"brokerName":"broker-a","perm":6,"readQueueNums":{queues},"writeQueueNums":{queues}}}]}}"#
    )
}

pub(crate) fn compressed(codec: i32, body: &[u8]) -> Message {
    let packed = match codec {
        sys_flag::ZLIB => {
            let level = flate2::Compression::fast();
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), level);
            encoder.write_all(body).unwrap();
            encoder.finish().unwrap()
        }
        sys_flag::LZ4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(body).unwrap();
            encoder.finish().unwrap()
        }
        _ => zstd::stream::encode_all(body, 1).unwrap(),
    };
    Message::new(packed).with_sys_flag(sys_flag::COMPRESSED | codec)
}

/// A numbered body that is quick to make at any size.
pub(crate) fn large_body(sequence: u64, size: usize) -> Vec<u8> {
    let mut body = ringpull_tests::numbered_body(sequence, 251).repeat(size.div_ceil(251));
    body.truncate(size);
    body
}

/// A loopback port that refuses connections, and that nobody else can take meanwhile.
pub(crate) struct DeadPort(Socket);

impl DeadPort {
    pub(crate) fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        socket.bind(&any_port.into()).unwrap();
        Self(socket)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }
}

impl Rig {
    pub(crate) fn broker_address(&self) -> SocketAddr {
        self.mock.address(self.mock.broker("broker-a"))
    }

    /// Answers every request for the topic's route with `body`.
    pub(crate) fn serve_route(&self, body: String) {
        self.mock.intercept(move |_, request| {
            if is_about_topic(request, code::ROUTE) {
                Action::Reply(Frame::success().with_body(body.clone()))
            } else {
                Action::Pass
            }
        });
    }

    /// Lets `answer` deal with the topic's first pull.
    pub(crate) fn answer_first_pull(&self, answer: impl FnOnce(&Frame) -> Action + Send + 'static) {
        let mut answer = Some(answer);
        self.mock.intercept(move |_, request| {
            let answer = answer.take_if(|_| pulled_offset(request).is_some());
            answer.map_or(Action::Pass, |answer| answer(request))
        });
    }

    /// The first queue's record at `offset`, as a pull returns it.
    pub(crate) fn stored_record(&self, offset: u64) -> Vec<u8> {
        self.mock.with_model(|model, _| {
            let record = model.record(&self.topic, &super::queue(0), offset);
            record.unwrap().to_vec()
        })
    }
}
