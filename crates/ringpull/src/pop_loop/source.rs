//! One popped topic on one broker: its machine, its queues, and what passes between them.
//!
//! The group machine gives its queues one by one. Popping begins when all have come, and when one is
//! revoked, all are given up together. Those that are still wanted then come again.

use std::collections::BTreeMap;

use ringpull_core::Stall;
use ringpull_core::unstable::pop::{Capacity, Context, Lane, Place, Popper, Standing};
use ringpull_core::unstable::pull::Faults;
use ringpull_core::unstable::wire::Subscription;
use ringpull_core::unstable::{Host, Millis, NEVER, POP_RETRY_ID};

use super::effects::PopEffects;
use super::intake::Intake;
use super::links::Frame;
use super::parts::{Lent, Parts};
use super::queue::{Answer, PoppedQueue};
use crate::base::queue::MessageQueue;
use crate::delivery::outcomes::Outcomes;
use crate::mail::{ControlCommand, PopSpec, QueueSpec};

/// Statistics are written at most this often, since that takes a look at every queue.
const SNAPSHOT_MS: Millis = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It lacks some of its queues, or has none.
    Gathering,
    Popping,
    /// Its queues go when the machine is idle.
    Releasing,
}

/// The names and the filter that requests carry.
struct Names {
    /// Any of the topic's own queues.
    queue: MessageQueue,
    expression: String,
    is_sql: bool,
}

pub(super) struct Source {
    broker: u16,
    state: State,
    machine: Popper<Host>,
    names: Option<Names>,
    queues: BTreeMap<Place, PoppedQueue>,
    has_backlog: bool,
    /// What the pops that were in flight after the last poll were expected to bring.
    promised_bytes: usize,
    outcomes: Outcomes,
    answers: Vec<Answer>,
    /// When to be polled. 0 after any event.
    wake_at: Millis,
    snapshot_at: Millis,
}

impl Source {
    /// Its requests name `id` in the place of a slot.
    pub(super) fn new(id: u16, broker: u16) -> Self {
        Self {
            broker,
            state: State::Gathering,
            machine: Popper::new(id),
            names: None,
            queues: BTreeMap::new(),
            has_backlog: false,
            promised_bytes: 0,
            outcomes: Outcomes::default(),
            answers: Vec::new(),
            wake_at: NEVER,
            snapshot_at: 0,
        }
    }

    pub(super) fn broker(&self) -> u16 {
        self.broker
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.queues.is_empty()
    }

    /// The topic, without its namespace.
    pub(super) fn topic(&self) -> &str {
        self.names.as_ref().map_or("", |names| names.queue.topic())
    }

    pub(super) fn wake_at(&self) -> Millis {
        self.wake_at
    }

    pub(super) fn has_deliveries(&self) -> bool {
        !self.queues.values().all(PoppedQueue::is_empty)
    }

    /// Whether it may go further once a handler answers.
    pub(super) fn awaits_handlers(&self) -> bool {
        let stall = self.machine.stall();
        matches!(
            stall,
            Some(Stall::Backlog | Stall::BudgetSpent | Stall::Draining)
        )
    }

    pub(super) fn promised_bytes(&self) -> usize {
        self.promised_bytes
    }

    /// Returns the queue's place.
    pub(super) fn add_queue(
        &mut self,
        spec: QueueSpec,
        pop: PopSpec,
        parts: &Parts,
        lent: &mut Lent<'_>,
    ) -> Place {
        let place = match spec.key.id {
            POP_RETRY_ID => Place::Retries,
            id => Place::Queue(id),
        };
        if self.state == State::Gathering && place != Place::Retries {
            self.names = Some(Names {
                queue: spec.queue.clone(),
                expression: spec.expression.clone(),
                is_sql: spec.is_sql,
            });
        }
        self.queues
            .insert(place, PoppedQueue::new(spec, parts, lent));
        let is_whole = self.queues.len() > pop.queues as usize
            && (self.queues.range(..Place::Queue(pop.queues)).count() == pop.queues as usize)
            && self.queues.contains_key(&Place::Retries);
        match self.state {
            State::Gathering if is_whole => {
                self.machine
                    .start(pop.queues, pop.start_time_ms, pop.was_pulled);
                self.state = State::Popping;
            }
            State::Popping if is_whole => self.machine.handle_queues(pop.queues),
            _ => {}
        }
        self.wake_at = 0;
        place
    }

    pub(super) fn release(&mut self, deadline: Millis, parts: &mut Parts, lent: &mut Lent<'_>) {
        if !self.is_vacant() {
            for queue in self
                .queues
                .values()
                .filter(|_| self.state != State::Releasing)
            {
                parts
                    .control
                    .post(ControlCommand::Revoking(queue.spec.slot));
            }
            (self.state, self.wake_at) = (State::Releasing, 0);
            self.drive(parts, lent, |machine, _, effects| {
                machine.handle_release(deadline, effects)
            });
        }
    }

    pub(super) fn handle_lane_closed(&mut self, lane: Lane) {
        self.machine.handle_lane_closed(lane);
        self.wake_at = 0;
    }

    pub(super) fn handle_frame(
        &mut self,
        mut frame: Frame,
        parts: &mut Parts,
        lent: &mut Lent<'_>,
    ) {
        let first = frame.reply.items().next().map(|it| Place::of(&it.receipt));
        if let Some(queue) = first.and_then(|place| self.queues.get(&place)) {
            lent.stopwatch
                .note_reply(frame.opaque, &queue.spec.metrics.recorder);
        }
        self.has_backlog = first.map_or(self.has_backlog, |_| frame.reply.has_more);
        self.wake_at = if self.is_vacant() { NEVER } else { 0 };
        parts.detail = std::mem::take(&mut frame.remark);
        let mut frame = Some(frame);
        self.drive(parts, lent, |machine, context, effects| {
            let it = frame.as_ref()?;
            let grant =
                machine.handle_reply(context, it.opaque, &it.reply, &it.small_body, effects)?;
            let mut intake = Intake {
                machine,
                context,
                effects,
            };
            intake.accept(grant, frame.take()?);
            Some(())
        });
        frame.into_iter().for_each(|it| it.discard(lent.buffers));
    }

