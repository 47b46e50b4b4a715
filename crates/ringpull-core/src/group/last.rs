//! A start from the last message: storing the end of every queue, once for the whole group.
//!
//! Queue by queue, "no offset" cannot tell a group that is new to the topic, which wants no history,
//! from a queue that was added while the group was down, which must be read whole. So a member that
//! finds no offset in any queue stores all the ends before anyone reads. From then on, a queue
//! without an offset starts at its oldest message. No clock of ours takes part.
//!
//! ```text
//! Waiting → Lock → Survey ─ none has an offset → Measure → Survey → Store → Unlock → Done
//!                    └─ one has, or a broker does not say ────┴───────────────┘
//! ```
//!
//! The lock keeps a member that finds the first of those offsets from reading a queue whose end is
//! yet to be stored. The second survey follows a wait for other members' first commits.

use super::routes::Route;
use crate::assignment::OtherMembers;
use crate::call::{LOCAL_STORE, MASTER, Millis, NEVER, Wake};
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Facts, Reply, Request, Subscription};

/// The lock is on a queue that no topic has.
const LOCK_QUEUE_ID: u32 = i32::MAX as u32;
/// A Java member that reads the topic already has committed within its period of 5 s.
const JAVA_COMMIT_MS: Millis = 6000;
/// A ringpull member that waited for the topic to appear has seen its route within 3 s, and committed.
const PEER_COMMIT_MS: Millis = 3500;
/// The lock's holder may wait for Java. One that takes much longer has died.
const LOCK_PATIENCE_MS: Millis = JAVA_COMMIT_MS + 5000;
const RETRY_MS: Millis = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Step {
    /// For the route, the brokers' checks and the member list.
    Waiting,
    Lock,
    /// The survey asks each queue for the group's offset.
    Offset,
    /// A 4.9 broker answers 0 for a group without one, while the queue has its first message.
    Oldest,
    /// So it is asked for the group's time spans too, after its last queue.
    TimeSpans,
    Measure,
    /// ACL 2.0 refuses that question to a user who may only subscribe, but a pull gives the end too.
    MeasureByPull,
    Store,
    Unlock,
    #[default]
    Done,
}

/// The names that requests need.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub(super) client_id: &'a str,
    pub(super) group: &'a str,
    pub(super) lock_group: &'a str,
    pub(super) subscription: Subscription<'a>,
    pub(super) broker: &'a str,
}

/// What the rules depend on.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub(super) now: Millis,
    /// How long a broker may fail before we give up.
    pub(super) patience_ms: Millis,
    pub(super) is_broadcast: bool,
    pub(super) others: OtherMembers,
}

/// One topic's start. The default has nothing to do.
pub(super) struct StartAtEnd<S: Storage> {
    step: Step,
    /// The queue that the step is at, in the route's order.
    position: u32,
    /// The ends of the queues from `first_end` on. Firmware with more queues than room stores them in
    /// several rounds.
    ends: S::Queues<u64>,
    first_end: u32,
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

    /// Whether the topic's queues may be read.
    pub(super) fn is_done(&self) -> bool {
        self.step == Step::Done
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.step == Step::Waiting
    }

    /// The topic can be asked about.
    pub(super) fn begin(&mut self, is_broadcast: bool) {
        match is_broadcast {
            true => self.go(Step::TimeSpans, 0),
            false => self.go(Step::Lock, 0),
        }
    }

    /// The topic cannot be asked about yet. Returns whether that has gone wrong for too long: its ends
    /// may have moved since the subscription, so we give up.
    pub(super) fn keep_waiting(
        &mut self,
        is_failing: bool,
        patience_ms: Millis,
        wake: &mut Wake,
    ) -> bool {
        self.failing_since = if is_failing {
            self.failing_since.min(wake.now)
        } else {
            NEVER
        };
        let gives_up = wake.reached(self.failing_since.saturating_add(patience_ms));
        if gives_up {
            self.cancel();
        }
        gives_up
    }

