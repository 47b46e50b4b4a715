//! One topic's messages while they wait to be sent, and when each batch may go.
//!
//! A lone message never waits. Batches form only behind requests that are under way: an ordered lane
//! has one at a time, and any other has a few before it gathers.

use std::collections::{BTreeMap, VecDeque};

use ringpull_core::unstable::send::{Shape, Target};
use ringpull_core::unstable::{Millis, NEVER};

use super::batch::{Age, Batch};
use super::outcome::SendError;
use super::tray::{Class, Letter, Wish};
use crate::base::queue::MessageQueue;

/// With so many of its requests under way, a lane lets its last batch grow.
pub(super) const PROMPT_REQUESTS: usize = 2;
/// But not for longer than this, since those may have gone to a broker that is far away or frozen.
const GATHER_MS: Millis = 2;
/// The most requests of one lane that the machine holds.
const MOST_REQUESTS: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LaneKey {
    /// Messages in no order. Each class has a lane, so that one does not cut the batches of another.
    InTurn(Class),
    /// Those whose sharding keys pick the queue at this place.
    Shard(u32),
    /// Those that name a queue. Its id comes first, and mostly decides a comparison.
    Queue(u32, MessageQueue),
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Batch>,
    /// How many of its batches have been released, and have not come back.
    under_way: usize,
    /// When one was last stored. Waiting behind those that are stored uses up no time-out.
    stored_at: Millis,
    /// The error of the last, unless that was stored.
    failure: Option<SendError>,
}

impl Lane {
    #[inline]
    fn push(&mut self, letter: &Letter<'_>, shape: Shape, age: Age) {
        match self.waiting.back_mut() {
            Some(last) if last.takes(letter, shape, age) => last.push(letter),
            _ => {
                let mut batch = Batch::new(letter.class, age);
                batch.push(letter);
                self.waiting.push_back(batch);
            }
        }
    }

    /// When its first batch may go.
    fn due(&self, key: &LaneKey, shape: Shape) -> Option<Millis> {
        let first = self.waiting.front()?;
        let is_complete = self.waiting.len() > 1 || !first.has_room(shape, 0);
        match (key, self.under_way) {
            (_, 0) | (LaneKey::InTurn(_), ..PROMPT_REQUESTS) => Some(0),
            (LaneKey::InTurn(_), ..MOST_REQUESTS) if is_complete => Some(0),
            (LaneKey::InTurn(_), ..MOST_REQUESTS) => Some(first.age().opened_at + GATHER_MS),
            _ => None,
        }
    }

    /// Takes the first batch. If brokers have come to take only smaller ones, it is cut up first.
    fn pop(&mut self, shape: Shape) -> Option<Batch> {
        if let Some(large) = self.waiting.pop_front_if(|first| !first.fits(shape)) {
            let (mut cut, age) = (Self::default(), large.age());
            large.for_each(|letter| cut.push(letter, shape, age));
            (cut.waiting.into_iter().rev()).for_each(|batch| self.waiting.push_front(batch));
        }
        self.waiting.pop_front()
    }
}

/// A batch that has left its lane.
pub(super) struct Released {
    pub(super) batch: Batch,
    pub(super) lane: LaneKey,
    pub(super) target: Target,
    /// From when its time-out counts.
    pub(super) since: Millis,
}

pub(super) struct Lanes {
    shape: Shape,
    /// The topic has this many queues now, while the shards are still sorted by the former number.
    new_queues: Option<u32>,
    lanes: BTreeMap<LaneKey, Lane>,
}

