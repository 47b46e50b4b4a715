//! One topic's last good route, and when to ask for it again.
//!
//! ```text
//! Unknown → Missing → Known ⇄ Vanished
//!    └─────────────────↑
//! ```

use super::access::{Access, State as AccessState};
use super::heartbeat::Brokers;
use crate::assignment::QueueKey;
use crate::call::{Millis, on_grid};
use crate::cluster::Mapping;
use crate::storage::List;
use crate::tables::Storage;

/// While the route or one of its brokers is in trouble.
const REFRESH_MS: Millis = 3000;
/// While a topic does not exist. A member that starts at its end allows this long for others to find it.
pub(super) const MISSING_REFRESH_MS: Millis = 1000;

/// How soon a route is asked for again. Nothing announces that a broker has moved or a topic has grown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attention {
    /// It watches a broker that does not answer or has no master, and may come back elsewhere.
    Troubled,
    /// It is the route by which we would learn that one of its brokers has moved.
    Watching,
    /// Another topic's route shows its brokers. Members must still agree on its queues before a
    /// fence is waited out.
    Covered,
    /// The same for the retry topic, whose queues hardly ever change.
    CoveredRetry,
}

impl Attention {
    fn interval_ms(self) -> Millis {
        match self {
            Self::Troubled => REFRESH_MS,
            Self::Watching => 4000,
            Self::Covered => 10_000,
            Self::CoveredRetry => 30_000,
        }
    }
}

/// A broker's readable queues of one topic.
#[derive(Clone, Copy)]
pub(super) struct BrokerQueues {
    pub(super) broker: u16,
    pub(super) queues: u32,
    pub(super) access: Access,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Unknown,
    /// No name server knows the topic, and none has.
    Missing,
    Known,
    /// They knew it, and do so no longer. They may have restarted, so its route stays in use.
    Vanished,
}

pub(super) struct TopicRoute<S: Storage> {
    state: State,
    /// In the order of the brokers' names, which is that of allocation.
    brokers: S::Brokers<BrokerQueues>,
    /// One item if the topic is static. Its leaders are indexes in the group's table of brokers.
    mapping: S::OnHost<Mapping<S>>,
    due: Millis,
    /// How many rounds of questions in a row have brought no route.
    misses: u8,
    /// The most queues that it has had. With fewer, a broker is away and may be back at any time.
    widest: u16,
    /// A broker has just been given the topic, and the next route may be older than that.
    expects_growth: bool,
}

impl<S: Storage> Default for TopicRoute<S> {
    fn default() -> Self {
        Self {
            state: State::Unknown,
            brokers: Default::default(),
            mapping: Default::default(),
            due: 0,
            misses: 0,
            widest: 0,
            expects_growth: false,
        }
    }
}

impl<S: Storage> TopicRoute<S> {
    pub(super) fn state(&self) -> State {
        self.state
    }

    pub(super) fn is_known(&self) -> bool {
        matches!(self.state, State::Known | State::Vanished)
    }

    pub(super) fn is_static(&self) -> bool {
        !self.mapping.is_empty()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.misses > 0
    }

    pub(super) fn due(&self) -> Millis {
        self.due
    }

    pub(super) fn brokers(&self) -> &[BrokerQueues] {
        &self.brokers
    }

    pub(super) fn on(&self, broker: u16) -> Option<&BrokerQueues> {
        self.brokers.iter().find(|part| part.broker == broker)
    }

    pub(super) fn access_mut(&mut self, broker: u16) -> Option<&mut Access> {
        let part = self.brokers.iter_mut().find(|part| part.broker == broker)?;
        Some(&mut part.access)
    }

    /// The brokers whose word on access counts. One on which the topic is write-only would refuse what
    /// the others allow.
    pub(super) fn judges(&self) -> impl Iterator<Item = &BrokerQueues> {
        let is_unreadable = self.len() == 0;
        self.brokers
            .iter()
            .filter(move |part| part.queues > 0 || is_unreadable)
    }

    pub(super) fn any_judge(&self, state: AccessState) -> bool {
        self.judges().any(|part| part.access.state() == state)
    }

    /// How many queues the topic has.
    pub(super) fn len(&self) -> u32 {
        match self.mapping.first() {
            Some(mapping) => mapping.leaders.len() as u32,
            None => self.brokers.iter().map(|part| part.queues).sum(),
        }
    }

    /// The broker and id of the queue at `position`, and how many queues that broker has from it on.
    pub(super) fn locate(&self, position: u32) -> Option<(u16, u32, u32)> {
        if let Some(mapping) = self.mapping.first() {
            // A broker that does not lead the queue refuses it, which shows the trouble as a stall.
            let any = self.brokers.first().map(|part| part.broker);
            let leader = mapping.leaders.get(position as usize)?.or(any)?;
            return Some((leader, position, 1));
        }
        let mut id = position;
        for part in self.brokers.iter() {
            match id.checked_sub(part.queues) {
                Some(rest) => id = rest,
                None => return Some((part.broker, id, part.queues - id)),
            }
        }
        None
    }

    /// The key under which a slot holds the queue with this id on this broker.
    pub(super) fn key(&self, topic: u16, broker: u16, id: u32) -> QueueKey {
        let key = QueueKey { topic, broker, id };
        if self.is_static() { key.logical() } else { key }
    }

