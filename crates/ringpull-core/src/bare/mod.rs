//! A whole consumer, driven from a bare loop: no allocator, no threads, no operating system.
//!
//! You supply the [`Memory`], the time, a [`Network`] and a [`Handler`]. Each
//! [`poll`](Consumer::poll) moves the bytes that can move, and calls the handler for each message
//! as its last byte arrives. `docs/embedded.md` explains the sizes and the limits.
//!
//! Behind features, `smoltcp` has a network on that crate's sockets, and `nal` an async runner for
//! embassy-net. A [`Producer`] publishes.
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

// From the top down, a consumer is `consumer`, `memory`, `reading` (frames to machines), `machines`,
// `group_effects`, `slot`, `queue` (records to the handler), `queue_effects` and `io`. A producer is
// `producer`, `producer_memory`, `sending` and `outbox`. Both are a `driver`, and stand on `poll`,
// `inbound` (bytes into frames) and `links`.

#[cfg(any(feature = "nal", feature = "smoltcp"))]
mod address;
mod buffer;
mod config;
mod consumer;
mod driver;
mod event;
mod expand;
mod fixed;
mod group_effects;
mod inbound;
mod io;
mod links;
mod machines;
mod memory;
mod message;
#[cfg(feature = "nal")]
pub mod nal;
mod network;
mod outbox;
mod outcome;
mod poll;
mod producer;
mod producer_memory;
mod queue;
mod queue_effects;
mod reading;
mod sending;
mod slot;
#[cfg(feature = "smoltcp")]
pub mod smoltcp;
mod ticket;

pub use config::{Config, Credentials, Error};
pub use consumer::Consumer;
pub use event::{Defect, Event};
pub use memory::Memory;
pub use message::{Handler, Message};
pub use network::{Closed, Network};
pub use outcome::Outcome;
pub use producer::{Producer, ProducerConfig, SendId};
pub use producer_memory::ProducerMemory;
pub use slot::QueueStatus;
pub use ticket::Ticket;

pub use crate::send::{Durability, NewMessage, Receipt, SendError, SendFault};

#[doc(no_inline)]
pub use crate::options::{Stall, StartFrom, Undeliverable};
