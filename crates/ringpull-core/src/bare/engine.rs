//! One poll: read, tell the machines what happened, let them act, and write.

use core::mem::take;

use super::QueueStatus;
use super::effects::{GroupEffects, Mail, QueueEffects, name_of};
use super::memory::PerLink;
use super::receive::Inbound;
use super::send::{Outside, State, link_of};
use crate::assignment::QueueKey;
use crate::call::{Millis, NEVER};
use crate::group::{Group, Peer};
use crate::pull::{Allowance, Context, Queue};
use crate::tables::Storage;
use crate::wire::{Subscription, TopicKind};

/// How soon bytes that the network did not take are offered again.
const WRITE_AGAIN_MS: Millis = 5;

/// With no pull ahead of the cursor, no reply comes early and has to be held.
pub(super) const ONE_PULL: Allowance = Allowance::Pulls(1);

/// A queue machine, and what passes between it and the group machine.
pub(super) struct Slot<S: Storage> {
    pub(super) machine: Queue<S>,
    pub(super) key: QueueKey,
    pub(super) kind: TopicKind,
    pub(super) mail: Mail,
}

impl<S: Storage> Slot<S> {
    pub(super) fn new(slot: u16) -> Self {
        Self {
            machine: Queue::new(slot),
            key: QueueKey::default(),
            kind: TopicKind::Plain,
            mail: Mail::default(),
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
}

/// A queue machine with all that a call to it needs.
pub(super) struct Lent<'a, 'o, S: Storage> {
    pub(super) machine: &'a mut Queue<S>,
    pub(super) context: Context<'a>,
    pub(super) effects: QueueEffects<'a, 'o, S>,
}

pub(super) struct Engine<'o, S: Storage> {
    pub(super) group: &'o mut Group<S>,
    pub(super) slots: &'o mut [Slot<S>],
    pub(super) outside: Outside<'o>,
}

impl<'o, S: Storage> Engine<'o, S> {
    pub(super) fn poll(&mut self, inbound: &mut dyn PerLink<Inbound<S>>, links: usize) -> Millis {
        let now = self.outside.now;
        let mut due = NEVER;
        // Replies go first, so that a late poll does not time out what has been answered.
        for link in 0..links {
            if inbound
                .get(link)
                .is_some_and(|inbound| self.receive(link, inbound))
            {
                due = now;
            }
        }
        self.close_broken(inbound, links);

        if (1..links).any(|link| self.outside.is_congested(link)) {
            due = due.min(now + WRITE_AGAIN_MS);
        } else {
            let (group, mut effects) = self.lend_group();
            due = due.min(group.poll(now, &mut effects));
        }
        for slot in 0..self.slots.len() {
            due = due.min(self.poll_queue(slot as u16).unwrap_or(NEVER));
        }

        for link in 0..links {
            if *self.outside.has_left {
                self.outside.close(link);
            } else if self.outside.flush(link) > 0 {
                due = due.min(now + WRITE_AGAIN_MS);
            }
        }
        if self.close_broken(inbound, links) || *self.outside.has_left {
            return now;
        }
        due.max(now)
    }

    /// Returns whether any link was broken.
    fn close_broken(&mut self, inbound: &mut dyn PerLink<Inbound<S>>, links: usize) -> bool {
        let mut any = false;
        for link in 0..links {
            let broken = self.outside.links.get(link);
            let Some(out) = broken.filter(|out| out.state == State::Broken) else {
                continue;
            };
            let peer = out.peer(link);
            any = true;
            self.outside.close(link);
            if let Some(inbound) = inbound.get(link) {
                self.cut_short(inbound);
            }
            self.group.handle_disconnect(peer);
            if let Peer::Broker(broker, replica) = peer {
                let slots = self.slots.iter_mut();
                slots
                    .filter(|slot| slot.key.broker == broker)
                    .for_each(|slot| slot.machine.handle_disconnect(replica));
            }
        }
        any
    }

    fn poll_queue(&mut self, slot: u16) -> Option<Millis> {
        let key = self.slots.get(usize::from(slot))?.key;
        let is_congested = self.outside.is_congested(link_of(key.broker));
        let Lent {
            machine,
            context,
            effects,
        } = &mut self.lend_queue(slot)?;
        let now = context.now;
        if let Some(notice) = effects.mail.notice.take() {
            machine.handle_notice(notice, effects);
        }
        if take(&mut effects.mail.is_revoked) {
            machine.handle_release(now + context.settings.drain_timeout_ms, false, effects);
        }
        if is_congested {
            return Some(now + WRITE_AGAIN_MS);
        }
        let mut due = machine.poll(context, ONE_PULL, effects);
        let Mail {
            is_released,
            wants_heartbeat,
            ..
        } = take(effects.mail);
        if is_released {
            self.group.handle_released(key, now);
            due = now;
        }
        if wants_heartbeat {
            self.group.handle_heartbeat_wanted(key.broker);
            due = now;
        }
        Some(due)
    }

    pub(super) fn lend_group(&mut self) -> (&mut Group<S>, GroupEffects<'_, 'o, S>) {
        let effects = GroupEffects {
            slots: self.slots,
            outside: &mut self.outside,
        };
        (self.group, effects)
    }

    pub(super) fn lend_queue(&mut self, slot: u16) -> Option<Lent<'_, 'o, S>> {
        let Slot {
            machine,
            key,
            kind,
            mail,
        } = self.slots.get_mut(usize::from(slot))?;
        let group = &*self.group;
        let identity = group.identity();
        // A machine that is giving its queue up may outlive the route.
        let (broker, replicas) = group.broker(key.broker).unwrap_or_default();
        let subscription: Subscription<'_> = group.subscription(key.topic)?;
        let context = Context {
            now: self.outside.now,
            settings: group.settings(),
            client_id: &identity.client_id,
            group: &identity.group,
            retry_topic: &identity.retry_topic,
            kind: *kind,
            queue_id: key.id,
            retry_queues: group
                .retry_queues()
                .find_map(|(broker, queues)| (broker == key.broker).then_some(queues)),
            subscription,
            broker,
            replicas,
        };
        let effects = QueueEffects {
            group,
            key: *key,
            committed: machine.committed().unwrap_or(0),
            mail,
            in_hand: None,
            outside: &mut self.outside,
        };
        Some(Lent {
            machine,
            context,
            effects,
        })
    }
}
