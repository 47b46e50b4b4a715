//! The handler that prints: a message is acknowledged once stdout has taken all of its line.

use std::{
    borrow::Cow,
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ringpull::{Batch, Handler, Message, Outcome, Ticket};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::run::Run;
use crate::print::{self, Format, Metadata, Printable, Printer};

const BUFFER_BYTES: usize = 128 * 1024;
/// A pipe that polls as writable takes this much at once, without blocking.
const PIPE_BYTES: usize = 4096;
/// How long a full pipe delays the end of a run.
const FULL_PIPE_WAIT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

/// All workers share one buffer, so that each queue's lines stay in order.
#[derive(Clone)]
pub(super) struct Output {
    run: Arc<Run>,
    printer: Printer,
    buffer: Arc<Mutex<Buffer>>,
}

struct Buffer {
    stdout: File,
    /// A file never makes us wait for a reader.
    is_file: bool,
    /// After a line was left out, no later one may be printed.
    is_closed: bool,
    bytes: Vec<u8>,
    /// Each with the end of its line in `bytes`.
    tickets: VecDeque<(Ticket, usize)>,
}

impl Output {
    pub(super) fn new(run: &Arc<Run>, format: Format) -> io::Result<Self> {
        let stdout = print::raw_stdout()?;
        let buffer = Buffer {
            is_file: stdout.metadata()?.is_file(),
            stdout,
            is_closed: false,
            bytes: Vec::new(),
            tickets: VecDeque::new(),
        };
        Ok(Self {
            run: run.clone(),
            printer: Printer::for_stdout(format),
            buffer: Arc::new(buffer.into()),
        })
    }

    fn buffer(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handler for Output {
    fn batch_size(&self) -> usize {
        1024
    }

    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        let _busy = self.run.busy();
        let buffer = &mut *self.buffer();
        let allowed = self.run.claim(batch.len());
        for (index, message) in batch.iter().take(allowed).enumerate() {
            if buffer.is_closed {
                break;
            }
            if let Some(ticket) = batch.ticket(index) {
                self.printer.print(&message, &mut buffer.bytes);
                buffer.tickets.push_back((ticket, buffer.bytes.len()));
            }
            if buffer.bytes.len() >= BUFFER_BYTES {
                buffer.write_out(&self.run);
            }
        }
        if allowed < batch.len() {
            buffer.write_out(&self.run);
        }
        Outcome::Release
    }

    fn flush(&mut self) {
        let _busy = self.run.busy();
        self.buffer().write_out(&self.run);
    }
}

impl Buffer {
    fn write_out(&mut self, run: &Run) {
        let lines = self.tickets.len();
        if let Err(error) = self.write_lines(run) {
            run.fail(anyhow::Error::new(error).context("cannot write to stdout"));
        }
        run.finish(lines - self.tickets.len());
        self.is_closed |= !self.tickets.is_empty();
        for (ticket, _) in self.tickets.drain(..) {
            ticket.settle(Outcome::Release);
        }
        self.bytes.clear();
    }

    /// A pipe gets whole lines, and only when it has room, so that a stop cuts no line short.
    fn write_lines(&mut self, run: &Run) -> io::Result<()> {
        let mut written = 0;
        let mut is_between_lines = true;
        while let Some(&(_, first_end)) = self.tickets.front() {
            let mut end = self.bytes.len();
            if !self.is_file {
                if !self.wait_for_room()? {
                    if is_between_lines && run.stop.is_requested() {
                        break;
                    }
                    continue;
                }
                let ends = self.tickets.iter().map(|&(_, end)| end);
                let fitting = ends.take_while(|end| end - written <= PIPE_BYTES);
                end = fitting.last().unwrap_or(first_end);
            }
            match self.stdout.write(&self.bytes[written..end]) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(len) => written += len,
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) =>
                {
                    continue;
                }
                Err(error) => return Err(error),
            }
            is_between_lines = written == end;
            while let Some((ticket, _)) = self.tickets.pop_front_if(|(_, end)| *end <= written) {
                ticket.ack();
            }
        }
        Ok(())
    }

    fn wait_for_room(&self) -> io::Result<bool> {
        let mut watched = [PollFd::new(&self.stdout, PollFlags::OUT)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut watched, Some(&FULL_PIPE_WAIT)))? > 0)
    }
}

impl Printable for Message<'_> {
    #[inline]
    fn body(&self) -> &[u8] {
        Message::body(self)
    }

    fn metadata(&self) -> Metadata<'_> {
        Metadata {
            topic: self.topic(),
            broker: self.queue().broker(),
            queue_id: self.queue().id(),
            offset: self.queue_offset(),
            id: self.id(),
            reconsume_times: self.reconsume_times().into(),
            born_ms: self.born_ms(),
            store_ms: self.store_ms(),
        }
    }

    fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        Message::properties(self)
    }
}
