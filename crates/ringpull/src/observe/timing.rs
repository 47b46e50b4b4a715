//! Sampled times, and the histograms that collect them.
//!
//! One random message of a sampled reply is timed, and counts for all that it stands for. The
//! others pay one branch when they start and one when they are answered for.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use ringpull_core::unstable::Millis;

use crate::base::sync::lock;

/// Longer times are recorded as this.
const LONGEST_MICROS: u64 = 7 * 24 * 3600 * 1_000_000;
const SIGNIFICANT_DIGITS: u8 = 2;
/// Beyond one event for each millisecond, one in this many is sampled.
const SAMPLE_ONE_IN: u64 = 32;
/// Milliseconds without an event are saved up to this many, so that a short burst is sampled whole.
const SAVED_SAMPLES: Millis = 32;
const MAX_TIMED_PULLS: usize = 64;

/// A distribution of times from 1 µs to a week, accurate to 1%. It is an HdrHistogram of 35 KiB.
#[derive(Clone)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

impl Histogram {
    fn new() -> Self {
        let made = hdrhistogram::Histogram::new_with_max(LONGEST_MICROS, SIGNIFICANT_DIGITS);
        Self(made.expect("the bounds are constant and valid"))
    }

    /// How many messages or pulls the samples stand for. Under load it is an estimate.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The time that this share of them did not exceed: 0.5 is the median, and 1.0 the longest.
    /// `None` if there is no sample.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        (!self.0.is_empty()).then(|| Duration::from_micros(self.0.value_at_quantile(share)))
    }

    /// The mean, or `None` if there is no sample.
    pub fn mean(&self) -> Option<Duration> {
        (!self.0.is_empty()).then(|| Duration::from_secs_f64(self.0.mean() / 1e6))
    }

    /// What was added after `earlier`, which is the same histogram from an earlier
    /// [`stats`](crate::Consumer::stats). `None` if it cannot be that.
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        let mut later = self.clone();
        later.0.subtract(&earlier.0).ok().map(|()| later)
    }

    fn record(&mut self, time: Duration, weight: u64) {
        self.0.saturating_record_n(micros(time), weight);
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram")
            .field("count", &self.count())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.quantile(1.0))
            .finish()
    }
}

/// Where time has gone since the consumer started.
///
/// A pull loop samples up to one reply for each millisecond, and one in 32 of the rest.
/// One random message of it is timed, on its first attempt, and weighted by the messages that it
/// stands for. Pulls are sampled alike. So a rare outlier can be missed under load.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Times {
    /// From sending a pull to its whole reply. Pulls that wait at the end of a queue do not count.
    pub pull: Histogram,
    /// From a message's arrival to its start.
    pub wait: Histogram,
    /// From a message's start to its answer.
    pub handler: Histogram,
    /// From the producer's timestamp to the answer. It includes the skew between the two clocks,
    /// and up to 1 ms, since that timestamp has no finer unit.
    pub end_to_end: Histogram,
}

/// A consumer's histograms. A sample that finds them busy is dropped, so that nobody waits.
pub(crate) struct Recorder(Mutex<Times>);

impl Recorder {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Times {
            pull: Histogram::new(),
            wait: Histogram::new(),
            handler: Histogram::new(),
            end_to_end: Histogram::new(),
        })))
    }

    pub(crate) fn read(&self) -> Times {
        lock(&self.0).clone()
    }
}

/// A sum of sampled times, and of their weights.
#[derive(Clone, Copy, Default)]
pub(crate) struct Total {
    micros: u64,
    weight: u64,
}

impl Total {
    fn add(&mut self, time: Duration, weight: u64) {
        self.micros = self.micros.wrapping_add(micros(time).wrapping_mul(weight));
        self.weight += weight;
    }

    pub(crate) fn add_between(&mut self, earlier: Self, later: Self) {
        self.micros = self
            .micros
            .wrapping_add(later.micros.wrapping_sub(earlier.micros));
        self.weight += later.weight.saturating_sub(earlier.weight);
    }

    pub(crate) fn mean_micros(self) -> u64 {
        self.micros.checked_div(self.weight).unwrap_or(0)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) pull: Total,
    pub(crate) handler: Total,
}

/// A queue's way to the histograms. It also keeps the sums behind the means that operators ask for.
pub(crate) struct QueueRecorder {
    consumer: Arc<Recorder>,
    totals: Mutex<Totals>,
}

impl QueueRecorder {
    pub(crate) fn new(consumer: &Arc<Recorder>) -> Arc<Self> {
        Arc::new(Self {
            consumer: consumer.clone(),
            totals: Mutex::default(),
        })
    }

    pub(crate) fn totals(&self) -> Totals {
        *lock(&self.totals)
    }

