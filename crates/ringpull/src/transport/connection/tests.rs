//! A link's transitions, under the real pump and over sockets that the test plays.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::net::SocketAddr;
use std::time::Duration;

use ringpull_core::unstable::wire::{Format, FrameWriter, Head};

use super::*;
use crate::reactor::readiness::{Pump, Sockets};
use crate::reactor::{Engine, Next, Wanted};
use crate::transport::codec::{Headers, Piece};

/// The far end of one socket at a time.
#[derive(Default)]
struct Server {
    connects: usize,
    is_open: bool,
    has_accepted: bool,
    has_hung_up: bool,
    /// How many more bytes it takes.
    room: usize,
    received: Vec<u8>,
    replies: VecDeque<u8>,
}

impl Sockets for Server {
    fn connect(&mut self, _: SocketAddr) -> io::Result<usize> {
        (self.connects, self.is_open) = (self.connects + 1, true);
        Ok(0)
    }

    fn read(&mut self, _: usize, buffer: &mut [u8]) -> io::Result<usize> {
        match self.replies.is_empty() && !self.has_hung_up {
            true => Err(ErrorKind::WouldBlock.into()),
            false => self.replies.read(buffer),
        }
    }

    fn write(&mut self, _: usize, bytes: &[u8]) -> io::Result<usize> {
        if !self.has_accepted || self.room == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let len = bytes.len().min(self.room);
        self.room -= len;
        self.received.extend(&bytes[..len]);
        Ok(len)
    }

    fn close(&mut self, _: usize) {
        self.is_open = false;
    }
}

/// An engine with one link, which notes the ids and bodies of the frames that come.
struct Owner {
    link: Link,
    dialer: Dialer,
    now: Millis,
    arriving: (i32, Vec<u8>),
    frames: Vec<(i32, Vec<u8>)>,
}

impl Engine for Owner {
    fn begin_turn(&mut self, _: &mut dyn Net, now: Duration) -> bool {
        self.now = now.as_millis() as Millis;
        true
    }

    fn on_data(&mut self, _: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        let mut codec = self.link.lend_codec();
        let decoded = codec.decode(bytes, Headers::Full, |piece| {
            match piece {
                Piece::Header(header, _) => self.arriving = (header.opaque(), Vec::new()),
                Piece::Found(_) => unreachable!(),
                Piece::Body(bytes) => self.arriving.1.extend(bytes),
                Piece::End => self.frames.push(std::mem::take(&mut self.arriving)),
            }
            Ok(())
        });
        self.link.return_codec(codec, self.now);
        decoded.map(|()| Wanted::Any)
    }

    fn on_error(&mut self, net: &mut dyn Net, _: SocketId, cause: io::Error) {
        self.link.close(net, &cause, self.now);
    }

    fn end_turn(&mut self, net: &mut dyn Net, _: Duration, has_more: bool) -> Next {
        if let Err(cause) = self.link.flush(net, &self.dialer, self.now) {
            self.link.close(net, &cause, self.now);
        }
        if has_more {
            Next::Again
        } else {
            Next::Until(Duration::MAX)
        }
    }
}

struct Rig {
    owner: Owner,
    server: Server,
    pump: Pump,
}

impl Rig {
    fn closed() -> Self {
        let owner = Owner {
            link: Link::new("127.0.0.1:1"),
            dialer: Dialer::default(),
            now: 0,
            arriving: Default::default(),
            frames: Vec::new(),
        };
        let server = Server {
            room: usize::MAX,
            ..Server::default()
        };
        Self {
            owner,
            server,
            pump: Pump::default(),
        }
    }

    fn open() -> Self {
        let mut rig = Self::closed();
        rig.server.has_accepted = true;
        rig.queue(b"a");
        assert_eq!(rig.turn(0), "open");
        rig
    }

    fn queue(&mut self, bytes: &[u8]) {
        self.owner.link.output().unwrap().extend(bytes);
    }

    /// Returns the state afterwards.
    fn turn(&mut self, now: Millis) -> &'static str {
        (self.pump).turn(
            &mut self.owner,
            &mut self.server,
            Duration::from_millis(now),
        );
        assert_eq!(self.server.is_open, self.owner.link.socket().is_some());
        match self.owner.link.state {
            State::Closed => "closed",
            State::Dead(_) => "dead",
            State::Open(_) => "open",
        }
    }
}

fn frame(opaque: i32, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    FrameWriter::new(&mut bytes, Head::request(Format::Binary, 1, opaque))
        .finish()
        .unwrap();
    bytes.extend(body);
    let len = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&len.to_be_bytes());
    bytes
}

#[test]
fn a_request_opens_the_link_and_waits_for_the_peer_to_accept() {
    let mut rig = Rig::closed();
    assert_eq!((rig.turn(0), rig.server.connects), ("closed", 0));
    rig.queue(b"a");
    assert_eq!(rig.turn(1), "open");
    assert_eq!(rig.server.received, b"");
    rig.server.has_accepted = true;
    assert_eq!((rig.turn(2), &rig.server.received[..]), ("open", &b"a"[..]));
}

