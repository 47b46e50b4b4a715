//! What stands in the group's way at present. Events only tell when such a thing begins.

use super::Group;
use crate::tables::Storage;

/// A standing condition that keeps messages from this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem<'a> {
    /// Every name server failed when it was last asked.
    NoNameServer,
    /// No name server knows the topic.
    TopicMissing(&'a str),
    /// A broker has refused the subscription to the topic or a new filter, or has yet to accept it.
    NotAccepted(&'a str),
    /// The last heartbeat to every replica of the broker failed.
    NotJoined(&'a str),
}

impl<S: Storage> Group<S> {
    /// The conditions that stand now.
    pub fn problems(&self) -> impl Iterator<Item = Problem<'_>> {
        let topics = self
            .topics
            .iter()
            .filter(|topic| topic.is_subscribed && *topic.name != *self.identity.retry_topic)
            .filter_map(
                |topic| match topic.route.is_missing && !topic.route.is_known {
                    true => Some(Problem::TopicMissing(&topic.name)),
                    false => (!topic.is_accepted()).then(|| Problem::NotAccepted(&topic.name)),
                },
            );
        let brokers = self
            .brokers
            .iter()
            .filter(|broker| !broker.is_retired() && broker.is_unreachable())
            .map(|broker| Problem::NotJoined(&broker.name));
        let name_servers = self.lookup.is_cut_off().then_some(Problem::NoNameServer);
        name_servers.into_iter().chain(topics).chain(brokers)
    }
}
