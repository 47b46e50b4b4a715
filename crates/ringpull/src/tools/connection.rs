use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use ringpull_core::unstable::wire;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{
    Envelope, Format, Frame, FrameWriter, Head, MAX_FRAME_BYTES, Reply, Request, Signer,
};

use super::{Access, Error, ErrorKind, Result};
use crate::transport::address::split_host_port;
use crate::transport::credentials::Credentials;

/// Covers the look-up, the connection and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A broker waits up to 10 s for the member to which it relays a request.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(12);
const READ_BYTES: usize = 64 * 1024;

/// One connection, on which any number of requests may be in flight. It is of no use after an
/// error that is not a server's refusal.
pub struct Connection {
    address: String,
    stream: Stream,
    credentials: Option<Credentials>,
    last_opaque: i32,
    output: Vec<u8>,
    /// `input[start..end]` has been read and not yet parsed.
    input: Vec<u8>,
    start: usize,
    end: usize,
}

/// A server's answer, which may be a refusal.
#[derive(Clone, Debug)]
pub struct Response {
    /// The id that [`Connection::enqueue`] gave the request.
    pub opaque: i32,
    /// The code and the fields.
    pub reply: Reply,
    /// The server's comment.
    pub remark: String,
    /// The body.
    pub body: Vec<u8>,
}

impl Connection {
    /// Connects to `HOST:PORT`, within 4 s.
    pub fn open(access: &Access, address: &str) -> Result<Self> {
        let (host, port) =
            split_host_port(address).map_err(|error| Error::new(ErrorKind::Invalid, error))?;
        let stream =
            Stream::open(access, host, port).map_err(|cause| unreachable(address, &cause))?;
        Ok(Self {
            address: address.to_owned(),
            stream,
            credentials: access.credentials().cloned(),
            last_opaque: 0,
            output: Vec::new(),
            input: Vec::new(),
            start: 0,
            end: 0,
        })
    }

    /// The address that it was opened with.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Buffers a request, and returns the id that its response will have.
    pub fn enqueue(&mut self, request: &Request<'_>) -> Result<i32> {
        self.enqueue_with(|envelope, out| request.encode(envelope, out))
    }

    /// Buffers a request that [`Request`] has no form for.
    pub fn enqueue_raw(&mut self, code: i32, fields: &[(&str, &str)]) -> Result<i32> {
        self.enqueue_with(|envelope, out| {
            let head = Head::request(Format::Binary, code, envelope.opaque);
            let mut frame = FrameWriter::new(out, head);
            for (name, value) in fields {
                frame.field(name, value);
            }
            if let Some(signer) = envelope.signer {
                frame.sign(signer);
            }
            frame.finish()
        })
    }

