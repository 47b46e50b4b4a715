//! Which machine a frame is for, and how its body reaches that machine piece by piece.

use core::ops::ControlFlow::{Break, Continue};

use super::Event;
use super::buffer::Window;
use super::driver::{Driver, Place, Step};
use super::links::Links;
use super::machines::Machines;
use crate::call::{Addressee, Millis};
use crate::group::{self, Group, Peer};
use crate::pull::{self, Ending};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::proxy;
use crate::wire::{Error, FactReader, Format, FrameWriter, Head, Header, RecordHead, Reply};

/// What the next bytes are.
// The layout makes `Header` all zeros, so that a new `Memory` takes no flash.
#[repr(u8)]
pub(super) enum Reading<S: Storage> {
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
    Records {
        slot: u16,
        /// The slot may be given another queue before the reply ends.
        tenure: u32,
        /// A record too large to hold. Its body is passed over, and its tail comes next.
        oversized: Option<RecordHead>,
    },
}

impl<S: Storage> Place for Reading<S> {
    const HEADER: Self = Self::Header;

    fn is_header(&self) -> bool {
        matches!(self, Self::Header)
    }
}

impl<'o, S: Storage> Driver<'o> for Machines<'o, S> {
    type Reading = Reading<S>;

    fn links(&mut self) -> &mut Links<'o> {
        self.io().links()
    }

    fn report(&mut self, event: Event<'static>) {
        self.io().report(event);
    }

    fn take_header(&mut self, reading: &mut Reading<S>, peer: Peer, header: &Header<'_>) {
        reading.take_header(peer, header, self);
    }

    fn take_body(&mut self, reading: &mut Reading<S>, window: Window<'_>) -> Step {
        let Reading::Records {
            slot,
            tenure,
            oversized,
        } = reading
        else {
            return reading.take_other_body(window, self);
        };
        take_record(window, (*slot, *tenure), oversized, self)
    }

    fn handle_disconnect(&mut self, peer: Peer, reading: &mut Reading<S>) {
        reading.cut_short(self);
        self.lose_calls_to(peer);
    }

    fn poll(&mut self, links: usize) -> Millis {
        self.poll_all(links)
    }
}

impl<S: Storage> Reading<S> {
    /// Gives a header to its machine. If that wants the body, the body is what is read next.
    #[inline(never)]
    fn take_header(&mut self, peer: Peer, header: &Header<'_>, machines: &mut Machines<'_, S>) {
        let (now, opaque) = (machines.io().now(), header.opaque());
        if !header.is_response() && !Group::<S>::understands(header.code()) {
            if !header.is_oneway() {
                // If the answer finds no room, the broker's request times out, which does no harm.
                let _ = machines.io().links().append(peer, &|out| {
                    let head = Head::response(Format::Binary, response::UNSUPPORTED, opaque);
                    FrameWriter::new(out, head).finish()
                });
            }
        } else if matches!(peer, Peer::Broker(..)) && proxy::is_stray(header) {
            // The request that it was meant for times out.
        } else if let (true, Addressee::Queue(slot)) = (header.is_response(), Addressee::of(opaque))
        {
            let Some(queue) = &mut machines.queue(slot) else {
                return;
            };
            *self = match queue.handle_reply(opaque, &Reply::from_header(header)) {
                pull::Body::Ignore | pull::Body::Hold => return,
                pull::Body::Records => Self::Records {
                    slot,
                    tenure: queue.tenure(),
                    oversized: None,
                },
                pull::Body::Facts(reader) => Self::Facts {
                    slot,
                    opaque,
                    reader,
                },
                pull::Body::FirstRecord => Self::FirstRecord { slot, opaque },
            };
        } else {
            let (group, mut effects) = machines.group();
            if let Some(body) = group.handle_header(now, peer, header, &mut effects) {
                *self = Self::Group(body);
            }
        }
    }

    // Inlined, its locals would stay on the stack while a message is handled.
    #[inline(never)]
    fn take_other_body(&mut self, window: Window<'_>, machines: &mut Machines<'_, S>) -> Step {
        let mut tail = window.bytes;
        let mut error = None;
        match self {
            Self::Header | Self::Records { .. } => return Step::Done,
            &mut Self::FirstRecord { slot, opaque } => match RecordHead::parse(window.bytes) {
                Ok(head) => {
                    if let Some(queue) = &mut machines.queue(slot) {
                        queue.handle_first_record(opaque, &head);
                    }
                    return Step::Done;
                }
                Err(Error::RecordTruncated) if !window.is_last() => return Step::Pass(0),
                Err(defect) => error = Some(defect),
            },
            Self::Facts { reader, .. } => error = reader.feed(&mut tail).err(),
            Self::Group(body) => {
                let (group, mut effects) = machines.group();
                group.handle_body_part(body, &mut tail, &mut effects);
            }
        }
        if let Some(error) = error {
            // The machine hears nothing of it. Its request times out, and it asks again.
            machines.io().report(Event::Malformed(error));
            return Step::Done;
        }
        if !window.is_last() {
            if tail.len() < window.capacity {
                return Step::Pass(window.bytes.len() - tail.len());
            }
            machines.io().report(Event::TooSmall("RECEIVE"));
        }
        self.end_body(machines);
        Step::Done
    }

    #[inline(never)]
    fn end_body(&mut self, machines: &mut Machines<'_, S>) {
        let now = machines.io().now();
        match self {
            Self::Group(body) => {
                let (group, mut effects) = machines.group();
                group.handle_body_end(now, body, &mut effects);
            }
            Self::Facts {
                slot,
                opaque,
                reader,
            } if reader.facts().is_some() => {
                if let Some(queue) = &mut machines.queue(*slot) {
                    queue.handle_facts(*opaque, reader.facts());
                }
            }
            _ => machines.io().report(Event::Malformed(Error::JsonTruncated)),
        }
    }

    /// The connection ended, perhaps inside a reply.
    fn cut_short(&mut self, machines: &mut Machines<'_, S>) {
        if let Self::Records { slot, tenure, .. } = *self
            && let Some(queue) = &mut machines.queue(slot)
            && queue.tenure() == tenure
        {
            queue.end_reply(Ending::Cut);
        }
        *self = Self::Header;
    }
}

// Not inlined, so that its large stack frame is not there while other bodies are read.
#[inline(never)]
fn take_record<S: Storage>(
    window: Window<'_>,
    (slot, tenure): (u16, u32),
    oversized: &mut Option<RecordHead>,
    machines: &mut Machines<'_, S>,
) -> Step {
    let (mut queue, expansion) = machines.reader(slot);
    if let Some(queue) = &mut queue
        && queue.tenure() == tenure
    {
        match queue.read_record(window, oversized, expansion) {
            Continue(count) => return Step::Pass(count),
            Break(ending) if queue.tenure() == tenure => queue.end_reply(ending),
            // A record showed that the queue was replaced, which began a new tenure.
            Break(_) => {}
        }
    }
    Step::Done
}
