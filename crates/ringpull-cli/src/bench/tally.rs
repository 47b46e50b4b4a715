//! The messages of a measurement, and the handler that counts and times them.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use ringpull::{Batch, Handler, Outcome};

/// A body begins with the run's id, a sequence number and the time at which it was due.
pub(super) const HEADER_BYTES: usize = 24;
/// The due time of a message that waits in a backlog.
const UNTIMED: u64 = u64::MAX;

/// Shared by the sender, the handlers and the progress line.
#[derive(Clone)]
pub(super) struct Tally {
    run_id: u64,
    epoch: Instant,
    counts: Arc<Mutex<Counts>>,
}

pub(super) struct Counts {
    /// One bit for each sequence number.
    seen: Vec<u64>,
    pub(super) distinct: u64,
    pub(super) repeats: u64,
    /// When the first batch came, and how many messages it had.
    pub(super) first: Option<(Instant, u64)>,
    pub(super) last: Instant,
    /// In nanoseconds, from when a message was due to when its handler began.
    latency: Histogram<u64>,
}

impl Tally {
    pub(super) fn new(run_id: u64, messages: u64) -> anyhow::Result<Self> {
        let epoch = Instant::now();
        let counts = Counts {
            seen: vec![0; messages.div_ceil(64) as usize],
            distinct: 0,
            repeats: 0,
            first: None,
            last: epoch,
            latency: Histogram::new_with_max(Duration::from_secs(7200).as_nanos() as u64, 3)?,
        };
        Ok(Self {
            run_id,
            epoch,
            counts: Arc::new(counts.into()),
        })
    }

    pub(super) fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The latencies since the last call, and when the last message came.
    pub(super) fn take_latency(&self) -> (Histogram<u64>, Instant) {
        let counts = &mut *self.counts();
        let fresh = Histogram::new_from(&counts.latency);
        (std::mem::replace(&mut counts.latency, fresh), counts.last)
    }

    /// Writes the header of `body`.
    pub(super) fn stamp(&self, body: &mut [u8], sequence: u64, due: Option<Instant>) {
        let due = due.map_or(UNTIMED, |due| self.nanoseconds(due));
        let header = [self.run_id, sequence, due].map(u64::to_be_bytes);
        body[..HEADER_BYTES].copy_from_slice(header.as_flattened());
    }

    fn nanoseconds(&self, time: Instant) -> u64 {
        (time - self.epoch).as_nanos() as u64
    }

    fn record<'a>(&self, bodies: impl Iterator<Item = &'a [u8]>, now: Instant) {
        let counts = &mut *self.counts();
        let before = counts.distinct;
        for body in bodies {
            let [run_id, sequence, due, ..] = *body.as_chunks().0 else {
                continue;
            };
            let [run_id, sequence, due] = [run_id, sequence, due].map(u64::from_be_bytes);
            let word = counts.seen.get_mut((sequence / 64) as usize);
            let Some(word) = word.filter(|_| run_id == self.run_id) else {
                continue;
            };
            let bit = 1 << (sequence % 64);
            if *word & bit != 0 {
                counts.repeats += 1;
                continue;
            }
            *word |= bit;
            counts.distinct += 1;
            if due != UNTIMED {
                counts
                    .latency
                    .saturating_record(self.nanoseconds(now).saturating_sub(due));
            }
        }
        if counts.distinct > before {
            counts.first.get_or_insert((now, counts.distinct));
            counts.last = now;
        }
    }
}

impl Handler for Tally {
    fn batch_size(&self) -> usize {
        1024
    }

    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        self.record(batch.iter().map(|message| message.body()), Instant::now());
        Outcome::Ack
    }
}

#[test]
fn latency_runs_from_the_due_time_and_strangers_and_repeats_stay_out() {
    let (tally, stranger) = (Tally::new(1, 10).unwrap(), Tally::new(2, 10).unwrap());
    let mut bodies = [[0; HEADER_BYTES]; 4];
    tally.stamp(
        &mut bodies[0],
        0,
        Some(tally.epoch + Duration::from_millis(2)),
    );
    tally.stamp(&mut bodies[1], 0, Some(tally.epoch));
    tally.stamp(&mut bodies[2], 1, None);
    stranger.stamp(&mut bodies[3], 2, None);
    let bodies = bodies.iter().map(|body| &body[..]).chain([&b"short"[..]]);
    tally.record(bodies, tally.epoch + Duration::from_millis(5));

    let counts = tally.counts();
    assert_eq!(
        (counts.distinct, counts.repeats, counts.latency.len()),
        (2, 1, 1)
    );
    assert!(counts.latency.equivalent(counts.latency.max(), 3_000_000));
}
