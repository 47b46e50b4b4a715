//! The broker's queue lock for ordered groups, and the advisory fence for concurrent ones.
//!
//! ```text
//! Requesting ⇄ Held → Lost          any of these → Releasing
//!      ↓         ↓
//!      Abandoned
//! ```

use super::caller::{Caller, Server, code_of};
use super::effects::{Context, Effects, Event, Operation, Routine};
use crate::assignment::OtherMembers;
use crate::call::{Exchange, Millis, Wake, on_grid};
use crate::options::Stall;
use crate::settings::Exclusion;
use crate::wire::code::response;
use crate::wire::{Reply, Request};

/// A lock is trusted for this many renewal periods: half of the broker's 60 s, by default.
const TRUSTED_RENEWALS: Millis = 3;
/// A Java member rebalances at most once a second, and writes its last offset then.
const JAVA_ROUND_MS: Millis = 1200;
/// A Java member's unlock can overtake its last commit.
const JAVA_UNLOCK_MS: Millis = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// Not granted yet. A concurrent queue may be read all the same, once it has waited.
    #[default]
    Requesting,
    /// `since` is when the last request that was granted had been sent.
    Held { since: Millis },
    /// It was ours, and another member may have it now.
    Lost,
    /// It is neither asked for nor given back: the broker denies fences, or a handler still runs.
    Abandoned,
    /// The request in flight is the unlock.
    Releasing,
}

/// One assignment's claim on a queue.
#[derive(Default)]
pub(super) struct Lock {
    pub(super) exchange: Exchange<Server>,
    state: State,
    /// When the queue was assigned.
    wanted_at: Millis,
    /// A request without an answer may have been granted too, so it needs an unlock.
    may_be_held: bool,
    /// Another member had it when we asked.
    was_refused: bool,
    stall: Option<Stall>,
}

impl Lock {
    pub(super) fn new(now: Millis) -> Self {
        Self {
            wanted_at: now,
            ..Self::default()
        }
    }

    /// When the lock or fence was last granted, if it is ours.
    pub(super) fn granted_at(&self) -> Option<Millis> {
        match self.state {
            State::Held { since } => Some(since),
            _ => None,
        }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.state == State::Lost
    }

    /// Why it has not been granted.
    pub(super) fn stall(&self) -> Option<Stall> {
        self.stall
    }

    pub(super) fn renew_soon(&mut self) {
        if !self.exchange.is_failing() {
            self.exchange.succeed(0);
        }
    }

    /// Leaves the lock to expire on the broker.
    pub(super) fn abandon(&mut self) {
        self.may_be_held = false;
        self.stall = None;
        if self.state != State::Lost {
            self.state = State::Abandoned;
        }
    }

    /// Asks for the lock, or renews it. Returns whether it has just gone too long without a renewal.
    pub(super) fn poll(&mut self, caller: &mut Caller<'_, impl Effects>, wake: &mut Wake) -> bool {
        let settings = caller.context.settings;
        match (self.state, settings.exclusion()) {
            (State::Held { since }, Exclusion::Lock)
                if wake.reached(since + TRUSTED_RENEWALS * settings.tuning().lock_renewal_ms) =>
            {
                self.state = State::Lost;
                return true;
            }
            (State::Requesting | State::Held { .. }, Exclusion::Lock | Exclusion::Fence)
                if self.exchange.is_ready(wake) =>
            {
                self.may_be_held = true;
                self.send(caller);
            }
            _ => {}
        }
        false
    }

    /// Once there is nothing more to wait for: the time by which the previous owner's last commit
    /// will have landed.
    pub(super) fn poll_acquired(
        &mut self,
        context: &Context<'_>,
        others: OtherMembers,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) -> Option<Millis> {
        let is_requesting = self.state == State::Requesting;
        Some(match context.settings.exclusion() {
            Exclusion::Lock if self.granted_at().is_none() => return None,
            Exclusion::Lock if others.unfenced => context.now + JAVA_UNLOCK_MS,
            Exclusion::Fence => {
                // With no other fencing member listed, a refusal can only come from a dead one.
                let is_futile = !context.has_master() || (self.was_refused && !others.fenced);
                if is_requesting && !is_futile {
                    let bound = context
                        .settings
                        .tuning()
                        .drain_timeout_ms
                        .saturating_add(1000);
                    if !wake.reached(self.wanted_at.saturating_add(bound)) {
                        return None;
                    }
                    effects.report(Event::FenceTimedOut);
                }
                let may_follow_java = others.unfenced && !self.was_refused;
                self.wanted_at + if may_follow_java { JAVA_ROUND_MS } else { 0 }
            }
            Exclusion::Lock | Exclusion::None => 0,
        })
    }

    /// Gives the lock back, and returns whether that is done. A request in flight is waited out
    /// first, because the broker may run the two in either order.
    pub(super) fn poll_released(&mut self, caller: &mut Caller<'_, impl Effects>) -> bool {
        if !self.exchange.is_in_flight() {
            self.state = State::Releasing;
            if core::mem::take(&mut self.may_be_held) {
                self.send(caller);
            }
        }
        !self.exchange.is_in_flight()
    }

