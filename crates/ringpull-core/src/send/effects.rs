//! What the producer's machine needs from its driver, and what it tells it.

use core::ops::Range;

use super::message::Attempt;
use super::outcome::{Receipt, SendError};
use crate::call::{Millis, Peer, Unsent};

/// Why a driver did not take an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unwritten {
    /// It cannot reach the broker just now.
    Unreachable,
    /// Earlier requests still wait to be written. The driver polls again when there is room.
    Busy,
    /// The request could never fit its send buffer.
    TooLarge,
}

/// The driver's side of a producer. It holds each message under a token until the send has ended.
pub trait Effects {
    /// Asks a name server where `topic` lives.
    fn ask_route(&mut self, peer: Peer, opaque: i32, topic: &str) -> Result<(), Unsent>;

    /// Sends the message that has this token.
    fn send(&mut self, token: u32, attempt: &Attempt<'_>) -> Result<(), Unwritten>;

    /// Whether any byte went out on the latest connection to `peer`, be that open or closed.
    fn has_written(&mut self, peer: Peer) -> bool;

    /// A request timed out. Close the connection if nothing at all came on it after `since`.
    fn suspect(&mut self, peer: Peer, since: Millis);

    /// The broker at this index has another master, or none. Close its connection.
    fn master_moved(&mut self, broker: u16);

    /// A send has ended. With a receipt comes the name of the broker that gave it.
    fn finished(&mut self, token: u32, outcome: Result<(Receipt, &str), SendError>);

    /// A parcel no longer fits its topic's [`Shape`](super::Shape). Its send has ended, and its
    /// messages are to be grouped anew. That never happens to those of [`Sender::submit`](super::Sender::submit).
    fn returned(&mut self, _token: u32, _may_be_stored: bool) {}

    /// A [`Target::Listing`](super::Target::Listing) has ended. The writable queues come in Java's
    /// order, as a broker's name with ids.
    fn listed(&mut self, _token: u32, _queues: &mut dyn Iterator<Item = (&str, Range<u32>)>) {}
}
