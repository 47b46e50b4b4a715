//! Handlers that answer for every message through its ticket.

use super::handler::{Batch, Handler, Outcome, Ticket};

/// Takes each message as a [`Ticket`], and so returns nothing. [`Tickets`] makes it a [`Handler`].
///
/// Any `FnMut(Ticket)` is one. Implement the trait to hear when no more messages are waiting.
pub trait TicketHandler {
    /// Takes a message, to answer for it now or later. A ticket that is dropped, also by a panic,
    /// retries its message.
    fn handle(&mut self, ticket: Ticket);

    /// Called when no more messages are waiting: the time to write out a buffer and settle tickets.
    fn flush(&mut self) {}
}

impl<F: FnMut(Ticket)> TicketHandler for F {
    #[inline]
    fn handle(&mut self, ticket: Ticket) {
        self(ticket);
    }
}

/// Runs a [`TicketHandler`] wherever a [`Handler`] is wanted.
///
/// ```
/// use ringpull::{Ticket, Tickets};
///
/// # let mock = ringpull_mock::Mock::start()?;
/// # mock.create_topic("orders", 1)?;
/// # mock.publish("orders", &ringpull_mock::Message::new("order 1"))?;
/// # let builder = ringpull::Consumer::builder("billing")
/// #     .name_server(mock.name_server())
/// #     .subscribe("orders", "*")
/// #     .start_from(ringpull::StartFrom::First);
/// let (sender, writer) = std::sync::mpsc::channel();
/// let consumer = builder.start_with(move || {
///     let sender = sender.clone();
///     Tickets(move |ticket: Ticket| drop(sender.send(ticket)))
/// })?;
/// writer.recv()?.ack();
/// # assert!(mock.wait_until(std::time::Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tickets<H>(pub H);

impl<H: TicketHandler> Handler for Tickets<H> {
    #[inline]
    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        batch.tickets().for_each(|ticket| self.0.handle(ticket));
        // Every message has a ticket, so this answers for none.
        Outcome::Retry
    }

    fn flush(&mut self) {
        self.0.flush();
    }
}
