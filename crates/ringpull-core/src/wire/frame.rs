//! Reads frames, whole or as they stream in.

use super::{Error, Found, Header, Prefix, cursor::Cursor};

/// A request or response that is in memory whole.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// What the frame is.
    pub header: Header<'a>,
    /// What it carries. May be empty.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Reads the frame at the front of `bytes` and gives its size, or `None` if it is incomplete.
    pub fn parse(bytes: &'a [u8], max_frame_bytes: usize) -> Result<Option<(Self, usize)>, Error> {
        let mut rest = Cursor(bytes);
        let Some((prefix, header)) = Prefix::split_off(&mut rest, max_frame_bytes)? else {
            return Ok(None);
        };
        let Some(body) = rest.take(prefix.body_len) else {
            return Ok(None);
        };
        let header = Header::parse(prefix.format, header)?;
        Ok(Some((Self { header, body }, prefix.frame_len())))
    }
}

/// A piece of a frame.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    /// A frame begins.
    Header {
        /// Its header.
        header: Header<'a>,
        /// How many bytes of [`Part::Body`] follow. With zero, the frame has ended.
        body_len: usize,
    },
    /// The next bytes of the body. Never empty.
    Body(&'a [u8]),
}

/// A streaming reader of frames. Only a header must be in memory whole.
#[derive(Clone, Debug)]
pub struct FrameReader {
    max_frame_bytes: usize,
    body_remaining: usize,
}

impl FrameReader {
    /// Starts at a frame boundary.
    pub const fn new(max_frame_bytes: usize) -> Self {
        Self {
            max_frame_bytes,
            body_remaining: 0,
        }
    }

    /// How many bytes of the current body are still to come.
    pub fn body_remaining(&self) -> usize {
        self.body_remaining
    }

    /// A quicker [`next`](Self::next) for the usual header of a reply with records.
    #[inline]
    pub fn next_found(&mut self, input: &mut &[u8]) -> Option<Found> {
        if self.body_remaining > 0 {
            return None;
        }
        Found::take(input, self.max_frame_bytes)
            .inspect(|found| self.body_remaining = found.body_len)
    }

    /// Takes the next part from `input`, or `None` if that needs more bytes.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, Error> {
        if self.body_remaining > 0 {
            let len = self.body_remaining.min(input.len());
            self.body_remaining -= len;
            return Ok(input.split_off(..len).filter(|_| len > 0).map(Part::Body));
        }
        let mut rest = Cursor(input);
        let Some((prefix, header)) = Prefix::split_off(&mut rest, self.max_frame_bytes)? else {
            return Ok(None);
        };
        let header = Header::parse(prefix.format, header)?;
        *input = rest.0;
        self.body_remaining = prefix.body_len;
        Ok(Some(Part::Header {
            header,
            body_len: prefix.body_len,
        }))
    }
}
