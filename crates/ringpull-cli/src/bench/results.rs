//! What a run measured, as JSON and as text.

use std::time::{Duration, Instant};

use anyhow::ensure;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::{plan::Plan, report::NANOSECONDS_PER_MS, tally::Counts};
use crate::{
    table::{self, Column},
    threads::ThreadArgs,
};

/// A rate is saturated if its messages took this much longer than they were offered for.
const SATURATED_SHARE: f64 = 0.05;
/// A shorter delay is the last message's own latency, however short the run.
const SATURATED_SECONDS: f64 = 0.1;

/// The object of `--format json`.
#[derive(Default, Serialize)]
pub(crate) struct Results {
    version: &'static str,
    started_at: String,
    topic: String,
    pub(super) group: String,
    pub(super) size: usize,
    pub(super) senders: usize,
    pub(super) cores: Vec<usize>,
    pub(super) workers: usize,
    duration_s: f64,
    pub(super) drain: Option<Drain>,
    pub(super) latency: Vec<Point>,
    pub(super) sent: u64,
    pub(super) received: u64,
    pub(super) repeated: u64,
    /// Whether it ran to its end, with no error or signal.
    pub(super) complete: bool,
    pub(super) comparison: Option<Vec<Change>>,
    pub(super) left: Vec<String>,
}

impl Results {
    pub(crate) fn new(topic: &str, plan: &Plan, threads: &ThreadArgs) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            started_at: format!("{:.0}", jiff::Timestamp::now()),
            topic: topic.to_owned(),
            size: plan.size,
            senders: plan.senders,
            cores: threads.cores().to_vec(),
            workers: threads.workers,
            duration_s: plan.duration.as_secs_f64(),
            ..Self::default()
        }
    }

    pub(super) fn totals(&self) -> String {
        let (received, sent, repeated) = (self.received, self.sent, self.repeated);
        format!("received: {received} of {sent} sent, {repeated} repeated\n")
    }

    /// What is printed last: the curve, the comparison and the leftovers.
    pub(super) fn ending(&self) -> String {
        let mut text = String::new();
        if self.latency.len() > 1 {
            text += &format!("\n{}\n", curve(&self.latency));
        }
        if let Some(changes) = self.comparison.as_ref().filter(|it| !it.is_empty()) {
            text += &format!("{}\n", comparison(changes));
        }
        if !self.left.is_empty() {
            text += &format!("left on the brokers:\n  {}\n", self.left.join("\n  "));
        }
        text
    }

    /// Fails unless the whole run was within the threshold.
    pub(super) fn judge(&self, threshold: f64) -> anyhow::Result<()> {
        let changes = self.comparison.as_deref().unwrap_or_default();
        let worse = changes.iter().filter(|it| it.regressed).map(Change::text);
        let worse = Vec::from_iter(worse).join("; ");
        ensure!(
            worse.is_empty(),
            "over {threshold}% worse than the baseline: {worse}"
        );
        ensure!(
            self.complete,
            "the run was interrupted, so it cannot pass the threshold"
        );
        ensure!(
            !changes.is_empty(),
            "the run has no figure to compare with the baseline"
        );
        Ok(())
    }
}

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}

#[derive(Serialize)]
pub(super) struct Drain {
    messages: u64,
    seconds: f64,
    /// `None` if all messages came in one batch.
    pub(super) messages_per_s: Option<f64>,
    /// From starting the consumer.
    first_ms: f64,
}

impl Drain {
    /// The rate runs from the first batch to the last, so it leaves out start-up.
    pub(super) fn new(counts: &Counts, started: Instant) -> Option<Self> {
        let (first, first_count) = counts.first?;
        let seconds = (counts.last - first).as_secs_f64();
        let rate = (counts.distinct - first_count) as f64 / seconds;
        Some(Self {
            messages: counts.distinct,
            seconds: rounded(seconds, 6),
            messages_per_s: rate.is_finite().then(|| rounded(rate, 1)),
            first_ms: rounded((first - started).as_secs_f64() * 1e3, 3),
        })
    }

    pub(super) fn text(&self, size: usize) -> String {
        let figures = self
            .messages_per_s
            .map_or("too few for a rate".into(), |rate| {
                let mebibytes = rate * size as f64 / f64::from(1 << 20);
                format!("{rate:.0} messages/s, {mebibytes:.1} MiB/s")
            });
        let (count, seconds, first_ms) = (self.messages, self.seconds, self.first_ms);
        format!(
            "drain: {count} messages of {size} bytes in {seconds:.3} s: {figures}; the first after {first_ms:.1} ms\n"
        )
    }
}

/// One rate of the curve.
#[derive(Serialize)]
pub(super) struct Point {
    pub(super) offered_per_s: u64,
    sent_per_s: f64,
    pub(super) consumed_per_s: f64,
    pub(super) saturated: bool,
    messages: u64,
    /// Those that the senders gave up. They would have been slower than any that was timed.
    unsent: u64,
    pub(super) p50_ms: f64,
    pub(super) p90_ms: f64,
    pub(super) p99_ms: f64,
    pub(super) p999_ms: f64,
    max_ms: f64,
    #[serde(skip)]
    pub(super) histogram: Histogram<u64>,
}

