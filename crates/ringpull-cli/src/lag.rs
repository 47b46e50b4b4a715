//! `ringpull lag`.

mod rates;
mod rows;
mod summary;

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::bail;
use ringpull::admin::{Admin, Error, Route, TOOLS_GROUP};

use self::{rates::Rates, rows::Standing};
use crate::{
    connect::ConnectArgs,
    failures::Failures,
    log,
    meter::Meter,
    stop::{self, Stop},
    table::{self, Format},
    values,
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show how far behind a group is in each queue, who reads it, and what holds it up
///
/// Lag counts the messages that a queue still holds after the group's committed offset, or all of
/// them if that is "none". The age is that of the oldest of them. A broker whose master is away is
/// marked "(slave)", and its figures may be behind. The owner is "-" if no member reads the queue, and
/// "?" if one that might did not answer. A ringpull member also gives its own reason.
/// Through a proxy no member can be asked, and a group without one needs --topic.
///
/// In POP mode every member reads every queue, and the offset moves when a message is taken. One that
/// is not acknowledged shows again, after its invisible time, in the POP retry topic.
///
/// In JSON each queue has time_ms, group, topic, broker, queue_id, committed (null if none), end, lag,
/// deleted, from_slave, popped, owners (null if unknown), age_ms, stall, fault, blocked_at (offset and for_ms)
/// and the group's dead_letters. With --watch, in_per_s, out_per_s and catch_up_s are filled in.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The consumer group; it needs no live member. Without it, every group of the topic
    #[arg(short, long, required_unless_present = "topic")]
    group: Option<String>,

    /// Only this topic, even if the group has not yet read it
    #[arg(short, long)]
    topic: Option<String>,

    /// Repeat until interrupted, every 2 seconds or as given, with rates and the time to catch up
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "2", value_parser = values::seconds)]
    watch: Option<Duration>,

    /// How to print the queues
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    #[command(flatten)]
    connect: ConnectArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let access = args.connect.access()?;
    (args.group.iter()).try_for_each(|group| access.group(group).map(drop))?;
    let (mut admin, mut rates) = (Admin::new(&access), Rates::default());
    let Some(interval) = args.watch else {
        stop::exit_on_signals()?;
        return show(args, &mut admin, &mut rates);
    };
    let stop = Stop::on_signals()?;
    show(args, &mut admin, &mut rates)?;
    while !stop.wait(interval) {
        match show(args, &mut admin, &mut rates) {
            Err(error) if !error.is::<io::Error>() => {
                tracing::warn!("{}", crate::exit::describe(&error))
            }
            other => other?,
        }
    }
    Ok(())
}

fn show(args: &Args, admin: &mut Admin, rates: &mut Rates) -> anyhow::Result<()> {
    let topic = args.topic.as_deref();
    let brokers = match topic {
        Some(topic) => admin.route(topic)?,
        None => admin.brokers_of(args.group.as_deref().unwrap_or_default(), &[])?,
    };
    if brokers.is_behind_proxy() && args.group.is_none() {
        bail!(Error::beyond_proxy(
            "tell which groups read a topic; name one with --group"
        ));
    }
    let mut failures = Failures::default();
    let (groups, meter) = match (&args.group, args.watch) {
        (Some(group), _) => (BTreeSet::from([group.clone()]), Meter::hidden()),
        (None, watch) => (
            readers(admin, &brokers, topic.unwrap_or_default(), &mut failures),
            watch.map_or_else(|| Meter::start("groups"), |_| Meter::hidden()),
        ),
    };
    meter.expect(groups.len() as u64);
    let mut standings = Vec::new();
    for group in &groups {
        // A broker that is silent would cost its time-out for each group.
        let brokers = failures.without_unreachable(&brokers);
        let standing = Standing::take(admin, &brokers, group, topic);
        for (broker, error) in standing.failures().iter() {
            failures.note::<()>(broker, Err(error.clone()));
        }
        meter.add(1);
        let away = "broadcasts, so its offsets are with its members, not the brokers";
        match (standing.is_broadcast(), &args.group) {
            (true, Some(_)) => bail!("{group:?} {away}"),
            (true, None) => log::note(format_args!("{group:?} {away}")),
            (false, _) => standings.push(standing),
        }
    }
    drop(meter);

    let mut rows = Vec::from_iter(standings.iter().flat_map(Standing::rows));
    rates.add(&mut rows, Instant::now());
    if !rows.is_empty() {
        let redraw = args.watch.is_some() && io::stdout().is_terminal();
        table::print(&match args.format {
            Format::Json => table::json_lines(&rows),
            Format::Table => {
                let with_group = args.group.is_none();
                String::from(if redraw { CLEAR_SCREEN } else { "" })
                    + &rows::table(&rows, with_group, args.watch.is_some())
                    + &summary::lines(&rows, with_group)
            }
        })?;
    }
    if brokers.is_behind_proxy() && rows.iter().any(|row| row.members > 0) && args.watch.is_none() {
        log::note("a proxy cannot ask members what they read, so owners and reasons are unknown");
    }
    failures.check()?;
    match (&args.group, rows.is_empty()) {
        (Some(group), true) if brokers.is_behind_proxy() && topic.is_none() => {
            bail!(Error::beyond_proxy(format_args!(
                "tell which topics {group:?} has read while it has no live member; name one with --topic"
            )))
        }
        (Some(group), true) => {
            bail!("the group {group:?} has no offsets and reads no queue; check its name")
        }
        (None, true) => log::note(format_args!(
            "no group has offsets in {:?}",
            topic.unwrap_or_default()
        )),
        (_, false) => {}
    }
    Ok(())
}

/// The groups that subscribe to a topic or have offsets in it.
fn readers(
    admin: &mut Admin,
    brokers: &Route,
    topic: &str,
    failures: &mut Failures,
) -> BTreeSet<String> {
    let mut groups = BTreeSet::new();
    for broker in &brokers.brokers {
        let found = admin.readers(broker.address(), topic);
        groups.extend(failures.note(&broker.name, found).into_iter().flatten());
    }
    groups.remove(TOOLS_GROUP);
    groups
}
