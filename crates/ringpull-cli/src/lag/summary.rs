//! The line below the table.

use super::{rates::Flow, rows::Row};
use crate::{table, text, time};

/// One for each group.
pub(super) fn lines(rows: &[Row<'_>], with_group: bool) -> String {
    let line = |rows: &[Row<'_>]| match with_group {
        true => format!("{}: {}\n", text::escape(rows[0].group), totals(rows)),
        false => totals(rows) + "\n",
    };
    rows.chunk_by(|a, b| a.group == b.group).map(line).collect()
}

fn totals(rows: &[Row<'_>]) -> String {
    let sum = |of: fn(&Row<'_>) -> u64| rows.iter().map(|row| u128::from(of(row))).sum::<u128>();
    let lag = sum(|row| row.lag);
    let mut line = format!("total lag: {lag}, live members: {}", rows[0].members);
    let caveats = [
        ("deleted unread", sum(|row| row.deleted)),
        (
            "queues with no offset",
            sum(|row| row.committed.is_none().into()),
        ),
        (
            "offsets past the end",
            sum(|row| (row.committed > Some(row.end)).into()),
        ),
        ("queues read from a slave", sum(|row| row.from_slave.into())),
    ];
    for (what, count) in caveats.iter().filter(|(_, count)| *count > 0) {
        line += &format!(", {what}: {count}");
    }
    if let Some(age_ms) = rows.iter().filter_map(|row| row.age_ms).max() {
        line += &format!(", oldest: {}", time::show_duration(age_ms));
    }
    if rows[0].dead_letters != Some(0) {
        line += &format!(
            ", dead letters: {}",
            table::or_unknown(rows[0].dead_letters)
        );
    }
    let rates = rows
        .iter()
        .filter_map(|row| row.flow.in_per_s.zip(row.flow.out_per_s));
    if let Some((arriving, leaving)) = rates.reduce(|a, b| (a.0 + b.0, a.1 + b.1)) {
        let flow = Flow::new(arriving, leaving, lag as f64);
        let (arriving, leaving, wait) = (flow.show_in(), flow.show_out(), flow.show_catch_up());
        line += &format!(", in: {arriving}/s, out: {leaving}/s, catch-up: {wait}");
    }
    if rows.iter().any(|row| row.popped) {
        line += "; POP: messages that are taken and not yet acknowledged are in no figure";
    }
    line
}
