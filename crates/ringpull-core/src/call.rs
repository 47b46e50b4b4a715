//! Requests in flight: their numbers, their deadlines, and the pause after a failure.

/// Milliseconds on a clock that never steps back.
pub type Millis = u64;

/// A deadline that does not come.
pub const NEVER: Millis = Millis::MAX;

/// How often a reply that is stuck behind others is looked for, once its deadline has passed.
const DELAYED_POLL_MS: Millis = 250;

/// The replica id of a master.
pub const MASTER: u8 = 0;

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

/// Where a request goes. Both are empty for a name server, whose address the driver knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Destination<'a> {
    /// The broker's name, which the request carries.
    pub broker: &'a str,
    /// The address of its replica, or of the proxy before it.
    pub address: &'a str,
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

    /// Whether a queue's request with this `opaque` is a pull for messages. Of the records in any other
    /// reply, only the head of the first is read.
    pub fn wants_records(opaque: i32) -> bool {
        opaque & 1 == 0
    }

    /// The `opaque` of its request with this number.
    pub fn opaque(self, sequence: u16) -> i32 {
        let slot = match self {
            Self::Group => Self::GROUP_SLOT,
            Self::Queue(slot) => slot,
        };
        i32::from(slot) << 16 | i32::from(sequence)
    }
}

/// A request that awaits its reply from `peer`.
// A queue has nine of these, so firmware would pay for the padding many times over.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(crate) struct Call<P: Copy> {
    opaque: i32,
    sent_at: Millis,
    timeout_ms: u32,
    peer: P,
    /// It was not sent, or its connection closed. It is then overdue at once, so that it fails by
    /// the same path as a time-out.
    is_lost: bool,
}

impl<P: Copy + PartialEq> Call<P> {
    pub(crate) fn new(
        opaque: i32,
        peer: P,
        now: Millis,
        timeout: Millis,
        sent: Result<(), Unsent>,
    ) -> Self {
        Self {
            opaque,
            sent_at: now,
            timeout_ms: u32::try_from(timeout).unwrap_or(u32::MAX),
            peer,
            is_lost: sent.is_err(),
        }
    }

    pub(crate) fn opaque(&self) -> i32 {
        self.opaque
    }

    pub(crate) fn peer(&self) -> P {
        self.peer
    }

    pub(crate) fn sent_at(&self) -> Millis {
        self.sent_at
    }

    /// When it counts as unanswered.
    pub(crate) fn deadline(&self) -> Millis {
        let timeout = if self.is_lost { 0 } else { self.timeout_ms };
        self.sent_at + Millis::from(timeout)
    }

    pub(crate) fn is_overdue(&self, now: Millis) -> bool {
        self.deadline() <= now
    }

    /// Has the machine polled when it times out. One that is past its deadline and still in flight
    /// has been granted more time.
    pub(crate) fn watch(&self, wake: &mut Wake) {
        match self.deadline() {
            deadline if deadline > wake.now || self.is_lost => wake.at(deadline),
            _ => wake.at(wake.now + DELAYED_POLL_MS),
        }
    }

    pub(crate) fn lose_if_to(&mut self, peer: P) {
        self.is_lost |= self.peer() == peer;
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// For a call that is overdue: since when its connection may have been dead without closing.
    pub(crate) fn silent_since(&self) -> Option<Millis> {
        (!self.is_lost).then_some(self.sent_at)
    }

    /// When its reply, which is read at `now`, was last true. One that is read after the deadline
    /// has lain in a socket while the process was frozen, and may be as old as its request.
    pub(crate) fn reply_time(&self, now: Millis) -> Millis {
        if now > self.deadline() {
            self.sent_at
        } else {
            now
        }
    }
}

/// A pause that doubles from 50 ms to 1 s while attempts fail.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(4))]
pub(crate) struct Backoff {
    not_before: Millis,
    failures: u8,
}

impl Backoff {
    /// Returns whether this failure begins a streak, so that it is reported once.
    pub(crate) fn fail(&mut self, now: Millis) -> bool {
        self.not_before = now + Millis::from((50u16 << self.failures.min(5)).min(1000));
        self.failures = self.failures.saturating_add(1);
        self.failures == 1
    }

