//! One pull reply, with an index of its messages, shared between a loop and handlers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};

use bytes::BytesMut;
use crossbeam_utils::CachePadded;
use ringpull_core::unstable::wire::{Layout, PlainRecord, Record};

use super::gate::{Cursor, Gate};
use super::state::State;
use super::{Mailbox, Urgency};
use crate::handoff::message::MessageQueue;
use crate::observe::timing::Probe;
use crate::observe::trace::Tracer;
use crate::pull_loop::LoopCommand;

/// What handlers share with the loop for as long as it owns a queue without a break.
pub(crate) struct Tenure {
    pub(crate) gate: CachePadded<Gate>,
    pub(crate) queue: MessageQueue,
    pub(crate) tracer: Option<Arc<Tracer>>,
    slot: u16,
    home: Arc<Mailbox<LoopCommand>>,
    /// The slot is in the mailbox's news, or about to be looked at.
    is_announced: AtomicBool,
}

impl Tenure {
    pub(crate) fn new(
        queue: MessageQueue,
        slot: u16,
        home: Arc<Mailbox<LoopCommand>>,
        tracer: Option<Arc<Tracer>>,
    ) -> Self {
        Self {
            tracer,
            gate: CachePadded::default(),
            queue,
            slot,
            home,
            is_announced: AtomicBool::new(false),
        }
    }

    /// The loop calls this before it looks at the replies.
    pub(crate) fn begin_collecting(&self) {
        self.is_announced.swap(false, Ordering::AcqRel);
    }
}

/// A range of a reply's reply, or of its decompressed bodies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    start: u32,
    /// The top bit says that it lies in the decompressed bodies, which keeps an entry to one cache line.
    len: u32,
}

const DECOMPRESSED: u32 = 1 << 31;

impl Span {
    /// Buffers are bounded far below 2 GiB.
    #[inline]
    pub(crate) fn new(base: usize, range: Range<usize>, is_decompressed: bool) -> Self {
        Self {
            start: (base + range.start) as u32,
            len: range.len() as u32 | if is_decompressed { DECOMPRESSED } else { 0 },
        }
    }

    #[inline]
    pub(crate) fn is_decompressed(self) -> bool {
        self.len & DECOMPRESSED != 0
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + (self.len & !DECOMPRESSED) as usize
    }
}

/// One message: a record, or an entry of an inner batch.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub(crate) offset: u64,
    pub(crate) record_at: u32,
    pub(crate) layout: Layout,
    pub(crate) body: Span,
    pub(crate) properties: Span,
    pub(crate) flag: i32,
    pub(crate) state: State,
    pub(crate) reconsume_times: AtomicI32,
    /// When a sweep first saw this attempt started, in wrapping milliseconds, or 0.
    pub(crate) seen_started_at: AtomicU32,
}

impl Entry {
    /// A message of the record at `at`, with its own flag, body and properties.
    #[inline]
    pub(crate) fn new(
        offset: u64,
        record: Record<'_>,
        at: usize,
        (flag, body, properties): (i32, Span, Span),
    ) -> Self {
        let (record_at, layout, reconsume_times) =
            (at as u32, record.layout(), record.reconsume_times().into());
        Self {
            offset,
            record_at,
            layout,
            body,
            properties,
            flag,
            reconsume_times,
            ..Self::default()
        }
    }

    /// The message of the plain record at `at`.
    #[inline]
    pub(crate) fn plain(record: PlainRecord, at: usize) -> Self {
        Self {
            offset: record.queue_offset,
            record_at: at as u32,
            layout: record.layout,
            body: Span::new(at, record.layout.body_range(), false),
            properties: Span::new(at, record.layout.properties_range(), false),
            flag: record.flag,
            reconsume_times: record.reconsume_times.into(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(crate) struct SharedReply {
    /// Always as long as its capacity, so that a socket can read into it. See `filled`.
    pub(crate) buffer: BytesMut,
    pub(crate) filled: usize,
    /// Decompressed bodies.
    pub(crate) decompressed: Vec<u8>,
    /// In offset order.
    pub(crate) entries: Vec<Entry>,
    /// Set before the reply is shared.
    pub(crate) tenure: Option<Arc<Tenure>>,
    /// What the memory budget was charged for it.
    pub(crate) charged: usize,
    pub(crate) cursor: Cursor,
    /// A job that runs the entries in order is out.
    pub(crate) is_running: AtomicBool,
    pub(crate) has_completions: AtomicBool,
    /// A stream is working through it, and announces acknowledgements when it moves on.
    pub(crate) is_streaming: AtomicBool,
    pub(crate) probe: Option<Probe>,
}

impl SharedReply {
    #[inline]
    pub(crate) fn bytes(&self, span: Span) -> &[u8] {
        let buffer: &[u8] = if span.is_decompressed() {
            &self.decompressed
        } else {
            &self.buffer
        };
        buffer.get(span.range()).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn record(&self, entry: &Entry) -> Record<'_> {
        entry.layout.view(
            self.buffer
                .get(entry.record_at as usize..)
                .unwrap_or_default(),
        )
    }

    #[inline]
    pub(crate) fn tenure(&self) -> &Tenure {
        self.tenure
            .as_deref()
            .expect("a reply is given its tenure before it is shared")
    }

    /// Whether a message of it is timed, or all are traced.
    #[inline]
    pub(crate) fn is_observed(&self) -> bool {
        self.probe.is_some() || self.tenure().tracer.is_some()
    }

    /// The memory that it holds.
    pub(crate) fn footprint(&self) -> usize {
        let index = self.entries.capacity() * size_of::<Entry>();
        size_of::<Self>() + self.buffer.capacity() + self.decompressed.capacity() + index
    }

    /// Tells the loop that states have changed.
    pub(crate) fn announce(&self, urgency: Urgency) {
        let tenure = self.tenure();
        // If the flag was set, the loop has yet to clear it, and sees our writes when it does.
        let is_known = self.has_completions.swap(true, Ordering::AcqRel);
        if !is_known
            && !tenure.is_announced.swap(true, Ordering::AcqRel)
            && !tenure.home.announce(tenure.slot)
        {
            tenure.is_announced.store(false, Ordering::Release);
        }
        if !is_known || urgency == Urgency::Urgent {
            tenure.home.ring(urgency);
        }
    }
}
