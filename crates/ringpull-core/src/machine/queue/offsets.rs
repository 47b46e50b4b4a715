//! The stored offset: where a tenure starts, its commits, and a check that they stay.
//!
//! One request is in flight at a time, because the broker keeps the last write that it runs.

use super::{Event, LOCAL_STORE, Operation, Phase, Port, Queue, Scope, Stall};
use crate::machine::call::{Exchange, Wake};
use crate::machine::{MASTER, Millis, Storage};
use crate::wire::{Reply, Request, code::response};

/// How often a queue at rest reads its stored offset back. It also shows a silent connection.
const AUDIT_INTERVAL_MS: Millis = 5000;
/// The version that 5.0.0 brokers give.
const BROKER_5: i32 = 413;

/// On a whole second, so that one wake-up serves all idle queues.
pub(super) fn next_audit(now: Millis) -> Millis {
    (now + AUDIT_INTERVAL_MS) / 1000 * 1000
}

/// The next question on the way to a start offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Search {
    Stored,
    ByTime(i64),
    /// A 4.9 broker names the nearest message, which may be older than asked for. The queue's end
    /// tells whether there is a message at that offset yet.
    End {
        nearest: u64,
        time_ms: i64,
    },
}

#[derive(Clone, Copy, Default)]
enum Purpose {
    Start {
        assigned_at: Millis,
    },
    Commit(u64),
    /// Whatever the answer, the slave's acknowledgement stands.
    Copy,
    #[default]
    Audit,
}

#[derive(Default)]
pub(super) struct Offsets {
    pub(super) exchange: Exchange<u8>,
    purpose: Purpose,
    /// The last offset known to be stored, and by which replica.
    stored: Option<(u64, u8)>,
    audit_at: Millis,
    /// A computed start is not stored yet. Were the queue to move now, the next owner would
    /// compute a later one and skip messages.
    pub(super) is_start_unsaved: bool,
    /// While closing, the master has been sent the last commit.
    pub(super) is_master_told: bool,
    /// The last request to the master was refused or not answered.
    has_master_failed: bool,
}

impl Offsets {
    pub(super) fn rewrite(&mut self) {
        self.stored = None;
    }
}

impl<S: Storage> Queue<S> {
    /// The last offset that the store acknowledged.
    pub fn committed(&self) -> Option<u64> {
        self.offsets.stored.map(|(offset, _)| offset)
    }

    pub(super) fn poll_offsets(
        &mut self,
        scope: &Scope<'_>,
        wake: &mut Wake,
        port: &mut impl Port,
    ) {
        if let Phase::Locating(search) = self.phase {
            return self.poll_search(scope, search, wake, port);
        }
        let replica = self.offset_replica(scope);
        let owed = self
            .commit_target()
            .filter(|&at| self.offsets.stored != Some((at, replica)));
        if let Phase::Closing { deadline } = self.phase {
            let is_done = owed.is_none() && self.offsets.exchange.call.is_none();
            if is_done && wake.now < deadline && self.offer_to_master(scope, replica, port) {
                return wake.at(deadline);
            }
            if is_done || wake.reached(deadline) {
                if let Some(offset) = owed {
                    port.report(Event::CommitLost { offset });
                }
                self.reset_to = None;
                self.phase = Phase::Unlocking;
                return;
            }
        }
        let (group, topic, queue_id) = (scope.group, scope.subscription.topic, self.id);
        if let Some(offset) = owed {
            if self.offsets.exchange.is_ready(wake) {
                let request = Request::Commit {
                    group,
                    topic,
                    queue_id,
                    offset,
                };
                self.ask(scope, replica, Purpose::Commit(offset), &request, port);
            }
        } else if self.phase == Phase::Running
            && replica == MASTER
            && wake.reached(self.offsets.audit_at)
            && self.offsets.exchange.is_ready(wake)
        {
            let request = Request::QueryOffset {
                group,
                topic,
                queue_id,
            };
            self.ask(scope, replica, Purpose::Audit, &request, port);
        }
    }

