//! A broadcasting member's offsets, kept by a thread of their own so that no loop waits for a disk.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use ringpull_core::machine::Unsent;
use ringpull_core::wire::{Reply, Request, code::response};

use crate::handoff::Mailbox;
use crate::offset_file::OffsetFile;
use crate::pull_loop::Command;
use crate::{Error, MessageQueue};

/// Beyond this, queues try again a little later.
const WAITING_QUESTIONS: usize = 4096;

struct Question {
    queue: MessageQueue,
    opaque: i32,
    /// The offset to store, or `None` to ask for the stored one.
    commit: Option<u64>,
    reply_to: Arc<Mailbox<Command>>,
}

/// `None` ends the thread.
pub(crate) struct OffsetStore(SyncSender<Option<Question>>);

pub(crate) struct Questions(Receiver<Option<Question>>);

impl OffsetStore {
    pub(crate) fn new() -> (Self, Questions) {
        let (sender, receiver) = sync_channel(WAITING_QUESTIONS);
        (Self(sender), Questions(receiver))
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
        self.0.try_send(Some(question)).map_err(|_| Unsent)
    }

    pub(crate) fn close(&self) {
        // If it is full the disk hangs, and the thread cannot be ended anyway.
        let _ = self.0.try_send(None);
    }
}

impl Questions {
    /// Answers what is waiting from a table, as [`Questions::serve`] does from a file.
    #[cfg(feature = "simulation")]
    pub(crate) fn answer(&self, offsets: &mut std::collections::BTreeMap<MessageQueue, u64>) {
        for question in self.0.try_iter().flatten() {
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
    pub(crate) fn serve(self, mut file: OffsetFile) -> Result<(), Error> {
        while let Ok(first) = self.0.recv() {
            let round: Vec<_> = std::iter::once(first)
                .chain(self.0.try_iter().take(WAITING_QUESTIONS))
                .collect();
            let mut has_changed = false;
            for Question { queue, commit, .. } in round.iter().flatten() {
                if let Some(offset) = *commit {
                    file.set(queue.wire_topic(), queue.broker(), queue.id(), offset);
                    has_changed = true;
                }
            }
            let failure = has_changed
                .then(|| file.save().err())
                .flatten()
                .map(|error| error.to_string());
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