#[test]
fn a_peer_is_not_blamed_for_silence_before_it_is_asked() {
    let mut link = Link::new("127.0.0.1:1");
    assert_eq!(link.last_error(), "not asked yet");
    link.output().unwrap().push(0);
    assert_eq!(link.last_error(), "no answer in time");
}

#[test]
fn a_hang_up_drops_what_is_half_read_and_the_next_attempt_waits() {
    let mut rig = Rig::open();
    rig.server.replies.extend(&frame(1, b"torn")[..12]);
    rig.server.has_hung_up = true;
    assert_eq!(rig.turn(1000), "closed");
    assert_eq!(rig.owner.link.last_error(), "closed by the server");

    rig.server.has_hung_up = false;
    rig.queue(b"b");
    assert_eq!(rig.turn(999 + RECONNECT_PAUSE_MS), "closed");
    assert_eq!(rig.turn(1000 + RECONNECT_PAUSE_MS), "open");
    rig.server.replies.extend(frame(2, b"whole"));
    rig.turn(2000);
    assert_eq!(rig.owner.frames, [(2, b"whole".to_vec())]);
}

#[test]
fn a_time_out_closes_only_a_connection_on_which_no_frame_has_ended() {
    let mut rig = Rig::open();
    rig.server.replies.extend(frame(1, b""));
    rig.turn(500);
    rig.owner.link.suspect(400);
    assert_eq!(rig.turn(3400), "open");

    rig.server.replies.extend(&frame(2, &[0; 100])[..90]);
    rig.turn(3500);
    rig.owner.link.suspect(600);
    assert!(matches!(rig.owner.link.state, State::Dead(Some(_))));
    assert_eq!(rig.turn(3600), "closed");
    assert_eq!(rig.owner.link.last_error(), "no answer in time");

    // The request went out on the connection before this one.
    rig.queue(b"b");
    rig.turn(3700);
    rig.owner.link.suspect(700);
    assert_eq!(rig.turn(3701), "open");
}

#[test]
fn frames_are_the_same_however_their_bytes_are_cut() {
    let expected = [(1, b"one".to_vec()), (2, Vec::new()), (3, vec![7; 40])];
    let bytes = Vec::from_iter(expected.iter().flat_map(|(id, body)| frame(*id, body)));
    for len in 1..bytes.len() {
        let mut rig = Rig::open();
        for piece in bytes.chunks(len) {
            rig.server.replies.extend(piece);
            assert_eq!(rig.turn(1), "open");
        }
        assert_eq!(rig.owner.frames, expected, "in pieces of {len}");
    }
}

#[test]
fn a_malformed_or_endless_header_closes_the_link() {
    let endless = [&[0, 9, 0, 0, 1, 8, 0, 0][..], &[0; 70_000]].concat();
    for (bytes, cause) in [(&endless[..], "64 KiB"), (&[0, 0, 0, 4, 9, 0, 0, 0], "9")] {
        let mut rig = Rig::open();
        for piece in bytes.chunks(5000) {
            rig.server.replies.extend(piece);
            rig.turn(1);
        }
        assert_eq!(rig.turn(2), "closed");
        assert!(rig.owner.link.last_error().contains(cause));
    }
}

#[test]
fn a_full_socket_keeps_the_order_of_writes() {
    let mut rig = Rig::open();
    rig.server.room = 1;
    for bytes in [b"bcd", b"efg"] {
        rig.queue(bytes);
        rig.turn(1);
    }
    assert!(rig.server.received == b"ab" && rig.owner.link.output == b"efg");
    rig.server.room = usize::MAX;
    rig.turn(2);
    assert_eq!(rig.server.received, b"abcdefg");
}

#[test]
fn a_flood_is_read_over_several_turns() {
    let mut rig = Rig::open();
    rig.server.replies.extend(frame(1, &vec![0; 1 << 20]));
    let next = (rig.pump).turn(&mut rig.owner, &mut rig.server, Duration::ZERO);
    assert_eq!(next, Next::Again);
    assert!(rig.server.replies.len() > 1 << 19);
}

#[cfg(feature = "tls")]
#[test]
fn a_server_that_hangs_up_in_the_handshake_is_named() {
    let mut rig = Rig::closed();
    rig.owner.dialer.tls = crate::Tls::dangerous_without_verification().ok();
    rig.server.has_accepted = true;
    rig.queue(b"a");
    assert_eq!(rig.turn(0), "open");
    assert!(
        rig.owner.link.codec.security() == Security::Handshaking && rig.owner.link.output == b"a"
    );
    rig.server.has_hung_up = true;
    assert_eq!(rig.turn(1), "closed");
    let cause = rig.owner.link.last_error();
    assert!(cause.contains("TLS handshake"), "{cause}");
}
