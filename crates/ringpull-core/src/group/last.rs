//! A start from the last message: storing the end of every queue, once for the whole group.
//!
//! Queue by queue, "no offset" cannot tell a group that is new to the topic, which wants no history,
//! from a queue that was added while the group was down, which must be read whole. So a member that
//! finds no offset in any queue stores all the ends before anyone reads. From then on, a queue
//! without an offset starts at its oldest message. No clock of ours takes part.
//!
//! ```text
//! Waiting → Lock → survey ─ none has an offset → Measure → survey → Store → Unlock → Done
//!    ↓               └─ one has, or a broker does not say ────┴───────────────┘
//! Awaited ─ the topic appears → Done, or if we have none of its queues: survey → Store 0 → Done
//! ```
//!
//! The lock keeps a member that finds the first of those offsets from reading a queue whose end is
//! yet to be stored. The second survey follows a wait for other members' first commits.

use super::topic_route::{MISSING_REFRESH_MS, TopicRoute};
use crate::assignment::Identity;
use crate::call::{MASTER, Millis, NEVER, Peer, Wake};
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Facts, Locks, Reply, Request, Subscription};

/// The lock is on a queue that no topic has.
const LOCK_QUEUE_ID: u32 = i32::MAX as u32;
/// A Java member that reads the topic already has committed within its period of 5 s.
const JAVA_COMMIT_MS: Millis = 6000;
/// A ringpull member that waits for the topic to appear is listed by no broker. This much later it has
/// found the topic, and stored an offset.
const PEER_COMMIT_MS: Millis = MISSING_REFRESH_MS + 500;
/// The lock's holder may wait for Java. One that takes much longer has died.
const LOCK_PATIENCE_MS: Millis = JAVA_COMMIT_MS + 5000;
const RETRY_MS: Millis = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// For the route, the brokers' checks and the member list.
    Waiting,
    /// The topic did not exist when we subscribed, so all of its messages are wanted.
    Awaited,
    Lock,
    /// The survey asks each queue for the group's offset.
    Offset,
    /// A 4.9 broker answers 0 for a group without one, while the queue has its first message.
    Oldest,
    /// So it is asked for the group's time spans too, after its last queue. A broadcasting member's
    /// own store answers this for all queues at once.
    TimeSpans,
    Measure,
    /// ACL 2.0 refuses that question to a user who may only subscribe, but a pull gives the end too.
    MeasureByPull,
    Store,
    Unlock,
    Done,
}

/// Whether the topic can be asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Pending,
    Failing,
    Missing,
    Ready { has_share: bool },
}

/// The names that requests need.
pub(super) struct Names<'a, T> {
    pub(super) identity: &'a Identity<T>,
    pub(super) subscription: Subscription<'a>,
    pub(super) broker: &'a str,
}

/// What the rules depend on.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub(super) now: Millis,
    /// How long a broker may fail before we give up.
    pub(super) patience_ms: Millis,
    pub(super) is_broadcast: bool,
    pub(super) has_java: bool,
}

/// One topic's start. The default has nothing to do.
pub(super) struct StartAtEnd<S: Storage> {
    step: Step,
    /// The queue that the step is at, in the route's order.
    position: u32,
    /// What to store in the queues from `first_end` on. Firmware with more queues than room stores them
    /// in several rounds.
    ends: S::Queues<u64>,
    first_end: u32,
    /// How many queues get an offset, counted from the first.
    store_count: u32,
    /// The broker that was asked for the lock.
    locked_on: Option<u16>,
    /// In this survey, some broker did not answer.
    is_partial: bool,
    due: Millis,
    failing_since: Millis,
}

impl<S: Storage> Default for StartAtEnd<S> {
    fn default() -> Self {
        Self {
            step: Step::Done,
            position: 0,
            ends: Default::default(),
            first_end: 0,
            store_count: u32::MAX,
            locked_on: None,
            is_partial: false,
            due: 0,
            failing_since: NEVER,
        }
    }
}

