//! Blocking requests for the `ringpull` command: offsets, members and reading.
//!
//! This module needs the feature `admin`, and may change in any release. Every method takes bare
//! names, and adds the namespace itself.

mod code;
mod dead_letters;
mod inventory;
mod json;
mod lookup;
mod marks;
mod members;
mod positions;
mod progress;
mod reader;
mod redrive;
mod removal;
mod requests;
mod reset;
mod route;
mod unpack;

pub use self::dead_letters::{DeadQueue, Letter};
pub use self::inventory::{
    GroupConfig, Holding, StoredOffsets, all_offsets, group_configs, holdings, system_topics,
    topic_names,
};
pub use self::lookup::{Lookup, Wanted};
pub use self::members::{Group, Member, MemberReport, QueueReport, Subscription};
pub use self::positions::count_positions;
pub use self::progress::{Progress, add_ages, progress};
pub use self::reader::{Filter, Reader};
pub use self::redrive::{Redrive, Redriven};
pub use self::removal::{delete_group, delete_topic};
pub use self::requests::Admin;
pub use self::reset::{Method, Move, Reset, Target};
pub use self::route::{Queue, Route};
pub use self::unpack::{Stored, Unreadable};
pub use crate::reactor::uring::executor::check_support as io_uring_support;
pub use crate::transport::blocking::access::{Access, TOOLS_GROUP};
pub use crate::transport::blocking::client::Response;
pub use crate::transport::blocking::endpoint::Endpoint;
pub use crate::transport::blocking::error::{Error, ErrorKind, Result};
pub use crate::transport::blocking::route::Broker;
