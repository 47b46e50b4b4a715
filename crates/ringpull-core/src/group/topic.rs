//! One subscription: its filter, and a proposed one that a broker has yet to accept.
//!
//! ```text
//! Proposed ─ its first filter needs no verdict, or is accepted → Announced → Ended
//! ```

use super::access::State as AccessState;
use super::last::StartAtEnd;
use super::topic_route::TopicRoute;
use crate::assignment::OtherMembers;
use crate::call::Millis;
use crate::storage::{Full, List};
use crate::tables::Storage;
use crate::text::Text;
use crate::wire::Subscription;

struct Filter<S: Storage> {
    expression: S::Name,
    is_sql: bool,
    /// A broker keeps the subscription with the greatest version.
    version: i64,
}

impl<S: Storage> Filter<S> {
    fn of(subscription: Subscription<'_>) -> Result<Self, Full> {
        Ok(Self {
            expression: S::Name::try_concat(&[subscription.expression])?,
            is_sql: subscription.sql,
            version: subscription.version,
        })
    }

    fn on<'a>(&'a self, topic: &'a str) -> Subscription<'a> {
        Subscription {
            topic,
            expression: &self.expression,
            sql: S::IS_HOST && self.is_sql,
            version: self.version,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Heartbeats do not carry it yet.
    Proposed,
    Announced,
    /// The entry stays while machines remember its queues.
    Ended,
}

/// A topic that is, or lately was, subscribed to.
pub(super) struct Topic<S: Storage> {
    name: S::Name,
    state: State,
    filter: Filter<S>,
    /// At most one: an SQL92 filter that no broker has accepted yet, and when one is next asked. A broker
    /// would keep it from a heartbeat even if it does not parse, and then refuse Java members' pulls.
    proposal: S::OnHost<(Filter<S>, Millis)>,
    /// Whoever waited for the brokers' checks need wait no longer.
    is_settled: bool,
    needs_rebalance: bool,
    /// The other members, once a broker has listed them.
    others: Option<OtherMembers>,
    pub(super) route: TopicRoute<S>,
    pub(super) start: StartAtEnd<S>,
}

impl<S: Storage> Topic<S> {
    /// Call [`Topic::set_filter`] next.
    pub(super) fn new(subscription: Subscription<'_>, start: StartAtEnd<S>) -> Result<Self, Full> {
        Ok(Self {
            name: S::Name::try_concat(&[subscription.topic])?,
            state: State::Proposed,
            filter: Filter::of(subscription)?,
            proposal: Default::default(),
            is_settled: false,
            needs_rebalance: true,
            others: None,
            route: TopicRoute::default(),
            start,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn subscription(&self) -> Subscription<'_> {
        self.filter.on(&self.name)
    }

    /// The filter that waits for a verdict, and when to ask for one.
    pub(super) fn proposal(&self) -> Option<(Subscription<'_>, Millis)> {
        let (filter, due) = self.proposal.first().filter(|_| S::IS_HOST)?;
        Some((filter.on(&self.name), *due))
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.state != State::Ended
    }

    pub(super) fn is_announced(&self) -> bool {
        self.state == State::Announced
    }

    pub(super) fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Whether some broker lets us read it.
    pub(super) fn is_readable(&self) -> bool {
        self.is_announced() && self.route.any_judge(AccessState::Allowed)
    }

    /// Whether it is readable, and nothing about it is refused or waits for a verdict.
    pub(super) fn is_accepted(&self) -> bool {
        self.is_readable()
            && !self.route.any_judge(AccessState::Refused)
            && self.proposal().is_none()
    }

    pub(super) fn awaits_rebalance(&self) -> bool {
        self.needs_rebalance && self.is_subscribed() && self.route.is_known()
    }

    pub(super) fn others(&self) -> Option<OtherMembers> {
        self.others
    }

    /// Tags take effect at once, and SQL92 is proposed. Returns whether the filter in force changed.
    pub(super) fn set_filter(&mut self, wanted: Subscription<'_>) -> Result<bool, Full> {
        let (filter, ours) = (Filter::of(wanted)?, self.subscription());
        let is_same =
            self.is_announced() && (ours.expression, ours.sql) == (wanted.expression, wanted.sql);
        self.withdraw_proposal();
        if is_same {
            return Ok(false);
        } else if S::IS_HOST && wanted.sql {
            self.is_settled = false;
            return self.proposal.try_push((filter, 0)).map(|()| false);
        }
        (self.filter, self.state) = (filter, State::Announced);
        Ok(true)
    }

    /// Returns whether there was one.
    pub(super) fn accept_proposal(&mut self) -> bool {
        let has_one = self.proposal().is_some();
        if has_one {
            (self.filter, self.state) = (self.proposal.remove(0).0, State::Announced);
        }
        has_one
    }

    pub(super) fn postpone_proposal(&mut self, until: Millis) {
        self.proposal.iter_mut().for_each(|(_, due)| *due = until);
    }

    pub(super) fn withdraw_proposal(&mut self) {
        self.proposal.truncate(0);
    }

    pub(super) fn settle(&mut self) {
        self.is_settled = true;
    }

    pub(super) fn request_rebalance(&mut self) {
        self.needs_rebalance = true;
    }

    /// `is_outdated` if the member list may have changed again since.
    pub(super) fn rebalanced(&mut self, others: OtherMembers, is_outdated: bool) {
        (self.others, self.needs_rebalance) = (Some(others), is_outdated);
    }

    pub(super) fn end(&mut self) {
        self.state = State::Ended;
        self.start.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::Host;

    fn filter(expression: &str) -> Subscription<'_> {
        Subscription {
            topic: "T",
            expression,
            sql: expression.contains('>'),
            version: 0,
        }
    }

    #[test]
    fn sql_serves_only_once_it_is_accepted() {
        let mut topic = Topic::<Host>::new(filter("a > 1"), StartAtEnd::default()).unwrap();
        assert_eq!(topic.set_filter(filter("a > 1")), Ok(false));
        assert!(!topic.is_announced() && topic.accept_proposal() && topic.is_announced());

        assert_eq!(topic.set_filter(filter("a > 2")), Ok(false));
        assert_eq!(topic.subscription(), filter("a > 1"));
        assert_eq!(topic.proposal(), Some((filter("a > 2"), 0)));

        assert_eq!(topic.set_filter(filter("paid")), Ok(true));
        assert!(!topic.accept_proposal() && topic.subscription() == filter("paid"));
        assert_eq!(topic.set_filter(filter("paid")), Ok(false));
    }
}
