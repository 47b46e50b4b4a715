//! What a workload measured. Each is saved as JSON of its own, so separate runs share one report.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::{Deserialize, Serialize};

use crate::roster::Client;
use crate::spread::Spread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Metric {
    MessagesPerSecond,
    LinkPercent,
    FetchedPerDelivered,
    RequestsPerSecond,
    KibPerSecond,
    CpuNsPerMessage,
    ServerCpuNsPerMessage,
    CpuMs,
    SystemCalls,
    P50Us,
    P99Us,
    P999Us,
    MaxUs,
    FirstMessageMs,
    SinceLaunchMs,
    ClientCpuPercent,
    ServerCpuPercent,
    JitPercent,
    PeakRssMib,
    Threads,
}

impl Metric {
    pub(crate) fn is_better_higher(self) -> bool {
        matches!(self, Self::MessagesPerSecond | Self::LinkPercent)
    }

    pub(crate) fn heading(self) -> &'static str {
        match self {
            Self::MessagesPerSecond => "messages/s",
            Self::CpuNsPerMessage => "CPU ns a message",
            Self::ServerCpuNsPerMessage => "the broker's CPU ns a message",
            Self::LinkPercent => "% of the link",
            Self::FetchedPerDelivered => "bytes fetched for each delivered",
            Self::RequestsPerSecond => "requests/s",
            Self::KibPerSecond => "KiB/s, both ways",
            Self::CpuMs => "CPU ms",
            Self::SystemCalls => "system calls a message",
            Self::P50Us => "p50 µs",
            Self::P99Us => "p99 µs",
            Self::P999Us => "p99.9 µs",
            Self::MaxUs => "max µs",
            Self::FirstMessageMs => "ms from creating the client",
            Self::SinceLaunchMs => "ms from launching the process",
            Self::ClientCpuPercent => "client % of a core",
            Self::ServerCpuPercent => "server % of a core",
            Self::JitPercent => "JIT % of client CPU",
            Self::PeakRssMib => "peak RSS MiB",
            Self::Threads => "threads",
        }
    }
}

/// One contestant's figures from one round.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Round {
    /// Figures of one round were taken at about the same time, so ratios pair them.
    #[serde(default)]
    pub(crate) number: usize,
    #[serde(flatten)]
    pub(crate) figures: BTreeMap<Metric, f64>,
    /// The rate by which to size the contestant's next run.
    #[serde(skip)]
    pub(crate) pace: Option<f64>,
    #[serde(skip)]
    latencies_ns: Option<Histogram<u64>>,
}

impl Round {
    /// Leaves out a figure that came from a division by zero, which JSON could not hold.
    pub(crate) fn with(mut self, metric: Metric, value: f64) -> Self {
        if value.is_finite() {
            self.figures.insert(metric, value);
        }
        self
    }

    /// Drops the figures that say nothing in some workload.
    pub(crate) fn only(mut self, metric: Metric) -> Self {
        self.figures.retain(|&kept, _| kept == metric);
        Self {
            latencies_ns: None,
            ..self
        }
    }

    pub(crate) fn with_latencies(mut self, latencies_ns: &[i64]) -> Result<Self> {
        let mut histogram = Histogram::new(3)?;
        for &latency in latencies_ns {
            histogram.record(u64::try_from(latency).context("the clock stepped back")?)?;
        }
        let quantiles = [
            (Metric::P50Us, 0.5),
            (Metric::P99Us, 0.99),
            (Metric::P999Us, 0.999),
            (Metric::MaxUs, 1.0),
        ];
        for (metric, quantile) in quantiles {
            self.figures
                .insert(metric, histogram.value_at_quantile(quantile) as f64 / 1e3);
        }
        self.latencies_ns = Some(histogram);
        Ok(self)
    }
}

/// One contestant in one case.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) contestant: String,
    pub(crate) settings: String,
    pub(crate) rounds: Vec<Round>,
    /// Why each run that does not count was thrown out.
    pub(crate) failures: Vec<String>,
    /// Latency over all rounds, as pairs of nines (2 is p99) and microseconds.
    pub(crate) curve: Vec<(f64, f64)>,
}

impl Standing {
    pub(crate) fn is_peer(&self) -> bool {
        Client::of(&self.contestant)
            .and_then(Client::peer)
            .is_some()
    }

