//! Logging, always to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use tracing::Level;

use crate::{meter, text};

pub(crate) fn start(verbose: u8, quiet: bool) {
    let level = match verbose {
        _ if quiet => Level::ERROR,
        0 => Level::WARN,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_ansi(false)
        .with_target(false)
        .with_writer(|| EscapedLine)
        .init();
}

/// Tells the user something that is neither output nor a fault, unless they asked for quiet.
pub(crate) fn note(words: impl Display) {
    if tracing::enabled!(Level::WARN) {
        let _ = EscapedLine.write(format!("note: {words}").as_bytes());
    }
}

/// Takes one event a write. Events quote what brokers and other members sent.
struct EscapedLine;

impl Write for EscapedLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut line = Vec::with_capacity(event.len());
        text::escape_into(event.trim_ascii_end(), &mut line);
        line.push(b'\n');
        // A closed stderr must not stop the work.
        let _ = meter::aside(|| io::stderr().write_all(&line));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
