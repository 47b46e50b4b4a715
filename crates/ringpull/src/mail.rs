//! The commands that engines send each other, and that the user's threads send them.
//!
//! This is all that one engine knows of another.

use std::sync::{Arc, mpsc};

use crossbeam_queue::SegQueue;
use ringpull_core::StartFrom;
use ringpull_core::unstable::wire::{Reply, TopicKind};
use ringpull_core::unstable::{Assignment, Millis, Notice, QueueKey};

use crate::base::error::Error;
use crate::base::queue::MessageQueue;
use crate::base::seek::SeekError;
use crate::base::subscription::Subscription;
use crate::base::wake::Alarm;
use crate::handoff::doorbell::Urgency;
use crate::handoff::inbox::Inbox;
use crate::handoff::job::Job;
use crate::handoff::pauses::{Hold, Pauses, Scope};
use crate::handoff::pulse::Call;
use crate::observe::stats::QueueMetrics;
use crate::transport::credentials::Credentials;

/// What the control thread is told by other threads.
pub(crate) enum ControlCommand {
    /// A loop has begun to give up the queue in this slot.
    Revoking(u16),
    /// A loop has given up the queue in this slot.
    Released(QueueKey, u16),
    /// This broker has forgotten our subscription.
    HeartbeatWanted(u16),
    /// This worker has been in this call for the consume time-out.
    WorkerStuck(u16, Call),
    /// A queue was given up with messages that will be repeated.
    Unclean(MessageQueue, String),
    /// A broker refuses the handover fence, with this code and remark.
    FenceDenied(i32, String),
    Subscribe {
        subscription: Subscription,
        epoch_ms: i64,
        verdict: mpsc::Sender<Result<(), Error>>,
    },
    Unsubscribe(String),
    Seek(MessageQueue, SeekRequest),
    /// The local offset store's answer.
    Stored(i32, Reply),
    Credentials(Credentials),
    /// Leave the group, with this long to drain.
    Shutdown(Millis),
    /// End at once, without a further commit.
    Stop,
}

/// What a loop is told by other threads.
pub(crate) enum LoopCommand {
    Assign(Assignment, QueueSpec),
    /// Likewise for a queue that is to be popped.
    AssignPopped(QueueSpec, PopSpec),
    /// Drain, commit and give up the queue in this slot.
    Revoke(u16),
    Notify(u16, Notice),
    /// The static topic's queue in this slot is led by this broker.
    Relocate {
        slot: u16,
        broker: u16,
    },
    /// Whether a broker's master may be a slave that acts in its place.
    DoubtMaster(u16, bool),
    /// Each broker on which the group reads the retry topic, and how many queues it reads there.
    RetryQueues(Vec<(u16, u32)>),
    /// The brokers are reached through a proxy from now on, or no longer.
    BehindProxy(bool),
    /// A broker's replica has a new address, or has left the route.
    Replica {
        broker: u16,
        replica: u8,
        address: Option<String>,
    },
    /// The local offset store's answer, and its error if it failed.
    Stored(i32, Reply, String),
    Credentials(Credentials),
    /// A message that an operator wants consumed, outside any queue.
    Run(Job),
    /// Something was paused or resumed.
    Reconsider,
    /// The queue in this slot has an answer from the start hook.
    Touch(u16),
    Seek(u16, SeekRequest),
    /// Dropped once the commands before it are handled. The receiver waits for the last loop's.
    Receipt(mpsc::Sender<Result<(), Error>>),
    /// Give every queue up for good, by this time.
    Leave(Millis),
    /// End at once, without a further commit.
    Stop,
}

/// Which queue a loop is given, and under which filter. Its `slot` names it in later commands.
pub(crate) struct QueueSpec {
    pub(crate) key: QueueKey,
    pub(crate) slot: u16,
    pub(crate) queue: MessageQueue,
    pub(crate) expression: String,
    pub(crate) is_sql: bool,
    pub(crate) version: i64,
    pub(crate) kind: TopicKind,
    pub(crate) metrics: Arc<QueueMetrics>,
}

/// What a loop must know of the topic of a queue that it is to pop.
#[derive(Clone, Copy)]
pub(crate) struct PopSpec {
    /// How many queues it has on that broker.
    pub(crate) queues: u32,
    /// Where a queue with no offset starts, in epoch milliseconds. `None` is the oldest message.
    pub(crate) start_time_ms: Option<i64>,
    /// The group has only just been switched to POP.
    pub(crate) was_pulled: bool,
}

/// A user's seek. Its queue delivers nothing until it ends.
pub(crate) struct SeekRequest {
    pub(crate) to: StartFrom,
    hold: Hold,
    outcome: mpsc::Sender<Result<u64, SeekError>>,
    alarm: Alarm,
}

impl SeekRequest {
    pub(crate) fn new(
        to: StartFrom,
        hold: Hold,
        outcome: mpsc::Sender<Result<u64, SeekError>>,
        alarm: Alarm,
    ) -> Self {
        Self {
            to,
            hold,
            outcome,
            alarm,
        }
    }

    /// A failure that nobody waits for is logged.
    pub(crate) fn end(self, outcome: Result<u64, SeekError>) {
        drop(self.hold);
        match self.outcome.send(outcome) {
            Ok(()) | Err(mpsc::SendError(Ok(_) | Err(SeekError::Superseded))) => self.alarm.ring(),
            Err(mpsc::SendError(Err(error))) => tracing::warn!("{error}"),
        }
    }
}

/// One engine's commands. Any thread posts, and only the engine takes.
pub(crate) struct Mailbox<T> {
    commands: SegQueue<T>,
    inbox: Arc<Inbox>,
}

impl<T> Mailbox<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            commands: SegQueue::new(),
            inbox: Inbox::new(),
        })
    }

    pub(crate) fn inbox(&self) -> &Arc<Inbox> {
        &self.inbox
    }

    pub(crate) fn post(&self, command: T) {
        self.commands.push(command);
        self.inbox.ring(Urgency::Urgent);
    }

    pub(crate) fn take(&self) -> Option<T> {
        self.commands.pop()
    }

    /// Arms the doorbell, and returns whether nothing came in before that.
    pub(crate) fn may_sleep(&self, least: Urgency) -> bool {
        self.inbox.may_sleep(least) && self.commands.is_empty()
    }
}

/// The mailboxes of a consumer's engines.
pub(crate) struct Mail {
    pub(crate) control: Arc<Mailbox<ControlCommand>>,
    pub(crate) loops: Vec<Arc<Mailbox<LoopCommand>>>,
    /// A pause is no command, so that it holds at once for workers, and for a loop in its turn.
    pub(crate) pauses: Arc<Pauses>,
}

impl Mail {
    pub(crate) fn new(loops: usize) -> Self {
        Self {
            control: Mailbox::new(),
            loops: (0..loops).map(|_| Mailbox::new()).collect(),
            pauses: Arc::default(),
        }
    }

    pub(crate) fn tell_loops(&self, command: impl Fn() -> LoopCommand) {
        self.loops.iter().for_each(|it| it.post(command()));
    }

    pub(crate) fn set_paused(&self, scope: Scope, is_paused: bool) {
        self.pauses.set(scope, is_paused);
        // Each queue concerned is announced too, but a loop's inbox has room for only so many.
        self.tell_loops(|| LoopCommand::Reconsider);
    }
}
