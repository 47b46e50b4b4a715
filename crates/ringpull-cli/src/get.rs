//! `ringpull get`.

use std::{io::Write, ops::ControlFlow};

use anyhow::{Context, bail};
use ringpull::admin::{Admin, Lookup, TOOLS_GROUP, Wanted};

use crate::{
    connect::ConnectArgs,
    exit::Usage,
    failures::Failures,
    meter::Meter,
    print::{Format, Printer, Seen},
    stop,
    time::{self, Time},
};

/// The index gives the newest first, so matches are kept to be sorted.
const KEPT_BYTES_MAX: usize = 256 << 20;
/// Charged for each match, beside its line.
const BOOKKEEPING_BYTES: usize = 128;

/// Find messages by key or by id, in the brokers' indexes
///
/// It prints every match, the oldest first, and exits with 1 if there is none.
#[derive(Debug, clap::Args)]
#[command(after_long_help = time::HELP)]
pub(crate) struct Args {
    /// The topic to search; also %RETRY%GROUP or %DLQ%GROUP
    #[arg(short, long)]
    topic: String,

    #[command(flatten)]
    wanted: WantedArgs,

    /// Only messages stored at or after this time
    #[arg(long, value_name = "TIME", value_parser = Time::parse, allow_hyphen_values = true)]
    from: Option<Time>,

    /// Only messages stored before this time
    #[arg(long, value_name = "TIME", value_parser = Time::parse, allow_hyphen_values = true)]
    until: Option<Time>,

    /// How to print a message
    #[arg(long, value_enum, default_value_t = Format::Body)]
    format: Format,

    /// The group name that pulls carry, for access control. Name one that has no members
    #[arg(short, long, default_value = TOOLS_GROUP)]
    group: String,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct WantedArgs {
    /// One of the keys that the producer gave it
    #[arg(long, value_parser = word)]
    key: Option<String>,

    /// The producer's id (UNIQ_KEY), or the broker's offset id
    #[arg(long, value_parser = word)]
    id: Option<String>,
}

fn word(text: &str) -> Result<String, &'static str> {
    match text.trim_matches(' ') {
        "" => Err("it is empty"),
        word if word.contains(' ') => Err("a space separates keys; give just one"),
        word => Ok(word.to_owned()),
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut admin = Admin::new(&args.connect.access()?);
    stop::exit_on_signals()?;
    let (wanted, described) = match (&args.wanted.key, args.wanted.id.as_deref()) {
        (Some(key), _) => (Wanted::Key(key), format!("key {key:?}")),
        (_, id) => (
            Wanted::Id(id.unwrap_or_default()),
            format!("id {:?}", id.unwrap_or_default()),
        ),
    };
    let lookup = Lookup {
        topic: &args.topic,
        group: &args.group,
        wanted,
        times: args.from.as_ref().map_or(0, Time::resolve)
            ..args.until.as_ref().map_or(i64::MAX, Time::resolve),
    };
    if lookup.times.is_empty() {
        bail!(Usage("--until is not after --from".into()));
    }

    let (printer, meter) = (Printer::for_stdout(args.format), Meter::start("found"));
    let (mut lines, mut kept_bytes, mut unreadable) = (Vec::new(), 0, 0);
    let mut failures = Failures::default();
    for (index, broker) in admin.route(&args.topic)?.brokers.iter().enumerate() {
        let searched = lookup.run(&mut admin, broker, |found| {
            match found {
                Ok(stored) => {
                    let mut line = Vec::new();
                    printer.print(&Seen::new(stored, &args.topic, &broker.name), &mut line);
                    kept_bytes += line.len() + BOOKKEEPING_BYTES;
                    let place = (index, stored.queue_id, stored.offset);
                    lines.push((stored.record.store_ms(), place, line));
                    meter.add(1);
                }
                Err(error) => {
                    tracing::error!("{}: {error}", broker.name);
                    unreadable += 1;
                }
            }
            match kept_bytes > KEPT_BYTES_MAX {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        failures.note(&broker.name, searched);
        if kept_bytes > KEPT_BYTES_MAX {
            let most = KEPT_BYTES_MAX >> 20;
            bail!("over {most} MiB of messages match; narrow the search with --from and --until");
        }
    }
    drop(meter);

    lines.sort_unstable();
    for (.., line) in &lines {
        (std::io::stdout().write_all(line)).context("cannot write to stdout")?;
    }
    failures.check()?;
    if unreadable > 0 {
        bail!("{unreadable} records could not be read");
    }
    if lines.is_empty() {
        bail!(
            "the index has no message of {:?} with the {described}; it may have expired, lie in a batch, or brokers may have messageIndexEnable off",
            args.topic
        );
    }
    Ok(())
}
