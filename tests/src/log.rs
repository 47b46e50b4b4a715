//! The library's log, from all tests of this process.

use std::io;
use std::sync::{Mutex, Once};

use tracing_subscriber::filter::LevelFilter;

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

/// Keeps and prints the lines of every level from now on.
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
        let format = tracing_subscriber::fmt().with_max_level(level);
        // A test in a process of its own may have installed another subscriber.
        let _ = format.with_ansi(false).with_writer(|| Sink).try_init();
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
