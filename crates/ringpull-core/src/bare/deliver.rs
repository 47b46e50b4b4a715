//! The records of a pull's reply: each goes to the handler as its last byte arrives.

use core::ops::ControlFlow::{self, Break, Continue};

use super::engine::{Engine, Lent, ONE_PULL};
use super::receive::{Step, Window};
use super::{Defect, Event, Message, Outcome};
use crate::pull::{Disposition, Ending, Failure, Screening};
use crate::tables::Storage;
use crate::wire::{BatchEntries, Error, Properties, Record, RecordHead, Str, property, sys_flag};

/// A reply whose records are being read.
pub(super) struct Pulled {
    slot: u16,
    /// The slot may be given another queue before the reply ends.
    tenure: u32,
    /// A record too large to hold. Its body is passed over, and its tail comes next.
    oversized: Option<RecordHead>,
}

impl Pulled {
    pub(super) fn new(slot: u16, tenure: u32) -> Self {
        Self {
            slot,
            tenure,
            oversized: None,
        }
    }
}

impl<'o, S: Storage> Engine<'o, S> {
    #[inline(never)]
    pub(super) fn take_records(&mut self, window: Window<'_>, pulled: &mut Pulled) -> Step {
        let Some(mut lent) = self.lend_reader(pulled) else {
            return Step::Done;
        };
        match lent.read(window, &mut pulled.oversized) {
            Continue(count) => Step::Pass(count),
            Break(ending) => {
                self.end_records(pulled, ending);
                Step::Done
            }
        }
    }

    pub(super) fn end_records(&mut self, pulled: &Pulled, ending: Ending) {
        if let Some(lent) = &mut self.lend_reader(pulled) {
            lent.machine
                .end_reply(&lent.context, ending, &mut lent.effects);
        }
    }

    fn lend_reader(&mut self, pulled: &Pulled) -> Option<Lent<'_, 'o, S>> {
        self.lend_queue(pulled.slot)
            .filter(|lent| lent.machine.tenure() == pulled.tenure)
    }
}

/// The commit log offset that a message can be sent back by. That of a batch names all its entries.
fn own_log_offset(head: &RecordHead) -> Option<u64> {
    (!head.is_inner_batch()).then_some(head.commit_log_offset)
}

impl<'a, S: Storage> Lent<'a, '_, S> {
    /// Deals with the record at the front, and says how many bytes to pass over.
    fn read(
        &mut self,
        window: Window<'a>,
        oversized: &mut Option<RecordHead>,
    ) -> ControlFlow<Ending, usize> {
        if let Some(head) = *oversized {
            let properties = match head.parse_tail(window.bytes) {
                Ok(tail) => tail.properties,
                _ if head.tail_len() > window.capacity => Properties::default(),
                Err(Error::RecordTruncated) => return Continue(0),
                Err(_) => return Break(Ending::Malformed),
            };
            *oversized = None;
            self.refuse(&head, properties, Defect::TooLarge(head.size))?;
            return Continue(head.tail_len());
        }
        let head = match RecordHead::parse(window.bytes) {
            _ if window.remaining == 0 => return Break(Ending::Complete),
            Ok(head) if head.size <= window.remaining => head,
            Err(Error::RecordTruncated) if !window.is_last() => return Continue(0),
            _ => return Break(Ending::Malformed),
        };
        if head.size > window.capacity {
            *oversized = Some(head);
            return Continue(head.head_len + head.body_len);
        }
        if head.size > window.bytes.len() {
            return Continue(0);
        }
        let Ok(record) = Record::parse(window.bytes) else {
            return Break(Ending::Malformed);
        };
        self.unpack(&head, record)?;
        Continue(head.size)
    }

    fn unpack(&mut self, head: &RecordHead, record: Record<'a>) -> ControlFlow<Ending> {
        let entries = || BatchEntries::new(record.body());
        let defect = if !record.crc_is_valid() {
            Some(Defect::BadChecksum)
        } else if head.sys_flag & sys_flag::COMPRESSED != 0 {
            Some(Defect::Compressed)
        } else {
            let is_bad = head.is_inner_batch() && !matches!(entries().last(), Some(Ok(_)));
            is_bad.then_some(Defect::BadBatch)
        };
        if let Some(defect) = defect {
            return self.refuse(head, record.properties(), defect);
        }
        let mut message = Message {
            queue: self.effects.queue(),
            is_retry: *self.context.subscription.topic
                == *self.effects.group.identity().retry_topic,
            record,
            offset: head.queue_offset,
            flag: record.flag(),
            body: record.body(),
            properties: record.properties(),
        };
        if !head.is_inner_batch() {
            return self.deliver(head, &message);
        }
        for entry in entries().flatten() {
            (message.flag, message.body) = (entry.flag(), entry.body());
            message.properties = entry.properties();
            self.deliver(head, &message)?;
            message.offset += 1;
        }
        Continue(())
    }

    /// Whether the record at `offset` is new.
    fn screen(&mut self, offset: u64) -> ControlFlow<Ending, bool> {
        match self
            .machine
            .screen(&self.context, offset, &mut self.effects)
        {
            Screening::Take => Continue(true),
            Screening::Skip => Continue(false),
            Screening::Stop => Break(Ending::Cut),
        }
    }

    fn deliver(&mut self, head: &RecordHead, message: &Message<'a>) -> ControlFlow<Ending> {
        let (offset, tenure) = (message.offset, self.machine.tenure());
        let is_wanted = self.screen(offset)?
            && self
                .machine
                .admit(&self.context, offset, head.store_ms, message.properties);
        if !is_wanted {
            return Continue(());
        }
        let disposition = match self.effects.outside.handler.handle(message) {
            Outcome::Ack => {
                self.machine.handle_finished(tenure, offset..offset + 1);
                return Continue(());
            }
            Outcome::Retry => Disposition::Retry(0),
            Outcome::RetryAtLevel(level) => Disposition::Retry(level),
            Outcome::DeadLetter => Disposition::DeadLetter,
        };
        let failure = Failure {
            offset,
            commit_log_offset: own_log_offset(head),
            reconsume_times: head.reconsume_times,
            disposition,
            is_empty: message.body.is_empty(),
        };
        self.machine
            .handle_failure(&self.context, tenure, failure, &mut self.effects);
        // It goes back as a copy, and this is the last moment at which we have it.
        self.effects.in_hand = Some(*message);
        self.machine
            .poll(&self.context, ONE_PULL, &mut self.effects);
        Continue(())
    }

    fn refuse(
        &mut self,
        head: &RecordHead,
        properties: Properties<'_>,
        defect: Defect,
    ) -> ControlFlow<Ending> {
        let count = if head.is_inner_batch() {
            let count = properties.get_str(property::INNER_NUM).map(Str::from);
            count.and_then(|count| u32::try_from(count.number()?).ok())
        } else {
            Some(1)
        };
        // Without the count, nobody knows where the next record begins.
        let Some(count @ 1..) = count else {
            return Break(Ending::Malformed);
        };
        let end = head.queue_offset + u64::from(count);
        // A pull from inside a batch brings all of it.
        let cursor = self.machine.progress().map_or(0, |it| it.cursor());
        let offset = cursor.max(head.queue_offset).min(end - 1);
        if !self.screen(offset)? {
            return Continue(());
        }
        let queue = self.effects.queue();
        self.effects.outside.handler.report(Event::Undeliverable {
            queue,
            offset,
            defect,
        });
        let may_go_on = self
            .machine
            .refuse(&self.context, offset..end, own_log_offset(head));
        if may_go_on {
            Continue(())
        } else {
            Break(Ending::Cut)
        }
    }
}