impl<S: Storage> StartAtEnd<S> {
    pub(super) fn new() -> Self {
        Self {
            step: Step::Waiting,
            ..Self::default()
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.step == Step::Done
    }

    /// Whether the topic's queues may be read, and nothing that is sent from now on will be skipped.
    pub(super) fn is_safe(&self) -> bool {
        matches!(self.step, Step::Awaited | Step::Done)
    }

    /// Begins once the topic can be asked about. Returns whether that has gone wrong for too long: its
    /// ends may have moved since the subscription, so we give up.
    pub(super) fn wait(
        &mut self,
        readiness: Readiness,
        it: Circumstances,
        wake: &mut Wake,
    ) -> bool {
        match (self.step, readiness) {
            (Step::Waiting, Readiness::Missing) => self.go(Step::Awaited, 0),
            (Step::Waiting, Readiness::Pending) => self.go(Step::Waiting, 0),
            (Step::Waiting, Readiness::Failing) => {
                let gives_up = self.give_up_or_retry(it);
                wake.at(self.failing_since.saturating_add(it.patience_ms));
                return gives_up;
            }
            (Step::Waiting, _) if it.is_broadcast => self.begin_survey(true),
            (Step::Waiting, _) => self.go(Step::Lock, 0),
            // Our own queues will store offsets, which tell a newcomer that the group reads the topic.
            (Step::Awaited, Readiness::Ready { has_share: true }) => self.cancel(),
            (Step::Awaited, Readiness::Ready { .. }) if self.ends.try_push(0).is_ok() => {
                self.store_count = 1;
                self.begin_survey(it.is_broadcast);
            }
            _ => {}
        }
        false
    }

    /// Stores nothing more. Queues without an offset are then read from their oldest message.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn cancel(&mut self) {
        self.ends = Default::default();
        self.go(self.locked_on.map_or(Step::Done, |_| Step::Unlock), 0);
    }

    /// The member leaves. Ends that it has begun to store are stored in all queues, or the next member
    /// would read the history of the rest.
    pub(super) fn wind_up(&mut self) {
        if self.step != Step::Store {
            self.cancel();
        }
    }

    /// The member was frozen. What it has found out may be untrue by now, since others wait for its
    /// lock only so long.
    pub(super) fn lapse(&mut self) {
        if !matches!(self.step, Step::Waiting | Step::Awaited) {
            self.cancel();
        }
    }

    /// The topic's queues changed, so the positions mean something else.
    pub(super) fn route_changed(&mut self, is_broadcast: bool) {
        match self.step {
            Step::Waiting | Step::Awaited | Step::Lock | Step::Unlock | Step::Done => {}
            _ if self.step == Step::Store || self.first_end > 0 || self.store_count == 1 => {
                self.cancel()
            }
            _ => {
                self.ends.truncate(0);
                self.begin_survey(is_broadcast);
            }
        }
    }

    /// The broker that the next request is about, and whom to send it, if one is due.
    pub(super) fn poll(
        &mut self,
        route: &TopicRoute<S>,
        is_broadcast: bool,
        wake: &mut Wake,
    ) -> Option<(u16, Peer)> {
        if matches!(self.step, Step::Waiting | Step::Awaited | Step::Done)
            || !wake.reached(self.due)
        {
            return None;
        }
        let queue = route
            .locate(self.position)
            .filter(|_| self.step != Step::Unlock);
        if queue.is_none() {
            self.cancel();
        }
        let broker = queue.map(|(broker, ..)| broker).or(self.locked_on)?;
        match self.step {
            Step::TimeSpans | Step::Store if is_broadcast => {
                return Some((broker, Peer::LocalStore));
            }
            Step::Lock => self.locked_on = Some(broker),
            _ => {}
        }
        Some((broker, Peer::Broker(broker, MASTER)))
    }

