//! Rebalancing: fetch the member list, and run the strategy on each topic that needs it.

use super::brokers::Broker;
use super::{Effects, Event, Group, Peer, Table, Topic};
use crate::allocation::{Members, Queue, Queues, Share};
use crate::assignment::{FENCE_MARKER, OtherMembers, QueueKey};
use crate::call::{Exchange, MASTER, Millis, Wake};
use crate::settings::Exclusion;
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Request, Str};

/// The broker's notice of a change is best effort.
const REBALANCE_MS: Millis = 10_000;
/// Small enough for a small send buffer.
const FENCES_PER_UNLOCK: u32 = 8;

/// `str::contains` would add 900 bytes to firmware.
fn honours_fences(client_id: &str) -> bool {
    Str::from(client_id).contains(FENCE_MARKER)
}

/// The one request for a member list in flight.
#[derive(Default)]
pub(super) struct MemberQuery {
    pub(super) exchange: Exchange<Peer>,
    /// The list in flight may predate a change that we have since heard of.
    is_outdated: bool,
    turn: u8,
    next_round: Millis,
    times_unlisted: u8,
}

/// A topic's queues in allocation order.
struct RoutedQueues<'a, S: Storage> {
    topic: &'a Topic<S>,
    brokers: &'a [Broker<S>],
}

impl<S: Storage> Queues for RoutedQueues<'_, S> {
    fn len(&self) -> usize {
        self.topic.route.len() as usize
    }

    fn get(&self, index: usize) -> Option<Queue<'_>> {
        let (broker, id) = self.topic.route.locate(index.try_into().ok()?)?;
        Some(Queue::new(
            &self.topic.name,
            &self.brokers.get(usize::from(broker))?.name,
            id,
        ))
    }
}

struct Listed<'a, S: Storage>(&'a [S::Name]);

impl<S: Storage> Members for Listed<'_, S> {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Option<&str> {
        self.0.get(index).map(|id| &**id)
    }
}

impl<S: Storage> Topic<S> {
    fn awaits_rebalance(&self) -> bool {
        self.needs_rebalance && self.is_subscribed && self.route.is_known
    }
}

impl<S: Storage> Group<S> {
    pub(super) fn rebalance_all(&mut self) {
        self.topics
            .iter_mut()
            .for_each(|topic| topic.needs_rebalance = true);
        self.member_query.is_outdated = true;
    }

    pub(super) fn poll_rebalance(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        if wake.reached(self.member_query.next_round) {
            self.member_query.next_round = wake.now + REBALANCE_MS;
            wake.at(self.member_query.next_round);
            self.rebalance_all();
        }
        let mut peer = None;
        for index in (0..self.topics.len()).rev() {
            let Some(topic) = self
                .topics
                .get(index)
                .filter(|topic| topic.awaits_rebalance())
            else {
                continue;
            };
            if self.settings.broadcast || topic.route.legs.is_empty() {
                self.rebalance(index as u16, None, effects);
            } else {
                peer = peer.or(self.peer_of(topic, self.member_query.turn, Broker::joined_replica));
            }
        }
        if let Some(peer) = peer.filter(|_| self.member_query.exchange.is_ready(wake)) {
            let opaque = self.opaques.next();
            let request = Request::Members {
                group: &self.identity.group,
            };
            self.member_query.exchange.call =
                Some(self.call(wake.now, peer, opaque, &request, effects));
            self.member_query.is_outdated = false;
        }
    }

    /// Our queues stay as they are, and another broker is asked.
    pub(super) fn member_query_failed(
        &mut self,
        now: Millis,
        code: i32,
        effects: &mut impl Effects,
    ) {
        let Some(call) = self.member_query.exchange.call.take() else {
            return;
        };
        self.member_query.turn = self.member_query.turn.wrapping_add(1);
        if let (response::SYSTEM_ERROR, Peer::Broker(broker, _)) = (code, call.peer) {
            // That is how a broker says that the group is empty.
            self.handle_heartbeat_wanted(broker);
        }
        if self.member_query.exchange.pace.fail(now) {
            effects.report(Event::Failed {
                peer: call.peer,
                request: "member list",
                code,
            });
        }
    }

