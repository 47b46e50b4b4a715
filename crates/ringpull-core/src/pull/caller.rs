//! How the parts of a queue machine send requests.

use super::effects::{Context, Effects, Routine};
use crate::call::{Addressee, Call, MASTER, Millis, Unsent, on_grid};
use crate::wire::{Reply, Request};

/// A broker looks for expired long polls this often. Pulls share a connection, so one that does not
/// wait may be late by as much.
pub(super) const HOLD_SWEEP_MS: Millis = 5000;

/// How often a queue at rest asks the broker whether all is still well. It also shows a connection
/// that has gone silent.
pub(super) const CHECK_INTERVAL_MS: Millis = 4000;

/// The time of the next such check.
#[cfg_attr(target_os = "none", inline(never))]
pub(super) fn next_check(now: Millis) -> Millis {
    on_grid(now + CHECK_INTERVAL_MS + 500, CHECK_INTERVAL_MS / 2)
}

/// Whom a queue machine asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Server {
    /// The replica of the queue's broker with this id.
    Replica(u8),
    /// A broadcasting member's own offset store.
    LocalStore,
}

impl Server {
    pub(super) const MASTER: Self = Self::Replica(MASTER);

    /// Whether its word on a stored offset is final. A slave's copy may be older.
    pub(super) fn is_authority(self) -> bool {
        matches!(self, Self::MASTER | Self::LocalStore)
    }
}

/// The code of a reply, or `None` if no answer came.
pub(super) fn code_of(reply: Option<&Reply>) -> Option<i32> {
    reply.map(|reply| reply.code)
}

/// How much longer than the time-out the broker may take over a request.
fn grace_of(request: &Request<'_>) -> Millis {
    match request {
        Request::Pull { hold_ms, .. } => HOLD_SWEEP_MS + Millis::from(*hold_ms),
        _ => 0,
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
pub(super) struct Caller<'a, E> {
    pub(super) context: &'a Context<'a>,
    pub(super) effects: &'a mut E,
    pub(super) opaques: &'a mut Opaques,
}

impl<'a, E: Effects> Caller<'a, E> {
    pub(super) fn new(
        context: &'a Context<'a>,
        effects: &'a mut E,
        opaques: &'a mut Opaques,
    ) -> Self {
        Self {
            context,
            effects,
            opaques,
        }
    }

    /// Sends anything but a pull for messages.
    pub(super) fn call(&mut self, server: Server, request: &Request<'_>) -> Call<Server> {
        let opaque = self.opaques.next_odd();
        self.call_as(opaque, server, request)
    }

    /// Asks the master a routine question, which the driver may put together with other queues'.
    pub(super) fn ask(&mut self, routine: Routine) -> Call<Server> {
        let opaque = self.opaques.next_odd();
        let request = routine.request(self.context);
        // The answer about several queues would name the physical ones of a static topic.
        match !self.context.is_static() && self.effects.defer(opaque, routine) {
            true => self.sent(opaque, Server::MASTER, grace_of(&request), Ok(())),
            false => self.call_as(opaque, Server::MASTER, &request),
        }
    }

    pub(super) fn call_as(
        &mut self,
        opaque: i32,
        server: Server,
        request: &Request<'_>,
    ) -> Call<Server> {
        let sent = match server {
            Server::Replica(replica) => self.effects.send(replica, opaque, request),
            Server::LocalStore => self.effects.ask_local_store(opaque, request),
        };
        self.sent(opaque, server, grace_of(request), sent)
    }

    /// The call for a request that the driver was given. It has `grace` on top of the time-out.
    pub(super) fn sent(
        &self,
        opaque: i32,
        server: Server,
        grace: Millis,
        sent: Result<(), Unsent>,
    ) -> Call<Server> {
        let timeout = self
            .context
            .settings
            .request_timeout_ms
            .saturating_add(grace);
        Call::new(opaque, server, self.context.now, timeout, sent)
    }
}
