//! `ringpull offsets`.

use anyhow::{Context, bail};
use ringpull::{
    StartFrom,
    admin::{Admin, Method, Move, Queue, Reset, Target},
};
use serde::Serialize;

use crate::{
    change::ChangeArgs,
    connect::ConnectArgs,
    log,
    meter::Meter,
    stop::Stop,
    table::{self, Column, Format},
    time::{self, Start, Time},
    values::QueueName,
};

/// Move a group's offsets
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Reset(ResetArgs),
}

/// Rewind a group or skip it ahead, whether or not its members are running
///
/// It prints how many messages each queue would skip or repeat, and acts only with --yes. On 4.9, an
/// OFFSET or --queue needs a stopped group.
///
/// In JSON each queue has state (planned, and then done), group, topic, broker, queue_id, committed
/// (null if none), target, skipped and repeated.
#[derive(Debug, clap::Args)]
#[command(after_long_help = time::HELP)]
struct ResetArgs {
    /// The consumer group
    #[arg(short, long)]
    group: String,

    /// The topic; also %RETRY%GROUP
    #[arg(short, long)]
    topic: String,

    /// The next message to read: first, last (the end), a TIME or an OFFSET
    #[arg(long, value_name = "WHERE", value_parser = Place::parse, allow_hyphen_values = true)]
    to: Place,

    /// Only this queue, as BROKER/ID; the id is enough if one broker has it
    #[arg(long, value_name = "QUEUE", value_parser = QueueName::parse)]
    queue: Option<QueueName>,

    #[command(flatten)]
    change: ChangeArgs,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Clone, Debug)]
enum Place {
    Start(Start),
    Offset(u64),
}

impl Place {
    fn parse(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(offset) if !Time::is_number(text) && !text.starts_with('+') => {
                Ok(Self::Offset(offset))
            }
            _ => (Start::parse(text).map(Self::Start))
                .map_err(|cause| cause.replacen("last,", "last, an offset,", 1)),
        }
    }

    fn resolve(&self) -> Target {
        match self {
            Self::Offset(offset) => Target::Offset(*offset),
            Self::Start(start) => match start.resolve() {
                StartFrom::First => Target::First,
                StartFrom::Timestamp(time_ms) => Target::Time(time_ms),
                _ => Target::Last,
            },
        }
    }
}

#[derive(Serialize)]
struct Row<'a> {
    state: &'static str,
    group: &'a str,
    topic: &'a str,
    broker: &'a str,
    queue_id: u32,
    committed: Option<u64>,
    target: u64,
    skipped: u64,
    repeated: u64,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let Command::Reset(args) = &args.command;
    let mut admin = Admin::new(&args.connect.access()?);
    admin.access().group(&args.group)?;
    let stop = Stop::on_signals()?;
    let (mut resets, is_read) = plan(args, &mut admin, &stop)?;

    let planned = rows(args, &resets);
    if planned.iter().all(|row| row.committed.is_none()) {
        let (group, topic) = (&args.group, &args.topic);
        log::note(format_args!(
            "{group:?} has no offset in {topic:?} yet; check both names"
        ));
    }
    let plan = match args.change.format {
        Format::Table => table(&planned) + "plan: " + &totals(&planned) + "\n",
        Format::Json => table::json_lines(&planned),
    };
    if !args.change.propose(&plan)? {
        return Ok(());
    }
    // Half a reset helps nobody and the whole is quick, so from here on a signal is not heeded.
    if stop.is_requested() {
        bail!("interrupted; nothing was changed");
    }
    let applied = (resets.iter_mut()).try_for_each(|reset| reset.apply(&mut admin));

    let (done, left): (Vec<_>, Vec<_>) =
        (rows(args, &resets).into_iter()).partition(|row| row.state == DONE);
    args.change.print(&match args.change.format {
        Format::Table if done.is_empty() => String::new(),
        Format::Table => format!("done: {}\n", totals(&done)),
        Format::Json => table::json_lines(&done),
    })?;
    applied.with_context(|| {
        let (done, all) = (done.len(), done.len() + left.len());
        format!("{done} of {all} queues were reset; run it again")
    })?;
    if resets
        .iter()
        .any(|it| matches!(it.method(), Method::Push(_)))
    {
        log::note(
            "the members were told, and store the new offsets themselves; Java's take 10 s. See `ringpull lag`",
        );
    } else if is_read {
        log::note("each member follows at its next pull, which in a quiet queue can take 20 s");
    }
    Ok(())
}

