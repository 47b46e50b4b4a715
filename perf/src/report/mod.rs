//! Turns the sheets in a folder into `report.md` and its plots.

mod plots;
mod targets;

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use crate::results::Sheet;
use crate::tables::table;
use crate::workloads::WORKLOADS;

/// Writes the report, and returns its table of verdicts.
pub(crate) fn write(folder: &Path) -> Result<String> {
    let (mut sheets, mut details) = (Vec::new(), String::new());
    for workload in &WORKLOADS {
        let Some(sheet) = Sheet::load(folder, workload.name)? else {
            continue;
        };
        let (name, about) = (workload.name, workload.about);
        writeln!(details, "\n## {name}\n\n{about}\n\n{}.", sheet.provenance)?;
        if let Some(svg) = plots::draw(&sheet)? {
            std::fs::write(folder.join(format!("{name}.svg")), svg)?;
            writeln!(details, "\n![{name}]({name}.svg)")?;
        }
        for case in &sheet.cases {
            details += &table(case);
        }
        sheets.push(sheet);
    }
    let verdicts = targets::table(&sheets);
    let legend = "Figures are medians of the rounds, with the range in brackets. \
                  A peer without `-default` in its name is tuned.";
    let report = format!("# Benchmark results\n\n{legend}\n\n## Targets\n\n{verdicts}{details}");
    std::fs::write(folder.join("report.md"), report)?;
    Ok(verdicts)
}