    /// The request for which [`StartAtEnd::poll`] gave a broker.
    pub(super) fn request<'a>(
        &self,
        route: &TopicRoute<S>,
        names: Names<'a, S::Name>,
    ) -> Request<'a> {
        let Names {
            identity,
            subscription,
            broker,
        } = names;
        let (group, topic) = (&*identity.group, subscription.topic);
        let queue_id = route.locate(self.position).map_or(0, |(_, id, _)| id);
        match self.step {
            Step::Offset => Request::QueryOffset {
                group,
                topic,
                queue_id,
            },
            Step::Oldest => Request::MinOffset { topic, queue_id },
            Step::TimeSpans => Request::ConsumeTimeSpan { topic, group },
            Step::Measure => Request::MaxOffset { topic, queue_id },
            Step::MeasureByPull => Request::Pull {
                group,
                subscription,
                queue_id: queue_id as i32,
                offset: i64::MAX as u64,
                max_messages: 1,
                hold_ms: 0,
            },
            Step::Store => {
                let end = self.ends.get((self.position - self.first_end) as usize);
                let offset = end.copied().unwrap_or(0);
                Request::Commit {
                    group,
                    topic,
                    queue_id,
                    offset,
                }
            }
            step => {
                let locks = Locks {
                    group: &identity.retry_topic,
                    client_id: &identity.client_id,
                    topic,
                    broker,
                    queue_ids: (LOCK_QUEUE_ID, 1),
                };
                if step == Step::Lock {
                    Request::Lock(locks)
                } else {
                    Request::Unlock(locks)
                }
            }
        }
    }

    /// Whether the request is the unlock, which needs no answer and is the last.
    pub(super) fn is_unlocking(&self) -> bool {
        self.step == Step::Unlock
    }

    pub(super) fn unlocked(&mut self) {
        self.locked_on = None;
        self.cancel();
    }

    /// Whether a successful reply has a body with [`Facts`].
    pub(super) fn needs_facts(&self) -> bool {
        matches!(self.step, Step::Lock | Step::TimeSpans)
    }

    /// Takes a reply, if one came, with the facts of its body. Returns whether the start gives up.
    pub(super) fn answered(
        &mut self,
        reply: Option<&Reply>,
        facts: Option<Facts>,
        route: &TopicRoute<S>,
        it: Circumstances,
    ) -> bool {
        let is = |code| reply.is_some_and(|reply| reply.code == code);
        let is_from_4x = reply.is_some_and(Reply::is_from_4x);
        let found = reply.and_then(Reply::found_offset);
        let rest_of_broker = route.locate(self.position).map_or(1, |(.., rest)| rest);
        match (self.step, found, facts) {
            (Step::Lock, _, Some(facts))
                if !facts.is_locked && !self.has_failed_for(LOCK_PATIENCE_MS, it.now) => {}
            // Without the lock a member may read history, but none can skip a message.
            (Step::Lock, ..) => self.begin_survey(false),
            (Step::Offset, Some(0), _) if is_from_4x => self.step = Step::Oldest,
            (Step::Offset, Some(_), _) | (Step::Oldest, Some(1..), _) => self.cancel(),
            (Step::Offset | Step::Oldest, ..)
                if found.is_some() || is(response::OFFSET_NOT_FOUND) =>
            {
                if !is_from_4x || rest_of_broker > 1 {
                    return self.survey_on(1, route, it);
                }
                self.step = Step::TimeSpans;
            }
            (Step::TimeSpans, ..) if it.is_broadcast && is(response::SUCCESS) => self.cancel(),
            (Step::TimeSpans, ..) if it.is_broadcast && is(response::OFFSET_NOT_FOUND) => {
                return self.survey_on(route.len(), route, it);
            }
            (Step::TimeSpans, _, Some(facts)) if facts.has_offset => self.cancel(),
            (Step::TimeSpans, _, Some(_)) => return self.survey_on(1, route, it),
            // Another broker may have an offset, which settles it.
            (Step::Offset | Step::Oldest | Step::TimeSpans, ..) => {
                self.is_partial = true;
                return self.survey_on(rest_of_broker, route, it);
            }
            (Step::Measure, ..) if is(response::NO_PERMISSION) => self.step = Step::MeasureByPull,
            (Step::Measure | Step::MeasureByPull, ..)
                if let Some(end) = found.or(reply.and_then(|it| it.max_offset)) =>
            {
                self.measured(end, route, it)
            }
            (Step::Store, ..) if is(response::SUCCESS) => self.stored(route),
            // The start was cancelled while this request was in flight.
            (Step::Unlock | Step::Done, ..) => {}
            _ => return self.give_up_or_retry(it),
        }
        false
    }

    fn go(&mut self, step: Step, position: u32) {
        (self.step, self.position) = (step, position);
        (self.due, self.failing_since) = (0, NEVER);
    }

    fn begin_survey(&mut self, is_broadcast: bool) {
        self.is_partial = false;
        self.go(first_question(is_broadcast), 0);
    }

    /// Goes on with the survey, `queues` further on.
    fn survey_on(&mut self, queues: u32, route: &TopicRoute<S>, it: Circumstances) -> bool {
        (self.step, self.position) = (first_question(it.is_broadcast), self.position + queues);
        if self.position < route.len() {
        } else if core::mem::take(&mut self.is_partial) {
            self.position = 0;
            return self.give_up_or_retry(it);
        } else {
            self.go(
                if self.ends.is_empty() {
                    Step::Measure
                } else {
                    Step::Store
                },
                0,
            );
        }
        false
    }

    fn measured(&mut self, end: u64, route: &TopicRoute<S>, it: Circumstances) {
        let is_noted = self.ends.try_push(end).is_ok();
        debug_assert!(is_noted, "a round ends when the list is full");
        let is_last = self.position + 1 >= route.len();
        if !is_last && self.ends.len() < self.ends.limit() {
            self.go(self.step, self.position + 1);
        } else if self.first_end > 0 {
            self.go(Step::Store, self.first_end);
        } else {
            self.begin_survey(it.is_broadcast);
            // Ends of 0 skip nothing, whoever else reads the topic.
            if !it.is_broadcast && (!is_last || self.ends.iter().any(|&end| end > 0)) {
                self.due = it.now
                    + if it.has_java {
                        JAVA_COMMIT_MS
                    } else {
                        PEER_COMMIT_MS
                    };
            }
        }
    }

    fn stored(&mut self, route: &TopicRoute<S>) {
        let next = self.position + 1;
        if next >= route.len().min(self.store_count) {
            self.cancel();
        } else if ((next - self.first_end) as usize) < self.ends.len() {
            self.go(Step::Store, next);
        } else {
            self.ends.truncate(0);
            self.first_end = next;
            self.go(Step::Measure, next);
        }
    }

    fn give_up_or_retry(&mut self, it: Circumstances) -> bool {
        let gives_up = self.has_failed_for(it.patience_ms, it.now);
        if gives_up {
            self.cancel();
        }
        gives_up
    }

    /// Notes a failure, after which the step is taken again unless this returns true.
    fn has_failed_for(&mut self, patience_ms: Millis, now: Millis) -> bool {
        self.due = now + RETRY_MS;
        self.failing_since = self.failing_since.min(now);
        now - self.failing_since >= patience_ms
    }
}

