//! ringpull's targets.

use super::judge::{Bar, Judge, Verdict};
use crate::results::Metric::{self, *};
use crate::results::Sheet;
use crate::workloads::{
    ALONE, BUDGET_MIB, IDEAL_SLOW_RATE, LONE_SEND, POP_FAR, POP_NEAR, STALLED, TWO_CPUS,
    smaller_case,
};

const RATE: Metric = MessagesPerSecond;
const CPU: Metric = CpuNsPerMessage;
const INLINE: &str = "ringpull-inline";
const HIGH_RATE: &str = "20000 a second";

pub(super) fn verdicts(sheets: &[Sheet]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for sheet in sheets {
        for case in &sheet.cases {
            let judge = &mut Judge {
                workload: &sheet.workload,
                case,
                verdicts: &mut verdicts,
            };
            apply(judge, sheet);
            against_epoll(judge);
        }
    }
    verdicts
}

/// ringpull's own figure in another case.
fn own(sheet: &Sheet, case: &str, metric: Metric) -> Bar {
    let cases = sheet.cases.iter().filter(|other| other.name == case);
    Bar::best(cases.filter_map(|case| case.standing("ringpull")), metric)
}

fn against_epoll(judge: &mut Judge<'_>) {
    let (target, factor) = match (judge.workload, judge.case.name.as_str()) {
        ("latency-replay", HIGH_RATE) => ("0.9× epoll's", 0.9),
        _ => ("no more than epoll's", 1.0),
    };
    for metric in [CPU, P50Us, FirstMessageMs] {
        let bar = judge.of("ringpull-epoll", metric).times(factor);
        if bar.limit().is_some() {
            judge.require(target, metric, bar);
        }
    }
}

/// One target for the handler on the loop, and one for the default workers.
fn against_floor(judge: &mut Judge<'_>, metric: Metric, inline: f64, workers: f64) {
    for (who, name, factor) in [(INLINE, "inline", inline), ("ringpull", "workers", workers)] {
        let target = format!("{name}: {factor}× the floor's");
        let bar = judge.of("floor", metric).times(factor);
        judge.judge(who, Some(&target), metric, bar);
    }
}

fn lowest_memory(judge: &mut Judge<'_>) {
    judge.against_peer("the lowest", PeakRssMib, 1.0);
    judge.require("under 12", PeakRssMib, Bar::fixed(12.0));
}

fn drain(judge: &mut Judge<'_>) {
    judge.require(
        "0.95× the floor's",
        RATE,
        judge.of("floor", RATE).times(0.95),
    );
    judge.judge("ringpull", None, RATE, judge.peer(RATE));
    let factor = match judge.case.name.as_str() {
        "128 B × 32" => 1.2,
        "1 KiB × 32" => 1.4,
        _ => return judge.judge("ringpull", None, CPU, judge.of("floor", CPU)),
    };
    let bar = judge.of("floor", CPU).times(factor);
    judge.require(&format!("{factor}× the floor's"), CPU, bar);
    judge.against_peer("0.1× the best peer's", CPU, 0.1);
}

fn ceiling(judge: &mut Judge<'_>) {
    let floor = judge.of("floor", RATE).times(0.8);
    let bar = judge.peer(RATE).times(10.0).lower(floor);
    judge.require(
        "10× the best peer's, or 0.8× the floor's if lower",
        RATE,
        bar,
    );
    if judge.case.name.ends_with("× 32") {
        against_floor(judge, CPU, 1.25, 1.6);
    } else {
        judge.judge("ringpull", None, CPU, judge.of("floor", CPU));
    }
    if judge.has("ringpull-stream") {
        let bar = judge.of("ringpull", CPU).times(1.5);
        judge.judge(
            "ringpull-stream",
            Some("stream: 1.5× the workers'"),
            CPU,
            bar,
        );
    }
}

fn compressed(judge: &mut Judge<'_>) {
    if judge.case.name == TWO_CPUS {
        // The server needs part of one CPU, so the rate cannot double.
        for (who, name) in [
            ("ringpull-two-loops", "loops"),
            ("ringpull-two-workers", "workers"),
        ] {
            let target = format!("two {name}: 1.5× one inline loop's");
            judge.judge(who, Some(&target), RATE, judge.of(INLINE, RATE).times(1.5));
        }
        return;
    }
    match judge.case.name.as_str() {
        "zlib" => judge.against_peer("2× the best peer's", RATE, 2.0),
        _ => judge.judge("ringpull", None, RATE, judge.peer(RATE)),
    }
    let bar = judge.of("decompressor", RATE).times(0.8);
    judge.require("0.8× the bare decompressor's", RATE, bar);
}

