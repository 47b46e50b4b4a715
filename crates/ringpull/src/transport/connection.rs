//! The one kind of connection to a server: made on demand, written in bulk, and read as frames.
//!
//! ```text
//!        flush, once a request waits       suspect: a request timed out,
//!        and the host has an address       and no frame has come since
//! Closed ───────────────────────────▶ Open ─────────────────────────────▶ Dead
//!    ▲                                 │                                   │
//!    └─────────────────────────────────┴───────────────────────────────────┘
//!       close: the socket failed, a frame was malformed, or flush found the link dead
//! ```

use std::io;

use ringpull_core::unstable::wire::{Envelope, Request, Signer};
use ringpull_core::unstable::{Millis, NEVER, Unsent};

use super::codec::{Codec, Security};
use super::credentials::Credentials;
use super::discovery::NameServerUrl;
use super::resolver::{Candidates, Resolver, system_resolver};
use crate::reactor::{Net, SocketId};

/// A peer that does not read gets no more requests beyond this.
const MAX_UNSENT_BYTES: usize = 4 * 1024 * 1024;
const NO_ANSWER: &str = "no answer in time";
const HANDSHAKE_ENDED: &str = "the server closed the connection in the TLS handshake; \
    its TLS may be off, or it may want a client certificate";
const RECONNECT_PAUSE_MS: Millis = 100;
/// The thread that looks a name up cannot wake us, so we check on it this often.
const LOOKUP_POLL_MS: Millis = 5;

/// How to reach servers.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::tls::Tls>,
    pub(crate) resolver: Resolver,
    /// Sent with every request, unless it is empty.
    pub(crate) namespace_v2: String,
    /// Where the name servers are listed, if they may change.
    pub(crate) name_server_url: Option<NameServerUrl>,
}

impl Default for Dialer {
    fn default() -> Self {
        Self {
            credentials: None,
            #[cfg(feature = "tls")]
            tls: None,
            resolver: system_resolver(),
            namespace_v2: String::new(),
            name_server_url: None,
        }
    }
}

