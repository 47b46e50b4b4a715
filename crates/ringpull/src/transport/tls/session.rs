//! One TLS connection, over a socket that the caller owns.

use std::io::{self, ErrorKind, Read, Write};

use rustls::ClientConnection;

/// The state of one TLS connection. Its calls also drive the handshake.
///
/// Each returns `WouldBlock` only after the socket did. [`wants_write`](Self::wants_write) then
/// tells whether to wait for the socket to be writable; always wait for it to be readable.
pub(crate) struct Session(Box<ClientConnection>);

impl Session {
    pub(super) fn new(connection: ClientConnection) -> Self {
        Self(Box::new(connection))
    }

    /// Reads decrypted bytes. `Ok(0)` means that the peer has closed.
    pub(crate) fn read(
        &mut self,
        socket: &mut (impl Read + Write),
        buf: &mut [u8],
    ) -> io::Result<usize> {
        loop {
            match self.0.reader().read(buf) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Frames carry their length, so a missing close_notify hides no truncation.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                result => return result,
            }
            // A full send buffer must not stop us reading, or both ends could wait for ever.
            unless_blocked(self.send(socket))?;
            self.receive(socket)?;
        }
    }

    /// Takes some of `bytes`. They may stay buffered here until [`flush`](Self::flush) succeeds.
    pub(crate) fn write(
        &mut self,
        socket: &mut (impl Read + Write),
        bytes: &[u8],
    ) -> io::Result<usize> {
        loop {
            let taken = self.0.writer().write(bytes)?;
            if taken > 0 || bytes.is_empty() {
                unless_blocked(self.send(socket))?;
                return Ok(taken);
            }
            self.flush(socket)?;
        }
    }

    /// Finishes the handshake, and hands the socket everything that was written.
    pub(crate) fn flush(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        self.send(socket)?;
        while self.0.is_handshaking() {
            self.receive(socket)?;
            self.send(socket)?;
        }
        Ok(())
    }

    /// Whether encrypted bytes wait for room in the socket.
    pub(crate) fn wants_write(&self) -> bool {
        self.0.wants_write()
    }

    fn send(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.0.wants_write() {
            match self.0.write_tls(socket) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn receive(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        match self.0.read_tls(socket) {
            Ok(0) if self.0.is_handshaking() => {
                return Err(io::Error::new(
                    ErrorKind::ConnectionAborted,
                    "the server closed the connection in the TLS handshake; \
                     its TLS may be off, or it may want a client certificate",
                ));
            }
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        if let Err(error) = self.0.process_new_packets() {
            // The alert is a courtesy; the cause matters more than a failure to send it.
            let _ = self.0.write_tls(socket);
            let cause = format!("TLS failed: {error}");
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        Ok(())
    }
}

fn unless_blocked(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        other => other,
    }
}
