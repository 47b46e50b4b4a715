//! Lets an ordered queue move to another member while stdout is blocked.
//!
//! The library keeps an ordered queue's lock for as long as one of its messages is unanswered. So
//! once a queue has drained for nearly the drain time-out, its lines' messages are released. The
//! lines themselves are still printed whole, and the next owner repeats them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use ringpull::{MessageQueue, Monitor, Stall};

use super::{line::Line, unconfirmed::Unconfirmed, unwritten::Unwritten};
use crate::consume::run::Run;

const SHORTEST_TICK: Duration = Duration::from_millis(20);

pub(super) struct Handover {
    unwritten: Arc<Unwritten>,
    unconfirmed: Option<Arc<Unconfirmed>>,
    draining_since: BTreeMap<MessageQueue, Instant>,
}

impl Handover {
    pub(super) fn new(unwritten: Arc<Unwritten>, unconfirmed: Option<Arc<Unconfirmed>>) -> Self {
        Self {
            unwritten,
            unconfirmed,
            draining_since: BTreeMap::new(),
        }
    }

    /// Returns when the run is ending, for which the writer and its reader have a rule of their own.
    pub(super) fn watch(mut self, run: &Run, consumer: &Monitor) {
        // A drain is noticed up to a tick late, and so is the end of its patience.
        let tick = (run.release_time() / 4).max(SHORTEST_TICK);
        while !run.stop.wait(tick) {
            // A queue may begin anew right after it is seen draining. Lines from then on must stay,
            // or later ones would pass them. So the newest line is noted first.
            let Some(newest) = self.newest_line() else {
                self.draining_since.clear();
                continue;
            };
            let overdue = self.find_overdue(consumer, run.drain_patience());
            if !overdue.is_empty() {
                self.release(&overdue, newest);
            }
        }
    }

    fn newest_line(&self) -> Option<u64> {
        let unwritten = self.unwritten.lines().back().map(Line::end);
        unwritten.or_else(|| self.unconfirmed.as_ref()?.newest_line())
    }

    fn find_overdue(&mut self, consumer: &Monitor, patience: Duration) -> BTreeSet<MessageQueue> {
        let (queues, now) = (consumer.stats().queues.into_iter(), Instant::now());
        let since = |queue: &_| self.draining_since.get(queue).copied().unwrap_or(now);
        self.draining_since = queues
            .filter(|stats| stats.stall == Some(Stall::Draining))
            .map(|stats| (stats.queue.clone(), since(&stats.queue)))
            .collect();
        let draining = self.draining_since.iter();
        draining
            .filter(|&(_, &since)| now - since >= patience)
            .map(|(queue, _)| queue.clone())
            .collect()
    }

    fn release(&self, queues: &BTreeSet<MessageQueue>, newest: u64) {
        let mut counts = BTreeMap::<_, u64>::new();
        let mut release = |line: &mut Line| {
            let queue = line.queue().and_then(|queue| queues.get(queue));
            if let Some(queue) = queue.filter(|_| line.end() <= newest) {
                *counts.entry(queue).or_default() += 1;
                line.release();
            }
        };
        // Lines move from the first place to the second, so in this order none is missed.
        self.unwritten.lines().iter_mut().for_each(&mut release);
        if let Some(unconfirmed) = &self.unconfirmed {
            unconfirmed.for_each_line(release);
        }
        for (queue, count) in counts {
            tracing::warn!(
                %queue,
                "stdout has not taken {count} messages in time; the queue's next reader will repeat them"
            );
        }
    }
}
