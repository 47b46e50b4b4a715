//! Routine questions that are asked for many queues in one request, a *survey*.
//!
//! The machines plan these questions on a grid, so those of a topic's queues on one broker fall due
//! in the same turn. A survey only confirms the answers that were expected. Any other question, and
//! all of a survey that fails, is then asked of its queue alone, so the machines' rules are the same
//! either way.

use std::collections::{BTreeMap, HashMap};

use ringpull_core::unstable::pull::Routine;
use ringpull_core::unstable::wire::{Surveyed, read_survey};
use ringpull_core::unstable::{Addressee, Millis, NEVER, QueueKey};

/// A survey of offsets lists all of a topic's queues on the broker, asked about or not. It is sent if
/// at least one in this many is.
const LISTED_PER_QUESTION: usize = 64;
const MAX_LOCKS: usize = 256;
/// After this long the questions are asked alone, while they still have time.
const PATIENCE_MS: Millis = 1000;
/// A reply that takes longer than this from its first byte to its last would fill much of a thin link,
/// if one came for every period of probes. For twenty times as long, probes go alone.
const QUICK_MS: Millis = 8;
const REST_FACTOR: Millis = 20;
/// Renewals are not asked again, since the first could land after the unlock that follows the second.
/// So their reply counts for as long as a lock lasts.
const RENEWAL_PATIENCE_MS: Millis = 60_000;
/// ACL 2.0 wants a further right for the request.
const REFUSED_MS: Millis = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Question {
    pub(super) key: QueueKey,
    pub(super) slot: u16,
    pub(super) opaque: i32,
    pub(super) routine: Routine,
}

impl Question {
    fn is_lock(&self) -> bool {
        self.routine == Routine::Locked
    }

    fn topic(&self) -> (u16, u16) {
        (self.key.topic, self.key.broker)
    }
}

/// What the loop is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Send a survey with this `opaque`: of the offsets of the first question's topic, or of the locks
    /// of `count` queues from its own on.
    Send {
        opaque: i32,
        first: Question,
        count: u32,
    },
    /// Give the question back to its machine, and say whether its answer is confirmed.
    Return(Question, bool),
}

/// What is known of the surveys of one topic on one broker.
#[derive(Default)]
struct History {
    listed: usize,
    rests_until: Millis,
    refused_until: Millis,
}

struct Survey {
    sent_at: Millis,
    questions: Vec<Question>,
}

#[derive(Default)]
pub(super) struct Surveys {
    /// Those of the present turn.
    deferred: Vec<Question>,
    /// By a count that never wraps, so the oldest is first. Its low bits are in the `opaque`.
    in_flight: BTreeMap<u64, Survey>,
    renewals: BTreeMap<u64, Survey>,
    count: u64,
    histories: HashMap<(u16, u16), History>,
    steps: Vec<Step>,
    /// A proxy passes on no survey of offsets.
    is_behind_proxy: bool,
}

impl Surveys {
    pub(super) fn set_behind_proxy(&mut self, is_it: bool) {
        self.is_behind_proxy = is_it;
    }

    pub(super) fn defer(&mut self, question: Question) {
        self.deferred.push(question);
    }

    /// When [`next_step`](Self::next_step) must be called at the latest.
    pub(super) fn deadline(&self) -> Millis {
        let oldest = self.in_flight.first_key_value();
        oldest.map_or(NEVER, |(_, survey)| survey.sent_at + PATIENCE_MS)
    }

    pub(super) fn next_step(&mut self, now: Millis) -> Option<Step> {
        while self.deadline() <= now
            && let Some((_, survey)) = self.in_flight.pop_first()
        {
            self.history(&survey.questions[0]).rests_until = now + PATIENCE_MS * REST_FACTOR;
            let questions = survey.questions.into_iter();
            self.steps
                .extend(questions.map(|it| Step::Return(it, false)));
        }
        if !self.deferred.is_empty() {
            self.plan(now);
        }
        self.steps.pop()
    }

    /// Takes the reply to a survey, whose bytes `took` so long to arrive. It has a body if it succeeded.
    pub(super) fn handle_reply(
        &mut self,
        opaque: i32,
        body: Option<&[u8]>,
        took: Millis,
        now: Millis,
    ) {
        let age = (self.count as u16).wrapping_sub(opaque as u16);
        let count = self.count.wrapping_sub(age.into());
        let Some(survey) = (self.in_flight.remove(&count)).or_else(|| self.renewals.remove(&count))
        else {
            return;
        };
        let mut queues = Vec::new();
        let is_read = body.is_some_and(|body| read_survey(body, |it| queues.push(it)).is_ok());
        queues.sort_unstable_by_key(|it| it.queue_id);
        let first = survey.questions[0];
        if !first.is_lock() {
            let history = self.history(&first);
            history.listed = queues.len();
            if !is_read || queues.is_empty() {
                history.refused_until = now + REFUSED_MS;
            } else if took > QUICK_MS {
                history.rests_until = now + took * REST_FACTOR;
            }
        }
        for question in survey.questions {
            let place = queues.binary_search_by_key(&question.key.id, |it| it.queue_id);
            let is_confirmed =
                is_read && place.is_ok_and(|at| confirms(queues[at], question.routine));
            self.steps.push(Step::Return(question, is_confirmed));
        }
    }

    fn plan(&mut self, now: Millis) {
        let mut deferred = std::mem::take(&mut self.deferred);
        deferred.sort_unstable_by_key(|it| (it.is_lock(), it.key));
        let belong_together = |one: &Question, next: &Question| {
            (one.topic(), one.is_lock()) == (next.topic(), next.is_lock())
                && (!one.is_lock() || one.key.id + 1 == next.key.id)
        };
        for questions in deferred.chunk_by(belong_together) {
            match questions {
                [alone] => self.steps.push(Step::Return(*alone, false)),
                [first, ..] if first.is_lock() => {
                    (questions.chunks(MAX_LOCKS)).for_each(|locks| self.send(locks.to_vec(), now))
                }
                _ => self.plan_offsets(questions, now),
            }
        }
        deferred.clear();
        self.deferred = deferred;
    }

