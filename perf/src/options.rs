//! The command line, and the size of each kind of run.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::roster::{Entry, NAMES};
use crate::workloads::{WORKLOADS, Workload};

/// Measures ringpull beside the Java, Go and Rust clients and a bare socket loop.
#[derive(Parser)]
#[command(name = "perf/run", bin_name = "perf/run")]
pub struct Options {
    /// One short round of every workload, at 128 B × 32 and without the peers' untuned twins
    #[arg(long)]
    pub(crate) quick: bool,
    /// One very short round of each workload's first case, with Java as the only peer
    #[arg(long)]
    pub(crate) ci: bool,
    /// Run only these workloads; the report keeps the others' results from earlier runs
    #[arg(long, value_name = "WORKLOAD,..", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,
    /// Run only the cases whose names hold one of these texts, as in '128 B × 32'
    #[arg(long, value_name = "TEXT,..", value_delimiter = ',')]
    pub(crate) cases: Vec<String>,
    /// Who runs, in every case; `java:threads=2:gc=G1` changes settings
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    pub(crate) contestants: Vec<Entry>,
    /// Rounds for each case [default: 5, or 1 with --quick or --ci]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    rounds: Option<u8>,
    /// The folder for results [default: perf/out/full, quick or ci]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure nothing: only write the report again from the folder's JSON
    #[arg(long)]
    pub(crate) report: bool,
}

fn workload_names() -> PossibleValuesParser {
    let names = WORKLOADS.iter().map(|workload| workload.name);
    PossibleValuesParser::new(names.chain(["latency"]))
}

/// How much is measured.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) name: &'static str,
    pub(crate) rounds: usize,
    /// How long the measured part of a run should last.
    pub(crate) steady: Duration,
    /// How many runs of a JVM may be discarded in one case, because it was still compiling.
    pub(crate) cold_runs: usize,
}

impl Options {
    pub(crate) fn plan(&self) -> Plan {
        let (name, rounds, steady_ms, cold_runs) = match (self.ci, self.quick) {
            (true, _) => ("ci", 1, 150, 0),
            (_, true) => ("quick", 1, 500, 3),
            _ => ("full", 5, 1000, 14),
        };
        Plan {
            name,
            rounds: self.rounds.unwrap_or(rounds).into(),
            steady: Duration::from_millis(steady_ms),
            cold_runs,
        }
    }

    pub(crate) fn folder(&self) -> PathBuf {
        let default = || crate::root().join("perf/out").join(self.plan().name);
        self.out.clone().unwrap_or_else(default)
    }

    pub(crate) fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        WORKLOADS.iter().filter(|workload| {
            self.only.is_empty() || self.only.iter().any(|name| workload.name.starts_with(name))
        })
    }

    /// Everyone who may run.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        if !self.contestants.is_empty() {
            return self.contestants.clone();
        }
        let in_ci = |name: &str| name.starts_with("ringpull") || ["java", "floor"].contains(&name);
        let names = NAMES.into_iter().filter(|name| !self.ci || in_ci(name));
        names.filter_map(|name| name.parse().ok()).collect()
    }
}
