//! `ringpull produce`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    os::fd::AsFd,
};

use anyhow::{Context, bail};
use ringpull::admin::{Outgoing, Producer, Receipts};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::connect::ConnectArgs;

/// Send each line of stdin as a message
///
/// Lines end with LF or CRLF. Empty ones are skipped with a warning, because brokers refuse an
/// empty body. Queues take the messages in turn, and each keeps their order. A missing topic is
/// created if the brokers allow that. The command exits once brokers have stored every message,
/// with 1 if they could not flush or replicate some as they are set to.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The topic to send to
    #[arg(short, long)]
    topic: String,

    /// The tag of every message
    #[arg(long)]
    tag: Option<String>,

    /// A lookup key of every message; may be repeated
    #[arg(long)]
    key: Vec<String>,

    /// A property of every message; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_property)]
    property: Vec<(String, String)>,

    /// Send only to this queue, counted from 0 across brokers, to keep one order
    #[arg(long, value_name = "INDEX")]
    queue: Option<usize>,

    #[command(flatten)]
    connect: ConnectArgs,
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=');
    pair.filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE, with neither empty")
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut producer = Producer::new(&args.connect.access()?, &args.topic)?;
    if let Some(index) = args.queue {
        producer = producer.with_queue(index)?;
    }
    let sent = send_lines(args, &mut producer);
    // The lines before a bad one are still stored.
    let flushed = producer.flush();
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

fn send_lines(args: &Args, producer: &mut Producer) -> anyhow::Result<()> {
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
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut input = BufReader::with_capacity(256 * 1024, stdin);
    let mut line = Vec::new();
    let mut skipped = 0_u64;
    for number in 1_u64.. {
        if !read_line(&mut input, &mut line, producer)? {
            break;
        }
        let mut body = line
            .strip_suffix(b"\r\n")
            .or(line.strip_suffix(b"\n"))
            .unwrap_or(&line);
        if number == 1 {
            body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        }
        if body.is_empty() {
            skipped += 1;
        } else {
            (producer.send(&Outgoing { body, ..template }))
                .with_context(|| format!("at line {number}"))?;
        }
    }
    if skipped > 0 {
        tracing::warn!("skipped {skipped} empty lines, because brokers refuse an empty body");
    }
    Ok(())
}

/// Reads a line with its ending, or enough of it to be refused as too long. Whenever the input
/// pauses, what was read before is stored.
fn read_line(
    input: &mut BufReader<File>,
    line: &mut Vec<u8>,
    producer: &mut Producer,
) -> anyhow::Result<bool> {
    line.clear();
    while line.last() != Some(&b'\n') && line.len() <= Producer::BODY_BYTES_MAX + 8 {
        if input.buffer().is_empty() && !is_ready(input.get_ref()) {
            producer.flush()?;
        }
        let chunk = input.fill_buf().context("cannot read stdin")?;
        if chunk.is_empty() {
            break;
        }
        let len = memchr::memchr(b'\n', chunk).map_or(chunk.len(), |at| at + 1);
        line.extend_from_slice(&chunk[..len]);
        input.consume(len);
    }
    Ok(!line.is_empty())
}

fn is_ready(input: &File) -> bool {
    let mut watched = [PollFd::new(input, PollFlags::IN)];
    poll(&mut watched, Some(&Timespec::default())) == Ok(1)
}
