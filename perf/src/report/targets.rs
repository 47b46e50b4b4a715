//! ringpull's targets, and a verdict on each.

use crate::results::Metric::{self, *};
use crate::results::{Case, Sheet, Standing};
use crate::tables::{header, number, row};
use crate::workloads::{ALONE, BUDGET_MIB, IDEAL_SLOW_RATE, STALLED, smaller_case};

/// A figure to compare with, and whose it is.
#[derive(Clone)]
struct Reference {
    value: f64,
    owner: String,
}

/// Ours must be at least as good as `factor` times the reference.
struct Bar {
    factor: f64,
    reference: Option<Reference>,
}

impl Bar {
    fn times(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    fn limit(&self) -> Option<f64> {
        Some(self.factor * self.reference.as_ref()?.value)
    }

    fn lower(self, other: Self) -> Self {
        match (self.limit(), other.limit()) {
            (Some(own), Some(others)) if own <= others => self,
            (Some(_), _) => other,
            (None, _) => self,
        }
    }
}

fn fixed(value: f64, owner: &str) -> Bar {
    Bar {
        factor: 1.0,
        reference: Some(Reference {
            value,
            owner: owner.into(),
        }),
    }
}

/// The best median among `standings`.
fn best<'a>(standings: impl IntoIterator<Item = &'a Standing>, metric: Metric) -> Bar {
    let references = standings.into_iter().filter_map(|standing| {
        let value = standing.spread(metric)?.median;
        Some(Reference {
            value,
            owner: standing.contestant.clone(),
        })
    });
    let sign = if metric.is_better_higher() { -1.0 } else { 1.0 };
    let reference = references.min_by(|a, b| (sign * a.value).total_cmp(&(sign * b.value)));
    Bar {
        factor: 1.0,
        reference,
    }
}

/// ringpull's own figure in another case.
fn own(sheet: &Sheet, case: &str, metric: Metric) -> Bar {
    let cases = sheet.cases.iter().filter(|other| other.name == case);
    best(cases.filter_map(|case| case.standing("ringpull")), metric)
}

struct Judge<'a> {
    workload: &'a str,
    case: &'a Case,
    rows: String,
}

