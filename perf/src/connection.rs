//! A blocking connection, for setting a server up.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringpull_core::unstable::wire::{Envelope, Frame, MAX_FRAME_BYTES, Prefix, Reply, Request};

/// A server's answer.
pub struct Answer {
    /// Its code and its usual fields.
    pub reply: Reply,
    /// Its body.
    pub body: Vec<u8>,
    remark: String,
}

impl Answer {
    /// Turns a refusal into an error.
    pub fn success(self) -> Result<Self> {
        ensure!(
            self.reply.code == 0,
            "the server answered {}: {}",
            self.reply.code,
            self.remark
        );
        Ok(self)
    }
}

/// A connection to a name server or a broker.
pub struct Connection(TcpStream);

impl Connection {
    /// Connects.
    pub fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).with_context(|| address.to_string())?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        stream.set_write_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(stream))
    }

    /// Gives up the socket.
    pub fn into_stream(self) -> TcpStream {
        self.0
    }

    /// Sends a request, and waits for its answer.
    pub fn call(&mut self, request: Request<'_>) -> Result<Answer> {
        let mut frame = Vec::new();
        request.encode(Envelope::default(), &mut frame)?;
        self.send(&frame)?;
        self.receive()
    }

    pub(crate) fn send(&mut self, frames: &[u8]) -> Result<()> {
        Ok(self.0.write_all(frames)?)
    }

    pub(crate) fn receive(&mut self) -> Result<Answer> {
        let mut prefix = [0; Prefix::BYTES];
        self.0.read_exact(&mut prefix)?;
        let mut bytes = prefix.to_vec();
        bytes.resize(Prefix::parse(prefix, MAX_FRAME_BYTES)?.frame_len(), 0);
        self.0.read_exact(&mut bytes[Prefix::BYTES..])?;
        let (frame, _) = Frame::parse(&bytes, MAX_FRAME_BYTES)?.context("a short frame")?;
        Ok(Answer {
            reply: Reply::from_header(&frame.header),
            body: frame.body.to_vec(),
            remark: frame.header.remark().to_string(),
        })
    }
}
