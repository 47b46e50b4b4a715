//! Whether the queue is still the one that we were reading.
//!
//! An offset means something only within one life of a queue. A topic can be deleted and made
//! again, and a broker can lose its newest messages, after which the same offsets name other
//! messages. A pull that was parked before then is answered from the new queue as if nothing had
//! happened. So we remember records that we have seen, and ask the master for them again.
//!
//! ```text
//! Sure ─ time has passed, or the queue is given up → Routine → Sure
//!   └─ a sign of trouble → Doubt(Anchor) → Doubt(Latest) → Sure      any check can end in Replaced
//! ```
//!
//! If a slave gave us records during a doubt, `Doubt(Interim)` checks the newest of them last. With
//! no mark, or if a filter took the cursor past every record that we saw, a check fetches `Unseen`:
//! the record just below the cursor.

use super::caller::{CHECK_INTERVAL_MS, Caller, Server, next_check};
use super::effects::Effects;
use crate::call::{Call, Exchange, Millis, Wake};
use crate::storage::reset;
use crate::wire::code::response;
use crate::wire::{RecordHead, Reply};

/// A routine check fetches one record. If records are larger than this, it waits until so many more
/// have passed, or so much longer, that it adds little to the traffic.
const SMALL_RECORD_BYTES: u32 = 16 * 1024;
const LARGE_RECORDS_PER_CHECK: u64 = 32;
/// A queue that was rebuilt to just its old length gives no sign until another message arrives. So
/// one at rest is checked too, this much later than one that moves.
const REST_MS: Millis = 26_000;
/// The check of a queue that has moved less than this waits for the time that the driver books. One
/// that has moved more does not, since all after its anchor is repeated if it is cut short.
const QUIET_RECORDS: u64 = 64;
/// After this many failed checks, commits go on: a broker that refuses pulls may well take them.
const MAX_FAILED_CHECKS: u8 = 3;

/// A record that we have seen. No other life of the queue has one at the same offset and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mark {
    offset: u64,
    store_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Marks {
    /// From when all was last known to be well. It shows a queue that was made again.
    anchor: Mark,
    /// The newest that we have seen. It shows a queue that was cut short.
    latest: Mark,
}

/// What a check fetches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Subject {
    #[default]
    Anchor,
    Latest,
    Interim,
    /// The record just below the cursor, which we have not seen.
    Unseen,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Sure,
    /// Pulls and commits go on meanwhile.
    Routine(Subject),
    /// Pulls and commits wait.
    Doubt(Subject),
}

/// What a check found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// A doubt is over: the queue is the same, at least below this offset.
    Same { below: u64 },
    /// The queue was rebuilt or cut short. Records stored from `since_ms` on may be new to us. `None`
    /// means that we had no mark, so any record may be new.
    Replaced { since_ms: Option<i64> },
}

/// The checks of one queue. They outlive a tenure, since the queue may come back to us.
#[derive(Default)]
pub(super) struct Continuity {
    pub(super) exchange: Exchange<Server>,
    state: State,
    marks: Option<Marks>,
    /// The newest record that a slave gave us during a doubt. It may be of the new queue, so it must
    /// not take the place of a mark before the master has answered.
    interim: Option<Mark>,
    /// The offset that the check in flight asked for.
    asked: u64,
    /// The cursor when it was sent.
    cursor_asked: u64,
    /// The offset after the latest mark, or where reading began if that is higher. Under a filter
    /// the cursor runs ahead of it.
    seen_to: u64,
    /// The tenure has fetched a record to remember, or found that there is none.
    has_looked_back: bool,
    routine_at: Millis,
    /// The size of the last record that a check fetched.
    record_bytes: u32,
    /// The broker has said that the topic does not exist.
    was_deleted: bool,
}

