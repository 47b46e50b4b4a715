//! The producer's machine against a driver that notes what it is asked.

use std::collections::BTreeSet;
use std::format;
use std::string::{String, ToString};
use std::vec::Vec;

use super::*;
use crate::call::NEVER;
use crate::filter::java_hash;
use crate::tables::Host;
use crate::wire::{Envelope, Format, Frame, FrameWriter, Head, Properties};

const SEND_TIMEOUT_MS: u32 = 10_000;

#[derive(Clone, Debug, PartialEq)]
struct Sent {
    token: u32,
    broker: u16,
    address: String,
    queue_id: u32,
    opaque: i32,
    form: Form,
}

type Ending = Result<(Receipt, String), SendError>;

#[derive(Default)]
struct Driver {
    questions: Vec<(Peer, i32)>,
    sent: Vec<Sent>,
    refusal: Option<Unwritten>,
    is_unconnected: bool,
    suspected: Vec<Peer>,
    moved: Vec<u16>,
    ended: Vec<(u32, Ending)>,
    returned: Vec<(u32, bool)>,
}

impl Effects for Driver {
    fn ask_route(&mut self, peer: Peer, opaque: i32, _: &str) -> Result<(), Unsent> {
        self.questions.push((peer, opaque));
        Ok(())
    }

    fn send(&mut self, token: u32, attempt: &Attempt<'_>) -> Result<(), Unwritten> {
        self.refusal.map_or(Ok(()), Err)?;
        self.sent.push(Sent {
            token,
            broker: attempt.broker,
            address: attempt.address.into(),
            queue_id: attempt.queue_id,
            opaque: attempt.opaque,
            form: attempt.form,
        });
        Ok(())
    }

    fn has_written(&mut self, _: Peer) -> bool {
        !self.is_unconnected
    }

    fn suspect(&mut self, peer: Peer, _: Millis) {
        self.suspected.push(peer);
    }

    fn master_moved(&mut self, broker: u16) {
        self.moved.push(broker);
    }

    fn finished(&mut self, token: u32, outcome: Result<(Receipt, &str), SendError>) {
        let outcome = outcome.map(|(receipt, broker)| (receipt, broker.into()));
        self.ended.push((token, outcome));
    }

    fn returned(&mut self, token: u32, may_be_stored: bool) {
        self.returned.push((token, may_be_stored));
    }
}

/// A broker's name, its replica's id and address, and its queues' number and permissions.
type Listed = (&'static str, u8, &'static str, u32, u8);
const A: Listed = ("a", 0, "a:1", 4, 6);
const B: Listed = ("b", 0, "b:1", 3, 6);

struct Rig {
    sender: Sender<Host>,
    driver: Driver,
    now: Millis,
    due: Millis,
    next_token: u32,
    /// Replies carry a proxy's mark.
    is_proxied: bool,
}

impl Rig {
    fn new() -> Self {
        let settings = Settings {
            request_timeout_ms: 3000,
            send_timeout_ms: SEND_TIMEOUT_MS,
            route_refresh_ms: 30_000,
            new_topic_queues: 0,
            first_turn: 0,
        };
        Self {
            sender: Sender::new(settings, 2),
            driver: Driver::default(),
            now: 1000,
            due: NEVER,
            next_token: 0,
            is_proxied: false,
        }
    }

    /// A producer that knows this route, and has nothing to send.
    fn with(route: &[Listed]) -> Self {
        let mut rig = Self::new();
        rig.submit(Some(""));
        rig.give_route(route);
        rig.answer_one(response::SUCCESS);
        (rig.driver, rig.next_token) = (Driver::default(), 0);
        rig
    }

    fn poll(&mut self) {
        self.due = self.sender.poll(self.now, &mut self.driver);
    }

    /// Time passes only to when the machine asked to be polled, so a missed wake-up shows.
    fn wait(&mut self) {
        assert_ne!(self.due, NEVER);
        self.now = self.now.max(self.due);
        self.poll();
    }

    fn submit(&mut self, key: Option<&str>) {
        let hash = key.map(java_hash);
        assert_eq!(
            self.sender.submit(self.now, self.next_token, "T", hash),
            Ok(())
        );
        self.next_token += 1;
        self.poll();
    }

    fn submit_batch(&mut self, target: Target, messages: u32) {
        let parcel = Parcel {
            target,
            handling: Handling::Plain,
            messages,
            bytes: 100 * messages,
        };
        let submitted = (self.sender).submit_parcel(self.now, self.next_token, "T", parcel, None);
        assert_eq!(submitted, Ok(()));
        self.next_token += 1;
        self.poll();
    }

