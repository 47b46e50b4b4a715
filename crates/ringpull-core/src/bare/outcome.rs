//! What a handler answers.

/// What becomes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Outcome {
    /// It is done.
    Ack,
    /// The broker delivers it again: by default after 10 s, and later each time.
    Retry,
    /// Like `Retry`, after the delay of one of the broker's levels, from 1 (1 s) to 18 (2 h).
    RetryAtLevel(u8),
    /// The broker moves it to the group's dead-letter topic.
    DeadLetter,
    /// The handler has kept the message's [ticket](super::Message::ticket), and
    /// [`Consumer::answer`](super::Consumer::answer) follows. Until then the message's queue delivers
    /// nothing more. Other queues, commits and heartbeats go on.
    Later,
}
