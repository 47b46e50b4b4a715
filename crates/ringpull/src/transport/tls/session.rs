//! One TLS connection, as bytes in and bytes out. It touches no socket.

use std::io::{self, BufRead, ErrorKind, Write};

use rustls::ClientConnection;

use crate::reactor::{closed_by_peer, shrink_when_calm};

/// The two calls also carry the handshake, so each `decrypt` must be followed by an `encrypt`.
pub(crate) struct Session {
    tls: ClientConnection,
    /// Encrypted bytes that the driver has not taken yet.
    sealed: Vec<u8>,
}

impl Session {
    pub(super) fn new(tls: ClientConnection) -> Self {
        let sealed = Vec::new();
        Self { tls, sealed }
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    /// Takes bytes from the socket, and lends `on` the plain text that they complete.
    pub(crate) fn decrypt(
        &mut self,
        mut bytes: &[u8],
        mut on: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            self.tls.read_tls(&mut bytes)?;
            let failed =
                |error| io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {error}"));
            self.tls.process_new_packets().map_err(failed)?;
            let mut reader = self.tls.reader();
            loop {
                let len = match reader.fill_buf() {
                    Ok([]) => return Err(closed_by_peer()),
                    Ok(plain) => on(plain).map(|()| plain.len())?,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                };
                reader.consume(len);
            }
        }
        Ok(())
    }

    /// Encrypts from the front of `plain` for as long as `write` empties the buffer that it is
    /// given. During the handshake `plain` stays as it is.
    pub(crate) fn encrypt(
        &mut self,
        plain: &mut Vec<u8>,
        mut write: impl FnMut(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut taken = 0;
        loop {
            if self.sealed.is_empty() && !self.is_handshaking() && taken < plain.len() {
                taken += self.tls.writer().write(&plain[taken..])?;
            }
            while self.tls.wants_write() {
                self.tls.write_tls(&mut self.sealed)?;
            }
            if self.sealed.is_empty() {
                break;
            }
            write(&mut self.sealed)?;
            if !self.sealed.is_empty() {
                break;
            }
        }
        plain.drain(..taken);
        shrink_when_calm(plain, taken);
        Ok(())
    }
}
