//! Shares each broker's link and the free memory out among a loop's queues.
//!
//! A pull for a backlog is sent only if its reply fits the link's window and the memory that is
//! neither used nor promised. A queue that cannot have even one pull waits in its broker's line, and
//! while any does, no queue of that broker gets a further one.

use std::collections::VecDeque;

use ringpull_core::unstable::Millis;
use ringpull_core::unstable::pull::{Allowance, LoadLimits};

use super::dues;
use super::flow::Outlook;
use crate::memory::budget::Budget;

/// The pulls that a loop aims to have in flight over all queues with a backlog, and for one.
const LOOP_DEPTH: usize = 128;
const QUEUE_DEPTH: usize = 16;
/// However narrow the window, one reply is asked for while another arrives, so that the link is
/// never idle for a round trip.
const LEAST_LINK_DEPTH: usize = 2;
/// A larger reply has left the CPU's cache by the time that it is checked and handled.
pub(super) const REPLY_BYTES: usize = 256 * 1024;
/// With hundreds of queues behind, commits would otherwise rival pulls in number.
const COMMITS_PER_MS: usize = 2;
/// A reply that fits only alone waits this long for other loops, which may never pause.
const OTHER_LOOPS_PATIENCE_MS: Millis = 30_000;

/// What one reply needs, or several.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub(super) on_wire: usize,
    pub(super) in_memory: usize,
}

/// How a queue stands when it asks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub(super) slot: u16,
    pub(super) broker: u16,
    /// Its next pull will be answered at once, and not be parked.
    pub(super) is_behind: bool,
    /// Its pulls of that kind in flight, and its replies that came before their turn.
    pub(super) pulls: usize,
    pub(super) early_replies: usize,
    /// The memory that it holds.
    pub(super) bytes: usize,
    /// It has dropped what it fetched for lack of memory, and would drop it again.
    pub(super) has_given_back: bool,
    /// What its next reply is likely to need, if it has had one.
    pub(super) reply: Option<Size>,
}

/// What a queue adds to the sums.
#[derive(Clone, Copy, Default)]
struct Claim {
    broker: u16,
    pulls: usize,
    size: Size,
    /// See [`dues::load`].
    load: usize,
    is_backlogged: bool,
    is_in_line: bool,
    /// The memory that its next reply is expected to need.
    next_bytes: usize,
}

struct BrokerShare {
    outlook: Outlook,
    /// The pulls in flight, and what they are expected to bring.
    pulls: usize,
    size: Size,
    load: usize,
    /// What is expected of a queue that has not had a reply yet.
    first_reply_bytes: usize,
    line: VecDeque<u16>,
}

impl BrokerShare {
    /// How many more replies of this size may be asked for.
    fn link_room(&self, on_wire: usize) -> usize {
        let bytes = self.outlook.window.saturating_sub(self.size.on_wire);
        let least = LEAST_LINK_DEPTH.saturating_sub(self.pulls);
        let by_proxy = match self.outlook.is_proxy {
            true => (dues::CAPACITY_BYTES.saturating_sub(self.load)).div_ceil(dues::load(on_wire)),
            false => usize::MAX,
        };
        (bytes.div_ceil(on_wire.max(1)).min(by_proxy)).max(least.max(self.outlook.is_idle.into()))
    }

    fn promised(&self) -> usize {
        if self.outlook.is_silent {
            0
        } else {
            self.size.in_memory
        }
    }

    fn reply_of(&self, demand: &Demand, largest_bytes: usize) -> Size {
        let reply = demand.reply.unwrap_or(Size {
            on_wire: self.first_reply_bytes,
            in_memory: self.first_reply_bytes,
        });
        Size {
            in_memory: reply.in_memory.max(largest_bytes),
            ..reply
        }
    }
}

