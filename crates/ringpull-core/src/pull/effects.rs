//! What a queue machine needs from its driver, and what it tells it.

use core::ops::Range;

use crate::call::{MASTER, Millis, Replicas, Unsent};
use crate::options::Stall;
use crate::settings::{Exclusion, Settings};
use crate::wire::pop::Mark;
use crate::wire::{HAS_OS, Locks, Request, RetryCopy, Subscription, TopicKind};

/// The filter of a probe. No message has this tag, so no body is fetched.
const PROBE_TAG: &str = "ringpull-probe";

/// Whether a request is a probe, whose reply has no records.
pub fn is_probe(request: &Request<'_>) -> bool {
    matches!(request, Request::Pull { subscription, .. } if subscription.expression == PROBE_TAG)
}

/// What a queue machine reads but does not own. The driver lends it for one call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The present.
    pub now: Millis,
    /// The consumer's settings.
    pub settings: &'a Settings,
    /// This member's id.
    pub client_id: &'a str,
    /// The consumer group.
    pub group: &'a str,
    /// The group's retry topic, which is also the name that fences are locked under.
    pub retry_topic: &'a str,
    /// The queue's topic and filter.
    pub subscription: Subscription<'a>,
    /// How the queue's broker stores that topic.
    pub kind: TopicKind,
    /// The queue's id on its broker.
    pub queue_id: u32,
    /// The name of that broker.
    pub broker: &'a str,
    /// That broker's replicas.
    pub replicas: Replicas,
    /// The replica that the route calls the master may be a slave that acts in its place.
    pub has_acting_master: bool,
    /// How many queues of the retry topic the group reads on that broker, if its route is known.
    pub retry_queues: Option<u32>,
}

impl<'a> Context<'a> {
    pub(super) fn has_master(&self) -> bool {
        self.replicas.contains(MASTER)
    }

    /// Whether the queue is a logical one, which may have moved between brokers.
    pub(super) fn is_static(&self) -> bool {
        HAS_OS && self.kind == TopicKind::Static
    }

    /// Whether a pull may wait at the broker. One on a POP retry topic would outlast a switch to POP,
    /// and take a message from the pops: the broker's KV service starts where the last pull ended.
    pub(super) fn may_park(&self) -> bool {
        !HAS_OS || Mark::origin(self.group, self.subscription.topic).is_none()
    }

    /// Whether the subscription names tags. A broker compares only their hashes, so we compare again.
    #[inline]
    pub(super) fn has_tags(&self) -> bool {
        !self.subscription.sql && !crate::filter::matches_all(self.subscription.expression)
    }

    /// Whether pulls ask the broker to filter. It would pass over a batch by the tag of the record
    /// that holds it, so where there may be batches we fetch everything.
    #[inline]
    pub(super) fn is_filtered_by_broker(&self) -> bool {
        let may_have_batches = matches!(self.kind, TopicKind::Batched | TopicKind::Unknown);
        self.subscription.sql || (self.has_tags() && !may_have_batches)
    }

    /// Whether replies leave out offsets as a matter of course.
    #[inline]
    pub(super) fn is_sparse(&self) -> bool {
        self.kind == TopicKind::Compacted || self.is_filtered_by_broker()
    }

    /// A pull with the subscription's filter, as far as the broker can apply that.
    pub(super) fn pull(&self, offset: u64, max_messages: u32, hold_ms: u32) -> Request<'a> {
        let expression = match self.is_filtered_by_broker() {
            true => self.subscription.expression,
            false => "*",
        };
        let subscription = Subscription {
            expression,
            ..self.subscription
        };
        self.pull_as(subscription, offset, max_messages, hold_ms)
    }

    /// A pull of one message with these tags, which is answered at once.
    pub(super) fn pull_one(&self, offset: u64, tags: &'a str) -> Request<'a> {
        let subscription = Subscription {
            expression: tags,
            sql: false,
            ..self.subscription
        };
        self.pull_as(subscription, offset, 1, 0)
    }

    /// A pull that only tells how the queue stands.
    pub(super) fn probe(&self, offset: u64) -> Request<'a> {
        self.pull_one(offset, PROBE_TAG)
    }

    /// The lock or fence of this queue, and of those with the next ids up to `count` in all.
    pub fn locks(&self, count: u32) -> Locks<'a> {
        Locks {
            group: match self.settings.exclusion() {
                Exclusion::Fence => self.retry_topic,
                _ => self.group,
            },
            client_id: self.client_id,
            topic: self.subscription.topic,
            broker: self.broker,
            queue_ids: (self.queue_id, count),
        }
    }

    pub(super) fn query_offset(&self) -> Request<'a> {
        Request::QueryOffset {
            group: self.group,
            topic: self.subscription.topic,
            queue_id: self.queue_id,
        }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn pull_as(
        &self,
        subscription: Subscription<'a>,
        offset: u64,
        max_messages: u32,
        hold_ms: u32,
    ) -> Request<'a> {
        Request::Pull {
            group: self.group,
            subscription,
            queue_id: self.queue_id as i32,
            offset,
            max_messages,
            hold_ms,
        }
    }
}

/// The kinds of traffic that a driver may give a connection each, so that none waits behind the
/// bodies of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Pulls, whose replies carry bodies.
    Pulls,
    /// Offsets and locks.
    Offsets,
    /// Copies of failed messages, and send-backs.
    Copies,
}

impl Lane {
    /// The lane that `request` takes.
    pub fn of(request: &Request<'_>) -> Self {
        match request {
            Request::Pull { .. } => Self::Pulls,
            Request::RetryCopy(_) | Request::SendBack { .. } => Self::Copies,
            _ => Self::Offsets,
        }
    }
}