/// Also tells whether a live member reads the topic.
fn plan(args: &ResetArgs, admin: &mut Admin, stop: &Stop) -> anyhow::Result<(Vec<Reset>, bool)> {
    let (group, topic, target) = (&*args.group, &*args.topic, args.to.resolve());
    if matches!(target, Target::Time(time_ms) if time_ms > time::now_ms()) {
        log::note("that time is in the future, so it means the end of each queue");
    }
    let route = admin.route(topic)?;
    let only = (args.queue.as_ref().map(|it| it.find(&route, topic))).transpose()?;
    let mut brokers = route.brokers;
    brokers.retain(|broker| {
        let ids = broker.queue_ids();
        let has =
            |queue: &Queue| queue.broker == broker.name_in_queues() && ids.contains(&queue.id);
        let is_chosen = only.as_ref().is_none_or(has);
        if is_chosen && ids.is_empty() && !broker.is_static() {
            tracing::warn!(
                "{} has no readable queue of {topic:?}, and is left as it is",
                broker.name
            );
        }
        is_chosen && !ids.is_empty()
    });
    if brokers.is_empty() {
        bail!("{topic:?} has no readable queue");
    }

    let (mut is_read, full_topic) = (false, admin.access().topic(topic)?);
    for broker in &brokers {
        let view = admin.group(broker.address(), group)?;
        if view.broadcast {
            bail!("{group:?} broadcasts, so its offsets are with its members, not the brokers");
        }
        let bare = admin.access().bare(&full_topic);
        is_read |= view.subscriptions.iter().any(|it| it.topic == bare);
    }
    let (meter, mut resets) = (Meter::start("brokers"), Vec::new());
    meter.expect(brokers.len() as u64);
    for broker in &brokers {
        if stop.is_requested() {
            bail!("interrupted; nothing was changed");
        }
        let only = only.as_ref().map(|queue| queue.id);
        resets.push(Reset::plan(
            admin,
            broker,
            (group, topic),
            only,
            target,
            is_read,
        )?);
        meter.add(1);
    }
    Ok((resets, is_read))
}

const DONE: &str = "done";

fn rows<'a>(args: &'a ResetArgs, resets: &'a [Reset]) -> Vec<Row<'a>> {
    let row = |change: &'a Move| Row {
        state: if change.is_done { DONE } else { "planned" },
        group: &args.group,
        topic: &change.queue.topic,
        broker: &change.queue.broker,
        queue_id: change.queue.id,
        committed: change.from,
        target: change.to,
        skipped: change.skipped(),
        repeated: change.repeated(),
    };
    resets.iter().flat_map(Reset::moves).map(row).collect()
}

fn table(rows: &[Row<'_>]) -> String {
    let columns: [Column<'_, Row<'_>>; 7] = [
        ("TOPIC", &|row| row.topic.into()),
        ("BROKER", &|row| row.broker.into()),
        (">QUEUE", &|row| row.queue_id.to_string()),
        (">COMMITTED", &|row| {
            row.committed.map_or("none".into(), |it| it.to_string())
        }),
        (">TARGET", &|row| row.target.to_string()),
        (">SKIP", &|row| row.skipped.to_string()),
        (">REPEAT", &|row| row.repeated.to_string()),
    ];
    table::render(&columns, rows)
}

fn totals(rows: &[Row<'_>]) -> String {
    let sum =
        |count: fn(&Row<'_>) -> u64| rows.iter().map(|it| u128::from(count(it))).sum::<u128>();
    format!(
        "queues: {}, messages to skip: {}, to repeat: {}",
        rows.len(),
        sum(|row| row.skipped),
        sum(|row| row.repeated)
    )
}