    fn write(&self, record: impl FnOnce(&mut Times, &mut Totals)) {
        if let (Ok(mut times), Ok(mut totals)) =
            (self.consumer.0.try_lock(), self.totals.try_lock())
        {
            record(&mut times, &mut totals);
        }
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros().min(LONGEST_MICROS.into()) as u64
}

/// Picks events so that the weights of those picked add up to the number of all, on average.
#[derive(Default)]
struct Sampler {
    next_millisecond: Millis,
    random: fastrand::Rng,
}

impl Sampler {
    #[inline]
    fn weigh(&mut self, now: Millis) -> Option<u64> {
        if now >= self.next_millisecond {
            self.next_millisecond =
                self.next_millisecond.max(now.saturating_sub(SAVED_SAMPLES)) + 1;
            return Some(1);
        }
        (self.random.u64(..SAMPLE_ONE_IN) == 0).then_some(SAMPLE_ONE_IN)
    }
}

/// A sampled pull in flight.
struct TimedPull {
    opaque: i32,
    sent: Instant,
    weight: u64,
}

/// What one pull loop samples.
#[derive(Default)]
pub(crate) struct Stopwatch {
    replies: Sampler,
    pulls: Sampler,
    timed: Vec<TimedPull>,
}

impl Stopwatch {
    /// For a reply of `messages` messages, which are at least one.
    #[inline]
    pub(crate) fn probe(
        &mut self,
        now: Millis,
        messages: usize,
        recorder: &Arc<QueueRecorder>,
    ) -> Option<Probe> {
        Some(Probe {
            weight: self.replies.weigh(now)? * messages as u64,
            index: self.replies.random.usize(..messages),
            arrived: Instant::now(),
            started: OnceLock::new(),
            is_recorded: AtomicBool::new(false),
            recorder: recorder.clone(),
        })
    }

    #[inline]
    pub(crate) fn note_pull(&mut self, now: Millis, opaque: i32) {
        if let Some(weight) = self.pulls.weigh(now) {
            if self.timed.len() == MAX_TIMED_PULLS {
                self.timed.remove(0);
            }
            self.timed.reserve_exact(MAX_TIMED_PULLS - self.timed.len());
            self.timed.push(TimedPull {
                opaque,
                sent: Instant::now(),
                weight,
            });
        }
    }

    #[inline]
    pub(crate) fn note_reply(&mut self, opaque: i32, recorder: &QueueRecorder) {
        if let Some(index) = self.timed.iter().position(|pull| pull.opaque == opaque) {
            let TimedPull { sent, weight, .. } = self.timed.remove(index);
            let time = sent.elapsed();
            recorder.write(|times, totals| {
                times.pull.record(time, weight);
                totals.pull.add(time, weight);
            });
        }
    }

    /// A connection has closed, so some replies will never come, and their numbers will be reused.
    pub(crate) fn forget_pulls(&mut self) {
        self.timed.clear();
    }
}

/// The sampled message of a reply. The loop makes it, and whichever thread handles that message
/// writes the rest.
pub(crate) struct Probe {
    pub(crate) index: usize,
    weight: u64,
    arrived: Instant,
    started: OnceLock<Instant>,
    /// Keeps later attempts from being recorded. It orders nothing, so it is `Relaxed`.
    is_recorded: AtomicBool,
    recorder: Arc<QueueRecorder>,
}

impl Probe {
    #[inline]
    pub(crate) fn note_start(&self, indexes: Range<usize>) {
        if indexes.contains(&self.index) {
            self.started.get_or_init(Instant::now);
        }
    }

    #[cold]
    pub(crate) fn note_answer(&self, born_ms: i64) {
        let Some(&started) = self.started.get() else {
            return;
        };
        if self.is_recorded.swap(true, Ordering::Relaxed) {
            return;
        }
        let handler = started.elapsed();
        let born = Duration::from_millis(born_ms.max(0).unsigned_abs());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.recorder.write(|times, totals| {
            totals.handler.add(handler, self.weight);
            times.wait.record(started - self.arrived, self.weight);
            times.handler.record(handler, self.weight);
            times
                .end_to_end
                .record(now.saturating_sub(born), self.weight);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_add_up_to_the_number_of_events() {
        let mut sampler = Sampler {
            next_millisecond: 0,
            random: fastrand::Rng::with_seed(7),
        };
        let sparse: Vec<_> = (0..100).map(|now| sampler.weigh(now)).collect();
        assert_eq!(sparse, [Some(1); 100]);
        let burst: Vec<_> = (0..20).map(|_| sampler.weigh(200)).collect();
        assert_eq!(burst, [Some(1); 20]);
        let dense: Vec<_> = (0..1_000_000)
            .filter_map(|event| sampler.weigh(200 + event / 1000))
            .collect();
        assert!(dense.len() < 40_000);
        assert!((970_000..1_030_000).contains(&dense.iter().sum::<u64>()));
    }

    #[test]
    fn a_histogram_is_small_and_takes_any_time() {
        let (empty, mut histogram) = (Histogram::new(), Histogram::new());
        assert!(histogram.0.distinct_values() * size_of::<u64>() < 36 * 1024);
        histogram.record(Duration::ZERO, 3);
        histogram.record(Duration::MAX, 1);
        assert_eq!(histogram.quantile(0.5), Some(Duration::ZERO));
        assert_eq!(
            histogram.quantile(1.0).map(|time| time.as_secs() / 86_400),
            Some(7)
        );
        for share in [f64::NAN, -1.0, 2.0] {
            assert!(histogram.quantile(share).is_some());
        }
        assert_eq!(histogram.since(&empty).map(|added| added.count()), Some(4));
        assert!(empty.since(&histogram).is_none() && empty.mean().is_none());
    }
}
