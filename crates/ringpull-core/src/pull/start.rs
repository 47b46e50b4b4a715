//! Finding the offset at which a tenure starts.
//!
//! ```text
//! Stored ─ none, and a start time ──────────────→ End → ByTime
//!    └─ 0 from a 4.9 broker → Oldest → TimeSpan ──┘
//! Since: after the queue was replaced
//! ```

use super::caller::{Caller, Server, code_of};
use super::effects::{Context, Effects, Event, Operation};
use crate::call::{Exchange, MASTER, Millis, Wake};
use crate::options::Stall;
use crate::storage::reset;
use crate::wire::code::response;
use crate::wire::{HAS_OS, Reply, Request};

/// After this many failed searches, a queue that was replaced is read from its oldest message.
const MAX_FAILED_SEARCHES: u8 = 3;

/// The next question on the way to a start offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Question {
    /// The group's offset. Without one the queue starts at `time_ms`, or at its oldest message.
    Stored {
        time_ms: Option<i64>,
    },
    /// A 4.9 broker answers 0 for a group without an offset, while the queue has its first message.
    /// This asks whether it has.
    Oldest {
        time_ms: i64,
    },
    /// It has, so only the group's time spans tell whether that 0 is stored.
    TimeSpan {
        time_ms: i64,
    },
    End {
        time_ms: i64,
    },
    ByTime(Cutoff),
    /// The first record since `time_ms`, or `at_most` if that is lower.
    Since {
        time_ms: i64,
        at_most: u64,
    },
}

/// The records that a start by time does not want: those below `end` that are older than `time_ms`.
///
/// A 4.9 broker's search gives the nearest record or any of several in one millisecond, and that of
/// a batched queue never passes the newest batch. So the search is for just before the time, and we
/// drop what is too old. A time in the future drops nothing that arrives after the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cutoff {
    pub(super) time_ms: i64,
    pub(super) end: u64,
}

/// The search for a start at `time_ms`. See [`Cutoff`].
#[inline(always)]
pub(super) fn search_before<'a>(time_ms: i64, context: &Context<'a>) -> Request<'a> {
    Request::SearchOffset {
        topic: context.subscription.topic,
        queue_id: context.queue_id,
        time_ms: time_ms.saturating_sub(1).max(0),
    }
}

/// Where a tenure starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// At the offset that this server holds.
    Stored { offset: u64, holder: Server },
    /// At an offset that is not stored yet, or may not be.
    Unsaved { offset: u64, cutoff: Cutoff },
}

impl Start {
    pub(super) fn offset(self) -> u64 {
        let (Self::Stored { offset, .. } | Self::Unsaved { offset, .. }) = self;
        offset
    }

    pub(super) fn unsaved(offset: u64) -> Self {
        let cutoff = Cutoff::default();
        Self::Unsaved { offset, cutoff }
    }
}

/// The search for a start offset, if one is under way.
#[derive(Default)]
pub(super) struct Search {
    pub(super) exchange: Exchange<Server>,
    question: Option<Question>,
    /// The code that the last question was refused with, if it was answered at all.
    refusal: Option<i32>,
    heard_at: Millis,
}

impl Search {
    /// Looks for the group's offset, from `not_before` on.
    pub(super) fn for_stored(time_ms: Option<i64>, not_before: Millis) -> Self {
        let mut search = Self::asking(Question::Stored { time_ms });
        search.exchange.succeed(not_before);
        search
    }

    /// Looks for the first record stored since `time_ms`, but not above `at_most`.
    pub(super) fn since(time_ms: i64, at_most: u64) -> Self {
        Self::asking(Question::Since { time_ms, at_most })
    }

    fn asking(question: Question) -> Self {
        Self {
            question: Some(question),
            ..Self::default()
        }
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.question.is_some()
    }

    /// When the group's offset was as the search found it. This outlasts the search.
    pub(super) fn heard_at(&self) -> Millis {
        self.heard_at
    }

    /// Why the last question was not answered.
    pub(super) fn stall(&self) -> Option<Stall> {
        let is_failing = self.exchange.is_failing();
        is_failing.then(|| Stall::of_code(self.refusal))
    }

    pub(super) fn poll(&mut self, caller: &mut Caller<'_, impl Effects>, wake: &mut Wake) {
        let Some(question) = self.question.filter(|_| self.exchange.is_ready(wake)) else {
            return;
        };
        let context = caller.context;
        let (group, topic, queue_id) =
            (context.group, context.subscription.topic, context.queue_id);
        let request = match question {
            Question::Stored { .. } => context.query_offset(),
            Question::Oldest { .. } => Request::MinOffset { topic, queue_id },
            Question::TimeSpan { .. } => Request::ConsumeTimeSpan { topic, group },
            Question::End { .. } => Request::MaxOffset { topic, queue_id },
            Question::ByTime(Cutoff { time_ms, .. }) | Question::Since { time_ms, .. } => {
                search_before(time_ms, context)
            }
        };
        let server = match question {
            Question::Stored { .. } if context.settings.is_broadcast() => Server::LocalStore,
            // A slave's copy is older, so a master that is merely slow is waited for.
            _ => Server::Replica(context.replicas.lowest().unwrap_or(MASTER)),
        };
        self.exchange.begin(caller.call(server, &request));
    }

    /// Whether the reply has a body that [`Search::time_span_arrived`] needs.
    pub(super) fn needs_body(&self, reply: Option<&Reply>) -> bool {
        matches!(self.question, Some(Question::TimeSpan { .. }))
            && code_of(reply) == Some(response::SUCCESS)
    }

