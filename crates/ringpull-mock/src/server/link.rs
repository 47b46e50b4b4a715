//! One client's socket and its buffers.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, IoSlice, Read, Write},
};

use mio::net::TcpStream;

use crate::model::Frame;

/// With this much unsent, a client's requests wait until it reads.
const PAUSE_BYTES: usize = 8 << 20;
/// Held pulls can add to a paused connection. With this much unsent, it is closed.
const CLOSE_BYTES: usize = 256 << 20;

pub(super) struct Link {
    stream: TcpStream,
    input: Vec<u8>,
    /// How much of `input` has been decoded.
    decoded: usize,
    output: VecDeque<Vec<u8>>,
    /// How much of the first frame in `output` has been written.
    written: usize,
    unsent: usize,
    finished: usize,
}

impl Link {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            input: Vec::new(),
            decoded: 0,
            output: VecDeque::new(),
            written: 0,
            unsent: 0,
            finished: 0,
        }
    }

    /// The next frame, or `None` if that must wait for the socket.
    pub(super) fn next_frame(&mut self, scratch: &mut [u8]) -> io::Result<Option<Frame>> {
        if self.unsent >= PAUSE_BYTES {
            self.flush()?;
        }
        while self.unsent < PAUSE_BYTES {
            let front = Frame::decode_front(&self.input[self.decoded..]);
            if let Some((frame, len)) = front.map_err(io::Error::other)? {
                self.decoded += len;
                return Ok(Some(frame));
            }
            self.input.drain(..std::mem::take(&mut self.decoded));
            match self.stream.read(scratch) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(len) => self.input.extend_from_slice(&scratch[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    pub(super) fn queue(&mut self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.unsent += bytes.len();
            self.output.push_back(bytes);
        }
    }

    /// The size of the frames that have been written whole since the last call.
    pub(super) fn take_finished(&mut self) -> usize {
        std::mem::take(&mut self.finished)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.unsent >= PAUSE_BYTES
    }

    pub(super) fn is_hopeless(&self) -> bool {
        self.unsent > CLOSE_BYTES
    }

    /// Writes as much as the socket takes.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        while !self.output.is_empty() {
            let frames = self.output.iter().take(64);
            let mut slices: Vec<_> = frames.map(|frame| IoSlice::new(frame)).collect();
            slices[0].advance(self.written);
            match self.stream.write_vectored(&slices) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(len) => (self.written, self.unsent) = (self.written + len, self.unsent - len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            while let Some(sent) = self.output.pop_front_if(|f| f.len() <= self.written) {
                self.written -= sent.len();
                self.finished += sent.len();
            }
        }
        Ok(())
    }
}