    /// The next owner asks the master if that is in the route, even while we are passing it over.
    /// So a last commit that a slave holds gets one attempt there. Returns whether that was sent.
    fn offer_to_master(&mut self, scope: &Scope<'_>, holder: u8, port: &mut impl Port) -> bool {
        let is_due = !matches!(holder, MASTER | LOCAL_STORE)
            && scope.replicas.contains(MASTER)
            && !core::mem::replace(&mut self.offsets.is_master_told, true);
        let Some(offset) = self.commit_target().filter(|_| is_due) else {
            return false;
        };
        let request = Request::Commit {
            group: scope.group,
            topic: scope.subscription.topic,
            queue_id: self.id,
            offset,
        };
        self.ask(scope, MASTER, Purpose::Copy, &request, port);
        true
    }

    fn commit_target(&self) -> Option<u64> {
        let is_ours = matches!(
            self.phase,
            Phase::Running | Phase::Draining | Phase::Closing { .. }
        );
        self.reset_to
            .or((is_ours && !self.lock.is_lost).then(|| self.progress.committable()))
    }

    fn offset_replica(&self, scope: &Scope<'_>) -> u8 {
        if scope.settings.broadcast {
            LOCAL_STORE
        } else if scope.replicas.contains(MASTER) && !self.offsets.has_master_failed {
            // The next owner asks the master, so a failed pull alone does not divert commits.
            MASTER
        } else {
            self.pulls.choose_replica(scope, MASTER)
        }
    }

    fn poll_search(
        &mut self,
        scope: &Scope<'_>,
        search: Search,
        wake: &mut Wake,
        port: &mut impl Port,
    ) {
        if let Some(offset) = self.reset_to {
            return self.begin_unsaved(offset, scope.now, port);
        }
        if !self.offsets.exchange.is_ready(wake) {
            return;
        }
        let (group, topic, queue_id) = (scope.group, scope.subscription.topic, self.id);
        // A slave's copy is older, so a master that is merely slow is waited for.
        let broker = scope.replicas.lowest().unwrap_or(MASTER);
        let (replica, request) = match search {
            Search::Stored => {
                let store = if scope.settings.broadcast {
                    LOCAL_STORE
                } else {
                    broker
                };
                (
                    store,
                    Request::QueryOffset {
                        group,
                        topic,
                        queue_id,
                    },
                )
            }
            Search::ByTime(time_ms) => (
                broker,
                Request::SearchOffset {
                    topic,
                    queue_id,
                    time_ms,
                },
            ),
            Search::End { .. } => (broker, Request::MaxOffset { topic, queue_id }),
        };
        self.ask(
            scope,
            replica,
            Purpose::Start {
                assigned_at: self.assigned_at,
            },
            &request,
            port,
        );
    }

    fn ask(
        &mut self,
        scope: &Scope<'_>,
        replica: u8,
        purpose: Purpose,
        request: &Request<'_>,
        port: &mut impl Port,
    ) {
        self.offsets.purpose = purpose;
        self.offsets.exchange.call = Some(self.call(scope, replica, request, port));
    }

    pub(super) fn offset_answered(
        &mut self,
        scope: &Scope<'_>,
        reply: &Reply,
        port: &mut impl Port,
    ) {
        let Some(call) = self.offsets.exchange.call.take() else {
            return;
        };
        if call.peer == MASTER {
            self.offsets.has_master_failed =
                !matches!(reply.code, response::SUCCESS | response::OFFSET_NOT_FOUND);
        }
        self.offsets.audit_at = next_audit(scope.now);
        match (self.offsets.purpose, self.phase) {
            (Purpose::Start { assigned_at }, Phase::Locating(search))
                if assigned_at == self.assigned_at && self.reset_to.is_none() =>
            {
                self.search_answered(scope, search, call.peer, reply, port);
            }
            (Purpose::Commit(offset), _) => {
                self.commit_answered(scope, offset, call.peer, reply, port)
            }
            (Purpose::Audit, Phase::Running) => self.audit_answered(scope.now, reply, port),
            _ => {}
        }
    }

