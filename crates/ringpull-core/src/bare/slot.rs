//! One queue's machine, and what passes between it and the group's.

use core::mem::take;

use super::io::Io;
use super::links::link_of;
use super::queue::QueueDriver;
use super::queue_effects::{Notes, QueueEffects, name_of};
use super::{Outcome, Ticket};
use crate::allocation::Queue;
use crate::assignment::{Assignment, Notice, QueueKey};
use crate::call::{Millis, NEVER};
use crate::group::{Group, Peer};
use crate::options::Stall;
use crate::pull::{self, Context};
use crate::tables::Storage;
use crate::wire::TopicKind;

/// How one of our queues stands.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct QueueStatus<'a> {
    /// The queue.
    pub queue: Queue<'a>,
    /// The last offset that the broker confirmed it has stored.
    pub committed: Option<u64>,
    /// The offset after the newest message, as of the last reply.
    pub end: Option<u64>,
    /// Why the queue is not fetching, if it is not.
    pub stall: Option<Stall>,
}

/// A queue's machine reads the group's, so it cannot be called while that runs. What the group has to
/// tell it waits here for the next poll.
pub(super) struct Slot<S: Storage> {
    machine: pull::Queue<S>,
    key: QueueKey,
    kind: TopicKind,
    notice: Option<Notice>,
    is_revoked: bool,
    notes: Notes,
}

impl<S: Storage> Slot<S> {
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn new(slot: u16) -> Self {
        Self {
            machine: pull::Queue::new(slot),
            key: QueueKey::default(),
            kind: TopicKind::Plain,
            notice: None,
            is_revoked: false,
            notes: Notes::default(),
        }
    }

    pub(super) fn status<'a>(&self, group: &'a Group<S>) -> Option<QueueStatus<'a>> {
        (!self.machine.is_idle()).then(|| QueueStatus {
            queue: name_of(group, self.key),
            committed: self.machine.committed(),
            end: self.machine.known_end(),
            stall: self.machine.stall(),
        })
    }

    pub(super) fn assign(&mut self, assignment: &Assignment, now: Millis) {
        (self.key, self.kind) = (assignment.key, assignment.kind);
        self.machine.handle_assignment(assignment, now);
    }

    pub(super) fn revoke(&mut self) {
        self.is_revoked = true;
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        // Only one notice can wait. A gap in the route merely puts the offset in doubt, so it must not
        // displace a reset, which gives a new one.
        if self.notice.is_none() || notice != Notice::RouteGap {
            self.notice = Some(notice);
        }
    }

    /// Notes a late answer for the next poll, and returns whether it is the one that is awaited here.
    pub(super) fn answer(&mut self, ticket: Ticket, outcome: Outcome, deadline: Millis) -> bool {
        let offset = ticket.offset();
        let awaited = self.notes.awaited.as_mut();
        ticket == Ticket::new(self.key, self.machine.tenure(), offset)
            && awaited.is_some_and(|awaited| awaited.answer(offset, outcome, deadline))
    }

    pub(super) fn handle_disconnect(&mut self, peer: Peer) {
        if let Peer::Broker(broker, replica) = peer
            && broker == self.key.broker
        {
            self.machine.handle_disconnect(replica);
        }
    }

    /// Lets the machine act. Returns when to call again, unless the slot has no topic.
    pub(super) fn poll(&mut self, group: &mut Group<S>, io: &mut Io<'_>) -> Option<Millis> {
        let (now, key) = (io.now(), self.key);
        group.subscription(key.topic)?;
        let is_congested = io.links().is_congested(link_of(key.broker));
        let (notice, is_revoked) = (self.notice.take(), take(&mut self.is_revoked));
        let queue = &mut self.driver(group, io)?;
        queue.conclude_late();
        if let Some(notice) = notice {
            queue.notify(notice);
        }
        if is_revoked {
            queue.release();
        }
        if is_congested {
            return Some(NEVER);
        }
        let due = queue.poll();
        let due = self.notes.awaited.map_or(due, |it| due.min(it.due()));
        let is_released = take(&mut self.notes.is_released);
        let wants_heartbeat = take(&mut self.notes.wants_heartbeat);
        if is_released {
            group.handle_released(key, now);
        }
        if wants_heartbeat {
            group.handle_heartbeat_wanted(key.broker);
        }
        Some(if is_released || wants_heartbeat {
            now
        } else {
            due
        })
    }

    pub(super) fn driver<'a, 'o>(
        &'a mut self,
        group: &'a Group<S>,
        io: &'a mut Io<'o>,
    ) -> Option<QueueDriver<'a, 'o, S>> {
        let (key, identity) = (self.key, group.identity());
        // The broker may have left the route while its queue is still being handed over.
        let (broker, replicas) = group.broker(key.broker).unwrap_or_default();
        let context = Context {
            has_acting_master: false,
            now: io.now(),
            settings: group.settings(),
            client_id: &identity.client_id,
            group: &identity.group,
            retry_topic: &identity.retry_topic,
            kind: self.kind,
            queue_id: key.id,
            retry_queues: group
                .retry_queues()
                .find_map(|(broker, queues)| (broker == key.broker).then_some(queues)),
            subscription: group.subscription(key.topic)?,
            broker,
            replicas,
        };
        let committed = self.machine.committed().unwrap_or(0);
        let effects = QueueEffects::new(group, key, committed, &mut self.notes, io);
        Some(QueueDriver::new(&mut self.machine, context, effects))
    }
}
