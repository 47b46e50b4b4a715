//! Asking a broker for the group's members, and clearing up after those that have died.

use super::caller::Caller;
use super::effects::{Effects, Event};
use super::heartbeat::{Brokers, MemberList, joined_replica};
use super::topic::Topic;
use crate::assignment::honours_fences;
use crate::call::{Exchange, MASTER, Millis, Peer, Wake};
use crate::tables::Storage;
use crate::wire::{Locks, Request};

/// The broker's notice of a change is best effort.
const REBALANCE_MS: Millis = 10_000;
/// A proxy sends no such notice.
const UNANNOUNCED_REBALANCE_MS: Millis = 1000;
/// Small enough for a small send buffer.
const FENCES_PER_UNLOCK: u32 = 8;

/// What a broker's list of members means for us.
pub(super) enum Listing<S: Storage> {
    /// We are not in it, so the broker needs a heartbeat. Our queues stay as they are.
    Unlisted,
    Same,
    /// It differs from this one, the broker's last.
    Changed(MemberList<S>),
}

/// The one request for a member list in flight.
#[derive(Default)]
pub(super) struct MemberQuery {
    pub(super) exchange: Exchange<Peer>,
    /// The list in flight may predate a change that we have since heard of.
    is_outdated: bool,
    /// Picks another broker after a failure.
    turn: u8,
    next_round: Millis,
    times_unlisted: u8,
}

impl MemberQuery {
    pub(super) fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    pub(super) fn outdate(&mut self) {
        self.is_outdated = true;
    }

    /// The next round begins at once.
    pub(super) fn hasten_round(&mut self) {
        self.next_round = 0;
    }

    /// Whether it is time to rebalance although no change has been announced.
    pub(super) fn is_round_due(&mut self, is_behind_proxy: bool, wake: &mut Wake) -> bool {
        let is_due = self.next_round <= wake.now;
        if is_due {
            self.next_round = wake.now
                + match is_behind_proxy {
                    true => UNANNOUNCED_REBALANCE_MS,
                    false => REBALANCE_MS,
                };
        }
        wake.at(self.next_round);
        is_due
    }

    /// Asks one of the topic's brokers that lists us, unless a request is in flight.
    pub(super) fn poll<S: Storage>(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        topic: &Topic<S>,
        brokers: &Brokers<S>,
        wake: &mut Wake,
    ) {
        let parts = topic.route.brokers();
        let peer = (0..parts.len()).find_map(|step| {
            let broker = parts
                .get((step + usize::from(self.turn)) % parts.len())?
                .broker;
            Some(Peer::Broker(broker, joined_replica(brokers.get(broker)?)?))
        });
        if let Some(peer) = peer.filter(|_| self.exchange.is_ready(wake)) {
            let group = &caller.identity.group;
            self.exchange
                .begin(caller.call(peer, brokers, &Request::Members { group }));
            self.is_outdated = false;
        }
    }

    /// Returns whether this failure begins a run of them.
    pub(super) fn failed(&mut self, now: Millis) -> bool {
        self.exchange.end();
        self.turn = self.turn.wrapping_add(1);
        self.exchange.fail(now)
    }

    /// Takes the list of the broker with this name, and puts it in `known` if we are in it.
    pub(super) fn answered<S: Storage>(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        (broker, known): (&str, &mut MemberList<S>),
        members: MemberList<S>,
    ) -> Listing<S> {
        self.exchange.end();
        let listed = members
            .iter()
            .filter(|id| ***id == *caller.identity.client_id)
            .count();
        if listed == 0 {
            self.times_unlisted = self.times_unlisted.saturating_add(1);
            if self.times_unlisted == 3 {
                caller.effects.report(Event::NotListed { broker });
            }
            self.exchange.fail(caller.now);
            return Listing::Unlisted;
        }
        self.times_unlisted = 0;
        self.exchange.succeed(0);
        if members.len() == known.len() && members.iter().zip(known.iter()).all(|(a, b)| **a == **b)
        {
            return Listing::Same;
        } else if listed > 1 {
            caller.effects.report(Event::ListedTwice { broker });
        }
        Listing::Changed(core::mem::replace(known, members))
    }
}

/// A dead member's fences would last 60 s. Unlocking compares only the id, so we can lift them.
/// `former` and `present` are lists of one broker: another's may just be behind.
pub(super) fn clear_fences_of_departed<S: Storage>(
    caller: &mut Caller<'_, S::Name, impl Effects>,
    (former, present): (&[S::Name], &[S::Name]),
    topics: &[Topic<S>],
    brokers: &Brokers<S>,
) {
    let has_left =
        |id: &&S::Name| honours_fences(id) && present.iter().all(|member| **member != ***id);
    for client_id in former.iter().filter(has_left) {
        for topic in topics {
            let mut position = 0;
            while let Some((broker, first, rest)) = topic.route.locate(position) {
                let (peer, count) = (Peer::Broker(broker, MASTER), rest.min(FENCES_PER_UNLOCK));
                let request = Request::Unlock(Locks {
                    group: &caller.identity.retry_topic,
                    client_id,
                    topic: topic.name(),
                    broker: topic.route.broker_name(brokers, broker).unwrap_or(""),
                    queue_ids: (first, count),
                });
                caller.unlock(peer, brokers, &request);
                position += count;
            }
        }
    }
}
