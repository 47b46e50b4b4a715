//! `ringpull consume`.

mod exec;
mod output;
mod run;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use ringpull::{
    Builder, Order, StartFrom,
    allocation::{Average, Circle, ConsistentHash},
    tools::Filter,
};

use self::{output::Output, run::Run};
use crate::{
    connect::{self, ConnectArgs},
    print::Format,
    stop::Stop,
    threads::ThreadArgs,
    values::{self, FilterArgs, Start},
};

/// How often idleness is looked for.
const IDLE_TICK: Duration = Duration::from_millis(20);
const SLOW_TICK: Duration = Duration::from_secs(1);
/// Java's default for `AllocateMessageQueueConsistentHash`.
const HASH_POINTS: u32 = 10;

/// Join a group and print its messages, or run a command for each
///
/// Each queue prints in offset order. A message is acknowledged once the file or pipe has taken
/// it. --count, --idle-exit, SIGINT and SIGTERM lose nothing and exit with 0, and the next run
/// goes on from there.
///
/// A closed pipe ends the run in the same way, but what the pipe took and nobody read is gone:
/// use --count, not head.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "To stop early use --count, not head: what a pipe took and nobody read is gone."
)]
pub(crate) struct Args {
    /// The consumer group
    #[arg(short, long)]
    group: String,

    /// The topic to read; may be repeated
    #[arg(short, long, required = true)]
    topic: Vec<String>,

    #[command(flatten)]
    filter: FilterArgs,

    /// Where a queue starts if the group has no offset in it: first, last, or an RFC 3339 time
    #[arg(long, value_name = "WHERE", default_value = "last", value_parser = values::start)]
    from: Start,

    /// Exit after this many messages have been acknowledged
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Exit after this long without a message
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    idle_exit: Option<Duration>,

    /// How to print a message
    #[arg(long, value_enum, default_value_t = Format::Body)]
    format: Format,

    /// Run `sh -c CMD` for each message, with the body on stdin; a non-zero exit means retry
    ///
    /// Its environment has RINGPULL_TOPIC, RINGPULL_BROKER, RINGPULL_QUEUE_ID, RINGPULL_OFFSET,
    /// RINGPULL_ID, RINGPULL_TAG, RINGPULL_KEYS, RINGPULL_RECONSUME_TIMES, RINGPULL_BORN_MS,
    /// RINGPULL_STORE_MS and RINGPULL_PROPERTIES (JSON). With several --workers, messages of one
    /// queue run at the same time, unless --orderly is given.
    #[arg(long, value_name = "CMD", conflicts_with = "format")]
    exec: Option<String>,

    /// Dead-letter a message after this many retries [default: 16; no limit for retries in place]
    #[arg(long, value_name = "N", requires = "exec")]
    max_retries: Option<u32>,

    /// How long to wait for messages that have started, at the end or when a queue moves
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = values::seconds)]
    drain_timeout: Duration,

    #[command(flatten)]
    membership: MembershipArgs,

    #[command(flatten)]
    threads: ThreadArgs,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Group")]
struct MembershipArgs {
    /// Lock queues on the broker, and retry a failed message before any later one
    #[arg(long)]
    orderly: bool,

    /// Read every queue, whoever else does, and keep the offsets in a file
    #[arg(long)]
    broadcast: bool,

    /// Where --broadcast keeps its offsets [default: $XDG_STATE_HOME/ringpull]
    #[arg(long, value_name = "DIR", requires = "broadcast")]
    offset_dir: Option<PathBuf>,

    /// Take positions from a Java member's offsets.json, for queues that have none yet
    #[arg(long, value_name = "FILE", requires = "broadcast")]
    import_java_offsets: Option<PathBuf>,

    /// How members share out queues; all must agree
    #[arg(long, value_enum, value_name = "NAME", default_value_t = Strategy::Average, conflicts_with = "broadcast")]
    strategy: Strategy,

    /// A name that keeps the client id the same after a restart; one for each member on a host
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Strategy {
    /// Runs of neighbouring queues; Java's default
    #[value(alias = "avg")]
    Average,
    /// Queues dealt out in turn
    Circle,
    /// A hash ring, which moves few queues when members change
    ConsistentHash,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let builder = builder(args)?;
    let run = Arc::new(Run::new(Stop::on_signals()?, args.count));
    let consumer = if let Some(script) = args.exec.clone() {
        let run = run.clone();
        builder.start(move |message| exec::handle(&run, &script, message))?
    } else {
        let output = Output::new(&run, args.format)?;
        builder.start_with(move || output.clone())?
    };
    tracing::info!(id = consumer.client_id(), "joined the group");

    wait(&run, args.idle_exit);
    run.stop.request();
    // A failed commit comes first, since a closed pipe alone is no failure.
    consumer.shutdown(args.drain_timeout)?;
    run.take_failure().map_or(Ok(()), Err)
}

fn wait(run: &Run, idle_exit: Option<Duration>) {
    let (mut mark, mut since) = (run.quiet_mark(), Instant::now());
    while !run.stop.wait(idle_exit.map_or(SLOW_TICK, |_| IDLE_TICK)) {
        let now = run.quiet_mark();
        if now.is_none() || now != mark {
            (mark, since) = (now, Instant::now());
        } else if idle_exit.is_some_and(|limit| since.elapsed() >= limit) {
            return;
        }
    }
}

fn builder(args: &Args) -> anyhow::Result<Builder> {
    let mut builder = connect::consumer(&args.connect.access()?, &args.group);
    for topic in &args.topic {
        builder = match args.filter.filter() {
            Filter::Tags(tags) => builder.subscribe(topic, &tags),
            Filter::Sql(condition) => builder.subscribe_sql(topic, &condition),
        };
    }
    if let Some(count) = args.max_retries {
        builder = builder.max_retries(count);
    }
    let order = match (&args.exec, args.threads.workers) {
        _ if args.membership.orderly => Order::Orderly,
        (Some(_), 2..) => Order::Concurrent,
        // One thread keeps each queue's order by itself, and need not ask the loop for every reply.
        // A reader that pauses must not time our lines out.
        (None, ..=1) => {
            builder = builder.consume_timeout(Duration::MAX);
            Order::Concurrent
        }
        _ => Order::Serial,
    };
    let start = match args.from {
        Start::First => StartFrom::First,
        Start::Last => StartFrom::Last,
        Start::Time(time) => StartFrom::Timestamp(
            time.duration_since(SystemTime::UNIX_EPOCH)?
                .as_millis()
                .try_into()?,
        ),
    };
    let builder = builder
        .order(order)
        .start_from(start)
        .drain_timeout(args.drain_timeout);
    Ok(args.membership.apply(args.threads.apply(builder)))
}

impl MembershipArgs {
    fn apply(&self, mut builder: Builder) -> Builder {
        if self.broadcast {
            builder = builder.broadcast();
        }
        if let Some(dir) = &self.offset_dir {
            builder = builder.offset_dir(dir);
        }
        if let Some(file) = &self.import_java_offsets {
            builder = builder.import_java_offsets(file);
        }
        if let Some(name) = &self.instance {
            builder = builder.instance_name(name);
        }
        match self.strategy {
            Strategy::Average => builder.strategy(Average),
            Strategy::Circle => builder.strategy(Circle),
            Strategy::ConsistentHash => builder.strategy(ConsistentHash::new(HASH_POINTS)),
        }
    }
}
