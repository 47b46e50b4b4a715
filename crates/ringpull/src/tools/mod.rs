//! Blocking clients for the command, tests and benchmarks. Not part of the stable API.
//!
//! Every method takes bare names, and adds the namespace itself.

mod access;
mod admin;
mod connection;
mod error;
mod json;
mod producer;
mod progress;
mod reader;
mod route;

pub use access::Access;
pub use admin::{Admin, Group, Member, MemberReport, Subscription};
pub use connection::{Connection, Response};
pub use error::{Error, ErrorKind};
pub use producer::{Outgoing, Producer, Receipts};
pub use progress::{Progress, progress};
pub use reader::{Filter, Reader, Stored, Unreadable};
pub use route::{Broker, Queue, Route};

/// The result of a tool.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Says why pull loops could not use io_uring in this process, if they could not.
pub fn io_uring_support() -> Result<(), String> {
    crate::reactor::uring::check_support()
}
