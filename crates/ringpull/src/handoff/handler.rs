//! What users implement, and how they answer for a message.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ringpull_core::unstable::wire::operator::TraceResult;

use super::doorbell::Urgency;
use super::message::Message;
use super::reply::{Entry, SharedReply};
use super::state::{Snapshot, Stage};

/// A handler's answer for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is handled, and the committed offset may pass it.
    Ack,
    /// It failed. It comes again through the group's retry topic after a delay that grows with each
    /// attempt, or in place when consuming in order or broadcasting.
    Retry,
    /// Like `Retry`, after one of the broker's delay levels: by default 1 is 1 s, 2 is 5 s, 3 is
    /// 10 s, and so on up to 18, which is 2 h.
    RetryAtLevel(u8),
    /// It will never succeed. It goes to the group's dead-letter topic at once. When broadcasting
    /// there is none, and the message is logged and passed.
    DeadLetter,
    /// It was not attempted. It stays unfinished, counts no attempt, and comes again after
    /// [`suspend`](crate::Builder::suspend), or to the queue's next owner.
    Release,
}

impl Outcome {
    #[inline]
    fn stage(self) -> Stage {
        match self {
            Self::Ack => Stage::Acked,
            Self::Retry => Stage::Retry(0),
            Self::RetryAtLevel(level) => Stage::Retry(level),
            Self::DeadLetter => Stage::DeadLetter,
            Self::Release => Stage::Released,
        }
    }

    /// A failure needs the loop at once. An acknowledgement can wait for its next timer.
    fn urgency(self) -> Urgency {
        if self == Self::Ack {
            Urgency::Routine
        } else {
            Urgency::Urgent
        }
    }
}

/// Takes the time of a sampled message, and notes a trace if tracing is on.
#[inline(always)]
fn observe(reply: &SharedReply, index: usize, began: Option<Instant>, outcome: Outcome) {
    if reply.probe.is_some() || began.is_some() {
        time_and_trace(reply, index, began, outcome);
    }
}

#[cold]
fn time_and_trace(reply: &SharedReply, index: usize, began: Option<Instant>, outcome: Outcome) {
    if let Some(probe) = reply.probe.as_ref().filter(|probe| probe.index == index) {
        probe.note_answer(reply.record(&reply.entries[index]).born_ms());
    }
    if let Some(began) = began.filter(|_| outcome != Outcome::Release) {
        let result = if outcome == Outcome::Ack {
            TraceResult::Success
        } else {
            TraceResult::Failed
        };
        Message::new(reply, &reply.entries[index]).trace(began.elapsed(), result);
    }
}

/// Handles messages on one thread, so its state needs no lock.
///
/// Any `FnMut(&Message<'_>) -> Outcome` is a handler. Implement the trait to take several messages
/// at once. One that always answers later is a [`TicketHandler`](crate::TicketHandler). A panic is caught, and counts as [`Outcome::Retry`].
///
/// ```
/// use ringpull::{Batch, Handler, Outcome};
///
/// struct Rows(Vec<Vec<u8>>);
///
/// impl Handler for Rows {
///     fn batch_size(&self) -> usize {
///         100
///     }
///
///     fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
///         for (index, message) in batch.iter().enumerate() {
///             match message.body() {
///                 [] => batch.settle(index, Outcome::DeadLetter),
///                 body => self.0.push(body.to_vec()),
///             }
///         }
///         Outcome::Ack
///     }
/// }
/// ```
pub trait Handler {
    /// Handles messages of one queue, in offset order. The result answers for every message that
    /// was neither settled nor given a ticket.
    fn handle(&mut self, batch: &Batch<'_>) -> Outcome;

    /// The most messages in a batch, asked once. A batch is never held back to fill it.
    fn batch_size(&self) -> usize {
        1
    }

    /// Called when no more messages are waiting: the time to write out a buffer and settle tickets.
    fn flush(&mut self) {}
}

impl<F: FnMut(&Message<'_>) -> Outcome> Handler for F {
    #[inline(always)]
    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        let mut outcome = Outcome::Ack;
        // A batch has one message, unless another handler passes its own on.
        for (index, message) in batch.iter().enumerate() {
            outcome = self(&message);
            if index + 1 < batch.len() {
                batch.settle(index, outcome);
            }
        }
        outcome
    }
}

/// One or more messages of one queue, lent to a [`Handler`].
pub struct Batch<'a> {
    reply: &'a Arc<SharedReply>,
    entries: &'a [Entry],
    first: usize,
    worker: u16,
    /// The clock is read for this only when tracing is on.
    began: Option<Instant>,
}

impl<'a> Batch<'a> {
    #[inline]
    pub(crate) fn new(reply: &'a Arc<SharedReply>, range: Range<usize>, worker: u16) -> Self {
        if let Some(probe) = &reply.probe {
            probe.note_start(range.clone());
        }
        Self {
            reply,
            first: range.start,
            entries: &reply.entries[range],
            worker,
            began: reply.tenure().tracer().map(|_| Instant::now()),
        }
    }

    /// One message of a reply that is neither timed nor traced.
    #[inline]
    pub(crate) fn unobserved(
        reply: &'a Arc<SharedReply>,
        index: usize,
        entry: &'a Entry,
        worker: u16,
    ) -> Self {
        Self {
            reply,
            entries: std::slice::from_ref(entry),
            first: index,
            worker,
            began: None,
        }
    }

