//! Requests in flight: their numbers, their deadlines, and the pause after a failure.

use crate::wire::Reply;

/// Milliseconds on a clock that never steps back.
pub type Millis = u64;

/// A deadline that does not come.
pub const NEVER: Millis = Millis::MAX;

/// The replica id of a master.
pub const MASTER: u8 = 0;

/// Stands where a replica id would, for the member's own offset store when broadcasting. It is sent
/// `QueryOffset` and `Commit`, and answers as a broker does. To `ConsumeTimeSpan` it answers with
/// success if it has an offset for any queue of the topic.
pub const LOCAL_STORE: u8 = u8::MAX;

/// The code that stands for a time-out, a lost connection or a request that could not be sent.
pub const NO_ANSWER: i32 = -1;

/// A server that the group machine talks to. The driver keeps one connection to each: a broker
/// lists a member once for every connection that sends it heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// The name server at this index.
    NameServer(u8),
    /// A replica of the broker at this index.
    Broker(u16, u8),
    /// A broadcasting member's own offset store. Its answers go to `Group::handle_local_reply`.
    LocalStore,
}

/// The driver could not take a request. The machine tries again later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsent;

/// The ids of a broker's replicas that are in the route. Ids above 63 are not used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replicas(u64);

impl Replicas {
    /// One more than the highest id that fits.
    pub const LIMIT: u8 = 64;

    /// Whether `replica` is in the route.
    pub fn contains(self, replica: u8) -> bool {
        self.0 & Self::bit(replica) != 0
    }

    pub(crate) fn without(self, replica: u8) -> Self {
        Self(self.0 & !Self::bit(replica))
    }

    pub(crate) fn lowest(self) -> Option<u8> {
        (self.0 != 0).then(|| self.0.trailing_zeros() as u8)
    }

    fn bit(replica: u8) -> u64 {
        1u64.checked_shl(replica.into()).unwrap_or(0)
    }
}

impl FromIterator<u8> for Replicas {
    fn from_iter<I: IntoIterator<Item = u8>>(ids: I) -> Self {
        Self(ids.into_iter().fold(0, |set, id| set | Self::bit(id)))
    }
}

/// The machine that a reply belongs to. The `opaque` says so, which spares the driver a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressee {
    /// The group machine.
    Group,
    /// The queue machine in this slot.
    Queue(u16),
}

impl Addressee {
    const GROUP_SLOT: u16 = 0x7FFF;

    /// Reads a reply's `opaque`.
    pub fn of(opaque: i32) -> Self {
        match (opaque >> 16) as u16 {
            Self::GROUP_SLOT => Self::Group,
            slot => Self::Queue(slot),
        }
    }

    pub(crate) fn opaque(self, sequence: u16) -> i32 {
        let slot = match self {
            Self::Group => Self::GROUP_SLOT,
            Self::Queue(slot) => slot,
        };
        i32::from(slot) << 16 | i32::from(sequence)
    }
}

/// A request that awaits its reply from `peer`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<P> {
    pub(crate) opaque: i32,
    pub(crate) peer: P,
    pub(crate) sent_at: Millis,
    pub(crate) deadline: Millis,
}

impl<P: PartialEq> Call<P> {
    /// A request that was not sent is due at once, so it fails by the same path as a time-out.
    pub(crate) fn new(
        opaque: i32,
        peer: P,
        now: Millis,
        timeout: Millis,
        sent: Result<(), Unsent>,
    ) -> Self {
        let deadline = if sent.is_ok() {
            now.saturating_add(timeout)
        } else {
            0
        };
        Self {
            opaque,
            peer,
            sent_at: now,
            deadline,
        }
    }

    pub(crate) fn lose_if_to(&mut self, peer: P) {
        if self.peer == peer {
            self.deadline = 0;
        }
    }

    pub(crate) fn opaque(&self) -> i32 {
        self.opaque
    }

