//! Turns the sheets in a folder into `report.md` and its plots.

mod judge;
mod plots;
mod summary;
mod targets;
mod verdicts;

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use crate::results::Sheet;
use crate::tables::table;
use crate::workloads::WORKLOADS;

const RESULTS: &str = "Each figure is the median of its rounds. Peers are tuned, except on *memory*, \
    *start* and *idle*. On *compressed* the floor is the bare decompressor. † marks a contestant of \
    which some runs failed.";
const TARGETS: &str = "A ratio is ringpull's figure divided by the other's from the same round. It is \
    the median of the rounds, and the brackets hold the true median with a confidence of 75% after \
    three rounds, and 90% or more after five. **Bold** results miss.";
const VERDICTS: &str = "A verdict is within the noise if its interval reaches across the target. The \
    workloads' tables that follow give each median with the range of the rounds.";

/// Writes the report, and returns its table of verdicts.
pub(crate) fn write(folder: &Path) -> Result<String> {
    let (mut sheets, mut details) = (Vec::new(), String::new());
    for workload in WORKLOADS {
        let Some(sheet) = Sheet::load(folder, workload.name)? else {
            continue;
        };
        let (name, about) = (workload.name, workload.about);
        let (provenance, seconds) = (&sheet.provenance, sheet.seconds);
        writeln!(
            details,
            "\n## {name}\n\n{about}\n\n{provenance}. It took {seconds} s."
        )?;
        if let Some(cause) = &sheet.failure {
            writeln!(details, "\n**It ended early:** {cause}")?;
        }
        if let Some(svg) = plots::draw(&sheet)? {
            std::fs::write(folder.join(format!("{name}.svg")), svg)?;
            writeln!(details, "\n![{name}]({name}.svg)")?;
        }
        for case in &sheet.cases {
            details += &table(case);
        }
        sheets.push(sheet);
    }
    let verdicts = targets::verdicts(&sheets);
    let (results, by_target) = (summary::tables(&sheets), verdicts::by_target(&verdicts));
    let in_full = verdicts::in_full(&verdicts);
    let report = format!(
        "# Benchmark results\n\n## Results\n\n{RESULTS}\n{results}\n## Targets\n\n{TARGETS}\n\n\
         {by_target}\n## Verdicts\n\n{VERDICTS}\n\n{in_full}{details}"
    );
    std::fs::write(folder.join("report.md"), report)?;
    Ok(in_full)
}
