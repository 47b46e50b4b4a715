//! From the bytes of a reply to the index of its messages: checked, expanded and unpacked.

use std::ops::Range;

use ringpull_core::unstable::pull::{Context, Ending, Screening};
use ringpull_core::unstable::wire::{
    BatchEntries, PlainRecord, Properties, Record, RecordHead, property,
};
use ringpull_core::unstable::{Queue, wire};

use super::queue::QueueEffects;
use crate::base::config::Host;
use crate::handoff::{Entry, SharedReply, Span};
use crate::memory::decompress::{DecompressError, Decompressor};

/// A small reply can expand to gigabytes. What lies beyond this is pulled again.
const DECOMPRESSED_PER_REPLY: usize = 4 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Defect {
    #[error("its body does not match its checksum")]
    Checksum,
    #[error("its body of {0} bytes exceeds max_message_size")]
    TooLarge(usize),
    #[error("it is a batch of several messages")]
    Batch,
    #[error(transparent)]
    Decompress(#[from] DecompressError),
    #[error(transparent)]
    Wire(#[from] wire::Error),
}

pub(super) struct Intake<'a, 'b> {
    pub(super) machine: &'a mut Queue<Host>,
    pub(super) context: &'a Context<'a>,
    pub(super) effects: &'a mut QueueEffects<'b>,
}

/// `Err` ends the reading.
type Step = Result<(), Ending>;

impl Intake<'_, '_> {
    /// Fills the reply's index. `is_cut` says that only the start of the reply was kept.
    pub(super) fn unpack(&mut self, reply: &mut SharedReply, is_cut: bool) -> Ending {
        let SharedReply {
            buffer,
            filled,
            decompressed,
            entries,
            ..
        } = reply;
        let mut at = 0;
        while at < *filled {
            at = self.plain_run(&buffer[..*filled], at, entries);
            if at == *filled {
                break;
            }
            let rest = &buffer[at..*filled];
            let record = match Record::parse(rest) {
                Ok(record) => record,
                Err(wire::Error::RecordTruncated) if is_cut => return self.cut_record(rest),
                Err(error) => {
                    self.effects.hub.detail = error.to_string();
                    return Ending::Malformed;
                }
            };
            let step = if record.is_inner_batch() {
                self.inner_batch(record, at, decompressed, entries)
            } else {
                self.single(record, at, decompressed, entries)
            };
            if let Err(ending) = step {
                return ending;
            }
            at += record.size();
            let is_spent = || {
                decompressed.len()
                    >= DECOMPRESSED_PER_REPLY.min(self.effects.shared.budget.headroom())
            };
            if !decompressed.is_empty() && at < *filled && is_spent() {
                return Ending::Cut;
            }
        }
        if is_cut {
            Ending::Cut
        } else {
            Ending::Complete
        }
    }

    /// Indexes the plain records from `at` on that are next in line, which nearly all are. Returns
    /// where they end.
    fn plain_run(&mut self, buffer: &[u8], mut at: usize, entries: &mut Vec<Entry>) -> usize {
        let (mut run, limit) = (
            self.machine.plain_run(self.context),
            self.effects.shared.config.max_message_size,
        );
        let first = entries.len();
        let mut last_at = at;
        while !run.is_empty()
            && let Some(record) = PlainRecord::check(&buffer[at..])
            && record.queue_offset == run.start
            && record.layout.body_range().len() <= limit
        {
            entries.push(Entry::plain(record, at));
            (last_at, at) = (at, at + record.layout.size());
            run.start += 1;
        }
        if let Some(last) = entries[first..].last() {
            let store_ms = last.layout.view(&buffer[last_at..]).store_ms();
            self.machine.admit_run(run.start, store_ms);
        }
        at
    }

    #[inline]
    fn is_new(&mut self, offset: u64) -> Result<bool, Ending> {
        match self.machine.screen(self.context, offset, self.effects) {
            Screening::Stop => Err(Ending::Cut),
            screening => Ok(screening == Screening::Take),
        }
    }

    #[inline]
    fn single(
        &mut self,
        record: Record<'_>,
        at: usize,
        decompressed: &mut Vec<u8>,
        entries: &mut Vec<Entry>,
    ) -> Step {
        let offset = record.queue_offset();
        if !self.is_new(offset)? {
            return Ok(());
        }
        let body = match self.body(record, at, decompressed) {
            Ok(body) => body,
            Err(defect) => {
                return self.refuse(
                    offset..offset + 1,
                    Some(record.commit_log_offset()),
                    &defect,
                );
            }
        };
        if self
            .machine
            .admit(self.context, offset, record.store_ms(), record.properties())
        {
            let properties = Span::new(at, record.properties_range(), false);
            entries.push(Entry::new(
                offset,
                record,
                at,
                (record.flag(), body, properties),
            ));
        }
        Ok(())
    }

    /// Entry `i` has the record's offset plus `i`. A pull from the middle returns the whole record.
    #[cold]
    fn inner_batch(
        &mut self,
        record: Record<'_>,
        at: usize,
        decompressed: &mut Vec<u8>,
        entries: &mut Vec<Entry>,
    ) -> Step {
        let base = record.queue_offset();
        let unpacked = self.body(record, at, decompressed).and_then(|span| {
            let bytes = if span.is_decompressed() {
                &decompressed[span.range()]
            } else {
                record.body()
            };
            BatchEntries::new(bytes).try_for_each(|entry| entry.map(drop))?;
            Ok((span, bytes))
        });
        let (span, bytes) = match unpacked {
            Ok(unpacked) => unpacked,
            Err(defect) => {
                let count = record
                    .properties()
                    .get_str(property::INNER_NUM)
                    .and_then(|count| count.parse().ok());
                let end = base.saturating_add(count.unwrap_or(1).max(1));
                let first = base.max(
                    self.machine
                        .progress()
                        .map_or(0, |progress| progress.cursor()),
                );
                let is_new = first < end && self.is_new(first)?;
                return if is_new {
                    self.refuse(first..end, None, &defect)
                } else {
                    Ok(())
                };
            }
        };
        let mut start = span.range().start;
        for (offset, inner) in (base..).zip(BatchEntries::new(bytes).flatten()) {
            let properties: Properties<'_> = inner.properties();
            if self.is_new(offset)?
                && self
                    .machine
                    .admit(self.context, offset, record.store_ms(), properties)
            {
                let part = |range| Span::new(start, range, span.is_decompressed());
                let content = (
                    inner.flag(),
                    part(inner.body_range()),
                    part(inner.properties_range()),
                );
                entries.push(Entry::new(offset, record, at, content));
            }
            start += inner.size();
        }
        Ok(())
    }

    #[inline]
    fn body(
        &mut self,
        record: Record<'_>,
        at: usize,
        decompressed: &mut Vec<u8>,
    ) -> Result<Span, Defect> {
        let limit = self.effects.shared.config.max_message_size;
        checked_body(
            record,
            at,
            limit,
            &mut self.effects.hub.decompressor,
            decompressed,
        )
    }

    /// A record that no buffer would ever hold must not be pulled again for ever. The count of a
    /// batch lies behind its body, so each of its offsets is refused by a pull of its own.
    #[cold]
    fn cut_record(&mut self, start: &[u8]) -> Ending {
        let cursor = self
            .machine
            .progress()
            .map_or(0, |progress| progress.cursor());
        if let Ok(head) = RecordHead::parse(start)
            && head.body_len > self.effects.shared.config.max_message_size
        {
            let offset = head
                .queue_offset
                .max(if head.is_inner_batch() { cursor } else { 0 });
            let commit_log_offset = (!head.is_inner_batch()).then_some(head.commit_log_offset);
            if self.is_new(offset) == Ok(true) {
                let defect = Defect::TooLarge(head.body_len);
                let _ = self.refuse(offset..offset + 1, commit_log_offset, &defect);
            }
        }
        Ending::Cut
    }

    #[cold]
    fn refuse(
        &mut self,
        offsets: Range<u64>,
        commit_log_offset: Option<u64>,
        defect: &Defect,
    ) -> Step {
        let offset = offsets.start;
        let (queue, policy) = (
            &self.effects.spec.queue,
            self.context.settings.undeliverable(),
        );
        tracing::error!(%queue, offset, commit_log_offset, ?policy, "a record cannot be delivered: {defect}");
        self.effects.deliveries.counts.undeliverable += 1;
        if self
            .machine
            .refuse(self.context, offsets, commit_log_offset)
        {
            Ok(())
        } else {
            Err(Ending::Cut)
        }
    }
}

/// Where the body of the record at `at` lies, once it is checked and expanded.
#[inline]
fn checked_body(
    record: Record<'_>,
    at: usize,
    limit: usize,
    decompressor: &mut Decompressor,
    decompressed: &mut Vec<u8>,
) -> Result<Span, Defect> {
    if record.body().len() > limit {
        return Err(Defect::TooLarge(record.body().len()));
    }
    if !record.crc_is_valid() {
        return Err(Defect::Checksum);
    }
    let Some(codec) = record.compression()? else {
        return Ok(Span::new(at, record.body_range(), false));
    };
    let start = decompressed.len();
    decompressor.decompress(codec, record.body(), decompressed, limit)?;
    Ok(Span::new(0, start..decompressed.len(), true))
}

/// A reply of one record that came by no pull.
pub(crate) fn single_reply(record: Record<'_>, limit: usize) -> Result<SharedReply, Defect> {
    if record.is_inner_batch() {
        return Err(Defect::Batch);
    }
    let mut reply = SharedReply {
        buffer: record.as_bytes().into(),
        filled: record.size(),
        ..SharedReply::default()
    };
    let body = checked_body(
        record,
        0,
        limit,
        &mut Decompressor::default(),
        &mut reply.decompressed,
    )?;
    let content = (
        record.flag(),
        body,
        Span::new(0, record.properties_range(), false),
    );
    reply
        .entries
        .push(Entry::new(record.queue_offset(), record, 0, content));
    Ok(reply)
}
