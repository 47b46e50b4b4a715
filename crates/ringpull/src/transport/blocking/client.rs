//! Requests to one server from a thread that waits for the replies.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};
use std::{io, thread};

use ringpull_core::unstable::NEVER;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{
    self, BROKER_FIELD, Envelope, Format, FrameWriter, Head, Reply, Request, proxy,
};

use super::access::Access;
use super::endpoint::Endpoint;
use super::error::{Error, ErrorKind, Result};
use crate::reactor::blocking::Blocking;
use crate::transport::address::{explain_stray, without_java_trace};
use crate::transport::codec::{Headers, Piece, Security};
use crate::transport::connection::{Dialer, Link};

/// Covers the look-up, the connection and the TLS handshake. A host's addresses share it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A broker waits up to 10 s for the member to which it relays a request.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(12);
/// A broker closes a connection that has been idle for twice as long, so we begin a new one.
const MAX_IDLE: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 64 * 1024;
/// How many requests of a series are in flight. They are small, so writing them never blocks.
const SERIES_WINDOW: usize = 64;

/// A server's answer, which may be a refusal.
#[derive(Clone, Debug)]
pub struct Response {
    /// The id of its request.
    pub opaque: i32,
    /// Who gave it.
    pub server: String,
    /// Whether that is a proxy. The answer to a send does not tell.
    pub is_from_proxy: bool,
    /// The code and the fields.
    pub reply: Reply,
    /// The server's comment.
    pub remark: String,
    /// The body.
    pub body: Vec<u8>,
    fields: Vec<(String, String)>,
}

impl Response {
    /// A field of the header that [`Reply`] does not hold.
    pub fn field(&self, name: &str) -> Option<&str> {
        let found = self.fields.iter().find(|(known, _)| known == name);
        found.map(|(_, value)| &**value)
    }

    /// If this answers a pull from a static topic, gives its records their logical places.
    pub(crate) fn make_logical(&mut self, queue_id: u32) {
        if let Some(delta) = self.field("offsetDelta").and_then(|it| it.parse().ok()) {
            wire::make_logical(&mut self.body, queue_id, delta);
        }
    }

    /// The response if it reports success, or else its refusal as an error.
    pub fn success(self) -> Result<Self> {
        let (code, remark) = (self.reply.code, without_java_trace(&self.remark));
        let kind = match code {
            response::SUCCESS => return Ok(self),
            response::NO_PERMISSION => ErrorKind::Denied,
            // 4.9 has no code for a refusal by access control.
            response::SYSTEM_ERROR if remark.contains("AclException") => ErrorKind::Denied,
            response::TOPIC_NOT_FOUND | response::GROUP_NOT_FOUND => ErrorKind::NotFound,
            response::BAD_SUBSCRIPTION => ErrorKind::Invalid,
            response::BUSY => ErrorKind::Busy,
            _ => ErrorKind::Other,
        };
        let text = format!("{} refused with code {code}: {remark}", self.server);
        Err(Error::new(kind, text))
    }
}

/// Any number of requests may be in flight. An error other than a bad request closes the
/// connection and forgets them all. The next request opens a new one.
pub(crate) struct Client {
    server: Endpoint,
    link: Link,
    dialer: Dialer,
    socket: Blocking,
    last_opaque: i32,
    reply_bytes_max: usize,
    /// When a reply last came, or the connection was made.
    heard_at: Instant,
    scratch: Vec<u8>,
    arriving: Option<Response>,
    arrived: VecDeque<Response>,
}

impl Client {
    /// Connects only when there is something to send.
    pub(crate) fn new(access: &Access, server: impl Into<Endpoint>) -> Self {
        let server = server.into();
        Self {
            link: Link::new(server.address()),
            server,
            dialer: access.dialer().clone(),
            socket: Blocking::new(),
            last_opaque: 0,
            reply_bytes_max: wire::MAX_FRAME_BYTES,
            heard_at: Instant::now(),
            scratch: vec![0; READ_BYTES],
            arriving: None,
            arrived: VecDeque::new(),
        }
    }

    /// Takes replies up to this size. Brokers apply their limit on frames only to what they receive.
    pub(crate) fn with_reply_limit(mut self, bytes: usize) -> Self {
        self.reply_bytes_max = bytes;
        self
    }

    /// Sends one request and waits for its response. No other may be in flight.
    pub(crate) fn call(&mut self, request: Request<'_>, timeout: Duration) -> Result<Response> {
        self.close_if_idle();
        let opaque = self.send(request)?;
        self.wait_for(opaque, timeout)
    }

