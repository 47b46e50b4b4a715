//! `ringpull dlq list`.

use std::{io, ops::ControlFlow};

use anyhow::bail;
use ringpull::admin::{Access, Admin, DeadQueue, Letter};
use ringpull_core::unstable::wire::property;

use super::find;
use crate::{
    connect::ConnectArgs,
    meter::Meter,
    print::{self, Printer, Seen},
    stop,
    table::{self, Column, Format},
    text, time,
};

/// How much of a body, a tag or the keys the table shows.
const PREVIEW_CHARS: usize = 40;
/// No real topic has more, but a producer may put anything in the property that names it.
const TOPIC_CHARS_MAX: usize = 255;
/// A table is laid out as a whole. JSON lines are not, and have no limit.
const TABLE_ROWS: u64 = 1000;
const TABLE_ROWS_MAX: u64 = 100_000;

/// List a group's dead letters that have not been redriven, the oldest of each queue first
///
/// In JSON each is a message as `tail` prints it, with first_topic and redriven added.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The consumer group
    #[arg(short, long)]
    group: String,

    /// Also list those that have been redriven
    #[arg(long)]
    all: bool,

    /// List at most this many [default: 1000 in a table, and all in JSON]
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// How to print the dead letters
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    #[command(flatten)]
    connect: ConnectArgs,
}

struct Row {
    id: String,
    topic: String,
    store_ms: i64,
    attempts: i32,
    is_redriven: bool,
    tag: String,
    keys: String,
    body: String,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let access = args.connect.access()?;
    access.group(&args.group)?;
    stop::exit_on_signals()?;
    let mut admin = Admin::new(&access);
    let cluster = admin.brokers_of(&args.group, &[])?;
    let (queues, mut failures) = find::queues(&mut admin, &cluster, &args.group)?;
    let sum = |count: fn(&DeadQueue) -> u64| queues.iter().map(count).fold(0, u64::saturating_add);
    let (held, waiting) = (sum(DeadQueue::held), sum(DeadQueue::waiting));
    let listable = if args.all { held } else { waiting };

    let (mut left, meter) = match args.format {
        Format::Table => (
            args.count.unwrap_or(TABLE_ROWS).min(TABLE_ROWS_MAX),
            Meter::start("dead letters"),
        ),
        Format::Json => (
            args.count.unwrap_or(u64::MAX),
            Meter::beside_output("dead letters"),
        ),
    };
    let (most, expected) = (left, listable.min(left));
    meter.expect(expected);
    let (mut rows, mut unreadable, mut printed) = (Vec::new(), 0, Ok(()));
    for dead in &queues {
        if left == 0 || printed.is_err() {
            break;
        }
        let read = dead.read(&mut admin, dead.span(args.all), |letter| {
            if args.all || !letter.is_redriven {
                match (args.format, &letter.message) {
                    (Format::Table, _) => rows.push(Row::of(&access, &letter)),
                    (Format::Json, Ok(_)) => printed = print_json(&access, dead, &letter),
                    (Format::Json, Err(error)) => {
                        tracing::error!("{} on {}: {error}", letter.id(), dead.queue().broker);
                        unreadable += 1;
                    }
                }
                left -= 1;
                meter.add(1);
            }
            match left == 0 || printed.is_err() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        failures.note(&dead.queue().broker, read);
    }
    drop(meter);
    printed?;

    if args.format == Format::Table {
        let mut summary = format!("waiting: {waiting}, redriven: {}", held - waiting);
        if (rows.len() as u64) < listable && left == 0 {
            summary += &format!("; {} are shown, and --format json prints all", rows.len());
        }
        table::print(&(table(&rows, args.all) + &summary + "\n"))?;
    }
    failures.check()?;
    if let count @ 1.. = expected.saturating_sub(most - left) {
        bail!("{count} dead letters have expired or were lost by their broker, and are not listed");
    }
    if unreadable > 0 {
        bail!("{unreadable} dead letters could not be read; the table lists them");
    }
    Ok(())
}

fn print_json(access: &Access, dead: &DeadQueue, letter: &Letter<'_>) -> io::Result<()> {
    let (queue, mut line) = (dead.queue(), Vec::new());
    if let Ok(stored) = letter.message {
        let seen = Seen::new(stored, &queue.topic, &queue.broker);
        Printer::for_stdout(print::Format::Json).print(&seen, &mut line);
    }
    let line = String::from_utf8_lossy(&line);
    let topic = serde_json::json!(letter.first_topic().map(|topic| access.bare(topic)));
    table::print(&format!(
        "{},\"first_topic\":{},\"redriven\":{}}}\n",
        line.strip_suffix("}\n").unwrap_or(&line),
        text::escape_json(&topic.to_string()),
        letter.is_redriven
    ))
}

impl Row {
    fn of(access: &Access, letter: &Letter<'_>) -> Self {
        let property = |name| letter.record.properties().get(name);
        Self {
            id: text::shorten(&letter.id(), 2 * PREVIEW_CHARS).into(),
            topic: (letter.first_topic()).map_or("?".into(), |it| {
                text::shorten(access.bare(it), TOPIC_CHARS_MAX).into()
            }),
            store_ms: letter.record.store_ms(),
            attempts: letter.record.reconsume_times(),
            is_redriven: letter.is_redriven,
            tag: property(property::TAGS).map_or("-".into(), preview),
            keys: property(property::KEYS).map_or("-".into(), preview),
            body: match &letter.message {
                Ok(stored) => preview(stored.body),
                Err(error) => format!("(unreadable: {})", error.cause),
            },
        }
    }
}

fn preview(bytes: &[u8]) -> String {
    let mut text = Vec::new();
    // No character has over four bytes.
    text::escape_into(
        &bytes[..bytes.len().min(4 * (PREVIEW_CHARS + 1))],
        &mut text,
    );
    text::shorten(&String::from_utf8_lossy(&text), PREVIEW_CHARS).into()
}

fn table(rows: &[Row], with_state: bool) -> String {
    let mut columns: Vec<Column<'_, Row>> = vec![
        ("ID", &|row| row.id.clone()),
        ("TOPIC", &|row| row.topic.clone()),
        ("DIED", &|row| time::show(row.store_ms)),
        (">ATTEMPTS", &|row| row.attempts.to_string()),
        ("TAG", &|row| row.tag.clone()),
        ("KEYS", &|row| row.keys.clone()),
        ("BODY", &|row| row.body.clone()),
    ];
    if with_state {
        let state = &|row: &Row| {
            String::from(if row.is_redriven {
                "redriven"
            } else {
                "waiting"
            })
        };
        columns.insert(1, ("STATE", state));
    }
    match rows {
        [] => String::new(),
        _ => table::render(&columns, rows),
    }
}
