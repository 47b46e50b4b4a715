//! Where the broker will pop next: storing a start by time, and undoing what pulls have done to it.
//!
//! The KV service pops from where the group's last pull or pop ended, and not from the stored offset.
//! So it would skip what a pulling member fetched and did not finish. A survey shows that as a *gap*
//! between the two, and a pull just before the stored offset closes it. On the classic service such a
//! pull does nothing.
//!
//! The KV service stores the start of each pop, so the last pop leaves a gap too, and rewinding that
//! repeats its messages. We tell them apart in two ways. A member that rests commits the end of its own
//! pops. And a gap is rewound only if nobody else can be popping.
//!
//! ```text
//! Dating → Surveying ─ no gap, or a Java member pops ──────────────────────────→ Ready
//!              └─ other members may pull, rest or have just left → Resurveying ───┘
//! ```
//!
//! A pull that a broker holds outlives its member, and moves the position when a message wakes it.
//! So a queue that is quiet or newly pulled is *haunted* for as long as such a pull can last.

use super::caller::{Caller, code_of, is_refusal};
use super::effects::{Effects, Event, Lane, Operation};
use crate::assignment::{FENCE_MARKER, MODE_LAG_MS};
use crate::call::{Exchange, Millis, NEVER, Wake};
use crate::options::Stall;
use crate::storage::List;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::pop::{Item, Mark, PopReply, PopRequest};
use crate::wire::survey::read_survey;
use crate::wire::{MembersReader, Request};

/// How old the lag in statistics gets, while messages flow.
const SURVEY_MS: Millis = 4000;
/// A member that has not popped for this long rests.
const REST_MS: Millis = 300;
/// In this time, another member has either popped or closed its gaps.
const STILLNESS_MS: Millis = 1500;
/// A broker holds a pull for 15 s, and looks for those that are over every 5 s.
const HAUNTED_MS: Millis = 21_000;
/// How soon a survey follows news of a message, while a queue is haunted.
const HAUNTED_SURVEY_MS: Millis = 700;

/// So many queues beyond our route are followed, if pops bring their messages.
const MAX_STRANGERS: u32 = 1024;