    pub(crate) fn peer(&self) -> P
    where
        P: Copy,
    {
        self.peer
    }

    pub(crate) fn is_overdue(&self, now: Millis) -> bool {
        self.deadline <= now
    }

    pub(crate) fn silent_since(&self) -> Option<Millis> {
        self.went_silent().then_some(self.sent_at)
    }

    /// Whether a call that is due ran out its time, as opposed to losing its connection.
    pub(crate) fn went_silent(&self) -> bool {
        self.deadline != 0
    }
}

pub(crate) fn no_answer() -> Reply {
    Reply {
        code: NO_ANSWER,
        ..Reply::default()
    }
}

/// A pause that doubles from 50 ms to 1 s while attempts fail.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff {
    pub(crate) not_before: Millis,
    failures: u8,
}

impl Backoff {
    /// Returns whether this failure begins a streak, so that it is reported once.
    pub(crate) fn fail(&mut self, now: Millis) -> bool {
        self.not_before = now + (50 << self.failures.min(5)).min(1000);
        self.failures = self.failures.saturating_add(1);
        self.failures == 1
    }

    pub(crate) fn succeed(&mut self, next: Millis) {
        *self = Self {
            not_before: next,
            failures: 0,
        };
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// How many attempts in a row have failed.
    pub(crate) fn failures(&self) -> u8 {
        self.failures
    }
}

/// A kind of request of which one is in flight at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange<P> {
    pub(crate) call: Option<Call<P>>,
    pub(crate) pace: Backoff,
}

impl<P> Default for Exchange<P> {
    fn default() -> Self {
        Self {
            call: None,
            pace: Backoff::default(),
        }
    }
}

impl<P: Copy + PartialEq> Exchange<P> {
    pub(crate) fn call(&self) -> Option<Call<P>> {
        self.call
    }

    pub(crate) fn begin(&mut self, call: Call<P>) {
        self.call = Some(call);
    }

    pub(crate) fn end(&mut self) -> Option<Call<P>> {
        self.call.take()
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.call.is_some()
    }

    pub(crate) fn succeed(&mut self, next: Millis) {
        self.pace.succeed(next);
    }

    pub(crate) fn fail(&mut self, now: Millis) -> bool {
        self.pace.fail(now)
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.pace.is_failing()
    }

    pub(crate) fn awaits(&self, opaque: i32) -> bool {
        self.call.is_some_and(|call| call.opaque == opaque)
    }

    /// Ends the call with this `opaque`, if it is the one in flight.
    pub(crate) fn take(&mut self, opaque: i32) -> Option<Call<P>> {
        self.call.take_if(|call| call.opaque == opaque)
    }

    pub(crate) fn overdue(&self, now: Millis) -> Option<Call<P>> {
        self.call.filter(|call| call.deadline <= now)
    }

    pub(crate) fn lose_if_to(&mut self, peer: P) {
        if let Some(call) = &mut self.call {
            call.lose_if_to(peer);
        }
    }

    /// Whether a request may go now. If only the pause forbids it, `wake` learns when that ends.
    pub(crate) fn is_ready(&self, wake: &mut Wake) -> bool {
        self.call.is_none() && wake.reached(self.pace.not_before)
    }

    pub(crate) fn watch(&self, wake: &mut Wake) {
        if let Some(call) = self.call {
            wake.at(call.deadline);
        }
    }
}

/// Collects the earliest time that one `poll` is waiting for.
pub(crate) struct Wake {
    pub(crate) now: Millis,
    pub(crate) next: Millis,
}

impl Wake {
    pub(crate) fn new(now: Millis) -> Self {
        Self { now, next: NEVER }
    }

    pub(crate) fn at(&mut self, time: Millis) {
        self.next = self.next.min(time);
    }

    /// Whether `time` has come. If not, the machine is polled when it does.
    pub(crate) fn reached(&mut self, time: Millis) -> bool {
        if time > self.now {
            self.at(time);
        }
        time <= self.now
    }
}