    /// The figure of each round that has it, by the round's number.
    pub(crate) fn values(&self, metric: Metric) -> BTreeMap<usize, f64> {
        let figure = |round: &Round| Some((round.number, *round.figures.get(&metric)?));
        self.rounds.iter().filter_map(figure).collect()
    }

    pub(crate) fn spread(&self, metric: Metric) -> Option<Spread> {
        Spread::range(self.values(metric).into_values())
    }

    pub(crate) fn add(&mut self, outcome: Result<Round>) {
        match outcome {
            Ok(round) => {
                let number = self.rounds.len() + self.failures.len();
                self.rounds.push(Round { number, ..round });
            }
            Err(error) => self.fail(&error),
        }
    }

    pub(crate) fn fail(&mut self, error: &anyhow::Error) {
        eprintln!("  {}: {error:#}", self.contestant);
        self.failures.push(format!("{error:#}"));
    }

    fn trace_curve(&mut self) -> Result<()> {
        let mut all = Histogram::<u64>::new(3)?;
        for histogram in self
            .rounds
            .iter()
            .filter_map(|round| round.latencies_ns.as_ref())
        {
            all.add(histogram)?;
        }
        let resolved_nines = (all.len() as f64).log10();
        let steps = (1..).map(|step| f64::from(step) / 10.0);
        let at = |nines: f64| all.value_at_quantile(1.0 - 10f64.powf(-nines)) as f64 / 1e3;
        let steps = steps.take_while(|&nines| nines <= resolved_nines);
        self.curve = steps.map(|nines| (nines, at(nines))).collect();
        Ok(())
    }
}

/// One setting of a workload, such as a body size.
#[derive(Serialize, Deserialize)]
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) standings: Vec<Standing>,
}

impl Case {
    pub(crate) fn standing(&self, contestant: &str) -> Option<&Standing> {
        self.standings
            .iter()
            .find(|standing| standing.contestant == contestant)
    }
}

/// One run of one workload.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sheet {
    pub(crate) workload: String,
    pub(crate) provenance: String,
    pub(crate) cases: Vec<Case>,
    /// How long it took.
    #[serde(default)]
    pub(crate) seconds: u64,
    /// Why it ended before its last case.
    pub(crate) failure: Option<String>,
}

impl Sheet {
    pub(crate) fn load(folder: &Path, workload: &str) -> Result<Option<Self>> {
        let path = folder.join(format!("{workload}.json"));
        if !path.exists() {
            return Ok(None);
        }
        serde_json::from_slice(&std::fs::read(&path)?).with_context(|| path.display().to_string())
    }

    pub(crate) fn save(&mut self, folder: &Path) -> Result<()> {
        let standings = self.cases.iter_mut().flat_map(|case| &mut case.standings);
        standings.into_iter().try_for_each(Standing::trace_curve)?;
        let path = folder.join(&self.workload);
        std::fs::write(
            path.with_extension("json"),
            serde_json::to_vec_pretty(self)?,
        )?;
        if self.standings().any(|standing| !standing.curve.is_empty()) {
            self.write_histograms(File::create(path.with_extension("hlog"))?)?;
        }
        Ok(())
    }

    pub(crate) fn standings(&self) -> impl Iterator<Item = &Standing> {
        self.cases.iter().flat_map(|case| &case.standings)
    }

    /// An HdrHistogram log in nanoseconds: a tag for each contestant and case, a second for each round.
    fn write_histograms(&self, mut file: File) -> Result<()> {
        let mut serializer = V2DeflateSerializer::new();
        let mut log = IntervalLogWriterBuilder::new().begin_log_with(&mut file, &mut serializer)?;
        for case in &self.cases {
            for standing in &case.standings {
                let tag = format!("{}@{}", standing.contestant, case.name).replace([',', ' '], "");
                let rounds = standing
                    .rounds
                    .iter()
                    .filter_map(|round| round.latencies_ns.as_ref());
                for (second, histogram) in (0..).map(Duration::from_secs).zip(rounds) {
                    log.write_histogram(histogram, second, Duration::from_secs(1), Tag::new(&tag))
                        .map_err(|error| anyhow!("cannot write a histogram: {error}"))?;
                }
            }
        }
        Ok(())
    }
}
