//! Verdicts as tables.

use super::judge::{Outcome, Reference, Verdict};
use crate::spread::Spread;
use crate::tables::{header, number, row};

fn ratio(Spread { min, median, max }: Spread) -> String {
    let digits = |ratio: f64| match ratio {
        ..0.1 => format!("{ratio:.3}"),
        _ => number(ratio),
    };
    match digits(min) == digits(max) {
        true => format!("{}×", digits(median)),
        false => format!("{}× ({}–{})", digits(median), digits(min), digits(max)),
    }
}

fn words(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Failed => "**failed**",
        Outcome::NotMeasured => "not measured",
        Outcome::NoTarget => "no target",
        Outcome::Met { is_sure: true } => "met",
        Outcome::Met { is_sure: false } => "met, within the noise",
        Outcome::Missed { is_sure: true } => "**missed**",
        Outcome::Missed { is_sure: false } => "**missed**, within the noise",
    }
}

/// A row for each verdict, with both figures.
pub(super) fn in_full(verdicts: &[Verdict]) -> String {
    let mut text = header(&[
        "Workload", "Figure", "Target", "ringpull", "Against", "Ratio", "Verdict",
    ]);
    for verdict in verdicts {
        let against = verdict.reference.as_ref().and_then(|reference| {
            let value = number(reference.value()?);
            Some(match reference {
                Reference::Measured(owner, _) => format!("{value} ({owner})"),
                Reference::Fixed(_) => value,
            })
        });
        let cells = [
            Some(format!("{}, {}", verdict.workload, verdict.case)),
            Some(verdict.metric.heading().to_owned()),
            verdict.target.clone(),
            verdict.ours.map(number),
            against,
            verdict.ratio.map(ratio),
            Some(words(verdict.outcome).to_owned()),
        ];
        text += &row(&cells.map(Option::unwrap_or_default));
    }
    text
}

/// A row for each target, with the result of each case.
pub(super) fn by_target(verdicts: &[Verdict]) -> String {
    let mut text = header(&["Workload", "Figure", "Target", "Result"]);
    let mut left: Vec<_> = verdicts.iter().filter(|it| it.target.is_some()).collect();
    while let Some(&first) = left.first() {
        let same = left.extract_if(.., |it| {
            (&it.workload, it.metric, &it.target) == (&first.workload, first.metric, &first.target)
        });
        text += &row(&[
            format!("*{}*", first.workload),
            first.metric.heading().to_owned(),
            first.target.clone().unwrap_or_default(),
            same.map(result).collect::<Vec<_>>().join("; "),
        ]);
    }
    text
}

fn result(verdict: &Verdict) -> String {
    let figure = match verdict.reference {
        Some(Reference::Fixed(_)) => verdict.ours.map(number),
        _ => verdict.ratio.map(ratio),
    };
    let result = match (verdict.outcome, figure) {
        (Outcome::Met { .. }, Some(figure)) => figure,
        (Outcome::Missed { .. }, Some(figure)) => format!("**{figure}**"),
        (outcome, _) => words(outcome).to_owned(),
    };
    format!("{}: {result}", verdict.case)
}