    /// Takes the header of the reply, and returns whether its body is needed for [`Lock::answered`].
    pub(super) fn header_arrived(
        &mut self,
        context: &Context<'_>,
        reply: Option<&Reply>,
        effects: &mut impl Effects,
    ) -> bool {
        let code = code_of(reply);
        if code == Some(response::SUCCESS) && self.state != State::Releasing {
            return true;
        }
        self.exchange.end();
        if self.state == State::Releasing {
            return false;
        }
        // A fence that was granted once is allowed, so a later refusal means a stale key, which the
        // user may replace.
        let may_be_denied =
            context.settings.exclusion() == Exclusion::Fence && self.state == State::Requesting;
        self.stall = Some(Stall::of_code(code));
        if let Some(code) = code.filter(|&code| may_be_denied && code != response::BUSY) {
            self.abandon();
            effects.report(Event::FenceDenied { code });
        } else if self.exchange.fail(context.now) {
            let operation = Operation::Lock;
            effects.report(Event::Failed { operation, code });
        }
        false
    }

    /// Takes the broker's decision, and returns whether the lock was ours until now and is lost.
    pub(super) fn answered(
        &mut self,
        context: &Context<'_>,
        opaque: i32,
        is_granted: bool,
    ) -> bool {
        let Some(call) = self.exchange.take(opaque) else {
            return false;
        };
        let (now, period) = (context.now, context.settings.tuning().lock_renewal_ms);
        self.exchange.succeed(match now - self.wanted_at {
            _ if is_granted => on_grid(now + period, period.div_ceil(2).max(1)),
            0..2000 => now + 20,
            2000..20_000 => now + 100,
            _ => now + 500,
        });
        // A renewal may be answered after the lock was lost or abandoned.
        self.may_be_held &= is_granted;
        let was_held = self.granted_at().is_some();
        match self.state {
            State::Requesting | State::Held { .. } if is_granted => {
                self.state = State::Held {
                    since: call.sent_at(),
                };
                self.stall = None;
            }
            State::Requesting => {
                let is_lock = context.settings.exclusion() == Exclusion::Lock;
                self.was_refused = true;
                self.stall = is_lock.then_some(Stall::LockRefused);
            }
            State::Held { .. } => self.state = State::Lost,
            _ => {}
        }
        was_held && !is_granted
    }

    fn send(&mut self, caller: &mut Caller<'_, impl Effects>) {
        let locks = caller.context.locks(1);
        self.exchange.begin(match self.state {
            State::Held { .. } => caller.ask(Routine::Locked),
            State::Releasing => caller.call(Server::MASTER, &Request::Unlock(locks)),
            _ => caller.call(Server::MASTER, &Request::Lock(locks)),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Order;
    use crate::pull::rig::{Rig, reply};

    /// Polls, and has the broker decide. Returns whether the lock was lost.
    fn ask(lock: &mut Lock, rig: &mut Rig, is_granted: bool) -> bool {
        rig.with(|caller, wake| {
            lock.poll(caller, wake);
            lock.answered(caller.context, caller.effects.opaque, is_granted)
        })
    }

    fn acquired(lock: &mut Lock, rig: &mut Rig) -> Option<Millis> {
        let others = OtherMembers {
            fenced: true,
            unfenced: false,
        };
        rig.with(|caller, wake| lock.poll_acquired(caller.context, others, wake, caller.effects))
    }

    #[test]
    fn an_ordered_queue_waits_for_its_lock_and_loses_it_without_renewals() {
        let (mut rig, mut lock) = (Rig::new(), Lock::new(1000));
        rig.settings.order = Order::Orderly;
        ask(&mut lock, &mut rig, false);
        rig.now += 60_000;
        assert_eq!(
            (acquired(&mut lock, &mut rig), lock.stall()),
            (None, Some(Stall::LockRefused))
        );
        ask(&mut lock, &mut rig, true);
        assert_eq!(rig.sent(), "lock g, lock g");
        assert!(acquired(&mut lock, &mut rig).is_some());

        rig.now += 29_999;
        assert!(!rig.with(|caller, wake| lock.poll(caller, wake)));
        rig.now += 1;
        assert!(rig.with(|caller, wake| lock.poll(caller, wake)) && lock.is_lost());
    }

    #[test]
    fn a_fence_is_waited_for_only_as_long_as_a_drain_takes() {
        let (mut rig, mut lock) = (Rig::new(), Lock::new(1000));
        ask(&mut lock, &mut rig, false);
        assert_eq!(rig.sent(), "lock %RETRY%g");
        rig.now += 10_999;
        assert_eq!(acquired(&mut lock, &mut rig), None);
        rig.now += 1;
        assert!(acquired(&mut lock, &mut rig).is_some());
        assert_eq!(rig.log().events, [Event::FenceTimedOut]);
    }

    #[test]
    fn a_refused_renewal_loses_the_lock_and_needs_no_unlock() {
        let (mut rig, mut lock) = (Rig::new(), Lock::new(1000));
        assert!(!ask(&mut lock, &mut rig, true));
        rig.now += 10_000;
        assert!(ask(&mut lock, &mut rig, false) && lock.is_lost());
        assert!(rig.with(|caller, _| lock.poll_released(caller)));
    }

    #[test]
    fn an_unanswered_request_is_unlocked_and_a_denied_fence_is_not() {
        for (answer, then) in [(None, "unlock"), (Some(reply(response::NO_PERMISSION)), "")] {
            let (mut rig, mut lock) = (Rig::new(), Lock::new(1000));
            rig.with(|caller, wake| {
                lock.poll(caller, wake);
                lock.header_arrived(caller.context, answer.as_ref(), caller.effects)
            });
            rig.sent();
            rig.with(|caller, _| lock.poll_released(caller));
            assert_eq!(rig.sent(), then);
        }
    }
}
