//! Frames as they stream through a receive buffer that may be far smaller than they are.

use core::mem::{replace, take};

use super::deliver::Pulled;
use super::engine::{Engine, Lent};
use super::send::{State, drop_front};
use super::{Closed, Event};
use crate::call::Addressee;
use crate::group::{Group, Peer};
use crate::pull::Ending;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{
    Error, FactReader, Format, FrameWriter, Head, Header, MAX_FRAME_BYTES, Prefix, RecordHead,
    Reply,
};
use crate::{group, pull};

/// Bounds one poll, so that a busy connection leaves time for commits and for the rest of the loop.
const READS_PER_POLL: usize = 16;

/// What the next bytes are.
#[repr(u8)]
enum Reading<S: Storage> {
    Header,
    Group(group::Body<S>),
    Facts {
        slot: u16,
        opaque: i32,
        reader: FactReader,
    },
    FirstRecord {
        slot: u16,
        opaque: i32,
    },
    Records(Pulled),
}

/// One connection's receive buffer, and its place in the stream.
pub(super) struct Inbound<S: Storage, B: ?Sized = [u8]> {
    reading: Reading<S>,
    /// How many bytes to pass over before reading on. Whatever was read is passed over this way.
    skip: usize,
    /// The bytes of the frame's body that lie beyond those.
    remaining: usize,
    len: usize,
    bytes: B,
}

impl<S: Storage, const N: usize> Inbound<S, [u8; N]> {
    pub(super) const fn new() -> Self {
        Self {
            reading: Reading::Header,
            skip: 0,
            remaining: 0,
            len: 0,
            bytes: [0; N],
        }
    }
}

/// The front of what is left of a body.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub(super) bytes: &'a [u8],
    /// What is left of the body, these bytes included.
    pub(super) remaining: usize,
    /// The most that can ever be in view at once.
    pub(super) capacity: usize,
}

impl Window<'_> {
    pub(super) fn is_last(&self) -> bool {
        self.bytes.len() == self.remaining
    }
}

/// What a body's reader made of a window.
pub(super) enum Step {
    /// This many bytes are dealt with, perhaps more than are in view. Zero waits for more.
    Pass(usize),
    /// No more of the body is wanted.
    Done,
}

