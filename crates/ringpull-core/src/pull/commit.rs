//! The stored offset: writing ours, and reading it back.
//!
//! A broker keeps the last write that it runs, whoever made it and even if it is lower. So one
//! request is in flight at a time, and after a silence we read before we write: another member may
//! have had the queue meanwhile.
//!
//! Such a silence, over 6 s without word of the offset from the master, is a *lapse*. A *move down* is
//! a reset or a rebuild that lowers the offset. An *offer* is one attempt to give the master a last
//! commit that only a slave holds.

use super::caller::{Caller, Server, code_of, next_check};
use super::effects::{Context, Effects, Event, Operation, Routine};
use crate::call::{Exchange, Millis, NEVER, Wake};
use crate::options::Stall;
use crate::wire::code::response;
use crate::wire::{Reply, Request};

/// A queue at rest reads its offset every 4 s. A longer silence than this means that the process was
/// frozen or cut off.
const LAPSE_MS: Millis = 6000;
/// After a move down, an old write of ours may still land, or a crash may undo the move. Neither is
/// expected once the master has agreed with us for this long.
const SETTLE_MS: Millis = 120_000;

/// A commit of fewer messages than this waits ten commit intervals, or a second if that is less.
/// Otherwise sparse traffic would cost a commit for every message.
const SPARSE_MESSAGES: u64 = 32;
const SPARSE_INTERVALS: Millis = 10;
const SPARSE_PAUSE_MS: Millis = 1000;

/// What the request in flight is for.
#[derive(Clone, Copy, Debug, Default)]
enum Purpose {
    Write(u64),
    /// A last commit that a slave holds is offered to the master too. The answer changes nothing.
    Offer,
    /// After a lapse, that offer waits for the master's offset.
    ReadForOffer,
    /// `is_late` if it ends a lapse.
    Read {
        is_late: bool,
    },
    /// The tenure that asked is over.
    #[default]
    Void,
}

/// How the stored offset stands to our last acknowledged commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Standing {
    /// They are the same, as far as we know.
    Agreed,
    /// The connection was lost, and the broker may have restarted or changed. Read before writing.
    Unsure,
    /// The stored one is lower, or gone, or a write failed. Ours is owed.
    Behind,
    /// None was stored. Our start is written, unless another member has stored one since.
    Absent,
    /// The tenure starts at an offset of our choosing, which is written whatever is stored.
    #[default]
    Unsaved,
}

/// While closing: how far the offer of the last commit to the master has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Offer {
    #[default]
    Pending,
    /// The master has said that it has no higher offset.
    Cleared,
    Over,
}

/// What a reply showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// Our write of this offset is over: it succeeded, failed or got no answer.
    WriteEnded(u64),
    /// The stored offset is not ours, and is not another member's progress either.
    Differs,
    /// Someone else stored this higher offset. `is_late` if we were silent for long enough to have
    /// lost the queue.
    Overtaken { stored: u64, is_late: bool },
}

/// One queue's commits.
#[derive(Default)]
pub(super) struct Commits {
    pub(super) exchange: Exchange<Server>,
    purpose: Purpose,
    standing: Standing,
    /// The last offset known to be stored, and by whom.
    acknowledged: Option<(u64, Server)>,
    /// Nothing lower is written: someone else has stored it.
    floor: u64,
    /// The highest offset that any tenure in this slot has sent or started from. One that turns up on
    /// the broker again is a late write, or a crash that undid a reset, and not another's progress.
    highest_known: u64,
    /// When `highest_known` may drop to the stored offset.
    settles_at: Millis,
    /// When the master last told us, or acknowledged, the offset.
    heard_at: Millis,
    read_at: Millis,
    /// What was found in place of our commit. It is reported with the write that replaces it.
    fell_back_to: Option<Option<u64>>,
    /// How the last request to the master failed, with its code if it was answered.
    master_failure: Option<Option<i32>>,
    offer: Offer,
}

impl Commits {
    /// A tenure begins at an offset that `server` held at `heard_at`.
    pub(super) fn begin_stored(&mut self, offset: u64, server: Server, heard_at: Millis) {
        self.begin_unsaved();
        self.standing = Standing::Agreed;
        self.highest_known = self.highest_known.max(offset);
        self.note_stored(offset, server, heard_at);
    }

    /// A tenure begins in a queue that had no stored offset at `heard_at`.
    pub(super) fn begin_absent(&mut self, heard_at: Millis) {
        self.begin_unsaved();
        (self.standing, self.heard_at) = (Standing::Absent, heard_at);
    }

