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
//! | Answer later, or from another thread | [`Ticket`], [`TicketHandler`] |
//! | Pause a topic, or seek | [`Handle`] |
//! | Consume in async code | [`Messages`] |
//! | Run async handlers on the loops, in glommio | [`Builder::start_local`], [`LocalHandler`] |
//! | Choose between pull and POP | [`Mode`] |
//! | Keep messages in order | [`Order`], [`Builder::order_by_key`] |
//! | Publish | [`Producer`], [`NewMessage`] |
//! | Test a handler with no broker | [`TestMessage`] |
//! | Supervise it | [`Monitor`], [`Health`], [`Stats`] |
//!
//! The features are `tls`, `toml` and `serde` (a [`Builder`] from a settings file, and [`Stats`] to any
//! format), and `metrics`.

#[cfg(feature = "admin")]
pub mod admin;
mod api;
mod base;
mod control;
mod delivery;
mod handoff;
mod local;
mod mail;
mod memory;
mod observe;
mod offset_file;
mod pop_loop;
mod pull_loop;
mod reactor;
mod runtime;
mod send_loop;
#[cfg(feature = "testing")]
pub mod testing;
mod transport;

pub use api::builder::Builder;
pub use api::consumer::Consumer;
pub use api::fixture::{TestBatch, TestMessage};
pub use api::handle::{Handle, Seek};
pub use api::monitor::Monitor;
pub use api::producer::Producer;
pub use api::producer_builder::ProducerBuilder;
pub use api::stream::Messages;
pub use base::config::Driver;
pub use base::error::{Cause, Error};
pub use base::offset_error::OffsetFileError;
pub use base::queue::MessageQueue;
pub use base::seek::SeekError;
pub use control::placement::QueueEvent;
pub use handoff::handler::{Batch, BatchIter, Handler, Outcome, Ticket};
pub use handoff::message::Message;
pub use handoff::tickets::{TicketHandler, Tickets};
pub use local::handler::LocalHandler;
pub use observe::health::{Health, Problem};
pub use observe::stats::{QueueStats, Stats};
pub use observe::timing::{Histogram, Times};
pub use ringpull_core::allocation;
#[doc(inline)]
pub use ringpull_core::{Mode, Order, Stall, StartFrom, Undeliverable};
#[doc(inline)]
pub use ringpull_core::{bare::Durability, wire::Compression};
pub use send_loop::message::NewMessage;
pub use send_loop::outcome::{FlushError, ProducerStats, Receipt, SendError, SendErrorKind};
pub use send_loop::page::PendingReceipt;
pub use transport::credentials::Credentials;
#[cfg(feature = "tls")]
pub use transport::tls::{Tls, TlsError};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..Default::default()
    }
}
