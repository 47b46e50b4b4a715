//! An earlier run's figures, and how a new run differs from them.

use std::path::Path;

use serde::Deserialize;

use super::{
    plan::Plan,
    results::{Change, Results},
};
use crate::{connect, exit::Usage};

/// What a comparison needs of the object that `--format json` prints. Whole numbers are read as
/// floats, since tools that rewrite JSON may give them a point.
#[derive(Deserialize)]
pub(super) struct Baseline {
    size: f64,
    senders: f64,
    cores: Vec<f64>,
    workers: f64,
    drain: Option<EarlierDrain>,
    pub(super) latency: Vec<EarlierPoint>,
    complete: bool,
}

#[derive(Deserialize)]
struct EarlierDrain {
    messages_per_s: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct EarlierPoint {
    offered_per_s: f64,
    pub(super) consumed_per_s: f64,
    pub(super) p50_ms: f64,
    pub(super) p99_ms: f64,
}

/// The value of `--threshold`.
pub(super) fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    (number.filter(|percent| (0.0..=1e9).contains(percent)))
        .ok_or("expected a percentage, such as 10")
}

impl Baseline {
    /// Refuses a file that this run could not be compared with, before anything is sent.
    pub(super) fn read(path: &Path, plan: &Plan, settings: &Results) -> Result<Self, Usage> {
        let refuse = |cause: &str| Usage(format!("the baseline {} {cause}", path.display()));
        let bytes = connect::read(path)?;
        // PowerShell's `>` writes UTF-16, and its mark says so.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if text.trim().is_empty() {
            return Err(refuse(
                "is empty; a shell's > empties a file before it is read",
            ));
        }
        let baseline: Self = serde_json::from_str(&text).map_err(|cause| {
            refuse(&format!(
                "is not what `ringpull bench --format json` prints: {cause}"
            ))
        })?;
        if !baseline.complete {
            return Err(refuse("comes from a run that failed or was interrupted"));
        }
        let figures = baseline
            .latency
            .iter()
            .flat_map(|it| [it.consumed_per_s, it.p50_ms, it.p99_ms]);
        if let Some(figure) = figures
            .chain(baseline.drain_rate())
            .find(|it| !(1e-6..1e15).contains(it))
        {
            return Err(refuse(&format!("has a rate or a latency of {figure:e}")));
        }

        let has_drain = plan.backlog > 0 && baseline.drain_rate().is_some();
        let missing = Vec::from_iter(
            plan.rates
                .iter()
                .filter(|&&rate| baseline.at(rate).is_none()),
        );
        if !has_drain && missing.len() == plan.rates.len() {
            let rates = Vec::from_iter(baseline.latency.iter().map(|it| it.offered_per_s as u64));
            return Err(refuse(&format!(
                "shares neither a drain nor a rate with this run; its rates are {rates:?}"
            )));
        }
        if !missing.is_empty() {
            tracing::warn!("the baseline lacks the rates {missing:?}, so they are not compared");
        }
        if plan.backlog > 0 && !has_drain {
            tracing::warn!("the baseline has no drain, so that is not compared");
        }
        let cores = settings.cores.iter().map(|&cpu| cpu as f64);
        let differences = [
            ("--size", baseline.size != settings.size as f64),
            ("--senders", baseline.senders != settings.senders as f64),
            ("--cores", !cores.eq(baseline.cores.iter().copied())),
            ("--workers", baseline.workers != settings.workers as f64),
        ];
        for (option, _) in differences.iter().filter(|(_, differs)| *differs) {
            tracing::warn!("the baseline was measured with another {option}");
        }
        Ok(baseline)
    }

    fn drain_rate(&self) -> Option<f64> {
        self.drain.as_ref()?.messages_per_s
    }

    fn at(&self, rate: u64) -> Option<&EarlierPoint> {
        self.latency
            .iter()
            .find(|it| it.offered_per_s == rate as f64)
    }

    /// Every figure that both runs have.
    pub(super) fn compare(&self, results: &Results, threshold: Option<f64>) -> Vec<Change> {
        let change = |figure: &'static str, offered_per_s, baseline: f64, now: f64| {
            let percent = (now / baseline - 1.0) * 100.0;
            let worse = if figure.ends_with("_ms") {
                percent
            } else {
                -percent
            };
            Change {
                figure,
                offered_per_s,
                baseline,
                now,
                change_percent: (percent * 10.0).round() / 10.0,
                regressed: threshold.is_some_and(|threshold| worse > threshold),
            }
        };
        let drains = self
            .drain_rate()
            .zip(results.drain.as_ref().and_then(|it| it.messages_per_s));
        let mut changes =
            Vec::from_iter(drains.map(|(then, now)| change("messages_per_s", None, then, now)));
        for now in &results.latency {
            let rate = Some(now.offered_per_s);
            if let Some(then) = self.at(now.offered_per_s) {
                changes.extend([
                    change(
                        "consumed_per_s",
                        rate,
                        then.consumed_per_s,
                        now.consumed_per_s,
                    ),
                    change("p50_ms", rate, then.p50_ms, now.p50_ms),
                    change("p99_ms", rate, then.p99_ms, now.p99_ms),
                ]);
            }
        }
        changes
    }
}