impl Continuity {
    /// A tenure begins. Marks of an earlier one are checked before anything is read.
    pub(super) fn begin(&mut self, cursor: u64, now: Millis) {
        reset(&mut self.exchange);
        self.state = self
            .marks
            .map_or(State::Sure, |_| State::Doubt(Subject::Anchor));
        (self.seen_to, self.routine_at) = (cursor, next_check(now));
        self.has_looked_back = false;
    }

    /// A record of a pull's reply was read.
    #[inline]
    pub(super) fn note_record(&mut self, offset: u64, store_ms: i64) {
        let mark = Mark { offset, store_ms };
        match self.state {
            State::Doubt(_) => self.interim = Some(mark),
            State::Sure | State::Routine(_) => self.remember(mark),
        }
        self.seen_to = offset + 1;
    }

    /// The cursor jumped past offsets that are not ours to read.
    pub(super) fn note_jump(&mut self, cursor: u64) {
        (self.seen_to, self.has_looked_back) = (cursor, false);
    }

    pub(super) fn note_deleted(&mut self) {
        self.was_deleted = true;
    }

    pub(super) fn was_deleted(&self) -> bool {
        self.was_deleted
    }

    /// Begins the checks anew: one that is in flight may have been answered before the trouble.
    /// One whose connection is lost stays, to count as a failure.
    pub(super) fn doubt(&mut self) {
        if self.exchange.call().is_some_and(|call| !call.is_lost()) {
            self.exchange.end();
        }
        self.state = State::Doubt(Subject::Anchor);
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        matches!(self.state, State::Doubt(_))
    }

    /// Whether a commit might put an offset of the old queue into a new one.
    pub(super) fn blocks_commits(&self) -> bool {
        self.is_in_doubt() && (self.was_deleted || !self.has_given_up())
    }

    /// Whether a check is under way that is worth waiting for before the queue is given up.
    pub(super) fn is_checking(&self) -> bool {
        self.state != State::Sure && !self.has_given_up()
    }

    /// The next owner has no marks, so this is the last chance to notice.
    pub(super) fn check_before_leaving(&mut self, cursor: u64, record_bytes: u32) {
        if self.state == State::Sure && self.marks.is_some() && self.is_cheap(record_bytes, cursor)
        {
            self.state = State::Routine(Subject::Anchor);
        }
    }

    /// Starts a routine check, if the time has come.
    pub(super) fn plan_routine(
        &mut self,
        cursor: u64,
        record_bytes: u32,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) {
        // However large the records are, checks fetch about as many bytes a second.
        let weight = match self.is_cheap(record_bytes, cursor) {
            true => 1,
            false => record_bytes
                .max(self.record_bytes)
                .div_ceil(SMALL_RECORD_BYTES),
        };
        let (subject, due) = match self.marks {
            _ if self.state != State::Sure => return,
            None if !self.has_looked_back && cursor > 0 => (Subject::Unseen, 0),
            Some(marks) if marks.anchor != marks.latest => (Subject::Anchor, self.routine_at),
            _ if self.seen_to < cursor => (Subject::Unseen, self.routine_at),
            Some(_) => (
                Subject::Anchor,
                self.routine_at + REST_MS * Millis::from(weight),
            ),
            None => return,
        };
        let due = match weight {
            1 => due,
            _ => due.max(self.routine_at + CHECK_INTERVAL_MS * Millis::from(weight - 1)),
        };
        let is_quiet = |marks: Marks| cursor < marks.anchor.offset + QUIET_RECORDS;
        if wake.reached(due)
            && (!self.marks.is_some_and(is_quiet) || wake.reached(effects.book_check()))
        {
            self.state = State::Routine(subject);
        }
    }

