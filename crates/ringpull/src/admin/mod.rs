//! Blocking requests for the `ringpull` command: offsets, members, reading and sending.
//!
//! This module needs the feature `admin`, and may change in any release. Every method takes bare
//! names, and adds the namespace itself.

mod json;
mod progress;
mod reader;
mod requests;
mod route;

pub use self::progress::{Progress, progress};
pub use self::reader::{Filter, Reader, Stored, Unreadable};
pub use self::requests::{Admin, Group, Member, MemberReport, Subscription};
pub use self::route::{Queue, Route};
pub use crate::base::start::parse_start;
pub use crate::reactor::uring::check_support as io_uring_support;
pub use crate::transport::blocking::access::Access;
pub use crate::transport::blocking::client::Response;
pub use crate::transport::blocking::error::{Error, ErrorKind, Result};
pub use crate::transport::blocking::producer::{Outgoing, Producer};
pub use crate::transport::blocking::route::Broker;
pub use crate::transport::blocking::sends::Receipts;