    pub(super) fn members_arrived(
        &mut self,
        now: Millis,
        members: S::Members<S::Name>,
        effects: &mut impl Effects,
    ) {
        let Some(Peer::Broker(index, _)) =
            self.member_query.exchange.call.take().map(|call| call.peer)
        else {
            return;
        };
        let Some(broker) = self.brokers.get_mut(usize::from(index)) else {
            return;
        };
        let listed = members
            .iter()
            .filter(|id| ***id == *self.identity.client_id)
            .count();
        if listed == 0 {
            self.member_query.times_unlisted = self.member_query.times_unlisted.saturating_add(1);
            if self.member_query.times_unlisted == 3 {
                effects.report(Event::NotListed {
                    broker: &broker.name,
                });
            }
            self.member_query.exchange.pace.fail(now);
            return self.handle_heartbeat_wanted(index);
        }
        self.member_query.times_unlisted = 0;
        self.member_query.exchange.pace.succeed(0);
        let has_changed = !members
            .iter()
            .map(|id| &**id)
            .eq(broker.members.iter().map(|id| &**id));
        if has_changed && listed > 1 {
            effects.report(Event::ListedTwice {
                broker: &broker.name,
            });
        }
        let former = core::mem::replace(&mut broker.members, members);
        if has_changed {
            self.compare_soon(now);
            self.clear_fences_of_departed(index, &former, effects);
        }
        for topic in 0..self.topics.len() {
            if self
                .topics
                .get(topic)
                .is_some_and(|topic| topic.awaits_rebalance() && topic.route.has_broker(index))
            {
                self.rebalance(topic as u16, Some(index), effects);
            }
        }
    }

    /// Takes our share by the member list of `lister`, or every queue if there is none.
    fn rebalance(&mut self, index: u16, lister: Option<u16>, effects: &mut impl Effects) {
        let Some(topic) = self.topics.get(usize::from(index)) else {
            return;
        };
        let queues = RoutedQueues {
            topic,
            brokers: &self.brokers,
        };
        let members = lister
            .and_then(|broker| self.brokers.get(usize::from(broker)))
            .map(|broker| &*broker.members);
        let own_id = &*self.identity.client_id;
        let mut is_full = false;
        self.slots.begin_share(index);
        let mut take = |position: usize| {
            if let Some((broker, id)) = u32::try_from(position)
                .ok()
                .and_then(|at| topic.route.locate(at))
            {
                is_full |= self
                    .slots
                    .add_to_share(QueueKey {
                        topic: index,
                        broker,
                        id,
                    })
                    .is_err();
            }
        };
        let allocated = match members.filter(|_| queues.len() > 0) {
            None => {
                (0..queues.len()).for_each(take);
                Ok(())
            }
            Some(members) => (0..)
                .zip(members)
                .filter(|(_, id)| ***id == *own_id)
                .try_for_each(|(place, _)| {
                    effects.allocate(
                        &Share::new(&self.identity.group, &queues, &Listed::<S>(members), place),
                        &mut take,
                    )
                }),
        };
        match allocated {
            Ok(()) => self.slots.end_share(index),
            Err(error) => effects.report(Event::AllocationFailed {
                topic: &topic.name,
                error,
            }),
        }
        let others = || members.into_iter().flatten().filter(|id| ***id != *own_id);
        let others = OtherMembers {
            fenced: others().any(|id| honours_fences(id)),
            unfenced: others().any(|id| !honours_fences(id)),
        };
        // Queues that are on their way out will make room, and then the share is taken again.
        if is_full && !self.slots.expect_room() {
            effects.report(Event::Full {
                topic: &topic.name,
                table: Table::Queues,
            });
        }
        if let Some(topic) = self.topics.get_mut(usize::from(index)) {
            topic.others = Some(others);
            topic.needs_rebalance = lister.is_some() && self.member_query.is_outdated;
        }
    }

    /// A dead member's fences would last 60 s. Unlocking compares only the id, so we can lift them.
    /// Lists of different brokers are never compared: one may just be behind.
    fn clear_fences_of_departed(
        &self,
        lister: u16,
        former: &[S::Name],
        effects: &mut impl Effects,
    ) {
        let Some(lister) = self.brokers.get(usize::from(lister)) else {
            return;
        };
        if self.settings.exclusion() != Exclusion::Fence {
            return;
        }
        let has_left = |id: &&S::Name| {
            honours_fences(id) && lister.members.iter().all(|member| **member != ***id)
        };
        for client_id in former.iter().filter(has_left) {
            for topic in self.topics.iter() {
                for leg in topic.route.legs.iter() {
                    let (Some((broker, _)), Some(address)) =
                        (self.broker(leg.broker), self.address(leg.broker, MASTER))
                    else {
                        continue;
                    };
                    for first in (0..leg.queues).step_by(FENCES_PER_UNLOCK as usize) {
                        let (group, queue_ids) = (
                            &*self.identity.retry_topic,
                            (first, FENCES_PER_UNLOCK.min(leg.queues - first)),
                        );
                        let request = Request::Unlock {
                            group,
                            client_id,
                            topic: &topic.name,
                            broker,
                            queue_ids,
                        };
                        // A fence that stays costs the next owner a bounded wait, and nothing else.
                        let _ =
                            effects.send(Peer::Broker(leg.broker, MASTER), address, None, &request);
                    }
                }
            }
        }
    }
}
