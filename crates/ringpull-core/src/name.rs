//! The rules for names of topics and groups, and their namespaces.

use crate::storage::Full;
use crate::text::Text;

/// Precedes a group's name in the name of its retry topic.
pub const RETRY_PREFIX: &str = "%RETRY%";
/// Precedes a group's name in the name of its dead-letter topic.
pub const DLQ_PREFIX: &str = "%DLQ%";

const LIGHT_QUEUE_PREFIX: &str = "%LMQ%";

pub(crate) const MAX_TOPIC_BYTES: usize = 127;
/// The limit of 4.9 on groups, and of 5.x on their topics. A 5.x broker refuses groups over 120.
const MAX_GROUP_BYTES: usize = 255;

const SYSTEM_PREFIXES: [&str; 2] = ["rmq_sys_", "CID_RMQ_SYS_"];
const SYSTEM_TOPICS: [&str; 9] = [
    "TBW102",
    "SCHEDULE_TOPIC_XXXX",
    "BenchmarkTest",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRACE_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

/// Why a name is not allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The name is empty.
    #[error("the name is empty")]
    Empty,
    /// The name is too long.
    #[error("the name is longer than {max_bytes} bytes")]
    TooLong {
        /// The limit for this kind of name.
        max_bytes: usize,
    },
    /// The name holds a character that brokers refuse.
    #[error("the name contains {0:?}; use ASCII letters, digits, `_`, `-` and `|`")]
    Character(char),
    /// The group is the Java client's placeholder.
    #[error("the name DEFAULT_CONSUMER is reserved")]
    Reserved,
    /// The topic is a light message queue or a lite topic, which has no route of its own.
    #[error("it is a light message queue (%LMQ%), which is not supported; use its parent topic")]
    LightQueue,
}

fn validate(name: &str, max_bytes: usize) -> Result<(), NameError> {
    // Brokers put a plus in one form of the POP retry topic. Firmware reads none.
    let may_have_plus = cfg!(not(target_os = "none")) && name.starts_with(RETRY_PREFIX);
    let is_allowed = |char: &char| {
        char.is_ascii_alphanumeric()
            || matches!(char, '%' | '|' | '_' | '-')
            || (may_have_plus && *char == '+')
    };
    match name.chars().find(|char| !is_allowed(char)) {
        Some(char) => Err(NameError::Character(char)),
        None if name.is_empty() => Err(NameError::Empty),
        None if name.len() > max_bytes => Err(NameError::TooLong { max_bytes }),
        None => Ok(()),
    }
}

/// Checks a consumer group's name.
pub fn validate_group(name: &str) -> Result<(), NameError> {
    if name == "DEFAULT_CONSUMER" {
        return Err(NameError::Reserved);
    }
    validate(name, MAX_GROUP_BYTES)
}

/// Checks a topic's name. Retry and dead-letter topics may be longer than others.
pub fn validate_topic(name: &str) -> Result<(), NameError> {
    let (prefix, _) = split_prefix(name);
    validate(
        name,
        if prefix.is_empty() {
            MAX_TOPIC_BYTES
        } else {
            MAX_GROUP_BYTES
        },
    )
}

/// Likewise, and refuses a kind of topic that we would wait for in vain.
pub fn validate_readable_topic(name: &str) -> Result<(), NameError> {
    match name.starts_with(LIGHT_QUEUE_PREFIX) {
        true => Err(NameError::LightQueue),
        false => validate_topic(name),
    }
}

/// Checks a namespace, which must leave room for a topic and cannot hold the `%` that ends it.
pub fn validate_namespace(namespace: &str) -> Result<(), NameError> {
    if namespace.as_bytes().contains(&b'%') {
        return Err(NameError::Character('%'));
    }
    validate(namespace, MAX_TOPIC_BYTES - 2)
}

/// Splits off the prefix of a retry or dead-letter topic, if there is one.
fn split_prefix(name: &str) -> (&'static str, &str) {
    [RETRY_PREFIX, DLQ_PREFIX]
        .into_iter()
        .find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)))
        .unwrap_or(("", name))
}

/// The name as a broker knows it: `ns%name`, `%RETRY%ns%group` or `%DLQ%ns%group`.
///
/// An empty namespace, a system name and a name already in the namespace change nothing.
pub fn with_namespace<T: Text>(namespace: &str, name: &str) -> Result<T, Full> {
    let (prefix, bare) = split_prefix(name);
    let is_exempt = namespace.is_empty()
        || name.is_empty()
        || SYSTEM_TOPICS.contains(&name)
        || SYSTEM_PREFIXES
            .iter()
            .any(|system| name.starts_with(system))
        || without_namespace(namespace, bare).len() < bare.len();
    if is_exempt {
        T::try_concat(&[name])
    } else {
        T::try_concat(&[prefix, namespace, "%", bare])
    }
}

/// The name without a leading `ns%`. A retry or dead-letter topic stays as it is.
pub fn without_namespace<'a>(namespace: &str, name: &'a str) -> &'a str {
    name.strip_prefix(namespace)
        .filter(|_| !namespace.is_empty())
        .and_then(|rest| rest.strip_prefix('%'))
        .unwrap_or(name)
}
