//! The library's log, at every level, from all tests of this process.

use std::io;
use std::sync::{Mutex, Once};

use ringpull_tests::{PATIENCE, wait_for};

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

pub(crate) fn capture() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let everything = tracing_subscriber::filter::LevelFilter::TRACE;
        let format = tracing_subscriber::fmt().with_max_level(everything);
        format.with_ansi(false).with_writer(|| Sink).init();
    });
}

/// The lines so far that have all of `words`.
pub(crate) fn lines_with(words: &[&str]) -> Vec<String> {
    let lines = LINES.lock().unwrap();
    let has_all = |line: &&String| words.iter().all(|word| line.contains(word));
    lines.iter().filter(has_all).cloned().collect()
}

#[track_caller]
pub(crate) fn wait_for_line(words: &[&str]) -> String {
    wait_for(&format!("a log line with {words:?}"), PATIENCE, || {
        lines_with(words).pop()
    })
}
