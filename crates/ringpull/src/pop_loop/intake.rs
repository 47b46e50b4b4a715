//! From a pop's reply to deliveries: checked against its header, and split by queue.

use std::ops::Range;

use ringpull_core::unstable::pop::{Admitted, Context, Grant, Place, Popper};
use ringpull_core::unstable::pull::unpack;
use ringpull_core::unstable::wire::pop::Item;
use ringpull_core::unstable::wire::{Layout, Record, RecordHead};
use ringpull_core::unstable::{Host, wire};

use super::effects::PopEffects;
use super::links::Frame;
use crate::handoff::body::{Defect, checked_body};
use crate::handoff::reply::{Entry, SharedReply, Span};
use crate::memory::buffers::Unshared;

/// A small reply can expand to gigabytes. What lies beyond this is handed back.
const DECOMPRESSED_PER_REPLY: usize = 4 * 1024 * 1024;

pub(super) struct Intake<'a, 'b, 'c> {
    pub(super) machine: &'a mut Popper<Host>,
    pub(super) context: &'a Context<'a>,
    pub(super) effects: &'a mut PopEffects<'b, 'c>,
}

impl Intake<'_, '_, '_> {
    pub(super) fn accept(&mut self, grant: Grant, mut frame: Frame) {
        let (mut whole, is_cut, mut at) = (frame.records.take(), frame.is_cut(), 0);
        let messages = frame.reply.messages();
        self.machine.note_size(frame.sent_bytes, messages);
        for item in frame.reply.items() {
            let admitted = (self.machine).admit(self.context, (grant, &item), self.effects);
            let count = item.offsets.iter().len();
            // A batch of deliveries is of one queue. Behind a backlog, so is nearly every reply.
            let records = match &whole {
                Some(_) if count == messages as usize => whole.take(),
                Some(whole) => Some(self.copy_records(whole.get(), &mut at, count)),
                None => None,
            };
            match records {
                Some(records) if admitted.is_wanted => {
                    self.deliver(records, &item, &admitted, is_cut)
                }
                unwanted => {
                    self.machine.hand_back(admitted.first_sequence..u64::MAX);
                    unwanted
                        .into_iter()
                        .for_each(|it| self.effects.lent.buffers.put(it));
                }
            }
        }
        whole
            .into_iter()
            .for_each(|it| self.effects.lent.buffers.put(it));
    }

    /// Copies the next `count` records from `at` on, or all the rest if they do not parse.
    fn copy_records(
        &mut self,
        whole: &SharedReply,
        at: &mut usize,
        count: usize,
    ) -> Unshared<SharedReply> {
        let (bytes, start) = (&whole.buffer[..whole.filled], *at);
        for _ in 0..count {
            let size = RecordHead::parse(&bytes[*at..]).map_or(bytes.len(), |head| head.size);
            *at = bytes.len().min(*at + size);
        }
        let mut copy = self.effects.lent.buffers.take_replacement(*at - start);
        let reply = copy.get_mut();
        reply.filled = *at - start;
        reply.buffer[..reply.filled].copy_from_slice(&bytes[start..*at]);
        copy
    }

    fn deliver(
        &mut self,
        mut records: Unshared<SharedReply>,
        item: &Item,
        admitted: &Admitted,
        is_cut: bool,
    ) {
        let (reply, place) = (records.get_mut(), Place::of(&item.receipt));
        reply.offset_shift = item.offsets.first().wrapping_sub(admitted.first_sequence);
        if let Err(first) = self.index(reply, item, &admitted.repeats, is_cut) {
            self.machine.hand_back(first..u64::MAX);
        }
        if !reply.decompressed.is_empty() {
            let bytes = reply.filled + reply.decompressed.len();
            self.machine.note_size(bytes, reply.entries.len() as u32);
        }
        match self
            .effects
            .queues
            .get_mut(&place)
            .filter(|_| !reply.entries.is_empty())
        {
            Some(queue) => queue.add(records, self.effects.lent),
            None => self.effects.lent.buffers.put(records),
        }
    }

    /// Fills the reply's index. An error is the sequence number from which on nothing could be read.
    fn index(
        &mut self,
        reply: &mut SharedReply,
        item: &Item,
        repeats: &Range<u64>,
        is_cut: bool,
    ) -> Result<(), u64> {
        let (context, place) = (self.context, Place::of(&item.receipt));
        let (limit, mut at) = (self.effects.parts.config.max_message_size, 0);
        for offset in item.offsets.iter() {
            let sequence = offset.wrapping_sub(reply.offset_shift);
            let (rest, expanded) = (&reply.buffer[at..reply.filled], reply.decompressed.len());
            let headroom = || self.effects.lent.buffers.budget().headroom();
            if expanded > 0 && expanded >= DECOMPRESSED_PER_REPLY.min(headroom()) {
                return Err(sequence);
            }
            let record = match Record::parse(rest) {
                Ok(it) if (it.queue_id(), it.queue_offset()) == (item.receipt.queue_id, offset) => {
                    it
                }
                // A record that no buffer would ever hold must not come again for ever.
                Err(wire::Error::RecordTruncated) if is_cut => {
                    if let Some(head) = RecordHead::parse(rest)
                        .ok()
                        .filter(|it| it.body_len > limit)
                    {
                        let defect = unpack::Defect::TooLarge(head.body_len).into();
                        self.refuse((place, sequence), rest, &defect);
                    }
                    return Err(sequence);
                }
                other => {
                    let wrong = |_| format!("the record at offset {offset} is another");
                    self.effects.parts.detail = other.map_or_else(|it| it.to_string(), wrong);
                    self.machine.handle_bad_records(context, self.effects);
                    return Err(sequence);
                }
            };
            let record_at = at;
            at += record.size();
            if repeats.contains(&offset)
                || !Popper::<Host>::is_for_us(context, place, record.properties())
            {
                self.machine.discard(sequence, context.now);
                continue;
            }
            let decompressor = &mut *self.effects.lent.decompressor;
            let body = match record.is_inner_batch() {
                true => Err(Defect::Batch),
                false => checked_body(
                    record,
                    record_at,
                    limit,
                    decompressor,
                    &mut reply.decompressed,
                ),
            };
            match body {
                Ok(body) => {
                    let properties =
                        Span::new(record_at, Layout::of(record).properties_range(), false);
                    let parts = (record.flag(), body, properties);
                    reply
                        .entries
                        .push(Entry::new(sequence, record, record_at, parts));
                }
                Err(defect) => {
                    self.refuse((place, sequence), rest, &defect);
                    if self.machine.is_halted() {
                        return Err(sequence);
                    }
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, (place, sequence): (Place, u64), start: &[u8], defect: &Defect) {
        let (Ok(head), Some(popped)) = (
            RecordHead::parse(start),
            self.effects.queues.get_mut(&place),
        ) else {
            return self.machine.hand_back(sequence..sequence + 1);
        };
        let (queue, policy) = (&popped.spec.queue, self.context.settings.undeliverable());
        let (offset, commit_log_offset) = (head.queue_offset, head.commit_log_offset);
        tracing::error!(%queue, offset, commit_log_offset, ?policy, "a record cannot be delivered: {defect}");
        popped.counts.undeliverable += 1;
        self.machine.refuse(self.context, sequence, &head);
    }
}
