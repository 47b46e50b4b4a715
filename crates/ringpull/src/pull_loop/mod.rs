//! A pull loop: one thread that owns some queues, their connections and their buffers.

mod buffers;
mod deliveries;
mod gather;
mod intake;
mod keys;
mod links;
mod prefetch;
mod queue;
mod report;
mod schedule;

pub(crate) use intake::single_reply;
pub(crate) use queue::QueueSpec;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringpull_core::unstable::wire::Reply;
use ringpull_core::unstable::{Assignment, Millis, NEVER, Notice};

use self::queue::{OwnedQueue, Payload};
use crate::base::error::Error;
use crate::control::ControlCommand;
use crate::handoff::{Job, Mailbox, Runner, Urgency, Watchdog};
use crate::memory::decompress::Decompressor;
use crate::observe::timing::Stopwatch;
use crate::reactor::{Engine, Net, Next, SocketId, Wanted};
use crate::runtime::shared::Shared;
use crate::transport::connection::Dialer;
use crate::transport::credentials::Credentials;

const SWEEP_MS: Millis = 50;
/// How long jobs may sit in the ring before another worker is woken.
const HELP_AFTER_MS: Millis = 2;
/// Free buffers are kept this long after the last message.
const TRIM_AFTER_MS: Millis = 2000;
/// The longest sleep, which keeps far deadlines out of the reactors' arithmetic.
const MAX_SLEEP_MS: Millis = 60_000;

/// What a loop is told by other threads.
pub(crate) enum LoopCommand {
    Assign(Assignment, QueueSpec),
    Revoke(u16),
    Notify(u16, Notice),
    /// By broker, how many queues of the retry topic the group reads there, where that is known.
    RetryQueues(Vec<Option<u32>>),
    Replica {
        broker: u16,
        replica: u8,
        address: Option<String>,
    },
    /// The local offset store's answer, and its error if it failed.
    Stored {
        opaque: i32,
        reply: Reply,
        detail: String,
    },
    Credentials(Credentials),
    /// A message that an operator wants consumed, outside any queue.
    Run(Job),
    /// The consumer was paused or resumed.
    Reconsider,
    /// Dropped once the commands before it are handled. The receiver waits for the last loop's.
    Receipt(mpsc::Sender<Result<(), Error>>),
    /// Give every queue up for good, by this time.
    Leave(Millis),
    Stop,
}

/// What all queues of a loop use.
struct Hub {
    now: Millis,
    mailbox: Arc<Mailbox<LoopCommand>>,
    dialer: Dialer,
    links: links::Links,
    /// See [`LoopCommand::RetryQueues`].
    retry_queues: Vec<Option<u32>>,
    buffers: buffers::Buffers,
    decompressor: Decompressor,
    stopwatch: Stopwatch,
    /// Jobs that are not yet in the ring, or that the inline handler will run.
    jobs: VecDeque<Job>,
    /// How many new messages this turn brought.
    offered_messages: usize,
    /// The body of the present reply if it has no records, or its first bytes if they found no room.
    small_body: Vec<u8>,
    /// What the peer or the parser said of the present reply, for the report that may follow.
    detail: String,
    quiet_until: Millis,
}

pub(crate) struct PullLoop {
    shared: Arc<Shared>,
    hub: Hub,
    /// By slot.
    queues: Vec<Option<Box<OwnedQueue>>>,
    schedule: schedule::Schedule,
    outcomes: deliveries::Outcomes,
    gather: gather::Gather,
    inline: Option<Box<dyn Runner>>,
    watchdog: Watchdog,
    sweep_at: Millis,
    help_at: Millis,
    /// When messages last came.
    active_at: Duration,
}

