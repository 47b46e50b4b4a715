//! Runs messages through handlers: in which order, on which worker, and what came of each.
//!
//! It knows no protocol. An engine adds replies whose entries it has numbered, and gets back the
//! sequence numbers that finished or failed. What those mean to a broker is the engine's business.

pub(crate) mod deliveries;
pub(crate) mod dispatch;
mod held;
pub(crate) mod keys;
mod open;
pub(crate) mod order;
pub(crate) mod outcomes;
pub(crate) mod runner;
pub(crate) mod watchdog;
pub(crate) mod worker;
