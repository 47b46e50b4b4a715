//! One pull reply, with an index of its messages, shared between a loop and handlers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};

use bytes::BytesMut;
use crossbeam_utils::CachePadded;
use ringpull_core::unstable::Millis;
use ringpull_core::unstable::wire::{Layout, PlainRecord, Record};

use super::brake::Brake;
use super::doorbell::Urgency;
use super::gate::{Cursor, Gate};
use super::inbox::Inbox;
use super::relay::Relay;
use super::signal;
use super::signal::{Flag, Streaming};
use super::state::State;
use crate::base::queue::MessageQueue;
use crate::memory::buffers::Buffer;
use crate::observe::timing::Probe;
use crate::observe::trace::Tracer;

/// What handlers share with the loop for as long as it owns a queue without a break.
pub(crate) struct Tenure {
    gate: CachePadded<Gate>,
    brake: Brake<Arc<SharedReply>>,
    queue: MessageQueue,
    tracer: Option<Arc<Tracer>>,
    /// The queue's place in its loop, or `None` for a message that belongs to no queue there.
    slot: Option<u16>,
    inbox: Arc<Inbox>,
    /// Raised while the slot is among the inbox's completions, or about to be looked at.
    has_completions: Flag,
}

impl Tenure {
    pub(crate) fn new(
        queue: MessageQueue,
        slot: Option<u16>,
        inbox: Arc<Inbox>,
        tracer: Option<Arc<Tracer>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            gate: CachePadded::default(),
            brake: Brake::default(),
            queue,
            tracer,
            slot,
            inbox,
            has_completions: Flag::default(),
        })
    }

    #[inline]
    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    #[inline]
    pub(crate) fn brake(&self) -> &Brake<Arc<SharedReply>> {
        &self.brake
    }

    #[inline]
    pub(crate) fn queue(&self) -> &MessageQueue {
        &self.queue
    }

    #[inline]
    pub(crate) fn tracer(&self) -> Option<&Tracer> {
        self.tracer.as_deref()
    }

    /// The loop calls this before it looks at the replies, so that later outcomes are announced.
    pub(crate) fn begin_collecting(&self) {
        self.has_completions.lower();
    }

    /// Has the loop look at the queue at once, although no reply has an outcome.
    pub(super) fn announce(&self) {
        signal::announce(&Flag::default(), &self.has_completions, || self.push());
        self.inbox.ring(Urgency::Urgent);
    }

    /// Returns whether the completion fitted.
    fn push(&self) -> bool {
        (self.slot).is_none_or(|slot| self.inbox.push_completion(slot))
    }
}

/// A range of a reply's buffer, or of its decompressed bodies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    start: u32,
    /// The top bit says that it lies among the decompressed bodies. A field for that would push an
    /// entry beyond one cache line.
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
    /// Identifies the delivery. The engine chooses it: the numbers ascend within a tenure, and may
    /// have gaps. A pull loop takes the queue offset.
    pub(crate) sequence: u64,
    pub(crate) record_at: u32,
    pub(crate) layout: Layout,
    pub(crate) body: Span,
    pub(crate) properties: Span,
    pub(crate) flag: i32,
    pub(crate) state: State,
    /// Written by the loop before it begins an attempt. `state` publishes it, so it is `Relaxed`.
    pub(crate) reconsume_times: AtomicI32,
    /// When a sweep first saw this attempt started, in wrapping milliseconds with the lowest bit set,
    /// or 0 if none has. Only the loop touches it.
    seen_started_at: AtomicU32,
}

impl Entry {
    /// A message of the record at `at`, with its own flag, body and properties.
    #[inline]
    pub(crate) fn new(
        sequence: u64,
        record: Record<'_>,
        at: usize,
        (flag, body, properties): (i32, Span, Span),
    ) -> Self {
        let (record_at, layout, reconsume_times) = (
            at as u32,
            Layout::of(record),
            record.reconsume_times().into(),
        );
        Self {
            sequence,
            record_at,
            layout,
            body,
            properties,
            flag,
            reconsume_times,
            ..Self::default()
        }
    }

    /// Makes the message ready for another attempt.
    pub(crate) fn begin_attempt(&self, reconsume_times: i32) {
        self.reconsume_times
            .store(reconsume_times, Ordering::Relaxed);
        self.seen_started_at.store(0, Ordering::Relaxed);
        self.state.begin_attempt();
    }

    /// Each sweep calls this for a started message. Returns true whenever another `timeout_ms` have
    /// passed since the first call.
    pub(crate) fn is_overdue(&self, now: Millis, timeout_ms: u32) -> bool {
        let (stamp, seen) = (now as u32 | 1, self.seen_started_at.load(Ordering::Relaxed));
        let is_overdue = seen != 0 && stamp.wrapping_sub(seen) >= timeout_ms;
        if seen == 0 || is_overdue {
            self.seen_started_at.store(stamp, Ordering::Relaxed);
        }
        is_overdue
    }