    fn enqueue_with(
        &mut self,
        encode: impl FnOnce(Envelope<'_>, &mut Vec<u8>) -> Result<(), wire::Error>,
    ) -> Result<i32> {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        let signer = self.credentials.as_ref().map(Credentials::signer);
        let envelope = Envelope {
            opaque: self.last_opaque,
            oneway: false,
            signer: signer.as_ref().map(|signer| signer as &dyn Signer),
        };
        encode(envelope, &mut self.output).map_err(|cause| {
            Error::new(
                ErrorKind::Invalid,
                format!("cannot encode a request: {cause}"),
            )
        })?;
        Ok(self.last_opaque)
    }

    /// Sends the buffered requests.
    pub fn flush(&mut self) -> Result<()> {
        if !self.output.is_empty() {
            self.stream.socket.deadline = Instant::now() + REPLY_TIMEOUT;
            let sent = self.stream.send(&self.output);
            self.output.clear();
            sent.map_err(|cause| unreachable(&self.address, &cause))?;
        }
        Ok(())
    }

    /// Waits for the next response, whichever request it answers. Sends the buffered requests
    /// before it blocks.
    pub fn receive(&mut self, timeout: Duration) -> Result<Response> {
        let deadline = Instant::now() + timeout;
        loop {
            let parsed = Frame::parse(&self.input[self.start..self.end], MAX_FRAME_BYTES)
                .map_err(|cause| Error::malformed(&self.address, cause))?;
            let Some((Frame { header, body }, len)) = parsed else {
                self.flush()?;
                self.stream.socket.deadline = deadline;
                self.fill()
                    .map_err(|cause| unreachable(&self.address, &cause))?;
                continue;
            };
            self.start += len;
            if header.is_response() {
                return Ok(Response {
                    opaque: header.opaque(),
                    reply: Reply::from_header(&header),
                    remark: header.remark().to_string(),
                    body: body.to_vec(),
                });
            }
        }
    }

    /// Waits for the response with this id, and drops all that come before it.
    pub fn wait_for(&mut self, opaque: i32, timeout: Duration) -> Result<Response> {
        let deadline = Instant::now() + timeout;
        loop {
            let response = self.receive(deadline.saturating_duration_since(Instant::now()))?;
            if response.opaque == opaque {
                return Ok(response);
            }
        }
    }

    /// Sends one request and waits for its response.
    pub fn call(&mut self, request: &Request<'_>) -> Result<Response> {
        let opaque = self.enqueue(request)?;
        self.wait_for(opaque, REPLY_TIMEOUT)
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.input.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.input.len() < self.end + READ_BYTES {
            self.input.resize(self.end + READ_BYTES, 0);
        }
        match self.stream.receive(&mut self.input[self.end..]) {
            Ok(0) => {
                let cause = "it closed the connection (as it does if it requires TLS)";
                return Err(io::Error::other(cause));
            }
            Ok(len) => self.end += len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Response {
    /// The response if it reports success, or else the refusal of the server at `address`.
    pub fn success(self, address: &str) -> Result<Self> {
        match self.reply.code {
            response::SUCCESS => Ok(self),
            _ => Err(self.refusal(address)),
        }
    }

    pub(super) fn refusal(&self, address: &str) -> Error {
        let code = self.reply.code;
        // Java appends a stack frame, or a link on a line of its own.
        let remark = self.remark.lines().next().unwrap_or_default();
        let remark = remark.split(", org.apache.").next().unwrap_or_default();
        let kind = match code {
            response::NO_PERMISSION => ErrorKind::Denied,
            // 4.9 has no code for a refusal by access control.
            response::SYSTEM_ERROR if remark.contains("AclException") => ErrorKind::Denied,
            response::TOPIC_NOT_FOUND | response::GROUP_NOT_FOUND => ErrorKind::NotFound,
            response::BAD_SUBSCRIPTION => ErrorKind::Invalid,
            _ => ErrorKind::Other,
        };
        Error::new(
            kind,
            format!("{address} refused with code {code}: {remark}"),
        )
    }
}

fn unreachable(address: &str, cause: &io::Error) -> Error {
    let text = match cause.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            format!("cannot reach {address}: no answer in time")
        }
        _ => format!("cannot reach {address}: {cause}"),
    };
    Error::new(ErrorKind::Unreachable, text)
}

struct Stream {
    socket: TimedSocket,
    #[cfg(feature = "tls")]
    session: Option<crate::transport::tls::Session>,
}

impl Stream {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    fn open(access: &Access, host: &str, port: u16) -> io::Result<Self> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let tcp = connect(&resolve(host, port)?, deadline)?;
        tcp.set_nodelay(true)?;
        let mut stream = Self {
            socket: TimedSocket { tcp, deadline },
            #[cfg(feature = "tls")]
            session: access.tls().map(|tls| tls.session(host)).transpose()?,
        };
        // Sending nothing still completes the handshake.
        stream.send(&[])?;
        Ok(stream)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.session {
            let mut sent = 0;
            while sent < bytes.len() {
                sent += session.write(&mut self.socket, &bytes[sent..])?;
            }
            return session.flush(&mut self.socket);
        }
        self.socket.write_all(bytes)
    }

    fn receive(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.session {
            return session.read(&mut self.socket, buf);
        }
        self.socket.read(buf)
    }
}

/// Keeps to a deadline, however slowly the bytes trickle.
struct TimedSocket {
    tcp: TcpStream,
    deadline: Instant,
}

impl Read for TimedSocket {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.tcp.set_read_timeout(Some(time_left(self.deadline)?))?;
        self.tcp.read(buf)
    }
}

impl Write for TimedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tcp
            .set_write_timeout(Some(time_left(self.deadline)?))?;
        self.tcp.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    Some(deadline.saturating_duration_since(Instant::now()))
        .filter(|left| !left.is_zero())
        .ok_or_else(|| io::ErrorKind::TimedOut.into())
}

/// The system's resolver takes no time-out, so it gets a thread that we can walk away from.
fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let (sender, receiver) = mpsc::channel();
    let target = (host.to_owned(), port);
    thread::Builder::new().spawn(move || sender.send(target.to_socket_addrs()))?;
    let found = receiver.recv_timeout(CONNECT_TIMEOUT);
    Ok(found
        .map_err(|_| io::Error::other("looking up its name timed out"))??
        .collect())
}

/// Tries each address, with an equal share of the time that is left.
fn connect(addresses: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("its name has no address"));
    for (address, untried) in addresses.iter().zip((1..=addresses.len() as u32).rev()) {
        result = TcpStream::connect_timeout(address, time_left(deadline)? / untried);
        if result.is_ok() {
            break;
        }
    }
    result
}
