//! Which queue an attempt goes to, given the health of its broker and of the topic there.

use super::health::Master;
use super::topic::{Part, Topic};
use crate::call::{Millis, NEVER};
use crate::cluster::Brokers;
use crate::tables::Storage;

pub(super) type Masters<S> = Brokers<S, Master, ()>;

pub(super) fn is_avoided<S: Storage>(part: &Part, masters: &Masters<S>, now: Millis) -> bool {
    let broker = masters.get(part.broker);
    part.health.is_avoided(now) || broker.is_none_or(|it| it.state.health.is_avoided(now))
}

/// When a message that has no other place may go to this one.
pub(super) fn not_before<S: Storage>(part: &Part, masters: &Masters<S>) -> Millis {
    let broker = masters.get(part.broker);
    let rests_until = broker.map_or(NEVER, |it| it.state.health.not_before());
    rests_until.max(part.health.not_before())
}

/// The next queue in turn on a broker that works and has room. Failing that, on one that works, and
/// then on the one whose rest ends first.
pub(super) fn in_turn<'t, S: Storage>(
    topic: &'t Topic<S>,
    masters: &Masters<S>,
    now: Millis,
) -> Option<(&'t Part, u32)> {
    let works = |part: &Part| !is_avoided(part, masters, now);
    let has_room = |part: &Part| {
        let broker = masters.get(part.broker);
        !S::IS_HOST || broker.is_some_and(|it| it.state.load.has_room())
    };
    let soonest = || {
        let parts = topic.parts().iter();
        let broker = parts.min_by_key(|part| not_before(part, masters))?.broker;
        topic.queue_in_turn(&|part| part.broker == broker)
    };
    (topic.queue_in_turn(&|part| works(part) && has_room(part)))
        .or_else(|| topic.queue_in_turn(&works))
        .or_else(soonest)
}

/// What stands for the broker in the names of a part's queues.
pub(super) fn broker_name<'a, S: Storage>(
    topic: &'a Topic<S>,
    masters: &'a Masters<S>,
    broker: u16,
) -> Option<&'a str> {
    (topic.logical_broker()).or_else(|| Some(masters.get(broker)?.name()))
}

/// The queue with this name, if it is writable.
pub(super) fn named<'t, S: Storage>(
    topic: &'t Topic<S>,
    masters: &Masters<S>,
    broker: &str,
    id: u32,
) -> Option<(&'t Part, u32)> {
    let has_it = |part: &&Part| {
        part.ids.contains(&id) && broker_name(topic, masters, part.broker) == Some(broker)
    };
    topic.parts().iter().find(has_it).map(|part| (part, id))
}
