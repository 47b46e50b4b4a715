//! `ringpull consume`.

mod exec;
mod idle;
mod output;
mod run;
mod start;

use std::{path::PathBuf, sync::Arc, time::Duration};

use ringpull::{
    Builder, Consumer, Error, Mode, Order, StartFrom, Undeliverable,
    admin::{Access, Filter},
    allocation::{Average, Circle, ConsistentHash},
};

use self::{
    exec::{Exec, Retries},
    idle::IdleExit,
    output::{Durability, Output},
    run::Run,
};
use crate::{
    connect::{self, ConnectArgs},
    print::Format,
    stop::Stop,
    threads::ThreadArgs,
    time::{self, Start},
    values::{self, FilterArgs},
};

/// The least and the most that a queue fetches beyond what is acknowledged, so that printing goes
/// on while a sync or the reader is awaited. The memory budget bounds it too.
const UNCONFIRMED_MESSAGES: (u64, u64) = (1024, 100_000);
/// As in the library and in Java. A failed command's log line needs to know it.
const DEFAULT_RETRIES: u32 = 16;
/// Java's default for `AllocateMessageQueueConsistentHash`.
const HASH_POINTS: u32 = 10;

/// Join a group and print its messages, or run a command for each
///
/// Each queue prints in offset order, unless it is popped. A message is acknowledged once its line is synced to the
/// file, or has been read from the pipe by a reader that is still there a moment later. --count,
/// --idle-exit, SIGINT and SIGTERM lose nothing and exit with 0, and the next run goes on from there.
///
/// A closed pipe ends the run in the same way, and the next run repeats the last lines.
#[derive(Debug, clap::Args)]
#[command(after_long_help = time::HELP)]
pub(crate) struct Args {
    /// The consumer group
    #[arg(short, long)]
    group: String,

    /// The topic to read; may be repeated
    #[arg(short, long, required = true)]
    topic: Vec<String>,

    #[command(flatten)]
    filter: FilterArgs,

    /// Where a group that is new to a topic starts: first, last, or a TIME [default: last]
    #[arg(long, value_name = "WHERE", value_parser = Start::parse, allow_hyphen_values = true)]
    from: Option<Start>,

    /// Exit after this many messages have been acknowledged
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Exit after this long without a message, once every queue is at its end
    ///
    /// If a fault keeps a queue from its end for 10 seconds more, the run fails with that cause.
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    idle_exit: Option<Duration>,

    /// How to print a message
    #[arg(long, value_enum, default_value_t = Format::Body)]
    format: Format,

    /// Acknowledge lines in a file without syncing it; a power cut may then lose them
    #[arg(long, conflicts_with = "exec")]
    no_sync: bool,

    /// Run `sh -c CMD` for each message, with the body on stdin; a non-zero exit means retry
    ///
    /// Its environment has RINGPULL_TOPIC, RINGPULL_BROKER, RINGPULL_QUEUE_ID, RINGPULL_OFFSET,
    /// RINGPULL_ID, RINGPULL_TAG, RINGPULL_KEYS, RINGPULL_RECONSUME_TIMES, RINGPULL_BORN_MS,
    /// RINGPULL_STORE_MS and RINGPULL_PROPERTIES (JSON). With several --workers, messages of one
    /// queue run at the same time, unless --orderly is given. The variables that hold the access
    /// keys are not passed on, and whatever a command leaves running is killed at the end.
    #[arg(long, value_name = "CMD", conflicts_with = "format")]
    exec: Option<String>,

    /// Kill a command and its process group after this long, which counts as a failure
    #[arg(long, value_name = "SECONDS", default_value = "900", value_parser = values::seconds, requires = "exec")]
    exec_timeout: Duration,

    /// Dead-letter a message after this many retries [default: 16; no limit for retries in place]
    #[arg(long, value_name = "N", requires = "exec")]
    max_retries: Option<u32>,

    /// What to do with a record that is corrupt or too large [default: dead-letter; stop with --broadcast]
    #[arg(long, value_enum, value_name = "POLICY")]
    undeliverable: Option<Policy>,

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

    /// Whether to pull a share of the queues, or to pop from all; --orderly and --broadcast always pull
    #[arg(long, value_enum, default_value_t = ModeName::Broker)]
    mode: ModeName,

