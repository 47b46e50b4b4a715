//! `ringpull demo`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Context;
use ringpull::admin::{Access, Admin};
use ringpull_mock::Mock;

use crate::{
    bench::{Measurement, Plan, Results},
    table::Format,
    threads::ThreadArgs,
};

const TOPIC: &str = "demo";
const QUEUES: u32 = 16;

/// Start a mock broker, send, consume, and print throughput and latency
///
/// It needs no cluster, and leaves nothing behind. The mock shares this process and its CPUs with
/// the consumer; `ringpull bench` measures a real cluster.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many messages to drain
    // The mock keeps 256 MiB, and would drop a larger backlog unread.
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..=500_000))]
    count: u64,

    #[command(flatten)]
    threads: ThreadArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mock = Mock::start().context("cannot start the mock")?;
    mock.create_topic(TOPIC, QUEUES)?;
    let address = mock.name_server();
    writeln!(
        io::stdout(),
        "mock: {address}, with {QUEUES} queues and 32 messages a pull"
    )?;

    let plan = Plan {
        size: 128,
        backlog: args.count,
        rates: vec![2000],
        duration: Duration::from_secs(2),
        senders: 1,
    };
    let mut admin = Admin::new(&Access::new(&address)?);
    let mut results = Results::new(TOPIC, &plan, &args.threads);
    Measurement::new(&mut admin, TOPIC, Format::Table)?.run(&plan, &args.threads, &mut results)
}
