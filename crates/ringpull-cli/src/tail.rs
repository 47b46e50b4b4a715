//! `ringpull tail`.

mod search;

use std::{
    borrow::Cow,
    io::Write,
    sync::mpsc::{self, SyncSender},
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use ringpull::StartFrom;
use ringpull::admin::{self, Admin, Broker, Queue, Reader, Stored, Unreadable};
use ringpull_core::unstable::wire::property;

use self::search::Search;
use crate::connect::ConnectArgs;
use crate::print;
use crate::print::{Format, Metadata, Printable, Printer};
use crate::stop::Stop;
use crate::values::FilterArgs;

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

/// Look at a topic's messages, without joining a group or committing
///
/// It prints the last few messages of each queue, each queue in order, and exits unless told to
/// follow. Queues that appear later are not seen.
#[derive(Debug, clap::Args)]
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

    /// Begin at first, last (the end), or an RFC 3339 time
    #[arg(long, value_name = "WHERE", value_parser = admin::parse_start, conflicts_with = "last")]
    from: Option<StartFrom>,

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
    #[arg(short, long, default_value = "TOOLS_CONSUMER")]
    group: String,

    #[command(flatten)]
    connect: ConnectArgs,
}

/// What the thread that reads a broker has to say.
enum Event {
    Line(Vec<u8>),
    Unreadable(Unreadable),
    Failed(admin::Error),
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut admin = Admin::new(&args.connect.access()?);
    let (sender, events) = mpsc::sync_channel(16);
    for broker in admin.route(&args.topic)?.brokers {
        if broker.read_queues == 0 {
            tracing::warn!("{} has no readable queue of {:?}", broker.name, args.topic);
            continue;
        }
        let source = Source {
            reader: open(args, &mut admin, &broker)?,
            topic: args.topic.clone(),
            broker: broker.name,
            printer: Printer::for_stdout(args.format),
            not_before_ms: match args.from {
                Some(StartFrom::Timestamp(time_ms)) => time_ms,
                _ => i64::MIN,
            },
        };
        let sender = sender.clone();
        thread::Builder::new().spawn(move || source.read(&sender))?;
    }
    drop(sender);

    let stop = Stop::on_signals()?;
    let mut out = print::raw_stdout()?;
    let (mut left, mut unreadable) = (args.count.unwrap_or(u64::MAX), 0);
    while left > 0 && !stop.is_requested() {
        match events.recv_timeout(TICK) {
            Ok(Event::Line(line)) => {
                out.write_all(&line).context("cannot write to stdout")?;
                left -= 1;
            }
            Ok(Event::Unreadable(error)) => {
                tracing::error!("{error}");
                unreadable += 1;
            }
            Ok(Event::Failed(error)) => return Err(error.into()),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    if unreadable > 0 {
        bail!("{unreadable} records could not be read");
    }
    Ok(())
}

fn open(args: &Args, admin: &mut Admin, broker: &Broker) -> admin::Result<Reader> {
    let (address, access) = (broker.address(), admin.access().clone());
    let names = (&*args.group, &*args.topic);
    let connect = |follow| Reader::open(&access, address, names, args.filter.filter(), follow);
    let mut search = Search::new(args.last, args.scan);
    let mut spans = Vec::new();
    for id in 0..broker.read_queues {
        let queue = Queue {
            topic: args.topic.clone(),
            broker: broker.name.clone(),
            id,
        };
        let end = admin.max_offset(address, &queue)?;
        // The broker moves a pull from below the oldest message up to it.
        let start = match args.from {
            None => {
                search.add_queue(admin.min_offset(address, &queue)?..end);
                end
            }
            Some(StartFrom::First) => 0,
            // 5.5 fails a search in a queue of batches that never had one.
            Some(StartFrom::Timestamp(_)) if end == 0 => 0,
            Some(StartFrom::Timestamp(time)) => admin.offset_before(address, &queue, time)?,
            Some(_) => end,
        };
        spans.push(start..end);
    }
    if args.from.is_none() {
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

    let follow = args.follow || args.from == Some(StartFrom::Last);
    let mut reader = connect(follow)?;
    for (span, id) in spans.into_iter().zip(0..) {
        reader.add(id, span.start..if follow { u64::MAX } else { span.end })?;
    }
    Ok(reader)
}

struct Source {
    reader: Reader,
    topic: String,
    broker: String,
    printer: Printer,
    /// Since the epoch. A search by time lands early.
    not_before_ms: i64,
}

impl Source {
    fn read(mut self, events: &SyncSender<Event>) {
        let mut is_heard = true;
        while is_heard && !self.reader.is_done() {
            let read = self.reader.read(|found| {
                let event = match found {
                    Ok(stored) if stored.record.store_ms() < self.not_before_ms => return,
                    Ok(stored) => {
                        let mut line = Vec::new();
                        let (topic, broker) = (&*self.topic, &*self.broker);
                        self.printer.print(
                            &Seen {
                                stored,
                                topic,
                                broker,
                            },
                            &mut line,
                        );
                        Event::Line(line)
                    }
                    Err(error) => Event::Unreadable(error),
                };
                is_heard = events.send(event).is_ok();
            });
            if let Err(error) = read {
                let _ = events.send(Event::Failed(error));
                return;
            }
        }
    }
}

struct Seen<'a> {
    stored: Stored<'a>,
    topic: &'a str,
    broker: &'a str,
}

impl Printable for Seen<'_> {
    fn body(&self) -> &[u8] {
        self.stored.body
    }

    fn metadata(&self) -> Metadata<'_> {
        let record = &self.stored.record;
        let id = self.stored.properties.get_str(property::UNIQ_KEY);
        Metadata {
            topic: self.topic,
            broker: self.broker,
            queue_id: record.queue_id(),
            offset: self.stored.offset,
            id: id.map_or_else(|| record.offset_id().to_string().into(), Cow::from),
            reconsume_times: record.reconsume_times().into(),
            born_ms: record.born_ms(),
            store_ms: record.store_ms(),
        }
    }

    fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        print::lossy(self.stored.properties)
    }
}