fn replayed_latency(judge: &mut Judge<'_>) {
    against_floor(judge, P50Us, 1.1, 1.4);
    judge.against_peer("below every peer's", P99Us, 1.0);
    against_floor(judge, P99Us, 1.5, 1.5);
    judge.against_peer("0.2× the best peer's", P999Us, 0.2);
    if judge.case.name == HIGH_RATE {
        against_floor(judge, CPU, 1.15, 1.5);
    }
    if judge.has("ringpull-local") {
        let target = Some("with an await of 200 µs: under 400");
        judge.judge("ringpull-local", target, P50Us, Bar::fixed(400.0));
    }
}

fn apply(judge: &mut Judge<'_>, sheet: &Sheet) {
    let case = judge.case.name.as_str();
    match judge.workload {
        "drain" => drain(judge),
        "ceiling" => ceiling(judge),
        "compressed" => compressed(judge),
        "tls-replay" | "filter-replay" => judge.against_peer("3× the best peer's", RATE, 3.0),
        "tls-real" | "filter-real" => judge.against_peer("the highest", RATE, 1.0),
        "system-calls" => judge.judge(INLINE, Some("inline: 2"), SystemCalls, Bar::fixed(2.0)),
        "far" => judge.against_peer("4× the best peer's", RATE, 4.0),
        "thin-link" => {
            judge.require("at least 85", LinkPercent, Bar::fixed(85.0));
            // Packet headers leave 95.6%. Between clients that are this close, only the timing of
            // the first and last reply decides.
            let bar = judge.peer(LinkPercent).lower(Bar::fixed(94.0));
            judge.require("the most, or 94", LinkPercent, bar);
            judge.require("at most 1.2", FetchedPerDelivered, Bar::fixed(1.2));
        }
        "broker-load" => {
            judge.against_peer("1.5× Java's", RequestsPerSecond, 1.5);
            for metric in [KibPerSecond, ServerCpuPercent] {
                judge.judge("ringpull", None, metric, judge.peer(metric));
            }
        }
        "scaling" => {
            if let Some((smaller, times)) = smaller_case(case) {
                let is_idle = judge.of("ringpull", CpuMs).limit().is_none();
                let metric = if is_idle { ClientCpuPercent } else { CpuMs };
                let target = format!("{:.0}× its own at {smaller}", 1.2 * times);
                let bar = own(sheet, &smaller, metric).times(1.2 * times);
                judge.require(&target, metric, bar);
            }
        }
        "failing-topic" if case != ALONE => {
            let bar = own(sheet, ALONE, P50Us).times(1.5);
            judge.require("1.5× its own alone", P50Us, bar);
            judge.judge("ringpull", None, P99Us, own(sheet, ALONE, P99Us));
        }
        "latency-replay" => replayed_latency(judge),
        "latency-real" => {
            for metric in [P50Us, P99Us, P999Us] {
                judge.against_peer("the lowest", metric, 1.0);
                judge.judge("ringpull", None, metric, judge.of("floor", metric));
            }
        }
        "missed-wake-up" => judge.require("within 100 ms", MaxUs, Bar::fixed(1e5)),
        "slow-handler" => {
            let bar = Bar::fixed(IDEAL_SLOW_RATE).times(0.95);
            judge.require("0.95× the ideal 1,600", RATE, bar);
        }
        "per-key" => {
            let bar = judge.of("ringpull-orderly", RATE).times(12.0);
            judge.judge("ringpull-per-key", Some("12× orderly"), RATE, bar);
        }
        "memory" if case == STALLED => {
            let bar = Bar::fixed(f64::from(BUDGET_MIB + 32));
            judge.require("the budget plus 32", PeakRssMib, bar);
        }
        "memory" => lowest_memory(judge),
        "idle" => {
            judge.require("under 0.5", ClientCpuPercent, Bar::fixed(0.5));
            lowest_memory(judge);
        }
        "growth" if case == "1600 queues" => {
            let bar = own(sheet, "16 queues", CPU).times(1.2);
            judge.require("1.2× its own at 16 queues", CPU, bar);
        }
        "start" => judge.against_peer("the soonest", FirstMessageMs, 1.0),
        "produce" if case == LONE_SEND => {
            judge.against_peer("no slower than Java's", P50Us, 1.0);
            judge.judge("ringpull", None, P99Us, judge.peer(P99Us));
        }
        "produce" => {
            judge.against_peer("at least Java's", RATE, 1.0);
            judge.against_peer("0.2× Java's", CPU, 0.2);
        }
        "pop" if case == POP_NEAR => {
            judge.against_peer("0.05× Java's", CPU, 0.05);
            judge.judge("ringpull", None, RATE, judge.peer(RATE));
        }
        "pop" if case == POP_FAR => judge.against_peer("10× Java's", RATE, 10.0),
        "pop" => judge.against_peer("0.2× Java's", ServerCpuNsPerMessage, 0.2),
        "proxy" => {
            judge.against_peer("2× Java's", RATE, 2.0);
            judge.against_peer("0.2× Java's", CPU, 0.2);
        }
        "command" => {
            judge.against_peer("3× Java's", RATE, 3.0);
            judge.against_peer("0.125× Java's", CPU, 0.125);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::judge::Outcome;
    use crate::results::{Case, Round, Standing};

    const MET: Outcome = Outcome::Met { is_sure: true };
    const MISSED: Outcome = Outcome::Missed { is_sure: true };

    /// A rate of 0 stands for a run that failed.
    fn standing(contestant: &str, rates: &[f64]) -> Standing {
        let mut standing = Standing {
            contestant: contestant.into(),
            ..Standing::default()
        };
        for &rate in rates {
            let round = (rate > 0.0).then(|| Round::default().with(RATE, rate));
            standing.add(anyhow::Context::context(round, "lost a message"));
        }
        standing
    }

    fn first_outcome(workload: &str, rates: &[(&str, &[f64])]) -> Outcome {
        let standings = rates.iter().map(|(name, rates)| standing(name, rates));
        let case = Case {
            name: "case".into(),
            standings: standings.collect(),
        };
        let sheet = Sheet {
            workload: workload.into(),
            cases: vec![case],
            ..Sheet::default()
        };
        verdicts(&[sheet])[0].outcome
    }

    #[test]
    fn the_median_is_held_against_the_best_peer() {
        let far = |ours: &[f64]| {
            let others = [
                ("go", &[5.0; 3][..]),
                ("java-default", &[10.0; 3]),
                ("floor", &[99.0; 3]),
            ];
            first_outcome("far", &[&others[..], &[("ringpull", ours)]].concat())
        };
        assert_eq!(far(&[40.0, 40.0, 41.0]), MET);
        assert_eq!(far(&[1.0, 40.0, 41.0]), Outcome::Met { is_sure: false });
        assert_eq!(
            far(&[38.0, 39.0, 900.0]),
            Outcome::Missed { is_sure: false }
        );
    }

    #[test]
    fn figures_are_paired_by_round_also_past_a_failed_run() {
        let rates: [(_, &[f64]); 2] = [
            ("ringpull", &[5.0, 50.0, 500.0]),
            ("java", &[0.0, 10.0, 100.0]),
        ];
        assert_eq!(first_outcome("far", &rates), MET);
    }

    #[test]
    fn the_ceiling_takes_the_lower_of_its_two_bars() {
        let ceiling = |floor| {
            first_outcome(
                "ceiling",
                &[
                    ("ringpull", &[85.0]),
                    ("java", &[10.0]),
                    ("floor", &[floor]),
                ],
            )
        };
        assert_eq!(ceiling(100.0), MET);
        assert_eq!(ceiling(200.0), MISSED);
    }

    #[test]
    fn an_absent_peer_or_a_failed_run_is_no_win() {
        let alone = first_outcome("far", &[("ringpull", &[50.0]), ("java", &[])]);
        assert_eq!(alone, Outcome::NotMeasured);
        let lossy = first_outcome("far", &[("ringpull", &[50.0, 0.0]), ("java", &[1.0])]);
        assert_eq!(lossy, Outcome::Failed);
    }
}
