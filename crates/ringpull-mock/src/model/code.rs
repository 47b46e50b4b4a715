//! Request and response codes.

pub use ringpull_core::unstable::wire::code::request::*;
pub use ringpull_core::unstable::wire::code::response::*;

/// An operator's request to delete a group from a broker.
pub const DELETE_GROUP: i32 = 207;
/// An operator's request to delete a topic from a broker.
pub const DELETE_TOPIC: i32 = 215;
/// An operator's request to delete a topic's route from a name server.
pub const DELETE_ROUTE: i32 = 216;
/// An operator's request to reset a group's offsets to a time.
pub const RESET_BY_TIME: i32 = 222;
/// An operator's request for the groups that read a topic.
pub const READERS_OF_TOPIC: i32 = 300;
/// A request for a group's settings. 5.x only.
pub const GROUP_CONFIG: i32 = 352;
/// An operator's request to forbid a group to read a topic, or to allow it. 5.x only.
pub const FORBID_GROUP: i32 = 353;
