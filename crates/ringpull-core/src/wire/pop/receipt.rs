//! What names a popped message to its broker, until the invisible time is over.

use crate::name::RETRY_PREFIX;
use crate::wire::{Properties, property};

/// A broker refuses a pop for more.
pub const MAX_POP_MESSAGES: u32 = 32;

/// Which topic a popped message really lies in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mark {
    /// The one that was popped.
    #[default]
    Topic,
    /// The POP retry topic, `%RETRY%group_topic`.
    Retry,
    /// Its other form, `%RETRY%group+topic`, which `enableRetryTopicV2` chooses.
    RetryV2,
}

impl Mark {
    /// Both forms of the POP retry topic.
    pub const RETRIES: [Self; 2] = [Self::Retry, Self::RetryV2];

    /// The pieces of that topic's name.
    pub fn topic<'a>(self, group: &'a str, topic: &'a str) -> [&'a str; 4] {
        match self {
            Self::Topic => ["", "", "", topic],
            Self::Retry => [RETRY_PREFIX, group, "_", topic],
            Self::RetryV2 => [RETRY_PREFIX, group, "+", topic],
        }
    }

    /// The topic whose messages `retry_topic` holds, if it is named like a POP retry topic of `group`.
    pub fn origin<'a>(group: &str, retry_topic: &'a str) -> Option<&'a str> {
        let rest = retry_topic
            .strip_prefix(RETRY_PREFIX)?
            .strip_prefix(group)?;
        rest.strip_prefix(['_', '+']).filter(|it| !it.is_empty())
    }

    pub(super) fn digit(self) -> &'static str {
        match self {
            Self::Topic => "0",
            Self::Retry => "1",
            Self::RetryV2 => "2",
        }
    }
}

/// Whether a message in a POP retry topic was put there for `group`.
///
/// `%RETRY%a_b` serves group `a` on topic `b`, and is also the ordinary retry topic of group `a_b`.
/// Brokers hand out whatever it holds. Newer ones name the group in what they put there. Older ones
/// only date it, and never give it the property that an ordinary retry has.
pub fn is_revived_for(group: &str, properties: Properties<'_>) -> bool {
    match properties.get(property::ORIGIN_GROUP) {
        Some(owner) => owner == group.as_bytes(),
        None => {
            properties.get(property::FIRST_POP_TIME).is_some()
                && properties.get(property::RETRY_TOPIC).is_none()
        }
    }
}

/// What the messages that one pop took from one queue have in common. A broker matches an
/// acknowledgement by all of it, and answers one that differs with success too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Receipt {
    pub mark: Mark,
    pub queue_id: u32,
    /// Where the broker began to look. Under a filter that is below the first message.
    pub start: u64,
    /// On the broker's clock.
    pub pop_time: i64,
    pub invisible_ms: i64,
    pub revive_queue: u32,
}

/// The ascending offsets of some messages that share a receipt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    first: u64,
    /// From `first`.
    steps: heapless::Vec<u32, { MAX_POP_MESSAGES as usize }>,
}

impl Offsets {
    /// Returns `None` unless it lies past the others, and there is room.
    pub fn push(&mut self, offset: u64) -> Option<()> {
        if self.steps.is_empty() {
            self.first = offset;
        }
        let step = u32::try_from(offset.checked_sub(self.first)?).ok()?;
        let is_next = self.steps.last().is_none_or(|&last| last < step);
        is_next.then(|| self.steps.push(step).ok())?
    }

    /// The lowest.
    pub fn first(&self) -> u64 {
        self.first
    }

    /// The offset after the highest.
    pub fn end(&self) -> u64 {
        self.first + self.steps.last().map_or(0, |&step| u64::from(step) + 1)
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u64> + Clone {
        self.steps.iter().map(|&step| self.first + u64::from(step))
    }
}

impl FromIterator<u64> for Offsets {
    /// Takes offsets from another `Offsets`, in its order.
    fn from_iter<I: IntoIterator<Item = u64>>(offsets: I) -> Self {
        let mut taken = Self::default();
        for offset in offsets {
            let pushed = taken.push(offset);
            debug_assert!(pushed.is_some(), "they fitted where they came from");
        }
        taken
    }
}

/// Messages that one pop took from one queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Item {
    pub receipt: Receipt,
    pub offsets: Offsets,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_groups_own_retries_from_those_of_a_group_with_a_longer_name() {
        let is_ours = |text: &str| is_revived_for("a", Properties::new(text.as_bytes()));
        assert!(is_ours("1ST_POP_TIME\u{1}5\u{2}ORIGIN_GROUP\u{1}a\u{2}"));
        assert!(is_ours("1ST_POP_TIME\u{1}5\u{2}"));
        assert!(!is_ours("1ST_POP_TIME\u{1}5\u{2}ORIGIN_GROUP\u{1}a_b\u{2}"));
        assert!(!is_ours("RETRY_TOPIC\u{1}b\u{2}"));
        assert!(!is_ours("1ST_POP_TIME\u{1}5\u{2}RETRY_TOPIC\u{1}c\u{2}"));
        assert!(!is_ours(""));
    }

    #[test]
    fn finds_the_topic_in_either_form_of_the_retry_topic() {
        assert_eq!(Mark::origin("g", "%RETRY%g_t_u"), Some("t_u"));
        assert_eq!(Mark::origin("g", "%RETRY%g+t"), Some("t"));
        for other in ["%RETRY%g", "%RETRY%g_", "%RETRY%gg_t", "g_t"] {
            assert_eq!(Mark::origin("g", other), None, "{other}");
        }
    }
}