    /// The number of messages, which is at least one.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The message at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Message<'a>> {
        self.entries
            .get(index)
            .map(|entry| Message::new(self.reply, entry))
    }

    /// The messages, in offset order.
    #[inline]
    pub fn iter(&self) -> BatchIter<'a> {
        BatchIter {
            reply: self.reply,
            entries: self.entries.iter(),
        }
    }

    /// Takes a [`ticket`](Self::ticket) for each message that is not answered for yet, in order.
    #[inline]
    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        (0..self.len()).filter_map(|index| self.ticket(index))
    }

    /// Answers for one message. The first answer counts, and an index past the end has no effect.
    #[inline(always)]
    pub fn settle(&self, index: usize, outcome: Outcome) {
        if self.advance(index, outcome.stage()).is_some() {
            observe(self.reply, self.first + index, self.began, outcome);
            if outcome != Outcome::Ack {
                self.reply.announce(Urgency::Urgent);
            }
        }
    }

    /// Takes over the answer for one message, to give it later or on another thread. Returns `None`
    /// if the message is answered for already.
    #[inline]
    pub fn ticket(&self, index: usize) -> Option<Ticket> {
        let state = self.advance(index, Stage::Deferred)?;
        Some(Ticket {
            reply: self.reply.clone(),
            index: self.first + index,
            state,
            outcome: Outcome::Retry,
            began: self.began,
        })
    }

    #[inline(always)]
    pub(crate) fn settle_rest(&self, outcome: Outcome) {
        for index in 0..self.len() {
            self.settle(index, outcome);
        }
    }

    #[inline]
    fn advance(&self, index: usize, stage: Stage) -> Option<Snapshot> {
        let state = &self.entries.get(index)?.state;
        let now = state.get();
        now.is(Stage::Running(self.worker))
            .then(|| state.advance(now, stage))?
    }
}

impl<'a> IntoIterator for &Batch<'a> {
    type Item = Message<'a>;
    type IntoIter = BatchIter<'a>;

    #[inline]
    fn into_iter(self) -> BatchIter<'a> {
        self.iter()
    }
}

/// The messages of a [`Batch`], in offset order.
#[derive(Clone)]
pub struct BatchIter<'a> {
    reply: &'a SharedReply,
    entries: std::slice::Iter<'a, Entry>,
}

impl<'a> Iterator for BatchIter<'a> {
    type Item = Message<'a>;

    #[inline]
    fn next(&mut self) -> Option<Message<'a>> {
        Some(Message::new(self.reply, self.entries.next()?))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.entries.size_hint()
    }
}

impl ExactSizeIterator for BatchIter<'_> {}

impl fmt::Debug for BatchIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// An owned message that awaits its answer, from any thread. Dropping it means [`Outcome::Retry`].
///
/// It keeps the reply that the message came in, which counts against the memory budget, and the
/// [consume time-out](crate::Builder::consume_timeout) runs on.
///
/// ```
/// use std::sync::mpsc;
///
/// use ringpull::{Ticket, TicketHandler, Tickets};
///
/// struct Forward(mpsc::Sender<Ticket>);
///
/// impl TicketHandler for Forward {
///     fn handle(&mut self, ticket: Ticket) {
///         // If the writer has gone, the ticket is dropped and its message retried.
///         let _ = self.0.send(ticket);
///     }
/// }
///
/// # let mock = ringpull_mock::Mock::start()?;
/// # mock.create_topic("orders", 1)?;
/// # mock.publish("orders", &ringpull_mock::Message::new("order 1").with_tag("paid").with_keys("ann"))?;
/// # let builder = ringpull::Consumer::builder("billing")
/// #     .name_server(mock.name_server())
/// #     .subscribe("orders", "*")
/// #     .start_from(ringpull::StartFrom::First);
/// let (sender, writer) = mpsc::channel();
/// let consumer = builder.start_with(move || Tickets(Forward(sender.clone())))?;
/// let ticket = writer.recv()?;
/// assert_eq!(ticket.message().body(), b"order 1");
/// ticket.ack();
/// # assert!(mock.wait_until(std::time::Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a ticket that is dropped retries its message"]
pub struct Ticket {
    reply: Arc<SharedReply>,
    index: usize,
    state: Snapshot,
    outcome: Outcome,
    began: Option<Instant>,
}

impl Ticket {
    /// For a message of a reply that is neither timed nor traced, and that started as deferred.
    #[inline]
    pub(crate) fn unobserved(reply: &Arc<SharedReply>, index: usize) -> Self {
        Self {
            reply: reply.clone(),
            index,
            state: Snapshot::first(Stage::Deferred),
            outcome: Outcome::Retry,
            began: None,
        }
    }

    /// The message.
    #[inline]
    pub fn message(&self) -> Message<'_> {
        Message::new(&self.reply, &self.reply.entries[self.index])
    }

    /// Answers for the message.
    #[inline]
    pub fn settle(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    /// Answers with [`Outcome::Ack`].
    #[inline]
    pub fn ack(self) {
        self.settle(Outcome::Ack);
    }

    /// Answers with [`Outcome::Retry`].
    pub fn retry(self) {
        self.settle(Outcome::Retry);
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if self.reply.entries[self.index]
            .state
            .advance(self.state, self.outcome.stage())
            .is_some()
        {
            observe(&self.reply, self.index, self.began, self.outcome);
            if self.outcome != Outcome::Ack || !self.reply.streaming.is_on() {
                self.reply.announce(self.outcome.urgency());
            }
        }
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.message()).finish()
    }
}
