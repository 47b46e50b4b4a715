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
//! A pull that a broker holds outlives its member, and moves the position when it wakes or expires.
//! So when a member starts alone or has just pulled, its queues are *haunted* for as long as such a pull
//! can last.
//!
//! An account that may not survey is *blind*. It asks for each queue's stored offset instead, and assumes
//! every gap and skip that it cannot rule out. That may repeat a pop's messages.

mod queue;
mod retries;

use self::queue::QueuePosition;
use self::retries::RetryPosition;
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
    /// One queue's part of a blind survey. `has_moved` is what the earlier parts found.
    BlindSurvey {
        queue_id: u32,
        has_moved: bool,
    },
    Members,
    /// Whatever [`RetryPosition`] asks.
    Retries,
}

const BLIND_SURVEY: Question = Question::BlindSurvey {
    queue_id: 0,
    has_moved: false,
};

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
    retries: RetryPosition,
    survey_at: Millis,
    /// Something has happened that the last survey did not see.
    is_outdated: bool,
    /// The broker refuses surveys, as ACL 2.0 does to a user who may only subscribe.
    is_blind: bool,
    is_leaving: bool,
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
            retries: RetryPosition::default(),
            survey_at: 0,
            is_outdated: false,
            is_blind: false,
            is_leaving: false,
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
        let may_go_back = |queue: &QueuePosition| queue.rewind_to.is_some() || queue.is_skipped();
        let is_unsure = || self.retries.is_rewinding() || self.queues.iter().any(may_go_back);
        (self.phase != Phase::Ready || is_unsure()).then(|| self.stall.unwrap_or(Stall::Starting))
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
        // A blind member soon stops asking, so what it knows would grow old.
        let stored = queue.stored.filter(|_| !self.is_blind);
        let cursor = stored.max(taken.filter(|_| self.is_outdated || self.is_blind));
        Standing {
            stored,
            cursor,
            end: queue.end.map(|end| end.max(cursor.unwrap_or(0))),
        }
    }

    fn is_haunted(&self) -> bool {
        self.queues.iter().any(QueuePosition::is_haunted)
    }

    /// When a survey ends the haunts. A blind member first gives its pops time to end them, since its
    /// last look can only assume the worst.
    fn last_look_at(&self) -> Millis {
        self.haunted_until + if self.is_blind { SURVEY_MS } else { 0 }
    }

    /// A watch has seen a message, which a held pull may have seen first.
    pub(super) fn note_stirring(&mut self, now: Millis) {
        self.is_outdated = !self.is_blind;
        if now < self.haunted_until && self.is_haunted() {
            self.survey_at = self.survey_at.min(now + HAUNTED_SURVEY_MS);
        }
    }

    /// Notes what a pop took. Returns the offsets among which we have had every message already.
    pub(super) fn note_taken(&mut self, item: &Item, now: Millis) -> core::ops::Range<u64> {
        (self.is_outdated, self.popped_at) = (!self.is_blind, now);
        let (start, end) = (item.receipt.start, item.offsets.end());
        self.follow(item.receipt.queue_id.min(self.routed + MAX_STRANGERS) + 1);
        if item.receipt.mark != Mark::Topic {
            self.retries.note_taken(item.receipt.mark, start, end);
            return 0..0;
        }
        let queue = self.queues.get_mut(item.receipt.queue_id as usize);
        queue.map_or(0..0, |it| {
            it.note_taken(start..end, now < self.haunted_until)
        })
    }

    fn chore(&self) -> Option<Question> {
        let of_queue = |(id, queue): (u32, &QueuePosition)| {
            let rewind = queue.rewind_to.map(|to| Question::Rewind(id, to));
            (rewind.or(queue.commit.map(|offset| Question::Commit(id, offset))))
                .or(queue.is_skipped().then_some(Question::Members))
        };
        (self.next)
            .or_else(|| (0..).zip(self.queues.iter()).find_map(of_queue))
            .or(self.retries.is_busy().then_some(Question::Retries))
    }

    fn next_survey(&self, activity: Activity) -> Millis {
        // A skip can leave nothing to pop, and then only a survey shows it.
        let is_needed = || self.is_outdated || self.is_haunted();
        let is_unstored = |queue: &QueuePosition| queue.taken.is_some() || queue.has_undone_skip();
        let may_leave_gap = || self.is_blind && self.queues.iter().any(is_unstored);
        match (self.phase, activity) {
            (Phase::Ready, Activity::Leaving) if is_needed() || may_leave_gap() => 0,
            (_, Activity::Leaving) => NEVER,
            (Phase::Ready, Activity::Resting) if !self.is_blind => {
                (self.survey_at).min(self.popped_at.saturating_add(REST_MS))
            }
            (Phase::Ready, _) if self.is_blind && !is_needed() => NEVER,
            (Phase::Ready, Activity::CaughtUp) if !is_needed() => NEVER,
            _ => self.survey_at,
        }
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
        self.is_leaving = activity == Activity::Leaving;
        if self.is_leaving {
            self.retries.leave();
        }
        // A blind member that leaves commits where it went back to after a skip. Once it has caught up
        // that is needless, and long after the rewind it would repeat other members' work.
        let is_long_ago = wake.now > self.last_look_at();
        if self.is_blind && (activity == Activity::CaughtUp || is_long_ago) {
            self.queues
                .iter_mut()
                .for_each(QueuePosition::forget_undone_skip);
        }
        let survey_at = self.next_survey(activity);
        self.question = match (self.chore(), self.phase) {
            // A survey can overtake the reply to our own pop, which then looks like a skip.
            (Some(Question::Members), _) if activity == Activity::Popping => return,
            (Some(question), _) => question,
            (_, Phase::Dating { .. } | Phase::Judging) if self.is_leaving => return,
            (_, Phase::Dating { queue_id, .. }) => Question::Stored(queue_id),
            (_, Phase::Judging) => Question::Members,
            _ if wake.reached(survey_at) => {
                (self.is_outdated, self.popped_at) = (false, NEVER);
                match self.is_blind {
                    true => BLIND_SURVEY,
                    false => Question::Survey,
                }
            }
            _ => return,
        };
        let source = caller.context.source();
        let (group, topic) = (source.group, source.topic);
        let pop_request;
        let request = match self.question {
            Question::Stored(queue_id) | Question::BlindSurvey { queue_id, .. } => {
                Request::QueryOffset {
                    group,
                    topic,
                    queue_id,
                }
            }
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
                pop_request = PopRequest::Rewind {
                    source,
                    mark: Mark::Topic,
                    queue_id,
                    to,
                };
                Request::Pop(&pop_request)
            }
            Question::Retries => {
                let Some(request) = self.retries.request(source) else {
                    return;
                };
                pop_request = request;
                Request::Pop(&pop_request)
            }
            Question::Survey => Request::ConsumeStats { group, topic },
            Question::Members => Request::Members { group },
        };
        self.exchange.begin(caller.call(&request));
    }

    /// Returns `None` unless the request was this one's, and else whether the position may have moved.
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
            return Some(matches!(
                self.question,
                Question::Rewind(..) | Question::Retries
            ));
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
                // A blind member only guesses at a gap, and where pulls are forbidden there is none.
                if !(self.is_blind && plain.code == response::NO_PERMISSION) {
                    plain.next_offset?;
                }
                let queue = self.queues.get_mut(queue_id as usize)?;
                queue.note_rewound(to, plain.max_offset);
                if !self.is_blind {
                    caller.effects.report(Event::Rewound { queue_id, to });
                }
            }
            (Question::Retries, ..) => self.retries.answered(reply?)?,
            (Question::Survey, response::SUCCESS, _) => self.take_survey(body, now)?,
            (Question::Survey, ..) if is_refusal(reply) => {
                (self.is_blind, self.is_outdated, self.next) = (true, false, Some(BLIND_SURVEY));
            }
            (
                Question::BlindSurvey {
                    queue_id,
                    has_moved,
                },
                response::SUCCESS | response::OFFSET_NOT_FOUND,
                _,
            ) => self.take_stored(queue_id, plain.found_offset(), has_moved, now),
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

    fn take_survey(&mut self, body: &[u8], now: Millis) -> Option<()> {
        let mut has_moved = false;
        let read = read_survey(body, |found| {
            if let Some(queue) = self.queues.get_mut(found.queue_id as usize) {
                has_moved |= (queue.stored, queue.pulled) != (found.stored, found.pulled);
                (queue.stored, queue.pulled, queue.end) = (found.stored, found.pulled, found.end);
            }
        });
        read.ok()?;
        self.surveyed(has_moved, now);
        Some(())
    }

    fn take_stored(
        &mut self,
        queue_id: u32,
        stored: Option<u64>,
        mut has_moved: bool,
        now: Millis,
    ) {
        if let Some(queue) = self.queues.get_mut(queue_id as usize) {
            has_moved |= queue.stored != stored;
            (queue.stored, queue.pulled, queue.end) = (stored, None, None);
        }
        let queue_id = queue_id + 1;
        self.next = (queue_id < self.routed).then_some(Question::BlindSurvey {
            queue_id,
            has_moved,
        });
        if self.next.is_none() {
            self.surveyed(has_moved, now);
        }
    }

    fn surveyed(&mut self, has_moved: bool, now: Millis) {
        self.survey_at = now + SURVEY_MS;
        if now < self.haunted_until {
            self.survey_at = self.survey_at.min(self.haunted_until);
        }
        match self.phase {
            Phase::Surveying => self.phase = Phase::Judging,
            Phase::Ready => self.review(now),
            phase => {
                let is_alone = phase == Phase::Resurveying { is_alone: true };
                let rewinds = self.was_pulled || is_alone || !has_moved;
                self.rewind_gaps_if(rewinds);
                if rewinds {
                    self.retries.rewind();
                }
                self.get_ready(is_alone, now);
            }
        }
    }

    fn review(&mut self, now: Millis) {
        let is_last = now >= self.last_look_at() || (self.is_leaving && !self.is_outdated);
        for queue in self.queues.iter_mut() {
            match self.is_blind {
                true => queue.review_blindly(self.is_leaving, is_last),
                false => queue.review(self.is_outdated, is_last),
            }
        }
    }

    fn judge(&mut self, is_alone: bool, has_java: bool, now: Millis) {
        let rewinds = is_alone || self.was_pulled;
        let has_gap = self.queues.iter().any(|it| it.may_have_gap(self.is_blind));
        let may_rewind = self.was_pulled || has_gap;
        if self.phase != Phase::Judging {
            for queue in self.queues.iter_mut().filter(|it| it.is_skipped()) {
                match rewinds {
                    true => queue.undo_skip(now < self.haunted_until && !self.is_leaving),
                    false => queue.dismiss_skip(),
                }
                if self.is_blind && self.is_leaving && is_alone {
                    queue.commit_undone_skip();
                }
            }
        } else if !may_rewind || (has_java && !rewinds) {
            if is_alone {
                self.retries.rewind();
            }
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
            let has_gap = queue.may_have_gap(self.is_blind);
            queue.rewind_to = queue.stored.filter(|_| rewinds && has_gap);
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
            queue.begin_haunt(self.is_blind);
        }
    }
}
