//! The position in the POP retry topic, which members pull while their group does not pop.
//!
//! Those pulls are never held, so they can leave a gap but no haunt. No survey covers the topic, so it
//! is rewound to its stored offset unseen, and a member that leaves commits the end of its last pop.

use crate::pop::caller::is_refusal;
use crate::wire::code::response;
use crate::wire::pop::{Mark, PopReply, PopRequest, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Pop {
    start: u64,
    end: u64,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Asks whether the group has an offset in the topic of this form.
    Find(Mark),
    Rewind(Mark, u64),
    /// Asks whether our last pop is still the group's last.
    Check(Mark, Pop),
    Commit(Mark, u64),
}

#[derive(Default)]
pub(super) struct RetryPosition {
    step: Option<Step>,
    taken: Option<(Mark, Pop)>,
}

impl RetryPosition {
    pub(super) fn rewind(&mut self) {
        self.step = Some(Step::Find(Mark::Retry));
    }

    pub(super) fn is_rewinding(&self) -> bool {
        matches!(self.step, Some(Step::Find(_) | Step::Rewind(..)))
    }

    pub(super) fn is_busy(&self) -> bool {
        self.step.is_some()
    }

    pub(super) fn note_taken(&mut self, mark: Mark, start: u64, end: u64) {
        let pop = Pop { start, end };
        if self.taken.is_none_or(|last| last.0 != mark || last.1 < pop) {
            self.taken = Some((mark, pop));
        }
    }

    pub(super) fn leave(&mut self) {
        if let Some((mark, pop)) = self.taken.take_if(|_| self.step.is_none()) {
            self.step = Some(Step::Check(mark, pop));
        }
    }

    pub(super) fn request<'a>(&self, source: Source<'a>) -> Option<PopRequest<'a>> {
        Some(match self.step? {
            Step::Find(mark) | Step::Check(mark, _) => PopRequest::RetryOffset { source, mark },
            Step::Rewind(mark, to) => PopRequest::Rewind {
                source,
                mark,
                queue_id: 0,
                to,
            },
            Step::Commit(mark, offset) => PopRequest::RetryCommit {
                source,
                mark,
                offset,
            },
        })
    }

    /// Returns `None` if the question must be asked again. A refusal is an answer: where the topic is
    /// missing or forbidden, nobody has pulled it.
    pub(super) fn answered(&mut self, reply: &PopReply) -> Option<()> {
        if reply.plain.code != response::SUCCESS && !is_refusal(Some(reply)) {
            return None;
        }
        self.step = match (self.step?, reply.plain.found_offset()) {
            (Step::Find(mark), Some(stored)) => Some(Step::Rewind(mark, stored)),
            (Step::Find(Mark::Retry) | Step::Rewind(Mark::Retry, _), _) => {
                Some(Step::Find(Mark::RetryV2))
            }
            (Step::Check(mark, pop), Some(stored)) if stored == pop.start => {
                Some(Step::Commit(mark, pop.end))
            }
            _ => None,
        };
        Some(())
    }
}
