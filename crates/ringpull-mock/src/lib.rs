//! An Apache RocketMQ name server and broker that run inside your test.
//!
//! The mock listens on loopback and speaks the real wire format, so any client can use it. It keeps
//! everything in memory. It does not evaluate SQL92 filters or timers, check credentials, or serve
//! TLS.
//!
//! ```
//! use ringpull_mock::{Message, Mock};
//!
//! let mock = Mock::start()?;
//! mock.create_topic("orders", 4)?;
//! mock.publish("orders", &Message::new("order 1").with_tag("paid"))?;
//!
//! // Point a consumer of the group "billing" here, and wait for the backlog to reach zero.
//! let address = mock.name_server();
//! assert_eq!(mock.backlog("billing", "orders"), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A test can also [`stop`](Mock::stop), [`crash`](Mock::crash) and [`restart`](Mock::restart) a server,
//! [fill its disk](Mock::set_disk_full), and refuse, delay or lose any request with
//! [`intercept`](Mock::intercept).

#![forbid(unsafe_code)]
// Without `unstable`, nothing can reach the parts of the model that only our own tests use.
#![cfg_attr(
    not(feature = "unstable"),
    allow(dead_code, unreachable_pub, unused_imports)
)]

mod builder;
mod faults;
mod message;
mod mock;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod model;
#[cfg(not(feature = "unstable"))]
mod model;
mod operations;
mod pop;
mod refusal;
mod server;

pub use builder::Builder;
pub use message::{Message, QueueId};
pub use mock::Mock;
pub use model::{Frame, ServerId, code};
pub use refusal::Refusal;
pub use server::Action;

fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
