//! Support for the suites that cross crates.
//!
//! Everything here panics when it fails, with a message for whoever reads the test's output.
//! `docs/testing.md` shows a test.

/// Compiles the example in the page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/embedded.md")]
struct EmbeddedPage;

/// Compiles the examples in the page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/producer.md")]
struct ProducerPage;

mod child;
mod cluster;
mod environment;
mod java;
mod journal;
mod ledger;
mod link;
pub mod log;
mod proxy;
mod wait;

pub use child::Child;
pub use cluster::{Cluster, ClusterBuilder, Payload, Queue, Reply, StoredRecord, Tls};
pub use environment::{full_run, ringpull_binary, unique_name};
pub use java::{JavaConsumer, JavaMessage, JavaProducer, Receipt, Sent};
pub use journal::{Handling, Journal, Member, epoch_micros};
pub use ledger::{Ledger, Tally, numbered_body, sequence_of};
pub use link::ThinLink;
pub use proxy::{ProxiedRoute, Proxy};
pub use rustix::process::Signal;
pub use wait::{PATIENCE, wait_for, wait_until};
