//! What a POP machine needs from its driver, and what it tells it.

use crate::call::{Millis, Unsent};
use crate::settings::Settings;
use crate::wire::pop::{Mark, PopRequest, Receipt, Source};
use crate::wire::{Request, RetryCopy, Subscription};

/// What a POP machine reads but does not own. The driver lends it for one call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The present.
    pub now: Millis,
    /// The consumer's settings.
    pub settings: &'a Settings,
    /// How long a broker hides what we pop.
    pub invisible_ms: u32,
    /// The consumer group.
    pub group: &'a str,
    /// The topic and its filter.
    pub subscription: Subscription<'a>,
    /// The broker's name.
    pub broker: &'a str,
    /// How many queues of the retry topic the group reads on that broker, if its route is known.
    pub retry_queues: Option<u32>,
}

impl<'a> Context<'a> {
    pub(super) fn source(&self) -> Source<'a> {
        Source {
            group: self.group,
            topic: self.subscription.topic,
            broker: self.broker,
        }
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.subscription.sql || !crate::filter::matches_all(self.subscription.expression)
    }
}

/// Where a popped message comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The topic's queue with this id.
    Queue(u32),
    /// The POP retry topic.
    Retries,
}

impl Place {
    /// The place of the messages with this receipt.
    pub fn of(receipt: &Receipt) -> Self {
        match receipt.mark {
            Mark::Topic => Self::Queue(receipt.queue_id),
            Mark::Retry | Mark::RetryV2 => Self::Retries,
        }
    }
}

/// The kinds of traffic that a driver may give a connection each, so that none waits behind the
/// bodies of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Requests whose replies carry bodies, or are held.
    Pops,
    /// Acknowledgements, renewals and offsets.
    Receipts,
    /// Dead letters.
    Copies,
}

impl Lane {
    /// The lane that `request` takes.
    pub fn of(request: &Request<'_>) -> Self {
        match request {
            Request::Pop(
                PopRequest::Pop { .. } | PopRequest::Watch { .. } | PopRequest::Rewind { .. },
            ) => Self::Pops,
            Request::RetryCopy(_) | Request::SendBack { .. } => Self::Copies,
            _ => Self::Receipts,
        }
    }
}

/// How much the driver can take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    /// How many of the messages that it was given have yet to start.
    pub waiting: u32,
    /// How many handlers run at a time.
    pub workers: u32,
    /// The memory that replies may take, beyond what is promised to the pops in flight.
    pub bytes: usize,
}

/// The driver's side of one topic on one broker. A message is named by its sequence number.
pub trait Effects {
    /// Sends a request to the broker's master.
    fn send(&mut self, opaque: i32, request: &Request<'_>) -> Result<(), Unsent>;

    /// Gives `copy` the content of a failed message, and sends it to the master. Returns `None` if it
    /// does not hold the message, or no broker takes a frame as large.
    fn send_copy(
        &mut self,
        opaque: i32,
        message: (Place, u64),
        copy: &RetryCopy<'_>,
    ) -> Option<Result<(), Unsent>>;

    /// Whether a reply whose deadline has passed may still be behind bytes that are arriving.
    fn is_delayed(&self, lane: Lane) -> bool;

    /// A request timed out. Close its connection if nothing at all came on that after `since`.
    fn suspect(&mut self, lane: Lane, since: Millis);

    /// Whether the user has paused it.
    fn is_paused(&self, place: Place) -> bool;

    /// If a message of the place below `end` has yet to start: lets none start that has not, and passes
    /// those to `unstarted`. Any that it finds only later go to [`Popper::hand_back`](super::Popper::hand_back).
    /// Messages that come afterwards start as usual.
    fn recall(&mut self, place: Place, end: u64, unstarted: &mut dyn FnMut(u64));

    /// A failed message is dealt with, and need not be held any longer.
    fn forget(&mut self, message: (Place, u64));

    /// Something that the user should hear of.
    fn report(&mut self, event: Event);
}

/// The kinds of request that a POP machine makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    FindStart,
    Pop,
    Ack,
    /// A renewal, the delay of a failed message, or a message that is handed back.
    Hide(Place),
    DeadLetter,
}

/// What a POP machine reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Event {
    /// The first failure of a streak. It has no code if no answer came.
    Failed {
        operation: Operation,
        code: Option<i32>,
    },
    /// A pop's reply contradicts itself. What it took comes back in time.
    BadReply,
    /// Pulls had moved the broker's position past the stored offset, so it was moved back.
    Rewound { queue_id: u32, to: u64 },
    /// The invisible time of so many messages ran out before the broker heard of them again.
    Expired { messages: u32 },
    /// A message is now in the dead-letter topic. [`Effects::forget`] follows.
    DeadLettered {
        message: (Place, u64),
        offset: u64,
        is_whole: bool,
    },
    /// The machine stopped with so many messages unfinished, or finished and not acknowledged.
    Abandoned { messages: u32 },
}
