//! `ringpull produce`.

mod input;
mod json;
mod sender;

use std::io::{self, IsTerminal};

use anyhow::{Context, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ringpull::{NewMessage, ProducerStats};

use self::{input::Input, json::Parsed, sender::Sender};
use crate::{
    connect::{BODY_BYTES_MAX, ConnectArgs},
    exit::Usage,
    meter::Meter,
    values::QueueName,
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Send each line of stdin as a message
///
/// Lines end with LF or CRLF. Empty ones are skipped with a warning, because brokers refuse an
/// empty body. Queues take the messages in turn, and each keeps their order. A missing topic is
/// created, with a note, if the brokers allow that. The command exits once brokers have stored every
/// message, with 1 if they could not flush or replicate some as they are set to. A bad line or a
/// signal stops it, and it says how many messages were stored before.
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
    let mut sender = Sender::start(&args.connect.access()?, &args.topic, args.queue.as_ref())?;
    // A meter would overwrite what the user types.
    let meter = match io::stdin().is_terminal() {
        true => Meter::hidden(),
        false => Meter::start("messages stored"),
    };
    let sent = send_lines(args, &mut sender, &meter);
    // The lines before a bad one are still stored.
    let flushed = sender.producer.flush_blocking();
    drop(meter);
    let stats = sender.producer.stats();
    let (stored, risk) = (stats.stored, risks(&stats));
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
pub(crate) fn risks(stats: &ProducerStats) -> Option<String> {
    let kinds = [
        (stats.unflushed, "not flushed to disk"),
        (stats.unreplicated, "not replicated to a slave"),
    ];
    let found = kinds.iter().filter(|(count, _)| *count > 0);
    let parts = Vec::from_iter(found.map(|(count, what)| format!("{count} were {what}")));
    (!parts.is_empty()).then(|| parts.join(" and "))
}

fn send_lines(args: &Args, sender: &mut Sender, meter: &Meter) -> anyhow::Result<()> {
    let (tag, keys) = (args.tag.as_deref().unwrap_or_default(), args.key.join(" "));
    let mut input = match args.format {
        Format::Body => Input::start(io::stdin(), BODY_BYTES_MAX)?,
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
            sender.producer.flush_blocking()?;
            meter.set(sender.producer.stats().stored);
            Ok(())
        };
        let Some(mut line) = input.next_line(flush)? else {
            break;
        };
        // Files that were joined with `cat` have a mark each.
        if number == 1 || args.format == Format::Json {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        let place = || format!("at line {number}");
        let copy: Parsed;
        let message = match args.format {
            Format::Body if line.is_empty() => {
                skipped += 1;
                continue;
            }
            Format::Json if line.trim_ascii().is_empty() => continue,
            Format::Body => NewMessage::new(&args.topic, line).tag(tag),
            Format::Json => {
                copy = parser.parse(line).map_err(Usage).with_context(place)?;
                if let Some((broker, queue_id)) = &copy.source {
                    sender.turn_to(broker, *queue_id);
                }
                copy_of(&copy, args)
            }
        };
        let message = (args.property.iter()).fold(message.key(&keys), |message, (name, value)| {
            message.property(name, value)
        });
        sender.send(message).with_context(place)?;
        if number % 64 == 0 {
            let stats = sender.producer.stats();
            meter.set(stats.stored);
            // The flush that follows gives the error.
            if stats.failed > 0 {
                break;
            }
        }
    }
    if skipped > 0 {
        tracing::warn!("skipped {skipped} empty lines, because brokers refuse an empty body");
    }
    Ok(())
}

/// The options' tag and properties replace the message's own, and their keys are added.
fn copy_of<'a>(original: &'a Parsed, args: &'a Args) -> NewMessage<'a> {
    let tag = args.tag.as_ref().filter(|tag| !tag.is_empty());
    let message = NewMessage::new(&args.topic, &*original.body);
    let message = message
        .tag(tag.unwrap_or(&original.tag))
        .key(&original.keys);
    let is_kept = |(name, _): &(&String, _)| args.property.iter().all(|it| it.0 != **name);
    let properties = original.properties.iter().filter(is_kept);
    properties.fold(message, |message, (name, value)| {
        message.property(name, value)
    })
}