    /// Stores nothing more. Queues without an offset are then read from their oldest message.
    pub(super) fn cancel(&mut self) {
        self.ends = Default::default();
        self.go(self.locked_on.map_or(Step::Done, |_| Step::Unlock), 0);
    }

    /// The topic's queues changed, so the positions mean something else.
    pub(super) fn route_changed(&mut self, is_broadcast: bool) {
        match self.step {
            Step::Waiting | Step::Lock | Step::Unlock | Step::Done => {}
            _ if self.step == Step::Store || self.first_end > 0 => self.cancel(),
            _ => {
                self.ends = Default::default();
                self.begin_survey(is_broadcast);
            }
        }
    }

    /// The broker and replica to ask next, if a request is due.
    pub(super) fn poll(
        &mut self,
        route: &Route<S>,
        is_broadcast: bool,
        wake: &mut Wake,
    ) -> Option<(u16, u8)> {
        if matches!(self.step, Step::Waiting | Step::Done) || !wake.reached(self.due) {
            return None;
        }
        let broker = match (self.step, route.locate(self.position)) {
            (Step::Unlock, _) => self.locked_on?,
            (_, Some((broker, _))) => broker,
            (_, None) => {
                self.cancel();
                return self.locked_on.map(|broker| (broker, MASTER));
            }
        };
        if self.step == Step::Lock {
            self.locked_on = Some(broker);
        }
        let is_local = is_broadcast && matches!(self.step, Step::TimeSpans | Step::Store);
        Some((broker, if is_local { LOCAL_STORE } else { MASTER }))
    }

