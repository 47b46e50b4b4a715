//! Between a socket's bytes and frames: TLS, if it is on, and the cutting of frames into pieces.

use std::io;

use ringpull_core::unstable::wire::{Found, FrameReader, Header, Part, Prefix};

use crate::reactor::{Net, SocketId};

/// Brokers stop filling a reply at 128 MiB. No more than a budget's worth of one is ever kept.
const MAX_FRAME_BYTES: usize = 256 * 1024 * 1024;
const MAX_HEADER_BYTES: usize = 64 * 1024;

/// A frame arrives as one of the two kinds of header, any parts of its body, and its end.
pub(crate) enum Piece<'a> {
    /// With the length of the body.
    Header(&'a Header<'a>, usize),
    /// The usual header before records, read by the fast path. Only [`Headers::Quick`] gives it.
    Found(Found),
    Body(&'a [u8]),
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Headers {
    Full,
    Quick,
}

/// What one connection remembers between reads and between writes.
#[derive(Default)]
pub(crate) struct Codec {
    splitter: Splitter,
    #[cfg(feature = "tls")]
    tls: Option<Box<super::tls::Session>>,
}

impl Codec {
    #[cfg(feature = "tls")]
    pub(super) fn encrypt_with(&mut self, session: super::tls::Session) {
        self.tls = Some(Box::new(session));
    }

    /// Passes what `bytes` hold to `on`.
    pub(crate) fn decode(
        &mut self,
        bytes: &[u8],
        headers: Headers,
        mut on: impl FnMut(Piece<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.decrypt(bytes, |plain| self.splitter.feed(plain, headers, &mut on));
        }
        self.splitter.feed(bytes, headers, &mut on)
    }

    /// Counts off bytes that went straight to their place. Returns how many belong to the body.
    pub(super) fn skip_body(&mut self, landed: &[u8]) -> usize {
        match self.splitter.reader.next(&mut &*landed) {
            Ok(Some(Part::Body(body))) => body.len(),
            _ => unreachable!("bytes land in place only within a body"),
        }
    }

    /// Hands `frames` to the driver, if it takes them now.
    pub(super) fn write(
        &mut self,
        net: &mut dyn Net,
        socket: SocketId,
        frames: &mut Vec<u8>,
    ) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.encrypt(frames, |sealed| net.write(socket, sealed));
        }
        net.write(socket, frames)
    }

    /// Whether a frame has ended since the last call.
    pub(super) fn take_frame_end(&mut self) -> bool {
        std::mem::take(&mut self.splitter.has_ended_frame)
    }

    pub(crate) fn is_between_frames(&self) -> bool {
        self.splitter.reader.body_remaining() == 0
    }

    pub(crate) fn security(&self) -> Security {
        #[cfg(feature = "tls")]
        match &self.tls {
            Some(tls) if tls.is_handshaking() => return Security::Handshaking,
            Some(_) => return Security::Encrypted,
            None => {}
        }
        Security::Plain
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) enum Security {
    /// The socket's bytes are those of the frames, so a body can land in place.
    Plain,
    Handshaking,
    Encrypted,
}

struct Splitter {
    reader: FrameReader,
    /// The start of a header whose rest has not come.
    tail: Vec<u8>,
    has_ended_frame: bool,
}

impl Default for Splitter {
    fn default() -> Self {
        Self {
            reader: FrameReader::new(MAX_FRAME_BYTES),
            tail: Vec::new(),
            has_ended_frame: false,
        }
    }
}

impl Splitter {
    fn feed(
        &mut self,
        mut input: &[u8],
        headers: Headers,
        on: &mut impl FnMut(Piece<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        // A header is parsed in one piece. Only its missing bytes are copied, and none of the body.
        while !self.tail.is_empty() && !input.is_empty() {
            let mut tail = std::mem::take(&mut self.tail);
            let prefix = (tail.first_chunk()).map(|&bytes| Prefix::parse(bytes, MAX_FRAME_BYTES));
            let header_len = prefix.and_then(Result::ok).map_or(0, |it| it.header_len);
            let missing = (Prefix::BYTES + header_len - tail.len()).min(input.len());
            tail.extend_from_slice(&input[..missing]);
            input = &input[missing..];
            if self.split(&tail, headers, on)? == 0 {
                tail.clear();
            }
            self.tail = tail;
        }
        let left = self.split(input, headers, on)?;
        self.tail.extend_from_slice(&input[input.len() - left..]);
        match self.tail.len() > MAX_HEADER_BYTES {
            true => Err(io::Error::other("a frame's header exceeds 64 KiB")),
            false => Ok(()),
        }
    }

    /// Returns the length of the incomplete header that `input` ends with.
    fn split(
        &mut self,
        mut input: &[u8],
        headers: Headers,
        on: &mut impl FnMut(Piece<'_>) -> io::Result<()>,
    ) -> io::Result<usize> {
        while !input.is_empty() {
            if headers == Headers::Quick
                && let Some(found) = self.reader.next_found(&mut input)
            {
                on(Piece::Found(found))?;
            } else {
                match self.reader.next(&mut input).map_err(io::Error::other)? {
                    Some(Part::Header { header, body_len }) => {
                        on(Piece::Header(&header, body_len))?
                    }
                    Some(Part::Body(bytes)) => on(Piece::Body(bytes))?,
                    None => break,
                }
            }
            if self.reader.body_remaining() == 0 {
                self.has_ended_frame = true;
                on(Piece::End)?;
            }
        }
        Ok(input.len())
    }
}
