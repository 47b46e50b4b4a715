//! Logging, always to stderr.

use std::io::{self, Write};

use tracing::Level;

use crate::text;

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

/// Takes one event a write. Events quote what brokers and other members sent.
struct EscapedLine;

impl Write for EscapedLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut line = Vec::with_capacity(event.len());
        text::escape_into(event.trim_ascii_end(), &mut line);
        line.push(b'\n');
        // A closed stderr must not stop the work.
        let _ = io::stderr().write_all(&line);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
