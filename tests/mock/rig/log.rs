//! The warnings and errors of every consumer in this process.

use std::io::{self, Write};
use std::sync::{Mutex, Once};

use ringpull_tests::{PATIENCE, wait_until};
use tracing_subscriber::filter::LevelFilter;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Keep;

impl Write for Keep {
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
        let subscriber = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN);
        // A test in a process of its own may have installed another.
        let _ = subscriber.with_ansi(false).with_writer(|| Keep).try_init();
    });
}

/// Whether some line holds all of `parts`.
pub(crate) fn has_line(parts: &[&str]) -> bool {
    let lines = LINES.lock().unwrap();
    lines
        .iter()
        .any(|line| parts.iter().all(|part| line.contains(part)))
}

#[track_caller]
pub(crate) fn wait_for_line(parts: &[&str]) {
    wait_until(&format!("a log line with {parts:?}"), PATIENCE, || {
        has_line(parts)
    });
}
