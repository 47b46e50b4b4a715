//! What a queue machine needs from its driver, and what it tells it.

use core::ops::Range;

use super::retry::Resend;
use crate::Stall;
use crate::machine::{Millis, Replicas, Settings, Unsent};
use crate::wire::{Request, Subscription};

/// Stands where a replica id would, for the member's own offset store when broadcasting. It is
/// sent [`Request::QueryOffset`] and [`Request::Commit`], and answers as a broker does.
pub const LOCAL_STORE: u8 = u8::MAX;

/// What a queue machine reads but does not own. The driver lends it for one call.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The present.
    pub now: Millis,
    /// The consumer's settings.
    pub settings: &'a Settings,
    /// This member's id.
    pub client_id: &'a str,
    /// The consumer group.
    pub group: &'a str,
    /// The group that fences are locked under.
    pub fence_group: &'a str,
    /// The queue's topic and filter.
    pub subscription: Subscription<'a>,
    /// The name of the queue's broker.
    pub broker: &'a str,
    /// That broker's replicas.
    pub replicas: Replicas,
}

/// How much the driver lets a queue fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// Up to this many pulls in flight.
    Pulls(u8),
    /// None: there is no memory for a reply.
    NoMemory,
    /// None: the user said so.
    Paused,
}

/// The driver's side of one queue.
pub trait Port {
    /// Sends a request to a replica of the queue's broker.
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent>;

    /// Sends the master [`Resend::request`] for a failed message that only the driver still holds.
    fn resend(&mut self, opaque: i32, resend: &Resend) -> Result<(), Unsent>;

    /// A request timed out. Close the connection if nothing at all came on it after `since`.
    fn suspect(&mut self, replica: u8, since: Millis);

    /// A tenure begins. Deliveries of earlier ones no longer count.
    fn open(&mut self, tenure: u32);

    /// Starts nothing above the highest message started, and returns the offset after that one.
    fn close_gate(&mut self) -> u64;

    /// Starts nothing more at all.
    fn shut_gate(&mut self);

    /// Whether no message is with a handler, or on its way to one through the gate.
    fn is_quiet(&self) -> bool;

    /// Whether failed messages are kept until [`Port::forget`]. If not, a send-back is repeated
    /// until it succeeds, and [`Port::redeliver`] is never called: the queue is pulled again from
    /// that message on.
    fn holds_messages(&self) -> bool {
        true
    }

    /// Hands a failed or released message to a handler again.
    fn redeliver(&mut self, offset: u64, reconsume_times: i32);

    /// A failed message is dealt with, and need not be held any longer.
    fn forget(&mut self, offset: u64);

    /// The queue is given up. Tell the group machine.
    fn released(&mut self);

    /// A broker does not know our subscription. Have the group machine send it a heartbeat.
    fn want_heartbeat(&mut self);

    /// Something that the user should hear of.
    fn report(&mut self, event: Event);
}

/// The kinds of request that a queue makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    Lock,
    FindStart,
    Pull,
    Commit,
    SendBack,
    RetryCopy,
}

/// What a queue machine reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Event {
    /// Consumption begins here.
    Started { offset: u64 },
    /// The first failure of a streak. The code is the broker's, or `NO_ANSWER`.
    Failed { operation: Operation, code: i32 },
    /// A reply contradicts itself or its request. Nothing moves on its word.
    BadReply { cursor: u64 },
    /// The broker has no messages at these offsets.
    Gap(Range<u64>),
    /// An operator moved the offset.
    Reset { to: u64, is_ours: bool },
    /// The master confirmed that the queue ends before our cursor.
    SteppedBack { from: u64, to: u64 },
    /// The stored offset is not the one that we last committed. It is overwritten.
    Drift { stored: Option<u64>, committed: u64 },
    /// The broker does not let us take fences.
    FenceDenied { code: i32 },
    /// The previous owner did not give up the fence in time.
    FenceTimedOut,
    /// The lock went to another member, or could not be renewed in time.
    LockLost,
    /// No pull has been answered for two minutes. The queue starts afresh.
    Expired,
    /// A broadcast message reached the retry limit, and there is no dead-letter topic.
    GaveUp { offset: u64 },
    /// A drain ran out of time. At most `repeats` messages from `offset` on are delivered again.
    DrainTimedOut {
        offset: u64,
        unfinished: u64,
        repeats: u64,
    },
    /// The last commit was not acknowledged.
    CommitLost { offset: u64 },
}

impl Stall {
    pub(super) fn of_code(code: i32) -> Self {
        match code {
            crate::machine::NO_ANSWER => Self::Unreachable,
            code => Self::Refused(code),
        }
    }
}
