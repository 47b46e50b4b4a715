//! A printed line, and the message that waits for it.

use ringpull::{MessageQueue, Outcome, Ticket};

pub(super) struct Line {
    /// `None` once the message has gone back to a queue that could wait for it no longer.
    ticket: Option<Ticket>,
    end: u64,
}

impl Line {
    #[inline]
    pub(super) fn new(ticket: Ticket, end: u64) -> Self {
        Self {
            ticket: Some(ticket),
            end,
        }
    }

    /// The position in the output after the line.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// The queue that waits for this line.
    pub(super) fn queue(&self) -> Option<&MessageQueue> {
        Some(self.ticket.as_ref()?.message().queue())
    }

    #[inline]
    pub(super) fn ack(self) {
        if let Some(ticket) = self.ticket {
            ticket.ack();
        }
    }

    /// Leaves the message for the queue's next reader. The line keeps its place in the output.
    pub(super) fn release(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            ticket.settle(Outcome::Release);
        }
    }
}