impl Lanes {
    pub(super) fn new(shape: Shape) -> Self {
        Self {
            shape,
            new_queues: None,
            lanes: BTreeMap::new(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    pub(super) fn add<'a>(&mut self, letters: impl Iterator<Item = Letter<'a>>, age: Age) {
        let (shape, mut letters) = (self.shape, letters.peekable());
        while let Some(letter) = letters.next() {
            let lane = self.lanes.entry(key_of(&letter, shape)).or_default();
            lane.push(&letter, shape, age);
            let is_like = |next: &Letter<'_>| {
                matches!((letter.wish, next.wish), (Wish::Any, Wish::Any))
                    && next.class == letter.class
            };
            while let Some(next) = letters.next_if(is_like) {
                lane.push(&next, shape, age);
            }
        }
    }

    /// Gives `take` each batch that may go now. Returns when the next one may, if no reply comes.
    pub(super) fn release(&mut self, now: Millis, mut take: impl FnMut(Released)) -> Millis {
        self.reshard();
        let (shape, mut next) = (self.shape, NEVER);
        self.lanes.retain(|key, lane| {
            let target = match *key {
                LaneKey::InTurn(_) => Target::InTurn,
                LaneKey::Shard(_) if self.new_queues.is_some() => return true,
                LaneKey::Shard(index) => Target::Shard {
                    index,
                    of: shape.queues,
                },
                LaneKey::Queue(id, _) => Target::Queue(id),
            };
            while lane.due(key, shape).is_some_and(|due| due <= now)
                && let Some(batch) = lane.pop(shape)
            {
                lane.under_way += 1;
                take(Released {
                    since: batch.age().opened_at.max(lane.stored_at),
                    lane: key.clone(),
                    batch,
                    target,
                });
            }
            next = next.min(lane.due(key, shape).unwrap_or(NEVER));
            lane.under_way > 0 || !lane.waiting.is_empty()
        });
        next
    }

    /// A batch of this lane has ended, with this error or with a receipt.
    pub(super) fn ended(&mut self, key: &LaneKey, failure: Option<&SendError>, now: Millis) {
        let lane = self.lane(key);
        lane.under_way -= 1;
        lane.failure = failure.cloned();
        if failure.is_none() {
            lane.stored_at = now;
        }
    }

    /// Why the lane's last batch failed. It is also why one behind it may have run out of time.
    pub(super) fn failure(&mut self, key: &LaneKey) -> Option<SendError> {
        self.lane(key).failure.clone()
    }

    /// A batch is back, since the topic has another shape than we thought.
    pub(super) fn returned(&mut self, key: &LaneKey, batch: Batch, shape: Shape) {
        let lane = self.lane(key);
        lane.under_way -= 1;
        lane.waiting.push_front(batch);
        let sorted_by = std::mem::replace(&mut self.shape, shape).queues;
        self.shape.queues = sorted_by;
        self.new_queues = (shape.queues != sorted_by).then_some(shape.queues);
    }

    /// Takes out all batches that wait in one lane, or in all.
    pub(super) fn take_waiting(&mut self, only: Option<&LaneKey>) -> Vec<Batch> {
        let is_wanted = |(key, _): &(&LaneKey, &mut Lane)| only.is_none_or(|only| only == *key);
        let lanes = self.lanes.iter_mut().filter(is_wanted);
        Vec::from_iter(lanes.flat_map(|(_, lane)| lane.waiting.drain(..)))
    }

    fn lane(&mut self, key: &LaneKey) -> &mut Lane {
        let lane = self.lanes.get_mut(key);
        lane.expect("a lane stays while it has a batch under way")
    }

    /// Sorts keyed messages by the new number of queues. That waits until none is under way, since a
    /// later message of its key would overtake it in another lane.
    fn reshard(&mut self) {
        let shards = LaneKey::Shard(0)..=LaneKey::Shard(u32::MAX);
        let is_quiet = |_: &mut u32| {
            self.lanes
                .range(shards.clone())
                .all(|it| it.1.under_way == 0)
        };
        let Some(queues) = self.new_queues.take_if(is_quiet) else {
            return;
        };
        self.shape.queues = queues;
        let former = Vec::from_iter(self.lanes.extract_if(shards, |_, _| true));
        for (
            _,
            Lane {
                waiting, stored_at, ..
            },
        ) in former
        {
            for batch in waiting {
                let age = batch.age();
                batch.for_each(|letter| {
                    let lane = self.lanes.entry(key_of(letter, self.shape)).or_default();
                    lane.stored_at = lane.stored_at.max(stored_at);
                    lane.push(letter, self.shape, age);
                });
            }
        }
    }
}

#[inline]
fn key_of(letter: &Letter<'_>, shape: Shape) -> LaneKey {
    match letter.wish {
        Wish::Any => LaneKey::InTurn(letter.class),
        Wish::Key(hash) => LaneKey::Shard(shape.shard_of(*hash)),
        Wish::Queue(queue) => LaneKey::Queue(queue.id(), queue.clone()),
    }
}