    fn plan_offsets(&mut self, questions: &[Question], now: Millis) {
        let history = self.history(&questions[0]);
        let (is_refused, rests) = (now < history.refused_until, now < history.rests_until);
        let least = (history.listed / LISTED_PER_QUESTION).max(2);
        // A survey gives 0 for an offset that has vanished, and they vanish together. So unless it can
        // confirm a higher one, one queue asks alone.
        let is_positive = |it: &Question| matches!(it.routine, Routine::Stored(1..));
        let mut needs_witness = !questions.iter().any(is_positive);
        let (mut together, mut alone): (Vec<_>, Vec<_>) =
            questions.iter().partition(|it| match it.routine {
                Routine::End(_) => !rests,
                _ => !std::mem::take(&mut needs_witness),
            });
        if is_refused || self.is_behind_proxy || together.len() < least {
            alone.append(&mut together);
        } else {
            self.send(together, now);
        }
        self.steps
            .extend(alone.into_iter().map(|it| Step::Return(it, false)));
    }

    fn send(&mut self, questions: Vec<Question>, now: Millis) {
        // Number 0 is for requests whose replies nobody reads.
        self.count += 1 + u64::from(self.count as u16 == u16::MAX);
        self.steps.push(Step::Send {
            opaque: Addressee::Group.opaque(self.count as u16),
            first: questions[0],
            count: questions.len() as u32,
        });
        while let Some(oldest) = self.renewals.first_entry()
            && oldest.get().sent_at + RENEWAL_PATIENCE_MS <= now
        {
            oldest.remove();
        }
        let surveys = match questions[0].is_lock() {
            true => &mut self.renewals,
            false => &mut self.in_flight,
        };
        let sent_at = now;
        surveys.insert(self.count, Survey { sent_at, questions });
    }

    fn history(&mut self, question: &Question) -> &mut History {
        self.histories.entry(question.topic()).or_default()
    }
}

fn confirms(queue: Surveyed, routine: Routine) -> bool {
    match routine {
        Routine::End(offset) => queue.end == Some(offset),
        Routine::Stored(offset) => queue.stored == Some(offset),
        Routine::Locked => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Defers a question for each id, and returns the steps in a few words.
    fn ask(surveys: &mut Surveys, now: Millis, questions: &[(u32, Routine)]) -> String {
        for &(id, routine) in questions {
            surveys.defer(Question {
                key: QueueKey {
                    id,
                    ..QueueKey::default()
                },
                slot: 0,
                opaque: 0,
                routine,
            });
        }
        let words = std::iter::from_fn(|| surveys.next_step(now)).map(|step| match step {
            Step::Send { first, count, .. } => format!("send {count} from {}", first.key.id),
            Step::Return(it, true) => format!("{} confirmed", it.key.id),
            Step::Return(it, false) => format!("{} alone", it.key.id),
        });
        let mut words = Vec::from_iter(words);
        words.sort();
        words.join(", ")
    }

    const ENDS: [(u32, Routine); 2] = [(0, Routine::End(9)), (1, Routine::End(9))];
    const BODY: &[u8] =
        br#"{"offsetTable":{{"queueId":0}:{"brokerOffset":9},{"queueId":1}:{"brokerOffset":10}}}"#;

    #[test]
    fn only_the_expected_answer_is_confirmed() {
        let mut surveys = Surveys::default();
        assert_eq!(ask(&mut surveys, 0, &ENDS), "send 2 from 0");
        surveys.handle_reply(1, Some(BODY), 0, 1);
        assert_eq!(ask(&mut surveys, 1, &[]), "0 confirmed, 1 alone");
    }

    #[test]
    fn after_a_refused_slow_or_lost_survey_queues_ask_alone_for_a_while() {
        for (reply, until) in [
            (Some(None), REFUSED_MS),
            (Some(Some(BODY)), 2000),
            (None, 20_900),
        ] {
            let mut surveys = Surveys::default();
            ask(&mut surveys, 0, &ENDS);
            reply
                .into_iter()
                .for_each(|body| surveys.handle_reply(1, body, 100, 100));
            assert!(ask(&mut surveys, 1000, &[]).ends_with("1 alone"));
            assert_eq!(ask(&mut surveys, until + 99, &ENDS), "0 alone, 1 alone");
            assert_eq!(ask(&mut surveys, until + 100, &ENDS), "send 2 from 0");
        }
    }

    #[test]
    fn a_slow_renewal_still_counts() {
        let mut surveys = Surveys::default();
        ask(&mut surveys, 0, &[0, 1].map(|id| (id, Routine::Locked)));
        assert_eq!(ask(&mut surveys, 2500, &[]), "");
        surveys.handle_reply(1, Some(br#"{"lockOKMQSet":[{"queueId":1}]}"#), 0, 2500);
        assert_eq!(ask(&mut surveys, 2500, &[]), "0 alone, 1 confirmed");
    }

    #[test]
    fn locks_go_in_runs_and_offsets_of_0_need_a_witness() {
        let locks = [0, 1, 2, 7].map(|id| (id, Routine::Locked));
        assert_eq!(
            ask(&mut Surveys::default(), 0, &locks),
            "7 alone, send 3 from 0"
        );
        let zeros = [0, 1, 2].map(|id| (id, Routine::Stored(0)));
        assert_eq!(
            ask(&mut Surveys::default(), 0, &zeros),
            "0 alone, send 2 from 1"
        );
    }
}
