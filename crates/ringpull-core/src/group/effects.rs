//! What the group machine needs from its driver, and what it tells it.

use crate::allocation::{AllocationError, Share};
use crate::assignment::{Assignment, Notice, Role};
use crate::call::{Destination, Millis, Peer, Unsent};
use crate::wire;
use crate::wire::{Request, Subscription};

/// The driver's side of the group.
pub trait Effects {
    /// Sends a request. No reply follows if there is no `opaque`.
    ///
    /// For [`Peer::LocalStore`], `to` has only the name of the queue's broker.
    fn send(
        &mut self,
        peer: Peer,
        to: &Destination<'_>,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent>;

    /// A request timed out. Close the connection if nothing at all came on it after `since`.
    fn suspect(&mut self, peer: Peer, since: Millis);

    /// A replica has a new address, or none. Close all connections to the old one.
    fn replica_moved(&mut self, broker: u16, replica: u8, address: Option<&str>);

    /// Runs the allocation strategy.
    fn allocate(
        &mut self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError>;

    /// Gives a queue to the queue machine in its slot.
    fn assign(&mut self, assignment: &Assignment, subscription: Subscription<'_>, broker: &str);

    /// What a host is told in the place of that.
    fn assign_as(
        &mut self,
        _role: Role,
        assignment: &Assignment,
        subscription: Subscription<'_>,
        broker: &str,
    ) {
        self.assign(assignment, subscription, broker);
    }

    /// Has a queue machine give its queue up. Call `Group::handle_released` when it has.
    fn revoke(&mut self, slot: u16);

    /// A static topic's queue is led by this broker. If that is news, its machine is to lose its calls
    /// to the former, and to send the next ones here. Firmware reads no such topic.
    fn relocate(&mut self, _slot: u16, _broker: u16) {}

    /// Sets [`Context::has_acting_master`](crate::pull::Context::has_acting_master) for a broker's queues.
    fn doubt_master(&mut self, _broker: u16, _is_doubted: bool) {}

    /// Passes news to a queue machine.
    fn notify(&mut self, slot: u16, notice: Notice);

    /// Something that the user should hear of.
    fn report(&mut self, event: Event<'_>);

    /// Likewise, about how a topic is read on one broker. Firmware only pulls.
    fn report_mode(&mut self, _topic: &str, _broker: &str, _event: ModeEvent) {}
}

/// What a broker will not let this consumer do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The key is missing or unknown, or the signature is wrong.
    Credentials,
    /// The group is denied, disabled or unknown.
    Group,
    /// The topic is denied or not readable.
    Topic,
    /// The filter does not parse.
    Filter,
    /// The broker does not evaluate SQL92.
    SqlDisabled,
    /// The topic holds batches. The broker would judge each by its outer record, and skip messages.
    SqlOnBatches,
}

/// A table that has run out of room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Table {
    Brokers,
    Queues,
}

/// What the group machine reports.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Event<'a> {
    /// Every subscription has been checked, as far as its brokers could be reached.
    Started,
    /// No name server has answered since the start. The machine keeps trying.
    NoNameServer,
    /// The first failure of a streak. It has no code if no answer came.
    Failed {
        peer: Peer,
        request: &'static str,
        code: Option<i32>,
    },
    /// A body could not be read.
    Malformed {
        peer: Peer,
        request: &'static str,
        error: wire::Error,
    },
    /// No name server has a route for the topic that can be read. The last good one stays in use.
    RouteUnusable { topic: &'a str, error: wire::Error },
    /// The machine asks again every few seconds. There is no topic if a heartbeat was refused.
    Refused {
        refusal: Refusal,
        topic: Option<&'a str>,
    },
    /// No name server knows the topic. It is consumed when it appears.
    TopicMissing { topic: &'a str },
    /// The brokers did not say in time whether the group has read the topic, or where it ends. Queues
    /// without an offset are read from their oldest message.
    EndUnknown { topic: &'a str },
    /// The broker keeps leaving us out of the member list. We keep the queues that we have.
    NotListed { broker: &'a str },
    /// Our id is in the member list more than once. We take every share of it.
    ListedTwice { broker: &'a str },
    /// Another member subscribes otherwise. `theirs` is `None` if it lacks the topic, and `ours`
    /// if we do.
    Mismatch {
        topic: &'a str,
        ours: Option<&'a str>,
        theirs: Option<&'a str>,
    },
    /// The strategy failed. We keep the queues that we have.
    AllocationFailed {
        topic: &'a str,
        error: AllocationError,
    },
    /// Part of a route or a share is not read, for lack of room.
    Full { topic: &'a str, table: Table },
    /// Every queue is given up and every broker told.
    Left,
}

/// A standing condition that keeps messages from this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem<'a> {
    /// Every name server failed when it was last asked.
    NoNameServer,
    /// No name server knows the topic.
    TopicMissing(&'a str),
    /// A broker has refused the subscription to the topic or a new filter, or has yet to accept it.
    NotAccepted(&'a str),
    /// The last heartbeat to every replica of the broker failed.
    NotJoined(&'a str),
}

/// Why a topic is pulled whatever its group is set to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Obstacle {
    #[error("a broadcasting member always pulls")]
    Broadcast,
    #[error("an orderly or per-key member always pulls")]
    Order,
    #[error("this member is set to pull, by its mode or by its start hook")]
    Chosen,
    #[error("a static topic is always pulled")]
    Static,
    #[error("a compacted topic, or one that holds batches, is always pulled")]
    Kind,
    #[error("a proxy's remoting port does not pass on POP's acknowledgements")]
    Proxy,
    #[error("the broker has no POP, which came with RocketMQ 5")]
    Unsupported,
}

/// What the group machine reports about a topic's mode on one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModeEvent {
    /// It is popped from now on.
    Popping,
    /// It was popped, and is pulled from now on.
    Pulling,
    /// The group is set to POP, and this member pulls.
    Ignored(Obstacle),
    /// This member is set to pop, and pulls.
    Impossible(Obstacle),
    /// The broker refuses to tell the mode, with this code.
    Unknown(i32),
}