    /// Gives the machine what handlers have answered in one queue, and news of its pause.
    pub(super) fn collect(
        &mut self,
        place: Place,
        everywhere: bool,
        parts: &mut Parts,
        lent: &mut Lent<'_>,
    ) {
        let Some(queue) = self.queues.get_mut(&place) else {
            return;
        };
        let mut answers = std::mem::take(&mut self.answers);
        queue.collect(everywhere, (&mut self.outcomes, &mut answers), lent);
        let has_pause_news = queue.take_pause_news();
        self.drive(parts, lent, |machine, context, effects| {
            for answer in answers.drain(..) {
                match answer {
                    Answer::Finished(sequences) => machine.handle_finished(sequences, context.now),
                    Answer::Failed(sequence, failure) => {
                        machine.handle_failure(context, (place, sequence), failure, effects)
                    }
                    Answer::Unstarted(sequence) => machine.hand_back(sequence..sequence + 1),
                }
            }
            if has_pause_news {
                machine.handle_pause(place, effects);
                machine.handle_pause(Place::Retries, effects);
            }
        });
        (self.answers, self.wake_at) = (answers, 0);
    }

    /// Finds what nobody announces: progress within a long job, and attempts that take too long.
    pub(super) fn sweep(&mut self, parts: &mut Parts, lent: &mut Lent<'_>) {
        let busy = self.queues.iter().filter(|(_, it)| !it.is_empty());
        for place in Vec::from_iter(busy.map(|(place, _)| *place)) {
            self.queues[&place].enforce_timeout(parts, lent.now);
            self.collect(place, true, parts, lent);
        }
        if self.machine.stall() == Some(Stall::BudgetSpent) {
            self.wake_at = 0;
        }
    }

    /// Lets the machine do what is due. `promised` bytes are on their way to all other machines. Each
    /// slot that it gives up goes to `released`.
    pub(super) fn poll(
        &mut self,
        promised: usize,
        parts: &mut Parts,
        lent: &mut Lent<'_>,
        mut released: impl FnMut(u16),
    ) {
        let (mut waiting, mut bytes) = (0, self.machine.promised_bytes());
        let promised = promised + bytes;
        for queue in self.queues.values().filter(|it| !it.is_empty()) {
            (waiting, bytes) = (waiting + queue.waiting(), bytes + queue.bytes());
        }
        let capacity = Capacity {
            waiting: waiting as u32,
            workers: parts.config.workers.unwrap_or(1) as u32,
            bytes: lent.buffers.budget().room_for(bytes, promised),
        };
        let polled = self.drive(parts, lent, |machine, context, effects| {
            machine.poll(context, capacity, effects)
        });
        (self.wake_at, self.promised_bytes) =
            (polled.unwrap_or(NEVER), self.machine.promised_bytes());
        if self.state == State::Releasing && self.machine.is_idle() {
            for queue in std::mem::take(&mut self.queues).into_values() {
                let (key, slot) = (queue.spec.key, queue.spec.slot);
                queue.close(lent);
                released(slot);
                parts.control.post(ControlCommand::Released(key, slot));
            }
            (self.state, self.names, self.wake_at) = (State::Gathering, None, NEVER);
        } else if lent.now >= self.snapshot_at && self.write_snapshots() {
            self.snapshot_at = lent.now + SNAPSHOT_MS;
        } else {
            self.wake_at = self.wake_at.min(self.snapshot_at.max(lent.now + 1));
        }
    }

    /// Returns false if a reader was in the way.
    fn write_snapshots(&mut self) -> bool {
        let machine = &self.machine;
        let faults = Faults {
            commits: machine.are_acks_failing(),
            copies: machine.are_copies_failing(),
        };
        let (trouble, is_caught_up) = ((machine.stall(), faults), machine.is_caught_up());
        let mut is_written = true;
        for (place, queue) in &mut self.queues {
            let standing = match *place {
                Place::Queue(id) => machine.standing(id),
                Place::Retries => Standing::default(),
            };
            is_written &= queue.write_snapshot(standing, is_caught_up, trouble);
        }
        is_written
    }

    /// Lends the machine, with what it may read and what it acts through.
    fn drive<T>(
        &mut self,
        parts: &mut Parts,
        lent: &mut Lent<'_>,
        act: impl FnOnce(&mut Popper<Host>, &Context<'_>, &mut PopEffects<'_, '_>) -> T,
    ) -> Option<T> {
        let (names, config) = (self.names.as_ref()?, parts.config.clone());
        let retries = parts.retry_queues.iter().find(|it| it.0 == self.broker);
        let context = Context {
            now: lent.now,
            settings: &config.machine,
            invisible_ms: config.invisible_ms,
            group: &config.identity.group,
            subscription: Subscription {
                topic: names.queue.wire_topic(),
                expression: &names.expression,
                sql: names.is_sql,
                version: 0,
            },
            broker: names.queue.broker(),
            retry_queues: retries.map(|&(_, queues)| queues),
        };
        let mut effects = PopEffects {
            broker: (self.broker, context.broker),
            queues: &mut self.queues,
            has_backlog: self.has_backlog,
            parts,
            lent,
        };
        Some(act(&mut self.machine, &context, &mut effects))
    }
}
