//! The command line.

use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::selection::Selection;
use crate::system;
use crate::workloads::{WORKLOADS, Workload};

/// Measures ringpull beside the Java, Go and Rust clients and a bare socket loop.
#[derive(Parser)]
#[command(name = "perf/run", bin_name = "perf/run")]
pub struct Options {
    #[command(flatten)]
    pub(crate) selection: Selection,
    /// Run only these workloads; the report keeps the others' results from earlier runs
    #[arg(long, value_name = "WORKLOAD,..", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,
    /// The folder for results [default: perf/out/full, quick or ci]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure nothing: only write the report again from the folder's JSON
    #[arg(long)]
    pub(crate) report: bool,
}

fn workload_names() -> PossibleValuesParser {
    let names = WORKLOADS.iter().map(|workload| workload.name);
    PossibleValuesParser::new(names.chain(["latency", "tls", "filter"]))
}

impl Options {
    pub(crate) fn folder(&self) -> PathBuf {
        let default = || {
            system::root()
                .join("perf/out")
                .join(self.selection.plan().name)
        };
        self.out.clone().unwrap_or_else(default)
    }

    pub(crate) fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        WORKLOADS.iter().filter(|workload| {
            self.only.is_empty() || self.only.iter().any(|name| workload.name.starts_with(name))
        })
    }
}