    /// The request for which [`StartAtEnd::poll`] gave a broker.
    pub(super) fn request<'a>(&self, route: &Route<S>, names: Names<'a>) -> Request<'a> {
        let Names {
            client_id,
            group,
            broker,
            subscription,
            ..
        } = names;
        let (topic, queue_ids) = (subscription.topic, (LOCK_QUEUE_ID, 1));
        let queue_id = route.locate(self.position).map_or(0, |(_, id)| id);
        match self.step {
            Step::Lock => Request::Lock {
                group: names.lock_group,
                client_id,
                topic,
                broker,
                queue_ids,
            },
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
                Request::Commit {
                    group,
                    topic,
                    queue_id,
                    offset: end.copied().unwrap_or(0),
                }
            }
            Step::Unlock | Step::Waiting | Step::Done => Request::Unlock {
                group: names.lock_group,
                client_id,
                topic,
                broker,
                queue_ids,
            },
        }
    }

    /// Whether the request is the unlock, which needs no answer and is the last.
    pub(super) fn is_unlocking(&self) -> bool {
        self.step == Step::Unlock
    }

    /// Whether a successful reply has a body with [`Facts`].
    pub(super) fn needs_facts(&self) -> bool {
        matches!(self.step, Step::Lock | Step::TimeSpans)
    }

    /// Takes a reply, and returns whether the start gives up. `facts` are those of its body.
    pub(super) fn answered(
        &mut self,
        reply: &Reply,
        facts: Option<Facts>,
        route: &Route<S>,
        setting: Setting,
    ) -> bool {
        let is_absent = reply.code == response::OFFSET_NOT_FOUND;
        let end = reply.found_offset().or(reply.max_offset);
        match (self.step, reply.found_offset(), facts) {
            (Step::Lock, _, Some(facts))
                if !facts.is_locked && !self.has_failed_for(LOCK_PATIENCE_MS, setting.now) => {}
            // Without the lock a member may read history, but none can skip a message.
            (Step::Lock, ..) => self.begin_survey(false),
            (Step::Offset, Some(0), _) if reply.is_from_4x() => self.step = Step::Oldest,
            (Step::Offset, Some(_), _) | (Step::Oldest, Some(1..), _) => self.cancel(),
            (Step::Offset | Step::Oldest, found, _) if is_absent || found.is_some() => {
                let is_brokers_last = route.end_of_broker(self.position) == self.position + 1;
                if reply.is_from_4x() && is_brokers_last {
                    self.step = Step::TimeSpans;
                } else {
                    return self.survey_from(self.position + 1, route, setting);
                }
            }
            (Step::TimeSpans, ..) if setting.is_broadcast && is_absent => {
                return self.survey_from(route.len(), route, setting);
            }
            (Step::TimeSpans, ..) if setting.is_broadcast && reply.code == response::SUCCESS => {
                self.cancel()
            }
            (Step::TimeSpans, _, Some(facts)) if facts.has_offset => self.cancel(),
            (Step::TimeSpans, _, Some(_)) => {
                return self.survey_from(self.position + 1, route, setting);
            }
            // Another broker may have an offset, which settles it.
            (Step::Offset | Step::Oldest | Step::TimeSpans, ..) => {
                self.is_partial = true;
                return self.survey_from(route.end_of_broker(self.position), route, setting);
            }
            (Step::Measure, ..) if reply.code == response::NO_PERMISSION => {
                self.step = Step::MeasureByPull
            }
            (Step::Measure | Step::MeasureByPull, ..) if let Some(end) = end => {
                self.measured(end, route, setting)
            }
            (Step::Store, ..) if reply.code == response::SUCCESS => self.stored(route),
            _ => return self.give_up_or_retry(setting),
        }
        false
    }

    fn go(&mut self, step: Step, position: u32) {
        (self.step, self.position) = (step, position);
        (self.due, self.failing_since) = (0, NEVER);
    }

    /// A broadcasting member's own store answers for all queues at once.
    fn begin_survey(&mut self, is_broadcast: bool) {
        self.is_partial = false;
        self.go(
            if is_broadcast {
                Step::TimeSpans
            } else {
                Step::Offset
            },
            0,
        );
    }

    fn survey_from(&mut self, position: u32, route: &Route<S>, setting: Setting) -> bool {
        let first_step = if setting.is_broadcast {
            Step::TimeSpans
        } else {
            Step::Offset
        };
        if position < route.len() {
            (self.step, self.position) = (first_step, position);
        } else if core::mem::take(&mut self.is_partial) {
            (self.step, self.position) = (first_step, 0);
            return self.give_up_or_retry(setting);
        } else if self.ends.is_empty() {
            self.go(Step::Measure, 0);
        } else {
            self.go(Step::Store, 0);
        }
        false
    }

    fn measured(&mut self, end: u64, route: &Route<S>, setting: Setting) {
        let is_noted = self.ends.try_push(end).is_ok();
        debug_assert!(is_noted, "a round ends when the list is full");
        if self.position + 1 < route.len() && self.ends.len() < self.ends.limit() {
            self.go(self.step, self.position + 1);
        } else if self.first_end > 0 {
            self.go(Step::Store, self.first_end);
        } else {
            self.begin_survey(setting.is_broadcast);
            self.due = match setting.others {
                OtherMembers { unfenced: true, .. } => setting.now + JAVA_COMMIT_MS,
                OtherMembers { fenced: true, .. } => setting.now + PEER_COMMIT_MS,
                _ => 0,
            };
        }
    }

    fn stored(&mut self, route: &Route<S>) {
        let next = self.position + 1;
        if next >= route.len() {
            self.cancel();
        } else if ((next - self.first_end) as usize) < self.ends.len() {
            self.go(Step::Store, next);
        } else {
            (self.ends, self.first_end) = (Default::default(), next);
            self.go(Step::Measure, next);
        }
    }

    fn give_up_or_retry(&mut self, setting: Setting) -> bool {
        let gives_up = self.has_failed_for(setting.patience_ms, setting.now);
        if gives_up {
            self.cancel();
        }
        gives_up
    }

    /// Notes a failure, after which the step is taken again unless this returns true.
    fn has_failed_for(&mut self, patience_ms: Millis, now: Millis) -> bool {
        self.due = now + RETRY_MS;
        self.failing_since = self.failing_since.min(now);
        now >= self.failing_since + patience_ms
    }
}
