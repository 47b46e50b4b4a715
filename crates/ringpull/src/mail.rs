//! The commands that engines send each other, and that the user's threads send them.
//!
//! This is all that one engine knows of another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use crossbeam_queue::SegQueue;
use ringpull_core::unstable::wire::{Reply, TopicKind};
use ringpull_core::unstable::{Assignment, Millis, Notice, QueueKey};

use crate::base::error::Error;
use crate::base::queue::MessageQueue;
use crate::base::subscription::Subscription;
use crate::handoff::doorbell::Urgency;
use crate::handoff::inbox::Inbox;
use crate::handoff::job::Job;
use crate::handoff::pulse::Call;
use crate::observe::stats::QueueMetrics;
use crate::transport::credentials::Credentials;

/// What the control thread is told by other threads.
pub(crate) enum ControlCommand {
    /// A loop has given up the queue in this slot.
    Released(QueueKey, u16),
    /// This broker has forgotten our subscription.
    HeartbeatWanted(u16),
    /// This worker has been in this call for the consume time-out.
    WorkerStuck(u16, Call),
    /// A queue was given up with messages that will be repeated.
    Unclean(String),
    /// A broker refuses the handover fence, with this code and remark.
    FenceDenied(i32, String),
    Subscribe {
        subscription: Subscription,
        epoch_ms: i64,
        verdict: mpsc::Sender<Result<(), Error>>,
    },
    Unsubscribe(String),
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
    /// The consumer was paused or resumed.
    Reconsider,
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
    /// Written by the user's thread. It is no command, so that a loop in the middle of a turn sees it
    /// too. The command that follows it makes it visible at the latest, so it is `Relaxed`.
    is_paused: AtomicBool,
}

impl Mail {
    pub(crate) fn new(loops: usize) -> Self {
        Self {
            control: Mailbox::new(),
            loops: (0..loops).map(|_| Mailbox::new()).collect(),
            is_paused: AtomicBool::new(false),
        }
    }

    pub(crate) fn tell_loops(&self, command: impl Fn() -> LoopCommand) {
        self.loops.iter().for_each(|it| it.post(command()));
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
        self.tell_loops(|| LoopCommand::Reconsider);
    }
}
