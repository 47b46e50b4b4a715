//! `ringpull lag`.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Context, bail};
use jiff::Timestamp;
use ringpull::admin::{self, Admin, ErrorKind, Progress};
use serde::Serialize;

use crate::{connect::ConnectArgs, stop::Stop, survey::Survey, text, values};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show a group's queues, who reads each, and how far behind it is
///
/// Lag counts the messages that a queue still holds after the group's committed offset, or all of
/// them if that is "none". A broker whose master is away is marked "(slave)", and its figures may be
/// behind. The owner is "-" if no member reads the queue, and "?" if one that might did not answer.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The consumer group; it needs no live member
    #[arg(short, long)]
    group: String,

    /// Only this topic, even if the group has not yet read it
    #[arg(short, long)]
    topic: Option<String>,

    /// Repeat until interrupted, every 2 seconds or as given
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "2", value_parser = values::seconds)]
    watch: Option<Duration>,

    /// How to print the queues
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Columns, and a total
    Table,
    /// One object for each queue, one a line: time_ms, group, topic, broker, queue_id,
    /// committed (null if none), end, lag, deleted, from_slave, owners (null if unknown)
    Json,
}

#[derive(Serialize)]
struct Row<'a> {
    time_ms: i64,
    group: &'a str,
    topic: &'a str,
    broker: &'a str,
    queue_id: u32,
    committed: Option<u64>,
    end: u64,
    lag: u64,
    /// Messages that the broker deleted before the group read them.
    deleted: u64,
    from_slave: bool,
    owners: Option<Vec<&'a str>>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let access = args.connect.access()?;
    access.group(&args.group)?;
    let mut admin = Admin::new(&access);
    let Some(interval) = args.watch else {
        return show(args, &mut admin);
    };
    let stop = Stop::on_signals()?;
    show(args, &mut admin)?;
    while !stop.wait(interval) {
        match show(args, &mut admin) {
            Err(error) if !error.is::<io::Error>() => {
                tracing::warn!("{}", crate::exit::describe(&error))
            }
            other => other?,
        }
    }
    Ok(())
}

fn show(args: &Args, admin: &mut Admin) -> anyhow::Result<()> {
    let brokers = match &args.topic {
        Some(topic) => admin.route(topic)?,
        None => admin.cluster()?,
    };
    let mut survey = Survey::take(admin, &brokers, &args.group);
    if survey.is_broadcast() {
        bail!(
            "{:?} broadcasts, so its offsets are with its members, not the brokers",
            args.group
        );
    }
    let mut queues = BTreeMap::new();
    for broker in brokers
        .brokers
        .iter()
        .filter(|b| survey.views.contains_key(&b.name))
    {
        match progress(args, admin, broker.address(), &survey) {
            Ok(found) => queues.extend(found.into_iter().map(|found| (found.queue.clone(), found))),
            Err(error) => drop(survey.failures.insert(broker.name.clone(), error)),
        }
    }

    let time_ms = Timestamp::now().as_millisecond();
    let rows = Vec::from_iter(queues.values().map(|progress| {
        let queue = &progress.queue;
        let from_slave = survey.slaves.contains(&queue.broker);
        Row {
            time_ms,
            group: &args.group,
            topic: &queue.topic,
            broker: &queue.broker,
            queue_id: queue.id,
            committed: progress.committed,
            end: progress.end,
            // A slave's copy may merely be behind. A master's queue was rebuilt or cut short, and
            // the offset says nothing of what it holds now.
            lag: match progress.committed > Some(progress.end) && !from_slave {
                true => progress.held(),
                false => progress.lag(),
            },
            deleted: progress.deleted(),
            from_slave,
            owners: Some(survey.owners(queue))
                .filter(|ids| !ids.is_empty() || !survey.has_silent_members()),
        }
    }));
    if !rows.is_empty() {
        let output = match args.format {
            Format::Json => json(&rows)?,
            Format::Table => table(args, &rows, survey.reports.len()),
        };
        io::stdout().write_all(output.as_bytes())?;
    }

    if let Some((broker, error)) = survey.failures.first_key_value() {
        let names = Vec::from_iter(survey.failures.keys().map(String::as_str)).join(", ");
        return Err(error.clone()).context(format!("no figures from {names}; asking {broker}"));
    }
    if rows.is_empty() {
        bail!(
            "the group {:?} has no offsets and reads no queue; check its name",
            args.group
        );
    }
    Ok(())
}

fn progress(
    args: &Args,
    admin: &mut Admin,
    broker: &str,
    survey: &Survey,
) -> admin::Result<Vec<Progress>> {
    let mut found = admin::progress(admin, broker, &args.group, args.topic.as_deref())?;
    if args.topic.is_none() {
        // Unasked, a broker leaves out topics in which nothing has been committed yet.
        for topic in survey.topics() {
            if found.iter().all(|known| known.queue.topic != topic) {
                match admin::progress(admin, broker, &args.group, Some(topic)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    more => found.extend(more?),
                }
            }
        }
    }
    Ok(found)
}

fn json(rows: &[Row<'_>]) -> serde_json::Result<String> {
    let line = |row| Ok(text::escape_json(&serde_json::to_string(row)?) + "\n");
    rows.iter().map(line).collect()
}

fn table(args: &Args, rows: &[Row<'_>], members: usize) -> String {
    let cells = Vec::from_iter(rows.iter().map(|row| {
        [
            row.topic.to_owned(),
            match row.from_slave {
                true => format!("{}(slave)", row.broker),
                false => row.broker.to_owned(),
            },
            row.queue_id.to_string(),
            (row.committed).map_or_else(|| "none".to_owned(), |offset| offset.to_string()),
            row.end.to_string(),
            row.lag.to_string(),
            match row.owners.as_deref() {
                None => "?".to_owned(),
                Some([]) => "-".to_owned(),
                Some(ids) => ids.join(", "),
            },
        ]
    }));
    let headings = [
        "TOPIC",
        "BROKER",
        ">QUEUE",
        ">COMMITTED",
        ">END",
        ">LAG",
        "OWNER",
    ];
    let total: u128 = rows.iter().map(|row| u128::from(row.lag)).sum();
    let redraw = args.watch.is_some() && io::stdout().is_terminal();
    format!(
        "{}{}total lag: {total}, live members: {members}{}\n",
        if redraw { CLEAR_SCREEN } else { "" },
        text::table(headings, &cells),
        caveats(rows),
    )
}

/// What the total does not show, to follow it on its line.
fn caveats(rows: &[Row<'_>]) -> String {
    let count = |is_counted: fn(&&Row<'_>) -> bool| rows.iter().filter(is_counted).count() as u128;
    let caveats = [
        (
            "deleted unread",
            rows.iter().map(|row| u128::from(row.deleted)).sum(),
        ),
        (
            "queues with no offset",
            count(|row| row.committed.is_none()),
        ),
        (
            "offsets past the end",
            count(|row| row.committed > Some(row.end)),
        ),
        ("queues read from a slave", count(|row| row.from_slave)),
    ];
    let found = caveats.iter().filter(|(_, count)| *count > 0);
    found
        .map(|(what, count)| format!(", {what}: {count}"))
        .collect()
}
