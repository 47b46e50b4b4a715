//! The broker's queue lock for ordered groups, and the advisory fence for concurrent ones.

use super::offsets::Search;
use super::{Body, Event, Operation, Phase, Port, Queue, Scope, Stall};
use crate::machine::call::{Exchange, Wake};
use crate::machine::{Exclusion, MASTER, Millis, NO_ANSWER, Storage};
use crate::wire::{Reply, Request, code::response};

/// A lock is trusted for this many renewal periods: half of the broker's 60 s, by default.
const TRUSTED_RENEWALS: Millis = 3;
/// A Java member rebalances at most once a second, and writes its last offset then.
const JAVA_ROUND_MS: Millis = 1200;
/// A Java member's unlock can overtake its last commit.
const JAVA_UNLOCK_MS: Millis = 100;

#[derive(Default)]
pub(super) struct Lock {
    pub(super) exchange: Exchange<u8>,
    /// When the last request that was granted had been sent.
    granted_at: Option<Millis>,
    /// A request without an answer may have been granted too.
    may_be_held: bool,
    was_refused: bool,
    is_denied: bool,
    is_unlocking: bool,
    pub(super) is_lost: bool,
}

impl Lock {
    pub(super) fn renew_soon(&mut self) {
        if !self.exchange.pace.is_failing() {
            self.exchange.pace.succeed(0);
        }
    }

    pub(super) fn leave_to_expire(&mut self) {
        self.may_be_held = false;
        self.is_denied = true;
    }
}

impl<S: Storage> Queue<S> {
    /// When the broker's lock or fence was last granted, if it is ours.
    pub fn locked_at(&self) -> Option<Millis> {
        self.lock.granted_at
    }

    fn is_locked(&self) -> bool {
        self.lock.granted_at.is_some()
    }

    /// Takes the body of a reply for which [`Body::Grant`] was returned.
    pub fn handle_grant(
        &mut self,
        scope: &Scope<'_>,
        opaque: i32,
        is_granted: bool,
        port: &mut impl Port,
    ) {
        let Some(call) = self
            .lock
            .exchange
            .call
            .take_if(|call| call.opaque == opaque)
        else {
            return;
        };
        let is_lock = scope.settings.exclusion() == Exclusion::Lock;
        // A renewal may be answered after the lock was left to expire.
        self.lock.may_be_held = is_granted && !self.lock.is_denied;
        self.lock.granted_at = is_granted.then_some(call.sent_at);
        if is_granted {
            self.lock
                .exchange
                .pace
                .succeed(scope.now + scope.settings.lock_renewal_ms);
            return;
        }
        let pause = match scope.now - self.assigned_at {
            0..2000 => 20,
            waited if self.phase == Phase::Acquiring && waited < 20_000 => 100,
            _ => 500,
        };
        self.lock.exchange.pace.succeed(scope.now + pause);
        self.lock.was_refused = true;
        match self.phase {
            Phase::Acquiring => self.trouble = is_lock.then_some(Stall::LockRefused),
            // We were still waiting for it when the queue was taken from us.
            Phase::Unlocking => {}
            _ if is_lock => self.lose_lock(scope, port),
            _ => {}
        }
    }

    pub(super) fn lock_answered(
        &mut self,
        scope: &Scope<'_>,
        reply: &Reply,
        port: &mut impl Port,
    ) -> Body {
        if reply.code == response::SUCCESS && !self.lock.is_unlocking {
            return Body::Grant;
        }
        self.lock.exchange.call = None;
        if self.lock.is_unlocking {
            self.lock.may_be_held = false;
            return Body::Ignore;
        }
        // A fence that was granted is allowed, so this is a stale key, which may be replaced.
        let is_passing = matches!(reply.code, NO_ANSWER | response::BUSY) || self.is_locked();
        if scope.settings.exclusion() == Exclusion::Fence && !is_passing {
            self.lock.leave_to_expire();
            port.report(Event::FenceDenied { code: reply.code });
        } else if self.lock.exchange.pace.fail(scope.now) {
            port.report(Event::Failed {
                operation: Operation::Lock,
                code: reply.code,
            });
        }
        if self.phase == Phase::Acquiring && !self.lock.is_denied {
            self.trouble = Some(Stall::of_code(reply.code));
        }
        Body::Ignore
    }

