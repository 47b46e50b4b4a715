//! `ringpull bench`.

mod baseline;
mod files;
mod guard;
mod leftovers;
mod measure;
mod plan;
mod plot;
mod report;
mod results;
mod senders;
mod tally;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use clap::value_parser;
use ringpull::admin::{Admin, Route};

use self::{baseline::Baseline, files::Files, plan::Rates};
pub(crate) use self::{measure::Measurement, plan::Plan, results::Results};
use crate::{
    connect::{BODY_BYTES_MAX, ConnectArgs},
    exit::{self, Usage},
    log,
    table::{self, Format},
    threads::ThreadArgs,
    values,
};

/// Measure drain rate and latency on your own cluster
///
/// It sends a backlog and times a fresh group that drains it. Then it sends at each steady rate, and
/// times each message from when it was due, so a stall is not hidden. It refuses a topic that
/// holds other messages or that another group reads, and it says what it left on the brokers.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A topic for benchmarks alone; it is created if it does not exist
    #[arg(short, long)]
    topic: String,

    /// The size of a body, from 24 bytes to 4 MiB
    #[arg(long, value_name = "BYTES", default_value_t = 128, value_parser = value_parser!(u64).range(tally::HEADER_BYTES as u64..=BODY_BYTES_MAX as u64))]
    size: u64,

    /// How many messages to drain; 0 measures latency only
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = value_parser!(u64).range(..=plan::MESSAGES_MAX))]
    count: u64,

    /// Messages a second to offer while measuring latency; 1000,5000,20000 gives a curve, and 0
    /// measures the drain only
    #[arg(long, value_name = "N,..", default_value = "1000", value_parser = Rates::parse)]
    rate: Rates,

    /// For how long to measure latency at each rate
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = values::seconds)]
    duration: Duration,

    /// How many producers share the sending, each with its own threads and connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=64))]
    senders: u8,

    /// How many queues a new topic gets on each broker
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=1024))]
    queues: u32,

    /// How to print the results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    /// Draw latency against throughput, and by percentile
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    /// Write the latency histograms; with {rate} in the name, each rate gets its own file
    #[arg(long, value_name = "FILE")]
    hgrm: Option<String>,

    /// Compare with what an earlier run printed with --format json
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Exit with 1 if a rate, p50 or p99 is worse than the baseline's by more than this
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = baseline::percent)]
    threshold: Option<f64>,

    /// At the end delete the run's group, and the topic if this run created it
    #[arg(long)]
    cleanup: bool,

    /// Run even if the topic is in use, or the run would store over 4 GiB
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    threads: ThreadArgs,

    #[command(flatten)]
    connect: ConnectArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    match measure_and_report(args) {
        // Elsewhere a closed pipe is a success. Here that would pass a check that was not made.
        Err(error) if args.threshold.is_some() && exit::is_closed_pipe(&error) => {
            bail!("the output was closed before the run was compared with the baseline")
        }
        outcome => outcome,
    }
}

fn measure_and_report(args: &Args) -> anyhow::Result<()> {
    let plan = Plan {
        size: args.size as usize,
        backlog: args.count,
        rates: args.rate.0.clone(),
        duration: args.duration,
        senders: args.senders.into(),
    };
    plan.check(args.force)?;
    let mut results = Results::new(&args.topic, &plan, &args.threads);
    let read = |path| Baseline::read(path, &plan, &results);
    let baseline = args.baseline.as_deref().map(read).transpose()?;
    let (plot, hgrm) = (args.plot.as_deref(), args.hgrm.as_deref());
    let files = Files::reserve(plot, hgrm, &plan.rates, args.baseline.as_deref())?;

    let mut admin = Admin::new(&args.connect.access()?);
    let route = guard::find(&admin, &args.topic)?;
    if let Some(route) = route.as_ref().filter(|_| !args.force) {
        guard::refuse_other_groups(&mut admin, route, &args.topic)?;
    }
    let mut measurement = Measurement::new(&mut admin, &args.topic, args.format)?;
    let measured = prepare_topic(args, route.as_ref(), &mut measurement)
        .and_then(|()| measurement.run(&plan, &args.threads, &mut results));
    let mut leftovers = measurement.into_leftovers();
    let cleaned = match args.cleanup {
        true => leftovers.remove(&mut admin),
        false => Ok(()),
    };
    results.left = leftovers.describe(admin.access())?;
    results.comparison = baseline
        .as_ref()
        .map(|it| it.compare(&results, args.threshold));

    let written = files.write(&results, baseline.as_ref());
    let printed = match args.format {
        Format::Table => table::print(&results.ending()),
        // A run that was refused has no figures that could pass for a baseline.
        Format::Json if measured.as_ref().is_err_and(|error| error.is::<Usage>()) => {
            (results.left.iter())
                .for_each(|item| log::note(format!("left on the brokers: {item}")));
            Ok(())
        }
        Format::Json => table::print(&table::json_lines([&results])),
    };
    let judged = args.threshold.map_or(Ok(()), |it| results.judge(it));
    measured.and(written).and(cleaned).and(judged)?;
    Ok(printed?)
}

/// Checks a topic that exists, and creates one that does not.
fn prepare_topic(
    args: &Args,
    route: Option<&Route>,
    measurement: &mut Measurement<'_>,
) -> anyhow::Result<()> {
    let (admin, leftovers) = measurement.cluster();
    match route {
        Some(_) if args.force => Ok(()),
        Some(route) => {
            guard::refuse_other_messages(admin, route, leftovers.use_group(), &args.topic)
        }
        None => {
            (admin.create_topic(&args.topic, args.queues))
                .with_context(|| format!("cannot create the topic {:?}", args.topic))?;
            leftovers.note_new_topic();
            guard::await_route(admin, &args.topic)
        }
    }
}
