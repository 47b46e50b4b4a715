//! The mock as a client meets it.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    thread,
    time::Duration,
};

use ringpull_mock::{Action, Frame, Message, Mock, code};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::requests::*;

const PATIENCE: Duration = Duration::from_secs(60);

struct Client(TcpStream);

impl Client {
    fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    fn write(&mut self, frame: Frame) {
        self.0.write_all(&frame.encode(false).unwrap()).unwrap();
    }

    fn read(&mut self) -> Frame {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut rest = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut rest).unwrap();
        Frame::decode(&[&length, &rest[..]].concat()).unwrap()
    }

    fn call(&mut self, request: Frame) -> Frame {
        self.write(request);
        let mut frames = std::iter::repeat_with(|| self.read());
        frames.find(Frame::is_response).unwrap()
    }

    fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(len) => len == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }
}

/// Finds the broker of `T` through the name server.
fn find_broker(mock: &Mock) -> Client {
    let mut name_server = Client::connect(mock.name_server().parse().unwrap());
    let route: Value = name_server.call(route("T")).json().unwrap();
    let address = route["brokerDatas"][0]["brokerAddrs"]["0"].as_str();
    Client::connect(address.unwrap().parse().unwrap())
}

fn start() -> (Mock, Client) {
    let mock = Mock::start().unwrap();
    mock.create_topic("T", 1).unwrap();
    let client = find_broker(&mock);
    (mock, client)
}

#[test]
fn a_published_message_wakes_a_pull_and_is_committed() {
    let (mock, mut client) = start();
    client.call(heartbeat("a"));
    assert_eq!(mock.members("g"), ["a"]);
    client.write(long_poll(0));
    assert!(mock.wait_until(PATIENCE, |mock| mock.request_count(code::PULL) == 1));
    let (queue, _) = mock.publish("T", &Message::new("hello")).unwrap();
    assert_eq!(records(&client.read())[0].body(), b"hello");
    assert_eq!(mock.backlog("g", "T"), 1);
    client.call(commit(1));
    assert_eq!(mock.committed_offsets("g", "T"), [(queue, 1)].into());
    assert_eq!(mock.backlog("g", "T"), 0);
    drop(client);
    assert!(mock.wait_until(PATIENCE, |mock| mock.members("g").is_empty()));
}

#[test]
fn timers_run_on_the_real_clock() {
    let (_mock, mut client) = start();
    client.call(send("T", "later").with("i", "DELAY\u{1}18"));
    assert_eq!(offsets(&client.call(long_poll(0))), [0]);
}

#[test]
fn publishing_goes_round_every_queue_of_every_broker() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    mock.create_topic("T", 3).unwrap();
    for _ in 0..12 {
        mock.publish("T", &Message::new("x")).unwrap();
    }
    let ends: Vec<_> = mock.end_offsets("T").into_values().collect();
    assert_eq!((ends, mock.messages("T").len()), (vec![2; 6], 12));
}

#[test]
fn a_slow_reader_holds_up_its_requests_and_loses_no_reply() {
    let (mock, mut client) = start();
    mock.publish("T", &Message::new(vec![7; 1 << 20])).unwrap();
    (0..100).for_each(|_| client.write(pull(0)));
    assert!(mock.wait_until(PATIENCE, |mock| mock.request_count(code::PULL) >= 8));
    assert_eq!(find_broker(&mock).call(on_queue(code::MAX_OFFSET)).code, 0);
    assert!(mock.request_count(code::PULL) < 100);
    (0..100).for_each(|_| assert_eq!(offsets(&client.read()), [0]));
}

#[test]
fn frames_may_come_in_pieces_and_garbage_closes_the_connection() {
    let (mock, mut client) = start();
    mock.with_model(|model, _| model.settings.binary_replies = true);
    for byte in pull(0).encode(true).unwrap() {
        client.0.write_all(&[byte]).unwrap();
    }
    assert_eq!(client.read().code, 19);
    client.0.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    assert!(client.is_closed());
}

#[test]
fn requests_can_be_intercepted() {
    let (mock, mut client) = start();
    let raw = Frame::new(77).answering(0).encode(true).unwrap();
    for action in [
        Action::Reply(Frame::new(code::BUSY)),
        Action::Raw(raw),
        Action::Drop,
        Action::DropReply,
        Action::Delay(Duration::from_millis(20)),
    ] {
        mock.intercept_once(code::SEND, action);
    }
    let codes = ["a", "b"].map(|body| client.call(send("T", body)).code);
    assert_eq!(codes, [code::BUSY, 77]);
    client.write(send("T", "dropped"));
    client.write(send("T", "unanswered"));
    assert_eq!(client.call(send("T", "late")).number("queueOffset"), Ok(1));
    assert_eq!(mock.messages("T")[0].body(), b"unanswered");
    mock.intercept(|_, _| Action::Close);
    client.write(pull(0));
    assert!(client.is_closed());
}

#[test]
fn a_member_can_be_asked() {
    let (mock, mut client) = start();
    client.call(heartbeat("a"));
    let ask = |id| mock.ask_member("g", id, Frame::new(code::RUNNING_INFO), PATIENCE);
    assert_eq!(ask("b").unwrap_err().kind(), ErrorKind::NotFound);
    thread::scope(|scope| {
        let answer = scope.spawn(|| ask("a"));
        let question = client.read();
        assert_eq!(question.code, code::RUNNING_INFO);
        client.write(Frame::new(5).answering(question.opaque));
        assert_eq!(answer.join().unwrap().unwrap().code, 5);
    });
}

#[test]
fn a_broker_keeps_its_messages_across_restarts_and_stops_with_the_mock() {
    let (mock, mut client) = start();
    client.call(send("T", "kept"));
    let broker = mock.broker("broker-a");
    for restart in [Mock::restart, Mock::restart_on_new_port] {
        restart(&mock, broker).unwrap();
        assert!(client.is_closed());
        client = find_broker(&mock);
        assert_eq!(offsets(&client.call(pull(0))), [0]);
    }
    drop(mock);
    assert!(client.is_closed());
}

#[test]
fn the_port_that_a_server_has_left_is_given_to_nobody_else() {
    let mock = Mock::start().unwrap();
    let broker = mock.broker("broker-a");
    let assert_reserved = |address: SocketAddr| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let bound = socket.bind(&address.into());
        assert_eq!(bound.unwrap_err().kind(), ErrorKind::AddrInUse);
        assert_refuses(address);
    };
    let address = mock.address(broker);
    mock.stop(broker);
    assert_reserved(address);
    mock.restart_on_new_port(broker).unwrap();
    assert_reserved(address);
}

/// Between its fork and its exec, a child has a copy of every socket.
#[test]
fn a_port_closes_at_once_while_the_process_starts_children() {
    let mock = Mock::start().unwrap();
    let broker = mock.broker("broker-a");
    let children = thread::spawn(|| {
        (0..200).all(|_| {
            std::process::Command::new("true")
                .status()
                .unwrap()
                .success()
        })
    });
    while !children.is_finished() {
        mock.stop(broker);
        assert_refuses(mock.address(broker));
        mock.restart(broker).unwrap();
    }
    assert!(children.join().unwrap());
}

#[track_caller]
fn assert_refuses(address: SocketAddr) {
    let error = TcpStream::connect(address).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn a_port_in_use_is_named() {
    let (mock, _) = start();
    let taken = mock.name_server();
    let error = Mock::builder().listen(taken.parse().unwrap()).start();
    assert!(error.unwrap_err().to_string().contains(&taken));
}
