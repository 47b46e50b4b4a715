//! Async handlers on a loop's own executor, for [`Builder::start_local`](crate::Builder::start_local).
//!
//! To the engine they are workers: it offers jobs to a pool, and collects outcomes from its inbox.
//! But each loop has a pool of its own, and its workers are *lanes*: tasks of its executor.

pub(crate) mod handler;
mod lane;
pub(crate) mod lanes;
mod shield;
mod staff;
