//! Messages as lines of output.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, IsTerminal},
    os::fd::AsFd,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use ringpull::admin::Stored;
use ringpull_core::unstable::wire::{Properties, property};

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// The body and a newline; on a terminal, control characters are escaped
    Body,
    /// One object a line: topic, broker, queue_id, offset, id, tag, keys, reconsume_times,
    /// born_ms, store_ms, properties, and body (or body_base64 if it is not UTF-8)
    Json,
}

/// What is known of a message beside its body and properties.
pub(crate) struct Metadata<'a> {
    pub(crate) topic: &'a str,
    pub(crate) broker: &'a str,
    pub(crate) queue_id: u32,
    pub(crate) offset: u64,
    pub(crate) id: Cow<'a, str>,
    pub(crate) reconsume_times: i64,
    pub(crate) born_ms: i64,
    pub(crate) store_ms: i64,
}

/// A message from any source. Only what the format needs is asked for.
pub(crate) trait Printable {
    fn body(&self) -> &[u8];
    fn metadata(&self) -> Metadata<'_>;
    fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Printer {
    format: Format,
    terminal: bool,
}

/// A message that was read without joining a group.
pub(crate) struct Seen<'a> {
    stored: Stored<'a>,
    topic: &'a str,
    broker: &'a str,
}

impl<'a> Seen<'a> {
    pub(crate) fn new(stored: Stored<'a>, topic: &'a str, broker: &'a str) -> Self {
        Self {
            stored,
            topic,
            broker,
        }
    }
}

impl Printable for Seen<'_> {
    fn body(&self) -> &[u8] {
        self.stored.body
    }

    fn metadata(&self) -> Metadata<'_> {
        let record = &self.stored.record;
        Metadata {
            topic: self.topic,
            broker: self.broker,
            queue_id: record.queue_id(),
            offset: self.stored.offset,
            id: self.stored.id(),
            reconsume_times: record.reconsume_times().into(),
            born_ms: record.born_ms(),
            store_ms: record.store_ms(),
        }
    }

    fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        lossy(self.stored.properties)
    }
}

/// Stored properties as text.
pub(crate) fn lossy(
    properties: Properties<'_>,
) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    let text = String::from_utf8_lossy;
    properties
        .iter()
        .map(move |(name, value)| (text(name), text(value)))
}

/// Standard output without its lock and its line buffer.
pub(crate) fn raw_stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

impl Printer {
    pub(crate) fn for_stdout(format: Format) -> Self {
        let terminal = io::stdout().is_terminal();
        Self { format, terminal }
    }

    /// Appends the message's line to `out`.
    #[inline]
    pub(crate) fn print(self, message: &impl Printable, out: &mut Vec<u8>) {
        match (self.format, self.terminal) {
            (Format::Body, false) => out.extend_from_slice(message.body()),
            (Format::Body, true) => text::escape_into(message.body(), out),
            (Format::Json, false) => json(message, out),
            (Format::Json, true) => {
                let mut line = Vec::new();
                json(message, &mut line);
                out.extend(text::escape_json(&String::from_utf8_lossy(&line)).bytes());
            }
        }
        out.push(b'\n');
    }
}

fn json(message: &impl Printable, out: &mut Vec<u8>) {
    let metadata = message.metadata();
    let (mut tag, mut keys) = (None, Cow::from(""));
    for (name, value) in message.properties() {
        if name == property::TAGS {
            tag = Some(value);
        } else if name == property::KEYS {
            keys = value;
        }
    }

    let mut line = Line(out);
    line.raw(r#"{"topic":"#).string(metadata.topic);
    line.raw(r#","broker":"#).string(metadata.broker);
    line.raw(r#","queue_id":"#).number(metadata.queue_id);
    line.raw(r#","offset":"#).number(metadata.offset);
    line.raw(r#","id":"#).string(&metadata.id);
    match tag {
        Some(tag) => line.raw(r#","tag":"#).string(&tag),
        None => line.raw(r#","tag":null"#),
    };
    line.raw(r#","keys":["#);
    for key in keys.split(' ').filter(|key| !key.is_empty()) {
        line.string(key).raw(",");
    }
    line.end_list(r#"],"reconsume_times":"#)
        .number(metadata.reconsume_times);
    line.raw(r#","born_ms":"#).number(metadata.born_ms);
    line.raw(r#","store_ms":"#).number(metadata.store_ms);
    line.raw(r#","properties":{"#);
    for (name, value) in message.properties() {
        line.string(&name).raw(":").string(&value).raw(",");
    }
    match str::from_utf8(message.body()) {
        Ok(body) => line.end_list(r#"},"body":"#).string(body),
        Err(_) => (line.end_list(r#"},"body_base64":"#)).string(&STANDARD.encode(message.body())),
    };
    line.raw("}");
}

struct Line<'a>(&'a mut Vec<u8>);

impl Line<'_> {
    fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    /// Takes back the comma after the last item.
    fn end_list(&mut self, json: &str) -> &mut Self {
        self.0.pop_if(|last| *last == b',');
        self.raw(json)
    }

    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    fn string(&mut self, text: &str) -> &mut Self {
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(&mut *self.0, text);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A body and its properties.
    impl Printable for (&[u8], &[u8]) {
        fn body(&self) -> &[u8] {
            self.0
        }

        fn metadata(&self) -> Metadata<'_> {
            Metadata {
                topic: "T",
                broker: "b",
                queue_id: 1,
                offset: 2,
                id: "ID".into(),
                reconsume_times: 3,
                born_ms: 4,
                store_ms: 5,
            }
        }

        fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
            lossy(Properties::new(self.1))
        }
    }

    fn line(format: Format, terminal: bool, body: &[u8], properties: &[u8]) -> String {
        let mut out = Vec::new();
        Printer { format, terminal }.print(&(body, properties), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn json_has_every_key() {
        let start = r#"{"topic":"T","broker":"b","queue_id":1,"offset":2,"id":"ID","tag":"#;
        let times = r#""reconsume_times":3,"born_ms":4,"store_ms":5,"properties""#;
        assert_eq!(
            line(Format::Json, false, b"\xff", b""),
            format!(r#"{start}null,"keys":[],{times}:{{}},"body_base64":"/w=="}}"#) + "\n"
        );
        assert_eq!(
            line(
                Format::Json,
                false,
                b"\"\n",
                b"TAGS\x01t\x02KEYS\x01a  b\xff"
            ),
            format!(
                r#"{start}"t","keys":["a","b�"],{times}:{{"TAGS":"t","KEYS":"a  b�"}},"body":"\"\n"}}"#
            ) + "\n"
        );
    }

    #[test]
    fn only_a_terminal_gets_escapes() {
        let body = "\x1b[2J\u{9b}".as_bytes();
        assert_eq!(line(Format::Body, false, body, b""), "\x1b[2J\u{9b}\n");
        assert_eq!(line(Format::Body, true, body, b""), "\\u{1b}[2J\\u{9b}\n");
        assert!(line(Format::Json, true, body, b"").ends_with("\"\\u001b[2J\\u009b\"}\n"));
    }
}
