//! Holds one contestant's figure against a bar, round by round.

use std::collections::BTreeMap;

use crate::results::{Case, Metric, Standing};
use crate::spread::Spread;

/// What a figure is compared with.
pub(super) enum Reference {
    /// Somebody's figure, by the number of its round.
    Measured(String, BTreeMap<usize, f64>),
    Fixed(f64),
}

impl Reference {
    pub(super) fn value(&self) -> Option<f64> {
        match self {
            Self::Measured(_, rounds) => Some(Spread::range(rounds.values().copied())?.median),
            Self::Fixed(value) => Some(*value),
        }
    }

    fn in_round(&self, round: usize) -> Option<f64> {
        match self {
            Self::Measured(_, rounds) => rounds.get(&round).copied(),
            Self::Fixed(value) => Some(*value),
        }
    }
}

/// Ours must be at least as good as `factor` times the reference.
pub(super) struct Bar {
    factor: f64,
    reference: Option<Reference>,
}

impl Bar {
    pub(super) fn fixed(value: f64) -> Self {
        Self {
            factor: 1.0,
            reference: Some(Reference::Fixed(value)),
        }
    }

    /// The one of `standings` with the best median.
    pub(super) fn best<'a>(
        standings: impl IntoIterator<Item = &'a Standing>,
        metric: Metric,
    ) -> Self {
        let sign = if metric.is_better_higher() { -1.0 } else { 1.0 };
        let ranked = (standings.into_iter())
            .filter_map(|standing| Some((sign * standing.spread(metric)?.median, standing)));
        let best = ranked.min_by(|a, b| a.0.total_cmp(&b.0));
        Self {
            factor: 1.0,
            reference: best
                .map(|(_, it)| Reference::Measured(it.contestant.clone(), it.values(metric))),
        }
    }

    pub(super) fn times(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    pub(super) fn limit(&self) -> Option<f64> {
        Some(self.factor * self.reference.as_ref()?.value()?)
    }

    pub(super) fn lower(self, other: Self) -> Self {
        match (self.limit(), other.limit()) {
            (Some(own), Some(others)) if own <= others => self,
            (Some(_), _) => other,
            (None, _) => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// A run of ours did not count.
    Failed,
    NotMeasured,
    NoTarget,
    /// It is sure if the whole interval lies on one side of the target.
    Met {
        is_sure: bool,
    },
    Missed {
        is_sure: bool,
    },
}

pub(super) struct Verdict {
    pub(super) workload: String,
    pub(super) case: String,
    pub(super) metric: Metric,
    pub(super) target: Option<String>,
    pub(super) ours: Option<f64>,
    pub(super) reference: Option<Reference>,
    /// Of ours to the reference, within each round.
    pub(super) ratio: Option<Spread>,
    pub(super) outcome: Outcome,
}

pub(super) struct Judge<'a> {
    pub(super) workload: &'a str,
    pub(super) case: &'a Case,
    pub(super) verdicts: &'a mut Vec<Verdict>,
}

impl Judge<'_> {
    pub(super) fn has(&self, contestant: &str) -> bool {
        self.case.standing(contestant).is_some()
    }

    pub(super) fn of(&self, contestant: &str, metric: Metric) -> Bar {
        Bar::best(self.case.standing(contestant), metric)
    }

    pub(super) fn peer(&self, metric: Metric) -> Bar {
        Bar::best(self.case.standings.iter().filter(|it| it.is_peer()), metric)
    }

    pub(super) fn require(&mut self, target: &str, metric: Metric, bar: Bar) {
        self.judge("ringpull", Some(target), metric, bar);
    }

    pub(super) fn against_peer(&mut self, target: &str, metric: Metric, factor: f64) {
        self.require(target, metric, self.peer(metric).times(factor));
    }

    /// The rounds that decide. Mostly that is all of them, and then their median does.
    fn figures(&self, standing: &Standing, metric: Metric) -> BTreeMap<usize, f64> {
        let rounds = standing.values(metric);
        let values = rounds.values().copied();
        let one = match (self.workload, metric) {
            // A promise about every message is judged by the worst round.
            ("missed-wake-up", _) => values.reduce(f64::max),
            // A median would hide periodic work, such as heartbeats.
            ("idle", Metric::ClientCpuPercent) => {
                (values.reduce(|a, b| a + b)).map(|sum| sum / rounds.len() as f64)
            }
            _ => return rounds,
        };
        one.into_iter().enumerate().collect()
    }

    /// Without a target, the comparison is only reported.
    pub(super) fn judge(&mut self, who: &str, target: Option<&str>, metric: Metric, bar: Bar) {
        let standing = self.case.standing(who);
        let ours = standing
            .map(|it| self.figures(it, metric))
            .unwrap_or_default();
        let paired = |(&round, ours)| Some(ours / bar.reference.as_ref()?.in_round(round)?);
        let ratio = Spread::interval(ours.iter().filter_map(paired));
        let meets = |ratio| match metric.is_better_higher() {
            true => ratio >= bar.factor,
            false => ratio <= bar.factor,
        };
        let outcome = match ratio {
            _ if standing.is_some_and(|it| !it.failures.is_empty()) => Outcome::Failed,
            None => Outcome::NotMeasured,
            Some(_) if target.is_none() => Outcome::NoTarget,
            Some(Spread { min, median, max }) => {
                let is_sure = meets(min) == meets(max);
                match meets(median) {
                    true => Outcome::Met { is_sure },
                    false => Outcome::Missed { is_sure },
                }
            }
        };
        self.verdicts.push(Verdict {
            workload: self.workload.to_owned(),
            case: self.case.name.clone(),
            metric,
            target: target.map(str::to_owned),
            ours: Spread::range(ours.into_values()).map(|spread| spread.median),
            reference: bar.reference,
            ratio,
            outcome,
        });
    }
}
