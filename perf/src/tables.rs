//! Figures as Markdown tables.

use std::collections::BTreeSet;

use crate::results::{Case, Standing};
use crate::spread::Spread;

pub(crate) fn table(case: &Case) -> String {
    let rounds = case.standings.iter().flat_map(|standing| &standing.rounds);
    let metrics: BTreeSet<_> = rounds
        .flat_map(|round| round.figures.keys().copied())
        .collect();
    let mut headings = vec!["Contestant"];
    headings.extend(metrics.iter().map(|metric| metric.heading()));
    headings.extend(["Rounds", "Settings"]);
    let mut text = format!("\n### {}\n\n{}", case.name, header(&headings));
    for standing in &case.standings {
        let figure = |&metric| standing.spread(metric).map(with_range).unwrap_or_default();
        let mut cells = vec![standing.contestant.clone()];
        cells.extend(metrics.iter().map(figure));
        cells.extend([outcome(standing), standing.settings.clone()]);
        text += &row(&cells);
    }
    text
}

fn outcome(standing: &Standing) -> String {
    let (counted, failed) = (standing.rounds.len(), standing.failures.len());
    match standing.failures.first() {
        Some(reason) => format!(
            "{counted}; **{failed} failed**: {}",
            reason.replace('|', "/")
        ),
        None => counted.to_string(),
    }
}

pub(crate) fn header(headings: &[&str]) -> String {
    format!(
        "| {} |\n|{}\n",
        headings.join(" | "),
        "---|".repeat(headings.len())
    )
}

pub(crate) fn row(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

fn with_range(Spread { min, median, max }: Spread) -> String {
    if number(min) == number(max) {
        return number(median);
    }
    format!("{} ({}–{})", number(median), number(min), number(max))
}

/// About three digits, which is more than the noise allows.
pub(crate) fn number(value: f64) -> String {
    match value {
        999_500.0.. => format!("{:.2}M", value / 1e6),
        99_950.0.. => format!("{:.0}k", value / 1e3),
        10_000.0.. => format!("{:.1}k", value / 1e3),
        999.5.. => {
            let whole = value.round() as u32;
            format!("{},{:03}", whole / 1000, whole % 1000)
        }
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
