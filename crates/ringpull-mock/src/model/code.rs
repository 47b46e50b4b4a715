//! Request and response codes.

pub use ringpull_core::wire::code::{request::*, response::*};

/// An operator's request to reset a group's offsets to a time.
pub const RESET_BY_TIME: i32 = 222;