    /// Refuses the oldest attempt, and returns its form.
    fn refuse_one(&mut self, code: i32, remark: &str) -> Form {
        let sent = self.driver.sent.remove(0);
        self.reply_with(sent.opaque, code, remark);
        self.poll();
        sent.form
    }

    fn reply(&mut self, opaque: i32, code: i32) -> bool {
        self.reply_with(opaque, code, "")
    }

    fn reply_with(&mut self, opaque: i32, code: i32, remark: &str) -> bool {
        let head = Head::response(Format::Json, code, opaque).remark(remark);
        let mut bytes = Vec::new();
        let mut frame = FrameWriter::new(&mut bytes, head);
        frame.number("queueOffset", 77);
        if self.is_proxied {
            frame.number("TRACE_ON", 0);
        }
        frame.finish().unwrap();
        let (frame, _) = Frame::parse(&bytes, 1000).unwrap().unwrap();
        self.sender
            .handle_reply(self.now, &frame.header, &mut self.driver)
    }

    fn give_route(&mut self, route: &[Listed]) {
        let list = |entry: fn(&Listed) -> String| Vec::from_iter(route.iter().map(entry)).join(",");
        let brokers = list(|(name, id, address, ..)| {
            format!(r#"{{"brokerAddrs":{{"{id}":"{address}"}},"brokerName":"{name}"}}"#)
        });
        let queues = list(|(name, .., count, perm)| {
            let counts = format!(r#""readQueueNums":1,"writeQueueNums":{count}"#);
            format!(r#"{{"brokerName":"{name}","perm":{perm},{counts}}}"#)
        });
        let body = format!(r#"{{"brokerDatas":[{brokers}],"queueDatas":[{queues}]}}"#);
        let route = Route::parse(body.as_bytes()).unwrap();
        let (_, opaque) = self.driver.questions.pop().expect("no route was asked for");
        assert!(self.reply(opaque, response::SUCCESS));
        self.sender
            .handle_route(self.now, opaque, Ok(&route), &mut self.driver);
        self.poll();
    }

    fn deny_route(&mut self) {
        for _ in 0..2 {
            let (_, opaque) = self.driver.questions.pop().expect("no route was asked for");
            self.reply(opaque, response::TOPIC_NOT_FOUND);
            self.poll();
        }
    }

    /// Answers the oldest attempt, and returns it.
    fn answer_one(&mut self, code: i32) -> Sent {
        let sent = self.driver.sent.remove(0);
        self.reply(sent.opaque, code);
        self.poll();
        sent
    }

    fn wait_for_attempt(&mut self) {
        while self.driver.sent.is_empty() {
            self.wait();
        }
    }

    fn wait_for_error(&mut self) -> (SendFault, bool) {
        while self.driver.ended.is_empty() {
            self.wait();
        }
        let error = self.driver.ended.remove(0).1.unwrap_err();
        (error.cause, error.may_be_stored)
    }

    fn receipt(&mut self) -> Receipt {
        self.driver.ended.remove(0).1.unwrap().0
    }
}

#[test]
fn messages_take_the_writable_queues_of_masters_in_turn() {
    let (slave, read_only) = (("c", 1, "c:1", 9, 6), ("d", 0, "d:1", 9, 4));
    let mut rig = Rig::with(&[read_only, B, slave, A]);
    (0..8).for_each(|_| rig.submit(None));
    let places = rig
        .driver
        .sent
        .iter()
        .map(|sent| format!("{}/{}", sent.address, sent.queue_id));
    let wanted = "a:1/0 a:1/1 a:1/2 a:1/3 b:1/0 b:1/1 b:1/2 a:1/0";
    assert_eq!(Vec::from_iter(places).join(" "), wanted);
}

#[test]
fn a_receipt_says_where_the_message_lies_and_how_safe_it_is() {
    let mut rig = Rig::with(&[A]);
    for (queue_id, (code, durability)) in (0..).zip([
        (0, Durability::AsConfigured),
        (10, Durability::NotFlushed),
        (11, Durability::NotReplicated),
        (12, Durability::NotReplicated),
    ]) {
        rig.submit(None);
        let token = rig.answer_one(code).token;
        let receipt = Receipt {
            queue_id,
            offset: Some(77),
            durability,
            may_be_repeated: false,
        };
        assert_eq!(
            rig.driver.ended.pop(),
            Some((token, Ok((receipt, "a".to_string()))))
        );
    }
    assert_eq!((rig.due, rig.sender.pending()), (NEVER, 0));
}

#[test]
fn a_sharding_key_goes_where_java_sends_it() {
    let mut rig = Rig::with(&[B, A]);
    // Java takes the size of the remainder. The last hash is the lowest integer, which has no opposite.
    for (key, hash, place) in [
        ("a", 97, ("b:1", 2)),
        ("b", 98, ("a:1", 0)),
        ("order-1", -1_207_111_310, ("b:1", 2)),
        ("polygenelubricants", i32::MIN, ("a:1", 2)),
    ] {
        assert_eq!(java_hash(key), hash);
        rig.submit(Some(key));
        let sent = rig.answer_one(response::SUCCESS);
        assert_eq!((&*sent.address, sent.queue_id), place, "{key}");
    }
}

#[test]
fn keyed_messages_keep_their_order_and_queue_across_a_retry_and_hold_up_no_other_queue() {
    let mut rig = Rig::with(&[A, B]);
    ["a", "a", "b"]
        .into_iter()
        .for_each(|key| rig.submit(Some(key)));
    let first = rig.answer_one(response::BUSY);
    assert_eq!(rig.answer_one(response::SUCCESS).token, 2);
    rig.wait_for_attempt();
    assert_eq!(rig.driver.sent.len(), 1);
    for token in [0, 1] {
        let sent = rig.answer_one(response::SUCCESS);
        assert_eq!(
            (sent.token, sent.broker, sent.queue_id),
            (token, first.broker, first.queue_id)
        );
    }
}

#[test]
fn a_failing_broker_is_passed_over_for_a_while() {
    let mut rig = Rig::with(&[A, B]);
    rig.submit(None);
    assert_eq!(
        rig.answer_one(response::SERVICE_NOT_AVAILABLE).address,
        "a:1"
    );
    let addresses = |rig: &mut Rig| {
        (0..7).for_each(|_| rig.submit(None));
        BTreeSet::from_iter((0..rig.driver.sent.len()).map(|_| rig.answer_one(0).address)).len()
    };
    assert_eq!(rig.driver.sent[0].address, "b:1");
    assert_eq!(addresses(&mut rig), 1);
    assert!(!rig.receipt().may_be_repeated);
    rig.now += 10_000;
    assert_eq!(addresses(&mut rig), 2);
}

#[test]
fn an_error_says_whether_the_message_may_be_stored() {
    for is_unconnected in [false, true] {
        let mut rig = Rig::with(&[A]);
        rig.driver.is_unconnected = is_unconnected;
        rig.submit(None);
        assert_eq!(rig.wait_for_error(), (SendFault::NoAnswer, !is_unconnected));
        assert!(rig.driver.suspected.contains(&Peer::Broker(0, MASTER)));
    }
    for (code, may_be_stored) in [(response::BUSY, false), (response::SYSTEM_ERROR, true)] {
        let mut rig = Rig::with(&[A]);
        let (start, mut attempts) = (rig.now, 0);
        rig.submit(None);
        while rig.driver.ended.is_empty() {
            match rig.driver.sent.len() {
                0 => rig.wait(),
                _ => attempts += usize::from(rig.answer_one(code).token == 0),
            }
        }
        assert_eq!(
            rig.wait_for_error(),
            (SendFault::Refused(code), may_be_stored)
        );
        assert_eq!(rig.now - start, SEND_TIMEOUT_MS.into());
        assert!((5..20).contains(&attempts), "{attempts}");
    }
}

#[test]
fn a_receipt_after_a_lost_connection_warns_of_a_repeat() {
    let mut rig = Rig::with(&[A]);
    rig.submit(None);
    let lost = rig.driver.sent.remove(0);
    rig.sender.handle_disconnect(Peer::Broker(0, MASTER));
    rig.poll();
    rig.wait_for_attempt();
    rig.reply(lost.opaque, response::SUCCESS);
    assert!(rig.driver.ended.is_empty());
    rig.answer_one(response::SUCCESS);
    assert!(rig.receipt().may_be_repeated);
}

#[test]
fn a_refusal_that_stays_ends_the_send_once_no_other_broker_is_left() {
    let mut rig = Rig::with(&[A, B]);
    let start = rig.now;
    rig.submit(None);
    rig.answer_one(response::MESSAGE_ILLEGAL);
    assert_eq!(rig.wait_for_error(), (SendFault::Refused(13), false));
    rig.submit(None);
    let tried = [(); 2].map(|()| rig.answer_one(response::NO_PERMISSION).address);
    assert_eq!(tried, ["a:1", "b:1"]);
    assert_eq!(
        (rig.wait_for_error(), rig.now),
        ((SendFault::Refused(16), false), start)
    );
}

#[test]
fn a_send_without_a_route_names_the_reason() {
    let mut rig = Rig::new();
    rig.submit(None);
    rig.deny_route();
    assert_eq!(
        (rig.wait_for_error(), rig.now),
        ((SendFault::TopicMissing, false), 1000)
    );

    rig.submit(None);
    assert_eq!(rig.wait_for_error(), (SendFault::NoNameServer, false));
    assert_eq!(BTreeSet::from_iter(rig.driver.suspected).len(), 2);

    let mut rig = Rig::new();
    rig.submit(None);
    rig.give_route(&[("a", 0, "a:1", 4, 4)]);
    assert_eq!(rig.wait_for_error(), (SendFault::NotWritable, false));
}

#[test]
fn a_failure_has_the_route_asked_for_and_a_master_that_moved_is_followed() {
    let mut rig = Rig::with(&[A]);
    rig.now += 2000;
    rig.submit(None);
    assert!(rig.driver.questions.is_empty());
    rig.answer_one(response::GO_AWAY);
    rig.give_route(&[("a", 0, "a:2", 4, 6)]);
    assert_eq!(rig.driver.moved, [0]);
    assert_eq!(rig.answer_one(response::SUCCESS).address, "a:2");
}

#[test]
fn an_ageing_route_serves_while_it_is_asked_for_but_an_old_one_does_not() {
    let mut rig = Rig::with(&[A]);
    rig.now += 30_000;
    rig.submit(None);
    rig.answer_one(response::SUCCESS);
    rig.now += 60_000;
    rig.give_route(&[A]);
    rig.submit(None);
    assert!(rig.driver.sent.is_empty());
    rig.give_route(&[B]);
    assert_eq!(rig.answer_one(response::SUCCESS).address, "b:1");
}

#[test]
fn a_topic_that_left_the_name_servers_is_missing_only_if_its_broker_agrees() {
    let mut rig = Rig::with(&[A]);
    rig.now += 60_000;
    rig.submit(None);
    rig.deny_route();
    rig.answer_one(response::SUCCESS);
    rig.receipt();
    rig.submit(None);
    rig.answer_one(response::TOPIC_NOT_FOUND);
    assert_eq!(rig.wait_for_error(), (SendFault::TopicMissing, false));
}

#[test]
fn a_full_driver_or_table_pushes_back() {
    let mut rig = Rig::with(&[A]);
    rig.driver.refusal = Some(Unwritten::TooLarge);
    rig.submit(None);
    assert_eq!(rig.wait_for_error(), (SendFault::TooSmall("SEND"), false));
    rig.driver.refusal = Some(Unwritten::Busy);
    for token in 0..MAX_SENDS as u32 {
        assert_eq!(rig.sender.submit(rig.now, token, "T", None), Ok(()));
    }
    assert_eq!(
        rig.sender.submit(rig.now, 0, "T", None),
        Err(SendFault::Backlog)
    );
    rig.poll();
    assert_eq!(rig.wait_for_error(), (SendFault::NoTurn, false));
}

#[test]
fn a_shard_comes_back_with_its_doubt_once_the_topic_has_another_number_of_queues() {
    let mut rig = Rig::with(&[A]);
    rig.now += 2000;
    rig.submit_batch(Target::Shard { index: 3, of: 4 }, 10);
    assert_eq!(rig.answer_one(response::SYSTEM_ERROR).queue_id, 3);
    rig.give_route(&[A, B]);
    assert_eq!(rig.driver.returned, [(0, true)]);
    assert_eq!((rig.sender.shape("T").queues, rig.sender.pending()), (7, 0));
}

#[test]
fn a_batch_that_is_too_large_comes_back_and_rests_no_broker() {
    for (code, remark) in [
        (13, ""),
        (1, "RuntimeException: message body size exceeded"),
    ] {
        let mut rig = Rig::with(&[A]);
        rig.submit_batch(Target::InTurn, 10);
        rig.refuse_one(code, remark);
        assert_eq!(rig.driver.returned, [(0, false)]);
        let fits = |bytes| rig.sender.shape("T").fits(Handling::Plain, 2, bytes);
        assert_eq!([500, 501].map(fits), [true, false]);
        rig.submit_batch(Target::InTurn, 5);
        assert_eq!(rig.answer_one(response::SUCCESS).form, Form::Batch);
    }
}

#[test]
fn a_request_takes_the_form_that_a_proxy_wants_for_the_topic() {
    let mistyped = |wanted, got| {
        format!(
            "TopicMessageType validate failed, the expected type is {wanted}, but actual type is {got}"
        )
    };
    let mut rig = Rig::with(&[A]);
    rig.submit(Some("a"));
    assert_eq!(
        rig.refuse_one(13, &mistyped("NORMAL", "FIFO")),
        Form::Single
    );
    assert_eq!(rig.answer_one(response::SUCCESS).form, Form::Batch);
    rig.receipt();

    rig.submit_batch(Target::InTurn, 2);
    rig.refuse_one(13, &mistyped("FIFO", "NORMAL"));
    assert_eq!(rig.driver.returned, [(1, false)]);
    rig.submit(None);
    assert_eq!(
        rig.refuse_one(13, &mistyped("FIFO", "NORMAL")),
        Form::Single
    );
    assert_eq!(rig.wait_for_error(), (SendFault::Refused(13), false));
}

#[test]
fn through_a_proxy_batches_are_smaller_and_fewer_are_in_flight() {
    for (is_proxied, returned, in_flight) in [(false, 0, 11), (true, 1, 6)] {
        let mut rig = Rig {
            is_proxied,
            ..Rig::new()
        };
        rig.submit_batch(Target::InTurn, 257);
        (0..10).for_each(|_| rig.submit_batch(Target::InTurn, 256));
        rig.give_route(&[A]);
        assert_eq!(
            (rig.driver.returned.len(), rig.driver.sent.len()),
            (returned, in_flight)
        );
    }
}

#[test]
fn a_slow_broker_pushes_back_and_only_a_request_that_is_overtaken_times_out() {
    let mut rig = Rig::with(&[A]);
    (0..30).for_each(|_| rig.submit_batch(Target::InTurn, 1024));
    assert_eq!(rig.driver.sent.len(), 8);
    let dropped = rig.driver.sent.remove(0).token;
    let mut answered = Vec::new();
    while rig.sender.pending() > 0 {
        rig.now += 900;
        rig.poll();
        answered.push(rig.answer_one(response::SUCCESS).token);
    }
    // Its one repeat is among them, and nothing else was sent twice or ran out of time.
    answered.sort_unstable();
    assert_eq!(answered, Vec::from_iter(0..30));
    for (token, ending) in rig.driver.ended {
        assert_eq!(ending.unwrap().0.may_be_repeated, token == dropped);
    }
}

#[test]
fn a_message_is_checked_and_encoded_with_its_id() {
    let id = MessageId(0x0123_4567_89AB_CDEF, 0x0002_0001);
    let encode = |message: NewMessage<'_>| {
        let mut bytes = Vec::new();
        message
            .encode(id, &mut bytes)
            .map(|len| bytes.split_off(len))
    };
    let message = NewMessage::new("T", b"body");
    assert_eq!(
        encode(NewMessage::new("a b", b"body")),
        Err(SendFault::BadTopic)
    );
    assert_eq!(encode(NewMessage::new("T", b"")), Err(SendFault::EmptyBody));
    assert_eq!(encode(message.tag("a\u{1}")), Err(SendFault::BadProperty));
    assert_eq!(
        encode(message.properties(&[("a", "")])),
        Err(SendFault::BadProperty)
    );

    let full = message.tag("t").key("k").sharding_key("s").delay_level(3);
    let properties = String::from_utf8(encode(full.properties(&[("é", "v")])).unwrap()).unwrap();
    let payload = Payload {
        body: b"body",
        properties: &properties,
        born_ms: 5,
        sys_flag: 0,
    };
    let attempt = Attempt {
        broker: 0,
        address: "",
        topic: "T",
        queue_id: 2,
        opaque: 0,
        broker_name: "a",
        form: Form::Single,
        new_topic_queues: 0,
    };
    let mut bytes = Vec::new();
    payload
        .encode(&attempt, Envelope::default(), &mut bytes)
        .unwrap();
    let (frame, _) = Frame::parse(&bytes, 1000).unwrap().unwrap();
    assert_eq!(
        (frame.body, frame.header.number("e")),
        (&b"body"[..], Some(2))
    );
    let sent = Properties::new(frame.header.field("i").unwrap().as_bytes().unwrap());
    let names = ["UNIQ_KEY", "TAGS", "KEYS", "__SHARDINGKEY", "DELAY", "é"];
    let values = ["0123456789ABCDEF0002000000000001", "t", "k", "s", "3", "v"];
    assert_eq!(names.map(|name| sent.get_str(name).unwrap()), values);
}
