//! `ringpull tail`.

mod search;

use std::{
    io::Write,
    ops::Range,
    sync::{
        Arc,
        mpsc::{self, SyncSender},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use ringpull::StartFrom;
use ringpull::admin::{Admin, Broker, Queue, Reader, TOOLS_GROUP, Unreadable};

use self::search::Search;
use crate::connect::ConnectArgs;
use crate::exit::Usage;
use crate::meter::Meter;
use crate::print::{self, Format, Printer, Seen};
use crate::stop::Stop;
use crate::time::{self, Start, Time};
use crate::values::{FilterArgs, QueueName};

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

/// Look at a topic's messages, without joining a group or committing
///
/// It prints the last few messages of each queue, each queue in order, and exits unless told to
/// follow. Queues that appear later are not seen.
#[derive(Debug, clap::Args)]
#[command(after_long_help = time::HELP)]
pub(crate) struct Args {
    /// The topic to read; also %RETRY%GROUP or %DLQ%GROUP
    #[arg(short, long)]
    topic: String,

    /// Begin with the last N messages of each queue that match the filter
    #[arg(long, value_name = "N", default_value_t = 10)]
    last: u64,

    /// How many of each queue's newest messages to search for those; at least --last
    #[arg(
        long,
        value_name = "N",
        default_value_t = 100_000,
        conflicts_with = "from"
    )]
    scan: u64,

    /// Begin at first, last (the end), or a TIME
    #[arg(long, value_name = "WHERE", value_parser = Start::parse, allow_hyphen_values = true, conflicts_with = "last")]
    from: Option<Start>,

    /// Only this queue, as BROKER/ID; the id is enough if one broker has it
    #[arg(long, value_name = "QUEUE", value_parser = QueueName::parse)]
    queue: Option<QueueName>,

    /// Begin at this offset of --queue
    #[arg(long, value_name = "N", requires = "queue", conflicts_with_all = ["from", "last", "scan"])]
    offset: Option<u64>,

    /// End before the first message stored at this time or later
    #[arg(long, value_name = "TIME", value_parser = Time::parse, allow_hyphen_values = true, conflicts_with = "follow")]
    until: Option<Time>,

    /// Wait for new messages; implied by --from last
    #[arg(short, long)]
    follow: bool,

    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    #[command(flatten)]
    filter: FilterArgs,

    /// How to print a message
    #[arg(long, value_enum, default_value_t = Format::Body)]
    format: Format,

    /// The group name that pulls carry, for access control. Name one that has no members
    #[arg(short, long, default_value = TOOLS_GROUP)]
    group: String,

    #[command(flatten)]
    connect: ConnectArgs,
}

/// What the thread that reads a broker has to say.
enum Event {
    Line(Vec<u8>),
    Unreadable(Unreadable),
    Failed(anyhow::Error),
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (access, bounds) = (args.connect.access()?, Bounds::of(&args)?);
    let route = Admin::new(&access).route(&args.topic)?;
    let only = (args.queue.as_ref().map(|it| it.find(&route, &args.topic))).transpose()?;
    let (stop, meter) = (Stop::on_signals()?, Meter::beside_output("messages"));
    let (args, (sender, events)) = (Arc::new(args), mpsc::sync_channel(16));
    for broker in route.brokers {
        let mut ids = broker.queue_ids();
        if let Some(queue) = &only {
            ids.retain(|&id| (broker.name_in_queues(), id) == (&queue.broker, queue.id));
        } else if ids.is_empty() && !broker.is_static() {
            tracing::warn!("{} has no readable queue of {:?}", broker.name, args.topic);
        }
        if ids.is_empty() {
            continue;
        }
        // Finding where to begin can take long, and must not keep a signal waiting.
        let (args, mut admin, sender) = (args.clone(), Admin::new(&access), sender.clone());
        thread::Builder::new().spawn(move || {
            let reader = open(&args, bounds, &mut admin, &broker, ids);
            let read =
                reader.and_then(|it| read(&args, bounds, it, broker.name_in_queues(), &sender));
            read.or_else(|error| sender.send(Event::Failed(error)))
        })?;
    }
    drop(sender);

