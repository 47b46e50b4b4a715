//! Letting a test decide what becomes of a request.

use std::{collections::BTreeMap, sync::mpsc::Sender, time::Duration};

use super::Server;
use crate::model::{ConnectionId, Frame, ServerId};

/// What to do with a request.
#[derive(Clone, Debug)]
pub enum Action {
    /// Handle it as usual.
    Pass,
    /// Answer with this frame instead. Its `opaque` and response flag are filled in.
    Reply(Frame),
    /// Write these bytes instead.
    Raw(Vec<u8>),
    /// Ignore it.
    Drop,
    /// Handle it, but lose the reply.
    DropReply,
    /// Handle it later, if its connection is still open.
    Delay(Duration),
    /// Close its connection.
    Close,
}

type Interceptor = Box<dyn FnMut(ServerId, &Frame) -> Action + Send>;

#[derive(Default)]
pub(crate) struct Script {
    /// Each applies to one request with its code, ahead of `always`.
    pub once: Vec<(i32, Action)>,
    pub always: Option<Interceptor>,
    /// Who waits for a client's reply, by the `opaque` of the question.
    pub questions: BTreeMap<i32, Sender<Frame>>,
    pub questions_asked: i32,
    /// Sorted by due time.
    delayed: Vec<(u64, ConnectionId, Frame)>,
}

impl Script {
    pub(super) fn next_deadline(&self) -> Option<u64> {
        self.delayed.first().map(|(due_ms, ..)| *due_ms)
    }

    fn decide(&mut self, server: ServerId, request: &Frame) -> Action {
        let once = self.once.iter().position(|(code, _)| *code == request.code);
        match (once, &mut self.always) {
            (Some(index), _) => self.once.remove(index).1,
            (None, Some(always)) => always(server, request),
            (None, None) => Action::Pass,
        }
    }
}

impl Server {
    pub(super) fn dispatch(&mut self, from: ConnectionId, frame: Frame, now_ms: u64) {
        let Some(server) = self.model.server_of(from) else {
            return;
        };
        if frame.is_response() {
            if let Some(asker) = self.script.questions.remove(&frame.opaque) {
                // The asker may have stopped waiting.
                let _ = asker.send(frame);
            } else {
                self.model.pass_back(frame, now_ms);
            }
            return;
        }
        self.model.count(frame.code);
        match self.script.decide(server, &frame) {
            Action::Pass => self.model.handle(from, &frame, now_ms),
            Action::DropReply => self.model.handle(from, &frame.oneway(), now_ms),
            Action::Reply(reply) => self.model.send(from, reply.answering(frame.opaque), now_ms),
            Action::Raw(bytes) => self.queue(from, bytes),
            Action::Drop => {}
            Action::Close => self.model.cut(from, now_ms),
            Action::Delay(delay) => {
                let due_ms = now_ms.saturating_add(crate::millis(delay));
                let delayed = &mut self.script.delayed;
                let index = delayed.partition_point(|(other_ms, ..)| *other_ms <= due_ms);
                delayed.insert(index, (due_ms, from, frame));
            }
        }
    }

    pub(super) fn release_delayed(&mut self, now_ms: u64) {
        let delayed = &mut self.script.delayed;
        let due = delayed.partition_point(|(due_ms, ..)| *due_ms <= now_ms);
        for (_, from, request) in delayed.drain(..due) {
            self.model.handle(from, &request, now_ms);
        }
    }
}