    pub(super) fn poll_lock(&mut self, scope: &Scope<'_>, wake: &mut Wake, port: &mut impl Port) {
        let exclusion = scope.settings.exclusion();
        match self.phase {
            Phase::Idle => return,
            Phase::Unlocking => return self.poll_unlock(scope, port),
            Phase::Acquiring => self.poll_acquire(scope, wake, port),
            _ => {}
        }
        if exclusion == Exclusion::Lock
            && let Some(granted_at) = self.lock.granted_at
            && wake.reached(granted_at + TRUSTED_RENEWALS * scope.settings.lock_renewal_ms)
        {
            self.lose_lock(scope, port);
        }
        let is_wanted = exclusion != Exclusion::None && !self.lock.is_denied && !self.lock.is_lost;
        if is_wanted && self.lock.exchange.is_ready(wake) {
            self.lock.may_be_held = true;
            self.send_lock_request(scope, port);
        }
    }

    fn poll_acquire(&mut self, scope: &Scope<'_>, wake: &mut Wake, port: &mut impl Port) {
        let settle_until = match scope.settings.exclusion() {
            Exclusion::Lock if !self.is_locked() => return,
            Exclusion::Lock if self.company.unfenced => scope.now + JAVA_UNLOCK_MS,
            Exclusion::Fence => {
                // With no other fencing member listed, a refusal can only come from a dead one.
                let is_futile = self.lock.is_denied
                    || !scope.replicas.contains(MASTER)
                    || (self.lock.was_refused && !self.company.fenced);
                if !self.is_locked() && !is_futile {
                    let bound = scope.settings.drain_timeout_ms.saturating_add(1000);
                    if !wake.reached(self.assigned_at.saturating_add(bound)) {
                        return;
                    }
                    port.report(Event::FenceTimedOut);
                }
                let may_follow_java = self.company.unfenced && !self.lock.was_refused;
                self.assigned_at + if may_follow_java { JAVA_ROUND_MS } else { 0 }
            }
            Exclusion::Lock | Exclusion::None => 0,
        };
        self.trouble = None;
        self.offsets.exchange.pace.succeed(settle_until);
        self.phase = Phase::Locating(Search::Stored);
    }

    /// Waits out a lock request in flight first: the broker may run the two in either order.
    fn poll_unlock(&mut self, scope: &Scope<'_>, port: &mut impl Port) {
        if self.lock.exchange.call.is_some() {
            return;
        }
        if self.lock.may_be_held {
            self.lock.is_unlocking = true;
            self.send_lock_request(scope, port);
        } else {
            self.lock.granted_at = None;
            self.phase = Phase::Idle;
            port.released();
        }
    }

    /// Another member may be reading already, so nothing more starts and nothing is committed.
    fn lose_lock(&mut self, scope: &Scope<'_>, port: &mut impl Port) {
        port.report(Event::LockLost);
        self.lock.granted_at = None;
        self.lock.is_lost = true;
        self.abandon_work(port);
        self.handle_release(
            scope.now.saturating_add(scope.settings.drain_timeout_ms),
            false,
            port,
        );
    }

    fn send_lock_request(&mut self, scope: &Scope<'_>, port: &mut impl Port) {
        let is_fence = scope.settings.exclusion() == Exclusion::Fence;
        let group = if is_fence {
            scope.fence_group
        } else {
            scope.group
        };
        let Scope {
            client_id, broker, ..
        } = *scope;
        let (topic, queue_ids) = (scope.subscription.topic, (self.id, 1));
        let request = if self.lock.is_unlocking {
            Request::Unlock {
                group,
                client_id,
                topic,
                broker,
                queue_ids,
            }
        } else {
            Request::Lock {
                group,
                client_id,
                topic,
                broker,
                queue_ids,
            }
        };
        self.lock.exchange.call = Some(self.call(scope, MASTER, &request, port));
    }
}