    let mut out = print::raw_stdout()?;
    let (mut left, mut unreadable) = (args.count.unwrap_or(u64::MAX), 0);
    while left > 0 && !stop.is_requested() {
        match events.recv_timeout(TICK) {
            Ok(Event::Line(line)) => {
                out.write_all(&line).context("cannot write to stdout")?;
                left -= 1;
                meter.add(1);
            }
            Ok(Event::Unreadable(error)) => {
                tracing::error!("{error}");
                unreadable += 1;
            }
            Ok(Event::Failed(error)) => return Err(error),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    if unreadable > 0 {
        bail!("{unreadable} records could not be read");
    }
    Ok(())
}

/// The times that the options give, in epoch milliseconds.
#[derive(Clone, Copy)]
struct Bounds {
    from: Option<StartFrom>,
    until_ms: Option<i64>,
}

impl Bounds {
    fn of(args: &Args) -> Result<Self, Usage> {
        let from = args.from.as_ref().map(Start::resolve);
        let until_ms = args.until.as_ref().map(Time::resolve);
        match (from, until_ms) {
            (Some(StartFrom::Last), Some(_)) => {
                Err(Usage("--until does not go with --from last".into()))
            }
            (Some(StartFrom::Timestamp(from_ms)), Some(until_ms)) if until_ms <= from_ms => {
                Err(Usage("--until is not after --from".into()))
            }
            _ => Ok(Self { from, until_ms }),
        }
    }
}

fn open(
    args: &Args,
    bounds: Bounds,
    admin: &mut Admin,
    broker: &Broker,
    ids: Vec<u32>,
) -> anyhow::Result<Reader> {
    let (address, access) = (broker.address(), admin.access().clone());
    let names = (&*args.group, &*args.topic);
    let connect = |follow| Reader::open(&access, address, names, args.filter.filter(), follow);
    let mut search = Search::new(args.last, args.scan);
    let mut spans = Vec::new();
    for &id in &ids {
        let queue = Queue::new(&args.topic, broker.name_in_queues(), id);
        let held = admin.held(address, &queue)?;
        let end = match bounds.until_ms {
            Some(time) => admin.offset_at(address, &args.group, &queue, held.clone(), time)?,
            None => held.end,
        };
        // The broker moves a pull from below the oldest message up to it.
        let start = match (args.offset, bounds.from) {
            (Some(offset), _) => check_offset(offset, &queue, &held)?,
            (_, None) => {
                search.add_queue(id, held.start..end);
                end
            }
            (_, Some(StartFrom::First)) => 0,
            // 5.5 fails a search in a queue of batches that never had one.
            (_, Some(StartFrom::Timestamp(_))) if held.end == 0 => 0,
            (_, Some(StartFrom::Timestamp(time))) => admin.offset_before(address, &queue, time)?,
            (_, Some(_)) => end,
        };
        spans.push(start..end);
    }
    if bounds.from.is_none() && args.offset.is_none() {
        search.run(&mut connect(false)?)?;
        (spans.iter_mut().zip(search.starts())).for_each(|(span, start)| span.start = start);
        if let count @ 1.. = search.cut_short() {
            tracing::warn!(
                "in {count} queues of {}, fewer than {} of the last {} messages match; --scan looks further back",
                broker.name,
                args.last,
                args.scan.max(args.last),
            );
        }
    }

    let follow = args.follow || bounds.from == Some(StartFrom::Last);
    let mut reader = connect(follow)?;
    for (span, id) in spans.into_iter().zip(ids) {
        reader.add(id, span.start..if follow { u64::MAX } else { span.end })?;
    }
    Ok(reader)
}

fn check_offset(offset: u64, queue: &Queue, held: &Range<u64>) -> Result<u64, Usage> {
    if offset > held.end {
        return Err(Usage(format!("{queue} ends at offset {}", held.end)));
    }
    if offset < held.start {
        tracing::warn!(
            "{queue} has deleted its messages before offset {}",
            held.start
        );
    }
    Ok(offset)
}

fn read(
    args: &Args,
    bounds: Bounds,
    mut reader: Reader,
    broker: &str,
    events: &SyncSender<Event>,
) -> anyhow::Result<()> {
    // A search by time lands early.
    let not_before_ms = match bounds.from {
        Some(StartFrom::Timestamp(time_ms)) => time_ms,
        _ => i64::MIN,
    };
    let (printer, mut is_heard) = (Printer::for_stdout(args.format), true);
    while is_heard && !reader.is_done() {
        reader.read(|found| {
            let event = match found {
                Ok(stored) if stored.record.store_ms() < not_before_ms => return,
                Ok(stored) => {
                    let mut line = Vec::new();
                    printer.print(&Seen::new(stored, &args.topic, broker), &mut line);
                    Event::Line(line)
                }
                Err(error) => Event::Unreadable(error),
            };
            is_heard = events.send(event).is_ok();
        })?;
    }
    Ok(())
}
