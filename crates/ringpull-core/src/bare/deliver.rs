//! The records of a pull's reply: each goes to the handler as its last byte arrives.

use core::ops::ControlFlow::{self, Break, Continue};

use super::engine::{Engine, Lent, ONE_PULL};
use super::receive::{Step, Window};
use super::{Defect, Event, Message, Outcome};
use crate::pull::unpack::{self, Unpacked};
use crate::pull::{Disposition, Ending, Failure};
use crate::tables::Storage;
use crate::wire::{Error, Properties, Record, RecordHead};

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
        let unpacked = match unpack::check(record, usize::MAX) {
            Ok(None) => unpack::messages(record, record.body()).map_err(|_| Defect::BadBatch),
            Err(unpack::Defect::Checksum) => Err(Defect::BadChecksum),
            _ => Err(Defect::Compressed),
        };
        match unpacked {
            Ok(mut messages) => {
                messages.try_for_each(|message| self.deliver(head, record, &message))
            }
            Err(defect) => self.refuse(head, record.properties(), defect),
        }
    }

    fn deliver(
        &mut self,
        head: &RecordHead,
        record: Record<'a>,
        unpacked: &Unpacked<'a>,
    ) -> ControlFlow<Ending> {
        let (offset, tenure) = (unpacked.offset, self.machine.tenure());
        if !self
            .machine
            .admit(&self.context, unpacked, &mut self.effects)?
        {
            return Continue(());
        }
        let message = Message {
            queue: self.effects.queue(),
            is_retry: self.context.subscription.topic == self.context.retry_topic,
            record,
            offset,
            flag: unpacked.flag,
            body: unpacked.body,
            properties: unpacked.properties,
        };
        let disposition = match self.effects.outside.handler.handle(&message) {
            Outcome::Ack => {
                self.machine.handle_finished(tenure, offset..offset + 1);
                return Continue(());
            }
            Outcome::Retry => Disposition::Retry(0),
            Outcome::RetryAtLevel(level) => Disposition::Retry(level),
            Outcome::DeadLetter => Disposition::DeadLetter,
        };
        let failure = Failure {
            body_bytes: message.body.len() as u32,
            ..Failure::new(head, offset, disposition)
        };
        self.machine
            .handle_failure(&self.context, tenure, failure, &mut self.effects);
        // It goes back as a copy, and this is the last moment at which we have it.
        self.effects.in_hand = Some(message);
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
        let queue = self.effects.queue();
        self.machine.refuse(
            &self.context,
            (head, properties),
            &mut self.effects,
            |effects, offset| {
                effects.outside.handler.report(Event::Undeliverable {
                    queue,
                    offset,
                    defect,
                })
            },
        )
    }
}
