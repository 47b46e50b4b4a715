//! Running the allocation strategy on one topic.

use super::effects::{Effects, Event, Table};
use super::heartbeat::Brokers;
use super::slots::Slots;
use super::topic::Topic;
use crate::allocation::{Members, Queue, Queues, Share};
use crate::assignment::{Identity, OtherMembers, honours_fences};
use crate::tables::Storage;

/// A topic's queues in allocation order.
struct RoutedQueues<'a, S: Storage>(&'a Topic<S>, &'a Brokers<S>);

impl<S: Storage> Queues for RoutedQueues<'_, S> {
    fn len(&self) -> usize {
        self.0.route.len() as usize
    }

    fn get(&self, index: usize) -> Option<Queue<'_>> {
        let (broker, id, _) = self.0.route.locate(index.try_into().ok()?)?;
        let broker = self.0.route.broker_name(self.1, broker)?;
        Some(Queue::new(self.0.name(), broker, id))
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

/// Takes our share of a topic among `members`, or every queue if there are none. An id that is listed
/// twice takes both shares. Returns who else is listed.
pub(super) fn take<S: Storage>(
    (index, topic): (u16, &Topic<S>),
    (identity, members): (&Identity<S::Name>, &[S::Name]),
    brokers: &Brokers<S>,
    slots: &mut Slots<S>,
    effects: &mut impl Effects,
) -> OtherMembers {
    let queues = RoutedQueues(topic, brokers);
    let (mut others, mut is_full, mut allocated) = (OtherMembers::default(), false, Ok(()));
    slots.begin_share(index);
    let mut take = |position: usize| {
        if let Some((broker, id, _)) = u32::try_from(position)
            .ok()
            .and_then(|at| topic.route.locate(at))
        {
            let key = topic.route.key(index, broker, id);
            is_full |= slots.add_to_share(key).is_err();
        }
    };
    if members.is_empty() {
        (0..queues.len()).for_each(&mut take);
    }
    for (place, id) in members.iter().enumerate() {
        if **id != *identity.client_id {
            let honours = honours_fences(id);
            others.fenced |= honours;
            others.unfenced |= !honours;
        } else if queues.len() > 0 && allocated.is_ok() {
            let members = Listed::<S>(members);
            allocated = effects.allocate(
                &Share::new(&identity.group, &queues, &members, place),
                &mut take,
            );
        }
    }
    let topic = topic.name();
    match allocated {
        Ok(()) => slots.end_share(index),
        Err(error) => effects.report(Event::AllocationFailed { topic, error }),
    }
    // Queues that are on their way out will make room, and then the share is taken again.
    if is_full && !slots.expect_room() {
        effects.report(Event::Full {
            topic,
            table: Table::Queues,
        });
    }
    others
}