/// A question to the master whose answer is nearly always the one given here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// The queue still ends at this offset, where a pull has just parked.
    End(u64),
    /// The stored offset is still this one.
    Stored(u64),
    /// The lock or fence is renewed.
    Locked,
}

impl Routine {
    /// The request that asks it of one queue.
    pub(super) fn request<'a>(self, context: &Context<'a>) -> Request<'a> {
        match self {
            Self::End(offset) => context.probe(offset),
            Self::Stored(_) => context.query_offset(),
            Self::Locked => Request::Lock(context.locks(1)),
        }
    }
}

/// How much the driver lets a queue fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// Up to this many pulls in flight, and always one at the cursor.
    Pulls(u8),
    /// None for now: the link is busy, and it is another queue's turn.
    Wait,
    /// None: a failed message blocks the queue, which has given back what it fetched ahead.
    Blocked,
    /// None: there is no memory for a reply.
    NoMemory,
    /// None: the user said so.
    Paused,
}

/// Bounds that a driver derives from its load, on top of the settings.
#[derive(Clone, Copy, Debug)]
pub struct LoadLimits {
    /// The most messages that a pull asks for.
    pub pull_batch: u32,
    /// The least time between two commits.
    pub commit_interval_ms: u32,
    /// The size of a typical record, or 0 if the driver has not seen one.
    pub record_bytes: u32,
}

/// What the user says about the start of a queue that has just become ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GivenStart {
    /// Nothing, so the stored offset holds.
    None,
    /// Nothing yet. The driver wants to be asked again by this time, or polls sooner.
    Awaited(Millis),
    /// It starts here, whatever is stored.
    At(u64),
}

/// Why a driver did not send a copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncopied {
    /// It cannot reach the broker just now.
    Unsent,
    /// Earlier copies still wait to be written. The machine asks again shortly.
    Busy,
    /// It does not hold the message, or could never fit it in its send buffer.
    NotHeld,
    /// No broker takes a frame as large as this copy.
    TooLarge,
}

/// The driver's side of one queue.
pub trait Effects {
    /// Sends a request to a replica of the queue's broker.
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent>;

    /// Sends `QueryOffset` or `Commit` to a broadcasting member's own offset store, which answers as
    /// a broker does. A driver that cannot broadcast has none.
    fn ask_local_store(&mut self, _opaque: i32, _request: &Request<'_>) -> Result<(), Unsent> {
        Err(Unsent)
    }

    /// Gives `copy` the content of the failed message at its origin, and sends it to the master.
    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied>;

    /// Takes a routine question, to ask it along with other queues', and returns whether it did.
    /// [`Queue::handle_routine`](super::Queue::handle_routine) must then follow.
    fn defer(&mut self, _opaque: i32, _routine: Routine) -> bool {
        false
    }

    /// When a routine check that is due may fetch its record. A driver with many queues of a topic
    /// spreads their checks out. It is asked until that time has come.
    fn book_check(&mut self) -> Millis {
        0
    }

    /// Whether the reply to a pull whose `deadline` has passed may still be behind those that are
    /// arriving. It is then waited for.
    fn is_delayed(&self, _replica: u8, _deadline: Millis) -> bool {
        false
    }

    /// A request timed out. Close its connection if nothing at all came on that after `since`.
    fn suspect(&mut self, replica: u8, lane: Lane, since: Millis);

    /// Asked only once the queue is ours, so that a previous owner has finished with it.
    fn given_start(&mut self) -> GivenStart {
        GivenStart::None
    }

    /// A tenure begins. Deliveries of earlier ones no longer count.
    fn open(&mut self, tenure: u32);

    /// Starts nothing above the highest message started, and returns the offset after that one.
    fn begin_drain(&mut self) -> u64;

    /// Starts nothing more at all.
    fn abort(&mut self);

    /// Whether no message is with a handler, or on its way to one through the gate.
    fn is_quiet(&self) -> bool;

    /// Whether failed messages are kept until [`Effects::forget`]. If not, [`Effects::redeliver`] is never
    /// called: the queue is pulled again from that message on.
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

/// The requests that keep failing although messages still arrive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Commits are not stored.
    pub commits: bool,
    /// Copies of failed messages are not stored.
    pub copies: bool,
}

/// What a queue machine reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Event {
    /// Consumption begins here.
    Started { offset: u64 },
    /// The first failure of a streak. It has no code if no answer came.
    Failed {
        operation: Operation,
        code: Option<i32>,
    },
    /// A reply contradicts itself or its request. Nothing moves on its word.
    BadReply { cursor: u64 },
    /// The broker has no messages at these offsets.
    Gap(Range<u64>),
    /// An operator moved the offset.
    Reset { to: u64, is_ours: bool },
    /// The queue is not the one that we were reading: it was made again, or lost its newest messages.
    Replaced { from: u64, to: u64 },
    /// The stored offset fell below our last commit, or vanished, and not by a reset. Ours is
    /// written again.
    FellBack { stored: Option<u64>, committed: u64 },
    /// Someone else stored an offset past ours. The queue goes on from there.
    Overtaken { stored: u64 },
    /// The broker does not let us take fences.
    FenceDenied { code: i32 },
    /// The previous owner did not give up the fence in time.
    FenceTimedOut,
    /// The lock or fence went to another member, or the lock could not be renewed in time.
    LockLost,
    /// No pull has been answered for two minutes. The queue starts afresh.
    Expired,
    /// A message is now in the dead-letter topic. [`Effects::forget`] follows.
    DeadLettered { offset: u64, is_whole: bool },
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
    pub(super) fn of_code(code: Option<i32>) -> Self {
        code.map_or(Self::Unreachable, Self::Refused)
    }
}