    /// The message of the plain record at `at`.
    #[inline]
    pub(crate) fn plain(record: PlainRecord, at: usize) -> Self {
        Self {
            sequence: record.queue_offset,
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

/// The loop writes the plain fields while it is the only owner. From then on they are read-only,
/// and the threads meet in the atomic ones.
#[derive(Default)]
pub(crate) struct SharedReply {
    /// Always as long as its capacity, so that a socket can read into it. The first `filled` bytes
    /// are the reply.
    pub(crate) buffer: BytesMut,
    pub(crate) filled: usize,
    /// Decompressed bodies.
    pub(crate) decompressed: Vec<u8>,
    /// By ascending sequence number.
    pub(crate) entries: Vec<Entry>,
    /// What turns a sequence number into the queue offset, by a wrapping addition.
    pub(crate) offset_shift: u64,
    /// Set before the reply is shared.
    pub(crate) tenure: Option<Arc<Tenure>>,
    /// What the memory budget was charged for it.
    pub(crate) charged: usize,
    pub(crate) cursor: Cursor,
    pub(crate) relay: Relay<Arc<Self>>,
    /// A job that runs the entries in order is out. The loop sets it before it offers the job, and
    /// the worker clears it with `Release`, so a loop that finds it clear sees every outcome.
    pub(super) is_running: AtomicBool,
    pub(crate) has_completions: Flag,
    pub(crate) streaming: Streaming,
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
        self.probe.is_some() || self.tenure().tracer().is_some()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Acquire)
    }

    /// The bytes that a copy of these entries needs, in its buffer and for decompressed bodies.
    pub(crate) fn copy_size<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> (usize, usize) {
        let (mut records, mut expanded, mut last_at) = (0, 0, None);
        for entry in entries {
            // The messages of an inner batch share their record.
            if last_at.replace(entry.record_at) != Some(entry.record_at) {
                records += entry.layout.size();
            }
            let spans = [entry.body, entry.properties].into_iter();
            let spans = spans.filter(|span| span.is_decompressed());
            expanded += spans.map(|span| span.range().len()).sum::<usize>();
        }
        (records, expanded)
    }

    /// Appends entries of another reply with their records. No job or ticket may have them.
    pub(crate) fn copy_entries<'a>(
        &mut self,
        from: &Self,
        entries: impl Iterator<Item = &'a Entry>,
    ) {
        let (mut at, mut last_at) = (0, None);
        self.offset_shift = from.offset_shift;
        for entry in entries {
            let record = from.record(entry);
            if last_at.replace(entry.record_at) != Some(entry.record_at) {
                at = self.filled;
                self.filled += record.size();
                self.buffer[at..self.filled].copy_from_slice(record.as_bytes());
            }
            let mut moved = |span: Span| {
                let (range, len) = (span.range(), self.decompressed.len());
                if span.is_decompressed() {
                    self.decompressed.extend_from_slice(from.bytes(span));
                    return Span::new(len, 0..range.len(), true);
                }
                let within = range.start.saturating_sub(entry.record_at as usize);
                Span::new(at + within, 0..range.len(), false)
            };
            let copy = Entry {
                record_at: at as u32,
                body: moved(entry.body),
                properties: moved(entry.properties),
                state: State::default(),
                reconsume_times: entry.reconsume_times.load(Ordering::Relaxed).into(),
                seen_started_at: AtomicU32::default(),
                ..*entry
            };
            copy.state.set(entry.state.stage());
            self.entries.push(copy);
        }
    }

    /// Tells the loop that states have changed.
    pub(crate) fn announce(&self, urgency: Urgency) {
        let tenure = self.tenure();
        let push = || tenure.push();
        let is_first = signal::announce(&self.has_completions, &tenure.has_completions, push);
        // An earlier, routine announcement may have left the loop asleep.
        if is_first || urgency == Urgency::Urgent {
            tenure.inbox.ring(urgency);
        }
    }
}

impl Buffer for SharedReply {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            buffer: BytesMut::zeroed(capacity),
            ..Self::default()
        }
    }

    fn clear(&mut self) -> usize {
        let old = std::mem::take(self);
        (self.buffer, self.decompressed, self.entries) =
            (old.buffer, old.decompressed, old.entries);
        self.decompressed.clear();
        self.entries.clear();
        self.buffer.len()
    }

    fn footprint(&self) -> usize {
        let index = self.entries.capacity() * size_of::<Entry>();
        size_of::<Self>() + self.buffer.capacity() + self.decompressed.capacity() + index
    }

    fn charged(&mut self) -> &mut usize {
        &mut self.charged
    }
}