    /// Likewise, for a request that [`Request`] has no form for.
    pub(crate) fn call_raw(
        &mut self,
        code: i32,
        fields: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<Response> {
        self.close_if_idle();
        let opaque = self.send_raw(code, fields)?;
        self.wait_for(opaque, timeout)
    }

    /// Sends many such requests, several at a time. `on` gets each response with its request's index.
    pub(crate) fn call_each<const N: usize>(
        &mut self,
        code: i32,
        requests: &[[(&str, &str); N]],
        mut on: impl FnMut(usize, Response),
    ) -> Result<()> {
        self.close_if_idle();
        let (mut unsent, mut in_flight) = (requests.iter().enumerate(), HashMap::new());
        loop {
            for (index, fields) in unsent.by_ref().take(SERIES_WINDOW - in_flight.len()) {
                in_flight.insert(self.send_raw(code, fields)?, index);
            }
            if in_flight.is_empty() {
                return Ok(());
            }
            let response = self.receive(REPLY_TIMEOUT)?;
            match in_flight.remove(&response.opaque) {
                Some(index) => on(index, response),
                None => return Err(self.fail(io::Error::other("a reply answers no request"))),
            }
        }
    }

    fn send_raw(&mut self, code: i32, fields: &[(&str, &str)]) -> Result<i32> {
        self.enqueue(|envelope, out| {
            let head = Head::request(Format::Binary, code, envelope.opaque);
            let mut frame = FrameWriter::new(out, head);
            for (name, value) in fields {
                frame.field(name, value);
            }
            frame.field(BROKER_FIELD, envelope.broker);
            envelope.seal(&mut frame);
            frame.finish()
        })
    }

    /// Queues a request, whose names carry their namespace. Returns the id of its response.
    pub(crate) fn send(&mut self, request: Request<'_>) -> Result<i32> {
        self.enqueue(|envelope, out| request.encode(envelope, out))
    }

    /// Writes the queued requests.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.write().map_err(|cause| self.fail(cause))
    }

