//! One connection to a server: made on demand, written in bulk, and read as frames.

use std::io::{self, Read, Write};

use ringpull_core::unstable::wire::{Envelope, Found, FrameReader, Part, Request, Signer};
use ringpull_core::unstable::{Millis, NEVER, Unsent};

use super::resolver::Candidates;
use super::resolver::Resolver;
use crate::reactor::{Net, SocketId};
use crate::transport::credentials::Credentials;

/// The size of the buffer that an engine reads into.
pub(crate) const SCRATCH_BYTES: usize = 256 * 1024;
/// Brokers stop filling a reply at 128 MiB. No more than a budget's worth of one is ever kept.
const MAX_FRAME_BYTES: usize = 256 * 1024 * 1024;
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// A peer that does not read gets no more requests beyond this.
const MAX_UNSENT_BYTES: usize = 4 * 1024 * 1024;
const KEPT_OUTPUT_BYTES: usize = 64 * 1024;
const RECONNECT_PAUSE_MS: Millis = 100;
const LOOKUP_POLL_MS: Millis = 5;

/// How to reach servers.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<crate::Tls>,
    pub(crate) resolver: Resolver,
}

struct Connection {
    socket: SocketId,
    #[cfg(feature = "tls")]
    tls: Option<Box<crate::transport::tls::Session>>,
}

struct Stream<'a>(&'a mut dyn Net, SocketId);

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(self.1, buffer)
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(self.1, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection {
    fn read(&mut self, net: &mut dyn Net, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.read(&mut Stream(net, self.socket), buffer);
        }
        Stream(net, self.socket).read(buffer)
    }

    fn write(&mut self, net: &mut dyn Net, bytes: &[u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.write(&mut Stream(net, self.socket), bytes);
        }
        Stream(net, self.socket).write(bytes)
    }
}

pub(crate) struct Link {
    address: String,
    candidates: Candidates,
    connection: Option<Connection>,
    connect_at: Millis,
    output: Vec<u8>,
    reader: FrameReader,
    /// The start of a header whose rest has not come.
    tail: Vec<u8>,
    /// When a frame last ended. Mere bytes prove nothing: a wrong length swallows good replies.
    heard_at: Millis,
    /// Why the link must be closed at the next chance.
    fault: Option<io::Error>,
    /// Why it last closed, until it is heard from again.
    last_error: Option<String>,
}