impl Judge<'_> {
    fn peer(&self, metric: Metric) -> Bar {
        best(
            self.case
                .standings
                .iter()
                .filter(|standing| standing.is_peer()),
            metric,
        )
    }

    fn floor(&self, metric: Metric) -> Bar {
        best(self.case.standing("floor"), metric)
    }

    fn require(&mut self, target: &str, metric: Metric, bar: Bar) {
        self.judge("ringpull", Some(target), metric, bar);
    }

    fn against_peer(&mut self, target: &str, metric: Metric, factor: f64) {
        self.require(target, metric, self.peer(metric).times(factor));
    }

    /// Without a target, the comparison is only reported.
    fn judge(&mut self, who: &str, target: Option<&str>, metric: Metric, bar: Bar) {
        let standing = self.case.standing(who);
        let ours = standing.and_then(|standing| match (self.workload, metric) {
            // A promise about every message is judged by the worst round.
            ("missed-wake-up", _) => Some(standing.spread(metric)?.max),
            // A median would hide periodic work, such as heartbeats.
            ("idle", ClientCpuPercent) => mean(&standing.values(metric)),
            _ => Some(standing.spread(metric)?.median),
        });
        let verdict = match ours.zip(bar.limit()) {
            _ if standing.is_some_and(|standing| !standing.failures.is_empty()) => "**failed**",
            None => "not measured",
            Some(_) if target.is_none() => "no target",
            Some((ours, limit)) if metric.is_better_higher() && ours >= limit => "met",
            Some((ours, limit)) if !metric.is_better_higher() && ours <= limit => "met",
            Some(_) => "**missed**",
        };
        let reference = bar.reference.as_ref();
        let ratio = ours
            .zip(reference)
            .map(|(ours, reference)| ours / reference.value);
        let cells = [
            Some(format!("{}, {}", self.workload, self.case.name)),
            Some(metric.heading().to_owned()),
            target.map(str::to_owned),
            ours.map(number),
            reference.map(|Reference { value, owner }| format!("{} ({owner})", number(*value))),
            ratio.map(|ratio| format!("{ratio:.3}×")),
            Some(verdict.to_owned()),
        ];
        self.rows += &row(&cells.map(Option::unwrap_or_default));
    }

    fn lowest_memory(&mut self) {
        self.against_peer("the lowest", PeakRssMib, 1.0);
        self.require("under 12", PeakRssMib, fixed(12.0, "limit"));
    }

    fn apply_targets(&mut self, sheet: &Sheet) {
        let (rate, cpu) = (MessagesPerSecond, CpuNsPerMessage);
        let at_default_cap = |target| self.case.name.ends_with("× 32").then_some(target);
        match self.workload {
            "drain" => {
                let target = at_default_cap("1/10 of the best peer's");
                self.require("90% of the floor's", rate, self.floor(rate).times(0.9));
                self.judge("ringpull", None, rate, self.peer(rate));
                self.judge("ringpull", target, cpu, self.peer(cpu).times(0.1));
            }
            "ceiling" => {
                let inline = at_default_cap("inline: 2× the floor's");
                let workers = at_default_cap("workers: 2.5× the floor's");
                let bar = self
                    .peer(rate)
                    .times(10.0)
                    .lower(self.floor(rate).times(0.8));
                self.require(
                    "10× the best peer's, or 80% of the floor's if lower",
                    rate,
                    bar,
                );
                if inline.is_some() {
                    self.judge("ringpull-inline", inline, cpu, self.floor(cpu).times(2.0));
                }
                self.judge("ringpull", workers, cpu, self.floor(cpu).times(2.5));
                if self.case.standing("ringpull-stream").is_some() {
                    let bar = best(self.case.standing("ringpull"), cpu).times(1.5);
                    self.judge(
                        "ringpull-stream",
                        Some("stream: 1.5× the workers'"),
                        cpu,
                        bar,
                    );
                }
            }
            "far" => self.against_peer("4× the best peer's", rate, 4.0),
            "thin-link" => {
                self.require("at least 85", LinkPercent, fixed(85.0, "limit"));
                // Packet headers leave 95.6%. Between clients that are this close, only the timing of
                // the first and last reply decides.
                let bar = self.peer(LinkPercent).lower(fixed(94.0, "a full link"));
                self.require("the most, or a full link", LinkPercent, bar);
                self.require("at most 1.2", FetchedPerDelivered, fixed(1.2, "limit"));
            }
            "broker-load" => {
                self.against_peer("1.5× Java's", RequestsPerSecond, 1.5);
                for metric in [KibPerSecond, ServerCpuPercent] {
                    self.judge("ringpull", None, metric, self.peer(metric));
                }
            }
            "scaling" => {
                if let Some((smaller, times)) = smaller_case(&self.case.name) {
                    let is_idle = own(sheet, &self.case.name, CpuMs).limit().is_none();
                    let metric = if is_idle { ClientCpuPercent } else { CpuMs };
                    let target = format!("{:.0}× its own at {smaller}", 1.2 * times);
                    self.require(
                        &target,
                        metric,
                        own(sheet, &smaller, metric).times(1.2 * times),
                    );
                }
            }
            "failing-topic" if self.case.name != ALONE => {
                let bar = own(sheet, ALONE, P50Us).times(1.5);
                self.require("1.5× its own alone", P50Us, bar);
                self.judge("ringpull", None, P99Us, own(sheet, ALONE, P99Us));
            }
            "latency-replay" => {
                self.against_peer("1/3 of the best peer's", P99Us, 1.0 / 3.0);
                self.against_peer("1/5 of the best peer's", P999Us, 0.2);
            }
            "latency-real" => {
                for metric in [P50Us, P99Us, P999Us] {
                    self.against_peer("the lowest", metric, 1.0);
                }
            }
            "missed-wake-up" => self.require("within 100 ms", MaxUs, fixed(1e5, "limit")),
            "slow-handler" => {
                self.require(
                    "95% of the ideal",
                    rate,
                    fixed(IDEAL_SLOW_RATE, "ideal").times(0.95),
                );
            }
            "per-key" => {
                let bar = best(self.case.standing("ringpull-orderly"), rate).times(12.0);
                self.judge("ringpull-per-key", Some("12× orderly"), rate, bar);
            }
            "memory" if self.case.name == STALLED => {
                let bar = fixed(f64::from(BUDGET_MIB + 32), "limit");
                self.require("the budget plus 32", PeakRssMib, bar);
            }
            "memory" => self.lowest_memory(),
            "idle" => {
                self.require("under 0.5", ClientCpuPercent, fixed(0.5, "limit"));
                self.lowest_memory();
            }
            "growth" if self.case.name == "1600 queues" => {
                let bar = own(sheet, "16 queues", cpu);
                self.require("1.3× its own at 16 queues", cpu, bar.times(1.3));
            }
            "start" => self.against_peer("the soonest", FirstMessageMs, 1.0),
            "command" => {
                self.against_peer("3× Java's", rate, 3.0);
                self.against_peer("1/8 of Java's", cpu, 0.125);
            }
            _ => {}
        }
    }
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub(super) fn table(sheets: &[Sheet]) -> String {
    let mut text = header(&[
        "Workload", "Figure", "Target", "ringpull", "Against", "Ratio", "Verdict",
    ]);
    for sheet in sheets {
        for case in &sheet.cases {
            let mut judge = Judge {
                workload: &sheet.workload,
                case,
                rows: String::new(),
            };
            judge.apply_targets(sheet);
            text += &judge.rows;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Round;

    fn standing(contestant: &str, rates: &[f64]) -> Standing {
        let rounds = rates
            .iter()
            .map(|&rate| Round::default().with(MessagesPerSecond, rate));
        Standing {
            contestant: contestant.into(),
            rounds: rounds.collect(),
            ..Standing::default()
        }
    }

    fn first_verdict(workload: &str, standings: Vec<Standing>) -> String {
        let cases = vec![Case {
            name: "case".into(),
            standings,
        }];
        let text = table(&[Sheet {
            workload: workload.into(),
            provenance: String::new(),
            cases,
        }]);
        let verdict = text.lines().nth(2).and_then(|line| line.rsplit('|').nth(1));
        verdict.unwrap().trim_matches([' ', '*']).to_owned()
    }

    #[test]
    fn the_median_is_held_against_the_best_peer() {
        let far = |ours| {
            let peers = [standing("go", &[5.0]), standing("java-default", &[10.0])];
            let others = [standing("floor", &[99.0]), standing("ringpull", ours)];
            first_verdict("far", peers.into_iter().chain(others).collect())
        };
        assert_eq!(far(&[1.0, 40.0, 41.0]), "met");
        assert_eq!(far(&[38.0, 39.0, 900.0]), "missed");
    }

    #[test]
    fn the_ceiling_takes_the_lower_of_its_two_bars() {
        let ceiling = |floor| {
            let rates = [("ringpull", 85.0), ("java", 10.0), ("floor", floor)];
            first_verdict(
                "ceiling",
                rates.map(|(name, rate)| standing(name, &[rate])).into(),
            )
        };
        assert_eq!(ceiling(100.0), "met");
        assert_eq!(ceiling(200.0), "missed");
    }

    #[test]
    fn an_absent_peer_or_a_failed_run_is_no_win() {
        let alone = vec![standing("ringpull", &[50.0]), standing("java", &[])];
        assert_eq!(first_verdict("far", alone), "not measured");
        let mut ours = standing("ringpull", &[50.0]);
        ours.failures.push("lost a message".into());
        assert_eq!(
            first_verdict("far", vec![ours, standing("java", &[1.0])]),
            "failed"
        );
    }
}