impl PullLoop {
    pub(crate) fn new(shared: Arc<Shared>, index: usize, inline: Option<Box<dyn Runner>>) -> Self {
        let hub = Hub {
            now: 0,
            mailbox: shared.loops[index].clone(),
            dialer: shared.config.dialer.clone(),
            links: links::Links::default(),
            retry_queues: Vec::new(),
            buffers: buffers::Buffers::default(),
            decompressor: Decompressor::default(),
            stopwatch: Stopwatch::default(),
            jobs: VecDeque::new(),
            offered_messages: 0,
            small_body: Vec::new(),
            detail: String::new(),
            quiet_until: 0,
        };
        Self {
            watchdog: Watchdog::new(shared.config.consume_timeout),
            shared,
            hub,
            queues: Vec::new(),
            schedule: schedule::Schedule::default(),
            outcomes: deliveries::Outcomes::default(),
            gather: gather::Gather::default(),
            inline,
            sweep_at: 0,
            help_at: NEVER,
            active_at: Duration::ZERO,
        }
    }

    /// Returns whether to go on.
    fn handle_command(&mut self, net: &mut dyn Net, command: LoopCommand) -> bool {
        let drain_until = self
            .hub
            .now
            .saturating_add(self.shared.config.machine.drain_timeout_ms);
        match command {
            LoopCommand::Assign(assignment, spec) => self.assign(&assignment, spec),
            LoopCommand::Revoke(slot) => self.tell(slot, |machine, effects| {
                machine.handle_release(drain_until, false, effects)
            }),
            LoopCommand::Notify(slot, notice) => self.tell(slot, |machine, effects| {
                machine.handle_notice(notice, effects)
            }),
            LoopCommand::RetryQueues(queues) => self.hub.retry_queues = queues,
            LoopCommand::Replica {
                broker,
                replica,
                address,
            } => self.move_replica(net, broker, replica, address.as_deref()),
            LoopCommand::Stored {
                opaque,
                reply,
                detail,
            } => {
                self.hub.detail = detail;
                self.route_reply(None, opaque, &reply, Payload::default());
            }
            LoopCommand::Credentials(credentials) => {
                self.hub.dialer.credentials = Some(credentials)
            }
            LoopCommand::Reconsider => self
                .queues
                .iter_mut()
                .flatten()
                .for_each(|queue| self.schedule.touch(queue)),
            LoopCommand::Leave(deadline) => (0..self.queues.len() as u16).for_each(|slot| {
                self.tell(slot, |machine, effects| {
                    machine.handle_release(deadline, true, effects)
                })
            }),
            LoopCommand::Run(job) => self.hub.jobs.push_back(job),
            LoopCommand::Receipt(receipt) => drop(receipt),
            LoopCommand::Stop => return false,
        }
        true
    }

    fn assign(&mut self, assignment: &Assignment, spec: QueueSpec) {
        let slot = usize::from(assignment.slot);
        if self.queues.len() <= slot {
            self.queues.resize_with(slot + 1, || None);
        }
        let queue = match &mut self.queues[slot] {
            Some(queue) => {
                queue.spec = spec;
                queue.deliveries.counts = Default::default();
                queue
            }
            vacant => vacant.insert(Box::new(OwnedQueue::new(spec))),
        };
        queue.machine.handle_assignment(assignment, self.hub.now);
        self.schedule.touch(queue);
    }

    fn tell(
        &mut self,
        slot: u16,
        act: impl FnOnce(
            &mut ringpull_core::unstable::Queue<ringpull_core::unstable::Host>,
            &mut queue::QueueEffects<'_>,
        ),
    ) {
        if let Some(queue) = self
            .queues
            .get_mut(usize::from(slot))
            .and_then(Option::as_mut)
        {
            queue.drive(&mut self.hub, &self.shared, |machine, _, effects| {
                act(machine, effects)
            });
            self.schedule.touch(queue);
        }
    }

    /// Runs the waiting jobs inline, or hands them to the workers.
    fn dispatch(&mut self) {
        let (pool, now) = (&self.shared.pool, self.hub.now);
        if let Some(runner) = &mut self.inline {
            return self
                .hub
                .jobs
                .drain(..)
                .for_each(|job| runner.run_inline(job, pool));
        }
        let mut offered = 0;
        while let Some(job) = self.hub.jobs.pop_front() {
            if let Err(job) = pool.offer(job) {
                self.hub.jobs.push_front(job);
                break;
            }
            offered += 1;
        }
        // A worker woken for one message needs no help, so the usual quiet case sets no timer.
        if offered > 0 && (!pool.call_worker() || offered > 1 || self.hub.offered_messages > 1) {
            self.help_at = self.help_at.min(now + HELP_AFTER_MS);
        }
    }