impl Link {
    pub(crate) fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            candidates: Candidates::default(),
            connection: None,
            connect_at: 0,
            output: Vec::new(),
            reader: FrameReader::new(MAX_FRAME_BYTES),
            tail: Vec::new(),
            heard_at: 0,
            fault: None,
            last_error: None,
        }
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn last_error(&self) -> &str {
        match &self.last_error {
            Some(cause) => cause,
            None if self.connection.is_none() && self.output.is_empty() => "not asked yet",
            None => "no answer in time",
        }
    }

    /// Queues a request, which goes out with the others at the next [`Link::flush`].
    pub(crate) fn send(
        &mut self,
        dialer: &Dialer,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let signer = dialer.credentials.as_ref().map(Credentials::signer);
        let signer = signer.as_ref().map(|signer| signer as &dyn Signer);
        let envelope = Envelope {
            opaque: opaque.unwrap_or(0),
            oneway: opaque.is_none(),
            signer,
        };
        request
            .encode(envelope, self.output().ok_or(Unsent)?)
            .map_err(|_| Unsent)
    }

    /// Whether so much waits to be written that a large request should give way to the small ones.
    pub(crate) fn is_congested(&self) -> bool {
        self.output.len() >= MAX_UNSENT_BYTES / 4
    }

    /// Where whole frames are appended, unless too many wait already.
    pub(crate) fn output(&mut self) -> Option<&mut Vec<u8>> {
        (self.output.len() < MAX_UNSENT_BYTES).then_some(&mut self.output)
    }

    /// Gives the connection up if no frame has come on it since a request that timed out was sent.
    pub(crate) fn suspect(&mut self, since: Millis) {
        if self.heard_at <= since && self.connect_at <= since + RECONNECT_PAUSE_MS {
            self.fault = Some(io::Error::new(io::ErrorKind::TimedOut, "no answer in time"));
        }
    }

    /// Connects if need be and writes what it can. Returns when to be called again at the latest.
    pub(crate) fn flush(
        &mut self,
        net: &mut dyn Net,
        dialer: &Dialer,
        now: Millis,
    ) -> io::Result<Millis> {
        if let Some(fault) = self.fault.take() {
            return Err(fault);
        }
        let Some(connection) = &mut self.connection else {
            return self.connect(net, dialer, now);
        };
        let mut written = 0;
        while written < self.output.len()
            && let Some(len) = progress(connection.write(net, &self.output[written..]))?
        {
            written += len;
        }
        self.output.drain(..written);
        if self.output.is_empty() {
            self.output.shrink_to(KEPT_OUTPUT_BYTES);
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = connection.tls.as_mut().filter(|tls| tls.wants_write()) {
            progress(tls.flush(&mut Stream(net, connection.socket)).map(|()| 1))?;
        }
        Ok(NEVER)
    }

    fn connect(&mut self, net: &mut dyn Net, dialer: &Dialer, now: Millis) -> io::Result<Millis> {
        if self.output.is_empty() {
            return Ok(NEVER);
        } else if now < self.connect_at {
            return Ok(self.connect_at);
        }
        let Some(address) = self.candidates.next(&self.address, &dialer.resolver)? else {
            return Ok(now + LOOKUP_POLL_MS);
        };
        #[cfg(feature = "tls")]
        let tls = {
            let (host, _) = crate::transport::address::split_host_port(&self.address)
                .map_err(io::Error::other)?;
            dialer
                .tls
                .as_ref()
                .map(|tls| tls.session(host).map(Box::new))
                .transpose()?
        };
        self.connection = Some(Connection {
            socket: net.connect(address)?,
            #[cfg(feature = "tls")]
            tls,
        });
        self.flush(net, dialer, now)?;
        // The reactor watches a socket only once it has been read.
        Ok(now)
    }

    /// Reads up to `most` bytes into `scratch`, after the tail that the last read left. Returns how
    /// much is there, or `None` if nothing new is.
    pub(crate) fn fill(
        &mut self,
        net: &mut dyn Net,
        scratch: &mut [u8],
        most: usize,
    ) -> io::Result<Option<usize>> {
        let Some(connection) = &mut self.connection else {
            return Ok(None);
        };
        let kept = self.tail.len();
        let end = scratch.len().min(kept + most);
        let Some(len) = progress(connection.read(net, &mut scratch[kept..end]))? else {
            return Ok(None);
        };
        scratch[..kept].copy_from_slice(&self.tail);
        self.tail.clear();
        Ok(Some(kept + len))
    }

    /// Takes the next header off `input` if it is the usual one before records, and says whether
    /// the frame ends with it.
    #[inline]
    pub(crate) fn next_found(&mut self, input: &mut &[u8], now: Millis) -> Option<(Found, bool)> {
        let found = self.reader.next_found(input)?;
        Some((found, self.note_progress(now)))
    }

    /// Takes the next part of a frame off `input`, and says whether the frame ends with it.
    pub(crate) fn next_part<'a>(
        &mut self,
        input: &mut &'a [u8],
        now: Millis,
    ) -> io::Result<Option<(Part<'a>, bool)>> {
        let Some(part) = self.reader.next(input).map_err(io::Error::other)? else {
            if input.len() > MAX_HEADER_BYTES {
                return Err(io::Error::other("a frame's header exceeds 64 KiB"));
            }
            self.tail.extend_from_slice(input);
            return Ok(None);
        };
        Ok(Some((part, self.note_progress(now))))
    }

    pub(crate) fn is_between_frames(&self) -> bool {
        self.reader.body_remaining() == 0
    }

    /// Reads part of the present body straight into `buffer`. Returns how many bytes came, and how
    /// many of them lie beyond the body.
    pub(crate) fn read_body(
        &mut self,
        net: &mut dyn Net,
        buffer: &mut [u8],
        now: Millis,
    ) -> io::Result<Option<(usize, usize)>> {
        let Some(connection) = &mut self.connection else {
            return Ok(None);
        };
        let Some(len) = progress(connection.read(net, buffer))? else {
            return Ok(None);
        };
        let mut rest = &buffer[..len];
        self.reader.next(&mut rest).map_err(io::Error::other)?;
        self.note_progress(now);
        Ok(Some((len, rest.len())))
    }

    fn note_progress(&mut self, now: Millis) -> bool {
        let is_end = self.is_between_frames();
        if is_end {
            self.heard_at = now;
            self.last_error = None;
        }
        is_end
    }

    /// Drops the connection and all that was queued or half read.
    pub(crate) fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) {
        if let Some(connection) = self.connection.take() {
            net.close(connection.socket);
        }
        tracing::debug!(address = self.address, %cause, "connection closed");
        self.last_error = Some(cause.to_string());
        self.connect_at = now + RECONNECT_PAUSE_MS;
        self.output = Vec::new();
        self.reader = FrameReader::new(MAX_FRAME_BYTES);
        self.tail.clear();
        self.fault = None;
    }
}

/// `None` if the socket is not ready. Zero bytes mean that the peer closed it.
fn progress(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Ok(0) => Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "closed by the server",
        )),
        Ok(len) => Ok(Some(len)),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_not_blamed_for_silence_before_it_is_asked() {
        let mut link = Link::new("127.0.0.1:1");
        assert_eq!(link.last_error(), "not asked yet");
        link.output().unwrap().push(0);
        assert_eq!(link.last_error(), "no answer in time");
    }
}
