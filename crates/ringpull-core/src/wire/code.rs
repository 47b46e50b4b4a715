//! The codes in a frame's header.

/// What a request asks for.
pub mod request {
    /// Read records from a queue.
    pub const PULL: i32 = 11;
    /// Read a group's stored offset.
    pub const QUERY_OFFSET: i32 = 14;
    /// Store a group's offset.
    pub const COMMIT: i32 = 15;
    /// Create or update a topic on one broker.
    pub const CREATE_TOPIC: i32 = 17;
    /// Find the offset of a store time.
    pub const SEARCH_OFFSET: i32 = 29;
    /// Read the next offset to be written.
    pub const MAX_OFFSET: i32 = 30;
    /// Read the oldest offset still stored.
    pub const MIN_OFFSET: i32 = 31;
    /// Join a group, or stay in it.
    pub const HEARTBEAT: i32 = 34;
    /// Leave a group.
    pub const UNREGISTER: i32 = 35;
    /// Copy a record to the retry or dead-letter topic.
    pub const SEND_BACK: i32 = 36;
    /// List a group's client ids.
    pub const MEMBERS: i32 = 38;
    /// From the broker: the group's members changed.
    pub const MEMBERS_CHANGED: i32 = 40;
    /// Take or renew queue locks.
    pub const LOCK: i32 = 41;
    /// Give up queue locks.
    pub const UNLOCK: i32 = 42;
    /// Check that the broker accepts a filter.
    pub const CHECK_FILTER: i32 = 46;
    /// Ask a name server where a topic lives.
    pub const ROUTE: i32 = 105;
    /// Ask a name server for all brokers.
    pub const CLUSTER_INFO: i32 = 106;
    /// Create or update a group on one broker.
    pub const CREATE_GROUP: i32 = 200;
    /// Read a group's connections and subscriptions.
    pub const CONNECTIONS: i32 = 203;
    /// Read a group's offsets beside the broker's.
    pub const CONSUME_STATS: i32 = 208;
    /// From the broker: restart at these offsets.
    pub const RESET_OFFSET: i32 = 220;
    /// From the broker: report the offsets.
    pub const CONSUMER_STATUS: i32 = 221;
    /// Read how far a group is behind in each queue of a topic, in time.
    pub const CONSUME_TIME_SPAN: i32 = 303;
    /// From the broker: report the consumer's state.
    pub const RUNNING_INFO: i32 = 307;
    /// From the broker: consume this record now.
    pub const CONSUME_DIRECTLY: i32 = 309;
    /// Store one message.
    pub const SEND: i32 = 310;
    /// Store several messages.
    pub const SEND_BATCH: i32 = 320;
    /// Read a topic's settings on one broker.
    pub const TOPIC_CONFIG: i32 = 351;
    /// Ask for a member's queues, and whether they are pulled or popped.
    pub const QUERY_ASSIGNMENT: i32 = 400;
    /// Take messages, which the broker then hides for a time.
    pub const POP: i32 = 200_050;
    /// Acknowledge one popped message.
    pub const ACK: i32 = 200_051;
    /// Hide a popped message for another time.
    pub const CHANGE_INVISIBLE_TIME: i32 = 200_053;
    /// Wait until there is a message to pop.
    pub const NOTIFICATION: i32 = 200_054;
    /// Acknowledge many popped messages.
    pub const BATCH_ACK: i32 = 200_151;
}

/// How a request ended.
pub mod response {
    /// The request succeeded.
    pub const SUCCESS: i32 = 0;
    /// The request failed; the remark says why.
    pub const SYSTEM_ERROR: i32 = 1;
    /// The server is overloaded.
    pub const BUSY: i32 = 2;
    /// The request code is unknown.
    pub const UNSUPPORTED: i32 = 3;
    /// Stored, but not flushed in time.
    pub const FLUSH_DISK_TIMEOUT: i32 = 10;
    /// Stored, but there is no slave to copy to.
    pub const SLAVE_NOT_AVAILABLE: i32 = 11;
    /// Stored, but not copied to the slave in time.
    pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
    /// The message breaks one of the broker's limits.
    pub const MESSAGE_ILLEGAL: i32 = 13;
    /// The store takes no writes.
    pub const SERVICE_NOT_AVAILABLE: i32 = 14;
    /// Refused by permissions or access control.
    pub const NO_PERMISSION: i32 = 16;
    /// The topic does not exist.
    pub const TOPIC_NOT_FOUND: i32 = 17;
    /// The queue has nothing new.
    pub const PULL_NOT_FOUND: i32 = 19;
    /// Nothing matched; pull again at once.
    pub const PULL_RETRY: i32 = 20;
    /// The offset is outside the queue, or an operator reset it.
    pub const OFFSET_MOVED: i32 = 21;
    /// The group has no stored offset.
    pub const OFFSET_NOT_FOUND: i32 = 22;
    /// The filter does not parse.
    pub const BAD_SUBSCRIPTION: i32 = 23;
    /// No heartbeat registered the subscription.
    pub const SUBSCRIPTION_NOT_FOUND: i32 = 24;
    /// The registered subscription is older than the pull's.
    pub const SUBSCRIPTION_STALE: i32 = 25;
    /// The group does not exist.
    pub const GROUP_NOT_FOUND: i32 = 26;
    /// No SQL92 filter is registered.
    pub const FILTER_NOT_FOUND: i32 = 27;
    /// The registered SQL92 filter is older than the pull's.
    pub const FILTER_STALE: i32 = 28;
    /// A field's value is invalid.
    pub const INVALID_PARAMETER: i32 = 29;
    /// The group has no members.
    pub const CONSUMER_NOT_ONLINE: i32 = 206;
    /// An acknowledgement names no message that the queue has.
    pub const NO_MESSAGE: i32 = 208;
    /// The broker holds too many pops.
    pub const POLLING_FULL: i32 = 209;
    /// A pop took nothing.
    pub const POLLING_TIMEOUT: i32 = 210;
    /// Another broker leads that queue of a static topic.
    pub const NOT_LEADER: i32 = 501;
    /// The server is shutting down and did not run the request.
    pub const GO_AWAY: i32 = 1500;
}
