//! A broadcasting member's offsets, kept by a thread of their own so that no loop waits for a disk.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use ringpull_core::unstable::Unsent;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{Reply, Request};

use super::directory::OffsetDirectory;
use crate::base::error::Error;
use crate::base::queue::MessageQueue;
use crate::base::sync::lock;
use crate::mail::{ControlCommand, LoopCommand, Mailbox};
use crate::transport::address::split_host_port;

/// Beyond this, queues try again a little later.
const WAITING_QUESTIONS: usize = 4096;
/// The longest host name, and a port.
const ADDRESS_BYTES_MAX: usize = 260;

/// Who gets the answer to a question.
pub(crate) enum Asker {
    Loop(Arc<Mailbox<LoopCommand>>),
    Control(Arc<Mailbox<ControlCommand>>),
}

enum Ask {
    Offset,
    /// Whether any queue of the topic has an offset.
    AnyOffset,
    Commit(u64),
}

struct Question {
    queue: MessageQueue,
    opaque: i32,
    ask: Ask,
    asker: Asker,
}

impl Question {
    /// Answers as a broker does. `failure` is why the offsets could not be saved.
    fn answer(self, offset: Option<u64>, has_topic: bool, failure: Option<&str>) {
        let code = match (self.ask, failure) {
            (Ask::Commit(_), Some(_)) => response::SYSTEM_ERROR,
            (Ask::AnyOffset, _) if has_topic => response::SUCCESS,
            _ => offset.map_or(response::OFFSET_NOT_FOUND, |_| response::SUCCESS),
        };
        let reply = Reply {
            code,
            offset,
            ..Reply::default()
        };
        match self.asker {
            Asker::Loop(mailbox) => {
                let remark = failure.unwrap_or_default().to_owned();
                mailbox.post(LoopCommand::Stored(self.opaque, reply, remark));
            }
            Asker::Control(mailbox) => mailbox.post(ControlCommand::Stored(self.opaque, reply)),
        }
    }
}

/// The last address of each broker's replicas, by which the cluster's file is recognised.
type Brokers = Arc<Mutex<BTreeMap<(u16, u8), String>>>;

/// The engines' end of the store.
#[derive(Clone)]
pub(crate) struct OffsetStore {
    /// `None` ends the thread.
    sender: SyncSender<Option<Question>>,
    brokers: Brokers,
}

/// The end of the store that its thread serves.
pub(crate) struct Questions {
    receiver: Receiver<Option<Question>>,
    brokers: Brokers,
}

impl OffsetStore {
    pub(crate) fn new() -> (Self, Questions) {
        let ((sender, receiver), brokers) = (sync_channel(WAITING_QUESTIONS), Brokers::default());
        let questions = Questions {
            receiver,
            brokers: brokers.clone(),
        };
        (Self { sender, brokers }, questions)
    }

    /// Call it for each address of a route, before that route's queues are assigned.
    pub(crate) fn note_broker(&self, broker: u16, replica: u8, address: &str) {
        if address.len() <= ADDRESS_BYTES_MAX && split_host_port(address).is_ok() {
            lock(&self.brokers).insert((broker, replica), address.to_owned());
        }
    }

    pub(crate) fn ask(
        &self,
        queue: &MessageQueue,
        opaque: i32,
        request: &Request<'_>,
        asker: Asker,
    ) -> Result<(), Unsent> {
        let ask = match *request {
            Request::Commit { offset, .. } => Ask::Commit(offset),
            Request::ConsumeTimeSpan { .. } => Ask::AnyOffset,
            _ => Ask::Offset,
        };
        let question = Question {
            queue: queue.clone(),
            opaque,
            ask,
            asker,
        };
        self.sender.try_send(Some(question)).map_err(|_| Unsent)
    }

    pub(crate) fn close(&self) {
        // If it is full the disk hangs, and the thread cannot be ended anyway.
        let _ = self.sender.try_send(None);
    }
}

impl Questions {
    /// Answers what is waiting from a table, as [`Questions::serve`] does from a file.
    #[cfg(feature = "testing")]
    pub(crate) fn answer(&self, offsets: &mut BTreeMap<MessageQueue, u64>) {
        for question in self.receiver.try_iter().flatten() {
            if let Ask::Commit(offset) = question.ask {
                offsets.insert(question.queue.clone(), offset);
            }
            let offset = offsets.get(&question.queue).copied();
            let has_topic = offsets
                .keys()
                .any(|queue| queue.topic() == question.queue.topic());
            question.answer(offset, has_topic, None);
        }
    }

    /// One save answers every commit that came in during the one before it.
    pub(crate) fn serve(self, mut offsets: OffsetDirectory) -> Result<(), Error> {
        while let Ok(first @ Some(_)) = self.receiver.recv() {
            let brokers = Vec::from_iter(lock(&self.brokers).values().cloned());
            let file = offsets.file(&brokers)?;
            let round: Vec<_> = std::iter::once(first)
                .chain(self.receiver.try_iter().take(WAITING_QUESTIONS))
                .collect();
            for Question { queue, ask, .. } in round.iter().flatten() {
                if let Ask::Commit(offset) = *ask {
                    file.set(queue.wire_topic(), queue.broker(), queue.id(), offset);
                }
            }
            let failure = file.save().err().map(|error| error.to_string());
            for question in round {
                let Some(question) = question else {
                    return Ok(());
                };
                let (queue, topic) = (&question.queue, question.queue.wire_topic());
                let offset = file.get(topic, queue.broker(), queue.id());
                let has_topic = file.has_topic(topic);
                question.answer(offset, has_topic, failure.as_deref());
            }
        }
        Ok(())
    }
}
