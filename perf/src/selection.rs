//! Which cases and contestants run, and for how long.

use std::time::Duration;

use clap::{Args, value_parser};

use crate::roster::{Entry, NAMES};

#[derive(Args)]
pub(crate) struct Selection {
    /// One short round of every workload, at 128 B × 32 and without the peers' untuned twins
    #[arg(long)]
    pub(crate) quick: bool,
    /// One very short round of each workload's first case, with Java as the only peer
    #[arg(long)]
    pub(crate) ci: bool,
    /// Run only the cases whose names hold one of these texts, as in '128 B × 32'
    #[arg(long, value_name = "TEXT,..", value_delimiter = ',')]
    pub(crate) cases: Vec<String>,
    /// Who runs, in every case; `java:threads=2:gc=G1` changes settings
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    pub(crate) contestants: Vec<Entry>,
    /// Rounds for each case [default: 5, or 1 with --quick or --ci]; long runs get fewer, and short ones more
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    rounds: Option<u8>,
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

impl Selection {
    pub(crate) fn plan(&self) -> Plan {
        let (name, rounds, steady_ms, cold_runs) = match (self.ci, self.quick) {
            (true, _) => ("ci", 1, 150, 0),
            (_, true) => ("quick", 1, 500, 3),
            _ => ("full", 5, 1000, 8),
        };
        Plan {
            name,
            rounds: self.rounds.unwrap_or(rounds).into(),
            steady: Duration::from_millis(steady_ms),
            cold_runs,
        }
    }

    /// For a workload whose runs are long and hardly differ. Its figures do not depend on a warm JVM.
    pub(crate) fn brief_plan(&self, most_rounds: usize) -> Plan {
        let plan = self.plan();
        Plan {
            rounds: plan.rounds.min(most_rounds),
            cold_runs: 0,
            ..plan
        }
    }

    /// For a workload whose runs are short and differ much. A single round stays one.
    pub(crate) fn repeated_plan(&self, times: usize) -> Plan {
        let plan = self.plan();
        Plan {
            rounds: plan.rounds * if plan.rounds > 1 { times } else { 1 },
            ..plan
        }
    }

    /// Everyone who may run.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        if !self.contestants.is_empty() {
            return self.contestants.clone();
        }
        let in_ci = |name: &str| {
            name.starts_with("ringpull") || ["java", "floor", "decompressor"].contains(&name)
        };
        let names = NAMES.into_iter().filter(|name| !self.ci || in_ci(name));
        names.filter_map(|name| name.parse().ok()).collect()
    }
}
