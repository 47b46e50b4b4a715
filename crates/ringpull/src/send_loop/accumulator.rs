//! One topic's messages while they wait to be sent, and when each batch may go. Those that may share
//! a request wait in one bucket.
//!
//! A lone message never waits. Batches form only behind requests that are under way: an ordered bucket
//! has one at a time, and any other has a few before it gathers.

use std::collections::{BTreeMap, VecDeque};

use ringpull_core::unstable::send::{Shape, Target};
use ringpull_core::unstable::{Millis, NEVER};

use super::batch::{Age, Batch};
use super::outcome::SendError;
use super::tray::{Class, Letter, Wish};
use crate::base::queue::MessageQueue;

/// With so many of its requests under way, a bucket lets its last batch grow.
pub(super) const PROMPT_REQUESTS: usize = 2;
/// But not for longer than this, since those may have gone to a broker that is far away or frozen.
const GATHER_MS: Millis = 2;
/// The most requests of one bucket that the machine holds.
const MOST_REQUESTS: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BucketKey {
    /// Messages in no order. Each class has a bucket, so that one does not cut the batches of another.
    InTurn(Class),
    /// Those whose sharding keys pick the queue at this place.
    Shard(u32),
    /// Those that name a queue. Its id comes first, and mostly decides a comparison.
    Queue(u32, MessageQueue),
}

#[derive(Default)]
struct Bucket {
    waiting: VecDeque<Batch>,
    /// How many of its batches have been released, and have not come back.
    under_way: usize,
    /// When one was last stored. Waiting behind those that are stored uses up no time-out.
    stored_at: Millis,
    /// The error of the last, unless that was stored.
    failure: Option<SendError>,
}

impl Bucket {
    #[inline]
    fn push(&mut self, letter: &Letter<'_>, shape: Shape, age: Age) {
        match self.waiting.back_mut() {
            Some(last) if last.takes(letter, shape, age) => last.push(letter),
            _ => {
                let mut batch = Batch::new(letter.class, age);
                // After a full one, this one is likely to fill too.
                let full = self.waiting.back().filter(|it| it.class() == letter.class);
                batch.reserve(full.map_or(0, Batch::bytes));
                batch.push(letter);
                self.waiting.push_back(batch);
            }
        }
    }

