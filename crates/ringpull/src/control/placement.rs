//! Which loop holds which queue, and telling the user when one comes or goes.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ringpull_core::unstable::wire::Subscription;
use ringpull_core::unstable::{Assignment, Millis, Role};

use crate::base::queue::MessageQueue;
use crate::base::seek::SeekError;
use crate::mail::{LoopCommand, Mail, PopSpec, QueueSpec, SeekRequest};
use crate::memory::budget::Budget;
use crate::observe::registry::Registry;

/// A change in the queues that this member reads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueEvent {
    /// The queue is in our share. Its messages follow once the previous owner has let go.
    Assigned(MessageQueue),
    /// The queue is being given up, and its drain waits for what has started. A buffered writer should
    /// settle its tickets now, and until `Revoked` those that handlers which still run give it.
    Revoking(MessageQueue),
    /// The queue has been drained, committed and given up.
    Revoked(MessageQueue),
}

pub(crate) type Listener = Arc<dyn Fn(&QueueEvent) + Send + Sync>;

pub(crate) struct Placement {
    mail: Arc<Mail>,
    registry: Arc<Registry>,
    budget: Arc<Budget>,
    listener: Option<Listener>,
    /// The loop of each slot that has been used.
    loop_of: BTreeMap<u16, usize>,
    /// How many queues each loop holds.
    loads: Vec<usize>,
    /// The slots whose queues the user knows to be on their way out.
    leaving: BTreeSet<u16>,
    /// The slots that were last popped. What a queue machine remembers of them is out of date.
    popped: BTreeSet<u16>,
}

impl Placement {
    pub(crate) fn new(
        mail: Arc<Mail>,
        registry: Arc<Registry>,
        budget: Arc<Budget>,
        listener: Option<Listener>,
    ) -> Self {
        Self {
            loads: vec![0; mail.loops.len()],
            mail,
            registry,
            budget,
            listener,
            loop_of: BTreeMap::new(),
            leaving: BTreeSet::new(),
            popped: BTreeSet::new(),
        }
    }

    /// Gives a queue to the loop that holds the fewest. One that we have had before returns to its
    /// loop, which may still get a reply about it. A popped topic has one loop for each broker.
    pub(super) fn assign(
        &mut self,
        (assignment, role): (&Assignment, Role),
        subscription: Subscription<'_>,
        queue: MessageQueue,
        now: Millis,
    ) {
        let Assignment { slot, key, .. } = *assignment;
        let assignment = &Assignment {
            is_new_to_slot: self.popped.remove(&slot) || assignment.is_new_to_slot,
            ..*assignment
        };
        if let Role::Pop { .. } = role {
            let index = (usize::from(key.topic) + usize::from(key.broker)) % self.loads.len();
            self.loop_of.insert(slot, index);
            self.popped.insert(slot);
        } else if assignment.is_new_to_slot {
            let least_loaded = (0..self.loads.len()).min_by_key(|&index| self.loads[index]);
            self.loop_of.insert(slot, least_loaded.unwrap_or(0));
        }
        self.count(slot, 1);
        let spec = QueueSpec {
            key,
            slot,
            queue: queue.clone(),
            expression: subscription.expression.to_owned(),
            is_sql: subscription.sql,
            version: subscription.version,
            kind: assignment.kind,
            metrics: self.registry.add(slot, queue.clone(), now),
        };
        self.announce(&QueueEvent::Assigned(queue));
        let command = match role {
            Role::Pop { queues, was_pulled } => {
                let pop = PopSpec {
                    queues,
                    start_time_ms: assignment.start_time_ms,
                    was_pulled,
                };
                LoopCommand::AssignPopped(spec, pop)
            }
            Role::Pull | Role::PullLeftovers => LoopCommand::Assign(*assignment, spec),
        };
        self.tell(slot, command);
    }

    pub(super) fn seek(&self, queue: MessageQueue, request: SeekRequest) {
        match self.registry.slot_of(&queue) {
            Some(slot) => self.tell(slot, LoopCommand::Seek(slot, request)),
            None => request.end(Err(SeekError::NotHeld(queue))),
        }
    }

    pub(super) fn revoking(&mut self, slot: u16) {
        if let Some(queue) = self.registry.queue_in(slot)
            && self.leaving.insert(slot)
        {
            self.announce(&QueueEvent::Revoking(queue));
        }
    }

    pub(super) fn released(&mut self, slot: u16) {
        // A queue with nothing to wait for can go in one step.
        self.revoking(slot);
        self.leaving.remove(&slot);
        if let Some(metrics) = self.registry.remove(slot) {
            self.count(slot, -1);
            self.announce(&QueueEvent::Revoked(metrics.queue.clone()));
        }
    }

    /// Sends a command to the loop of the queue in `slot`.
    pub(super) fn tell(&self, slot: u16, command: LoopCommand) {
        debug_assert!(self.loop_of.contains_key(&slot), "it was never assigned");
        if let Some(&index) = self.loop_of.get(&slot) {
            self.mail.loops[index].post(command);
        }
    }

    fn count(&mut self, slot: u16, change: isize) {
        if let Some(&index) = self.loop_of.get(&slot) {
            self.loads[index] = self.loads[index].saturating_add_signed(change);
        }
        self.budget.set_queues(self.loads.iter().sum());
    }

    fn announce(&self, event: &QueueEvent) {
        tracing::debug!(?event, "our share changed");
        if let Some(listener) = &self.listener
            && catch_unwind(AssertUnwindSafe(|| listener(event))).is_err()
        {
            tracing::error!(?event, "the queue listener panicked");
        }
    }
}
