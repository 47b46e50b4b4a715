//! A queue's identity, and the order in which Java sorts it.

use core::{cmp::Ordering, fmt};

/// Compares by UTF-16 code unit, as Java's `String.compareTo` does.
pub fn java_order(left: &str, right: &str) -> Ordering {
    // UTF-8 sorts the same way, except that U+E000..=U+FFFF (lead bytes EE and EF) must come after
    // the characters that UTF-16 writes with surrogates (lead bytes F0 to F4).
    let rank = |byte: u8| (matches!(byte, 0xEE | 0xEF), byte);
    match left.bytes().zip(right.bytes()).find(|(a, b)| a != b) {
        Some((a, b)) => rank(a).cmp(&rank(b)),
        None => left.len().cmp(&right.len()),
    }
}

/// One queue of a topic on one broker. Sorts as Java's `MessageQueue` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Queue<'a> {
    topic: &'a str,
    broker: &'a str,
    id: u32,
}

impl<'a> Queue<'a> {
    /// Queue `id` of `topic` on the broker named `broker`.
    pub const fn new(topic: &'a str, broker: &'a str, id: u32) -> Self {
        Self { topic, broker, id }
    }

    /// The topic's name.
    pub const fn topic(&self) -> &'a str {
        self.topic
    }

    /// The broker's name, not its address.
    pub const fn broker(&self) -> &'a str {
        self.broker
    }

    /// The queue's number on its broker.
    pub const fn id(&self) -> u32 {
        self.id
    }
}

impl Ord for Queue<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        java_order(self.topic, other.topic)
            .then_with(|| java_order(self.broker, other.broker))
            .then(self.id.cmp(&other.id))
    }
}

impl PartialOrd for Queue<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Writes `topic/broker/id`.
impl fmt::Display for Queue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.topic, self.broker, self.id)
    }
}
