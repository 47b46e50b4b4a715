//! The buffer of lines before stdout, which it writes whole or not at all.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    sync::Arc,
};

use ringpull::Ticket;
use rustix::event::Timespec;

use super::{
    destination::{Destination, Kind},
    line::Line,
    unconfirmed::Unconfirmed,
    unwritten::Unwritten,
};
use crate::{consume::run::Run, print::Printer};

const BUFFER_BYTES: usize = 128 * 1024;
/// A pipe that polls as writable takes this much at once, without blocking.
const PIPE_BYTES: u64 = 4096;
/// How long a full pipe delays the end of a run.
const FULL_PIPE_WAIT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

/// Positions count the bytes of all lines since the start of the run.
pub(super) struct Writer {
    run: Arc<Run>,
    printer: Printer,
    destination: Arc<Destination>,
    /// Where the buffer's lines are during a flush.
    unwritten: Arc<Unwritten>,
    /// Where written lines wait. Without it, a write acknowledges them.
    unconfirmed: Option<Arc<Unconfirmed>>,
    /// After a line was left out, no later one may be printed.
    is_closed: bool,
    bytes: Vec<u8>,
    /// The position of the first of `bytes`.
    start: u64,
    lines: VecDeque<Line>,
}

impl Writer {
    pub(super) fn new(
        run: Arc<Run>,
        printer: Printer,
        destination: Arc<Destination>,
        unwritten: Arc<Unwritten>,
        unconfirmed: Option<Arc<Unconfirmed>>,
    ) -> Self {
        Self {
            run,
            printer,
            destination,
            unwritten,
            unconfirmed,
            is_closed: false,
            bytes: Vec::new(),
            start: 0,
            lines: VecDeque::new(),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    #[inline]
    pub(super) fn print(&mut self, ticket: Ticket) {
        self.printer.print(&ticket.message(), &mut self.bytes);
        self.lines.push_back(Line::new(ticket, self.end()));
        if self.bytes.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    /// Writes every buffered line, or releases those that cannot be written.
    pub(super) fn flush(&mut self) {
        std::mem::swap(&mut self.lines, &mut self.unwritten.lines());
        if let Err(error) = self.write_lines() {
            match error.kind() {
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => self.run.stop.request(),
                _ => (self.run).fail(anyhow::Error::new(error).context("cannot write to stdout")),
            }
        }
        for mut line in self.unwritten.lines().drain(..) {
            self.is_closed = true;
            line.release();
        }
        self.start = self.end();
        self.bytes.clear();
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// A pipe gets whole lines, and only when it has room, so that a stop cuts no line short.
    fn write_lines(&self) -> io::Result<()> {
        let is_file = self.destination.kind() == Kind::File;
        let (mut written, mut whole) = (self.start, self.start);
        while written < self.end() {
            let mut end = self.end();
            if !is_file {
                if !self.destination.wait_for_room(&FULL_PIPE_WAIT)? {
                    if written == whole && self.run.stop.is_requested() {
                        break;
                    }
                    continue;
                }
                end = self.end_of_lines_for_pipe(written).unwrap_or(end);
            }
            let piece = (written - self.start) as usize..(end - self.start) as usize;
            let error = match self.destination.write(&self.bytes[piece]) {
                Ok(0) => ErrorKind::WriteZero.into(),
                Ok(len) => {
                    written += len as u64;
                    whole = self.pass_on(written).unwrap_or(whole);
                    continue;
                }
                Err(error) => error,
            };
            if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) {
                continue;
            }
            // A disk that fills up takes the part of a write that fits, and refuses the next.
            if is_file
                && written > whole
                && let Err(error) = self.destination.take_back(written - whole)
            {
                tracing::warn!("cannot take half a line out of stdout: {error}");
            }
            return Err(error);
        }
        Ok(())
    }

    /// The end of the lines that fit a pipe after `written`, or else of the first.
    fn end_of_lines_for_pipe(&self, written: u64) -> Option<u64> {
        let lines = self.unwritten.lines();
        let fitting = lines.partition_point(|line| line.end() - written <= PIPE_BYTES);
        lines.get(fitting.saturating_sub(1)).map(Line::end)
    }

    /// Gives up the lines that end at or before `written`, and returns the end of the last.
    fn pass_on(&self, written: u64) -> Option<u64> {
        let mut unwritten = self.unwritten.lines();
        let count = unwritten.partition_point(|line| line.end() <= written);
        let last_end = unwritten[count.checked_sub(1)?].end();
        let lines = unwritten.drain(..count);
        match &self.unconfirmed {
            Some(unconfirmed) => unconfirmed.add(written, lines),
            None => {
                lines.for_each(Line::ack);
                self.run.finish(count);
            }
        }
        Some(last_end)
    }
}
