//! The codes of requests that only the command makes.

/// Find records by key, in the broker's index.
pub(super) const QUERY_MESSAGE: i32 = 12;
/// List the broker's topics.
pub(super) const ALL_TOPICS: i32 = 21;
/// Read the broker's settings.
pub(super) const BROKER_CONFIG: i32 = 26;
/// Read the record at a commit log offset.
pub(super) const VIEW_MESSAGE: i32 = 33;
/// Read every group's stored offsets.
pub(super) const ALL_OFFSETS: i32 = 43;
/// List the broker's groups.
pub(super) const ALL_GROUPS: i32 = 201;
/// Read where each queue of a topic begins and ends.
pub(super) const TOPIC_STATS: i32 = 202;
/// Move a group's offsets.
pub(super) const RESET: i32 = 222;
/// List the groups that subscribe to a topic or have offsets in it.
pub(super) const READERS_OF_TOPIC: i32 = 300;
/// List the topics that the broker made for itself.
pub(super) const SYSTEM_TOPICS: i32 = 305;
/// List the modes that groups were set to.
pub(super) const ALL_MODES: i32 = 402;