    /// The next offset that we are given is written, even if it is lower than the stored one.
    pub(super) fn begin_unsaved(&mut self) {
        *self = Self {
            exchange: self.exchange,
            highest_known: self.highest_known,
            settles_at: NEVER,
            master_failure: self.master_failure,
            ..Self::default()
        };
        self.exchange.succeed(0);
    }

    /// The last commit of a tenure goes without a pause.
    pub(super) fn begin_closing(&mut self) {
        self.exchange.succeed(0);
        self.offer = Offer::Pending;
    }

    /// Keeps later commits from going below the stored offset, although the cursor steps back.
    pub(super) fn keep_floor(&mut self) {
        self.floor = self.floor.max(self.acknowledged().unwrap_or(0));
    }

    pub(super) fn master_lost(&mut self) {
        self.settles_at = NEVER;
        if matches!(self.standing, Standing::Agreed | Standing::Behind) {
            self.standing = Standing::Unsure;
        }
    }

    /// The last offset that the store acknowledged.
    pub(super) fn acknowledged(&self) -> Option<u64> {
        self.acknowledged.map(|(offset, _)| offset)
    }

    /// The lower offset that was just found in place of our commit.
    pub(super) fn fell_back_to(&self) -> Option<u64> {
        self.fell_back_to.flatten()
    }

    pub(super) fn is_start_unsaved(&self) -> bool {
        matches!(self.standing, Standing::Absent | Standing::Unsaved)
    }

    pub(super) fn is_master_failing(&self) -> bool {
        self.master_failure.is_some()
    }

    /// Whether the master says that the topic does not exist. It has then dropped its offsets too.
    pub(super) fn is_topic_gone(&self) -> bool {
        self.master_failure == Some(Some(response::TOPIC_NOT_FOUND))
    }

    /// Whether the master refuses commits because it does not know the group.
    pub(super) fn is_group_unknown(&self) -> bool {
        self.master_failure == Some(Some(response::GROUP_NOT_FOUND))
    }

    /// Whether more than one request in a row has failed.
    pub(super) fn keeps_failing(&self) -> bool {
        self.exchange.failures() > 1
    }

    /// Why the start offset is not stored yet.
    pub(super) fn stall(&self) -> Option<Stall> {
        let is_failing = self.is_start_unsaved() && self.exchange.is_failing();
        let code = self.master_failure.unwrap_or(Some(response::SYSTEM_ERROR));
        is_failing.then(|| Stall::of_code(code))
    }

    /// Whether the master has not been heard for long enough to have given the queue to another.
    fn has_lapsed(&self, now: Millis) -> bool {
        self.standing != Standing::Unsaved && now > self.heard_at + LAPSE_MS
    }

    /// What `server` has yet to store, if everything below `finished` is finished.
    pub(super) fn owed(&self, finished: u64, server: Server) -> Option<u64> {
        let offset = finished.max(self.floor);
        let is_stored = self.acknowledged == Some((offset, server));
        (!is_stored || self.standing != Standing::Agreed).then_some(offset)
    }

    /// Whether a running queue may leave `offset` unwritten for now, since it has moved so little.
    pub(super) fn may_gather(&self, offset: u64, interval: Millis, wake: &mut Wake) -> bool {
        let moved = self.acknowledged().map(|stored| offset.abs_diff(stored));
        let pause = SPARSE_PAUSE_MS.min(interval.saturating_mul(SPARSE_INTERVALS));
        self.standing == Standing::Agreed
            && moved.is_some_and(|moved| moved < SPARSE_MESSAGES)
            && !wake.reached(self.exchange.not_before() + pause.saturating_sub(interval))
    }