    /// Sends the check that is under way.
    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        cursor: u64,
        wake: &mut Wake,
    ) {
        let (State::Routine(subject) | State::Doubt(subject)) = &mut self.state else {
            return;
        };
        self.asked = match (*subject, self.marks) {
            _ if self.exchange.is_in_flight() => return,
            // Whatever became of the queue, nothing lies below its start.
            _ if cursor == 0 => return reset(self),
            (Subject::Anchor, Some(marks)) => marks.anchor.offset,
            (Subject::Latest, Some(marks)) => marks.latest.offset,
            (Subject::Interim, _) if let Some(interim) = self.interim => interim.offset,
            _ => {
                *subject = Subject::Unseen;
                cursor - 1
            }
        };
        if self.exchange.is_ready(wake) {
            self.cursor_asked = cursor;
            let request = caller.context.pull_one(self.asked, "*");
            self.exchange.begin(caller.call(Server::MASTER, &request));
        }
    }

    /// The check in flight failed. It is made again.
    pub(super) fn failed(&mut self, now: Millis) -> Option<Call<Server>> {
        self.exchange.fail(now);
        self.exchange.end()
    }

    /// Takes the header of a pull's reply. Returns a verdict if that alone shows that the queue is
    /// shorter than it was, and otherwise waits for [`Continuity::record_arrived`].
    pub(super) fn header_arrived(&mut self, reply: &Reply, is_static: bool) -> Option<Verdict> {
        let end = reply.max_offset?;
        let is_past_end = reply.code != response::SUCCESS && end <= self.asked;
        // Asked about a record from before its last move, a logical queue gives the move as its end.
        (is_past_end || (end < self.cursor_asked && !is_static)).then(|| self.replaced())
    }

    /// Takes the first record of the reply. Without one, or with a later one than was asked for, the
    /// record has expired or was compacted away, which says nothing against the queue.
    pub(super) fn record_arrived(
        &mut self,
        head: Option<&RecordHead>,
        now: Millis,
    ) -> Option<Verdict> {
        reset(&mut self.exchange);
        let (State::Routine(subject) | State::Doubt(subject)) = self.state else {
            return None;
        };
        let head = head.filter(|head| head.queue_offset <= self.asked);
        self.record_bytes = head.map_or(0, |head| head.size as u32);
        let differs = |mark: Mark| {
            mark.offset == self.asked && head.is_some_and(|head| head.store_ms != mark.store_ms)
        };
        // The record below the cursor had expired when we last asked, and now there is one.
        let has_returned = self.has_looked_back && self.asked < self.seen_to && head.is_some();
        let below = self.seen_to;
        match (subject, self.marks) {
            (Subject::Anchor, Some(marks)) if differs(marks.anchor) => {
                return Some(self.replaced());
            }
            (Subject::Latest, Some(marks)) if differs(marks.latest) => {
                return Some(self.replaced());
            }
            (Subject::Interim, _) if self.interim.is_some_and(differs) => {
                return Some(self.replaced());
            }
            (Subject::Unseen, None) if self.was_deleted || has_returned => {
                return Some(self.replaced());
            }
            (Subject::Anchor, Some(marks))
                if self.is_in_doubt() && marks.latest != marks.anchor =>
            {
                self.state = State::Doubt(Subject::Latest);
                return None;
            }
            (Subject::Anchor | Subject::Latest, _) if self.interim.is_some() => {
                self.state = State::Doubt(Subject::Interim);
                return None;
            }
            (Subject::Unseen, _) => {
                self.has_looked_back = true;
                if let Some(head) = head.filter(|_| self.seen_to <= self.cursor_asked) {
                    self.remember(Mark {
                        offset: self.asked,
                        store_ms: head.store_ms,
                    });
                }
                self.seen_to = self.seen_to.max(self.cursor_asked);
            }
            (_, marks) => {
                let newest = self.interim.or(marks.map(|marks| marks.latest));
                self.marks = newest.map(|latest| Marks {
                    anchor: latest,
                    latest,
                });
            }
        }
        let was_in_doubt = self.is_in_doubt();
        (self.state, self.interim, self.was_deleted) = (State::Sure, None, false);
        self.routine_at = next_check(now);
        was_in_doubt.then_some(Verdict::Same { below })
    }

    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    fn remember(&mut self, latest: Mark) {
        let anchor = self.marks.map_or(latest, |marks| marks.anchor);
        self.marks = Some(Marks { anchor, latest });
    }

    fn replaced(&mut self) -> Verdict {
        let since_ms = self.marks.map(|marks| marks.anchor.store_ms);
        reset(self);
        Verdict::Replaced { since_ms }
    }

    fn has_given_up(&self) -> bool {
        self.exchange.failures() >= MAX_FAILED_CHECKS
    }

    fn is_cheap(&self, typical_bytes: u32, cursor: u64) -> bool {
        let anchored_at = self.marks.map_or(self.seen_to, |marks| marks.anchor.offset);
        typical_bytes.max(self.record_bytes) <= SMALL_RECORD_BYTES
            || cursor.saturating_sub(anchored_at) >= LARGE_RECORDS_PER_CHECK
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::rig::{Rig, pull_reply};

    /// Has read offsets 10 and 19, stored at 100 and 200.
    fn read_to_20() -> (Rig, Continuity) {
        let mut continuity = Continuity::default();
        continuity.begin(10, 0);
        continuity.note_record(10, 100);
        continuity.note_record(19, 200);
        (Rig::new(), continuity)
    }

    /// Sends the check, which a queue that ends at `end` answers with a record of `store_ms`.
    fn check(
        continuity: &mut Continuity,
        rig: &mut Rig,
        end: u64,
        store_ms: Option<i64>,
    ) -> Option<Verdict> {
        rig.with(|caller, wake| continuity.poll(caller, 20, wake));
        let queue_offset = continuity.asked;
        let head = store_ms.map(|store_ms| {
            let mut head = RecordHead::default();
            (head.queue_offset, head.store_ms) = (queue_offset, store_ms);
            head
        });
        continuity
            .header_arrived(
                &pull_reply(response::SUCCESS, queue_offset + 1, (0, end)),
                false,
            )
            .or_else(|| continuity.record_arrived(head.as_ref(), rig.now))
    }

    #[test]
    fn a_doubt_holds_commits_until_both_marks_are_found() {
        let (mut rig, mut continuity) = read_to_20();
        continuity.doubt();
        assert_eq!(check(&mut continuity, &mut rig, 20, Some(100)), None);
        assert!(continuity.blocks_commits());
        assert_eq!(
            check(&mut continuity, &mut rig, 20, Some(200)),
            Some(Verdict::Same { below: 20 })
        );
        assert!(!continuity.blocks_commits());
        assert_eq!(rig.sent(), "pull 10, pull 19");
    }

    #[test]
    fn another_record_or_a_shorter_queue_means_replaced() {
        for (end, store_ms) in [(50, 900), (15, 100)] {
            let (mut rig, mut continuity) = read_to_20();
            continuity.plan_routine(20, 0, &mut Wake::new(4000), rig.log());
            let verdict = check(&mut continuity, &mut rig, end, Some(store_ms));
            assert_eq!(
                verdict,
                Some(Verdict::Replaced {
                    since_ms: Some(100)
                })
            );
        }
    }

    #[test]
    fn expired_marks_say_nothing_against_the_queue() {
        let (mut rig, mut continuity) = read_to_20();
        continuity.doubt();
        check(&mut continuity, &mut rig, 20, None);
        assert_eq!(
            check(&mut continuity, &mut rig, 20, None),
            Some(Verdict::Same { below: 20 })
        );
    }

    #[test]
    fn a_record_where_all_had_expired_means_replaced() {
        let (mut rig, mut continuity) = (Rig::new(), Continuity::default());
        continuity.begin(20, 0);
        continuity.plan_routine(20, 0, &mut Wake::new(0), rig.log());
        assert_eq!(check(&mut continuity, &mut rig, 20, None), None);
        continuity.doubt();
        assert_eq!(
            check(&mut continuity, &mut rig, 50, Some(900)),
            Some(Verdict::Replaced { since_ms: None })
        );
    }
}
