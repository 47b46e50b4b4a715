//! Request and response codes.

pub use ringpull_core::unstable::wire::code::request::*;
pub use ringpull_core::unstable::wire::code::response::*;

/// An operator's request for the records with a key.
pub const QUERY_MESSAGE: i32 = 12;
/// An operator's request for a broker's topics.
pub const ALL_TOPICS: i32 = 21;
/// An operator's request for a broker's settings.
pub const BROKER_CONFIG: i32 = 26;
/// An operator's request for the record at a commit log offset.
pub const VIEW_MESSAGE: i32 = 33;
/// An operator's request for every stored offset.
pub const ALL_OFFSETS: i32 = 43;
/// An operator's request for a broker's groups.
pub const ALL_GROUPS: i32 = 201;
/// An operator's request for where a topic's queues begin and end.
pub const TOPIC_STATS: i32 = 202;
/// An operator's request to delete a group from a broker.
pub const DELETE_GROUP: i32 = 207;
/// An operator's request to delete a topic from a broker.
pub const DELETE_TOPIC: i32 = 215;
/// An operator's request to delete a topic's route from a name server.
pub const DELETE_ROUTE: i32 = 216;
/// An operator's request to reset a group's offsets to a time, or on 5.x one queue to an offset.
pub const RESET_BY_TIME: i32 = 222;
/// An operator's request for the groups that read a topic.
pub const READERS_OF_TOPIC: i32 = 300;
/// An operator's request for the topics that a broker made for itself.
pub const SYSTEM_TOPICS: i32 = 305;
/// A request for a group's settings. 5.x only.
pub const GROUP_CONFIG: i32 = 352;
/// An operator's request to set a group to POP or to pull. 5.x only.
pub const SET_MODE: i32 = 401;
/// An operator's request for every mode that was set. 5.x only.
pub const ALL_MODES: i32 = 402;
/// An operator's request to forbid a group to read a topic, or to allow it. 5.x only.
pub const FORBID_GROUP: i32 = 353;