impl Dialer {
    /// Calls `encode` with an envelope that signs. Without an `opaque` the request is one-way.
    pub(crate) fn with_envelope<T>(
        &self,
        broker: &str,
        opaque: Option<i32>,
        encode: impl FnOnce(Envelope<'_>) -> T,
    ) -> T {
        let signer = self.credentials.as_ref().map(Credentials::signer);
        encode(Envelope {
            opaque: opaque.unwrap_or(0),
            oneway: opaque.is_none(),
            signer: signer.as_ref().map(|signer| signer as &dyn Signer),
            namespace: &self.namespace_v2,
            broker,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Closed,
    /// The driver may still be connecting. It holds what is written until then.
    Open(SocketId),
    /// Given up by a caller that has no driver at hand. The next `flush` fails.
    Dead(Option<SocketId>),
}

/// A server's address, and the connection to it if there is one. It outlives its sockets.
pub(crate) struct Link {
    address: String,
    candidates: Candidates,
    state: State,
    /// The earliest time for the next attempt, or for the present one if there is a socket.
    connect_at: Millis,
    /// Whole frames that the driver has not taken yet.
    output: Vec<u8>,
    codec: Codec,
    /// When a frame last ended. Bytes alone do not count: after a frame with a wrong length, good
    /// replies would keep arriving as its body, and the connection would never be given up.
    heard_at: Millis,
    /// Why it last closed, until it is heard from again.
    last_error: Option<String>,
}

impl Link {
    pub(crate) fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            candidates: Candidates::default(),
            state: State::Closed,
            connect_at: 0,
            output: Vec::new(),
            codec: Codec::default(),
            heard_at: 0,
            last_error: None,
        }
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn socket(&self) -> Option<SocketId> {
        match self.state {
            State::Closed => None,
            State::Open(socket) => Some(socket),
            State::Dead(socket) => socket,
        }
    }

    pub(crate) fn codec(&self) -> &Codec {
        &self.codec
    }

    /// Takes the codec out, to decode the socket's next bytes. The link stays free meanwhile, so
    /// that a frame can be answered on it. [`return_codec`](Self::return_codec) must follow.
    pub(crate) fn lend_codec(&mut self) -> Codec {
        std::mem::take(&mut self.codec)
    }

    pub(crate) fn return_codec(&mut self, codec: Codec, now: Millis) {
        self.codec = codec;
        if self.codec.take_frame_end() {
            (self.heard_at, self.last_error) = (now, None);
        }
    }

    /// How many addresses the host has, or 0 while its first look-up runs.
    pub(super) fn resolve(&mut self, dialer: &Dialer) -> io::Result<usize> {
        self.candidates.refresh(&self.address, &dialer.resolver)
    }

    /// Why the server has not answered, for a report on its health.
    pub(crate) fn last_error(&self) -> &str {
        match &self.last_error {
            Some(cause) => cause,
            None if self.state == State::Closed && self.output.is_empty() => "not asked yet",
            None => NO_ANSWER,
        }
    }

    /// Whether its last connection ended in an error.
    pub(crate) fn has_failed(&self) -> bool {
        self.last_error.is_some()
    }

    /// Queues a request, which goes out with the others at the next [`Link::flush`]. Returns its size.
    pub(crate) fn send(
        &mut self,
        dialer: &Dialer,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<usize, Unsent> {
        self.send_for("", dialer, opaque, request)
    }

    /// Likewise for a request about a queue, which must name its `broker` in case this is a proxy.
    pub(crate) fn send_for(
        &mut self,
        broker: &str,
        dialer: &Dialer,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<usize, Unsent> {
        let output = self.output().ok_or(Unsent)?;
        let before = output.len();
        let encoded =
            dialer.with_envelope(broker, opaque, |envelope| request.encode(envelope, output));
        encoded.map(|()| output.len() - before).map_err(|_| Unsent)
    }

    /// Where whole frames are appended, unless too many wait already.
    pub(crate) fn output(&mut self) -> Option<&mut Vec<u8>> {
        (self.output.len() < MAX_UNSENT_BYTES).then_some(&mut self.output)
    }

    /// The rule for a dead connection. A request sent at `since` has timed out, no frame at all has
    /// come since then, and the connection is still the one that carried it.
    pub(crate) fn seems_dead(&self, since: Millis) -> bool {
        self.heard_at <= since && self.connect_at <= since + RECONNECT_PAUSE_MS
    }

    /// Gives the connection up if it [seems dead](Self::seems_dead).
    pub(crate) fn suspect(&mut self, since: Millis) {
        if self.seems_dead(since) {
            self.state = State::Dead(self.socket());
        }
    }

    /// Connects if need be, and hands the driver what is queued. Returns when to be called again at
    /// the latest. After an error the caller closes the link.
    pub(crate) fn flush(
        &mut self,
        net: &mut dyn Net,
        dialer: &Dialer,
        now: Millis,
    ) -> io::Result<Millis> {
        match self.state {
            State::Dead(_) => Err(io::ErrorKind::TimedOut.into()),
            State::Closed if self.output.is_empty() => Ok(NEVER),
            State::Closed if now < self.connect_at => Ok(self.connect_at),
            State::Closed => {
                if self.resolve(dialer)? == 0 {
                    return Ok(now + LOOKUP_POLL_MS);
                }
                self.connect(net, dialer)?;
                // A driver watches a socket only once it has tried to read it, which takes a turn.
                self.flush(net, dialer, now).map(|_| now)
            }
            State::Open(socket) => {
                (self.codec.write(net, socket, &mut self.output)).map(|()| NEVER)
            }
        }
    }

    /// Opens a socket to the host's next address, which [`resolve`](Self::resolve) has found.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) fn connect(&mut self, net: &mut dyn Net, dialer: &Dialer) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &dialer.tls {
            let (host, _) =
                super::address::split_host_port(&self.address).map_err(io::Error::other)?;
            self.codec.encrypt_with(tls.session(host)?);
        }
        self.state = State::Open(net.connect(self.candidates.next())?);
        Ok(())
    }

    /// `landed` was read straight into the place of the present body, and may run past its end.
    /// Returns how many of the bytes belong to the body.
    pub(crate) fn on_landed(&mut self, landed: &[u8], now: Millis) -> usize {
        let len = self.codec.skip_body(landed);
        if self.codec.is_between_frames() {
            (self.heard_at, self.last_error) = (now, None);
        }
        len
    }

    /// Drops the connection, and all that was queued or half read.
    pub(crate) fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) {
        if let Some(socket) = self.socket() {
            // After a TLS failure this sends the alert, which tells the server's log why we left.
            let _ = self.codec.write(net, socket, &mut Vec::new());
            net.close(socket);
        }
        let cause = match (cause.kind(), self.codec.security()) {
            (io::ErrorKind::UnexpectedEof, Security::Handshaking) => HANDSHAKE_ENDED.to_owned(),
            (io::ErrorKind::TimedOut, _) if cause.get_ref().is_none() => NO_ANSWER.to_owned(),
            _ => cause.to_string(),
        };
        tracing::debug!(address = self.address, %cause, "connection closed");
        (self.state, self.last_error) = (State::Closed, Some(cause));
        (self.output, self.codec) = Default::default();
        self.connect_at = now + RECONNECT_PAUSE_MS;
    }
}

#[cfg(test)]
mod tests;