    /// When its first batch may go.
    fn due(&self, key: &BucketKey, shape: Shape) -> Option<Millis> {
        let first = self.waiting.front()?;
        let is_complete = self.waiting.len() > 1 || !first.has_room(shape, 0);
        match (key, self.under_way) {
            (_, 0) | (BucketKey::InTurn(_), ..PROMPT_REQUESTS) => Some(0),
            (BucketKey::InTurn(_), ..MOST_REQUESTS) if is_complete => Some(0),
            (BucketKey::InTurn(_), ..MOST_REQUESTS) => Some(first.age().opened_at + GATHER_MS),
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

/// A batch that has left its bucket.
pub(super) struct Released {
    pub(super) batch: Batch,
    pub(super) bucket: BucketKey,
    pub(super) target: Target,
    /// From when its time-out counts.
    pub(super) since: Millis,
}

pub(super) struct Accumulator {
    shape: Shape,
    /// The topic has this many queues now, while the shards are still sorted by the former number.
    new_queues: Option<u32>,
    buckets: BTreeMap<BucketKey, Bucket>,
}

impl Accumulator {
    pub(super) fn new(shape: Shape) -> Self {
        Self {
            shape,
            new_queues: None,
            buckets: BTreeMap::new(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.buckets.is_empty()
    }

    pub(super) fn add<'a>(&mut self, letters: impl Iterator<Item = Letter<'a>>, age: Age) {
        let (shape, mut letters) = (self.shape, letters.peekable());
        while let Some(letter) = letters.next() {
            let bucket = self.buckets.entry(key_of(&letter, shape)).or_default();
            bucket.push(&letter, shape, age);
            let is_like = |next: &Letter<'_>| {
                matches!((letter.wish, next.wish), (Wish::Any, Wish::Any))
                    && next.class == letter.class
            };
            while let Some(next) = letters.next_if(is_like) {
                bucket.push(&next, shape, age);
            }
        }
    }

    /// Gives `take` each batch that may go now. Returns when the next one may, if no reply comes.
    pub(super) fn release(&mut self, now: Millis, mut take: impl FnMut(Released)) -> Millis {
        self.reshard();
        let (shape, mut next) = (self.shape, NEVER);
        self.buckets.retain(|key, bucket| {
            let target = match *key {
                BucketKey::InTurn(_) => Target::InTurn,
                BucketKey::Shard(_) if self.new_queues.is_some() => return true,
                BucketKey::Shard(index) => Target::Shard {
                    index,
                    of: shape.queues,
                },
                BucketKey::Queue(id, _) => Target::Queue(id),
            };
            while bucket.due(key, shape).is_some_and(|due| due <= now)
                && let Some(batch) = bucket.pop(shape)
            {
                bucket.under_way += 1;
                take(Released {
                    since: batch.age().opened_at.max(bucket.stored_at),
                    bucket: key.clone(),
                    batch,
                    target,
                });
            }
            next = next.min(bucket.due(key, shape).unwrap_or(NEVER));
            bucket.under_way > 0 || !bucket.waiting.is_empty()
        });
        next
    }

    /// A batch of this bucket has ended, with this error or with a receipt.
    pub(super) fn ended(&mut self, key: &BucketKey, failure: Option<&SendError>, now: Millis) {
        let bucket = self.bucket(key);
        bucket.under_way -= 1;
        bucket.failure = failure.cloned();
        if failure.is_none() {
            bucket.stored_at = now;
        }
    }

    /// Why the bucket's last batch failed. It is also why one behind it may have run out of time.
    pub(super) fn failure(&mut self, key: &BucketKey) -> Option<SendError> {
        self.bucket(key).failure.clone()
    }

    /// A batch is back, since the topic has another shape than we thought.
    pub(super) fn returned(&mut self, key: &BucketKey, batch: Batch, shape: Shape) {
        let bucket = self.bucket(key);
        bucket.under_way -= 1;
        bucket.waiting.push_front(batch);
        let sorted_by = std::mem::replace(&mut self.shape, shape).queues;
        self.shape.queues = sorted_by;
        self.new_queues = (shape.queues != sorted_by).then_some(shape.queues);
    }

    /// Takes out all batches that wait in one bucket, or in all.
    pub(super) fn take_waiting(&mut self, only: Option<&BucketKey>) -> Vec<Batch> {
        let is_wanted = |(key, _): &(&BucketKey, &mut Bucket)| only.is_none_or(|only| only == *key);
        let buckets = self.buckets.iter_mut().filter(is_wanted);
        Vec::from_iter(buckets.flat_map(|(_, bucket)| bucket.waiting.drain(..)))
    }

    fn bucket(&mut self, key: &BucketKey) -> &mut Bucket {
        let bucket = self.buckets.get_mut(key);
        bucket.expect("a bucket stays while it has a batch under way")
    }

    /// Sorts keyed messages by the new number of queues. That waits until none is under way, since a
    /// later message of its key would overtake it in another bucket.
    fn reshard(&mut self) {
        let shards = BucketKey::Shard(0)..=BucketKey::Shard(u32::MAX);
        let is_quiet = |_: &mut u32| {
            self.buckets
                .range(shards.clone())
                .all(|it| it.1.under_way == 0)
        };
        let Some(queues) = self.new_queues.take_if(is_quiet) else {
            return;
        };
        self.shape.queues = queues;
        let former = Vec::from_iter(self.buckets.extract_if(shards, |_, _| true));
        for (
            _,
            Bucket {
                waiting, stored_at, ..
            },
        ) in former
        {
            for batch in waiting {
                let age = batch.age();
                batch.for_each(|letter| {
                    let bucket = self.buckets.entry(key_of(letter, self.shape)).or_default();
                    bucket.stored_at = bucket.stored_at.max(stored_at);
                    bucket.push(letter, self.shape, age);
                });
            }
        }
    }
}

#[inline]
fn key_of(letter: &Letter<'_>, shape: Shape) -> BucketKey {
    match letter.wish {
        Wish::Any => BucketKey::InTurn(letter.class),
        Wish::Key(hash) => BucketKey::Shard(shape.shard_of(*hash)),
        Wish::Queue(queue) => BucketKey::Queue(queue.id(), queue.clone()),
    }
}