    fn housekeep(&mut self) {
        let now = self.hub.now;
        let is_sweep_due = now >= self.sweep_at;
        if is_sweep_due {
            self.sweep_at = now + SWEEP_MS;
            self.sweep();
            let report = |worker, call| {
                self.shared
                    .control
                    .post(ControlCommand::WorkerStuck(worker, call))
            };
            self.watchdog.check(now, &self.shared.pool, report);
        }
        if now >= self.help_at || is_sweep_due {
            let has_helped = self.shared.pool.has_jobs() && self.shared.pool.wake_one();
            self.help_at = if has_helped {
                now + HELP_AFTER_MS
            } else {
                NEVER
            };
        }
        if self.hub.buffers.free_bytes() > 0 && now >= self.trim_at() {
            self.hub.buffers.trim();
            self.hub.decompressor = Decompressor::default();
        }
    }

    fn trim_at(&self) -> Millis {
        self.active_at.as_millis() as Millis + TRIM_AFTER_MS
    }

    fn next_deadline(&self) -> Millis {
        let sweeps = self.schedule.needs_sweeps() || self.hub.buffers.has_lent();
        let sweep_at = if sweeps { self.sweep_at } else { NEVER };
        let trim_at = if self.hub.buffers.free_bytes() > 0 {
            self.trim_at()
        } else {
            NEVER
        };
        self.schedule
            .next_timer()
            .min(sweep_at)
            .min(trim_at)
            .min(self.help_at)
            .min(self.hub.now + MAX_SLEEP_MS)
    }
}

impl Engine for PullLoop {
    fn begin_turn(&mut self, net: &mut dyn Net, now: Duration) -> bool {
        self.hub.now = now.as_millis() as Millis;
        self.hub.offered_messages = 0;
        self.hub.mailbox.stay_awake();
        while let Some(command) = self.hub.mailbox.take_command() {
            if !self.handle_command(net, command) {
                return false;
            }
        }
        true
    }

    fn on_data(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        self.receive(socket, bytes)
    }

    fn landing(&mut self, socket: SocketId) -> &mut [u8] {
        self.hub.links.landing(socket)
    }

    fn on_landed(&mut self, socket: SocketId, len: usize) -> io::Result<Wanted> {
        self.receive_landed(socket, len)
    }

    fn on_error(&mut self, net: &mut dyn Net, socket: SocketId, cause: io::Error) {
        self.close_socket(net, socket, &cause);
    }

    fn end_turn(&mut self, net: &mut dyn Net, now: Duration, has_more: bool) -> Next {
        let has_messages = self.hub.offered_messages > 0;
        if has_messages {
            self.active_at = now;
        }
        self.dispatch();
        self.collect_completions();
        self.housekeep();
        self.poll_queues();
        let links_due = self.flush_links(net);
        self.dispatch();

        if has_more && self.shared.pool.has_jobs() {
            // A worker that shares this CPU should get the messages while they are in its cache.
            return Next::Pause(Duration::ZERO);
        }
        if has_more || self.schedule.has_dirty() || links_due <= self.hub.now {
            return Next::Again;
        }
        if has_messages && self.schedule.backlogged >= gather::FROM_QUEUES {
            return Next::Pause(self.gather.pause(now, self.schedule.pulls_in_flight));
        }
        if let Some(runner) = &mut self.inline {
            runner.flush();
        }
        if now < self.active_at.saturating_add(self.shared.config.spin) {
            return Next::Pause(Duration::ZERO);
        }
        let is_waiting = self.schedule.awaiting_handlers > 0 || !self.hub.jobs.is_empty();
        if !self.hub.mailbox.may_sleep(if is_waiting {
            Urgency::Routine
        } else {
            Urgency::Urgent
        }) {
            return Next::Again;
        }
        Next::Until(Duration::from_millis(self.next_deadline().min(links_due)))
    }
}
