//! The handler that prints. A message is acknowledged once its line can no longer be lost.
//!
//! ```text
//! Writer ── write ──> Unconfirmed ── the file is synced, or the reader has used the line ──> Ack
//!    │                    └───────── the sync fails, or the reader has gone ───────────> Release
//!    └───── write to a terminal, or to a file that is not to be synced ────────────────────> Ack
//! ```
//!
//! `Handover` releases lines in either place, if an ordered queue is kept from moving by them.

mod destination;
mod handover;
mod line;
mod reader;
mod unconfirmed;
mod unwritten;
mod writer;

use std::{
    borrow::Cow,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use anyhow::Context;
use ringpull::{Batch, Handler, Message, Monitor, Outcome};
use signal_hook::consts::SIGXFSZ;

use self::{
    destination::{Destination, Kind},
    handover::Handover,
    unconfirmed::Unconfirmed,
    unwritten::Unwritten,
    writer::Writer,
};
use super::run::Run;
use crate::print::{Format, Metadata, Printable, Printer};

/// When a line in a file counts as kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Durability {
    Synced,
    Written,
}

/// All threads share one writer, so that each queue's lines stay in order.
#[derive(Clone)]
pub(super) struct Output {
    run: Arc<Run>,
    is_orderly: bool,
    writer: Arc<Mutex<Writer>>,
    unwritten: Arc<Unwritten>,
    unconfirmed: Option<Arc<Unconfirmed>>,
}

impl Output {
    pub(super) fn new(
        run: &Arc<Run>,
        format: Format,
        durability: Durability,
        is_orderly: bool,
    ) -> anyhow::Result<Self> {
        let destination = Arc::new(Destination::stdout().context("cannot use stdout")?);
        // At a limit on the size of files, this signal would kill us in the middle of a line.
        // While it is caught, the write fails as on a full disk.
        signal_hook::flag::register(SIGXFSZ, Arc::default()).context("cannot catch signals")?;
        end_half_a_line(&destination).context("cannot write to stdout")?;
        let unconfirmed = match (destination.kind(), durability) {
            (Kind::Device, _) | (Kind::File, Durability::Written) => None,
            _ => Some(Unconfirmed::start(run, &destination).context("cannot start a thread")?),
        };
        let printer = Printer::for_stdout(format);
        let unwritten = Arc::new(Unwritten::default());
        let writer = Writer::new(
            run.clone(),
            printer,
            destination,
            unwritten.clone(),
            unconfirmed.clone(),
        );
        Ok(Self {
            run: run.clone(),
            is_orderly,
            writer: Arc::new(writer.into()),
            unwritten,
            unconfirmed,
        })
    }

    /// Whether messages stay unfinished for a while after their lines are written.
    pub(super) fn confirms_later(&self) -> bool {
        self.unconfirmed.is_some()
    }

    /// Keeps a blocked stdout from holding on to queues that `consumer` has to give up. In the other
    /// orders the library does that itself.
    pub(super) fn allow_handovers(&self, consumer: Monitor) -> anyhow::Result<()> {
        if self.is_orderly {
            let handover = Handover::new(self.unwritten.clone(), self.unconfirmed.clone());
            let run = self.run.clone();
            thread::Builder::new()
                .name("handover".into())
                .spawn(move || handover.watch(&run, &consumer))
                .context("cannot start a thread")?;
        }
        Ok(())
    }

    /// Says what will repeat. Call it once the consumer has stopped.
    pub(super) fn finish(&self) {
        if let Some(count @ 1..) = self.unconfirmed.as_ref().map(|lines| lines.abandon()) {
            tracing::warn!(
                "{count} printed messages may not have been read or kept; the next run will repeat them"
            );
        }
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A power cut can leave half a line, to which `>>` would glue our first. The half stays, because
/// it may be another program's.
fn end_half_a_line(destination: &Destination) -> io::Result<()> {
    match destination.follows_half_a_line() {
        Ok(false) => {}
        Ok(true) => {
            tracing::warn!("stdout ends in half a line; starting a new one");
            destination.write(b"\n")?;
        }
        Err(error) => tracing::warn!("cannot tell whether stdout ends in half a line: {error}"),
    }
    Ok(())
}

impl Handler for Output {
    fn batch_size(&self) -> usize {
        // While a write blocks, the rest of its batch is out of a handover's reach.
        if self.is_orderly { 1 } else { 1024 }
    }

    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        let _busy = self.run.busy();
        let mut writer = self.writer();
        let allowed = self.run.claim(batch.len());
        for index in 0..allowed {
            if writer.is_closed() {
                break;
            }
            if let Some(ticket) = batch.ticket(index) {
                writer.print(ticket);
            }
        }
        if allowed < batch.len() {
            (allowed..batch.len()).for_each(|index| batch.settle(index, Outcome::Release));
            writer.flush();
            drop(writer);
            // The count is printed, and the run ends once that is confirmed. Returning sooner
            // would have the backlog fetched and released again and again until then.
            self.run.stop.wait(Duration::MAX);
        }
        Outcome::Release
    }

    fn flush(&mut self) {
        let _busy = self.run.busy();
        self.writer().flush();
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