    /// The broker to which the requests about a slot's queue go.
    pub(super) fn host_of(&self, key: QueueKey) -> Option<u16> {
        match self.is_static() && key == key.logical() {
            true => Some(self.locate(key.id)?.0),
            false => Some(key.broker),
        }
    }

    /// What stands for `broker` in the names of the topic's queues.
    pub(super) fn broker_name<'a>(
        &'a self,
        brokers: &'a Brokers<S>,
        broker: u16,
    ) -> Option<&'a str> {
        match self.mapping.first() {
            Some(mapping) => Some(&mapping.broker_name),
            None => Some(brokers.get(broker)?.name()),
        }
    }

    /// Takes the mapping of the route whose brokers are `parts`, and returns whether the queues or their
    /// leaders differ. A queue that nobody leads stays with its last leader.
    pub(super) fn remap(
        &mut self,
        mut mapping: Option<Mapping<S>>,
        parts: &[BrokerQueues],
    ) -> bool {
        let former = self.mapping.first().map(|it| &*it.leaders);
        let leaders = mapping.iter_mut().flat_map(|it| it.leaders.iter_mut());
        for (id, leader) in leaders.enumerate() {
            let listed = leader.and_then(|place| parts.get(usize::from(place)));
            *leader = (listed.map(|part| part.broker)).or_else(|| *former?.get(id)?);
        }
        let has_changed = former != mapping.as_ref().map(|it| &*it.leaders);
        self.mapping.truncate(0);
        if let Some(mapping) = mapping {
            let is_kept = self.mapping.try_push(mapping).is_ok();
            debug_assert!(is_kept, "only a host reads a mapping");
        }
        has_changed
    }

    /// Asks again soon, since the route is about to change.
    pub(super) fn hasten(&mut self, now: Millis) {
        (self.due, self.misses) = (self.due.min(now + 50), 0);
    }

    /// Asks soon, and on a host once more, since a question may have been under way already.
    pub(super) fn expect_growth(&mut self, now: Millis) {
        self.hasten(now);
        self.expects_growth |= S::IS_HOST;
    }

    /// A round of questions brought no route that can be used. Returns whether the state changed.
    pub(super) fn missed(&mut self, is_unknown: bool, now: Millis) -> bool {
        let former = self.state;
        if is_unknown {
            self.state = if self.is_known() {
                State::Vanished
            } else {
                State::Missing
            };
        }
        let longest = if self.state == State::Missing {
            MISSING_REFRESH_MS
        } else {
            REFRESH_MS
        };
        self.due = now + (100 << self.misses.min(5)).min(longest);
        self.misses = self.misses.saturating_add(1);
        self.state != former
    }

    /// Takes a route, keeping what its brokers have said. Returns whether its queues differ.
    pub(super) fn replace(
        &mut self,
        mut brokers: S::Brokers<BrokerQueues>,
        attention: Attention,
        now: Millis,
    ) -> bool {
        let mut is_same = self.is_known() && self.brokers.len() == brokers.len();
        for part in brokers.iter_mut() {
            let known = self.on(part.broker);
            is_same &= known.is_some_and(|known| known.queues == part.queues);
            part.access = known.map_or(part.access, |known| known.access);
            if self.state == State::Vanished && part.access.due() != crate::call::NEVER {
                part.access.recheck();
            }
        }
        (self.state, self.brokers, self.misses) = (State::Known, brokers, 0);
        // A route has at most `MAX_QUEUES`.
        let queues = self.len() as u16;
        self.widest = self.widest.max(queues);
        self.due = on_grid(now, 1000)
            + match queues < self.widest {
                true => REFRESH_MS,
                // Only its own route shows that a queue has moved.
                false if self.is_static() => REFRESH_MS,
                false => attention.interval_ms(),
            };
        if S::IS_HOST && core::mem::take(&mut self.expects_growth) {
            self.hasten(now);
        }
        !is_same
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::tables::Host;

    /// A route with so many queues on brokers 0, 1 and so on.
    pub(in crate::group) fn route(queues: &[u32]) -> TopicRoute<Host> {
        let mut route = TopicRoute::default();
        assert!(route.replace(brokers(queues), Attention::Covered, 0));
        route
    }

    fn brokers(queues: &[u32]) -> Vec<BrokerQueues> {
        let part = |(broker, &queues)| BrokerQueues {
            broker,
            queues,
            access: Access::default(),
        };
        (0..).zip(queues).map(part).collect()
    }

    #[test]
    fn a_route_outlives_the_name_servers_memory_of_it() {
        let mut missing = TopicRoute::<Host>::default();
        assert!(!missing.missed(false, 0) && missing.missed(true, 0));
        assert_eq!(missing.state(), State::Missing);

        let mut route = route(&[2, 0, 3]);
        assert!(route.missed(true, 0) && !route.missed(true, 0));
        assert_eq!((route.state(), route.len()), (State::Vanished, 5));
        assert_eq!((route.locate(2), route.locate(5)), (Some((2, 0, 3)), None));
        assert!(!route.replace(brokers(&[2, 0, 3]), Attention::Covered, 0));
        assert_eq!((route.state(), route.due()), (State::Known, 10_000));
    }

    #[test]
    fn a_route_that_has_lost_queues_is_asked_for_soon_until_they_are_back() {
        let mut route = route(&[2, 3]);
        for (queues, due) in [(&[2][..], REFRESH_MS), (&[2, 3], 10_000)] {
            assert!(route.replace(brokers(queues), Attention::Covered, 0));
            assert_eq!(route.due(), due);
        }
    }
}
