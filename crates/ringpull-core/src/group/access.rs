//! What one broker has said about the group's reading of one topic.
//!
//! ```text
//! Unchecked ─ allowed → AskingKind ─ answered → Allowed ─ a ban → Refused ─ allowed → AskingKind
//!     └─ refused → Refused                         (a 4.9 broker has one kind, and is not asked)
//! ```

use super::effects::Refusal;
use crate::call::{Millis, NEVER, on_grid};
use crate::wire::code::response;
use crate::wire::{Header, Reply, TopicKind, proxy};

/// How often a broker that refuses is asked again.
pub(super) const RECHECK_MS: Millis = 3000;
/// How often one that allows is, since a ban can be set at any time and our pulls do not meet it.
const BAN_CHECK_MS: Millis = 10_000;
/// After a check that got no verdict.
pub(super) const RETRY_MS: Millis = 200;
/// How a 4.9 broker, which gives no type of refusal, words its ban on broadcasting.
const BROADCAST_BAN: &str = "by broadcast way";

fn next_ban_check(now: Millis) -> Millis {
    on_grid(now, 1000) + BAN_CHECK_MS
}

/// Names what an error reply refuses. Access control gives one code for every cause, and on 4.9
/// that of any failure, so only the remark tells them apart.
pub(super) fn classify(header: &Header<'_>) -> Option<Refusal> {
    let remark = header.remark();
    let says = |words: &[&str]| remark.contains_any(words);
    let is_access =
        proxy::broker_code(header) == response::NO_PERMISSION || says(&["AclException"]);
    Some(match header.code() {
        response::GROUP_NOT_FOUND => Refusal::Group,
        response::BAD_SUBSCRIPTION => Refusal::Filter,
        response::SYSTEM_ERROR if says(&["does not support consumer to filter"]) => {
            Refusal::SqlDisabled
        }
        _ if !is_access => return None,
        _ => match Reply::from_header(header).forbidden_type {
            Some(2 | 4) => Refusal::Group,
            Some(_) => Refusal::Topic,
            None if says(&["Group:", "group:", "subscription group", BROADCAST_BAN]) => {
                Refusal::Group
            }
            None if says(&["Topic:", "topic:", "pulling message is forbidden"]) => Refusal::Topic,
            None => Refusal::Credentials,
        },
    })
}

/// A broker's answer to a check of access.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    refusal: Option<Refusal>,
    /// The refusal is one that pulls with their own filter do not meet.
    is_ban: bool,
    is_from_4x: bool,
}

impl Verdict {
    pub(super) fn of(header: &Header<'_>) -> Self {
        let reply = Reply::from_header(header);
        Self {
            refusal: classify(header),
            is_ban: matches!(reply.forbidden_type, Some(4 | 5))
                || header.remark().contains(BROADCAST_BAN),
            is_from_4x: reply.is_from_4x(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Unchecked,
    /// It allows reading, and is yet to say how it stores the topic.
    AskingKind,
    Allowed,
    Refused,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Access {
    state: State,
    kind: TopicKind,
    /// When the broker is next asked.
    due: Millis,
}

impl Access {
    /// That of the group's own retry topic.
    pub(super) const UNQUESTIONED: Self = Self {
        state: State::Allowed,
        kind: TopicKind::Plain,
        due: NEVER,
    };

    pub(super) fn state(self) -> State {
        self.state
    }

    pub(super) fn kind(self) -> TopicKind {
        self.kind
    }

    pub(super) fn due(self) -> Millis {
        self.due
    }

    pub(super) fn is_judged(self) -> bool {
        matches!(self.state, State::Allowed | State::Refused)
    }

    /// The topic was gone for a while, and may have been made again as another kind.
    pub(super) fn recheck(&mut self) {
        self.go(State::Unchecked, 0);
    }

    pub(super) fn unanswered(&mut self, now: Millis) {
        self.due = now
            + if self.is_judged() {
                RECHECK_MS
            } else {
                RETRY_MS
            };
    }

    /// Returns the refusal, if the queues must not be read because of it.
    pub(super) fn judged(&mut self, verdict: Verdict, now: Millis) -> Option<Refusal> {
        // Any refusal but a ban reaches the queues' own pulls. They keep their place through it, as
        // when a key has expired and is about to be replaced.
        let is_allowed = self.state == State::Allowed;
        let refusal = verdict.refusal.filter(|_| verdict.is_ban || !is_allowed);
        match refusal {
            Some(_) => self.go(State::Refused, now + RECHECK_MS),
            None if is_allowed || verdict.is_from_4x => {
                self.go(State::Allowed, next_ban_check(now))
            }
            None => self.go(State::AskingKind, 0),
        }
        refusal
    }

    /// Returns a refusal if the topic's filter, which `is_sql` or not, would skip messages there.
    pub(super) fn kind_learned(
        &mut self,
        kind: TopicKind,
        is_sql: bool,
        now: Millis,
    ) -> Option<Refusal> {
        self.kind = kind;
        let is_refused = is_sql && kind == TopicKind::Batched;
        match is_refused {
            true => self.go(State::Refused, now + RECHECK_MS),
            false => self.go(State::Allowed, next_ban_check(now)),
        }
        is_refused.then_some(Refusal::SqlOnBatches)
    }

    fn go(&mut self, state: State, due: Millis) {
        (self.state, self.due) = (state, due);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWED: Verdict = Verdict {
        refusal: None,
        is_ban: false,
        is_from_4x: false,
    };
    const BAD_KEY: Verdict = Verdict {
        refusal: Some(Refusal::Credentials),
        ..ALLOWED
    };

    #[test]
    fn only_a_ban_takes_back_what_was_allowed() {
        let mut access = Access::default();
        assert_eq!(access.judged(BAD_KEY, 0), Some(Refusal::Credentials));
        assert_eq!(
            (access.judged(ALLOWED, 0), access.state()),
            (None, State::AskingKind)
        );
        assert_eq!(access.kind_learned(TopicKind::Batched, false, 0), None);
        assert_eq!(
            (access.judged(BAD_KEY, 0), access.state()),
            (None, State::Allowed)
        );
        let ban = Verdict {
            is_ban: true,
            ..BAD_KEY
        };
        assert!(access.judged(ban, 0).is_some() && access.state() == State::Refused);
    }

    #[test]
    fn a_4x_broker_has_no_kinds_and_batches_take_no_sql() {
        let mut access = Access::default();
        access.judged(
            Verdict {
                is_from_4x: true,
                ..ALLOWED
            },
            0,
        );
        assert_eq!(
            (access.state(), access.due()),
            (State::Allowed, BAN_CHECK_MS)
        );
        let refusal = access.kind_learned(TopicKind::Batched, true, 0);
        assert_eq!(
            (refusal, access.state()),
            (Some(Refusal::SqlOnBatches), State::Refused)
        );
    }
}
