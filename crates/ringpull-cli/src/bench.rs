//! `ringpull bench`.

mod guard;
mod measure;
mod report;
mod tally;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use clap::value_parser;
use ringpull::admin::{Admin, Producer};

pub(crate) use self::measure::{Measurement, Plan};
use crate::{connect::ConnectArgs, exit::Usage, threads::ThreadArgs, values};

/// Bounds the record of which messages arrived, at a bit for each.
const MESSAGES_MAX: u64 = 1_000_000_000;
/// More than this needs `--force`: a full disk stops a broker for everyone.
const STORED_BYTES_MAX: u64 = 4 << 30;
/// What a broker stores beside a body, roughly.
const RECORD_OVERHEAD_BYTES: u64 = 256;

/// Measure drain rate and latency on your own cluster
///
/// It sends a backlog and times a fresh group that drains it. Then it sends at a steady rate, and
/// times each message from when it was due, so a stall is not hidden. It refuses a topic that
/// holds other messages or that another group reads, and it says what it left on the brokers.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A topic for benchmarks alone; it is created if it does not exist
    #[arg(short, long)]
    topic: String,

    /// The size of a body, from 24 bytes to 4 MiB
    #[arg(long, value_name = "BYTES", default_value_t = 128, value_parser = value_parser!(u64).range(measure::BODY_BYTES_MIN as u64..=Producer::BODY_BYTES_MAX as u64))]
    size: u64,

    /// How many messages to drain; 0 measures latency only
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = value_parser!(u64).range(..=MESSAGES_MAX))]
    count: u64,

    /// Messages a second to offer while measuring latency; 0 measures the drain only
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(..=10_000_000))]
    rate: u64,

    /// For how long to measure latency
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = values::seconds)]
    duration: Duration,

    /// Where to write the latency histogram
    #[arg(long, value_name = "FILE", default_value = "ringpull-bench.hgrm")]
    hgrm: PathBuf,

    /// How many queues a new topic gets on each broker
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=1024))]
    queues: u32,

    /// Run even if the topic is in use, or the run would store over 4 GiB
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    threads: ThreadArgs,

    #[command(flatten)]
    connect: ConnectArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let plan = plan(args)?;
    let mut admin = Admin::new(&args.connect.access()?);
    let route = guard::find(&admin, &args.topic)?;
    let checked = route.as_ref().filter(|_| !args.force);
    if let Some(route) = checked {
        guard::refuse_other_groups(&mut admin, route, &args.topic)?;
    }

    let mut measurement = Measurement::new(&mut admin, &args.topic)?;
    let mut is_topic_ours = false;
    let mut attempt = || {
        if let Some(route) = checked {
            let group = measurement.group();
            measurement.has_group = true;
            guard::refuse_other_messages(measurement.admin(), route, &group, &args.topic)?;
        }
        if plan.timed > 0 {
            // Found out now, and without emptying an earlier result.
            File::options()
                .append(true)
                .create(true)
                .open(&args.hgrm)
                .map_err(|cause| Usage(format!("cannot write {}: {cause}", args.hgrm.display())))?;
        }
        if route.is_none() {
            let admin = measurement.admin();
            (admin.create_topic(&args.topic, args.queues))
                .with_context(|| format!("cannot create the topic {:?}", args.topic))?;
            is_topic_ours = true;
            guard::await_route(admin, &args.topic)?;
        }
        let latency = measurement.run(&plan, &args.threads)?;
        if !latency.is_empty() {
            let path = args.hgrm.display();
            fs::write(&args.hgrm, report::hgrm(&latency))
                .with_context(|| format!("cannot write {path}"))?;
            writeln!(io::stdout(), "histogram: {path}")?;
        }
        anyhow::Ok(())
    };
    let result = attempt();
    let told = tell_leftovers(&mut measurement, &args.topic, is_topic_ours);
    result.and(told)
}

fn plan(args: &Args) -> Result<Plan, Usage> {
    let timed = (args.duration.as_secs_f64() * args.rate as f64).ceil() as u64;
    let messages = args.count + timed;
    if !(1..=MESSAGES_MAX).contains(&messages) {
        return Err(Usage(format!(
            "--count, --rate and --duration come to {messages} messages; a run has 1 to {MESSAGES_MAX}"
        )));
    }
    let bytes = messages * (args.size + RECORD_OVERHEAD_BYTES);
    if bytes > STORED_BYTES_MAX && !args.force {
        let mebibytes = bytes >> 20;
        return Err(Usage(format!(
            "the run would store about {mebibytes} MiB; send less, or pass --force"
        )));
    }
    Ok(Plan {
        size: args.size as usize,
        backlog: args.count,
        timed,
        rate: args.rate,
    })
}

fn tell_leftovers(
    measurement: &mut Measurement<'_>,
    topic: &str,
    is_topic_ours: bool,
) -> anyhow::Result<()> {
    let group = measurement.group();
    let access = measurement.admin().access();
    let (group, topic) = (access.group(&group)?, access.topic(topic)?);
    let mut items = Vec::new();
    if is_topic_ours {
        items.push(format!("the new topic {topic} (mqadmin deleteTopic)"));
    }
    if measurement.stored > 0 {
        items.push(format!(
            "{} messages in {topic}, until they expire",
            measurement.stored
        ));
    }
    if measurement.has_group {
        items.push(format!(
            "the group {group} and any retry topic of it (mqadmin deleteSubGroup)"
        ));
    }
    if !items.is_empty() {
        writeln!(
            io::stdout(),
            "left on the brokers:\n  {}",
            items.join("\n  ")
        )?;
    }
    Ok(())
}