    /// Waits for the next response, whichever request it answers. Flushes before it blocks.
    pub(crate) fn receive(&mut self, timeout: Duration) -> Result<Response> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(response) = self.arrived.pop_front() {
                return Ok(response);
            }
            self.flush()?;
            // One read may bring a response and the end of a TLS session. The end shows again later.
            if let Err(cause) = self.read(deadline)
                && self.arrived.is_empty()
            {
                return Err(self.fail(cause));
            }
        }
    }

    /// For a caller with nothing in flight: the server may be about to close the connection.
    pub(super) fn close_if_idle(&mut self) {
        if self.heard_at.elapsed() > MAX_IDLE {
            self.fail(io::Error::other("it was idle"));
        }
    }

    /// Closes the connection, forgets what was in flight, and returns the error to report.
    pub(super) fn fail(&mut self, cause: io::Error) -> Error {
        let was_handshaking = self.link.codec().security() == Security::Handshaking;
        self.link.close(&mut self.socket, &cause, 0);
        (self.arriving, self.arrived) = Default::default();
        let (kind, server) = (cause.kind(), &self.server);
        let text = match cause.downcast::<wire::Error>() {
            Ok(cause) => return Error::malformed(server, cause),
            Err(_) if kind == io::ErrorKind::UnexpectedEof && !was_handshaking => {
                "it closed the connection (as it does if it requires TLS)"
            }
            Err(_) => self.link.last_error(),
        };
        let what = format!("cannot reach {server}");
        Error::caused(ErrorKind::Unreachable, what, io::Error::new(kind, text))
    }

    fn enqueue(
        &mut self,
        encode: impl FnOnce(Envelope<'_>, &mut Vec<u8>) -> Result<(), wire::Error>,
    ) -> Result<i32> {
        if self.link.output().is_none() {
            self.flush()?;
        }
        self.last_opaque = self.last_opaque.wrapping_add(1);
        let out = self.link.output().expect("a flush has made room");
        (self
            .dialer
            .with_envelope(self.server.broker(), Some(self.last_opaque), |it| {
                encode(it, out)
            }))
        .map_err(|cause| Error::caused(ErrorKind::Invalid, "cannot encode a request", cause))?;
        Ok(self.last_opaque)
    }

    fn wait_for(&mut self, opaque: i32, timeout: Duration) -> Result<Response> {
        let deadline = Instant::now() + timeout;
        loop {
            let response = self.receive(deadline.saturating_duration_since(Instant::now()))?;
            if response.opaque == opaque {
                return Ok(response);
            }
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        if self.link.socket().is_none() {
            self.connect(deadline)?;
        }
        loop {
            let socket = self.socket.until(Instant::now() + REPLY_TIMEOUT);
            // The time matters only to a link that is closed.
            self.link.flush(socket, &self.dialer, NEVER)?;
            if self.link.codec().security() != Security::Handshaking {
                return Ok(());
            }
            self.read(deadline)?;
        }
    }

    /// Tries each address of the host, with an equal share of the time that is left.
    fn connect(&mut self, deadline: Instant) -> io::Result<()> {
        let mut untried = self.link.resolve(&self.dialer)?;
        while untried == 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
            untried = self.link.resolve(&self.dialer)?;
        }
        let mut outcome = Err(io::Error::other("looking up its name timed out"));
        while outcome.is_err() && untried > 0 {
            self.heard_at = Instant::now();
            let share = deadline.saturating_duration_since(self.heard_at) / untried as u32;
            outcome = (self.link).connect(self.socket.until(self.heard_at + share), &self.dialer);
            untried -= 1;
        }
        outcome
    }

    fn read(&mut self, deadline: Instant) -> io::Result<()> {
        let bytes = self.socket.until(deadline).read(&mut self.scratch)?;
        let mut codec = self.link.lend_codec();
        let decoded = codec.decode(bytes, Headers::Full, |piece| {
            match (piece, &mut self.arriving) {
                (Piece::Header(_, len), _) if len > self.reply_bytes_max => {
                    let bytes = len as u32;
                    return Err(io::Error::other(wire::Error::FrameTooLarge { bytes }));
                }
                (Piece::Header(header, _), _)
                    if self.server.is_proxy() && proxy::is_stray(header) =>
                {
                    let cause = explain_stray(&header.remark().to_string());
                    return Err(io::Error::other(cause));
                }
                (Piece::Header(header, len), arriving) if header.is_response() => {
                    *arriving = Some(Response {
                        opaque: header.opaque(),
                        server: self.server.to_string(),
                        is_from_proxy: proxy::is_from_proxy(header),
                        reply: Reply::from_header(header),
                        remark: header.remark().to_string(),
                        body: Vec::with_capacity(len.min(wire::MAX_FRAME_BYTES)),
                        fields: (header.fields())
                            .map(|(name, value)| (name.to_string(), value.to_string()))
                            .collect(),
                    });
                }
                (Piece::Body(bytes), Some(response)) => response.body.extend_from_slice(bytes),
                (Piece::End, arriving) => self.arrived.extend(arriving.take()),
                _ => {}
            }
            Ok(())
        });
        self.link.return_codec(codec, 0);
        self.heard_at = Instant::now();
        decoded
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener};
    use std::sync::Arc;

    use ringpull_mock::Mock;

    use super::*;

    #[test]
    fn a_request_reaches_the_one_address_of_a_host_that_listens() {
        let mock = Mock::start().unwrap();
        let listening: SocketAddr = mock.name_server().parse().unwrap();
        // Addresses are tried in sorted order, and nothing can listen on port 0.
        let refusing = SocketAddr::new(listening.ip(), 0);
        let dialer = Dialer {
            resolver: Arc::new(move |_, _| Ok(vec![listening, refusing])),
            ..Dialer::default()
        };
        let mut client = Client::new(&Access::checked(Vec::new(), dialer), "two.test:1");
        let answer = client.call(Request::ClusterInfo, REPLY_TIMEOUT);
        assert_eq!(answer.unwrap().reply.code, response::SUCCESS);
    }

    #[test]
    fn a_silent_server_is_given_up_and_gets_a_new_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut client = Client::new(&Access::new(&address).unwrap(), &*address);
        for _ in 0..2 {
            client.send(Request::ClusterInfo).unwrap();
            client.flush().unwrap();
            let _connection = listener.accept().unwrap();
            let error = client.receive(Duration::from_millis(10)).unwrap_err();
            assert!(
                error.is_retryable() && error.to_string().ends_with("no answer in time"),
                "{error}"
            );
            let cause = std::error::Error::source(&error).unwrap().downcast_ref();
            assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::TimedOut));
        }
    }
}
