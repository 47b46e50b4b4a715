//! The library's log, from all tests of this process.

use std::io;
use std::sync::{Mutex, Once};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::wait::{PATIENCE, wait_for};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Sink;

impl io::Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line).into_owned();
        eprint!("{text}");
        LINES.lock().unwrap().push(text);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps and prints our lines of every level, and other crates' warnings, from now on.
pub fn capture() {
    install(LevelFilter::TRACE);
}

/// Keeps and prints warnings and errors from now on.
pub fn capture_warnings() {
    install(LevelFilter::WARN);
}

fn install(level: LevelFilter) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let ours = Targets::new().with_target("ringpull", level);
        let format = tracing_subscriber::fmt::layer().with_ansi(false);
        let subscriber = tracing_subscriber::registry()
            .with(ours.with_default(LevelFilter::WARN))
            .with(format.with_writer(|| Sink));
        // A test in a process of its own may have installed another subscriber.
        let _ = subscriber.try_init();
    });
}

/// The lines so far that have all of `words`.
pub fn lines_with(words: &[&str]) -> Vec<String> {
    let lines = LINES.lock().unwrap();
    let has_all = |line: &&String| words.iter().all(|word| line.contains(word));
    lines.iter().filter(has_all).cloned().collect()
}

/// Whether some line so far has all of `words`.
pub fn has_line(words: &[&str]) -> bool {
    !lines_with(words).is_empty()
}

/// Waits for a line that has all of `words`, and gives the latest.
#[track_caller]
pub fn wait_for_line(words: &[&str]) -> String {
    wait_for(&format!("a log line with {words:?}"), PATIENCE, || {
        lines_with(words).pop()
    })
}
