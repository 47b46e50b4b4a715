//! Frames as they stream through a receive buffer that may be far smaller than they are.

use super::Event;
use super::buffer::{Window, drop_front};
use super::driver::{Driver, Place, Step};
use crate::call::Peer;
use crate::wire::code::response;
use crate::wire::{Error, Format, Header, MAX_FRAME_BYTES, Prefix};

/// Bounds one poll, so that a busy connection leaves time for commits and for the rest of the loop.
const READS_PER_POLL: usize = 16;

/// One connection's receive buffer, and its place in the stream.
pub(super) struct Inbound<R, B: ?Sized = [u8]> {
    reading: R,
    /// How many bytes to pass over before reading on. Bytes that have been dealt with count too.
    skip: usize,
    /// The bytes of the frame's body that lie beyond those.
    remaining: usize,
    len: usize,
    bytes: B,
}

impl<R: Place, const N: usize> Inbound<R, [u8; N]> {
    pub(super) const fn new() -> Self {
        Self {
            reading: R::HEADER,
            skip: 0,
            remaining: 0,
            len: 0,
            bytes: [0; N],
        }
    }
}

impl<R: Place> Inbound<R> {
    /// Reads from a link, and returns whether it may have more.
    pub(super) fn receive<'o>(
        &mut self,
        link: usize,
        driver: &mut impl Driver<'o, Reading = R>,
    ) -> bool {
        for _ in 0..READS_PER_POLL {
            if driver.links().take_is_new(link) {
                self.reading = R::HEADER;
                (self.skip, self.remaining, self.len) = (0, 0, 0);
            }
            let room = self.bytes.get_mut(self.len..).unwrap_or_default();
            let Some((count, peer)) = driver.links().read(link, room) else {
                return false;
            };
            self.len += count;
            if let Err(error) = self.digest(peer, driver) {
                driver.report(Event::Malformed(error));
                driver.links().abandon(link);
            }
        }
        true
    }

    pub(super) fn reading(&mut self) -> &mut R {
        &mut self.reading
    }

    /// Uses up what it can of the buffer. It never leaves the buffer full.
    fn digest<'o>(
        &mut self,
        peer: Peer,
        driver: &mut impl Driver<'o, Reading = R>,
    ) -> Result<(), Error> {
        let capacity = self.bytes.len();
        let held = self.bytes.get_mut(..self.len).unwrap_or_default();
        let mut at = 0;
        loop {
            let passed = self.skip.min(held.len() - at);
            at += passed;
            self.skip -= passed;
            if self.skip > 0 {
                break;
            }
            let rest = held.get_mut(at..).unwrap_or_default();
            if self.reading.is_header() {
                let Some((prefix, header)) = read_header(rest, capacity)? else {
                    break;
                };
                match header {
                    Some(header) => driver.take_header(&mut self.reading, peer, &header),
                    None => driver.report(Event::TooSmall("RECEIVE")),
                }
                let is_wanted = !self.reading.is_header();
                self.remaining = if is_wanted { prefix.body_len } else { 0 };
                self.skip = prefix.frame_len() - self.remaining;
                continue;
            }
            let window = Window {
                bytes: rest.get(..self.remaining).unwrap_or(rest),
                remaining: self.remaining,
                capacity,
            };
            self.skip = match driver.take_body(&mut self.reading, window) {
                Step::Pass(0) => break,
                Step::Pass(count) => count.min(self.remaining),
                Step::Done => {
                    self.reading = R::HEADER;
                    self.remaining
                }
            };
            self.remaining -= self.skip;
        }
        self.len = drop_front(held, at);
        Ok(())
    }
}

/// Reads the header at the front of `bytes`, once it is whole or fills the buffer.
///
/// An error's remark may hold a Java stack trace and exceed the buffer, so it is cut short. Any other
/// header that does not fit gives its prefix alone, by which the frame can be passed over.
// Inlined, its locals would stay on the stack while a message is handled.
#[inline(never)]
fn read_header(
    bytes: &mut [u8],
    capacity: usize,
) -> Result<Option<(Prefix, Option<Header<'_>>)>, Error> {
    let is_full = bytes.len() == capacity;
    let Some((prefix, bytes)) = bytes.split_first_chunk_mut() else {
        return Ok(None);
    };
    let prefix = Prefix::parse(*prefix, MAX_FRAME_BYTES)?;
    let is_whole = prefix.header_len <= bytes.len();
    let bytes = match is_whole {
        true => bytes.get(..prefix.header_len),
        false if is_full => end_inside_remark(prefix.format, bytes),
        false => return Ok(None),
    };
    let is_refusal =
        |header: &Header<'_>| header.is_response() && header.code() != response::SUCCESS;
    match Header::parse(prefix.format, bytes.unwrap_or_default()) {
        Ok(header) if is_whole || is_refusal(&header) => Ok(Some((prefix, Some(header)))),
        Err(error) if is_whole => Err(error),
        _ => Ok(Some((prefix, None))),
    }
}

/// Rewrites the front of a header so that it ends there. In both formats, servers put the code,
/// the flags and the `opaque` before the remark.
fn end_inside_remark(format: Format, bytes: &mut [u8]) -> Option<&[u8]> {
    const BINARY_REMARK_AT: usize = 17;
    const LONGEST_ESCAPE: usize = br"\u0000".len();
    let (end, closing): (usize, &[u8]) = match format {
        Format::Binary => {
            let end = bytes.len().checked_sub(4)?;
            let remark_len = end.checked_sub(BINARY_REMARK_AT)? as u32;
            let field = bytes.get_mut(..BINARY_REMARK_AT)?.last_chunk_mut()?;
            *field = remark_len.to_be_bytes();
            (end, &[0; 4])
        }
        Format::Json => {
            let mut end = bytes.len().checked_sub(2)?;
            #[expect(
                clippy::manual_contains,
                reason = "it would link `memchr` into firmware"
            )]
            while bytes
                .get(end.checked_sub(LONGEST_ESCAPE)?..end)?
                .iter()
                .any(|&byte| byte == b'\\')
            {
                end -= 1;
            }
            (end, b"\"}")
        }
    };
    let header = bytes.get_mut(..end + closing.len())?;
    header.get_mut(end..)?.copy_from_slice(closing);
    Some(header)
}
