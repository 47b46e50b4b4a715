//! A broadcasting member's offsets, kept by a thread of their own so that no loop waits for a disk.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use ringpull_core::machine::Unsent;
use ringpull_core::wire::{Reply, Request, code::response};

use crate::address::split_host_port;
use crate::handoff::Mailbox;
use crate::offset_file::OffsetDirectory;
use crate::pull_loop::Command;
use crate::shared::lock;
use crate::{Error, MessageQueue};

/// Beyond this, queues try again a little later.
const WAITING_QUESTIONS: usize = 4096;
/// The longest host name, and a port.
const ADDRESS_BYTES_MAX: usize = 260;

struct Question {
    queue: MessageQueue,
    opaque: i32,
    /// The offset to store, or `None` to ask for the stored one.
    commit: Option<u64>,
    reply_to: Arc<Mailbox<Command>>,
}

/// The last address of each broker's replicas, by which the cluster's file is recognised.
type Brokers = Arc<Mutex<BTreeMap<(u16, u8), String>>>;

pub(crate) struct OffsetStore {
    /// `None` ends the thread.
    sender: SyncSender<Option<Question>>,
    brokers: Brokers,
}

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
        reply_to: &Arc<Mailbox<Command>>,
    ) -> Result<(), Unsent> {
        let commit = if let Request::Commit { offset, .. } = *request {
            Some(offset)
        } else {
            None
        };
        let question = Question {
            queue: queue.clone(),
            opaque,
            commit,
            reply_to: reply_to.clone(),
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
    #[cfg(feature = "simulation")]
    pub(crate) fn answer(&self, offsets: &mut BTreeMap<MessageQueue, u64>) {
        for question in self.receiver.try_iter().flatten() {
            offsets.extend(question.commit.map(|at| (question.queue.clone(), at)));
            let offset = offsets.get(&question.queue).copied();
            let code = offset.map_or(response::OFFSET_NOT_FOUND, |_| response::SUCCESS);
            question.reply_to.post(Command::Stored {
                opaque: question.opaque,
                reply: Reply {
                    code,
                    offset,
                    ..Reply::default()
                },
                detail: String::new(),
            });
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
            for Question { queue, commit, .. } in round.iter().flatten() {
                if let Some(offset) = *commit {
                    file.set(queue.wire_topic(), queue.broker(), queue.id(), offset);
                }
            }
            let failure = file.save().err().map(|error| error.to_string());
            for question in round {
                let Some(Question {
                    queue,
                    opaque,
                    commit,
                    reply_to,
                }) = question
                else {
                    return Ok(());
                };
                let offset = file.get(queue.wire_topic(), queue.broker(), queue.id());
                let code = match (commit, &failure, offset) {
                    (Some(_), Some(_), _) => response::SYSTEM_ERROR,
                    (_, _, None) => response::OFFSET_NOT_FOUND,
                    _ => response::SUCCESS,
                };
                let (reply, detail) = (
                    Reply {
                        code,
                        offset,
                        ..Reply::default()
                    },
                    failure.clone().unwrap_or_default(),
                );
                reply_to.post(Command::Stored {
                    opaque,
                    reply,
                    detail,
                });
            }
        }
        Ok(())
    }
}