    /// `lacks_offset` is false where the body does not say. A doubt then repeats messages.
    pub(super) fn time_span_arrived(&mut self, opaque: i32, lacks_offset: bool) -> Option<Start> {
        self.exchange.take(opaque)?;
        match self.question? {
            Question::TimeSpan { time_ms } if lacks_offset => self.ask(Question::End { time_ms }),
            _ => self.end(Start::unsaved(0)),
        }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn answered(
        &mut self,
        context: &Context<'_>,
        reply: Option<&Reply>,
        effects: &mut impl Effects,
    ) -> Option<Start> {
        let call = self.exchange.end()?;
        let (holder, code) = (call.peer(), code_of(reply));
        if matches!(self.question, Some(Question::Stored { .. })) {
            self.heard_at = call.reply_time(context.now);
        }
        let is_acting = HAS_OS && context.has_acting_master && holder == Server::MASTER;
        let is_absent =
            code == Some(response::OFFSET_NOT_FOUND) && holder.is_authority() && !is_acting;
        let is_4x_master = holder == Server::MASTER && reply.is_some_and(Reply::is_from_4x);
        match (self.question?, reply.and_then(Reply::found_offset)) {
            (Question::Stored { time_ms }, Some(0)) if is_4x_master => match time_ms {
                Some(time_ms) => self.ask(Question::Oldest { time_ms }),
                None => self.end(Start::unsaved(0)),
            },
            (Question::Stored { .. }, Some(offset)) => self.end(Start::Stored { offset, holder }),
            (Question::Stored { time_ms }, None) if is_absent => match time_ms {
                Some(time_ms) => self.ask(Question::End { time_ms }),
                None => self.end(Start::unsaved(0)),
            },
            (Question::Oldest { time_ms }, Some(0)) => self.ask(Question::TimeSpan { time_ms }),
            (Question::Oldest { .. }, Some(_)) => self.end(Start::Stored { offset: 0, holder }),
            // The search of an empty batched queue fails.
            (Question::End { .. }, Some(0)) => self.end(Start::unsaved(0)),
            (Question::End { time_ms }, Some(end)) => {
                self.ask(Question::ByTime(Cutoff { time_ms, end }))
            }
            (Question::ByTime(cutoff), Some(found)) => self.end(Start::Unsaved {
                offset: found.min(cutoff.end),
                cutoff,
            }),
            (Question::Since { at_most, .. }, Some(found)) => {
                self.end(Start::unsaved(found.min(at_most)))
            }
            (question, _) => {
                self.refusal = code;
                if self.exchange.fail(context.now) {
                    effects.report(Event::Failed {
                        operation: Operation::FindStart,
                        code,
                    });
                }
                let may_give_up = matches!(question, Question::Since { .. })
                    && self.exchange.failures() >= MAX_FAILED_SEARCHES;
                may_give_up.then(|| self.end(Start::unsaved(0)))?
            }
        }
    }

    fn ask(&mut self, question: Question) -> Option<Start> {
        self.clear();
        self.question = Some(question);
        None
    }

    fn end(&mut self, start: Start) -> Option<Start> {
        self.clear();
        Some(start)
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn clear(&mut self) {
        let heard_at = self.heard_at;
        reset(self);
        self.heard_at = heard_at;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::rig::{Rig, offset_reply, reply};

    /// Sends the next question, and answers it.
    fn step(search: &mut Search, rig: &mut Rig, answer: Option<Reply>) -> Option<Start> {
        rig.with(|caller, wake| {
            search.poll(caller, wake);
            search.answered(caller.context, answer.as_ref(), caller.effects)
        })
    }

    #[test]
    fn a_stored_offset_wins_over_a_start_time() {
        let (mut rig, mut search) = (Rig::new(), Search::for_stored(Some(500), 0));
        let holder = Server::MASTER;
        assert_eq!(
            step(&mut search, &mut rig, Some(offset_reply(7))),
            Some(Start::Stored { offset: 7, holder })
        );
        assert!(!search.is_under_way());
    }

    #[test]
    fn without_one_the_time_is_searched_but_not_past_the_end() {
        let (mut rig, mut search) = (Rig::new(), Search::for_stored(Some(500), 0));
        assert_eq!(
            step(
                &mut search,
                &mut rig,
                Some(reply(response::OFFSET_NOT_FOUND))
            ),
            None
        );
        assert_eq!(step(&mut search, &mut rig, Some(offset_reply(40))), None);
        let cutoff = Cutoff {
            time_ms: 500,
            end: 40,
        };
        assert_eq!(
            step(&mut search, &mut rig, Some(offset_reply(45))),
            Some(Start::Unsaved { offset: 40, cutoff })
        );
        assert_eq!(rig.sent(), "query, max, search 499");
    }

    #[test]
    fn a_zero_from_4x_is_believed_unless_the_time_span_denies_it() {
        for (lacks_offset, start) in [(false, Some(Start::unsaved(0))), (true, None)] {
            let (mut rig, mut search) = (Rig::new(), Search::for_stored(Some(500), 0));
            let zero = Some(Reply {
                server_version: 407,
                ..offset_reply(0)
            });
            step(&mut search, &mut rig, zero);
            step(&mut search, &mut rig, zero);
            rig.with(|caller, wake| search.poll(caller, wake));
            assert_eq!(rig.sent(), "query, min, time span");
            assert_eq!(
                search.time_span_arrived(rig.log().opaque, lacks_offset),
                start
            );
        }
    }

    #[test]
    fn only_the_search_in_a_replaced_queue_gives_up() {
        for (mut search, last) in [
            (Search::since(500, 9), Some(Start::unsaved(0))),
            (Search::for_stored(None, 0), None),
        ] {
            let mut rig = Rig::new();
            let starts = [(); 3].map(|()| {
                rig.now += 1000;
                step(&mut search, &mut rig, None)
            });
            assert_eq!(starts, [None, None, last]);
            assert_eq!(rig.log().events.len(), 1);
        }
    }
}
