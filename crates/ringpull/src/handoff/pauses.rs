//! What the user has paused. It is kept by name, so that a pause outlasts any rebalance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};

use ringpull_core::unstable::name::RETRY_PREFIX;

use super::brake::Setting;
use super::reply::Tenure;
use crate::base::queue::MessageQueue;
use crate::base::sync::lock;

/// What one pause covers. Pauses that overlap are ended one by one.
pub(crate) enum Scope {
    All,
    /// Without its namespace.
    Topic(String),
    Queue(MessageQueue),
}

/// Any thread changes it, and thereby sets the brakes of the tenures that loops have shown it.
#[derive(Default)]
pub(crate) struct Pauses(Mutex<Table>);

#[derive(Default)]
struct Table {
    is_all_paused: bool,
    is_closed: bool,
    topics: BTreeSet<String>,
    queues: BTreeSet<MessageQueue>,
    /// How many [`Hold`]s each queue has.
    holds: BTreeMap<MessageQueue, usize>,
    /// Each queue's latest tenure. No message of an earlier one starts.
    tenures: BTreeMap<MessageQueue, Weak<Tenure>>,
    /// At this many tenures, those that are over are cleared out.
    prune_at: usize,
}

impl Pauses {
    /// Sets the brake of a new tenure, now and at every change. An engine must call it before the
    /// tenure's first message is offered.
    pub(crate) fn watch(&self, tenure: &Arc<Tenure>) {
        let table = &mut *lock(&self.0);
        if table.tenures.len() >= table.prune_at {
            table.tenures.retain(|_, it| it.strong_count() > 0);
            table.prune_at = 2 * table.tenures.len();
        }
        (table.tenures).insert(tenure.queue().clone(), Arc::downgrade(tenure));
        tenure.brake().set(table.setting(tenure.queue()));
    }

    pub(crate) fn set(&self, scope: Scope, is_paused: bool) {
        let table = &mut *lock(&self.0);
        match scope {
            Scope::All => table.is_all_paused = is_paused,
            Scope::Topic(topic) if is_paused => _ = table.topics.insert(topic),
            Scope::Topic(topic) => _ = table.topics.remove(&topic),
            Scope::Queue(queue) => {
                match is_paused {
                    true => table.queues.insert(queue.clone()),
                    false => table.queues.remove(&queue),
                };
                return table.apply_to(&queue);
            }
        }
        table.apply_to_all();
    }

    /// Whether any pause of the user's covers the whole of `queue`.
    pub(crate) fn covers(&self, queue: &MessageQueue) -> bool {
        lock(&self.0).covers(queue)
    }

    /// Pauses a queue until the result is dropped, whatever the user resumes meanwhile.
    pub(crate) fn hold(self: &Arc<Self>, queue: &MessageQueue) -> Hold {
        let table = &mut *lock(&self.0);
        *table.holds.entry(queue.clone()).or_default() += 1;
        table.apply_to(queue);
        Hold(Arc::downgrade(self), queue.clone())
    }

    /// The consumer stops: no message starts after this.
    pub(crate) fn close(&self) {
        let table = &mut *lock(&self.0);
        table.is_closed = true;
        table.apply_to_all();
    }
}

impl Table {
    fn covers(&self, queue: &MessageQueue) -> bool {
        self.is_all_paused || self.topics.contains(queue.topic()) || self.queues.contains(queue)
    }

    fn setting(&self, queue: &MessageQueue) -> Setting<'_> {
        if self.is_closed || self.covers(queue) || self.holds.contains_key(queue) {
            Setting::Full
        } else if !self.topics.is_empty() && queue.wire_topic().starts_with(RETRY_PREFIX) {
            Setting::ByTopic(&self.topics)
        } else {
            Setting::Off
        }
    }

    fn apply_to(&self, queue: &MessageQueue) {
        if let Some(tenure) = self.tenures.get(queue).and_then(Weak::upgrade)
            && tenure.brake().set(self.setting(queue))
        {
            tenure.announce();
        }
    }

    fn apply_to_all(&self) {
        self.tenures.keys().for_each(|queue| self.apply_to(queue));
    }
}

/// See [`Pauses::hold`].
pub(crate) struct Hold(Weak<Pauses>, MessageQueue);

impl Drop for Hold {
    fn drop(&mut self) {
        let Self(pauses, queue) = self;
        if let Some(pauses) = pauses.upgrade() {
            let table = &mut *lock(&pauses.0);
            match table.holds.get_mut(queue) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = table.holds.remove(queue),
            }
            table.apply_to(queue);
        }
    }
}
