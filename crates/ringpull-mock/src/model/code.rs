//! Request and response codes.

pub use ringpull_core::wire::code::{request::*, response::*};

/// An operator's request to reset a group's offsets to a time.
pub const RESET_BY_TIME: i32 = 222;
/// An operator's request for the groups that read a topic.
pub const READERS_OF_TOPIC: i32 = 300;
