//! A client's socket, which speaks TLS if the client begins with it, as a broker's does by default.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use anyhow::Result;
use mio::net::TcpStream;
use rustls::crypto::ring;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection};

/// As a frame's first byte, it would announce hundreds of megabytes.
const HANDSHAKE: u8 = 0x16;

/// With a new, self-signed certificate.
pub(super) fn tls_config() -> Result<Arc<ServerConfig>> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, and ringpull uses it too"
    )]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    Ok(Arc::new(
        builder.with_single_cert(vec![made.cert.into()], key)?,
    ))
}

enum Protocol {
    Unknown(Arc<ServerConfig>),
    Plain,
    Tls(Box<ServerConnection>),
}

/// It never blocks. What was written may need a `flush`.
pub(super) struct Stream {
    socket: TcpStream,
    protocol: Protocol,
}

impl Stream {
    pub(super) fn new(socket: TcpStream, tls: Arc<ServerConfig>) -> Self {
        let protocol = Protocol::Unknown(tls);
        Self { socket, protocol }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match &mut self.protocol {
                Protocol::Plain => return self.socket.read(buffer),
                Protocol::Unknown(config) => {
                    let mut first = [0];
                    self.socket.peek(&mut first)?;
                    self.protocol = if first == [HANDSHAKE] {
                        let session = ServerConnection::new(config.clone());
                        let mut session = session.map_err(io::Error::other)?;
                        session.set_buffer_limit(None);
                        Protocol::Tls(session.into())
                    } else {
                        Protocol::Plain
                    };
                }
                Protocol::Tls(session) => {
                    match session.reader().read(buffer) {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                        result => return result,
                    }
                    if session.read_tls(&mut self.socket)? == 0 {
                        return Ok(0);
                    }
                    session.process_new_packets().map_err(io::Error::other)?;
                    self.flush()?;
                }
            }
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.protocol {
            Protocol::Tls(session) => session.writer().write(bytes),
            Protocol::Plain | Protocol::Unknown(_) => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Protocol::Tls(session) = &mut self.protocol
            && session.wants_write()
        {
            session.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}