impl Point {
    /// The times run from when the first message was due to the last receipt, and to the last
    /// handler. It is `None` if no message arrived.
    pub(super) fn new(
        rate: u64,
        (sent, unsent): (u64, u64),
        [sending, consuming]: [Duration; 2],
        histogram: Histogram<u64>,
    ) -> Option<Self> {
        let offered_for = sent as f64 / rate as f64;
        let per_second = |count: u64, time: Duration| {
            rounded(count as f64 / time.as_secs_f64().max(offered_for), 1)
        };
        let late = sending.max(consuming).as_secs_f64() - offered_for;
        let ms = |quantile| {
            rounded(
                histogram.value_at_quantile(quantile) as f64 / NANOSECONDS_PER_MS,
                3,
            )
        };
        (!histogram.is_empty()).then(|| Self {
            offered_per_s: rate,
            sent_per_s: per_second(sent, sending),
            consumed_per_s: per_second(histogram.len(), consuming),
            saturated: unsent > 0 || late > (offered_for * SATURATED_SHARE).max(SATURATED_SECONDS),
            messages: histogram.len(),
            unsent,
            p50_ms: ms(0.5),
            p90_ms: ms(0.9),
            p99_ms: ms(0.99),
            p999_ms: ms(0.999),
            max_ms: ms(1.0),
            histogram: histogram.clone(),
        })
    }

    fn percentiles(&self) -> [(&'static str, f64); 5] {
        [
            ("p50", self.p50_ms),
            ("p90", self.p90_ms),
            ("p99", self.p99_ms),
            ("p99.9", self.p999_ms),
            ("max", self.max_ms),
        ]
    }

    fn remark(&self) -> String {
        match (self.saturated, self.unsent) {
            (false, _) => String::new(),
            (true, 0) => "saturated".into(),
            (true, unsent) => format!("saturated, {unsent} not sent"),
        }
    }

    /// The points of a curve get their percentiles in its table.
    pub(super) fn text(&self, with_percentiles: bool) -> String {
        let (offered, sent, consumed) = (self.offered_per_s, self.sent_per_s, self.consumed_per_s);
        let (separator, remark) = (if self.saturated { "; " } else { "" }, self.remark());
        let mut text = format!(
            "rate: {offered} a second offered, {sent:.0} reached, {consumed:.0} consumed{separator}{remark}\n"
        );
        if with_percentiles {
            text += &format!(
                "latency: {} messages, from due time to handler\n",
                self.messages
            );
            text.extend(
                self.percentiles()
                    .map(|(name, ms)| format!("  {name:<6}{ms:>10.3} ms\n")),
            );
        }
        text
    }
}

fn curve(points: &[Point]) -> String {
    let ms = |index: usize| move |point: &Point| format!("{:.3}", point.percentiles()[index].1);
    let columns: [Column<'_, Point>; 9] = [
        (">OFFERED/S", &|it| it.offered_per_s.to_string()),
        (">SENT/S", &|it| format!("{:.0}", it.sent_per_s)),
        (">CONSUMED/S", &|it| format!("{:.0}", it.consumed_per_s)),
        (">P50 MS", &ms(0)),
        (">P90 MS", &ms(1)),
        (">P99 MS", &ms(2)),
        (">P99.9 MS", &ms(3)),
        (">MAX MS", &ms(4)),
        ("", &Point::remark),
    ];
    table::render(&columns, points)
}

/// One figure beside the baseline's.
#[derive(Debug, Serialize)]
pub(super) struct Change {
    /// Its key in the JSON.
    pub(super) figure: &'static str,
    /// `None` for the drain.
    pub(super) offered_per_s: Option<u64>,
    pub(super) baseline: f64,
    pub(super) now: f64,
    pub(super) change_percent: f64,
    /// Whether it is worse by more than the threshold.
    pub(super) regressed: bool,
}

impl Change {
    fn name(&self) -> String {
        match self.offered_per_s {
            Some(rate) => format!("{} at {rate} a second", self.figure),
            None => format!("{} of the drain", self.figure),
        }
    }

    fn text(&self) -> String {
        format!(
            "{} went from {} to {}",
            self.name(),
            self.baseline,
            self.now
        )
    }
}

fn comparison(changes: &[Change]) -> String {
    let columns: [Column<'_, Change>; 5] = [
        ("FIGURE", &Change::name),
        (">BASELINE", &|it| it.baseline.to_string()),
        (">NOW", &|it| it.now.to_string()),
        (">CHANGE", &|it| format!("{:+.1}%", it.change_percent)),
        ("", &|it| if it.regressed { "regressed" } else { "" }.into()),
    ];
    table::render(&columns, changes)
}

#[test]
fn a_rate_is_saturated_if_either_side_falls_behind() {
    let point = |sent: u64, unsent, times_ms: [u64; 2]| {
        let mut histogram = Histogram::new(3).unwrap();
        histogram.record_n(1000, sent).unwrap();
        let point = Point::new(
            1000,
            (sent, unsent),
            times_ms.map(Duration::from_millis),
            histogram,
        );
        point.map(|it| (it.sent_per_s, it.consumed_per_s, it.saturated))
    };
    assert_eq!(
        point(10_000, 0, [9999, 10_000]),
        Some((1000.0, 1000.0, false))
    );
    assert_eq!(
        point(10_000, 0, [10_000, 12_500]),
        Some((1000.0, 800.0, true))
    );
    assert_eq!(
        point(10_000, 0, [20_000, 20_000]),
        Some((500.0, 500.0, true))
    );
    assert_eq!(
        point(10_000, 1, [10_000, 10_000]),
        Some((1000.0, 1000.0, true))
    );
    // A distant broker adds its delay to a short run, and is not saturated.
    assert_eq!(point(200, 0, [250, 250]), Some((800.0, 800.0, false)));
    assert_eq!(point(0, 0, [0, 0]), None);
}