#[derive(Default)]
pub(super) struct Admission {
    /// By slot, and by the broker's index.
    claims: Vec<Claim>,
    brokers: Vec<BrokerShare>,
    /// The memory kept for this loop's pulls, what the budget was last told of that, and what is kept
    /// for other loops'.
    promised: usize,
    published: usize,
    promised_elsewhere: usize,
    /// The largest recent reply, if it took a good part of the budget. Any next one may be as large,
    /// and a wrong guess would have it dropped.
    largest_bytes: usize,
    backlogged: usize,
    pulls: usize,
    in_line: usize,
    /// The queue whose turn has come, and the broker whose line is served next.
    served: Option<u16>,
    next_line: usize,
    /// Since when the queue whose turn it is has waited for memory, which no other may take first.
    lacks_memory_since: Option<Millis>,
    now: Millis,
}

impl Admission {
    /// How many queues have more to fetch, and nothing that stops them.
    pub(super) fn backlogged(&self) -> usize {
        self.backlogged
    }

    /// How many pulls are on their way for backlogs.
    pub(super) fn pulls_in_flight(&self) -> usize {
        self.pulls
    }

    pub(super) fn has_line(&self) -> bool {
        self.in_line > 0
    }

    /// Takes how the links stand, before the queues are polled.
    pub(super) fn observe(&mut self, now: Millis, outlook_of: impl Fn(u16) -> Outlook) {
        self.now = now;
        for (broker, share) in (0..).zip(&mut self.brokers) {
            share.outlook = outlook_of(broker);
        }
        self.promised = self.brokers.iter().map(BrokerShare::promised).sum();
    }

    /// Tells the other loops what is promised here, and learns what is there.
    pub(super) fn publish(&mut self, budget: &Budget) {
        self.promised_elsewhere = budget.promise(self.published, self.promised);
        self.published = self.promised;
    }

    /// A queue's first pull has brought this many bytes, which says something of its neighbours'.
    pub(super) fn note_first_reply(&mut self, broker: u16, bytes: usize) {
        let share = self.share(broker);
        share.first_reply_bytes = bytes.max(share.first_reply_bytes / 8 * 7);
    }

    /// A reply has brought this many bytes of records.
    pub(super) fn note_records(&mut self, bytes: usize, budget: &Budget) {
        let large = if bytes > budget.slack() {
            bytes + bytes / 4
        } else {
            0
        };
        self.largest_bytes = large.max(self.largest_bytes / 16 * 15);
    }

    /// A queue whose turn in line has come. It must be polled next.
    pub(super) fn next_in_line(&mut self, budget: &Budget) -> Option<u16> {
        self.served = None;
        let since = self.lacks_memory_since.take().unwrap_or(self.now);
        if self.in_line == 0 {
            return None;
        }
        let count = self.brokers.len();
        let is_ready = |share: &BrokerShare| !share.line.is_empty() && share.link_room(1) > 0;
        let mut order = (0..count).map(|step| (self.next_line + step) % count);
        let broker = order.find(|&broker| is_ready(&self.brokers[broker]))?;
        let slot = *self.brokers[broker].line.front()?;
        let is_overdue = self.now >= since + OTHER_LOOPS_PATIENCE_MS && self.promised == 0;
        let bytes = if is_overdue {
            0
        } else {
            self.claims[usize::from(slot)].next_bytes
        };
        if !self.fits(0, bytes, budget) {
            self.lacks_memory_since = Some(since);
            return None;
        }
        self.brokers[broker].line.pop_front();
        self.claims[usize::from(slot)].is_in_line = false;
        (self.served, self.next_line) = (Some(slot), broker + 1);
        self.in_line -= 1;
        Some(slot)
    }