    fn search_answered(
        &mut self,
        scope: &Scope<'_>,
        search: Search,
        replica: u8,
        reply: &Reply,
        port: &mut impl Port,
    ) {
        let now = scope.now;
        let found = reply.offset.filter(|_| reply.code == response::SUCCESS);
        // A slave may lack offsets that its master has.
        let is_absent =
            reply.code == response::OFFSET_NOT_FOUND && matches!(replica, MASTER | LOCAL_STORE);
        match (search, found) {
            (Search::Stored, Some(offset)) => {
                self.begin_tenure(offset, now, port);
                self.offsets.stored = Some((offset, replica));
                self.offsets.is_start_unsaved = false;
            }
            (Search::Stored, None) if is_absent => match self.start_time_ms {
                Some(time_ms) => self.phase = Phase::Locating(Search::ByTime(time_ms)),
                None => {
                    self.begin_unsaved(0, now, port);
                    self.pulls.expects_gap = true;
                }
            },
            (Search::ByTime(time_ms), Some(nearest)) if reply.server_version < BROKER_5 => {
                self.phase = Phase::Locating(Search::End { nearest, time_ms });
            }
            (Search::ByTime(_), Some(offset)) => self.begin_unsaved(offset, now, port),
            (Search::End { nearest, time_ms }, Some(end)) => {
                self.begin_unsaved(nearest, now, port);
                self.pulls.skip_if_older = (nearest < end).then_some((nearest, time_ms));
            }
            (_, None) => {
                self.trouble = Some(Stall::of_code(reply.code));
                if self.offsets.exchange.pace.fail(now) {
                    port.report(Event::Failed {
                        operation: Operation::FindStart,
                        code: reply.code,
                    });
                }
                return;
            }
        }
        self.offsets.exchange.pace.succeed(0);
    }

    fn begin_unsaved(&mut self, offset: u64, now: Millis, port: &mut impl Port) {
        self.begin_tenure(offset, now, port);
        self.offsets.rewrite();
        self.offsets.is_start_unsaved = true;
    }

    fn commit_answered(
        &mut self,
        scope: &Scope<'_>,
        offset: u64,
        replica: u8,
        reply: &Reply,
        port: &mut impl Port,
    ) {
        let is_stored = reply.code == response::SUCCESS;
        self.offsets.stored = is_stored.then_some((offset, replica));
        if is_stored {
            // A queue on its way out commits at once: a Java member reads the offset without waiting.
            let is_steady = self.phase == Phase::Running && !self.offsets.is_start_unsaved;
            let pause = if is_steady {
                scope
                    .settings
                    .commit_interval_ms
                    .max(self.thrift.commit_interval_ms.into())
            } else {
                0
            };
            self.offsets
                .exchange
                .pace
                .succeed(scope.now.saturating_add(pause));
            if core::mem::take(&mut self.offsets.is_start_unsaved) {
                self.trouble = None;
            }
        } else {
            if self.offsets.is_start_unsaved {
                self.trouble = Some(Stall::of_code(reply.code));
            }
            if self.offsets.exchange.pace.fail(scope.now) {
                port.report(Event::Failed {
                    operation: Operation::Commit,
                    code: reply.code,
                });
            }
        }
        // A reset for a queue that is not ours gets one attempt: the owner's commits come after it.
        let is_foreign = matches!(
            self.phase,
            Phase::Idle | Phase::Acquiring | Phase::Unlocking
        );
        if is_foreign && self.reset_to == Some(offset) {
            self.reset_to = None;
        }
    }

    fn audit_answered(&mut self, now: Millis, reply: &Reply, port: &mut impl Port) {
        let stored = match reply.code {
            response::SUCCESS => reply.offset,
            response::OFFSET_NOT_FOUND => None,
            _ => return,
        };
        if let Some(committed) = self
            .committed()
            .filter(|&committed| Some(committed) != stored)
        {
            port.report(Event::Drift { stored, committed });
            self.offsets.rewrite();
            // If it is a reset, the broker ignores the rewrite and tells the next pull.
            self.pulls.look_at = now;
        }
    }
}
