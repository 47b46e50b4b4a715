//! A thread-per-core push consumer for Apache RocketMQ 4.9 and 5.x.
//!
//! It shares a group with Java consumers, and its committed offset never passes a message that is
//! not finished.
//!
//! ```
//! use std::time::Duration;
//!
//! use ringpull::{Consumer, Message, Outcome, StartFrom};
//!
//! # let mock = ringpull_mock::Mock::start()?;
//! # mock.create_topic("orders", 1)?;
//! # mock.publish("orders", &ringpull_mock::Message::new("order 1").with_tag("paid"))?;
//! # let address = mock.name_server();
//! let consumer = Consumer::builder("billing")
//!     .name_server(address) // "host:port"
//!     .subscribe("orders", "paid || refunded")
//!     .start_from(StartFrom::First)
//!     .start(|message: &Message<'_>| {
//!         println!("{} bytes at offset {}", message.body().len(), message.queue_offset());
//!         Outcome::Ack
//!     })?;
//! # assert!(mock.wait_until(std::time::Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
//! // When the service ends:
//! consumer.shutdown(Duration::from_secs(5))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Choose settings | [`Builder`] |
//! | Take batches, or keep state for each thread | [`Handler`] |
//! | Answer later, or from another thread | [`Ticket`] |
//! | Consume in async code | [`Messages`] |
//! | Keep messages in order | [`Order`], [`Builder::order_by_key`] |
//! | Supervise it | [`Monitor`], [`Health`], [`Stats`] |
//!
//! The features are `tls`, `toml` and `serde` (a [`Builder`] from a settings file), and `metrics`.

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
#[doc(hidden)]
pub mod handoff_bench;
mod health;
mod launch;
mod life;
mod message;
mod net;
mod offset_file;
mod offset_store;
#[cfg(feature = "metrics")]
mod publish;
mod pull_loop;
#[cfg(feature = "serde")]
mod settings;
mod shared;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;
mod stats;
mod stream;
mod subscription;
mod timing;
#[cfg(feature = "tls")]
mod tls;
#[doc(hidden)]
pub mod tools;
mod trace;
mod wake;

pub use builder::Builder;
pub use config::Driver;
pub use consumer::{Consumer, QueueEvent};
pub use credentials::Credentials;
pub use error::Error;
pub use handler::{Batch, Handler, Outcome, Ticket};
pub use health::{Health, Monitor, Problem};
pub use message::{Message, MessageQueue};
pub use offset_file::OffsetFileError;
pub use ringpull_core::allocation;
#[doc(inline)]
pub use ringpull_core::{Order, Stall, StartFrom, Undeliverable};
pub use stats::{QueueStats, Stats};
pub use stream::Messages;
pub use timing::{Histogram, Times};
#[cfg(feature = "tls")]
pub use tls::{Tls, TlsError};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..Default::default()
    }
}