    pub(super) fn allowance(&mut self, demand: &Demand, budget: &Budget) -> Allowance {
        let is_served = self.served.take() == Some(demand.slot);
        let largest_bytes = self.largest_bytes;
        let reply = self.share(demand.broker).reply_of(demand, largest_bytes);
        let own = demand.bytes + demand.pulls * reply.in_memory;
        let (fits, is_spent) = (
            self.fits(own, reply.in_memory, budget),
            budget.headroom() == 0,
        );
        let fits =
            fits && (!demand.has_given_back || self.memory_room(own, budget) > reply.in_memory);
        let share = &self.brokers[usize::from(demand.broker)];
        let (link, others_wait) = (
            share.link_room(reply.on_wire),
            !share.line.is_empty() || self.lacks_memory_since.is_some(),
        );
        let asked = demand.pulls + demand.early_replies;
        // A hole before the replies that came early is filled at once, or they would be held in vain.
        let needs_turn = asked == 0 && (demand.is_behind || is_spent);
        if own > 0 && (is_spent || (asked == 0 && !fits)) {
            return Allowance::NoMemory;
        } else if needs_turn && !is_served && (!fits || link == 0 || others_wait) {
            self.join_line(demand);
            return if is_spent {
                Allowance::NoMemory
            } else {
                Allowance::Wait
            };
        }
        let sharers = self.backlogged.max(1);
        let by_memory = self.memory_room(own.max(1), budget) / reply.in_memory.max(1);
        let more = if others_wait { 0 } else { link.min(by_memory) };
        let deepest =
            (LOOP_DEPTH.min(budget.slack() / reply.in_memory.max(1)) / sharers).min(QUEUE_DEPTH);
        Allowance::Pulls((asked + more).min(deepest).max(1) as u8)
    }

    /// The limits for a queue with so many bytes for each offset, and in each record.
    pub(super) fn limits(
        &mut self,
        broker: u16,
        offset_bytes: usize,
        record_bytes: usize,
    ) -> LoadLimits {
        let reply_bytes = REPLY_BYTES.min(self.share(broker).outlook.window / 2);
        LoadLimits {
            pull_batch: (reply_bytes / offset_bytes.max(1)).max(1) as u32,
            commit_interval_ms: (self.backlogged / COMMITS_PER_MS) as u32,
            record_bytes: record_bytes as u32,
        }
    }

    /// Takes the result of a queue's poll: how many pulls it now has in flight.
    pub(super) fn update(&mut self, demand: &Demand, pulls: usize, is_backlogged: bool) {
        let largest_bytes = self.largest_bytes;
        let reply = self.share(demand.broker).reply_of(demand, largest_bytes);
        let former = *self.claim(demand.slot);
        let claim = Claim {
            broker: demand.broker,
            pulls,
            size: Size {
                on_wire: pulls * reply.on_wire,
                in_memory: pulls * reply.in_memory,
            },
            load: pulls * dues::load(reply.on_wire),
            is_backlogged,
            next_bytes: reply.in_memory,
            ..former
        };
        *self.claim(demand.slot) = claim;
        self.count(former, usize::wrapping_sub);
        self.count(claim, usize::wrapping_add);
        self.share(demand.broker).outlook.is_idle &= pulls <= former.pulls;
    }

    /// Adds a claim to the sums, or takes it out.
    fn count(&mut self, claim: Claim, apply: fn(usize, usize) -> usize) {
        let share = self.share(claim.broker);
        share.pulls = apply(share.pulls, claim.pulls);
        share.load = apply(share.load, claim.load);
        share.size.on_wire = apply(share.size.on_wire, claim.size.on_wire);
        share.size.in_memory = apply(share.size.in_memory, claim.size.in_memory);
        if !share.outlook.is_silent {
            self.promised = apply(self.promised, claim.size.in_memory);
        }
        self.pulls = apply(self.pulls, claim.pulls);
        self.backlogged = apply(self.backlogged, claim.is_backlogged.into());
    }

    fn memory_room(&self, own: usize, budget: &Budget) -> usize {
        budget.room_for(own, self.promised + self.promised_elsewhere)
    }

    /// Whether a queue that has `own` bytes may ask for a reply of `bytes`. With nothing else on its
    /// way any room will do, so that no record is too large to ever fit.
    fn fits(&self, own: usize, bytes: usize, budget: &Budget) -> bool {
        let is_alone = self.promised + self.promised_elsewhere == 0;
        self.memory_room(own, budget) > if is_alone { 0 } else { bytes }
    }

    fn join_line(&mut self, demand: &Demand) {
        if !std::mem::replace(&mut self.claim(demand.slot).is_in_line, true) {
            self.share(demand.broker).line.push_back(demand.slot);
            self.in_line += 1;
        }
    }