/// How a queue of a popped topic stands, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// The group's offset. It moves when messages are taken, not when they are finished.
    pub stored: Option<u64>,
    /// The next offset to be taken.
    pub cursor: Option<u64>,
    /// The offset after the newest message.
    pub end: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Haunt {
    /// Everything below this has been popped.
    popped: u64,
    /// Where a held pull would wait.
    end: u64,
    /// The position has passed `end`, and we were not given the message there.
    is_skipped: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct QueuePosition {
    stored: Option<u64>,
    /// Where the last pull or pop ended.
    pulled: Option<u64>,
    end: Option<u64>,
    /// The start and end of our last pop.
    taken: Option<(u64, u64)>,
    haunt: Option<Haunt>,
    /// What we have been given past a haunted place, and would get again after the rewind.
    given: core::ops::Range<u64>,
    rewind_to: Option<u64>,
    commit: Option<u64>,
}

impl QueuePosition {
    fn has_gap(&self) -> bool {
        self.stored.is_some() && self.pulled > self.stored
    }

    fn is_skipped(&self) -> bool {
        self.haunt.is_some_and(|haunt| haunt.is_skipped)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The queues from this one on may need their start stored.
    Dating {
        queue_id: u32,
        time_ms: i64,
    },
    Surveying,
    /// The survey needs the member list to be judged.
    Judging,
    Resurveying {
        is_alone: bool,
    },
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Question {
    Stored(u32),
    ByTime(u32, i64),
    Commit(u32, u64),
    Rewind(u32, u64),
    Survey,
    Members,
}

/// What the other parts are doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Popping,
    CaughtUp,
    /// There are messages, or may be, and we do not ask for them.
    Resting,
    Leaving,
}

pub(super) struct Position<S: Storage> {
    pub(super) exchange: Exchange<Lane>,
    question: Question,
    /// The question that a reply has called for.
    next: Option<Question>,
    phase: Phase,
    /// The group has just been switched from pulling, so others may be pulling still.
    was_pulled: bool,
    /// By id.
    queues: S::OnHost<QueuePosition>,
    /// How many of them our route has.
    routed: u32,
    survey_at: Millis,
    /// Something has happened that the last survey did not see.
    is_outdated: bool,
    /// The broker refuses surveys, as ACL 2.0 does to a user who may only subscribe.
    is_blind: bool,
    popped_at: Millis,
    haunted_until: Millis,
    stall: Option<Stall>,
}

impl<S: Storage> Position<S> {
    pub(super) fn new(start_time_ms: Option<i64>, was_pulled: bool) -> Self {
        let dating = |time_ms| Phase::Dating {
            queue_id: 0,
            time_ms,
        };
        Self {
            exchange: Exchange::default(),
            question: Question::Survey,
            next: None,
            phase: start_time_ms.map_or(Phase::Surveying, dating),
            was_pulled,
            queues: Default::default(),
            routed: 0,
            survey_at: 0,
            is_outdated: false,
            is_blind: false,
            popped_at: NEVER,
            haunted_until: 0,
            stall: None,
        }
    }

    pub(super) fn queues(&self) -> u32 {
        self.routed
    }

    pub(super) fn grow_to(&mut self, queues: u32) {
        self.routed = self.routed.max(queues);
        self.follow(queues);
    }

    fn follow(&mut self, queues: u32) {
        for _ in self.queues.len() as u32..queues {
            let _ = self.queues.try_push(Default::default());
        }
    }

    /// Why nothing may be popped yet.
    pub(super) fn stall(&self) -> Option<Stall> {
        let is_rewinding = || self.queues.iter().any(|queue| queue.rewind_to.is_some());
        (self.phase != Phase::Ready || is_rewinding())
            .then(|| self.stall.unwrap_or(Stall::Starting))
    }

    /// Whether a member that leaves has nothing more to do here.
    pub(super) fn is_settled(&self) -> bool {
        self.exchange.is_failing()
            || (!self.exchange.is_in_flight() && !self.is_outdated && self.chore().is_none())
    }

    pub(super) fn standing(&self, queue_id: u32) -> Standing {
        let Some(queue) = self.queues.get(queue_id as usize) else {
            return Standing::default();
        };
        let taken = queue.taken.map(|(_, end)| end);
        let cursor = queue
            .stored
            .max(taken.filter(|_| self.is_outdated || self.is_blind));
        Standing {
            stored: queue.stored,
            cursor,
            end: queue.end.map(|end| end.max(cursor.unwrap_or(0))),
        }
    }

    /// A watch has seen a message, which a held pull may have seen first.
    pub(super) fn note_stirring(&mut self, now: Millis) {
        self.is_outdated = !self.is_blind;
        if now < self.haunted_until && self.queues.iter().any(|it| it.haunt.is_some()) {
            self.survey_at = self.survey_at.min(now + HAUNTED_SURVEY_MS);
        }
    }

    /// Notes what a pop took. Returns the offsets among which we have had every message already.
    pub(super) fn note_taken(&mut self, item: &Item, now: Millis) -> core::ops::Range<u64> {
        (self.is_outdated, self.popped_at) = (!self.is_blind, now);
        let (start, end) = (item.receipt.start, item.offsets.end());
        self.follow(item.receipt.queue_id.min(self.routed + MAX_STRANGERS) + 1);
        let queue = self.queues.get_mut(item.receipt.queue_id as usize);
        let Some(queue) = queue.filter(|_| item.receipt.mark == Mark::Topic) else {
            return 0..0;
        };
        queue.taken = queue.taken.max(Some((start, end)));
        if now >= self.haunted_until {
            queue.given = 0..0;
        }
        // A haunt ends only with a survey, and a member that is caught up makes none.
        let Some(haunt) = &mut queue.haunt else {
            return queue.given.clone();
        };
        if start < haunt.end || start == haunt.popped {
            haunt.popped = haunt.popped.max(end);
            if haunt.popped > haunt.end {
                (queue.haunt, queue.given) = (None, 0..0);
            }
        } else if queue.given.is_empty() {
            (haunt.is_skipped, queue.given) = (true, start..end);
        } else if queue.given.end == start {
            queue.given.end = end;
        }
        0..0
    }

    fn chore(&self) -> Option<Question> {
        let of_queue = |(id, queue): (u32, &QueuePosition)| {
            let rewind = queue.rewind_to.map(|to| Question::Rewind(id, to));
            (rewind.or(queue.commit.map(|offset| Question::Commit(id, offset))))
                .or(queue.is_skipped().then_some(Question::Members))
        };
        (self.next).or_else(|| (0..).zip(self.queues.iter()).find_map(of_queue))
    }

    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        activity: Activity,
        wake: &mut Wake,
    ) {
        if !self.exchange.is_ready(wake) {
            return;
        }
        let survey_at = match (self.phase, activity) {
            _ if self.is_blind => NEVER,
            (Phase::Ready, Activity::Leaving) if self.is_outdated => 0,
            (_, Activity::Leaving) => NEVER,
            (Phase::Ready, Activity::Resting) => {
                (self.survey_at).min(self.popped_at.saturating_add(REST_MS))
            }
            (Phase::Ready, Activity::CaughtUp) if !self.is_outdated => NEVER,
            _ => self.survey_at,
        };
        self.question = match (self.chore(), self.phase) {
            (Some(question), _) => question,
            (_, Phase::Dating { .. } | Phase::Judging) if activity == Activity::Leaving => return,
            (_, Phase::Dating { queue_id, .. }) => Question::Stored(queue_id),
            (_, Phase::Judging) => Question::Members,
            _ if wake.reached(survey_at) => {
                (self.is_outdated, self.popped_at) = (false, NEVER);
                Question::Survey
            }
            _ => return,
        };
        let source = caller.context.source();
        let (group, topic) = (source.group, source.topic);
        let rewind;
        let request = match self.question {
            Question::Stored(queue_id) => Request::QueryOffset {
                group,
                topic,
                queue_id,
            },
            Question::ByTime(queue_id, time_ms) => Request::SearchOffset {
                topic,
                queue_id,
                time_ms,
            },
            Question::Commit(queue_id, offset) => Request::Commit {
                group,
                topic,
                queue_id,
                offset,
            },
            Question::Rewind(queue_id, to) => {
                rewind = PopRequest::Rewind {
                    source,
                    queue_id,
                    to,
                };
                Request::Pop(&rewind)
            }
            Question::Survey => Request::ConsumeStats { group, topic },
            Question::Members => Request::Members { group },
        };
        self.exchange.begin(caller.call(&request));
    }

    /// Returns `None` unless the request was this one's, and else whether the position has moved.
    pub(super) fn answered(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        opaque: i32,
        (reply, body): (Option<&PopReply>, &[u8]),
    ) -> Option<bool> {
        self.exchange.take(opaque)?;
        let now = caller.context.now;
        if self.take_answer(caller, reply, body).is_some() {
            self.exchange.succeed(0);
            self.stall = None;
            return Some(matches!(self.question, Question::Rewind(..)));
        }
        self.stall = Some(code_of(reply).map_or(Stall::Unreachable, Stall::Refused));
        if self.exchange.fail(now) && self.stall().is_some() {
            caller.report_failure(Operation::FindStart, reply);
        }
        Some(false)
    }

    /// Returns `None` if the question must be asked again.
    fn take_answer(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        reply: Option<&PopReply>,
        body: &[u8],
    ) -> Option<()> {
        let (now, plain) = (caller.context.now, reply?.plain);
        match (self.question, plain.code, self.phase) {
            (Question::Stored(id), response::OFFSET_NOT_FOUND, Phase::Dating { time_ms, .. }) => {
                self.next = Some(Question::ByTime(id, time_ms));
            }
            (Question::ByTime(id, _), ..) => {
                self.next = Some(Question::Commit(id, plain.found_offset()?));
            }
            (_, response::SUCCESS, Phase::Dating { queue_id, time_ms }) => {
                let queue_id = queue_id + 1;
                self.next = None;
                self.phase = match queue_id < self.queues() {
                    true => Phase::Dating { queue_id, time_ms },
                    false => Phase::Surveying,
                };
            }
            (_, _, Phase::Dating { .. }) => return None,
            // One that fails only leaves a gap.
            (Question::Commit(id, _), ..) => self.queues.get_mut(id as usize)?.commit = None,
            // A pull that reached the queue says where it ended, whatever its code.
            (Question::Rewind(queue_id, to), ..) => {
                plain.next_offset?;
                let queue = self.queues.get_mut(queue_id as usize)?;
                (queue.rewind_to, queue.pulled, queue.taken) = (None, Some(to), None);
                caller.effects.report(Event::Rewound { queue_id, to });
            }
            (Question::Survey, response::SUCCESS, _) => self.surveyed(body, now)?,
            (Question::Survey, ..) if is_refusal(reply) => {
                (self.phase, self.is_blind, self.is_outdated) = (Phase::Ready, true, false);
            }
            (Question::Members, response::SUCCESS, _) => {
                let (mut members, mut has_java) = (0, false);
                let counted = MembersReader::default().feed(&mut &*body, |id| {
                    (members, has_java) = (members + 1, has_java || !id.contains(FENCE_MARKER));
                    Ok(())
                });
                counted.ok()?;
                self.judge(members <= 1, has_java, now);
            }
            // That is how a broker says that the group is empty.
            (Question::Members, ..) if is_refusal(reply) => self.judge(true, false, now),
            _ => return None,
        }
        Some(())
    }

    fn surveyed(&mut self, body: &[u8], now: Millis) -> Option<()> {
        let mut has_moved = false;
        let read = read_survey(body, |found| {
            if let Some(queue) = self.queues.get_mut(found.queue_id as usize) {
                has_moved |= (queue.stored, queue.pulled) != (found.stored, found.pulled);
                (queue.stored, queue.pulled, queue.end) = (found.stored, found.pulled, found.end);
            }
        });
        read.ok()?;
        self.survey_at = now + SURVEY_MS;
        match self.phase {
            Phase::Surveying => self.phase = Phase::Judging,
            Phase::Ready => self.review(now),
            phase => {
                let is_alone = phase == Phase::Resurveying { is_alone: true };
                self.rewind_gaps_if(self.was_pulled || is_alone || !has_moved);
                self.get_ready(is_alone, now);
            }
        }
        Some(())
    }

    /// Looks for gaps that our own pops have left, and for messages that a held pull has skipped.
    fn review(&mut self, now: Millis) {
        for queue in self.queues.iter_mut() {
            let is_ours = |&(start, end): &(u64, u64)| {
                queue.stored == Some(start) && queue.pulled >= Some(end)
            };
            // While we go on popping, the next pop closes it.
            let own = queue.taken.filter(is_ours).filter(|_| !self.is_outdated);
            queue.commit = own.map(|(_, end)| end);
            if let Some(haunt) = &mut queue.haunt {
                haunt.is_skipped |= queue.stored.max(queue.pulled) > Some(haunt.end);
            }
            (queue.haunt).take_if(|haunt| now >= self.haunted_until && !haunt.is_skipped);
        }
    }

    fn judge(&mut self, is_alone: bool, has_java: bool, now: Millis) {
        let rewinds = is_alone || self.was_pulled;
        let may_rewind = self.was_pulled || self.queues.iter().any(|it| it.has_gap());
        if self.phase != Phase::Judging {
            for queue in self.queues.iter_mut().filter(|it| it.is_skipped()) {
                let haunt = queue.haunt.take().filter(|_| rewinds);
                queue.rewind_to = haunt.map(|haunt| haunt.popped);
                queue.given = haunt.map_or(0..0, |_| queue.given.clone());
            }
        } else if !may_rewind || (has_java && !rewinds) {
            self.get_ready(is_alone, now);
        } else if is_alone {
            // A member may have closed its gaps and left since the survey.
            (self.phase, self.survey_at) = (Phase::Resurveying { is_alone }, now);
        } else {
            // Those who pulled rewind at once, since another member's first pop hides the gap.
            self.rewind_gaps_if(rewinds);
            let wait = if rewinds { MODE_LAG_MS } else { STILLNESS_MS };
            (self.phase, self.survey_at) = (Phase::Resurveying { is_alone }, now + wait);
        }
    }

    fn rewind_gaps_if(&mut self, rewinds: bool) {
        for queue in self.queues.iter_mut() {
            queue.rewind_to = queue.stored.filter(|_| rewinds && queue.has_gap());
        }
    }

    fn get_ready(&mut self, is_alone: bool, now: Millis) {
        self.phase = Phase::Ready;
        // Another member's pop looks the same as a held pull.
        if !is_alone && !self.was_pulled {
            return;
        }
        self.haunted_until = now + HAUNTED_MS;
        for queue in self.queues.iter_mut() {
            let position = queue.stored.max(queue.pulled);
            // The pull that ended last need not be the one that went furthest.
            let was_pulled = self.was_pulled || queue.rewind_to.is_some();
            let held_at = (queue.end).filter(|&end| was_pulled || position >= Some(end));
            queue.haunt = held_at.map(|end| Haunt {
                popped: (queue.rewind_to.or(position)).map_or(end, |it| it.min(end)),
                end,
                is_skipped: false,
            });
        }
    }
}