fn first_question(is_broadcast: bool) -> Step {
    if is_broadcast {
        Step::TimeSpans
    } else {
        Step::Offset
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::group::topic_route::tests::route;
    use crate::tables::Host;
    use crate::tables::tests::{identity, subscription};

    const ALONE: Circumstances = Circumstances {
        now: 0,
        patience_ms: 3000,
        is_broadcast: false,
        has_java: false,
    };

    /// Runs a start on two brokers with two queues each, of which every one ends at 7. `stored` answers
    /// for the offset at a position and a time. Returns the commits, and when it was done.
    fn run(
        mut start: StartAtEnd<Host>,
        stored: impl Fn(u32, Millis) -> Option<i32>,
    ) -> (Vec<u64>, Millis) {
        let (route, identity, mut commits) = (route(&[2, 2]), identity(), Vec::new());
        for now in 0.. {
            let (it, wake) = (Circumstances { now, ..ALONE }, &mut Wake::new(now));
            start.wait(Readiness::Ready { has_share: false }, it, wake);
            if start.is_done() {
                return (commits, now);
            } else if start.poll(&route, false, wake).is_none() {
                continue;
            }
            let names = Names {
                identity: &identity,
                subscription: subscription(),
                broker: "b",
            };
            let code = match start.request(&route, names) {
                Request::Unlock(_) => {
                    start.unlocked();
                    continue;
                }
                Request::QueryOffset { .. } => stored(start.position, now),
                Request::Commit { offset, .. } => {
                    commits.push(offset);
                    Some(0)
                }
                _ => Some(0),
            };
            let reply = code.map(|code| Reply {
                code,
                offset: Some(7),
                server_version: 513,
                ..Reply::default()
            });
            let facts = Facts {
                is_locked: true,
                ..Facts::default()
            };
            start.answered(
                reply.as_ref(),
                start.needs_facts().then_some(facts),
                &route,
                it,
            );
        }
        unreachable!()
    }

    #[test]
    fn a_new_group_stores_every_end_after_allowing_for_other_members() {
        let (commits, done_at) = run(StartAtEnd::new(), |_, _| Some(response::OFFSET_NOT_FOUND));
        assert!(commits == [7; 4] && done_at > PEER_COMMIT_MS);
    }

    #[test]
    fn one_offset_anywhere_means_that_nothing_is_stored() {
        let found_if = |is_found: bool| {
            Some(if is_found {
                0
            } else {
                response::OFFSET_NOT_FOUND
            })
        };
        assert_eq!(
            run(StartAtEnd::new(), |position, _| found_if(position == 3)).0,
            []
        );
        assert_eq!(run(StartAtEnd::new(), |_, now| found_if(now > 1000)).0, []);
    }

    #[test]
    fn a_broker_that_does_not_say_means_that_nothing_is_stored() {
        let (commits, done_at) = run(StartAtEnd::new(), |position, _| {
            (position < 2).then_some(response::OFFSET_NOT_FOUND)
        });
        assert!(commits.is_empty() && done_at >= ALONE.patience_ms);
    }

    #[test]
    fn a_member_that_awaited_the_topic_marks_it_as_read_even_with_no_share() {
        let mut start = StartAtEnd::new();
        start.wait(Readiness::Missing, ALONE, &mut Wake::new(0));
        assert!(start.is_safe());
        assert_eq!(run(start, |_, _| Some(response::OFFSET_NOT_FOUND)).0, [0]);
    }
}
