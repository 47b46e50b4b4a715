//! How the parts of a queue machine send requests.

use super::effects::{Context, Effects};
use crate::call::{Addressee, Call, Millis, Unsent};
use crate::wire::Request;

/// A broker looks for expired long polls this often. Pulls share a connection, so one that does not
/// wait may be late by as much.
pub(super) const HOLD_SWEEP_MS: Millis = 5000;

/// How often a queue at rest asks the broker whether all is still well. It also shows a connection
/// that has gone silent.
const CHECK_INTERVAL_MS: Millis = 4000;

/// The time of the next such check: on a whole second, so that one wake-up serves all idle queues.
pub(super) fn next_check(now: Millis) -> Millis {
    (now + CHECK_INTERVAL_MS + 500) / 1000 * 1000
}

/// When the reply to `call`, which is read at `now`, was last true. One that is read after its
/// deadline has lain in a socket while the process was frozen, and may be as old as its request.
pub(super) fn reply_time(call: &Call<u8>, now: Millis) -> Millis {
    if now > call.deadline {
        call.sent_at
    } else {
        now
    }
}

/// Numbers one slot's requests. Pulls for messages get the even numbers, since only those can stay
/// in flight until the numbers come round, and their table can then keep out of its own way.
pub(super) struct Opaques {
    slot: u16,
    sequence: u16,
    /// How many of the latest numbers were used for this queue, and not an earlier one in the slot.
    issued: u16,
}

impl Opaques {
    pub(super) fn new(slot: u16) -> Self {
        Self {
            slot,
            sequence: 0,
            issued: 0,
        }
    }

    /// The slot serves another queue from now on.
    pub(super) fn begin_queue(&mut self) {
        self.issued = 0;
    }

    pub(super) fn is_of_this_queue(&self, opaque: i32) -> bool {
        self.sequence.wrapping_sub(opaque as u16 & !1) < self.issued
    }

    pub(super) fn next_even(&mut self) -> i32 {
        self.sequence = self.sequence.wrapping_add(2);
        self.issued = self.issued.saturating_add(2);
        Addressee::Queue(self.slot).opaque(self.sequence)
    }

    pub(super) fn next_odd(&mut self) -> i32 {
        self.next_even() | 1
    }
}

/// All that a part needs to send a request.
pub(super) struct Caller<'a, P> {
    pub(super) context: &'a Context<'a>,
    pub(super) effects: &'a mut P,
    pub(super) opaques: &'a mut Opaques,
}

impl<P: Effects> Caller<'_, P> {
    /// Sends anything but a pull for messages.
    pub(super) fn call(&mut self, replica: u8, request: &Request<'_>) -> Call<u8> {
        let opaque = self.opaques.next_odd();
        self.call_as(opaque, replica, request)
    }

    pub(super) fn call_as(&mut self, opaque: i32, replica: u8, request: &Request<'_>) -> Call<u8> {
        let grace = match request {
            Request::Pull { hold_ms, .. } => HOLD_SWEEP_MS + Millis::from(*hold_ms),
            _ => 0,
        };
        let sent = self.effects.send(replica, opaque, request);
        self.sent(opaque, replica, grace, sent)
    }

    /// The call for a request that the effects was given.
    pub(super) fn sent(
        &self,
        opaque: i32,
        replica: u8,
        grace: Millis,
        sent: Result<(), Unsent>,
    ) -> Call<u8> {
        let timeout = self
            .context
            .settings
            .request_timeout_ms
            .saturating_add(grace);
        Call::new(opaque, replica, self.context.now, timeout, sent)
    }
}