impl<S: Storage> Engine<'_, S> {
    /// Reads from a link, and returns whether it may have more.
    pub(super) fn receive(&mut self, link: usize, inbound: &mut Inbound<S>) -> bool {
        for _ in 0..READS_PER_POLL {
            let open = self.outside.links.get(link);
            let Some(out) = open.filter(|out| out.state == State::Open) else {
                return false;
            };
            if take(&mut out.is_new) {
                inbound.reading = Reading::Header;
                (inbound.skip, inbound.remaining, inbound.len) = (0, 0, 0);
            }
            let room = inbound.bytes.get_mut(inbound.len..).unwrap_or_default();
            match self.outside.network.read(link, room) {
                Ok(0) => return false,
                Ok(count) => inbound.len += count.min(room.len()),
                Err(Closed) => {
                    out.abandon();
                    return false;
                }
            }
            out.heard_at = self.outside.now;
            let peer = out.peer(link);
            if let Err(error) = self.digest(link, peer, inbound) {
                self.outside.handler.report(Event::Malformed(error));
                self.outside.abandon(link);
            }
        }
        true
    }

    /// The connection ended, perhaps inside a reply.
    pub(super) fn cut_short(&mut self, inbound: &mut Inbound<S>) {
        if let Reading::Records(pulled) = &inbound.reading {
            self.end_records(pulled, Ending::Cut);
        }
        inbound.reading = Reading::Header;
    }

    /// Uses up what it can of the buffer. It never leaves the buffer full.
    fn digest(&mut self, link: usize, peer: Peer, inbound: &mut Inbound<S>) -> Result<(), Error> {
        let capacity = inbound.bytes.len();
        let held = inbound.bytes.get_mut(..inbound.len).unwrap_or_default();
        let mut at = 0;
        loop {
            let passed = inbound.skip.min(held.len() - at);
            at += passed;
            inbound.skip -= passed;
            if inbound.skip > 0 {
                break;
            }
            let rest = held.get_mut(at..).unwrap_or_default();
            if matches!(inbound.reading, Reading::Header) {
                let Some((prefix, header)) = read_header(rest, capacity)? else {
                    break;
                };
                match header {
                    Some(header) => self.take_header(link, peer, &header, &mut inbound.reading),
                    None => self.outside.handler.report(Event::TooSmall("RECEIVE")),
                }
                let is_wanted = !matches!(inbound.reading, Reading::Header);
                inbound.remaining = if is_wanted { prefix.body_len } else { 0 };
                inbound.skip = prefix.frame_len() - inbound.remaining;
                continue;
            }
            let window = Window {
                bytes: rest.get(..inbound.remaining).unwrap_or(rest),
                remaining: inbound.remaining,
                capacity,
            };
            inbound.skip = match self.take_body(window, &mut inbound.reading) {
                Step::Pass(0) => break,
                Step::Pass(count) => count.min(inbound.remaining),
                Step::Done => {
                    inbound.reading = Reading::Header;
                    inbound.remaining
                }
            };
            inbound.remaining -= inbound.skip;
        }
        inbound.len = drop_front(held, at);
        Ok(())
    }

    #[inline(never)]
    fn take_header(
        &mut self,
        link: usize,
        peer: Peer,
        header: &Header<'_>,
        reading: &mut Reading<S>,
    ) {
        let (now, opaque) = (self.outside.now, header.opaque());
        if !header.is_response() && !Group::<S>::understands(header.code()) {
            if !header.is_oneway() {
                // Built inside the closure, the format is a constant, and no JSON writer is linked.
                let head = || Head::response(Format::Binary, response::UNSUPPORTED, opaque);
                // With no room for the answer, the broker's own time-out says the same.
                let _ = self
                    .outside
                    .append(link, &|out| FrameWriter::new(out, head()).finish());
            }
        } else if let (true, Addressee::Queue(slot)) = (header.is_response(), Addressee::of(opaque))
        {
            let Some(Lent {
                machine,
                context,
                effects,
            }) = &mut self.lend_queue(slot)
            else {
                return;
            };
            match machine.handle_reply(context, opaque, &Reply::from_header(header), effects) {
                pull::Body::Ignore | pull::Body::Hold => {}
                pull::Body::Records => {
                    *reading = Reading::Records(Pulled::new(slot, machine.tenure()));
                }
                pull::Body::Facts(reader) => {
                    *reading = Reading::Facts {
                        slot,
                        opaque,
                        reader,
                    }
                }
                pull::Body::FirstRecord => *reading = Reading::FirstRecord { slot, opaque },
            }
        } else {
            let (group, mut effects) = self.lend_group();
            if let Some(body) = group.handle_header(now, peer, header, &mut effects) {
                *reading = Reading::Group(body);
            }
        }
    }

    fn take_body(&mut self, window: Window<'_>, reading: &mut Reading<S>) -> Step {
        let mut tail = window.bytes;
        let mut error = None;
        match reading {
            Reading::Header => return Step::Done,
            Reading::Records(pulled) => return self.take_records(window, pulled),
            &mut Reading::FirstRecord { slot, opaque } => match RecordHead::parse(window.bytes) {
                Ok(head) => {
                    if let Some(lent) = &mut self.lend_queue(slot) {
                        lent.machine.handle_first_record(
                            lent.context.now,
                            opaque,
                            &head,
                            &mut lent.effects,
                        );
                    }
                    return Step::Done;
                }
                Err(Error::RecordTruncated) if !window.is_last() => return Step::Pass(0),
                Err(defect) => error = Some(defect),
            },
            Reading::Facts { reader, .. } => error = reader.feed(&mut tail).err(),
            Reading::Group(body) => {
                let (group, mut effects) = self.lend_group();
                group.handle_body_part(body, &mut tail, &mut effects);
            }
        }
        if let Some(error) = error {
            // The request stays in flight, and times out.
            self.outside.handler.report(Event::Malformed(error));
            return Step::Done;
        }
        if !window.is_last() {
            if tail.len() < window.capacity {
                return Step::Pass(window.bytes.len() - tail.len());
            }
            self.outside.handler.report(Event::TooSmall("RECEIVE"));
        }
        self.end_body(reading);
        Step::Done
    }

    #[inline(never)]
    fn end_body(&mut self, reading: &mut Reading<S>) {
        let now = self.outside.now;
        match replace(reading, Reading::Header) {
            Reading::Group(mut body) => {
                let (group, mut effects) = self.lend_group();
                group.handle_body_end(now, &mut body, &mut effects);
            }
            Reading::Facts {
                slot,
                opaque,
                reader,
            } if reader.facts().is_some() => {
                if let Some(lent) = &mut self.lend_queue(slot) {
                    lent.machine.handle_facts(
                        &lent.context,
                        opaque,
                        reader.facts(),
                        &mut lent.effects,
                    );
                }
            }
            _ => self
                .outside
                .handler
                .report(Event::Malformed(Error::JsonTruncated)),
        }
    }
}

/// Reads the header at the front of `bytes`, once it is there or fills the buffer. In the second
/// case there is a header only if it is that of an error with a long remark.
fn read_header(
    bytes: &mut [u8],
    capacity: usize,
) -> Result<Option<(Prefix, Option<Header<'_>>)>, Error> {
    let is_full = bytes.len() == capacity;
    let Some((prefix, bytes)) = bytes.split_first_chunk_mut() else {
        return Ok(None);
    };
    let prefix = Prefix::parse(*prefix, MAX_FRAME_BYTES)?;
    let header = if prefix.header_len <= bytes.len() {
        let whole = bytes.get(..prefix.header_len).unwrap_or_default();
        Some(Header::parse(prefix.format, whole)?)
    } else if is_full {
        end_inside_remark(prefix.format, bytes)
            .and_then(|bytes| Header::parse(prefix.format, bytes).ok())
            .filter(|header| header.is_response() && header.code() != response::SUCCESS)
    } else {
        return Ok(None);
    };
    Ok(Some((prefix, header)))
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
