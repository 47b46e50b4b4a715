//! The medians of all workloads, in the tables of `docs/performance.md`.

use crate::results::Metric::{self, *};
use crate::results::{Case, Sheet, Standing};
use crate::tables::{header, number, row};

/// Each column's heading, and the contestants of whom the first that ran fills it.
const COLUMNS: [(&str, &[&str]); 7] = [
    ("ringpull", &["ringpull"]),
    ("Inline", &["ringpull-inline"]),
    ("On epoll", &["ringpull-epoll"]),
    ("Java", &["java", "java-default"]),
    ("Go", &["go", "go-default"]),
    ("Rust", &["rust", "rust-default"]),
    ("Floor", &["floor", "decompressor"]),
];

const LATENCY: &[Metric] = &[P50Us, P99Us, P999Us];

/// The figures that the last table has, with the workload of each.
const OTHER_FIGURES: [(&str, Metric); 15] = [
    ("system-calls", SystemCalls),
    ("missed-wake-up", MaxUs),
    ("memory", PeakRssMib),
    ("idle", PeakRssMib),
    ("idle", ClientCpuPercent),
    ("start", FirstMessageMs),
    ("start", SinceLaunchMs),
    ("thin-link", LinkPercent),
    ("thin-link", FetchedPerDelivered),
    ("broker-load", RequestsPerSecond),
    ("broker-load", KibPerSecond),
    ("broker-load", ServerCpuPercent),
    ("pop", ServerCpuNsPerMessage),
    ("scaling", CpuMs),
    ("scaling", ClientCpuPercent),
];

/// A row's name, and its cells.
type Line = (String, Vec<String>);

fn cell(standing: &Standing, metrics: &[Metric]) -> Option<String> {
    let median = |&metric| Some(number(standing.spread(metric)?.median));
    let medians = metrics.iter().map(median).collect::<Option<Vec<_>>>()?;
    let mark = if standing.failures.is_empty() {
        ""
    } else {
        "†"
    };
    Some(medians.join(" / ") + mark)
}

fn in_column<'a>(case: &'a Case, contestants: &[&str]) -> Option<&'a Standing> {
    contestants.iter().find_map(|name| case.standing(name))
}

/// `None` if nobody has these figures in this case.
fn line(name: String, case: &Case, metrics: &[Metric]) -> Option<Line> {
    let standings = COLUMNS.map(|(_, contestants)| in_column(case, contestants));
    standings
        .iter()
        .flatten()
        .find_map(|it| cell(it, metrics))?;
    let text = |standing: &Standing| match standing.rounds.is_empty() {
        true => Some("failed".to_owned()),
        false => cell(standing, metrics),
    };
    let cells = standings.map(|standing| standing.and_then(text).unwrap_or_default());
    Some((name, cells.into()))
}

/// Leaves out the columns that are empty.
fn table(corner: &str, headings: &[&str], lines: Vec<Line>) -> String {
    let is_used = |&column: &usize| lines.iter().any(|(_, cells)| !cells[column].is_empty());
    let used: Vec<_> = (0..headings.len()).filter(is_used).collect();
    if used.is_empty() {
        return String::new();
    }
    let mut top = vec![corner];
    top.extend(used.iter().map(|&column| headings[column]));
    // Figures are aligned to the right.
    let mut text = header(&top)
        .replace("---|", "--:|")
        .replacen("--:|", "---|", 1);
    for (name, cells) in &lines {
        let mut all = vec![name.clone()];
        all.extend(used.iter().map(|&column| cells[column].clone()));
        text += &row(&all);
    }
    format!("\n{text}")
}

pub(super) fn tables(sheets: &[Sheet]) -> String {
    let cases = sheets.iter().flat_map(|sheet| {
        let name = |case: &Case| format!("*{}*, {}", sheet.workload, case.name);
        (sheet.cases.iter()).map(move |case| (sheet.workload.as_str(), name(case), case))
    });
    // These two measure a rate only on the way to another figure.
    let timed =
        (cases.clone()).filter(|(workload, ..)| !["memory", "thin-link"].contains(workload));
    let headings = COLUMNS.map(|(heading, _)| heading);
    let main = [
        ("Messages a second", &[MessagesPerSecond][..]),
        ("CPU for a message, in ns", &[CpuNsPerMessage]),
        ("p50 / p99 / p99.9, in µs", LATENCY),
    ];
    let mut text = String::new();
    for (corner, metrics) in main {
        let lines = (timed.clone()).filter_map(|(_, name, case)| line(name, case, metrics));
        text += &table(corner, &headings, lines.collect());
    }

    let others = OTHER_FIGURES.into_iter().flat_map(|(wanted, metric)| {
        let own = (cases.clone()).filter(move |(workload, ..)| *workload == wanted);
        own.filter_map(move |(_, name, case)| {
            line(format!("{name}: {}", metric.heading()), case, &[metric])
        })
    });
    text += &table("Other figures", &headings, others.collect());

    let mut variants = Vec::new();
    for (_, name, case) in timed {
        let shown = COLUMNS.map(|(_, contestants)| Some(&in_column(case, contestants)?.contestant));
        for standing in &case.standings {
            let cells = main.map(|(_, metrics)| cell(standing, metrics).unwrap_or_default());
            if !shown.contains(&Some(&standing.contestant)) && !cells.concat().is_empty() {
                variants.push((format!("{name}: `{}`", standing.contestant), cells.into()));
            }
        }
    }
    text + &table("Variants", &main.map(|(corner, _)| corner), variants)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Round;

    #[test]
    fn every_contestant_has_one_place() {
        let standing = |(name, rate): (&str, Option<f64>)| {
            let mut standing = Standing {
                contestant: name.into(),
                ..Standing::default()
            };
            let round = rate.map(|rate| Round::default().with(MessagesPerSecond, rate));
            standing.add(anyhow::Context::context(round, "stalled"));
            standing
        };
        let rates = [
            ("ringpull", Some(1.5e6)),
            ("java", Some(1635.0)),
            ("java-default", Some(700.0)),
            ("rust", None),
        ];
        let sheet = Sheet {
            workload: "drain".into(),
            cases: vec![Case {
                name: "small".into(),
                standings: rates.map(standing).into(),
            }],
            ..Sheet::default()
        };
        let expected = "
| Messages a second | ringpull | Java | Rust |
|---|--:|--:|--:|
| *drain*, small | 1.50M | 1,635 | failed |

| Variants | Messages a second |
|---|--:|
| *drain*, small: `java-default` | 700 |
";
        assert_eq!(tables(&[sheet]), expected);
    }
}