    /// Writes `owed` to `server`, or reads the offset back if that is due.
    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        server: Server,
        owed: Option<u64>,
        reads_at_rest: bool,
        wake: &mut Wake,
    ) {
        let is_late = self.has_lapsed(wake.now);
        let is_read_due = server == Server::MASTER
            && match owed {
                Some(_) => is_late || self.standing == Standing::Unsure,
                None => {
                    reads_at_rest && self.standing == Standing::Agreed && wake.reached(self.read_at)
                }
            };
        if !(is_read_due || owed.is_some()) || !self.exchange.is_ready(wake) {
            return;
        }
        match owed.filter(|_| !is_read_due) {
            Some(offset) => {
                if let Some((stored, committed)) = self.fell_back_to.take().zip(self.acknowledged())
                {
                    caller.effects.report(Event::FellBack { stored, committed });
                }
                self.write(caller, server, offset, Purpose::Write(offset));
            }
            None => {
                self.purpose = Purpose::Read { is_late };
                let at_rest = self.acknowledged().filter(|_| owed.is_none() && !is_late);
                self.exchange.begin(match at_rest {
                    Some(stored) => caller.ask(Routine::Stored(stored)),
                    None => caller.call(Server::MASTER, &caller.context.query_offset()),
                });
            }
        }
    }

    /// The next owner asks the master if that is in the route, even while we are passing it over.
    /// So a last commit that a slave holds gets one attempt there. Returns whether a request was sent.
    pub(super) fn offer_to_master(&mut self, caller: &mut Caller<'_, impl Effects>) -> bool {
        let Some((offset, holder)) = self.acknowledged else {
            return false;
        };
        if holder.is_authority() || !caller.context.has_master() {
            return false;
        }
        match core::mem::replace(&mut self.offer, Offer::Over) {
            Offer::Over => return false,
            Offer::Pending if self.has_lapsed(caller.context.now) => {
                self.purpose = Purpose::ReadForOffer;
                self.exchange
                    .begin(caller.call(Server::MASTER, &caller.context.query_offset()));
            }
            Offer::Pending | Offer::Cleared => {
                self.write(caller, Server::MASTER, offset, Purpose::Offer)
            }
        }
        true
    }

    /// `pause` is how long the next write waits after a success.
    pub(super) fn answered(
        &mut self,
        context: &Context<'_>,
        reply: Option<&Reply>,
        pause: Millis,
        effects: &mut impl Effects,
    ) -> Option<Finding> {
        let call = self.exchange.end()?;
        let (server, heard_at) = (call.peer(), call.reply_time(context.now));
        let is_read = matches!(self.purpose, Purpose::Read { .. } | Purpose::ReadForOffer);
        let (code, stored) = (code_of(reply), reply.and_then(Reply::found_offset));
        let is_success = match code {
            Some(response::SUCCESS) => !is_read || stored.is_some(),
            code => is_read && code == Some(response::OFFSET_NOT_FOUND),
        };
        if server == Server::MASTER {
            self.master_failure = (!is_success).then_some(code);
        }
        match self.purpose {
            Purpose::ReadForOffer if is_success && stored < self.acknowledged() => {
                self.offer = Offer::Cleared;
                return None;
            }
            Purpose::ReadForOffer | Purpose::Offer | Purpose::Void => return None,
            _ if is_success => {}
            purpose => {
                if self.exchange.fail(context.now) {
                    effects.report(Event::Failed {
                        operation: Operation::Commit,
                        code,
                    });
                }
                let Purpose::Write(offset) = purpose else {
                    return None;
                };
                // The write may have landed all the same, or may yet.
                self.settles_at = NEVER;
                if self.standing == Standing::Agreed {
                    self.standing = Standing::Behind;
                }
                return Some(Finding::WriteEnded(offset));
            }
        }
        match self.purpose {
            Purpose::Write(offset) => {
                let pause = if self.is_start_unsaved() { 0 } else { pause };
                self.exchange.succeed(context.now.saturating_add(pause));
                self.standing = Standing::Agreed;
                self.note_stored(offset, server, heard_at);
                Some(Finding::WriteEnded(offset))
            }
            Purpose::Read { is_late } => self.compare(stored, is_late, heard_at),
            Purpose::ReadForOffer | Purpose::Offer | Purpose::Void => None,
        }
    }

    fn compare(&mut self, stored: Option<u64>, is_late: bool, now: Millis) -> Option<Finding> {
        // While writes fail, a read that works does not show that they would work again.
        if self.standing != Standing::Behind {
            self.exchange.succeed(0);
        }
        (self.heard_at, self.read_at) = (now, next_check(now));
        if let Some(stored) = stored.filter(|&at| at > self.highest_known) {
            self.standing = Standing::Agreed;
            (self.floor, self.highest_known) = (stored, stored);
            self.note_stored(stored, Server::MASTER, now);
            return Some(Finding::Overtaken { stored, is_late });
        }
        let (ours, holder) = self.acknowledged?;
        self.standing = Standing::Behind;
        match stored {
            Some(stored) if stored == ours => {
                self.standing = Standing::Agreed;
                self.note_stored(stored, Server::MASTER, now);
                None
            }
            Some(stored) if stored > ours => Some(Finding::Differs),
            _ => {
                // A master that was away has not seen what its slave stored.
                self.fell_back_to = (holder == Server::MASTER).then_some(stored);
                Some(Finding::Differs)
            }
        }
    }

    fn note_stored(&mut self, offset: u64, server: Server, now: Millis) {
        self.acknowledged = Some((offset, server));
        self.read_at = next_check(now);
        if server.is_authority() {
            self.heard_at = now;
            self.settles_at = self.settles_at.min(now + SETTLE_MS);
            if now >= self.settles_at {
                self.highest_known = offset;
            }
        }
    }

    fn write(
        &mut self,
        caller: &mut Caller<'_, impl Effects>,
        server: Server,
        offset: u64,
        why: Purpose,
    ) {
        let context = caller.context;
        let request = Request::Commit {
            group: context.group,
            topic: context.subscription.topic,
            queue_id: context.queue_id,
            offset,
        };
        self.highest_known = self.highest_known.max(offset);
        self.purpose = why;
        self.exchange.begin(caller.call(server, &request));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::rig::{Rig, offset_reply, reply};

    fn stored_at(offset: u64) -> (Rig, Commits) {
        let (rig, mut commits) = (Rig::new(), Commits::default());
        commits.begin_stored(offset, Server::MASTER, rig.now);
        (rig, commits)
    }

    /// Sends what is due with everything below `finished` finished, and has the broker answer.
    fn step(
        commits: &mut Commits,
        rig: &mut Rig,
        finished: u64,
        answer: Option<Reply>,
    ) -> Option<Finding> {
        rig.with(|caller, wake| {
            let owed = commits.owed(finished, Server::MASTER);
            commits.poll(caller, Server::MASTER, owed, true, wake);
            commits.answered(caller.context, answer.as_ref(), 0, caller.effects)
        })
    }

    fn success() -> Option<Reply> {
        Some(reply(response::SUCCESS))
    }

    #[test]
    fn progress_is_written_and_an_offset_at_rest_is_read_back() {
        let (mut rig, mut commits) = stored_at(5);
        assert_eq!(step(&mut commits, &mut rig, 5, success()), None);
        assert_eq!(
            step(&mut commits, &mut rig, 8, success()),
            Some(Finding::WriteEnded(8))
        );
        rig.now += 4000;
        assert_eq!(step(&mut commits, &mut rig, 8, Some(offset_reply(8))), None);
        assert_eq!(rig.sent(), "commit 8, query");
    }

    #[test]
    fn an_offset_that_fell_back_is_written_again() {
        let (mut rig, mut commits) = stored_at(5);
        commits.master_lost();
        assert_eq!(
            step(&mut commits, &mut rig, 5, Some(offset_reply(2))),
            Some(Finding::Differs)
        );
        step(&mut commits, &mut rig, 5, success());
        assert_eq!(rig.sent(), "query, commit 5");
        assert_eq!(
            rig.log().events,
            [Event::FellBack {
                stored: Some(2),
                committed: 5
            }]
        );
    }

    #[test]
    fn after_a_lapse_it_reads_first_and_never_goes_below_another_member() {
        let (mut rig, mut commits) = stored_at(5);
        rig.now += LAPSE_MS + 1;
        let overtaken = Finding::Overtaken {
            stored: 90,
            is_late: true,
        };
        assert_eq!(
            step(&mut commits, &mut rig, 8, Some(offset_reply(90))),
            Some(overtaken)
        );
        assert_eq!(commits.owed(8, Server::MASTER), None);
        assert_eq!(rig.sent(), "query");
    }

    #[test]
    fn an_old_offset_is_distrusted_only_until_a_move_down_has_settled() {
        let overtaken = Finding::Overtaken {
            stored: 60,
            is_late: false,
        };
        for (reads, finding) in [(1, Finding::Differs), (SETTLE_MS / 4000, overtaken)] {
            let (mut rig, mut commits) = stored_at(100);
            commits.begin_unsaved();
            step(&mut commits, &mut rig, 10, success());
            for _ in 0..reads {
                rig.now += 4000;
                assert_eq!(
                    step(&mut commits, &mut rig, 10, Some(offset_reply(10))),
                    None
                );
            }
            rig.now += 4000;
            assert_eq!(
                step(&mut commits, &mut rig, 10, Some(offset_reply(60))),
                Some(finding)
            );
        }
    }

    #[test]
    fn an_unanswered_write_stays_owed() {
        let (mut rig, mut commits) = stored_at(5);
        step(&mut commits, &mut rig, 8, None);
        assert_eq!(
            (commits.acknowledged(), commits.owed(5, Server::MASTER)),
            (Some(5), Some(5))
        );
        assert!(commits.is_master_failing());
    }
}
