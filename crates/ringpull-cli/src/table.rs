//! Rows as a table for people, or as JSON lines for programs. Both are safe for a terminal.

use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

use crate::{meter, text};

/// A longer cell is cut. It is as wide as every other row would become.
const CELL_CHARS_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// Text for people
    Table,
    /// One object a line
    Json,
}

/// One column: its heading, which begins with `>` to align it right, and its cell for a row.
pub(crate) type Column<'a, R> = (&'a str, &'a dyn Fn(&R) -> String);

pub(crate) fn render<R>(columns: &[Column<'_, R>], rows: &[R]) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(
        columns
            .iter()
            .map(|(heading, _)| heading.trim_start_matches('>')),
    );
    for row in rows {
        let cells = columns.iter().map(|(_, cell)| cell(row));
        table.add_row(cells.map(|cell| text::escape(&text::shorten(&cell, CELL_CHARS_MAX))));
    }
    for (column, (heading, _)) in table.column_iter_mut().zip(columns) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

pub(crate) fn json_lines(rows: impl IntoIterator<Item = impl Serialize>) -> String {
    let line = |row| {
        let json = serde_json::to_string(&row).expect("a row has only text for keys");
        text::escape_json(&json) + "\n"
    };
    rows.into_iter().map(line).collect()
}

/// A figure that may be unknown.
pub(crate) fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "?".to_owned(), |value| value.to_string())
}

/// Writes whole lines to stdout.
pub(crate) fn print(lines: &str) -> io::Result<()> {
    meter::aside(|| io::stdout().write_all(lines.as_bytes()))
}

#[test]
fn columns_line_up_as_a_terminal_shows_them() {
    let rows = [["é\t", "1234", "x"], ["订单", "5", ""]];
    let columns: [Column<'_, [&str; 3]>; 3] = [
        ("A", &|row| row[0].into()),
        (">N", &|row| row[1].into()),
        ("LAST", &|row| row[2].into()),
    ];
    assert_eq!(
        render(&columns, &rows),
        "A        N  LAST\né\\t   1234  x\n订单     5\n"
    );
}
