//! From the bytes of a reply to the index of its messages: checked, decompressed and unpacked.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use ringpull_core::unstable::pull::{Context, Ending, unpack};
use ringpull_core::unstable::wire::pop::is_revived_for;
use ringpull_core::unstable::wire::{PlainRecord, Properties, Record, RecordHead};
use ringpull_core::unstable::{Host, Queue, wire};

use super::effects::QueueEffects;
use crate::handoff::body::{Defect, checked_body, index};
use crate::handoff::reply::{Entry, SharedReply};

/// A small reply can expand to gigabytes. What lies beyond this is pulled again.
const DECOMPRESSED_PER_REPLY: usize = 4 * 1024 * 1024;

pub(super) struct Intake<'a, 'b> {
    pub(super) machine: &'a mut Queue<Host>,
    pub(super) context: &'a Context<'a>,
    pub(super) effects: &'a mut QueueEffects<'b>,
}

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
                    self.effects.outer.reporter.set_detail(error.to_string());
                    return Ending::Malformed;
                }
            };
            if let Break(ending) = self.record(record, at, decompressed, entries) {
                return ending;
            }
            at += record.size();
            let is_spent = || {
                decompressed.len()
                    >= DECOMPRESSED_PER_REPLY.min(self.effects.outer.buffers.budget().headroom())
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
    // Not inlined, so that this loop has the registers to itself.
    #[inline(never)]
    fn plain_run(&mut self, buffer: &[u8], mut at: usize, entries: &mut Vec<Entry>) -> usize {
        let (mut run, limit) = (
            self.machine.plain_run(self.context),
            self.effects.config.max_message_size,
        );
        let first = entries.len();
        // Each message of a POP retry topic must be looked at, since it may be another group's.
        if self.effects.spec.queue.origin().is_some() {
            return at;
        }
        // Up to 1 KiB, libdeflate's CRC takes half the time of crc32fast's, and a fifth of crc-fast's.
        while !run.is_empty()
            && let Some(record) = PlainRecord::check_with(&buffer[at..], libdeflater::crc32)
            && record.queue_offset == run.start
            && record.layout.body_range().len() <= limit
        {
            entries.push(Entry::plain(record, at));
            at += record.layout.size();
            run.start += 1;
        }
        if let Some(last) = entries[first..].last() {
            let store_ms = last
                .layout
                .view(&buffer[last.record_at as usize..])
                .store_ms();
            self.machine.admit_run(run.start, store_ms);
        }
        at
    }

    /// Indexes the messages of any other record, which lies at `at`.
    #[inline]
    fn record(
        &mut self,
        record: Record<'_>,
        at: usize,
        decompressed: &mut Vec<u8>,
        entries: &mut Vec<Entry>,
    ) -> ControlFlow<Ending> {
        let limit = self.effects.config.max_message_size;
        let checked = checked_body(
            record,
            at,
            limit,
            &mut self.effects.outer.decompressor,
            decompressed,
        );
        let unpacked = checked.and_then(|span| {
            let body = if span.is_decompressed() {
                &decompressed[span.range()]
            } else {
                record.body()
            };
            Ok((span, unpack::messages(record, body)?))
        });
        let (span, messages) = match unpacked {
            Ok(unpacked) => unpacked,
            Err(defect) => return self.refuse(record.as_bytes(), record.properties(), &defect),
        };
        for message in messages {
            if !self.machine.admit(self.context, &message, self.effects)? {
            } else if self.is_foreign(message.properties) {
                let (tenure, offset) = (self.machine.tenure(), message.offset);
                self.machine.handle_finished(tenure, offset..offset + 1);
            } else {
                entries.push(index(record, at, span, message));
            }
        }
        Continue(())
    }

    /// Whether the queue is a POP retry topic's, and the message was not put there for our group.
    fn is_foreign(&self, properties: Properties<'_>) -> bool {
        self.effects.spec.queue.origin().is_some()
            && !is_revived_for(self.context.group, properties)
    }

    /// A record that no buffer would ever hold must not be pulled again for ever.
    #[cold]
    fn cut_record(&mut self, start: &[u8]) -> Ending {
        if let Ok(head) = RecordHead::parse(start)
            && head.body_len > self.effects.config.max_message_size
        {
            let defect = unpack::Defect::TooLarge(head.body_len).into();
            let _ = self.refuse(start, Properties::default(), &defect);
        }
        Ending::Cut
    }

    #[cold]
    fn refuse(
        &mut self,
        start: &[u8],
        properties: Properties<'_>,
        defect: &Defect,
    ) -> ControlFlow<Ending> {
        let Ok(head) = RecordHead::parse(start) else {
            return Break(Ending::Malformed);
        };
        let (policy, commit_log_offset) = (
            self.context.settings.undeliverable(),
            head.commit_log_offset,
        );
        self.machine.refuse(self.context, (&head, properties), self.effects, |effects, offset| {
            let queue = &effects.spec.queue;
            tracing::error!(%queue, offset, commit_log_offset, ?policy, "a record cannot be delivered: {defect}");
            effects.deliveries.counts().undeliverable += 1;
        })
    }
}
