//! How messages get from a loop to handlers, and their outcomes back, without a lock.
//!
//! A loop fills a `SharedReply` with one reply from a broker, and offers it to the `Pool` as a `Job`.
//! Workers claim its messages there, write each outcome into that message's `State`, and announce
//! the queue in the loop's `Inbox`. The loop then collects the outcomes from the reply.

pub(crate) mod body;
pub(crate) mod brake;
pub(crate) mod doorbell;
pub(crate) mod gate;
pub(crate) mod handler;
pub(crate) mod inbox;
pub(crate) mod job;
pub(crate) mod message;
pub(crate) mod pauses;
pub(crate) mod pool;
pub(crate) mod pulse;
pub(crate) mod relay;
pub(crate) mod reply;
pub(crate) mod roster;
pub(crate) mod signal;
pub(crate) mod state;
mod sync;
pub(crate) mod tickets;