    /// Ends a streak. The next attempt waits until `next`.
    pub(crate) fn succeed(&mut self, next: Millis) {
        (self.not_before, self.failures) = (next, 0);
    }

    /// Moves the next attempt, and leaves the streak as it is.
    pub(crate) fn postpone(&mut self, next: Millis) {
        self.not_before = next;
    }

    pub(crate) fn not_before(&self) -> Millis {
        self.not_before
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.failures > 0
    }
}

/// A kind of request of which one is in flight at a time.
#[derive(Clone, Copy)]
pub(crate) struct Exchange<P: Copy> {
    call: Option<Call<P>>,
    pace: Backoff,
}

impl<P: Copy> Default for Exchange<P> {
    fn default() -> Self {
        Self {
            call: None,
            pace: Backoff::default(),
        }
    }
}

impl<P: Copy + PartialEq> Exchange<P> {
    /// Whether a request may go now. If only the pause forbids it, `wake` learns when that ends.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn is_ready(&self, wake: &mut Wake) -> bool {
        self.call.is_none() && wake.reached(self.pace.not_before)
    }

    pub(crate) fn begin(&mut self, call: Call<P>) {
        debug_assert!(self.call.is_none(), "one request at a time");
        self.call = Some(call);
    }

    pub(crate) fn call(&self) -> Option<Call<P>> {
        self.call
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.call.is_some()
    }

    pub(crate) fn awaits(&self, opaque: i32) -> bool {
        self.call.is_some_and(|call| call.opaque == opaque)
    }

    /// Ends the call in flight. A reply that comes later is ignored.
    pub(crate) fn end(&mut self) -> Option<Call<P>> {
        self.call.take()
    }

    /// Ends the call with this `opaque`, if it is the one in flight.
    pub(crate) fn take(&mut self, opaque: i32) -> Option<Call<P>> {
        self.call.take_if(|call| call.opaque == opaque)
    }

    /// See [`Backoff::succeed`].
    pub(crate) fn succeed(&mut self, next: Millis) {
        self.pace.succeed(next);
    }

    /// See [`Backoff::fail`].
    pub(crate) fn fail(&mut self, now: Millis) -> bool {
        self.pace.fail(now)
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.pace.is_failing()
    }

    /// Another exchange makes the requests of this one, and `is_failing` or not.
    pub(crate) fn follow(&mut self, is_failing: bool) {
        (self.pace.not_before, self.pace.failures) = (0, is_failing.into());
    }

    /// When the pause after the last attempt ends.
    pub(crate) fn not_before(&self) -> Millis {
        self.pace.not_before
    }

    /// How many attempts in a row have failed.
    pub(crate) fn failures(&self) -> u8 {
        self.pace.failures
    }

    pub(crate) fn lose_if_to(&mut self, peer: P) {
        if let Some(call) = &mut self.call {
            call.lose_if_to(peer);
        }
    }

    /// Has the machine polled when the call in flight times out.
    pub(crate) fn watch(&self, wake: &mut Wake) {
        if let Some(call) = self.call {
            call.watch(wake);
        }
    }
}

/// `time` rounded down to a multiple of `step`. Routine work that is planned so falls due together,
/// and then shares one wake-up, and often one request.
#[cfg_attr(target_os = "none", inline(never))]
pub(crate) fn on_grid(time: Millis, step: Millis) -> Millis {
    time - time % step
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

    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn at(&mut self, time: Millis) {
        self.next = self.next.min(time);
    }

    /// Whether `time` has come. If not, the machine is polled when it does.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn reached(&mut self, time: Millis) -> bool {
        if time > self.now {
            self.at(time);
        }
        time <= self.now
    }
}
