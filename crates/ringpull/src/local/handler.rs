//! What users implement to run async code on a loop.

use std::io;

use crate::handoff::handler::Outcome;
use crate::handoff::message::Message;

/// Handles messages on one loop's glommio executor. Neither it nor its futures need be `Send`.
///
/// Any `AsyncFn(&Message<'_>) -> Outcome` is one. Implement the trait to open and close something
/// on the executor. Many calls run at once, so state goes in a `Cell` or a `RefCell`, which must not
/// be borrowed across an `await`. Nothing here may block: the loop shares the thread.
///
/// ```
/// use std::cell::Cell;
///
/// use ringpull::{LocalHandler, Message, Outcome};
///
/// struct Count(Cell<u64>);
///
/// impl LocalHandler for Count {
///     async fn handle(&self, _: &Message<'_>) -> Outcome {
///         self.0.set(self.0.get() + 1);
///         Outcome::Ack
///     }
///
///     async fn close(&mut self) {
///         println!("{} messages on this core", self.0.get());
///     }
/// }
/// ```
pub trait LocalHandler: 'static {
    /// Handles one message. A panic is caught, and counts as [`Outcome::Retry`].
    ///
    /// The future is dropped if the [consume time-out](crate::Builder::consume_timeout) fails its
    /// attempt, or if it is still running when the consumer stops.
    fn handle(&self, message: &Message<'_>) -> impl Future<Output = Outcome>;

    /// Runs before the member joins its group. An error fails the start.
    fn open(&mut self) -> impl Future<Output = io::Result<()>> {
        async { Ok(()) }
    }

    /// Runs after the last commit, when no call is left. A shutdown waits a second for it.
    fn close(&mut self) -> impl Future<Output = ()> {
        async {}
    }
}

impl<F: AsyncFn(&Message<'_>) -> Outcome + 'static> LocalHandler for F {
    async fn handle(&self, message: &Message<'_>) -> Outcome {
        self(message).await
    }
}
