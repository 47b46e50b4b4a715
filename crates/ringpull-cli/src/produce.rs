//! `ringpull produce`.

mod input;
mod json;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, IsTerminal},
};

use anyhow::{Context, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ringpull::admin::{Outgoing, Producer, Receipts};

use self::{input::Input, json::Parsed};
use crate::{connect::ConnectArgs, exit::Usage, meter::Meter, values::QueueName};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Send each line of stdin as a message
///
/// Lines end with LF or CRLF. Empty ones are skipped with a warning, because brokers refuse an
/// empty body. Queues take the messages in turn, and each keeps their order. A missing topic is
/// created if the brokers allow that. The command exits once brokers have stored every message,
/// with 1 if they could not flush or replicate some as they are set to. A bad line or a signal
/// stops it, and it says how many messages were stored before.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The topic to send to
    #[arg(short, long)]
    topic: String,

    /// What a line holds
    #[arg(long, value_enum, default_value_t = Format::Body)]
    format: Format,

    /// The tag of every message
    #[arg(long)]
    tag: Option<String>,

    /// A lookup key of every message; may be repeated
    #[arg(long)]
    key: Vec<String>,

    /// A property of every message; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_property)]
    property: Vec<(String, String)>,

    /// Send only to this queue, to keep one order: BROKER/ID, or its index from 0 across brokers
    #[arg(long, value_name = "QUEUE", value_parser = QueueName::parse)]
    queue: Option<QueueName>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The body
    Body,
    /// An object as consume and tail print it. Its body or body_base64, tag, keys and the user's
    /// properties are sent, under a new id. Messages from one queue go to one queue, in order
    Json,
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=');
    pair.filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE, with neither empty")
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut producer = Producer::new(&args.connect.access()?, &args.topic)?;
    if let Some(queue) = &args.queue {
        let missing = || Usage(format!("{:?} has no writable queue {queue}", args.topic));
        let index = match &queue.broker {
            Some(broker) => producer.index_of(broker, queue.id).ok_or_else(missing)?,
            None => queue.id as usize,
        };
        producer = producer.with_queue(index)?;
    }
    // A meter would overwrite what the user types.
    let meter = match io::stdin().is_terminal() {
        true => Meter::hidden(),
        false => Meter::start("messages stored"),
    };
    let sent = send_lines(args, &mut producer, &meter);
    // The lines before a bad one are still stored.
    let flushed = producer.flush();
    drop(meter);
    let stored = producer.stored();
    let risk = risk(producer.receipts());
    sent.and(flushed.map_err(Into::into))
        .with_context(|| match &risk {
            Some(risk) => format!("stopped with {stored} messages stored, but {risk}"),
            None => format!("stopped with {stored} messages stored"),
        })?;
    if let Some(risk) = risk {
        bail!("{stored} messages are stored, but {risk}; those are lost if their master fails now");
    }
    tracing::info!(stored, "done");
    Ok(())
}

/// Names the stored messages that are less safe than their brokers are set to make them.
pub(crate) fn risk(receipts: Receipts) -> Option<String> {
    let kinds = [
        (receipts.unflushed, "not flushed to disk"),
        (receipts.unreplicated, "not replicated to a slave"),
    ];
    let found = kinds.iter().filter(|(count, _)| *count > 0);
    let parts = Vec::from_iter(found.map(|(count, what)| format!("{count} were {what}")));
    (!parts.is_empty()).then(|| parts.join(" and "))
}

fn send_lines(args: &Args, producer: &mut Producer, meter: &Meter) -> anyhow::Result<()> {
    let properties = Vec::from_iter(
        args.property
            .iter()
            .map(|(name, value)| (&**name, &**value)),
    );
    let template = Outgoing {
        body: &[],
        tag: args.tag.as_deref().unwrap_or_default(),
        keys: &args.key.join(" "),
        properties: &properties,
    };
    let mut input = match args.format {
        Format::Body => Input::start(io::stdin(), Producer::BODY_BYTES_MAX)?,
        // PowerShell's `>` writes UTF-16. Bodies may be any bytes, but JSON is text.
        Format::Json => {
            let mut decoding = DecodeReaderBytesBuilder::new();
            let text = decoding.utf8_passthru(true).build(io::stdin());
            Input::start(text, json::LINE_BYTES_MAX)?
        }
    };
    let (mut parser, mut skipped) = (json::Parser::default(), 0_u64);
    for number in 1_u64.. {
        let flush = || {
            producer.flush()?;
            meter.set(producer.stored());
            Ok(())
        };
        let Some(mut line) = input.next_line(flush)? else {
            break;
        };
        // Files that were joined with `cat` have a mark each.
        if number == 1 || args.format == Format::Json {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        let sent = match args.format {
            Format::Body if line.is_empty() => {
                skipped += 1;
                continue;
            }
            Format::Json if line.trim_ascii().is_empty() => continue,
            Format::Body => Ok(producer.send(&Outgoing {
                body: line,
                ..template
            })),
            Format::Json => (parser.parse(line)).map(|it| send_copy(producer, it, &template)),
        };
        let place = || format!("at line {number}");
        sent.map_err(Usage)
            .with_context(place)?
            .with_context(place)?;
        if number % 1024 == 0 {
            meter.set(producer.stored());
        }
    }
    if skipped > 0 {
        tracing::warn!("skipped {skipped} empty lines, because brokers refuse an empty body");
    }
    Ok(())
}

/// The options' tag and properties replace the message's own, and their keys are added.
fn send_copy(
    producer: &mut Producer,
    mut message: Parsed,
    options: &Outgoing<'_>,
) -> ringpull::admin::Result<()> {
    if let Some((broker, queue_id)) = &message.source {
        let index = producer.index_of(broker, *queue_id).unwrap_or_else(|| {
            let mut hasher = DefaultHasher::new();
            broker.hash(&mut hasher);
            (hasher.finish() as usize).wrapping_add(*queue_id as usize)
        });
        producer.turn_to(index);
    }
    for (name, _) in options.properties {
        message.properties.remove(*name);
    }
    let own = message
        .properties
        .iter()
        .map(|(name, value)| (&**name, &**value));
    producer.send(&Outgoing {
        body: &message.body,
        tag: if options.tag.is_empty() {
            &message.tag
        } else {
            options.tag
        },
        keys: format!("{} {}", message.keys, options.keys).trim_matches(' '),
        properties: &Vec::from_iter(own.chain(options.properties.iter().copied())),
    })
}