    /// How long the broker hides a popped message. It is renewed, so this is the wait after a crash
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = values::seconds)]
    invisible_time: Duration,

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
enum ModeName {
    /// Whichever the broker holds for the group and topic, also when that changes
    Broker,
    /// Each queue has one owner, which commits its offset
    Pull,
    /// Any member takes from any queue, in no order; needs RocketMQ 5
    Pop,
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

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Policy {
    /// Copy it to the group's dead-letter topic, and go on
    #[value(alias = "dead_letter")]
    DeadLetter,
    /// Stop its queue before it
    Stop,
    /// Go on without it
    Skip,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let access = args.connect.access()?;
    let run = Arc::new(Run::new(
        Stop::on_signals()?,
        args.count,
        args.drain_timeout,
    ));
    let mut builder = builder(args, &access)?;
    if args.from.is_some() {
        start::note_stored_offsets(&access, &args.group, &args.topic, &args.membership);
    }
    let idle = args.idle_exit.map(|limit| {
        let group = (!args.membership.broadcast).then_some(&*args.group);
        IdleExit::new(limit, &access, group, &args.topic)
    });
    if let Some(idle) = &idle {
        builder = builder.on_queue_event(idle.listener());
    }
    let (consumer, output) = match &args.exec {
        Some(script) => (start_commands(args, builder, &run, script)?, None),
        None => {
            let durability = match args.no_sync {
                true => Durability::Written,
                false => Durability::Synced,
            };
            let output = Output::new(&run, args.format, durability, args.membership.orderly)?;
            let consumer = start_printing(args, builder, output.clone())?;
            output.allow_handovers(consumer.monitor())?;
            (consumer, Some(output))
        }
    };
    tracing::info!(id = consumer.client_id(), "joined the group");

    if let Some(idle) = idle {
        idle.watch(&run, &consumer)?;
    }
    run.await_end(&consumer.monitor());
    let stopped = consumer.shutdown(args.drain_timeout);
    output.iter().for_each(Output::finish);
    // What ended the run is often why its last commit failed too, and the consumer has logged that.
    run.take_failure().map_or_else(|| Ok(stopped?), Err)
}

fn start_printing(args: &Args, mut builder: Builder, output: Output) -> Result<Consumer, Error> {
    // A line is acknowledged some time after it is printed, so the next must not wait for that.
    // One thread keeps each queue's order by itself. Ordering by a key that no message has adds
    // the broker's lock, and nothing else.
    if args.threads.workers > 1 {
        builder = builder.workers(1);
    }
    if args.membership.orderly {
        builder = builder.order_by_key(|_| None);
    }
    if output.confirms_later() {
        let (least, most) = UNCONFIRMED_MESSAGES;
        builder = builder.max_buffered(args.count.unwrap_or(most).clamp(least, most));
    }
    builder.start_with(move || output.clone())
}

fn start_commands(
    args: &Args,
    mut builder: Builder,
    run: &Arc<Run>,
    script: &str,
) -> Result<Consumer, Error> {
    let MembershipArgs {
        orderly, broadcast, ..
    } = args.membership;
    let limit = (args.max_retries).or((!orderly && !broadcast).then_some(DEFAULT_RETRIES));
    if let Some(count) = limit {
        builder = builder.max_retries(count);
    }
    let exec = Arc::new(Exec {
        run: run.clone(),
        script: script.to_owned(),
        timeout: args.exec_timeout,
        retries: match limit {
            None => Retries::Unlimited,
            Some(count) if broadcast => Retries::ThenSkip(count),
            Some(count) => Retries::ThenDeadLetter(count),
        },
    });
    let order = match args.threads.workers {
        _ if orderly => Order::Orderly,
        2.. => Order::Concurrent,
        _ => Order::Serial,
    };
    builder.order(order).start_with(move || exec.handler())
}

fn builder(args: &Args, access: &Access) -> anyhow::Result<Builder> {
    let mut builder = connect::consumer(access, &args.group);
    // A topic that is named twice has the same filter both times.
    for topic in std::collections::BTreeSet::from_iter(&args.topic) {
        builder = match args.filter.filter() {
            Filter::Tags(tags) => builder.subscribe(topic, &tags),
            Filter::Sql(condition) => builder.subscribe_sql(topic, &condition),
        };
    }
    if let Some(policy) = args.undeliverable {
        builder = builder.undeliverable(match policy {
            Policy::DeadLetter => Undeliverable::DeadLetter,
            Policy::Stop => Undeliverable::Stop,
            Policy::Skip => Undeliverable::Skip,
        });
    }
    // A reader that pauses must not time our lines out, and commands have a time-out of their own.
    let builder = builder
        .consume_timeout(Duration::MAX)
        .start_from(args.from.as_ref().map_or(StartFrom::Last, Start::resolve))
        .drain_timeout(args.drain_timeout);
    Ok(args.membership.apply(args.threads.apply(builder)))
}

impl MembershipArgs {
    fn apply(&self, mut builder: Builder) -> Builder {
        builder = builder
            .invisible_time(self.invisible_time)
            .mode(match self.mode {
                ModeName::Broker => Mode::Broker,
                ModeName::Pull => Mode::Pull,
                ModeName::Pop => Mode::Pop,
            });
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
