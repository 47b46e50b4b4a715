//! A whole consumer, driven from a bare loop: no allocator, no threads, no operating system.
//!
//! You supply the [`Memory`], the time, a [`Network`] and a [`Handler`]. Each
//! [`poll`](Consumer::poll) moves the bytes that can move, and calls the handler for each message
//! as its last byte arrives. `docs/embedded.md` explains the sizes and the limits.
//!
//! ```
//! use ringpull_core::bare::{
//!     Config, Consumer, Error, Event, Handler, Memory, Message, Network, Outcome,
//! };
//!
//! struct Valve;
//!
//! impl Handler for Valve {
//!     fn handle(&mut self, message: &Message<'_>) -> Outcome {
//!         match message.body() {
//!             b"open" | b"close" => Outcome::Ack,
//!             _ => Outcome::DeadLetter,
//!         }
//!     }
//!
//!     fn report(&mut self, event: Event<'_>) {
//!         println!("{event}");
//!     }
//! }
//!
//! fn run(network: &mut impl Network, now: fn() -> u64, sleep_until: fn(u64)) -> Result<(), Error> {
//!     let mut memory: Memory = Memory::new();
//!     let config = Config::new("valves", "valve-0017", &["10.0.0.5:9876"]);
//!     let mut consumer = Consumer::new(&mut memory, config, now())?;
//!     consumer.subscribe("commands", "valve")?;
//!     while !consumer.has_left() {
//!         let due = consumer.poll(now(), network, &mut Valve);
//!         sleep_until(due); // or until a byte arrives
//!     }
//!     Ok(())
//! }
//! ```

// From the top down: `consumer`, `memory`, `poll`, `inbound` (bytes into frames), `reading` (frames to
// machines), `machines`, `group_effects`, `slot`, `queue` (records to the handler), `queue_effects`, `io`.

mod buffer;
mod config;
mod consumer;
mod event;
mod group_effects;
mod inbound;
mod io;
mod machines;
mod memory;
mod message;
mod network;
mod poll;
mod queue;
mod queue_effects;
mod reading;
mod slot;

pub use config::{Config, Credentials, Error};
pub use consumer::Consumer;
pub use event::{Defect, Event};
pub use memory::Memory;
pub use message::{Handler, Message, Outcome};
pub use network::{Closed, Network};
pub use slot::QueueStatus;

#[doc(no_inline)]
pub use crate::options::{Stall, StartFrom, Undeliverable};
