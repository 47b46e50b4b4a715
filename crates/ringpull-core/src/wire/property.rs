//! The names of properties that RocketMQ itself sets or reads.

/// The message's one tag.
pub const TAGS: &str = "TAGS";
/// Lookup keys, separated by spaces.
pub const KEYS: &str = "KEYS";
/// The producer's id for the message, kept across retries.
pub const UNIQ_KEY: &str = "UNIQ_KEY";
/// The key that orders messages.
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
/// The delay level, from 1 to 18.
pub const DELAY: &str = "DELAY";
/// The topic that a retried message first had.
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
/// The id that a retried message first had.
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
/// On a dead letter that a broker would not store whole: where the original lies, as its topic,
/// broker, queue id and offset, with a space between them.
pub const ORIGIN: &str = "RINGPULL_ORIGIN";
/// On a message in a POP retry topic: when it was first popped.
pub const FIRST_POP_TIME: &str = "1ST_POP_TIME";
/// On the same: the group for which it was put there.
pub const ORIGIN_GROUP: &str = "ORIGIN_GROUP";
/// The topic that a delayed message was bound for.
pub const REAL_TOPIC: &str = "REAL_TOPIC";
/// Marks a transactional message.
pub const TRANSACTION: &str = "TRAN_MSG";
/// The number of entries in an inner batch.
pub(crate) const INNER_NUM: &str = "INNER_NUM";
/// When to deliver, in epoch milliseconds.
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
/// How many milliseconds to delay.
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
/// How many seconds to delay.
pub const TIMER_DELAY_SEC: &str = "TIMER_DELAY_SEC";