    fn claim(&mut self, slot: u16) -> &mut Claim {
        if self.claims.len() <= usize::from(slot) {
            self.claims.resize(usize::from(slot) + 1, Claim::default());
        }
        &mut self.claims[usize::from(slot)]
    }

    fn share(&mut self, broker: u16) -> &mut BrokerShare {
        while self.brokers.len() <= usize::from(broker) {
            self.brokers.push(BrokerShare {
                outlook: Outlook::default(),
                pulls: 0,
                size: Size::default(),
                load: 0,
                first_reply_bytes: REPLY_BYTES,
                line: VecDeque::new(),
            });
        }
        &mut self.brokers[usize::from(broker)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Polls a queue that is behind, whose replies have `bytes`. It sends what it may.
    fn poll(admission: &mut Admission, budget: &Budget, slot: u16, bytes: usize) -> Allowance {
        let demand = Demand {
            slot,
            is_behind: true,
            reply: Some(Size {
                on_wire: bytes,
                in_memory: bytes,
            }),
            ..Demand::default()
        };
        admission.update(&demand, 0, true);
        let allowance = admission.allowance(&demand, budget);
        if let Allowance::Pulls(pulls) = allowance {
            admission.update(&demand, pulls.into(), true);
        }
        allowance
    }

    #[test]
    fn queues_take_turns_on_a_full_link() {
        let (mut admission, budget) = (Admission::default(), Budget::new(64 * MIB));
        let first = [0, 2, 1].map(|slot| poll(&mut admission, &budget, slot, MIB));
        assert_eq!(
            first,
            [Allowance::Pulls(2), Allowance::Wait, Allowance::Wait]
        );
        assert_eq!(admission.next_in_line(&budget), None);
        // The replies of queue 0 have come, and it goes to the back.
        assert_eq!(poll(&mut admission, &budget, 0, MIB), Allowance::Wait);
        for slot in [2, 1] {
            assert_eq!(admission.next_in_line(&budget), Some(slot));
            assert_eq!(
                poll(&mut admission, &budget, slot, MIB),
                Allowance::Pulls(1)
            );
        }
        assert_eq!(admission.next_in_line(&budget), None);
    }

    #[test]
    fn no_reply_is_asked_for_that_would_find_no_memory() {
        let (mut admission, budget) = (Admission::default(), Budget::new(4 * MIB));
        let first = [0, 1].map(|slot| poll(&mut admission, &budget, slot, 4 * MIB));
        assert_eq!(first, [Allowance::Pulls(1), Allowance::Wait]);
        budget.adjust(0, 4 * MIB);
        assert_eq!(
            poll(&mut admission, &budget, 0, 4 * MIB),
            Allowance::NoMemory
        );
        assert_eq!(admission.next_in_line(&budget), None);
        budget.adjust(4 * MIB, 0);
        assert_eq!(admission.next_in_line(&budget), Some(1));
    }

    #[test]
    fn a_reply_that_was_given_back_is_not_asked_for_again_until_it_fits() {
        let (mut admission, budget) = (Admission::default(), Budget::new(4 * MIB));
        for (has_given_back, allowance) in
            [(false, Allowance::Pulls(1)), (true, Allowance::NoMemory)]
        {
            let demand = Demand {
                is_behind: true,
                bytes: 1000,
                has_given_back,
                reply: Some(Size {
                    on_wire: 3 * MIB,
                    in_memory: 3 * MIB,
                }),
                ..Demand::default()
            };
            assert_eq!(admission.allowance(&demand, &budget), allowance);
        }
    }

    #[test]
    fn a_silent_broker_keeps_no_memory_from_the_others() {
        let (mut admission, budget) = (Admission::default(), Budget::new(4 * MIB));
        poll(&mut admission, &budget, 0, 4 * MIB);
        assert_eq!(admission.memory_room(0, &budget), 0);
        admission.observe(0, |_| Outlook {
            is_silent: true,
            ..Outlook::default()
        });
        assert_eq!(admission.memory_room(0, &budget), 3 * MIB);
    }
}
