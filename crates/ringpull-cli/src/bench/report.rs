//! Progress on stderr, and histograms.

use std::{
    fmt::{Display, Write as _},
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;

pub(super) const NANOSECONDS_PER_MS: f64 = 1e6;

/// One line that is redrawn on a terminal, and a line every few seconds elsewhere.
pub(super) struct Progress {
    is_terminal: bool,
    shown: Instant,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            is_terminal: io::stderr().is_terminal(),
            shown: Instant::now(),
        }
    }

    pub(super) fn show(&mut self, what: impl Display, done: u64, total: u64) {
        let (interval_ms, end) = if self.is_terminal {
            (200, "\x1b[K\r")
        } else {
            (2000, "\n")
        };
        if self.shown.elapsed() >= Duration::from_millis(interval_ms) {
            self.shown = Instant::now();
            let _ = io::stderr().write_all(format!("{what}: {done} of {total}{end}").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal {
            let _ = io::stderr().write_all(b"\x1b[K");
        }
    }
}

/// HdrHistogram's percentile distribution, in milliseconds, as its plotter reads it.
pub(super) fn hgrm(latency: &Histogram<u64>) -> String {
    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    let mut total = 0;
    for step in latency.iter_quantiles(5) {
        total += step.count_since_last_iteration();
        let ms = step.value_iterated_to() as f64 / NANOSECONDS_PER_MS;
        let quantile = step.quantile_iterated_to();
        let _ = write!(text, "{ms:12.3} {quantile:14.12} {total:10}");
        if quantile < 1.0 {
            let _ = write!(text, " {:14.2}", 1.0 / (1.0 - quantile));
        }
        text.push('\n');
    }
    let [mean, deviation, max] =
        [latency.mean(), latency.stdev(), latency.max() as f64].map(|ns| ns / NANOSECONDS_PER_MS);
    let _ = writeln!(
        text,
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]"
    );
    let _ = writeln!(text, "#[Max     = {max:12.3}, Total count    = {total:12}]");
    text
}
