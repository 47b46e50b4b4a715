//! A thread-per-core push consumer for Apache RocketMQ 4.9 and 5.x.
//!
//! It shares a group with Java consumers, and its committed offset never passes a message that is
//! not finished.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use ringpull::{Consumer, Message, Outcome};
//!
//! let consumer = Consumer::builder("billing")
//!     .name_server("127.0.0.1:9876")
//!     .subscribe("orders", "paid || refunded")
//!     .start(|message: &Message<'_>| {
//!         println!("{} bytes at offset {}", message.body().len(), message.queue_offset());
//!         Outcome::Ack
//!     })?;
//! std::thread::sleep(Duration::from_secs(60));
//! consumer.shutdown(Duration::from_secs(5))?;
//! # Ok::<(), ringpull::Error>(())
//! ```

mod address;
mod budget;
mod builder;
mod config;
mod consumer;
mod control;
mod cpus;
mod credentials;
mod error;
mod expand;
mod handler;
mod handoff;
mod launch;
mod life;
mod message;
mod net;
mod offset_file;
mod offset_store;
mod pull_loop;
mod shared;
mod stats;
mod subscription;
#[cfg(feature = "tls")]
mod tls;
#[doc(hidden)]
pub mod tools;
mod trace;

pub use builder::Builder;
pub use config::Driver;
pub use consumer::{Consumer, QueueEvent};
pub use credentials::Credentials;
pub use error::Error;
pub use handler::{Batch, Handler, Outcome, Ticket};
pub use message::{Message, MessageQueue};
pub use offset_file::OffsetFileError;
pub use ringpull_core::allocation;
#[doc(inline)]
pub use ringpull_core::machine::{Order, StartFrom, Undeliverable, queue::Stall};
pub use stats::{QueueStats, Stats};
#[cfg(feature = "tls")]
pub use tls::{Tls, TlsError};
