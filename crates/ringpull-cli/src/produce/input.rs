//! Stdin as lines. A thread reads it, so that a pause or a signal is noticed while it blocks.

use std::{
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

const CHUNK_BYTES: usize = 256 * 1024;
const CHUNKS_AHEAD: usize = 4;
/// Input that is silent for this long has paused.
const PAUSE: Duration = Duration::from_millis(1);
/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Input {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Vec<u8>,
    /// How much of the chunk has been given out.
    taken: usize,
    line: Vec<u8>,
    line_bytes_max: usize,
    is_interrupted: Arc<AtomicBool>,
}

impl Input {
    /// A longer line comes cut, and still too long. The first signal ends the input with an error,
    /// and the second kills the process.
    pub(super) fn start(
        mut source: impl Read + Send + 'static,
        line_bytes_max: usize,
    ) -> io::Result<Self> {
        // Ctrl-C also ends the program before us, whose last line may be torn. The handler itself
        // sets this, so that we know of the signal by the time we see that end of the input.
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, is_interrupted.clone())?;
            flag::register(signal, is_interrupted.clone())?;
        }
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::Builder::new().name("stdin".into()).spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match source.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|len| buffer[..len].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self {
            chunks,
            chunk: Vec::new(),
            taken: 0,
            line: Vec::new(),
            line_bytes_max,
            is_interrupted,
        })
    }

    /// The next line, without its ending. `on_pause` is called before any wait for input.
    pub(super) fn next_line(
        &mut self,
        mut on_pause: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<&[u8]>> {
        self.line.clear();
        // The margin leaves room for a byte order mark and the ending.
        while self.line.last() != Some(&b'\n') && self.line.len() <= self.line_bytes_max + 8 {
            if self.taken == self.chunk.len() && !self.fill(&mut on_pause)? {
                break;
            }
            let rest = &self.chunk[self.taken..];
            let len = memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1);
            self.line.extend_from_slice(&rest[..len]);
            self.taken += len;
        }
        let line = &self.line[..];
        let bare = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        Ok((!line.is_empty()).then(|| bare.unwrap_or(line)))
    }

    /// Returns false at the end of the input.
    fn fill(&mut self, on_pause: &mut impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<bool> {
        let mut patience = PAUSE;
        loop {
            let received = self.chunks.recv_timeout(patience);
            if self.is_interrupted.load(Ordering::SeqCst) {
                bail!("interrupted");
            }
            match received {
                Ok(chunk) => {
                    (self.chunk, self.taken) = (chunk.context("cannot read stdin")?, 0);
                    return Ok(true);
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(false),
                Err(RecvTimeoutError::Timeout) => on_pause()?,
            }
            patience = TICK;
        }
    }
}
