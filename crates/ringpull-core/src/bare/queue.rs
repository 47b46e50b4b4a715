//! Calls into one queue's machine. Each record goes to the handler as its last byte arrives.

use core::ops::ControlFlow::{self, Break, Continue};

use super::buffer::Window;
use super::expand::Expansion;
use super::queue_effects::QueueEffects;
use super::{Defect, Event, Message, Outcome};
use crate::assignment::Notice;
use crate::call::Millis;
use crate::pull::unpack::{self, Unpacked};
use crate::pull::{Allowance, Body, Context, Disposition, Effects, Ending, Failure, Queue};
use crate::tables::Storage;
use crate::wire::{Error, Facts, Properties, Record, RecordHead, Reply};

/// A second pull's reply could arrive before the first's, and there is no memory to hold it.
const ONE_PULL: Allowance = Allowance::Pulls(1);

/// A queue's machine, with the context and the effects that a call to it needs.
pub(super) struct QueueDriver<'a, 'o, S: Storage> {
    machine: &'a mut Queue<S>,
    context: Context<'a>,
    effects: QueueEffects<'a, 'o, S>,
}

impl<'a, 'o, S: Storage> QueueDriver<'a, 'o, S> {
    pub(super) fn new(
        machine: &'a mut Queue<S>,
        context: Context<'a>,
        effects: QueueEffects<'a, 'o, S>,
    ) -> Self {
        Self {
            machine,
            context,
            effects,
        }
    }

    pub(super) fn tenure(&self) -> u32 {
        self.machine.tenure()
    }

    pub(super) fn poll(&mut self) -> Millis {
        let allowance = match self.effects.is_quiet() {
            true => ONE_PULL,
            false => Allowance::NoMemory,
        };
        self.machine
            .poll(&self.context, allowance, &mut self.effects)
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        self.machine.handle_notice(notice, &mut self.effects);
    }

    pub(super) fn release(&mut self) {
        let deadline = self.context.now + self.context.settings.tuning().drain_timeout_ms;
        self.machine
            .handle_release(deadline, false, &mut self.effects);
    }

    pub(super) fn handle_reply(&mut self, opaque: i32, reply: &Reply) -> Body {
        self.machine
            .handle_reply(&self.context, opaque, reply, &mut self.effects)
    }

    pub(super) fn handle_facts(&mut self, opaque: i32, facts: Option<Facts>) {
        self.machine
            .handle_facts(&self.context, opaque, facts, &mut self.effects);
    }

    pub(super) fn handle_first_record(&mut self, opaque: i32, head: &RecordHead) {
        self.machine
            .handle_first_record(self.context.now, opaque, head, &mut self.effects);
    }

    pub(super) fn end_reply(&mut self, ending: Ending) {
        self.machine
            .end_reply(&self.context, ending, &mut self.effects);
    }

    /// Deals with the record at the front, and says how many bytes to pass over. Zero waits for more.
    ///
    /// A record that exceeds the buffer is read in two calls: the first notes its head in `oversized` and
    /// passes over its body, and the second reads its properties.
    pub(super) fn read_record(
        &mut self,
        window: Window<'a>,
        oversized: &mut Option<RecordHead>,
        expansion: Option<Expansion<'a>>,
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
            // Messages behind one that awaits its answer are pulled again afterwards.
            _ if !self.effects.is_quiet() => return Break(Ending::Cut),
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
        self.unpack(&head, record, expansion)?;
        Continue(head.size)
    }

    fn unpack(
        &mut self,
        head: &RecordHead,
        record: Record<'a>,
        expansion: Option<Expansion<'a>>,
    ) -> ControlFlow<Ending> {
        let body = match (unpack::check(record, usize::MAX), expansion) {
            (Ok(None), _) => Ok(record.body()),
            (Ok(Some(codec)), Some(expansion)) => expansion.expand(codec, record.body()),
            (Err(unpack::Defect::Checksum), _) => Err(Defect::BadChecksum),
            _ => Err(Defect::Compressed),
        };
        let unpacked =
            body.and_then(|body| unpack::messages(record, body).or(Err(Defect::BadBatch)));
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
            ticket: self.effects.ticket(tenure, offset),
            flag: unpacked.flag,
            body: unpacked.body,
            properties: unpacked.properties,
        };
        let failure = Failure {
            body_bytes: message.body.len() as u32,
            ..Failure::new(head, offset, Disposition::Release)
        };
        let outcome = self.effects.handle(&message);
        if outcome == Outcome::Later {
            self.effects.await_answer(failure);
            return Break(Ending::Cut);
        }
        self.conclude(failure, outcome);
        if outcome != Outcome::Ack {
            // The next record overwrites this one in the receive buffer, so its retry copy must go out now.
            let effects = &mut self.effects.holding(&message);
            self.machine.poll(&self.context, ONE_PULL, effects);
        }
        Continue(())
    }

    /// Applies a late answer, or its time-out, if one is due. The message is gone by now, so a broker makes its copy.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn conclude_late(&mut self) {
        let Some((failure, outcome)) = self.effects.take_answer() else {
            return;
        };
        if outcome == Outcome::Later {
            let queue = self.effects.queue();
            let event = Event::warning_at("no answer in time; retrying", queue, failure.offset);
            self.effects.tell(event);
        }
        self.conclude(failure, outcome);
    }

    /// Tells the machine what became of the message that `failure` describes.
    fn conclude(&mut self, mut failure: Failure, outcome: Outcome) {
        let (offset, tenure) = (failure.offset, self.machine.tenure());
        failure.disposition = match outcome {
            Outcome::Ack => return self.machine.handle_finished(tenure, offset..offset + 1),
            Outcome::Retry | Outcome::Later => Disposition::Retry(0),
            Outcome::RetryAtLevel(level) => Disposition::Retry(level),
            Outcome::DeadLetter => Disposition::DeadLetter,
        };
        self.machine
            .handle_failure(&self.context, tenure, failure, &mut self.effects);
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
                effects.tell(Event::Undeliverable {
                    queue,
                    offset,
                    defect,
                })
            },
        )
    }
}
