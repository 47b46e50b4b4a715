//! How messages get from a pull loop to handlers, and their outcomes back, without a lock.
//!
//! A loop fills a [`SharedReply`] with one reply and offers it as a [`Job`]. Workers claim its messages
//! there, write each outcome into the reply, and announce the queue's slot in the loop's
//! [`Mailbox`].

mod doorbell;
mod gate;
pub(crate) mod handler;
mod job;
mod mailbox;
pub(crate) mod message;
mod pool;
mod pulse;
mod reply;
mod state;
mod watchdog;
mod worker;

pub(crate) use doorbell::Urgency;
pub(crate) use job::Job;
pub(crate) use mailbox::Mailbox;
pub(crate) use pool::{MAX_WORKERS, Pool};
pub(crate) use pulse::{Call, Pulse};
pub(crate) use reply::{Entry, SharedReply, Span, Tenure};
pub(crate) use state::{Snapshot, Stage};
pub(crate) use watchdog::Watchdog;
pub(crate) use worker::{Runner, RunnerFactory, replace_worker, runner_factory, spawn_worker};

/// The atomics of the doorbell, the gate and the state. The loom tests compile those three files
/// against their own.
mod sync {
    pub(super) use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering, fence};
}
